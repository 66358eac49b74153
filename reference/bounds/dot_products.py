"""The interval of a sum of products, in any order and on any matrix unit.

A unit aligns a block of exact products and its accumulator to the largest exponent among them, and cuts each
toward zero. docs/tolerances.md derives what follows from that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.bounds.accumulating import Sum
from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.summation import Accurate, Totals, quantum
from opconform.reference.model.dialects import FLOAT32_MATMUL
from opconform.reference.model.dtypes import FORMATS, NUMPY, TYPES, Array, dtype_name

Multiply = Callable[[Array, Array], Array]

# The fewest bits that a unit keeps below the largest exponent: V100's, and for 8-bit floats Hopper's.
FRACTION, FLOAT8_FRACTION = 23, 13
_TF32_LOST_BITS, _TF32_ULP = 0x1FFF, 2.0**-10
TF32_PRODUCT = (1 + _TF32_ULP) ** 2 - 1  # the relative error of a product of two normal factors


def _least_of_all(left: Array, right: Array) -> Array:
    return np.asarray(left.min(initial=np.inf) * right.min(initial=np.inf))


class Contraction(NamedTuple):
    """Which products go into which sum."""

    multiply: Multiply  # the sums, for finite float arrays in the operands' shapes; `np.matmul` is one
    least: Multiply = _least_of_all  # for positive arrays, no more than the least product of each sum


def _least_of_lines(left: Array, right: Array) -> Array:
    return left.min(-1, keepdims=True, initial=np.inf) * right.min(-2, keepdims=True, initial=np.inf)


MATMUL = Contraction(np.matmul, _least_of_lines)


@dataclass(frozen=True)
class Unit:
    """What may multiply and add the operands of one dtype."""

    arithmetic: Arithmetic
    fraction: int | None  # None where there are only ordinary additions, which round to nearest
    tf32: bool = False

    @staticmethod
    def of(dtype: str, context: Context) -> "Unit":
        arithmetic = context.arithmetic()
        if TYPES[dtype].is_narrow:
            return Unit(arithmetic, FRACTION if NUMPY[dtype].itemsize > 1 else FLOAT8_FRACTION)
        tf32 = dtype == "float32" and context.dialect[FLOAT32_MATMUL] == "tf32"
        return Unit(arithmetic, FRACTION if tf32 else None, tf32)

    @property
    def roundings(self) -> int:
        """How many roundings of the accumulator one addition counts as."""
        return 1 if self.fraction is None else 2 ** max(self.arithmetic.precision - self.fraction, 1)


class Products(NamedTuple):
    """All that the interval of a sum of products depends on."""

    totals: Totals
    raised: Any = 0.0  # as `raised_products` gives it

    def plus(self, other: "Products") -> "Products":
        return Products(self.totals.plus(other.totals), np.maximum(self.raised, other.raised))

    def on(self, unit: Unit) -> Totals:
        """The totals of an ordinary sum that errs as much as the unit can."""
        if unit.fraction is None:
            return self.totals
        positive, negative, nonzero, step, error = self.totals
        reach = np.maximum(positive, -negative)
        step = np.where(np.maximum(reach, self.raised) * 2.0 ** -(unit.fraction + 1) < step, step, 0)
        if np.ndim(self.raised):
            error = error + nonzero * 2.0**-unit.fraction * np.fmax(self.raised - reach, 0)
        return Totals(positive, negative, nonzero * unit.roundings, step, error)

    def enclosure(self, unit: Unit, accurate: Accurate | None = None) -> Enclosure:
        return self.on(unit).enclosure(unit.arithmetic, accurate)


def raised_products(multiply: Multiply, sizes: tuple[Array, Array], normals: tuple[float, float]) -> Any:
    """For each sum, no less than its largest product with a subnormal factor, as a unit aligns that.

    `sizes` are the operands' magnitudes, and `normals` the smallest normal numbers of their dtypes.
    """
    small = [(size < normal) & (size > 0) for size, normal in zip(sizes, normals, strict=True)]
    if not (small[0].any() or small[1].any()):
        return 0.0
    left, right = (np.where(small[at], normals[at], sizes[at]) ** 2 for at in (0, 1))
    return np.sqrt(multiply(left * small[0], right) + multiply(left * ~small[0], right * small[1]))


def tf32_error(values: Array) -> Array:
    """How far each float32 can move when it is cut or rounded to TF32."""
    size = np.abs(values.astype(np.float64))
    ulp = np.maximum(size, FORMATS["float32"].smallest_normal) * _TF32_ULP
    return np.where(values.astype(np.float32).view(np.uint32) & _TF32_LOST_BITS, ulp, 0)


def _is_moderate(values: Array) -> bool:
    """Whether sums of products of such values neither overflow nor underflow in float64."""
    sizes = np.abs(values.astype(np.float64, copy=False))
    return bool(((sizes < 2.0**480) & ((sizes > 2.0**-480) | (sizes == 0))).all())


def _finite_products(contraction: Contraction, x: Array, y: Array, unit: Unit) -> Products:
    arithmetic, multiply = unit.arithmetic, contraction.multiply
    left, right = arithmetic.widen(x), arithmetic.widen(y)
    sizes = np.abs(left), np.abs(right)
    counter = np.float32 if x.size <= 2**24 else np.float64
    nonzero = multiply((left != 0).astype(counter), (right != 0).astype(counter)).astype(np.float64)
    step = contraction.least(arithmetic.widen(quantum(x)), arithmetic.widen(quantum(y)))
    if arithmetic.work is not np.float64 and _is_moderate(x) and _is_moderate(y):
        # Extended precision has no BLAS. Only the total needs it, and only if float64 might round that.
        doubles = x.astype(np.float64, copy=False), y.astype(np.float64, copy=False)
        magnitude = arithmetic.widen(multiply(*map(np.abs, doubles)))
        rounds = magnitude * 2.0**-53 >= step
        total = multiply(left, right) if rounds.any() else arithmetic.widen(multiply(*doubles))
        magnitude = np.maximum(magnitude + magnitude * nonzero * (rounds * 2.0**-52), np.abs(total))
    else:
        total, magnitude = multiply(left, right), multiply(*sizes)
    error = magnitude * arithmetic.unit + nonzero * arithmetic.work(arithmetic.underflow)
    if unit.tf32:
        moved = tf32_error(x), tf32_error(y)
        cut = multiply(moved[0], sizes[1] + moved[1]) + multiply(sizes[0], moved[1])
        error, step = error + cut, np.where(cut > 0, 0, step)
    positive, negative = np.maximum(magnitude + total, 0) / 2, np.minimum(total - magnitude, 0) / 2
    if np.count_nonzero(magnitude > arithmetic.largest):
        # The smaller total may overflow too, though it is lost in the rounding of the larger.
        left_up, right_up = np.maximum(left, 0), np.maximum(right, 0)
        left_down, right_down = left - left_up, right - right_up
        positive = multiply(left_up, right_up) + multiply(left_down, right_down)
        negative = multiply(left_up, right_down) + multiply(left_down, right_up)
    totals = Totals(positive, negative, nonzero, step, error)
    if unit.fraction is None:
        return Products(totals)
    normals = FORMATS[dtype_name(x)].smallest_normal, FORMATS[dtype_name(y)].smallest_normal
    return Products(totals, raised_products(multiply, sizes, normals))


def not_finite_sums(multiply: Multiply, x: Array, y: Array) -> Array:
    """The infinity or NaN that the products with such a factor add up to, and 0 for a sum with none.

    The products are counted, since BLAS may skip a zero, and so miss that 0 * inf is NaN.
    """
    left, right = x.astype(np.float64), y.astype(np.float64)
    finite = np.isfinite(left)

    def count(first: Array, second: Array) -> Array:
        theirs = multiply(first * finite, second * ~np.isfinite(right))
        return np.asarray(multiply(first * ~finite, second) + theirs)

    signs = np.nan_to_num(np.sign(left)), np.nan_to_num(np.sign(right))
    signed, infinite = count(*signs), count(np.abs(signs[0]), np.abs(signs[1]))
    undefined = (count(np.ones_like(left), np.ones_like(right)) > infinite) | (np.abs(signed) < infinite)
    return np.where(undefined, np.nan, np.where(infinite > 0, np.copysign(np.inf, signed), 0))


def products_of(contraction: Contraction, x: Array, y: Array, unit: Unit) -> Products:
    """The totals for operands in their own dtypes. Those of the parts of a long sum add up with `plus`."""
    finite = np.isfinite(x), np.isfinite(y)
    if finite[0].all() and finite[1].all():
        return _finite_products(contraction, x, y, unit)
    left, right = np.where(finite[0], x, x.dtype.type(0)), np.where(finite[1], y, y.dtype.type(0))
    totals, raised = _finite_products(contraction, left, right, unit)
    special = not_finite_sums(contraction.multiply, x, y)
    positive, negative = totals.positive + np.maximum(special, 0), totals.negative + np.minimum(special, 0)
    return Products(totals._replace(positive=positive, negative=negative), raised)


def addend(values: Array, unit: Unit) -> Products:
    """One more term for each sum, such as a bias."""
    wide = unit.arithmetic.widen(values)
    sides = np.maximum(wide, 0), np.minimum(wide, 0)
    return Products(Totals(*sides, (wide != 0) * 1.0, quantum(values), np.zeros_like(wide)))


def sum_of_products(
    contraction: Contraction, x: Array, y: Array, context: Context, plus: Array | None = None
) -> Sum:
    """The interval of each sum, which is a single value where every order on every unit is exact.

    `plus` is one more term, and broadcasts to the sums.
    """
    unit = Unit.of(dtype_name(x), context)
    products = products_of(contraction, x, y, unit)
    shape = products.totals.positive.shape
    if plus is not None:
        products = products.plus(addend(plus, unit))
    return Sum(products, shape, lambda found: found.enclosure(unit))
