"""embedding. Its gradient sorts the indices and sums their runs, as index_add does."""

import operator
from dataclasses import replace

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_tensors
from opconform.kernels.results import Backward, produce
from opconform.kernels.segments import sum_runs
from opconform.kernels.space import LIGHT, PerColumn, PerRow, arrange, index_dtype, reach
from opconform.kernels.templates import packed, transform
from opconform.kernels.tiles import chunk_columns, claim, load, locate


@triton.jit
def _wrapped(index: tl.tensor, count: tl.tensor) -> tl.tuple:
    index = tl.where(index < 0, index + count, index)
    return index, (index >= 0) & (index < count)


@triton.jit
def lookup_kernel(
    index: tl.tuple,
    first_row: tl.tuple,
    result: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    count: tl.int64,
    stride: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The table has `count` rows, which lie `stride` apart from its `first_row` on."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    place, valid = _wrapped(load(index, row, column).to(tl.int64), count)
    address, mask = locate(first_row, row, column)
    found = tl.load(address + place.to(INDEX) * stride, mask & valid & row.inside, other=0)
    if found.dtype.is_floating():
        found = tl.where(valid, found, float("nan")).to(found.dtype)
    target, inside = locate(result, row, column)
    tl.store(target, found, inside)


@triton.jit
def _key(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """An index that gives no gradient goes to a spare row after the table's."""
    index, rows, padding = values
    place, valid = _wrapped(index.to(tl.int64), rows)
    return (tl.where(valid & (place != padding), place, rows),)


def embedding(x: torch.Tensor, index: torch.Tensor, *, padding_idx: int | None = None) -> torch.Tensor:
    """The rows of the table `x`. An index out of range gives NaN or 0, so nothing waits for a check."""
    check_tensors(x=x, index=index)
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"index must be int32 or int64, not {index.dtype}")
    if x.ndim != 2:
        raise ValueError(f"x must be a matrix, not of shape {list(x.shape)}")
    count, width = x.shape
    if padding_idx is not None and not -count <= operator.index(padding_idx) < count:
        raise IndexError(f"padding_idx {padding_idx} is out of range for {count} rows")
    if not count and index.numel():
        raise IndexError("a table of no rows has none to give")
    shape, padding = (*index.shape, width), -1 if padding_idx is None else padding_idx % count

    def fill(result: torch.Tensor) -> None:
        if not result.numel():
            return
        inputs = [result, PerRow(index.unsqueeze(-1)), PerColumn(x[0])]  # the result decides the tile
        space, (_, places, first_row), (stored,) = arrange(shape, (index.ndim,), inputs, [result])
        space = replace(
            space, index=index_dtype(max(reach(one.shape, one.stride()) for one in (x, index, result)))
        )
        operands = {"index": places, "first_row": first_row, "result": stored}
        space.launch(lookup_kernel, space.tiling(), LIGHT, count=count, stride=x.stride(0), **operands)

    def gradients(upstream: torch.Tensor, index: torch.Tensor) -> tuple[torch.Tensor]:
        # Sorting takes time in proportion to the width of a key.
        flat = index.new_empty(index.shape, dtype=torch.int32 if count < 2**31 - 1 else torch.int64)
        transform([index, count, padding], tuple(range(index.ndim)), flat, _key)
        keys, order = torch.sort(flat.view(-1), stable=True)
        sums = torch.zeros((count + 1, width), dtype=upstream.dtype, device=upstream.device)
        sum_runs(keys, order, packed(upstream).view(len(keys), width), 0, sums)
        return (sums[:count],)

    return produce(fill, [x], x.dtype, None, Backward(gradients, [index]), shape)
