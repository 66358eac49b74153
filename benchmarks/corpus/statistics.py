"""Products, truth, counts, variances and norms."""

import numpy as np

from corpus import parts
from corpus.parts import HALVES, INTEGER_ROWS, Entries, blocks, kernel, missing, through, wide


def product(x):
    return x.prod(-1)


def divided_out(grad, x):
    return (wide(grad)[:, None] * product(wide(x))[:, None] / wide(x)).astype(x.dtype)


prod = Entries("prod")
prod.correct("sequential", kernel(product))
prod.correct("blocked", kernel(lambda x: blocks(x, 64, 1).prod(1).prod(-1)))
prod.faulty(
    "half-partials",
    kernel(lambda x: through(blocks(x, 2048, 1).prod(-1), np.float16).prod(-1)),
    dtypes=["float16"],
)
prod.faulty("stops-at-zero", kernel(lambda x: np.where((x == 0).any(-1), 0, product(x))))
prod.faulty("long-tail", kernel(product, missing(parts.tail(32768), 1)))
prod.faulty("gradient-divides", kernel(product), grad=divided_out)

some = Entries("any")
some.correct("plain", lambda x: (x != 0).any(-1))
some.faulty("by-sum", lambda x: wide(x).sum(-1) != 0)
some.faulty("negative-zero", lambda x: (wide(x).view(np.int32) != 0).any(-1))
some.faulty("nan-is-false", lambda x: (np.abs(wide(x)) > 0).any(-1))
some.faulty("low-32-bits", lambda x: x.astype(np.int32).any(-1), **INTEGER_ROWS)

every = Entries("all")
every.correct("plain", lambda x: (x != 0).all(-1))
every.faulty("by-product", lambda x: product(wide(x)) != 0)
every.faulty(
    "pads-with-zero", lambda x: blocks(x != 0, 16384 if x.shape[1] > 16384 else 1, x.size == 0).all((1, 2))
)
every.faulty("block-ends", lambda x: missing(parts.block_ends(4096), 1)(x).all(-1))
every.faulty("16-bit-counter", lambda x: (x != 0).sum(-1) % 65536 == x.shape[1])

count = Entries("count_nonzero")
count.correct("plain", lambda x: (x != 0).sum(-1))
count.faulty("half-counter", lambda x: through((x != 0).sum(-1), np.float16))
count.faulty("8-bit-lanes", lambda x: blocks(x != 0, 32).sum(1, np.uint8).sum(-1, np.int64))
count.faulty("flushes-subnormals", lambda x: (parts.flushed(x) != 0).sum(-1))


def centred(x):
    return x - x.sum(-1, keepdims=True) / np.float32(x.shape[1])


def two_pass(x):
    return np.square(centred(x)).sum(-1)


def one_pass(x):
    return np.maximum(np.square(x).sum(-1) - np.square(x.sum(-1)) / np.float32(x.shape[1]), 0)


def chunked(size, between=1):
    """Chan's merge of each chunk's count, mean and squared deviations."""

    def squares(x):
        count, mean, total = 0, np.zeros(len(x), np.float32), np.zeros(len(x), np.float32)
        for start in range(0, x.shape[1], size):
            chunk = x[:, start : start + size]
            gap, share = chunk.mean(-1) - mean, np.float32(chunk.shape[1] / (count + chunk.shape[1]))
            total = total + two_pass(chunk) + (between * gap * gap * share * count if count else 0)
            count, mean = count + chunk.shape[1], mean + gap * share
        return total

    return squares


def merged_halves(x):
    """One merge, whose product of counts is a 32-bit integer."""
    left, right = np.array_split(x, 2, -1)
    if not right.size:
        return two_pass(x)
    counts = np.int64(left.shape[1] * right.shape[1]).astype(np.int32)
    gap = right.mean(-1) - left.mean(-1)
    return two_pass(left) + two_pass(right) + gap * gap * np.float32(counts / x.shape[1])


def variance_gradient(op, half_mean=False):
    def backward(grad, x, correction):
        mean = wide(x).sum(-1, keepdims=True) / np.float32(x.shape[1])
        freedom = np.float32(max(x.shape[1] - correction, 0))
        deviations = wide(x) - (through(mean, x.dtype) if half_mean else mean)
        if op == "var":
            return (deviations * (2 * wide(grad)[:, None] / freedom)).astype(x.dtype)
        result = through(np.sqrt(two_pass(wide(x)) / freedom), x.dtype)[:, None]
        return np.where(result == 0, 0, deviations / result * (wide(grad)[:, None] / freedom)).astype(x.dtype)

    return backward


def declare_variance(op, finish):
    def of(squares, load=wide, divisor=lambda length, correction: length - correction):
        def variance(x, correction):
            return finish(squares(load(x)) / np.float32(max(divisor(x.shape[1], correction), 0))).astype(
                x.dtype
            )

        return variance

    entries = Entries(op)
    entries.correct("two-pass", of(two_pass))
    entries.correct("chunked", of(chunked(2048)))
    entries.correct("saves-wide-mean", of(two_pass), grad=variance_gradient(op), dtypes=HALVES)
    entries.faulty("saves-half-mean", of(two_pass), grad=variance_gradient(op, half_mean=True), dtypes=HALVES)
    entries.faulty("one-pass", of(one_pass))
    entries.faulty("no-term-between-chunks", of(chunked(8192, between=0)))
    entries.faulty(
        "half-squares", of(lambda x: through(np.square(centred(x)), np.float16).sum(-1)), dtypes=["float16"]
    )
    entries.faulty("32-bit-product-of-counts", of(merged_halves))
    entries.faulty("long-tail", of(two_pass, missing(parts.tail(16384))))
    entries.faulty(
        "no-correction-on-long-rows",
        of(two_pass, divisor=lambda length, correction: length - correction * (length <= 8192)),
    )


declare_variance("var", lambda variance: variance)
declare_variance("std", np.sqrt)


def euclidean(x):
    return np.sqrt(np.square(x).sum(-1))


def norm_with(magnitudes=np.abs, least=lambda sizes: sizes.min(-1)):
    def norm(x, ord):
        sizes = magnitudes(x.astype(np.float64))
        special = {0: lambda: (x != 0).sum(-1), np.inf: lambda: sizes.max(-1), -np.inf: lambda: least(sizes)}
        return special.get(ord, lambda: (sizes**ord).sum(-1) ** (1 / ord))().astype(x.dtype)

    return norm


norm = Entries("vector_norm")
norm.correct("plain", kernel(euclidean))
norm.correct("any-order", norm_with())
norm.faulty("half-squares", lambda x: np.sqrt(wide(x * x).sum(-1)).astype(x.dtype))
norm.faulty("adds-epsilon", kernel(lambda x: np.sqrt(np.square(x).sum(-1) + np.float32(1e-24))))
norm.faulty("block-ends", kernel(euclidean, missing(parts.block_ends(16384))))
norm.faulty(
    "scalar-tail-opens-a-tile",
    kernel(
        euclidean,
        missing(
            lambda length: slice(length // 1536 * 1536 if 0 < length % 1536 < 4 < length else length, None)
        ),
    ),
)
norm.faulty(
    "persistent-wide-rows",
    kernel(lambda x: np.resize(euclidean(x[:528]), len(x)) if x.shape[1] > 128 else euclidean(x)),
)
norm.faulty("forgets-sign", norm_with(magnitudes=lambda x: x))
norm.faulty("least-pads-with-zero", norm_with(least=lambda sizes: blocks(sizes, 4).min((1, 2))))
