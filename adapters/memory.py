"""The memory that a library gets: each tensor in its layout, with poison around it and in its gaps."""

import functools
import math
import zlib

import numpy as np

from opconform.reference import OPS, Call, Destination, Tensor
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, NUMPY, RANGES, Array
from opconform.reference.model.layouts import (
    BLOCKS,
    allocated_shape,
    blocked_shape,
    element_strides,
    from_blocks,
    to_blocks,
)
from opconform.reference.model.records import record

GUARD = 64  # elements before and after a tensor; a multiple of 16 bytes, so that alignment is kept

# What a destination holds before the call. The floats are NaNs with a payload that no arithmetic makes.
_UNWRITTEN = {"float16": 0x7E5A, "bfloat16": 0x7FDA, "float32": 0x7FDA5A5A, "float64": 0x7FFA5A5A5A5A5A5A}


@record
class Placed:
    """A tensor in memory. `stored` is a view of `buffer` that starts at element `offset`.

    `stored` has the logical shape and the layout's strides. For a blocked layout it is the contiguous
    [n, channel blocks, h, w, block] array instead, and for `coo` the contiguous values.
    """

    buffer: Array
    stored: Array
    offset: int
    strides: Shape  # of `stored`, in elements
    dtype: str
    shape: Shape
    layout: str

    def read(self) -> Array:
        """The values in logical order."""
        return from_blocks(self.stored)[:, : self.shape[1]] if self.layout in BLOCKS else self.stored

    def write(self, values: Array) -> None:
        self.stored[...] = to_blocks(values, self.layout) if self.layout in BLOCKS else values

    def checksum(self) -> int:
        return zlib.crc32(self.buffer)  # type: ignore[arg-type]  # NumPy's stubs have buffers from Python 3.12


@functools.lru_cache(4096)
def _geometry(shape: Shape, layout: str, width: int) -> tuple[Shape, Shape, Shape, int, int]:
    """The stored shape, its strides in elements and in bytes, its offset, and the length of the buffer."""
    stored = allocated_shape(shape)
    if layout in BLOCKS:
        stored = blocked_shape(stored, layout)
    strides = element_strides(stored, layout)
    extent = 1 + sum([(size - 1) * stride for size, stride in zip(stored, strides, strict=True)])
    offset = GUARD + (layout == "offset")
    length = offset + (extent if math.prod(stored) else 0) + GUARD
    return stored, strides, tuple([stride * width for stride in strides]), offset, length


def _allocate(dtype: str, shape: Shape, layout: str, poison: Array, room: int = 0) -> Placed:
    width = poison.itemsize
    stored_shape, strides, byte_strides, offset, length = _geometry(shape, layout, width)
    buffer = np.empty(length + room, NUMPY[dtype])
    buffer.view(poison.dtype).fill(poison)
    stored: Array = np.ndarray(stored_shape, buffer.dtype, buffer, offset * width, byte_strides)
    return Placed(buffer, stored, offset, strides, dtype, shape, layout)


@functools.cache
def _stray_value(op: str, dtype: str) -> Array:
    traits = OPS[op].traits
    if traits.stray == "zero":
        value: float = 0
    elif dtype in FLOATS:
        value = (24576 if traits.stray == "large" else -24576) if traits.skips_nan else math.nan
    else:
        value = RANGES[dtype][traits.stray == "large"]
    return np.array(value, NUMPY[dtype])


@functools.cache
def unwritten_bits(dtype: str) -> Array:
    """The bits of a destination element that nothing has written, as an unsigned integer."""
    width = NUMPY[dtype].itemsize
    return np.array(_UNWRITTEN.get(dtype, int.from_bytes(b"\x5a" * width, "little")), f"u{width}")


def place_input(tensor: Tensor, op: str) -> Placed:
    shape = tensor.values.shape if tensor.layout == "coo" else tensor.shape
    placed = _allocate(tensor.dtype, shape, tensor.layout, _stray_value(op, tensor.dtype))
    if placed.stored.size:
        placed.write(tensor.values)
    return placed


def place_destination(out: Destination, room: int = 0) -> Placed:
    """`room` lengthens the guard after it by that many elements."""
    assert out.dtype is not None and out.shape is not None
    return _allocate(out.dtype, out.shape, out.layout, unwritten_bits(out.dtype), room)


def place(call: Call) -> dict[str, Placed]:
    """Each input by name, and "out" and "grad" if the call has them."""
    memory = {name: place_input(tensor, call.op) for name, tensor in call.inputs.items()}
    if call.out:
        memory["out"] = place_destination(call.out)
    if call.grad:
        memory["grad"] = place_input(call.grad, call.op)
    return memory


def decoy_values(call: Call) -> dict[str, Array]:
    """For `call.repeat`: what the inputs hold in the first call. Every element differs from the real one."""
    return {
        name: np.asarray(tensor.values != 1).astype(tensor.values.dtype)
        for name, tensor in call.inputs.items()
        if name != "index" and tensor.values.size
    }
