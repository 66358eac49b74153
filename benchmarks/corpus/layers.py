"""Softmax and its relatives, and the normalisation layers."""

import numpy as np

from corpus import parts
from corpus.parts import HALVES, MATRICES, Entries, blocks, kernel, missing, through, wide


def top_of(x):
    return x.max(-1, keepdims=True, initial=-np.inf)


def total_of(x):
    return x.sum(-1, keepdims=True)


def softmax_with(top=top_of, total=total_of, exp=np.exp):
    def softmax(x):
        powers = exp(x - top(x))
        return powers / total(powers)

    return softmax


def online(x, guarded=True, rescales=True):
    """One pass for the greatest value and the total, block by block."""
    top, total = np.full((len(x), 1), -np.inf, np.float32), np.zeros((len(x), 1), np.float32)
    for block in blocks(x, 1024, -np.inf).transpose(1, 0, 2):
        higher = np.maximum(top, top_of(block))
        shift = np.where(guarded & (higher == -np.inf), 0, higher)
        top, total = (
            higher,
            total * (np.exp(top - shift) if rescales else 1) + total_of(np.exp(block - shift)),
        )
    return np.exp(x - top) / total


def softmax_gradient(total=total_of, shares=lambda x: softmax_with()(wide(x))):
    def backward(grad, x):
        y = shares(x)
        return (y * (wide(grad) - total(wide(grad) * y))).astype(x.dtype)

    return backward


def log_total(x):
    top = np.nan_to_num(top_of(x), nan=np.nan, posinf=0, neginf=0)
    return top + np.log(total_of(np.exp(x - top)))


# How a backward pass gets the softmax of x.


def from_result(x):
    return through(softmax_with()(wide(x)), x.dtype)


def from_logarithm(x):
    return np.exp(wide(x) - log_total(wide(x)))


def from_half_logarithm(x):
    return np.exp(wide(x) - through(log_total(wide(x)), x.dtype))


def total_missing(positions):
    return lambda x: total_of(missing(positions)(x))


softmax = Entries("softmax")
softmax.correct("three-pass", kernel(softmax_with()), grad=softmax_gradient())
softmax.correct("online", kernel(online))
softmax.correct("exp2", kernel(softmax_with(exp=lambda x: np.exp2(x * np.float32(np.log2(np.e))))))
softmax.correct("saves-result", kernel(softmax_with()), grad=softmax_gradient(shares=from_result))
softmax.correct("saves-logarithm", kernel(softmax_with()), grad=softmax_gradient(shares=from_logarithm))
softmax.faulty(
    "saves-half-logarithm",
    kernel(softmax_with()),
    grad=softmax_gradient(shares=from_half_logarithm),
    dtypes=HALVES,
)
softmax.faulty("top-starts-at-zero", kernel(softmax_with(top=lambda x: np.maximum(top_of(x), 0))))
softmax.faulty("top-of-first-block", kernel(softmax_with(top=lambda x: top_of(x[:, :4096]))))
softmax.faulty("online-on-masked-block", kernel(lambda x: online(x, guarded=False)))
softmax.faulty("online-does-not-rescale", kernel(lambda x: online(x, rescales=False)))
softmax.faulty("adds-epsilon", kernel(softmax_with(total=lambda x: total_of(x) + np.float32(1e-5))))
softmax.faulty("total-misses-block-ends", kernel(softmax_with(total=total_missing(parts.block_ends(16384)))))
softmax.faulty(
    "gradient-tail", kernel(softmax_with()), grad=softmax_gradient(total_missing(parts.tail(4096)))
)


def log_softmax_gradient(shares):
    return lambda grad, x: (wide(grad) - shares(x) * total_of(wide(grad))).astype(x.dtype)


def log_softmax_with(clamp=-np.inf):
    def log_softmax(x):
        shifted = np.maximum(x - top_of(x), clamp)
        return shifted - np.log(total_of(np.exp(shifted)))

    return log_softmax


log_softmax = Entries("log_softmax")
log_softmax.correct("shifted", kernel(log_softmax_with()))
log_softmax.correct(
    "saves-result",
    kernel(log_softmax_with()),
    grad=log_softmax_gradient(lambda x: np.exp(wide(kernel(log_softmax_with())(x)))),
)
log_softmax.correct("saves-logarithm", kernel(log_softmax_with()), grad=log_softmax_gradient(from_logarithm))
log_softmax.faulty(
    "saves-half-logarithm",
    kernel(log_softmax_with()),
    grad=log_softmax_gradient(from_half_logarithm),
    dtypes=HALVES,
)
log_softmax.faulty("log-of-softmax", kernel(lambda x: np.log(softmax_with()(x))))
log_softmax.faulty("clamps", kernel(log_softmax_with(clamp=-64)))
log_softmax.faulty("subtracts-logsumexp", kernel(lambda x: x - log_total(x)))


def logsumexp_of(x):
    return log_total(x)[:, 0]


logsumexp = Entries("logsumexp")
logsumexp.correct("shifted", kernel(logsumexp_of))
logsumexp.faulty("unshifted", kernel(lambda x: np.log(np.exp(x).sum(-1))))
logsumexp.faulty(
    "infinite-top", kernel(lambda x: (top_of(x) + np.log(total_of(np.exp(x - top_of(x)))))[:, 0])
)
logsumexp.faulty("pads-with-zero", kernel(lambda x: logsumexp_of(np.pad(x, ((0, 0), (0, -x.shape[1] % 4))))))
logsumexp.faulty("block-ends", kernel(logsumexp_of, missing(parts.block_ends(8192), -np.inf)))


def mean_of(x):
    return total_of(x) / np.float32(x.shape[1])


def mean_square(x):
    return mean_of(x * x)


def inside_root(square, eps):
    return np.sqrt(square + eps)


def normalising(centre, square=mean_square, root=inside_root, load=wide, rounds=False):
    def normalise(x, weight=None, bias=None, eps=None):
        values = wide(x) - centre(wide(x))
        y = values / root(square(values), np.float32(eps))
        y = through(y, x.dtype) if rounds else y  # as Llama's and Liger's do
        y = y if weight is None else y * load(weight)
        return (y if bias is None else y + load(bias)).astype(x.dtype)

    return normalise


def normalising_gradient(centre, over_rows=lambda terms: terms.sum(0), projects=1, in_half=()):
    """`in_half` names the values that are held in the dtype of x."""

    def backward(grad, x, weight, bias, eps):
        def held(name, values):
            return through(values, x.dtype) if name in in_half else values

        mean = centre(wide(x))
        inverse = held("scale", 1 / inside_root(mean_square(wide(x) - mean), np.float32(eps)))
        y = held("normalised", (wide(x) - held("mean", mean)) * inverse)
        scaled = wide(grad) if weight is None else held("weighted", wide(grad) * wide(weight))
        gradients = {"x": inverse * (scaled - centre(scaled) - projects * y * mean_of(scaled * y))}
        for name, given, terms in (("weight", weight, wide(grad) * y), ("bias", bias, wide(grad))):
            if given is not None:
                gradients[name] = over_rows(terms)
        given = {"x": x, "weight": weight, "bias": bias}
        return {name: gradient.astype(given[name].dtype) for name, gradient in gradients.items()}

    return backward


def declare_normalisation(op, centre):
    entries, right = Entries(op, MATRICES), normalising(centre)
    entries.correct("plain", right, grad=normalising_gradient(centre))
    entries.correct(
        "half-steps",
        normalising(centre, rounds=True),
        grad=normalising_gradient(centre, in_half=("normalised", "weighted")),
    )
    entries.faulty(
        "saves-float16-scale",
        right,
        grad=normalising_gradient(centre, in_half=("scale",)),
        dtypes=["float16"],
    )
    entries.faulty("eps-outside-root", normalising(centre, root=lambda square, eps: np.sqrt(square) + eps))
    entries.faulty(
        "eps-as-floor", normalising(centre, root=lambda square, eps: np.sqrt(np.maximum(square, eps)))
    )
    entries.faulty(
        "half-squares", normalising(centre, lambda x: mean_of(through(x * x, np.float16))), dtypes=["float16"]
    )
    entries.faulty("long-tail", normalising(centre, lambda x: mean_square(missing(parts.tail(16384))(x))))
    entries.faulty(
        "weight-strides", normalising(centre, load=lambda weight: parts.as_if_contiguous(weight[None]))
    )
    entries.faulty("gradient-no-projection", right, grad=normalising_gradient(centre, projects=0))
    entries.faulty(
        "weight-gradient-row-limit",
        right,
        grad=normalising_gradient(centre, lambda terms: terms[:1024].sum(0)),
    )


declare_normalisation("layer_norm", mean_of)
for half in HALVES:
    Entries("layer_norm", MATRICES).faulty(
        f"saves-{half}-mean",
        normalising(mean_of),
        grad=normalising_gradient(mean_of, in_half=("mean",)),
        dtypes=[half],
    )
declare_normalisation("rms_norm", lambda x: np.float32(0))
