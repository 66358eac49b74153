"""Arithmetic, powers and roots, rounding, and remainders."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from opconform.kernels import numerics
from opconform.kernels.pointwise.calling import binary, unary
from opconform.kernels.pointwise.parts import as_bits, negated, one_over, sign_of


@binary("reals", linear=True)
def add(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return x + y, 1.0, 1.0


@binary("reals", linear=True)
def subtract(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return x - y, 1.0, -1.0


@binary("reals")
def multiply(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return x * y, y, x


@binary()
def divide(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """Correctly rounded."""
    quotient = numerics.divide(x, y)
    return quotient, one_over(y), -numerics.divide(quotient, y)


@unary()
def reciprocal(x: tl.tensor) -> tl.tuple:
    value = one_over(x)
    return value, -value * value


@unary("reals")
def square(x: tl.tensor) -> tl.tuple:
    return x * x, 2 * x


@unary()
def sqrt(x: tl.tensor) -> tl.tuple:
    """Correctly rounded."""
    value = numerics.root(x)
    return value, 0.5 * one_over(value)


@unary()
def rsqrt(x: tl.tensor) -> tl.tuple:
    value = libdevice.rsqrt(x)
    return value, -0.5 * value * value * value


@triton.jit
def _whole_power(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """By squaring, so that it wraps as a product does. A fraction is cut to 0."""
    value, factor, rest = tl.full(x.shape, 1, x.dtype), x, y
    for _ in range(x.dtype.primitive_bitwidth):
        value = tl.where((rest & 1) != 0, value * factor, value)
        factor, rest = factor * factor, rest >> 1
    return tl.where((y < 0) & (tl.abs(x) != 1), 0, value)


@binary("reals")
def pow(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    if x.dtype.is_floating():
        value = libdevice.pow(x, y)
        by_base = tl.where(y == 0, 0, y * libdevice.pow(x, y - 1))
        return value, by_base, tl.where((x == 0) & (y >= 0), 0, value * libdevice.log(x))
    else:
        return (_whole_power(x, y),)


@binary()
def hypot(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    value = libdevice.hypot(x, y)
    return value, numerics.divide(x, value), numerics.divide(y, value)


@unary("reals", linear=True)
def negative(x: tl.tensor) -> tl.tuple:
    return negated(x), -1.0


@unary("reals", linear=True)
def positive(x: tl.tensor) -> tl.tuple:
    """A copy."""
    return x, 1.0


real = conj = positive  # no kernel takes complex numbers


@unary("reals")
def abs(x: tl.tensor) -> tl.tuple:
    return tl.abs(x), sign_of(x)


@unary("reals", linear=True)
def sign(x: tl.tensor) -> tl.tuple:
    """-1, 0 or 1; or NaN for NaN."""
    return sign_of(x), False


@binary()
def copysign(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    value = libdevice.copysign(x, y)
    return value, sign_of(x) * sign_of(value), False


@binary(widens=False, differentiable=False)
def nextafter(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    bits, wide, target = as_bits(x), numerics.widen(x), numerics.widen(y)
    step = tl.where((wide < target) == (wide > 0), 1, -1).to(bits.dtype)
    sign = as_bits(y) >> (x.dtype.primitive_bitwidth - 1) << (x.dtype.primitive_bitwidth - 1)
    moved = tl.where(wide == 0, sign | 1, bits + step).to(x.dtype, bitcast=True)
    return (tl.where(wide != wide, x, tl.where((wide == target) | (target != target), y, moved)),)


@unary("reals", linear=True)
def floor(x: tl.tensor) -> tl.tuple:
    return (libdevice.floor(x) if x.dtype.is_floating() else x), False


@unary("reals", linear=True)
def ceil(x: tl.tensor) -> tl.tuple:
    return (libdevice.ceil(x) if x.dtype.is_floating() else x), False


@unary("reals", linear=True)
def trunc(x: tl.tensor) -> tl.tuple:
    return (libdevice.trunc(x) if x.dtype.is_floating() else x), False


@unary("reals", linear=True)
def round(x: tl.tensor) -> tl.tuple:
    """Ties go to the even number."""
    return (libdevice.rint(x) if x.dtype.is_floating() else x), False


@triton.jit
def _cut_division(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """The quotient, cut toward zero, and the exact remainder. An integer divisor of 0 counts as 1."""
    if x.dtype.is_floating():
        rest = libdevice.fmod(x, y)
        return libdevice.rint(numerics.divide(x - rest, y)), rest
    else:
        divisor = tl.where(y == 0, 1, y)
        return x // divisor, x % divisor


@triton.jit
def _floor_division(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    quotient, rest = _cut_division(x, y)
    overshoots = (rest != 0) & ((rest < 0) != (y < 0))
    return tl.where(overshoots, quotient - 1, quotient), tl.where(overshoots, rest + y, rest)


@binary("reals", differentiable=False)
def floor_divide(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """The floor of the exact quotient, so that 1 // 0.1 is 9."""
    quotient, _ = _floor_division(x, y)
    if x.dtype.is_floating():
        plain = numerics.divide(x, y)
        quotient = tl.where(y == 0, plain, libdevice.copysign(quotient, plain))
    return (quotient,)


@binary("reals")
def remainder(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """It has the sign of y."""
    quotient, rest = _floor_division(x, y)
    return (libdevice.copysign(rest, y) if x.dtype.is_floating() else rest), 1.0, 0 - quotient


@binary("reals")
def fmod(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """It has the sign of x."""
    quotient, rest = _cut_division(x, y)
    return rest, 1.0, 0 - quotient
