"""lgamma, digamma and trigamma, which NumPy lacks.

A long double argument gets nearly all 64 bits. A float64 stands for a float32, and gets about 36.
"""

import decimal
import functools
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from opconform.reference.model.dtypes import Array
from opconform.reference.ops.pointwise.declaring import PI, like
from opconform.reference.ops.pointwise.series import is_long, piecewise, polynomial

_ASYMPTOTIC = 12  # from here on, ten terms of Stirling's series give 64 bits
_LAST_POLISHED = -64  # no float below this lies near enough to a zero of lgamma to need it
_DIGITS = decimal.Context(prec=50)
_EULER = np.longdouble("0.57721566490153286060651209")
_LOG_ROOT_TWO_PI = Decimal("0.91893853320467274178032973640561763986139747363778")


@functools.cache
def _bernoulli() -> dict[int, Fraction]:
    """Those of the even orders from 2 to 24."""
    numbers = [Fraction(1)]
    for n in range(1, 25):
        numbers.append(-sum([math.comb(n + 1, k) * numbers[k] for k in range(n)], Fraction(0)) / (n + 1))
    return {n: numbers[n] for n in range(2, 25, 2)}


@functools.cache
def _stirling(derivative: int, long: bool) -> list[np.longdouble]:
    """The coefficients, in 1 / x^2, of the series that ends lgamma or one of its derivatives."""
    exact = [one / (n * (n - 1), n, 1)[derivative] for n, one in _bernoulli().items()]
    return [np.longdouble(one.numerator) / one.denominator for one in exact[: 10 if long else 5]]


@functools.cache
def _around_two(long: bool) -> list[np.longdouble]:
    """Of lgamma(2 + z) / z, which are (zeta(k) - 1) / k with alternating signs."""

    def zeta_less_one(k: int, cut: int = 16) -> np.longdouble:
        """By the Euler-Maclaurin formula."""
        total = sum(
            [Fraction(1, n**k) for n in range(2, cut)], Fraction(2 * cut + k - 1, 2 * (k - 1) * cut**k)
        )
        for n, one in _bernoulli().items():
            total += one * math.comb(k + n - 2, n - 1) / (n * cut ** (k + n - 1))
        return np.longdouble(str(_DIGITS.divide(total.numerator, total.denominator)))

    return [1 - _EULER, *[(-1) ** k * zeta_less_one(k) / k for k in range(2, 33 if long else 19)]]


def _series(derivative: int, x: Array) -> Array:
    return polynomial(_stirling(derivative, is_long(x)), 1 / (x * x))


def _lgamma_of_large(x: Array) -> Array:
    constant = like(x, np.log(2 * PI) / 2 - 0.5)
    return np.asarray((x - 0.5) * (np.log(x) - 1) + constant + _series(0, x) / x)


def _lgamma_of_small(x: Array) -> Array:
    """From the series around 2 and the recurrence. Nothing cancels at the zeros, 1 and 2."""
    whole = np.rint(x)
    z = x - whole
    total, product = z * polynomial(_around_two(is_long(x)), z) + 0.0, np.ones_like(x)
    for factor in range(2, int(whole.max(initial=0))):
        product *= np.where(whole > factor, z + factor, 1)
    total += np.log(np.where(whole == 0, 1 / np.abs(z), product))
    return np.asarray(total - np.where(whole <= 1, np.log1p(z), 0))


def _turns(x: Array) -> Array:
    """pi times the distance from the nearest whole number."""
    return np.asarray(like(x, PI) * (x - np.rint(x)))


def reflection_terms(x: Array) -> tuple[Array, Array]:
    """For a negative x, lgamma(x) is the first less the second."""
    return np.log(like(x, PI) / np.abs(x * np.sin(_turns(x)))), lgamma(-x)


def lgamma(x: Array) -> Array:
    def reflected(part: Array) -> Array:
        first, second = reflection_terms(part)
        return _polished(part, first - second, 1 + np.abs(second), _lgamma_in_decimal)

    return piecewise(
        x,
        (x >= _ASYMPTOTIC, _lgamma_of_large),
        (
            np.abs(x) < 2.0 ** (-66 if is_long(x) else -18),
            lambda part: -np.log(np.abs(part)) - like(x, _EULER) * part,
        ),
        (x > -0.5, _lgamma_of_small),
        (x == np.floor(x), lambda poles: np.full_like(poles, np.inf)),
        (x < 0, reflected),
    )


def _shifted(x: Array, term: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Positive values raised by whole steps into the asymptotic range, and the sum of `term` on the way."""
    count = max(math.ceil(_ASYMPTOTIC - x.min(initial=_ASYMPTOTIC)), 0)
    total = np.zeros_like(x)
    for step in reversed(range(count)):
        total += term(x + step)
    return x + count, total


def _digamma_of_positive(x: Array) -> Array:
    far, passed = _shifted(x, np.reciprocal)
    return np.asarray(np.log(far) - (0.5 + _series(1, far) / far) / far - passed)


def cotangent_term(x: Array) -> Array:
    """For a negative x, digamma(x) is digamma(1 - x) less this."""
    return np.asarray(like(x, PI) / np.tan(_turns(x)))


def digamma(x: Array) -> Array:
    def reflected(part: Array) -> Array:
        first = _digamma_of_positive(1 - part)
        return _polished(part, first - cotangent_term(part), 4 + np.abs(first), _digamma_in_decimal)

    return piecewise(
        x,
        (np.abs(x) < 2.0 ** (-33 if is_long(x) else -18), lambda part: -1 / part - like(x, _EULER)),
        (x > 0, lambda part: _polished(part, _digamma_of_positive(part), 4, _digamma_in_decimal)),
        (x > np.floor(x), reflected),
    )


def trigamma(x: Array) -> Array:
    def positive(part: Array) -> Array:
        far, passed = _shifted(part, lambda one: 1 / (one * one))
        return np.asarray((1 + (0.5 + _series(2, far) / far) / far) / far + passed)

    def reflected(part: Array) -> Array:
        return np.asarray((like(x, PI) / np.sin(_turns(part))) ** 2 - positive(1 - part))

    return piecewise(x, (x > 0, positive), (x > np.floor(x), reflected))


def _polished(x: Array, values: Array, terms: Any, again: Callable[[Decimal], Decimal]) -> Array:
    """Near a zero, terms of this size have cancelled. Those few elements are computed again in decimal."""
    near = (np.abs(values) < terms * 2.0 ** (-6 if is_long(x) else -14)) & (x > _LAST_POLISHED)
    if near.any():
        with decimal.localcontext(_DIGITS):
            values[near] = [values.dtype.type(str(again(Decimal(float(one))))) for one in x[near]]
    return values


def _steps_to_asymptotic(x: Decimal) -> tuple[list[Decimal], Decimal]:
    count = math.ceil(40 - x)
    return [x + step for step in range(count)], x + count


def _lgamma_in_decimal(x: Decimal) -> Decimal:
    passed, far = _steps_to_asymptotic(x)
    series = sum(
        [b.numerator / (b.denominator * n * (n - 1) * far ** (n - 1)) for n, b in _bernoulli().items()]
    )
    return (
        (far - Decimal("0.5")) * far.ln()
        - far
        + _LOG_ROOT_TWO_PI
        + series
        - abs(math.prod(passed, start=Decimal(1))).ln()
    )


def _digamma_in_decimal(x: Decimal) -> Decimal:
    passed, far = _steps_to_asymptotic(x)
    series = sum([b.numerator / (b.denominator * n * far**n) for n, b in _bernoulli().items()])
    return far.ln() - 1 / (2 * far) - series - sum([1 / one for one in passed])
