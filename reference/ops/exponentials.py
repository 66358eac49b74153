"""softmax, log_softmax, logsumexp and logcumsumexp."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opconform.reference.balls import DIVISION, FUNCTION, Ball, Steps
from opconform.reference.call import Call
from opconform.reference.context import Context
from opconform.reference.dialects import Dialect, Switch
from opconform.reference.dtypes import FLOATS, Array
from opconform.reference.floating import statistic_dtype, widened
from opconform.reference.integers import float_dtype
from opconform.reference.intervals import ALSO_ANY, ALSO_NAN, OPEN, Bounded, around, flagged
from opconform.reference.op import Arg, Traits
from opconform.reference.pieces import Pieces, Running
from opconform.reference.rows import SCAN_AXIS, row_op

INT_LOGSUMEXP = Switch(
    "int_logsumexp",
    "What is the dtype of logsumexp of integers?",
    "logsumexp(int64 [0, 0])",
    {"float32": "float32", "promoted": "the dtype that int_promotion gives"},
)

# The absolute error of one logaddexp, in roundings, beside the rounding of its result.
_LOGADDEXP = 12
# A factor on a term: its own exp, and one more if it is computed by blocks and rescaled at the end.
_TERM = 2 * FUNCTION + 1


class _Terms(NamedTuple):
    """A row whose maximum is not finite has NaN in these."""

    gaps: Array  # x - max
    gap_errors: Array
    exact: Array  # exp(x - max)
    inflated: Array  # the same, from a gap that errs upward


@dataclass(frozen=True)
class _Shifted:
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


def _shifted(rows: Array, context: Context) -> _Shifted:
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
    return _Shifted(terms, peak, total, np.log1p(below + (ties - 1)), np.log(most / total) + np.log1p(growth))


def _beside_infinity(bounded: Bounded, terms: _Terms, peak: Array, limit: float) -> Bounded:
    """In a row that holds +inf, the other elements may be NaN, as in PyTorch, or their limit."""
    if not np.count_nonzero(infinite := peak == np.inf):
        return bounded
    others = infinite & (terms.gaps == -np.inf)
    low, high = (np.where(others, limit, end) for end in bounded.ends)
    return replace(bounded, low=low, high=high, also=others * np.uint8(ALSO_NAN | OPEN))


def _softmax(rows: Array, context: Context) -> Pieces[Bounded]:
    found, arithmetic = _shifted(rows, context), context.arithmetic()
    at_peak, below = (found.total_error + arithmetic.growth(own + DIVISION) for own in (FUNCTION, _TERM))

    def shares(terms: _Terms) -> Bounded:
        exact, error = terms.exact / found.total, np.where(terms.gaps == 0, at_peak, terms.gap_errors + below)
        # An approximate exp or division flushes a subnormal result in any dialect.
        tiny = (terms.gaps > -np.inf) * arithmetic.smallest_normal
        low, high = exact * np.exp(-error) - tiny, np.exp(terms.gaps + error) / found.total + tiny
        return _beside_infinity(Bounded(exact, np.maximum(low, 0), np.minimum(high, 1)), terms, found.peak, 0)

    return found.terms.map(shares)


def _log_error(found: _Shifted, context: Context) -> Array:
    """Of the computed logarithm of the total. An approximate log has an absolute error near 1."""
    return found.total_error + context.arithmetic().growth(FUNCTION + 2) * (found.logarithm + 0.5)


def _log_softmax(rows: Array, context: Context) -> Pieces[Bounded]:
    found, growth = _shifted(rows, context), context.arithmetic().growth(3)
    shared_error = _log_error(found, context)

    def logarithms(terms: _Terms) -> Bounded:
        exact = terms.gaps - found.logarithm
        bounded = around(exact, terms.gap_errors + shared_error - growth * exact, at_most=0)
        return _beside_infinity(bounded, terms, found.peak, -np.inf)

    return found.terms.map(logarithms)


def _finite(exact: Array, error: Array, context: Context) -> Bounded:
    """A logarithm of a sum of exponentials does not overflow the accumulator."""
    largest = np.fmax(np.abs(exact), context.arithmetic().largest)
    return around(exact, error, at_least=-largest, at_most=largest)


def _logsumexp(rows: Array, context: Context) -> Bounded:
    return _log_total(_shifted(rows, context), rows.shape[1], context).map(np.ravel)


def _log_total(found: _Shifted, length: int, context: Context) -> Bounded:
    arithmetic = context.arithmetic()
    exact = np.where(np.isfinite(found.peak), found.peak + found.logarithm, found.peak)
    # The results of chunks may be merged by logaddexp, in a tree.
    merges = math.log2(max(length, 1))
    error = arithmetic.growth(4) * np.abs(found.peak) + arithmetic.growth(2 + merges) * np.abs(exact)
    error = error + _log_error(found, context) + arithmetic.growth(merges * _LOGADDEXP)
    return _finite(exact, error, context)


def _logcumsumexp(rows: Array, context: Context) -> Iterator[tuple[slice, Bounded]]:
    """The bound is that of a chain or a tree of logaddexp, which is above that of an online sum."""
    arithmetic, running = context.arithmetic(), Running()
    for columns, values in widened(rows, context):
        exact = running("exact", values, np.logaddexp)
        # An element that is negligible when it arrives stays so.
        shares = np.exp(values - exact + 4 * arithmetic.unit * np.abs(exact))
        live = shares >= arithmetic.unit
        lost = running("lost", np.where(shares < arithmetic.unit, shares, 0))
        error = arithmetic.growth(running("live", live) + 3) * (np.abs(exact) + _LOGADDEXP) + 3 * lost
        yield columns, _finite(exact, error, context)


def _saved(forward: Bounded, steps: Steps) -> Ball:
    """A forward result, as a backward pass finds it."""
    return steps.store(Ball.spanning(forward.exact, *forward.ends))


def _saved_logarithm_error(rows: Array, shares: Array, context: Context) -> Array | float:
    """Of exp(x - logsumexp(x)) with the logarithm saved in a half dtype, to label that as lost precision."""
    if not context.narrow:
        return 0
    found = _shifted(rows, context)
    return (
        np.expm1(np.minimum(context.arithmetic().unit * np.abs(found.peak + found.logarithm), 700)) * shares
    )


def _first_peaks(rows: Array) -> Array:
    """A mask of the first greatest element of each row."""
    if not rows.size:
        return np.zeros(rows.shape, bool)
    comparable = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
    return np.asarray(np.arange(rows.shape[1]) == comparable.argmax(-1, keepdims=True))


def _recentred(ball: Ball, centre: Array) -> Ball:
    """Around a more accurate value of the same centre. What is not finite stays as the formula gave it."""
    return Ball(np.where(np.isfinite(centre) & np.isfinite(ball.centre), centre, ball.centre), ball.radius)


def _softmax_gradient(rows: Array, upstream: Array, context: Context) -> Bounded:
    """y (g - sum(g y))."""
    steps = Steps.backward(context)
    shares, gradient = _saved(_softmax(rows, context).only, steps), steps.exact(upstream)
    shares = Ball(shares.centre, shares.radius + _saved_logarithm_error(rows, shares.centre, context))
    terms = steps.multiply(gradient, shares)
    found = steps.multiply(shares, steps.add(gradient, -steps.store(steps.total(terms))))
    # A constant in g changes nothing. Without the peak's, nothing cancels where that takes nearly all.
    excess = gradient.centre - (gradient.centre * _first_peaks(rows)).sum(-1, keepdims=True)
    found = _recentred(found, shares.centre * (excess - (excess * shares.centre).sum(-1, keepdims=True)))
    return steps.through_peak(found, shares.centre, terms.reach.sum(-1, keepdims=True)).bounded()


def _log_softmax_gradient(rows: Array, upstream: Array, context: Context) -> Bounded:
    """g - exp(y) sum(g)."""
    steps, forward = Steps.backward(context), _log_softmax(rows, context).only
    gradient, saved = steps.exact(upstream), _saved(forward, steps)
    # A result that overflows downward is still a share of zero.
    shares = steps.exp(
        Ball(saved.centre, np.where(saved.centre < -steps.stored.largest / 2, 0, saved.radius))
    )
    shares = Ball(shares.centre, shares.radius + _saved_logarithm_error(rows, shares.centre, context))
    found = steps.add(gradient, -steps.multiply(shares, steps.store(steps.total(gradient))))
    # At the peak that is g (1 - exp(y)) less exp(y) times the other g, where nothing need cancel.
    peaks = _first_peaks(rows)
    others = (gradient.centre * ~peaks).sum(-1, keepdims=True)
    at_peaks = -gradient.centre * np.expm1(saved.centre) - shares.centre * others
    found = _recentred(found, np.where(peaks, at_peaks, found.centre))
    found = steps.through_peak(found, saved.centre, gradient.reach.sum(-1, keepdims=True))
    # Beside +inf the result may be NaN or -inf, and the gradient so NaN or finite.
    return found.bounded(undefined=np.isnan(forward.exact) & (forward.ends[0] == -np.inf))


def _logsumexp_gradient(rows: Array, upstream: Array, context: Context) -> Bounded:
    """g exp(x - y)."""
    steps, shifted = Steps.backward(context), _shifted(rows, context)
    saved = _saved(_log_total(shifted, rows.shape[1], context), steps)
    gaps = shifted.terms.only.gaps - shifted.logarithm
    shares = steps.exp(Ball(gaps, saved.radius + steps.stored.unit * (saved.radius - gaps)))
    gradient = steps.exact(upstream[:, None])
    found = steps.through_peak(steps.multiply(gradient, shares), gaps, gradient.reach)
    return found.bounded(undefined=np.isinf(saved.centre))


def _logcumsumexp_gradient(rows: Array, upstream: Array, context: Context) -> Bounded:
    """The sum of g[j] exp(x[i] - y[j]) over j >= i, which may be taken as a scan in logarithms."""
    steps = Steps.backward(context)
    values, upstream = steps.wide.widen(rows), steps.wide.widen(upstream)
    saved = _saved(next(_logcumsumexp(rows, context))[1], steps)
    sizes = np.log(np.abs(upstream))
    counts = (upstream != 0) & (saved.centre > -np.inf)
    powers = np.where(counts, sizes - saved.centre, -np.inf)

    def suffix_sums(powers: Array, values: Array = values) -> Array:
        return np.asarray(np.exp(values + np.logaddexp.accumulate(powers[:, ::-1], -1)[:, ::-1]))

    rising, falling = (suffix_sums(np.where(upstream * sign > 0, powers, -np.inf)) for sign in (1, -1))
    count = counts.sum(-1, keepdims=True)
    growth = steps.stored.growth(4) + steps.wide.growth(count + FUNCTION)
    logarithms = np.abs(sizes) + np.abs(saved.centre) + np.log(count)
    slack = saved.radius + growth * logarithms + steps.wide.growth(count * _LOGADDEXP)
    raised = values * (1 + np.sign(values) * (steps.stored.unit + steps.wide.growth(2)))
    most = suffix_sums(np.where(counts, powers + slack, -np.inf), raised)
    most = most * (1 + steps.stored.growth(2) + growth)
    tiny = (count * steps.wide.smallest_normal + 2 * steps.stored.underflow) * (values > -np.inf)
    tiny = tiny * np.maximum(np.abs(upstream).max(-1, keepdims=True, initial=0), 1)
    radius = np.where(most > steps.stored.largest, np.inf, most - rising - falling + tiny)
    special = ~((values < np.inf) & np.isfinite(upstream)).all(-1, keepdims=True)
    found = Ball(rising - falling, radius).bounded(undefined=special | (saved.centre == -np.inf))
    # Differentiating a scan adds up the later upstream values, at weights of up to 1, before it scales them.
    overflows = np.abs(upstream)[:, ::-1].cumsum(-1)[:, ::-1] > steps.wide.largest
    return flagged(found, overflows, ALSO_ANY)


def _logsumexp_dtype(call: Call, dialect: Dialect) -> str:
    fixed = call.x.dtype not in FLOATS and dialect[INT_LOGSUMEXP] == "float32"
    return "float32" if fixed else float_dtype(call, dialect)


_ROWWISE = Traits("rowwise", "exponential", FLOATS)
_LAST_AXIS = Arg("axis", "axis", -1, meaning="The axis to normalise along.")

OPS = (
    row_op(
        "softmax",
        "exp(x) over its sum along an axis.",
        _ROWWISE,
        _softmax,
        args=(_LAST_AXIS,),
        dtype=statistic_dtype,
        gradient=_softmax_gradient,
    ),
    row_op(
        "log_softmax",
        "The logarithm of `softmax`.",
        _ROWWISE,
        _log_softmax,
        args=(_LAST_AXIS,),
        dtype=statistic_dtype,
        gradient=_log_softmax_gradient,
    ),
    row_op(
        "logsumexp",
        "The logarithm of the sum of exp(x) over the given axes.",
        Traits("reduction", "exponential"),
        _logsumexp,
        dtype=_logsumexp_dtype,
        gradient=_logsumexp_gradient,
    ),
    row_op(
        "logcumsumexp",
        "The `logsumexp` of each prefix along an axis.",
        Traits("scan", "exponential", FLOATS),
        _logcumsumexp,
        args=(SCAN_AXIS,),
        dtype=statistic_dtype,
        gradient=_logcumsumexp_gradient,
    ),
)
