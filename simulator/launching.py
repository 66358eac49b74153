"""One launch: from the arguments that Triton passes to its launcher, to the programs' first registers."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from triton.tools.tensor_descriptor import TensorDescriptor

from opconform.simulator import scheduler
from opconform.simulator.errors import InvalidLaunch, Unsupported
from opconform.simulator.lowering import Kernel
from opconform.simulator.memory import Memory, Use
from opconform.simulator.races import Detector
from opconform.simulator.values import UNSIGNED, Array

_WAVE_LANES = 1 << 16  # of the largest block in a wave: few enough that a few of them stay in the cache
_GRID_LIMITS = (2**31 - 1, 65535, 65535)

# Once it has freed a chunk this large, glibc keeps smaller ones for reuse. Until then it hands each block
# back to the system, and the page faults of the next one cost as much as the arithmetic.
np.empty(30 << 20, np.uint8)


def _flattened(name: str, kind: Any, given: Any) -> Iterator[tuple[str, Any]]:
    """The parameters that one argument becomes in the IR."""
    if isinstance(kind, tuple):
        for position, (inner, part) in enumerate(zip(kind, given, strict=True)):
            yield from _flattened(f"{name}[{position}]", inner, part)
    elif kind.startswith("tensordesc"):
        flags = [given.padding == "nan"]
        if hasattr(TensorDescriptor, "round_f32_to_tf32"):  # from Triton 3.7 on
            flags.append(given.round_f32_to_tf32)
        for part in (given.base, *given.shape, *given.strides, *flags, *given.shape, *given.strides):
            yield name, part
    elif kind != "constexpr":
        yield name, given


def _scalar(given: Any, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "i":
        return np.array([operator.index(given) % (1 << 8 * dtype.itemsize)], UNSIGNED[dtype.itemsize]).view(
            dtype
        )
    return np.array([given], dtype)


def launch(kernel: Kernel, signature: Mapping[str, Any], grid: Sequence[int], given: Sequence[Any]) -> None:
    x, y, z = map(operator.index, grid)
    if x * y * z <= 0:
        return
    if not (0 < x <= _GRID_LIMITS[0] and 0 < y <= _GRID_LIMITS[1] and 0 < z <= _GRID_LIMITS[2]):
        detail = f"it is {(x, y, z)}, and the limits are {_GRID_LIMITS}"
        raise InvalidLaunch("the grid is too large for CUDA", detail, *kernel.module.place())
    if x * y * z > _GRID_LIMITS[0]:
        raise Unsupported("a grid of 2^31 programs or more", *kernel.module.place())
    if len(given) != len(signature):
        raise TypeError(f"{kernel.module.name} takes {len(signature)} arguments, and was given {len(given)}")
    flat = [
        pair for entry, one in zip(signature.items(), given, strict=True) for pair in _flattened(*entry, one)
    ]
    memory = Memory(kernel.unnamed_uses)
    with np.errstate(all="ignore"):
        arguments = [
            _scalar(value, kind.dtype)
            if kind.pointee is None
            else np.array([memory.pointer(name, value, uses)])
            for (name, value), kind, uses in zip(flat, kernel.parameters, kernel.uses, strict=True)
        ]
        polls = bool(functools.reduce(operator.or_, kernel.uses, kernel.unnamed_uses) & Use.POLL.value)
        state = scheduler.Launch((x, y, z), memory, Detector(memory, (x, y, z), polls))
        # Only programs of one wave can overtake each other at an atomic.
        wave = min(max(_WAVE_LANES // kernel.largest_block, 2 if polls else 1), scheduler.RESIDENT)
        scheduler.run(kernel.routine, state, arguments, wave)
