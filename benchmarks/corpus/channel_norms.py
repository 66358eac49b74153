"""group_norm and batch_norm, on [batch, channels, space]."""

import numpy as np

from corpus.parts import FLOATS, HALVES, Entries, through, wide

SCOPE = {"dtypes": FLOATS, "ndim": 3}


def two_passes(rows):
    mean = rows.sum(-1, keepdims=True) / np.float32(rows.shape[-1])
    return mean, np.square(rows - mean).sum(-1, keepdims=True) / np.float32(rows.shape[-1])


def merged(rows, size=512, weighs=True):
    """The moments of blocks, merged by Chan's formula. The last block may be short."""
    count, (mean, variance) = min(size, rows.shape[-1]), two_passes(rows[..., :size])
    for start in range(size, rows.shape[-1], size):
        block = rows[..., start : start + size]
        added, (own_mean, own_variance) = block.shape[-1] if weighs else size, two_passes(block)
        share, gap, count = np.float32(added / (count + added)), own_mean - mean, count + added
        mean = mean + share * gap
        variance = (1 - share) * (variance + share * gap * gap) + share * own_variance
    return mean, variance


def one_pass(rows):
    mean, _ = two_passes(rows)
    return mean, np.maximum(two_passes(rows * rows)[0] - mean * mean, 0)


def unbiased(rows):
    mean, variance = two_passes(rows)
    return mean, variance * np.float32(rows.shape[-1] / max(rows.shape[-1] - 1, 1))


def padded_with_zeros(rows):
    """A masked lane loads 0, and then adds the squared mean to the sum of squares."""
    (mean, variance), length = two_passes(rows), max(rows.shape[-1], 1)
    return mean, variance + mean * mean * np.float32(-length % 16 / length)


def under_root(variance, eps):
    return 1 / np.sqrt(variance + np.float32(eps))


def column(parameter):
    return wide(parameter)[:, None]


def grouped(x, groups):
    return x.reshape(len(x), groups, x.shape[1] // groups * x.shape[2])


def group_norm_with(moments=two_passes, scale=under_root, channels=column):
    def group_norm(x, weight, bias, num_groups, eps):
        mean, variance = moments(rows := grouped(wide(x), num_groups))
        standard = ((rows - mean) * scale(variance, eps)).reshape(x.shape)
        return (standard * channels(weight) + channels(bias)).astype(x.dtype)

    return group_norm


def folded(x, weight, bias, num_groups, eps):
    """x * a + b, with a and b for each channel of each sample."""
    mean, variance = two_passes(grouped(wide(x), num_groups))
    mean, scale = (one.repeat(x.shape[1] // num_groups, 1) for one in (mean, under_root(variance, eps)))
    factor = scale * column(weight)
    return (wide(x) * factor + (column(bias) - mean * factor)).astype(x.dtype)


def interleaved(x, weight, bias, num_groups, eps):
    """Channel c goes to group c % groups, as a reshape of channels-last memory puts it."""
    order = np.argsort(np.arange(x.shape[1]) % num_groups, stable=True)
    return group_norm_with()(x[:, order], weight[order], bias[order], num_groups, eps)[:, np.argsort(order)]


def projected(pull, standard, scale):
    return scale * (pull - two_passes(pull)[0] - standard * two_passes(pull * standard)[0])


def over_batch(terms, dtype):
    return terms.sum((0, 2))


def group_gradient(saved=lambda statistic, dtype: statistic, total=over_batch, weight_first=True):
    def backward(grad, x, weight, bias, num_groups, eps):
        mean, variance = two_passes(rows := grouped(wide(x), num_groups))
        scale = saved(under_root(variance, eps), x.dtype)
        standard, upstream = (rows - saved(mean, x.dtype)) * scale, wide(grad)
        before, after = (column(weight), 1) if weight_first else (1, column(weight))
        found = projected(grouped(upstream * before, num_groups), standard, scale).reshape(x.shape) * after
        return (
            found.astype(x.dtype),
            total(upstream * standard.reshape(x.shape), x.dtype).astype(weight.dtype),
            total(upstream, x.dtype).astype(bias.dtype),
        )

    return backward


def half_atomics(terms, dtype):
    """Each sample adds its share to a buffer of the input's dtype."""
    shares = np.concatenate([np.zeros((1, terms.shape[1])), terms.sum(2)])
    return shares.astype(dtype).cumsum(0, dtype)[-1]


group_norm = Entries("group_norm", SCOPE)
group_norm.correct("two-passes", group_norm_with(), grad=group_gradient())
group_norm.correct("merged-blocks", group_norm_with(merged))
group_norm.correct("folded", folded)
group_norm.faulty("one-pass-variance", group_norm_with(one_pass))
group_norm.faulty(
    "unbiased-variance", group_norm_with(unbiased), supports=lambda call: call.x.shape[2] >= 256
)
group_norm.faulty("short-block-counts-in-full", group_norm_with(lambda rows: merged(rows, weighs=False)))
group_norm.faulty("masked-lanes-in-variance", group_norm_with(padded_with_zeros))
group_norm.faulty(
    "eps-outside-root",
    group_norm_with(scale=lambda variance, eps: 1 / (np.sqrt(variance) + np.float32(eps))),
    fixed={"eps": 1e-6},
    dtypes=HALVES,
)
group_norm.faulty("interleaved-groups", interleaved)
group_norm.faulty("weight-after-projection", group_norm_with(), grad=group_gradient(weight_first=False))
group_norm.faulty("half-statistics", group_norm_with(), grad=group_gradient(through), dtypes=HALVES)
group_norm.faulty("half-atomics", group_norm_with(), grad=group_gradient(total=half_atomics), dtypes=HALVES)


def by_channel(x):
    return wide(x).transpose(1, 0, 2).reshape(x.shape[1], len(x) * x.shape[2])


def of_samples(x):
    """The mean of the samples' variances, which leaves out the spread of their means."""
    return tuple(one.sum(0) / np.float32(len(x)) for one in two_passes(wide(x)))


def batch_norm_with(
    moments=lambda x: two_passes(by_channel(x)), correction=1, share=lambda momentum: momentum
):
    """It updates the running statistics in place."""

    def batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps):
        mean, variance = moments(x) if training else (column(running_mean), column(running_var))
        if training and (count := len(x) * x.shape[2]) and x.size:
            spread, part = variance * np.float32(count / (count - correction)), share(momentum)
            for running, new in ((running_mean, mean), (running_var, spread)):
                running[:] = np.float32(1 - part) * wide(running) + np.float32(part) * new[:, 0]
        return ((wide(x) - mean) * under_root(variance, eps) * column(weight) + column(bias)).astype(x.dtype)

    return batch_norm


def batch_gradient(projects=lambda training: training):
    def backward(grad, x, running_mean, running_var, weight, bias, training, eps):
        rows, upstream = by_channel(x), by_channel(grad)
        mean, variance = two_passes(rows) if training else (column(running_mean), column(running_var))
        scale, pull = under_root(variance, eps), upstream * column(weight)
        standard = (rows - mean) * scale
        found = projected(pull, standard, scale) if projects(training) else pull * scale
        return {
            "x": found.reshape(x.shape[1], len(x), x.shape[2]).transpose(1, 0, 2).astype(x.dtype),
            "weight": (upstream * standard).sum(1).astype(weight.dtype),
            "bias": upstream.sum(1).astype(bias.dtype),
        }

    return backward


batch_norm = Entries("batch_norm", SCOPE)
batch_norm.correct("two-passes", batch_norm_with(), grad=batch_gradient())
batch_norm.correct("biased-by-dialect", batch_norm_with(correction=0), dialect={"running_variance": "biased"})
batch_norm.faulty("biased-running-variance", batch_norm_with(correction=0))
batch_norm.faulty("momentum-of-the-old", batch_norm_with(share=lambda momentum: 1 - momentum))
batch_norm.faulty("mean-of-variances", batch_norm_with(of_samples))
batch_norm.faulty("projects-when-frozen", batch_norm_with(), grad=batch_gradient(lambda training: True))
