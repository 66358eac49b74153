"""Convolution, pooling, resampling and padding."""

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOATS, HALVES, SIGNED

_F = "torch.nn.functional"


def _ranked(name: str, arguments: str) -> Entry:
    """PyTorch has a function for each count of spatial axes."""
    return Entry(lambda call: f"{_F}.{name}{call.x.ndim - 2}d({arguments})", grad=True)


def _avg_pool(call: Call) -> str:
    divisor = ", divisor_override" * (call.x.ndim > 3)
    return (
        f"{_F}.avg_pool{call.x.ndim - 2}d(x, kernel, stride, padding, ceil_mode, count_include_pad{divisor})"
    )


def _avg_pool_lacks(call: Call) -> str | None:
    if call.x.ndim == 3 and call.args["divisor_override"] is not None:
        return "avg_pool1d takes no divisor_override"
    if call.x.ndim == 5 and call.x.dtype in HALVES:
        return "avg_pool3d has no kernel for half dtypes on the CPU"
    return None


def _resize_lacks(call: Call) -> str | None:
    if call.args["antialias"] and call.x.dtype in HALVES:
        return "antialias has no kernel for half dtypes on the CPU"
    return None


def _pad(call: Call) -> str:
    pad = "pad" if isinstance(call.args["pad"], tuple) else f"(pad,) * {2 * call.x.ndim - 4}"
    return f"{_F}.pad(x, {pad}, mode{', value' * (call.args['mode'] == 'constant')})"


def _pad_lacks(call: Call) -> str | None:
    pad, mode, ndim = call.args["pad"], call.args["mode"], call.x.ndim
    axes = len(pad) // 2 if isinstance(pad, tuple) else ndim - 2
    if mode != "constant" and not (axes <= 3 and ndim - axes in (1, 2)):
        return f"the mode {mode} pads 1 to 3 axes, after 1 or 2 that it does not pad"
    return None


_RESIZE = "x, size, scale_factor, mode, align_corners or None, recompute_scale_factor or None, antialias"

ENTRIES = {
    "conv": _ranked("conv", "x, weight, bias, stride, padding, dilation, groups"),
    "conv_transpose": _ranked(
        "conv_transpose", "x, weight, bias, stride, padding, output_padding, groups, dilation"
    ),
    "max_pool": Entry(
        lambda call: f"{_F}.max_pool{call.x.ndim - 2}d(x, kernel, stride, padding, dilation, ceil_mode)",
        lambda call: (
            "max_pool1d takes only floats" if call.x.ndim == 3 and call.x.dtype not in FLOATS else None
        ),
        dtypes=(*FLOATS, *SIGNED, "uint8"),
        grad=True,
    ),
    "avg_pool": Entry(_avg_pool, _avg_pool_lacks, grad=True),
    "adaptive_avg_pool": _ranked("adaptive_avg_pool", "x, output_size"),
    "interpolate": Entry(f"{_F}.interpolate({_RESIZE})", _resize_lacks, grad=True),
    "pad": Entry(_pad, _pad_lacks, grad=True),
}
