"""The elementwise ops that the other modules leave out.

Each has a sound method, a fault of its own, and the sound method in two faulty loops. So its probes must
hold values that tell elements apart in a vector's tail, and in a strided vector.
"""

import inspect
import math

import numpy as np

from corpus.elementwise_parts import INTEGERS, entries
from corpus.parts import FLOATS

SINGLE, PI = np.float32, np.float32(math.pi)
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
erf, erfc = (np.vectorize(one, otypes=[float]) for one in (math.erf, math.erfc))


def in_torch(name):
    def function(x):
        import torch

        return getattr(torch, name)(torch.from_numpy(x.astype(np.float64))).numpy()

    return function


def doubled(function):
    return lambda x: function(x.astype(np.float64))


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x, expm1=np.expm1):
    return np.where(x > 0, x, expm1(x))


def ramp(x, sixth=1 / 6):
    return np.where(x >= 3, 1, np.maximum(x + 3, 0) * sixth)


def by_difference(compare):
    return lambda x, y: compare(x - y, 0)


def as_singles(function):
    return lambda x, y: function(x.astype(SINGLE), y.astype(SINGLE))


def low_bytes(function):
    return lambda x, y: function(x.astype(np.int8), y.astype(np.int8))


def low_words(function):
    return lambda x, y: function(x.astype(np.int32), y.astype(np.int32))


def unsigned(x):
    return x.view(f"u{x.itemsize}")


def floored(x, y, differ):
    rest = np.fmod(x, y)
    return np.where(differ(rest, y), rest + y, rest)


def blend(condition, x, y):
    return condition * x + ~condition * y


erfinv, lgamma, digamma = map(in_torch, ("erfinv", "lgamma", "digamma"))
# The op, a sound method, and a fault with its name. Floats arrive as float32.
OF_ONE = [
    (
        "leaky_relu",
        lambda x: np.where(x > 0, x, x * 0.01),
        "drops-nan",
        lambda x: np.fmax(x, 0) + np.fmin(x, 0) * 0.01,
    ),
    ("elu", elu, "exp-less-one", lambda x: elu(x, lambda x: np.exp(x) - 1)),
    (
        "selu",
        lambda x: SELU_SCALE * elu(x, lambda x: SELU_ALPHA * np.expm1(x)),
        "short-constants",
        lambda x: 1.0507 * elu(x, lambda x: 1.67326 * np.expm1(x)),
    ),
    ("log_sigmoid", lambda x: -softplus(-x), "overflows", lambda x: -np.log1p(np.exp(-x))),
    (
        "mish",
        lambda x: x * np.tanh(softplus(x)),
        "log-of-a-sum",
        lambda x: x * np.tanh(np.log(1 + np.exp(x))),
    ),
    ("hardsigmoid", ramp, "slope-of-a-fifth", lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    ("hardswish", lambda x: x * ramp(x), "short-sixth", lambda x: x * ramp(x, 0.166666)),
    (
        "reciprocal",
        lambda x: 1 / x,
        "square-of-rsqrt",
        lambda x: np.copysign((1 / np.sqrt(np.abs(x))) ** 2, x),
    ),
    ("square", lambda x: x * x, "saturates", lambda x: np.minimum(x * x, np.finfo(SINGLE).max)),
    ("sqrt", np.sqrt, "times-rsqrt", lambda x: np.where(x == 0, x, x * (1 / np.sqrt(x)))),
    ("negative", np.negative, "zero-less", lambda x: 0 - x),
    ("positive", np.copy, "adds-zero", lambda x: x + 0),
    ("abs", np.abs, "keeps-minus-zero", lambda x: np.where(x < 0, -x, x)),
    ("sign", np.sign, "by-division", lambda x: np.where(x == 0, 0, x / np.abs(x))),
    ("exp2", np.exp2, "by-exp", lambda x: np.exp(x * math.log(2))),
    ("log2", np.log2, "clamps-subnormals", lambda x: np.log2(np.where(x > 0, np.maximum(x, 2.0**-126), x))),
    ("log10", np.log10, "short-constant", lambda x: np.log2(x) * 0.301031),
    (
        "logit",
        lambda x: np.log(x) - np.log1p(-x),
        "clamps",
        lambda x: np.log(np.maximum(x, 1e-7)) - np.log1p(-x),
    ),
    ("isnan", lambda x: x != x, "takes-infinity", lambda x: x - x != 0),
    ("isinf", lambda x: np.abs(x) == np.inf, "one-sign", lambda x: x == np.inf),
    ("isfinite", lambda x: x - x == 0, "below-the-largest", lambda x: np.abs(x) < np.finfo(SINGLE).max),
    ("signbit", lambda x: x.view(np.int32) < 0, "compares", lambda x: x < 0),
    ("logical_not", lambda x: x == 0, "by-bits", lambda x: unsigned(x) == 0),
    ("floor", np.floor, "rounds-half-less", lambda x: np.copysign(np.rint(x - 0.5), x)),
    ("ceil", np.ceil, "loses-minus-zero", lambda x: np.ceil(x) + 0),
    ("trunc", np.trunc, "less-its-fraction", lambda x: np.copysign(x - np.fmod(x, 1), x)),
    ("erf", erf, "short-piece", lambda x: erf(x) * np.where(np.abs(np.abs(x) - 0.924) < 0.004, 1 + 4e-6, 1)),
    ("erfc", erfc, "one-less-erf", lambda x: 1 - erf(x)),
    ("erfinv", erfinv, "finite-at-one", lambda x: np.clip(erfinv(x), -3.84, 3.84)),
    ("lgamma", lgamma, "log-of-gamma", lambda x: np.where(lgamma(x) > 88.7, np.inf, lgamma(x))),
    ("digamma", digamma, "no-reflection", lambda x: np.where(x < 0, np.nan, digamma(x))),
    ("cos", np.cos, "shifted-sine", lambda x: np.sin(x + PI / 2)),
    ("tan", doubled(np.tan), "reduces-in-double", doubled(lambda x: np.tan(np.fmod(x, math.pi)))),
    ("asin", np.arcsin, "by-atan", lambda x: np.arctan2(x, np.sqrt(1 - x * x))),
    ("acos", np.arccos, "by-asin", lambda x: PI / 2 - np.arcsin(x)),
    ("atan", np.arctan, "by-asin", doubled(lambda x: np.arcsin(x / np.hypot(x, 1)))),
    ("sinh", np.sinh, "difference", doubled(lambda x: (np.exp(x) - np.exp(-x)) / 2)),
    ("cosh", np.cosh, "overflows-early", lambda x: (np.exp(x) + np.exp(-x)) / 2),
    ("asinh", np.arcsinh, "square-overflows", lambda x: np.where(np.isinf(x * x), x * np.inf, np.arcsinh(x))),
    (
        "acosh",
        np.arccosh,
        "cancels",
        lambda x: np.where(np.abs(x - 1.5) < 0.5, np.log(x + np.sqrt(x * x - 1)), np.arccosh(x)),
    ),
    (
        "atanh",
        np.arctanh,
        "log-of-a-quotient",
        doubled(lambda x: np.copysign(np.log((1 + x) / (1 - x)) / 2, x)),
    ),
]
OF_TWO = [
    ("subtract", np.subtract, "negated-reverse", lambda x, y: -(y - x)),
    ("multiply", np.multiply, "skips-zeros", lambda x, y: np.where(x == 0, x * np.copysign(1, y), x * y)),
    ("hypot", np.hypot, "squares", lambda x, y: np.sqrt(x * x + y * y)),
    ("copysign", np.copysign, "compares", lambda x, y: np.where(y < 0, -np.abs(x), np.abs(x))),
    (
        "logaddexp",
        np.logaddexp,
        "cuts-at-15",
        lambda x, y: np.where(np.abs(x - y) > 15, np.maximum(x, y), np.logaddexp(x, y)),
    ),
    (
        "xlogy",
        lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
        "drops-nan",
        lambda x, y: np.where(x == 0, 0, x * np.log(y)),
    ),
    ("equal", np.equal, "by-bits", lambda x, y: unsigned(x) == unsigned(y)),
    ("not_equal", np.not_equal, "ordered", lambda x, y: (x < y) | (x > y)),
    ("less_equal", np.less_equal, "not-greater", lambda x, y: ~(x > y)),
    ("greater_equal", np.greater_equal, "by-difference", by_difference(np.greater_equal)),
    ("minimum", np.minimum, "drops-nan", np.fmin),
    (
        "fmod",
        np.fmod,
        "rounded-quotient",
        lambda x, y: np.where(np.isinf(y), np.fmod(x, y), np.copysign(x - y * np.trunc(x / y), x)),
    ),
    ("atan2", np.arctan2, "unsigned-zero", lambda x, y: np.arctan2(x, y + 0)),
]
OF_INTEGERS = [
    ("less", np.less, "by-difference", by_difference(np.less)),
    ("greater", np.greater, "as-floats", as_singles(np.greater)),
    ("logical_and", np.logical_and, "by-bits", lambda x, y: x & y != 0),
    ("logical_or", np.logical_or, "low-bytes", low_bytes(np.logical_or)),
    ("logical_xor", np.logical_xor, "differ", np.not_equal),
    ("bitwise_and", np.bitwise_and, "low-words", low_words(np.bitwise_and)),
    ("bitwise_or", np.bitwise_or, "low-words", low_words(np.bitwise_or)),
    ("bitwise_xor", np.bitwise_xor, "low-words", low_words(np.bitwise_xor)),
    ("bitwise_left_shift", np.left_shift, "five-bit-count", lambda x, y: x << (y & 31)),
    ("bitwise_right_shift", np.right_shift, "fills-with-zeros", lambda x, y: unsigned(x) >> unsigned(y)),
    (
        "remainder",
        lambda x, y: floored(x, y, lambda rest, y: (rest != 0) & (rest ^ y < 0)),
        "signs-by-product",
        lambda x, y: floored(x, y, lambda rest, y: rest * y < 0),
    ),
]


def widened(x):
    return x.astype(SINGLE) if x.dtype.name in FLOATS else x


def kernel(method, names, load=widened, finish=lambda values: values, dtype=None):
    def function(*given, **named):
        operands = [*given, *named.values()]
        values = np.array(method(*map(load, operands)))
        return finish(values if values.dtype == bool else values.astype(dtype or operands[-1].dtype))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return function


def repeating_in_the_tail(values):
    """After the whole vectors, an index is clamped one short of the end."""
    if len(values) > 16 and len(values) % 16:
        values[-1] = values[-2]
    return values


def as_if_packed(x):
    return np.lib.stride_tricks.as_strided(x, strides=[x.itemsize]) if x.strides > (x.itemsize,) else x


def declare(op, method, fault, faulty, names=("x",), load=widened, dtype=None, **scope):
    entry = entries(op)
    entry.correct("plain", kernel(method, names, load, dtype=dtype), **scope)
    entry.faulty(fault, kernel(faulty, names, load, dtype=dtype), **scope)
    entry.faulty("tail-ends-early", kernel(method, names, load, repeating_in_the_tail, dtype), **scope)
    entry.faulty(
        "ignores-strides", kernel(method, names, lambda x: load(as_if_packed(x)), dtype=dtype), **scope
    )


for row in OF_ONE:
    declare(*row)
for row in OF_TWO:
    declare(*row, "xy")
for row in OF_INTEGERS:
    declare(*row, "xy", **INTEGERS)
declare("bitwise_invert", np.invert, "as-a-float", lambda x: -x.astype(float) - 1, **INTEGERS)
declare(
    "nextafter",
    np.nextafter,
    "stays-at-zero",
    lambda x, y: np.where(x == 0, x, np.nextafter(x, y)),
    "xy",
    dtypes=["float32"],
)
declare(
    "clip", np.clip, "drops-nan", lambda x, low, high: np.fmin(np.fmax(x, low), high), ("x", "min", "max")
)
declare("where", np.where, "blends", blend, ("condition", "x", "y"))
COMPLEX = {"dtypes": ["complex64"]}
declare("real", np.real, "half-a-sum", lambda x: np.real(x + np.conj(x)) / 2, dtype=SINGLE, **COMPLEX)
declare("imag", np.imag, "turns", lambda x: np.real(x * -1j), dtype=SINGLE, **COMPLEX)
declare("conj", np.conj, "from-its-parts", lambda x: x.real - 1j * x.imag, **COMPLEX)
