"""Sound ways to compute the nonlinear ops on rows of shape [count, length], forward and backward."""

from dataclasses import dataclass, replace

import numpy as np
from nonlinear_trials import cast

from opconform.reference.model.dtypes import FORMATS

LOG2E, LN2 = 1.4426950408889634, 0.6931471805599453


@dataclass(frozen=True)
class Machine:
    """How a method's steps round."""

    dtype: str
    lanes: int = 1  # a fold runs in this many interleaved chains; 0 is a pairwise tree
    backwards: bool = False
    ulps: int = 0  # exp, log, roots and reciprocals are all off by up to this much, the same way
    fused: bool = True  # otherwise a backward pass rounds each step to the dtype

    def load(self, values):
        return values.astype(np.float64 if self.dtype == "float64" else np.float32)

    def save(self, values):
        return self.load(cast(values, self.dtype))

    def step(self, values):
        return values if self.fused else self.save(values)

    def approximate(self, values):
        off = values * values.dtype.type(1 + self.ulps * np.finfo(values.dtype).eps)
        return np.where((values == 1) | np.isinf(off), values, off)

    def exp(self, powers):
        if not self.ulps:
            return np.exp(powers)
        values = self.approximate(np.exp2(powers * LOG2E))
        return np.where(values < np.finfo(values.dtype).tiny, 0, values)

    def log(self, values):
        return self.approximate(np.log(values))

    def sqrt(self, values):
        return self.approximate(np.sqrt(values))

    def pow(self, sizes, exponent):
        return self.exp(exponent * self.log(sizes)) if self.ulps and exponent != 1 else sizes**exponent

    def divide(self, values, divisors):
        divisors = np.asarray(divisors, values.dtype)
        inverse = 1 / divisors
        usable = (np.abs(inverse) >= np.finfo(values.dtype).tiny) & np.isfinite(inverse) & bool(self.ulps)
        return np.where(usable, values * self.approximate(inverse), values / divisors)

    def fold(self, merge, *parts):
        """Merge the states in `parts`, one for each element, into one for each row."""
        parts = [part[:, ::-1] if self.backwards else part for part in parts]
        for width in (self.lanes, 1) if self.lanes else ():
            state = [part[:, :width].copy() for part in parts]
            for start in range(width, parts[0].shape[1], width):
                block = [part[:, start : start + width] for part in parts]
                size = block[0].shape[1]
                for held, merged in zip(state, merge([one[:, :size] for one in state], block), strict=True):
                    held[:, :size] = merged
            parts = state
        while (length := parts[0].shape[1]) > 1:
            merged = merge([part[:, : length - 1 : 2] for part in parts], [part[:, 1::2] for part in parts])
            rest = length - length % 2
            parts = [np.hstack([new, old[:, rest:]]) for new, old in zip(merged, parts, strict=True)]
        return parts

    def reduce(self, ufunc, values):
        if self.lanes == 1:
            return ufunc.accumulate(values[:, ::-1] if self.backwards else values, -1)[:, -1:]
        return self.fold(lambda left, right: [ufunc(left[0], right[0])], values)[0]

    def sum(self, values):
        return self.reduce(np.add, values)

    def mean(self, values):
        return self.divide(self.sum(values), values.shape[1])

    def scan(self, combine, values):
        """A chain, or doubling strides."""
        if self.lanes == 1:
            return combine.accumulate(values, -1)
        stride = 1
        while stride < values.shape[1]:
            values = np.hstack([values[:, :stride], combine(values[:, :-stride], values[:, stride:])])
            stride *= 2
        return values

    def suffixes(self, combine, values):
        return self.scan(combine, values[:, ::-1])[:, ::-1]


def two_pass(on, x):
    mean = on.mean(x)
    return mean, on.sum((x - mean) ** 2)


def welford(on, x, weighted=False):
    """Merging a single element is Welford's update."""

    def merge(left, right):
        (count, mean, squares), (more, other, added) = left, right
        total, gap = count + more, other - mean
        if weighted:
            merged = on.divide(count * mean + more * other, total)
            return total, merged, squares + added + on.divide(gap * gap * count * more, total)
        merged = mean + gap * on.divide(more, total)
        growth = np.where(more == 1, gap * (other - merged), gap * gap * count * on.divide(more, total))
        return total, merged, squares + added + growth

    _, mean, squares = on.fold(merge, np.ones_like(x), x, x - x)
    return mean, squares


def weighted_merges(on, x):
    return welford(replace(on, lanes=0) if on.ulps else on, x, weighted=True)


MOMENTS = (two_pass, welford, weighted_merges)


def var(on, x, g, method, correction):
    mean, squares = method(on, x)
    freedom = max(x.shape[1] - correction, 0)
    scaled = on.step(g * x.dtype.type(2 / np.float64(freedom)))
    return on.divide(squares, freedom), on.step(x - mean) * scaled


def std(on, x, g, method, correction):
    mean, squares = method(on, x)
    freedom = max(x.shape[1] - correction, 0)
    y = on.sqrt(on.divide(squares, freedom))
    saved = on.save(y)
    ratios = on.step(on.divide(on.step(x - mean), saved))
    return y, np.where(saved == 0, 0, ratios * on.step(on.divide(g, freedom)))


def plain_norm(on, sizes, order):
    if order == 2:
        return on.sqrt(on.sum(sizes * sizes))
    return on.pow(on.sum(on.pow(sizes, order)), 1 / order)


def scaled_norm(on, sizes, order):
    scale = (np.max if order > 0 else np.min)(sizes, -1, keepdims=True)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    return plain_norm(on, on.divide(sizes, scale), order) * scale


def norm_of_norms(on, sizes, order):
    chunks = np.array_split(sizes, min(sizes.shape[1], 5), axis=1)
    return plain_norm(on, np.hstack([plain_norm(on, chunk, order) for chunk in chunks]), order)


def vector_norm(on, x, g, method, ord):
    sizes = np.abs(x)
    if ord in (0, 1):
        return on.sum(sizes if ord else on.load(x != 0)), g * np.sign(x) if ord else np.zeros_like(x)
    if np.isinf(ord):
        y = (np.max if ord > 0 else np.min)(sizes, -1, keepdims=True)
        ties = sizes == y
        ties = ties if method is plain_norm else ties & (ties.cumsum(-1) == 1)
        return y, np.sign(x) * ties * on.step(g / on.save(ties.sum(-1, keepdims=True)))
    y = method(on, sizes, ord)
    saved = on.save(y)
    if method is plain_norm:
        gradient = on.step(on.pow(sizes, ord - 1)) * on.step(g / on.step(on.pow(saved, ord - 1)))
    else:
        gradient = g * on.step(on.pow(on.step(on.divide(sizes, saved)), ord - 1))
    return y, np.where((saved == 0) | (x == 0), 0, np.sign(x) * gradient)


def _shift(peak):
    return np.where(peak == -np.inf, 0, peak)


def shifted(on, x):
    """The maximum, the terms exp(x - max) and their total."""
    peak = x.max(-1, keepdims=True)
    terms = on.exp(x - _shift(peak))
    return peak, terms, on.sum(terms)


def online(on, x):
    def merge(left, right):
        peak = np.maximum(left[0], right[0])
        return peak, sum(total * on.exp(own - _shift(peak)) for own, total in (left, right))

    peak, total = on.fold(merge, x, on.exp(x - _shift(x)))
    return peak, on.exp(x - _shift(peak)), total


def folded(on, x):
    """log2(e) goes in before the maximum comes off, where that does not overflow."""
    peak, terms, _ = shifted(on, x)
    powers = x * LOG2E - _shift(peak) * LOG2E
    terms = np.where(np.isfinite(powers), on.approximate(np.exp2(powers)), terms)
    return peak, terms, on.sum(terms)


def softmax(on, x, g, method):
    _, terms, total = method(on, x)
    y = np.minimum(on.divide(terms, total), 1)
    saved = on.save(y)
    products = on.step(g * saved)
    mean = on.step(on.sum(products))
    return y, saved * on.step(g - mean) if on.backwards else products - on.step(saved * mean)


def log_softmax(on, x, g, method):
    peak, _, total = method(on, x)
    y = (x - peak) - on.log(total)
    return y, g - on.step(on.step(on.exp(on.save(y))) * on.step(on.sum(g)))


def logsumexp(on, x, g, method):
    peak, terms, total = method(on, x)
    y = np.where(np.isfinite(peak), peak + on.log(total), peak)
    if method is shifted and on.fused:
        # Automatic differentiation, with the maximum not detached.
        gradient, first = terms * on.divide(g, total), (x == peak).cumsum(-1).cumsum(-1) == 1
        return y, gradient + first * (g - on.sum(gradient))
    return y, g * on.step(on.exp(on.step(x - on.save(y))))


def logcumsumexp(on, x, g, method):
    y = on.scan(np.logaddexp, x)
    saved = on.save(y)

    def part(upstream):
        powers = on.step(on.step(on.log(np.maximum(upstream, 0))) - saved)
        powers = np.where(upstream > 0, powers, -np.inf)
        return on.step(on.exp(on.step(x + on.step(on.suffixes(np.logaddexp, powers)))))

    return y, part(g) - part(-g)


def _exclusive(products):
    return np.hstack([np.ones_like(products[:, :1]), products[:, :-1]])


def prod(on, x, g, method):
    y = on.reduce(np.multiply, x)
    before = on.step(_exclusive(on.scan(np.multiply, x)))
    after = on.step(_exclusive(on.scan(np.multiply, x[:, ::-1])))[:, ::-1]
    divides = (method == "quotient") & (x != 0).all(-1, keepdims=True)
    return y, np.where(divides, on.divide(on.step(g * on.save(y)), x), on.step(before * after) * g)


def cumprod(on, x, g, method):
    y = on.scan(np.multiply, x)
    tails = g.copy()
    for index in range(x.shape[1] - 2, -1, -1):
        tails[:, index] += x[:, index + 1] * tails[:, index + 1]
    quotient = on.divide(on.step(on.suffixes(np.add, on.step(g * on.save(y)))), x)
    divides = (method == "quotient") & (x != 0).all(-1, keepdims=True)
    return y, np.where(divides, quotient, _exclusive(on.save(y)) * tails)


def about_zero(on, x):
    return None, on.sum(x * x)


def normalise(on, x, g, method, eps, weight=None, bias=None):
    """layer_norm, or with `about_zero` rms_norm. Backwards, it expands x - mean as PyTorch's CPU does."""
    (mean, squares), length = method(on, x), x.shape[1]
    centres = mean is not None
    mean = mean if centres else np.zeros_like(squares)
    inverse = on.approximate(1 / np.sqrt(on.divide(squares, length) + eps))
    y = x * inverse - mean * inverse if on.backwards else (x - mean) * inverse
    if weight is not None:
        y = on.step(y) * weight
    if bias is not None:
        y = on.step(y) + bias
    in_range = (inverse > FORMATS[on.dtype].smallest_normal) & (inverse < FORMATS[on.dtype].largest)
    inverse = np.where(in_range, on.step(inverse), inverse)
    z, h = on.step(on.step(x - mean) * inverse), g if weight is None else on.step(g * weight)
    level = on.step(on.mean(h)) * centres
    if on.backwards:
        slope = on.divide((on.sum(h) * mean - on.sum(h * x)) * inverse * inverse * inverse, length)
        of_x = inverse * h + slope * x - (slope * mean + level * inverse)
    else:
        of_x = on.step(on.step(h - level) - on.step(z * on.step(on.mean(on.step(h * z))))) * inverse
    return y, of_x, on.sum(on.step(g * z).T), on.sum(g.T)


_EXPONENTIALS = (shifted, online, folded)
_CORRECTIONS = [{"correction": correction} for correction in (0, 1, 0, 1, 2, 0.3)]
_ORDERS = [{"ord": order} for order in (2, 2, 2, 2, 1, 0, np.inf, -np.inf, 3, 1.5, 0.5, -1, -2.5, 7.3)]
_EPSILONS = [{"eps": eps} for eps in (1e-5, 1e-5, 1e-12, 0.25, 0)]

# For each op: its implementation, the methods that this takes, and arguments worth trying.
SOUND = {
    "var": (var, MOMENTS, _CORRECTIONS),
    "std": (std, MOMENTS, _CORRECTIONS),
    "vector_norm": (vector_norm, (plain_norm, scaled_norm, norm_of_norms), _ORDERS),
    "softmax": (softmax, _EXPONENTIALS, [{}]),
    "log_softmax": (log_softmax, _EXPONENTIALS, [{}]),
    "logsumexp": (logsumexp, _EXPONENTIALS, [{}]),
    "logcumsumexp": (logcumsumexp, (None,), [{}]),
    "prod": (prod, ("quotient", "scans"), [{}]),
    "cumprod": (cumprod, ("quotient", "recurrence"), [{}]),
    "layer_norm": (normalise, MOMENTS, _EPSILONS),
    "rms_norm": (normalise, (about_zero,), _EPSILONS),
}
OUTPUTS = ("values", "grad.x", "grad.weight", "grad.bias")
