"""Faults in where a kernel reads and writes: views, axes of size 1, wide offsets, and results in place."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from corpus.parts import FLOATS, HALVES, MATRICES, ROWS, Entries, wide


def softmax(x):
    shifted = np.exp(wide(x) - wide(x).max(-1, keepdims=True, initial=-np.inf))
    return (shifted / shifted.sum(-1, keepdims=True)).astype(x.dtype)


def rows_at(x, step):
    """The rows of a tensor whose last axis is packed, if they lay `step` bytes apart."""
    count = x.size // x.shape[-1]
    return as_strided(x, (count, x.shape[-1]), (step, x.itemsize))


def trusts_the_last_row_stride(x):
    """An axis of size 1 may have any stride, even in a contiguous tensor."""
    if not x.size or not x.flags.c_contiguous:
        return softmax(x)
    return softmax(rows_at(x, min(x.strides[-2], x.strides[0]))).reshape(x.shape)


def takes_slices_as_packed(x):
    """It copies only if the last axis is strided, and else flattens the others by the last one's stride."""
    if not x.size or x.strides[-1] != x.itemsize or x.shape[1] == 1 or 0 in x.strides:
        return softmax(x)
    return softmax(rows_at(x, x.strides[1])).reshape(x.shape)


def offsets_in(dtype):
    def kernel(x):
        starts = np.arange(len(x)) * (x.strides[0] // x.itemsize)
        return softmax(np.where((starts.astype(dtype) == starts)[:, None], x, x[:1]))

    return kernel


def rows_up_to(limit):
    def kernel(x):
        y = np.zeros(x.shape, x.dtype)
        y[:limit] = softmax(x[:limit])
        return y

    return kernel


def small_area(x):
    """Its scratch space holds 2^23 elements, and only wide rows use it."""
    return rows_up_to(2**23 // x.shape[1] if x.shape[1] > 2048 else len(x))(x)


def clears_its_destination(x, out):
    out[...] = 0
    out += softmax(x)


def writes_its_destination(x, out):
    out[...] = softmax(x)


each = Entries("softmax", {**ROWS, "dtypes": ["float32"]})
each.faulty("stride-of-a-unit-axis", trusts_the_last_row_stride, ndim=3)
each.faulty("slices-as-packed", takes_slices_as_packed, ndim=3, layouts=["contiguous", "sliced"])
each.faulty("int32-offsets", offsets_in(np.int32))
each.faulty("uint32-offsets", offsets_in(np.uint32))
each.faulty("rows-up-to-2-23", rows_up_to(2**23))
each.faulty("two-large-dimensions", small_area)
each.faulty("clears-its-destination", clears_its_destination)
each.correct("into-its-destination", writes_its_destination, dtypes=FLOATS[1:])


def reads_its_weight_as_half(x, weight, eps):
    inverse = 1 / np.sqrt(np.square(x, dtype=np.float64).mean(-1, keepdims=True) + eps)
    return (x.astype(np.float64) * inverse * wide(weight.view(x.dtype)[: len(weight)])).astype(x.dtype)


Entries("rms_norm", {**MATRICES, "dtypes": HALVES, "layouts": ["contiguous"], "edges": False}).faulty(
    "weight-read-as-half", reads_its_weight_as_half
)
