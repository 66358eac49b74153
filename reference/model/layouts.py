"""Layouts: where in a buffer each element of a tensor lies."""

import math

import numpy as np

from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array

STRIDED = ("contiguous", "transposed", "strided", "offset", "broadcast", "nchw", "nhwc")
BLOCKS = {"nChw8c": 8, "nChw16c": 16}
LAYOUTS = (*STRIDED, *BLOCKS, "any", "coo")
FOUR_DIMENSIONAL = ("nchw", "nhwc", *BLOCKS)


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


def element_strides(shape: Shape, layout: str) -> Shape:
    """The strides, in elements, of a layout that is not blocked."""
    order = list(range(len(shape)))
    if layout == "transposed":
        return _packed(shape, order[::-1])
    if layout == "nhwc":
        return _packed(shape, [0, 2, 3, 1])
    if layout == "broadcast" and shape:
        return (0, *_packed(shape, order)[1:])
    return _packed(shape, order, 2 if layout == "strided" else 1)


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
