"""quantize and dequantize, with one scale for the tensor, for each place on an axis, or for each block."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, unconstrained
from opconform.reference.bounds.pieces import Index, blockwise
from opconform.reference.model.call import Call, InvalidCall, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import FLOAT8, FLOATS, INTS, Array, convert
from opconform.reference.model.quantization import QUANTIZED, Args, block_shape, scale_shape, whole_range
from opconform.reference.model.signature import Arg, Input, Output, Signature, Sizes, T
from opconform.reference.op import Op
from opconform.reference.ops.pointwise.casts import whole_numbers

QUANTIZE_DIVISION = Switch(
    "quantize_division",
    "May quantize multiply by the rounded reciprocal of the scale?",
    "quantize(4.5, scale=3)",
    {"reciprocal": "2, or 1 if the product falls short of the tie", "divide": "2"},
)

_RECIPROCAL = 4  # roundings: two for x * (1 / scale), and as many as a GPU's quick division has

# x, its scales and its zero points in one shape, each in float64, to what is expected there.
_OnElements = Callable[[Array, Array, Array, Context], Enclosure]


def _check_parameters(call: Call, quantized: str, real: str) -> None:
    scale, zero_point = call.inputs["scale"], call.inputs.get("zero_point")
    if quantized not in QUANTIZED or real not in FLOATS or scale.dtype not in FLOATS:
        raise UndefinedCall(
            f"{call.op} between {real} and {quantized} by a scale of {scale.dtype} has no meaning"
        )
    wanted = scale_shape(call.x.shape, call.args)
    if scale.shape not in (wanted, wanted or (1,)) or (zero_point and zero_point.shape != scale.shape):
        raise UndefinedCall(f"for this axis and block_size, scale and zero_point have shape {list(wanted)}")
    if zero_point and (zero_point.values.any() if quantized in FLOAT8 else zero_point.dtype not in INTS):
        raise UndefinedCall("a zero point is an integer, and zero for float8")


def _by_element(function: _OnElements, call: Call, context: Context) -> Mapping[str, Enclosure]:
    shape = call.x.shape
    blocks = block_shape(shape, call.args)
    counts = [-(-size // block) for size, block in zip(shape, blocks, strict=True)]

    def beside(name: str, index: Index) -> Array:
        if name not in call.inputs or not call.x.size:
            return np.zeros(())
        cuts = zip(shape, index, blocks, counts, strict=True)
        places = [
            np.arange(*cut.indices(size) if count > 1 else [1]) // block for size, cut, block, count in cuts
        ]
        return np.asarray(call.inputs[name].values.reshape(counts)[np.ix_(*places)], np.float64)

    def compute(index: Index) -> Enclosure:
        x = np.asarray(call.x.values[index], np.float64)
        return function(x, beside("scale", index), beside("zero_point", index), context)

    return {"values": blockwise(shape, compute)}


def _in(dtype: str, values: Any) -> Array:
    return convert(np.asarray(values), dtype).astype(np.float64)


def _ends(candidates: list[Array]) -> tuple[Array, Array]:
    low, high = (np.asarray(functools.reduce(outermost, candidates)) for outermost in (np.fmin, np.fmax))
    return low, high


def _limits(args: Args) -> tuple[float, float]:
    (least, most), low, high = whole_range(args["dtype"]), args["quant_min"], args["quant_max"]
    return least if low is None else low, most if high is None else high


def _quantize_result(call: Call, dialect: Dialect) -> TensorType:
    _check_parameters(call, call.args["dtype"], call.x.dtype)
    least, most = whole_range(call.args["dtype"])
    if not least <= _limits(call.args)[0] <= _limits(call.args)[1] <= most:
        raise UndefinedCall(f"quant_min and quant_max are no range of {call.args['dtype']}")
    return TensorType(call.args["dtype"], call.x.shape)


def _quantize(x: Array, scale: Array, zero_point: Array, context: Context) -> Enclosure:
    call, exact = context.call, np.asarray(x / scale)
    # ONNX divides in the scale's dtype, and PyTorch in float32.
    precisions = {call.inputs["scale"].dtype, "float64" if call.x.dtype == "float64" else "float32"}
    quotients = [exact, *[_in(one, _in(one, x) / _in(one, scale)) for one in precisions]]
    if context.dialect[QUANTIZE_DIVISION] == "reciprocal":
        inexact = np.abs(np.frexp(scale)[0]) != 0.5  # the reciprocal of a power of two is exact
        error = inexact * max([context.storage(one).growth(_RECIPROCAL) for one in precisions])
        quotients += [exact * (1 - error), exact * (1 + error)]
        # These lie further off where the reciprocal is subnormal or overflows.
        quotients += [_in(one, _in(one, x) * _in(one, 1 / _in(one, scale))) for one in precisions]
    (low, high), dtype = _ends(quotients), call.args["dtype"]
    if dtype in FLOAT8:
        exact, low, high = (np.asarray(np.clip(one, *_limits(call.args))) for one in (exact, low, high))
        return Enclosure(
            exact, convert(low, dtype).astype(np.float32), convert(high, dtype).astype(np.float32)
        )
    low, nearest, high = (np.rint(one) + zero_point for one in (low, exact, high))
    # Past 2^24, adding the zero point in float32 rounds.
    low, high = np.minimum(low, _in("float32", low)), np.maximum(high, _in("float32", high))
    low, nearest, high = (np.clip(one, *_limits(call.args)) for one in (low, nearest, high))
    return whole_numbers(low, nearest, high, exact == exact, dtype)


def _dequantize_result(call: Call, dialect: Dialect) -> TensorType:
    dtype = call.args["dtype"] or call.inputs["scale"].dtype
    _check_parameters(call, call.x.dtype, dtype)
    return TensorType(dtype, call.x.shape)


def _dequantize(x: Array, scale: Array, zero_point: Array, context: Context) -> Enclosure:
    steps, dtype = x - zero_point, context.result.dtype
    exact = np.asarray(steps * scale)
    # ONNX multiplies in the result's dtype, and PyTorch in the scale's or in float32.
    work = "float64" if dtype == "float64" else "float32"
    precisions = {dtype, context.call.inputs["scale"].dtype, work}
    products = [_in(one, _in(one, steps) * _in(one, scale)) for one in precisions]
    # It may convert x before it subtracts, which rounds only past 2^24.
    products.append(_in(work, _in(work, _in(work, x) - _in(work, zero_point)) * _in(work, scale)))
    low, high = _ends([exact, *[np.where(np.isfinite(one), one, exact) for one in products]])
    return unconstrained(Enclosure(exact, low, high), np.broadcast_to(np.isnan(scale), exact.shape))


def _sizes_of(group: str, sizes: Sizes) -> Shape:
    count = sum([group_of(name) == group for name in sizes])
    return tuple([sizes[f"{group}.{at}"] for at in range(count, 0, -1)])


def _fit(sizes: Sizes, args: Args) -> Sizes:
    """The scale's sizes follow from those of x."""
    try:
        wanted = scale_shape(_sizes_of("dims", sizes), args)
    except InvalidCall:
        return sizes
    named = {f"scales.{at}": size for at, size in enumerate(wanted[::-1], 1)}
    return {name: named.get(name, 1) if group_of(name) == "scales" else size for name, size in sizes.items()}


def _fit_axis(axis: int | None, shapes: Mapping[str, Shape], args: Args) -> int | None:
    ndim = len(shapes["x"])
    if not (ndim and shapes["scale"]):
        return None
    if axis is None:
        return None if args["block_size"] or math.prod(shapes["scale"]) == 1 else -1
    return axis if -ndim <= axis < ndim else -1


def _fit_block(block: Any, shapes: Mapping[str, Shape], args: Args) -> Any:
    ndim = len(shapes["x"])
    if not ndim or len(shapes["scale"]) != ndim:
        return 0
    return block[-ndim:] if isinstance(block, tuple) else block or (4 if ndim > 1 else 0)


def _signature(dtypes: tuple[str, ...], scales: tuple[str, ...], *args: Arg) -> Signature:
    inputs = (
        Input("x", "*dims"),
        Input("scale", "*scales", scales, values=(2.0**-7, 1), constant=True),
        Input("zero_point", "*scales", ("int32", "int64"), values=(0, 127), optional=True),
    )
    axis = (
        "The axis along which the scale varies. With None there is one scale, or blocks lie along the last."
    )
    block = "So many neighbours along the axis share a scale. A list gives a block's sides on the last axes."
    shared = (
        Arg("axis", "axis", None, (0, -1, 1), axis, fit=_fit_axis),
        Arg("block_size", "integers", 0, (32, 4, 128, (4, 8)), block, fit=_fit_block),
    )
    return Signature(inputs, (Output(dims="*dims"),), (*shared, *args), dtypes, fit=_fit)


OPS = (
    Op(
        "quantize",
        "x / scale, rounded half to even, plus zero_point, and saturated.",
        _signature(
            FLOATS,
            ("float32", T),
            Arg("dtype", "dtype", "int8", QUANTIZED, "The result's dtype."),
            Arg("quant_min", "integer", None, (0,), "The least result; by default the dtype's."),
            Arg("quant_max", "integer", None, (15,), "The greatest result; by default the dtype's."),
        ),
        functools.partial(_by_element, _quantize),
        algebra="quantizing",
        infer=_quantize_result,
        tile=sys.maxsize,  # the engine could not cut the scales along with x
    ),
    Op(
        "dequantize",
        "(x - zero_point) * scale.",
        _signature(
            QUANTIZED,
            ("float32",),
            Arg("dtype", "dtype", None, FLOATS, "The result's; by default the scale's."),
        ),
        functools.partial(_by_element, _dequantize),
        algebra="quantizing",
        infer=_dequantize_result,
        tile=sys.maxsize,
    ),
)
