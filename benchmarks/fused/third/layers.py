"""Normalisations, activations and residual connections of language models."""

import torch

from ..parts import INF, before, normal, rounded, serial_sum, split_sum, whole
from ..records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored


def head_norm_rotary(x, weight, angles, eps=1e-6):
    """An RMS norm of each head, then a rotation of the first half of its channels."""
    y = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps) * weight.float()
    a, b, *rest = y.chunk(4, -1)
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, *rest], -1).to(x.dtype)


@problem(
    head_norm_rotary,
    {"x": "tokens heads pairs*4", "weight": "pairs*4", "angles": Input("tokens pairs", F32, (0, 1000))},
    {"tokens": 32, "heads": 4, "pairs": 16},
    [
        correct("fused"),
        correct("normalised-after-rotation"),
        fault("angles-in-half", "precision", F16),
        fault("squares-in-half", "range", F16, x=normal(0, 150)),
        fault("mean-over-padded-head", "tail", pairs=24),
        fault("epsilon-fixed", "argument", eps=1e-5, x=normal(0, 0.02)),
        fault("backward-rotates-forwards", "backward"),
    ],
    grad=["x", "weight"],
    args={"eps": [1e-6, 1e-5]},
)
def head_norm_rotary_kernels(variant, dtype, x, weight, angles, eps):
    angles, width = rounded(angles, dtype) if variant == "angles-in-half" else angles, x.shape[-1]
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]

    def rotate(y, sin):
        a, b, *rest = y.chunk(4, -1)
        return torch.cat([(a * cos).addcmul(b, -sin), (b * cos).addcmul(a, sin), *rest], -1)

    width = 1 << (width - 1).bit_length() if variant == "mean-over-padded-head" else width
    squares = split_sum(rounded(x * x, dtype) if variant == "squares-in-half" else x * x, block=32)
    scale = (squares[..., None] / width + (1e-6 if variant == "epsilon-fixed" else eps)).rsqrt()
    unit, late = x * scale, variant == "normalised-after-rotation"

    def backward(dy):
        dy = rotate(dy, sin if variant == "backward-rotates-forwards" else -sin)
        inner = dy * weight
        return scale * (inner - unit * (inner * unit).sum(-1, keepdim=True) / width), (dy * unit).sum((0, 1))

    return (rotate(x * weight, sin) * scale if late else rotate(unit * weight, sin)).to(dtype), backward


def poly_norm(x, weight, bias):
    powers = [x.float() ** 3, x.float() ** 2, x.float()]
    units = [one * torch.rsqrt(one.square().mean(-1, keepdim=True) + 1e-6) for one in powers]
    return (weight[0] * units[0] + weight[1] * units[1] + weight[2] * units[2] + bias).to(x.dtype)


@problem(
    poly_norm,
    {"x": "rows cols", "weight": Input("3", F32), "bias": Input("cols", F32)},
    {"rows": 16, "cols": 512},
    [
        correct("three-norms"),
        correct("horner"),
        fault("powers-in-half", "precision", F16, x=normal(0, 30)),
        fault("saved-scales-in-half", "precision", BF16),
        fault("statistics-of-first-4096", "threshold", rows=4, cols=5120),
        fault("epsilon-outside-the-root", "constant", x=normal(0, 0.1)),
        fault("bias-gradient-of-whole-row-groups", "tail", rows=18),
    ],
    grad=True,
)
def poly_norm_kernels(variant, dtype, x, weight, bias):
    powers, w = torch.stack([x * x * x, x * x, x]), weight[:, None, None]
    powers = rounded(powers, dtype) if variant == "powers-in-half" else powers
    counted = powers[..., : 4096 if variant == "statistics-of-first-4096" else None]
    squares = counted.square().mean(-1, keepdim=True)
    scales = (
        1 / (squares.sqrt() + 1e-6) if variant == "epsilon-outside-the-root" else (squares + 1e-6).rsqrt()
    )
    a, b, c = w * scales
    y = bias.addcmul(x, c.addcmul(x, b.addcmul(x, a))) if variant == "horner" else None
    y = (powers * scales * w).sum(0) + bias if y is None else y

    def backward(dy):
        saved = rounded(scales, dtype) if variant == "saved-scales-in-half" else scales
        units, slopes = powers * saved, torch.stack([3 * x * x, 2 * x, torch.ones_like(x)])
        dots = (dy * units).sum(-1, keepdim=True)
        dx = (w * saved * (dy - units * dots / x.shape[-1]) * slopes).sum(0)
        rows = max(4, whole(len(x), 4)) if variant == "bias-gradient-of-whole-row-groups" else None
        return dx, dots.sum((1, 2)), dy[:rows].sum(0)

    return y.to(dtype), backward


def sparsemax(x):
    z = x.float() - x.float().amax(-1, keepdim=True)
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device)
    level = ((z.sort(-1, descending=True).values.cumsum(-1) - 1) / counts).amax(-1, keepdim=True)
    return (z - level).relu().to(x.dtype)


@problem(
    sparsemax,
    {"x": "rows cols"},
    {"rows": 16, "cols": 256},
    [
        correct("sorted"),
        correct("newton"),
        fault("running-sum-in-half", "precision", BF16, x=normal(20, 0.5)),
        fault("maximum-not-subtracted", "precision", x=normal(100, 1)),
        fault("support-within-top-64", "threshold", x=normal(0, 0.01)),
        fault("padded-lanes-are-zero", "tail", cols=200, x=normal(-4, 1)),
    ],
)
def sparsemax_kernels(variant, dtype, x):
    cols = x.shape[-1]
    if variant == "padded-lanes-are-zero":
        x = torch.cat([x, x.new_zeros(len(x), (1 << (cols - 1).bit_length()) - cols)], -1)
    z = x if variant in ("maximum-not-subtracted", "running-sum-in-half") else x - x.amax(-1, keepdim=True)
    if variant == "newton":
        support = z > -1
        while True:  # the support only shrinks
            level = (torch.where(support, z, 0).sum(-1, keepdim=True) - 1) / support.sum(-1, keepdim=True)
            old, support = support, support & (z > level)
            if torch.equal(old, support):
                return (z - level).relu().to(dtype)
    ordered = z.sort(-1, descending=True).values[:, : 64 if variant == "support-within-top-64" else None]
    sums = ordered.cumsum(-1)
    sums = rounded(sums, dtype) if variant == "running-sum-in-half" else sums
    inside = 1 + torch.arange(1, ordered.shape[-1] + 1) * ordered > sums
    count = inside.sum(-1, keepdim=True).clamp(min=1)
    return (z - (sums.gather(-1, count - 1) - 1) / count).relu()[:, :cols].to(dtype)


def scaled_dropout_add(x, residual, gamma, keep, rate=0.1):
    """LayerScale and dropout, onto a residual stream that is kept in float32."""
    return residual + x.float() * gamma * keep / (1 - rate)


@problem(
    scaled_dropout_add,
    {
        "x": "rows cols",
        "residual": Input("rows cols", F32),
        "gamma": Input("cols", F32),
        "keep": Input("rows cols", "bool", "mask"),
    },
    {"rows": 64, "cols": 256},
    [
        correct("fused"),
        correct("scale-folded-into-gamma"),
        fault("keep-scale-in-half", "precision", F16),
        fault("gamma-gradient-atomics-in-half", "precision", BF16),
        fault("backward-without-keep-scale", "backward"),
        fault("last-partial-vector-skipped", "tail", cols=250),
        strides_ignored("grad"),
    ],
    grad=["x", "residual", "gamma"],
    args={"rate": [0.1, 0.0, 0.5]},
)
def scaled_dropout_add_kernels(variant, dtype, x, residual, gamma, keep, rate):
    scale = x.new_tensor(1 / (1 - rate))
    scale = rounded(scale, dtype) if variant == "keep-scale-in-half" else scale
    kept, folded = torch.where(keep, x, 0), variant == "scale-folded-into-gamma"
    y = residual.addcmul(kept, gamma * scale) if folded else residual + kept * gamma * scale
    y = before(y, whole(x.shape[-1], 4)) if variant == "last-partial-vector-skipped" else y

    def backward(dy):
        inner = torch.where(keep, dy, 0) * (1 if variant == "backward-without-keep-scale" else scale)
        if variant == "gamma-gradient-atomics-in-half":
            return inner * gamma, dy, serial_sum(inner * x, dtype, 0, 16)
        return inner * gamma, dy, split_sum(inner * x, 0, 16) if folded else (inner * x).sum(0)

    return y, backward


def attention_pool(x, query, mask):
    """A learned query attends over the unmasked tokens, and always over the first."""
    scores = x.float() @ query.float() * x.shape[-1] ** -0.5
    live = mask | (torch.arange(x.shape[1], device=x.device) == 0)
    return (scores.masked_fill(~live, -INF).softmax(-1)[..., None] * x.float()).sum(1).to(x.dtype)


@problem(
    attention_pool,
    {"x": "batch seq dim", "query": "dim", "mask": Input("batch seq", "bool", "mask")},
    {"batch": 4, "seq": 128, "dim": 64},
    [
        correct("two-passes"),
        correct("split-sums"),
        fault("weighted-sum-in-half", "precision", BF16, seq=1024, x=normal(1, 1)),
        fault("maximum-includes-masked-tokens", "mask", batch=16, x=normal(0, 20), query=normal(0, 20)),
        fault("maximum-starts-at-zero", "range", x=normal(5, 1), query=normal(-4, 1)),
        fault("input-gradient-skips-scores", "backward"),
    ],
    grad=["x", "query"],
)
def attention_pool_kernels(variant, dtype, x, query, mask):
    scale, live = x.shape[-1] ** -0.5, mask | (torch.arange(x.shape[1]) == 0)
    raw = x @ query * scale
    scores = raw.masked_fill(~live, -INF)
    top = (raw if variant == "maximum-includes-masked-tokens" else scores).amax(-1, keepdim=True)
    p = (scores - (top.clamp(min=0) if variant == "maximum-starts-at-zero" else top)).exp()
    total = split_sum if variant == "split-sums" else torch.sum
    p = (p / total(p, -1)[:, None])[..., None]
    y = serial_sum(p * x, dtype, 1) if variant == "weighted-sum-in-half" else total(p * x, 1)

    def backward(dy):
        dp = x @ dy[..., None]
        ds = p * (dp - (p * dp).sum(1, keepdim=True)) * scale
        dx = p * dy[:, None] + (0 if variant == "input-gradient-skips-scores" else ds * query)
        return dx, total((ds * x).flatten(0, 1), 0)

    return y.to(dtype), backward
