"""Declare an op that works row by row: the builders here handle axes, keepdims, casts and shapes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from opconform.reference.blocks import BLOCK, Blockwise, Index, block_indices
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.model.axes import checked_axes, from_rows, reduced_shape, span, to_rows
from opconform.reference.model.call import Call, InvalidCall, MalformedCall, Shape, TensorType
from opconform.reference.model.dialects import DESTINATION_DTYPE, EMPTY_AXIS, Dialect, Switch
from opconform.reference.model.dtypes import Array
from opconform.reference.model.signature import Arg, Input, Output, Signature
from opconform.reference.op import AXES, KEEPDIMS, Op, Traits

# The result's dtype when the call asks for none. It may raise InvalidCall, also for other reasons.
DtypeRule = Callable[[Call, Dialect], str]
# An op that keeps the shape may answer for long rows a range of columns at a time.
Stretches = Iterable[tuple[slice, Enclosure]]
# Rows of shape [count, length] to one value for each row (a reduction) or each element (other ops).
OnRows = Callable[[Array, Context], Enclosure | Mapping[str, Enclosure] | Stretches]
# Rows, and the upstream gradient shaped as the result of `OnRows`, to a gradient for each element.
RowGradient = Callable[[Array, Array, Context], Enclosure | Stretches]

SCAN_AXIS = Arg("axis", "axis", None, meaning="The axis to run along. It is needed if x has several.")


def same_dtype(call: Call, dialect: Dialect) -> str:
    return call.x.dtype


def requested_dtype(call: Call) -> str | None:
    """The dtype that the call asks to compute in: `dtype=`, or else that of its destination."""
    if "dtype" not in call.args:
        return None
    dtype: str | None = call.args["dtype"] or (call.out.dtype if call.out else None)
    return dtype


def _result_dtype(call: Call, dialect: Dialect, rule: DtypeRule) -> str:
    dtype = requested_dtype(call)
    if dtype and call.out and call.out.dtype not in (None, dtype) and dialect[DESTINATION_DTYPE] == "error":
        message = f"the destination is {call.out.dtype}, but dtype is {dtype}"
        raise InvalidCall("dtype", message, DESTINATION_DTYPE.name)
    return dtype or rule(call, dialect)


def _complete_scan_axis(args: dict[str, Any], dtype: str, shape: Shape) -> None:
    if args["axis"] is None:
        if len(shape) > 1:
            raise MalformedCall("axis is needed when x has more than one dimension")
        args["axis"] = 0


def row_blocks(shape: Shape, axes: tuple[int, ...]) -> Iterator[Index]:
    """Cut a tensor into blocks of whole rows."""
    length = max(span(shape, axes), 1)
    # Several long rows at once use the whole of each cache line, where the rows are columns in memory.
    count = max(BLOCK // length, min(16, 16 * BLOCK // length), 1)
    return block_indices(reduced_shape(shape, axes, True), count)


def _as_tensor(rows: Enclosure, shape: Shape, axes: tuple[int, ...], keepdims: bool | None) -> Enclosure:
    """What was found for the rows of a tensor of `shape`. `keepdims` is None unless they were reduced."""
    if keepdims is None:
        return rows.map(lambda array: from_rows(array, shape, axes), lambda got: to_rows(got, axes))
    reduced = reduced_shape(shape, axes, keepdims)
    if rows.exact.shape == reduced:
        return rows
    return rows.map(lambda array: array.reshape(reduced), lambda got: got.reshape(-1))


def _over_rows(
    x: Array,
    axes: tuple[int, ...],
    keepdims: bool | None,
    names: tuple[str, ...],
    compute: Callable[[Any], Enclosure | Mapping[str, Enclosure] | Stretches],
) -> Mapping[str, Enclosure | Blockwise]:
    """Each output of `compute`, which takes an index into `x`: at once if `x` is small, else in blocks."""
    if x.size <= BLOCK:
        found = compute(...)
        if isinstance(found, Enclosure):
            return {names[0]: _as_tensor(found, x.shape, axes, keepdims)}
        named = found if isinstance(found, Mapping) else {names[0]: next(iter(found))[1]}
        return {name: _as_tensor(rows, x.shape, axes, keepdims) for name, rows in named.items()}

    def blockwise(name: str) -> Blockwise:
        def parts() -> Iterator[tuple[Index, Enclosure]]:
            for index in row_blocks(x.shape, axes):
                found = compute(index)
                if isinstance(found, Enclosure | Mapping):
                    rows = found if isinstance(found, Enclosure) else found[name]
                    place = [
                        part for axis, part in enumerate(index) if keepdims is not False or axis not in axes
                    ]
                    yield tuple(place), _as_tensor(rows, x[index].shape, axes, keepdims)
                    continue
                for columns, rows in found:
                    stretch = (*index[: axes[0]], columns, *index[axes[0] + 1 :])
                    yield stretch, _as_tensor(rows, x[stretch].shape, axes, None)

        return Blockwise(x.shape if keepdims is None else reduced_shape(x.shape, axes, keepdims), parts)

    return {name: blockwise(name) for name in names}


def row_op(
    name: str,
    summary: str,
    traits: Traits,
    on_rows: OnRows,
    *,
    args: tuple[Arg, ...] = (AXES, KEEPDIMS),
    dtype: DtypeRule = same_dtype,
    check: Callable[[Call, tuple[int, ...], Dialect], None] | None = None,
    casts_first: Callable[[Call, Context], bool] = lambda call, context: True,
    gradient: RowGradient | None = None,
    outputs: tuple[str, ...] = ("values",),
    strict_destination: bool = False,
    empty_axis: Switch = EMPTY_AXIS,
    rows_apart: bool = True,
    logarithmic: bool = False,
) -> Op:
    """An op of one input: a reduction, or one that keeps the shape, as `traits.structure` says.

    `check` raises InvalidCall for what else the op refuses, such as reducing nothing. Rows arrive in
    the requested dtype if there is one and `casts_first` holds, and else in the input's. Clear
    `rows_apart` if one row can change the interval of another, so that calls are never stacked.
    """
    reduces = traits.structure == "reduction"

    def axes_of(call: Call, dialect: Dialect) -> tuple[int, ...]:
        return checked_axes(call.args["axis"], call.x.ndim, dialect, empty_axis)

    def result(call: Call, dialect: Dialect) -> TensorType:
        axes = axes_of(call, dialect)
        result_dtype = _result_dtype(call, dialect, dtype)
        if check:
            check(call, axes, dialect)
        shape = reduced_shape(call.x.shape, axes, call.args["keepdims"]) if reduces else call.x.shape
        return TensorType(result_dtype, shape)

    def rows_of(call: Call, index: Any, axes: tuple[int, ...], context: Context) -> Array:
        rows = to_rows(call.x.values[index], axes)
        if reduces and len(rows) > 256 and rows.shape[1] < 32:
            rows = np.asfortranarray(rows)  # NumPy is slow along a short innermost axis
        if (requested := requested_dtype(call)) and casts_first(call, context):
            return context.cast(rows, requested)
        return rows

    def evaluate(call: Call, context: Context) -> Mapping[str, Enclosure | Blockwise]:
        axes = axes_of(call, context.dialect)
        keepdims = bool(call.args["keepdims"]) if reduces else None
        return _over_rows(
            call.x.values,
            axes,
            keepdims,
            outputs,
            lambda index: on_rows(rows_of(call, index, axes, context), context),
        )

    def differentiate(call: Call, context: Context) -> Mapping[str, Enclosure | Blockwise]:
        assert gradient and call.grad
        axes = axes_of(call, context.dialect)
        upstream = call.grad.values.reshape(reduced_shape(call.x.shape, axes if reduces else (), True))

        def compute(index: Any) -> Enclosure | Stretches:
            above = upstream[index].reshape(-1) if reduces else to_rows(upstream[index], axes)
            return gradient(rows_of(call, index, axes, context), above, context)

        return _over_rows(call.x.values, axes, None, ("x",), compute)

    dims = "*rows *length@axis"
    results = [Output(one, "*rows", keeps="keepdims") if reduces else Output(one, dims) for one in outputs]
    scans = traits.structure == "scan"
    return Op(
        name,
        summary,
        Signature((Input("x", dims),), tuple(results), args, traits.dtypes, ("length",), scans),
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
