"""The product of 8-bit matrices with scales."""

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_tensors
from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.numerics import HALVES, convert
from opconform.kernels.space import index_dtype, reach, strides_of

_FLOAT8 = {torch.float8_e4m3fn, torch.float8_e5m2}
_RESULTS = (torch.float32, *HALVES)
_DEPTH = 128  # the most products that a matrix unit adds by itself. Hopper's keeps only 14 bits of their sum
_GROUP = tl.constexpr(8)  # rows of tiles that run together, and so share their columns of y in the cache


@triton.jit
def _load(tensor: tl.tuple, row: tl.tensor, column: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """A matrix comes as (address, strides)."""
    return tl.load(tensor[0] + (row * tensor[1][0] + column * tensor[1][1]), inside, other=0.0)


@triton.jit
def scaled_matmul_kernel(
    x: tl.tuple,
    y: tl.tuple,
    x_scale: tl.tuple,
    y_scale: tl.tuple,
    bias: tl.tuple,
    result: tl.tensor,
    sizes: tl.tuple,
    shifts: tl.tuple,
    step: tl.tensor,
    BLOCKS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """`shifts` take an index along each axis of x and of y to that of its scale."""
    rows, columns, depth = sizes
    program = tl.program_id(0).to(INDEX)
    down, across = tl.cdiv(tl.cast(rows, INDEX), ROWS), tl.cdiv(tl.cast(columns, INDEX), COLUMNS)
    top, number = program // (_GROUP * across) * _GROUP, program % (_GROUP * across)
    height = tl.minimum(down - top, _GROUP)
    row = (top + number % height) * ROWS + tl.arange(0, ROWS)[:, None]
    column = number // height * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    IS_INT: tl.constexpr = x[0].dtype.element_ty.is_int()
    total = tl.full((ROWS, COLUMNS), 0, tl.int32 if IS_INT and not BLOCKS else tl.float32)
    for start in range(0, tl.cast(depth, INDEX), step):
        inner, end = start + tl.arange(0, DEPTH), tl.minimum(start + step, depth)
        left = _load(x, row, inner[None, :], (row < rows) & (inner[None, :] < end))
        right = _load(y, inner[:, None], column, (column < columns) & (inner[:, None] < end))
        if BLOCKS:
            part = tl.dot(left, right).to(tl.float32)
            part *= _load(x_scale, row >> shifts[0], start >> shifts[1], row < rows)
            total += part * _load(y_scale, start >> shifts[2], column >> shifts[3], column < columns)
        else:
            total = tl.dot(left, right, total, max_num_imprecise_acc=DEPTH, out_dtype=total.dtype)
    scaled = total.to(tl.float32)
    if not BLOCKS:
        scaled *= _load(x_scale, row >> shifts[0], 0, row < rows)
        scaled *= _load(y_scale, 0, column >> shifts[3], column < columns)
    if len(bias) > 0:
        scaled += _load(bias, 0, column, column < columns).to(tl.float32)
    inside = (row < rows) & (column < columns)
    tl.store(result + (row * columns + column), convert(scaled, result.dtype.element_ty), inside)


def _block_lengths(name: str, operand: torch.Tensor, scale: torch.Tensor) -> list[int]:
    if scale.dtype != torch.float32:
        raise TypeError(f"{name}_scale must be torch.float32, not {scale.dtype}")
    axes = list(zip(operand.shape, scale.shape, strict=False))
    lengths = [triton.next_power_of_2(max(triton.cdiv(size, max(count, 1)), 1)) for size, count in axes]
    covered = [count in (1, triton.cdiv(size, one)) for (size, count), one in zip(axes, lengths, strict=True)]
    if scale.ndim != 2 or not all(covered):
        raise ValueError(
            f"{name}_scale of {list(scale.shape)} does not cut {name} of {list(operand.shape)} into blocks"
        )
    return lengths


def _check_operands(x: torch.Tensor, y: torch.Tensor, x_scale: torch.Tensor) -> None:
    if not (isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor)):
        raise TypeError("x and y must be torch.Tensors")
    if not ({x.dtype, y.dtype} <= _FLOAT8 or x.dtype == y.dtype == torch.int8):
        raise TypeError(f"x and y must both be float8 or both int8, not {x.dtype} and {y.dtype}")
    check_tensors(x=x.view(torch.int8), y=y.view(torch.int8), x_scale=x_scale)
    if not x.ndim == y.ndim == 2 or x.shape[1] != y.shape[0]:
        raise ValueError(f"cannot multiply shapes {list(x.shape)} and {list(y.shape)}")


def scaled_matmul(
    x: torch.Tensor,
    y: torch.Tensor,
    x_scale: torch.Tensor,
    y_scale: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """(x * x_scale) @ (y * y_scale) + bias. A scale has an entry for the whole, for each line or each block.

    It is quickest where y is the transpose of a contiguous matrix. It has no gradient.
    """
    _check_operands(x, y, x_scale)
    others = {"x_scale": x_scale, "y_scale": y_scale} | ({} if bias is None else {"bias": bias})
    check_tensors(**others)
    (rows, depth), columns = x.shape, y.shape[1]
    if dtype not in _RESULTS or (bias is not None and bias.dtype not in _RESULTS):
        raise TypeError("the result and a bias must be float32, float16 or bfloat16")
    if bias is not None and bias.shape != (columns,):
        raise ValueError(f"bias must be [{columns}], not {list(bias.shape)}")
    lengths = [*_block_lengths("x", x, x_scale), *_block_lengths("y", y, y_scale)]
    if len({x_scale.shape[1], y_scale.shape[0]} - {1}) > 1:
        raise ValueError("x_scale and y_scale cut the inner axis into different blocks")
    result, machine = x.new_empty(rows, columns, dtype=dtype), machine_for(x.device)
    # An int32 sum of 2^17 products can overflow, so a longer one goes through float32 by steps too.
    blocks = min(lengths[1:3]) < depth or (x.dtype == torch.int8 and depth >= 2**17)
    tensors = {"x": x, "y": y, **others}
    strides = {name: strides_of(tensor, (1, 1)) for name, tensor in tensors.items()}
    furthest = max([reach((1, *one.shape)[-2:], strides[name]) for name, one in tensors.items()])
    step = min(_DEPTH, *lengths[1:3]) if blocks else _DEPTH
    across = machine.matrix[1] // (2 if blocks and machine.matrix[1] > 64 else 1)  # blocks need two sums
    arguments = {
        **{"bias": ()} | {name: (tensor, strides[name]) for name, tensor in tensors.items()},
        "result": result,
        "sizes": (rows, columns, depth),
        "shifts": tuple([length.bit_length() - 1 for length in lengths]),
        "step": tl.constexpr(step),
        "BLOCKS": blocks,
        "ROWS": machine.matrix[0],
        "COLUMNS": across,
        "DEPTH": _DEPTH if machine.narrow else max(step, 32),
        "INDEX": index_dtype(max(furthest, rows * columns)),
    }
    programs = triton.cdiv(rows, machine.matrix[0]) * triton.cdiv(columns, across)
    Launch(scaled_matmul_kernel, programs, 8, arguments, all_registers=True).run(x.device)
    return result
