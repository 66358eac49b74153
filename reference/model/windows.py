"""A window that slides over the spatial axes of [batch, channels, *size], and the arguments that place it."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opconform.reference.model.call import Call, Shape, UndefinedCall

Region = tuple[Any, ...]  # an index into the spatial axes of a tensor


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


def window_over(size: Shape, args: Mapping[str, Any]) -> Window:
    steps = [each(args.get(name, 1), len(size)) for name in ("kernel", "stride", "padding", "dilation")]
    slides = zip(size, *steps, [args["ceil_mode"]] * len(size), strict=True)
    return Window(tuple([Slide(*one) for one in slides]))


def pool_window(call: Call) -> Window:
    return window_over(call.x.shape[2:], call.args)


def window_of(call: Call, transposed: bool) -> Window:
    """For a transposed convolution, that of the convolution of which it is the gradient."""
    sizes, kernel = call.x.shape[2:], call.inputs["weight"].shape[2:]
    steps = list(
        zip(kernel, *[per_axis(call, name) for name in ("stride", "padding", "dilation")], strict=True)
    )
    if not transposed:
        return Window(tuple([Slide(size, *one) for size, one in zip(sizes, steps, strict=True)]))
    slides = []
    for count, extra, (taps, stride, padding, dilation) in zip(
        sizes, per_axis(call, "output_padding"), steps, strict=True
    ):
        size = (count - 1) * stride + dilation * (taps - 1) + 1 - 2 * padding + extra
        slides.append(Slide(size, taps, stride, padding, dilation, fixed_count=count))
    return Window(tuple(slides))
