"""Attention and its linear relatives, and the mixing of residual streams."""

import torch
import torch.nn.functional as F

from ..parts import (
    INF,
    before,
    chopped,
    exp_by_exp2,
    normal,
    rounded,
    softmax_statistics,
    split_sum,
    uniform,
)
from ..records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored

HEADS = dict.fromkeys("qkv", "batch heads seq dim")


def sink_attention(q, k, v, sinks):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -INF)
    column = sinks.float()[:, None, None].expand(*scores.shape[:-1], 1)
    return (torch.cat([scores, column], -1).softmax(-1)[..., :-1] @ v.float()).to(q.dtype)


@problem(
    sink_attention,
    {**HEADS, "sinks": "heads"},
    {"batch": 2, "heads": 8, "seq": 64, "dim": 32},
    [
        correct("sink-in-the-sum"),
        correct("rescaled-by-sigmoid"),
        correct("bfloat16-operands"),
        fault("scaled-query-rounded", "precision", F16, q=normal(0, 12), k=normal(0, 12)),
        fault("sink-in-every-split", "seam", batch=1, seq=300, sinks=normal(4, 1)),
        fault("sink-not-in-base-two", "constant"),
        fault("sink-left-out-of-maximum", "range", q=normal(0, 20), k=normal(0, 20)),
        fault("sink-gradient-overwritten-by-batch", "backward"),
    ],
    grad=True,
)
def sink_attention_kernels(variant, dtype, q, k, v, sinks):
    seq, scale = q.shape[-2], q.shape[-1] ** -0.5
    scores = rounded(q * scale, dtype) @ k.mT if variant == "scaled-query-rounded" else q @ k.mT * scale
    future = torch.ones(seq, seq, dtype=torch.bool).triu(1)
    scores = scores.masked_fill(future, -INF)
    sink = sinks[:, None, None] * (0.6931472 if variant == "sink-not-in-base-two" else 1)
    if variant == "sink-in-every-split":
        sink = sink + (torch.arange(seq)[:, None] // 256 + 1).log()
    if variant == "rescaled-by-sigmoid":
        top, total = softmax_statistics(scores[..., :32])
        for start in range(32, seq, 32):
            tile = scores[..., start : start + 32]
            old, top = top, top.maximum(tile.amax(-1, keepdim=True))
            total = total * exp_by_exp2(old - top) + exp_by_exp2(tile - top).sum(-1, keepdim=True)
        excess = top - sink + total.log()
        weights, sunk = exp_by_exp2(scores - top) / total * excess.sigmoid(), (-excess).sigmoid()
    else:
        top = scores.amax(-1, keepdim=True)
        top = top if variant == "sink-left-out-of-maximum" else top.maximum(sink)
        total = (scores - top).exp().sum(-1, keepdim=True) + (sink - top).exp()
        weights, sunk = (scores - top).exp() / total, (sink - top).exp() / total

    def operand(x):
        """Not in float16, where it could overflow or underflow."""
        return rounded(x, dtype) if variant == "bfloat16-operands" and dtype == torch.bfloat16 else x

    def backward(dy):
        p, dp = weights, dy @ v.mT
        delta = (p * dp).sum(-1, keepdim=True)
        ds, dsinks = operand(p * (dp - delta)), -(sunk * delta).sum((2, 3))
        dsinks = dsinks[-1] if variant == "sink-gradient-overwritten-by-batch" else dsinks.sum(0)
        return ds @ k * scale, ds.mT @ q * scale, operand(p).mT @ dy, dsinks

    return (operand(weights) @ v).to(dtype), backward


def retention(q, k, v, log_decay):
    at = torch.arange(q.shape[-2], device=q.device)
    decay = torch.exp(log_decay[:, None, None] * (at[:, None] - at).clamp(min=0)).tril()
    return ((q.float() @ k.float().mT * decay) @ v.float() * q.shape[-1] ** -0.5).to(q.dtype)


@problem(
    retention,
    {**HEADS, "log_decay": Input("heads", F32, (-2, 0))},
    {"batch": 1, "heads": 4, "seq": 128, "dim": 32},
    [
        correct("chunks-of-64"),
        correct("chunks-of-16-bfloat16-operands"),
        fault("decay-rate-in-half", "precision", BF16, log_decay=uniform(-0.0019, -0.0015)),
        fault("tf32-state", "precision"),
        fault("decay-split-between-query-and-key", "range", log_decay=uniform(-2, -1.6)),
        fault("mask-multiplied-after-exp", "mask", log_decay=uniform(-2, -1.6)),
        fault("state-decays-one-step-short", "seam", seq=192, log_decay=uniform(-0.03, -0.01)),
        fault("value-gradient-stays-in-chunk", "backward"),
    ],
    grad=["q", "k", "v"],
    sizes={"dim": [16, 32, 64, 128]},
)
def retention_kernels(variant, dtype, q, k, v, log_decay):
    narrow, rate = variant.startswith("chunks-of-16"), log_decay[:, None, None]
    if variant == "decay-rate-in-half":
        rate = rounded(rate.exp(), dtype).log()

    def scan(queries, keys, values, carried=True):
        state, outputs = keys.new_zeros(*keys.shape[:2], keys.shape[-1], values.shape[-1]), []
        for a, b, c in zip(*(x.split(16 if narrow else 64, 2) for x in (queries, keys, values)), strict=True):
            size = a.shape[2]
            at = torch.arange(size)[:, None]
            decay = (rate * (at - at.T)).exp()
            decay = decay * (at >= at.T) if variant == "mask-multiplied-after-exp" else decay.tril()
            scores = a @ b.mT * decay
            if variant == "decay-split-between-query-and-key":
                scores = ((a * (rate * at).exp()) @ (b * (-rate * at).exp()).mT).tril()
            read = chopped(state, 10) if variant == "tf32-state" else state
            if narrow and dtype == torch.bfloat16:  # in float16 they could overflow
                scores, read = rounded(scores, dtype), rounded(state, dtype)
            outputs.append(scores @ c + a @ read * (rate * (at + 1)).exp() * carried)
            steps = size - (variant == "state-decays-one-step-short")
            state = state * (rate * steps).exp() + (b * (rate * (size - 1 - at)).exp()).mT @ c
        return torch.cat(outputs, 2) * q.shape[-1] ** -0.5

    def backward(dy):
        dk = scan(v.flip(2), dy.flip(2), q.flip(2))
        dv = scan(k.flip(2), q.flip(2), dy.flip(2), variant != "value-gradient-stays-in-chunk")
        return scan(dy, v, k), dk.flip(2), dv.flip(2)

    return scan(q, k, v).to(dtype), backward


def gated_delta_step(q, k, v, log_gate, beta, state):
    query, key = (x.float() * torch.rsqrt(x.float().square().sum(-1, keepdim=True) + 1e-6) for x in (q, k))
    state = state * log_gate.exp()[..., None, None]
    delta = (v - torch.einsum("bhk,bhkv->bhv", key, state)) * beta[..., None]
    state = state + key[..., None] * delta[..., None, :]
    return (torch.einsum("bhk,bhkv->bhv", query, state) * q.shape[-1] ** -0.5).to(q.dtype), state


@problem(
    gated_delta_step,
    {
        **dict.fromkeys("qk", "batch heads dim"),
        "v": "batch heads width",
        "log_gate": Input("batch heads", F32, (-5, 0)),
        "beta": Input("batch heads", values=(0, 1)),
        "state": Input("batch heads dim width", F32),
    },
    {"batch": 2, "heads": 4, "dim": 64, "width": 64},
    [
        correct("fused"),
        correct("output-from-old-state"),
        fault("normalised-key-in-half", "precision", BF16),
        fault("gate-in-half", "precision", F16),
        fault("prediction-before-decay", "term"),
        fault("scale-from-value-width", "constant", width=128),
        fault("key-block-capped-at-128", "threshold", dim=192),
        strides_ignored("state"),
    ],
)
def gated_delta_step_kernels(variant, dtype, q, k, v, log_gate, beta, state):
    def unit(x):
        squares = split_sum(x * x, block=32)[..., None]
        return x / (squares + 1e-6).sqrt()

    def read(x, memory):
        terms = x[..., None] * memory
        return (terms[:, :, :128] if variant == "key-block-capped-at-128" else terms).sum(2)

    query = unit(q) * (v if variant == "scale-from-value-width" else q).shape[-1] ** -0.5
    key = rounded(unit(k), dtype) if variant == "normalised-key-in-half" else unit(k)
    gate = exp_by_exp2(log_gate)[..., None]
    if variant == "gate-in-half":
        gate = rounded(gate, dtype)
    delta = beta[..., None] * (v - read(key, state) * (1 if variant == "prediction-before-decay" else gate))
    new = (state * gate[..., None]).addcmul(key[..., None], delta[..., None, :])
    if variant == "output-from-old-state":
        return (read(query, state) * gate + (query * key).sum(-1, keepdim=True) * delta).to(dtype), new
    return read(query, new).to(dtype), new


def sinkhorn(logits, iterations=20):
    p = logits.float().softmax(-1)
    for _ in range(iterations):
        p = p / (p.sum(-2, keepdim=True) + 1e-6)
        p = p / (p.sum(-1, keepdim=True) + 1e-6)
    return p


@problem(
    sinkhorn,
    {"logits": "tokens streams streams"},
    {"tokens": 64, "streams": 4},
    [
        correct("divisions"),
        correct("reciprocals-exp2"),
        fault("start-stored-in-half", "precision", F16),
        fault("maximum-of-whole-matrix", "range", logits=normal(0, 60)),
        fault("stops-when-nearly-balanced", "constant", tokens=1),
        fault("padded-lanes-are-zero", "tail", streams=3),
        fault("last-tile-of-tokens-skipped", "tail", tokens=70),
    ],
    args={"iterations": [20, 3]},
    sizes={"streams": range(2, 17)},
)
def sinkhorn_kernels(variant, dtype, logits, iterations):
    tokens, streams, _ = logits.shape
    fast = variant == "reciprocals-exp2"
    if variant == "padded-lanes-are-zero":
        logits = F.pad(logits, (0, (1 << (streams - 1).bit_length()) - streams) * 2)
    top, total = softmax_statistics(logits)
    p = exp_by_exp2(logits - top) * total.reciprocal() if fast else (logits - top).exp() / total
    if variant == "maximum-of-whole-matrix":
        p = (logits - top.amax(1, keepdim=True)).exp()
        p = p / p.sum(-1, keepdim=True)
    if variant == "start-stored-in-half":
        p = rounded(p, dtype)
    for _ in range(iterations):
        for dim in (-2, -1):
            total = p.sum(dim, keepdim=True) + 1e-6
            p = p * total.reciprocal() if fast else p / total
        if variant == "stops-when-nearly-balanced" and (p.sum(-2) - 1).abs().max() < 1e-3:
            break
    if variant == "last-tile-of-tokens-skipped":
        p = before(p, max(1, tokens // 16) * 16, 0)
    return p[:, :streams, :streams].contiguous()
