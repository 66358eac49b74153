"""scaled_sum, in one pass over inputs that each have their own dtype and layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_tensors, chosen_dtype, real
from opconform.kernels.machine import machine_for
from opconform.kernels.numerics import convert, widen
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import BULKY, HEAVY, Operand, Shape, Side, index_dtype, plan, reach, strides_of
from opconform.kernels.templates import packed
from opconform.kernels.tiles import chunk_columns, claim, offsets

_MOST_INPUTS = 8  # of one launch, since the kernel is unrolled over them


@dataclass(frozen=True)
class Blocked:
    """A tensor of shape [n, channels, *spatial] that is stored in blocks of channels, as nChw8c is.

    `data` is contiguous, of shape [n, ceil(channels / block), *spatial, block]. `block` is a power of two.
    The channels that fill up the last block are padding: ignored in an input, zero in a result.
    """

    data: torch.Tensor
    channels: int

    def __post_init__(self) -> None:
        check_tensors(data=self.data)
        if self.data.ndim < 3 or self.block.bit_count() != 1 or not self.data.is_contiguous():
            raise ValueError(
                "data must be contiguous [n, blocks, *spatial, block], with block a power of two"
            )
        if self.channels < 0 or self.data.shape[1] != -(-self.channels // self.block):
            raise ValueError(
                f"{self.data.shape[1]} blocks of {self.block} do not fit {self.channels} channels"
            )

    @staticmethod
    def empty(shape: Sequence[int], block: int, **options: Any) -> "Blocked":
        """A destination of the logical `shape`. `options` are those of `torch.empty`."""
        if len(shape) < 2 or block < 1:
            raise ValueError(f"cannot store shape {list(shape)} in blocks of {block} channels")
        batch, channels, *spatial = shape
        return Blocked(torch.empty((batch, -(-channels // block), *spatial, block), **options), channels)

    @property
    def block(self) -> int:
        return self.data.shape[-1]

    @property
    def shape(self) -> Shape:
        return (self.data.shape[0], self.channels, *self.data.shape[2:-1])


Term: TypeAlias = torch.Tensor | Blocked


@triton.jit
def _locate(
    operand: tl.tuple, block: tl.tensor, row: tl.tuple, column: tl.tuple, extent: tl.tensor
) -> tl.tuple:
    """Rows are channels if `block` is more than 1. Strides then count whole blocks, and padding is inside."""
    first, lane = row.number // block * block, row.number % block
    along = offsets(column.number, column.sizes, operand.column_strides)
    address = operand.base + (first * operand.row_strides[0] + lane) + along * block
    return address, (first < extent) & column.inside


@triton.jit
def _saturate(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """The nearest integer of `dtype`, ties to even. NaN gives 0."""
    LEAST: tl.constexpr = dtype.get_int_min_value()
    MOST: tl.constexpr = dtype.get_int_max_value()
    x = tl.where(x == x, x, 0)
    whole = tl.floor(x)
    is_odd = tl.floor(whole * 0.5) * 2 != whole
    whole = tl.where((x - whole > 0.5) | ((x - whole == 0.5) & is_odd), whole + 1, whole)
    too_large = whole >= tl.full((1, 1), (MOST + 1) * 1.0, x.dtype)
    whole = tl.where(too_large, 0, tl.maximum(whole, tl.full((1, 1), LEAST * 1.0, x.dtype)))
    return tl.where(too_large, tl.full((1, 1), MOST, dtype), whole.to(dtype))


@triton.jit
def scaled_sum_kernel(
    inputs: tl.tuple,
    scales: tl.tensor,
    result: tl.tuple,
    extent: tl.tensor,
    rows: tl.tuple,
    columns: tl.tuple,
    blocks: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """`rows` includes the result's padding, and `extent` does not. `scales` has the accumulator's dtype."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    total = tl.full((1, 1), 0, scales.dtype.element_ty)
    for at in tl.static_range(len(inputs)):
        address, mask = _locate(inputs[at], blocks[at], row, column, extent)
        total += widen(tl.load(address, mask, other=0)).to(total.dtype) * tl.load(scales + at)
    address, mask = _locate(result, blocks[len(inputs)], row, column, extent)
    if blocks[len(inputs)] > 1:
        total = tl.where(row.number < extent, total, 0)
    if address.dtype.element_ty.is_floating():
        total = convert(total, address.dtype.element_ty)
    else:
        total = _saturate(total, address.dtype.element_ty)
    tl.store(address, total, mask)


def _data(term: Term) -> torch.Tensor:
    return term.data if isinstance(term, Blocked) else term


def _block(term: Term) -> int:
    return term.block if isinstance(term, Blocked) else 1


def _strides(term: Term) -> Shape:
    if isinstance(term, Blocked):
        return tuple(stride // term.block for stride in strides_of(term.data, term.data.shape)[:-1])
    return strides_of(term, term.shape)


def _fastest_axis(strides: Shape) -> int | None:
    return min((axis for axis, stride in enumerate(strides) if stride), key=strides.__getitem__, default=None)


def _launch(xs: Sequence[Term], scales: Sequence[float], result: Term, wide: torch.dtype) -> None:
    """If the operands differ in their fastest axis, the tile spans two, so that all are read in runs."""
    terms, shape, device = (*xs, result), tuple(result.shape), _data(result).device
    strides, blocks = [_strides(term) for term in terms], tuple(_block(term) for term in terms)
    others = {_fastest_axis(own) for own in strides} - {_fastest_axis(strides[-1])}
    row_axis = 1 if max(blocks) > 1 else min((axis for axis in others if axis is not None), default=None)
    axes = tuple(axis for axis in range(len(shape)) if axis != row_axis)
    space, row_strides, column_strides = plan(
        shape, axes, (strides[-1], *strides), device, machine_for(device)
    )
    extent = space.rows.extent
    padded = -(-extent // blocks[-1]) * blocks[-1]
    farthest = max(reach(_data(term).shape, _data(term).stride()) for term in terms)
    index = index_dtype(farthest)
    space = replace(space, rows=Side(padded, (padded,)), adjacent_rows=padded, index=index)
    share = BULKY if wide == torch.float64 else HEAVY
    space = space.cramped() if share == BULKY else space
    operands = tuple(map(Operand, map(_data, terms), row_strides[1:], column_strides[1:]))
    space.launch(
        scaled_sum_kernel,
        space.tiling(),
        share,
        inputs=operands[:-1],
        scales=torch.tensor(scales, dtype=wide).to(device, non_blocking=True),
        result=operands[-1],
        extent=extent,
        blocks=tuple(map(tl.constexpr, blocks)),
    )


def _add_scaled(xs: Sequence[Term], scales: Sequence[float], result: Term) -> None:
    if not math.prod(result.shape):
        return
    dtypes = [_data(term).dtype for term in (*xs, result)]
    # float32 holds every value of the narrower dtypes, and its own.
    wide = torch.float32 if all(one.itemsize < 4 or one == torch.float32 for one in dtypes) else torch.float64
    while len(xs) > _MOST_INPUTS:
        partial = _data(result).new_empty(result.shape, dtype=wide)
        _launch(xs[:_MOST_INPUTS], scales[:_MOST_INPUTS], partial, wide)
        xs, scales = [partial, *xs[_MOST_INPUTS:]], [1, *scales[_MOST_INPUTS:]]
    _launch(xs, scales, result, wide)


def _check(xs: Sequence[Term], scales: Sequence[float]) -> None:
    if not isinstance(xs, list | tuple) or not isinstance(scales, list | tuple):
        raise TypeError("xs and scales must be lists or tuples")
    if not xs or len(scales) != len(xs):
        raise ValueError(f"scaled_sum needs inputs and one scale for each, not {len(xs)} and {len(scales)}")
    check_tensors(**{f"xs[{at}]": _data(x) for at, x in enumerate(xs)})
    for at, x in enumerate(xs):
        if tuple(x.shape) != tuple(xs[0].shape):
            raise ValueError(f"xs[{at}] has shape {list(x.shape)}, but xs[0] has {list(xs[0].shape)}")


def scaled_sum(xs: Sequence[Term], scales: Sequence[float], *, out: Term | None = None) -> Term:
    """sum(scales[i] * xs[i]). An integer result is rounded half to even and saturated, once, at the end.

    The result has the dtype and layout of `out`, or else of the first input.
    """
    _check(xs, scales)
    scales, tensors = [real(scale, "a scale") for scale in scales], [_data(x) for x in xs]
    destination = None if out is None else _data(out)
    dtype = chosen_dtype(None, destination) or tensors[0].dtype
    if dtype == torch.bool:
        raise TypeError("scaled_sum cannot give bool")
    like = xs[0] if out is None else out
    if isinstance(like, Blocked) and like.shape != tuple(xs[0].shape):
        raise ValueError(
            f"out is blocked and has shape {list(like.shape)}, but the result {list(xs[0].shape)}"
        )
    forms = [(_form(x), _data(x).shape, _data(x).dtype, _data(x).requires_grad) for x in xs]
    as_result = _form(like)

    def fill(result: torch.Tensor) -> None:
        _add_scaled(xs, scales, as_result(result))

    def gradients(upstream: torch.Tensor) -> list[torch.Tensor | None]:
        found = [upstream.new_empty(shape, dtype=own) if wanted else None for _, shape, own, wanted in forms]
        for gradient, scale, (form, *_) in zip(found, scales, forms, strict=True):
            if gradient is not None:
                _add_scaled([as_result(upstream)], [scale], form(gradient))
        return found

    shape = _data(like).shape if isinstance(like, Blocked) else None if out is None else tuple(xs[0].shape)
    return as_result(produce(fill, tensors, dtype, destination, Backward(gradients), shape))


def _form(term: Term) -> Callable[[torch.Tensor], Term]:
    """What gives a tensor the layout of `term`, without keeping `term` alive."""
    channels = term.channels if isinstance(term, Blocked) else None
    return lambda data: data if channels is None else Blocked(packed(data), channels)
