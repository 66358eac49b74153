"""The values that a step may hand on, and the choice among them in one run."""

import functools
import math
import random

import numpy as np

from opconform.reference.bounds.intervals import (
    ALSO_ANY,
    ALSO_INF,
    ALSO_MINUS_INF,
    ALSO_NAN,
    OPEN,
    ZERO_SIGNS,
    Enclosure,
    Expected,
    hull,
    rounded,
)
from opconform.reference.graphs.regrouping import Addends
from opconform.reference.model.dtypes import ALL_FLOATS, FORMATS, INTS, NUMPY, RANGES, TYPES, Array, convert
from opconform.reference.steps.schedule import pattern_of

_PLAIN_RUNS = 8  # the first ones, which take only the ends of intervals
_SPECIAL = ((ALSO_NAN, math.nan), (0, 0.0), (ALSO_INF, math.inf), (ALSO_MINUS_INF, -math.inf))


def _top(dtype: str) -> float:
    return math.inf if TYPES[dtype].has_infinities else FORMATS[dtype].largest


def as_intervals(found: Expected) -> Expected:
    """Open, if no interval describes its set of valid answers, as for the gradients of ties in a sort."""
    if found.accepts and np.array_equal(found.low, found.high, equal_nan=True):
        return opened(found, np.ones(found.shape, bool))
    return found


def opened(expected: Expected, where: Array) -> Expected:
    """Anything will do where the mask is set."""
    dtype, accepts, also = expected.dtype, expected.accepts, expected.also
    least, most = np.array(RANGES.get(dtype) or (-_top(dtype), _top(dtype)), NUMPY[dtype])
    if dtype in ALL_FLOATS:
        also = np.where(where, np.uint8(ALSO_ANY | OPEN), np.uint8(0) if also is None else also)
    low, high = np.where(where, least, expected.low), np.where(where, most, expected.high)
    return Expected(dtype, expected.exact, low, high, also, accepts and (lambda got: accepts(got) | where))


def loosened(expected: Expected, slack: Array) -> Expected:
    """Wider by this much at each end, and open where that is infinite."""
    is_open = np.isinf(slack)
    if (some := np.where(is_open, 0, slack)).any():
        low, high = expected.low.astype(np.float64) - some, expected.high.astype(np.float64) + some
        wider = rounded(Enclosure(expected.exact, low, high), expected.dtype)
        expected = hull(expected, wider)
    return opened(expected, is_open)


class Choices:
    """The random choices of one run."""

    def __init__(self, seed: int, run: int) -> None:
        self.run, self.pattern, self.random = run, pattern_of(run), random.Random(seed << 16 | run)
        self.bits = np.random.default_rng(seed << 16 | run)
        self.plain = run < _PLAIN_RUNS
        self.inside = not self.plain and run % 2 == 1
        self.zeros = not self.plain and run % 14 == 0

    def coin(self) -> bool:
        return self.random.random() < 0.5

    def mask(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(self.bits.integers(0, 2, shape, dtype=bool))

    def upward(self, values: Array) -> Array:
        """Which elements take the upper end of their intervals."""
        if self.pattern == "independent":
            return self.mask(values.shape)
        if self.pattern == "upward":
            return np.asarray(self.coin())
        if self.pattern == "by line":
            axis = self.random.randrange(values.ndim + 1)
            return self.mask(tuple([size if at == axis else 1 for at, size in enumerate(values.shape)]))
        single = values.astype(np.float32)
        if self.pattern == "outward":
            return np.asarray((single > 0) ^ self.coin())
        return np.asarray(single.view(np.int32) * np.int32(self.random.getrandbits(31) & ~3 | 2) > 0)


class Leeway:
    """A step's interval for given operands.

    Unless it `must_round`, the step may keep its result wider than its dtype. So the interval is stretched to
    the floats on either side of the exact value, between which any wider one lies.
    """

    def __init__(self, expected: Expected, must_round: bool, addends: Addends | None = None) -> None:
        self.expected, self.dtype, self._must_round = expected, expected.dtype, must_round
        self.addends = addends

    @functools.cached_property
    def nearest(self) -> Array:
        return self.expected.nearest

    @property
    def is_arbitrary(self) -> bool:
        """Whether some element may be any of many integers, which a few runs cannot stand for."""
        found = self.expected
        if self.dtype not in INTS:
            return False
        least, most = RANGES[self.dtype]
        return bool(found.accepts) or bool(((found.low == least) & (found.high == most)).any())

    @functools.cached_property
    def _range(self) -> Expected:
        found = as_intervals(self.expected)
        if self._must_round or self.dtype not in ALL_FLOATS:
            return found
        nearest, exact = self.nearest, found.exact
        excess = nearest.astype(exact.dtype) - exact if exact.itemsize > nearest.itemsize else None
        if excess is None or not ((excess > 0) | (excess < 0)).any():
            return found
        top = np.array(_top(self.dtype), nearest.dtype)
        down, up = np.nextafter(nearest, -top), np.nextafter(nearest, top)
        low = np.where((excess > 0) & (down < found.low), down, found.low)
        high = np.where((excess < 0) & (up > found.high), up, found.high)
        return Expected(self.dtype, exact, low, high, found.also)

    @functools.cached_property
    def _unsigned(self) -> Array | None:
        """Where a zero may have either sign, and where there is a NaN, whose sign no op promises."""
        if self.dtype not in ALL_FLOATS:
            return None
        found = self._range
        free = (found.low <= 0) & (found.high >= 0)
        free = free if found.also is None else free & (found.also & ZERO_SIGNS == 0)
        free = free | (found.low != found.low)
        return np.asarray(free) if free.any() else None

    @functools.cached_property
    def is_exact(self) -> bool:
        found = self._range
        if (found.low < found.high).any() or self._unsigned is not None:
            return False
        return found.also is None or not (found.also & ALSO_ANY).any()

    def pick(self, choices: Choices, usual: Array | None = None) -> Array:
        """`usual` is what the step gives if all is correctly rounded."""
        if self.is_exact and not (choices.zeros and usual is not None):
            return self.nearest
        found = self._range
        values = np.where(choices.upward(self.nearest), found.high, found.low)
        if self.dtype not in ALL_FLOATS:
            between = choices.bits.integers(found.low, found.high, dtype=found.low.dtype, endpoint=True)
            return np.asarray(between if choices.inside else values)
        if choices.inside:
            values = self._inside(choices, values)
        elif choices.zeros:
            # Between two results of opposite signs lies a zero, which a later step may divide by.
            crossed = usual is not None and np.sign(values) * np.sign(usual) < 0
            values = np.where(crossed | ((found.low < 0) & (found.high > 0)), np.zeros_like(values), values)
        elif not choices.plain and choices.coin():
            values = np.where(choices.mask(values.shape), self.nearest, values)
        flag, special = _SPECIAL[choices.run % 4 if choices.plain else choices.random.randrange(4)]
        if flag and found.also is not None:
            values = np.where(found.also & flag != 0, np.array(special, values.dtype), values)
        elif not flag and (endless := (found.low < found.high) & ~np.isfinite(values)).any():
            some = convert(np.asarray(choices.bits.normal(size=values.shape)), self.dtype)
            values = np.where(endless, np.minimum(np.maximum(some, found.low), found.high), values)
        if self._unsigned is not None:
            flipped = self._unsigned & ~(np.abs(values) > 0) & choices.mask(values.shape)
            values = np.where(flipped, -values, values)
        return np.asarray(values)

    def _inside(self, choices: Choices, ends: Array) -> Array:
        """A later step may have its extreme inside the interval, as a remainder or a square has."""
        low, high, share = self._range.low, self._range.high, choices.bits.random(ends.shape)
        values = convert(
            np.asarray(low.astype(np.float64) * share + high.astype(np.float64) * (1 - share)), self.dtype
        )
        return np.where((low <= values) & (values <= high), values, ends)
