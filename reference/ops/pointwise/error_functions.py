"""erf, erfc and their relatives, which NumPy lacks.

A long double argument gets nearly all 64 bits. A float64 stands for a float32, and gets about 36.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from opconform.reference.model.dtypes import Array
from opconform.reference.ops.pointwise.declaring import PI, like
from opconform.reference.ops.pointwise.series import is_long, piecewise, polynomial

_SERIES_BELOW = 0.5
_ROOT_PI = np.sqrt(PI)


@functools.cache
def _taylor(long: bool) -> list[np.longdouble]:
    """Of erf(x) / x, in x^2."""
    return [2 / _ROOT_PI * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(14 if long else 8)]


def _near_zero(x: Array) -> Array:
    return np.asarray(x * polynomial(_taylor(is_long(x)), x * x))


def gaussian(x: Array, scale: float = 1) -> Array:
    """exp(-scale * x^2), for a power of two as the scale. The square is not rounded first."""
    if not is_long(x):
        return np.asarray(np.exp(-scale * x * x))
    x = np.clip(x, -200, 200)
    head = x.astype(np.float32).astype(x.dtype)
    return np.asarray(np.exp(-scale * head * head) * np.exp(-scale * (x - head) * (x + head)))


def _tail(x: Array, weight: Array) -> Array:
    """erfc(x) for x of at least 1/2, given exp(-x^2).

    It is the trapezoidal rule on erfc(x) = 2x/pi * exp(-x^2) * the integral of exp(-t^2) / (t^2 + x^2) over
    t > 0, less the residue of the pole. A step of h leaves a relative error of about exp(-(pi/h)^2).
    """
    step, count = (0.4375, 16) if is_long(x) else (0.625, 8)
    square = x * x
    total = 0.5 / square
    for n in range(count, 0, -1):
        node = like(x, n * step) ** 2
        total += np.exp(-node) / (square + node)
    pole = (x < np.pi / step) * 2 / np.expm1(like(x, 2 * PI / step) * x)
    return np.asarray(like(x, 2 * step / PI) * x * weight * total - pole)


def _upper(x: Array) -> Array:
    return _tail(x, gaussian(x))


def _by_size(
    x: Array, small: Callable[[Array], Array], large: Callable[[Array], Array], limit: float
) -> Array:
    """`large` is for magnitudes from 1/2 on. Beyond `limit` its value does not change."""
    size = np.abs(x)
    return piecewise(
        x,
        (size < _SERIES_BELOW, small),
        (size < limit, large),
        (size >= limit, lambda far: large(np.array([limit, -limit], x.dtype))[(far < 0) * 1]),
    )


def erf(x: Array) -> Array:
    return _by_size(x, _near_zero, lambda part: np.copysign(1 - _upper(np.abs(part)), part), 7)


def erfc(x: Array) -> Array:
    def large(part: Array) -> Array:
        tail = _upper(np.abs(part))
        return np.where(part > 0, tail, 2 - tail)

    return _by_size(x, lambda part: 1 - _near_zero(part), large, 120)


def normal(x: Array) -> Array:
    """The standard normal distribution function."""
    root = like(x, np.sqrt(np.longdouble(0.5)))

    def large(part: Array) -> Array:
        tail = _tail(np.abs(part) * root, gaussian(part, 0.5)) / 2
        return np.where(part < 0, tail, 1 - tail)

    size = np.abs(x)
    return piecewise(
        x,
        (size * root < _SERIES_BELOW, lambda part: (1 + _near_zero(part * root)) / 2),
        (size < 160, large),
        (size >= 160, lambda far: far > 0),
    )


def erfinv(x: Array) -> Array:
    def tiny(part: Array) -> Array:
        first = part * like(x, _ROOT_PI / 2)
        return np.asarray(first + first**2 * first / 3)

    size = np.abs(x)
    return piecewise(
        x,
        (size < (2.0**-17 if is_long(x) else 2.0**-10), tiny),
        (size < 1, lambda part: np.copysign(_inverted(np.abs(part)), part)),
        (size == 1, lambda part: part * np.inf),
    )


def _inverted(x: Array) -> Array:
    """Halley's method, from Winitzki's approximation, which is good to 2e-3."""
    log = -np.log1p(-x) - np.log1p(x)
    half = 2 / (np.pi * 0.147) - log / 2
    y = np.sqrt(log / 0.147 / (np.sqrt(half * half + log / 0.147) + half))
    for _ in range(3 if is_long(x) else 2):
        # Near 1, the residual keeps its digits only as a difference of complements.
        residual = np.where(y < _SERIES_BELOW, _near_zero(y) - x, (1 - x) - _upper(y))
        newton = residual * like(x, _ROOT_PI / 2) * np.exp(y * y)
        y = y - newton / (1 + y * newton)
    return np.asarray(y)
