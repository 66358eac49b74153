"""What the simulated GPU was asked for, and what it raised."""

import gc
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from opconform.simulator.errors import KernelFault, Unsupported

counts: Counter[str] = Counter()
_watches: list[list[Exception]] = []


@dataclass(frozen=True)
class Usage:
    launches: int = 0  # of Triton kernels
    requests: int = 0  # for a tensor on "cuda", by name; `device=x.device` is not one

    def __bool__(self) -> bool:
        return bool(self.launches or self.requests)


def usage() -> Usage:
    """What this process has asked of the simulated GPU so far. It is false if that is nothing."""
    return Usage(**counts)


def needs_gpu() -> bool:
    """Whether the simulated GPU was used, or a Triton kernel exists that is not torch's, Triton's or ours."""
    if usage() or not (jit := sys.modules.get("triton.runtime.jit")):
        return bool(usage())
    # Triton 3.6 keeps no register of its functions.
    register = getattr(jit, "_triton_jit_function_registry", None)
    functions = gc.get_referrers(jit.JITFunction) if register is None else list(register.values())
    modules = {one.fn.__module__ or "" for one in functions if isinstance(one, jit.JITFunction)}
    return any(module.partition(".")[0] not in ("torch", "triton", "opconform") for module in modules)


def noted(error: KernelFault | Unsupported) -> Exception:
    """Tells the innermost `watched()` of an error that is about to be raised."""
    if _watches and not _watches[-1]:
        _watches[-1].append(error)
    return error


@contextmanager
def watched() -> Iterator[None]:
    """Raises the first fault, or `Unsupported`, of the launches inside, even if the code there caught it.

    A GPU raises neither. So a wrapper that falls back on PyTorch at any exception would hide a fault that
    it does not hide there.
    """
    errors: list[Exception] = []
    _watches.append(errors)
    try:
        yield
    except Exception:
        if not errors:
            raise
    finally:
        _watches[:] = [one for one in _watches if one is not errors]
    if errors:
        raise errors[0]
