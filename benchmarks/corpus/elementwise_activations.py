"""Activations and their gradients."""

import math

import numpy as np

from corpus import parts
from corpus.elementwise_parts import FAST, SINGLE, entries, horner, in_tail
from corpus.parts import HALVES, kernel, through, wide

ROOT_HALF, PEAK = np.float32(0.5**0.5), np.float32((2 * math.pi) ** -0.5)


def backward(slope):
    return lambda grad, x: (wide(grad) * slope(wide(x))).astype(x.dtype)


def logistic(x):
    return 1 / (1 + np.exp(-x))


sigmoid = entries("sigmoid")
sigmoid.correct("plain", kernel(logistic), grad=backward(lambda x: logistic(x) * (1 - logistic(x))))
sigmoid.faulty("quotient-overflows", kernel(lambda x: np.exp(x) / (1 + np.exp(x))), **FAST)
sigmoid.faulty("by-tanh", kernel(lambda x: 0.5 + 0.5 * np.tanh(x / 2)))
sigmoid.faulty("clamps-at-30", kernel(lambda x: logistic(np.clip(x, -30, 30))), **FAST)
sigmoid.faulty("stays-in-half", lambda x: 1 / (1 + np.exp(-x)), dtypes=HALVES, **FAST)
sigmoid.faulty(
    "gradient-overflows", kernel(logistic), grad=backward(lambda x: np.exp(-x) / (1 + np.exp(-x)) ** 2)
)


def swish(x):
    return x / (1 + np.exp(-x))


def swish_slope(x):
    return logistic(x) * (1 + x * (1 - logistic(x)))


silu = entries("silu")
silu.correct("quotient", kernel(swish), grad=backward(swish_slope))
silu.faulty("rounds-the-gate", lambda x: x * logistic(wide(x)).astype(x.dtype), dtypes=HALVES, **FAST)
silu.faulty("zero-below-minus-20", kernel(lambda x: np.where(x < -20, 0, swish(x))), **FAST)
silu.faulty("gradient-lacks-a-term", kernel(swish), grad=backward(logistic))
silu.faulty("saturating-store", kernel(swish, store=parts.saturated), dtypes=["float16"])


def erf(x):
    return np.frompyfunc(math.erf, 1, 1)(x).astype(np.float32)


def three_term_erf(x):
    """Abramowitz and Stegun's 7.1.25, which is good to 2.5e-5."""
    t = 1 / (1 + np.float32(0.47047) * np.abs(x))
    return np.copysign(1 - horner([0, 0.3480242, -0.0958798, 0.7478556], t) * np.exp(-x * x), x)


def gelu_by(function):
    return lambda x: 0.5 * x * (1 + function(x * ROOT_HALF))


def gelu_with_tanh(x, scale=(2 / math.pi) ** 0.5, cubic=0.044715):
    return 0.5 * x * (1 + np.tanh(scale * x * (1 + cubic * x * x)))


def gelu_slope(x, peak=PEAK):
    return 0.5 * (1 + erf(x * ROOT_HALF)) + x * peak * np.exp(-0.5 * x * x)


TANH = {"fixed": {"approximate": "tanh"}}
gelu = entries("gelu")
gelu.correct("by-erf", kernel(gelu_by(erf)), grad=backward(gelu_slope))
gelu.correct("by-tanh", kernel(gelu_with_tanh), **TANH)
gelu.faulty("tanh-for-erf", kernel(gelu_with_tanh), dtypes=["bfloat16"], **FAST)
gelu.faulty("short-erf", kernel(gelu_by(three_term_erf)), **SINGLE, **FAST)
gelu.faulty("halves-last", kernel(lambda x: x * (1 + erf(x * ROOT_HALF)) * 0.5))
gelu.faulty("short-constant", kernel(lambda x: gelu_with_tanh(x, scale=0.7979)), **SINGLE, **TANH)
gelu.faulty("by-sigmoid", kernel(lambda x: x * logistic(1.702 * x)), dtypes=["bfloat16"], **TANH, **FAST)
gelu.faulty(
    "gradient-short-constant", kernel(gelu_by(erf)), grad=backward(lambda x: gelu_slope(x, 0.3989)), **SINGLE
)


def switching_softplus(x, threshold=20, inner=np.log1p):
    return np.where(x > threshold, x, inner(np.exp(x)))


softplus = entries("softplus")
softplus.correct("threshold", kernel(switching_softplus))
softplus.correct("no-threshold", kernel(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))))
softplus.faulty("threshold-of-10", kernel(lambda x: switching_softplus(x, 10)), **SINGLE)
softplus.faulty("overflows", kernel(lambda x: np.log1p(np.exp(x))), **FAST)
softplus.faulty("adds-one", kernel(lambda x: switching_softplus(x, inner=lambda e: np.log(1 + e))))


def rectified(x):
    return np.maximum(x, 0)


relu = entries("relu")
relu.correct("maximum", kernel(rectified), grad=backward(lambda x: x >= 0))
relu.faulty("vector-drops-nan", kernel(in_tail(8, lambda x: np.fmax(x, 0), rectified)))
relu.faulty("tail-drops-nan", kernel(in_tail(8, rectified, lambda x: np.fmax(x, 0))))
relu.faulty("times-mask", kernel(lambda x: x * (x > 0)))
relu.faulty("by-abs", kernel(lambda x: np.where(np.isinf(x), rectified(x), (x + np.abs(x)) / 2)))
relu.faulty(
    "mask-from-half", kernel(rectified), grad=backward(lambda x: through(x, np.float16) > 0), **SINGLE
)
