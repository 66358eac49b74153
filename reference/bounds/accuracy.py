"""How far an elementwise function may be from its exact value. docs/tolerances-elementwise.md derives it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic, arithmetic_for
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, Expected, either_reading, signed_zeros
from opconform.reference.model.dialects import ACCURACY
from opconform.reference.model.dtypes import FORMATS, Array, convert

# The budgets, in ulps, of the functions from which others are built.
EXP, EXPM1, LOG, LOG1P, CIRCULAR, TANH, ERF, POW, FAST_DIVIDE = 6, 3, 4, 3, 4, 5, 16, 16, 2.5

_FAST_EXP = 1.173  # ulps for each unit of the power
_FAST_LOG = 6.1  # roundings of 1, which is 2^-21.4 in float32
_FAST_SINE = 8  # roundings of 1
_FAST_TANH = 2.0**-11
_EXPONENT = np.uint64(0x7FF << 52)


@dataclass(frozen=True)
class Accuracy:
    """What an op's allowance may depend on. An error is absolute, unless its name says otherwise."""

    context: Context
    dtype: str  # of the operands, or of each of their parts
    exact: Array

    @functools.cached_property
    def arithmetic(self) -> Arithmetic:
        return self.context.arithmetic(self.dtype)

    @property
    def unit(self) -> float:
        """The relative error of one rounding. One ulp is at most two of these."""
        return self.arithmetic.unit

    @property
    def fast(self) -> bool:
        return self.context.dialect[ACCURACY] == "fast"

    @functools.cached_property
    def size(self) -> Array:
        return np.abs(self.exact)

    def roundings(self, count: Any) -> Array:
        return np.asarray(self.size * (count * self.unit))

    def exp_roundings(self, power: Array) -> Any:
        """Those of exp beyond its ulps. The fast form is exp2 of a rounded product."""
        return 2 * _FAST_EXP * np.abs(power) if self.fast else 0

    @property
    def division_roundings(self) -> float:
        return 2 * FAST_DIVIDE if self.fast else 1

    def log_error(self, x: Array) -> Any:
        """Between 1/2 and 2, the error of the fast logarithm does not shrink with its result."""
        return ((x >= 0.5) & (x <= 2)) * (_FAST_LOG * self.unit) if self.fast else 0

    def sine_error(self, x: Array) -> Any:
        """The fast sine and cosine have an absolute error, and round x / 2pi before they reduce it."""
        return np.minimum((_FAST_SINE + 2 * np.abs(x)) * self.unit, 2) if self.fast else 0

    @property
    def tanh_roundings(self) -> float:
        """Those beyond its ulps. No GPU has a fast form in float64."""
        return _FAST_TANH / self.unit if self.dtype != "float64" and self.fast else 0

    def complement_error(self, tail: Array, roundings: Any) -> Array:
        """That of `tail`, computed as 1 less a function that tends to 1 and errs by so many roundings.

        Far beyond the point at which that function rounds to 1, it must be 1.
        """
        return np.where(tail > self.unit**2, roundings * self.unit, tail)

    def underflow(self, factor: Any = 1) -> Array:
        """All of the result may be lost where it is `factor` times a value below the normal range."""
        return np.where(self.size < factor * (1.001 * self.arithmetic.smallest_normal), self.size, 0)

    def argument_roundings(self, number: float) -> float:
        """What a number among the arguments loses if it is rounded to the operands' dtype."""
        held = float(convert(np.array(number, np.float64), self.dtype))
        return 0 if held == number else max(abs(held / number - 1) / self.unit, 1)


def approximate(accuracy: Accuracy, ulps: float, error: Any, pinned: Any, signed: bool) -> Enclosure:
    """The exact value, within so many `ulps` of the accumulator plus `error`; but exact where `pinned`.

    A sweep spends its time here, so each pass over the values counts.
    """
    exact, context = accuracy.exact, accuracy.context
    form = arithmetic_for(accuracy.dtype, narrow=context.narrow)
    bound = _binade(exact)
    least_normal = max(form.smallest_normal, FORMATS.get(context.stored, form).smallest_normal)
    small = bound <= least_normal if bound.min(initial=np.inf) <= least_normal else None
    np.clip(bound, form.smallest_normal, 2.0 ** (np.frexp(form.largest)[1] - 1.0), out=bound)
    bound *= (ulps + 2 * (not form.work_is_wider)) * 2.0 ** (1 - form.precision)
    if np.ndim(error) or error:
        error = np.fmin(np.fmax(error, 0), np.finfo(exact.dtype).max / 2)  # it is NaN or inf at some limits
        bound += error
    if pinned is not None:
        bound[pinned] = 0
    if small is None:
        return Enclosure(exact, exact - bound, np.add(exact, bound, out=bound))
    return _near_zero(accuracy, bound, error, small, signed)


def _binade(exact: Array) -> Array:
    """The power of two at or below each magnitude."""
    if exact.dtype.type is np.float64:
        return np.asarray((exact.view(np.uint64) & _EXPONENT).view(np.float64))
    return np.asarray(np.ldexp((exact != 0).astype(exact.dtype), np.frexp(exact)[1] - 1))


def _near_zero(accuracy: Accuracy, bound: Array, error: Any, small: Array, signed: bool) -> Enclosure:
    """Ulps neither carry a result across zero, nor lift one that is far below the subnormal numbers."""
    exact, size = accuracy.exact, accuracy.size
    form = arithmetic_for(accuracy.dtype, narrow=accuracy.context.narrow)
    np.copyto(bound, error, where=size < exact.dtype.type(form.underflow) / 256)
    if signed:
        np.copyto(bound, 0, where=size == 0)
    if accuracy.dtype != "float64" and accuracy.fast:
        bound += accuracy.underflow()
    low, high = exact - bound, exact + bound
    keeps_sign = small & ((error <= 2 * size) | (bound == 0)) if np.ndim(error) or error else small
    np.copyto(low, 0, where=keeps_sign & (exact > 0) & (low < 0))
    np.copyto(high, 0, where=keeps_sign & (exact < 0) & (high > 0))
    found = Enclosure(exact, low, high)
    return signed_zeros(found, keeps_sign) if signed else found


def beside(exact: Array, nearest: Array) -> Array:
    """A long double that rounds to `nearest`. It has too few bits to spare, and may have ended on a tie."""
    return np.where(exact.astype(nearest.dtype) == nearest, exact, np.nextafter(exact, nearest))


def either(first: Enclosure, second: Enclosure) -> Enclosure:
    """What is valid if either of two readings of the operands, or of the definition, is."""
    dtype = {"f": "float64", "c": "complex128"}.get(first.exact.dtype.kind, "int64")
    both = either_reading(
        *[Expected(dtype, one.exact, one.low, one.high, one.also) for one in (first, second)]
    )
    return Enclosure(both.exact, both.low, both.high, both.also)
