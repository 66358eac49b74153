"""astype, quantize and dequantize. Each rounds once, and a cast to float8 saturates."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_float, check_tensors, one_axis
from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.numerics import convert, divide
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import Shape, index_dtype, merge_axes, reach

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_QUANTIZED = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, *_FLOAT8)


@triton.jit
def _to_odd(x: tl.tensor) -> tl.tensor:
    """To float32, cut, and odd if any bit was lost. A coarser rounding after it is as good as a first."""
    if x.dtype.is_int() and x.dtype.primitive_bitwidth == 64:
        sticky = (x >> 11 << 11) | (((x & 2047) != 0).to(x.dtype) << 11)
        x = tl.where(tl.abs(x.to(tl.float64)) < 9007199254740992.0, x, sticky)
    x = x.to(tl.float64)
    near = x.to(tl.float32)
    back = near.to(tl.float64)
    bits = near.to(tl.int32, bitcast=True) - (tl.abs(back) > tl.abs(x)).to(tl.int32)
    return (bits | ((back != x) & (x == x)).to(tl.int32)).to(tl.float32, bitcast=True)


@triton.jit
def _cast(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if x.dtype.primitive_bitwidth < 32:
        x = x.to(tl.float32 if x.dtype.is_floating() else tl.int32)
    if dtype.is_floating() and dtype.primitive_bitwidth < 32 and x.dtype != tl.float32:
        x = _to_odd(x)
    return convert(x, dtype)


@triton.jit
def _offsets(place: tl.tensor, sizes: tl.tuple, strides: tl.tuple, blocks: tl.tuple) -> tl.tensor:
    """Axes come fastest first. Without `blocks`, each element has a place of its own."""
    offsets = tl.zeros_like(place)
    for axis in tl.static_range(len(sizes)):
        along = place if axis == len(sizes) - 1 else place % sizes[axis]
        place = place // sizes[axis]
        if len(blocks) > 0:
            along = along // blocks[axis]
        offsets += along * strides[axis]
    return offsets


@triton.jit
def _astype(
    x: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILE: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(INDEX) * TILE + tl.arange(0, TILE)
    values = tl.load(x + _offsets(place, sizes, strides[0], ()), place < count)
    tl.store(out + _offsets(place, sizes, strides[1], ()), _cast(values, out.dtype.element_ty), place < count)


@triton.jit
def _round_to_even(x: tl.tensor) -> tl.tensor:
    below = tl.floor(x)
    excess, is_odd = x - below, tl.floor(below * 0.5) * 2 != below
    return below + ((excess > 0.5) | ((excess == 0.5) & is_odd)).to(x.dtype)


@triton.jit
def _rescale(
    x: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    zero_point: tl.tensor,
    count: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    blocks: tl.tuple,
    LEAST: tl.constexpr,
    MOST: tl.constexpr,
    WORK: tl.constexpr,
    TILE: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """With limits it quantises, and without them it dequantises."""
    place = tl.program_id(0).to(INDEX) * TILE + tl.arange(0, TILE)
    mask = place < count
    values = tl.load(x + _offsets(place, sizes, strides[0], ()), mask)
    scales = _cast(tl.load(scale + _offsets(place, sizes, strides[2], blocks), mask, 1), WORK)
    points = tl.zeros((TILE,), tl.int64)
    if zero_point is not None:
        points = tl.load(zero_point + _offsets(place, sizes, strides[3], blocks), mask).to(tl.int64)
    if LEAST is None:
        steps = values if values.dtype.is_floating() else values.to(tl.int64) - points
        result = _cast(_cast(steps, WORK) * scales, out.dtype.element_ty)
    elif out.dtype.element_ty.is_floating():
        ratio = divide(_cast(values, WORK), scales)
        ratio = tl.where(ratio < LEAST, LEAST, tl.where(ratio > MOST, MOST, ratio))
        result = _cast(ratio, out.dtype.element_ty)
    else:
        ratio = tl.minimum(tl.maximum(divide(_cast(values, WORK), scales), -1e15), 1e15)
        whole = _round_to_even(ratio).to(tl.int64) + points
        result = tl.minimum(tl.maximum(whole, LEAST), MOST).to(out.dtype.element_ty)
    tl.store(out + _offsets(place, sizes, strides[1], ()), result, mask)


def _launch(kernel: Any, x: torch.Tensor, out: torch.Tensor, **arguments: Any) -> None:
    tensors = [x, out, *[one for one in arguments.values() if isinstance(one, torch.Tensor)]]
    tile, furthest = machine_for(x.device).tile, max(reach(one.shape, one.stride()) for one in tensors)
    arguments = {
        "x": x,
        "out": out,
        "count": x.numel(),
        **arguments,
        "TILE": tile,
        "INDEX": index_dtype(furthest),
    }
    Launch(kernel, -(-x.numel() // tile), max(tile // 512, 1), arguments).run(x.device)


def _checkable(tensor: Any) -> Any:
    """`check_tensors` knows no float8, which only these kernels convert."""
    return tensor.view(torch.uint8) if getattr(tensor, "dtype", None) in _FLOAT8 else tensor


def astype(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A copy of `x` in `dtype`. A float is cut toward zero to make an integer, and integers wrap."""
    check_tensors(x=_checkable(x), dtype=_checkable(torch.empty(0, dtype=dtype, device=x.device)))

    def fill(result: torch.Tensor) -> None:
        side, strides = merge_axes(tuple(x.shape), range(x.ndim), [x.stride(), result.stride()])
        _launch(_astype, x, result, sizes=side.sizes, strides=tuple(strides))

    source = x.dtype
    return produce(fill, [x], dtype, None, Backward(lambda upstream: [astype(upstream, source)]))


def _blocks(shape: Shape, axis: int | None, block_size: int | Sequence[int]) -> tuple[Shape, Shape]:
    """The sides of the blocks that share a scale, and the scale's shape."""
    if not isinstance(block_size, int):
        sides = [1] * (len(shape) - len(block_size)) + list(block_size)
    else:
        sides = [1 if block_size else max(size, 1) for size in shape]
        if block_size or axis is not None:
            if not shape:
                raise IndexError("a 0-d tensor has no axis")
            sides[one_axis(-1 if axis is None else axis, len(shape))[0]] = block_size or 1
    if len(sides) != len(shape) or min(sides, default=1) < 1 or block_size in ((), []):
        raise ValueError(f"block_size={block_size} does not suit a tensor of shape {list(shape)}")
    counts = tuple(-(-size // side) for size, side in zip(shape, sides, strict=True))
    return tuple(sides), counts if block_size else () if axis is None else (counts[axis],)


def _rescaled(
    x: torch.Tensor,
    scale: torch.Tensor,
    zero_point: torch.Tensor | None,
    granularity: tuple[int | None, int | Sequence[int]],
    dtype: torch.dtype,
    limits: tuple[float, float] | None,
) -> torch.Tensor:
    given = {"scale": scale} | ({} if zero_point is None else {"zero_point": _checkable(zero_point)})
    check_tensors(x=_checkable(x), **given)
    real, quantized = (x.dtype, dtype) if limits else (dtype, x.dtype)
    check_float(scale.dtype, "a scale")
    if quantized not in _QUANTIZED or real in _FLOAT8 or not real.is_floating_point:
        raise TypeError(f"there is no quantising between {real} and {quantized}")
    sides, wanted = _blocks(tuple(x.shape), *granularity)
    if any(tuple(one.shape) not in (wanted, wanted or (1,)) for one in given.values()):
        raise ValueError(f"scale and zero_point must have shape {list(wanted)}")
    out = torch.empty_like(x, dtype=dtype)
    if not x.numel():
        return out
    counts = [-(-size // side) for size, side in zip(x.shape, sides, strict=True)]
    parameters = [one.reshape(counts) for one in given.values()]
    _launch(
        _rescale,
        x,
        out,
        scale=parameters[0],
        zero_point=parameters[1] if parameters[1:] and quantized not in _FLOAT8 else None,
        sizes=(*x.shape[::-1],) or (1,),
        strides=tuple(one.stride()[::-1] or (0,) for one in (x, out, parameters[0], parameters[-1])),
        blocks=sides[::-1] or (1,),
        LEAST=limits and limits[0],
        MOST=limits and limits[1],
        WORK=tl.float64 if torch.float64 in (real, scale.dtype) else tl.float32,
    )
    return out


def quantize(
    x: torch.Tensor,
    scale: torch.Tensor,
    zero_point: torch.Tensor | None = None,
    *,
    axis: int | None = None,
    block_size: int | Sequence[int] = 0,
    dtype: torch.dtype = torch.int8,
    quant_min: int | None = None,
    quant_max: int | None = None,
) -> torch.Tensor:
    """`x / scale`, rounded half to even, plus `zero_point`, and saturated. Float8 has no zero point."""
    if dtype not in _QUANTIZED:
        raise TypeError(f"cannot quantise to {dtype}")
    info: Any = torch.finfo(dtype) if dtype in _FLOAT8 else torch.iinfo(dtype)
    limits = info.min if quant_min is None else quant_min, info.max if quant_max is None else quant_max
    if not info.min <= limits[0] <= limits[1] <= info.max:
        raise ValueError(f"{limits[0]} to {limits[1]} is no range of {dtype}")
    return _rescaled(x, scale, zero_point, (axis, block_size), dtype, limits)


def dequantize(
    x: torch.Tensor,
    scale: torch.Tensor,
    zero_point: torch.Tensor | None = None,
    *,
    axis: int | None = None,
    block_size: int | Sequence[int] = 0,
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """`(x - zero_point) * scale`, by default in the scale's dtype."""
    check_tensors(scale=scale)
    return _rescaled(x, scale, zero_point, (axis, block_size), dtype or scale.dtype, None)
