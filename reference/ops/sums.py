"""Sums, means and running sums."""

import numpy as np

from opconform.reference.bounds.complexes import by_parts, mixed
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.integers import (
    INT_ACCUMULATOR,
    INT_MEAN,
    float_dtype,
    has_wrapped,
    nearest_integers,
    overflowed,
    running_dtype,
    total_dtype,
)
from opconform.reference.bounds.intervals import Enclosure, around
from opconform.reference.bounds.pieces import Stretches, by_columns, stretches
from opconform.reference.bounds.selection import only_at
from opconform.reference.bounds.summation import (
    DIVISION_ROUNDINGS,
    divided,
    mean_rows,
    running_sums,
    running_sums_from_end,
    sum_rows,
    without_nan,
)
from opconform.reference.model.call import Call, InvalidCall, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import DTYPES, FLOAT8, FLOATS, INEXACT, NUMPY, TYPES, Array, dtype_name
from opconform.reference.op import AXES, DTYPE, KEEPDIMS, Traits
from opconform.reference.rows import SCAN_AXIS, requested_dtype, row_op

MEAN_CAST = Switch(
    "mean_cast",
    "Does a mean into float16 or bfloat16 cast the input, or only the result?",
    "mean([2049, -2048], dtype=float16)",
    {"last": "0.5", "first": "0, since 2049 becomes 2048"},
)


def _sum(rows: Array, context: Context) -> Enclosure:
    if context.floating:
        return sum_rows(rows, context.arithmetic())
    return overflowed(rows.sum(-1, dtype=context.result.dtype), rows.sum(-1, dtype=np.float64), context)


def _sum_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    return Enclosure(np.broadcast_to(upstream[:, None], rows.shape))


def _nansum(rows: Array, context: Context) -> Enclosure:
    if context.floating:
        return sum_rows(rows, context.arithmetic(), skip_nan=True)
    # NaN is dropped before the cast, which could not express it.
    return _sum(context.cast(without_nan(rows), context.result.dtype), context)


def _nansum_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    return only_at(rows == rows, Enclosure(upstream[:, None]))


def _mean_dtype(call: Call, dialect: Dialect) -> str:
    if call.x.dtype in INEXACT or dialect[INT_MEAN] == "float":
        return float_dtype(call, dialect)
    return call.x.dtype


def _check_mean(call: Call, axes: tuple[int, ...], dialect: Dialect) -> None:
    """Only `dtype=` lets PyTorch take the mean of integers: a float destination does not."""
    requested = requested_dtype(call)
    from_integers = call.x.dtype not in INEXACT and (call.args["dtype"] is None or call.declaration.skips_nan)
    to_integers = requested is not None and requested not in INEXACT
    if not (from_integers or to_integers):
        return
    answer = dialect[INT_MEAN]
    if answer == "error":
        dtype = call.x.dtype if from_integers else requested
        raise InvalidCall("dtype", f"{call.op} needs floats, not {dtype}", INT_MEAN.name)
    if to_integers and (answer == "float" or requested != call.x.dtype):
        raise UndefinedCall(f"a mean cast to {requested} is left to each library")
    if call.x.dtype == "bool" and answer != "float" and requested not in FLOATS:
        raise UndefinedCall("a mean of bools that is itself a bool is left to each library")


def _mean_casts_first(call: Call, context: Context) -> bool:
    dtype = context.result.dtype
    lossless = NUMPY[call.x.dtype].itemsize == 1 or call.x.dtype == dtype
    return not TYPES[dtype].is_narrow or lossless or context.dialect[MEAN_CAST] == "first"


def _integer_mean(rows: Array, context: Context) -> Enclosure:
    dtype, length = context.result.dtype, rows.shape[1]
    if length == 0 and len(rows):
        raise UndefinedCall("the mean of no integers is undefined")
    total = rows.sum(-1, dtype=dtype)
    if context.dialect[INT_MEAN] == "round":
        mean = mean_rows(rows, length, context.arithmetic("float64"))
        if NUMPY[dtype].itemsize <= 4 and context.dialect[INT_ACCUMULATOR] == "result":
            # The exact total and the count are each rounded to float32, and divided there.
            growth = context.arithmetic("float32").growth(2 + DIVISION_ROUNDINGS)
            mean = around(mean.exact, np.abs(mean.exact) * growth)
        return nearest_integers(mean, dtype)
    if has_wrapped(total, rows.sum(-1, dtype=np.float64)).any():
        raise UndefinedCall(f"the mean of integers whose sum overflows {dtype} is left to each library")
    quotient, remainder = np.divmod(total.astype("uint64" if dtype == "uint64" else "int64"), length or 1)
    return Enclosure(quotient + ((total < 0) & (remainder != 0)))


def _mean(rows: Array, context: Context) -> Enclosure:
    if not context.floating:
        return _integer_mean(rows, context)
    return mean_rows(rows, rows.shape[1], context.arithmetic())


def _mean_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    share = divided(upstream[:, None], rows.shape[1], context.gradient_arithmetic())
    return share.map(lambda array: np.broadcast_to(array, rows.shape))


def _nanmean(rows: Array, context: Context) -> Enclosure:
    if dtype_name(rows) not in FLOATS:
        return _mean(rows, context)
    return mean_rows(rows, (rows == rows).sum(-1), context.arithmetic(), skip_nan=True)


def _nanmean_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    present = rows == rows
    count = present.sum(-1, keepdims=True)
    return only_at(present, divided(upstream[:, None], count, context.gradient_arithmetic()))


def _cumsum(rows: Array, context: Context) -> Enclosure:
    if context.floating:
        return running_sums(rows, context.arithmetic())
    return _integer_cumsum(rows, context)


@by_columns
def _integer_cumsum(rows: Array, context: Context) -> Stretches:
    dtype = context.result.dtype
    wrapped, estimate = np.zeros((len(rows), 1), dtype), np.zeros((len(rows), 1))
    for columns in stretches(*rows.shape):
        wrapped = rows[:, columns].cumsum(-1, dtype=dtype) + wrapped[:, -1:]
        estimate = rows[:, columns].cumsum(-1, dtype=np.float64) + estimate[:, -1:]
        yield columns, overflowed(wrapped, estimate, context)


def _cumsum_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    return running_sums_from_end(upstream, context.gradient_arithmetic())


_ARGS = (AXES, KEEPDIMS, DTYPE)

OPS = (
    row_op(
        "sum",
        "The sum over the given axes.",
        Traits("reduction", "add", DTYPES + FLOAT8),
        _sum,
        args=_ARGS,
        dtype=total_dtype,
        gradient=_sum_gradient,
        on_complex=by_parts(_sum),
    ),
    row_op(
        "nansum",
        "The sum over the given axes, with NaN counted as zero.",
        Traits("reduction", "add", skips_nan=True),
        _nansum,
        args=_ARGS,
        dtype=total_dtype,
        casts_first=lambda call, context: context.floating,
        gradient=_nansum_gradient,
        on_complex=by_parts(_nansum),
    ),
    row_op(
        "mean",
        "The mean over the given axes.",
        Traits("reduction", "add", DTYPES + FLOAT8),
        _mean,
        args=_ARGS,
        dtype=_mean_dtype,
        check=_check_mean,
        casts_first=_mean_casts_first,
        gradient=_mean_gradient,
        on_complex=by_parts(_mean, mixed),
    ),
    row_op(
        "nanmean",
        "The mean over the given axes of the elements that are not NaN.",
        Traits("reduction", "add", FLOATS, skips_nan=True),
        _nanmean,
        args=_ARGS,
        dtype=_mean_dtype,
        check=_check_mean,
        gradient=_nanmean_gradient,
        on_complex=by_parts(_nanmean, mixed),
    ),
    row_op(
        "cumsum",
        "The sum of each prefix along an axis.",
        Traits("scan", "add"),
        _cumsum,
        args=(SCAN_AXIS, DTYPE),
        dtype=running_dtype,
        gradient=_cumsum_gradient,
        on_complex=by_parts(_cumsum),
    ),
)
