"""Losses with index inputs."""

import torch
import torch.nn.functional as F

from .parts import (
    blocks,
    normal,
    online_softmax_statistics,
    rounded,
    serial_sum,
    softmax_statistics,
    spans,
    split_matmul,
)
from .records import BF16, F16, Input, correct, fault, problem, strides_ignored

TARGET = Input("rows", dtype="int64", below="vocab", also=[-100])


def _one_hot(target, like):
    return (torch.arange(like.shape[-1]) == target[:, None]).to(like.dtype)


def _picked(x, target):
    return x.gather(-1, target.clamp(min=0)[:, None])


def smoothed_cross_entropy(logits, target, smoothing=0.0):
    total = F.cross_entropy(logits.float(), target, reduction="sum", label_smoothing=smoothing)
    return total / (target != -100).sum().clamp(min=1)


@problem(
    smoothed_cross_entropy,
    {"logits": "rows vocab", "target": TARGET},
    {"rows": 32, "vocab": 1024},
    [
        correct("fused"),
        correct("online"),
        fault("no-max-subtraction", "precision", logits=normal(0, 40)),
        fault("row-losses-in-half", "precision", BF16, rows=4),
        fault("mean-counts-ignored-rows", "mask"),
        fault("class-zero-ignored", "mask", vocab=3),
        fault("ignored-rows-get-smoothing-gradient", "backward", smoothing=0.1),
        fault("padded-with-zero-logits", "tail", vocab=1001),
        fault("upstream-taken-as-one", "backward"),
    ],
    grad=True,
    args={"smoothing": [0.0, 0.1]},
)
def smoothed_cross_entropy_kernels(variant, dtype, logits, target, smoothing):
    live = (target > 0 if variant == "class-zero-ignored" else target != -100)[:, None]
    count = len(target) if variant == "mean-counts-ignored-rows" else live.sum().clamp(min=1)
    if variant == "no-max-subtraction":
        top, total = 0, logits.exp().sum(-1, keepdim=True)
    elif variant == "padded-with-zero-logits":
        top, total = softmax_statistics(blocks(logits, 8).flatten(-2))
    else:
        top, total = (online_softmax_statistics if variant == "online" else softmax_statistics)(logits)
    shifted = logits - top
    losses = total.log() - (1 - smoothing) * _picked(shifted, target)
    if smoothing:
        losses = losses - smoothing * shifted.mean(-1, keepdim=True)
    if variant == "row-losses-in-half":
        losses = rounded(losses, dtype)

    def backward(dloss):
        slope = shifted.exp() / total - (1 - smoothing) * _one_hot(target, logits)
        spread = smoothing / logits.shape[-1]
        if variant == "ignored-rows-get-smoothing-gradient":
            slope = slope * live - spread
        else:
            slope = (slope - spread) * live
        return [slope * ((1 if variant == "upstream-taken-as-one" else dloss) / count)]

    return torch.where(live, losses, 0).sum() / count, backward


def capped_cross_entropy(logits, target, cap=30.0, z_weight=1e-4):
    capped = cap * torch.tanh(logits.float() / cap)
    lse = torch.logsumexp(capped, dim=-1)
    losses = F.cross_entropy(capped, target, reduction="none")
    return losses + z_weight * lse.square() * (target != -100), lse


@problem(
    capped_cross_entropy,
    {"logits": "rows vocab", "target": TARGET},
    {"rows": 32, "vocab": 1024},
    [
        correct("fused"),
        correct("online-saved-lse"),
        fault("lse-saved-in-half", "precision", BF16, logits=normal(0, 10), cap=50.0, vocab=64),
        fault("capped-logits-in-half", "precision", F16),
        fault("target-logit-not-capped", "term", logits=normal(0, 5)),
        fault("backward-skips-cap", "backward"),
        fault("backward-drops-z-loss", "backward", vocab=16),
        fault("chunks-averaged-above-4096", "threshold", rows=4, vocab=5000),
    ],
    grad=True,
    args={"cap": [30.0, 50.0], "z_weight": [1e-4]},
)
def capped_cross_entropy_kernels(variant, dtype, logits, target, cap, z_weight):
    squashed = (logits * (1 / cap)).tanh()
    capped = rounded(cap * squashed, dtype) if variant == "capped-logits-in-half" else cap * squashed
    top, total = (online_softmax_statistics if variant == "online-saved-lse" else softmax_statistics)(capped)
    if variant == "chunks-averaged-above-4096":
        total = total / -(-logits.shape[-1] // 4096)
    lse, live = top + total.log(), (target != -100)[:, None]
    picked = _picked(logits if variant == "target-logit-not-capped" else capped, target)
    losses = torch.where(live, (top - picked) + total.log() + z_weight * lse * lse, 0)

    def backward(dlosses, dlse):
        if "saved" in variant:
            p = (capped - (rounded(lse, dtype) if variant == "lse-saved-in-half" else lse)).exp()
        else:
            p = (capped - top).exp() / total
        dlosses = dlosses[:, None] * live
        z_slope = 0 if variant == "backward-drops-z-loss" else 2 * z_weight * lse
        slope = p * (dlosses * (1 + z_slope) + dlse[:, None]) - dlosses * _one_hot(target, logits)
        return [slope if variant == "backward-skips-cap" else slope * (1 - squashed * squashed)]

    return (losses[:, 0], lse[:, 0]), backward


def linear_cross_entropy(x, weight, target):
    total = F.cross_entropy(F.linear(x, weight).float(), target, reduction="sum")
    return total / (target != -100).sum().clamp(min=1)


@problem(
    linear_cross_entropy,
    {"x": "rows hidden", "weight": "vocab hidden", "target": TARGET},
    {"rows": 64, "hidden": 64, "vocab": 256},
    [
        correct("chunked"),
        correct("chunked-half-logits"),
        fault("mean-of-chunk-means", "seam", rows=70),
        fault("weight-gradient-of-last-chunk", "seam", rows=200),
        fault("ignored-rows-keep-gradient", "backward"),
        fault("loss-summed-in-half", "precision", BF16, rows=2048, hidden=16, vocab=32),
    ],
    grad=True,
    weights=["weight"],
)
def linear_cross_entropy_kernels(variant, dtype, x, weight, target):
    live = (target != -100)[:, None]
    chunks = spans(len(x), 64, 4)
    loss, dx, dweight = 0, torch.zeros_like(x), 0
    for rows in chunks:
        logits = split_matmul(x[rows], weight.T, 2)
        if variant == "chunked-half-logits":
            logits = rounded(logits, dtype)
        count = live.sum().clamp(min=1)
        if variant == "mean-of-chunk-means":
            count = live[rows].sum().clamp(min=1) * len(chunks)
        top, total = softmax_statistics(logits)
        losses = torch.where(live[rows], top - _picked(logits, target[rows]) + total.log(), 0)[:, 0]
        loss = (
            loss + (serial_sum(losses, dtype) if variant == "loss-summed-in-half" else losses.sum()) / count
        )
        slope = ((logits - top).exp() / total - _one_hot(target[rows], logits)) / count
        if variant != "ignored-rows-keep-gradient":
            slope = slope * live[rows]
        dx[rows] = slope @ weight
        dweight = slope.T @ x[rows] + (0 if variant == "weight-gradient-of-last-chunk" else dweight)
    return loss, lambda dloss: (dx * dloss, dweight * dloss)


def token_logprobs_and_entropy(logits, tokens, temperature=1.0):
    logprobs = F.log_softmax(logits.float() / temperature, dim=-1)
    return logprobs.gather(-1, tokens[:, None])[:, 0], -(logprobs.exp() * logprobs).sum(-1)


@problem(
    token_logprobs_and_entropy,
    {"logits": "rows vocab", "tokens": Input("rows", dtype="int64", below="vocab")},
    {"rows": 32, "vocab": 2048},
    [
        correct("fused"),
        correct("online"),
        fault("log-of-softmax", "precision", logits=normal(0, 40)),
        fault("scaled-in-half", "precision", BF16, temperature=0.7),
        fault("maximum-starts-at-zero", "range", logits=normal(-150, 1)),
        fault("token-through-half", "precision", BF16),
        strides_ignored("logits"),
    ],
    args={"temperature": [1.0, 0.7]},
)
def token_logprobs_and_entropy_kernels(variant, dtype, logits, tokens, temperature):
    scaled = logits * (1 / temperature)
    if variant == "scaled-in-half":
        scaled = rounded(scaled, dtype)
    if variant == "maximum-starts-at-zero":
        top = scaled.amax(-1, keepdim=True).clamp(min=0)
        total = (scaled - top).exp().sum(-1, keepdim=True)
    else:
        top, total = (online_softmax_statistics if variant == "online" else softmax_statistics)(scaled)
    if variant == "token-through-half":
        tokens = tokens.to(dtype).long().clamp(max=logits.shape[-1] - 1)
    shifted = scaled - top
    picked = _picked(shifted, tokens)
    logprob = (picked.exp() / total).log() if variant == "log-of-softmax" else picked - total.log()
    entropy = total.log() - (shifted.exp() * shifted).sum(-1, keepdim=True) / total
    return logprob[:, 0], entropy[:, 0]
