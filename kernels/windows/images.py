"""Images of 1 to 3 spatial axes. The kernels see three, of which the first may have size 1."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from opconform.kernels.space import Shape, index_dtype, reach

PerAxis = int | Sequence[int]


def check_image(x: torch.Tensor, op: str) -> None:
    if not 3 <= x.ndim <= 5 or 0 in x.shape[1:]:
        raise ValueError(f"{op} needs [batch, channels, *size] with 1 to 3 spatial axes, not {list(x.shape)}")


def per_axis(value: PerAxis, x: torch.Tensor, name: str, least: int = 1) -> Shape:
    """One whole number for each spatial axis of `x`."""
    values = tuple(map(operator.index, value if isinstance(value, Sequence) else [value] * (x.ndim - 2)))
    if len(values) != x.ndim - 2 or min(values) < least:
        raise ValueError(f"{name} must be {least} or more for each of {x.ndim - 2} axes, not {value}")
    return values


def volume(x: torch.Tensor) -> torch.Tensor:
    """A view with three spatial axes."""
    return x[:, :, *[None] * (5 - x.ndim)]


def has_channels_last(x: torch.Tensor) -> bool:
    return x.shape[1] > 1 and x.stride(1) == 1 and x.stride(-1) != 1


def new_image(x: torch.Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    """Its channels are last in memory if those of `x` are."""
    if has_channels_last(x):
        return x.new_empty((shape[0], *shape[2:], shape[1]), dtype=dtype).movedim(-1, 1)
    return x.new_empty(tuple(shape), dtype=dtype)


def index_for(*tensors: torch.Tensor, least: int = 0) -> Any:
    return index_dtype(max(least, *[reach(one.shape, one.stride()) for one in tensors]))
