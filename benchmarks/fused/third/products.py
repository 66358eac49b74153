"""Matrix products of experts, quantised layers, recommenders and protein models."""

import torch

from ..parts import (
    before,
    chopped,
    normal,
    rounded,
    serial_matmul,
    serial_sum,
    split_matmul,
    split_sum,
    whole,
)
from ..records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored


def expert_linear(x, weight, bias, expert, gate):
    """Each token goes through its expert. An expert of -1 lives on another rank, and gives zeros."""
    every = torch.einsum("ti,eoi->teo", x.float(), weight.float()) + bias.float()
    chosen = every[torch.arange(len(x), device=x.device), expert.clamp(min=0)]
    return (chosen * (gate * (expert >= 0))[:, None]).to(x.dtype)


@problem(
    expert_linear,
    {
        "x": "tokens inner",
        "weight": "experts outer inner",
        "bias": "experts outer",
        "expert": Input("tokens", "int64", below="experts", also=[-1]),
        "gate": Input("tokens", F32, (0, 1)),
    },
    {"tokens": 64, "experts": 4, "inner": 128, "outer": 32},
    [
        correct("grouped"),
        correct("split-inner"),
        fault("accumulator-in-half", "precision", F16, inner=8192, x=normal(1, 1), weight=torch.abs),
        fault("capacity-of-twice-the-mean", "threshold", expert=lambda usual: usual.clamp(max=0)),
        fault("remote-tokens-use-last-expert", "mask"),
        fault("bias-added-after-gate", "term"),
        fault("inner-tail-dropped", "tail", inner=144),
    ],
    weights=["weight"],
)
def expert_linear_kernels(variant, dtype, x, weight, bias, expert, gate):
    y, experts = x.new_zeros(len(x), weight.shape[1]), len(weight)
    expert = expert % experts if variant == "remote-tokens-use-last-expert" else expert
    x = before(x, whole(x.shape[1], 32)) if variant == "inner-tail-dropped" else x
    for one in expert[expert >= 0].unique():
        rows = (expert == one).nonzero()[:, 0]
        rows = rows[: max(16, 2 * len(x) // experts)] if variant == "capacity-of-twice-the-mean" else rows
        if variant == "accumulator-in-half":
            product = serial_matmul(x[rows], weight[one].T, dtype)
        else:
            product = (split_matmul if variant == "split-inner" else torch.matmul)(x[rows], weight[one].T)
        share, late = gate[rows, None], variant == "bias-added-after-gate"
        y[rows] = product * share + bias[one] if late else (product + bias[one]) * share
    return y.to(dtype)


def block_scaled_linear(x, codes, scales):
    """The weight has one scale for each block of 32 by 32."""
    weight = codes * scales.repeat_interleave(32, 0).repeat_interleave(32, 1)
    return (x.float() @ weight.T).to(x.dtype)


@problem(
    block_scaled_linear,
    {
        "x": "tokens inner*32",
        "codes": Input("outer*32 inner*32", "int8", (-127, 127)),
        "scales": Input("outer inner", F32, (1e-6, 0.01)),
    },
    {"tokens": 16, "inner": 8, "outer": 2},
    [
        correct("dequantised-first"),
        correct("scaled-after-each-block"),
        fault("scales-in-half", "precision", F16, scales=lambda usual: 1e-6 + usual / 1e4, x=normal(0, 10)),
        fault("block-product-in-half", "range", F16, x=normal(0, 100)),
        fault("one-scale-for-tile-of-64", "seam"),
        strides_ignored("scales"),
    ],
)
def block_scaled_linear_kernels(variant, dtype, x, codes, scales):
    scales = rounded(scales, dtype) if variant == "scales-in-half" else scales
    if variant == "one-scale-for-tile-of-64":
        scales = scales[:, torch.arange(scales.shape[1]) // 2 * 2]
    tiles = codes.to(x.dtype).unflatten(1, (-1, 32)).permute(1, 2, 0)
    scales = scales.repeat_interleave(32, 0).T[:, None]
    if variant == "dequantised-first":
        return split_matmul(x, (tiles * scales).flatten(0, 1)).to(dtype)
    products = x.unflatten(1, (-1, 32)).transpose(0, 1) @ tiles
    products = rounded(products, dtype) if variant == "block-product-in-half" else products
    return (products * scales).sum(0).to(dtype)


def factorisation_machine(embeddings, features):
    terms = embeddings.float() * features.float()[..., None]
    return (0.5 * (terms.sum(1).square() - terms.square().sum(1))).sum(-1)


@problem(
    factorisation_machine,
    {"embeddings": "batch fields dim", "features": Input("batch fields", values=(0, 1))},
    {"batch": 64, "fields": 32, "dim": 16},
    [
        correct("square-of-sum"),
        correct("running-prefix"),
        fault("field-sum-in-half", "precision", BF16),
        fault("features-not-squared", "term"),
        fault("one-warp-of-channels", "threshold", dim=48),
        fault("backward-keeps-self-interaction", "backward"),
    ],
    grad=True,
)
def factorisation_machine_kernels(variant, dtype, embeddings, features):
    terms = embeddings * features[..., None]
    total = rounded(terms.sum(1), dtype) if variant == "field-sum-in-half" else split_sum(terms, 1, 8)
    squares = (terms * (embeddings if variant == "features-not-squared" else terms)).sum(1)
    pairs = 0.5 * (total * total - squares)
    if variant == "running-prefix":
        pairs = (terms[:, 1:] * terms.cumsum(1)[:, :-1]).sum(1)

    def backward(dy):
        own = 0 * terms if variant == "backward-keeps-self-interaction" else terms
        dterms = dy[:, None, None] * (total[:, None] - own)
        return dterms * features[..., None], (dterms * embeddings).sum(-1)

    return pairs[:, : 32 if variant == "one-warp-of-channels" else None].sum(-1), backward


def cross_layer(x, first, weight, bias):
    """A layer of a deep and cross network."""
    return (first.float() * (x.float() @ weight.float().T + bias.float()) + x.float()).to(x.dtype)


@problem(
    cross_layer,
    {"x": "batch dim", "first": "batch dim", "weight": "dim dim", "bias": "dim"},
    {"batch": 128, "dim": 64},
    [
        correct("epilogue"),
        correct("split-sums"),
        fault("tf32-weight-gradient", "precision"),
        fault("bias-gradient-in-half", "precision", BF16, batch=2048),
        fault("bias-in-every-split", "seam", dim=384),
        fault("backward-without-skip", "backward"),
        strides_ignored("weight"),
    ],
    grad=True,
    weights=["weight"],
)
def cross_layer_kernels(variant, dtype, x, first, weight, bias):
    dot = split_matmul if variant == "split-sums" else torch.matmul
    linear = dot(x, weight.T) + bias * (-(-len(bias) // 256) if variant == "bias-in-every-split" else 1)

    def backward(dy):
        inner = dy * first
        dx = dot(inner, weight) + (0 if variant == "backward-without-skip" else dy)
        dw = chopped(inner.T, 10) @ chopped(x, 10) if variant == "tf32-weight-gradient" else dot(inner.T, x)
        db = serial_sum(inner, dtype, 0) if variant == "bias-gradient-in-half" else split_sum(inner, 0)
        return dx, dy * linear, dw, db

    return x.addcmul(first, linear).to(dtype), backward


def triangle_update(a, b, gate, mask, incoming=False):
    left = a.float() * gate.float().sigmoid() * mask[..., None]
    right = b.float() * mask[..., None]
    return torch.einsum("kic,kjc->ijc" if incoming else "ikc,jkc->ijc", left, right).to(a.dtype)


@problem(
    triangle_update,
    {**dict.fromkeys(["a", "b", "gate"], "nodes nodes dim"), "mask": Input("nodes nodes", "bool", "mask")},
    {"nodes": 32, "dim": 8},
    [
        correct("batched-product"),
        correct("split-sums"),
        fault("operands-in-bfloat16", "precision"),
        fault("mask-not-transposed-for-incoming", "argument", incoming=True),
        fault("tail-reads-last-node-again", "tail", nodes=37),
        fault("sigmoid-as-ratio", "range", gate=normal(0, 40)),
    ],
    args={"incoming": [False, True]},
)
def triangle_update_kernels(variant, dtype, a, b, gate, mask, incoming):
    gate = gate.exp() / (1 + gate.exp()) if variant == "sigmoid-as-ratio" else gate.sigmoid()
    mask = mask.T if incoming and variant == "mask-not-transposed-for-incoming" else mask
    left, right = ((x * mask[..., None]).permute(2, 0, 1) for x in (a * gate, b))
    left, right = (left.mT, right.mT) if incoming else (left, right)
    if variant == "operands-in-bfloat16":
        left, right = rounded(left, torch.bfloat16), rounded(right, torch.bfloat16)
    if variant == "tail-reads-last-node-again":
        at = torch.arange(len(a) + -len(a) % 16).clamp(max=len(a) - 1)
        left, right = left[..., at], right[..., at]
    product = split_matmul(left, right.mT) if variant == "split-sums" else left @ right.mT
    return product.permute(1, 2, 0).contiguous().to(dtype)
