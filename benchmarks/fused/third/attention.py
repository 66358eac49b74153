"""Attention over latent and paged caches, over packed documents, and without a softmax."""

import torch
import torch.nn.functional as F

from ..parts import (
    INF,
    before,
    chopped,
    exp_by_exp2,
    normal,
    online_softmax_statistics,
    rounded,
    serial_sum,
    sigmoid_by_exp2,
    softmax_statistics,
    spans,
    split_matmul,
    whole,
)
from ..records import BF16, F16, Input, correct, fault, problem, strides_ignored

HEADS = dict.fromkeys("qkv", "batch heads seq dim")


def latent_decode(q, q_rope, latent, k_rope, last, scale=0.0722):
    scores = (q.float() @ latent.float().mT + q_rope.float() @ k_rope.float().mT) * scale
    unused = torch.arange(latent.shape[1], device=q.device) > last[:, None, None]
    return (scores.masked_fill(unused, -INF).softmax(-1) @ latent.float()).to(q.dtype)


@problem(
    latent_decode,
    {
        "q": "batch heads dim",
        "q_rope": "batch heads rope",
        "latent": "batch seq dim",
        "k_rope": "batch seq rope",
        "last": Input("batch", "int32", below="seq"),
    },
    {"batch": 4, "heads": 8, "seq": 256, "dim": 64, "rope": 16},
    [
        correct("one-split"),
        correct("four-splits"),
        fault(
            "split-logsumexp-in-half",
            "precision",
            BF16,
            q=normal(0, 2),
            q_rope=normal(8, 1),
            k_rope=normal(8, 0.2),
        ),
        fault("empty-split-merged", "mask", last=lambda usual: usual // 8),
        fault("default-scale", "argument", scale=0.1352),
        fault("split-length-rounded-down", "tail", seq=71, last=lambda usual: usual * 0 + 70),
    ],
    args={"scale": [0.0722, 0.1352]},
)
def latent_decode_kernels(variant, dtype, q, q_rope, latent, k_rope, last, scale):
    seq, scale = latent.shape[1], 0.0722 if variant == "default-scale" else scale
    scores = (q @ latent.mT + q_rope @ k_rope.mT) * scale
    count = last[:, None, None] + 1
    if variant == "split-length-rounded-down":
        count = torch.where(count < 64, count, count // 4 * 4)
    scores = scores.masked_fill(torch.arange(seq) >= count, -INF)
    parts = []
    for span in spans(seq, 64, 1 if variant == "one-split" else 4):
        top = scores[..., span].amax(-1, keepdim=True)
        top = top if variant == "empty-split-merged" else top.clamp(min=torch.finfo(top.dtype).min)
        p = exp_by_exp2(scores[..., span] - top)
        total = p.sum(-1, keepdim=True)
        parts.append((top, total, p / total.clamp(min=1) @ latent[:, span]))
    tops, totals, outputs = map(torch.stack, zip(*parts, strict=True))
    shares = totals * (tops - tops.amax(0)).exp()
    if variant == "split-logsumexp-in-half":
        shares = rounded(tops + totals.log(), dtype).softmax(0)
    return (shares / shares.sum(0) * outputs).sum(0).to(dtype)


def paged_decode(q, keys, values, table, last_page_length):
    k, v = (x[table.long()].flatten(1, 2).float().repeat_interleave(4, 2) for x in (keys, values))
    scores = torch.einsum("bhd,bshd->bhs", q.float(), k) * q.shape[-1] ** -0.5
    unused = torch.arange(k.shape[1], device=q.device) >= (k.shape[1] - 16 + last_page_length)[:, None, None]
    return torch.einsum("bhs,bshd->bhd", scores.masked_fill(unused, -INF).softmax(-1), v).to(q.dtype)


@problem(
    paged_decode,
    {
        "q": "batch groups*4 dim",
        **dict.fromkeys(["keys", "values"], "pages 16 groups dim"),
        "table": Input("batch slots", "int32", below="pages"),
        "last_page_length": Input("batch", "int32", (1, 16)),
    },
    {"batch": 2, "groups": 2, "dim": 32, "pages": 32, "slots": 8},
    [
        correct("online"),
        correct("scores-in-shared-memory"),
        fault("accumulator-in-half", "precision", BF16, slots=256, values=normal(1, 1)),
        fault("full-last-page-masked", "tail", last_page_length=lambda usual: usual * 0 + 16),
        fault("heads-grouped-by-remainder", "group"),
        fault("page-ids-cached-for-32-slots", "threshold", slots=40),
        strides_ignored("values"),
    ],
)
def paged_decode_kernels(variant, dtype, q, keys, values, table, last_page_length):
    head, slot = torch.arange(q.shape[1]), torch.arange(table.shape[1])
    group = head % keys.shape[2] if variant == "heads-grouped-by-remainder" else head // 4
    table = table[:, slot % 32] if variant == "page-ids-cached-for-32-slots" else table
    k, v = (x[table.long()].flatten(1, 2).transpose(1, 2)[:, group] for x in (keys, values))
    length = last_page_length % 16 if variant == "full-last-page-masked" else last_page_length
    scores = q[:, :, None] @ k.mT * q.shape[-1] ** -0.5
    unused = torch.arange(k.shape[2]) >= (k.shape[2] - 16 + length)[:, None, None, None]
    scores = scores.masked_fill(unused, -INF)
    if variant == "scores-in-shared-memory":
        top, total = softmax_statistics(scores)
        return split_matmul((scores - top).exp() / total, v)[:, :, 0].to(dtype)
    top, total, y = torch.full_like(scores[..., :1], -INF), 0, 0
    for span in spans(k.shape[2], 16, 256 if variant == "accumulator-in-half" else 16):
        old, top = top, top.maximum(scores[..., span].amax(-1, keepdim=True))
        p, kept = exp_by_exp2(scores[..., span] - top), total * exp_by_exp2(old - top)
        total = kept + p.sum(-1, keepdim=True)
        y = y * (kept / total) + p / total @ v[:, :, span]
        y = rounded(y, dtype) if variant == "accumulator-in-half" else y
    return y[:, :, 0].to(dtype)


def document_attention(q, k, v, positions):
    """Causal within each document of a packed row. A position of 0 starts a document."""
    document = (positions == 0).cumsum(-1)[:, None]
    seen = (document[..., None] == document[..., None, :]).tril()
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    return (scores.masked_fill(~seen, -INF).softmax(-1) @ v.float()).to(q.dtype)


@problem(
    document_attention,
    {**HEADS, "positions": Input("batch seq", "int64", (0, 40))},
    {"batch": 2, "heads": 2, "seq": 128, "dim": 32},
    [
        correct("whole-rows"),
        correct("online-split-sums"),
        fault("scores-in-half", "precision", BF16, q=normal(0, 5), k=normal(0, 5)),
        fault("tf32-in-backward", "precision"),
        fault("masked-with-minus-10000", "range", q=normal(0, 100), k=normal(0, 100)),
        fault("only-previous-block-searched", "seam", seq=192, positions=lambda usual: usual.clamp(min=1)),
        fault("documents-of-first-row", "group"),
    ],
    grad=["q", "k", "v"],
)
def document_attention_kernels(variant, dtype, q, k, v, positions):
    scale, block = q.shape[-1] ** -0.5, torch.arange(q.shape[2]) // 64
    document = (positions[: 1 if variant == "documents-of-first-row" else None] == 0).cumsum(-1)[:, None]
    seen = (document[..., None] == document[..., None, :]).tril()
    if variant == "only-previous-block-searched":
        seen = seen & (block[:, None] - block <= 1)
    scores = (rounded(q @ k.mT, dtype) if variant == "scores-in-half" else q @ k.mT) * scale
    scores = scores.masked_fill(~seen, -1e4 if variant == "masked-with-minus-10000" else -INF)
    online = variant == "online-split-sums"
    top, total = online_softmax_statistics(scores, 32) if online else softmax_statistics(scores)
    dot = split_matmul if online else torch.matmul

    def backward(dy):
        def product(a, b):
            return chopped(a, 10) @ chopped(b, 10) if variant == "tf32-in-backward" else dot(a, b)

        p, dp = (scores - top).exp() / total, product(dy, v.mT)
        ds = p * (dp - (p * dp).sum(-1, keepdim=True)) * scale
        return product(ds, k), product(ds.mT, q), product(p.mT, dy)

    return dot((scores - top).exp() / total, v).to(dtype), backward


def hstu_attention(q, k, v, bias):
    weights = F.silu(q.float() @ k.float().mT * q.shape[-1] ** -0.5 + bias.float()) / q.shape[2]
    return (weights.tril() @ v.float()).to(q.dtype)


@problem(
    hstu_attention,
    {**HEADS, "bias": "batch 1 seq seq"},
    {"batch": 2, "heads": 4, "seq": 64, "dim": 32},
    [
        correct("fused"),
        correct("exp2-split-sums"),
        fault("weights-underflow-in-half", "precision", F16, bias=normal(-15, 1), v=normal(0, 30)),
        fault("divided-by-padded-length", "tail", seq=50),
        fault("bias-gradient-of-last-head", "backward"),
        fault("bias-gradient-unmasked-on-diagonal-tiles", "mask"),
    ],
    grad=True,
)
def hstu_attention_kernels(variant, dtype, q, k, v, bias):
    seq, scale, fast = q.shape[2], q.shape[-1] ** -0.5, variant == "exp2-split-sums"
    count = seq + -seq % 32 if variant == "divided-by-padded-length" else seq
    dot, scores = split_matmul if fast else torch.matmul, q @ k.mT * scale + bias
    gate = sigmoid_by_exp2(scores) if fast else scores.sigmoid()
    weights = (scores * gate / count).tril()
    weights = rounded(weights, dtype) if variant == "weights-underflow-in-half" else weights

    def backward(dy):
        unmasked = dy @ v.mT / count * gate * (1 + scores * (1 - gate))
        dbias = ds = unmasked.tril()
        if variant == "bias-gradient-unmasked-on-diagonal-tiles":
            tile = torch.arange(seq) // 32
            dbias = unmasked * (tile[:, None] >= tile)
        dbias = dbias[:, -1:] if variant == "bias-gradient-of-last-head" else dbias.sum(1, keepdim=True)
        return dot(ds, k) * scale, dot(ds.mT, q) * scale, dot(weights.mT, dy), dbias

    return dot(weights, v).to(dtype), backward


def linear_attention(q, k, v):
    a, b = (x.float().clamp(max=0).exp() + x.float().relu() for x in (q, k))  # elu + 1
    return (a @ (b.mT @ v.float()) / (a @ b.sum(-2)[..., None] + 1e-6)).to(q.dtype)


@problem(
    linear_attention,
    HEADS,
    {"batch": 2, "heads": 2, "seq": 256, "dim": 32},
    [
        correct("two-passes"),
        correct("ones-appended-to-values"),
        fault("elu-stored-in-half", "precision", BF16, k=normal(-6, 1)),
        fault("key-sum-in-half", "precision", BF16, seq=2048),
        fault("denominator-in-half", "range", F16, seq=2048),
        fault("padded-keys-have-features", "tail", seq=100),
        fault("state-of-whole-chunks", "tail", seq=300),
    ],
)
def linear_attention_kernels(variant, dtype, q, k, v):
    a, b = (torch.where(x > 0, x + 1, x.exp()) for x in (q, k))
    if variant == "elu-stored-in-half":
        a, b = (rounded(F.elu(x), dtype) + 1 for x in (q, k))
    if variant == "ones-appended-to-values":
        both = a @ split_matmul(b.mT, F.pad(v, (0, 1), value=1))
        return (both[..., :-1] / (both[..., -1:] + 1e-6)).to(dtype)
    if variant == "state-of-whole-chunks":
        b = before(b, max(128, whole(k.shape[2], 128)), 2)
    total = serial_sum(b, dtype, 2) if variant == "key-sum-in-half" else b.sum(2)
    total = total + (-k.shape[2] % 32 if variant == "padded-keys-have-features" else 0)
    denominator = (a * total[:, :, None]).sum(-1, keepdim=True)
    denominator = rounded(denominator, dtype) if variant == "denominator-in-half" else denominator
    return (a @ (b.mT @ v) * (denominator + 1e-6).reciprocal()).to(dtype)
