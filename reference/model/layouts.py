"""Layouts: where in a buffer each element of a tensor lies."""

import itertools
import math

import numpy as np

from opconform.reference.model.call import SCALAR as SCALAR
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array

STRIDED = (
    *("contiguous", "transposed", "strided", "offset", "broadcast", "nchw", "nhwc"),
    *("sliced", "far", "custom"),
)
BLOCKS = {"nChw8c": 8, "nChw16c": 16}
LAYOUTS = (*STRIDED, *BLOCKS, "any", "coo")
FOUR_DIMENSIONAL = ("nchw", "nhwc", *BLOCKS)
ROW_MAJOR = ("contiguous", "offset", "nchw")

SLICES = 3  # a `sliced` tensor is the first of so many in its buffer
FAR = 2**30  # elements between the rows of a `far` tensor
_FAR_ROWS = range(3, 65)  # the third starts at 2^31, and each costs a page of memory


def allocated_shape(shape: Shape) -> Shape:
    """A negative dimension, which a library must refuse, holds nothing."""
    return tuple([max(size, 0) for size in shape]) if shape and min(shape) < 0 else shape


def _packed(shape: Shape, order: list[int], step: int = 1) -> Shape:
    """Strides that store the axes in `order`, outermost first, with `step` between elements."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def sliced_strides(shape: Shape, axis: int = -1) -> Shape:
    """Those of a slice along `axis` of a row-major buffer, as q is of a packed qkv."""
    wider = [size * SLICES if at == axis % len(shape) else size for at, size in enumerate(shape)]
    return _packed(tuple(wider), list(range(len(shape))))


def _far_strides(shape: Shape) -> Shape:
    """A vector is a column. More than 8 rows lie closer, so that they reach past 2^32 but not 2^33."""
    rows, length = (shape, 1) if len(shape) < 2 else (shape[:-1], shape[-1])
    gap = min(FAR, 8 * FAR >> (math.prod(rows) - 1).bit_length())
    return _packed(rows, list(range(len(rows))), max(gap, length)) + (1,) * (len(shape) > 1)


def element_strides(shape: Shape, layout: str, strides: Shape | None = None) -> Shape:
    """The strides, in elements, of a layout that is not blocked. Explicit `strides` take their place."""
    if strides is not None:
        return strides
    order = list(range(len(shape)))
    if layout == "transposed":
        return _packed(shape, order[::-1])
    if layout == "nhwc":
        return _packed(shape, [0, 2, 3, 1])
    if layout == "broadcast" and shape:
        return (0, *_packed(shape, order)[1:])
    if layout == "sliced":
        return sliced_strides(shape)
    if layout == "far":
        return _far_strides(shape)
    if layout == "custom" and shape:  # padded rows, and two axes swapped as attention's heads and tokens are
        order[-3:-1] = reversed(order[-3:-1])
        return _packed((*shape[:-1], shape[-1] + 1), order)
    return _packed(shape, order, 2 if layout == "strided" else 1)


def fits(layout: str, shape: Shape) -> bool:
    """Whether a generator may give a tensor of this shape the layout."""
    if layout == SCALAR:
        return False
    if layout == "far":
        return min(shape, default=0) > 0 and math.prod(shape[:-1] or shape) in _FAR_ROWS
    return len(shape) == 4 or layout not in FOUR_DIMENSIONAL


def has_layout(shape: Shape, strides: Shape, layout: str) -> bool:
    """Whether the name describes these strides. The stride of an axis of size 1 never matters."""
    if layout not in STRIDED or (layout in FOUR_DIMENSIONAL and len(shape) != 4):
        return False
    if layout == "custom" or min(shape, default=1) < 1:
        return True
    if layout == "sliced":  # along any axes, of a buffer of any width
        steps = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
        return (not shape or shape[-1] == 1 or strides[-1] == 1) and all(
            stride > 0 and outer % stride == 0 and outer >= size * stride
            for (_, outer), (size, stride) in itertools.pairwise([*steps, (1, 1)])
        )
    usual = element_strides(shape, layout)
    return all(size == 1 or one == other for size, one, other in zip(shape, strides, usual, strict=True))


def layout_of(shape: Shape, strides: Shape) -> str:
    """The layout's name for a tensor with explicit strides: "custom" if no other describes them."""
    names = ("contiguous", "transposed", "strided", "broadcast", "nhwc", "far", "sliced", "custom")
    return next(name for name in names if has_layout(shape, strides, name))


def blocked_shape(shape: Shape, layout: str) -> Shape:
    """How a blocked layout is stored: [n, channel blocks, h, w, block], with zeros as padding."""
    block = BLOCKS[layout]
    batch, channels, height, width = shape
    return (batch, math.ceil(channels / block), height, width, block)


def to_blocks(values: Array, layout: str) -> Array:
    batch, blocks, height, width, block = blocked_shape(values.shape, layout)
    padded = np.zeros((batch, blocks * block, height, width), values.dtype)
    padded[:, : values.shape[1]] = values
    return padded.reshape(batch, blocks, block, height, width).transpose(0, 1, 3, 4, 2)


def from_blocks(stored: Array) -> Array:
    """Blocked storage in logical order, with the padding as extra channels."""
    batch, blocks, height, width, block = stored.shape
    return stored.transpose(0, 1, 4, 2, 3).reshape(batch, blocks * block, height, width)
