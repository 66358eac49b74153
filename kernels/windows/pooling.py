"""The pools and their gradients. Each element of a result gathers a box of the source, so none is shared."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_float, check_tensors
from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.numerics import convert, divide, widen
from opconform.kernels.results import Backward, tracked
from opconform.kernels.space import Shape
from opconform.kernels.sums import mean
from opconform.kernels.windows.images import (
    PerAxis,
    check_image,
    has_channels_last,
    index_for,
    new_image,
    per_axis,
    volume,
)


class Boxes(NamedTuple):
    """Box `i` of an axis runs from `(i * step + start) // parts` up to `(i * step + stop) // parts`."""

    step: int = 1
    start: int = 0
    stop: int = 1
    parts: int = 1
    dilation: int = 1
    low: int = 0  # a mean counts the places of a box from here
    high: int = 1  # to before here

    @property
    def taps(self) -> int:
        """The most that a box has."""
        return -(-(self.stop - self.start) // (self.parts * self.dilation))

    def holders(self) -> "Boxes":
        """For each element, the boxes that it lies within."""
        last = self.parts - 1 + self.step
        return Boxes(self.parts, last - self.stop, last - self.start, self.step)


@triton.jit
def _ends(place: tl.tensor, boxes: tl.tuple) -> tl.tuple:
    """Division truncates, so a negative start may come out nearer to 0. It then leaves out no element."""
    return (place * boxes[0] + boxes[1]) // boxes[3], (place * boxes[0] + boxes[2]) // boxes[3]


@triton.jit
def _divisor(place: tl.tuple, windows: tl.tuple, override: tl.tensor) -> tl.tensor:
    count = tl.full(place[0].shape, 1, place[0].dtype)
    for axis in tl.static_range(3):
        start, stop = _ends(place[axis], windows[axis])
        count *= tl.minimum(stop, windows[axis][6]) - tl.maximum(start, windows[axis][5])
    return tl.where(override != 0, override, count)


@triton.jit
def pool_kernel(
    source: tl.tensor,
    result: tl.tensor,
    winners: tl.tensor,
    strides: tl.tuple,
    sizes: tl.tuple,
    counts: tl.tuple,
    taps: tl.tuple,
    boxes: tl.tuple,
    windows: tl.tuple,
    channels: tl.tensor,
    elements: tl.tensor,
    override: tl.tensor,
    MAXIMUM: tl.constexpr,
    BACKWARD: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """`result` is packed. `winners`, if given, holds the place in its plane of each window's maximum."""
    flat = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    pixel = flat // channels if CHANNELS_LAST else flat
    line = pixel // counts[2]
    plane = line // counts[1] // counts[0]
    own = (line // counts[1] % counts[0], line % counts[1], pixel % counts[2])
    image, channel = (plane, flat % channels) if CHANNELS_LAST else (plane // channels, plane % channels)
    ends = (_ends(own[0], boxes[0]), _ends(own[1], boxes[1]), _ends(own[2], boxes[2]))
    total = widen(tl.full((BLOCK,), 0, source.dtype.element_ty))
    winner = tl.full((BLOCK,), -1, INDEX)
    for step in range(taps[0] * taps[1] * taps[2]):
        tap = (step // (taps[1] * taps[2]), step // taps[2] % taps[1], step % taps[2])
        mask = flat < elements
        place: tl.tuple = ()
        for axis in tl.static_range(3):
            at = ends[axis][0] + tap[axis] * boxes[axis][4]
            mask = mask & (at >= 0) & (at < sizes[axis]) & (at < ends[axis][1])
            place += (at,)
        value = widen(tl.load(source + _offset(image, channel, place, strides[0]), mask, other=0))
        if MAXIMUM and BACKWARD:
            chosen = tl.load(winners + _offset(image, channel, place, strides[1]), mask, other=-1)
            total += tl.where(chosen == (own[0] * counts[1] + own[1]) * counts[2] + own[2], value, 0)
        elif MAXIMUM:
            wins = mask & ((winner < 0) | (value > total) | (value != value))
            total = tl.where(wins, value, total)
            winner = tl.where(wins, (place[0] * sizes[1] + place[1]) * sizes[2] + place[2], winner)
        elif BACKWARD:
            total += divide(value, tl.where(mask, _divisor(place, windows, override), 1).to(total.dtype))
        else:
            total += value
    if not MAXIMUM and not BACKWARD:
        total = divide(total, _divisor(own, windows, override).to(total.dtype))
    if winners is not None and not BACKWARD:
        tl.store(winners + flat, winner, flat < elements)
    tl.store(result + flat, convert(total, result.dtype.element_ty), flat < elements)


@triton.jit
def _offset(image: tl.tensor, channel: tl.tensor, place: tl.tuple, strides: tl.tuple) -> tl.tensor:
    inner = place[0] * strides[2] + place[1] * strides[3] + place[2] * strides[4]
    return image * strides[0] + channel * strides[1] + inner


def _gather(
    source: torch.Tensor,
    like: torch.Tensor,
    size: Sequence[int],
    windows: Sequence[Boxes],
    winners: torch.Tensor | None,
    *,
    maximum: bool,
    backward: bool,
    override: int,
) -> torch.Tensor:
    """The result has the spatial `size`, and the memory format of `like`."""
    result, windows = new_image(like, (*source.shape[:2], *size)), [*[Boxes()] * (3 - len(size)), *windows]
    boxes = [one.holders() for one in windows] if backward else windows
    source, block = volume(source), max(machine_for(source.device).tile // 4, 8)
    counts = volume(result).shape[2:]
    farthest = sum(
        (count * one.step + abs(one.start) + abs(one.stop)) * (1 + stride // one.parts)
        for count, one, stride in zip(counts, boxes, source.stride()[2:], strict=True)
    )
    arguments = {
        "source": source,
        "result": result,
        "winners": winners,
        "strides": (source.stride(), source.stride() if winners is None else volume(winners).stride()),
        "sizes": tuple(source.shape[2:]),
        "counts": tuple(counts),
        "taps": tuple(one.taps for one in boxes),
        "boxes": tuple(map(tuple, boxes)),
        "windows": tuple(map(tuple, windows)),
        "channels": source.shape[1],
        "elements": result.numel(),
        "override": override,
        "MAXIMUM": maximum,
        "BACKWARD": backward,
        "CHANNELS_LAST": has_channels_last(like),
        "BLOCK": block,
        "INDEX": index_for(source, result, least=farthest),
    }
    Launch(pool_kernel, -(-result.numel() // block), 4, arguments, all_registers=True).run(source.device)
    return result


def _pooled(
    x: torch.Tensor, size: Shape, windows: list[Boxes], maximum: bool, override: int = 0
) -> torch.Tensor:
    winners = None
    if maximum and x.requires_grad and torch.is_grad_enabled():
        dtype = torch.int32 if math.prod(x.shape[2:]) < 2**31 else torch.int64
        winners = new_image(x, (*x.shape[:2], *size), dtype)

    def forward() -> torch.Tensor:
        return _gather(x, x, size, windows, winners, maximum=maximum, backward=False, override=override)

    def gradients(
        upstream: torch.Tensor, x: torch.Tensor, winners: torch.Tensor | None
    ) -> list[torch.Tensor]:
        return [
            _gather(
                upstream, x, x.shape[2:], windows, winners, maximum=maximum, backward=True, override=override
            )
        ]

    return tracked(forward, Backward(gradients, [x, winners]), [x])


def _sliding(
    x: torch.Tensor,
    kernel: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> tuple[Shape, list[Boxes]]:
    check_tensors(x=x)
    check_image(x, "a pool")
    kernels, strides = (
        per_axis(kernel, x, "kernel"),
        per_axis(kernel if stride is None else stride, x, "stride"),
    )
    paddings, dilations = per_axis(padding, x, "padding", 0), per_axis(dilation, x, "dilation")
    counts, windows = [], []
    for size, taps, step, margin, gap in zip(x.shape[2:], kernels, strides, paddings, dilations, strict=True):
        span = gap * (taps - 1) + 1
        count = (size + 2 * margin - span + (step - 1) * ceil_mode) // step + 1
        if count < 1 or 2 * margin > taps:
            raise ValueError(f"a kernel of {kernel} with padding {padding} does not suit x {list(x.shape)}")
        counts.append(min(count, (size + margin - 1) // step + 1))
        windows.append(Boxes(step, -margin, span - margin, 1, gap, -margin, size + margin))
    return tuple(counts), windows


def max_pool(
    x: torch.Tensor,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> torch.Tensor:
    """As `max_pool1d` and its like, by the rank of `x`. The first of equal maxima gets the gradient."""
    return _pooled(x, *_sliding(x, kernel, stride, padding, dilation, ceil_mode), maximum=True)


def avg_pool(
    x: torch.Tensor,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> torch.Tensor:
    """As `avg_pool1d` and its like, by the rank of `x`."""
    size, windows = _sliding(x, kernel, stride, padding, 1, ceil_mode)
    check_float(x.dtype, "avg_pool")
    if divisor_override == 0:
        raise ValueError("divisor_override must not be 0")
    if not count_include_pad:
        windows = [one._replace(low=0, high=high) for one, high in zip(windows, x.shape[2:], strict=True)]
    return _pooled(x, size, windows, maximum=False, override=divisor_override or 0)


def adaptive_avg_pool(x: torch.Tensor, output_size: PerAxis) -> torch.Tensor:
    """As `adaptive_avg_pool1d` and its like, by the rank of `x`."""
    check_tensors(x=x)
    check_image(x, "adaptive_avg_pool")
    check_float(x.dtype, "adaptive_avg_pool")
    counts = per_axis(output_size, x, "output_size")
    if max(counts) == 1:
        return mean(x, tuple(range(2, x.ndim)), keepdims=True)
    pairs = zip(x.shape[2:], counts, strict=True)
    return _pooled(
        x, counts, [Boxes(size, 0, size + count - 1, count, high=size) for size, count in pairs], False
    )
