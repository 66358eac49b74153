"""topk. Each tile gives its k best, one after the other from its registers, and those compete in turn.

That takes time in proportion to k, so for a large k the order comes from a sort of integer keys.
"""

import operator
from typing import Any

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_tensors, one_axis
from opconform.kernels.numerics import lowest
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import HEAVY, POSITION, Operands, Space, arrange
from opconform.kernels.templates import transform
from opconform.kernels.tiles import Lanes, chunk_columns, claim, load, load_all, one_column, store, store_all

_MOST_ROUNDS = 64


@triton.jit
def _ordinal(x: tl.tensor, flip: tl.tensor) -> tl.tensor:
    """A signed integer in the order of `x`, with NaN greatest. A `flip` of -1 reverses the order."""
    BITS: tl.constexpr = tl.int64 if x.dtype.primitive_bitwidth == 64 else tl.int32
    bits = x.to(BITS, bitcast=True)
    least = lowest(bits)
    if x.dtype.is_floating():
        bits = tl.where(x != x, ~least, tl.where(bits < 0, bits ^ ~least, bits))
    elif x.dtype.is_int_unsigned():
        bits ^= least
    return bits ^ flip


@triton.jit
def select_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    k: tl.int32,
    flip: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The inputs and the outputs are values and their positions. A short last tile gives all that it has."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    keys = tl.broadcast_to(_ordinal(load(inputs[0], row, column), flip), (ROWS, COLUMNS))
    # An element that is taken, or lies past the end, gets the least key and a lane after all the others.
    lanes = tl.broadcast_to(tl.where(column.inside, tl.arange(0, COLUMNS)[None, :], COLUMNS), (ROWS, COLUMNS))
    keys = tl.where(lanes < COLUMNS, keys, lowest(keys))
    for rank in range(tl.minimum(k, columns.extent - chunk * COLUMNS)):
        lane = tl.min(tl.where(keys == tl.max(keys, 1, keep_dims=True), lanes, COLUMNS), 1, keep_dims=True)
        found = load_all(inputs, row, Lanes(chunk * COLUMNS + lane, row.inside, ()), None)
        store_all(outputs, row, one_column(chunk * k + rank), found)
        keys, lanes = tl.where(lanes == lane, lowest(keys), keys), tl.where(lanes == lane, COLUMNS, lanes)


@triton.jit
def place_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    SCATTERS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Moves the first input's elements to the positions in the second, or from them and with them."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    position = load(inputs[1], row, column)
    named = Lanes(position.to(INDEX), row.inside & column.inside, ())
    if SCATTERS:
        store(outputs[0], row, named, load(inputs[0], row, column))
    else:
        store_all(outputs, row, column, (load(inputs[0], row, named), position))


@triton.jit
def _sort_key(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (_ordinal(values[0], values[1]),)


def _select(space: Space, inputs: Operands, outputs: Operands, k: int, flip: int) -> None:
    tiling = space.tiling()
    left = (tiling.chunks - 1) * k + min(k, space.columns.extent - (tiling.chunks - 1) * tiling.columns)
    best = outputs if tiling.chunks == 1 else space.buffers([one.base.dtype for one in outputs], left)  # type: ignore[union-attr]
    space.launch(select_kernel, tiling, HEAVY, inputs=inputs, outputs=best, k=k, flip=flip)
    if best is not outputs:
        _select(space.with_columns(left), best, outputs, k, flip)


def _place(
    shape: Any, axis: int, k: int, inputs: list[Any], outputs: list[torch.Tensor], scatters: bool
) -> None:
    space, loaded, stored = arrange(tuple(shape), (axis,), inputs, outputs)
    space = space.with_columns(k).cramped()
    space.launch(place_kernel, space.tiling(), HEAVY // 2, inputs=loaded, outputs=stored, SCATTERS=scatters)


def topk(
    x: torch.Tensor, k: int, axis: int = -1, *, largest: bool = True
) -> tuple[torch.Tensor, torch.Tensor]:
    """The k greatest or least elements in order, and their indices. NaN is greatest."""
    check_tensors(x=x)
    (axis,), k, rows = one_axis(axis, x.ndim) or (0,), operator.index(k), torch.atleast_1d(x.detach())
    if not 0 <= k <= rows.shape[axis] or not (k or x.ndim):
        raise ValueError(f"k={k} is out of range for a length of {rows.shape[axis]}")
    shape, flip = (*x.shape[:axis], k, *x.shape[axis + 1 :])[: x.ndim], 0 if largest else -1
    indices = x.new_empty(shape, dtype=torch.int64)

    def fill(values: torch.Tensor) -> None:
        if not values.numel():
            return
        outputs = [torch.atleast_1d(values), torch.atleast_1d(indices)]
        space, loaded, stored = arrange(tuple(rows.shape), (axis,), [rows, POSITION], outputs)
        # A thread holds a key and a lane for each element, and a wide key takes two registers.
        space = space.cramped() if x.element_size() == 8 else space
        tiling = space.tiling()
        if k <= _MOST_ROUNDS and (tiling.chunks == 1 or 2 * k <= tiling.columns):
            _select(space, loaded, stored, k, flip)
            return
        keys = torch.empty_like(rows, dtype=torch.int64 if x.element_size() == 8 else torch.int32)
        transform([rows, ~flip], (axis,), keys, _sort_key)
        _place(rows.shape, axis, k, [rows, torch.sort(keys, dim=axis, stable=True).indices], outputs, False)

    def gradients(upstream: torch.Tensor, indices: torch.Tensor) -> tuple[torch.Tensor]:
        gradient = torch.zeros(whole, dtype=upstream.dtype, device=upstream.device)
        if upstream.numel():
            _place(whole, axis, k, [torch.atleast_1d(upstream), torch.atleast_1d(indices)], [gradient], True)
        return (gradient if shape else gradient.view(()),)

    whole = rows.shape
    return produce(fill, [x], x.dtype, None, Backward(gradients, [indices]), shape), indices
