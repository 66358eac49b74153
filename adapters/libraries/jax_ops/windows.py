"""Convolution, pooling, resampling and padding. The lines spell out an argument for each axis."""

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.axes import margins
from opconform.reference.model.dtypes import FLOATS, RANGES, REALS

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_METHODS = {
    **dict.fromkeys(["linear", "bilinear", "trilinear"], "linear"),
    "nearest-exact": "nearest",
    "bicubic": "cubic",
    "lanczos": "lanczos3",
}


def _per_axis(call: Call, name: str) -> tuple[int, ...]:
    value = call.args[name]
    return value if isinstance(value, tuple) else (value,) * (call.x.ndim - 2)


def _conv(call: Call) -> str:
    stride, padding, dilation = (_per_axis(call, name) for name in ("stride", "padding", "dilation"))
    return (
        f"jax.lax.conv_general_dilated(x, weight, {stride}, {[(one, one) for one in padding]}, "
        f"rhs_dilation={dilation}, feature_group_count=groups)"
    )


def _conv_transpose(call: Call) -> str:
    stride, padding, dilation = (_per_axis(call, name) for name in ("stride", "padding", "dilation"))
    ends = [(one, one - more) for one, more in zip(padding, _per_axis(call, "output_padding"), strict=True)]
    space = "DHW"[5 - call.x.ndim :]
    return (
        f"jax.lax.conv_transpose(x, weight, {stride}, {ends}, {dilation}, "
        f"{(f'NC{space}', f'OI{space}', f'NC{space}')}, transpose_kernel=True, use_consistent_padding=True)"
    )


def _max_pool(call: Call) -> str:
    kernel, dilation = ((1, 1, *_per_axis(call, name)) for name in ("kernel", "dilation"))
    stride = kernel if call.args["stride"] is None else (1, 1, *_per_axis(call, "stride"))
    padding = [(one, one) for one in (0, 0, *_per_axis(call, "padding"))]
    least = "-np.inf" if call.x.dtype in FLOATS else f"np.{call.x.dtype}({RANGES[call.x.dtype][0]})"
    return f"jax.lax.reduce_window(x, {least}, jax.lax.max, {kernel}, {stride}, {padding}, None, {dilation})"


def _max_pool_lacks(call: Call) -> str | None:
    dilated = call.grad and set(_per_axis(call, "dilation")) != {1}
    return "the gradient of a dilated window is not implemented" if dilated else None


def _resize(call: Call) -> str:
    assert call.result
    return f"jax.image.resize(x, {call.result.shape}, {_METHODS[call.args['mode']]!r}, antialias=antialias)"


def _resize_lacks(call: Call) -> str | None:
    if call.args["mode"] == "bicubic" and not call.args["antialias"]:
        return "its cubic is Keys's with a = -0.5, which is PyTorch's only under antialias"
    return None


def _pad(call: Call) -> str:
    widths, mode = margins(call.args["pad"], call.x.ndim), _PAD_MODES[call.args["mode"]]
    if _cuts(call):
        return f"jax.lax.pad(x, jnp.asarray(value, x.dtype), {[(*ends, 0) for ends in widths]})"
    return f"jnp.pad(x, {widths}, {mode!r}{', constant_values=value' * (mode == 'constant')})"


def _cuts(call: Call) -> bool:
    return any(min(ends) < 0 for ends in margins(call.args["pad"], call.x.ndim))


def _pad_lacks(call: Call) -> str | None:
    return (
        "only a constant margin may be negative" if _cuts(call) and call.args["mode"] != "constant" else None
    )


# JAX's functions are more general than these ops, so most of the ops' invalid calls are valid for them.
ENTRIES = {
    "conv": Entry(_conv, grad=True, errors=False, without=("bias",)),
    "conv_transpose": Entry(_conv_transpose, grad=True, errors=False, without=("bias",), fixed={"groups": 1}),
    "max_pool": Entry(
        _max_pool, _max_pool_lacks, dtypes=REALS, grad=True, errors=False, fixed={"ceil_mode": False}
    ),
    "interpolate": Entry(
        _resize,
        _resize_lacks,
        grad=True,
        errors=False,
        fixed={"align_corners": False, "scale_factor": None},  # it goes by the ratio of the sizes
        choices={"mode": tuple(_METHODS)},
    ),
    "pad": Entry(_pad, _pad_lacks, grad=True, errors=False),
}
