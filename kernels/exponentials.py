"""logsumexp, its cumulative form, and the two softmaxes.

All keep a sum of exponentials as a peak and the sum of exp(x - peak), which cannot overflow.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import Axes, check_float, check_tensors, scan_axis
from opconform.kernels.numerics import accumulator, constant, divide, larger, row_max, row_sum
from opconform.kernels.results import Backward, Reduction, produce, transform_backward
from opconform.kernels.templates import ACCUMULATOR, Fold, scan, transform


@triton.jit
def relative_exp(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """exp(x - peak), which is 1 at the peak even if that is infinite."""
    return tl.exp(tl.where(x == peak, 0, x - peak))


@triton.jit
def _lift(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return values[0], constant(1, values[0])


@triton.jit
def merge_exponentials(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    peak = row_max(state[0], mask)
    return peak, row_sum(state[1] * relative_exp(state[0], peak), mask)


@triton.jit
def _combine(peak: tl.tensor, total: tl.tensor, later_peak: tl.tensor, later_total: tl.tensor) -> tl.tuple:
    top = larger(peak, later_peak)
    rises = later_peak > peak
    weight = relative_exp(tl.where(rises, peak, later_peak), top)
    return top, tl.where(rises, later_total, total) + tl.where(rises, total, later_total) * weight


@triton.jit
def _scan(state: tl.tuple) -> tl.tuple:
    return tl.associative_scan(state, 1, _combine)


EXPONENTIALS = Fold((ACCUMULATOR, ACCUMULATOR), _lift, merge_exponentials, _combine, _scan)


@triton.jit
def _finish_logarithm(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (state[0] + tl.log(state[1]),)


@triton.jit
def _running_logarithm(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return _finish_logarithm(state, count, parameter)


@triton.jit
def finite_total(state: tl.tuple) -> tl.tensor:
    """NaN if the peak is infinite, since the row then has no shares to give."""
    return state[1] + (state[0] - state[0])


@triton.jit
def _softmax(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x = values[0]
    return (relative_exp(x, state[0]) * divide(constant(1, x), finite_total(state)),)


@triton.jit
def _log_softmax(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return ((values[0] - state[0]) - tl.log(finite_total(state)),)


# Gradients start again from x. A saved result of 16 bits would have lost too much.
@triton.jit
def _logsumexp_gradient(
    values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor
) -> tl.tuple:
    return (_softmax(values, state, count, parameter)[0] * values[1],)


@triton.jit
def _lift_upstream(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return values[0], constant(1, values[0]), values[1]


@triton.jit
def _merge_plain_upstream(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    peak, total = merge_exponentials((state[0], state[1]), mask, parameter)
    return peak, total, row_sum(state[2], mask)


@triton.jit
def _merge_weighted_upstream(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """The third part is a weighted mean: a sum that is divided last could overflow where that does not."""
    peak, total = merge_exponentials((state[0], state[1]), mask, parameter)
    share = state[1] * relative_exp(state[0], peak) * divide(constant(1, total), total)
    return peak, total, row_sum(state[2] * share, mask)


_WEIGHTED_UPSTREAM = Fold((ACCUMULATOR,) * 3, _lift_upstream, _merge_weighted_upstream, reads=2)
_PLAIN_UPSTREAM = Fold((ACCUMULATOR,) * 3, _lift_upstream, _merge_plain_upstream, reads=2)


@triton.jit
def _softmax_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (_softmax(values, state, count, parameter)[0] * (values[1] - state[2]),)


@triton.jit
def _log_softmax_gradient(
    values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor
) -> tl.tuple:
    return (values[1] - _softmax(values, state, count, parameter)[0] * state[2],)


# The gradient of logcumsumexp at i is exp(x[i]) times the sum over j >= i of upstream[j] / sum[j],
# which is again a scaled sum of exponentials.
@triton.jit
def _lift_reciprocal(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    _, upstream, peak, total = values
    return -peak, divide(upstream, total)


_RECIPROCALS = Fold(
    (ACCUMULATOR, ACCUMULATOR), _lift_reciprocal, merge_exponentials, _combine, _scan, reads=4
)


@triton.jit
def _running_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (tl.exp(values[0] + state[0]) * state[1],)


def logsumexp(
    x: torch.Tensor, axis: Axes = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """log(sum(exp(x))), without overflow. Integers and bools give float32."""
    over = Reduction.of(x, axis, keepdims)
    dtype = x.dtype if x.dtype.is_floating_point else torch.float32
    backward = over.backward(x, _logsumexp_gradient, EXPONENTIALS)
    return over.run(x, dtype, out, EXPONENTIALS, _finish_logarithm, backward, cast=dtype)


def logcumsumexp(
    x: torch.Tensor, axis: int | None = None, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """`logsumexp` of each prefix along `axis`."""
    check_tensors(x=x)
    check_float(x.dtype, "logcumsumexp")
    axes = scan_axis(axis, x.ndim)

    def fill(result: torch.Tensor) -> None:
        scan([x], axes, [result], EXPONENTIALS, _running_logarithm)

    def gradients(upstream: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor]:
        sums = [torch.empty_like(x, dtype=accumulator(x.dtype)) for _ in EXPONENTIALS.state]
        gradient = torch.empty_like(x)
        scan([x], axes, sums, EXPONENTIALS)
        scan([x, upstream, *sums], axes, [gradient], _RECIPROCALS, _running_gradient, reverse=True)
        return (gradient,)

    return produce(fill, [x], x.dtype, out, Backward(gradients, [x]))


def _shares(
    op: str, x: torch.Tensor, axis: int | None, out: torch.Tensor | None, apply: Any, *backward: Any
) -> torch.Tensor:
    check_tensors(x=x)
    check_float(x.dtype, op)
    axes = scan_axis(axis, x.ndim)

    def fill(result: torch.Tensor) -> None:
        transform([x], axes, result, apply, EXPONENTIALS)

    return produce(fill, [x], x.dtype, out, transform_backward(x, axes, lambda upstream: upstream, *backward))


def softmax(x: torch.Tensor, axis: int | None = -1, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """exp(x) / sum(exp(x)) along `axis`."""
    return _shares("softmax", x, axis, out, _softmax, _softmax_gradient, _WEIGHTED_UPSTREAM)


def log_softmax(x: torch.Tensor, axis: int | None = -1, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """x - logsumexp(x) along `axis`."""
    return _shares("log_softmax", x, axis, out, _log_softmax, _log_softmax_gradient, _PLAIN_UPSTREAM)
