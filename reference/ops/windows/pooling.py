"""The signature that the pools with a sliding window share."""

import math
from typing import Any

from opconform.reference.model.call import Call, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.signature import REQUIRED, Arg, Signature, Sizes
from opconform.reference.model.windows import pool_window, window_over
from opconform.reference.ops.windows.geometry import (
    IMAGE,
    PADDINGS,
    STRIDES,
    Args,
    Shapes,
    at_least,
    check_image,
    check_positive,
    check_window,
    moved,
    not_empty,
    ranked,
    spatial_arg,
    spatial_sizes,
)


def pool_result(call: Call, dialect: Dialect) -> TensorType:
    check_image(call)
    check_positive(call, *[name for name in ("kernel", "stride", "dilation") if name in call.args])
    window = pool_window(call)
    if any(2 * slide.padding > slide.kernel for slide in window.slides):
        raise UndefinedCall("padding of over half the kernel is left to each library")
    check_window(window, dialect)
    for slide in window.slides:
        # Only a window that starts in the padding can step over the whole input.
        starts = range(-slide.padding, 0, slide.stride)[: slide.count]
        if any(start % slide.dilation >= slide.size for start in starts):
            raise UndefinedCall("a window that holds nothing but padding is left to each library")
    return TensorType(call.x.dtype, (*call.x.shape[:2], *window.count))


def pool_terms(call: Call) -> int:
    return math.prod(pool_window(call).kernel)


def pool_cost(call: Call) -> float | None:
    return pool_window(call).work(4 * math.prod(call.x.shape[:2]))


def stride_of_kernel(args: dict[str, Any], dtype: str, shape: Shape) -> None:
    if args["stride"] is None:
        args["stride"] = args["kernel"]


def _padding(value: Any, shapes: Shapes, args: Args) -> Any:
    return moved(value, ranked("kernel", shapes, args), lambda padding, kernel: min(padding, kernel // 2))


def _sizes(sizes: Sizes, args: Args) -> Sizes:
    """Large enough for one window, and so that none steps over all of it."""
    sizes, least = not_empty(sizes, args), []
    for slide in window_over(tuple(spatial_sizes(sizes, "size").values()), args).slides:
        overhang = slide.stride - 1 if slide.ceil_mode else 0
        least.append(max(slide.span - 2 * slide.padding - overhang, slide.dilation if slide.padding else 1))
    return at_least(sizes, least)


CEIL_MODE = Arg("ceil_mode", "bool", False, meaning="Whether a last window may overhang the padded input.")


def pool_signature(dtypes: tuple[str, ...], *more: Arg) -> Signature:
    args = (
        spatial_arg("kernel", REQUIRED, (1, 2, 3, 2, 3, 5, (2, 1, 3), (3, 4, 2)), "The taps of a window."),
        spatial_arg("stride", None, (1, *STRIDES), "The step from one window to the next. None is `kernel`."),
        spatial_arg(
            "padding", 0, PADDINGS, "How far a window may reach past each side of the input.", _padding
        ),
    )
    return Signature(
        (IMAGE,), args=(*args, *more), dtypes=dtypes, along=("size",), spatial=("size",), fit=_sizes
    )
