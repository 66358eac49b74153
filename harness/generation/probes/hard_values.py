"""Which values are hard for an op, by what it does with them. This is all that a family of ops adds."""

import math
from dataclasses import dataclass, replace

from opconform.generation.drafts import Recipe
from opconform.reference.model.dtypes import FLOATS, FORMATS, ON_REQUEST, RANGES
from opconform.reference.op import Op

# The fill of the input under test, or that and the fill of the others.
Theme = str | tuple[str, str]


@dataclass(frozen=True)
class HardValues:
    sensitive: tuple[Theme, ...]  # on these, any element that is missed, repeated or misplaced shows
    moving: Theme  # one element decides the result, and each row has it elsewhere
    hard: tuple[Theme, ...]  # for precision and range
    also: tuple[Theme, ...]  # less likely to show anything
    beside: str = ""  # for the other inputs. By default they are normal, or now and then like the first


SPECIAL = ("one_nan", "many_nans", "one_inf")
INTEGER = ("huge", "large", "extremes", "nearly_equal", "equal")

# Fills at sizes that a model meets, and alike in all rows, so that an op that mixes rows loses none of them.
SCALED = {
    "faint": Recipe("normal", scale=2.0**-9),
    "tiny": Recipe("normal", scale=2.0**-14),
    "minute": Recipe("normal", scale=2.0**-22),
    "towering": Recipe("uniform", scale=500, offset=500),
    "strong": Recipe("normal", scale=6),
    "loud": Recipe("normal", scale=160),
    "negative": Recipe("uniform", scale=-3, offset=-1),
    "far_below": Recipe("normal", scale=2, offset=-120),
    "far_above": Recipe("normal", offset=100),
    "constant": Recipe("uniform", scale=0, offset=0.7),
    "summit": Recipe("peak", scale=2.0**-7),
    "slope": Recipe("ramp", scale=2.0**-5),
}

_BY_ALGEBRA = {
    "add": HardValues(
        ("cancelling", "seams"),
        "spike",
        ("absorbed", "halfway", "huge", "equal", "subnormal", "specials"),
        ("normal", "uniform", "large", "small", "shifted", "extremes", "masked", "ramp"),
        beside="signs",
    ),
    "multiply": HardValues(
        ("factors",),
        "one_zero",
        ("near_one", "seesaw", "many_zeros", "specials", "equal", "small"),
        ("normal", "large", "huge", "subnormal", "masked"),
    ),
    "order": HardValues(
        ("peak", "shuffled"),
        "peak",
        ("ties", "ramp", "masked", "huge", "nearly_equal", "subnormal", "specials"),
        ("normal", "equal", "extremes", "large", "small", "shifted", "many_zeros"),
    ),
    "logic": HardValues(
        ("spike", "many_zeros"),
        "spike",
        ("equal", "one_zero", "subnormal", "small", "cancelling"),
        ("uniform", "huge", "large", "masked", "extremes"),
    ),
    "moment": HardValues(
        ("spike", "alternating"),
        "spike",
        ("shifted", "normal", "nearly_equal", "equal", "large", "small", "ramp"),
        ("seams", "peak", "uniform", "huge", "subnormal", "specials", "absorbed"),
    ),
    "norm": HardValues(
        ("seams", "peak"),
        "spike",
        ("normal", "large", "small", "equal", "many_zeros", "specials"),
        ("uniform", "shifted", "huge", "subnormal", "absorbed", "masked"),
    ),
    "exponential": HardValues(
        ("few_live", "peak"),
        "peak",
        ("normal", "shifted", "masked", "ramp", "large", "equal", "huge"),
        ("specials", "small", "ties", "nearly_equal", "uniform", "extremes"),
    ),
    "any": HardValues(
        ("normal", "summit", "seams", ("uniform", "uniform")),
        "summit",
        ("strong", "faint", "wide", "loud", "negative", "far_above", "far_below", "constant", "many_zeros"),
        (
            "tiny",
            "slope",
            "spike",
            "positive",
            "signs",
            "alternating",
            ("constant", "constant"),
            ("tiny", "tiny"),
            ("minute", "minute"),
            "towering",
        ),
    ),
}
# A sum of products. Against signs, values that sum exactly still do. Against a spike, any value is exact.
_PRODUCTS = HardValues(
    (("cancelling", "equal"), "exact"),
    ("spike", "normal"),
    (
        ("absorbed", "equal"),
        ("spike", "normal"),
        ("normal", "normal"),
        "halfway",
        "huge",
        ("large", "large"),
        ("subnormal", "large"),
        ("one_inf", "many_zeros"),
        ("specials", "spike"),
    ),
    (("small", "small"), ("one_nan", "many_zeros"), ("specials", "normal"), ("masked", "spike")),
    beside="signs",
)
_LISTS = HardValues(("normal",), "spike", ("specials", "huge", "subnormal", "large", "small"), ("extremes",))


def sums_products(op: Op) -> bool:
    signature = op.signature
    along = [one for one in signature.inputs if any(term.dim.name in signature.along for term in one.terms)]
    return op.algebra == "add" and sum([one.is_data for one in along]) > 1


def hard_values(op: Op) -> HardValues:
    values = _BY_ALGEBRA.get(op.algebra, _BY_ALGEBRA["any"])
    values = _LISTS if op.inputs[0].many else _PRODUCTS if sums_products(op) else values
    if op.algebra == "logic" and op.stray == "zero":  # one zero decides, as in `all`
        hard = ("many_zeros", *values.hard[2:])
        return replace(values, sensitive=("one_zero", "equal"), moving="one_zero", hard=hard)
    return values


def store_rows(returned: str) -> list[list[float]]:
    """Values that a narrower result dtype must round: two ties, and one beyond its range."""
    form = FORMATS[returned]
    return [[2**form.precision + 1], [2**form.precision + 3], [form.largest, form.largest]]


def readable_rows(dtype: str) -> list[list[float]]:
    """Rows so short that a person sees at once what the answer should be."""
    if dtype in ON_REQUEST:  # `rare_dtypes` has theirs
        return []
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
