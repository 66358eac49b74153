"""Enclosures of rows too long to widen at once, made a range of columns at a time.

The engine cuts a large call into blocks of whole rows. What is here serves where one row is still too much.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np

from opconform.reference.bounds.intervals import Deferred, Enclosure
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array

BLOCK = 1 << 16  # elements, whose temporaries stay in the cache
LONGEST_WHOLE = 16 * BLOCK  # elements

Index = tuple[slice, ...]
ALL = slice(None)
Stretches = Iterator[tuple[slice, Enclosure]]  # for each range of columns in turn

_Piece = TypeVar("_Piece")
_Other = TypeVar("_Other")
_More = ParamSpec("_More")


def block_indices(shape: Shape, size: int = BLOCK) -> Iterator[Index]:
    """Cut a shape into blocks of at most `size` elements, in order. An axis of size 1 is never cut."""
    inner, axis = 1, len(shape) - 1
    while axis >= 0 and inner * shape[axis] <= size:
        inner *= shape[axis]
        axis -= 1
    if axis < 0 or 0 in shape:
        yield (ALL,) * len(shape)
        return
    step, whole = size // inner, (ALL,) * (len(shape) - axis - 1)
    for outer in np.ndindex(shape[:axis]):
        fixed = [slice(at, at + 1) if count > 1 else ALL for at, count in zip(outer, shape, strict=False)]
        for start in range(0, shape[axis], step):
            yield (*fixed, slice(start, start + step), *whole)


def stretches(count: int, length: int, size: int = BLOCK) -> list[slice]:
    """Cut the columns of `count` rows into ranges that hold about `size` elements."""
    if count * length <= size:
        return [ALL]
    width = max(size // count, 1)
    return [slice(start, start + width) for start in range(0, length, width)]


class Blockwise(Deferred):
    """A large enclosure, with no set of valid answers. The engine reads its `parts`, and never all of it."""

    def __init__(self, shape: Shape, parts: Callable[[], Iterator[tuple[Index, Enclosure]]]) -> None:
        super().__init__(shape)
        self.parts = parts

    def make(self) -> Enclosure:
        parts = list(self.parts())
        if len(parts) == 1:
            return parts[0][1]
        exact, low, high = np.empty((3, *self.shape), parts[0][1].exact.dtype)
        also = np.zeros(self.shape, np.uint8)
        for index, part in parts:
            exact[index], low[index], high[index] = part.exact, part.low, part.high
            also[index] = 0 if part.also is None else part.also
        return Enclosure(exact, low, high, also if also.any() else None)


def blockwise(shape: Shape, compute: Callable[[Index], Enclosure]) -> Enclosure:
    """An enclosure of which `compute` gives any block."""
    if math.prod(shape) <= BLOCK:
        return compute((ALL,) * len(shape))
    return Blockwise(shape, lambda: ((index, compute(index)) for index in block_indices(shape)))


def by_columns(
    scan: Callable[Concatenate[Array, _More], Stretches],
) -> Callable[Concatenate[Array, _More], Enclosure]:
    """Turn a generator that works its way along rows into a function that gives their enclosure."""

    @functools.wraps(scan)
    def whole(rows: Array, /, *args: _More.args, **options: _More.kwargs) -> Enclosure:
        if rows.size <= BLOCK:
            return next(scan(rows, *args, **options))[1]
        return Blockwise(rows.shape, lambda: (((ALL, at), part) for at, part in scan(rows, *args, **options)))

    return whole


class Pieces(Generic[_Piece]):
    """What `make` gives for each range of columns. One piece is made once, and several at each reading."""

    def __init__(self, shape: Shape, places: list[slice], make: Callable[[slice], _Piece]) -> None:
        self.shape, self._places, self._make = shape, places, make
        self.first = make(places[0])

    @property
    def only(self) -> _Piece:
        assert len(self._places) == 1
        return self.first

    def __iter__(self) -> Iterator[tuple[slice, _Piece]]:
        yield self._places[0], self.first
        for place in self._places[1:]:
            yield place, self._make(place)

    def map(self, function: Callable[..., _Other], **beside: Array) -> "Pieces[_Other]":
        """`function` gets each piece, and by name the same columns of each vector `beside` the rows."""
        start = self._places[0]

        def make(place: slice) -> _Other:
            piece = self.first if place is start else self._make(place)
            return function(piece, **{name: vector[place] for name, vector in beside.items()})

        return Pieces(self.shape, self._places, make)

    def enclose(self, formula: Callable[..., Enclosure], **beside: Array) -> Enclosure:
        """As `map`, for a formula that gives the enclosure of each element of a piece."""
        found = self.map(formula, **beside)
        if len(self._places) == 1:
            return found.first
        return Blockwise(self.shape, lambda: (((ALL, columns), part) for columns, part in found))

    def fold(
        self, ufunc: np.ufunc, terms: Callable[[_Piece], tuple[Array, ...]], **initial: Any
    ) -> list[Array]:
        """Reduce each array that `terms` gives along the whole of its rows, to the shape [rows, 1]."""
        found = [ufunc.reduce(one, -1, keepdims=True, **initial) for one in terms(self.first)]
        for place in self._places[1:]:
            more = terms(self._make(place))
            found = [
                ufunc(so_far, ufunc.reduce(one, -1, keepdims=True))
                for so_far, one in zip(found, more, strict=True)
            ]
        return found


def column_pieces(rows: Array, prepare: Callable[[Array], Array], whole: bool = False) -> Pieces[Array]:
    """Rows of shape [count, length], cut only if they are long and need not stay `whole`."""
    places = [ALL] if whole or rows.size <= LONGEST_WHOLE else stretches(*rows.shape)
    return Pieces(rows.shape, places, lambda columns: prepare(rows[:, columns]))


class Running:
    """Folds along rows that arrive piece by piece. Each quantity carries on from its last value, by name."""

    def __init__(self, each_prefix: bool = True) -> None:
        self.each_prefix = each_prefix
        self.last: dict[str, Array] = {}

    def __call__(self, name: str, values: Array, ufunc: np.ufunc = np.add) -> Array:
        found = ufunc.accumulate(values, -1) if self.each_prefix else ufunc.reduce(values, -1, keepdims=True)
        if name in self.last:
            found = ufunc(self.last[name], found)
        self.last[name] = found[:, -1:]
        return found
