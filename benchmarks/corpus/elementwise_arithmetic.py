"""Elementwise arithmetic, rounding and integer division."""

import numpy as np

from corpus import parts
from corpus.elementwise_parts import FAST, INTEGERS, SINGLE, entries, in_tail, of_two
from corpus.parts import HALVES, kernel, wide


def through_single(function):
    return lambda x, y: function(x.astype(np.float32), y.astype(np.float32)).astype(x.dtype)


def whole_blocks(x, y):
    """The grid is the length over 1,024, rounded down; but at least one block."""
    total = x + y
    total[max(len(total) // 1024, 1) * 1024 :] = 0
    return total


add = entries("add")
add.correct("in-single", of_two(np.add))
add.correct("wraps", lambda x, y: x + y, **INTEGERS)
add.faulty("ties-away", lambda x, y: parts.ties_away(wide(x) + wide(y), x.dtype), dtypes=HALVES)
add.faulty("flushes", lambda x, y: parts.flushed(x + y), **SINGLE, **FAST)
add.faulty("starts-from-zero", of_two(lambda x, y: 0 + x + y))
add.faulty("grid-rounds-down", whole_blocks)
add.faulty("integers-as-floats", through_single(np.add), dtypes=["int32"])

divide = entries("divide")
divide.correct("in-double", lambda x, y: wide(x.astype(np.float64) / y.astype(np.float64)).astype(x.dtype))
divide.faulty("undeclared-reciprocal", of_two(lambda x, y: x * (1 / y)), **SINGLE)
divide.faulty("reciprocal-in-half", lambda x, y: x * (1 / y), dtypes=HALVES, **FAST)
divide.faulty("adds-epsilon", of_two(lambda x, y: x / (y + np.float32(1e-12))), **FAST)


def by_magic_number(x, magic=2.0**23):
    """Adding 2^23 pushes the fraction out, and rounds it to even."""
    return np.copysign(np.abs(x) + np.float32(magic) - np.float32(magic), x)


nearest = entries("round")
nearest.correct("magic-number", kernel(lambda x: np.where(np.abs(x) < 2**23, by_magic_number(x), x)))
nearest.faulty("magic-number-unguarded", kernel(by_magic_number), **SINGLE)
nearest.faulty("ties-away", kernel(lambda x: np.where(np.abs(x) % 1 == 0.5, x + np.sign(x) / 2, np.rint(x))))
nearest.faulty("ties-away-in-tail", kernel(in_tail(4, np.rint, lambda x: np.trunc(x + np.copysign(0.5, x)))))
nearest.faulty("loses-sign-of-zero", kernel(lambda x: np.rint(x) + 0))
nearest.faulty(
    "through-int32",
    kernel(lambda x: np.where(np.isfinite(x), np.copysign(wide(np.rint(x).astype(np.int32)), x), x)),
)


def cut_quotient(x, y):
    return (x - np.fmod(x, y)) // y


def corrected(x, y, overshoots):
    return cut_quotient(x, y) - overshoots(np.fmod(x, y)).astype(x.dtype)


floor_divide = entries("floor_divide")
floor_divide.correct("python", of_two(np.floor_divide))
floor_divide.correct(
    "cut-and-correct", lambda x, y: corrected(x, y, lambda rest: (rest != 0) & (rest ^ y < 0)), **INTEGERS
)
floor_divide.faulty("floors-rounded-quotient", of_two(lambda x, y: np.floor(x / y)), **SINGLE)
floor_divide.faulty("cuts", cut_quotient, **INTEGERS)
floor_divide.faulty("positive-divisors", lambda x, y: corrected(x, y, lambda rest: rest < 0), **INTEGERS)
floor_divide.faulty("through-double", lambda x, y: np.floor(x / y).astype(x.dtype), dtypes=["int64"])


def by_logarithm(x, y):
    return np.exp(y.astype(np.float64) * np.log(x.astype(np.float64))).astype(np.float32)


power = entries("pow")
power.correct("in-double", of_two(lambda x, y: wide(np.power(*np.float64(np.broadcast_arrays(x, y))))))
power.faulty("positive-bases", of_two(lambda x, y: np.where(x < 0, np.nan, np.power(x, y + 0 * x))), **FAST)
power.faulty("zero-to-zero", of_two(lambda x, y: np.where(x == 0, by_logarithm(x, y), np.power(x, y))))
power.faulty(
    "undeclared-fast-form",
    of_two(lambda x, y: np.where((x > 0) & (x != 1) & (y != 0), np.exp2(y * np.log2(x)), np.power(x, y))),
    **SINGLE,
)


def shares(tie):
    def gradients(grad, x, y):
        return tuple(
            summed_to(one, grad * np.where(one == other, tie, one > other)) for one, other in ((x, y), (y, x))
        )

    return gradients


def summed_to(operand, terms):
    return (terms if terms.shape == operand.shape else wide(terms).sum(keepdims=True)).astype(operand.dtype)


maximum = entries("maximum")
maximum.correct("shares-ties", of_two(np.maximum), grad=shares(0.5))
maximum.faulty("second-on-nan", of_two(lambda x, y: np.where(x > y, x, y)))
maximum.faulty("by-difference", lambda x, y: np.where(x - y > 0, x, y), **INTEGERS)
maximum.faulty(
    "by-abs", of_two(lambda x, y: np.where(np.isfinite(x - y), (x + y + np.abs(x - y)) / 2, np.maximum(x, y)))
)
