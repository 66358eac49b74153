"""Where each element of a resized image comes from, given that a kernel rounds its source coordinates."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic, arithmetic_for
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_ANY, OPEN, Enclosure, flagged, unconstrained
from opconform.reference.model.dtypes import TYPES, Array
from opconform.reference.ops.windows.runs import Runs, folded, outer, run_totals

# Of a coordinate: a scale that is held, its reciprocal (two), a product, and two shifts by a half.
_COORDINATE_ROUNDINGS = 6


@dataclass(frozen=True)
class Axis:
    size: int
    count: int  # of the result's elements
    ratio: Fraction  # the step in the source from one of them to the next

    def scaled(self, shift: float, arithmetic: Arithmetic) -> tuple[Array, Array]:
        """`(i + shift) * ratio` for each element `i` of the result, and how far off a kernel's may be."""
        top, bottom = self.ratio.as_integer_ratio()
        places = (np.arange(self.count, dtype=np.longdouble) + shift) * top / bottom
        short = 2 * max(self.size, self.count) < 2**arithmetic.precision
        exact = short and (top * bottom).bit_count() <= 1  # a power of two, whose reciprocal is one too
        return places, (places + shift) * (not exact) * arithmetic.growth(_COORDINATE_ROUNDINGS)


def _neighbours(axis: Axis, shift: float) -> Array:
    """The nearest source of each element, and the least and the greatest that a rounding can make of it."""
    places, error = axis.scaled(shift, arithmetic_for("float32"))  # PyTorch's are float32 in every dtype
    return np.clip(np.floor([places, places - error, places + error]), 0, axis.size - 1).astype(np.int64)


def nearest(x: Array, axes: Sequence[Axis], shift: float) -> Enclosure:
    sources = [_neighbours(axis, shift) for axis in axes]
    exact = x[(..., *np.ix_(*[one[0] for one in sources]))]
    options = [one[1:] if (one[1] != one[2]).any() else one[:1] for one in sources]
    if all(len(one) == 1 for one in options):
        return Enclosure(exact)

    def accepts(got: Array) -> Array:
        answers = (x[(..., *np.ix_(*chosen))] for chosen in itertools.product(*options))
        return functools.reduce(
            np.logical_or, ((got == one) | ((got != got) & (one != one)) for one in answers)
        )

    near = [Runs(one[1], one[2] + 1) for one in sources]
    low, high = (folded(near, ufunc, x.astype(np.float64)) for ufunc in (np.fmin, np.fmax))
    return flagged(Enclosure(exact, low, high, None, accepts), outer([one.lengths for one in near]) > 1, OPEN)


def nearest_gradient(upstream: Array, axes: Sequence[Axis], shift: float, context: Context) -> Enclosure:
    """An element whose source is in doubt may count for either."""
    arithmetic, sources = context.arithmetic(), [_neighbours(axis, shift) for axis in axes]

    def totals(first: int, last: int) -> tuple[Array, Array, Enclosure]:
        runs = [
            Runs(one[first], one[last] + 1).transposed(axis.size)
            for one, axis in zip(sources, axes, strict=True)
        ]
        found = run_totals(runs, upstream, arithmetic)
        return found.positive, found.negative, found.enclosure(arithmetic)

    usual = totals(0, 0)[2]
    if all((one[1] == one[2]).all() for one in sources):
        return usual
    (positive, negative, every), (sure_positive, sure_negative, _) = totals(1, 2), totals(2, 1)
    doubt = (positive != sure_positive) | (negative != sure_negative)
    low = every.low - np.where(positive != sure_positive, positive - sure_positive, 0)
    high = every.high - np.where(negative != sure_negative, negative - sure_negative, 0)
    found = flagged(Enclosure(usual.exact, low, high, every.also), doubt, OPEN)
    return unconstrained(found, doubt & ~np.isfinite(every.exact))


@dataclass(frozen=True)
class Filter:
    weight: Callable[[Array], Array]  # of a distance below `radius`
    radius: int
    slope: float  # no less than the steepest
    roundings: int  # the absolute error of computing a weight


def _cubic(a: float, distance: Array) -> Array:
    inner = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance < 1, inner, a * (((distance - 5) * distance + 8) * distance - 4))


LINEAR = Filter(lambda distance: 1 - distance, 1, 1, 3)
# Horner's rule rounds six times, on parts that stay below 8 once they are multiplied out.
CUBIC = Filter(functools.partial(_cubic, -0.75), 2, 1.5, 48)
SMOOTH_CUBIC = Filter(functools.partial(_cubic, -0.5), 2, 1.5, 48)
LANCZOS = Filter(lambda distance: np.sinc(distance) * np.sinc(distance / 3), 3, 1.5, 48)


@dataclass(frozen=True)
class Weights:
    """A sparse matrix for one axis, with how far off a kernel may have each entry."""

    rows: Array
    columns: Array
    values: Array
    errors: Array
    shape: tuple[int, int]

    @property
    def transposed(self) -> "Weights":
        return Weights(self.columns, self.rows, self.values, self.errors, self.shape[::-1])

    @functools.cached_property
    def runs(self) -> Runs:
        return Runs.gathering(self.rows, self.shape[0])


def weights_of(axis: Axis, shape: Filter, corners: bool, antialias: bool, context: Context) -> Weights:
    """With each source that a kernel may read, even if only to multiply it by zero."""
    arithmetic, shift = context.arithmetic(), 0 if corners else 0.5
    places, error = (one[:, None] for one in axis.scaled(shift, arithmetic))
    places = np.maximum(places - shift, 0 if shape is LINEAR and not antialias else -1)
    stretch = np.maximum(np.longdouble(axis.ratio.numerator) / axis.ratio.denominator, 1) if antialias else 1
    reach = shape.radius * stretch + error
    columns = np.ceil(places - reach).astype(np.int64) + np.arange(math.floor(2 * reach.max()) + 1)
    distance = np.abs(columns - places)
    read = (distance <= reach) & ((columns >= 0) & (columns < axis.size) if antialias else True)
    distance = distance / stretch
    values = np.where(read & (distance < shape.radius), shape.weight(distance), 0)
    errors = read * (shape.slope * error / stretch + arithmetic.growth(shape.roundings))
    if antialias:
        errors += read * shape.slope * distance * arithmetic.growth(_COORDINATE_ROUNDINGS)
        total, drift = values.sum(1, keepdims=True), errors.sum(1, keepdims=True)
        drift += np.abs(values).sum(1, keepdims=True) * arithmetic.growth(columns.shape[1] + 3)
        values = values / total
        errors = (errors + np.abs(values) * drift) / (total - drift)
    if TYPES[context.result.dtype].is_narrow:
        # As the operand of a matrix product, a weight has the dtype. A linear one may be 1 less such a one.
        stored = context.storage(context.result.dtype)
        size = (distance % 1 != 0) if shape is LINEAR and not antialias else np.abs(values)
        errors = errors + size * stored.unit + stored.underflow
    rows = np.broadcast_to(np.arange(axis.count)[:, None], read.shape)
    values, errors = arithmetic.widen(values[read]), arithmetic.widen(errors[read])
    return Weights(
        rows[read], np.clip(columns[read], 0, axis.size - 1), values, errors, (axis.count, axis.size)
    )


def _applied(matrices: Sequence[Weights], entries: Callable[[Weights], Array], values: Array) -> Array:
    """Along each of the last axes. An entry of zero is left out, whatever it meets."""
    for axis in sorted(
        range(-len(matrices), 0), key=lambda at: matrices[at].shape[0] / matrices[at].shape[1]
    ):
        matrix = matrices[axis]
        factors = entries(matrix).reshape(-1, *[1] * (-1 - axis))
        terms = np.where(factors != 0, values.take(matrix.columns, axis) * factors, 0)
        values = matrix.runs.fold(np.add, terms, axis)
    return values


def weighted(x: Array, matrices: Sequence[Weights], stores: int, context: Context) -> Enclosure:
    """The products with one matrix for each axis. A term may be stored `stores` times on its way."""
    arithmetic, stored = context.arithmetic(), context.storage(context.result.dtype)
    wide = arithmetic.widen(x)
    finite = np.where(np.isfinite(wide), wide, 0)
    exact = _applied(matrices, lambda one: one.values, finite)
    magnitude = _applied(matrices, lambda one: np.abs(one.values), np.abs(finite))
    reach = _applied(matrices, lambda one: np.abs(one.values) + one.errors, np.abs(finite))
    terms = outer([one.runs.lengths for one in matrices])
    growth = (1 + arithmetic.growth(terms + 2 * len(matrices))) * (1 + stored.growth(stores))
    error = reach * growth - magnitude + (reach != 0) * terms * len(matrices) * stored.underflow
    found = Enclosure(exact, exact - error, exact + error)
    if np.abs(finite).max(initial=0) * terms.max() > stored.largest:
        # A difference of neighbours, or a pass that overshoots, may leave the range.
        mass = _applied(matrices, lambda one: np.ones_like(one.values), np.abs(finite))
        found = flagged(found, mass * growth > stored.largest, ALSO_ANY)
    if np.isfinite(wide).all():
        return found
    special = np.where(np.isfinite(wide), 0, wide)
    sure = _applied(
        matrices, lambda one: np.where(np.abs(one.values) > one.errors, np.sign(one.values), 0), special
    )
    met = _applied(matrices, lambda one: np.ones_like(one.values), np.abs(special)) != 0
    exact, low, high = (np.where(sure == 0, end, sure) for end in (found.exact, found.low, found.high))
    sure_nan = _applied(matrices, lambda one: np.abs(one.values) > one.errors, np.isnan(wide)) > 0
    # A weight may be zero or of either sign, and `a + t * (b - a)` makes NaN of an infinity.
    return flagged(Enclosure(exact, low, high, found.also), met & ~sure_nan, ALSO_ANY | OPEN)
