"""Activations. Those that multiply x by a gate give their limit at -inf, which is 0."""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from opconform.kernels.numerics import divide
from opconform.kernels.pointwise.calling import Map, Out, unary
from opconform.kernels.pointwise.parts import clamped, log_one_plus_exp, logistic

_SELU_ALPHA, _SELU_SCALE = tl.constexpr(1.6732632423543772), tl.constexpr(1.0507009873554805)
_ROOT_HALF, _NORMAL_PEAK = tl.constexpr(math.sqrt(0.5)), tl.constexpr(1 / math.sqrt(2 * math.pi))
_GELU_SCALE, _GELU_CUBIC = tl.constexpr(math.sqrt(8 / math.pi)), tl.constexpr(0.044715)


@triton.jit
def _gated(x: tl.tensor, gate: tl.tensor) -> tl.tensor:
    return tl.where(gate == 0, 0, x * gate)


@unary("reals")
def relu(x: tl.tensor) -> tl.tuple:
    return tl.where(x <= 0, 0, x), x > 0


@triton.jit
def _leaky_relu(x: tl.tensor, negative_slope: tl.tensor) -> tl.tuple:
    return tl.where(x > 0, x, x * negative_slope), tl.where(x > 0, 1, negative_slope)


def leaky_relu(x: torch.Tensor, negative_slope: float = 0.01, *, out: Out = None) -> torch.Tensor:
    """x if it is positive, and negative_slope * x otherwise."""
    return Map(_leaky_relu)({"x": x}, out, negative_slope=negative_slope)


@triton.jit
def _elu(x: tl.tensor, alpha: tl.tensor) -> tl.tuple:
    return tl.where(x > 0, x, alpha * libdevice.expm1(x)), tl.where(x > 0, 1, alpha * libdevice.exp(x))


def elu(x: torch.Tensor, alpha: float = 1.0, *, out: Out = None) -> torch.Tensor:
    """x if it is positive, and alpha * expm1(x) otherwise."""
    return Map(_elu)({"x": x}, out, alpha=alpha)


@unary()
def selu(x: tl.tensor) -> tl.tuple:
    value, slope = _elu(x, _SELU_ALPHA)
    return _SELU_SCALE * value, _SELU_SCALE * slope


@triton.jit
def _gelu(x: tl.tensor) -> tl.tuple:
    gate = 0.5 + 0.5 * libdevice.erf(x * _ROOT_HALF)
    return _gated(x, gate), gate + _gated(x, _NORMAL_PEAK * libdevice.exp(-0.5 * x * x))


@triton.jit
def _gelu_with_tanh(x: tl.tensor) -> tl.tuple:
    """(1 + tanh(z)) / 2 is the logistic function of 2z."""
    gate, rest = logistic(_GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))
    rate = _GELU_SCALE * x * (1 + 3 * _GELU_CUBIC * x * x)
    return _gated(x, gate), gate + _gated(rate, gate * rest)


def gelu(x: torch.Tensor, approximate: str = "none", *, out: Out = None) -> torch.Tensor:
    """x times the standard normal distribution function of x, or the usual approximation by "tanh"."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return Map(_gelu if approximate == "none" else _gelu_with_tanh)({"x": x}, out)


@unary()
def sigmoid(x: tl.tensor) -> tl.tuple:
    gate, rest = logistic(x)
    return gate, gate * rest


@unary()
def silu(x: tl.tensor) -> tl.tuple:
    gate, rest = logistic(x)
    return _gated(x, gate), gate + _gated(x, gate * rest)


@unary()
def log_sigmoid(x: tl.tensor) -> tl.tuple:
    return -log_one_plus_exp(-x), logistic(x)[1]


@triton.jit
def _softplus(x: tl.tensor, beta: tl.tensor, threshold: tl.tensor) -> tl.tuple:
    power = x * beta
    is_linear = power > threshold
    return tl.where(is_linear, x, divide(log_one_plus_exp(power), beta)), tl.where(
        is_linear, 1, logistic(power)[0]
    )


def softplus(x: torch.Tensor, beta: float = 1.0, threshold: float = 20.0, *, out: Out = None) -> torch.Tensor:
    """log(1 + exp(beta * x)) / beta, but x where beta * x is above the threshold."""
    return Map(_softplus)({"x": x}, out, beta=beta, threshold=threshold)


@unary()
def mish(x: tl.tensor) -> tl.tuple:
    gate = libdevice.tanh(log_one_plus_exp(x))
    return _gated(x, gate), gate + _gated(x, logistic(x)[0] * (1 - gate * gate))


@unary()
def hardsigmoid(x: tl.tensor) -> tl.tuple:
    return clamped(x + 3, 0, 6) * (1 / 6), (tl.abs(x) < 3).to(x.dtype) * (1 / 6)


@unary()
def hardswish(x: tl.tensor) -> tl.tuple:
    gate = tl.where(x >= 3, 1, clamped(x + 3, 0, 6) * (1 / 6))
    return _gated(x, gate), tl.where(tl.abs(x) < 3, x * (1 / 3) + 0.5, gate)
