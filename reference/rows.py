"""Declare an op that works row by row: the builders here handle axes, keepdims, casts and shapes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.float8 import saturated
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.pieces import ALL, Blockwise, Index
from opconform.reference.model.axes import checked_axes, from_rows, reduced_shape, span, to_rows
from opconform.reference.model.call import (
    Call,
    InvalidCall,
    MalformedCall,
    Shape,
    Tensor,
    TensorType,
    UndefinedCall,
)
from opconform.reference.model.dialects import DESTINATION_DTYPE, EMPTY_AXIS, Dialect, Switch
from opconform.reference.model.dtypes import COMPLEX, DTYPES, FLOAT8, FLOATS, ON_REQUEST, Array, convert
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import AXES, KEEPDIMS, Op, Traits

# The result's dtype when the call asks for none. It may raise InvalidCall, also for other reasons.
DtypeRule = Callable[[Call, Dialect], str]
# Rows of shape [count, length] to one value for each row (a reduction) or each element (other ops).
OnRows = Callable[[Array, Context], Enclosure | Mapping[str, Enclosure]]
# Rows, and the upstream gradient shaped as the result of `OnRows`, to a gradient for each element.
RowGradient = Callable[[Array, Array, Context], Enclosure]

SMALL = 512  # elements, up to which a call may be stacked with as many others

SCAN_AXIS = Arg("axis", "axis", None, meaning="The axis to run along. It is needed if x has several.")


def requested_dtype(call: Call) -> str | None:
    """The dtype that the call asks to compute in: `dtype=`, or else that of its destination."""
    if "dtype" not in call.args:
        return None
    dtype: str | None = call.args["dtype"] or (call.out.dtype if call.out else None)
    return dtype


def _checked_request(call: Call, dialect: Dialect) -> str | None:
    dtype = requested_dtype(call)
    if dtype and call.out and call.out.dtype not in (None, dtype) and dialect[DESTINATION_DTYPE] == "error":
        message = f"the destination is {call.out.dtype}, but dtype is {dtype}"
        raise InvalidCall("dtype", message, DESTINATION_DTYPE.name)
    return dtype


def _check_rare_dtypes(call: Call) -> None:
    """Float8 may be widened, and a complex number may change its precision. No other cast is defined."""
    dtype, requested = call.x.dtype, requested_dtype(call)
    if dtype in ON_REQUEST and dtype not in call.declaration.signature.dtypes:
        raise UndefinedCall(f"{call.op} of {dtype} is left to each library")
    if requested in (None, dtype):
        return
    if requested not in (COMPLEX if dtype in COMPLEX else FLOATS if dtype in FLOAT8 else DTYPES):
        raise UndefinedCall(f"{call.op} of {dtype} into {requested} is left to each library")


def _beyond_float8(context: Context) -> Context:
    """Float8 is computed in float32, which holds each of its values."""
    call, result = context.call, context.result
    x = Tensor(convert(call.x.values, "float32"), "float32", call.x.shape)
    if result.dtype not in FLOAT8:
        return replace(context, call=replace(call, inputs={"x": x}))
    args = {name: None if name == "dtype" else value for name, value in call.args.items()}
    wide = replace(call, inputs={"x": x}, args=args, out=None)
    return replace(context, call=wide, result=TensorType("float32", result.shape))


def _complete_scan_axis(args: dict[str, Any], dtype: str, shape: Shape) -> None:
    if args["axis"] is None:
        if len(shape) > 1:
            raise MalformedCall("axis is needed when x has more than one dimension")
        args["axis"] = 0


def as_tensor(rows: Enclosure, shape: Shape, axes: tuple[int, ...]) -> Enclosure:
    """What was found for each element of the rows that `to_rows` makes, back in the tensor's shape."""
    if not (isinstance(rows, Blockwise) and len(axes) == 1):
        return rows.map(lambda array: from_rows(array, shape, axes), lambda got: to_rows(got, axes))

    def parts() -> Iterator[tuple[Index, Enclosure]]:
        (axis,) = axes
        for (_, columns), part in rows.parts():
            index = (*[ALL] * axis, columns, *[ALL] * (len(shape) - axis - 1))
            yield index, as_tensor(part, (*shape[:axis], part.shape[1], *shape[axis + 1 :]), axes)

    return Blockwise(shape, parts)


def _as_reduced(rows: Enclosure, shape: Shape, axes: tuple[int, ...]) -> Enclosure:
    """What was found for each row, in the shape of the result."""
    if rows.exact.shape == shape:
        return rows
    return rows.map(lambda array: array.reshape(shape), lambda got: got.reshape(-1))


def row_op(
    name: str,
    summary: str,
    traits: Traits,
    on_rows: OnRows,
    *,
    args: tuple[Arg, ...] = (AXES, KEEPDIMS),
    dtype: DtypeRule | None = None,
    check: Callable[[Call, tuple[int, ...], Dialect], None] | None = None,
    casts_first: Callable[[Call, Context], bool] = lambda call, context: True,
    gradient: RowGradient | None = None,
    outputs: Mapping[str, str] = MappingProxyType({"values": T}),
    strict_destination: bool = False,
    empty_axis: Switch = EMPTY_AXIS,
    rows_apart: bool = True,
    logarithmic: bool = False,
    on_complex: OnRows | None = None,
) -> Op:
    """An op of one input: a reduction, or one that keeps the shape, as `traits.structure` says.

    `outputs` gives each output's usual dtype, and `dtype` that of the first where the call decides it.
    `check` raises InvalidCall for what else the op refuses, such as reducing nothing. Rows arrive in
    the requested dtype if there is one and `casts_first` holds, and else in the input's. Clear
    `rows_apart` if one row can change the interval of another, so that calls are never stacked.
    `on_complex` takes the place of `on_rows` for complex numbers, and adds their dtypes to those of `traits`.
    Rows of float8 arrive in float32.
    """
    reduces, first = traits.structure == "reduction", next(iter(outputs))
    placed = _as_reduced if reduces else as_tensor

    def axes_of(call: Call, dialect: Dialect) -> tuple[int, ...]:
        return checked_axes(call.args["axis"], call.x.ndim, dialect, empty_axis)

    def result(call: Call, dialect: Dialect) -> TensorType:
        axes = axes_of(call, dialect)
        _check_rare_dtypes(call)
        result_dtype = _checked_request(call, dialect) or (dtype(call, dialect) if dtype else outputs[first])
        if check:
            check(call, axes, dialect)
        shape = reduced_shape(call.x.shape, axes, call.args["keepdims"]) if reduces else call.x.shape
        return TensorType(call.x.dtype if result_dtype == T else result_dtype, shape)

    def rows_of(call: Call, axes: tuple[int, ...], context: Context) -> Array:
        rows = to_rows(call.x.values, axes)
        # NumPy's order of summation follows that in memory, which can move the end of a float64 interval.
        if rows.size <= SMALL or (context.result.dtype == "float64" and rows.size <= SMALL**2):
            rows = np.ascontiguousarray(rows)
        elif reduces and len(rows) > 256 and rows.shape[1] < 32:
            rows = np.asfortranarray(rows)  # NumPy is slow along a short innermost axis
        if (requested := requested_dtype(call)) and casts_first(call, context):
            return context.cast(rows, requested)
        return rows

    def evaluate(call: Call, context: Context) -> Mapping[str, Enclosure]:
        if call.x.dtype in FLOAT8:
            wide = _beyond_float8(context)
            given = dict(evaluate(wide.call, wide))
            if traits.algebra == "order":  # it chooses a value, and rounds none
                return given
            return given | {first: saturated(given[first], context.result.dtype, context.dialect)}
        axes, shape = axes_of(call, context.dialect), context.result.shape
        compute = on_complex if on_complex and call.x.dtype in COMPLEX else on_rows
        found = compute(rows_of(call, axes, context), context)
        if isinstance(found, Enclosure):
            return {first: placed(found, shape, axes)}
        return {name: placed(rows, shape, axes) for name, rows in found.items()}

    def differentiate(call: Call, context: Context) -> Mapping[str, Enclosure]:
        assert gradient and call.grad
        axes = axes_of(call, context.dialect)
        upstream = call.grad.values.reshape(-1) if reduces else to_rows(call.grad.values, axes)
        return {"x": as_tensor(gradient(rows_of(call, axes, context), upstream, context), call.x.shape, axes)}

    dims = "*rows *length@axis"
    made, keeps = ("*rows", "keepdims") if reduces else (dims, "")
    results = [Output(one, made, usual, keeps) for one, usual in outputs.items()]
    dtypes = traits.dtypes + COMPLEX * bool(on_complex)
    scans = traits.structure == "scan"
    return Op(
        name,
        summary,
        Signature((Input("x", dims),), tuple(results), args, dtypes, ("length",), scans),
        evaluate,
        differentiate if gradient else None,
        algebra=traits.algebra,
        skips_nan=traits.skips_nan,
        stray=traits.stray,
        infer=result,
        terms=lambda call: span(call.x.shape, axes_of(call, Dialect(call.dialect))),
        complete=_complete_scan_axis if scans else None,
        strict_destination=strict_destination,
        rows_apart=rows_apart,
        logarithmic=logarithmic,
    )
