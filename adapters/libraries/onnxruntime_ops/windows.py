"""Convolution, pooling, resampling and padding."""

from typing import Any

import numpy as np

from opconform.adapters.libraries.onnxruntime_ops import Apply, Operator, constant
from opconform.reference import Call
from opconform.reference.model.axes import margins
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.windows import per_axis

_ATTRIBUTES = {
    "kernel": "kernel_shape",
    "stride": "strides",
    "dilation": "dilations",
    "output_padding": "output_padding",
}


def _sliding(name: str, call: Call, **more: Any) -> Apply:
    lists = {attribute: per_axis(call, arg) for arg, attribute in _ATTRIBUTES.items() if arg in call.args}
    return Apply(name, *call.inputs, pads=per_axis(call, "padding") * 2, **lists, **more)


def _convolution(name: str) -> Operator:
    return Operator(name, lambda call: _sliding(name, call, group=call.args["groups"]))


def _average(call: Call) -> Apply:
    flags = {name: int(call.args[name]) for name in ("ceil_mode", "count_include_pad")}
    return _sliding("AveragePool", call, **flags)


def _filter(call: Call) -> dict[str, Any]:
    mode, antialias = call.args["mode"], call.args["antialias"]
    if mode == "nearest":
        return {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if mode == "nearest-exact":
        return {"mode": "nearest", "nearest_mode": "round_prefer_ceil"}
    return {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if call.args["align_corners"] else "half_pixel",
        "cubic_coeff_a": -0.5 if antialias else -0.75,
        "antialias": int(antialias),
        "exclude_outside": int(antialias),
    }


def _by_factor(call: Call) -> bool:
    return call.args["size"] is None and not call.args["recompute_scale_factor"]


def _resize(call: Call) -> Apply:
    if _by_factor(call):
        return Apply(
            "Resize", "x", "", constant((1, 1, *per_axis(call, "scale_factor")), "float32"), **_filter(call)
        )
    axes = tuple(range(2, call.x.ndim))
    sizes = call.result.shape[2:] if call.result else per_axis(call, "size")
    return Apply("Resize", "x", "", "", constant(sizes), axes=axes, **_filter(call))


def _resize_lacks(call: Call) -> str | None:
    if call.args["mode"] in ("area", "lanczos"):
        return f"Resize has no mode {call.args['mode']}"
    if not call.result and call.args["size"] is None and not _by_factor(call):
        return "Resize takes sizes or scales, and does not recompute one from the other"
    if call.result and _by_factor(call):
        sizes = np.multiply(per_axis(call, "scale_factor"), call.x.shape[2:], dtype=np.float32)
        if tuple(np.floor(sizes)) != call.result.shape[2:]:
            return "Resize takes its scales in float32, in which this one gives another size"
    return None


def _pad(call: Call) -> Apply:
    before, after = zip(*margins(call.args["pad"], call.x.ndim), strict=True)
    mode = {"replicate": "edge", "circular": "wrap"}.get(call.args["mode"], call.args["mode"])
    return Apply("Pad", "x", constant(before + after), constant(call.args["value"], call.x.dtype), mode=mode)


ENTRIES = {
    "conv": _convolution("Conv"),
    "conv_transpose": _convolution("ConvTranspose"),
    # Opset 22 says that ceil_mode adds no window which starts past the input.
    "max_pool": Operator(
        "MaxPool", lambda call: _sliding("MaxPool", call, ceil_mode=int(call.args["ceil_mode"])), opset=22
    ),
    "avg_pool": Operator("AveragePool", _average, opset=22, defaults=("divisor_override",)),
    "adaptive_avg_pool": Operator("GlobalAveragePool", fixed={"output_size": 1}),
    "interpolate": Operator("Resize", _resize, _resize_lacks, takes=FLOATS),
    "pad": Operator("Pad", _pad),
}
