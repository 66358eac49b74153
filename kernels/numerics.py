"""Conversions and arithmetic with PyTorch's meaning, where Triton's own differ or are approximate."""

import torch
import triton
import triton.language as tl

HALVES = (torch.float16, torch.bfloat16)

TRITON_DTYPES = {
    torch.bool: tl.int1,
    torch.int8: tl.int8,
    torch.int16: tl.int16,
    torch.int32: tl.int32,
    torch.int64: tl.int64,
    torch.uint8: tl.uint8,
    torch.uint16: tl.uint16,
    torch.uint32: tl.uint32,
    torch.uint64: tl.uint64,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}


def accumulator(*dtypes: torch.dtype) -> torch.dtype:
    """The dtype in which values of `dtypes` are combined, and kept between launches."""
    if torch.float64 in dtypes:
        return torch.float64
    if any(dtype.is_floating_point for dtype in dtypes):
        return torch.float32
    return torch.uint64 if torch.uint64 in dtypes else torch.int64


@triton.jit
def widen(x: tl.tensor) -> tl.tensor:
    """To at least 32 bits."""
    if x.dtype == tl.bfloat16 or x.dtype == tl.float16:
        x = x.to(tl.float32)
    elif x.dtype.primitive_bitwidth < 32:
        x = x.to(tl.int32)
    return x


@triton.jit
def convert(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Cast a widened value as PyTorch does. A float is truncated to an integer, which wraps; NaN gives 0."""
    if dtype == tl.bfloat16:
        x = x.to(tl.float32).to(dtype)
    elif x.dtype.is_floating() and dtype.is_int() and dtype != tl.int1:
        x = tl.where(x == x, x, 0)
        if dtype == tl.uint64:
            x = tl.where(x < 0, x.to(tl.int64).to(dtype), x.to(dtype))
        else:
            x = x.to(tl.int64).to(dtype)
    else:
        x = x.to(dtype)
    return x


@triton.jit
def accumulable(x: tl.tensor) -> tl.tensor:
    """Integers as 64 bits, in which sums and products wrap just as they would in any narrower type."""
    if x.dtype.primitive_bitwidth < 64 and x.dtype.is_int():
        x = x.to(tl.int64)
    return x


@triton.jit
def divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Correctly rounded, in the dtype of `x`. On a GPU, `/` on float32 is an approximation."""
    x, y = tl.broadcast(x, y.to(x.dtype))
    return tl.div_rn(x, y) if x.dtype == tl.float32 else x / y


@triton.jit
def root(x: tl.tensor) -> tl.tensor:
    """Correctly rounded. On a GPU, `tl.sqrt` on float32 is an approximation that flushes subnormals."""
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def constant(value: tl.constexpr, like: tl.tensor) -> tl.tensor:
    return tl.full((1, 1), value, like.dtype)


@triton.jit
def lowest(like: tl.tensor) -> tl.tensor:
    if like.dtype.is_floating():
        value = constant(float("-inf"), like)
    else:
        value = constant(like.dtype.get_int_min_value(), like)
    return value


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def row_max(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """NaN if there is one. What `tl.max` does with NaN depends on the version and the device."""
    return tl.reduce(tl.where(mask, x, lowest(x)), 1, larger, keep_dims=True)


@triton.jit
def row_sum(x: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(mask, x, 0), 1, keep_dims=True)


@triton.jit
def _step(like: tl.tensor, SIGN: tl.constexpr) -> tl.tensor:
    return constant(2.0 ** (SIGN * (600 if like.dtype == tl.float64 else 90)), like)


@triton.jit
def rescaling(squares: tl.tensor) -> tl.tensor:
    """A power of two by which to scale the terms of a sum of squares that came to `squares`, or 1.

    After it, no square overflows, and none that matters underflows. NaN may be an overflow too.
    """
    least = constant(2.0 ** (-700 if squares.dtype == tl.float64 else -70), squares)
    return tl.where(
        squares < least, _step(squares, 1), tl.where(squares < float("inf"), 1, _step(squares, -1))
    )


@triton.jit
def inverse(scale: tl.tensor) -> tl.tensor:
    """Of a result of `rescaling`. A division in float64 would be a call, around which registers spill."""
    return tl.where(scale > 1, _step(scale, -1), tl.where(scale < 1, _step(scale, 1), 1))


@triton.jit
def is_rescaled(scale: tl.tensor) -> tl.tensor:
    """Whether any row of the tile is. Only then does a program sum its squares a second time."""
    return tl.max((scale != 1).to(tl.int32)) != 0


@triton.jit
def unit_of(squares: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """The unit of `squares` that were scaled: the true sum is squares * unit ** 2. That of 0 is 1."""
    return tl.where(squares == 0, 1, inverse(scale))


@triton.jit
def spread(state: tl.tuple, shape: tl.tuple) -> tl.tuple:
    parts: tl.tuple = ()
    for at in tl.static_range(len(state)):
        parts += (tl.broadcast_to(state[at], shape),)
    return parts


@triton.jit
def last_column(x: tl.tensor) -> tl.tensor:
    """Bit for bit: a sum of floats would lose the sign of a zero."""
    BITS: tl.constexpr = tl.int64 if x.dtype.primitive_bitwidth == 64 else tl.int32
    is_last = tl.arange(0, x.shape[1])[None, :] == x.shape[1] - 1
    return row_sum(x.to(BITS, bitcast=True), is_last).to(x.dtype, bitcast=True)
