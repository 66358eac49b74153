"""Attention, rotary embedding, and the product of scaled bytes."""

from opconform.adapters.libraries.onnxruntime_ops import Apply, Operator, constant, one_dtype
from opconform.reference import Call

_SCALED = "com.microsoft.MatMulIntegerToFloat"


def _attention(call: Call) -> Apply:
    scale = None if call.args["scale"] is None else float(call.args["scale"])
    return Apply("Attention", "q", "k", "v", "mask", is_causal=int(call.args["causal"]), scale=scale)


def _attention_lacks(call: Call) -> str | None:
    if call.result and any(0 in call.shapes[name][1:] for name in ("q", "k", "v")):
        return "Attention checks that its heads, lengths and widths are not zero"
    if call.args["scale"] is not None and call.args["scale"] <= 0:
        return "Attention checks that its scale is positive"
    if "mask" in call.inputs and call.shapes["mask"][-1:] < call.shapes["k"][2:3]:
        return "ONNX pads a mask that has too few keys, and does not broadcast it"
    return None


def _rope_lacks(call: Call) -> str | None:
    if any(call.shapes[name][:-2] != call.x.shape[:1] for name in ("cos", "sin")):
        return "without position_ids, RotaryEmbedding needs a table for each sequence"
    return one_dtype(call)


def _scaled_matmul(call: Call) -> Apply:
    scales = [Apply("Reshape", name, constant((-1,))) for name in ("x_scale", "y_scale")]
    return Apply(_SCALED, "x", "y", *scales, "", "", "bias")


def _scaled_lacks(call: Call) -> str | None:
    x_scale, y_scale = call.shapes["x_scale"], call.shapes["y_scale"]
    if x_scale != (1, 1) or y_scale not in ((1, 1), (1, *call.shapes["y"][-1:])):
        return "MatMulIntegerToFloat scales x by tensor, and y by tensor or by column"
    if "bias" in call.inputs and call.inputs["bias"].dtype != "float32":
        return "MatMulIntegerToFloat has one type for its scales, its bias and its result"
    return None


ENTRIES = {
    "attention": Operator("Attention", _attention, _attention_lacks, opset=23),
    "rope": Operator(
        "RotaryEmbedding",
        lambda call: Apply("RotaryEmbedding", "x", "cos", "sin", interleaved=int(call.args["interleaved"])),
        _rope_lacks,
        opset=23,
    ),
    "scaled_matmul": Operator(_SCALED, _scaled_matmul, _scaled_lacks, fixed={"dtype": "float32"}),
}
