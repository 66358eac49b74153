"""softmax, log_softmax, logsumexp and logcumsumexp."""

import numpy as np

from opconform.reference.bounds.balls import FUNCTION, Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.floating import statistic_dtype
from opconform.reference.bounds.integers import float_dtype
from opconform.reference.bounds.intervals import ALSO_ANY, Enclosure, ball, flagged
from opconform.reference.bounds.shifting import (
    LOGADDEXP,
    Shifted,
    log_error,
    log_softmax,
    log_softmax_of,
    log_total,
    running_log_totals,
    shifted_rows,
    softmax,
    softmax_of,
)
from opconform.reference.model.call import Call
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg
from opconform.reference.op import Traits
from opconform.reference.rows import SCAN_AXIS, row_op

INT_LOGSUMEXP = Switch(
    "int_logsumexp",
    "What is the dtype of logsumexp of integers?",
    "logsumexp(int64 [0, 0])",
    {"float32": "float32", "promoted": "the dtype that int_promotion gives"},
)


def _logsumexp(rows: Array, context: Context) -> Enclosure:
    return log_total(shifted_rows(rows, context), rows.shape[1], context).map(np.ravel)


def _logarithm_rounding(shifted: Shifted, context: Context) -> Array:
    """How far logsumexp(x) moves when it is saved in the accumulator's dtype, for exp(x - logsumexp(x)).

    The maximum is a float, so rounding moves it no further than it is from that.
    """
    return np.minimum(
        context.arithmetic().growth(2) * np.abs(shifted.peak + shifted.logarithm), shifted.logarithm
    )


def _first_peaks(rows: Array) -> Array:
    """A mask of the first greatest element of each row."""
    if not rows.size:
        return np.zeros(rows.shape, bool)
    comparable = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
    return np.asarray(np.arange(rows.shape[1]) == comparable.argmax(-1, keepdims=True))


def _recentred(found: Enclosure, exact: Array) -> Enclosure:
    """Around a more accurate exact value. What is not finite stays as the formula gave it."""
    return ball(np.where(np.isfinite(exact) & np.isfinite(found.exact), exact, found.exact), found.radius)


def _softmax_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    """y (g - sum(g y))."""
    steps, shifted = Steps.backward(context), shifted_rows(rows, context)
    shares, gradient = steps.store(softmax_of(shifted, context)), steps.read(upstream)
    drift = np.expm1(_logarithm_rounding(shifted, context) + log_error(shifted, context))
    shares = ball(
        shares.exact,
        np.maximum(shares.radius, steps.store(ball(shares.exact, shares.exact * drift)).radius),
    )
    terms = steps.multiply(gradient, shares)
    found = steps.multiply(shares, steps.add(gradient, -steps.store(steps.total(terms))))
    # A constant in g changes nothing. Without the peak's, nothing cancels where that takes nearly all.
    excess = gradient.exact - (gradient.exact * _first_peaks(rows)).sum(-1, keepdims=True)
    found = _recentred(found, shares.exact * (excess - (excess * shares.exact).sum(-1, keepdims=True)))
    return steps.through_peak(found, shares.exact, terms.reach.sum(-1, keepdims=True))


def _log_softmax_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    """g - exp(y) sum(g)."""
    steps, shifted = Steps.backward(context), shifted_rows(rows, context)
    forward = log_softmax_of(shifted, context)
    gradient, saved = steps.read(upstream), steps.store(forward)
    # A result that overflows downward is still a share of zero.
    radius = saved.radius + _logarithm_rounding(shifted, context)
    shares = steps.exp(ball(saved.exact, np.where(saved.exact < -steps.stored.largest / 2, 0, radius)))
    found = steps.add(gradient, -steps.multiply(shares, steps.store(steps.total(gradient))))
    # At the peak that is g (1 - exp(y)) less exp(y) times the other g, where nothing need cancel.
    peaks = _first_peaks(rows)
    others = (gradient.exact * ~peaks).sum(-1, keepdims=True)
    at_peaks = -gradient.exact * np.expm1(saved.exact) - shares.exact * others
    found = _recentred(found, np.where(peaks, at_peaks, found.exact))
    found = steps.through_peak(found, saved.exact, gradient.reach.sum(-1, keepdims=True))
    # Beside +inf the result may be NaN or -inf, and the gradient so NaN or finite.
    return found.allowing(undefined=np.isnan(forward.exact) & (forward.low == -np.inf))


def _logsumexp_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    """g exp(x - y)."""
    steps, shifted = Steps.backward(context), shifted_rows(rows, context)
    saved = steps.store(log_total(shifted, rows.shape[1], context))
    gaps = shifted.terms.only.gaps - shifted.logarithm
    shares = steps.exp(ball(gaps, saved.radius + steps.stored.unit * (saved.radius - gaps)))
    gradient = steps.read(upstream[:, None])
    found = steps.through_peak(steps.multiply(gradient, shares), gaps, gradient.reach)
    return found.allowing(undefined=np.isinf(saved.exact))


def _recurrence(factors: Array, terms: Array) -> Array:
    """y[j] = factors[j] y[j - 1] + terms[j] along the last axis, by doubling strides."""
    factors, terms, stride = factors.copy(), terms.copy(), 1
    while stride < terms.shape[-1]:
        terms[..., stride:] += factors[:, stride:] * terms[..., :-stride]
        factors[:, stride:] = factors[:, stride:] * factors[:, :-stride]
        stride *= 2
    return terms


def _running_gradient(values: Array, upstream: Array) -> Array:
    """The exact gradient of logcumsumexp. It takes no logarithm, which a large element would absorb."""
    values = np.maximum(values, np.finfo(values.dtype).min)
    peaks = np.maximum.accumulate(values, -1)
    before = np.concatenate([np.full_like(peaks[:, :1], -np.inf), peaks[:, :-1]], -1)
    rescales, terms = np.exp(before - peaks), np.exp(values - peaks)
    rest = _recurrence(rescales, np.minimum(rescales, terms))  # each prefix's total, less its peak's 1
    # Where a total is barely above 1, whole upstream values cancel first, and what they lack is added apart.
    whole = np.where(rest < 1, upstream, 0)
    parts = np.stack([whole, (upstream - whole - whole * rest) / (1 + rest)])
    sums = _recurrence(np.roll(rescales, -1, -1)[:, ::-1], parts[..., ::-1]).sum(0)
    return np.asarray(terms * sums[:, ::-1])


def _logcumsumexp_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    """The sum of g[j] exp(x[i] - y[j]) over j >= i, which may be taken as a scan in logarithms."""
    steps = Steps.backward(context)
    values, upstream = steps.wide.widen(rows), steps.wide.widen(upstream)
    saved = steps.store(running_log_totals(rows, context))
    sizes = np.log(np.abs(upstream))
    counts = (upstream != 0) & (saved.exact > -np.inf)
    powers = np.where(counts, sizes - saved.exact, -np.inf)

    def suffix_sums(powers: Array, values: Array = values) -> Array:
        return np.asarray(np.exp(values + np.logaddexp.accumulate(powers[:, ::-1], -1)[:, ::-1]))

    rising, falling = (suffix_sums(np.where(upstream * sign > 0, powers, -np.inf)) for sign in (1, -1))
    count = counts.sum(-1, keepdims=True)
    growth = steps.stored.growth(4) + steps.wide.growth(count + FUNCTION)
    logarithms = np.abs(sizes) + np.abs(saved.exact) + np.log(count)
    slack = saved.radius + growth * logarithms + steps.wide.growth(count * LOGADDEXP)
    raised = values * (1 + np.sign(values) * (steps.stored.unit + steps.wide.growth(2)))
    most = suffix_sums(np.where(counts, powers + slack, -np.inf), raised)
    most = most * (1 + steps.stored.growth(2) + growth)
    tiny = (count * steps.wide.smallest_normal + 2 * steps.stored.underflow) * (values > -np.inf)
    tiny = tiny * np.maximum(np.abs(upstream).max(-1, keepdims=True, initial=0), 1)
    radius = np.where(most > steps.stored.largest, np.inf, most - rising - falling + tiny)
    special = ~((values < np.inf) & np.isfinite(upstream)).all(-1, keepdims=True)
    found = _recentred(ball(rising - falling, radius), _running_gradient(values, upstream)).allowing(
        undefined=special | (saved.exact == -np.inf)
    )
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
        softmax,
        args=(_LAST_AXIS,),
        dtype=statistic_dtype,
        gradient=_softmax_gradient,
    ),
    row_op(
        "log_softmax",
        "The logarithm of `softmax`.",
        _ROWWISE,
        log_softmax,
        args=(_LAST_AXIS,),
        dtype=statistic_dtype,
        gradient=_log_softmax_gradient,
        logarithmic=True,
    ),
    row_op(
        "logsumexp",
        "The logarithm of the sum of exp(x) over the given axes.",
        Traits("reduction", "exponential"),
        _logsumexp,
        dtype=_logsumexp_dtype,
        gradient=_logsumexp_gradient,
        logarithmic=True,
    ),
    row_op(
        "logcumsumexp",
        "The `logsumexp` of each prefix along an axis.",
        Traits("scan", "exponential", FLOATS),
        running_log_totals,
        args=(SCAN_AXIS,),
        dtype=statistic_dtype,
        gradient=_logcumsumexp_gradient,
        logarithmic=True,
    ),
)
