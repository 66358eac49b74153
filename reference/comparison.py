"""Which elements of an answer lie outside what is expected."""

import numpy as np

from opconform.reference.blocks import Streamed, parts_of
from opconform.reference.bounds.intervals import Expected
from opconform.reference.bounds.pieces import ALL, BLOCK
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import Array


@np.errstate(all="ignore")
def outside(expected: Expected, got: Array) -> Array | None:
    """A mask of the wrong elements of `got`, whose dtype and shape are right; None if there is none."""
    if got.size <= BLOCK:
        valid = expected.admits(got)
        return None if np.count_nonzero(valid) == got.size else np.asarray(~valid)
    wrong = None
    for index, part in parts_of(expected):
        if not (valid := part.admits(got[index])).all():
            wrong = np.zeros(got.shape, bool) if wrong is None else wrong
            wrong[index] = ~valid
    return wrong


def block_at(expected: Expected, place: Shape | None = None) -> tuple[tuple[slice, ...], Expected]:
    """As much of `expected` as is cheap to read, with its index: all of it, unless it is `Streamed`.

    Then it is the block that holds the element at `place`, or by default the first block.
    """
    if not isinstance(expected, Streamed):
        return (ALL,) * expected.low.ndim, expected
    with np.errstate(all="ignore"):
        if place is None:
            return expected.first
        return next(
            (index, part)
            for index, part in parts_of(expected)
            if all(at in range(size)[cut] for at, size, cut in zip(place, expected.shape, index, strict=True))
        )
