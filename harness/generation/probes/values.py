"""Which values are hard for an op, by what it does with them."""

import math
from dataclasses import dataclass, replace

from opconform.reference.model.dtypes import FLOATS, FORMATS, RANGES
from opconform.reference.op import Traits


@dataclass(frozen=True)
class Fills:
    """Names of fills."""

    telling: tuple[str, ...]  # on these, any element that is missed, repeated or misplaced shows
    moving: str  # one element decides the result, and each row has it elsewhere
    hard: tuple[str, ...]  # for precision and range
    also: tuple[str, ...]  # less likely to show anything


SPECIAL = ("one_nan", "many_nans", "one_inf")
INTEGER = ("huge", "large", "extremes", "nearly_equal", "equal")

_BY_ALGEBRA = {
    "add": Fills(
        ("cancelling", "seams"),
        "spike",
        ("absorbed", "halfway", "huge", "equal", "subnormal", "specials"),
        ("normal", "uniform", "large", "small", "shifted", "extremes", "masked", "ramp"),
    ),
    "multiply": Fills(
        ("factors",),
        "one_zero",
        ("near_one", "seesaw", "many_zeros", "specials", "equal", "small"),
        ("normal", "large", "huge", "subnormal", "masked"),
    ),
    "order": Fills(
        ("peak", "shuffled"),
        "peak",
        ("ties", "ramp", "masked", "huge", "nearly_equal", "subnormal", "specials"),
        ("normal", "equal", "extremes", "large", "small", "shifted", "many_zeros"),
    ),
    "logic": Fills(
        ("spike", "many_zeros"),
        "spike",
        ("equal", "one_zero", "subnormal", "small", "cancelling"),
        ("uniform", "huge", "large", "masked", "extremes"),
    ),
    "moment": Fills(
        ("spike", "alternating"),
        "spike",
        ("shifted", "normal", "nearly_equal", "equal", "large", "small", "ramp"),
        ("seams", "peak", "uniform", "huge", "subnormal", "specials", "absorbed"),
    ),
    "norm": Fills(
        ("seams", "peak"),
        "spike",
        ("normal", "large", "small", "equal", "many_zeros", "specials"),
        ("uniform", "shifted", "huge", "subnormal", "absorbed", "masked"),
    ),
    "exponential": Fills(
        ("few_live", "peak"),
        "peak",
        ("normal", "shifted", "masked", "ramp", "large", "equal", "huge"),
        ("specials", "small", "ties", "nearly_equal", "uniform", "extremes"),
    ),
}


def fills_for(traits: Traits) -> Fills:
    fills = _BY_ALGEBRA[traits.algebra]
    if traits.algebra == "logic" and traits.stray == "zero":  # one zero decides, as in `all`
        return replace(
            fills, telling=("one_zero", "equal"), moving="one_zero", hard=("many_zeros", *fills.hard[2:])
        )
    return fills


def store_rows(returned: str) -> list[list[float]]:
    """Values that a narrower result dtype must round: two ties, and one beyond its range."""
    form = FORMATS[returned]
    return [[2**form.precision + 1], [2**form.precision + 3], [form.largest, form.largest]]


def readable_rows(dtype: str) -> list[list[float]]:
    """Rows so short that a person sees at once what the answer should be."""
    if dtype == "bool":
        return [[0, 1, 1], [1, 1], [0, 0]]
    if dtype not in FLOATS:
        least, most = RANGES[dtype]
        rows = [
            [2**53, 1],
            [2**24 + 1, 2**24],
            [most, most - 1, 2],
            [least, least],
            [-3, -1, -4],
            [2, 5, 5, 0],
        ]
        return [[*row] for row in rows if least <= min(row) and max(row) <= most]
    form, inf, nan = FORMATS[dtype], math.inf, math.nan
    return [
        [1, 2, 4],
        [1, nan, 2],
        [1, 2, -nan],
        [nan, nan],
        [1, inf, 2],
        [-inf, 1, 2],
        [inf, -inf, 1],
        [-inf, -inf],
        [inf, inf],
        [2, 0, 3],
        [-0.0, 0],
        [0, -0.0],
        [-3, -1, -2],
        [1, 5, 5, 1],
        [0, -100],
        [0.5, 0.25],
        [1000, 1004, 1008],
        [form.largest, form.largest],
        [2**form.precision, 1, 1, -(2**form.precision)],
    ]
