"""cross_entropy. One pass folds the logits of each row, and a small launch then picks out its target."""

import operator
from dataclasses import replace

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_float, check_tensors, real
from opconform.kernels.exponentials import EXPONENTIALS, finite_total, merge_exponentials, relative_exp
from opconform.kernels.numerics import accumulator, constant, divide, row_sum
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import BULKY, POSITION, Input, PerColumn, PerRow, arrange, per_row
from opconform.kernels.sums import add_up
from opconform.kernels.templates import ACCUMULATOR, Fold, kept_shape, reduce, transform
from opconform.kernels.tiles import Lanes, claim, load, load_all, one_column, store_all

_IGNORED = tl.constexpr(-1)


@triton.jit
def _lift_smoothed(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    x, weight = values
    return x, constant(1, x), constant(0, x), weight.to(x.dtype)


@triton.jit
def _merge_smoothed(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """Gaps to the peak are summed, and not logits, which would cancel against the peak in the end."""
    peaks, totals, gaps, weights = state
    peak, total = merge_exponentials((peaks, totals), mask, parameter)
    gaps += weights * tl.where(peaks == peak, 0, peak - peaks)
    return peak, total, row_sum(gaps, mask), row_sum(tl.broadcast_to(weights, mask.shape), mask)


# The state of EXPONENTIALS, the sum of weight * (peak - x), and the sum of the weights.
_SMOOTHED = Fold((ACCUMULATOR,) * 4, _lift_smoothed, _merge_smoothed, reads=2, bulky=True)


@triton.jit
def target_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    classes: tl.tensor,
    ignored: tl.int64,
    smoothing: tl.float64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each row's loss; the weight of its target; the weight of all its classes in the loss; its target."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = one_column(chunk)
    target, peak, total = load_all((inputs[2], inputs[3], inputs[4]), row, column, None)
    counts = target != ignored
    picked = Lanes(target.to(INDEX), row.inside & counts & (target >= 0) & (target < classes), ())
    weight = tl.where(picked.inside, load(inputs[1], row, picked).to(peak.dtype), float("nan"))
    logarithm = tl.log(finite_total((peak, total)))
    loss, mass = ((peak - load(inputs[0], row, picked)) + logarithm) * weight, weight
    if len(inputs) > 5:
        gaps, weights = load_all((inputs[5], inputs[6]), row, column, None)
        share = tl.full((1, 1), smoothing, tl.float64)
        kept, spread = (
            (1 - share).to(peak.dtype),
            divide(share.to(peak.dtype), tl.full((1, 1), classes, tl.int64)),
        )
        loss, mass = kept * loss + spread * (gaps + weights * logarithm), kept * weight + spread * weights
    place = tl.where(counts, tl.where(picked.inside, target, 0), _IGNORED)
    store_all(outputs, row, column, (tl.where(counts, loss, 0), tl.where(counts, weight, 0), mass, place))


@triton.jit
def _finish_total(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """`parameter` says whether it is a mean."""
    divisor = tl.where(parameter != 0, state[1], 1)
    return divide(state[0], divisor), divisor


_TOTALS = Fold((ACCUMULATOR, ACCUMULATOR), None, add_up, reads=2)


@triton.jit
def _gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """`parameter` is the smoothing. All but the first three values are one for each row."""
    x, position, weights, peak, total, weight, mass, place, upstream, divisor = values
    kept, spread = (1 - parameter).to(x.dtype), divide(parameter.to(x.dtype), count)
    shares = relative_exp(x, peak) * divide(mass, finite_total((peak, total)))
    slope = shares - spread * weights - tl.where(position == place, kept * weight, 0)
    return (tl.where(place == _IGNORED, 0, slope * divide(upstream, divisor)),)


def _check(x: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None, axis: int) -> None:
    check_float(x.dtype, "cross_entropy")
    if target.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"target must be int32 or int64, not {target.dtype}")
    if not x.ndim or not x.shape[axis] or target.shape != x.shape[:axis] + x.shape[axis + 1 :]:
        raise ValueError(f"logits of shape {list(x.shape)} do not fit targets of shape {list(target.shape)}")
    if weight is not None and weight.shape != (x.shape[axis],):
        raise ValueError(f"weight must have shape [{x.shape[axis]}], not {list(weight.shape)}")
    if weight is not None and weight.dtype not in (x.dtype, accumulator(x.dtype)):
        raise TypeError(f"weight has dtype {weight.dtype}, but x has {x.dtype}")
    if weight is not None and weight.requires_grad and torch.is_grad_enabled():
        raise ValueError("cross_entropy has no gradient for weight")


def cross_entropy(
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    """The classes lie on axis 1. A target out of range gives NaN, so that nothing waits for a check."""
    check_tensors(x=x, target=target, **({} if weight is None else {"weight": weight}))
    axis, smoothing, ignored = (
        int(x.ndim > 1),
        real(label_smoothing, "label_smoothing"),
        operator.index(ignore_index),
    )
    _check(x, target, weight, axis)
    if reduction not in ("none", "mean", "sum") or not 0 <= smoothing <= 1:
        raise ValueError("reduction must be none, mean or sum, and label_smoothing from 0 to 1")
    kept, wide = kept_shape(tuple(x.shape), (axis,)), accumulator(x.dtype)
    weights: Input = 1 if weight is None else PerColumn(weight.view(-1, *[1] * (x.ndim - axis - 1)))
    state = [x.new_empty(kept, dtype=wide) for _ in range(4 if smoothing else 2)]
    own, mass = (x.new_empty(kept, dtype=wide) for _ in range(2))
    place = x.new_empty(kept, dtype=torch.int32 if x.shape[axis] < 2**31 else torch.int64)
    divisor = None if reduction == "none" else x.new_empty((1,) * x.ndim, dtype=wide)

    def fill(result: torch.Tensor) -> None:
        losses = result.view(kept) if divisor is None else x.new_empty(kept, dtype=wide)
        reduce([x, weights] if smoothing else [x], (axis,), state, _SMOOTHED if smoothing else EXPONENTIALS)
        inputs = [x, weights, *map(PerRow, [target.view(kept), *state])]
        space, loaded, stored = arrange(tuple(x.shape), (axis,), inputs, [losses, own, mass, place])
        space = replace(space.with_columns(1).cramped(), adjacent_rows=1)
        numbers = {"classes": x.shape[axis], "ignored": ignored, "smoothing": smoothing}
        space.launch(
            target_kernel, space.tiling(), BULKY // 2, inputs=loaded, outputs=per_row(stored), **numbers
        )
        if divisor is not None:
            everything, mean = tuple(range(x.ndim)), reduction == "mean"
            reduce([losses, own], everything, [result, divisor], _TOTALS, _finish_total, parameter=mean)

    def gradients(upstream: torch.Tensor, x: torch.Tensor, *weight: torch.Tensor) -> tuple[torch.Tensor]:
        gradient, above = torch.empty_like(x), upstream.view(kept if divisor is None else divisor.shape)
        rows = [
            *map(PerRow, [*state[:2], own, mass, place, above]),
            1 if divisor is None else PerRow(divisor),
        ]
        transform(
            [x, POSITION, weights if smoothing else 1, *rows],
            (axis,),
            gradient,
            _gradient,
            parameter=smoothing,
        )
        return (gradient,)

    # The weight is saved only so that autograd notices if it changes.
    backward = Backward(gradients, [x] if weight is None else [x, weight])
    return produce(fill, [x], x.dtype, None, backward, tuple(target.shape) if divisor is None else ())
