"""Convolution, pooling, resampling and padding."""

from typing import Any

from opconform.adapters.libraries.paddle_ops import F, Function
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOATS

_SLIDING = "x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups"
_POOLING = "x, kernel, stride, padding, ceil_mode=ceil_mode"


def _ranked(name: str, arguments: str, kernel: str, **more: Any) -> Function:
    """Paddle has a function for each count of spatial axes."""
    return Function(
        lambda call: f"{F}.{name.format(call.x.ndim - 2)}({arguments})",
        kernels=[kernel],
        reads_shapes=True,
        **more,
    )


def _avg_pool(call: Call) -> str:
    divisor = ", divisor_override=divisor_override" * (call.x.ndim > 3)
    return f"{F}.avg_pool{call.x.ndim - 2}d({_POOLING}, exclusive=not count_include_pad{divisor})"


def _avg_pool_lacks(call: Call) -> str | None:
    lacking = call.x.ndim == 3 and call.args["divisor_override"] is not None
    return "avg_pool1d takes no divisor_override" if lacking else None


def _interpolate(call: Call) -> str:
    size = f"[size] * {call.x.ndim - 2}" if isinstance(call.args["size"], int) else "size"
    options = "recompute_scale_factor=recompute_scale_factor or None, antialias=antialias"
    return f"{F}.interpolate(x, {size}, scale_factor, mode, align_corners, {options})"


def _interpolate_lacks(call: Call) -> str | None:
    if call.args["mode"] in ("nearest-exact", "lanczos"):
        return f"interpolate has no mode {call.args['mode']}"
    if call.args["mode"] == "area" and call.args["size"] is None:
        return "the mode area needs a size"
    return (
        "the mode nearest takes 4-D and 5-D inputs"
        if (call.args["mode"], call.x.ndim) == ("nearest", 3)
        else None
    )


def _pad(call: Call) -> str:
    pad = "list(pad)" if isinstance(call.args["pad"], tuple) else f"[pad] * {2 * call.x.ndim - 4}"
    return f"{F}.pad(x, {pad}, mode, value, pad_from_left_axis=False)"


def _pad_lacks(call: Call) -> str | None:
    pad, mode, ndim = call.args["pad"], call.args["mode"], call.x.ndim
    spatial = not isinstance(pad, tuple) or len(pad) == 2 * ndim - 4
    if (spatial or mode != "constant") and not (spatial and 3 <= ndim <= 5):
        return "pad3d, which has the modes, pads each spatial axis of a 3-D, 4-D or 5-D input"
    return None


ENTRIES = {
    "conv": _ranked("conv{}d", _SLIDING, "conv2d"),
    "conv_transpose": _ranked(
        "conv{}d_transpose", f"{_SLIDING}, output_padding=output_padding", "conv2d_transpose"
    ),
    "max_pool": _ranked("max_pool{}d", _POOLING, "pool2d", defaults=("dilation",)),
    "avg_pool": Function(_avg_pool, _avg_pool_lacks, kernels=["pool2d"], reads_shapes=True),
    "adaptive_avg_pool": _ranked("adaptive_avg_pool{}d", "x, output_size", "pool2d"),
    "interpolate": Function(
        _interpolate, _interpolate_lacks, kernels=["bilinear_interp"], takes=FLOATS, reads_shapes=True
    ),
    "pad": Function(_pad, _pad_lacks),
}
