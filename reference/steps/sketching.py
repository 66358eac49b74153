"""What an op will cost, and the type of its result, without doing its arithmetic.

Torch's meta tensors would serve, but they import Dynamo and take 20 times as long for each op.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

# Work is counted in elements that pass through one step. The reference takes about 12 ns for each.
WORK_OF_A_PROBE = 4e6
SKETCHED_FROM = 8192
_OF_ANY_OP = 2000
_OF_A_MULTIPLY_ADD = 1 / 16

_MATRICES = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}  # where the left factor is
_FACTORIES = {"zeros", "ones", "full", "empty", "empty_strided"}
_SAME_TYPE = {"_softmax", "_log_softmax", "_safe_softmax", "tril", "triu", "flip", "roll"}
_NORMS = {"native_layer_norm", "native_group_norm", "native_batch_norm"}
_REDUCTIONS = {"sum", "mean", "amax", "amin", "logsumexp", "var", "std", "var_mean"}
_STEPS = dict.fromkeys((*_NORMS, "_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "var", "std"), 6)


def _broadcast(operands: Sequence[Any]) -> list[int]:
    rank = max([one.ndim for one in operands])
    sizes = zip(*[(1,) * (rank - one.ndim) + tuple(one.shape) for one in operands], strict=True)
    return [max(each) if min(each) else 0 for each in sizes]


def work_of(name: str, pointwise: bool, args: Sequence[Any], operands: Sequence[Any]) -> float:
    sizes = [one.numel() for one in operands]
    elements: float = max(sizes, default=0)
    if pointwise and len(sizes) > 1 and math.prod(sizes) > SKETCHED_FROM:
        elements = math.prod(_broadcast(operands))
    elif name in _MATRICES:
        left, right = args[_MATRICES[name] :][:2]
        results = math.prod(left.shape[:-1]) * right.shape[-1]
        elements = results * (1 + left.shape[-1] * _OF_A_MULTIPLY_ADD) + elements / 4
    elif name == "convolution":
        x, weight, _, stride, _, _, transposed, _, groups = args
        places = x.numel() / max(x.shape[1], 1) / (1 if transposed else math.prod(stride))
        # In float64 a convolution unfolds its input, and loops over its groups.
        unfolded = places * weight[:1].numel() * groups
        elements += places * weight.numel() * _OF_A_MULTIPLY_ADD + unfolded / 2 + groups * _OF_ANY_OP / 4
        elements += places * (weight.shape[1] * groups * math.prod(stride) if transposed else weight.shape[0])
    elif name in _FACTORIES or name.startswith("new_"):
        elements = math.prod(args[len(operands)])
    elif name == "eye":
        elements = args[0] * args[-1]
    elif name == "repeat":
        elements *= math.prod(args[1])
    elif name == "cat":
        elements = sum(sizes)
    elif name in ("embedding", "index", "index_select") and len(sizes) > 1 and args[0].ndim:
        along = args[0].shape[args[1] if name == "index_select" else 0]
        elements += sizes[0] / max(along, 1) * max(sizes[1:])
    return _OF_ANY_OP + elements * _STEPS.get(name, 1)


def sketch(shape: Sequence[int], dtype: torch.dtype, like: Any = None) -> Any:
    """Zeros that take no memory until they are touched. Their axes lie in memory as those of `like` do."""
    flat = torch.from_numpy(np.zeros(max(math.prod(shape), 1) * dtype.itemsize, np.uint8)).view(dtype)
    axes = list(range(len(shape)))
    if like is not None and like.ndim == len(shape) and 0 not in like.stride():
        axes.sort(key=like.stride, reverse=True)
    laid = flat[: math.prod(shape)].view([shape[axis] for axis in axes])
    return laid.permute([axes.index(axis) for axis in range(len(shape))]).detach()


def _corner(item: Any, axes: Sequence[int] | None = None, size: int = 1) -> Any:
    if not isinstance(item, torch.Tensor) or not item.ndim:
        return item
    cut = range(item.ndim) if axes is None else [axis % item.ndim for axis in axes]
    shape = [min(one, size) if axis in cut else one for axis, one in enumerate(item.shape)]
    return item.as_strided(shape, item.stride())


def sketched(op: Any, name: str, pointwise: bool, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Zeros in place of a common op's results, or None. The op itself checks a corner of its operands."""
    first = args[0]
    if pointwise or name == "_to_copy":
        operands = [one for one in args if isinstance(one, torch.Tensor)]
        shape = np.broadcast_shapes(*[tuple(one.shape) for one in operands])
        corner = op(*map(_corner, args), **keywords)
        if not isinstance(corner, torch.Tensor):
            return None
        kept = keywords.get("memory_format") in (None, torch.preserve_format)
        return sketch(shape, corner.dtype, max(operands, key=torch.numel) if kept else None)
    if name in _MATRICES:
        at = _MATRICES[name]
        added = [one.expand(*args[1].shape[:-1], args[2].shape[-1])[..., :0, :] for one in args[:at]]
        corner = op(*added, _corner(args[at], [-2], 0), *args[at + 1 :], **keywords)
        return sketch((*args[at].shape[:-1], corner.shape[-1]), corner.dtype)
    if name == "convolution":
        corner = op(first[:0], *args[1:])
        return sketch((len(first), *corner.shape[1:]), corner.dtype)
    if name == "convolution_backward" and not args[-1][2]:
        return (*[sketch(one.shape, one.dtype) for one in args[1:3]], None)
    if name in _REDUCTIONS:
        return op(_corner(first, args[1] or None if len(args) > 1 else None, 2), *args[1:], **keywords)
    if name in _FACTORIES - {"empty_strided"}:
        return sketch(first, op([], *args[1:], **keywords).dtype)
    if name in _SAME_TYPE:
        return sketch(first.shape, first.dtype)
    if name in _NORMS:
        return sketch(first.shape, first.dtype), first.new_empty(0), first.new_empty(0)
    return None
