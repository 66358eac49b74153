"""The memory that a library gets: each tensor in its layout, with poison around it and in its gaps."""

import contextlib
import errno
import functools
import math
import mmap
import sys
import zlib
from types import EllipsisType

import numpy as np

from opconform.adapters.pages import MARGIN, Pages
from opconform.reference import Call, Destination, Tensor
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import COMPLEX, FORMATS, INEXACT, NUMPY, RANGES, TYPES, Array
from opconform.reference.model.layouts import (
    BLOCKS,
    SLICES,
    allocated_shape,
    blocked_shape,
    element_strides,
    from_blocks,
    to_blocks,
)
from opconform.reference.model.placement import extent, far_axes, offsets, strides_problem
from opconform.reference.model.records import record
from opconform.reference.op import Op, Stray
from opconform.reference.spreading import sampled_rows, spread_tensors

GUARD = 64  # elements before and after a tensor; a multiple of 16 bytes, so that alignment is kept
WRAP = 2**31  # an offset that wrapped in 32 bits lands at most so many elements before its tensor
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # `mmap` has it from Python 3.13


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
    # Of a buffer that is mostly untouched virtual memory, the only parts that may be read or copied.
    windows: tuple[slice, ...] | None = None
    rows: Array | EllipsisType = ...  # of `stored`, those that hold a spread call's values

    def read(self) -> Array:
        """The values in logical order."""
        return from_blocks(self.stored)[:, : self.shape[1]] if self.layout in BLOCKS else self.stored

    def write(self, values: Array) -> None:
        self.stored[self.rows] = to_blocks(values, self.layout) if self.layout in BLOCKS else values

    def watched(self) -> list[Array]:
        """The parts of the buffer that hold the tensor and its poison."""
        return [self.buffer] if self.windows is None else [self.buffer[part] for part in self.windows]

    def checksum(self) -> int:
        total = 0
        for part in self.watched():
            total = zlib.crc32(part, total)  # type: ignore[arg-type]  # NumPy's stubs have buffers from 3.12
        return total


@record
class _Geometry:
    shape: Shape  # as stored
    strides: Shape
    byte_strides: Shape
    offset: int
    length: int  # of the buffer
    windows: tuple[slice, ...] | None


@functools.lru_cache(4096)
def _geometry(shape: Shape, layout: str, given: Shape | None, width: int) -> _Geometry:
    shape = allocated_shape(shape)
    if layout in BLOCKS:
        shape = blocked_shape(shape, layout)
    strides, size = element_strides(shape, layout, given), math.prod(shape)
    byte_strides, offset = tuple([stride * width for stride in strides]), GUARD + (layout == "offset")
    if far := far_axes(shape, strides):
        if problem := strides_problem(shape, layout, given):
            raise MemoryError(problem)
        offset += WRAP
        windows = _windows(shape, strides, far, width, offset)
        return _Geometry(shape, strides, byte_strides, offset, windows[-1].stop, windows)
    # A kernel that misreads the strides must find poison, and not whatever follows on the heap.
    misread = size * (SLICES if layout == "sliced" else 1)
    if given and 1 in shape:
        misread = max(misread, min(size * max(given), 1 << 16))
    return _Geometry(
        shape, strides, byte_strides, offset, offset + max(extent(shape, strides), misread) + GUARD, None
    )


def _windows(
    shape: Shape, strides: Shape, far: tuple[int, ...], width: int, offset: int
) -> tuple[slice, ...]:
    """Around each row, and wherever its offset lands that wrapped in 32 bits, as elements or as bytes."""
    starts = offsets(tuple([shape[axis] for axis in far]), tuple([strides[axis] for axis in far])).ravel()
    wrapped = [
        (starts * unit).astype(kind).astype(np.int64) // unit for unit in (1, width) for kind in ("i4", "u4")
    ]
    length = extent(tuple([1 if axis in far else size for axis, size in enumerate(shape)]), strides)
    places = sorted(set(np.concatenate([starts, *wrapped]).tolist()))
    return tuple([slice(offset + place - GUARD, offset + place + length + GUARD) for place in places])


def _untouched(length: int, dtype: np.dtype[np.generic], read_whole: bool = False) -> Array:
    """Zeros that take memory only page by page, as they are written. Raises MemoryError."""
    try:
        pages = mmap.mmap(-1, length * dtype.itemsize, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError from error
        raise
    if sys.platform == "linux":
        pages.madvise(mmap.MADV_DONTDUMP)
        with contextlib.suppress(OSError):  # Linux may be built without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE if read_whole else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype)


def _allocate(
    dtype: str, shape: Shape, layout: str, strides: Shape | None, poison: Array, room: int = 0
) -> Placed:
    width = poison.itemsize
    at = _geometry(shape, layout, strides, width)
    if at.windows is None:
        buffer = np.empty(at.length + room, NUMPY[dtype])
        buffer.view(poison.dtype).fill(poison)
    else:
        buffer = _untouched(at.length, NUMPY[dtype])
        for window in at.windows:
            buffer[window].view(poison.dtype).fill(poison)
    stored: Array = np.ndarray(at.shape, buffer.dtype, buffer, at.offset * width, at.byte_strides)
    return Placed(buffer, stored, at.offset, at.strides, dtype, shape, layout, at.windows)


@functools.cache
def _stray_value(stray: Stray, skips_nan: bool, dtype: str) -> Array:
    if stray == "zero":
        value: float = 0
    elif dtype in INEXACT:
        large = min(24576, FORMATS[dtype].largest)
        value = (large if stray == "large" else -large) if skips_nan else math.nan
    else:
        value = RANGES[dtype][stray == "large"]
    return np.array(complex(value, value) if dtype in COMPLEX else value, NUMPY[dtype])


@functools.cache
def unwritten_bits(dtype: str) -> Array:
    """The bits of a destination element that nothing has written, as an unsigned integer for each part."""
    if dtype in COMPLEX:
        part = unwritten_bits(TYPES[dtype].parts[0])
        return np.array((part, part), [("real", part.dtype), ("imag", part.dtype)])
    return np.array(TYPES[dtype].poison, f"u{NUMPY[dtype].itemsize}")


def place_input(tensor: Tensor, op: Op) -> Placed:
    shape = tensor.values.shape if tensor.layout == "coo" else tensor.shape
    poison = _stray_value(op.stray, op.skips_nan, tensor.dtype)
    if isinstance(pages := tensor.values.base, Pages) and _lies_as_it_arrived(tensor, pages):
        return _place_pages(tensor, pages, poison)
    placed = _allocate(tensor.dtype, shape, tensor.layout, tensor.strides, poison)
    if placed.stored.size:
        placed.write(tensor.values)
    return placed


def _lies_as_it_arrived(tensor: Tensor, pages: Pages) -> bool:
    dense = tensor.layout == "contiguous" and not tensor.strides and tensor.values.flags.c_contiguous
    return dense and tensor.values.nbytes == len(pages)


def _place_pages(tensor: Tensor, pages: Pages, poison: Array) -> Placed:
    skipped, length = MARGIN - GUARD * poison.itemsize, tensor.values.size + 2 * GUARD
    buffer = np.frombuffer(pages.with_margins(), poison.dtype, length, skipped)
    buffer[:GUARD] = buffer[-GUARD:] = poison
    stored, strides = buffer[GUARD:-GUARD].reshape(tensor.shape), element_strides(tensor.shape, tensor.layout)
    return Placed(buffer, stored, GUARD, strides, tensor.dtype, tensor.shape, tensor.layout)


def _place_spread(tensor: Tensor, call: Call) -> Placed:
    """Its rows in a contiguous tensor of `call.spread`. Reading the zeros between them takes no memory."""
    rows, shape, op = sampled_rows(call), (call.spread, *tensor.shape[1:]), call.declaration
    size, length, dtype = math.prod(shape), math.prod(shape[1:]), NUMPY[tensor.dtype]
    offset = GUARD + WRAP * (size * dtype.itemsize > WRAP)
    buffer = _untouched(offset + size + GUARD, dtype, read_whole=True)
    guards = slice(offset - GUARD, offset), slice(offset + size, len(buffer))
    for guard in guards:
        buffer[guard] = _stray_value(op.stray, op.skips_nan, tensor.dtype)
    windows = *guards, *[slice(offset + row * length, offset + (row + 1) * length) for row in rows.tolist()]
    stored, strides = buffer[offset : offset + size].reshape(shape), element_strides(shape, "contiguous")
    stored[rows] = tensor.values
    return Placed(buffer, stored, offset, strides, tensor.dtype, shape, tensor.layout, windows, rows)


def place_destination(out: Destination, room: int = 0) -> Placed:
    """`room` lengthens the guard after it by that many elements."""
    assert out.dtype is not None and out.shape is not None
    return _allocate(out.dtype, out.shape, out.layout, out.strides, unwritten_bits(out.dtype), room)


def place(call: Call) -> dict[str, Placed]:
    """Each of `call.tensors`, and "out" if the call has a destination. That may be an input's own entry."""
    spread = spread_tensors(call) if call.spread and call.result else ()
    memory = {
        name: _place_spread(tensor, call) if name in spread else place_input(tensor, call.declaration)
        for name, tensor in call.tensors.items()
    }
    if out := call.out:
        memory["out"] = memory[out.input] if out.input else place_destination(out)
    return memory


def decoy_values(call: Call) -> dict[str, Array]:
    """For `call.repeat`: what the data inputs hold in the first call. No element is the real one."""
    return {
        name: np.asarray(tensor.values != 1).astype(tensor.values.dtype)
        for name, tensor in call.inputs.items()
        if tensor.values.size and not tensor.is_scalar and call.declaration.signature.input(name).is_data
    }
