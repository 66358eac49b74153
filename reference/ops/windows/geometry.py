"""What the ops on images share: arguments with a value for each spatial axis, and a window that slides.

A tensor is [batch, channels, *size], with one to three spatial axes.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opconform.reference.model.call import Call, InvalidCall, Shape, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.signature import Arg, Input, Sizes

Args = Mapping[str, Any]
Shapes = Mapping[str, Shape]
Region = tuple[Any, ...]  # an index into the spatial axes of a tensor

IMAGE = Input("x", "batch channels *size")

OVERSIZED_WINDOW = Switch(
    "oversized_window",
    "What happens to a window that is larger than the padded input?",
    "max_pool([[[1, 2]]], kernel=3)",
    {"error": "an error", "accept": "an empty or partial result, which is not judged"},
)


def each(value: Any, count: int) -> tuple[Any, ...]:
    """One value for each of `count` axes. A number stands for all of them."""
    if not isinstance(value, tuple):
        return (value,) * count
    if len(value) != count:
        raise UndefinedCall(f"{list(value)} is left to each library for {count} spatial axes")
    return value


def per_axis(call: Call, name: str) -> tuple[Any, ...]:
    """An argument, with a value for each spatial axis."""
    return each(call.args[name], call.x.ndim - 2)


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


@dataclass(frozen=True)
class Slide:
    """A window along one axis. Tap `t` of window `w` lies at `w * stride + t * dilation - padding`."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool = False
    fixed_count: int | None = None

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @functools.cached_property
    def count(self) -> int:
        """Of windows. With `ceil_mode` the last may overhang, but it must start before the input ends."""
        if self.fixed_count is not None:
            return self.fixed_count
        room = self.size + 2 * self.padding - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        return count - ((count - 1) * self.stride >= self.size + self.padding)

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that ever lies inside the input, with the elements that it meets, and their windows."""
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.padding
            first = max(-(offset // self.stride), 0)
            stop = min((self.size - 1 - offset) // self.stride + 1, self.count)
            if first < stop:
                start = first * self.stride + offset
                yield (
                    tap,
                    slice(start, (stop - 1) * self.stride + offset + 1, self.stride),
                    slice(first, stop),
                )


@dataclass(frozen=True)
class Window:
    slides: tuple[Slide, ...]

    @property
    def size(self) -> Shape:
        return tuple([slide.size for slide in self.slides])

    @property
    def kernel(self) -> Shape:
        return tuple([slide.kernel for slide in self.slides])

    @property
    def count(self) -> Shape:
        return tuple([slide.count for slide in self.slides])

    @functools.cached_property
    def taps(self) -> list[tuple[Shape, Region, Region]]:
        """As `Slide.taps`. The padding is never made, so a loop over these takes no memory for it."""
        along = itertools.product(*[list(slide.taps()) for slide in self.slides])
        parts = [tuple(zip(*one, strict=True)) for one in along]
        return [(tap, (..., *elements), (..., *windows)) for tap, elements, windows in parts]

    def work(self, lines: int) -> float:
        """The `cost` of an op that makes `lines` steps for each tap of each window."""
        taps = math.prod(self.kernel)
        return lines * taps * math.prod([max(count, 1) for count in self.count]) / 2**25 + taps / 2**13


def check_window(window: Window, dialect: Dialect) -> None:
    if min([slide.padding for slide in window.slides]) < 0:
        raise UndefinedCall("negative padding is left to each library")
    if min(window.count) < 1:
        if dialect[OVERSIZED_WINDOW] != "error":
            raise UndefinedCall("the window is larger than the padded input")
        raise InvalidCall("shape", "the window is larger than the padded input", OVERSIZED_WINDOW.name)
