"""One launch: from the arguments that Triton passes to its launcher, to the programs' first registers."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from triton.tools.tensor_descriptor import TensorDescriptor

from opconform.simulator import scheduler
from opconform.simulator.errors import InvalidLaunch, Unsupported
from opconform.simulator.ir import read_module
from opconform.simulator.lowering import Kernel, lower
from opconform.simulator.memory import Memory, Use
from opconform.simulator.races import Detector
from opconform.simulator.values import UNSIGNED, Array

_WAVE_LANES = 1 << 16  # of the largest block in a wave: few enough that a few of them stay in the cache
_GRID_LIMITS = (2**31 - 1, 65535, 65535)

# Once it has freed a chunk this large, glibc keeps smaller ones for reuse. Until then it hands each block
# back to the system, and the page faults of the next one cost as much as the arithmetic.
np.empty(30 << 20, np.uint8)


class Translation:
    """A kernel's IR, as text and as what runs."""

    def __init__(self, text: str, flushes: bool, contracts: bool) -> None:
        self.text, self._flushes, self._contracts = text, flushes, contracts
        self.kernel = lower(read_module(text, flushes), contracts)

    @functools.cached_property
    def finding_wraps(self) -> Kernel:
        """Slower, and so only for tensors that a 32-bit offset cannot span."""
        return lower(read_module(self.text, self._flushes), self._contracts, finds_wraps=True)


def _descriptor_parts(descriptor: Any) -> list[Any]:
    flags = [descriptor.padding == "nan"]
    if hasattr(TensorDescriptor, "round_f32_to_tf32"):  # from Triton 3.7 on
        flags.append(descriptor.round_f32_to_tf32)
    layout = [*descriptor.shape, *descriptor.strides]
    return [descriptor.base, *layout, *flags, *layout]


def flattened(kinds: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """The parameters that arguments of these types become in the IR."""
    parameters = []
    for kind, given in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            parameters += flattened(kind, given)
        elif kind.startswith("tensordesc"):
            parameters += _descriptor_parts(given)
        elif kind != "constexpr":
            parameters.append(given)
    return parameters


def pointer_names(signature: Mapping[str, Any]) -> list[str]:
    """The name of each parameter in the IR that is a pointer."""
    names = []
    for name, kind in signature.items():
        if isinstance(kind, tuple):
            names += pointer_names({f"{name}[{at}]": part for at, part in enumerate(kind)})
        elif kind.startswith(("*", "tensordesc")):
            names.append(name)
    return names


@functools.lru_cache(4096)
def _integer(given: int, width: int) -> Array:
    return np.array([given % (1 << 8 * width)], UNSIGNED[width]).view(f"i{width}")


def _scalar(given: Any, dtype: np.dtype[Any]) -> Array:
    return _integer(operator.index(given), dtype.itemsize) if dtype.kind == "i" else np.array([given], dtype)


def launch(code: Translation, grid: Sequence[int], names: Sequence[str], parameters: Sequence[Any]) -> None:
    """`names` are those of the pointers among the parameters."""
    kernel = code.kernel
    x, y, z = map(operator.index, grid)
    if x * y * z <= 0:
        return
    if not (0 < x <= _GRID_LIMITS[0] and 0 < y <= _GRID_LIMITS[1] and 0 < z <= _GRID_LIMITS[2]):
        detail = f"it is {(x, y, z)}, and the limits are {_GRID_LIMITS}"
        raise InvalidLaunch("the grid is too large for CUDA", detail, *kernel.module.place())
    if x * y * z > _GRID_LIMITS[0]:
        raise Unsupported("a grid of 2^31 programs or more", *kernel.module.place())
    memory, unused_names = Memory(kernel.unnamed_uses), iter(names)
    with np.errstate(all="ignore"):
        arguments = [
            _scalar(value, kind.dtype)
            if kind.pointee is None
            else np.array([memory.pointer(next(unused_names), value, uses)])
            for value, kind, uses in zip(parameters, kernel.parameters, kernel.uses, strict=True)
        ]
        if memory.longest > 2**31:
            kernel = code.finding_wraps
        polls = bool(functools.reduce(operator.or_, kernel.uses, kernel.unnamed_uses) & Use.POLL.value)
        state = scheduler.Launch((x, y, z), memory, Detector(memory, (x, y, z), polls))
        # Only programs of one wave can overtake each other at an atomic.
        wave = min(max(_WAVE_LANES // kernel.largest_block, 2 if polls else 1), scheduler.RESIDENT)
        scheduler.run(kernel.routine, state, arguments, wave)
