"""group_norm, in two passes over [batch, groups, members, *space].

The first folds each group. In the second a row is one channel of one sample, so that its statistics, weight
and bias are loaded once a tile.
"""

import math
import operator
from dataclasses import dataclass, replace

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_float, check_tensors, real
from opconform.kernels.moments import MOMENTS
from opconform.kernels.normalization import PROJECTIONS, norm_gradient, standardized, statistics_of
from opconform.kernels.numerics import accumulator
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import Input, PerRow, Shape
from opconform.kernels.sums import SUM
from opconform.kernels.templates import kept_shape, reduce, transform


@triton.jit
def _normalize(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (standardized(values) * values[4] + values[5],)


@triton.jit
def _lift_weighted(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return values[0] * values[2], values[1] * values[2]


_WEIGHTED = replace(PROJECTIONS, lift=_lift_weighted, reads=3)


@triton.jit
def _gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """`parameter` is the size of a group, and the last two values are its projections."""
    x, factor, centre, scale, upstream, weight, slope, level = values
    return norm_gradient((x, factor, centre, scale, upstream, weight), (slope, level), parameter, parameter)


@dataclass(frozen=True)
class _Groups:
    shape: Shape  # [batch, groups, members, *space], with at least one axis of space
    eps: float

    @property
    def space(self) -> Shape:
        return tuple(range(3, len(self.shape)))

    def per_channel(self, tensor: torch.Tensor | None, default: int) -> Input:
        return default if tensor is None else PerRow(tensor.view(kept_shape(self.shape, (0, *self.space))))

    def buffers(self, x: torch.Tensor, axes: Shape, count: int) -> list[torch.Tensor]:
        return [x.new_empty(kept_shape(self.shape, axes), dtype=accumulator(x.dtype)) for _ in range(count)]

    def gradients(
        self, upstream: torch.Tensor, statistics: list[torch.Tensor], inputs: dict[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        x, weight = inputs["x"], self.per_channel(inputs.get("weight"), 1)
        found = {name: torch.empty_like(tensor) for name, tensor in inputs.items() if tensor.requires_grad}
        values = [x.view(self.shape), *map(PerRow, statistics), upstream.view(self.shape)]
        # For each channel of each sample: the sum of upstream * the standardised x, and that of the upstream.
        sums = self.buffers(x, self.space, 2)
        reduce([*values, 1], self.space, sums, PROJECTIONS)
        for name, part in zip(("weight", "bias"), sums, strict=True):
            if name in found:
                reduce([part], (0,), [found[name]], SUM)
        if "x" in found:
            projections = self.buffers(x, (2, *self.space), 2)
            reduce([*sums, getattr(weight, "tensor", weight)], (2,), projections, _WEIGHTED)
            values += [weight, *map(PerRow, projections)]
            size = math.prod(self.shape[2:])
            transform(values, self.space, found["x"].view(self.shape), _gradient, parameter=size)
        return found


def group_norm(
    x: torch.Tensor,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    *,
    num_groups: int,
    eps: float = 1e-5,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """(x - mean) / sqrt(var + eps) * weight + bias, over each group of channels of [batch, channels, ...]."""
    given = {name: one for name, one in {"weight": weight, "bias": bias}.items() if one is not None}
    check_tensors(x=x, **given)
    check_float(x.dtype, "group_norm")
    if x.ndim < 2 or operator.index(num_groups) < 1 or x.shape[1] % num_groups:
        raise ValueError(f"x must be [batch, channels, ...] in {num_groups} groups, not {list(x.shape)}")
    for name, tensor in given.items():
        if tensor.shape != x.shape[1:2]:
            raise ValueError(f"{name} must have shape [{x.shape[1]}], not {list(tensor.shape)}")
        if tensor.dtype not in (x.dtype, accumulator(x.dtype)):
            raise TypeError(f"{name} has dtype {tensor.dtype}, but x has {x.dtype}")
    groups = _Groups((len(x), num_groups, x.shape[1] // num_groups, *(x.shape[2:] or (1,))), real(eps, "eps"))
    statistics = groups.buffers(x, (2, *groups.space), 3)

    def fill(result: torch.Tensor) -> None:
        grouped = x.view(groups.shape)
        reduce([grouped], (2, *groups.space), statistics, MOMENTS, statistics_of, parameter=groups.eps)
        values = [
            grouped,
            *map(PerRow, statistics),
            groups.per_channel(weight, 1),
            groups.per_channel(bias, 0),
        ]
        transform(values, groups.space, result.view(groups.shape), _normalize)

    def gradients(upstream: torch.Tensor, *saved: torch.Tensor) -> list[torch.Tensor | None]:
        found = groups.gradients(upstream, statistics, dict(zip(names, saved, strict=True)))
        return [found.get(name) for name in names]

    names, inputs = ("x", *given), [x, *given.values()]
    return produce(fill, inputs, x.dtype, out, Backward(gradients, inputs))
