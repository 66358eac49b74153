"""The interval of a floating-point sum in any order, on which most other bounds build.

docs/tolerances.md derives what is computed here.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.intervals import Enclosure, around, overflow_flags
from opconform.reference.bounds.pieces import BLOCK, LONGEST_WHOLE, Stretches, by_columns, stretches
from opconform.reference.model.dtypes import FORMATS, NUMPY, Array

# Combines terms along the last axis with a ufunc: all of them, each prefix, or each segment.
Fold = Callable[[np.ufunc, Array], Array]
# Given a mask of sums that cancel heavily, their values to the full working precision.
Accurate = Callable[[Array], Array]

SUM_BLOCK = 3 * BLOCK // 2  # elements that are added up at once
_SAMPLE = 32  # terms of a row that nearly always show its sum to be inexact, if it is
_LONGEST_ACCURATE_SCAN = 4096  # terms; some prefix of a longer row nearly always cancels by chance
# A division may be a product with a reciprocal that is a whole ulp off, which counts as two roundings.
DIVISION_ROUNDINGS = 3
# A mean of more terms than this may weigh the means of chunks, whose lengths need not be powers of two.
_SHORTEST_CHUNK = 64
_MERGES = 32  # of such means, on the way from one term to the result


def whole(ufunc: np.ufunc, terms: Array) -> Array:
    return ufunc.reduce(terms, -1)


def prefixes(ufunc: np.ufunc, terms: Array) -> Array:
    return ufunc.accumulate(terms, -1)


def segments(starts: Array) -> Fold:
    return lambda ufunc, terms: ufunc.reduceat(terms, starts, -1)


def _bit_constants(floats: str, bits: str, before_significand: int) -> tuple[Array, Array, Array]:
    return np.array(0, floats), np.array(1, bits), np.array(before_significand, bits)


# As arrays: on small inputs, an operation with a Python number takes nearly twice as long.
_SINGLE, _DOUBLE = _bit_constants("float32", "uint32", 9), _bit_constants("float64", "uint64", 12)
_ZERO, _INFINITY = np.array(0.0), np.array(np.inf)


def quantum(values: Array) -> Array:
    """The largest power of two that divides each value; infinity for zero and for what is not finite."""
    zero, one, shift = _SINGLE if values.itemsize <= 4 else _DOUBLE
    if values.dtype.kind in "iub":
        bits = values.astype(np.uint64)
        lowest = bits & -bits
    else:
        magnitude = np.abs(values.astype(zero.dtype, copy=False))
        bits = magnitude.view(one.dtype)
        # Clear the lowest set bit of the significand: a power of two has only its hidden one.
        cleared = (bits & (bits - one)) * np.minimum(bits << shift, one)
        lowest = magnitude - cleared.view(zero.dtype)
    return np.where(lowest > zero, lowest, _INFINITY)


class Terms(NamedTuple):
    """What is to be added."""

    values: Array  # exact, in float64 or wider
    steps: Array  # a power of two that divides each
    errors: Array | None = None  # how far off each may be before it is added, unless the whole sum is exact


@functools.cache
def _bits(dtype: np.dtype[Any]) -> int:
    """The precision that holds every value of a dtype."""
    return next(
        (form.precision for name, form in FORMATS.items() if NUMPY[name] == dtype), 8 * dtype.itemsize
    )


def plain_terms(values: Array, arithmetic: Arithmetic, steps: Array | None = None) -> Terms:
    """Values as they are, or rounded once if their dtype is wider than the accumulator."""
    steps = quantum(values) if steps is None else steps
    if _bits(values.dtype) <= arithmetic.precision:
        return Terms(values.astype(np.float64, copy=False), steps)
    wide = values.astype(
        np.longdouble if values.dtype.kind in "iu" and values.itemsize == 8 else arithmetic.work
    )
    return Terms(wide, steps, np.abs(wide) * arithmetic.unit + (wide != 0) * arithmetic.underflow)


def scaled_terms(values: Array, scale: float, arithmetic: Arithmetic, scale_error: float = 0) -> Terms:
    """Products with a scale, which an implementation may hold only to within `scale_error`."""
    terms = plain_terms(values, arithmetic)
    if scale == 1:
        return terms
    wide, loads = (
        terms.values.astype(np.promote_types(terms.values.dtype, arithmetic.work)),
        terms.errors is not None,
    )
    growth = arithmetic.growth((abs(math.frexp(scale)[0]) != 0.5) + loads)
    errors = np.abs(wide) * (abs(scale) * growth + scale_error * (1 + growth))
    if scale:
        errors += (terms.values != _ZERO) * (arithmetic.work(arithmetic.underflow) * (1 + abs(scale) * loads))
    return Terms(wide * scale, terms.steps * arithmetic.work(_scale_quantum(scale, scale_error)), errors)


def _scale_quantum(scale: float, scale_error: float) -> float:
    if not (scale and math.isfinite(scale)):
        return math.inf
    numerator, denominator = float(scale).as_integer_ratio()
    # A scale that is not held exactly gives no exact product.
    return math.ulp(0) if scale_error else (numerator & -numerator) / denominator


def joined(parts: list[Terms], join: Callable[[list[Array]], Array]) -> Terms:
    errors = None
    if any(part.errors is not None for part in parts):
        errors = join([np.zeros_like(part.values) if part.errors is None else part.errors for part in parts])
    return Terms(join([part.values for part in parts]), join([part.steps for part in parts]), errors)


class Totals(NamedTuple):
    """All that the interval of a sum depends on."""

    positive: Array  # the total of the positive terms
    negative: Array
    nonzero: Any  # how many terms are not zero
    step: Array  # a power of two that divides them all
    error: Array | None = None  # the total of the terms' own errors

    def plus(self, other: "Totals") -> "Totals":
        return Totals(
            self.positive + other.positive,
            self.negative + other.negative,
            self.nonzero + other.nonzero,
            np.minimum(self.step, other.step),
            None if self.error is None else self.error + other.error,
        )

    def enclosure(self, arithmetic: Arithmetic, accurate: Accurate | None = None) -> Enclosure:
        return bound_sum(
            self.positive, self.negative, self.nonzero, self.step, arithmetic, self.error, accurate
        )


def totals_of(terms: Terms, fold: Fold, arithmetic: Arithmetic) -> Totals:
    values = terms.values
    widen = np.asarray if arithmetic.work is np.float64 else arithmetic.widen
    # One sign after the other, so that both use the same memory while it is in the cache.
    positive, negative = [fold(np.add, widen(side(values, _ZERO))) for side in (np.maximum, np.minimum)]
    nonzero = values != _ZERO
    count: Any = values.shape[-1]
    if fold not in (whole, prefixes) or np.count_nonzero(nonzero) < values.size:
        count = fold(np.add, nonzero)
    elif fold is prefixes:
        count = np.arange(1, count + 1)[None]
    errors = None if terms.errors is None else fold(np.add, terms.errors)
    return Totals(positive, negative, count, fold(np.minimum, terms.steps), errors)


def _may_round(reach: Array, step: Array, arithmetic: Arithmetic) -> Array:
    """Whether some partial sum, a multiple of `step` no larger than `reach`, might not be a float."""
    # With no wider type to work in, `reach` is itself rounded, so a bit is kept spare.
    precision = arithmetic.precision if arithmetic.work_is_wider else arithmetic.precision - 1
    return reach * 2.0**-precision > step


def bound_sum(
    positive: Array,
    negative: Array,
    count: Any,
    step: Array,
    arithmetic: Arithmetic,
    error: Array | None = None,
    accurate: Accurate | None = None,
) -> Enclosure:
    """The interval of a sum, from the totals of its positive and of its negative terms.

    `count` terms are not zero, and all are multiples of `step`.
    """
    total = positive + negative
    reach = np.maximum(positive, -negative)
    inexact = _may_round(reach, step, arithmetic)
    growth = arithmetic.growth(count - 1)
    bound = reach * growth if error is None else error + (reach + error) * growth
    if error is not None or arithmetic.flushes:
        inexact = inexact | (step < arithmetic.underflow)
    if arithmetic.flushes:
        bound = bound + np.maximum(count - 1, 0) * (2 * arithmetic.underflow)
    bound = bound * inexact
    if accurate:
        # Below this, the reference's own rounding could show in the last place of the result.
        cancels = np.abs(total) < reach * (2.0**-8 if arithmetic.precision > 24 else 2.0**-20)
        if np.count_nonzero(cancels) and (cancels := cancels & inexact).any():
            total[cancels] = accurate(cancels)
    in_range = reach + bound <= arithmetic.largest
    if np.count_nonzero(in_range) < reach.size:
        finite = np.isfinite(reach)
        roundings = count - 1 + (error is not None) * DIVISION_ROUNDINGS
        slack = 1 + arithmetic.growth(roundings) * (inexact | ~finite)
        up, down = positive * slack > arithmetic.largest, -negative * slack > arithmetic.largest
        also: Array | None = overflow_flags(up & ~in_range, down & ~in_range, finite)
        bound = np.where(finite, bound, 0)
    else:
        also = None
    low, high = total - bound, total + bound
    if np.count_nonzero(bound > reach):
        # Terms of one sign keep it.
        low, high = (
            np.where(negative == 0, np.maximum(low, 0), low),
            np.where(positive == 0, np.minimum(high, 0), high),
        )
    return Enclosure(total, low, high, also)


def accurate_sums(values: Array, fold: Fold = whole) -> Array:
    """Sums of the finite terms that stay accurate however much they cancel.

    Each round splits off the leading bits of the terms, so few that their sums are exact.
    """
    rest = np.where(np.isfinite(values), values, 0)
    total = fold(np.add, np.zeros_like(rest))
    while (size := np.abs(rest).sum(-1, keepdims=True)).any():
        splitter = np.ldexp(rest.dtype.type(2), np.frexp(size)[1])
        if not np.isfinite(splitter + size).all():
            return total + fold(np.add, rest)
        leading = (rest + splitter) - splitter
        total, rest = total + fold(np.add, leading), rest - leading
    return total


def _accurate(terms: Terms, fold: Fold, arithmetic: Arithmetic) -> Accurate:
    def accurate(mask: Array) -> Array:
        rows = mask.reshape(len(mask), -1).any(-1)
        work = np.promote_types(terms.values.dtype, arithmetic.work)
        return accurate_sums(terms.values[rows].astype(work), fold)[mask[rows]]

    return accurate


def add_up(terms: Terms, fold: Fold, arithmetic: Arithmetic) -> Enclosure:
    return totals_of(terms, fold, arithmetic).enclosure(arithmetic, _accurate(terms, fold, arithmetic))


def without_nan(values: Array) -> Array:
    return np.where(values == values, values, values.dtype.type(0))


def _stretch_totals(rows: Array, fold: Fold, arithmetic: Arithmetic) -> Totals:
    """Totals along rows. The steps of all terms are found only if those of the first few leave hope."""
    if rows.size < 2048 or rows.shape[1] <= _SAMPLE:
        return totals_of(plain_terms(rows, arithmetic), fold, arithmetic)
    totals = totals_of(plain_terms(rows, arithmetic, quantum(rows[:, :_SAMPLE])), fold, arithmetic)
    positive, negative, step = totals.positive, totals.negative, totals.step
    if fold is prefixes:
        positive, negative, step = (part[:, _SAMPLE - 1] for part in (positive, negative, step))
    # More terms only make the step finer and the totals larger, so what may round still will.
    if not _may_round(np.maximum(positive, -negative), step, arithmetic).all():
        return totals._replace(step=fold(np.minimum, quantum(rows)))
    if fold is prefixes:
        return totals._replace(step=np.pad(totals.step, ((0, 0), (0, rows.shape[1] - _SAMPLE)), "edge"))
    return totals


def row_totals(rows: Array, arithmetic: Arithmetic, skip_nan: bool = False) -> tuple[Totals, Accurate | None]:
    """The totals of each row, however long, in bounded memory."""
    clean = without_nan if skip_nan else np.asarray
    if rows.shape[1] == 0:
        rows = np.zeros((len(rows), 1), rows.dtype)
    if rows.size <= SUM_BLOCK:
        totals = _stretch_totals(clean(rows), whole, arithmetic)
    else:
        parts = (
            _stretch_totals(clean(rows[:, columns]), whole, arithmetic) for columns in stretches(*rows.shape)
        )
        totals = functools.reduce(Totals.plus, parts)
    if rows.shape[1] > LONGEST_WHOLE:
        return totals, None
    return totals, lambda mask: accurate_sums(clean(rows[mask]).astype(totals.positive.dtype))


def sum_rows(rows: Array, arithmetic: Arithmetic, skip_nan: bool = False) -> Enclosure:
    """The sum of each row."""
    totals, accurate = row_totals(rows, arithmetic, skip_nan)
    return totals.enclosure(arithmetic, accurate)


def _running_sums(rows: Array, arithmetic: Arithmetic) -> Stretches:
    """The sum of each prefix of each row."""
    if rows.size < 2048:
        yield slice(None), add_up(plain_terms(rows, arithmetic), prefixes, arithmetic)
        return
    before = None
    for columns in stretches(*rows.shape):
        totals = _stretch_totals(rows[:, columns], prefixes, arithmetic)
        totals = totals.plus(before) if before else totals
        accurate = None
        if rows.shape[1] <= _LONGEST_ACCURATE_SCAN and not before:
            accurate = _accurate(
                Terms(rows[:, columns].astype(totals.positive.dtype), totals.step), prefixes, arithmetic
            )
        yield columns, totals.enclosure(arithmetic, accurate)
        before = Totals._make(None if part is None else part[:, -1:] for part in totals)


running_sums = by_columns(_running_sums)


@by_columns
def running_sums_from_end(rows: Array, arithmetic: Arithmetic) -> Stretches:
    """The sum of each suffix of each row."""
    length = rows.shape[1]
    for columns, sums in _running_sums(rows[:, ::-1], arithmetic):
        start, stop, _ = columns.indices(length)
        yield slice(length - stop, length - start), sums.map(lambda array: array[:, ::-1])


def _division_roundings(divisor: Any) -> Any:
    return ((divisor & (divisor - 1) != 0) | (divisor > _SHORTEST_CHUNK)) * DIVISION_ROUNDINGS


def mean_rows(rows: Array, divisor: Any, arithmetic: Arithmetic, skip_nan: bool = False) -> Enclosure:
    """Each row's sum over a whole number, whether the terms or their sum are divided."""
    totals, accurate = row_totals(rows, arithmetic, skip_nan)
    positive, negative, nonzero, step, error = totals
    roundings = _division_roundings(divisor)
    # These errors are measured before the division.
    underflow = divisor * arithmetic.work(arithmetic.underflow)
    scaling = (positive - negative) * arithmetic.growth(roundings)
    scaling += nonzero * underflow * (2 if arithmetic.flushes else 0.5)
    step = np.where((divisor & (divisor - 1) == 0) & (step >= underflow), step, 0)
    if rows.shape[1] > _SHORTEST_CHUNK:
        summable = ~_may_round(np.maximum(positive, -negative), step, arithmetic)
        nonzero = np.where(summable, np.minimum(nonzero, _MERGES), nonzero)
        step = np.where(roundings == 0, step, 0)
    error = scaling if error is None else scaling + error * (1 + arithmetic.growth(DIVISION_ROUNDINGS))
    total = bound_sum(positive, negative, nonzero, step, arithmetic, error, accurate)
    return Enclosure(total.exact / divisor, total.low / divisor, total.high / divisor, total.also)


def divided(values: Array, divisor: Any, arithmetic: Arithmetic) -> Enclosure:
    """Each value over a whole number."""
    exact = values.astype(arithmetic.work) / divisor
    return around(exact, np.abs(exact) * arithmetic.growth(_division_roundings(divisor)))
