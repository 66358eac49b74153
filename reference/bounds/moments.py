"""The mean and the sum of squared deviations of each row, with the errors that sound methods make."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.balls import DIVISION, Steps
from opconform.reference.bounds.intervals import Enclosure, ball
from opconform.reference.bounds.pieces import Pieces
from opconform.reference.bounds.summation import quantum
from opconform.reference.model.dtypes import Array

# Beside the additions: a division, a subtraction and a few products.
_OTHER_ROUNDINGS = DIVISION + 6
# A weighted mean of two means, at each level of a tree of merges.
_MERGE = DIVISION + 2
# Where the additions are exact, only rescaling a partial result rounds. This many such roundings are
# allowed on the way from one element to the result.
_MEAN_RESCALINGS = 1024
_RESCALINGS = 64
_ALTERNATING = 96  # at least, where the errors of neighbouring elements cancel


@dataclass(frozen=True)
class Squares:
    """A sum of squares for each row, shaped [rows, 1]."""

    exact: Array
    low: Array
    high: Array
    overflows: Array  # a sound method may reach infinity on the way


@dataclass(frozen=True)
class Moments:
    length: int
    deviations: Pieces[Array]
    scale: Array  # |mean| + the mean absolute deviation, shaped [rows, 1]
    mean_error: Array
    squares: Squares

    def centred(self, steps: Steps) -> Pieces[Enclosure]:
        """Each element less a computed mean, which is held in the accumulator's dtype even if it is saved."""
        error = self.mean_error + steps.wide.unit * self.scale + steps.wide.underflow
        return self.deviations.map(lambda deviations: steps.store(ball(deviations, error)))


def moments(rows: Pieces[Array], length: int, arithmetic: Arithmetic, in_order: bool = True) -> Moments:
    """Covers two passes, Welford's update and any merging of chunks. Rows are wide and not empty.

    `in_order` says that each row lies along one axis, so that its neighbours are neighbours in a loop.
    """
    first = rows.first[:, :1]
    shifted = rows.map(lambda piece: piece - first)
    shift = shifted.fold(np.add, lambda piece: (piece,))[0] / length
    mean, deviations = first + shift, shifted.map(lambda piece: piece - shift)
    distance, squares = deviations.fold(np.add, lambda piece: (np.abs(piece), piece * piece))
    spread = distance / length
    scale = np.abs(mean) + spread
    growth = arithmetic.growth(_roundings(rows, length, spread, arithmetic, in_order))
    mean_error = growth * scale + length * arithmetic.underflow
    drift = np.sqrt(length * squares) * mean_error  # from the errors of running or partial means
    offset = length * mean_error * mean_error  # from the error of the final mean
    error = growth * (squares + offset) + drift + length * (length + 2) * arithmetic.underflow
    high = squares + error + offset
    # Merging multiplies a squared difference of means by both counts before it divides by their sum,
    # and the first merge may be with an empty state, whose mean is zero.
    overflows = 2 * (high + mean * mean) > arithmetic.largest / length
    bounds = Squares(squares, np.maximum(squares - error, 0), high, overflows)
    return Moments(length, deviations, scale, mean_error, bounds)


def _roundings(
    rows: Pieces[Array], length: int, spread: Array, arithmetic: Arithmetic, in_order: bool
) -> Any:
    """How many roundings can pile up in each row: one an element, but for two kinds of row."""
    others = _OTHER_ROUNDINGS + _MERGE * (length - 1).bit_length()
    # A half accumulator stalls on any long row, and is tried only to label such a failure.
    if length <= _ALTERNATING or arithmetic.precision < 24:
        return length + others
    first = rows.first[:, :1]
    step = quantum(first)
    summable = np.abs(first) * length < step * 2.0**arithmetic.precision
    additions = np.where(summable & (spread == 0), min(length, _MEAN_RESCALINGS), length)
    alternates = in_order & (np.abs(first) == step) & (rows.first[:, 1:2] == -first)
    for columns, piece in rows if alternates.any() else ():
        places = np.arange(*columns.indices(length))
        # The mean must be zero, so an odd element at the end must be too.
        signs = (1 - places % 2 * 2) * (places < length - length % 2)
        alternates &= (piece == first * signs).all(-1, keepdims=True)
    # Such a row gets as many roundings as still leave a count that is off by one in sight.
    allowed = min(max(_ALTERNATING, 2**arithmetic.precision // (5 * length)), length + others)
    return np.where(alternates, allowed, additions + others)


def square_additions(rows: Pieces[Array], length: int, arithmetic: Arithmetic) -> tuple[Array, Array]:
    """The sum of the squares in each row, and how many roundings can pile up in it."""
    squares = rows.map(np.square)
    total, count = squares.fold(np.add, lambda piece: (piece, piece != 0))
    if length <= _RESCALINGS:
        return total, count
    # Powers of two stay exact when a method scales them by one another.
    (least,) = squares.fold(np.minimum, lambda piece: (np.where(piece > 0, piece, np.inf),))
    summable = total < least * 2.0**arithmetic.precision
    if summable.any():
        summable &= squares.fold(np.logical_and, lambda piece: (np.frexp(piece)[0] <= 0.5,))[0]
    return total, np.where(summable, np.minimum(count, _RESCALINGS), count)


def squares_about_zero(rows: Pieces[Array], length: int, arithmetic: Arithmetic) -> Squares:
    exact, additions = square_additions(rows, length, arithmetic)
    error = arithmetic.growth(additions + _OTHER_ROUNDINGS) * exact
    error += (exact > 0) * (length * (length + 2) * arithmetic.underflow)
    high = exact + error
    return Squares(exact, np.maximum(exact - error, 0), high, high > arithmetic.largest)
