"""The steps of a formula. Each takes enclosures, and gives one that holds its own error and theirs.

The rules are those of ball arithmetic, and docs/tolerances-nonlinear.md derives them.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.bounds.accumulating import Sum, open_sum
from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.dot_products import raised_products
from opconform.reference.bounds.intervals import Enclosure, ball
from opconform.reference.model.axes import to_rows
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FORMATS, Array, dtype_name

# The relative error of an approximate operation, in roundings. One ulp is at most two.
FUNCTION = 8  # exp, log, sqrt and rsqrt: 4 ulps
DIVISION = 5  # a reciprocal of 2 ulps, then a multiplication
_LOG_NEAR_ONE = 5  # an absolute error

Value = Enclosure | Array | float  # an array or a number is exact


class _Totals(NamedTuple):
    """All that the enclosure of a sum of enclosures depends on. Each is a total over the terms."""

    exact: Array
    radius: Any
    magnitude: Array
    nonzero: Array  # the count of the terms that may not be zero
    lost: Any = 0
    undefined: Any = 0

    @staticmethod
    def of(terms: Enclosure, axis: int | tuple[int, ...]) -> "_Totals":
        addends = (
            terms.exact,
            np.broadcast_to(terms.radius, terms.reach.shape),
            terms.reach,
            terms.reach != 0,
        )
        return _Totals(*[np.add.reduce(one, axis, keepdims=True) for one in addends])

    def plus(self, other: "_Totals") -> "_Totals":
        return _Totals._make(map(operator.add, self, other))


@dataclass(frozen=True)
class Steps:
    """Arithmetic on enclosures. Sums accumulate in `wide`; any other step may round to `stored`."""

    wide: Arithmetic
    stored: Arithmetic

    @staticmethod
    def forward(context: Context) -> "Steps":
        """A fused kernel holds every step in its accumulator's dtype."""
        arithmetic = context.arithmetic()
        return Steps(arithmetic, arithmetic)

    @staticmethod
    def backward(context: Context) -> "Steps":
        """A backward pass may be a chain of tensor operations, each of which rounds to the dtype."""
        dtypes = [context.call.typical.dtype, context.result.dtype, context.stored]
        dtypes = [name for name in dtypes if name in FORMATS]
        dtype = min(dtypes, key=lambda name: FORMATS[name].precision)
        stored = context.storage(dtype)
        if dtypes[0] == "bfloat16" and "float16" in dtypes:  # the steps behind the cast have float16's range
            stored = replace(context.storage("float16"), precision=stored.precision, unit=stored.unit)
        return Steps(context.arithmetic(dtype), stored)

    def read(self, value: Value) -> Enclosure:
        """As an enclosure in the reference's own precision."""
        if not isinstance(value, Enclosure):
            return Enclosure(np.asarray(value, self.wide.work))
        wide = value.exact.dtype.type in (self.wide.work, np.longdouble)
        return value if wide else value.map(self.wide.widen)

    def store(self, value: Value) -> Enclosure:
        value = self.read(value)
        return self._rounded(value.exact, value.reach, value.radius, 1)

    def add(self, *terms: Value) -> Enclosure:
        """A sum of a few terms, in any order."""
        first, *others = map(self.read, terms)
        exact, reach, radius = first.exact, first.reach, first.radius
        for term in others:
            exact, reach, radius = exact + term.exact, reach + term.reach, radius + term.radius
        return self._rounded(exact, reach, radius, len(others))

    def multiply(self, *values: Value) -> Enclosure:
        """A product in any order, where a factor may be applied by dividing by its reciprocal."""
        factors = list(map(self.read, values))
        reaches = [factor.reach for factor in factors]
        exact = functools.reduce(operator.mul, [factor.exact for factor in factors])
        reach = functools.reduce(operator.mul, reaches)
        # No partial product exceeds this, and nor does what multiplies the error of one that underflows.
        ceiling = functools.reduce(operator.mul, [np.maximum(one, 1) for one in reaches])
        growth = 1 + self.stored.growth(len(factors) - 1) + self.wide.growth(DIVISION)
        underflow = (reach != 0) * ceiling * (len(factors) * self.stored.underflow)
        radius = reach * growth - np.abs(exact) + underflow
        return ball(exact, np.where(ceiling > self.stored.largest / growth, np.inf, radius))

    def divide(self, dividend: Value, divisor: Value) -> Enclosure:
        """It may be a product with a reciprocal that was stored, or flushed to zero."""
        divisor = self.read(divisor)
        size = np.abs(divisor.exact)
        radius = 1 / np.maximum(size - divisor.radius, 0) - 1 / size + self.wide.smallest_normal
        return self.multiply(dividend, self.store(ball(1 / divisor.exact, radius)))

    def scale(self, value: Value, statistic: Value) -> Enclosure:
        """A product with a statistic of the row, which has the accumulator's range even if it is rounded."""
        wide = replace(self.wide, unit=self.stored.unit)
        return self.store(Steps(self.wide, wide).multiply(value, statistic))

    def apply(
        self, function: Callable[[Array], Array], value: Value, roundings: float = FUNCTION
    ) -> Enclosure:
        """A monotonic function, whose approximation errs by so many roundings and may flush a subnormal."""
        value = self.read(value)
        exact = function(value.exact)
        moved = np.maximum(*[np.abs(function(value.exact + side * value.radius) - exact) for side in (-1, 1)])
        own = self.wide.growth(roundings) * (np.abs(exact) + moved) + self.wide.smallest_normal
        return self.store(ball(exact, moved + own))

    def log(self, value: Value) -> Enclosure:
        return self.apply(np.log, value).widened(self.wide.growth(_LOG_NEAR_ONE))

    def exp(self, power: Value) -> Enclosure:
        """It may be exp2 of a rounded product, and may flush a subnormal result in any dialect."""
        power = self.read(power)
        exact, live = np.exp(power.exact), power.exact != -np.inf
        slack = power.radius + self.wide.growth(2) * np.abs(power.exact)
        high = np.exp(np.where(live, power.exact + slack, -np.inf)) * (1 + self.wide.growth(FUNCTION))
        return self.store(ball(exact, high - exact + live * self.wide.smallest_normal))

    def total(self, terms: Value, axis: int | tuple[int, ...] = -1, divisor: int = 1) -> Enclosure:
        """The sum along some axes, which are kept, or with `divisor` a mean."""
        return self._total(_Totals.of(self.read(terms), axis), divisor)

    def dot(self, subscripts: str, first: Value, second: Value, plus: Value = 0) -> Sum:
        """Sums of products, as `np.einsum` writes them, in any order.

        `plus`, such as a bias, is one more term. Matrix units truncate where they add, so each term
        counts as two roundings. They align a subnormal factor as the smallest normal number.
        """
        left, right, last = map(self.read, (first, second, plus))
        large = left.exact.size * right.exact.size > 2**20  # for a small one, planning takes the longer
        product = functools.partial(np.einsum, subscripts, optimize=large)
        exact, magnitude = product(left.exact, right.exact), product(left.reach, right.reach)
        radius = np.maximum(magnitude - product(np.abs(left.exact), np.abs(right.exact)), 0)
        count = product(*[(one.reach != 0).astype(np.float64) for one in (left, right)])
        normals = self._smallest_normal(first), self._smallest_normal(second)
        raised = raised_products(product, (left.reach, right.reach), normals)
        radius = radius + 2 * self.wide.unit * (count + 1) * np.fmax(raised - magnitude, 0)
        totals = _Totals(exact, radius, magnitude, count).plus(
            _Totals(last.exact, last.radius, last.reach, last.reach != 0)
        )
        return Sum(totals, exact.shape, lambda sums: self._total(sums._replace(nonzero=2 * sums.nonzero + 1)))

    def summed_to(self, shape: Shape, terms: Value, lost: Any = False, undefined: Any = False) -> Sum:
        """The gradient of an input of `shape` that was broadcast: the sum of each element's terms.

        A sum is `lost` or `undefined`, as in `Enclosure.allowing`, if one of its terms is.
        """
        ndim = np.ndim(terms.exact if isinstance(terms, Enclosure) else terms)
        axes = tuple([axis for axis, size in enumerate((1,) * (ndim - len(shape)) + shape) if size == 1])
        if not isinstance(terms, Enclosure) and lost is undefined is False:
            return open_sum(to_rows(np.asarray(terms), axes), shape, self.wide)

        def finish(totals: _Totals) -> Enclosure:
            total = self._total(totals).allowing(totals.lost > 0, totals.undefined > 0)
            return total.map(lambda array: array.reshape(shape))

        lost, undefined = (np.array(one, ndmin=ndim).sum(axes, keepdims=True) for one in (lost, undefined))
        return Sum(_Totals.of(self.read(terms), axes)._replace(lost=lost, undefined=undefined), shape, finish)

    def through_peak(self, gradient: Enclosure, values: Array, mass: Array) -> Enclosure:
        """Differentiating a shift or a scale by each row's maximum sends it terms that cancel only if exact.

        Their sizes add up to at most twice `mass`.
        """
        residue = 2 * self.wide.growth(values.shape[1] + FUNCTION + DIVISION) * mass
        peaks = values == values.max(-1, keepdims=True, initial=-np.inf)
        return gradient.widened(np.where(peaks, residue, 0))

    def _smallest_normal(self, value: Value) -> float:
        """Of the dtype in which a matrix unit gets this operand."""
        form = FORMATS.get(dtype_name(value)) if isinstance(value, np.ndarray) else None
        return form.smallest_normal if form else self.stored.smallest_normal

    def _total(self, totals: _Totals, divisor: int = 1) -> Enclosure:
        exact, radius, magnitude, count, *_ = totals
        roundings = count - 1 + (divisor > 1) * (DIVISION + 1)
        radius = radius + self.wide.growth(roundings) * magnitude + roundings * divisor * self.wide.underflow
        radius = np.where(magnitude + radius > self.wide.largest, np.inf, np.maximum(radius, 0))
        return ball(exact / divisor, radius / divisor)

    def _rounded(self, exact: Array, reach: Array, radius: Any, roundings: int) -> Enclosure:
        radius = radius + self.stored.growth(roundings) * reach + (reach != 0) * self.stored.underflow
        return ball(exact, np.where(reach > self.stored.largest, np.inf, radius))
