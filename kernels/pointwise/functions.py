"""Exponentials, logarithms, and the circular, hyperbolic, error and gamma functions."""

import math

import triton
import triton.language as tl
from triton.language.extra import libdevice

from opconform.kernels.numerics import divide
from opconform.kernels.pointwise.calling import binary, unary
from opconform.kernels.pointwise.parts import logistic, one_over

_PI, _LN2, _LN10 = tl.constexpr(math.pi), tl.constexpr(math.log(2)), tl.constexpr(math.log(10))
_PEAK = tl.constexpr(2 / math.sqrt(math.pi))  # the slope of erf at 0
_BERNOULLI = tl.constexpr((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510))


@unary()
def exp(x: tl.tensor) -> tl.tuple:
    value = libdevice.exp(x)
    return value, value


@unary()
def exp2(x: tl.tensor) -> tl.tuple:
    value = libdevice.exp2(x)
    return value, value * _LN2


@unary()
def expm1(x: tl.tensor) -> tl.tuple:
    return libdevice.expm1(x), libdevice.exp(x)


@unary()
def log(x: tl.tensor) -> tl.tuple:
    return libdevice.log(x), one_over(x)


@unary()
def log2(x: tl.tensor) -> tl.tuple:
    return libdevice.log2(x), one_over(x * _LN2)


@unary()
def log10(x: tl.tensor) -> tl.tuple:
    return libdevice.log10(x), one_over(x * _LN10)


@unary()
def log1p(x: tl.tensor) -> tl.tuple:
    return libdevice.log1p(x), one_over(1 + x)


@binary()
def logaddexp(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    gap = tl.where(x == y, 0, x - y)
    by_x, by_y = logistic(gap)
    return tl.where(x > y, x, y) + libdevice.log1p(libdevice.exp(-tl.abs(gap))), by_x, by_y


@unary()
def logit(x: tl.tensor) -> tl.tuple:
    return libdevice.log(divide(x, 1 - x)), one_over(x * (1 - x))


@binary()
def xlogy(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """x * log(y), but 0 where x is 0 and y is not NaN."""
    logarithm, vanishes = libdevice.log(y), (x == 0) & (y == y)
    return tl.where(vanishes, 0, x * logarithm), tl.where(vanishes & (y <= 0), 0, logarithm), divide(x, y)


@unary()
def sin(x: tl.tensor) -> tl.tuple:
    return libdevice.sin(x), libdevice.cos(x)


@unary()
def cos(x: tl.tensor) -> tl.tuple:
    return libdevice.cos(x), -libdevice.sin(x)


@unary()
def tan(x: tl.tensor) -> tl.tuple:
    value = libdevice.tan(x)
    return value, 1 + value * value


@unary()
def asin(x: tl.tensor) -> tl.tuple:
    return libdevice.asin(x), libdevice.rsqrt((1 - x) * (1 + x))


@unary()
def acos(x: tl.tensor) -> tl.tuple:
    return libdevice.acos(x), -libdevice.rsqrt((1 - x) * (1 + x))


@unary()
def atan(x: tl.tensor) -> tl.tuple:
    return libdevice.atan(x), one_over(1 + x * x)


@binary()
def atan2(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """The angle of the point whose ordinate is x and whose abscissa is y."""
    radius = libdevice.hypot(x, y)
    return libdevice.atan2(x, y), divide(divide(y, radius), radius), -divide(divide(x, radius), radius)


@unary()
def sinh(x: tl.tensor) -> tl.tuple:
    return libdevice.sinh(x), libdevice.cosh(x)


@unary()
def cosh(x: tl.tensor) -> tl.tuple:
    return libdevice.cosh(x), libdevice.sinh(x)


@unary()
def tanh(x: tl.tensor) -> tl.tuple:
    gate, rest = logistic(2 * x)
    return libdevice.tanh(x), 4 * gate * rest


@unary()
def asinh(x: tl.tensor) -> tl.tuple:
    return libdevice.asinh(x), libdevice.rsqrt(1 + x * x)


@unary()
def acosh(x: tl.tensor) -> tl.tuple:
    return libdevice.acosh(x), libdevice.rsqrt(x - 1) * libdevice.rsqrt(x + 1)


@unary()
def atanh(x: tl.tensor) -> tl.tuple:
    return libdevice.atanh(x), one_over((1 - x) * (1 + x))


@unary()
def erf(x: tl.tensor) -> tl.tuple:
    return libdevice.erf(x), _PEAK * libdevice.exp(-x * x)


@unary()
def erfc(x: tl.tensor) -> tl.tuple:
    return libdevice.erfc(x), -_PEAK * libdevice.exp(-x * x)


@unary()
def erfinv(x: tl.tensor) -> tl.tuple:
    value = libdevice.erfinv(x)
    return value, (1 / _PEAK) * libdevice.exp(value * value)


@triton.jit
def _polygammas(x: tl.tensor) -> tl.tuple:
    """digamma and its derivative: by reflection, by the recurrence, and then by their asymptotic series."""
    STEPS: tl.constexpr = 10 if x.dtype == tl.float64 else 4
    TERMS: tl.constexpr = 8 if x.dtype == tl.float64 else 5
    positive = tl.where(x < 0, 1 - x, x)
    inverse = one_over(positive + STEPS)
    square = inverse * inverse
    value, slope = tl.full(x.shape, 0, x.dtype), tl.full(x.shape, 0, x.dtype)
    for n in tl.static_range(TERMS, 0, -1):
        value = (value - _BERNOULLI[n - 1] / (2 * n)) * square
        slope = (slope + _BERNOULLI[n - 1]) * square
    value += libdevice.log(positive + STEPS) - 0.5 * inverse
    slope = (slope + 0.5 * inverse + 1) * inverse
    for step in tl.static_range(STEPS - 1, -1, -1):
        inverse = one_over(positive if step == 0 else positive + step)
        value, slope = value - inverse, slope + inverse * inverse
    turn = x - libdevice.rint(x)  # exact, so that no digit is lost near a pole
    cotangent = tl.where(turn == 0, float("nan"), _PI * one_over(libdevice.tan(_PI * turn)))
    return (
        tl.where(x < 0, value - cotangent, value),
        tl.where(x < 0, cotangent * cotangent + _PI * _PI - slope, slope),
    )


@unary()
def lgamma(x: tl.tensor) -> tl.tuple:
    return libdevice.lgamma(x), _polygammas(x)[0]


@unary()
def digamma(x: tl.tensor) -> tl.tuple:
    return _polygammas(x)
