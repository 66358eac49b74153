"""Error propagation through formulas of several steps, each value as a centre and a radius.

docs/tolerances-nonlinear.md derives the rules here and those of the ops that use them.
"""

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_ANY, OPEN, Enclosure
from opconform.reference.model.dtypes import FORMATS, Array

# The relative error of an approximate operation, in roundings. One ulp is at most two.
FUNCTION = 8  # exp, log, sqrt and rsqrt: 4 ulps
DIVISION = 5  # a reciprocal of 2 ulps, then a multiplication

NOT_FINITE = np.uint8(ALSO_ANY)


@dataclass(frozen=True)
class Ball:
    """An exact value, and how far from it a computed one can be. The radius is infinite after overflow."""

    centre: Array
    radius: Any = 0.0

    @staticmethod
    def spanning(exact: Array, low: Array, high: Array) -> "Ball":
        return Ball(exact, np.maximum(exact - low, high - exact))

    @functools.cached_property
    def reach(self) -> Array:
        """The largest magnitude that the computed value can have."""
        return np.asarray(np.abs(self.centre) + self.radius)

    def __neg__(self) -> "Ball":
        return Ball(-self.centre, self.radius)

    def bounded(self, lost: Any = False, undefined: Any = False, otherwise: int = ALSO_ANY) -> Enclosure:
        """Any answer will do where the radius is not finite, and where either mask is set.

        `lost` is an allowance: a step may leave the range, or cancel to zero. `undefined` is not.
        Elsewhere a centre that is not finite also admits `otherwise`, by default NaN and both
        infinities: which of them a formula gives on such data depends on how it is bracketed.
        """
        centre, radius, anything = self.centre, self.radius, lost | undefined
        low, high = centre - radius, centre + radius
        if np.isfinite(high).all() and not np.any(anything):
            return Enclosure(centre, low, high)
        finite = np.isfinite(centre)
        free = anything | (finite & ~np.isfinite(radius))
        low = np.where(free, -np.inf, np.where(finite, low, centre))
        high = np.where(free, np.inf, np.where(finite, high, centre))
        also = free * NOT_FINITE | ~finite * np.uint8(otherwise | OPEN) | undefined * np.uint8(OPEN)
        return Enclosure(centre, low, high, also)


@dataclass(frozen=True)
class Steps:
    """Arithmetic on balls. Sums accumulate in `wide`; any other step may round to `stored`."""

    wide: Arithmetic
    stored: Arithmetic

    @staticmethod
    def backward(context: Context) -> "Steps":
        """A backward pass may be a chain of tensor operations, each of which rounds to the dtype."""
        dtypes = [context.call.x.dtype, context.result.dtype, context.stored]
        dtype = min(dtypes, key=lambda name: FORMATS[name].precision)
        stored = context.storage(dtype)
        if dtypes[0] == "bfloat16" and "float16" in dtypes:  # the steps behind the cast have float16's range
            stored = replace(context.storage("float16"), precision=stored.precision, unit=stored.unit)
        return Steps(context.arithmetic(dtype), stored)

    def exact(self, values: Array) -> Ball:
        return Ball(self.wide.widen(values))

    def store(self, ball: Ball) -> Ball:
        return self._rounded(ball.centre, ball.reach, ball.radius, 1)

    def add(self, *terms: Ball) -> Ball:
        """A sum of a few terms, in any order."""
        centre, reach, radius = (
            functools.reduce(operator.add, [getattr(term, part) for term in terms])
            for part in ("centre", "reach", "radius")
        )
        return self._rounded(centre, reach, radius, len(terms) - 1)

    def multiply(self, *factors: Ball) -> Ball:
        """A product in any order, where a factor may be applied by dividing by its reciprocal."""
        reaches = [factor.reach for factor in factors]
        centre = functools.reduce(operator.mul, [factor.centre for factor in factors])
        reach = functools.reduce(operator.mul, reaches)
        # No partial product exceeds this, and nor does what multiplies the error of one that underflows.
        ceiling = functools.reduce(operator.mul, [np.maximum(one, 1) for one in reaches])
        growth = 1 + self.stored.growth(len(factors) - 1) + self.wide.growth(DIVISION)
        underflow = (reach != 0) * ceiling * (len(factors) * self.stored.underflow)
        radius = reach * growth - np.abs(centre) + underflow
        return Ball(centre, np.where(ceiling > self.stored.largest / growth, np.inf, radius))

    def scale(self, ball: Ball, statistic: Ball) -> Ball:
        """A product with a statistic of the row, which has the accumulator's range even if it is rounded."""
        wide = replace(self.wide, unit=self.stored.unit)
        return self.store(Steps(self.wide, wide).multiply(ball, statistic))

    def total(self, terms: Ball | Iterable[Ball], axis: int = -1, divisor: int = 1) -> Ball:
        """The sum along an axis, which is kept, or with `divisor` a mean. The terms may come in parts."""

        def sums(part: Ball) -> list[Array]:
            radius = np.broadcast_to(part.radius, part.reach.shape)
            addends = (part.centre, radius, part.reach, part.reach != 0)
            return [np.add.reduce(one, axis, keepdims=True) for one in addends]

        centre, radius, magnitude, count = functools.reduce(
            lambda before, more: list(map(np.add, before, more)),
            map(sums, [terms] if isinstance(terms, Ball) else terms),
        )
        roundings = count - 1 + (divisor > 1) * (DIVISION + 1)
        radius = radius + self.wide.growth(roundings) * magnitude + roundings * divisor * self.wide.underflow
        radius = np.where(magnitude + radius > self.wide.largest, np.inf, np.maximum(radius, 0))
        return Ball(centre / divisor, radius / divisor)

    def exp(self, power: Ball) -> Ball:
        """It may be exp2 of a rounded product, and may flush a subnormal result in any dialect."""
        centre, live = np.exp(power.centre), power.centre != -np.inf
        slack = power.radius + self.wide.growth(2) * np.abs(power.centre)
        high = np.exp(np.where(live, power.centre + slack, -np.inf)) * (1 + self.wide.growth(FUNCTION))
        return self.store(Ball(centre, high - centre + live * self.wide.smallest_normal))

    def through_peak(self, gradient: Ball, values: Array, mass: Array) -> Ball:
        """Differentiating a shift or a scale by each row's maximum sends it terms that cancel only if exact.

        Their sizes add up to at most twice `mass`.
        """
        residue = 2 * self.wide.growth(values.shape[1] + FUNCTION + DIVISION) * mass
        peaks = values == values.max(-1, keepdims=True, initial=-np.inf)
        return Ball(gradient.centre, gradient.radius + np.where(peaks, residue, 0))

    def _rounded(self, centre: Array, reach: Array, radius: Any, roundings: int) -> Ball:
        radius = radius + self.stored.growth(roundings) * reach + (reach != 0) * self.stored.underflow
        return Ball(centre, np.where(reach > self.stored.largest, np.inf, radius))
