"""What the ops on images share: arguments with a value for each spatial axis, and a window that slides.

A tensor is [batch, channels, *size], with one to three spatial axes.
"""

from collections.abc import Callable, Mapping
from typing import Any

from opconform.reference.model.call import Call, InvalidCall, Shape, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.signature import Arg, Input, Sizes
from opconform.reference.model.windows import Window, per_axis

Args = Mapping[str, Any]
Shapes = Mapping[str, Shape]

IMAGE = Input("x", "batch channels *size")

OVERSIZED_WINDOW = Switch(
    "oversized_window",
    "What happens to a window that is larger than the padded input?",
    "max_pool([[[1, 2]]], kernel=3)",
    {"error": "an error", "accept": "an empty or partial result, which is not judged"},
)


def to_rank(value: Any, shapes: Shapes, args: Args) -> Any:
    """A list that is cut or repeated to the count of spatial axes."""
    count = len(shapes["x"]) - 2
    return (value * count)[-count:] if isinstance(value, tuple) and count > 0 else value


def moved(value: Any, others: tuple[Any, ...], move: Callable[[Any, Any], Any]) -> Any:
    """`move` of each axis's value and its item of `others`. A number stays one if it can."""
    given = (value * len(others))[-len(others) :] if isinstance(value, tuple) else (value,) * len(others)
    found = tuple(map(move, given, others))
    return found[0] if not isinstance(value, tuple) and len(set(found)) == 1 else found or value


def ranked(name: str, shapes: Shapes, args: Args) -> tuple[Any, ...]:
    """As `per_axis`, for a call that is being fitted, and so may not be valid."""
    value = to_rank(args[name], shapes, args)
    return value if isinstance(value, tuple) else (value,) * (len(shapes["x"]) - 2)


def spatial_arg(name: str, default: Any, examples: tuple[Any, ...], meaning: str, fit: Any = to_rank) -> Arg:
    return Arg(name, "integers", default, examples, meaning, fit=fit)


STRIDES, PADDINGS = (2, 3, (3, 1, 2), (1, 2, 1)), (1, 2, (1, 0, 2), (0, 3, 1))
DILATION = spatial_arg("dilation", 1, (2, (1, 3, 2), (2, 2, 1)), "The step between the taps of a window.")


def spatial_sizes(sizes: Sizes, group: str) -> dict[str, int]:
    """The dimensions of a `*group`, from the first axis to the last."""
    return {name: sizes[name] for name in sorted(sizes, reverse=True) if name.startswith(f"{group}.")}


def not_empty(sizes: Sizes, args: Args) -> dict[str, int]:
    return {name: size if name == "batch" else max(size, 1) for name, size in sizes.items()}


def at_least(sizes: Sizes, least: Any) -> dict[str, int]:
    """With each spatial size raised to its item of `least`."""
    own = spatial_sizes(sizes, "size").items()
    return {**sizes, **{name: max(size, one) for (name, size), one in zip(own, least, strict=True)}}


def check_image(call: Call) -> None:
    x = call.x
    if not 3 <= x.ndim <= 5:
        raise UndefinedCall(f"{call.op} is defined here for a batch, channels and 1 to 3 spatial axes")
    if x.dtype not in call.declaration.signature.dtypes:
        raise UndefinedCall(f"{call.op} of {x.dtype} is left to each library")
    if 0 in x.shape[1:]:
        raise UndefinedCall("an image with no channel or no pixel is left to each library")


def check_positive(call: Call, *names: str) -> None:
    for name in names:
        if min(per_axis(call, name)) < 1:
            raise InvalidCall("argument", f"{name} must be at least 1")


def check_window(window: Window, dialect: Dialect) -> None:
    if min([slide.padding for slide in window.slides]) < 0:
        raise UndefinedCall("negative padding is left to each library")
    if min(window.count) < 1:
        if dialect[OVERSIZED_WINDOW] != "error":
            raise UndefinedCall("the window is larger than the padded input")
        raise InvalidCall("shape", "the window is larger than the padded input", OVERSIZED_WINDOW.name)
