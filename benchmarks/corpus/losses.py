"""cross_entropy, binary_cross_entropy_with_logits and kl_div, on matrices."""

import numpy as np

from corpus import parts
from corpus.layers import top_of, total_of
from corpus.parts import HALVES, MATRICES, Entries, blocks, through, wide


def shifted(x):
    gaps = x - top_of(x)
    return gaps - np.log(total_of(np.exp(gaps)))


def online(x, guarded=True, padding=-np.inf):
    top, total = np.full((len(x), 1), -np.inf, np.float32), np.zeros((len(x), 1), np.float32)
    for block in blocks(x, 2048, padding).transpose(1, 0, 2):
        higher = np.maximum(top, top_of(block))
        shift = np.where(guarded & (higher == -np.inf), 0, higher)
        top, total = higher, total * np.exp(top - shift) + total_of(np.exp(block - shift))
    return x - (top + np.log(total))


def reduced(losses, reduction, divisor, dtype):
    total = losses if reduction == "none" else losses.sum()
    return np.asarray(total / np.float32(divisor) if reduction.endswith("mean") else total).astype(dtype)


def weight_of_targets(weights, counts):
    return weights[counts].sum()


def others_only(classes, hot, smoothing):
    """Szegedy's smoothing gives every class its share. This, as in some textbooks, leaves out the target."""
    return np.where(hot, 1 - smoothing, smoothing / max(classes - 1, 1))


def every_class(classes, hot, smoothing):
    return hot * (1 - smoothing) + smoothing / classes


def shares_of(x, target, weight, ignore_index, label_smoothing, smooth=every_class):
    """Each class's weight in each row's loss, the weight of each target, and which rows count."""
    counts, weights = (
        target != ignore_index,
        np.ones(x.shape[1], np.float32) if weight is None else wide(weight),
    )
    hot = np.arange(x.shape[1]) == target[:, None]
    return wide(smooth(x.shape[1], hot, label_smoothing)) * weights, weights[target * counts], counts


def cross_entropy_with(log_shares=shifted, divisor=weight_of_targets, smooth=every_class, load=wide):
    def cross_entropy(x, target, reduction, ignore_index, label_smoothing, weight=None):
        shares, weights, counts = shares_of(x, target, weight, ignore_index, label_smoothing, smooth)
        used = (np.arange(x.shape[1]) == target[:, None]) | (label_smoothing > 0)
        losses = np.where(counts, np.where(used, -shares * log_shares(load(x)), 0).sum(-1), 0)
        return reduced(losses, reduction, divisor(weights, counts), x.dtype)

    return cross_entropy


def gradient_with(log_shares=lambda x: shifted(wide(x)), clears=True, upstream=wide, smooths=True):
    def backward(grad, x, target, weight, reduction, ignore_index, label_smoothing):
        shares, weights, counts = shares_of(x, target, weight, ignore_index, label_smoothing * smooths)
        above = upstream(grad).reshape(-1, 1) / (weights[counts].sum() if reduction == "mean" else 1)
        found = (np.exp(log_shares(x)) * total_of(shares) - shares) * above
        # A kernel may write the gradient over the logits, and return early for an ignored row.
        return np.where(counts[:, None], found, 0 if clears else wide(x)).astype(x.dtype)

    return backward


def half_logarithm(x):
    return wide(x) - through(top_of(wide(x)) - top_of(shifted(wide(x))), x.dtype)


def narrow_targets(x, target, reduction):
    return cross_entropy_with()(
        x, target.astype(np.int16).clip(0) - 100 * (target == -100), reduction, -100, 0
    )


def plain(function):
    """As kernels for language models are: without weights or smoothing."""
    return lambda x, target, reduction: function(x, target, reduction, -100, 0)


cross_entropy = Entries("cross_entropy", MATRICES)
cross_entropy.correct("shifted", cross_entropy_with(), grad=gradient_with())
cross_entropy.correct("online", plain(cross_entropy_with(online)))
cross_entropy.correct(
    "saves-log-softmax",
    cross_entropy_with(),
    grad=gradient_with(lambda x: through(shifted(wide(x)), x.dtype)),
)
cross_entropy.faulty("log-of-softmax", plain(cross_entropy_with(lambda x: np.log(np.exp(shifted(x))))))
cross_entropy.faulty("clamps-at-minus-64", plain(cross_entropy_with(lambda x: np.maximum(shifted(x), -64))))
cross_entropy.faulty("pads-with-zeros", plain(cross_entropy_with(lambda x: online(x, padding=0))))
cross_entropy.faulty("online-on-masked-block", plain(cross_entropy_with(lambda x: online(x, guarded=False))))
cross_entropy.faulty("counts-ignored-rows", plain(cross_entropy_with(divisor=lambda _, counts: len(counts))))
cross_entropy.faulty("mean-without-weights", cross_entropy_with(divisor=lambda _, counts: counts.sum()))
cross_entropy.faulty(
    "smooths-the-others", cross_entropy_with(smooth=others_only), fixed={"label_smoothing": 0.1}
)
cross_entropy.faulty(
    "counts-in-float16",
    plain(cross_entropy_with(divisor=lambda _, counts: np.float16(counts.sum()))),
    dtypes=["float16"],
)
cross_entropy.faulty("int16-targets", narrow_targets)
cross_entropy.faulty("unit-inner-stride", plain(cross_entropy_with(load=parts.unit_inner_stride)))
cross_entropy.faulty("ignored-rows-keep-logits", cross_entropy_with(), grad=gradient_with(clears=False))
cross_entropy.faulty("gradient-without-smoothing", cross_entropy_with(), grad=gradient_with(smooths=False))
cross_entropy.faulty(
    "one-upstream-for-all",
    cross_entropy_with(),
    grad=gradient_with(upstream=lambda grad: wide(grad).ravel()[:1]),
)
cross_entropy.faulty(
    "gradient-of-transposed-logits",
    cross_entropy_with(),
    grad=gradient_with(lambda x: shifted(parts.as_if_contiguous(x) if x.flags.f_contiguous else wide(x))),
)
cross_entropy.faulty(
    "saves-half-logarithm", cross_entropy_with(), grad=gradient_with(half_logarithm), dtypes=HALVES
)


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def binary_with(softplus=softplus, weigh=lambda positive, negative, factor: factor * positive + negative):
    def binary(x, y, reduction, pos_weight=None):
        factor = 1 if pos_weight is None else wide(pos_weight)
        losses = weigh(wide(y) * softplus(-wide(x)), (1 - wide(y)) * softplus(wide(x)), factor)
        return reduced(losses, reduction, x.size, x.dtype)

    return binary


binary = Entries("binary_cross_entropy_with_logits", MATRICES)
binary.correct("two-softpluses", binary_with())
binary.correct(
    "one-softplus",
    lambda x, y, reduction: reduced(softplus(wide(x)) - wide(x) * wide(y), reduction, x.size, x.dtype),
)
binary.faulty("overflowing-softplus", binary_with(lambda x: np.log1p(np.exp(x))))
binary.faulty(
    "log-of-clamped-sigmoid", binary_with(lambda x: -np.log(np.exp(-softplus(x)) + np.float32(1e-12)))
)
binary.faulty("weighs-both-parts", binary_with(weigh=lambda one, other, factor: factor * (one + other)))


def entropy_term(y):
    return y * np.log(np.where(y == 0, 1, y))


def divergence_with(term=entropy_term, rows=len):
    def kl_div(x, y, reduction):
        losses = term(wide(y)) - np.where(y == 0, 0, wide(y) * wide(x))
        return reduced(losses, reduction, rows(x) if reduction == "batchmean" else x.size, x.dtype)

    return kl_div


kl_div = Entries("kl_div", MATRICES)
kl_div.correct("two-products", divergence_with())
kl_div.faulty("zero-times-log-zero", divergence_with(lambda y: y * np.log(y)))
kl_div.faulty("adds-epsilon", divergence_with(lambda y: y * np.log(y + np.float32(1e-8))))
kl_div.faulty("batchmean-of-elements", divergence_with(rows=np.size))
