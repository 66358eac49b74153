"""Named fills: seeded recipes for a tensor's values. Most give each row another variant of their theme."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opconform.generation.bit_fills import BIT_FILLS
from opconform.generation.grid import Grid
from opconform.generation.mark_fills import MARK_FILLS
from opconform.reference.bounds.intervals import complex_of
from opconform.reference.model.dtypes import COMPLEX, FLOAT8, RANGES, TYPES, Array, ulp

# Gives [rows, length] values, neither of which is zero. They are scaled, offset and then cast.
Fill = Callable[[Grid], Array]

FILLS: dict[str, Fill] = {}
FLOAT_FILLS: set[str] = set()  # in other dtypes these give `normal`
STREAM_FILLS = ("normal", "uniform")  # these give the same values when they are made a block at a time
DOMAIN_FILLS = (
    "indices",
    "fractions",
    "probabilities",
    "peaked",
    "filtered",
    "mask",
    "padding",
    "blank_rows",
)  # for inputs with a role

# Where a cast to a narrower type, or a trip through a float, first loses an integer.
_INTEGER_LIMITS = (2**53, -(2**53), 2**24, -(2**24), 2**32, 2**31, 2**16, 2**11, 2**8)


def _fill(function: Fill) -> Fill:
    FILLS[function.__name__.lstrip("_")] = _in_any_dtype(function)
    return function


def _in_any_dtype(function: Fill) -> Fill:
    return functools.wraps(function)(functools.partial(_in_dtype, function))


def _in_dtype(function: Fill, grid: Grid) -> Array:
    """Each fill is written for integers and for floats of some range. This gives it the other dtypes."""
    if grid.dtype in COMPLEX:
        # The factor keeps exact sums exact, and tells the parts apart where a fill has no randomness.
        part = replace(grid, dtype=TYPES[grid.dtype].parts[0])
        return complex_of(function(part).astype(part.work), function(part).astype(part.work) / -2)
    values = function(grid)
    if grid.dtype in FLOAT8:
        return np.where(np.isfinite(values), values.clip(-grid.format.largest, grid.format.largest), values)
    return values


def _float_fill(function: Fill) -> Fill:
    FLOAT_FILLS.add(function.__name__.lstrip("_"))
    return _fill(functools.wraps(function)(lambda grid: (function if grid.is_float else _normal)(grid)))


def _background(grid: Grid) -> Array:
    """Never zero. Sums of these floats are exact, and their products stay in range for long."""
    if not grid.is_float:
        return grid.clipped(grid.random.integers(1, 4, grid.shape)) * grid.signs()
    return grid.random.integers(96, 166, grid.shape, np.uint8) * grid.signs() / 128


def _signed_by_row(grid: Grid, magnitudes: list[float]) -> Array:
    """Normal values at each magnitude in turn. Some rows are all positive, and some all negative."""
    values = np.clip(_normal(grid), -4, 4)
    sign = grid.by_row([0, -1, 1, 0, -1] if len(magnitudes) % 5 else [0, -1, 1])
    return np.where(sign == 0, values, sign * (np.abs(values) * 0.75 + 1)) * grid.by_row(magnitudes)


def _most_exact(grid: Grid) -> int:
    """The largest whole number that the dtype holds, and of which a row's worth sums exactly."""
    room = 2 ** (53 if grid.dtype == "float64" else 24) // grid.length
    return int(max(1, min(room, 2**grid.format.precision - 1)))


def _near_integers(grid: Grid, centres: list[int], spread: int) -> Array:
    """Each row lies within `spread` of one centre, on the side that is toward zero for an extreme."""
    least, most = RANGES[grid.dtype]
    spread = min(spread, most)
    lowest = [min(max(centre - spread // 2, least), most - spread) for centre in grid.fitting(centres)]
    return grid.by_row(lowest) + grid.random.integers(0, spread + 1, grid.shape).astype(grid.work)


@_fill
def _arange(grid: Grid) -> Array:
    """0, 1, 2 and so on, in logical order. Integers wrap."""
    return np.arange(grid.rows * grid.length).reshape(grid.shape)


@_fill
def _normal(grid: Grid) -> Array:
    """Standard normal. For integers, times 10 and rounded into their range."""
    if grid.is_float:
        return np.asarray(grid.random.standard_normal(grid.shape, grid.work))
    return grid.clipped(np.rint(10 * grid.random.standard_normal(grid.shape)))


@_fill
def _uniform(grid: Grid) -> Array:
    """Uniform in [0, 1). For integers, from 0 to 100."""
    if grid.is_float:
        return np.asarray(grid.random.random(grid.shape, grid.work))
    return grid.random.integers(0, min(RANGES[grid.dtype][1], 100) + 1, grid.shape)


@_float_fill
def _exact(grid: Grid) -> Array:
    """Values whose sum along a row is exact in any order."""
    most = _most_exact(grid)
    return grid.random.integers(-most, most + 1, grid.shape).astype(grid.work) / 2 ** (most.bit_length() - 1)


@_fill
def _signs(grid: Grid) -> Array:
    """1 or -1 at random, so that a product with it is exact. Without a sign, 1 or 0."""
    has_sign = grid.is_float or RANGES[grid.dtype][0] < 0
    return grid.signs() if has_sign else grid.random.integers(0, 2, grid.shape)


@_fill
def _cancelling(grid: Grid) -> Array:
    """Non-zero values that sum exactly to very little, shuffled or with the positive ones first."""
    if not grid.is_float:
        return grid.clipped(grid.random.integers(1, 101, grid.shape)) * grid.signs()
    most, pairs = _most_exact(grid), (grid.length - 1) // 2
    positive = grid.random.integers(1, most + 1, (grid.rows, pairs)).astype(grid.work)
    odd = (grid.rows, grid.length - 2 * pairs)
    residue = grid.random.integers(1, (min(most, 15) if pairs else most) + 1, odd).astype(grid.work)
    values = np.concatenate([positive, residue * grid.signs(odd), -positive], axis=1)
    shuffled = slice(grid.first_variant % 2, None, 2)
    values[shuffled] = values[shuffled][:, grid.random.permutation(grid.length)]
    return values / 2 ** (most.bit_length() - 1)


@_fill
def _seams(grid: Grid) -> Array:
    """Zeros, but for cancelling values at the ends of blocks and tails."""
    places = np.sort(grid.positions(160))
    values = np.zeros(grid.shape, grid.work)
    values[:, places] = _cancelling(replace(grid, length=len(places)))
    return values * 16 if grid.is_float else values


@_float_fill
def _absorbed(grid: Grid) -> Array:
    """A large value, small ones that a narrow accumulator loses beside it, and its negative."""
    values = np.zeros(grid.shape, grid.work)
    small = 1 + 2 ** np.arange(max(grid.length - 3, 0).bit_length())
    size = 2.0**-16 if grid.dtype == "float64" else 1
    values[:, small] = grid.significands((grid.rows, len(small))) * size
    large = 2**14 * grid.signs((grid.rows,))
    values[:, -1], values[:, min(1, grid.length // 3)] = -large, large
    return np.where(grid.by_row([False, False, True], bool), values[:, ::-1], values)


@_float_fill
def _halfway(grid: Grid) -> Array:
    """Two terms whose sum lies halfway between two floats, or just off it."""
    values, rows = np.zeros(grid.shape, grid.work), np.arange(grid.rows)
    step = 2.0 ** (5 - grid.format.precision)
    large = 16 * grid.significands((grid.rows,)) - step * grid.by_row([1, 0])[:, 0]
    sign, places = grid.signs((grid.rows,)), grid.position_by_row(grid.variants)
    values[rows, places - 1] = sign * step * grid.by_row([0.5, 0.5, 0.5, 0.5, 0.515625, 0.484375])[:, 0]
    values[rows, places] = sign * large
    return values


@_fill
def _spike(grid: Grid) -> Array:
    """Zeros, but for one value that moves from row to row."""
    column = replace(grid, length=1)
    height = 64 * grid.significands(column.shape) * column.signs() if grid.is_float else _cancelling(column)
    return grid.plant(np.zeros(grid.shape, grid.work), height)


def _peaks(grid: Grid) -> tuple[Array, Array, Array]:
    """A background, and for each row a value far above it and one far below."""
    column = (grid.rows, 1)
    if grid.is_float:
        return _background(grid), 1024 * grid.significands(column), -1024 * grid.significands(column)
    if grid.dtype == "bool":
        background = grid.by_row([False, False, True, True])
        return np.repeat(background, grid.length, 1), ~background, ~background
    high, low = grid.random.integers(100, 128, column), grid.random.integers(1, 30, column)
    return grid.random.integers(40, 90, grid.shape), high, low


@_fill
def _peak(grid: Grid) -> Array:
    """One value far above the rest and one far below, which move from row to row."""
    values, high, low = _peaks(grid)
    rows, variants = np.arange(grid.rows), grid.variants
    highest, lowest = grid.position_by_row(np.stack([variants, variants ^ 1]))
    values[rows, lowest], values[rows, highest] = low[:, 0], high[:, 0]
    return values


@_fill
def _ties(grid: Grid) -> Array:
    """The greatest and the least value each occur twice or more, at seams."""
    values, high, low = _peaks(grid)
    places = grid.positions(64)
    rank = grid.random.random((grid.rows, len(places))).argsort(1)
    count = np.minimum(grid.by_row([2, 32, 3, 2, 5, 32], int), max(2, len(places) // 2))
    values[:, places] = np.where(rank < count, high, np.where(rank < 2 * count, low, values[:, places]))
    return values


@_float_fill
def _few_live(grid: Grid) -> Array:
    """-1000, but for a few values at seams whose exponentials sum to about 1."""
    values, places = np.full(grid.shape, -1000, grid.work), grid.positions(64)
    count = np.minimum(grid.by_row([64, 4, 64, 16], int), len(places))
    live = grid.random.random((grid.rows, len(places))) - 0.5 - np.log(count)
    values[:, places] = np.where(np.arange(len(places)) < count, live, -1000)
    return values


@_float_fill
def _alternating(grid: Grid) -> Array:
    """A power of two and its negative by turns, whose variance has a narrow interval at any length."""
    return grid.by_row([1, -4, 0.5, 32]) * (1 - 2 * (np.arange(grid.length) % 2)).astype(grid.work)


@_fill
def _shuffled(grid: Grid) -> Array:
    """Distinct values around zero in random order, as far as the dtype can tell them apart."""
    ranks = grid.random.permuted(np.broadcast_to(np.arange(grid.length), grid.shape), axis=1)
    ranks += grid.by_row([1, -2, 3, 5, -7], int) - grid.length // 2
    if grid.is_float:
        return ranks.astype(grid.work) / 2 ** max(grid.length.bit_length() - 4, 0)
    return grid.clipped(ranks if RANGES[grid.dtype][0] else ranks + 128 * (grid.dtype != "bool"))


@_fill
def _ramp(grid: Grid) -> Array:
    """Rising or falling along the row, gently or steeply, with a little noise."""
    steps = np.arange(grid.length) + grid.random.random(grid.shape, np.float32) * grid.by_row([0, 0, 4], int)
    slope = grid.by_row([8, -8, 240, -240, 2000, -2000, 30, 1], float)
    values = (steps / grid.length - 0.5) * slope
    return values.astype(grid.work) if grid.is_float else grid.clipped(np.rint(values))


@_fill
def _equal(grid: Grid) -> Array:
    """Each row is one value throughout. One has zeros of both signs."""
    if not grid.is_float:
        constants = grid.fitting([1, 0, -1, 256, 2**32, 2**16, 2, -128, 128, -(2**63)])
        return np.repeat(grid.by_row(constants), grid.length, 1)
    values = np.repeat(grid.by_row([1, -0.1, 0, 1000.1, -0.0, 1 / 3, -20000.7, 0.001]), grid.length, 1)
    values[grid.variants % 8 == 4, 1::3] = 0
    return values


@_fill
def _nearly_equal(grid: Grid) -> Array:
    """Neighbours in the dtype. Integers lie where a float can no longer tell them apart."""
    if not grid.is_float:
        return _near_integers(grid, [*RANGES[grid.dtype][::-1], *_INTEGER_LIMITS[:4], 2**11], 3)
    centre = grid.by_row([1.25, -1.25, 1000, -0.1, 20000, 2.0**-10])
    steps = grid.random.integers(0, 3, grid.shape, np.uint8)
    steps[np.arange(grid.rows), grid.position_by_row(grid.variants)] = 4
    return centre + steps * ulp(centre, grid.dtype).astype(grid.work)


@_float_fill
def _shifted(grid: Grid) -> Array:
    """Normal, around a mean that is far from zero on either side."""
    far = {"float16": 20000, "float64": 1e9}.get(grid.dtype, 1e5)
    mean = grid.by_row([1000, -1000, -8, 100, far, -far, -120, 30])
    return mean + _normal(grid) * np.maximum(ulp(mean, grid.dtype), 1).astype(grid.work)


@_float_fill
def _small(grid: Grid) -> Array:
    """From 1e-2 down to where squares underflow, around the usual values of an epsilon."""
    magnitudes = [3e-3, 1e-4, 1e-6, 1e-2, 1e-9, 1e-13, 5e-4, 1e-60 if grid.dtype == "float64" else 1e-25]
    return _signed_by_row(grid, [max(size, grid.format.smallest_normal) for size in magnitudes])


@_float_fill
def _subnormal(grid: Grid) -> Array:
    """Around and below the smallest normal number."""
    normal, least = grid.format.smallest_normal, grid.format.smallest_subnormal
    return _signed_by_row(grid, [normal / 8, least, normal, 8 * least])


@_fill
def _large(grid: Grid) -> Array:
    """From 30 up to where squares nearly overflow. Integers lie around the limits of narrower types."""
    if not grid.is_float:
        return _near_integers(grid, [*_INTEGER_LIMITS, 100, -100, 1], 40)
    magnitudes = [300, 1e15, 30, 1e5, 3000, 1e10, 8, 1e100 if grid.dtype == "float64" else 1e7]
    return _signed_by_row(grid, [min(size, grid.format.largest / 5) for size in magnitudes])


@_fill
def _huge(grid: Grid) -> Array:
    """Near overflow: all positive, all negative, or a positive half and then a negative one."""
    if not grid.is_float:
        least, most = RANGES[grid.dtype]
        return _near_integers(grid, [most, least, most // 2, most // grid.length, least // grid.length], 30)
    top = 2.0 ** (math.frexp(grid.format.largest)[1] - 3)
    summable = top / 2 ** grid.length.bit_length()
    values = grid.random.integers(4, 8, grid.shape, np.uint8) * grid.by_row([top, -top, top, -summable])
    half = grid.length // 2
    halves = np.concatenate([values[:, : grid.length - half], -values[:, :half]], axis=1)
    return np.where(grid.by_row([0, 0, 1, 0, 1, 1, 1, 1], bool), halves, values)


@_fill
def _extremes(grid: Grid) -> Array:
    """The dtype's least and greatest finite values: alone, and among 0, 1 and -1."""
    least, most = (-grid.format.largest, grid.format.largest) if grid.is_float else RANGES[grid.dtype]
    choices = np.array([least, most, 0, 1, max(least, -1)], grid.work)
    mixed = choices[grid.random.integers(0, len(choices), grid.shape, np.uint8)]
    return np.where(grid.by_row([1, 1, 0, 0], bool), grid.by_row([least, most]), mixed)


@_fill
def _one_extreme(grid: Grid) -> Array:
    """Small positive values, but for one at the dtype's limit or just past a narrower type's."""
    if grid.is_float:
        limits = [grid.format.largest, -grid.format.largest]
    else:
        least, most = RANGES[grid.dtype]
        limits = [*grid.fitting([most, least, most // 2 + 6, 2**32, 2**31, -(2**32), 2**16])]
    return grid.plant(np.abs(_background(grid)), grid.by_row(limits))


@_fill
def _factors(grid: Grid) -> Array:
    """1 and -1, but for a few other factors at seams: the product stays in range."""
    values = grid.signs()
    places = grid.positions(12 if grid.is_float else 22)
    shape = (grid.rows, len(places))
    if grid.is_float:
        values[:, places] *= grid.significands(shape) / (1 + np.arange(len(places)) % 2)
    else:
        values[:, places] *= grid.clipped(grid.random.choice([3, 5, 7, 7], shape))
    return values


@_float_fill
def _near_one(grid: Grid) -> Array:
    """So near 1 that a row's product stays in range."""
    spread = max(min(0.25, 16 / grid.length), 1.5 * grid.format.unit)
    return 1 + spread * (2 * _uniform(grid) - 1)


@_float_fill
def _seesaw(grid: Grid) -> Array:
    """Ones, with large factors at one end and small at the other: partial products leave float16's range."""
    values = np.ones(grid.shape, grid.work)
    if count := min(grid.length // 2, 4):
        factor = grid.by_row([2.0**9, 2.0**-9, -(2.0**12), 2.0**-13])
        factor = factor**8 if grid.dtype == "float64" else factor
        values[:, :count], values[:, -count:] = factor * grid.significands((grid.rows, count)), 1 / factor
    return values


@_fill
def _one_zero(grid: Grid) -> Array:
    """One zero, which moves from row to row."""
    return grid.plant(_background(grid), 0)


@_fill
def _many_zeros(grid: Grid) -> Array:
    """Zeros scattered, in runs, and in whole rows."""
    return grid.scatter(_background(grid), grid.by_row([0, 0.0, -0.0]))


def _either_sign(grid: Grid, value: float) -> Array:
    return np.copysign(value, grid.by_row([1, -1]) * grid.signs((1, 1))).astype(grid.work)


@_float_fill
def _one_nan(grid: Grid) -> Array:
    """One NaN of either sign, which moves from row to row."""
    return grid.plant(_background(grid), _either_sign(grid, math.nan))


@_float_fill
def _many_nans(grid: Grid) -> Array:
    """NaNs of either sign scattered, in runs, and in whole rows. Some have every bit set, as a GPU's do."""
    nans, width = _either_sign(grid, math.nan), grid.work.itemsize
    nans.view(f"u{width}")[grid.variants % 3 == 0] |= 2 ** (8 * width - 1) - 1
    return grid.scatter(_background(grid), nans)


@_float_fill
def _one_inf(grid: Grid) -> Array:
    """One infinity of either sign, which moves from row to row."""
    return grid.plant(_background(grid), _either_sign(grid, math.inf))


@_float_fill
def _masked(grid: Grid) -> Array:
    """Minus infinity scattered, in runs, and in whole rows, as an attention mask leaves it."""
    return grid.scatter(_background(grid), -math.inf)


@_float_fill
def _no_numbers(grid: Grid) -> Array:
    """NaNs among infinities of one sign, so that any finite stand-in for either shows."""
    return grid.scatter(np.repeat(grid.by_row([math.inf, -math.inf, math.inf]), grid.length, 1), math.nan)


@_float_fill
def _specials(grid: Grid) -> Array:
    """Two of infinity, minus infinity, NaN and zero in a row, in each order."""
    inf, nan = math.inf, math.nan
    pairs = [(inf, -inf), (inf, nan), (0, inf), (nan, -inf), (-inf, inf), (nan, inf), (inf, inf), (nan, 0)]
    values, rows = _background(grid), np.arange(grid.rows)
    places = np.sort(grid.position_by_row(np.stack([grid.variants, grid.variants + 1])), axis=0)
    values[rows, places] = grid.by_row(pairs)[:, 0].T
    return values


@_fill
def _indices(grid: Grid) -> Array:
    """Fractions in [0, 1), both ends included, in any dtype: with `scale: n`, indices into n places."""
    values = grid.random.random(grid.shape)
    values[:, 0], values[:, -1] = 0, 1 - 2.0**-40
    return values


@_float_fill
def _wide(grid: Grid) -> Array:
    """Of either sign, with sizes from 1e-3 to 100 side by side."""
    return grid.signs() * 10 ** (5 * _uniform(grid) - 3)


@_float_fill
def _positive(grid: Grid) -> Array:
    """Above zero, around a size that differs from row to row."""
    return np.exp(np.clip(_normal(grid), -3, 3)) * grid.by_row([1, 0.01, 1, 10, 0.2])


@_float_fill
def _fractions(grid: Grid) -> Array:
    """In [0, 1]: rows near 0, near 1 and around the middle."""
    near = 2 ** (-12 * _uniform(grid))
    return grid.by_row([0, 1, 0.5, 0.5]) + near * grid.by_row([1, -1, 0.5, -0.5])


def _normalised(logits: Array, grid: Grid) -> Array:
    weights = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
    return np.maximum(weights / weights.sum(1, keepdims=True), grid.format.smallest_subnormal)


@_float_fill
def _probabilities(grid: Grid) -> Array:
    """Above zero, with a sum of 1 in each row."""
    return _normalised(_normal(grid) * grid.by_row([1, 2, 0.25, 0]), grid)


@_float_fill
def _peaked(grid: Grid) -> Array:
    """Probabilities, most of which are at one place that moves from row to row."""
    return _normalised(grid.plant(_normal(grid), 4 + math.log(grid.length)), grid)


@_float_fill
def _filtered(grid: Grid) -> Array:
    """Probabilities of which most are zero, as after a top-k filter. In some rows one is left."""
    weights = np.exp(_normal(grid), dtype=np.float64)
    weights = grid.plant(weights * (_uniform(grid) < grid.by_row([0.1, 0, 0.5])), 1)
    weights[:, 0] += ~weights.any(1)
    return weights / weights.sum(1, keepdims=True)


def _as_mask(kept: Array, grid: Grid) -> Array:
    return np.where(kept, 0, -math.inf) if grid.is_float else kept


@_fill
def _mask(grid: Grid) -> Array:
    """True or false at random, and both in each row. For floats, 0 or minus infinity."""
    kept = grid.random.random(grid.shape, np.float32) < grid.by_row([0.5, 0.9, 0.1], float)
    rows, places = np.arange(grid.rows), grid.position_by_row(grid.variants)
    kept[rows, places - 1] = False
    kept[rows, places] = True
    return _as_mask(kept, grid)


@_fill
def _padding(grid: Grid) -> Array:
    """A mask that is true up to a seam of each row, or from one on."""
    seam = np.maximum(grid.position_by_row(grid.variants), 1)[:, None]
    before = np.arange(grid.length) < seam
    return _as_mask(before ^ (grid.by_row([0, 0, 1], bool) & (grid.length > 1)), grid)


@_fill
def _blank_rows(grid: Grid) -> Array:
    """A mask of which some rows are true throughout and some false, as a sequence of padding alone is."""
    return _as_mask(grid.random.random(grid.shape, np.float32) < grid.by_row([0.5, 0, 1, 0.5], float), grid)


FILLS |= BIT_FILLS | {name: _in_any_dtype(fill) for name, fill in MARK_FILLS.items()}
