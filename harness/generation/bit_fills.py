"""Fills that cover a dtype's values. They are for elementwise ops, and so ignore rows."""

import math
from dataclasses import replace

import numpy as np

from opconform.generation.grid import Grid
from opconform.reference.model.dtypes import NUMPY, RANGES, TYPES, Array, convert

_RUN = 128  # elements, which hold a whole vector wherever they start
_MIXER = 0x9E3779B97F4A7C15  # odd, so multiplying by it permutes the values of any width
_MIDDLE = (-12, 7)  # the powers of two between which most functions change their method


def _from_bits(bits: Array, grid: Grid) -> Array:
    """Each NaN gets a full payload. Another may signal, or be taken for memory that was never written."""
    if grid.dtype == "bool":
        return (bits & 1).astype(bool).reshape(grid.shape)
    if (part := TYPES[TYPES[grid.dtype].parts[0]]).has_infinities:
        full = bits.dtype.type(np.iinfo(bits.dtype).max >> 1)
        np.bitwise_or(
            bits, full, out=bits, where=bits & full > np.array(math.inf, part.numpy).view(bits.dtype)
        )
    return bits.view(NUMPY[grid.dtype]).reshape(grid.shape)


def _unsigned(grid: Grid) -> np.dtype[np.unsignedinteger]:
    return np.dtype(f"u{NUMPY[TYPES[grid.dtype].parts[0]].itemsize}")


def _count(grid: Grid) -> int:
    return grid.rows * grid.length * len(TYPES[grid.dtype].parts)


def bits(grid: Grid) -> Array:
    """Consecutive bit patterns, from the seed times the tensor's size on. They wrap around."""
    unsigned, count = _unsigned(grid), _count(grid)
    patterns = np.arange(count, dtype=np.promote_types(unsigned, np.uint32)).astype(unsigned, copy=False)
    patterns += unsigned.type(grid.seed * count % 256**unsigned.itemsize)
    return _from_bits(patterns, grid)


def paired_bits(grid: Grid) -> Array:
    """The same patterns in a mixed order. Beside `bits`, 65,536 of them make every pair of an 8-bit dtype."""
    unsigned = _unsigned(grid)
    places = np.arange(_count(grid), dtype=np.uint64)
    turns = places >> np.uint64(1 if grid.dtype == "bool" else 8) if unsigned.itemsize == 1 else np.uint64(1)
    return _from_bits(((places + turns) * np.uint64(_MIXER)).astype(unsigned), grid)


def _by_parts(grid: Grid) -> Array:
    """Complex numbers, whose parts are alike in size in one half, and unrelated in the other."""
    part = replace(grid, dtype=TYPES[grid.dtype].parts[0])
    values = np.empty(grid.shape, NUMPY[grid.dtype])
    values.real, other = binades(part), binades(part).reshape(-1)
    other[1::2] = grid.random.permutation(other[1::2])
    values.imag = other.reshape(grid.shape) * grid.random.choice([1, -1], grid.shape).astype(other.dtype)
    return values


def _integers_of_each_length(grid: Grid) -> Array:
    (least, most), size = RANGES[grid.dtype], grid.rows * grid.length
    lengths, turns = np.arange(size) % most.bit_length(), np.arange(size) // most.bit_length()
    powers = np.uint64(1) << lengths.astype(np.uint64)
    anywhere = grid.random.integers(0, powers, dtype=np.uint64)
    one = np.uint64(1)
    values = powers + np.choose(np.minimum(turns // 2, 3), [0 * powers, powers - one, powers > one, anywhere])
    values = values.astype(NUMPY[grid.dtype])
    return np.where(turns % 2, -values, values) if least else values


def _floats_of_each_binade(grid: Grid) -> Array:
    form, size = TYPES[grid.dtype].format, grid.rows * grid.length
    assert form
    exponents = np.arange(math.frexp(form.smallest_subnormal)[1] - 1, math.frexp(form.largest)[1])
    specials = [0.0, -0.0, math.inf, -math.inf, math.nan, form.largest, -form.largest, 1.0]
    runs = np.repeat(specials, min(_RUN, size // 64))
    count = (size - runs.size) // 2
    each = max(count // (2 * exponents.size), 1)
    places = np.arange(count)
    # A short tensor steps over binades, so that it still spans the whole range.
    binade = places // each if count >= 2 * exponents.size else places * 2 * exponents.size // max(count, 1)
    ends = np.array([1, 2 - 2 * form.unit, 1 + 2 * form.unit])
    significands = np.where(
        places % each < min(3, each - 1), ends[places % each % 3], 1 + grid.random.random(count)
    )
    signs = 1 - 2 * (binade // exponents.size % 2)
    spread = np.ldexp(signs * significands, exponents[binade % exponents.size])
    rest = size - runs.size - count
    middle = 2 ** grid.random.uniform(*_MIDDLE, rest) * grid.random.choice([1, -1], rest)
    # In order, a vector holds values that are alike, for which a library may take a quicker path.
    middle[: rest // 2].sort()
    values = convert(np.concatenate([runs, spread, middle]), grid.dtype)
    return _from_bits(values.view(_unsigned(grid)), grid)


def binades(grid: Grid) -> Array:
    """Each binade in both signs, with its ends; runs of special values; and many of middling size."""
    if TYPES[grid.dtype].kind == "complex":
        return _by_parts(grid)
    return (_integers_of_each_length if grid.dtype in RANGES else _floats_of_each_binade)(grid).reshape(
        grid.shape
    )


def paired_binades(grid: Grid) -> Array:
    """The same, of which every other is shuffled. Beside `binades`, half of the pairs are alike in size."""
    values = binades(grid).reshape(-1)
    values[1::2] = grid.random.permutation(values[1::2])
    return values.reshape(grid.shape)


BIT_FILLS = {fill.__name__: fill for fill in (bits, paired_bits, binades, paired_binades)}
