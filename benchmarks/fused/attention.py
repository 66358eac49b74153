"""Attention: causal with grouped heads, masked, decoding, and the softmax alone."""

import torch

from .parts import (
    INF,
    blocks,
    exp_by_exp2,
    normal,
    online_softmax_statistics,
    rounded,
    serial_sum,
    softmax_statistics,
    spans,
)
from .records import BF16, F16, Input, correct, fault, problem, strides_ignored

HEAD_DIMS = [16, 32, 40, 64, 80, 128]


def _flash(scores, v, dtype, variant):
    """The online softmax over tiles of keys. Gives the result, the maximum and the sum of exponentials."""
    top = scores.new_full((*scores.shape[:-1], 1), -INF)
    total, out = torch.zeros_like(top), 0
    for keys in spans(scores.shape[-1], 64, 6):
        new_top = torch.maximum(top, scores[..., keys].amax(-1, keepdim=True))
        base = new_top if variant == "masked-tile-unguarded" else new_top.masked_fill(new_top == -INF, 0)
        weights, decay = exp_by_exp2(scores[..., keys] - base), exp_by_exp2(top - base)
        total = total * decay + weights.sum(-1, keepdim=True)
        if variant == "small-rescale-skipped":
            decay = decay.masked_fill(decay > 0.9, 1)
        out, top = out * decay + rounded(weights, dtype) @ v[..., keys, :], new_top
    return out / total, top, total


def causal_gqa(q, k, v):
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return torch.softmax(scores.float().masked_fill(future, -INF), dim=-1).to(q.dtype) @ v


@problem(
    causal_gqa,
    {"q": "batch heads*group seq dim", "k": "batch heads seq dim", "v": "batch heads seq dim"},
    {"batch": 1, "heads": 2, "group": 2, "seq": 128, "dim": 32},
    [
        correct("flash"),
        correct("flash-recomputed-delta"),
        correct("materialised"),
        fault("heads-by-remainder", "group"),
        fault("key-gradients-of-one-head", "group"),
        fault("diagonal-leaks-at-tile-seams", "seam"),
        fault("scale-of-padded-dim", "constant", dim=40),
        fault("small-rescale-skipped", "seam", q=normal(0, 0.05), v=normal(3, 0.1)),
        fault("backward-drops-delta", "backward"),
        fault("backward-skips-partial-tile", "tail", seq=100),
        fault("mask-of-minus-10000", "range", q=normal(50, 1), k=normal(-50, 1)),
        strides_ignored("v"),
    ],
    grad=True,
    sizes={"dim": HEAD_DIMS, "seq": range(1, 1025)},
)
def causal_gqa_kernels(variant, dtype, q, k, v):
    heads, (_, query_heads, seq, dim) = k.shape[1], q.shape
    head = torch.arange(query_heads)
    owner = head % heads if variant == "heads-by-remainder" else head // (query_heads // heads)
    keys, values = k[:, owner], v[:, owner]
    scale = (1 << (dim - 1).bit_length() if variant == "scale-of-padded-dim" else dim) ** -0.5
    last = torch.arange(seq)[:, None]
    if variant == "diagonal-leaks-at-tile-seams":
        last = last + (last % 64 == 63)
    future, scores = torch.arange(seq) > last, q @ keys.mT * scale
    scores = scores.masked_fill(future, -1e4 if variant == "mask-of-minus-10000" else -INF)
    if variant == "materialised":
        top, total = softmax_statistics(scores)
        out = ((scores - top).exp() / total) @ values
    else:
        out, top, total = _flash(scores, values, dtype, variant)

    def backward(dout):
        dp = dout @ values.mT
        if variant in ("materialised", "flash-recomputed-delta"):
            p = (scores - top).exp() / total
            delta = (p * dp).sum(-1, keepdim=True)
        else:
            p = exp_by_exp2(scores - (top + total.log()))
            delta = 0 if variant == "backward-drops-delta" else (dout * rounded(out, dtype)).sum(-1, True)
        ds = p * (dp - delta)
        if variant != "materialised":
            p, ds = rounded(p, dtype), rounded(ds, dtype)
        dk, dv = ds.mT @ q * scale, p.mT @ dout
        if variant == "backward-skips-partial-tile" and seq > 64:
            dk[:, :, seq // 64 * 64 :] = 0
        if variant == "key-gradients-of-one-head":
            dk = dk * (head % (query_heads // heads) == 0)[:, None, None]
        dk, dv = (torch.zeros_like(k).index_add_(1, owner, one) for one in (dk, dv))
        return ds @ keys * scale, dk, dv

    return out.to(dtype), backward


def window_attention(q, k, v, mask, window=32, cap=50.0):
    scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
    scores = cap * torch.tanh(scores / cap)
    position = torch.arange(q.shape[-2], device=q.device)
    distance = position[:, None] - position
    allowed = (distance >= 0) & (distance < window) & (mask[:, None, None, :] | (distance == 0))
    return torch.softmax(scores.masked_fill(~allowed, -INF), dim=-1).to(v.dtype) @ v


@problem(
    window_attention,
    dict.fromkeys("qkv", "batch heads seq dim") | {"mask": Input("batch seq", dtype="bool", values="mask")},
    {"batch": 2, "heads": 2, "seq": 64, "dim": 32},
    [
        correct("flash"),
        correct("scaled-queries-materialised"),
        fault("window-one-too-wide", "mask"),
        fault("masked-tile-unguarded", "seam", seq=128),
        fault("mask-of-first-batch", "mask"),
        fault("mask-before-cap", "mask", q=normal(8, 1), k=normal(-8, 1)),
        fault(
            "scores-in-half",
            "precision",
            BF16,
            q=normal(2.02, 0.1),
            k=normal(2.02, 0.1),
            dim=64,
            heads=32,
            seq=8,
        ),
    ],
    args={"window": [32, 128], "cap": [50.0]},
    sizes={"dim": HEAD_DIMS, "seq": range(1, 1025)},
)
def window_attention_kernels(variant, dtype, q, k, v, mask, window, cap):
    scale = q.shape[-1] ** -0.5
    position = torch.arange(q.shape[-2])
    distance = position[:, None] - position
    mask = (mask[:1] if variant == "mask-of-first-batch" else mask)[:, None, None]
    window += variant == "window-one-too-wide"
    hidden = (distance < 0) | (distance >= window) | (~mask & (distance != 0))
    if variant == "scaled-queries-materialised":
        return ((cap * ((q * (scale / cap)) @ k.mT).tanh()).masked_fill(hidden, -INF).softmax(-1) @ v).to(
            dtype
        )
    scores = rounded(q @ k.mT, dtype) if variant == "scores-in-half" else q @ k.mT
    if variant == "mask-before-cap":
        scores = cap * (scores.masked_fill(hidden, -INF) * (scale / cap)).tanh()
    else:
        scores = (cap * (scores * (scale / cap)).tanh()).masked_fill(hidden, -INF)
    return _flash(scores, v, dtype, variant)[0].to(dtype)


def decode_attention(q, k, v, last):
    scores = torch.einsum("bhd,bsd->bhs", q.float(), k.float()) * q.shape[-1] ** -0.5
    unused = torch.arange(k.shape[1], device=q.device) > last[:, None, None]
    scores = scores.masked_fill(unused, -INF)
    return torch.softmax(scores, dim=-1).to(v.dtype) @ v, torch.logsumexp(scores, dim=-1)


@problem(
    decode_attention,
    {
        "q": "batch heads dim",
        "k": "batch seq dim",
        "v": "batch seq dim",
        "last": Input("batch", dtype="int32", below="seq"),
    },
    {"batch": 4, "heads": 4, "seq": 512, "dim": 64},
    [
        correct("split-keys"),
        correct("flash"),
        fault("length-rounded-up-to-a-page", "mask"),
        fault("partial-lse-in-half", "precision", BF16),
        fault("at-most-8-splits", "threshold", seq=3000, last=lambda last: last * 0 + 2999),
        fault("merged-without-maximum", "precision", q=normal(0, 40)),
        fault("eps-in-denominator", "constant", dim=16, seq=2, q=normal(0, 0.1)),
    ],
    sizes={"dim": HEAD_DIMS},
)
def decode_attention_kernels(variant, dtype, q, k, v, last):
    if variant == "length-rounded-up-to-a-page":
        last = last | 15
    unused = torch.arange(k.shape[1]) > last[:, None, None]
    scores = ((q * q.shape[-1] ** -0.5) @ k.mT).masked_fill(unused, -INF)
    if variant == "flash":
        out, top, total = _flash(scores, v, dtype, variant)
        return out.to(dtype), (top + total.log())[..., 0]
    tiles = blocks(scores, 256, -INF)
    tops = tiles.amax(-1, keepdim=True).clamp(min=-1e30)
    weights = (tiles - tops).exp()
    sums = weights.sum(-1, keepdim=True)
    partials = torch.einsum("bhns,bdns->bhnd", weights, blocks(v.mT, 256)) / sums.clamp(min=1)
    lses = tops + sums.log()
    if variant == "partial-lse-in-half":
        lses = rounded(lses, dtype)
    if variant == "at-most-8-splits":
        lses, partials = lses[:, :, :8], partials[:, :, :8]
    top = lses.amax(2, keepdim=True) * (variant != "merged-without-maximum")
    shares = (lses - top).exp()
    total = shares.sum(2) + (1e-5 if variant == "eps-in-denominator" else 0)
    return ((shares * partials).sum(2) / total).to(dtype), (top[:, :, 0] + total.log())[..., 0]


def biased_softmax(scores, bias, scale=0.125):
    return torch.softmax(scores.float() * scale + bias.float(), dim=-1).to(scores.dtype)


@problem(
    biased_softmax,
    {"scores": "heads queries keys", "bias": "queries keys"},
    {"heads": 4, "queries": 16, "keys": 256},
    [
        correct("fused"),
        correct("online-saved-output"),
        fault("maximum-before-bias", "precision", bias=normal(0, 50)),
        fault("half-denominator", "precision", BF16, keys=8192, queries=2),
        fault("biased-scores-in-half", "precision", F16, bias=normal(200, 1)),
        fault("bias-gradient-scaled", "backward"),
        fault("maximum-before-negative-scale", "range", scale=-1.0, scores=normal(0, 30)),
    ],
    grad=True,
    args={"scale": [0.125, -1.0]},
)
def biased_softmax_kernels(variant, dtype, scores, bias, scale):
    z = bias.add(scores, alpha=scale)
    if variant == "biased-scores-in-half":
        z = rounded(z, dtype)
    top, total = (online_softmax_statistics if variant == "online-saved-output" else softmax_statistics)(z)
    if variant.startswith("maximum-before"):
        unbiased = variant == "maximum-before-bias"
        top = (scores * scale).amax(-1, True) if unbiased else (scores + bias / scale).amax(-1, True) * scale
        total = (z - top).exp().sum(-1, keepdim=True)
    if variant == "half-denominator":
        total = serial_sum((z - top).exp(), dtype, block=8)[..., None]
    p = (z - top).exp() * total.reciprocal()

    def backward(dy):
        saved = rounded(p, dtype) if variant == "online-saved-output" else p
        dz = saved * (dy - (saved * dy).sum(-1, keepdim=True))
        return dz * scale, dz.sum(0) * (scale if variant == "bias-gradient-scaled" else 1)

    return p.to(dtype), backward
