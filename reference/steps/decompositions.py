"""Fused ATen ops, written as the steps that a sound kernel may take.

Softmax, the norms and the statistics work in float32 and round once. A loss, and a product with a bias, round
at each step, as they would if the user had written them out.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table

from opconform.reference.steps.rules import has_rule
from opconform.reference.steps.tape import HALVES

aten = torch.ops.aten

# One that returns NotImplemented leaves the op whole.
Decomposition = Callable[..., Any]
_OURS: dict[Any, Decomposition] = {}
_ROUND_AT_EACH_STEP = ("loss", "entropy", "glu_backward", "_prelu_kernel")


def _of(*ops: Any) -> Callable[[Decomposition], Decomposition]:
    def register(function: Decomposition) -> Decomposition:
        _OURS.update(dict.fromkeys(ops, function))
        return function

    return register


@functools.cache
def decomposition_of(op: Any) -> Decomposition | None:
    """Ours; or, for an op that has no rule, torch's own in terms of other ATen ops."""
    name, theirs = op.overloadpacket.__name__, decomposition_table.get(op)
    if op in _OURS or has_rule(name) or getattr(theirs, "__module__", "") != "torch._decomp.decompositions":
        return _OURS.get(op)
    found: Decomposition = (
        inspect.unwrap(theirs) if any(part in name for part in _ROUND_AT_EACH_STEP) else theirs
    )
    return found


def _wide(x: Any) -> Any:
    return x.float() if x is not None and x.dtype in HALVES else x


def _dims(x: Any, dims: Sequence[int] | int | None) -> list[int]:
    return [dims] if isinstance(dims, int) else list(dims or range(x.ndim))


def _count(x: Any, dims: Sequence[int]) -> int:
    return math.prod([x.shape[dim] for dim in dims]) if x.ndim else 1


def _mean(x: Any, dims: Sequence[int], keepdim: bool = True) -> Any:
    return x.sum(dims, keepdim) / _count(x, dims)


def _logsumexp(x: Any, dims: Sequence[int]) -> Any:
    if not x.numel():
        return x.sum(dims, True).log()
    top = x.amax(dims, True).nan_to_num(0, 0, 0)
    return top + (x - top).exp().sum(dims, True).log()


@_of(aten.logsumexp.default)
def _reduced_logsumexp(x: Any, dims: Sequence[int], keepdim: bool = False) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    found = _logsumexp(_wide(x), _dims(x, dims)).to(x.dtype)
    return found if keepdim else found.squeeze(_dims(x, dims))


@_of(aten._log_softmax.default)
def _log_softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    return (_wide(x) - _logsumexp(_wide(x), [dim])).to(x.dtype).contiguous()


@_of(aten._softmax.default, aten._safe_softmax.default)
def _softmax(x: Any, dim: int, _: Any = None) -> Any:
    """By way of the logarithm of the sum, which is how a backward kernel recomputes it."""
    return (_wide(x) - _logsumexp(_wide(x), [dim])).exp().to(x.dtype).contiguous()


@_of(aten._softmax_backward_data.default)
def _softmax_backward(g: Any, y: Any, dim: int, dtype: torch.dtype) -> Any:
    g, y = _wide(g), _wide(y)
    return (y * (g - (g * y).sum(dim, True))).to(dtype).contiguous()


@_of(aten._log_softmax_backward_data.default)
def _log_softmax_backward(g: Any, y: Any, dim: int, dtype: torch.dtype) -> Any:
    g = _wide(g)
    return (g - _wide(y).exp() * g.sum(dim, True)).to(dtype).contiguous()


@_of(aten.mean.default, aten.mean.dim)
def _reduced_mean(x: Any, dims: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not (dtype or x.dtype).is_floating_point:
        return NotImplemented
    return _mean(_wide(x.to(dtype or x.dtype)), _dims(x, dims), keepdim).to(dtype or x.dtype)


def _spread(root: bool, both: bool) -> Decomposition:
    def spread(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
        if not x.is_floating_point():
            return NotImplemented
        wide, dims = _wide(x), _dims(x, dim)
        mean = _mean(wide, dims)
        freedom = max(_count(x, dims) - (1 if correction is None else correction), 0)
        variance = (wide - mean).pow(2).sum(dims, keepdim) / freedom
        found = (variance.sqrt() if root else variance).to(x.dtype)
        return (found, mean.reshape(found.shape).to(x.dtype)) if both else found

    return spread


_OURS |= {
    aten.var.correction: _spread(False, False),
    aten.std.correction: _spread(True, False),
    aten.var_mean.correction: _spread(False, True),
    aten.std_mean.correction: _spread(True, True),
}


@_of(aten.linalg_vector_norm.default, aten.norm.Scalar, aten.norm.ScalarOpt_dim)
def _norm(x: Any, order: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not (x.is_floating_point() and x.numel() and order):
        return NotImplemented
    sizes, dims = _wide(x.to(dtype or x.dtype)).abs(), _dims(x, dim)
    if math.isinf(order):
        found = sizes.amax(dims, keepdim) if order > 0 else sizes.amin(dims, keepdim)
    else:
        found = sizes.sum(dims, keepdim) if order == 1 else sizes.pow(order).sum(dims, keepdim).pow(1 / order)
    return found.to(dtype or x.dtype)


def _statistics(x: Any, dims: Sequence[int]) -> tuple[Any, Any, Any]:
    mean = _mean(x, dims)
    return (centred := x - mean), mean, _mean(centred.pow(2), dims)


def _affine(z: Any, weight: Any, bias: Any, shape: Sequence[int]) -> Any:
    z = z if weight is None else z * _wide(weight).reshape(shape)
    return z if bias is None else z + _wide(bias).reshape(shape)


def _through_statistics(h: Any, z: Any, rstd: Any, dims: Sequence[int]) -> Any:
    return rstd * (h - _mean(h, dims) - z * _mean(h * z, dims))


def _gradients(
    dx: Any, g: Any, z: Any, x: Any, weight: Any, dims: Sequence[int], mask: Sequence[bool]
) -> Any:
    """Those of a norm's input, weight and bias. Autograd casts the last two to their own dtypes."""
    terms = (g * z if mask[1] else None, g if mask[2] else None)
    sums = [one if one is None or not dims else one.sum(dims) for one in terms]
    return dx.reshape(x.shape).to(x.dtype) if mask[0] else None, *sums


# The statistics stay in float32, as on a GPU, though torch on a CPU saves them in the input's dtype.
@_of(aten.native_layer_norm.default)
def _layer_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    centred, mean, variance = _statistics(_wide(x), list(range(x.ndim - len(shape), x.ndim)))
    rstd = (variance + eps).rsqrt()
    return _affine(centred * rstd, weight, bias, shape).to(x.dtype).contiguous(), mean, rstd


@_of(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    g: Any, x: Any, shape: Any, mean: Any, rstd: Any, weight: Any, bias: Any, mask: Any
) -> Any:
    g, z, outer = _wide(g), (_wide(x) - mean) * rstd, x.ndim - len(shape)
    if weight is None and bias is None:  # it is the output then, which a kernel may have saved
        z = _wide(z.to(x.dtype))
    dx = _through_statistics(_affine(g, weight, None, shape), z, rstd, list(range(outer, x.ndim)))
    return _gradients(dx, g, z, x, weight, list(range(outer)), mask)


@_of(aten.native_group_norm.default)
def _group_norm(
    x: Any, weight: Any, bias: Any, n: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    centred, mean, variance = _statistics(_wide(x).reshape(n, groups, channels // groups * area), [2])
    rstd = (variance + eps).rsqrt()
    found = _affine((centred * rstd).reshape(n, channels, area), weight, bias, [channels, 1])
    return found.reshape(x.shape).to(x.dtype), mean.squeeze(2), rstd.squeeze(2)


@_of(aten.native_group_norm_backward.default)
def _group_norm_backward(
    g: Any,
    x: Any,
    mean: Any,
    rstd: Any,
    weight: Any,
    n: int,
    channels: int,
    area: int,
    groups: int,
    mask: Any,
) -> Any:
    g, rstd = _wide(g).reshape(n, channels, area), rstd.unsqueeze(2)
    z = (_wide(x).reshape(n, groups, channels // groups * area) - mean.unsqueeze(2)) * rstd
    dx = _through_statistics(_affine(g, weight, None, [channels, 1]).reshape(z.shape), z, rstd, [2])
    return _gradients(dx, g, z.reshape(g.shape), x, weight, [0, 2], mask)


def _channels(x: Any) -> tuple[list[int], list[int]]:
    return [0, *range(2, x.ndim)], [x.shape[1], *[1] * (x.ndim - 2)]


@_of(aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def _batch_norm(
    x: Any, weight: Any, bias: Any, means: Any, variances: Any, training: bool, momentum: float, eps: float
) -> Any:
    dims, shape = _channels(x)
    if training:
        centred, mean, variance = _statistics(_wide(x), dims)
        unbiased = _count(x, dims) / max(_count(x, dims) - 1, 1)
        for running, seen in ((means, mean), (variances, variance * unbiased)):
            if running is not None:
                running.copy_(running * (1 - momentum) + (seen.flatten() * momentum).to(running.dtype))
    else:
        mean, variance = _wide(means).reshape(shape), _wide(variances).reshape(shape)
        centred = _wide(x) - mean
    rstd = (variance + eps).rsqrt()
    return _affine(centred * rstd, weight, bias, shape).to(x.dtype), mean.flatten().clone(), rstd.flatten()


@_of(aten.native_batch_norm_backward.default)
def _batch_norm_backward(
    g: Any,
    x: Any,
    weight: Any,
    means: Any,
    variances: Any,
    mean: Any,
    rstd: Any,
    training: bool,
    eps: Any,
    mask: Any,
) -> Any:
    (dims, shape), g = _channels(x), _wide(g)
    rstd = rstd.reshape(shape)
    z, h = (_wide(x) - mean.reshape(shape)) * rstd, _affine(g, weight, None, shape)
    return _gradients(
        _through_statistics(h, z, rstd, dims) if training else h * rstd, g, z, x, weight, dims, mask
    )


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _added(product: Callable[..., Any]) -> Decomposition:
    def added(bias: Any, left: Any, right: Any, *, beta: float = 1, alpha: float = 1) -> Any:
        found = _scaled(product(left, right), alpha)
        return found + _scaled(bias, beta) if beta else found

    return added


_OURS |= {
    aten.addmm.default: _added(torch.mm),
    aten.addmv.default: _added(torch.mv),
    aten.baddbmm.default: _added(torch.bmm),
    aten.addbmm.default: _added(lambda left, right: torch.bmm(left, right).sum(0)),
    aten.addcmul.default: lambda x, a, b, *, value=1: x + _scaled(a * b, value),
    aten.addcdiv.default: lambda x, a, b, *, value=1: x + _scaled(a / b, value),
    aten.glu.default: lambda x, dim=-1: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
    aten.log_sigmoid_forward.default: lambda x: (-aten.softplus(-x, 1, 100), x.new_zeros(0)),
    aten.log_sigmoid_backward.default: lambda g, x, buffer: g * (-x).sigmoid(),
    aten._euclidean_dist.default: decomposition_table[aten._euclidean_dist.default],
}


@_of(aten.lerp.Scalar, aten.lerp.Tensor)
def _lerp(start: Any, end: Any, weight: Any) -> Any:
    return start + (end - start) * weight


@_of(aten.convolution.default)
def _convolution(x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    if bias is None:
        return NotImplemented
    found = aten.convolution.default(x, weight, None, *rest)
    return found + bias.reshape(_channels(found)[1])


@_of(aten.convolution_backward.default)
def _convolution_backward(g: Any, *args: Any) -> Any:
    """One step for each gradient, since each sums other terms."""
    *rest, mask = args
    if sum(mask) == 1 and not mask[2]:
        return NotImplemented
    backward = aten.convolution_backward.default
    found = [backward(g, *rest, [at == 0, at == 1, False])[at] if mask[at] else None for at in (0, 1)]
    return *found, g.sum(_channels(g)[0]) if mask[2] else None
