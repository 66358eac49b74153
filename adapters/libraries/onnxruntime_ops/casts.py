"""Casts and linear quantization."""

from typing import Any

from opconform.adapters.libraries.onnxruntime_driver import element_type
from opconform.adapters.libraries.onnxruntime_ops import Apply, Operator
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES, FLOAT8, RANGES

_QUANTIZED = ("int8", "uint8", "int16", "uint16", *FLOAT8)


def _quantized_dtype(call: Call) -> str:
    return str(call.args["dtype"]) if call.op == "quantize" else call.x.dtype


def _linear(name: str, call: Call, **more: Any) -> Apply:
    """ONNX holds a zero point in the quantized dtype."""
    stored, axis, block = element_type(_quantized_dtype(call)), call.args["axis"], call.args["block_size"]
    zero_point = Apply("Cast", "zero_point", to=stored) if "zero_point" in call.inputs else ""
    axis = -1 if axis is None and block else axis
    return Apply(name, "x", "scale", zero_point, axis=axis, block_size=block, **more)


def _lacks(call: Call) -> str | None:
    quantized, zero_point = _quantized_dtype(call), call.inputs.get("zero_point")
    real = call.x.dtype if call.op == "quantize" else call.args["dtype"]
    if isinstance(call.args["block_size"], tuple):
        return "ONNX's blocks lie along one axis"
    if real not in (None, call.inputs["scale"].dtype) or call.inputs["scale"].dtype not in (
        "float16",
        "float32",
    ):
        return "the CPU kernels hold the scale and the real numbers both in float16 or both in float32"
    if zero_point and zero_point.values.any():
        least, most = RANGES[quantized] if quantized in RANGES and quantized != "int32" else (0, 0)
        if not least <= int(zero_point.values.min()) <= int(zero_point.values.max()) <= most:
            return f"ONNX's zero points for {quantized} lie between {least} and {most}"
    return None


ENTRIES = {
    "astype": Operator(
        "Cast",
        lambda call: Apply("Cast", "x", to=element_type(call.args["dtype"])),
        choices={"dtype": DTYPES + FLOAT8},
    ),
    "quantize": Operator(
        "QuantizeLinear",
        lambda call: _linear("QuantizeLinear", call, output_dtype=element_type(call.args["dtype"])),
        _lacks,
        choices={"dtype": _QUANTIZED},
        defaults=("quant_min", "quant_max"),
    ),
    "dequantize": Operator(
        "DequantizeLinear",
        lambda call: _linear("DequantizeLinear", call),
        _lacks,
        dtype=lambda call: call.inputs["scale"].dtype,
    ),
}
