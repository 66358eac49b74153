"""Where a result goes: a new tensor, which autograd tracks, or the caller's `out`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opconform.kernels.arguments import Axes, check_tensors, some_axes
from opconform.kernels.space import Input, PerRow, Shape
from opconform.kernels.templates import Fold, copy, kept_shape, reduce, transform

Fill = Callable[[torch.Tensor], None]


@dataclass(frozen=True)
class Backward:
    """`gradients(upstream, *saved)` gives one gradient, or None, for each input."""

    gradients: Callable[..., Sequence[torch.Tensor | None]]
    saved: Sequence[torch.Tensor | None] = ()


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Callable[[], torch.Tensor], backward: Backward, *inputs: Any) -> Any:
        context.gradients = backward.gradients
        context.save_for_backward(*backward.saved)
        return forward()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: torch.Tensor) -> Any:
        return None, None, *context.gradients(upstream, *context.saved_tensors)


def _needs_gradient(inputs: Sequence[torch.Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)


def tracked(
    forward: Callable[[], torch.Tensor], backward: Backward, inputs: Sequence[torch.Tensor]
) -> torch.Tensor:
    return _Tracked.apply(forward, backward, *inputs) if _needs_gradient(inputs) else forward()


def produce(
    fill: Fill,
    inputs: Sequence[torch.Tensor],
    dtype: torch.dtype,
    out: torch.Tensor | None,
    backward: Backward | None = None,
    shape: Shape | None = None,
) -> torch.Tensor:
    """Have `fill` write the result. Without `shape`, that has the first input's shape and order in memory."""
    x = inputs[0]

    def forward() -> torch.Tensor:
        result = torch.empty_like(x, dtype=dtype) if shape is None else x.new_empty(shape, dtype=dtype)
        fill(result)
        return result

    if out is None:
        return tracked(forward, backward, inputs) if backward and dtype.is_floating_point else forward()
    check_tensors(x=x, out=out)
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {dtype}")
    if backward is not None and _needs_gradient([*inputs, out]):
        raise ValueError("out= does not support autograd, but a tensor requires a gradient")
    wanted = x.shape if shape is None else shape
    if out.shape == wanted and _overlaps_itself(out):
        raise ValueError("several elements of out share one place in memory")
    # Programs run in any order, so one must not write what another has yet to read.
    aside = forward() if any(_shares_memory(out, tensor) for tensor in inputs) else None
    if out.shape != wanted:
        out.resize_(wanted)
    if aside is None:
        fill(out)
    else:
        copy(aside, out)
    torch.autograd.graph.increment_version(out)
    return out


def _overlaps_itself(tensor: torch.Tensor) -> bool:
    broadcast = any(
        size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return broadcast and tensor.numel() > 0


def _shares_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    first, second = sorted((one.untyped_storage(), other.untyped_storage()), key=lambda own: own.data_ptr())
    return not one.is_meta and second.data_ptr() < first.data_ptr() + first.nbytes()


def transform_backward(
    x: torch.Tensor, axes: Shape, as_input: Callable[[torch.Tensor], Input], *stages: Any, **options: Any
) -> Backward:
    """The gradient as a `transform` of `x` and of `as_input(upstream)`."""

    def gradients(upstream: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor]:
        gradient = torch.empty_like(x)
        transform([x, as_input(upstream)], axes, gradient, *stages, **options)
        return (gradient,)

    return Backward(gradients, [x])


@dataclass(frozen=True)
class Reduction:
    """The checked axes of one call of a reduction."""

    axes: Shape
    shape: Shape  # of the result
    kept: Shape  # of the result with `keepdims`
    count: int  # the elements behind each of the result's

    @staticmethod
    def of(x: torch.Tensor, axis: Axes, keepdims: bool) -> "Reduction":
        check_tensors(x=x)
        axes = some_axes(axis, x.ndim)
        kept = kept_shape(x.shape, axes)
        shape = kept if keepdims else tuple(size for at, size in enumerate(x.shape) if at not in axes)
        return Reduction(axes, shape, kept, math.prod(x.shape[at] for at in axes))

    def check_not_empty(self, op: str) -> None:
        if not self.count:
            raise ValueError(f"{op} of no elements is not defined, and a reduced axis has length 0")

    def run(
        self,
        x: torch.Tensor,
        dtype: torch.dtype,
        out: torch.Tensor | None,
        fold: Fold,
        finish: Any = None,
        backward: Backward | None = None,
        **options: Any,
    ) -> torch.Tensor:
        def fill(result: torch.Tensor) -> None:
            reduce([x], self.axes, [result], fold, finish, **options)

        return produce(fill, [x], dtype, out, backward, self.shape)

    def per_row(self, upstream: torch.Tensor) -> PerRow:
        return PerRow(upstream.view(self.kept))

    def backward(self, x: torch.Tensor, *stages: Any, **options: Any) -> Backward:
        return transform_backward(x, self.axes, self.per_row, *stages, **options)
