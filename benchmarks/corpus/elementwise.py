"""Elementwise functions: exponentials, logarithms, circular functions and roots."""

import math

import numpy as np

from corpus import parts
from corpus.elementwise_parts import FAST, SINGLE, entries, horner, in_tail, taylor_exp
from corpus.parts import HALVES, kernel, through

LOG2_E = np.float32(math.log2(math.e))
LN2_HEAD, LN2_REST = np.float32(0.693359375), np.float32(math.log(2) - 0.693359375)


def reduced_exp(x, degree=7, rest=LN2_REST, scale=np.ldexp):
    """2^n * exp(r), with Cody and Waite's reduction in two parts."""
    x = np.clip(x, -110, 90)
    n = np.rint(np.nan_to_num(x) * LOG2_E)
    return scale(taylor_exp(x - n * LN2_HEAD - n * rest, degree), n.astype(np.int32))


def by_exponent_field(fraction, n):
    """Builds 2^n from its bits, which is infinite at n = 128, where the result need not be."""
    return fraction * ((np.clip(n, -127, 128) + 127) << 23).view(np.float32)


exp = entries("exp")
exp.correct("cody-waite", kernel(reduced_exp))
exp.correct("fast-form", kernel(lambda x: parts.flushed(np.exp2(x * LOG2_E))), **FAST)
exp.faulty("undeclared-fast-form", kernel(lambda x: np.exp2(x * LOG2_E)), **SINGLE)
exp.faulty("short-polynomial", kernel(lambda x: reduced_exp(x, degree=5)), **SINGLE)
exp.faulty("short-constant", kernel(lambda x: reduced_exp(x, rest=np.float32(-2.122e-4 - 2e-8))), **SINGLE)
exp.faulty("clamps-at-88", kernel(lambda x: np.exp(np.minimum(x, 88))))
exp.faulty(
    "power-of-two-overflows",
    kernel(lambda x: np.where(x < 0, np.exp(x), reduced_exp(x, scale=by_exponent_field))),
    **SINGLE,
)
exp.faulty("clamp-drops-nan", kernel(lambda x: np.exp(np.fmin(np.fmax(x, -110), 90))), **FAST)
exp.faulty("coarser-tail", kernel(in_tail(16, np.exp, lambda x: reduced_exp(x, degree=4))), **SINGLE)
exp.faulty("truncates", kernel(np.exp, store=parts.truncated), dtypes=["bfloat16"], **FAST)
exp.faulty(
    "double-in-single",
    lambda x: np.where(np.abs(x) < 80, np.exp(x.astype(np.float32)), np.exp(x)),
    dtypes=["float64"],
)


def switching_expm1(below):
    """A series of two terms near 0, and the plain difference elsewhere."""
    return lambda x: np.where(np.abs(x) < below, x * (1 + x / 2), np.exp(x) - 1)


expm1 = entries("expm1")
expm1.correct("in-double", lambda x: np.expm1(x.astype(np.float64)).astype(x.dtype))
expm1.faulty("subtracts-one", kernel(lambda x: np.copysign(np.exp(x) - 1, x)), dtypes=["bfloat16"])
expm1.faulty("wrong-threshold", kernel(switching_expm1(1e-5)), **SINGLE, **FAST)
expm1.faulty("loses-sign-of-zero", kernel(lambda x: np.expm1(x) + 0))


def kahan_log1p(x):
    """The quotient makes up for the rounding of 1 + x."""
    rounded = 1 + x.astype(np.float64)
    value = np.where(rounded == 1, x, np.log(rounded) * (x / (rounded - 1)))
    return value.astype(np.float32)


log1p = entries("log1p")
log1p.correct("kahan", kernel(lambda x: np.where(x == np.inf, x, kahan_log1p(x))))
log1p.faulty("kahan-at-infinity", kernel(kahan_log1p))
log1p.faulty("adds-one", kernel(lambda x: np.where(np.abs(x) < 1e-4, x, np.log(1 + x))), **FAST)
log1p.faulty("rounds-the-sum", lambda x: np.log(parts.wide(1 + x)).astype(x.dtype), dtypes=["float16"])


def series_log(x, terms=5, split=0.5**0.5, parts_of=np.frexp):
    """log(m) = 2 atanh((m - 1) / (m + 1)), for m from `split` to twice that."""
    fraction, power = parts_of(x)
    low = fraction < split
    fraction, power = np.where(low, 2 * fraction, fraction), (power - low).astype(np.float32)
    ratio = (fraction - 1) / (fraction + 1)
    series = 2 * ratio * horner([1 / (2 * n + 1) for n in range(terms)], ratio * ratio)
    return np.where((x > 0) & (x < np.inf), series + power * LN2_REST + power * LN2_HEAD, np.log(x))


def fields(x):
    """As frexp, but blind to subnormal numbers."""
    bits = x.view(np.int32)
    return (bits & 0x7FFFFF | 126 << 23).view(np.float32), (bits >> 23) - 126


log = entries("log")
log.correct("atanh-series", kernel(series_log))
log.correct("fast-form", kernel(lambda x: np.log2(parts.flushed(x)) * np.float32(math.log(2))), **FAST)
log.faulty("short-series", kernel(lambda x: series_log(x, terms=3)), **SINGLE)
log.faulty("cancels-below-one", kernel(lambda x: series_log(x, terms=9, split=1)), **SINGLE)
log.faulty("subnormal-fields", kernel(lambda x: series_log(x, parts_of=fields)))
log.faulty("adds-epsilon", kernel(lambda x: np.log(x + np.float32(1e-30))), **FAST)


def reduced_sine(x, turn):
    """Takes whole turns off in the precision of `turn`."""
    return np.sin(np.where(np.abs(x) > 4, x - np.rint(x / turn) * turn, x)).astype(np.float32)


sin = entries("sin")
sin.correct("in-double", kernel(lambda x: np.sin(x.astype(np.float64))))
sin.faulty("reduces-in-single", kernel(lambda x: reduced_sine(x, np.float32(2 * np.pi))), **SINGLE)
sin.faulty("reduces-in-double", kernel(lambda x: reduced_sine(x, np.float64(2 * np.pi))), **SINGLE)
sin.faulty("shifted-cosine", kernel(lambda x: np.where(x == 0, x, np.cos(x - np.float64(np.pi / 2)))))


def tanh_by_expm1(x, saturates=20):
    grown = np.expm1(2 * np.minimum(np.abs(x), 20))
    return np.copysign(np.where(np.abs(x) > saturates, 1, grown / (grown + 2)), x)


def tanh_slope(grad, x, stored=np.float32):
    result = through(np.tanh(parts.wide(x)), stored)
    return (parts.wide(grad) * (1 - result * result)).astype(x.dtype)


tanh = entries("tanh")
tanh.correct("by-expm1", kernel(tanh_by_expm1), grad=lambda grad, x: tanh_slope(grad, x, x.dtype))
tanh.correct("saturates-at-9", kernel(lambda x: tanh_by_expm1(x, 9)))
tanh.faulty("saturates-at-7", kernel(lambda x: tanh_by_expm1(x, 7)), **SINGLE)
tanh.faulty("quotient-overflows", kernel(lambda x: np.expm1(2 * x) / (np.expm1(2 * x) + 2)), **FAST)
tanh.faulty("by-sigmoid", kernel(lambda x: np.copysign(2 / (1 + np.exp(-2 * x)) - 1, x)), **FAST)
tanh.faulty(
    "gradient-from-half", kernel(np.tanh), grad=lambda grad, x: tanh_slope(grad, x, np.float16), **SINGLE
)


def newton_rsqrt(x, steps):
    """From a first guess of 8 bits."""
    guess = exact = 1 / np.sqrt(x)
    guess = through(guess, "bfloat16")
    for _ in range(steps):
        guess = guess + guess * (0.5 - 0.5 * (x * guess) * guess)
    return guess, exact


def guarded_rsqrt(steps):
    return lambda x: np.where((x > 0) & (x < np.inf), *newton_rsqrt(x, steps))


rsqrt = entries("rsqrt")
rsqrt.correct("two-newton-steps", kernel(guarded_rsqrt(2)))
rsqrt.faulty("one-newton-step", kernel(guarded_rsqrt(1)), **SINGLE, **FAST)
rsqrt.faulty("newton-at-zero", kernel(lambda x: newton_rsqrt(x, 2)[0]), **FAST)
rsqrt.faulty("rounds-twice", lambda x: 1 / np.sqrt(x), dtypes=HALVES, **FAST)
