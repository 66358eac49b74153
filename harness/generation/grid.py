"""The rows that a fill makes: which variant each gets, and the positions at which kernels go wrong."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform.reference.model.dtypes import ALL_FLOATS, FORMATS, NUMPY, RANGES, TYPES, Array, FloatFormat
from opconform.reference.model.records import record

# Rows cycle through a fill's variants, and `seed % VARIANTS` is the first row's. So a kernel that takes
# one row a call sees, over consecutive seeds, what another sees in the rows of one call.
VARIANTS = 64
_SIGNS = np.array([1, -1], np.int8)


@functools.lru_cache(256)
def _seams(length: int) -> tuple[Array, Array]:
    """The positions that every fill tries first, and the other ends of blocks, tails and splits."""
    last = length - 1
    top = 1 << max(last.bit_length() - 1, 0)
    first = [place for place in dict.fromkeys((last, 0, top, top - 1, last - 1)) if 0 <= place < length]
    blocks = [1 << bits for bits in range(last.bit_length())] + [3, 96, 100, 192, 384, 768, 1000]
    starts = {*blocks, *[last // block * block for block in blocks]}
    starts |= {rounded(length / parts) for parts in (2, 3, 4, 8) for rounded in (math.floor, math.ceil)}
    starts |= {length * part // 16 for part in range(16)}
    others = {place for start in starts for place in (start - 1, start) if 0 <= place < length}
    return np.array(first, np.int64), np.array(sorted(others.difference(first)), np.int64)


@record
class Grid:
    random: "np.random.Generator"  # quoted, since loading numpy.random slows every command
    rows: int
    length: int
    dtype: str
    first_variant: int
    seed: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.length

    @property
    def is_float(self) -> bool:
        return self.dtype in ALL_FLOATS

    @property
    def format(self) -> FloatFormat:
        return FORMATS[self.dtype]

    @property
    def work(self) -> np.dtype[Any]:
        """What to make values in. Narrow floats are made in float32, and rounded afterwards."""
        return NUMPY["float32" if TYPES[self.dtype].is_narrow else self.dtype]

    @property
    def variants(self) -> Array:
        return np.arange(self.first_variant, self.first_variant + self.rows)

    def by_row(self, options: Sequence[Any], dtype: Any = None) -> Array:
        """A column that holds each row's variant."""
        return np.array(options, dtype or self.work).take(self.variants % len(options), 0)[:, None]

    def positions(self, count: int) -> Array:
        """Up to `count` distinct positions: the ends, then the seams, then any."""
        first, others = _seams(self.length)
        chosen = np.concatenate([first, self.random.permutation(others)])
        if len(chosen) < min(count, self.length):
            rest = self.random.choice(self.length, min(count, self.length), replace=False)
            chosen = np.concatenate([chosen, rest[~np.isin(rest, chosen)]])
        return chosen[:count]

    def position_by_row(self, variants: Array) -> Array:
        chosen = self.positions(int(variants.max()) + 1)
        return np.asarray(chosen[variants % len(chosen)])

    def plant(self, values: Array, planted: Any) -> Array:
        """Put one value in each row, each time elsewhere. The sixth row gets none, to show any leak."""
        variants = self.variants
        places = self.position_by_row(variants - (variants > 5))
        (rows,) = (variants != 5).nonzero()
        values[rows, places[rows]] = planted[rows, 0] if np.ndim(planted) else planted
        return values

    def scatter(self, values: Array, planted: Any) -> Array:
        """Put values in a third of a row, a leading run, all, two places, a trailing run, or all but one."""
        along, chosen = np.arange(self.length), np.empty(self.shape, bool)
        one, other = self.random.integers(0, self.length, (2, self.rows, 1))
        masks = (
            lambda rows: self.random.random(chosen[rows].shape, np.float32) < 0.3,
            lambda rows: along < np.maximum(one, other)[rows],
            lambda rows: True,
            lambda rows: (along == one[rows]) | (along == other[rows]),
            lambda rows: along > one[rows],
            lambda rows: along != one[rows],
            lambda rows: along < self.length - 1,
            lambda rows: False,
        )
        for first in range(min(self.rows, len(masks))):
            rows = slice(first, None, len(masks))
            chosen[rows] = masks[(self.first_variant + first) % len(masks)](rows)
        return np.where(chosen, np.asarray(planted, values.dtype), values)

    def signs(self, shape: tuple[int, ...] | None = None) -> Array:
        """1 or -1 at random, where the dtype has a sign."""
        signed = self.is_float or RANGES[self.dtype][0] < 0
        flips = self.random.integers(0, 1 + signed, shape or self.shape, np.int8)
        return _SIGNS.astype(self.work).take(flips)

    def significands(self, shape: tuple[int, ...]) -> Array:
        """Floats in (1, 2) that need every bit of the dtype's significand."""
        half = 2 ** (self.format.precision - 2)
        return np.asarray(1 + (2 * self.random.integers(0, half, shape) + 1) / (2 * half), self.work)

    def fitting(self, whole_numbers: Sequence[int]) -> list[int]:
        """Those of the numbers that the integer dtype holds."""
        least, most = RANGES[self.dtype]
        return [number for number in whole_numbers if least <= number <= most]

    def clipped(self, whole_numbers: Array) -> Array:
        least, most = RANGES[self.dtype]
        return np.asarray(whole_numbers.clip(least, min(most, 2**63 - 1)), self.work)
