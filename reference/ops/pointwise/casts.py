"""astype."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opconform.reference.bounds.accuracy import either
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.float8 import saturated
from opconform.reference.bounds.intervals import Enclosure, complex_of, signed_zeros
from opconform.reference.model.call import Call, InvalidCall, TensorType
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import (
    ALL_DTYPES,
    COMPLEX,
    FORMATS,
    INEXACT,
    INTS,
    NUMPY,
    RANGES,
    Array,
    convert,
    dtype_name,
)
from opconform.reference.model.signature import Arg, Input, Output, Signature
from opconform.reference.op import Op

COMPLEX_TO_REAL = Switch(
    "complex_to_real",
    "May a complex number be cast to a float or an integer?",
    "astype(1+2j, float32)",
    {"real_part": "1", "error": "an error"},
)


def _result(call: Call, dialect: Dialect) -> TensorType:
    dtype = call.args["dtype"]
    if call.x.dtype in COMPLEX and dtype not in (*COMPLEX, "bool") and dialect[COMPLEX_TO_REAL] == "error":
        raise InvalidCall("dtype", f"{dtype} cannot hold a complex number", COMPLEX_TO_REAL.name)
    return TensorType(dtype, call.x.shape)


def _held_exactly(values: Array) -> Array:
    """In one of NumPy's own floats."""
    if dtype_name(values) in RANGES:
        return values.astype(np.longdouble if values.itemsize == 8 else np.float64)
    return values.astype(np.float32) if values.itemsize < 4 else values


def whole_numbers(low: Array, exact: Array, high: Array, defined: Array, dtype: str) -> Enclosure:
    """From floats that are whole and in range where `defined` holds. Elsewhere any integer will do."""
    least, most = np.array(RANGES[dtype], dtype)
    low, exact, high = (np.where(defined, one, 0).astype(dtype) for one in (low, exact, high))
    return Enclosure(exact, np.where(defined, low, least), np.where(defined, high, most))


def _truncated(values: Array, dtype: str) -> Enclosure:
    whole, (least, most) = np.trunc(values.astype(np.float64)), RANGES[dtype]
    return whole_numbers(whole, whole, whole, (whole >= least) & (whole < float(most + 1)), dtype)


def _astype(call: Call, context: Context) -> Mapping[str, Enclosure]:
    values, dtype = call.x.values, call.args["dtype"]
    if dtype == "bool" or (dtype in INTS and call.x.dtype in RANGES):
        return {"values": Enclosure(convert(values, dtype))}
    if dtype in INTS:
        return {"values": _truncated(values.real, dtype)}
    exact = _held_exactly(values if dtype in COMPLEX else values.real)
    if dtype in COMPLEX and exact.dtype.kind != "c":
        exact = complex_of(exact, np.zeros((), exact.dtype))
    found = saturated(Enclosure(exact), dtype, context.dialect)
    if call.x.dtype == dtype and found.exact is not exact:  # a library may skip a cast that changes no dtype
        found = either(found, Enclosure(exact))
    return {"values": signed_zeros(found)}


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    return {"x": Enclosure(_held_exactly(call.grad.values))}


def _points(source: str, args: Mapping[str, Any]) -> Sequence[Any]:
    """The target's ties and limits. A float's neighbours, which probes add, are where rounding twice errs."""
    target = args["dtype"]
    if target not in INEXACT:
        least, most = RANGES[target]
        ends = [least, least - 1, most, most + 1, most // 2 + 1, 256, 257, 2**32]
        return [*ends, least - 0.5, most + 0.5, 0.5, -0.5, 1.5, 2.5, -1.75, *[1j] * (source in COMPLEX)]
    form = FORMATS[target]
    if source in RANGES:
        top = 8 * NUMPY[source].itemsize - 2
        powers = [bits for bits in (form.precision, 30, top) if form.precision <= bits <= top]
        ties = [2**bits + odd * 2 ** (bits - form.precision) for bits in powers for odd in (1, 3)]
        near = [sign * (tie + off) for tie in ties for off in (0, 1, -1) for sign in (1, -1)]
        return [*near, 464, 465, 61439, 61440, 65519, 65520]
    tiny = form.smallest_subnormal
    overflow = form.largest + math.ldexp(form.unit, math.frexp(form.largest)[1] - 1)
    ties = [1 + form.unit, 1 + 3 * form.unit, 2 - form.unit, tiny / 2, 1.5 * tiny, overflow]
    return [*ties, form.largest, form.smallest_normal, form.smallest_normal - tiny / 2, tiny]


_TARGETS = ("float16", *[one for one in ALL_DTYPES if one != "float16"])

OPS = (
    Op(
        "astype",
        "x in another dtype. A float is rounded once, or cut toward zero for an integer. Integers wrap.",
        Signature(
            (Input("x", "*dims"),),
            (Output(dims="*dims"),),
            (Arg("dtype", "dtype", examples=_TARGETS, meaning="The result's dtype."),),
            ALL_DTYPES,
        ),
        _astype,
        _gradient,
        algebra="cast",
        infer=_result,
        points=_points,
    ),
)
