"""The circular and hyperbolic functions, and their inverses."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.reference.bounds.accuracy import CIRCULAR, EXP, TANH, Accuracy
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.slopes import Slope, Slopes
from opconform.reference.model.dtypes import Array, FloatFormat
from opconform.reference.ops.pointwise import complex_values as complexes
from opconform.reference.ops.pointwise.declaring import XY, both_signs, square_limits, standard

# The float32 and the float64 that lie nearest to a multiple of pi/2.
_NEAREST_MULTIPLES = (16367173 * 2.0**72, 6381956970095103 * 2.0**797)
_TURNS = (math.pi / 4, math.pi / 2, math.pi, -math.pi, 1.5 * math.pi, 355, 52174, 105615, 1e10)
_CIRCULAR_POINTS = (*_TURNS, *_NEAREST_MULTIPLES)


def _hyperbolic_points(form: FloatFormat) -> tuple[float, ...]:
    """Between the first two, exp overflows and its half does not."""
    overflow = math.log(form.largest)
    return (
        *both_signs(overflow + 0.3, overflow + math.log(2)),
        -math.log(form.unit) / 2,
        form.unit**0.5,
        1e-10,
    )


def _inverse_points(form: FloatFormat) -> tuple[float, ...]:
    return 0.5, -0.5, 0.5**0.5, 0.975, -0.9999, form.unit**0.5, 1e-10


def _area_points(form: FloatFormat) -> tuple[float, ...]:
    return *square_limits(form), -(form.unit**-0.5), form.unit**-0.5, form.largest / 2, 1.001, 2, 1e-10


def _tangent_error(accuracy: Accuracy, x: Array) -> Any:
    """The fast form divides the fast sine by the fast cosine."""
    if not accuracy.fast:
        return 0
    error, cosine = accuracy.sine_error(x), np.abs(np.cos(x))
    return error * (1 + accuracy.size) / np.maximum(cosine - error, 0)


def _growth_error(accuracy: Accuracy, x: Array) -> Any:
    return accuracy.fast and accuracy.roundings(accuracy.exp_roundings(x))


def _circular(steps: Slopes, function: Callable[[Array], Array], x: Array) -> Enclosure:
    return steps.function(function(x), error=steps.accuracy.sine_error(x))


def _hyperbolic(steps: Slopes, function: Callable[[Array], Array], x: Array) -> Enclosure:
    return steps.function(function(x), 2 * EXP + steps.accuracy.exp_roundings(x))


def _atan2_slopes(steps: Slopes, x: Array, y: Array) -> list[Slope]:
    inverse = steps.inverse(steps.add(steps.square(x), steps.square(y)))
    return [(y, inverse), (-x, inverse)]


OPS = (
    standard(
        "sin",
        "The sine.",
        np.sin,
        ulps=CIRCULAR,
        error=Accuracy.sine_error,
        derivative=lambda steps, x: _circular(steps, np.cos, x),
        on_complex=complexes.analytic(np.sin, "real"),
        points=_CIRCULAR_POINTS,
    ),
    standard(
        "cos",
        "The cosine.",
        np.cos,
        ulps=CIRCULAR,
        error=Accuracy.sine_error,
        derivative=lambda steps, x: -_circular(steps, np.sin, x),
        on_complex=complexes.analytic(np.cos, "real"),
        points=_CIRCULAR_POINTS,
    ),
    standard(
        "tan",
        "The tangent.",
        np.tan,
        ulps=5,
        error=_tangent_error,
        derivative=lambda steps, x: steps.add(1, steps.square(steps.result)),
        on_complex=complexes.analytic(np.tan, "real"),
        points=_CIRCULAR_POINTS,
    ),
    standard(
        "asin",
        "The inverse sine.",
        np.arcsin,
        ulps=4,
        derivative=lambda steps, x: steps.inverse_root(steps.add(1, -steps.square(x))),
        on_complex=complexes.analytic(np.arcsin),
        points=_inverse_points,
    ),
    standard(
        "acos",
        "The inverse cosine.",
        np.arccos,
        ulps=4,
        derivative=lambda steps, x: -steps.inverse_root(steps.add(1, -steps.square(x))),
        on_complex=complexes.analytic(np.arccos),
        points=_inverse_points,
    ),
    standard(
        "atan",
        "The inverse tangent.",
        np.arctan,
        ulps=5,
        derivative=lambda steps, x: steps.inverse(steps.add(1, steps.square(x))),
        on_complex=complexes.analytic(np.arctan),
        points=lambda form: (2**0.5 - 1, 2**0.5 + 1, -0.4375, 1 / form.unit, *square_limits(form)),
    ),
    standard(
        "atan2",
        "The angle of the point whose ordinate is x and whose abscissa is y.",
        np.arctan2,
        inputs=XY,
        ulps=6,
        derivative=_atan2_slopes,
        points=lambda form: (2**0.5 - 1, -3, *square_limits(form)[:2]),
    ),
    standard(
        "sinh",
        "The hyperbolic sine.",
        np.sinh,
        ulps=EXP,
        error=_growth_error,
        derivative=lambda steps, x: _hyperbolic(steps, np.cosh, x),
        on_complex=complexes.analytic(np.sinh, "imag"),
        points=_hyperbolic_points,
    ),
    standard(
        "cosh",
        "The hyperbolic cosine.",
        np.cosh,
        ulps=EXP,
        error=_growth_error,
        derivative=lambda steps, x: _hyperbolic(steps, np.sinh, x),
        on_complex=complexes.analytic(np.cosh, "imag"),
        points=_hyperbolic_points,
    ),
    standard(
        "tanh",
        "The hyperbolic tangent.",
        np.tanh,
        ulps=TANH,
        error=lambda accuracy, x: accuracy.tanh_roundings and accuracy.roundings(accuracy.tanh_roundings),
        derivative=lambda steps, x: steps.complement(np.cosh(x) ** -2, steps.square(steps.result)),
        on_complex=complexes.analytic(np.tanh, "imag"),
        points=lambda form: (
            *both_signs(math.log(4 / form.unit) / 2, math.log(form.largest) / 2),
            *(4e-4, 0.55, 0.625, 5, 7.9, 1e-10),
        ),
    ),
    standard(
        "asinh",
        "The inverse hyperbolic sine.",
        np.arcsinh,
        ulps=4,
        derivative=lambda steps, x: steps.inverse_root(steps.add(steps.square(x), 1)),
        on_complex=complexes.analytic(np.arcsinh),
        points=_area_points,
    ),
    standard(
        "acosh",
        "The inverse hyperbolic cosine.",
        np.arccosh,
        ulps=4,
        derivative=lambda steps, x: steps.inverse_root(steps.add(steps.square(x), -1)),
        on_complex=complexes.analytic(np.arccosh),
        points=_area_points,
    ),
    standard(
        "atanh",
        "The inverse hyperbolic tangent.",
        np.arctanh,
        ulps=5,
        derivative=lambda steps, x: steps.inverse(steps.add(1, -steps.square(x))),
        on_complex=complexes.analytic(np.arctanh),
        points=_inverse_points,
    ),
)
