"""The convolution, deconvolution, pooling and resampling primitives."""

from collections.abc import Sequence
from typing import Any

from opconform.adapters.libraries.onednn_driver import HINT, Step
from opconform.adapters.libraries.onednn_ops.plans import (
    BACKWARD,
    FORWARD,
    INTEGERS,
    Entry,
    Plan,
    propagation,
)
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.windows import Slide, per_axis, pool_window


def _convolution(call: Call) -> Plan:
    """As frameworks call it: oneDNN picks the layout of the weights, and of each tensor that names none."""
    transposed, groups = "output_padding" in call.args, call.args["groups"]
    name = "deconvolution" if transposed else "convolution"
    kind, before = f"{name}_direct".encode(), per_axis(call, "padding")
    extra = per_axis(call, "output_padding") if transposed else (0,) * len(before)
    after = tuple([padding - more for padding, more in zip(before, extra, strict=True)])
    window = (per_axis(call, "stride"), tuple([one - 1 for one in per_axis(call, "dilation")]), before, after)
    bias = {"BIAS": "bias"} if "bias" in call.inputs else {}
    arguments = (propagation(call), kind, "x", "weight", bias.get("BIAS"), "out", *window)
    steps: list[Step] = [(f"{name}_forward", arguments, {**FORWARD, "WEIGHTS": "weight", **bias})]
    weights = ["weight", *["grad.weight"] * bool(call.grad)]
    if call.grad:
        of_x = (kind, "grad.x", "weight", "grad", *window, HINT)
        steps.append((f"{name}_backward_data", of_x, {**BACKWARD, "WEIGHTS": "weight"}))
        of_bias = {"DIFF_BIAS": "grad.bias"} if bias else {}
        of_weights = (kind, "x", "grad.weight", of_bias.get("DIFF_BIAS"), "grad", *window, HINT)
        named = {"SRC": "x", "DIFF_DST": "grad", "DIFF_WEIGHTS": "grad.weight", **of_bias}
        steps.append((f"{name}_backward_weights", of_weights, named))
    first, *rest = call.shapes["weight"]
    dims = (groups, first // groups, *rest) if groups > 1 else (first, *rest)
    plain = [one for one in ("x", "grad") if one in call.tensors and call.tensors[one].layout == "contiguous"]
    staged = [*weights, *plain, *["out"] * (not call.out), *["grad.x"] * bool(call.grad)]
    options: dict[str, Any] = {"staged": staged}
    if transposed:  # PyTorch's weight has the input's channels first, and oneDNN's the result's
        order = (0, 2, 1) if groups > 1 else (1, 0)
        options["permuted"] = dict.fromkeys(weights, (*order, *range(len(order), len(dims))))
    return Plan(steps, dict.fromkeys(weights, dims), options=options)


def _pooling(call: Call, algorithm: bytes, slides: Sequence[Slide]) -> Plan:
    rows = [
        (one.stride, one.kernel, one.dilation - 1, one.padding, one.padding + _overhang(one))
        for one in slides
    ]
    window: list[Shape] = list(zip(*rows, strict=True))
    workspace = {"WORKSPACE": "workspace"} if call.grad else {}
    arguments = (propagation(call), algorithm, "x", "out", *window)
    steps: list[Step] = [("pooling_forward", arguments, FORWARD | workspace)]
    if call.grad:
        steps.append(("pooling_backward", (algorithm, "grad.x", "grad", *window, HINT), BACKWARD | workspace))
    return Plan(steps)


def _overhang(slide: Slide) -> int:
    """How far the last window reaches past the padding. oneDNN says `ceil_mode` by padding that much more."""
    return max((slide.count - 1) * slide.stride + slide.span - slide.size - 2 * slide.padding, 0)


def _counts_padding(call: Call) -> bool:
    return call.args["count_include_pad"] and any(per_axis(call, "padding"))


def _avg_pool(call: Call) -> Plan:
    algorithm = b"pooling_avg_include_padding" if _counts_padding(call) else b"pooling_avg_exclude_padding"
    return _pooling(call, algorithm, pool_window(call).slides)


def _avg_pool_lacks(call: Call) -> str | None:
    if _counts_padding(call) and any(map(_overhang, pool_window(call).slides)):
        return "Pooling: an average counts all of its padding or none, and an overhang is padding"
    return None


def _sizes(call: Call) -> list[tuple[int, int]]:
    """Of each spatial axis, in the input and in the result."""
    assert call.result
    return list(zip(call.x.shape[2:], call.result.shape[2:], strict=True))


def _adaptive_avg_pool(call: Call) -> Plan:
    slides = [Slide(size, size // count, size // count, 0, 1) for size, count in _sizes(call)]
    return _pooling(call, b"pooling_avg_exclude_padding", slides)


def _adaptive_lacks(call: Call) -> str | None:
    uneven = any(not count or size % count for size, count in _sizes(call))
    return "Pooling: all windows have one size" if uneven else None


def _resampling(call: Call) -> Plan:
    kind = b"resampling_nearest" if call.args["mode"] == "nearest-exact" else b"resampling_linear"
    steps: list[Step] = [("resampling_forward", (propagation(call), kind, None, "x", "out"), FORWARD)]
    if call.grad:
        steps.append(("resampling_backward", (kind, None, "grad.x", "grad", HINT), BACKWARD))
    return Plan(steps)


def _resampling_lacks(call: Call) -> str | None:
    if call.args["scale_factor"] is None or call.args["recompute_scale_factor"]:
        return None
    pairs = zip(_sizes(call), per_axis(call, "scale_factor"), strict=True)
    if any(size * factor != count for (size, count), factor in pairs):
        return "Resampling: the factor is the ratio of the sizes, whatever the caller passes"
    return None


# The caller works out the destination's dimensions, and so is the one to refuse a call that has none.
_IMAGES: dict[str, Any] = {"ndim": (3, 4, 5), "grad": True, "errors": False}

ENTRIES = {
    "conv": Entry(_convolution, **_IMAGES),
    "conv_transpose": Entry(_convolution, **_IMAGES),
    "max_pool": Entry(
        lambda call: _pooling(call, b"pooling_max", pool_window(call).slides), ints=INTEGERS, **_IMAGES
    ),
    "avg_pool": Entry(_avg_pool, _avg_pool_lacks, fixed={"divisor_override": None}, **_IMAGES),
    "adaptive_avg_pool": Entry(_adaptive_avg_pool, _adaptive_lacks, **_IMAGES),
    "interpolate": Entry(
        _resampling,
        _resampling_lacks,
        fixed={"align_corners": False, "antialias": False},
        choices={"mode": ("nearest-exact", "linear", "bilinear", "trilinear")},
        **_IMAGES,
    ),
}
