"""What the elementwise kernels of the corpus are built from."""

import math

import numpy as np

from corpus.parts import FLOATS, Entries, wide

FAST = {"dialect": {"accuracy": "fast"}}
SINGLE = {"dtypes": ["float32"]}
INTEGERS = {"dtypes": ["int8", "int32", "int64"]}


def entries(op):
    return Entries(op, {"dtypes": FLOATS, "ndim": 1})


def of_two(body):
    """Loads both operands, computes in float32, and stores."""
    return lambda x, y: body(wide(x), wide(y)).astype(x.dtype)


def horner(coefficients, x):
    """The constant comes first."""
    total = np.zeros_like(x)
    for one in reversed(coefficients):
        total = total * x + np.float32(one)
    return total


def taylor_exp(x, degree):
    return horner([1 / math.factorial(n) for n in range(degree + 1)], x)


def in_tail(lanes, body, tail):
    """Whole vectors go through one function, and the elements after them through another."""

    def function(*operands):
        values = body(*operands)
        return np.where(np.arange(len(values)) < len(values) // lanes * lanes, values, tail(*operands))

    return function
