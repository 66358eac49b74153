"""Layers of vision and diffusion models."""

import torch
import torch.nn.functional as F

from ..parts import (
    before,
    blocks,
    normal,
    rounded,
    split_sum,
    two_pass_moments,
    uniform,
    welford_moments,
    whole,
)
from ..records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored
from .scaling import centred, magnitude


def modulated_norm(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]


@problem(
    modulated_norm,
    {"x": "batch seq cols", "scale": "batch cols", "shift": "batch cols"},
    {"batch": 2, "seq": 32, "cols": 384},
    [
        correct("two-pass"),
        correct("welford-fma"),
        correct("normed-saved-in-storage-dtype"),
        fault("normed-recovered-from-output", "precision", F16, scale=normal(-0.95, 0.01)),
        fault("tile-takes-sample-of-first-row", "seam", seq=77),
        fault("backward-scale-without-one", "backward"),
        strides_ignored("scale"),
    ],
    grad=True,
)
def modulated_norm_kernels(variant, dtype, x, scale, shift):
    batch, seq, _ = x.shape
    offsets, deviation = centred(x, welford_moments if variant == "welford-fma" else two_pass_moments)
    inverse = deviation.hypot(x.new_tensor(1e-3)).reciprocal()
    rows = torch.arange(batch * seq).view(batch, seq)
    sample = (whole(rows, 4) if variant == "tile-takes-sample-of-first-row" else rows) // seq
    normed, gain, offset = offsets * inverse, 1 + scale[sample], shift[sample]
    y = (normed + offset).addcmul(normed, scale[sample]) if "fma" in variant else normed * gain + offset

    def backward(dy):
        saved = rounded(normed, dtype) if variant == "normed-saved-in-storage-dtype" else normed
        if variant == "normed-recovered-from-output":
            saved = (rounded(y, dtype) - offset) / torch.where(gain == 0, 1e-6, gain)
        dn = dy * (gain - 1 if variant == "backward-scale-without-one" else gain)
        dx = inverse * (dn - dn.mean(-1, keepdim=True) - saved * (dn * saved).mean(-1, keepdim=True))
        return dx, split_sum(dy * saved, 1, 32), split_sum(dy, 1, 32)

    return y.to(dtype), backward


def batch_norm_relu(x, weight, bias, running_var, momentum=0.1):
    wide = x.float()
    variance, mean = torch.var_mean(wide, (0, 2), correction=0, keepdim=True)
    y = F.relu((wide - mean) * torch.rsqrt(variance + 1e-5) * weight[:, None] + bias[:, None])
    return y.to(x.dtype), (1 - momentum) * running_var + momentum * wide.var((0, 2))


@problem(
    batch_norm_relu,
    {
        "x": "batch channels pixels",
        "weight": Input("channels", F32),
        "bias": Input("channels", F32),
        "running_var": Input("channels", F32, (0, 4)),
    },
    {"batch": 4, "channels": 16, "pixels": 196},
    [
        correct("two-pass"),
        correct("welford-lerp"),
        fault("folded-affine-cast-to-half", "precision", F16, x=normal(100, 1)),
        fault("running-variance-biased", "constant", batch=2, pixels=49),
        fault("unequal-splits-weighted-equally", "seam", pixels=700),
        fault("momentum-zero-means-default", "argument", momentum=0.0),
    ],
    args={"momentum": [0.1, 0.01, 0.0]},
    sizes={"pixels": range(2, 10_001)},
)
def batch_norm_relu_kernels(variant, dtype, x, weight, bias, running_var, momentum):
    values = x.transpose(0, 1).flatten(1)
    offsets, deviation = centred(values, welford_moments if variant == "welford-lerp" else two_pass_moments)
    mean, variance = values.mean(-1, keepdim=True), deviation.square()
    if variant == "unequal-splits-weighted-equally":
        mean = torch.stack([one.mean(-1, keepdim=True) for one in values.split(2048, -1)]).mean(0)
        offsets, variance = values - mean, (values - mean).square().mean(-1, keepdim=True)
    gain, count = weight[:, None] / (variance + 1e-5).sqrt(), values.shape[-1]
    y = (offsets * gain + bias[:, None]).unflatten(1, (len(x), -1)).transpose(0, 1).contiguous()
    if variant == "folded-affine-cast-to-half":
        y = x * rounded(gain, dtype) + rounded(bias[:, None] - mean * gain, dtype)
    unbiased = variance[:, 0] * (1 if variant == "running-variance-biased" else count / (count - 1))
    if variant == "momentum-zero-means-default":
        momentum = momentum or 0.1
    if variant == "welford-lerp":
        return y.relu().to(dtype), running_var.lerp(unbiased, momentum)
    return y.relu().to(dtype), running_var * (1 - momentum) + unbiased * momentum


def global_response_norm(x, gamma, beta):
    wide = x.float()
    norms = torch.linalg.vector_norm(wide, dim=1, keepdim=True)
    return (gamma * (wide * (norms / (norms.mean(-1, keepdim=True) + 1e-6))) + beta + wide).to(x.dtype)


@problem(
    global_response_norm,
    {"x": "batch pixels channels", "gamma": "channels", "beta": "channels"},
    {"batch": 2, "pixels": 64, "channels": 96},
    [
        correct("fused"),
        correct("split-sums-one-gain"),
        fault("sum-of-squares-stored-in-half", "precision", F16, pixels=3136, channels=8, x=normal(0, 6)),
        fault("dead-channel-divides-by-zero", "backward", x=lambda x: before(x, 95)),
        fault("backward-mean-held-constant", "backward"),
        fault("mean-within-channel-block", "threshold", pixels=9, channels=1536),
    ],
    grad=True,
)
def global_response_norm_kernels(variant, dtype, x, gamma, beta):
    split = variant == "split-sums-one-gain"
    size = magnitude(x, 1)
    squares = (x / size).square()
    norms = (split_sum(squares, 1, 16)[:, None] if split else squares.sum(1, keepdim=True)).sqrt() * size
    if variant == "sum-of-squares-stored-in-half":
        norms = rounded(norms * norms, dtype).sqrt()
    mean = norms.mean(-1, keepdim=True) + 1e-6
    if variant == "mean-within-channel-block":
        mean = torch.cat([n.mean(-1, keepdim=True).expand_as(n) for n in norms.split(1024, -1)], -1) + 1e-6
    share = norms * mean.reciprocal() if split else norms / mean

    def backward(dy):
        along = (dy * x).sum(1, keepdim=True)
        dshare = along * gamma
        centre = 0 if variant == "backward-mean-held-constant" else (dshare * share).mean(-1, keepdim=True)
        unit = x / norms if variant == "dead-channel-divides-by-zero" else (x / norms).where(norms > 0, 0)
        dx = dy * (1 + gamma * share) + unit * ((dshare - centre) / mean)
        return dx, (along * share).sum((0, 1)), dy.sum(1).sum(0)

    return (x * (1 + gamma * share) + beta if split else gamma * x * share + beta + x).to(dtype), backward


def upsample_add(coarse, lateral, align_corners=False):
    up = F.interpolate(coarse.float(), lateral.shape[-2:], mode="bilinear", align_corners=align_corners)
    return (up + lateral).to(coarse.dtype)


@problem(
    upsample_add,
    {"coarse": "batch channels height width", "lateral": "batch channels 2*height 2*width"},
    {"batch": 2, "channels": 4, "height": 16, "width": 16},
    [
        correct("separable-matmuls"),
        correct("gathered-lerps"),
        fault("coordinates-in-half", "precision", BF16, height=3, width=200),
        fault("negative-source-not-clamped", "tail"),
        fault("far-neighbour-masked-to-zero", "tail"),
        fault("height-scale-used-for-width", "argument", width=24, align_corners=True),
        fault("backward-ignores-align-corners", "backward", align_corners=True),
    ],
    grad=True,
    args={"align_corners": [False, True]},
    sizes={"height": range(1, 513), "width": range(1, 513)},
)
def upsample_add_kernels(variant, dtype, coarse, lateral, align_corners):
    height, width = coarse.shape[-2:]

    def taps(size, aligned):
        at = torch.arange(2 * size, dtype=coarse.dtype)
        basis = height if variant == "height-scale-used-for-width" else size
        source = at * ((basis - 1) / (2 * basis - 1)) if aligned else (at + 0.5) * 0.5 - 0.5
        if variant == "coordinates-in-half":
            source = rounded(source, dtype)
        if variant != "negative-source-not-clamped":
            source = source.clamp(min=0)
        low = source.long().clamp(0, size - 1)
        return low, (low + 1).clamp(max=size - 1), source - low

    def matrix(size, aligned):
        low, high, part = taps(size, aligned)
        far = part * (high > low) if variant == "far-neighbour-masked-to-zero" else part
        return F.one_hot(low, size) * (1 - part[:, None]) + F.one_hot(high, size) * far[:, None]

    if variant == "gathered-lerps":
        up = coarse
        for size in (width, height):
            low, high, part = taps(size, align_corners)
            up = up[..., low].lerp(up[..., high], part).mT
    else:
        up = matrix(height, align_corners) @ coarse @ matrix(width, align_corners).T

    def backward(dy):
        aligned = align_corners and variant != "backward-ignores-align-corners"
        return matrix(height, aligned).T @ dy @ matrix(width, aligned), dy.clone()

    return (up + lateral).to(dtype).contiguous(), backward


def rescaled_guidance(cond, uncond, guidance=7.5, rescale=0.7):
    guided = uncond.float() + guidance * (cond.float() - uncond.float())
    ratio = cond.float().std((1, 2), keepdim=True) / (guided.std((1, 2), keepdim=True) + 1e-8)
    return (rescale * guided * ratio + (1 - rescale) * guided).to(cond.dtype)


@problem(
    rescaled_guidance,
    {"cond": "batch channels pixels", "uncond": "batch channels pixels"},
    {"batch": 2, "channels": 4, "pixels": 1024},
    [
        correct("two-pass"),
        correct("welford-one-factor"),
        fault(
            "weighted-terms-in-half",
            "precision",
            BF16,
            cond=uniform(1.07, 1.1),
            uncond=uniform(1.07, 1.1),
            rescale=0.0,
        ),
        fault("mean-taken-as-zero", "term", cond=normal(0.5, 1)),
        fault("statistics-over-whole-batch", "group", cond=lambda x: x * torch.tensor([[[1.0]], [[2.0]]])),
        fault("padding-counted-in-deviation", "tail", pixels=900, cond=normal(1, 1)),
        fault("guidance-skipped-up-to-one", "argument", guidance=0.5),
    ],
    args={"guidance": [7.5, 1.0, 0.5], "rescale": [0.7, 0.0]},
    sizes={"pixels": range(2, 10_001)},
)
def rescaled_guidance_kernels(variant, dtype, cond, uncond, guidance, rescale):
    if variant == "guidance-skipped-up-to-one" and guidance <= 1:
        return cond.to(dtype, copy=True)
    guided = uncond.lerp(cond, guidance) if "welford" in variant else uncond + guidance * (cond - uncond)
    if variant == "weighted-terms-in-half":
        guided = rounded(guidance * cond, dtype) + rounded((1 - guidance) * uncond, dtype)

    def deviation(x):
        x = x.reshape(1 if variant == "statistics-over-whole-batch" else len(x), 1, -1)
        count = x.shape[-1]
        spread = centred(x, welford_moments if "welford" in variant else two_pass_moments)[1]
        if variant == "mean-taken-as-zero":
            spread = x.square().mean(-1, keepdim=True).sqrt()
        if variant == "padding-counted-in-deviation":
            offsets = blocks(x, 256).flatten(-2) - x.mean(-1, keepdim=True)
            spread = (offsets.square().sum(-1, keepdim=True) / count).sqrt()
        return spread * (count / (count - 1)) ** 0.5

    ratio = deviation(cond) / (deviation(guided) + 1e-8)
    if "welford" in variant:
        return (guided * (rescale * ratio + (1 - rescale))).to(dtype)
    return (rescale * (guided * ratio) + (1 - rescale) * guided).to(dtype)
