"""Exponentials and logarithms."""

import math
from collections.abc import Callable

import numpy as np

from opconform.reference.bounds.accuracy import EXP, EXPM1, LOG, LOG1P, Accuracy
from opconform.reference.bounds.intervals import Enclosure, ball
from opconform.reference.bounds.slopes import Slopes
from opconform.reference.model.dtypes import Array, FloatFormat
from opconform.reference.op import Op
from opconform.reference.ops.pointwise import complex_values as complexes
from opconform.reference.ops.pointwise.declaring import LN2, LN10, XY, exp_limits, like, standard, unsigned

SOFTPLUS = 2 * (EXP + LOG1P)  # the roundings of log1p(exp(x)), whose outer function shrinks a relative error


def logistic(x: Array) -> Array:
    """1 / (1 + exp(-x)). Where the exponential overflows, the result is far below any dtype's range."""
    return np.asarray(1 / (1 + np.exp(-x)))


def share(steps: Slopes, x: Array, y: Array | float, total: Enclosure) -> Enclosure:
    """The slope of total = logaddexp(x, y) by x: as logistic(x - y), or from the result as exp(x - total)."""
    exact = logistic(x - y)
    from_result = np.fmin(steps.exp(steps.add(x, -total)).radius, 1)
    # Far from the other operand, the total is the greater one exactly.
    return ball(exact, np.where(logistic(y - x) > steps.wide.unit**2, from_result, steps.stored.unit))


def _logarithm(name: str, summary: str, base: np.longdouble | int, points: tuple[float, ...]) -> Op:
    function: Callable[[Array], Array] = getattr(np, name)
    return standard(
        name,
        summary,
        function,
        ulps=LOG,
        error=lambda accuracy, x: accuracy.log_error(x),
        derivative=lambda steps, x: steps.inverse(x if base == 1 else steps.multiply(x, like(x, base))),
        on_complex=complexes.logarithm(base),
        points=(0.5, 0.5**0.5, 2**0.5, 2, *points),
        logarithmic=True,
    )


def _exp_points(form: FloatFormat) -> tuple[float, ...]:
    """Also where 2^n itself overflows, and where the reduced argument changes sides."""
    overflow, *underflows = exp_limits(form)
    return overflow, overflow - math.log(2) / 2, *underflows, math.log(2) / 2, -math.log(2) / 2, form.unit


def _logaddexp_error(accuracy: Accuracy, x: Array, y: Array) -> Array:
    """The sum max + log1p(exp(-gap)) may cancel, and keeps the error of its second term."""
    gap = np.abs(np.where(x == y, 0, x - y))
    roundings = SOFTPLUS + gap + accuracy.exp_roundings(gap)
    term = np.log1p(np.exp(-gap))
    return np.asarray(
        term * np.where(term < accuracy.arithmetic.smallest_normal, 1, roundings * accuracy.unit)
    )


def _logit(x: Array) -> Array:
    return np.where(x > 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))


def _logit_error(accuracy: Accuracy, x: Array) -> Array:
    """log(x) - log1p(-x) keeps the errors of two logarithms of about 1/2. A quotient rounds less."""
    return np.asarray(
        2 * LOG * 2 * math.log(2) * accuracy.unit + 2 * accuracy.log_error(np.maximum(x, 1 - x))
    )


OPS = (
    standard(
        "exp",
        "e to the power of x.",
        np.exp,
        ulps=EXP,
        error=lambda accuracy, x: accuracy.fast and accuracy.roundings(accuracy.exp_roundings(x)),
        derivative=lambda steps, x: steps.result,
        on_complex=complexes.analytic(np.exp, "imag"),
        points=_exp_points,
    ),
    standard(
        "exp2",
        "2 to the power of x.",
        np.exp2,
        ulps=EXP,
        error=lambda accuracy, x: accuracy.fast and accuracy.roundings(accuracy.exp_roundings(x)),
        derivative=lambda steps, x: (steps.result, like(x, LN2)),
        points=lambda form: (*[one / math.log(2) for one in exp_limits(form)], 0.5, -0.5, 10),
    ),
    standard(
        "expm1",
        "exp(x) - 1, with all its digits near 0.",
        np.expm1,
        ulps=EXPM1,
        error=lambda accuracy, x: accuracy.fast and accuracy.roundings(2 * EXP + accuracy.exp_roundings(x)),
        derivative=lambda steps, x: ball(np.exp(x), steps.add(steps.result, 1).radius),
        on_complex=complexes.expm1,
        points=lambda form: (*_exp_points(form), math.log(form.unit), 1e-10, 1e-5),
    ),
    _logarithm("log", "The natural logarithm.", 1, (math.e,)),
    _logarithm("log2", "The logarithm to base 2.", LN2, (8, 2.0**-10)),
    _logarithm("log10", "The logarithm to base 10.", LN10, (10, 1000, 0.001)),
    standard(
        "log1p",
        "log(1 + x), with all its digits near 0.",
        np.log1p,
        ulps=lambda accuracy: 2 * LOG if accuracy.fast else LOG1P,
        derivative=lambda steps, x: steps.inverse(steps.add(1, x)),
        on_complex=complexes.log1p,
        points=lambda form: (form.unit, -form.unit / 2, 1e-10, 1e-4, 0.5**0.5 - 1, 2**0.5 - 1, 1 / form.unit),
    ),
    unsigned(
        "logaddexp",
        "log(exp(x) + exp(y)), with no overflow on the way.",
        np.logaddexp,
        inputs=XY,
        ulps=1,
        error=_logaddexp_error,
        derivative=lambda steps, x, y: [share(steps, x, y, steps.result), share(steps, y, x, steps.result)],
        points=lambda form: (-math.log(2), math.log(form.unit), *exp_limits(form), 1000, -1000),
        logarithmic=True,
    ),
    unsigned(
        "logit",
        "log(x / (1 - x)).",
        _logit,
        ulps=LOG + 1,
        error=_logit_error,
        derivative=lambda steps, x: steps.inverse(steps.multiply(x, steps.add(1, -x))),
        points=(0.5, 0.25, 0.3, 0.65, 0.999, 1e-6),
        logarithmic=True,
    ),
    unsigned(
        "xlogy",
        "x * log(y), but 0 where x is 0 and y is not NaN.",
        lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
        inputs=XY,
        ulps=2 * LOG + 1,
        error=lambda accuracy, x, y: np.abs(x) * accuracy.log_error(y),
        derivative=lambda steps, x, y: [
            steps.log(np.where(y > 0, y, np.nan)),
            (x, steps.inverse(np.where(y > 0, y, np.nan))),
        ],
        points=lambda form: (0.5, 2, -2, form.largest / 4),
    ),
)
