"""What an exception says about the code that raised it.

Its type decides. Wording is read in two places, where it can only count against the code: it never makes a
call unsupported, nor a refusal.
"""

import dis
import re
import sys
import traceback
from pathlib import Path
from types import FrameType

# Mistakes in the code, whatever it was called with.
_MISTAKES = (NameError, AttributeError, ImportError, SyntaxError, RecursionError, SystemError, OSError)
# A compiler or a device broke down. These go by name, so that no library is imported for them.
_BREAKDOWNS = frozenset(
    {
        *("CalledProcessError", "CppCompileError", "InvalidCxxCompiler", "InternalTorchDynamoError"),
        *("FailOnRecompileLimitHit", "CompilationError", "PTXASError", "OutOfResources", "AcceleratorError"),
    }
)
_CUDA_NO_MEMORY = 2  # cudaErrorMemoryAllocation, from outside torch's allocator
_CUDA_ASSERTION = 710  # cudaErrorAssert, by which a kernel on a GPU refuses, say, an index out of range

# Python and PyTorch raise a plain TypeError for a call that does not fit a signature.
_BAD_SIGNATURE = re.compile(
    r"keyword argument|positional|multiple values|invalid combination of arguments|is not callable"
    r"|\(\): argument '\w+'"
)
# Triton's launcher and extensions in C++ raise a plain RuntimeError with the driver's own message.
_DEVICE_FAULT = re.compile(
    r"illegal (memory access|instruction|address)|misaligned address|unspecified launch failure"
    r"|(CUDA|HIP) error: (?!device-side assert)"
)
FRAMEWORKS = frozenset({"torch", "triton", "numpy", "ml_dtypes", "opconform", *sys.stdlib_module_names})


def is_refusal(error: BaseException) -> bool:
    """Whether the code turned the call down, rather than being wrong, breaking down or lacking memory."""
    if not isinstance(error, Exception) or is_breakdown(error) or is_out_of_memory(error):
        return False
    if isinstance(inner := getattr(error, "inner_exception", None), Exception):  # as torch.compile wraps one
        return is_refusal(inner)
    if isinstance(error, TypeError):
        return not _BAD_SIGNATURE.search(said(error))
    # NumPy's and pandas' own errors are often a ValueError or an IndexError as well.
    return isinstance(error, ValueError | IndexError) or not isinstance(error, _MISTAKES)


def is_breakdown(error: BaseException) -> bool:
    """Whether a compiler or the device failed, here or in what this exception wraps."""
    kinds = _kinds(error)
    if "CompileTimeAssertionFailure" in kinds or getattr(error, "error_code", 0) == _CUDA_ASSERTION:
        return False
    if kinds & _BREAKDOWNS or (isinstance(error, RuntimeError) and _DEVICE_FAULT.search(said(error))):
        return True
    inner = getattr(error, "inner_exception", None) or error.__cause__
    return isinstance(inner, Exception) and inner is not error and is_breakdown(inner)


def is_out_of_memory(error: BaseException) -> bool:
    return "MemoryError" in _kinds(error) or is_out_of_gpu_memory(error)


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """Here or in what this exception wraps. Other workers share the card, so it says nothing of the call."""
    kinds = _kinds(error)
    if "OutOfMemoryError" in kinds:
        return True
    if "AcceleratorError" in kinds and getattr(error, "error_code", 0) == _CUDA_NO_MEMORY:
        return True
    inner = getattr(error, "inner_exception", None) or error.__cause__
    return isinstance(inner, Exception) and inner is not error and is_out_of_gpu_memory(inner)


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def said(error: BaseException) -> str:
    """Its type and its message, even if its `__str__` raises."""
    text = traceback.TracebackException(type(error), error, None, limit=0, compact=True)
    return f"{type(error).__name__}: {text}"


def is_simulator_bug(error: BaseException) -> bool:
    """The running of IR means to raise only its own errors, and those are dealt with before this is asked."""
    homes = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "opconform.simulator.scheduler" in homes and not isinstance(error, MemoryError)


def is_deliberate(error: BaseException) -> bool:
    """Whether it comes from a `raise` or an `assert` outside Python and the frameworks."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or _is_framework(last.tb_frame):
        return False
    return last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _is_framework(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in FRAMEWORKS


def place_of(error: BaseException) -> str:
    """The last line on its way that is not of Python or a framework, as "file.py:12"; "" if there is none."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not _is_framework(frame):
            place = f"{Path(frame.f_code.co_filename).name}:{line}"
    return place
