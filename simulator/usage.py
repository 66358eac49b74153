"""Counts what the simulated GPU was asked for."""

import gc
import sys
from collections import Counter
from dataclasses import dataclass

counts: Counter[str] = Counter()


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
