"""Values for the inputs that may not hold just any: indices, ranges, probabilities and masks."""

import math
from collections.abc import Callable

import numpy as np

from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FORMATS, RANGES, Array, ulp
from opconform.reference.model.signature import Input, Sizes

# Each gives `count` indices below `places`, and neither is zero.
Pattern = Callable[["np.random.Generator", int, int], Array]


def _anywhere(random: "np.random.Generator", places: int, count: int) -> Array:
    indices = random.integers(0, places, count)
    indices[-1], indices[0] = 0, places - 1
    return indices


def _distinct(random: "np.random.Generator", places: int, count: int) -> Array:
    return np.resize(random.choice(places, min(count, places), replace=False), count)


INDEX_PATTERNS: dict[str, Pattern] = {
    "any": _anywhere,
    "sorted": lambda *given: np.sort(_anywhere(*given)),
    "distinct": _distinct,
    "ascending": lambda *given: np.sort(_distinct(*given)),
    "descending": lambda *given: np.sort(_distinct(*given))[::-1],
    "crowded": lambda random, places, count: random.choice(_anywhere(random, places, 3), count),
    "runs": lambda random, places, count: np.arange(count) // 4 % places,
    "first": lambda random, places, count: np.zeros(count, np.int64),
    "last": lambda random, places, count: np.full(count, places - 1),
}


ENDS = ("first", "last")  # for an input with a range: all its values are at one end, or for floats near it


def variants_of(declared: Input) -> tuple[str, ...]:
    """What a recipe may name for an input that is not data. The first is the plainest."""
    if declared.below:
        return ("any", "any", "crowded", "any", "distinct", "sorted")
    if declared.values == "probabilities":
        return ("probabilities", "probabilities", "peaked", "probabilities", "filtered")
    if declared.values == "sorted":
        return ("normal", "shuffled", "many_zeros", "ties", "nearly_equal", "extremes", "one_inf")
    if declared.values == "mask":
        return ("mask", "padding", "mask", "padding", "blank_rows")
    return ("uniform", "uniform", "fractions")


def indices(pattern: str, seed: int, places: int, count: int) -> Array:
    if not (places and count):
        return np.zeros(count, np.int64)
    return INDEX_PATTERNS[pattern](np.random.default_rng(seed), places, count)


def sparse_indices(pattern: str, seed: int, space: Shape, count: int) -> Array:
    """Of shape [sparse dimensions, count]."""
    if not count:
        return np.zeros((len(space), 0), np.int64)
    return np.array(np.unravel_index(indices(pattern, seed, min(math.prod(space), 2**62), count), space))


def with_others(values: Array, others: tuple[float, ...], seed: int) -> Array:
    """With such values as an ignored index in a fifth of the places, but for one call in three."""
    random = np.random.default_rng(seed + 1)
    chosen = random.random(values.shape) < 0.2 * bool(random.integers(3))
    return np.where(chosen, random.choice(others, values.shape), values)


def whole_numbers(declared: Input, dtype: str, sizes: Sizes) -> range:
    """Those that an index may be, or an integer input with a range."""
    least, most = RANGES.get(dtype, (-(2**8), 2**8))
    if not isinstance(declared.values, tuple):
        return range(min(declared.limit.size(sizes), most + 1))
    low, high = declared.values
    low, high = (
        (min(high, 0) - 100 if math.isinf(low) else low),
        (max(low, 0) + 100 if math.isinf(high) else high),
    )
    return range(math.ceil(max(low, least)), math.floor(min(high, most, 2**62)) + 1)


def exact_ends(low: float, high: float, dtype: str) -> tuple[float, float]:
    """The outermost values of the dtype that lie in a range. An end beyond its numbers is infinite."""
    ends, largest = np.array([low, high], np.float64), FORMATS[dtype].largest
    with np.errstate(invalid="ignore"):
        step = ulp(ends, dtype)
        inward = np.array([np.ceil(ends[0] / step[0]), np.floor(ends[1] / step[1])]) * step + 0.0
    first, last = np.where(np.abs(ends) < largest, inward, np.copysign(np.inf, ends)).tolist()
    return first, last


def within(low: float, high: float, dtype: str, fill: str, reach: float = 1) -> tuple[str, float, float]:
    """A fill, its scale and its offset, for floats in a range. They stay off its ends once rounded.

    `reach` is that of a recipe.
    """
    if reach < 1 and low <= 0 <= high and fill not in ENDS:
        low, high = max(low, -reach), min(high, reach)
    largest = FORMATS[dtype].largest
    low, high = max(low, -largest), min(high, largest)
    if min(-low, high) == largest:
        return "normal", 1, 0
    if fill in ENDS:
        eighth = (high - low) / 8 if max(-low, high) < largest else 0
        spacing = float(ulp(np.array(low if fill == ENDS[0] else high), dtype))
        eighth = min(max(eighth * reach, 8 * spacing), eighth)
        ends = (low, low + eighth) if fill == ENDS[0] else (high - eighth, high)
        return within(*(ends if eighth else (low, high)), dtype, "uniform")
    width = min(high - low, 1)
    above, below = (max(float(ulp(np.array(end), dtype)), width * 2**-14) for end in (low, high))
    if max(-low, high) == largest:
        return ("positive", 1, low + above) if high == largest else ("positive", -1, high - below)
    scale = high - below - low - above
    return (fill, scale, low + above) if scale > 0 else (fill, 0, (low + high) / 2)
