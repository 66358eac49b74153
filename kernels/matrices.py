"""The matrix product."""

import numpy as np
import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_tensors
from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.numerics import HALVES, TRITON_DTYPES, accumulator, convert
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import PerColumn, Shape, index_dtype, merge_axes, reach, strides_of
from opconform.kernels.sums import DOT, SUM
from opconform.kernels.templates import reduce
from opconform.kernels.tiles import offsets

LEAST_SIDE = 16  # side of a `tl.dot`
_FEW = 16  # results of one product, which would leave nearly all of a tile idle


@triton.jit
def matmul_kernel(
    x: tl.tensor,
    y: tl.tensor,
    result: tl.tensor,
    batch_sizes: tl.tuple,
    batch_strides: tl.tuple,
    x_strides: tl.tuple,
    y_strides: tl.tuple,
    result_strides: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(INDEX)
    row_blocks = (tl.cast(rows, INDEX) + (ROWS - 1)) // ROWS
    column_blocks = (tl.cast(columns, INDEX) + (COLUMNS - 1)) // COLUMNS
    row = program % row_blocks * ROWS + tl.arange(0, ROWS)[:, None]
    column = program // row_blocks % column_blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    batch = program // (row_blocks * column_blocks)
    x += offsets(batch, batch_sizes, batch_strides[0]) + row * x_strides[0]
    y += offsets(batch, batch_sizes, batch_strides[1]) + column * y_strides[1]
    total = tl.full((ROWS, COLUMNS), 0, WIDE)
    for step in range(steps):
        inner = tl.cast(step, INDEX) * DEPTH + tl.arange(0, DEPTH)
        left = tl.load(x + inner[None, :] * x_strides[1], (row < rows) & (inner[None, :] < depth), other=0)
        right = tl.load(
            y + inner[:, None] * y_strides[0], (column < columns) & (inner[:, None] < depth), other=0
        )
        if WIDE.is_int():
            total += tl.sum(left.to(WIDE)[:, :, None] * right.to(WIDE)[None, :, :], 1)
        else:
            total = tl.dot(left, right, total, input_precision="ieee", out_dtype=WIDE)
    result += (
        offsets(batch, batch_sizes, batch_strides[2]) + row * result_strides[0] + column * result_strides[1]
    )
    tl.store(result, convert(total, result.dtype.element_ty), (row < rows) & (column < columns))


def _multiply(x: torch.Tensor, y: torch.Tensor, result: torch.Tensor) -> None:
    """All three are matrices or batches of them, and the batches broadcast to the result's."""
    *batch, rows, columns = result.shape
    depth, device = x.shape[-1], x.device
    machine = machine_for(device)
    if rows == 1 or columns == 1 or (rows * columns <= _FEW and depth > machine.walk * machine.length):
        # One pass over a matrix, or a few long sums: a reduction does those, and can split long rows.
        larger, smaller = [x.unsqueeze(-2), y.mT.unsqueeze(-3)][:: 1 if columns <= rows else -1]
        other = PerColumn(smaller) if smaller.numel() == depth else smaller
        reduce([larger.expand(*batch, rows, columns, depth), other], (len(batch) + 2,), [result], DOT)
        return
    tensors = (x, y, result)
    shapes = [(*batch, *tensor.shape[-2:]) for tensor in tensors]
    strides = [strides_of(tensor, shape) for tensor, shape in zip(tensors, shapes, strict=True)]
    batches, batch_strides = merge_axes(tuple(batch), range(len(batch)), strides)
    tile: Shape = machine.matrix
    if not x.dtype.is_floating_point:
        tile = (tile[0] // 4, tile[1] // 4, tile[2] // 8)  # every product of a step is held at once
    elif x.dtype not in HALVES:
        tile = tuple(max(size // 2, LEAST_SIDE) for size in tile)
    if depth <= LEAST_SIDE < tile[2]:
        tile = (*tile[:2], LEAST_SIDE)
    steps = -(-depth // tile[2])
    arguments = {
        "x": x,
        "y": y,
        "result": result,
        "batch_sizes": batches.sizes,
        "batch_strides": tuple(batch_strides),
        "x_strides": strides[0][-2:],
        "y_strides": strides[1][-2:],
        "result_strides": strides[2][-2:],
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "steps": steps,
        "WIDE": TRITON_DTYPES[accumulator(x.dtype)],
        "ROWS": tile[0],
        "COLUMNS": tile[1],
        "DEPTH": tile[2],
        "INDEX": index_dtype(max(map(reach, shapes, strides))),
    }
    programs = batches.extent * -(-rows // tile[0]) * -(-columns // tile[1])
    Launch(matmul_kernel, programs, 8, arguments).run(device)


def _as_matrices(x: torch.Tensor, y: torch.Tensor, result: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if y.ndim == 1:
        y, result = y.unsqueeze(-1), result.unsqueeze(-1)
    if x.ndim == 1:
        x, result = x.unsqueeze(0), result.unsqueeze(-2)
    return x, y, result


def _gradient(left: torch.Tensor, right: torch.Tensor, batch: Shape, like: torch.Tensor) -> torch.Tensor:
    """left @ right, summed over the batch axes along which the matrix `like` was broadcast."""
    shape, gradient = (*batch, *like.shape[-2:]), like.new_empty(like.shape)
    padded = gradient.view((1,) * (len(shape) - like.ndim) + like.shape)
    axes = tuple(axis for axis, size in enumerate(shape) if size != padded.shape[axis])
    products = like.new_empty(shape, dtype=accumulator(like.dtype)) if axes else padded
    _multiply(left, right, products)
    if axes:
        reduce([products], axes, [padded], SUM)
    return gradient


def _gradients(upstream: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    left, right, upstream = _as_matrices(x, y, upstream)
    batch = upstream.shape[:-2]
    return (
        _gradient(upstream, right.mT, batch, left).view(x.shape) if x.requires_grad else None,
        _gradient(left.mT, upstream, batch, right).view(y.shape) if y.requires_grad else None,
    )


def _result_shape(x: Shape, y: Shape) -> Shape:
    problem = f"cannot multiply shapes {list(x)} and {list(y)}"
    if not x or not y or x[-1] != y[-min(len(y), 2)]:
        raise ValueError(problem)
    try:
        batch = np.broadcast_shapes(x[:-2], y[:-2])
    except ValueError:
        raise ValueError(f"{problem}: their batches do not broadcast") from None
    return (*batch, *x[-2:-1], *y[1:][-1:])


def matmul(x: torch.Tensor, y: torch.Tensor, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """The matrix product, batched with broadcasting. float32 keeps its full precision: there is no TF32.

    Operands of int8 or uint8, in any mix, are multiplied in int32 if `out` has that dtype.
    """
    check_tensors(x=x, y=y)
    widens = getattr(out, "dtype", None) == torch.int32 and {x.dtype, y.dtype} <= {torch.int8, torch.uint8}
    if (x.dtype != y.dtype and not widens) or x.dtype == torch.bool:
        raise TypeError(f"matmul needs numbers of one dtype, not {x.dtype} and {y.dtype}")
    shape = _result_shape(x.shape, y.shape)

    def fill(result: torch.Tensor) -> None:
        _multiply(*_as_matrices(x, y, result))

    return produce(fill, [x, y], torch.int32 if widens else x.dtype, out, Backward(_gradients, [x, y]), shape)
