"""What the corpus is built from: a way to declare entries, and faults that any row kernel can have."""

from dataclasses import dataclass, field

import numpy as np

import opconform

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32")
MATRICES = {"dtypes": FLOATS, "ndim": 2}
ROWS = {**MATRICES, "fixed": {"axis": -1}}
INTEGER_ROWS = {**ROWS, "dtypes": ("int8", "int32", "int64")}


@dataclass(frozen=True)
class Entries:
    """Declares the implementations of one op, by default for one scope."""

    op: str
    scope: dict = field(default_factory=lambda: ROWS)

    def correct(self, method, function, **scope):
        self._declare(f"correct-{self.op}-{method}", function, scope)

    def faulty(self, fault, function, **scope):
        self._declare(f"faulty-{self.op}-{fault}", function, scope)

    def _declare(self, name, function, scope):
        opconform.implements(self.op, backend=name, **{**self.scope, **scope})(function)


# Predicates for `supports`.


def up_to(limit):
    return lambda call: call.x.shape[-1] <= limit


def multiple_of(block):
    return lambda call: call.x.shape[-1] % block == 0


def power_of_two(call):
    return call.x.shape[-1].bit_count() == 1


# A row kernel loads, computes in float32, and stores.


def wide(x):
    return x.astype(np.float32)


def through(values, dtype):
    """The values after a trip through a narrower dtype."""
    return values.astype(dtype).astype(values.dtype)


def nearest(result, dtype):
    return result.astype(dtype)


def truncated(result, dtype):
    stored = result.astype(dtype)
    return np.where(np.abs(wide(stored)) > np.abs(result), np.nextafter(stored, np.zeros((), dtype)), stored)


def ties_away(result, dtype):
    return (result * np.float32(1 + 2.0**-22)).astype(dtype) if dtype.itemsize == 2 else result


def saturated(result, dtype):
    return (np.clip(result, -65504, 65504) if dtype == np.float16 else result).astype(dtype)


def flushed(x):
    return np.where(np.abs(wide(x)) < np.finfo(np.float32).smallest_normal, np.float32(0), wide(x))


def kernel(body, load=wide, store=nearest):
    return lambda x: store(body(load(x)), x.dtype)


def blocks(x, size, padding=0):
    """[rows, blocks, size], with at least one block."""
    count = max(-(-x.shape[1] // size), 1)
    padded = np.full((len(x), count * size), padding, x.dtype)
    padded[:, : x.shape[1]] = x
    return padded.reshape(len(x), count, size)


# Loads that miss some positions. A missed element reads as the op's neutral value.


def missing(positions, neutral=0):
    def load(x):
        values = wide(x)
        values[:, positions(x.shape[1])] = neutral
        return values

    return load


def tail(block):
    """What is left after the whole blocks, if there are any."""
    return lambda length: slice(length // block * block if length > block else length, None)


def block_ends(block):
    return lambda length: slice(block - 1, length - 1, block)


def beyond(limit):
    return lambda length: slice(limit, None)


def split_remainder(parts, least):
    """What is left when a row of at least `least` elements is cut into equal parts."""
    return lambda length: slice(length // parts * parts if length >= least else length, None)


# Loads that compute addresses wrongly. They stay inside the allocation, as most such faults do.


def addressed(x, row_step, step, length=None, start=0):
    buffer = x.base
    first = (x.ctypes.data - buffer.ctypes.data) // x.itemsize + start
    places = first + np.arange(len(x))[:, None] * row_step + np.arange(length or x.shape[1]) * step
    return wide(buffer.take(places, mode="clip")) if x.size else wide(x)


def steps(x):
    return [stride // x.itemsize for stride in x.strides]


def as_if_contiguous(x):
    return addressed(x, x.shape[1], 1)


def unit_inner_stride(x):
    return addressed(x, steps(x)[0], 1)


def packed_rows(x):
    return as_if_contiguous(x) if steps(x)[1] == 1 else wide(x)


def aligned_down(x):
    return addressed(x, *steps(x), start=-(x.ctypes.data % 16 // x.itemsize))


def unmasked(block):
    return lambda x: addressed(x, *steps(x), length=-(-x.shape[1] // block) * block)


# Faults around a whole kernel.


def grid_limit(function, rows):
    def limited(x):
        result = function(x)
        result[rows:] = 0
        return result

    return limited


def row_tile(function, rows):
    return lambda x: grid_limit(function, len(x) // rows * rows if len(x) > rows else rows)(x)


def cached_by_address(function):
    """Remembers the last call's result under its address and shape. It holds on to that input."""
    last = {}

    def cached(x):
        key = (x.ctypes.data, x.shape)
        if last.get("key") != key:
            last.update(key=key, result=function(x), input=x)
        return last["result"]

    return cached
