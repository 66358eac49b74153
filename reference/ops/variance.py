"""var and std."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opconform.reference.bounds.balls import FUNCTION, Steps
from opconform.reference.bounds.complexes import parts
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.floating import at_kinks, statistic_dtype, widened
from opconform.reference.bounds.intervals import ALSO_INF, ALSO_MINUS_INF, ALSO_NAN, Enclosure, ball
from opconform.reference.bounds.moments import Moments, Squares, moments
from opconform.reference.model.axes import checked_axes, span
from opconform.reference.model.call import Call, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg
from opconform.reference.op import AXES, KEEPDIMS, Op, Traits
from opconform.reference.rows import row_op

NO_FREEDOM = Switch(
    "no_freedom",
    "What is a variance whose correction is at least the number of elements?",
    "var([1, 2], correction=2)",
    {"divide_by_zero": "inf, or nan if the elements are equal", "nan": "nan"},
)

_CORRECTION = Arg("correction", "number", 0, (0, 1, 2, 0.5), "The divisor is the count less this.")


def _moments(rows: Array, context: Context) -> Moments:
    shape = context.call.x.shape
    axes = checked_axes(context.args["axis"], len(shape), context.dialect)
    in_order = sum(shape[axis] > 1 for axis in axes) == 1
    return moments(widened(rows, context), rows.shape[1], context.arithmetic(), in_order)


def _complex_moments(rows: Array, context: Context) -> Moments:
    """The squares of both parts add up. A square is rounded with the other part's, in one chain."""
    found, other = (_moments(part, context) for part in parts(rows))
    real, imag, arithmetic = found.squares, other.squares, context.arithmetic()
    growth = arithmetic.growth(found.length + 2 * FUNCTION)
    low, high = (real.low + imag.low) * max(1 - growth, 0), (real.high + imag.high) * (1 + growth)
    overflows = real.overflows | imag.overflows | (2 * high > arithmetic.largest / found.length)
    return replace(found, squares=Squares(real.exact + imag.exact, low, high, overflows))


def _check(call: Call, axes: tuple[int, ...], dialect: Dialect) -> None:
    correction, length = call.args["correction"], span(call.x.shape, axes)
    if not math.isfinite(correction) or (correction < 0 and length == 0):
        raise UndefinedCall(f"a correction of {correction} has no meaning for {length} elements")


def _freedom(length: int, context: Context) -> tuple[float, float]:
    """The divisor, and the relative error in it from rounding the correction."""
    correction = context.args["correction"]
    freedom, arithmetic = length - correction, context.arithmetic()
    rounds = freedom > 0 and arithmetic.precision < 53 and float(np.float32(correction)) != correction
    return freedom, 2 * arithmetic.unit * abs(correction) / freedom if rounds else 0


def _variance(found: Moments, context: Context) -> Enclosure:
    length, squares = found.length, found.squares
    freedom, slack = _freedom(length, context)
    also = squares.overflows * np.uint8(ALSO_INF | ALSO_NAN)
    # Where a difference overflows, Welford's update multiplies infinities of opposite signs.
    also |= (np.sqrt(2 * squares.exact) > context.arithmetic().largest) * np.uint8(ALSO_MINUS_INF)
    if length == 1:  # the mean is the element itself
        exact = squares.exact / max(freedom, 0)
        return Enclosure(exact, also=also)
    if freedom <= 0:
        if context.dialect[NO_FREEDOM] == "nan":
            return Enclosure(squares.exact * np.nan)
        exact = squares.exact / 0
        # Rounding decides between 0/0 and x/0.
        also |= (squares.low == 0) * np.uint8(ALSO_INF | ALSO_NAN)
        return Enclosure(exact, also=also)
    arithmetic = context.arithmetic()
    tiny = arithmetic.smallest_normal  # approximate division and square root flush in any dialect
    low = np.maximum(squares.low * ((1 - slack) / freedom) - tiny, 0)
    high = squares.high * ((1 + slack) / freedom) + tiny
    also |= (high > arithmetic.largest) * np.uint8(ALSO_INF)
    return Enclosure(squares.exact / freedom, low, high, also)


def _deviation(found: Moments, context: Context) -> Enclosure:
    variance, growth = _variance(found, context), context.arithmetic().growth(FUNCTION)
    low, high = np.sqrt(variance.low) * (1 - growth), np.sqrt(variance.high) * (1 + growth)
    also = None if variance.also is None else variance.also & np.uint8(ALSO_INF | ALSO_NAN)
    return Enclosure(np.sqrt(variance.exact), low, high, also)


def _variance_gradient(found: Moments, factors: list[Enclosure], steps: Steps, context: Context) -> Enclosure:
    """2 g (x - mean) / freedom."""
    upstream, _, scale = factors
    # The mean adds up the elements, and its derivative their gradients.
    most = 4 * found.length * found.scale * np.maximum(upstream.reach * scale.exact, 1)
    return steps.multiply(*factors).allowing(lost=most > steps.wide.largest)


def _deviation_gradient(
    found: Moments, factors: list[Enclosure], steps: Steps, context: Context
) -> Enclosure:
    """That of the variance, over twice the deviation."""
    deviation, overflows = _deviation(found, context), found.squares.overflows
    doubled = steps.store(Enclosure(2 * deviation.exact, 2 * deviation.low, 2 * deviation.high))
    least = np.maximum(doubled.exact - doubled.radius, 0)
    inverse = ball(1 / doubled.exact, 1 / least - 1 / doubled.exact)
    gradient = steps.multiply(*factors, inverse).allowing(lost=overflows | (least == 0))
    # For equal elements, a computed deviation and a computed std are both rounding noise.
    limit = np.where(np.isfinite(factors[0].exact), steps.stored.largest, np.inf)
    return at_kinks(gradient, (deviation.exact == 0) & ~overflows, limit, context, noise=True)


def _spread_op(
    name: str,
    summary: str,
    statistic: Callable[[Moments, Context], Enclosure],
    differentiate: Callable[[Moments, list[Enclosure], Steps, Context], Enclosure],
) -> Op:
    """`differentiate` gets the factors of a variance's gradient: g, x - mean and 2 / freedom."""

    def values(rows: Array, context: Context) -> Enclosure:
        if rows.shape[1] == 0:
            return Enclosure(np.full(len(rows), np.nan))
        found = _complex_moments(rows, context) if rows.dtype.kind == "c" else _moments(rows, context)
        return statistic(found, context).map(np.ravel)

    def gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
        freedom, slack = _freedom(rows.shape[1], context)
        if rows.size == 0 or freedom <= 0:
            return Enclosure(np.full(rows.shape, np.nan)).allowing(undefined=True)
        steps, found = Steps.backward(context), _moments(rows, context)
        scale = np.asarray(steps.wide.work(2) / freedom)
        factors = [
            steps.read(upstream[:, None]),
            found.centred(steps).only,
            steps.store(ball(scale, scale * slack)),
        ]
        return differentiate(found, factors, steps, context)

    traits, args = Traits("reduction", "moment", FLOATS), (AXES, KEEPDIMS, _CORRECTION)
    return row_op(
        name,
        summary,
        traits,
        values,
        args=args,
        dtype=statistic_dtype,
        check=_check,
        gradient=gradient,
        on_complex=values,
    )


OPS = (
    _spread_op(
        "var",
        "The sum of squared deviations from the mean, over the count less `correction`.",
        _variance,
        _variance_gradient,
    ),
    _spread_op("std", "The square root of `var`.", _deviation, _deviation_gradient),
)
