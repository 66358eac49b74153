"""The derivatives of elementwise functions, and the gradients that follow from them."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.reference.bounds.accuracy import Accuracy
from opconform.reference.bounds.balls import FUNCTION, Steps, Value
from opconform.reference.bounds.intervals import OPEN, Enclosure, ball, flagged, unconstrained
from opconform.reference.model.dtypes import Array

# An enclosure, or a tuple of factors. A plain array or number is a slope such as 0 or -1, which only
# chooses, and so needs no rounding. Where a slope is NaN, the gradient is not judged.
Smooth = Value | tuple[Value, ...]

_OTHER_FORMULA = 2  # roundings to the dtype, which another bracketing or a rounded constant may add


@dataclass(frozen=True)
class Kink:
    """A slope that jumps where `at` is set. There, any value between its two `sides` is valid too."""

    slope: Smooth
    at: Array
    sides: tuple[Smooth, Smooth]


Slope = Smooth | Kink


@dataclass(frozen=True)
class Slopes(Steps):
    """The steps of a derivative, which may use the op's own result."""

    accuracy: Accuracy
    enclosed: Enclosure  # the op's result before it is rounded

    @functools.cached_property
    def result(self) -> Enclosure:
        """As the forward pass saved it."""
        return self.store(ball(self.enclosed.exact, self.enclosed.radius))

    def square(self, value: Value) -> Enclosure:
        return self.multiply(value, value)

    def inverse(self, value: Value) -> Enclosure:
        """1 / value, which is 0 if the value overflows."""
        value, found = self.read(value), self.divide(1, value)
        lost = ~np.isfinite(value.radius) & (np.abs(value.exact) > 1)
        return ball(found.exact, np.where(lost, np.abs(found.exact), found.radius))

    def inverse_root(self, value: Value) -> Enclosure:
        return self.inverse(self.apply(np.sqrt, value))

    def function(self, exact: Array, roundings: Any = FUNCTION, error: Any = 0) -> Enclosure:
        """An approximate function of exact operands."""
        return self.store(ball(exact, np.abs(exact) * (roundings * self.wide.unit) + error))

    def where(self, condition: Array, first: Value, second: Value) -> Enclosure:
        one, other = self.read(first), self.read(second)
        return ball(
            np.where(condition, one.exact, other.exact), np.where(condition, one.radius, other.radius)
        )

    def complement(self, exact: Array, other: Enclosure) -> Enclosure:
        """`exact`, computed as 1 - other. Far beyond the point at which `other` rounds to 1, it must be 1."""
        radius = self.add(1, -other).radius
        return ball(exact, np.where(exact > self.wide.unit**2, radius, exact))


def terms(steps: Slopes, upstream: Array, slope: Slope, operands: list[Array]) -> Enclosure:
    """The upstream times a slope, element by element."""
    if isinstance(slope, Kink):
        found = terms(steps, upstream, slope.slope, operands)
        if not slope.at.any():
            return found
        sides = [found, *[terms(steps, upstream, side, operands) for side in slope.sides]]

        def end(outermost: Callable[[Array, Array], Array], ends: list[Array]) -> Array:
            return np.where(slope.at, functools.reduce(outermost, ends), ends[0])

        low, high = end(np.fmin, [one.low for one in sides]), end(np.fmax, [one.high for one in sides])
        return flagged(Enclosure(found.exact, low, high, found.also), slope.at, OPEN)
    result = steps.enclosed.exact
    if not isinstance(slope, Enclosure | tuple):
        exact = upstream * slope
        return unconstrained(Enclosure(exact), ~np.isfinite(exact) | np.isnan(result))
    factors = [steps.read(one) for one in (slope if isinstance(slope, tuple) else (slope,))]
    product, whole = steps.multiply(upstream, *factors), [one.exact for one in factors]
    relative = steps.stored.growth(_OTHER_FORMULA) + steps.wide.growth(2 * FUNCTION)
    # A slope below the normal range may be the inverse of something that overflowed.
    faint = np.abs(functools.reduce(operator.mul, whole)) < steps.stored.smallest_normal
    largest = functools.reduce(np.maximum, map(np.abs, operands))
    undefined = np.isnan(product.exact) | np.isnan(result) | ~np.isfinite(largest) | ~np.isfinite(upstream)
    lost = np.abs(upstream) * largest > steps.stored.largest
    return product.widened(np.abs(product.exact) * (relative + faint)).allowing(lost, undefined)
