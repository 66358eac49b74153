"""Rows too long to widen at once, read a range of columns at a time."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from opconform.reference.blocks import BLOCK, stretches
from opconform.reference.model.dtypes import Array

LONGEST_WHOLE = 16 * BLOCK  # elements

_Piece = TypeVar("_Piece")
_Other = TypeVar("_Other")


class Pieces(Generic[_Piece]):
    """What `make` gives for each of `places`. A single piece is made once, and several at each reading."""

    def __init__(self, places: list[Any], make: Callable[[Any], _Piece]) -> None:
        self._places, self._make = places, make
        self.first = make(places[0])

    @property
    def only(self) -> _Piece:
        assert len(self._places) == 1
        return self.first

    def __iter__(self) -> Iterator[tuple[Any, _Piece]]:
        yield self._places[0], self.first
        for place in self._places[1:]:
            yield place, self._make(place)

    def map(self, function: Callable[[_Piece], _Other]) -> "Pieces[_Other]":
        start = self._places[0]
        return Pieces(
            self._places, lambda place: function(self.first if place is start else self._make(place))
        )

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
    places = [slice(None)] if whole or rows.size <= LONGEST_WHOLE else stretches(*rows.shape)
    return Pieces(places, lambda columns: prepare(rows[:, columns]))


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
