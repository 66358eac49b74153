"""Tools for evaluating a function by pieces and by series."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opconform.reference.model.dtypes import Array


def is_long(x: Array) -> bool:
    """Whether the values stand for float64 inputs, and so need all the digits of a long double."""
    return x.dtype.type is np.longdouble


def polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """By Horner's rule, in the precision of `x`. The constant comes first."""
    highest, *lower = np.array(coefficients[::-1], x.dtype)
    total = np.full_like(x, highest)
    for one in lower:
        total *= x
        total += one
    return total


def piecewise(x: Array, *pieces: tuple[Array, Callable[[Array], Array]]) -> Array:
    """Each element by the first function whose mask holds, or else NaN. No function sees other elements."""
    result, left = np.full_like(x, np.nan), np.ones(x.shape, bool)
    for mask, function in pieces:
        mask = mask & left
        if (count := np.count_nonzero(mask)) == x.size:
            return np.asarray(function(x), x.dtype)
        if count:
            result[mask] = function(x[mask])
            left ^= mask
    return result
