"""The dtype in which operands of different dtypes meet, by PyTorch's rules."""

import functools
from collections.abc import Sequence

import torch

from opconform.kernels.numerics import TRITON_DTYPES
from opconform.kernels.pointwise.template import Operand

_INTEGERS = sorted(
    (one for one in TRITON_DTYPES if one != torch.bool and not one.is_floating_point),
    key=lambda one: one.itemsize,
)


def _kind(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def holds(dtype: torch.dtype, least: float, most: float) -> bool:
    return dtype not in _INTEGERS or torch.iinfo(dtype).min <= least <= most <= torch.iinfo(dtype).max


def _promoted(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    """PyTorch itself does not promote the unsigned dtypes of over 8 bits."""
    if first == second or _kind(first) != _kind(second):
        return max(first, second, key=_kind)
    if first.is_floating_point:
        return torch.float64 if torch.float64 in (first, second) else torch.float32
    ranges = torch.iinfo(first), torch.iinfo(second)
    for dtype in _INTEGERS:
        if all(holds(dtype, one.min, one.max) for one in ranges):
            return dtype
    raise TypeError(f"no integer dtype holds both {first} and {second}")


def _of_number(number: float) -> torch.dtype:
    if isinstance(number, int):
        return torch.bool if isinstance(number, bool) else torch.int64
    return torch.get_default_dtype()


def common_dtype(operands: Sequence[Operand]) -> torch.dtype:
    """A 0-d tensor beside one with dimensions, or a number beside a tensor, counts only by its kind."""
    tensors = [one for one in operands if isinstance(one, torch.Tensor)]
    groups = (
        [one.dtype for one in tensors if one.ndim],
        [one.dtype for one in tensors if not one.ndim],
        [_of_number(one) for one in operands if not isinstance(one, torch.Tensor)],
    )
    return max((functools.reduce(_promoted, group) for group in groups if group), key=_kind)
