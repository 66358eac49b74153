"""Casts, and the kernels of the quantized_decomposed ops."""

from typing import Any

from opconform.adapters.libraries.executorch_ops.programs import DTYPES, Entry, Program, kernel, temporary
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import COMPLEX, FLOATS, RANGES

_QUANTIZED = ("int8", "uint8", "int16", "uint16", "int32")
_REAL = ("float16", "float32", "float64")  # the kernels have no branch for bfloat16


def _parameters(call: Call) -> Program:
    """The kernels by channel take float64 scales and int64 zero points, which hold any others exactly."""
    shape = call.shapes["scale"]
    program = temporary("scales", "float64", shape) + temporary("zero points", "int64", shape)
    program += kernel("_to_copy.out", "scale", False, None, outs=("scales",))
    if "zero_point" in call.inputs:
        return program + kernel("_to_copy.out", "zero_point", False, None, outs=("zero points",))
    return program + kernel("zeros.out", shape, outs=("zero points",))


def _quantizing(call: Call, out: Shape) -> Program:
    assert call.result
    args, into = call.args, call.x.dtype in FLOATS
    dtype = call.result.dtype if into else call.x.dtype
    given = (args.get("quant_min"), args.get("quant_max"))
    limits = [usual if one is None else one for one, usual in zip(given, RANGES[dtype], strict=True)]
    rest = (*limits, dtype, *[call.result.dtype] * (not into))
    name = f"quantized_decomposed::{call.op}_per"
    if args["axis"] is not None:
        axis = args["axis"] % call.x.ndim
        return _parameters(call) + kernel(f"{name}_channel.out", "x", "scales", "zero points", axis, *rest)
    zero_point = call.inputs["zero_point"].values.item() if "zero_point" in call.inputs else 0
    return kernel(f"{name}_tensor.out", "x", float(call.inputs["scale"].values.item()), zero_point, *rest)


def _astype_lacks(call: Call) -> str | None:
    dtypes = {call.x.dtype, call.args["dtype"]}
    if not dtypes.isdisjoint(COMPLEX) and not dtypes <= {*COMPLEX, *_REAL}:
        return "it casts complex numbers only to and from float16, float32 and float64"
    return None


_LIMITS: dict[str, Any] = {"fixed": {"block_size": 0}, "errors": False}

ENTRIES = {
    "astype": Entry(
        lambda call, out: kernel("dim_order_ops::_to_dim_order_copy.out", "x", False, None),
        _astype_lacks,
        "first",
        dtypes=(*DTYPES, *COMPLEX),
    ),
}
QUANTIZING = {
    "quantize": Entry(_quantizing, dtypes=_REAL, choices={"dtype": _QUANTIZED}, **_LIMITS),
    "dequantize": Entry(_quantizing, dtypes=_QUANTIZED, choices={"dtype": (None, *_REAL)}, **_LIMITS),
}
