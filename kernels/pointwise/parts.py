"""Steps that several elementwise ops share."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from opconform.kernels.numerics import divide


@triton.jit
def negated(x: tl.tensor) -> tl.tensor:
    """Triton's `-x` is 0 - x, which leaves +0 as it is."""
    return x * -1.0 if x.dtype.is_floating() else 0 - x


@triton.jit
def one_over(x: tl.tensor) -> tl.tensor:
    return divide(tl.full(x.shape, 1, x.dtype), x)


@triton.jit
def as_bits(x: tl.tensor) -> tl.tensor:
    """Of a float, as a signed integer."""
    return x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)


@triton.jit
def sign_of(x: tl.tensor) -> tl.tensor:
    """A zero or a NaN stays."""
    return tl.where(x > 0, 1, tl.where(x < 0, 0 - tl.full(x.shape, 1, x.dtype), x))


@triton.jit
def clamped(x: tl.tensor, least: tl.tensor, most: tl.tensor) -> tl.tensor:
    """A NaN stays."""
    return tl.where(x < least, least, tl.where(x > most, most, x))


@triton.jit
def logistic(x: tl.tensor) -> tl.tuple:
    """Of x and of -x, which add up to 1. The smaller keeps its digits."""
    small = libdevice.exp(-tl.abs(x))
    large = one_over(1 + small)
    return tl.where(x > 0, large, small * large), tl.where(x > 0, small * large, large)


@triton.jit
def log_one_plus_exp(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, x, 0) + libdevice.log1p(libdevice.exp(-tl.abs(x)))
