"""Routing to experts, gathering by index, and quantisation."""

import torch
import torch.nn.functional as F

from .parts import INF, blocks, normal, rounded, uniform
from .records import BF16, F32, Input, correct, fault, problem


def topk_routing(logits, k=2, renormalise=True):
    weights, experts = torch.softmax(logits.float(), dim=-1).topk(k, dim=-1)
    return (weights / weights.sum(-1, keepdim=True) if renormalise else weights), experts


@problem(
    topk_routing,
    {"logits": "tokens experts"},
    {"tokens": 64, "experts": 64},
    [
        correct("repeated-argmax"),
        correct("sorted-logits"),
        fault("winners-masked-by-value", "mask", logits=lambda logits: logits.round()),
        fault("winners-masked-with-zero", "range", logits=normal(-10, 1)),
        fault("probabilities-in-half", "precision", BF16),
        fault("always-renormalised", "argument", renormalise=False),
        fault("experts-above-128-unseen", "threshold", experts=160),
    ],
    args={"k": [2, 4], "renormalise": [True, False]},
    sizes={"experts": range(4, 257)},
)
def topk_routing_kernels(variant, dtype, logits, k, renormalise):
    if variant == "sorted-logits":
        best, experts = (one[:, :k] for one in logits.sort(dim=-1, descending=True, stable=True))
    else:
        left, rounds = (logits[:, :128] if variant == "experts-above-128-unseen" else logits), []
        for _ in range(k):
            value, expert = left.max(-1, keepdim=True)
            rounds.append((value, expert))
            if variant == "winners-masked-by-value":
                left = left.masked_fill(left == value, -INF)
            else:
                left = left.scatter(-1, expert, 0 if variant == "winners-masked-with-zero" else -INF)
        best, experts = (torch.cat(one, -1) for one in zip(*rounds, strict=True))
    weights = (best - best[:, :1]).exp()
    if variant == "probabilities-in-half":
        weights = rounded(weights, dtype)
    among = weights if renormalise or variant == "always-renormalised" else (logits - best[:, :1]).exp()
    return weights / among.sum(-1, keepdim=True), experts.contiguous()


def weighted_gather(table, weights, index):
    return (table.float()[index] * weights.float()[..., None]).sum(1).to(table.dtype)


@problem(
    weighted_gather,
    {
        "table": "entries dim",
        "weights": "tokens slots",
        "index": Input("tokens slots", dtype="int64", below="entries"),
    },
    {"entries": 256, "dim": 64, "tokens": 32, "slots": 4},
    [
        correct("float32-atomics"),
        correct("reversed-atomics"),
        fault("gradient-stored-not-added", "backward"),
        fault("half-atomics", "precision", BF16, entries=2, tokens=2048, dim=8),
        fault("entry-zero-taken-as-padding", "mask", entries=4),
        fault("negative-weights-skipped", "range"),
        fault("index-in-one-byte", "threshold", entries=1000),
    ],
    grad=True,
)
def weighted_gather_kernels(variant, dtype, table, weights, index):
    if variant == "index-in-one-byte":
        index = index & 255
    rows = table[index]
    used = weights.clamp(min=0) if variant == "negative-weights-skipped" else weights

    def backward(dy):
        terms, where = (weights[..., None] * dy[:, None]).flatten(0, 1), index.flatten()
        if variant == "reversed-atomics":
            terms, where = terms.flip(0), where.flip(0)
        if variant == "entry-zero-taken-as-padding":
            terms = terms * (where != 0)[:, None]
        dtable = torch.zeros_like(table, dtype=dtype if variant == "half-atomics" else table.dtype)
        dtable.index_put_((where,), terms.to(dtable.dtype), accumulate=variant != "gradient-stored-not-added")
        return dtable, (rows @ dy[..., None])[..., 0]

    return (used[:, None] @ rows)[:, 0].to(dtype), backward


def int8_round_trip(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (torch.round(x.float() / scale).clamp(-127, 127) * scale).to(x.dtype), scale


@problem(
    int8_round_trip,
    {"x": "tokens hidden"},
    {"tokens": 16, "hidden": 1024},
    [
        correct("fused"),
        correct("reciprocal-block-maxima"),
        fault("maximum-without-abs", "range"),
        fault("scale-in-half", "precision", BF16),
        fault("half-added-then-truncated", "range", hidden=16),
        fault("zero-row-unguarded", "range", x=lambda x: x * (torch.arange(16) > 0)[:, None]),
        fault("maximum-of-first-4096", "threshold", hidden=7168),
    ],
    jumps=True,
)
def int8_round_trip_kernels(variant, dtype, x):
    sizes = x if variant == "maximum-without-abs" else x.abs()
    if variant == "maximum-of-first-4096":
        sizes = sizes[:, :4096]
    top = blocks(sizes, 128).amax(-1).amax(-1, keepdim=True)
    if variant != "zero-row-unguarded":
        top = top.clamp(min=1e-8)
    scale = rounded(top / 127, dtype) if variant == "scale-in-half" else top / 127
    steps = x * (127 / top) if variant == "reciprocal-block-maxima" else x / scale
    codes = (steps + 0.5).trunc() if variant == "half-added-then-truncated" else steps.round()
    return (codes.clamp(-127, 127) * scale).to(dtype), scale


def fake_quantise(x, scale, zero):
    steps = x.float() / scale[:, None]
    codes = steps + (steps.round() - steps).detach() + zero[:, None]
    return ((codes.clamp(0, 255) - zero[:, None]) * scale[:, None]).to(x.dtype)


@problem(
    fake_quantise,
    {
        "x": "channels inner",
        "scale": Input("channels", dtype=F32, values=(0.01, 0.1)),
        "zero": Input("channels", dtype="int32", values=(0, 255)),
    },
    {"channels": 32, "inner": 256},
    [
        correct("fused"),
        fault("codes-wrap", "range"),
        fault("top-code-is-254", "constant", x=normal(30, 1), scale=uniform(0.09, 0.1)),
        fault("gradient-passes-when-clipped", "backward"),
    ],
    grad=["x"],
    jumps=True,
)
def fake_quantise_kernels(variant, dtype, x, scale, zero):
    scale, zero = scale[:, None], zero[:, None]
    codes = (x / scale).round() + zero
    kept = codes % 256 if variant == "codes-wrap" else codes.clamp(0, 255 - (variant == "top-code-is-254"))
    passes = (codes >= 0) & (codes <= 255) | (variant == "gradient-passes-when-clipped")
    return ((kept - zero) * scale).to(dtype), lambda dy: [dy * passes]


def load_balancing_loss(logits, chosen):
    share = F.one_hot(chosen, logits.shape[-1]).float().mean(0)
    return logits.shape[-1] * (share * torch.softmax(logits.float(), dim=-1).mean(0)).sum()


@problem(
    load_balancing_loss,
    {"logits": "tokens experts", "chosen": Input("tokens", dtype="int64", below="experts")},
    {"tokens": 256, "experts": 8},
    [
        correct("histogram"),
        fault("histogram-in-half", "precision", BF16, tokens=4096),
        fault("masked-tokens-go-to-expert-zero", "tail", tokens=100),
        fault("backward-diagonal-only", "backward"),
    ],
    grad=True,
    sizes={"experts": range(2, 257)},
)
def load_balancing_loss_kernels(variant, dtype, logits, chosen):
    tokens, experts = logits.shape
    if variant == "masked-tokens-go-to-expert-zero":
        chosen = blocks(chosen, 32, 0).flatten()
    counts = logits.new_zeros(experts, dtype=dtype if variant == "histogram-in-half" else logits.dtype)
    counts.index_put_((chosen,), counts.new_ones(len(chosen)), accumulate=True)
    weights = counts.to(logits.dtype) * (experts / tokens**2)
    p = logits.softmax(-1)
    each = (p * weights).sum(-1, keepdim=True)

    def backward(dloss):
        return [dloss * p * (weights - (weights * p if variant == "backward-diagonal-only" else each))]

    return each.sum(), backward
