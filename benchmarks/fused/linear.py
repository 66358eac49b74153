"""Matrix products with epilogues, and small networks."""

import math

import torch
import torch.nn.functional as F

from .parts import (
    before,
    blocks,
    chopped,
    normal,
    normal_cdf,
    online_softmax_statistics,
    rounded,
    serial_matmul,
    sigmoid_by_exp2,
    softmax_statistics,
    split_matmul,
    split_sum,
    uniform,
    whole,
)
from .records import BF16, F16, Input, correct, fault, problem, strides_ignored


def linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


@problem(
    linear_gelu,
    {"x": "rows inner", "weight": "cols inner", "bias": "cols"},
    {"rows": 32, "inner": 256, "cols": 64},
    [
        correct("fused"),
        correct("split-k-saved-half"),
        fault(
            "half-accumulator",
            "precision",
            BF16,
            inner=8192,
            rows=8,
            cols=8,
            x=uniform(0, 1),
            weight=uniform(0, 0.01),
        ),
        fault("tf32-operands", "precision"),
        fault("sigmoid-gelu", "precision"),
        fault("inner-tail-dropped", "tail", inner=100),
        fault("bias-added-by-each-split", "threshold", inner=2048),
        fault("bias-gradient-before-activation", "backward"),
        strides_ignored("weight"),
    ],
    grad=True,
    weights=["weight"],
)
def linear_gelu_kernels(variant, dtype, x, weight, bias):
    inner = x.shape[-1]
    if variant == "half-accumulator":
        z = serial_matmul(x, weight.T, dtype)
    elif variant == "tf32-operands":
        z = chopped(x, 10) @ chopped(weight, 10).T
    elif variant == "inner-tail-dropped":
        z = before(x, max(32, whole(inner, 32))) @ weight.T
    else:
        z = split_matmul(x, weight.T, 4 if variant == "split-k-saved-half" else 1)
    z = z + bias * (math.ceil(inner / 1024) if variant == "bias-added-by-each-split" else 1)
    y = z * (torch.sigmoid(1.702 * z) if variant == "sigmoid-gelu" else normal_cdf(z))

    def backward(dy):
        saved = rounded(z, dtype) if variant == "split-k-saved-half" else z
        dz = dy * (normal_cdf(saved) + saved * (-0.5 * saved * saved).exp() / math.sqrt(2 * math.pi))
        dbias = split_sum(dy if variant == "bias-gradient-before-activation" else dz, 0)
        dz = rounded(dz, dtype)
        return dz @ weight, split_matmul(dz.T, x), dbias

    return y.to(dtype), backward


def gated_mlp(x, gate, up, down):
    return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


@problem(
    gated_mlp,
    {"x": "rows hidden", "gate": "wide hidden", "up": "wide hidden", "down": "hidden wide"},
    {"rows": 32, "hidden": 64, "wide": 256},
    [
        correct("fused"),
        correct("packed-weights-split-k"),
        fault("hidden-always-in-float16", "precision"),
        fault(
            "half-accumulator-in-down",
            "precision",
            BF16,
            wide=8192,
            hidden=8,
            rows=4,
            x=uniform(0.5, 1),
            gate=uniform(0, 0.3),
            up=uniform(0, 0.3),
            down=uniform(0, 0.01),
        ),
        fault("single-row-path-drops-residual", "threshold", rows=1),
        fault("partial-tile-read-twice", "tail", wide=200),
    ],
    weights=["gate", "up", "down"],
)
def gated_mlp_kernels(variant, dtype, x, gate, up, down):
    if variant == "packed-weights-split-k":
        g, u = split_matmul(x, torch.cat([gate, up]).T).chunk(2, -1)
        return (split_matmul(rounded(g * u * sigmoid_by_exp2(g), dtype), down.T) + x).to(dtype)
    g, wide = x @ gate.T, len(gate)
    hidden = g * torch.sigmoid(g) * (x @ up.T)
    hidden = rounded(hidden, torch.float16 if variant == "hidden-always-in-float16" else dtype)
    y = serial_matmul(hidden, down.T, dtype) if variant == "half-accumulator-in-down" else hidden @ down.T
    if variant == "partial-tile-read-twice" and wide > 64:  # the last tile is moved back to fit, unmasked
        overlap = slice(wide - 64, whole(wide - 1, 64))
        y = y + hidden[:, overlap] @ down[:, overlap].T
    return (y if variant == "single-row-path-drops-residual" and len(x) == 1 else y + x).to(dtype)


def lora_linear(x, weight, a, b, scale=2.0):
    return F.linear(x, weight) + scale * F.linear(F.linear(x, a), b)


@problem(
    lora_linear,
    {"x": "rows inner", "weight": "cols inner", "a": "rank inner", "b": "cols rank"},
    {"rows": 32, "inner": 128, "cols": 64, "rank": 16},
    [
        correct("fused"),
        correct("one-concatenated-product"),
        fault("input-gradient-skips-adapter", "backward"),
        fault("gradient-of-a-unscaled", "backward"),
        fault("ranks-above-32-dropped", "threshold", rank=64),
        fault("adapter-always-in-bfloat16", "precision"),
    ],
    grad=["x", "a", "b"],
    args={"scale": [2.0, 0.25]},
    sizes={"rank": [4, 8, 16, 32, 64]},
    weights=["weight", "a", "b"],
)
def lora_linear_kernels(variant, dtype, x, weight, a, b, scale):
    low = rounded(x @ a.T, torch.bfloat16 if variant == "adapter-always-in-bfloat16" else dtype)
    if variant == "ranks-above-32-dropped":
        low = before(low, 32)
    if variant == "one-concatenated-product":
        y = split_matmul(torch.cat([x, low * scale], -1), torch.cat([weight, b], -1).T)
    else:
        y = torch.addmm(x @ weight.T, low, b.T, alpha=scale)

    def backward(dy):
        dlow = rounded(dy @ b * scale, dtype)
        dx = dy @ weight + (0 if variant == "input-gradient-skips-adapter" else dlow @ a)
        da = dlow.T @ x / (scale if variant == "gradient-of-a-unscaled" else 1)
        return dx, None, da, dy.T @ low * scale

    return y.to(dtype), backward


def int4_linear(x, codes, scales):
    weight = (codes.to(x.dtype) - 8) * scales.repeat_interleave(32, dim=-1)
    return F.linear(x, weight)


@problem(
    int4_linear,
    {
        "x": "rows groups*32",
        "codes": Input("cols groups*32", dtype="int8", values=(0, 15)),
        "scales": Input("cols groups", values=(0.001, 0.1)),
    },
    {"rows": 16, "groups": 8, "cols": 64},
    [
        correct("dequantised-tiles"),
        correct("scaled-after-each-group"),
        fault("one-scale-a-tile-of-64", "group"),
        fault(
            "offset-removed-after-half-sum",
            "precision",
            F16,
            x=uniform(0, 1),
            groups=128,
            codes=lambda codes: codes % 3 + 7,
        ),
        fault(
            "group-sums-in-half",
            "precision",
            F16,
            x=uniform(500, 1000),
            codes=lambda codes: codes | 12,
            groups=1,
            scales=uniform(0.001, 0.01),
        ),
        fault("odd-last-group-dropped", "tail", groups=5),
    ],
    dtypes=[F16, BF16],
)
def int4_linear_kernels(variant, dtype, x, codes, scales):
    groups = scales.shape[-1]
    tiles, levels = blocks(x, 32), blocks(codes.to(x.dtype), 32)
    if variant == "one-scale-a-tile-of-64":
        scales = scales[:, torch.arange(groups) // 2 * 2]
    if variant == "odd-last-group-dropped":
        scales = before(scales, max(1, whole(groups, 2)))
    if variant in ("scaled-after-each-group", "group-sums-in-half"):
        sums = torch.einsum("rgk,cgk->rcg", tiles, levels - 8)
        return (
            ((rounded(sums, dtype) if variant == "group-sums-in-half" else sums) * scales).sum(-1).to(dtype)
        )
    if variant == "offset-removed-after-half-sum":
        raw = rounded(x @ (levels * scales[..., None]).flatten(1).T, dtype)
        return (raw - 8 * tiles.sum(-1) @ scales.T).to(dtype)
    return (x @ rounded((levels - 8) * scales[..., None], dtype).flatten(1).T).to(dtype)


def linear_leaky_logsumexp(x, weight, bias, slope=0.1):
    return torch.logsumexp(F.leaky_relu(F.linear(x, weight, bias), slope), dim=1)


@problem(
    linear_leaky_logsumexp,
    {"x": "rows inner", "weight": "cols inner", "bias": "cols"},
    {"rows": 32, "inner": 128, "cols": 256},
    [
        correct("fused"),
        correct("split-k-online"),
        fault("no-max-subtraction", "precision", x=normal(0, 60)),
        fault("masked-columns-count-as-zero", "tail", cols=70),
        fault("default-slope", "argument"),
        fault("maximum-of-first-tile", "seam", bias=lambda bias: torch.linspace(0, 300, len(bias))),
    ],
    args={"slope": [0.1, 0.01]},
    weights=["weight"],
)
def linear_leaky_logsumexp_kernels(variant, dtype, x, weight, bias, slope):
    z = split_matmul(x, weight.T, 4 if variant == "split-k-online" else 1) + bias
    z = torch.maximum(z, z * (0.01 if variant == "default-slope" else slope))
    if variant == "masked-columns-count-as-zero":
        z = blocks(z, 16).flatten(1)
    if variant in ("no-max-subtraction", "maximum-of-first-tile"):
        top = z[:, :128].amax(-1, keepdim=True) * (variant == "maximum-of-first-tile")
        total = (z - top).exp().sum(-1, keepdim=True)
    else:
        top, total = (
            online_softmax_statistics(z, 64) if variant == "split-k-online" else softmax_statistics(z)
        )
    return (top + total.log())[:, 0].to(dtype)
