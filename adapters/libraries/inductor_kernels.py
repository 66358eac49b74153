"""Builds many of Inductor's C++ kernels in one run of the compiler.

Nine tenths of what a small kernel costs to build is the same for each: the templates in Inductor's header,
and linking against libtorch. So a kernel is only noted when Inductor generates it, and all that are noted
are built when the first is launched. Their source stays as it was generated, but for the function's name,
and Inductor's own builder chooses the flags.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import CppPythonBindingsCodeCache
from torch._inductor.exc import CppCompileError

from opconform.adapters.contract import Unsupported

# A kernel that defines anything else, as a GEMM template does, could clash with another.
_ONE_FUNCTION = re.compile(r'\s*(#include <\S+>)\s*extern "C"\s+void\s+kernel(\(.*)', re.DOTALL)
_NO_DEBUG_INFO = ("-g0",)


class Launched(Unsupported):
    """Ends a rehearsal. The call's kernels are known by then."""


@dataclass(frozen=True)
class Kernel:
    argument_types: tuple[str, ...]
    source: str

    @property
    def can_share(self) -> bool:
        plain = all(one == "int64_t" or one.endswith("*") for one in map(_unqualified, self.argument_types))
        return plain and bool(_ONE_FUNCTION.fullmatch(self.source))


def _unqualified(argument_type: str) -> str:
    return argument_type.removeprefix("const ")


def joined(kernels: Sequence[Kernel]) -> str:
    """One source, whose `kernel` takes the number of the kernel to launch, and its arguments as integers."""
    includes: dict[str, None] = {}
    functions, launches = [], []
    for number, kernel in enumerate(kernels):
        parts = _ONE_FUNCTION.fullmatch(kernel.source)
        assert parts
        includes[parts[1]] = None
        functions.append(f'#line 1 "kernel_{number}"\nextern "C" void kernel_{number}{parts[2]}')
        arguments = [f"({_unqualified(kind)})slots[{at}]" for at, kind in enumerate(kernel.argument_types)]
        launches.append(f"case {number}: return kernel_{number}({', '.join(arguments)});")
    launcher = [
        'extern "C" void kernel(int64_t number, int64_t* slots) { switch (number) {',
        *launches,
        "} }",
    ]
    return "\n".join([*includes, *functions, '#line 1 "launcher"', *launcher, ""])


class SharedBuilds:
    """Making one takes over how Inductor builds its C++ kernels, for the rest of the process."""

    def __init__(self) -> None:
        self._built: dict[Kernel, Callable[..., None]] = {}
        self._waiting: dict[Kernel, None] = {}
        self._rehearsing = False
        AsyncCompile.cpp_pybinding = staticmethod(self._note)

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Inside it, a launch raises `Launched`."""
        self._rehearsing = True
        try:
            yield
        finally:
            self._rehearsing = False

    def _note(self, argument_types: Sequence[str], source: str) -> Callable[..., None]:
        kernel = Kernel(tuple(argument_types), source)
        if kernel.can_share and kernel not in self._built:
            self._waiting[kernel] = None
        return functools.partial(self._launch, kernel)

    def _launch(self, kernel: Kernel, *arguments: Any) -> None:
        if self._rehearsing:
            raise Launched
        while kernel in self._waiting:
            self._build_waiting()
        if kernel not in self._built:
            alone = CppPythonBindingsCodeCache.load_pybinding(kernel.argument_types, kernel.source)
            self._built[kernel] = alone
        self._built[kernel](*arguments)

    def _build_waiting(self) -> None:
        """Those that the compiler complains of are left to be built alone, so that only their calls fail."""
        kernels = list(self._waiting)
        try:
            launcher = CppPythonBindingsCodeCache.load_pybinding(
                ["int64_t", "int64_t*"], joined(kernels), extra_flags=_NO_DEBUG_INFO
            )
        except CppCompileError as error:
            blamed = {kernels[int(number)] for number in re.findall(r"(?m)^kernel_(\d+):", str(error))}
            self._waiting = {kernel: None for kernel in kernels if blamed and kernel not in blamed}
            return
        for number, kernel in enumerate(kernels):
            self._built[kernel] = functools.partial(_launch_shared, launcher, number)
        self._waiting = {}


def _launch_shared(launcher: Callable[..., None], number: int, *arguments: Any) -> None:
    slots = [one.data_ptr() if isinstance(one, torch.Tensor) else one for one in arguments]
    launcher(number, torch.tensor(slots, dtype=torch.int64))
