"""avg_pool and adaptive_avg_pool: the sum of a box of elements, over a whole number."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.summation import DIVISION_ROUNDINGS, quantum
from opconform.reference.model.call import Call, InvalidCall, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import REQUIRED, Arg, Signature
from opconform.reference.model.windows import per_axis, pool_window
from opconform.reference.op import Op
from opconform.reference.ops.windows.geometry import IMAGE, check_image, not_empty, spatial_arg
from opconform.reference.ops.windows.pooling import (
    CEIL_MODE,
    pool_cost,
    pool_result,
    pool_signature,
    pool_terms,
    stride_of_kernel,
)
from opconform.reference.ops.windows.runs import Runs, folded, outer, run_totals


@dataclass(frozen=True)
class Boxes:
    axes: list[Runs]
    divisors: Array  # one for each box

    @property
    def _divides_exactly(self) -> Array:
        return np.asarray(self.divisors & (self.divisors - 1) == 0)

    def means(self, x: Array, context: Context) -> Enclosure:
        """A kernel may divide the terms or their sum, at once or by one axis's length at a time."""
        arithmetic, count = context.arithmetic(), len(self.axes)
        totals = run_totals(self.axes, x, arithmetic)
        # These errors are measured before the division.
        underflow = self.divisors * arithmetic.work(arithmetic.underflow)
        scaling = arithmetic.growth(~self._divides_exactly * DIVISION_ROUNDINGS * count)
        error = (totals.positive - totals.negative) * scaling + totals.nonzero * count * underflow
        step = np.where(self._divides_exactly & (totals.step >= underflow), totals.step, 0)
        sums = totals._replace(step=step, error=error).enclosure(arithmetic)
        exact, low, high = (part / self.divisors for part in (sums.exact, sums.low, sums.high))
        return Enclosure(exact, low, high, sums.also)

    def gradient(self, upstream: Array, size: Shape, context: Context) -> Enclosure:
        """Each quotient may be stored in the dtype, once for each axis, before the shares are added."""
        arithmetic, stored, count = (
            context.arithmetic(),
            context.storage(context.result.dtype),
            len(self.axes),
        )
        shares, steps = arithmetic.widen(upstream) / self.divisors, quantum(upstream) / self.divisors
        exact = self._divides_exactly & (steps >= stored.underflow)
        growth = arithmetic.growth(DIVISION_ROUNDINGS * count) + stored.growth(count)
        errors = np.where(exact, 0, np.abs(shares) * growth + (shares != 0) * count * stored.underflow)
        holders = [runs.transposed(length) for runs, length in zip(self.axes, size, strict=True)]
        totals = run_totals(holders, shares, arithmetic, np.where(exact | (shares == 0), steps, 0))
        return totals._replace(error=folded(holders, np.add, errors)).enclosure(arithmetic)


def _sliding(call: Call) -> Boxes:
    axes, lengths = [], []
    for slide in pool_window(call).slides:
        starts = np.arange(slide.count) * slide.stride - slide.padding
        stops = np.minimum(starts + slide.kernel, slide.size + slide.padding)
        axes.append(Runs(np.maximum(starts, 0), np.minimum(stops, slide.size)))
        lengths.append(stops - starts if call.args["count_include_pad"] else axes[-1].lengths)
    divisors, override = outer(lengths), call.args["divisor_override"]
    return Boxes(axes, divisors if override is None else np.full_like(divisors, override))


def adaptive_boxes(size: Shape, counts: Shape) -> Boxes:
    """Box `i` of `count` runs from floor(i * size / count) to ceil((i + 1) * size / count)."""
    ends = [(np.arange(count + 1) * length, count) for length, count in zip(size, counts, strict=True)]
    axes = [Runs(one[:-1] // count, -(-one[1:] // count)) for one, count in ends]
    return Boxes(axes, outer([runs.lengths for runs in axes]))


def _adaptive(call: Call) -> Boxes:
    return adaptive_boxes(call.x.shape[2:], per_axis(call, "output_size"))


def _sliding_result(call: Call, dialect: Dialect) -> TensorType:
    result, override = pool_result(call, dialect), call.args["divisor_override"]
    if override is not None and override < 1:
        raise UndefinedCall("a divisor below 1 is left to each library")
    return result


def _adaptive_result(call: Call, dialect: Dialect) -> TensorType:
    check_image(call)
    counts = per_axis(call, "output_size")
    if min(counts) < 0:
        raise InvalidCall("argument", "output_size must not be negative")
    if 0 in counts:
        raise UndefinedCall("an output_size of 0 is left to each library")
    return TensorType(call.x.dtype, (*call.x.shape[:2], *counts))


def _adaptive_terms(call: Call) -> int:
    return math.prod([int(runs.lengths.max()) for runs in _adaptive(call).axes])


def _means(boxes: Callable[[Call], Boxes], call: Call, context: Context) -> Mapping[str, Enclosure]:
    return {"values": boxes(call).means(call.x.values, context)}


def _gradient(boxes: Callable[[Call], Boxes], call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    return {"x": boxes(call).gradient(call.grad.values, call.x.shape[2:], context)}


_OUTPUT_SIZE = spatial_arg("output_size", REQUIRED, (1, 2, 3, 7, (2, 5, 3), (1, 1, 4)), "The result's size.")

OPS = (
    Op(
        "avg_pool",
        "The mean of each window, in 1 to 3 dimensions. What overhangs the padding is never counted.",
        pool_signature(
            FLOATS,
            CEIL_MODE,
            Arg("count_include_pad", "bool", True, meaning="Whether the divisor counts the padding."),
            Arg("divisor_override", "integer", None, (None, 3), "A divisor in place of the count."),
        ),
        partial(_means, _sliding),
        partial(_gradient, _sliding),
        algebra="pooling",
        infer=_sliding_result,
        terms=pool_terms,
        cost=pool_cost,
        complete=stride_of_kernel,
    ),
    Op(
        "adaptive_avg_pool",
        "The means of boxes that cover the input evenly, and overlap where the sizes do not divide.",
        Signature(
            (IMAGE,), args=(_OUTPUT_SIZE,), dtypes=FLOATS, along=("size",), spatial=("size",), fit=not_empty
        ),
        partial(_means, _adaptive),
        partial(_gradient, _adaptive),
        algebra="pooling",
        infer=_adaptive_result,
        terms=_adaptive_terms,
    ),
)
