"""The values at which an elementwise op is hard: those of the dtype, and the op's own."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opconform.reference.model.dtypes import NUMPY, RANGES, TYPES, Array, bits_of, convert
from opconform.reference.op import Op

_INF, _NAN = math.inf, math.nan
# Whole, odd, halfway and inexact, as a second operand may be to good effect.
_PARTNERS = (2, -2, 0.5, -0.5, 3, -3, 0.1, 2.5, -7, 10, 1e-3, 1000)
_PARTS = (0.0, -0.0, 1, -1, _INF, -_INF, _NAN, 2, -0.5)
_HARMLESS = (0.75, 0.3, 0.55, 0.9, 0.15, 0.4, 0.65, 1.25, -0.35, 2.5, -1.5, 0.2, 1.75)


def in_dtype(values: Iterable[Any], dtype: str) -> Array:
    """Those that the dtype can hold or round to, each once."""
    if dtype in RANGES:
        least, most = RANGES[dtype]
        whole = [int(one) for one in values if isinstance(one, int | float) and one % 1 == 0]
        return np.array(list(dict.fromkeys([one for one in whole if least <= one <= most])), NUMPY[dtype])
    array = convert(np.array(list(values), complex if TYPES[dtype].kind == "complex" else float), dtype)
    return array[np.sort(np.unique(bits_of(array), return_index=True)[1])]


@functools.cache
def specials(dtype: str) -> tuple[Any, ...]:
    """The likeliest to be mishandled come first."""
    if dtype in RANGES:
        least, most = RANGES[dtype]
        width = 8 * NUMPY[dtype].itemsize
        limits = [2**24 + 1, 2**53 + 1, -(2**53) - 1, 2**31, 2**32, most // 2 + 1, width - 1, width]
        return (0, 1, -1, least, most, 2, -2, 3, -3, 7, -7, least + 1, most - 1, *limits)
    form = TYPES[dtype].format
    assert form
    if TYPES[dtype].kind == "complex":
        return tuple(itertools.starmap(complex, itertools.product(_PARTS, _PARTS)))
    ends = [form.largest, -form.largest, form.smallest_subnormal, -form.smallest_subnormal]
    return (_NAN, _INF, -_INF, -0.0, 0.0, 1, -1, *ends, form.smallest_normal)


def hard_points(op: Op, dtype: str, args: Mapping[str, Any]) -> Array:
    own = op.points(dtype, args) if op.points else ()
    partners = _PARTNERS if len(op.inputs) > 1 else ()
    return in_dtype([*specials(dtype), *own, *partners], dtype)


@np.errstate(invalid="ignore")
def with_neighbours(points: Array, dtype: str) -> Array:
    """And the two nearest values on either side of each, and their negatives."""
    if TYPES[dtype].kind != "float":
        return points
    bits = points[np.isfinite(points)].view(f"i{points.itemsize}")
    near = (bits[:, None] + np.array([-2, -1, 1, 2], bits.dtype)).view(points.dtype).astype(float).ravel()
    near = near[np.isfinite(near)]
    return in_dtype([*points.astype(float), *near, *-points[points == points].astype(float)], dtype)


def harmless(dtype: str, place: int) -> Array:
    """A few plain values for the input at this place. Each input has another number of them."""
    if dtype in RANGES:
        values: Sequence[Any] = (5, 1, 3, 2, 7, 4, 6, 0, -3, 11, -6, 100, -1)
    elif TYPES[dtype].kind == "complex":
        values = [complex(*parts) for parts in zip(_HARMLESS, _HARMLESS[::-1], strict=True)]
    else:
        values = _HARMLESS
    return np.roll(in_dtype(values[: (13, 11, 7)[place % 3]], dtype), place)


def combinations(choices: Sequence[Array], most: int) -> list[Array]:
    """For each input a column, such that the rows hold each combination of its first few choices."""
    count = max(map(len, choices))
    while math.prod([min(len(one), count) for one in choices]) > most:
        count -= 1
    return [one.ravel() for one in np.meshgrid(*[one[:count] for one in choices], indexing="ij")]
