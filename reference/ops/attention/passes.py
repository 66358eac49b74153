"""The forward and the backward pass of attention for a block of queries, each with its bound."""

from typing import NamedTuple

import numpy as np

from opconform.reference.bounds.balls import DIVISION, FUNCTION
from opconform.reference.model.dtypes import Array
from opconform.reference.ops.attention.scores import Operand, Precision, Weights


class Average(NamedTuple):
    exact: Array
    radius: Array  # infinite where a step may overflow


def _shared_error(weights: Weights, v: Operand, exact: Array) -> tuple[Array, Array]:
    """What the errors of the scores do to the average, and the most that the sizes of its terms add up to.

    The total shares those errors, so they move the average only by each value's distance from it.
    """
    errors, p = weights.errors, weights.exact
    # A common factor cancels too. Where one key decides, the others are measured against that one.
    decides = p > 0.5
    errors = np.where(decides, 0, errors + (errors * decides).sum(-1, keepdims=True))
    least = np.where(weights.count > 0, weights.moved(-errors).sum(-1, keepdims=True), 1)
    excess = np.maximum(weights.moved(errors) - p, 0) / least
    mass, sizes = excess.sum(-1, keepdims=True), excess @ v.sizes
    squares = excess @ v.values**2 + mass * exact**2
    spread = squares - 2 * exact * (excess @ v.values) + squares * (np.finfo(exact.dtype).eps * p.shape[-1])
    # The first is tight for a few large values, and the second, by Cauchy and Schwarz, for like ones.
    error = np.fmin(sizes + mass * np.abs(exact), np.sqrt(mass * np.where(squares > 1e-290, spread, np.inf)))
    largest = v.sizes.max(-2, keepdims=True, initial=0)
    # Whatever the weights, an average lies between the least value and the greatest.
    least_value, greatest = (
        v.values.min(-2, keepdims=True, initial=np.inf),
        v.values.max(-2, keepdims=True, initial=-np.inf),
    )
    farthest = np.maximum(np.maximum(greatest - exact, exact - least_value), 0)
    return np.fmin(error, farthest), np.fmin(sizes + p @ v.sizes / least, largest)


def _underflow(weights: Weights, factors: Array, tiny: float) -> Array:
    """The error of factors that may underflow, and what a matrix unit loses by raising them."""
    precision = weights.precision
    raising = precision.smallest_normal * precision.summing(max(factors.shape[-2:]))
    return np.asarray(np.fmin(factors, tiny) + (factors > 0) * raising)


def average(weights: Weights, v: Operand) -> Average:
    """The weights times the values."""
    precision, exact = weights.precision, weights.exact @ v.values
    shared, reach = _shared_error(weights, v, exact)
    # The weights are rounded for the product, and in the plain formula the exponentials and their total too.
    stores = precision.stored.growth(1) + precision.scores.growth(2)
    relative = (1 + stores) * (1 + precision.summing(2 * weights.count)) * (1 + weights.normalising) - 1
    terms = np.exp(np.minimum(weights.gaps + 2 * weights.errors.max(-1, keepdims=True, initial=0), 0))
    small = _underflow(weights, terms, precision.tiny) @ v.sizes * (1 + relative)
    radius = shared + reach * relative + small + (reach > 0) * (weights.count + 1) * precision.wide.underflow
    # A flash kernel adds the values up before it divides.
    overflows = v.sizes.sum(-2, keepdims=True) * (1 + relative) > precision.wide.largest
    return Average(exact, np.where(weights.lost | overflows, np.inf, radius))


class Terms(NamedTuple):
    """Totals over the terms of a gradient's sums."""

    exact: Array
    error: Array
    reach: Array

    @staticmethod
    def of(exact: Array, error: Array, operand: Operand) -> "Terms":
        return Terms(exact @ operand.values, error @ operand.sizes, (np.abs(exact) + error) @ operand.sizes)

    def radius(self, count: int, stores: int, scale: float, precision: Precision) -> Array:
        """Of sums of `count` terms, whose parts may be stored so often before or after they are scaled."""
        wide, stored = precision.wide, precision.stored
        relative = (1 + precision.summing(count)) * (1 + stored.growth(stores) + wide.growth(DIVISION)) - 1
        underflow = wide.work(count) * wide.underflow + wide.work(stores) * stored.underflow
        radius = (
            self.error + self.reach * relative + (self.reach > 0) * underflow * max(1 / abs(scale or 1), 1)
        )
        overflows = (self.reach + radius) * max(1 / abs(scale or 1), 1) > stored.largest
        return np.where(overflows & (stores > 0) | (self.reach + radius > wide.largest), np.inf, radius)


def _weight_errors(weights: Weights) -> Array:
    """A backward pass may compute the scores anew, and then does not share their errors with the total."""
    precision, errors = weights.precision, weights.errors
    sums = [weights.moved(side * errors).sum(-1, keepdims=True) for side in (1, -1)]
    shift = np.where(weights.count > 0, np.log(np.maximum(sums[0], 1 / sums[1])), 0)
    stores = precision.stored.growth(1) + precision.scores.growth(2) + precision.wide.growth(FUNCTION)
    most = weights.moved(errors + np.minimum(shift, 700)) * ((1 + stores) * (1 + weights.normalising))
    return np.asarray(most - weights.exact + _underflow(weights, most, precision.tiny))


def backward(
    weights: Weights, q: Operand, k: Operand, v: Operand, upstream: Operand, scale: float
) -> tuple[Terms, Terms, Terms]:
    """The terms that these queries give the gradients of q, k and v. Those of an overflow are infinite."""
    precision, p = weights.precision, weights.exact
    stored, width = precision.stored, v.values.shape[-1]
    p_error, result = _weight_errors(weights), average(weights, v)
    p_reach = p + p_error
    # The gradient of the weights, and its weighted mean.
    dp, dp_sizes = upstream.values @ v.values.mT, upstream.sizes @ v.sizes.mT
    dp_error = dp_sizes * precision.summing(width) + np.abs(dp) * stored.growth(2)
    dp_error = dp_error + (dp_sizes > 0) * (precision.wide.work(stored.underflow) * (width + 1))
    mean = (p * dp).sum(-1, keepdims=True)
    # The plain formula takes that mean from the weights, and a flash kernel from the rounded result.
    summing = stored.growth(3) + precision.summing(weights.count)
    plain = p_error * np.abs(dp) + p_reach * (dp_error + (np.abs(dp) + dp_error) * summing)
    reach = np.abs(result.exact) + result.radius
    rounded = result.radius + reach * (stored.growth(3) + precision.summing(width)) + stored.underflow
    flash = (upstream.sizes * np.where(reach > 0, rounded, 0)).sum(-1, keepdims=True)
    mean_error = np.maximum(plain.sum(-1, keepdims=True), flash)
    mean_error = mean_error + (mean_error > 0) * (width + weights.count) * stored.underflow
    # The gradient of the scores.
    ds, centred = p * (dp - mean), np.abs(dp - mean) + dp_error + mean_error
    ds_reach = np.where(p_reach > 0, p_reach * centred * (1 + stored.growth(3)), 0)
    ds_error = (
        ds_reach - np.abs(ds) + 2 * _underflow(weights, ds_reach, stored.underflow) / min(abs(scale or 1), 1)
    )
    beyond = np.maximum(dp_sizes, centred) * max(abs(scale), 1) > stored.largest
    lost = weights.lost | weights.unsteady | (beyond | ~np.isfinite(ds_error)).any(-1, keepdims=True)
    ds, ds_error = ds * scale, np.where(lost, 0, ds_error * abs(scale))
    of_q, of_k = Terms.of(ds, ds_error, k), Terms.of(ds.mT, ds_error.mT, q)
    of_v = Terms.of(p.mT, np.where(lost, 0, p_error).mT, upstream)
    anywhere = lost.any(-2, keepdims=True)
    dq, dk, dv = [
        terms._replace(error=np.where(where, np.inf, terms.error))
        for terms, where in ((of_q, lost), (of_k, anywhere), (of_v, anywhere))
    ]
    return dq, dk, dv
