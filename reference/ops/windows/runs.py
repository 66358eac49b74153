"""Sums over runs of elements along each spatial axis, in time and memory that follow the tensors' sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.summation import Totals, quantum
from opconform.reference.model.dtypes import Array


@dataclass(frozen=True)
class Runs:
    """Along one axis, result `i` takes the elements from `starts[i]` to before `stops[i]`."""

    starts: Array
    stops: Array
    order: Array | None = None  # the elements are taken in this order first

    @staticmethod
    def gathering(places: Array, size: int) -> "Runs":
        """Result `i` of `size` takes each element whose item of `places` is `i`."""
        order = np.argsort(places, kind="stable")
        ends = np.searchsorted(places[order], np.arange(size + 1))
        return Runs(ends[:-1], ends[1:], order)

    @property
    def lengths(self) -> Array:
        return np.asarray(self.stops - self.starts)

    def transposed(self, size: int) -> "Runs":
        """For each of `size` elements, the runs that hold it. Neither `starts` nor `stops` may fall."""
        places = np.arange(size)
        return Runs(
            np.searchsorted(self.stops, places, "right"), np.searchsorted(self.starts, places, "right")
        )

    def fold(self, ufunc: np.ufunc, values: Array, axis: int, empty: float = 0) -> Array:
        values = np.moveaxis(values if self.order is None else values.take(self.order, axis), axis, -1)
        # `reduceat` folds from each index to the next, and needs an element at the last one.
        values = np.concatenate([values, np.zeros((*values.shape[:-1], 1), values.dtype)], -1)
        found = ufunc.reduceat(values, np.stack([self.starts, self.stops], -1).ravel(), -1)[..., ::2]
        return np.moveaxis(np.where(self.starts < self.stops, found, empty), -1, axis)


def folded(axes: Sequence[Runs], ufunc: np.ufunc, values: Array, empty: float = 0) -> Array:
    """Along each of the last axes. Those that shrink most go first, so that nothing grows on the way."""
    for axis in sorted(range(-len(axes), 0), key=lambda at: len(axes[at].starts) / max(values.shape[at], 1)):
        values = axes[axis].fold(ufunc, values, axis, empty)
    return values


def outer(vectors: Sequence[Array]) -> Array:
    """The product of one factor for each axis."""
    product = np.ones((), np.int64)
    for vector in vectors:
        product = np.multiply.outer(product, vector)
    return product


def run_totals(
    axes: Sequence[Runs], terms: Array, arithmetic: Arithmetic, steps: Array | None = None
) -> Totals:
    """`steps` holds a power of two that divides each term, and by default follows from their bits."""
    wide, steps = arithmetic.widen(terms), quantum(terms) if steps is None else steps
    sides = folded(axes, np.add, np.stack([np.maximum(wide, 0), np.minimum(wide, 0), wide != 0]))
    return Totals(sides[0], sides[1], sides[2].astype(np.float64), folded(axes, np.minimum, steps, np.inf))
