"""What a simulated launch raises. This module imports neither torch nor Triton."""

# What fills memory that was never written. Repeated, it is a NaN in every format from float16 to float64.
UNWRITTEN = 0x7FF5


class Unsupported(Exception):
    """The kernel uses a feature that the simulator lacks. That is never the kernel's failure."""

    def __init__(self, feature: str, kernel: str = "", file: str = "", line: int = 0) -> None:
        super().__init__(feature, kernel, file, line)
        self.feature, self.kernel, self.file, self.line = feature, kernel, file, line

    def __str__(self) -> str:
        where = f" ({self.file}:{self.line}, in {self.kernel})" if self.file else ""
        return f"the simulator does not run {self.feature}{where}"


class TooLarge(Unsupported):
    """The launch would pass the limit that `limited` set."""


class KernelFault(Exception):
    """A fault of the kernel, at `file` and `line`.

    `cause` is short and holds no varying numbers, so that findings can be grouped by it. `detail` has them.
    """

    def __init__(self, cause: str, detail: str = "", kernel: str = "", file: str = "", line: int = 0) -> None:
        super().__init__(cause, detail, kernel, file, line)
        self.cause, self.detail, self.kernel, self.file, self.line = cause, detail, kernel, file, line

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.kernel}: {self.cause}" + (
            self.detail and f": {self.detail}"
        )


class OutOfBounds(KernelFault):
    """A lane that is not masked off reaches outside its tensor, or is misaligned."""


class WrappedOffset(OutOfBounds):
    """A sum or a product of 32-bit integers wraps, and becomes an address. The line is where it wrapped."""


class Race(KernelFault):
    """The result depends on the order in which programs run."""


class UndefinedValue(KernelFault):
    """An undefined value reaches memory, an address or a branch. The line is where it came from."""


class MaskedLaneUsed(UndefinedValue):
    """The value is a masked lane of a load without `other=`: undefined by Triton's docs, zero on NVIDIA."""


class FailedAssertion(KernelFault, RuntimeError):
    """A `tl.device_assert` failed. As on a GPU, that needs `debug=True`, and is a RuntimeError."""


class Deadlock(KernelFault):
    """Every program that a GPU could hold at once is in a loop that can never end."""


class InvalidLaunch(KernelFault, RuntimeError):
    """CUDA refuses a grid of this size, with a RuntimeError."""
