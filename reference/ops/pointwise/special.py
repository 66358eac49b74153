"""The error functions and the gamma functions."""

import math

import numpy as np

from opconform.reference.bounds.accuracy import ERF, Accuracy
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.slopes import Slope, Slopes
from opconform.reference.model.dtypes import Array, FloatFormat
from opconform.reference.ops.pointwise import error_functions, gamma_functions
from opconform.reference.ops.pointwise.declaring import PI, both_signs, like, standard, unsigned
from opconform.reference.ops.pointwise.series import piecewise

_GAMMA = 16  # ulps of the result, and roundings of each term that may cancel
_SHIFTED_TERMS = 4  # the size of the terms, where the recurrence carries a small x into the asymptotic range


def _bell(steps: Slopes, x: Array, sign: int = 1) -> Slope:
    """The slope of erf. A square that overflows still gives 0."""
    return like(x, sign * 2 / np.sqrt(PI)), steps.exp(-steps.square(np.clip(x, -30, 30)))


def _erf_points(form: FloatFormat) -> tuple[float, ...]:
    """Where methods change, where erf rounds to 1, and where erfc leaves the normal range and vanishes."""
    ends = [math.sqrt(-math.log(one)) for one in (form.unit, form.smallest_normal, form.smallest_subnormal)]
    return 1e-10, 1e-3, 0.47, 0.84375, 1.25, 2, *both_signs(4, ends[0]), ends[1] - 0.15, ends[2] - 0.1


def _erfinv_error(accuracy: Accuracy, x: Array) -> Array:
    """A method that solves erf(y) = x, or starts from 1 - x^2, is right for an x two roundings away."""
    return np.asarray(np.abs(x) * (math.sqrt(math.pi) * accuracy.unit) * np.exp(accuracy.exact**2))


def _lgamma_error(accuracy: Accuracy, x: Array) -> Array:
    """Lanczos's and Stirling's formulas add terms that cancel at 1 and 2; so does the reflection formula."""

    def reflected(part: Array) -> Array:
        first, second = gamma_functions.reflection_terms(part)
        return np.asarray(_SHIFTED_TERMS + np.abs(first) + np.abs(second))

    terms = piecewise(
        x, (x > -0.5, lambda part: np.full_like(part, _SHIFTED_TERMS)), (x > np.floor(x), reflected)
    )
    return np.asarray(terms * (_GAMMA * accuracy.unit))


def _digamma_error(accuracy: Accuracy, x: Array) -> Array:
    """The recurrence cancels against a logarithm at 1.46, and the cotangent against another one."""

    def reflected(part: Array) -> Array:
        return np.asarray(_SHIFTED_TERMS + np.log1p(-part) + np.abs(gamma_functions.cotangent_term(part)))

    terms = piecewise(
        x, (x > -0.5, lambda part: np.full_like(part, _SHIFTED_TERMS)), (x > np.floor(x), reflected)
    )
    return np.asarray(terms * (_GAMMA * accuracy.unit))


def _lgamma_slope(steps: Slopes, x: Array) -> Enclosure:
    exact = np.where(x == 0, np.nan, gamma_functions.digamma(x))
    return steps.function(exact, 2 * _GAMMA, _digamma_error(steps.accuracy, x))


OPS = (
    standard(
        "erf",
        "The error function.",
        error_functions.erf,
        ulps=ERF,
        derivative=_bell,
        points=_erf_points,
    ),
    standard(
        "erfc",
        "1 - erf(x), with all its digits in the tail.",
        error_functions.erfc,
        ulps=ERF,
        # The factor exp(-x^2) has the error of a rounded square, which only the fast form may keep.
        error=lambda accuracy, x: (
            accuracy.fast and accuracy.roundings(2 * accuracy.exp_roundings(x * x * (x > 0)))
        ),
        derivative=lambda steps, x: _bell(steps, x, -1),
        points=_erf_points,
    ),
    standard(
        "erfinv",
        "The inverse of erf.",
        error_functions.erfinv,
        ulps=8,
        error=_erfinv_error,
        derivative=lambda steps, x: (like(x, np.sqrt(PI) / 2), steps.exp(steps.square(steps.result))),
        points=(1e-10, 0.5, 0.7, -0.7, 0.9, 0.9966, 0.9999, -0.999999),
    ),
    standard(
        "lgamma",
        "The logarithm of the absolute value of the gamma function.",
        gamma_functions.lgamma,
        ulps=_GAMMA,
        error=_lgamma_error,
        derivative=_lgamma_slope,
        points=lambda form: (
            *(0.5, 1.4616321449683622, 2, 3, 8, 171.7, -0.5, -2, -2.4570247382208006, -10.001, -100.5),
            form.largest / (math.log(form.largest) - 5),
        ),
        logarithmic=True,
    ),
    unsigned(
        "digamma",
        "The derivative of lgamma.",
        gamma_functions.digamma,
        ulps=_GAMMA,
        error=_digamma_error,
        derivative=lambda steps, x: steps.function(gamma_functions.trigamma(x), 4 * _GAMMA),
        points=(1e-6, 0.5, 1.4616321449683622, 2, 6, 10, -0.5, -0.5040830082644554, -2, -10.001, -100.999),
        logarithmic=True,
    ),
)
