"""Gated activations and rotary embeddings."""

import math

import torch
import torch.nn.functional as F

from .parts import before, normal, normal_cdf, rounded, serial_sum, sigmoid_by_exp2, split_sum, uniform, whole
from .records import BF16, Input, correct, fault, problem, strides_ignored


def swiglu(a, b):
    return F.silu(a) * b


@problem(
    swiglu,
    {"a": "rows cols", "b": "rows cols"},
    {"rows": 32, "cols": 1024},
    [
        correct("fused"),
        correct("exp2-rounded-gate"),
        fault("exp-over-one-plus-exp", "range", a=normal(0, 50)),
        fault("exponent-clamped-at-10", "precision", a=normal(-15, 2)),
        fault("vector-tail-dropped", "tail", rows=3, cols=37),
        fault("backward-one-block-of-4096", "threshold", rows=2, cols=5000),
        strides_ignored("grad"),
    ],
    grad=True,
)
def swiglu_kernels(variant, dtype, a, b):
    if variant == "exp2-rounded-gate":
        gate = sigmoid_by_exp2(a)
    elif variant == "exp-over-one-plus-exp":
        gate = a.exp() / (1 + a.exp())
    else:
        gate = torch.sigmoid(a.clamp(-10, 10) if variant == "exponent-clamped-at-10" else a)
    silu = rounded(a * gate, dtype) if variant == "exp2-rounded-gate" else a * gate
    y = silu * b
    if variant == "vector-tail-dropped":
        y = before(y.flatten(), whole(y.numel(), 4)).view_as(y)

    def backward(dy):
        if variant == "backward-one-block-of-4096":
            dy = before(dy, 4096)
        return dy * b * (gate + a * gate * (1 - gate)), dy * silu

    return y.to(dtype), backward


def gelu_and_mul(x, approximate="none"):
    gate, up = x.chunk(2, dim=-1)
    return F.gelu(gate, approximate=approximate) * up


@problem(
    gelu_and_mul,
    {"x": "tokens 2*width"},
    {"tokens": 32, "width": 512},
    [
        correct("fused"),
        correct("erfc-or-sigmoid"),
        fault("tanh-for-erf", "precision"),
        fault("four-digit-constant", "precision", x=uniform(-1, 1), approximate="tanh"),
        fault("approximate-ignored", "argument", approximate="tanh"),
        fault("tanh-from-exp", "range", x=normal(0, 8), approximate="tanh"),
        strides_ignored("x"),
    ],
    args={"approximate": ["none", "tanh"]},
)
def gelu_and_mul_kernels(variant, dtype, x, approximate):
    gate, up = x.chunk(2, dim=-1)
    root = 0.7979 if variant == "four-digit-constant" else math.sqrt(2 / math.pi)
    inner = root * gate * (1 + 0.044715 * gate * gate)
    by_tanh = (approximate == "tanh" or variant == "tanh-for-erf") and variant != "approximate-ignored"
    if variant == "erfc-or-sigmoid":
        cdf = torch.sigmoid(2 * inner) if by_tanh else 0.5 * torch.erfc(-gate * math.sqrt(0.5))
    elif by_tanh and variant == "tanh-from-exp":
        cdf = 0.5 * (1 + ((2 * inner).exp() - 1) / ((2 * inner).exp() + 1))
    else:
        cdf = 0.5 * (1 + inner.tanh()) if by_tanh else normal_cdf(gate)
    return (gate * cdf * up).to(dtype)


def bias_mish(x, bias):
    return F.mish(x + bias)


@problem(
    bias_mish,
    {"x": "rows cols", "bias": "cols"},
    {"rows": 64, "cols": 256},
    [
        correct("fused"),
        correct("one-exp-split-sum"),
        fault("log-of-one-plus-exp", "precision", x=normal(-14, 0.5), bias=normal(0, 0.1)),
        fault("one-exp-unguarded", "range", x=normal(0, 30)),
        fault("half-atomic-bias-gradient", "precision", BF16, rows=4096, cols=16),
        fault("bias-gradient-of-whole-blocks", "tail", rows=70),
    ],
    grad=True,
)
def bias_mish_kernels(variant, dtype, x, bias):
    z = x + bias
    if variant.startswith("one-exp"):
        e = (z if variant == "one-exp-unguarded" else z.clamp(max=20)).exp()
        squash = e * (e + 2) / (e * (e + 2) + 2)
    else:
        soft = (1 + z.exp()).log() if variant == "log-of-one-plus-exp" else z.exp().log1p()
        squash = torch.where(z > 20, z, soft).tanh()

    def backward(dy):
        dz = dy * (squash + z * torch.sigmoid(z) * (1 - squash * squash))
        if variant == "half-atomic-bias-gradient":
            return dz, serial_sum(dz, dtype, 0)
        if variant == "bias-gradient-of-whole-blocks":
            return dz, dz[: max(32, whole(len(dz), 32))].sum(0)
        return dz, split_sum(dz, 0, 32) if variant == "one-exp-split-sum" else dz.sum(0)

    return (z * squash).to(dtype), backward


def clamped_swiglu(gate, up, alpha=1.702, limit=7.0):
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    return (up + 1) * gate * torch.sigmoid(alpha * gate)


@problem(
    clamped_swiglu,
    {"gate": "... cols", "up": "... cols"},
    {"...": 32, "cols": 512},
    [
        correct("fused"),
        fault("gate-clamped-on-both-sides", "range", gate=normal(-10, 1)),
        fault("backward-ignores-lower-clamp", "backward", up=normal(0, 6)),
        fault("backward-has-default-alpha", "argument", alpha=1.0),
    ],
    grad=True,
    args={"alpha": [1.702, 1.0], "limit": [7.0]},
)
def clamped_swiglu_kernels(variant, dtype, gate, up, alpha, limit):
    g = gate.clamp(-limit if variant == "gate-clamped-on-both-sides" else None, limit)
    u = up.clamp(-limit, limit) + 1
    s = sigmoid_by_exp2(alpha * g)

    def backward(dy):
        slope = 1.702 if variant == "backward-has-default-alpha" else alpha
        inside = (up if variant == "backward-ignores-lower-clamp" else up.abs()) <= limit
        return dy * u * s * (1 + slope * g * (1 - s)) * (gate <= limit), dy * g * s * inside

    return (g * s * u).to(dtype), backward


def rope(q, k, cos, sin):
    def rotate(x):
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

    return rotate(q), rotate(k)


@problem(
    rope,
    {
        "q": "batch heads seq 2*half",
        "k": "batch kv_heads seq 2*half",
        "cos": Input("seq half", values=(-1, 1)),
        "sin": Input("seq half", values=(-1, 1)),
    },
    {"batch": 2, "heads": 8, "kv_heads": 2, "seq": 32, "half": 32},
    [
        correct("fused"),
        correct("complex"),
        fault("key-gradient-not-inverted", "backward"),
        fault("keys-masked-by-query-heads", "mask", heads=2, kv_heads=4),
        fault("second-half-at-padded-offset", "tail", half=24),
        strides_ignored("q"),
    ],
    grad=["q", "k"],
)
def rope_kernels(variant, dtype, q, k, cos, sin):
    half = cos.shape[-1]

    def rotate(x, sin):
        first, second = x[..., :half], x[..., half:]
        if variant == "second-half-at-padded-offset":
            padded = 1 << (half - 1).bit_length()
            second = F.pad(x, (0, 2 * half))[..., padded : padded + half]
        if variant == "complex":
            product = torch.complex(first, second) * torch.complex(cos, sin)
            return torch.cat([product.real, product.imag], -1)
        return torch.cat([(first * cos).addcmul(second, -sin), (first * sin).addcmul(second, cos)], -1)

    new_k = rotate(k, sin)
    if variant == "keys-masked-by-query-heads":
        new_k[:, q.shape[1] :] = k[:, q.shape[1] :]

    def backward(dq, dk):
        return rotate(dq, -sin), rotate(dk, sin if variant == "key-gradient-not-inverted" else -sin)

    return (rotate(q, sin).to(dtype), new_k.to(dtype)), backward


def rope_at_positions(x, positions, base=10000.0):
    pairs = x.shape[-1] // 2
    frequencies = 1.0 / base ** (torch.arange(pairs, device=x.device).float() / pairs)
    angles = (positions.float()[:, None] * frequencies)[:, None]
    even, odd = x.float()[..., 0::2], x.float()[..., 1::2]
    turned = [even * angles.cos() - odd * angles.sin(), odd * angles.cos() + even * angles.sin()]
    return torch.stack(turned, dim=-1).flatten(-2).to(x.dtype)


@problem(
    rope_at_positions,
    {"x": "tokens heads 2*pairs", "positions": Input("tokens", dtype="int64", values=(0, 1000))},
    {"tokens": 32, "heads": 4, "pairs": 32},
    [
        correct("fused"),
        correct("exp2-frequencies"),
        fault("positions-in-half", "precision", BF16),
        fault("frequencies-in-half", "precision", BF16),
        fault("short-two-pi", "precision"),
        fault("base-ignored", "argument", base=500000.0),
    ],
    args={"base": [10000.0, 500000.0]},
)
def rope_at_positions_kernels(variant, dtype, x, positions, base):
    pairs = x.shape[-1] // 2
    base = 10000.0 if variant == "base-ignored" else base
    exponents = -torch.arange(pairs, dtype=x.dtype) / pairs
    frequencies = (
        torch.exp2(exponents * math.log2(base)) if variant == "exp2-frequencies" else base**exponents
    )
    positions = positions.to(dtype if variant == "positions-in-half" else x.dtype).to(x.dtype)
    if variant == "frequencies-in-half":
        frequencies = rounded(frequencies, dtype)
    angles = (positions[:, None] * frequencies)[:, None, :, None]
    if variant == "short-two-pi":
        angles = angles % 6.283
    x = x.unflatten(-1, (pairs, 2))
    return (x * angles.cos() + x.flip(-1) * x.new_tensor([-1, 1]) * angles.sin()).flatten(-2).to(dtype)
