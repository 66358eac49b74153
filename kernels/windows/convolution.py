"""Convolution as a matrix product whose left operand, the patches of the image, is gathered as it is read.

A row of that operand is a pixel of the result. A column is a tap and a channel, with the channel fastest.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_float, check_tensors
from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.numerics import HALVES, TRITON_DTYPES, accumulator, convert
from opconform.kernels.results import Backward, tracked
from opconform.kernels.space import Shape
from opconform.kernels.sums import SUM
from opconform.kernels.templates import reduce
from opconform.kernels.windows.images import (
    PerAxis,
    check_image,
    has_channels_last,
    index_for,
    new_image,
    per_axis,
    volume,
)

_LEAST = 16  # side of a `tl.dot`


class Walk(NamedTuple):
    """Along one axis, tap `t` of pixel `p` reads the element `p * stride + t * dilation + shift`."""

    stride: int = 1
    dilation: int = 1
    shift: int = 0


@triton.jit
def _digits(number: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    """The place in [any, *sizes] that has this flat number."""
    line = number // sizes[2]
    plane = line // sizes[1]
    return plane // sizes[0], plane % sizes[0], line % sizes[1], number % sizes[2]


@triton.jit
def _offset(first: tl.tensor, second: tl.tensor, place: tl.tuple, strides: tl.tuple) -> tl.tensor:
    inner = place[1] * strides[2] + place[2] * strides[3] + place[3] * strides[4]
    return first * strides[0] + second * strides[1] + inner


@triton.jit
def _patches(
    x: tl.tensor,
    strides: tl.tuple,
    sizes: tl.tuple,
    walks: tl.tuple,
    pixel: tl.tuple,
    tap: tl.tuple,
    channel: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    # A row's part and a column's part of each address are apart, so that a loop computes only one of them.
    row, column = pixel[0] * strides[0], channel * strides[1]
    for axis in tl.static_range(3):
        start, step = pixel[axis + 1] * walks[axis][0] + walks[axis][2], tap[axis + 1] * walks[axis][1]
        mask = mask & (step >= -start) & (step < sizes[axis] - start)
        row, column = row + start * strides[axis + 2], column + step * strides[axis + 2]
    return tl.load(x + (row + column), mask, other=0)


@triton.jit
def conv_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    result: tl.tensor,
    strides: tl.tuple,
    sizes: tl.tuple,
    kernel: tl.tuple,
    counts: tl.tuple,
    walks: tl.tuple,
    pixels: tl.tensor,
    channels: tl.tensor,
    filters: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    biased: tl.tensor,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(INDEX)
    row_blocks, column_blocks = (
        tl.cdiv(tl.cast(pixels, INDEX), ROWS),
        tl.cdiv(tl.cast(filters, INDEX), COLUMNS),
    )
    column = program % column_blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row = program // column_blocks % row_blocks * ROWS + tl.arange(0, ROWS)[:, None]
    group = program // (row_blocks * column_blocks)
    pixel = _digits(row, counts)
    weight += group * strides[3][0]
    total = tl.full((ROWS, COLUMNS), 0, WIDE)
    for step in range(steps):
        inner = tl.cast(step, INDEX) * DEPTH + tl.arange(0, DEPTH)
        across, down = inner[None, :], inner[:, None]
        tap, channel = _digits(across // channels, kernel), group * channels + across % channels
        left = _patches(x, strides[0], sizes, walks, pixel, tap, channel, (row < pixels) & (across < depth))
        places = _offset(column, down % channels, _digits(down // channels, kernel), strides[1])
        right = tl.load(weight + places, (column < filters) & (down < depth), other=0)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=WIDE)
    own = group * filters + column
    total += tl.load(bias + own * strides[3][1], (column < filters) & (biased != 0), other=0).to(WIDE)
    places = _offset(pixel[0], own, pixel, strides[2])
    tl.store(result + places, convert(total, result.dtype.element_ty), (row < pixels) & (column < filters))


@triton.jit
def filters_kernel(
    x: tl.tensor,
    responses: tl.tensor,
    parts: tl.tensor,
    strides: tl.tuple,
    sizes: tl.tuple,
    kernel: tl.tuple,
    counts: tl.tuple,
    walks: tl.tuple,
    pixels: tl.tensor,
    channels: tl.tensor,
    filters: tl.tensor,
    groups: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The weight's gradient over one stretch of pixels. `parts` is [stretches, groups, filters, depth]."""
    program = tl.program_id(0).to(INDEX)
    row_blocks, column_blocks = (
        tl.cdiv(tl.cast(filters, INDEX), ROWS),
        tl.cdiv(tl.cast(depth, INDEX), COLUMNS),
    )
    column = program % column_blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row = program // column_blocks % row_blocks * ROWS + tl.arange(0, ROWS)[:, None]
    part = program // (row_blocks * column_blocks)
    group, stretch = part % groups, part // groups
    tap, channel = _digits(column // channels, kernel), group * channels + column % channels
    total = tl.full((ROWS, COLUMNS), 0, parts.dtype.element_ty)
    for step in range(steps):
        inner = (stretch * steps + step) * DEPTH + tl.arange(0, DEPTH)
        across, down = inner[None, :], inner[:, None]
        pixel = _digits(across, counts)
        places = _offset(pixel[0], group * filters + row, pixel, strides[1])
        left = tl.load(responses + places, (row < filters) & (across < pixels), other=0)
        mask = (column < depth) & (down < pixels)
        right = _patches(x, strides[0], sizes, walks, _digits(down, counts), tap, channel, mask)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=parts.dtype.element_ty)
    tl.store(parts + (part * filters + row) * depth + column, total, (row < filters) & (column < depth))


def _tile(x: torch.Tensor, channels: int, rows: int, columns: int) -> Shape:
    """Each gathered element holds an address and a mask, so the tile is smaller than a plain product's."""
    most = machine_for(x.device).matrix
    tile = [most[0], most[1], min(most[2], 64)]
    if most[0] > 2 * _LEAST:
        tile = tile if x.dtype in HALVES else [size // 2 for size in tile]
        if x.dtype in HALVES and not (has_channels_last(x) and channels % _LEAST == 0):
            tile[0] //= 2  # without vector loads, no two elements share those
        tile[:2] = [
            min(size, triton.next_power_of_2(need)) for size, need in zip(tile, (rows, columns), strict=False)
        ]
    return tuple(max(size, _LEAST) for size in tile)


def _shared(
    x: torch.Tensor, counted: torch.Tensor, kernel: Sequence[int], walks: Sequence[Walk]
) -> dict[str, object]:
    """`counted` has an element for each window. Both tensors have three spatial axes."""
    return {
        "x": x,
        "sizes": tuple(x.shape[2:]),
        "kernel": (*[1] * (3 - len(kernel)), *[max(size, 1) for size in kernel]),
        "counts": tuple(counted.shape[2:]),
        "walks": tuple(map(tuple, [*[Walk()] * (3 - len(walks)), *walks])),
        "pixels": counted.numel() // counted.shape[1],
    }


def _farthest(x: torch.Tensor, kernel: Sequence[int], walks: Sequence[Walk]) -> int:
    """No offset is beyond this, not even that of a tap in the padding."""
    spans = [abs(walk.shift) + taps * abs(walk.dilation) for taps, walk in zip(kernel, walks, strict=True)]
    return sum(map(operator.mul, spans, x.stride()[-len(spans) :])) + sum(
        map(operator.mul, x.shape, x.stride())
    )


def _correlate(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    result: torch.Tensor,
    walks: Sequence[Walk],
) -> None:
    """`weight` is [groups, filters, channels, *kernel]."""
    groups, filters, channels, *kernel = weight.shape
    x, result, one = volume(x), volume(result), volume(weight[0])
    pixels, depth = result.numel() // result.shape[1], channels * math.prod(kernel)
    tile = _tile(x, channels, pixels, filters)
    arguments = _shared(x, result, kernel, walks) | {
        "weight": weight if depth else x,
        "bias": x if bias is None else bias,
        "result": result,
        "strides": (
            x.stride(),
            one.stride(),
            result.stride(),
            (weight.stride(0), 1 if bias is None else bias.stride(0)),
        ),
        "channels": channels,
        "filters": filters,
        "depth": depth,
        "steps": -(-depth // tile[2]),
        "biased": int(bias is not None),
        "WIDE": TRITON_DTYPES[accumulator(x.dtype)],
        "INDEX": index_for(
            x, weight, result, *[] if bias is None else [bias], least=_farthest(x, kernel, walks)
        ),
    }
    arguments |= zip(("ROWS", "COLUMNS", "DEPTH"), tile, strict=True)
    programs = groups * -(-pixels // tile[0]) * -(-filters // tile[1])
    Launch(conv_kernel, programs, 8, arguments, all_registers=True).run(x.device)


def _spread(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    result: torch.Tensor,
    walks: Sequence[Walk],
) -> None:
    """The transpose of `_correlate`. Pixels a stride apart meet the same taps, and so are one correlation."""
    weight = weight.transpose(1, 2)
    phases = []
    for size, taps, (stride, dilation, shift) in zip(result.shape[2:], weight.shape[3:], walks, strict=True):
        common, own = math.gcd(stride, dilation), []
        for phase in range(min(stride, size)):
            first = next((tap for tap in range(taps) if (phase - shift - tap * dilation) % stride == 0), taps)
            walk = Walk(1, -dilation // common, (phase - shift - first * dilation) // stride)
            own.append((slice(phase, None, stride), slice(first, None, stride // common), walk))
        phases.append(own)
    for chosen in itertools.product(*phases):
        pixels, kept, back = zip(*chosen, strict=True)
        _correlate(x, weight[..., *kept], bias, result[..., *pixels], back)


def _filters(
    x: torch.Tensor, responses: torch.Tensor, weight: torch.Tensor, groups: int, walks: Sequence[Walk]
) -> torch.Tensor:
    """Its sums are long and few, so programs take stretches of them, and a reduction adds those in order."""
    filters, channels, kernel = weight.shape[0] // groups, weight.shape[1], weight.shape[2:]
    x, responses, depth = volume(x), volume(responses), channels * math.prod(kernel)
    tile = _tile(x, channels, filters, depth)
    tiles = groups * -(-filters // tile[0]) * -(-depth // tile[1])
    blocks = max(-(-responses.numel() // responses.shape[1] // tile[2]), 1)
    machine = machine_for(x.device)
    steps = -(-blocks // max(machine.busy // machine.tile // tiles, 1))
    parts = x.new_empty((-(-blocks // steps), len(weight), *kernel, channels), dtype=accumulator(x.dtype))
    arguments = _shared(x, responses, kernel, walks) | {
        "responses": responses,
        "parts": parts,
        "strides": (x.stride(), responses.stride()),
        "channels": channels,
        "filters": filters,
        "groups": groups,
        "depth": depth,
        "steps": steps,
        "INDEX": index_for(x, responses, parts, least=_farthest(x, kernel, walks)),
    }
    arguments |= zip(("ROWS", "COLUMNS", "DEPTH"), tile, strict=True)
    Launch(filters_kernel, len(parts) * tiles, 8, arguments, all_registers=True).run(x.device)
    gradient = torch.empty_like(weight)
    reduce([parts], (0,), [gradient.movedim(1, -1)[None]], SUM)
    return gradient


def _checked(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, groups: int, back: bool
) -> int:
    """The result's count of channels."""
    tensors = {"x": x, "weight": weight} | ({} if bias is None else {"bias": bias})
    check_tensors(**tensors)
    check_float(x.dtype, "a convolution")
    check_image(x, "a convolution")
    if any(one.dtype != x.dtype for one in tensors.values()):
        raise TypeError(f"the weight and the bias must have the dtype of x, {x.dtype}")
    problem = f"the weight {list(weight.shape)} does not suit x {list(x.shape)} with groups={groups}"
    if weight.ndim != x.ndim or not weight.numel() or operator.index(groups) < 1 or len(weight) % groups:
        raise ValueError(problem)
    channels, filters = (weight.shape[1] * groups, len(weight))[:: -1 if back else 1]
    if channels != x.shape[1]:
        raise ValueError(problem)
    if bias is not None and bias.shape != (filters,):
        raise ValueError(f"the bias must have shape [{filters}], not {list(bias.shape)}")
    return filters


def _walks(x: torch.Tensor, stride: PerAxis, padding: PerAxis, dilation: PerAxis) -> list[Walk]:
    shifts = [-size for size in per_axis(padding, x, "padding", 0)]
    return list(map(Walk, per_axis(stride, x, "stride"), per_axis(dilation, x, "dilation"), shifts))


def _convolved(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    groups: int,
    walks: list[Walk],
    shape: Shape,
    back: bool,
) -> torch.Tensor:
    if min(shape[2:]) < 1:
        raise ValueError(
            f"the result would have no pixel: x is {list(x.shape)}, the weight {list(weight.shape)}"
        )
    there, home = (_spread, _correlate) if back else (_correlate, _spread)

    def forward() -> torch.Tensor:
        result = new_image(x, shape)
        there(x, weight.unflatten(0, (groups, -1)), bias, result, walks)
        return result

    def gradients(upstream: torch.Tensor, x: torch.Tensor, weight: torch.Tensor) -> list[torch.Tensor | None]:
        found: list[torch.Tensor | None] = [None] * len(inputs)
        if x.requires_grad:
            found[0] = gradient = new_image(x, x.shape)
            home(upstream, weight.unflatten(0, (groups, -1)), None, gradient, walks)
        if weight.requires_grad:
            image, responses = (upstream, x) if back else (x, upstream)
            found[1] = _filters(image, responses, weight, groups, walks)
        if bias is not None and bias.requires_grad:
            found[2] = total = bias.new_empty(bias.shape)
            axes = (0, *range(2, x.ndim))
            reduce([upstream], axes, [total.view(1, -1, *[1] * (x.ndim - 2))], SUM)
        return found

    inputs = [x, weight] if bias is None else [x, weight, bias]
    return tracked(forward, Backward(gradients, [x, weight]), inputs)


def conv(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> torch.Tensor:
    """As `conv1d`, `conv2d` or `conv3d`, by the rank of `x`. float32 does not use TF32."""
    filters, walks = _checked(x, weight, bias, groups, back=False), _walks(x, stride, padding, dilation)
    axes = zip(x.shape[2:], weight.shape[2:], walks, strict=True)
    size = [
        (size - 2 * walk.shift - walk.dilation * (taps - 1) - 1) // walk.stride + 1
        for size, taps, walk in axes
    ]
    return _convolved(x, weight, bias, groups, walks, (len(x), filters, *size), back=False)


def conv_transpose(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> torch.Tensor:
    """As `conv_transpose1d` and its like, by the rank of `x`."""
    filters, walks = _checked(x, weight, bias, groups, back=True), _walks(x, stride, padding, dilation)
    axes = zip(
        x.shape[2:], weight.shape[2:], walks, per_axis(output_padding, x, "output_padding", 0), strict=True
    )
    size = [
        (size - 1) * walk.stride + 2 * walk.shift + walk.dilation * (taps - 1) + 1 + extra
        for size, taps, walk, extra in axes
    ]
    return _convolved(x, weight, bias, groups, walks, (len(x), filters, *size), back=True)
