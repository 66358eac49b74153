"""Products of 8-bit matrices with scales."""

import numpy as np

from corpus.parts import Entries, through, wide


def side(size, count):
    return 1 << max(-(-size // count) - 1, 0).bit_length()


def per_element(scale, shape, block=side):
    places = [np.arange(size) // block(size, count) for size, count in zip(shape, scale.shape, strict=True)]
    return scale[np.ix_(*places)]


def cut_to_14_bits(total):
    return (total.view(np.uint32) & 0xFFFFFC00).view(np.float32)


def scaling(
    held=lambda total: total, load=wide, block=side, lag=0, bias_scaled=False, used=lambda depth: depth
):
    def scaled_matmul(x, y, x_scale, y_scale, bias=None, dtype="float32"):
        left, right = per_element(x_scale, x.shape, block), per_element(y_scale, y.shape, block)
        depth = min(side(x.shape[1], x_scale.shape[1]), side(x.shape[1], len(y_scale)))
        result = np.zeros((len(x), y.shape[1]), np.float32)
        for start in range(0, used(x.shape[1]), depth):
            total = np.zeros_like(result)
            for step in range(start, min(start + depth, used(x.shape[1])), min(depth, 32)):
                inner = slice(step, step + min(depth, 32))
                total = total + load(x[:, inner]) @ load(y[inner])
                total = total if x.dtype == np.int8 else held(total)
            at = max(start - lag * depth, 0)
            result += total * left[:, at, None] * right[at]
        if bias is not None:
            result += wide(bias) * (right[0] if bias_scaled and len(right) else 1)
        return result.astype(dtype)

    return scaled_matmul


def dequantised(x, y, x_scale, y_scale, bias=None, dtype="float32"):
    product = (wide(x) * per_element(x_scale, x.shape)) @ (wide(y) * per_element(y_scale, y.shape))
    return (product if bias is None else product + wide(bias)).astype(dtype)


def without_subnormals(x):
    return wide(x) if x.dtype == np.int8 else np.where(np.abs(wide(x)) < 2.0**-6, np.float32(0), wide(x))


scaled_matmul = Entries("scaled_matmul", {"dtypes": ("float8_e4m3fn", "float8_e5m2", "int8")})
FLOAT8 = {"dtypes": ["float8_e4m3fn"]}
scaled_matmul.correct("by-blocks", scaling())
scaled_matmul.correct("14-bit-sums", scaling(cut_to_14_bits))
scaled_matmul.correct("dequantised-first", dequantised)
scaled_matmul.faulty("half-accumulator", scaling(lambda total: through(total, np.float16)), **FLOAT8)
scaled_matmul.faulty("scales-lag-a-block", scaling(lag=1), **FLOAT8)
scaled_matmul.faulty("even-blocks", scaling(block=lambda size, count: max(-(-size // count), 1)), **FLOAT8)
scaled_matmul.faulty(
    "tail-of-a-long-sum", scaling(used=lambda depth: depth - depth % 128 * (depth > 4096)), **FLOAT8
)
scaled_matmul.faulty("flushes-subnormals", scaling(load=without_subnormals), **FLOAT8)
scaled_matmul.faulty("saturates-at-240", scaling(load=lambda x: wide(x).clip(-240, 240)), **FLOAT8)
scaled_matmul.faulty("bias-is-scaled", scaling(bias_scaled=True))
scaled_matmul.faulty("lowest-integer", scaling(load=lambda x: wide(x).clip(-127, None)), dtypes=["int8"])
scaled_matmul.faulty(
    "half-scales",
    lambda x, y, x_scale, y_scale: dequantised(x, y, through(x_scale, np.float16), y_scale),
    **FLOAT8,
)
