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
    Expected,
)
from opconform.reference.model.dtypes import ALL_FLOATS, NUMPY, RANGES, Array, convert
from opconform.reference.steps.schedule import pattern_of

_SPECIAL = ((ALSO_NAN, math.nan), (0, 0.0), (ALSO_INF, math.inf), (ALSO_MINUS_INF, -math.inf))


def opened(expected: Expected, where: Array) -> Expected:
    """Anything will do where the mask is set."""
    dtype, accepts, also = expected.dtype, expected.accepts, expected.also
    least, most = np.array(RANGES.get(dtype, (-math.inf, math.inf)), NUMPY[dtype])
    if dtype in ALL_FLOATS:
        also = np.where(where, np.uint8(ALSO_ANY | OPEN), np.uint8(0) if also is None else also)
    low, high = np.where(where, least, expected.low), np.where(where, most, expected.high)
    return Expected(dtype, expected.exact, low, high, also, accepts and (lambda got: accepts(got) | where))


class Choices:
    """The random choices of one run."""

    def __init__(self, seed: int, run: int) -> None:
        self.run, self.pattern, self.random = run, pattern_of(run), random.Random(seed << 16 | run)
        self.bits = np.random.default_rng(seed << 16 | run)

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

    def __init__(self, expected: Expected, must_round: bool) -> None:
        self.expected, self.dtype, self._must_round = expected, expected.dtype, must_round

    @functools.cached_property
    def nearest(self) -> Array:
        return self.expected.nearest

    @functools.cached_property
    def _range(self) -> Expected:
        found = self.expected
        # A set of valid answers that no interval describes, such as the positions of equal elements.
        if found.accepts and np.array_equal(found.low, found.high, equal_nan=True):
            found = opened(found, np.ones(found.shape, bool))
        if self._must_round or self.dtype not in ALL_FLOATS:
            return found
        nearest, exact = self.nearest, found.exact
        excess = nearest.astype(exact.dtype) - exact if exact.itemsize > nearest.itemsize else None
        if excess is None or not ((excess > 0) | (excess < 0)).any():
            return found
        down, up = (np.nextafter(nearest, np.array(end, nearest.dtype)) for end in (-math.inf, math.inf))
        low = np.where((excess > 0) & (down < found.low), down, found.low)
        high = np.where((excess < 0) & (up > found.high), up, found.high)
        return Expected(self.dtype, exact, low, high, found.also)

    @functools.cached_property
    def _unsigned_zeros(self) -> Array | None:
        """Where a zero may have either sign."""
        if self.dtype not in ALL_FLOATS:
            return None
        found = self._range
        free = (found.low <= 0) & (found.high >= 0)
        free = free if found.also is None else free & (found.also & ZERO_SIGNS == 0)
        return np.asarray(free) if free.any() else None

    @functools.cached_property
    def is_exact(self) -> bool:
        found = self._range
        if (found.low < found.high).any() or self._unsigned_zeros is not None:
            return False
        return found.also is None or not (found.also & ALSO_ANY).any()

    def pick(self, choices: Choices) -> Array:
        if self.is_exact:
            return self.nearest
        found, nearest = self._range, self.nearest
        values = np.where(choices.upward(nearest), found.high, found.low)
        flag, special = _SPECIAL[choices.run % 4 if choices.run < 8 else choices.random.randrange(4)]
        if self.dtype not in ALL_FLOATS:
            return values if flag else self._between(choices)
        # A later step may have its extreme inside the interval, as a remainder or a square has.
        if choices.run >= 8 and choices.run % 2:
            share = choices.bits.random(values.shape)
            inside = convert(
                np.asarray(
                    found.low.astype(np.float64) * share + found.high.astype(np.float64) * (1 - share)
                ),
                self.dtype,
            )
            values = np.where((found.low <= inside) & (inside <= found.high), inside, values)
        elif choices.run >= 8 and not flag:
            values = np.where(choices.mask(values.shape), nearest, values)
        if not flag and (endless := (found.low < found.high) & ~np.isfinite(values)).any():
            some = convert(np.asarray(choices.bits.normal(size=values.shape)), self.dtype)
            values = np.where(endless, np.minimum(np.maximum(some, found.low), found.high), values)
        if self._unsigned_zeros is not None:
            flipped = self._unsigned_zeros & (values == 0) & choices.mask(values.shape)
            values = np.where(flipped, -values, values)
        if flag and found.also is not None:
            values = np.where(found.also & flag != 0, np.array(special, values.dtype), values)
        return np.asarray(values)

    def _between(self, choices: Choices) -> Array:
        found = self._range
        return np.asarray(choices.bits.integers(found.low, found.high, dtype=found.low.dtype, endpoint=True))
