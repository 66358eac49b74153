"""What is expected of a large output: put together from its blocks, or read one block at a time."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from opconform.reference.bounds.intervals import Accepts, Expected
from opconform.reference.bounds.pieces import ALL, BLOCK, Index, block_indices
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array

LARGEST_HELD = 1 << 24  # elements; an output with more is computed again each time that it is read

# Freeing one large buffer raises glibc's thresholds, so that it keeps a block's temporaries for the next
# block. Otherwise it returns them to the system each time, and page faults take longer than the arithmetic.
np.empty(256 * BLOCK, np.uint8)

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
            return Assembly(self._shape).add(self.parts()).expected()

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


class Assembly:
    """An output, as its parts arrive. One that is too large to hold is `Streamed`, if `again` can remake it.

    A first pass over it still finds the switches that its values ask, and whether it is defined.
    """

    def __init__(self, shape: Shape, again: Parts | None = None) -> None:
        self._shape, self._again = shape, again if math.prod(shape) > LARGEST_HELD else None
        self._dtype = ""
        self._held: Expected | None = None
        self._sets: list[tuple[Index, Accepts]] = []

    @property
    def streams(self) -> bool:
        return self._again is not None

    def add(self, parts: Iterable[tuple[Index, Expected]]) -> "Assembly":
        for index, part in parts:
            self._dtype = part.dtype
            if self._again:
                continue
            if part.shape == self._shape:
                self._held = part
            else:
                self._write(index, part)
        return self

    def _write(self, index: Index, part: Expected) -> None:
        if not (held := self._held):
            low = np.empty(self._shape, part.low.dtype)
            held = self._held = Expected(part.dtype, np.empty(self._shape, part.exact.dtype), low, low)
        if held.high is held.low and part.low is not part.high:
            held = self._held = replace(held, high=held.low.copy())
        if held.exact.dtype != part.exact.dtype:
            wider = np.promote_types(held.exact.dtype, part.exact.dtype)
            held = self._held = replace(held, exact=held.exact.astype(wider, copy=False))
        if held.also is None and part.also is not None:
            held = self._held = replace(held, also=np.zeros(self._shape, part.also.dtype))
        held.exact[index], held.low[index] = part.exact, part.low
        if held.high is not held.low:
            held.high[index] = part.high
        if held.also is not None and part.also is not None:
            held.also[index] = part.also
        if part.accepts:
            self._sets.append((index, part.accepts))

    def expected(self) -> Expected:
        if self._again:
            return Streamed(self._dtype, self._shape, self._again)
        intervals, sets = self._held, self._sets
        assert intervals

        def accepts(got: Array) -> Array:
            valid = intervals.admits(got)
            for index, accepts_part in sets:
                valid[index] = accepts_part(got[index])
            return valid

        return replace(intervals, accepts=accepts) if sets else intervals


def combined(function: Callable[..., Expected], first: Expected, *others: Expected) -> Expected:
    """Apply `function`, which works element by element, to one or more readings of an output."""
    if not isinstance(first, Streamed):
        return function(first, *others)

    def parts() -> Iterator[tuple[Index, Expected]]:
        for pieces in zip(*[cast(Streamed, reading).parts() for reading in (first, *others)], strict=True):
            yield pieces[0][0], function(*[piece for _, piece in pieces])

    return Streamed(first.dtype, first.shape, parts)


def nested(outer: Index, inner: Index, shape: Shape) -> Index:
    """The place in the whole of a part of `shape`, which lies at `inner` in the block at `outer`."""
    starts = [(one.start or 0) + (other.start or 0) for one, other in zip(outer, inner, strict=True)]
    return tuple([slice(start, start + size) for start, size in zip(starts, shape, strict=True)])


def parts_of(expected: Expected) -> Iterator[tuple[Index, Expected]]:
    """Any `Expected`, in blocks. One with a set of valid answers comes as it was made."""
    pieces = (
        expected.parts() if isinstance(expected, Streamed) else [((ALL,) * len(expected.shape), expected)]
    )
    for outer, piece in pieces:
        if piece.accepts or piece.low.size <= BLOCK:
            yield outer, piece
            continue
        for inner in block_indices(piece.shape):
            low = piece.low[inner]
            high = low if piece.low is piece.high else piece.high[inner]
            also = None if piece.also is None else np.broadcast_to(piece.also, piece.shape)[inner]
            yield nested(outer, inner, low.shape), Expected(piece.dtype, piece.exact[inner], low, high, also)
