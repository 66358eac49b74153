"""Sums, means and counts, and the cumulative sum."""

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import Axes, check_float, check_tensors, chosen_dtype, scan_axis, total_dtype
from opconform.kernels.numerics import HALVES, accumulable, accumulator, divide, row_sum
from opconform.kernels.results import Backward, Reduction, produce
from opconform.kernels.templates import ACCUMULATOR, Fold, copy, scan, transform


@triton.jit
def add_up(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return [row_sum(part, mask) for part in state]


@triton.jit
def _add(earlier: tl.tensor, later: tl.tensor) -> tl.tuple:
    return (earlier + later,)


@triton.jit
def _partial_sums(state: tl.tuple) -> tl.tuple:
    return tl.associative_scan(state, 1, _add)


@triton.jit
def lift_term(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return (accumulable(values[0]),)


@triton.jit
def _lift_number(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    x = values[0]
    return (accumulable(tl.where(x == x, x, 0)),)


@triton.jit
def _lift_counted_number(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    x = values[0]
    return tl.where(x == x, x, 0), (x == x).to(tl.int32)


@triton.jit
def _lift_nonzero(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return ((values[0] != 0).to(tl.int32),)


@triton.jit
def _lift_nonzero_number(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return _lift_nonzero(_lift_number(values, parameter), parameter)


@triton.jit
def _lift_product(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return (accumulable(values[0]) * accumulable(values[1]),)


SUM = Fold((ACCUMULATOR,), lift_term, add_up, _add, _partial_sums)
DOT = Fold((ACCUMULATOR,), _lift_product, add_up, reads=2)
NONZERO = Fold((torch.int64,), _lift_nonzero, add_up)
_NONZERO_NUMBERS = Fold((torch.int64,), _lift_nonzero_number, add_up)
_NAN_SUM = Fold((ACCUMULATOR,), _lift_number, add_up)
_NAN_MEAN = Fold((ACCUMULATOR, torch.int64), _lift_counted_number, add_up)


@triton.jit
def _finish_mean(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (divide(state[0], count),)


@triton.jit
def _finish_nanmean(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (divide(state[0], state[1]),)


@triton.jit
def _finish_at_least(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return ((state[0] >= parameter.to(tl.int64)).to(tl.int32),)


@triton.jit
def _mean_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (divide(values[0], count),)


@triton.jit
def _nansum_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    return (tl.where(x == x, upstream, 0),)


@triton.jit
def _nanmean_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    if x.dtype == tl.float64:
        upstream = upstream.to(tl.float64)
    return (tl.where(x == x, divide(upstream, state[1]), 0),)


def _spread(x: torch.Tensor, over: Reduction, divided: bool) -> Backward:
    """The gradient of a sum or a mean, which does not need `x` to be kept."""
    shape, dtype = x.shape, x.dtype

    def gradients(upstream: torch.Tensor) -> tuple[torch.Tensor]:
        gradient, source = upstream.new_empty(shape, dtype=dtype), over.per_row(upstream)
        if divided:
            transform([source], over.axes, gradient, _mean_gradient, cast=accumulator(dtype, upstream.dtype))
        else:
            copy(source, gradient, over.axes)
        return (gradient,)

    return Backward(gradients)


def sum(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The sum over `axis`, after a cast to `dtype`. Integers and bools give int64, and wrap."""
    over, dtype = Reduction.of(x, axis, keepdims), total_dtype(x, dtype, out)
    return over.run(x, dtype, out, SUM, None, _spread(x, over, False), cast=dtype)


def nansum(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """As `sum`, with NaN counted as zero."""
    over, dtype = Reduction.of(x, axis, keepdims), total_dtype(x, dtype, out)
    if dtype == torch.bool:  # a cast to an integer turns NaN into 0, but one to bool would not
        return over.run(x, dtype, out, _NONZERO_NUMBERS)
    return over.run(x, dtype, out, _NAN_SUM, None, over.backward(x, _nansum_gradient), cast=dtype)


def mean(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The mean over `axis`. Integers need a float `dtype`. A cast to 16 bits comes last."""
    over, result = Reduction.of(x, axis, keepdims), chosen_dtype(dtype, out) or x.dtype
    if not result.is_floating_point or not (dtype or x.dtype).is_floating_point:
        raise TypeError(f"mean cannot take {x.dtype} to {result}: pass a floating-point dtype=")
    cast = torch.float32 if result in HALVES else result
    return over.run(x, result, out, SUM, _finish_mean, _spread(x, over, True), cast=cast)


def nanmean(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The mean of the elements that are not NaN, after a cast to `dtype`."""
    over, dtype = Reduction.of(x, axis, keepdims), chosen_dtype(dtype, out) or x.dtype
    check_float(x.dtype, "nanmean")
    check_float(dtype, "nanmean")
    backward = over.backward(x, _nanmean_gradient, _NAN_MEAN)
    return over.run(x, dtype, out, _NAN_MEAN, _finish_nanmean, backward, cast=dtype)


def count_nonzero(
    x: torch.Tensor, axis: Axes = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """How many elements are not zero, as int64. NaN counts."""
    return Reduction.of(x, axis, keepdims).run(x, torch.int64, out, NONZERO)


def _truth(
    x: torch.Tensor, axis: Axes, keepdims: bool, out: torch.Tensor | None, every: bool
) -> torch.Tensor:
    """PyTorch keeps uint8, which was once its bool, and reads an empty `axis` otherwise than in a sum."""
    over = Reduction.of(x, axis, keepdims)
    if axis in ((), []):
        over = Reduction((), x.shape, x.shape, 1)
    dtype = torch.uint8 if (chosen_dtype(None, out) or x.dtype) == torch.uint8 else torch.bool
    return over.run(x, dtype, out, NONZERO, _finish_at_least, parameter=over.count if every else 1)


def any(
    x: torch.Tensor, axis: Axes = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """Whether some element is not zero: bool, or uint8 for uint8. `axis=()` reduces nothing."""
    return _truth(x, axis, keepdims, out, every=False)


def all(
    x: torch.Tensor, axis: Axes = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """Whether no element is zero: bool, or uint8 for uint8. `axis=()` reduces nothing."""
    return _truth(x, axis, keepdims, out, every=True)


def cumsum(
    x: torch.Tensor,
    axis: int | None = None,
    *,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The sum of each prefix along `axis`, with dtypes as for `sum`."""
    check_tensors(x=x)
    axes, dtype, own = scan_axis(axis, x.ndim), total_dtype(x, dtype, out), x.dtype

    def gradients(upstream: torch.Tensor) -> tuple[torch.Tensor]:
        gradient = torch.empty_like(upstream, dtype=own)
        scan([upstream], axes, [gradient], SUM, reverse=True, cast=accumulator(own, upstream.dtype))
        return (gradient,)

    return produce(
        lambda result: scan([x], axes, [result], SUM, cast=dtype), [x], dtype, out, Backward(gradients)
    )
