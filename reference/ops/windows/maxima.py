"""max_pool. Its values are exact, and its gradient is a set of answers where a window's elements tie."""

from collections.abc import Iterator, Mapping

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_NAN, OPEN, Enclosure, flagged, unconstrained
from opconform.reference.bounds.selection import shared_out
from opconform.reference.bounds.summation import Totals, quantum
from opconform.reference.model.call import Call
from opconform.reference.model.dtypes import FLOATS, RANGES, REALS, TYPES, Array
from opconform.reference.model.windows import Region, Window, pool_window
from opconform.reference.op import Op
from opconform.reference.ops.windows.geometry import DILATION
from opconform.reference.ops.windows.pooling import (
    CEIL_MODE,
    pool_cost,
    pool_result,
    pool_signature,
    pool_terms,
    stride_of_kernel,
)


class _Peaks:
    """The greatest element of each window, and the elements that equal it."""

    def __init__(self, call: Call) -> None:
        x = call.x
        self.window: Window = pool_window(call)
        self.x = x.values.astype(np.float32) if TYPES[x.dtype].is_narrow else x.values
        least = -np.inf if x.dtype in FLOATS else RANGES[x.dtype][0]
        self.values = np.full((*x.shape[:2], *self.window.count), least, self.x.dtype)
        for _, elements, windows in self.window.taps:
            np.maximum(self.values[windows], self.x[elements], out=self.values[windows])

    def __iter__(self) -> Iterator[tuple[Region, Region, Array]]:
        """For each tap, its elements and their windows, and which of them are the greatest there."""
        for _, elements, windows in self.window.taps:
            yield elements, windows, self.x[elements] == self.values[windows]

    def holding(self, marked: Array) -> Array:
        """The elements that lie in a marked window."""
        found = np.zeros(self.x.shape, bool)
        for _, elements, windows in self.window.taps if marked.any() else ():
            found[elements] |= marked[windows]
        return found

    def rivals(self) -> tuple[Array, Array]:
        """A number for each element and each window. Those that ties link have the same."""
        labels = np.arange(self.x.size)
        while True:
            own, least = labels.reshape(self.x.shape), np.full(self.values.shape, self.x.size)
            for elements, windows, wins in self:
                np.minimum(least[windows], own[elements], out=least[windows], where=wins)
            linked = labels.copy()
            for elements, windows, wins in self:
                np.minimum.at(linked, own[elements][wins], least[windows][wins])
            while not np.array_equal(linked, further := linked[linked]):
                linked = further
            if np.array_equal(linked, labels):
                return own, least
            labels = linked


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    peaks, arithmetic = _Peaks(call), context.arithmetic()
    upstream, steps = arithmetic.widen(call.grad.values), quantum(call.grad.values)
    sides = np.stack([np.maximum(upstream, 0), np.minimum(upstream, 0), upstream != 0])
    winners = np.zeros(upstream.shape, np.int64)
    # For each element, the totals over the windows that it wins or ties in, and what PyTorch's choice gives.
    totals, exact = np.zeros((3, *call.x.shape), upstream.dtype), np.zeros(call.x.shape, upstream.dtype)
    step = np.full(call.x.shape, np.inf)
    for elements, windows, wins in peaks:
        totals[elements] += np.where(wins, sides[windows], 0)
        exact[elements] += np.where(wins & (winners[windows] == 0), upstream[windows], 0)
        np.minimum(step[elements], steps[windows], out=step[elements], where=wins)
        winners[windows] += wins
    found = Totals(totals[0], totals[1], totals[2].astype(np.float64), step).enclosure(arithmetic)
    tied, finite = winners > 1, np.isfinite(upstream)
    found = flagged(found, peaks.holding(~finite), ALSO_NAN | OPEN)  # a kernel may multiply by a mask
    # A NaN has no derivative, and minus infinity ties with the padding.
    free = peaks.holding(~(peaks.values > -np.inf) | (tied & ~finite))
    if not tied.any():
        return {"x": unconstrained(found, free)}
    shared = np.zeros_like(totals)
    for elements, windows, wins in peaks:
        shared[elements] += np.where(wins & tied[windows], sides[windows], 0)
    # Each share is divided, and may be stored before the shares are added.
    stored = context.storage(call.x.dtype)
    rounding = arithmetic.growth(totals[2] + 3) + stored.unit
    slack = (shared[2] > 0) * ((totals[0] - totals[1]) * rounding + totals[2] * stored.underflow)
    free |= (shared[2] > 0) & ~(totals[0] - totals[1] + slack <= stored.largest)
    each = found.but(exact=exact, low=found.low - shared[0] - slack, high=found.high - shared[1] + slack)
    labels, window_labels = peaks.rivals()
    count = call.x.size + 1
    linked = np.bincount(window_labels[tied], minlength=count) > 0
    linked &= np.bincount(labels[free], minlength=count) == 0
    wanted = np.bincount(window_labels.ravel(), upstream.astype(np.float64).ravel(), count)
    error = (totals[0] - totals[1]) * (rounding + 2.0**-52 * np.bincount(labels.ravel())[labels])
    error = np.bincount(labels.ravel(), (error + slack).astype(np.float64).ravel(), count)
    return {
        "x": shared_out(
            unconstrained(each, free), np.where(linked[labels], labels, -1), wanted, error, context
        )
    }


OPS = (
    Op(
        "max_pool",
        "The greatest element of each window, in 1 to 3 dimensions. NaN wins, and padding never does.",
        pool_signature(REALS, DILATION, CEIL_MODE),
        lambda call, context: {"values": Enclosure(_Peaks(call).values)},
        _gradient,
        algebra="pooling",
        infer=pool_result,
        terms=pool_terms,
        cost=pool_cost,
        complete=stride_of_kernel,
    ),
)
