"""interpolate, with PyTorch's modes."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.model.call import Call, InvalidCall, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.signature import Arg, Signature, Sizes
from opconform.reference.model.windows import each, per_axis
from opconform.reference.op import Op
from opconform.reference.ops.windows import sampling
from opconform.reference.ops.windows.averages import adaptive_boxes
from opconform.reference.ops.windows.geometry import (
    IMAGE,
    Args,
    Shapes,
    at_least,
    check_image,
    not_empty,
    spatial_arg,
    spatial_sizes,
    to_rank,
)
from opconform.reference.ops.windows.sampling import Axis, Weights

NEAREST = {"nearest": 0, "nearest-exact": 0.5}  # the point of an element whose source is taken
LINEAR = ("linear", "bilinear", "trilinear")  # by the count of spatial axes
_ONLY_2D = ("bicubic", "lanczos")
_SMOOTHED = {"bilinear": sampling.LINEAR, "bicubic": sampling.SMOOTH_CUBIC, "lanczos": sampling.LANCZOS}


def _uses_factor(args: Args) -> bool:
    """Whether the coordinates follow `scale_factor`, and not the ratio of the sizes."""
    by_sizes = args["align_corners"] or args["recompute_scale_factor"] or args["mode"] == "area"
    return args["scale_factor"] is not None and not by_sizes


def _is_in_doubt(size: int, factor: float, args: Args) -> bool:
    """Kernels copy an axis whose size stays, or double it, without asking what the factor was."""
    shortcuts = (1, 2) if args["mode"] in NEAREST else (1,)
    return _uses_factor(args) and any(int(size * factor) == n * size and factor != n for n in shortcuts)


def resized(call: Call) -> Shape:
    """The result's spatial size."""
    if call.args["size"] is not None:
        return per_axis(call, "size")
    return tuple(
        [int(size * one) for size, one in zip(call.x.shape[2:], per_axis(call, "scale_factor"), strict=True)]
    )


def _axes(call: Call) -> list[Axis]:
    factors, found = per_axis(call, "scale_factor"), []
    for size, count, factor in zip(call.x.shape[2:], resized(call), factors, strict=True):
        ratio = 1 / Fraction(factor) if _uses_factor(call.args) else Fraction(size, count)
        if call.args["align_corners"]:
            ratio = Fraction(size - 1, count - 1) if count > 1 else Fraction(0)
        found.append(Axis(size, count, ratio))
    return found


def _modes(axes: int) -> tuple[str, ...]:
    return (*NEAREST, "area", LINEAR[axes - 1], *_ONLY_2D * (axes == 2))


def _result(call: Call, dialect: Dialect) -> TensorType:
    check_image(call)
    args, mode = call.args, call.args["mode"]
    if mode not in _modes(call.x.ndim - 2):
        raise UndefinedCall(f"the mode {mode} is not defined for {call.x.ndim - 2} spatial axes")
    if (args["size"] is None) == (args["scale_factor"] is None):
        raise UndefinedCall("the result needs either a size or a scale_factor")
    for name, fit in (
        ("align_corners", _corners),
        ("antialias", _antialias),
        ("recompute_scale_factor", _recompute),
    ):
        if fit(args[name], call.shapes, args) != args[name]:
            raise UndefinedCall(f"{name}={args[name]} is left to each library beside these arguments")
    factors = () if args["scale_factor"] is None else per_axis(call, "scale_factor")
    if not all(0 < factor < math.inf for factor in factors) or min(resized(call)) < 0:
        raise InvalidCall("argument", "a size or a scale_factor must be positive")
    if 0 in resized(call):
        raise UndefinedCall("a result with no pixel is left to each library")
    if any(_is_in_doubt(size, factor, args) for size, factor in zip(call.x.shape[2:], factors, strict=False)):
        raise UndefinedCall("where a scale_factor is rounded to the ratio 1 or 2, libraries go by either")
    return TensorType(call.x.dtype, (*call.x.shape[:2], *resized(call)))


def _weights(call: Call, context: Context) -> list[Weights]:
    mode, antialias = call.args["mode"], call.args["antialias"]
    shape = _SMOOTHED[mode] if antialias else sampling.LINEAR if mode in LINEAR else sampling.CUBIC
    return [
        sampling.weights_of(axis, shape, call.args["align_corners"], antialias, context)
        for axis in _axes(call)
    ]


def _interpolate(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, mode = call.x.values, call.args["mode"]
    if mode in NEAREST:
        return {"values": sampling.nearest(x, _axes(call), NEAREST[mode])}
    if mode == "area":
        return {"values": adaptive_boxes(x.shape[2:], resized(call)).means(x, context)}
    return {"values": sampling.weighted(x, _weights(call, context), x.ndim - 3, context)}


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    upstream, mode, size = call.grad.values, call.args["mode"], call.x.shape[2:]
    if mode in NEAREST:
        return {"x": sampling.nearest_gradient(upstream, _axes(call), NEAREST[mode], context)}
    if mode == "area":
        return {"x": adaptive_boxes(size, resized(call)).gradient(upstream, size, context)}
    matrices = [one.transposed for one in _weights(call, context)]
    return {"x": sampling.weighted(upstream, matrices, 2 * len(size) - 1, context)}


def _terms(call: Call) -> int:
    if call.args["mode"] in NEAREST:
        return 1
    taps = {"area": 1, "bicubic": 4, "lanczos": 6}.get(call.args["mode"], 2)
    wide = call.args["antialias"] or call.args["mode"] == "area"
    return math.prod([math.ceil(taps * max(axis.ratio * wide, 1)) for axis in _axes(call)])


def _cost(call: Call) -> float | None:
    named = call.args["size"] is not None or call.args["scale_factor"] is not None
    return math.prod((*call.x.shape[:2], *resized(call))) / 2**18 if named else None


def _factor(value: Any, shapes: Shapes, args: Args) -> Any:
    return None if args["size"] is not None else to_rank(2.0 if value is None else value, shapes, args)


def _size(value: Any, shapes: Shapes, args: Args) -> Any:
    return None if args["scale_factor"] is not None else to_rank(5 if value is None else value, shapes, args)


def _mode(mode: str, shapes: Shapes, args: Args) -> str:
    axes = min(max(len(shapes["x"]) - 2, 1), 3)
    return mode if mode in _modes(axes) else LINEAR[axes - 1]


def _antialias(value: bool, shapes: Shapes, args: Args) -> bool:
    return args["mode"] == "lanczos" or (value and args["mode"] in _SMOOTHED)


def _corners(value: bool, shapes: Shapes, args: Args) -> bool:
    return value and args["mode"] in (*LINEAR, "bicubic") and not _antialias(args["antialias"], shapes, args)


def _recompute(value: bool, shapes: Shapes, args: Args) -> bool:
    return value and args["scale_factor"] is not None


def _sizes(sizes: Sizes, args: Args) -> Sizes:
    """Large enough that the factor leaves a pixel, and changes the size by what it says."""
    sizes = not_empty(sizes, args)
    if args["scale_factor"] is None:
        return sizes
    own, least = spatial_sizes(sizes, "size").values(), []
    for size, factor in zip(own, each(args["scale_factor"], len(own)), strict=True):
        wanted = 1 / (factor % 1) if _is_in_doubt(size, factor, args) else 1 / factor if factor > 0 else 1
        least.append(math.ceil(wanted * (1 + 2.0**-40)) if factor != 1 and wanted < 2**12 else 1)
    return at_least(sizes, least)


_FACTORS = (None, 2.0, 0.5, 1.5, 3.0, 0.6, 1.7, (2.0, 0.75, 2.5))

OPS = (
    Op(
        "interpolate",
        "Each image at another size, in 1 to 3 dimensions.",
        Signature(
            (IMAGE,),
            args=(
                spatial_arg("size", None, (1, 4, 7, 16, (2, 9, 5), (6, 3, 12)), "The result's size.", _size),
                Arg(
                    "scale_factor",
                    "reals",
                    None,
                    _FACTORS,
                    "In place of `size`: what the input's size is multiplied by, and then rounded down.",
                    fit=_factor,
                ),
                Arg(
                    "mode",
                    "choice",
                    "nearest",
                    ("nearest-exact", *LINEAR, "bicubic", "area", "lanczos"),
                    "The filter.",
                    fit=_mode,
                ),
                Arg(
                    "align_corners",
                    "bool",
                    False,
                    meaning="Whether the centres of the corner pixels line up, and not their outer edges.",
                    fit=_corners,
                ),
                Arg(
                    "recompute_scale_factor",
                    "bool",
                    False,
                    meaning="Whether coordinates follow the rounded size, and not `scale_factor`.",
                    fit=_recompute,
                ),
                Arg(
                    "antialias",
                    "bool",
                    False,
                    meaning="Whether the filter widens as the image shrinks.",
                    fit=_antialias,
                ),
            ),
            dtypes=FLOATS,
            along=("size",),
            spatial=("size",),
            fit=_sizes,
        ),
        _interpolate,
        _gradient,
        algebra="resampling",
        infer=_result,
        terms=_terms,
        cost=_cost,
    ),
)
