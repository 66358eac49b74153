"""Integer results: their dtypes, their overflow, and their rounding from floats."""

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.model.call import Call, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import INEXACT, NUMPY, RANGES, SIGNED, UNSIGNED, Array

SIGNED_SUM = Switch(
    "signed_sum",
    "What is the dtype of a sum or product of signed integers?",
    "sum(int8 [100, 100])",
    {"int64": "int64 200", "same": "int8 -56"},
)
UNSIGNED_SUM = Switch(
    "unsigned_sum",
    "What is the dtype of a sum or product of unsigned integers?",
    "sum(uint8 [200, 100])",
    {"int64": "int64 300", "uint64": "uint64 300", "same": "uint8 44"},
)
INT_SCAN = Switch(
    "int_scan",
    "What is the dtype of a running sum or product of integers?",
    "cumsum(int32 [1, 2])",
    {"as_sum": "int64 [1, 3]", "same": "int32 [1, 3]"},
)
INT_OVERFLOW = Switch(
    "int_overflow",
    "What happens to an integer sum or product that does not fit its dtype?",
    "sum(int32 [2147483647, 1], dtype=int32)",
    {"wrap": "-2147483648", "saturate": "2147483647"},
)
INT_ACCUMULATOR = Switch(
    "int_accumulator",
    "May integer results of up to 32 bits pass through float32, to be rounded and saturated?",
    "sum(int32 [16777217, -16777216]), and amax(int32 [16777217])",
    {
        "exact": "1 and 16777217",
        "result": "1, and 16777216 too: only the result does",
        "float32": "0 too, and 16777216 too: the terms do as well",
    },
)
INT_MEAN = Switch(
    "int_mean",
    "What is the mean of integers?",
    "mean(int32 [1, 2])",
    {"error": "an error", "float": "1.5", "truncate": "1", "round": "2, rounded half to even"},
)
INT_PROMOTION = Switch(
    "int_promotion",
    "Where integers give a float result, which float?",
    "mean(int32 [1, 2]), where int_mean is float",
    {"float64": "float64 1.5", "by_width": "float32 1.5, and float64 only from 64-bit integers"},
)


def total_dtype(call: Call, dialect: Dialect) -> str:
    """The dtype of a sum or product."""
    dtype = call.x.dtype
    if dtype in INEXACT or dtype == "int64":
        return dtype
    answer = (
        dialect[SIGNED_SUM] if dtype in SIGNED else dialect[UNSIGNED_SUM] if dtype in UNSIGNED else "int64"
    )
    return dtype if answer == "same" else answer


def running_dtype(call: Call, dialect: Dialect) -> str:
    """The dtype of a running sum or product."""
    dtype = call.x.dtype
    keeps = dtype not in (*INEXACT, "int64", "bool") and dialect[INT_SCAN] == "same"
    return dtype if keeps else total_dtype(call, dialect)


def float_dtype(call: Call, dialect: Dialect) -> str:
    """The dtype of a result that is a float even for integers."""
    dtype = call.x.dtype
    if dtype in INEXACT:
        return dtype
    return "float32" if NUMPY[dtype].itemsize < 8 and dialect[INT_PROMOTION] == "by_width" else "float64"


def has_wrapped(wrapped: Array, estimate: Array) -> Array:
    """Where an integer result overflowed, told from an estimate of it in float64."""
    return np.abs(estimate - wrapped) > 2.0 ** (8 * wrapped.itemsize - 1)


def overflowed(wrapped: Array, estimate: Array, context: Context) -> Enclosure:
    """An integer result that was computed with wrapping, or its saturated form if the dialect has that."""
    dtype = context.result.dtype
    if dtype == "bool":
        return Enclosure(wrapped)
    beyond = has_wrapped(wrapped, estimate)
    if not beyond.any() or context.dialect[INT_OVERFLOW] == "wrap":
        return Enclosure(wrapped)
    least, most = np.array(RANGES[dtype], dtype)
    return Enclosure(np.where(beyond, np.where(estimate > 0, most, least), wrapped))


def nearest_integers(reals: Enclosure, dtype: str) -> Enclosure:
    """An interval of reals, rounded half to even and saturated."""
    if not np.isfinite(reals.exact).all() or (reals.also is not None and reals.also.any()):
        raise UndefinedCall(f"storing NaN, an infinity or an overflow as {dtype} is undefined")
    least, most = RANGES[dtype]

    def nearest(values: Array) -> Array:
        whole = np.rint(values if values.dtype == np.longdouble else values.astype(np.float64))
        # The largest 64-bit integers are not float64 numbers, so clipping to them would overflow.
        return np.where(
            whole >= float(most + 1), np.array(most, dtype), np.maximum(whole, least).astype(dtype)
        )

    return Enclosure(nearest(reals.exact), nearest(reals.low), nearest(reals.high))
