"""The one kernel behind every elementwise op and its gradient.

An op is a `@triton.jit` function from a tile of each operand to a tuple: its value, and then its slope by
each operand that has one. The forward pass stores the value. The backward pass calls the same function,
and stores the upstream times each slope. In both, the compiler drops the loads and steps that go unused.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import triton
import triton.language as tl

from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.numerics import TRITON_DTYPES, convert, widen
from opconform.kernels.space import Shape, index_dtype, merge_axes, reach, strides_of
from opconform.kernels.tiles import offsets

Operand: TypeAlias = torch.Tensor | float

_TILE, _WARPS = 2048, 8  # a thread takes 8 elements, which is a 16-byte vector of a half dtype
_VECTOR = 16  # Triton vectorises only where it knows that the count is a multiple of this
_NUMBERS = ("first", "second", "third")


class Strided(NamedTuple):
    base: torch.Tensor
    strides: Shape  # fastest first


@triton.jit
def _load(source: tl.tuple, place: tl.tensor, sizes: tl.tuple, inside: tl.tensor) -> tl.tensor:
    return tl.load(source.base + offsets(place, sizes, source.strides), inside, other=0)


@triton.jit
def _as_work(x: tl.tensor, COMMON: tl.constexpr, WORK: tl.constexpr) -> tl.tensor:
    if x.dtype != COMMON:
        x = convert(widen(x), COMMON)
    return x.to(WORK)


@triton.jit
def _number(bits: tl.tensor, WORK: tl.constexpr) -> tl.tensor:
    return (bits.to(tl.float64, bitcast=True) if WORK.is_floating() else bits).to(WORK)


@triton.jit
def _chain(upstream: tl.tensor, slope: tl.tensor) -> tl.tensor:
    """A slope that only chooses gives 0 even for an upstream that is not finite."""
    return tl.where(slope, upstream, 0) if slope.dtype == tl.int1 else upstream * slope


@triton.jit(do_not_specialize=_NUMBERS)
def map_kernel(
    inputs: tl.tuple,
    upstream: tl.tuple,
    outputs: tl.tuple,
    sizes: tl.tuple,
    start: tl.tensor,
    end: tl.tensor,
    first: tl.int64,
    second: tl.int64,
    third: tl.int64,
    FUNCTION: tl.constexpr,
    COMMON: tl.constexpr,
    WORK: tl.constexpr,
    TILE: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """An input that is None is a number, whose bits are in `first`, `second` or `third`, by its place."""
    place = tl.program_id(0).to(INDEX) * TILE + start + tl.arange(0, TILE)
    inside, numbers = place < end, (first, second, third)
    operands: tl.tuple = ()
    for at in tl.static_range(len(inputs)):
        if inputs[at] is None:
            operands += (tl.broadcast_to(_number(numbers[at], WORK), TILE),)
        else:
            operands += (_as_work(_load(inputs[at], place, sizes, inside), COMMON, WORK),)
    results = FUNCTION(*operands)
    if upstream is not None:
        above = _load(upstream, place, sizes, inside).to(WORK)
    for at in tl.static_range(len(outputs)):
        if outputs[at] is not None:
            value = results[0] if upstream is None else _chain(above, results[at + 1])
            address = outputs[at].base + offsets(place, sizes, outputs[at].strides)
            tl.store(address, convert(value, address.dtype.element_ty), inside)


class _Launch(Launch):
    def options(self, nvidia: bool) -> dict[str, int]:
        """By default NVIDIA's device functions flush subnormal numbers, so that ceil(1e-40) is 0.

        AMD's warps are twice as wide.
        """
        return (
            {"num_warps": self.warps, "enable_reflect_ftz": False}
            if nvidia
            else {"num_warps": self.warps // 2}
        )


def _bits(number: float, work: torch.dtype) -> int:
    packed = struct.pack("d", number) if work.is_floating_point else struct.pack("Q", int(number) % 2**64)
    return int(struct.unpack("q", packed)[0])


def launch(
    function: Any,
    operands: Sequence[Operand],
    outputs: Sequence[torch.Tensor | None],
    common: torch.dtype,
    work: torch.dtype,
    upstream: torch.Tensor | None = None,
) -> None:
    """Tensors are cast to `common` and then to `work`, and numbers straight to `work`.

    All broadcast to the outputs' shape. Elements are taken in the first output's order in memory.
    """
    lead = next(one for one in outputs if one is not None)
    given = [*outputs, upstream, *operands]
    shape, tensors = tuple(lead.shape), [one for one in given if isinstance(one, torch.Tensor)]
    strides = [strides_of(one, shape) for one in tensors]
    side, merged = merge_axes(shape, range(len(shape)), strides)
    each = map(Strided, tensors, merged)
    placed = tuple(next(each) if isinstance(one, torch.Tensor) else None for one in given)
    numbers = [0 if isinstance(one, torch.Tensor) else _bits(one, work) for one in operands]
    machine, count = machine_for(lead.device), math.prod(shape)
    tile = min(machine.tile, _TILE)
    arguments = {
        "inputs": placed[len(outputs) + 1 :],
        "upstream": placed[len(outputs)],
        "outputs": placed[: len(outputs)],
        "sizes": side.sizes,
        **dict(zip(_NUMBERS, [*numbers, 0, 0], strict=False)),
        "FUNCTION": function,
        "COMMON": TRITON_DTYPES[common],
        "WORK": TRITON_DTYPES[work],
        "TILE": tile,
        "INDEX": index_dtype(max(reach(shape, own) for own in strides)),
    }
    # A ragged end would deny vector loads to all of a long tensor, so it gets a launch of its own.
    body = count - count % _VECTOR if count >= machine.busy else count
    for start, end in ((0, body), (body, count)):
        programs = -(-(end - start) // tile)
        _Launch(map_kernel, programs, _WARPS, arguments | {"start": start, "end": end}).run(lead.device)
