"""Large outputs, block by block: temporaries stay in the cache, and the largest are never held whole."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from opconform.reference.bounds.intervals import Accepts, Enclosure, Expected
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array

BLOCK = 1 << 16  # elements
LARGEST_HELD = 1 << 24  # elements; an output with more is computed again each time that it is read

# Freeing one large buffer raises glibc's thresholds, so that it keeps a block's temporaries for the next
# block. Otherwise it returns them to the system each time, and page faults take longer than the arithmetic.
np.empty(256 * BLOCK, np.uint8)

Index = tuple[slice, ...]
_ALL = slice(None)


def block_indices(shape: Shape, size: int = BLOCK) -> Iterator[Index]:
    """Cut a shape into blocks of at most `size` elements, in order. An axis of size 1 is never cut."""
    inner, axis = 1, len(shape) - 1
    while axis >= 0 and inner * shape[axis] <= size:
        inner *= shape[axis]
        axis -= 1
    if axis < 0 or 0 in shape:
        yield (_ALL,) * len(shape)
        return
    step, whole = size // inner, (_ALL,) * (len(shape) - axis - 1)
    for outer in np.ndindex(shape[:axis]):
        fixed = [slice(at, at + 1) if count > 1 else _ALL for at, count in zip(outer, shape, strict=False)]
        for start in range(0, shape[axis], step):
            yield (*fixed, slice(start, start + step), *whole)


def stretches(count: int, length: int, size: int = BLOCK) -> list[slice]:
    """Cut the columns of `count` rows into ranges that hold about `size` elements."""
    if count * length <= size:
        return [_ALL]
    width = max(size // count, 1)
    return [slice(start, start + width) for start in range(0, length, width)]


@dataclass(frozen=True)
class Blockwise:
    """What an op gives in place of a large `Enclosure`: a way to make it, one block after another."""

    shape: Shape
    parts: Callable[[], Iterator[tuple[Index, Enclosure]]]


def blockwise(
    shape: Shape, compute: Callable[[Index], Enclosure], size: int = BLOCK
) -> Enclosure | Blockwise:
    """An output of which `compute` gives any block."""
    if math.prod(shape) <= size:
        return compute((_ALL,) * len(shape))
    return Blockwise(shape, lambda: ((index, compute(index)) for index in block_indices(shape, size)))


Parts = Callable[[], Iterator[tuple[Index, Expected]]]


class Streamed(Expected):
    """An `Expected` too large to hold. Read it through `parts`: each array field assembles all of it."""

    parts: Parts
    _shape: Shape

    def __init__(self, dtype: str, shape: Shape, parts: Parts) -> None:
        vars(self).update(dtype=dtype, _shape=shape, parts=parts)

    @functools.cached_property
    def _whole(self) -> Expected:
        with np.errstate(all="ignore"):
            return _assembled(self._shape, self.parts)

    @functools.cached_property
    def first(self) -> tuple[Index, Expected]:
        """Kept, since the first block of a long row may take a pass over all of it."""
        return next(parts_of(self))

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def exact(self) -> Array:
        return self._whole.exact

    @property
    def low(self) -> Array:
        return self._whole.low

    @property
    def high(self) -> Array:
        return self._whole.high

    @property
    def also(self) -> Array | None:
        return self._whole.also

    @property
    def accepts(self) -> Accepts | None:
        return self._whole.accepts


def finished(found: Enclosure | Blockwise, finish: Callable[[Enclosure], Expected]) -> Expected:
    """Apply `finish`, which works element by element, to an output."""
    if isinstance(found, Enclosure):
        return finish(found)

    def parts() -> Iterator[tuple[Index, Expected]]:
        return ((index, finish(bounded)) for index, bounded in found.parts())

    if math.prod(found.shape) <= LARGEST_HELD:
        return _assembled(found.shape, parts)
    # One pass now finds the switches that the values ask, and whether the call is defined at all.
    (dtype,) = {part.dtype for _, part in parts()}
    return Streamed(dtype, found.shape, parts)


def combined(function: Callable[..., Expected], first: Expected, *others: Expected) -> Expected:
    """Apply `function`, which works element by element, to one or more readings of an output."""
    if not isinstance(first, Streamed):
        return function(first, *others)

    def parts() -> Iterator[tuple[Index, Expected]]:
        for pieces in zip(*[cast(Streamed, reading).parts() for reading in (first, *others)], strict=True):
            yield pieces[0][0], function(*[piece for _, piece in pieces])

    return Streamed(first.dtype, first.shape, parts)


def _assembled(shape: Shape, parts: Parts) -> Expected:
    exact = low = high = also = None
    sets: list[tuple[Index, Accepts]] = []
    for index, part in parts():
        if part.shape == shape:
            return part
        if exact is None or low is None:
            exact, low = np.empty(shape, part.exact.dtype), np.empty(shape, part.low.dtype)
        if high is None and part.low is not part.high:
            high = low.copy()
        exact = exact.astype(np.promote_types(exact.dtype, part.exact.dtype), copy=False)
        exact[index], low[index] = part.exact, part.low
        if high is not None:
            high[index] = part.high
        if part.also is not None:
            also = np.zeros(shape, np.uint8) if also is None else also
            also[index] = part.also
        if part.accepts:
            sets.append((index, part.accepts))
    assert exact is not None and low is not None
    intervals = Expected(part.dtype, exact, low, low if high is None else high, also)

    def accepts(got: Array) -> Array:
        valid = intervals.admits(got)
        for index, accepts_part in sets:
            valid[index] = accepts_part(got[index])
        return valid

    return Expected(part.dtype, exact, low, intervals.high, also, accepts if sets else None)


def parts_of(expected: Expected) -> Iterator[tuple[Index, Expected]]:
    """Any `Expected`, in blocks. One with a set of valid answers comes as it was made."""
    pieces = (
        expected.parts() if isinstance(expected, Streamed) else [((_ALL,) * len(expected.shape), expected)]
    )
    for outer, piece in pieces:
        if piece.accepts or piece.low.size <= BLOCK:
            yield outer, piece
            continue
        for inner in block_indices(piece.shape):
            low = piece.low[inner]
            high = low if piece.low is piece.high else piece.high[inner]
            also = None if piece.also is None else np.broadcast_to(piece.also, piece.shape)[inner]
            starts = [(one.start or 0) + (other.start or 0) for one, other in zip(outer, inner, strict=True)]
            index = tuple([slice(start, start + size) for start, size in zip(starts, low.shape, strict=True)])
            yield index, Expected(piece.dtype, piece.exact[inner], low, high, also)
