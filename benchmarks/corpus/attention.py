"""Attention: the plain formula, flash kernels with their backward passes, and what goes wrong in them."""

import math
from dataclasses import dataclass

import numpy as np

from corpus import parts
from corpus.parts import FLOATS, HALVES, Entries, through, wide

LOG2E = np.float32(math.log2(math.e))


def adjacent(x, group):
    return x.repeat(group, 1)


def in_turns(x, group):
    return np.tile(x, (1, group, 1, 1))


def first_batch(x, group):
    return adjacent(x[:1].repeat(len(x), 0), group)


def beyond(length, long, short):
    """Kernels keep another path for long sequences."""
    return lambda x, group: (long if x.shape[2] > length else short)(x, group)


def grouped(q, k, v, spread=adjacent):
    group = q.shape[1] // max(k.shape[1], 1)
    return spread(k, group), spread(v, group), group


def of_group(gradient, group):
    batch, heads, *rest = gradient.shape
    return gradient.reshape(batch, heads // max(group, 1), group, *rest).sum(2)


def diagonal(query, key, queries, keys):
    return key <= query


def default_scale(scale, q, v):
    return np.float32(q.shape[-1] ** -0.5 if scale is None else scale)


def hide(scores, seen):
    return np.where(seen, scores, -np.inf)


def whole_mask(mask, shape):
    return np.broadcast_to(mask, shape)


@dataclass(frozen=True)
class Flash:
    """A sound kernel. A fault replaces one of its parts."""

    block: int = 64
    splits: int = 1
    base_two: bool = False
    rounds_weights: bool = True
    load: object = wide
    spread: object = adjacent
    causal: object = diagonal
    scale: object = default_scale
    hide: object = hide
    mask: object = whole_mask
    starts: object = lambda keys, block: range(0, keys, block)
    padded: bool = False  # the last block reads zeros past the end, and does not mask them
    first_peak: float = -np.inf
    safe: object = lambda peak: np.where(peak == -np.inf, 0, peak)
    peak: object = np.maximum
    rescaled: tuple = ("total", "sums")
    held: object = lambda sums, dtype: sums
    merge: object = lambda gaps: np.exp(gaps)
    finish: object = lambda sums, total: sums / np.where(total == 0, 1, total)
    # The backward pass.
    saved: object = lambda peak, total, dtype: (peak, np.log(total))
    backward_causal: object = diagonal
    mean: object = lambda grad, result: (grad * result).sum(-1, keepdims=True)
    key_scale: object = lambda scale: scale
    gather: object = of_group
    used_queries: object = lambda queries: slice(None)
    upstream: object = wide

    def scores(self, q, k, mask, causal, scale, keys, total):
        scores = q @ k.mT * scale
        if mask is not None:
            part = self.mask(mask, (*q.shape[:3], total))[..., keys]
            scores = self.hide(scores, part) if mask.dtype == bool else scores + wide(part)
        if causal:
            places = np.arange(q.shape[2])[:, None], np.arange(total)[keys]
            scores = self.hide(scores, causal(*places, q.shape[2], total))
        return scores

    def exp(self, gaps):
        return np.exp2(gaps * LOG2E) if self.base_two else np.exp(gaps)

    def walk(self, q, k, v, mask, causal, scale, starts, dtype):
        peak = np.full((*q.shape[:3], 1), self.first_peak, np.float32)
        state = {"total": np.zeros_like(peak), "sums": np.zeros((*q.shape[:3], v.shape[3]), np.float32)}
        for start in starts:
            keys = slice(start, start + self.block)
            scores = self.scores(q, k[:, :, keys], mask, causal, scale, keys, k.shape[2])
            padding = self.padded and not causal and self.block - scores.shape[-1]
            new = self.peak(peak, scores.max(-1, keepdims=True, initial=0 if padding else -np.inf))
            weights, factor = self.exp(scores - self.safe(new)), self.exp(peak - self.safe(new))
            state |= {name: state[name] * factor for name in self.rescaled}
            state["total"] += weights.sum(-1, keepdims=True) + (padding and padding * self.exp(-new))
            state["sums"] += (through(weights, dtype) if self.rounds_weights else weights) @ v[:, :, keys]
            state, peak = {name: self.held(one, dtype) for name, one in state.items()}, new
        return peak, state["total"], state["sums"]

    def state(self, q, k, v, mask, causal, scale):
        dtype, scale = q.dtype, self.scale(scale, q, v)
        k, v, _ = grouped(q, self.load(k), self.load(v), self.spread)
        shares = np.array_split(np.array(self.starts(k.shape[2], self.block), int), self.splits)
        found = [self.walk(wide(q), k, v, mask, causal and self.causal, scale, one, dtype) for one in shares]
        peaks, totals, sums = map(np.stack, zip(*found, strict=True))
        factors = self.merge(peaks - self.safe(peaks.max(0))) if self.splits > 1 else np.float32(1)
        return peaks.max(0), (totals * factors).sum(0), (sums * factors).sum(0)

    def forward(self, q, k, v, mask=None, causal=False, scale=None):
        _, total, sums = self.state(q, k, v, mask, causal, scale)
        return self.finish(sums, total).astype(q.dtype)

    def backward(self, grad, q, k, v, result, mask=None, causal=False, scale=None):
        peak, total, _ = self.state(q, k, v, mask, causal, scale)
        dtype, scale = q.dtype, self.scale(scale, q, v)
        shift, logarithm = self.saved(self.safe(peak), np.where(total == 0, 1, total), dtype)
        (k, v, group), q, grad = grouped(q, wide(k), wide(v)), wide(q), self.upstream(grad)
        scores = self.scores(q, k, mask, causal and self.backward_causal, scale, slice(None), k.shape[2])
        weights = self.exp(scores - shift - logarithm)
        slopes = through(weights * (grad @ v.mT - self.mean(grad, wide(result))), dtype)
        used = (..., self.used_queries(q.shape[2]), slice(None))
        of_k = slopes[used].mT @ q[used] * self.key_scale(scale)
        of_v = through(weights, dtype)[used].mT @ grad[used]
        return [
            one.astype(dtype)
            for one in (slopes @ k * scale, self.gather(of_k, group), self.gather(of_v, group))
        ]


def plain_weights(q, k, mask, causal, scale, store):
    scores = store(store(q @ k.mT) * scale)
    if mask is not None:
        scores = hide(scores, mask) if mask.dtype == bool else store(scores + wide(mask))
    scores = hide(scores, np.tri(*scores.shape[2:], dtype=bool)) if causal else scores
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    terms = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    return store(terms / np.maximum(terms.sum(-1, keepdims=True), 1))


def plain(rounded):
    """The formula as it is written. With `rounded`, each tensor on the way has the inputs' dtype."""

    def storing(q):
        return lambda values: through(values, q.dtype) if rounded else values

    def forward(q, k, v, mask=None, causal=False, scale=None):
        k, v, _ = grouped(q, wide(k), wide(v))
        return (plain_weights(wide(q), k, mask, causal, default_scale(scale, q, v), storing(q)) @ v).astype(
            q.dtype
        )

    def backward(grad, q, k, v, mask=None, causal=False, scale=None):
        store, scale, (k, v, group) = storing(q), default_scale(scale, q, v), grouped(q, wide(k), wide(v))
        weights, above = plain_weights(wide(q), k, mask, causal, scale, store), store(wide(grad) @ v.mT)
        slopes = store(store(weights * (above - (weights * above).sum(-1, keepdims=True))) * scale)
        shared = [of_group(store(one), group) for one in (slopes.mT @ wide(q), weights.mT @ wide(grad))]
        return [one.astype(q.dtype) for one in (slopes @ k, *shared)]

    return {"function": forward, "grad": backward}


def both(**changes):
    kernel = Flash(**changes)
    return {"function": kernel.forward, "grad": kernel.backward}


def unmasked(kernel):
    """As most flash kernels are: with no mask, and with the default scale."""
    return lambda q, k, v, causal=False: kernel.forward(q, k, v, None, causal)


def prescaled(q, k, v, causal=False, scale=None):
    scaled = (wide(q) * default_scale(scale, q, v)).astype(q.dtype)
    return Flash(32).forward(scaled, k, v, None, causal, 1.0)


def square_and_round(call):
    sizes = call.sizes
    widths = sizes["width"] == sizes["value_width"] in (64, 128)
    return widths and sizes["group"] == 1 and sizes["queries"] == sizes["keys"] and sizes["keys"] % 64 == 0


STRICT = {"half_scores": "accumulator"}
attention = Entries("attention", {"dtypes": FLOATS})
attention.correct("plain", **plain(rounded=False), dialect=STRICT)
attention.correct("plain-in-the-dtype", **plain(rounded=True))
attention.correct("flash", **both(), dialect=STRICT)
attention.correct("flash-of-16-unrounded", **both(block=16, rounds_weights=False))
attention.correct("flash-exp2", **both(block=128, base_two=True), dialect=STRICT)
attention.correct("split-keys", **both(block=32, splits=4), dialect=STRICT)
attention.correct("prescaled-queries", prescaled)
attention.correct("round-sizes-only", unmasked(Flash(128)), supports=square_and_round)
attention.correct(
    "bottom-right",
    Flash(causal=lambda query, key, queries, keys: key <= query + keys - queries).forward,
    dialect={"causal_alignment": "bottom_right"},
)
attention.correct(
    "blank-rows-are-nan",
    Flash(finish=lambda sums, total: sums / total).forward,
    dialect={"masked_row": "nan"},
)


def faulty(name, scope=None, **changes):
    attention.faulty(name, Flash(**changes).forward, **scope or {})


def faulty_unmasked(name, scope=None, **changes):
    attention.faulty(name, unmasked(Flash(**changes)), **{"dtypes": ["bfloat16"], **(scope or {})})


def faulty_backward(name, **changes):
    attention.faulty(name, **both(**changes), dtypes=["bfloat16"])


# One wrong key. These kernels take only bfloat16, whose bound is the widest.
faulty_unmasked("diagonal-left-out", causal=lambda query, key, *_: (key < query) | (key == 0))
faulty_unmasked("sees-the-next-key", causal=lambda query, key, *_: key <= query + 1)
faulty_unmasked(
    "peeks-across-a-seam",
    causal=lambda query, key, *_: (key <= query) | ((key == query + 1) & (key % 128 == 0)),
)
faulty_unmasked(
    "last-diagonal-block-is-skipped",
    {"supports": square_and_round},
    causal=lambda query, key, *_: (key <= query) & ((key < query) | (key % 256 > 0) | (key == 0)),
)
faulty_unmasked("far-keys-are-dropped", causal=lambda query, key, *_: (key <= query) & (query - key < 512))
faulty_unmasked(
    "aligned-at-the-bottom", causal=lambda query, key, rows, keys: key <= query + max(keys - rows, 0)
)
faulty_unmasked(
    "last-block-is-dropped", block=128, starts=lambda keys, block: range(0, max(keys - block + 1, 1), block)
)
faulty_unmasked(
    "last-block-of-a-long-row-is-dropped",
    starts=lambda keys, block: range(0, keys - keys % block * (keys > 8192), block),
)
faulty_unmasked(
    "splits-overlap", splits=2, starts=lambda keys, block: [*range(0, keys, block), *[2048] * (keys > 4096)]
)
faulty_unmasked(
    "long-peeks-across-a-seam",
    causal=lambda query, key, *_: (key <= query) | ((key == query + 1) & (key % 1024 == 0)),
)
faulty_unmasked(
    "long-cache-hides-the-newest-key",
    {"dialect": {"causal_alignment": "bottom_right"}},
    causal=lambda query, key, queries, keys: key <= query + keys - queries - (keys > 4096),
)
faulty_unmasked("padding-is-not-masked", block=16, padded=True)
# The running maximum.
faulty_unmasked("sums-are-not-rescaled", block=128, rescaled=("total",))
faulty_unmasked("total-is-not-rescaled", block=512, rescaled=("sums",))
faulty_unmasked(
    "splits-are-not-rescaled", block=256, splits=4, merge=lambda gaps: np.isfinite(gaps).astype(np.float32)
)
faulty_unmasked("long-sums-are-not-rescaled", block=8192, rescaled=("total",))
faulty_unmasked("maximum-starts-at-zero", first_peak=0)
faulty_unmasked("no-shift", peak=lambda old, new: np.zeros_like(old))
faulty_unmasked("first-block-sets-the-shift", peak=lambda old, new: np.where(old == -np.inf, new, old))
faulty_unmasked("half-accumulator", block=32, held=through)
faulty("half-accumulator-in-float16", {"dtypes": ["float16"]}, held=through)
faulty("nan-is-dropped", finish=lambda sums, total: np.where(total > 0, sums / total, 0))
faulty("epsilon-in-the-divisor", finish=lambda sums, total: sums / (total + np.float32(1e-3)))
faulty("keys-as-tensor-float", load=lambda x: (wide(x).view(np.uint32) & 0xFFFFE000).view(np.float32))
# Heads, scales and strides.
faulty_unmasked("heads-take-turns", spread=in_turns)
for name, least in (("long-heads-take-turns", 256), ("long-cache-heads-take-turns", 4096)):
    faulty_unmasked(name, spread=beyond(least, in_turns, adjacent))
faulty_unmasked("long-cache-of-one-batch", spread=beyond(4096, first_batch, adjacent))
faulty_unmasked("one-batch-of-keys", spread=first_batch)
faulty_unmasked(
    "scale-of-the-padded-width",
    scale=lambda scale, q, v: np.float32(1 << (q.shape[3] - 1).bit_length()) ** -0.5,
)
faulty_unmasked(
    "scale-of-the-values", scale=lambda scale, q, v: default_scale(scale, v, q) if v.size else np.float32(1)
)
faulty("scale-is-ignored", scale=lambda scale, q, v: default_scale(None, q, v))
faulty_unmasked("keys-in-memory-order", load=lambda x: wide(x.ravel("K").reshape(x.shape)))
# Masks.
faulty_unmasked(
    "causal-adds-minus-1e6", hide=lambda scores, seen: scores + np.where(seen, 0, np.float32(-1e6))
)
faulty_unmasked(
    "causal-fills-minus-1e4",
    {"dtypes": ["float16"]},
    hide=lambda scores, seen: np.where(seen, scores, np.float32(-1e4)),
)
faulty(
    "mask-fills-the-lowest-float", hide=lambda scores, seen: np.where(seen, scores, np.finfo(np.float32).min)
)
faulty(
    "masked-first-block-is-nan",
    {"dialect": {"masked_row": "nan"}},
    safe=lambda peak: peak,
    finish=lambda sums, total: sums / total,
)
faulty(
    "one-mask-for-all-heads", mask=lambda mask, shape: np.broadcast_to(whole_mask(mask, shape)[:, :1], shape)
)
faulty(
    "mask-of-the-first-block",
    mask=lambda mask, shape: whole_mask(mask, shape)[..., np.arange(shape[3]) % 128],
)
faulty(
    "long-mask-slips-at-a-seam",
    {"dtypes": ["bfloat16"]},
    mask=lambda mask, shape: whole_mask(mask, shape)[..., (at := np.arange(shape[3])) - (at == 4096)],
)
faulty(
    "bias-is-halved",
    {"dtypes": HALVES},
    mask=lambda mask, shape: whole_mask(mask if mask.dtype == bool else mask / 2, shape),
)
# The backward pass.
faulty_backward(
    "backward-diagonal-at-a-seam",
    backward_causal=lambda query, key, *_: (key <= query) & ((key < query) | (key % 64 > 0) | (key == 0)),
)
faulty_backward("backward-without-the-mean", mean=lambda grad, result: 0)
faulty_backward(
    "backward-mean-of-64-columns", mean=lambda grad, result: (grad * result)[..., :64].sum(-1, keepdims=True)
)
faulty_backward("backward-keys-unscaled", key_scale=lambda scale: 1)
faulty_backward(
    "backward-last-head-of-a-group", gather=lambda gradient, group: gradient[:, group - 1 :: group]
)
faulty_backward(
    "backward-last-queries-dropped", used_queries=lambda queries: slice(parts.tail(128)(queries).start)
)
faulty_backward(
    "long-backward-last-query-dropped", used_queries=lambda queries: slice(queries - (queries > 4096))
)
faulty_backward(
    "long-backward-last-head-of-a-group",
    gather=beyond(256, lambda gradient, group: gradient[:, group - 1 :: group], of_group),
)
faulty_backward("backward-upstream-in-memory-order", upstream=lambda x: wide(x.ravel("K").reshape(x.shape)))
faulty_backward("backward-one-logarithm", saved=lambda peak, total, dtype: (peak + np.log(total), 0))
attention.faulty(
    "backward-half-logarithm",
    **both(saved=lambda peak, total, dtype: (peak, through(peak + np.log(total), dtype) - peak)),
    dialect=STRICT,
)
