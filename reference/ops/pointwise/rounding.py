"""Rounding to whole numbers, and the quotients and remainders that follow from it."""

from collections.abc import Callable

import numpy as np

from opconform.reference.bounds.accuracy import Accuracy, either
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, ball, signed_zeros
from opconform.reference.bounds.slopes import Slope, Slopes
from opconform.reference.model.dtypes import COMPLEX, REALS, Array, FloatFormat
from opconform.reference.op import Op
from opconform.reference.ops.pointwise.declaring import XY, both_signs, standard


def _ties(form: FloatFormat) -> tuple[float, ...]:
    """Ties; the last number with a fraction, and an odd one after it; and the ends of C's integers."""
    return (*both_signs(0.5, 1.5, 2.5, 0.5 / form.unit - 0.5), 0.5 / form.unit + 1, 2.0**31, -(2.0**63))


def _to_whole(
    name: str, summary: str, function: Callable[[Array], Array], dtypes: tuple[str, ...] = REALS
) -> Op:
    return standard(
        name,
        summary,
        lambda x: x if x.dtype.kind in "iu" else function(x),
        dtypes=dtypes,
        rounds=False,
        derivative=lambda steps, x: 0,
        points=_ties,
        integer_points=lambda bits: (2 ** (bits - 2) + 1,),  # which a float of the same width cannot hold
    )


def _divisible(x: Array, y: Array) -> Array:
    """An integer division by zero traps, and so does one whose quotient overflows."""
    if y.dtype.kind not in "iu":
        return np.ones(np.broadcast(x, y).shape, bool)
    return np.asarray((y != 0) & ~((y == -1) & (x == np.iinfo(y.dtype).min)))


def _quotient_error(accuracy: Accuracy, x: Array, y: Array) -> Array:
    """(x - fmod(x, y)) / y errs by two roundings. While that is under 1/2, the nearest integer is exact."""
    error = accuracy.roundings(4)
    return np.where(error < 1, 0, error)


def _floor_divide(x: Array, y: Array) -> Array:
    """With an infinite operand, this is the floor of IEEE's quotient, as the array API standard prefers."""
    if x.dtype.kind != "f":
        return np.asarray(x // y)
    return np.where(np.isinf(x) | np.isinf(y), np.floor(x / y), x // y)


def _as_in_python(found: Enclosure, context: Context, x: Array, y: Array) -> Enclosure:
    """The standard also allows Python's answers: NaN for inf // 2, and -1 for 2 // -inf."""
    if x.dtype.kind != "f" or not (infinite := np.isinf(x) | np.isinf(y)).any():
        return found
    return either(found, signed_zeros(Enclosure(np.where(infinite, x // y, found.exact))))


def _remainder_slopes(whole: Callable[[Array, Array], Array]) -> Callable[..., list[Slope]]:
    def slopes(steps: Slopes, x: Array, y: Array) -> list[Slope]:
        """A rounded quotient that is nearly whole may fall on either side of the jump."""
        quotient = x / y
        error = 8 * steps.stored.unit * np.abs(quotient)
        jumps = (np.abs(quotient - np.rint(quotient)) <= error) | (
            np.abs(quotient) < steps.stored.smallest_normal
        )
        return [1, ball(-whole(x, y), np.where(jumps, 1 + error, 0))]

    return slopes


def _division_points(form: FloatFormat) -> tuple[float, ...]:
    return 0.1, -0.1, 0.3, 3, -3, 6, 2 * np.pi, 1 / form.unit - 1, 1e30


def _integer_division_points(bits: int) -> tuple[int, ...]:
    return 2, -2, 3, -3, 7, -7, 2 ** (bits - 2) + 1


OPS = (
    _to_whole("floor", "The greatest whole number that is not above x.", np.floor),
    _to_whole("ceil", "The least whole number that is not below x.", np.ceil),
    _to_whole("trunc", "x without its fraction.", np.trunc),
    _to_whole("round", "The nearest whole number, with ties to even.", np.rint, REALS + COMPLEX),
    standard(
        "floor_divide",
        "The floor of the exact quotient x / y.",
        _floor_divide,
        inputs=XY,
        dtypes=REALS,
        error=_quotient_error,
        amend=_as_in_python,
        defined=_divisible,
        points=_division_points,
        integer_points=_integer_division_points,
    ),
    standard(
        "remainder",
        "x - y * floor(x / y), which has the sign of y.",
        np.remainder,
        inputs=XY,
        dtypes=REALS,
        defined=_divisible,
        derivative=_remainder_slopes(np.floor_divide),
        points=_division_points,
        integer_points=_integer_division_points,
    ),
    standard(
        "fmod",
        "x - y * trunc(x / y), which has the sign of x.",
        np.fmod,
        inputs=XY,
        dtypes=REALS,
        defined=_divisible,
        derivative=_remainder_slopes(lambda x, y: np.rint((x - np.fmod(x, y)) / y)),
        points=_division_points,
        integer_points=_integer_division_points,
    ),
)
