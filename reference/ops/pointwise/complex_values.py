"""The elementwise functions on complex numbers. Each part may err in proportion to the result's modulus.

NumPy's long double functions are C's, whose special values and branch cuts the array API standard adopts.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opconform.reference.bounds.accuracy import Accuracy, approximate, beside, either
from opconform.reference.bounds.intervals import (
    Enclosure,
    around,
    around_modulus,
    ball,
    complex_of,
    joined,
    signed_zeros,
)
from opconform.reference.model.dtypes import Array

AccuracyOf = Callable[[Array], Accuracy]
Rule = Callable[..., Enclosure]  # gets an `AccuracyOf`, and the widened operands
Period = Literal["real", "imag", ""]  # the part of the argument in which a function is periodic

_ROUNDINGS = 32  # of the modulus: a product of two real functions, or a function of a few steps
_STAND_INS = (1, -1, 2, -2, 4, -4)  # their signs, sines and cosines have every combination


def _bound(accuracy: Accuracy, roundings: Any) -> Array:
    return np.asarray(accuracy.roundings(roundings) + 4 * accuracy.arithmetic.underflow)


def _box(exact: Array, bound: Array, lost: Any, undefined: Any) -> Enclosure:
    return joined(*[ball(part, bound).allowing(lost, undefined) for part in (exact.real, exact.imag)])


def by_parts(function: Callable[..., Array]) -> Rule:
    """Each part is the real function of the operands' parts, correctly rounded."""

    def rule(accuracy_of: AccuracyOf, *operands: Array) -> Enclosure:
        accuracy = accuracy_of(exact := function(*operands))
        nearest = function(*[one.astype(accuracy.context.result.dtype) for one in operands])
        found = Enclosure(complex_of(beside(exact.real, nearest.real), beside(exact.imag, nearest.imag)))
        # A real operand has no imaginary part, which differs from one of +0 in the sign of a sum.
        mixed = any(one.values.dtype.kind != "c" for one in accuracy.context.call.inputs.values())
        return found if mixed else signed_zeros(found)

    return rule


def algebraic(function: Callable[..., Array], roundings: float, divides: bool = False) -> Rule:
    """A product or a quotient. The standard leaves its result open where an operand is not finite."""

    def rule(accuracy_of: AccuracyOf, *operands: Array) -> Enclosure:
        accuracy = accuracy_of(exact := function(*operands))
        form, sizes = accuracy.arithmetic, np.abs(operands)
        # Partial products reach the result's modulus. Smith's division adds an operand's parts, and inverts.
        lost, bound = accuracy.size > form.largest / 2, _bound(accuracy, roundings)
        if divides:
            lost |= (sizes > form.largest / 8).any(0) | (sizes[-1] < form.smallest_normal)
            bound = bound + 2 * form.underflow / sizes[-1]
        all_nan = (np.isnan(np.real(operands)) & np.isnan(np.imag(operands))).all(0)
        special = ~np.isfinite(operands).all(0)
        found = _box(exact, bound, lost & ~special, special)
        return _where(
            all_nan, Enclosure(exact), _where(special | np.isfinite(exact), found, around_modulus(exact, 0))
        )

    return rule


def _where(condition: Array, first: Enclosure, second: Enclosure) -> Enclosure:
    ends = [
        np.where(condition, getattr(first, name), getattr(second, name)) for name in ("exact", "low", "high")
    ]
    flags = [np.uint16(0) if one.also is None else one.also for one in (first, second)]
    return Enclosure(ends[0], ends[1], ends[2], np.where(condition, *flags))


def analytic(function: Callable[[Array], Array], period: Period = "", roundings_of_one: float = 0) -> Rule:
    """A function whose special values the standard states, part by part."""

    def rule(accuracy_of: AccuracyOf, z: Array) -> Enclosure:
        accuracy = accuracy_of(exact := function(z))
        bound = _bound(accuracy, _ROUNDINGS) + roundings_of_one * accuracy.unit
        found = joined(around(exact.real, bound), around(exact.imag, bound))
        special = ~np.isfinite(z) | ~np.isfinite(exact) | (z == 0)
        if not special.any():
            return found
        return _where(special, _special_values(function, z, accuracy, period), found)

    return rule


def _special_values(
    function: Callable[[Array], Array], z: Array, accuracy: Accuracy, period: Period
) -> Enclosure:
    """A part's sign is open if it depends on a part of `z` that is NaN, or is an infinite angle."""
    given = {"real": z.real, "imag": z.imag}
    indefinite = [np.isnan(one) | (np.isinf(one) & (name == period)) for name, one in given.items()]
    tried = [
        function(
            complex_of(
                *[np.where(mask, value, one) for mask, one in zip(indefinite, given.values(), strict=True)]
            )
        )
        for value in _STAND_INS
    ]
    # Where an angle meets an infinity, C and the standard differ on the sign of a zero.
    fades = (given[period] != 0) & np.isinf(z) if period else np.zeros(z.shape, bool)
    parts = []
    for part in (np.real, np.imag):
        exact, signs = part(accuracy.exact), np.signbit([part(one) for one in tried])
        found = around(
            exact, np.where(exact == np.rint(exact), 0, _ROUNDINGS * accuracy.unit * np.abs(exact))
        )
        is_open = (signs != np.signbit(exact)).any(0)
        mirrored = Enclosure(
            np.where(is_open, -exact, exact),
            *np.where(is_open, [-found.high, -found.low], [found.low, found.high]),
        )
        parts.append(signed_zeros(either(found, mirrored), ~is_open & ~fades))
    return joined(*parts)


def logarithm(base: np.longdouble | int) -> Rule:
    """log(abs(z)) keeps the absolute error of a modulus near 1."""

    def function(z: Array) -> Array:
        natural, divisor = np.log(z), z.real.dtype.type(base)
        return complex_of(natural.real / divisor, natural.imag / divisor)

    return analytic(function, roundings_of_one=4)


def _expm1(z: Array) -> Array:
    x, y, grown = z.real, z.imag, np.exp(z)
    near = np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2
    return complex_of(np.where(np.abs(x) < 1, near + 0.0, grown.real - 1), grown.imag)


def _log1p(z: Array) -> Array:
    x, y = z.real, z.imag
    far = np.log(complex_of(1 + x, y))
    return complex_of(np.where(np.abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, far.real), far.imag)


def _unsigned_at_zero(rule: Rule) -> Rule:
    """The standard gives no sign to the real part of the result at a zero."""

    def changed(accuracy_of: AccuracyOf, z: Array) -> Enclosure:
        found = rule(accuracy_of, z)
        return _where(z == 0, Enclosure(found.exact), found)

    return changed


expm1, log1p = _unsigned_at_zero(analytic(_expm1, "imag")), _unsigned_at_zero(analytic(_log1p))


def power(accuracy_of: AccuracyOf, x: Array, y: Array) -> Enclosure:
    """exp(y * log(x)), whose power errs by some roundings of its own modulus. Special cases are left open."""
    exponent = y * np.log(x)
    accuracy = accuracy_of(exact := np.where((x == 0) & (y.real > 0) & (y.imag == 0), 0, np.exp(exponent)))
    moved = np.where(x == 0, 0, 16 * np.abs(exponent) + 4 * np.abs(y)) * accuracy.unit
    bound = _bound(accuracy, _ROUNDINGS + np.expm1(moved) / accuracy.unit)
    undefined = ~np.isfinite(x) | ~np.isfinite(y) | ~np.isfinite(exact) | (moved > 1)
    return _box(exact, bound, accuracy.size > accuracy.arithmetic.largest / 2, undefined)


def modulus(accuracy_of: AccuracyOf, z: Array) -> Enclosure:
    accuracy = accuracy_of(np.hypot(z.real, z.imag))
    return approximate(accuracy, 4, 0, (z.real == 0) | (z.imag == 0), signed=True)


def direction(accuracy_of: AccuracyOf, z: Array) -> Enclosure:
    """z / abs(z). At an infinity that is a complex division, whose result the standard leaves open."""
    size = np.where(z == 0, 1, np.abs(z))
    accuracy = accuracy_of(exact := complex_of(z.real / size, z.imag / size))
    form = accuracy.arithmetic
    bound = accuracy.roundings(12 + form.underflow / (size * accuracy.unit))
    found = _box(exact, bound, (size > form.largest) | (size < form.smallest_normal), np.isinf(z))
    return _where(np.isnan(z), Enclosure(np.full_like(exact, complex(np.nan, np.nan))), found)
