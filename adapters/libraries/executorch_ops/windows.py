"""Convolution, pooling, upsampling and padding."""

from typing import Any

from opconform.adapters.libraries.executorch_ops.programs import (
    DTYPES,
    REALS,
    Entry,
    Program,
    kernel,
    optional,
    temporary,
    view,
)
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.windows import per_axis

_PADDINGS = {"reflect": "reflection", "replicate": "replication"}


def _convolution(call: Call, out: Shape) -> Program:
    transposed = "output_padding" in call.args
    extra = per_axis(call, "output_padding") if transposed else (0,) * (call.x.ndim - 2)
    window = [per_axis(call, name) for name in ("stride", "padding", "dilation")]
    rest = (*window, transposed, extra, call.args["groups"])
    program = kernel("convolution.out", "x", "weight", *optional(call, "bias"), *rest)
    if not call.grad:
        return program
    # The kernel wants all three outs, so one for an absent bias is made too.
    x, weight, biases = call.x, call.inputs["weight"], out[1:2]
    outs = {"grad.x": x.shape, "grad.weight": weight.shape, "grad.bias": biases}
    program += Program(made={name: (x.dtype, shape) for name, shape in outs.items()})
    backward = ("grad", "x", "weight", biases, *rest, (True, True, True))
    return program + kernel("convolution_backward.out", *backward, outs=tuple(outs))


def _convolution_lacks(call: Call) -> str | None:
    if isinstance(call.args["padding"], str):
        return "export turns the names of paddings into numbers, or into a pad before the convolution"
    if call.grad and call.x.ndim != 4:
        return "convolution_backward takes only images of two spatial axes"
    return None


def _planar(call: Call, name: str, across: Any) -> tuple[Any, ...]:
    """An argument for two spatial axes. Export gives a line a height of 1, where the argument is `across`."""
    return (across, *per_axis(call, name))[-2:]


def _as_planes(**shapes: Shape) -> Program:
    lines = {name: shape for name, shape in shapes.items() if len(shape) == 3}
    return sum([view(name, (*shape[:2], 1, shape[2])) for name, shape in lines.items()], Program())


def _window(call: Call) -> list[tuple[int, ...]]:
    return [_planar(call, "kernel", 1), _planar(call, "stride", 1), _planar(call, "padding", 0)]


def _max_pool(call: Call, out: Shape) -> Program:
    window = (*_window(call), _planar(call, "dilation", 1), call.args["ceil_mode"])
    program = _as_planes(x=call.x.shape, out=out, places=out) + temporary("places", "int64", out)
    program += kernel("max_pool2d_with_indices.out", "x", *window, outs=("out", "places"))
    if not call.grad:
        return program
    program += _as_planes(**{"grad": out, "grad.x": call.x.shape})
    program += temporary("grad.x", call.x.dtype, call.x.shape)
    backward = "max_pool2d_with_indices_backward.grad_input"
    return program + kernel(backward, "grad", "x", *window, "places", outs=("grad.x",))


def _avg_pool(call: Call, out: Shape) -> Program:
    rest = [call.args[name] for name in ("ceil_mode", "count_include_pad", "divisor_override")]
    return _as_planes(x=call.x.shape, out=out) + kernel("avg_pool2d.out", "x", *_window(call), *rest)


def _adaptive_avg_pool(call: Call, out: Shape) -> Program:
    size = (1, *out[2:])[-2:] if call.result else _planar(call, "output_size", 1)
    return _as_planes(x=call.x.shape, out=out) + kernel("_adaptive_avg_pool2d.out", "x", size)


def _interpolate(call: Call, out: Shape) -> Program:
    args = call.args
    by_size = args["scale_factor"] is None or args["recompute_scale_factor"] or args["mode"] == "area"
    size = (1, *out[2:])[-2:]
    factors = None if by_size else tuple(map(float, _planar(call, "scale_factor", 1)))
    planes = _as_planes(x=call.x.shape, out=out)
    if args["mode"] == "area":
        return planes + kernel("_adaptive_avg_pool2d.out", "x", size)
    if args["antialias"]:
        return kernel(
            "_upsample_bilinear2d_aa.out", "x", size, args["align_corners"], *factors or (None, None)
        )
    corners = () if args["mode"] == "nearest" else (args["align_corners"],)
    name = "upsample_nearest2d.vec_out" if args["mode"] == "nearest" else "upsample_bilinear2d.vec_out"
    return planes + kernel(name, "x", size if by_size else None, *corners, factors)


def _interpolate_lacks(call: Call) -> str | None:
    if call.args["mode"] == "area" and call.x.layout == "nhwc":
        return "the mode area is _adaptive_avg_pool2d, which takes no channels-last tensor"
    return None


def _pad(call: Call, out: Shape) -> Program:
    pad, mode = call.args["pad"], call.args["mode"]
    pad = pad if isinstance(pad, tuple) else (pad,) * (2 * call.x.ndim - 4)
    if mode == "constant":
        return kernel("constant_pad_nd.out", "x", pad, call.args["value"])
    return kernel(f"{_PADDINGS[mode]}_pad{len(pad) // 2}d.out", "x", pad)


def _pad_lacks(call: Call) -> str | None:
    pad, mode, ndim = call.args["pad"], call.args["mode"], call.x.ndim
    axes = len(pad) // 2 if isinstance(pad, tuple) else ndim - 2
    if mode != "constant" and not (axes <= 3 and ndim - axes in (1, 2)):
        return f"the mode {mode} pads 1 to 3 axes, after 1 or 2 that it does not pad"
    if mode == "reflect" and call.x.layout == "nhwc":
        return "reflection_pad takes no channels-last tensor"
    return None


_PLANES: dict[str, Any] = {"ndim": (3, 4), "dtypes": FLOATS}
_MODES = {"mode": ("nearest", "linear", "bilinear", "area")}

ENTRIES = {
    "conv": Entry(_convolution, _convolution_lacks, "first", grad=True, **_PLANES),
    "conv_transpose": Entry(_convolution, _convolution_lacks, "first", **_PLANES),
    "max_pool": Entry(_max_pool, orders="first", ndim=(3, 4), dtypes=REALS, grad=True),
    "avg_pool": Entry(_avg_pool, orders="default", **_PLANES),
    "adaptive_avg_pool": Entry(_adaptive_avg_pool, orders="default", **_PLANES),
    # Export works out the result's size, and so it is what refuses a wrong one.
    "interpolate": Entry(_interpolate, _interpolate_lacks, choices=_MODES, errors=False, **_PLANES),
    "pad": Entry(_pad, _pad_lacks, dtypes=DTYPES, choices={"mode": ("constant", *_PADDINGS)}),
}
