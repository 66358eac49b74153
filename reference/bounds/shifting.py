"""Sums of exponentials, shifted by their maximum, and the intervals of what is made from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opconform.reference.bounds.balls import DIVISION, FUNCTION
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.floating import widened
from opconform.reference.bounds.intervals import ALSO_NAN, OPEN, Enclosure, around
from opconform.reference.bounds.pieces import Pieces, Running, Stretches, by_columns
from opconform.reference.model.dtypes import Array

# The absolute error of one logaddexp, in roundings, beside the rounding of its result.
LOGADDEXP = 12
# A factor on a term: its own exp, and one more if it is computed by blocks and rescaled at the end.
_TERM = 2 * FUNCTION + 1


class _Terms(NamedTuple):
    """A row whose maximum is not finite has NaN in these."""

    gaps: Array  # x - max
    gap_errors: Array
    exact: Array  # exp(x - max)
    inflated: Array  # the same, from a gap that errs upward


@dataclass(frozen=True)
class Shifted:
    terms: Pieces[_Terms]
    peak: Array  # [rows, 1], as are the rest
    total: Array
    logarithm: Array  # of the total, right to its last digits even where that is barely above 1
    total_error: Array  # of its logarithm


def _terms(gaps: Array, peak: Array, unit: float) -> _Terms:
    # x and max may be multiplied by log2(e) before the subtraction. That keeps ties and order.
    below = (gaps < 0) & (gaps > -np.inf)
    errors = np.where(below, 2 * unit * np.abs(peak) - 3 * unit * gaps, 0)
    return _Terms(gaps, errors, np.exp(gaps), np.exp(np.minimum(gaps + errors, 0)))


def shifted_rows(rows: Array, context: Context) -> Shifted:
    arithmetic, values = context.arithmetic(), widened(rows, context)
    (peak,) = values.fold(np.maximum, lambda piece: (piece,), initial=-np.inf)
    terms = values.map(lambda piece: _terms(piece - peak, peak, arithmetic.unit))
    below, most, ties = terms.fold(
        np.add, lambda piece: (piece.exact * (piece.gaps != 0), piece.inflated, piece.gaps == 0)
    )
    total = below + ties

    def negligible(piece: _Terms) -> tuple[Array, Array]:
        """A term below one rounding of the total costs at most its own size, and not a rounding."""
        small = piece.inflated < arithmetic.unit * total
        return small, piece.inflated * small

    small, lost = terms.fold(np.add, negligible)
    live = rows.shape[1] - small
    # An online method rescales a term once for each larger value, and heavier terms have fewer of those.
    rescalings = np.maximum(live - ties + 1, 0) / 2 * (1 - ties / total)
    # Ties with a maximum of zero are exactly 1, however log2(e) is folded in, so their sum is exact.
    counted = (peak == 0) & (live == ties) & (ties < 2**arithmetic.precision)
    # The maximum's own term is 1, with no error.
    factors = (FUNCTION + 1) * rescalings + _TERM * (1 - 1 / total)
    growth = arithmetic.growth(np.where(counted, 0, live - 1) + factors)
    most = most + lost * (2 + arithmetic.growth(rows.shape[1] * (FUNCTION + 2)))
    return Shifted(terms, peak, total, np.log1p(below + (ties - 1)), np.log(most / total) + np.log1p(growth))


def _beside_infinity(result: Enclosure, terms: _Terms, peak: Array, limit: float) -> Enclosure:
    """In a row that holds +inf, the other elements may be NaN, as in PyTorch, or their limit."""
    if not np.count_nonzero(infinite := peak == np.inf):
        return result
    others = infinite & (terms.gaps == -np.inf)
    low, high = (np.where(others, limit, end) for end in (result.low, result.high))
    return result.but(low=low, high=high, also=others * np.uint8(ALSO_NAN | OPEN))


def softmax_of(found: Shifted, context: Context) -> Enclosure:
    arithmetic = context.arithmetic()
    at_peak, below = (found.total_error + arithmetic.growth(own + DIVISION) for own in (FUNCTION, _TERM))

    def shares(terms: _Terms) -> Enclosure:
        exact, error = terms.exact / found.total, np.where(terms.gaps == 0, at_peak, terms.gap_errors + below)
        # An approximate exp or division flushes a subnormal result in any dialect.
        tiny = (terms.gaps > -np.inf) * arithmetic.smallest_normal
        low, high = exact * np.exp(-error) - tiny, np.exp(terms.gaps + error) / found.total + tiny
        return _beside_infinity(
            Enclosure(exact, np.maximum(low, 0), np.minimum(high, 1)), terms, found.peak, 0
        )

    return found.terms.enclose(shares)


def log_error(found: Shifted, context: Context) -> Array:
    """Of the computed logarithm of the total. An approximate log has an absolute error near 1."""
    return found.total_error + context.arithmetic().growth(FUNCTION + 2) * (found.logarithm + 0.5)


def log_softmax_of(found: Shifted, context: Context) -> Enclosure:
    growth, shared_error = context.arithmetic().growth(3), log_error(found, context)

    def logarithms(terms: _Terms) -> Enclosure:
        exact = terms.gaps - found.logarithm
        result = around(exact, terms.gap_errors + shared_error - growth * exact, at_most=0)
        return _beside_infinity(result, terms, found.peak, -np.inf)

    return found.terms.enclose(logarithms)


def softmax(rows: Array, context: Context) -> Enclosure:
    return softmax_of(shifted_rows(rows, context), context)


def log_softmax(rows: Array, context: Context) -> Enclosure:
    return log_softmax_of(shifted_rows(rows, context), context)


def _finite(exact: Array, error: Array, context: Context) -> Enclosure:
    """A logarithm of a sum of exponentials does not overflow the accumulator."""
    largest = np.fmax(np.abs(exact), context.arithmetic().largest)
    return around(exact, error, at_least=-largest, at_most=largest)


def log_total(found: Shifted, length: int, context: Context) -> Enclosure:
    arithmetic = context.arithmetic()
    exact = np.where(np.isfinite(found.peak), found.peak + found.logarithm, found.peak)
    # The results of chunks may be merged by logaddexp, in a tree.
    merges = math.log2(max(length, 1))
    error = arithmetic.growth(4) * np.abs(found.peak) + arithmetic.growth(2 + merges) * np.abs(exact)
    error = error + log_error(found, context) + arithmetic.growth(merges * LOGADDEXP)
    return _finite(exact, error, context)


@by_columns
def running_log_totals(rows: Array, context: Context) -> Stretches:
    """The bound is that of a chain or a tree of logaddexp, which is above that of an online sum."""
    arithmetic, running = context.arithmetic(), Running()
    for columns, values in widened(rows, context):
        exact = running("exact", values, np.logaddexp)
        # An element that is negligible when it arrives stays so.
        shares = np.exp(values - exact + 4 * arithmetic.unit * np.abs(exact))
        live = shares >= arithmetic.unit
        lost = running("lost", np.where(shares < arithmetic.unit, shares, 0))
        error = arithmetic.growth(running("live", live) + 3) * (np.abs(exact) + LOGADDEXP) + 3 * lost
        yield columns, _finite(exact, error, context)
