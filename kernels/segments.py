"""Sums of entries that share a key, for coalesce, to_dense and index_add.

The entries are sorted by key, and a segmented scan sums each run. There are no atomics, so the bits are
the same on every run, and a long run is spread over as many programs as many short ones are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton
import triton.language as tl

from opconform.kernels.numerics import accumulable, accumulator, spread
from opconform.kernels.space import HEAVY, Input, Operand, Shape, Space, arrange
from opconform.kernels.sums import SUM
from opconform.kernels.templates import scan, transform
from opconform.kernels.tiles import Lanes, chunk_columns, claim, load, store


@triton.jit
def _add_within_run(
    head: tl.tensor, total: tl.tensor, later_head: tl.tensor, later_total: tl.tensor
) -> tl.tuple:
    return head | later_head, tl.where(later_head != 0, later_total, total + later_total)


@triton.jit
def _looked_up(table: tl.tensor, column: tl.tuple) -> tl.tuple:
    return Lanes(
        tl.load(table + column.number, column.inside, other=0).to(column.number.dtype), column.inside, ()
    )


@triton.jit
def _scaled(x: tl.tensor, scale: tl.tensor, whole_scale: tl.tensor) -> tl.tensor:
    x = accumulable(x)
    if x.dtype.is_floating():
        x *= tl.full((1, 1), scale, tl.float64).to(x.dtype)
    else:
        x *= tl.cast(whole_scale, tl.int64).to(x.dtype)
    return x


@triton.jit
def segment_kernel(
    keys: tl.tensor,
    order: tl.tensor,
    source: tl.tuple,
    start: tl.tuple,
    result: tl.tuple,
    open_keys: tl.tensor,
    open_sums: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    scale: tl.float64,
    whole_scale: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """result[key] = start[key] + scale * the sum of source[order[i]] over the run of i with that key.

    A tile's first and last runs may go on in its neighbours. Their sums go to two places of `open_sums`
    instead, which a later launch sums in the same way.
    """
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    entry, first, end = column.number, chunk * COLUMNS, tl.minimum((chunk + 1) * COLUMNS, columns.extent)
    key = _looked_up(keys, column).number
    head = key != tl.load(keys + entry - 1, column.inside & (entry > first), other=-1)
    tail = column.inside & (key != tl.load(keys + entry + 1, entry + 1 < end, other=-1))
    terms = _scaled(
        load(source, row, column if order is None else _looked_up(order, column)), scale, whole_scale
    )
    sums = tl.associative_scan(spread((head.to(tl.int32), terms), (ROWS, COLUMNS)), 1, _add_within_run)[1]
    if open_keys is not None:
        first_key, last_key = tl.load(keys + first), tl.load(keys + end - 1)
        is_open = (key == first_key) | (key == last_key)
        store(open_sums, row, Lanes(2 * chunk + (key == last_key).to(INDEX), tail & is_open, ()), sums)
        tail &= ~is_open
        if tl.program_id(0) % ((rows.extent + (ROWS - 1)) // ROWS) == 0:
            tl.store(open_keys + 2 * chunk, first_key)
            tl.store(open_keys + 2 * chunk + 1, last_key)
    target = Lanes(key, tail, ())
    store(result, row, target, sums + load(start, row, target).to(sums.dtype))


@triton.jit
def gather_kernel(
    index: tl.tensor,
    source: tl.tuple,
    result: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    scale: tl.float64,
    whole_scale: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """result[i] = scale * source[index[i]]."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    store(result, row, column, _scaled(load(source, row, _looked_up(index, column)), scale, whole_scale))


@triton.jit
def firsts_kernel(
    ranks: tl.tensor,
    order: tl.tensor,
    source: tl.tuple,
    result: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """result[rank] = source[order[i]], for the first i with each rank."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    rank = _looked_up(ranks, column).number
    before = tl.load(ranks + column.number - 1, column.inside & (column.number > 0), other=-1)
    head = column.inside & (rank != before)
    entry = _looked_up(order, Lanes(column.number, head, ()))
    store(result, row, Lanes(rank, head, ()), load(source, row, entry))


def _along(
    axis: int, count: int, inputs: Sequence[Input], result: torch.Tensor
) -> tuple[Space, list[Operand]]:
    """Operands that differ in length along `axis`, in a space with `count` columns."""
    longest = max(2, count, *(one.shape[axis] for one in (*inputs, result) if isinstance(one, torch.Tensor)))
    shape = (*result.shape[:axis], longest, *result.shape[axis + 1 :])
    space, loaded, stored = arrange(shape, (axis,), inputs, [result])
    return space.with_columns(count), [*loaded, *stored]


def _scales(scale: Any) -> dict[str, Any]:
    """A float64 cannot hold every int64."""
    return {"scale": float(scale), "whole_scale": scale if isinstance(scale, int) else 1}


def sum_runs(
    keys: torch.Tensor,
    order: torch.Tensor | None,
    source: torch.Tensor,
    axis: int,
    result: torch.Tensor,
    start: Input = 0,
    scale: float = 1,
) -> None:
    """See `segment_kernel`. `keys` are sorted, and places of `result` that no key names are left alone."""
    if not source.numel():
        return
    space, (terms, before, stored) = _along(axis, len(keys), [source, start], result)
    while True:
        tiling = space.tiling()
        open_keys = open_sums = None
        if tiling.chunks > 1:
            open_keys = keys.new_empty(2 * tiling.chunks)
            # A tile with a single run writes only the second of its two places.
            (open_sums,) = space.buffers([accumulator(source.dtype)], 2 * tiling.chunks, torch.zeros)
        space.launch(
            segment_kernel,
            tiling,
            HEAVY,
            keys=keys,
            order=order,
            source=terms,
            start=before,
            result=stored,
            open_keys=open_keys,
            open_sums=open_sums,
            **_scales(scale),
        )
        if open_keys is None or open_sums is None:
            return
        space, keys, order, terms, scale = space.with_columns(len(open_keys)), open_keys, None, open_sums, 1


def gather(
    index: torch.Tensor, source: torch.Tensor, axis: int, result: torch.Tensor, scale: float = 1
) -> None:
    if result.numel():
        space, (loaded, stored) = _along(axis, len(index), [source], result)
        arguments = {"index": index, "source": loaded, "result": stored, **_scales(scale)}
        space.launch(gather_kernel, space.tiling(), HEAVY, **arguments)


@triton.jit
def _flat_index(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """`values` holds an index and its axis's size for each axis. Out of range gives -1."""
    key = tl.full((1, 1), 0, tl.int64)
    valid = key == 0
    for at in tl.static_range(0, len(values), 2):
        valid &= (values[at] >= 0) & (values[at] < values[at + 1])
        key = key * values[at + 1] + values[at]
    return (tl.where(valid, key, -1),)


def flatten(indices: torch.Tensor, sizes: Shape) -> torch.Tensor:
    """Each column of `indices` as one index into all of `sizes`, or -1 if it is out of range."""
    # Sorting takes time in proportion to the width of a key.
    dtype = torch.int32 if math.prod(sizes) < 2**31 else torch.int64
    if not sizes:
        return indices.new_zeros(indices.shape[1], dtype=dtype)
    flat = indices.new_empty(indices.shape[1], dtype=dtype)
    transform([part for pair in zip(indices, sizes, strict=True) for part in pair], (0,), flat, _flat_index)
    return flat


@triton.jit
def _lift_change(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return ((values[0] != values[1]).to(tl.int64),)


_CHANGES = replace(SUM, lift=_lift_change, reads=2)


@dataclass(frozen=True)
class Entries:
    indices: torch.Tensor  # one row for each axis
    flat: torch.Tensor
    keys: torch.Tensor  # `flat`, sorted
    order: torch.Tensor

    @staticmethod
    def of(indices: torch.Tensor, sizes: Shape) -> "Entries":
        flat = flatten(indices, sizes)
        keys, order = torch.sort(flat, stable=True)
        if len(keys) and not keys.is_meta and keys[0].item() < 0:
            index = indices[:, order[0].item()].tolist()
            raise IndexError(f"index {index} is out of range for sizes {list(sizes)}")
        return Entries(indices, flat, keys, order)

    def distinct(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The indices in order and without duplicates, and the place among them of each key."""
        ranks = torch.zeros_like(self.keys)
        scan([self.keys[1:], self.keys[:-1]], (0,), [ranks[1:]], _CHANGES)
        distinct = self.indices.new_empty((len(self.indices), ranks[-1].item() + 1 if len(ranks) else 0))
        if distinct.numel():
            space, (loaded, stored) = _along(1, len(ranks), [self.indices], distinct)
            arguments = {"ranks": ranks, "order": self.order, "source": loaded, "result": stored}
            space.launch(firsts_kernel, space.tiling(), HEAVY, **arguments)
        return distinct, ranks
