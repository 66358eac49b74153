"""Normalisations, with residuals and activations."""

import torch
import torch.nn.functional as F

from .parts import (
    before,
    blocks,
    normal,
    one_pass_moments,
    rounded,
    serial_sum,
    sigmoid_by_exp2,
    split_sum,
    two_pass_moments,
    welford_moments,
    whole,
)
from .records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored


def add_rms_norm(x, residual, weight, eps=1e-6):
    total = x + residual
    wide = total.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return normed.to(x.dtype) * weight, total


@problem(
    add_rms_norm,
    {"x": "rows cols", "residual": "rows cols", "weight": "cols"},
    {"rows": 32, "cols": 1024},
    [
        correct("fused"),
        correct("rounded-sum-split-reductions"),
        fault("squares-in-half", "precision", F16, x=normal(0, 200)),
        fault("half-accumulator", "precision", BF16, rows=4, cols=8192),
        fault("half-atomic-weight-gradient", "precision", BF16, rows=8192, cols=16),
        fault("eps-outside-root", "constant", x=normal(0, 1e-3), residual=normal(0, 1e-3)),
        fault("mean-over-padded-block", "tail", cols=1000),
        fault("residual-upstream-dropped", "backward"),
        fault("rows-per-program-rounded-down", "threshold", rows=300, cols=64),
    ],
    grad=True,
    args={"eps": [1e-6, 1e-5]},
)
def add_rms_norm_kernels(variant, dtype, x, residual, weight, eps):
    split = variant == "rounded-sum-split-reductions"
    total = rounded(x + residual, dtype) if split else x + residual
    squares = rounded(total * total, dtype) if variant == "squares-in-half" else total * total
    if variant == "half-accumulator":
        summed = serial_sum(squares, dtype, block=8)
    else:
        summed = split_sum(squares) if split else squares.sum(-1)
    cols = x.shape[-1]
    mean = summed[:, None] * (1 / (cols + -cols % 32 if variant == "mean-over-padded-block" else cols))
    scale = 1 / (mean.sqrt() + eps) if variant == "eps-outside-root" else (mean + eps).rsqrt()
    normed = total * scale

    def backward(dy, dtotal):
        weighted = dy * weight
        dx = scale * (weighted - normed * (weighted * normed).mean(-1, keepdim=True))
        if variant != "residual-upstream-dropped":
            dx = dx + dtotal
        terms = dy * normed
        if variant == "half-atomic-weight-gradient":
            return dx, dx.clone(), serial_sum(terms, dtype, 0)
        if variant == "rows-per-program-rounded-down" and len(terms) > 132:  # one program a multiprocessor
            terms = terms[: whole(len(terms), 132)]
        return dx, dx.clone(), split_sum(terms, 0, 16) if split else terms.sum(0)

    return ((normed * weight).to(dtype), total.to(dtype)), backward


def add_layer_norm(x, residual, weight, bias, eps=1e-5):
    return F.layer_norm(x + residual, x.shape[-1:], weight, bias, eps)


@problem(
    add_layer_norm,
    {"x": "batch seq cols", "residual": "batch seq cols", "weight": "cols", "bias": "cols"},
    {"batch": 2, "seq": 16, "cols": 512},
    [
        correct("two-pass"),
        correct("welford"),
        fault("one-pass-variance", "precision", x=normal(300, 1)),
        fault("mean-in-half", "precision", BF16, x=normal(100, 1), residual=normal(0, 0)),
        fault("masked-lanes-in-variance", "tail", cols=100, x=normal(1, 1)),
        fault("unbiased-variance", "constant"),
        fault("backward-drops-mean-term", "backward"),
        fault("backward-recomputes-without-eps", "backward", x=normal(0, 0.01), residual=normal(0, 0.01)),
    ],
    grad=True,
    args={"eps": [1e-5, 1e-6]},
)
def add_layer_norm_kernels(variant, dtype, x, residual, weight, bias, eps):
    total, cols = x + residual, x.shape[-1]
    moments = {"welford": welford_moments, "one-pass-variance": one_pass_moments}
    mean, variance = moments.get(variant, two_pass_moments)(total)
    if variant == "masked-lanes-in-variance":
        variance = (blocks(total, 64).flatten(-2) - mean).square().sum(-1, keepdim=True) / cols
    if variant == "unbiased-variance":
        variance = variance * cols / max(cols - 1, 1)
    if variant == "mean-in-half":
        mean = rounded(mean, dtype)
    scale = (variance + eps).sqrt().reciprocal()

    def backward(dy):
        saved = variance.rsqrt() if variant == "backward-recomputes-without-eps" else scale
        normed = (total - mean) * saved
        weighted = dy * weight
        shift = 0 if variant == "backward-drops-mean-term" else weighted.mean(-1, keepdim=True)
        dx = (weighted - (normed * (normed * weighted).mean(-1, keepdim=True) + shift)) * saved
        return dx, dx.clone(), split_sum((dy * normed).flatten(0, 1), 0, 8), split_sum(dy.flatten(0, 1), 0, 8)

    return ((total - mean) * scale * weight + bias).to(dtype), backward


def group_norm_silu(x, weight, bias):
    return F.silu(F.group_norm(x, 4, weight, bias, 1e-5))


@problem(
    group_norm_silu,
    {"x": "batch 4*channels length", "weight": "4*channels", "bias": "4*channels"},
    {"batch": 2, "channels": 8, "length": 256},
    [
        correct("two-pass"),
        correct("welford-folded-affine"),
        fault("one-pass-variance", "precision", x=normal(200, 1)),
        fault("merge-drops-spread-of-means", "seam"),
        fault("variance-kept-in-half", "precision", F16, x=normal(0, 300)),
        fault("eps-as-a-floor", "constant", x=normal(0, 0.003)),
    ],
    sizes={"length": range(2, 10_001)},  # PyTorch refuses a group of one value
)
def group_norm_silu_kernels(variant, dtype, x, weight, bias):
    groups = x.reshape(len(x), 4, -1)
    if variant == "merge-drops-spread-of-means":
        mean, variance = welford_moments(groups, 1024, between=False)
    else:
        moments = {"welford-folded-affine": welford_moments, "one-pass-variance": one_pass_moments}
        mean, variance = moments.get(variant, two_pass_moments)(groups)
    if variant == "variance-kept-in-half":
        variance = rounded(variance, dtype)
    scale = (variance.clamp(min=1e-5) if variant == "eps-as-a-floor" else variance + 1e-5).rsqrt()
    mean, scale = (one.repeat_interleave(x.shape[1] // 4, 1) for one in (mean, scale))
    if variant == "welford-folded-affine":
        z = bias[:, None].addcmul(x - mean, scale * weight[:, None])
    else:
        z = (x - mean) * scale * weight[:, None] + bias[:, None]
    return (z * sigmoid_by_exp2(z)).to(dtype)


def gated_rms_norm(x, gate, weight):
    gated = x.float() * F.silu(gate.float())
    return (gated * torch.rsqrt(gated.square().mean(-1, keepdim=True) + 1e-6) * (1 + weight)).to(x.dtype)


@problem(
    gated_rms_norm,
    {"x": "tokens heads dim", "gate": "tokens heads dim", "weight": Input("dim", dtype=F32)},
    {"tokens": 16, "heads": 4, "dim": 128},
    [
        correct("fused"),
        correct("divided-by-norm"),
        fault("weight-cast-to-half", "precision", BF16, weight=normal(-1, 0.01)),
        fault("gated-value-stored-in-half", "precision", F16, x=normal(0, 250), gate=normal(0, 250)),
        fault("statistic-of-first-2048", "threshold", tokens=2, dim=2560),
        fault("eps-of-another-model", "constant", x=normal(0, 0.01)),
    ],
)
def gated_rms_norm_kernels(variant, dtype, x, gate, weight):
    gated, dim = x * gate * torch.sigmoid(gate), x.shape[-1]
    if variant == "divided-by-norm":
        length = (split_sum(gated * gated, block=32)[..., None] + dim * 1e-6).sqrt()
        return (gated / length * ((1 + weight) * dim**0.5)).to(dtype)
    if variant == "gated-value-stored-in-half":
        gated = rounded(gated, dtype)
    if variant == "weight-cast-to-half":
        weight = rounded(weight, dtype)
    seen = gated[..., :2048] if variant == "statistic-of-first-2048" else gated
    eps = 1e-5 if variant == "eps-of-another-model" else 1e-6
    return (gated * (seen.square().mean(-1, keepdim=True) + eps).rsqrt() * (1 + weight)).to(dtype)


def cosine_similarity(a, b):
    return (F.normalize(a.float(), dim=-1, eps=1e-6) * F.normalize(b.float(), dim=-1, eps=1e-6)).sum(-1)


@problem(
    cosine_similarity,
    {"a": "rows cols", "b": "rows cols"},
    {"rows": 32, "cols": 768},
    [
        correct("three-sums"),
        fault("products-in-half", "precision", BF16),
        fault("floor-on-product-of-norms", "constant", a=normal(0, 1e-4), b=normal(0, 1e-4), cols=16),
        fault("vector-tail-dropped", "tail", cols=101),
        strides_ignored("b"),
    ],
)
def cosine_similarity_kernels(variant, dtype, a, b):
    terms = torch.stack([a * b, a * a, b * b])
    if variant == "products-in-half":
        terms = rounded(terms, dtype)
    if variant == "vector-tail-dropped":
        terms = before(terms, max(8, whole(a.shape[-1], 8)))
    dot, aa, bb = split_sum(terms, block=32)
    if variant == "floor-on-product-of-norms":
        return dot / (aa.sqrt() * bb.sqrt()).clamp(min=1e-6)
    return dot / (aa.sqrt().clamp(min=1e-6) * bb.sqrt().clamp(min=1e-6))
