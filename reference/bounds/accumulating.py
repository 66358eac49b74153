"""Sums that stay open to more terms: the gradient of an input that the blocks of a large call share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.intervals import Deferred, Enclosure
from opconform.reference.bounds.pieces import LONGEST_WHOLE
from opconform.reference.bounds.summation import Totals, accurate_sums, row_totals
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array


class Sum(Deferred):
    """It keeps the totals that its bound depends on, which have a method `plus`.

    Adding the intervals of the blocks would admit only those orders of the sum that follow the blocks.
    """

    def __init__(self, totals: Any, shape: Shape, finish: Callable[[Any], Enclosure]) -> None:
        super().__init__(shape)
        self._totals, self._finish = totals, finish

    def plus(self, other: "Sum") -> "Sum":
        return Sum(self._totals.plus(other._totals), self.shape, self._finish)

    def make(self) -> Enclosure:
        return self._finish(self._totals)


class _RowTotals(NamedTuple):
    totals: Totals
    columns: tuple[Array, ...]  # the terms themselves, for sums that cancel heavily

    def plus(self, other: "_RowTotals") -> "_RowTotals":
        return _RowTotals(self.totals.plus(other.totals), self.columns + other.columns)


def open_sum(rows: Array, shape: Shape, arithmetic: Arithmetic) -> Sum:
    """As `sum_rows`, in `shape`, for rows of which more columns may follow."""

    def finish(found: _RowTotals) -> Enclosure:
        def accurate(mask: Array) -> Array:
            return accurate_sums(arithmetic.widen(np.concatenate([part[mask] for part in found.columns], -1)))

        short = sum([part.shape[1] for part in found.columns]) <= LONGEST_WHOLE
        total = found.totals.enclosure(arithmetic, accurate if short else None)
        return total.map(lambda array: array.reshape(shape))

    return Sum(_RowTotals(row_totals(rows, arithmetic)[0], (rows,)), shape, finish)
