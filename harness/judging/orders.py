"""The usual orders in which libraries add a row up, with each partial total kept in the row's own dtype."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opconform.reference.model.dtypes import Array

_SIZES = [2**power for power in range(1, 14)]  # of blocks, and numbers of lanes
_THREADS = (*range(1, 33), *range(36, 65, 4), 72, 80, 96, 112, 128)
_GRAIN = 32768  # the least number of terms for which libraries start a thread
_BUFFER = 8192  # the terms that a buffered loop sees at a time


def in_order(rows: Array, combine: np.ufunc, axis: int = -1) -> Array:
    """The total along an axis, rounded to the array's dtype after each term. `reduce` would widen."""
    return combine.accumulate(rows, axis, rows.dtype).take(-1, axis)


def _padded(rows: Array, combine: np.ufunc, size: int, centred: bool = False) -> Array:
    """Shape [rows, blocks, size], filled up with what changes no total."""
    lacking = -rows.shape[1] % size
    before = lacking // 2 * centred
    padded = np.full((len(rows), rows.shape[1] + lacking), combine.identity, rows.dtype)
    padded[:, before : before + rows.shape[1]] = rows
    return padded.reshape(len(rows), -1, size)


def _in_windows(rows: Array, combine: np.ufunc, size: int, centred: bool) -> Array:
    while rows.shape[1] > size:
        rows = in_order(_padded(rows, combine, size, centred), combine)
    return in_order(rows, combine)


def carried(terms: Array, dtype: np.dtype[Any], combine: np.ufunc = np.add) -> Array:
    """The totals of rows of wide terms, where only the running total is rounded to `dtype`."""
    total = np.full(len(terms), combine.identity, dtype)
    for column in terms.T:
        total = combine(total.astype(terms.dtype), column).astype(dtype)
    return total


def _by_halves(rows: Array, combine: np.ufunc) -> Array:
    while rows.shape[1] > 1:
        rows = in_order(_padded(rows, combine, -(-rows.shape[1] // 2)), combine, 1)
    return rows[:, 0]


def _in_leaves(rows: Array, combine: np.ufunc, most: int) -> Array:
    """A row is split in two until its parts have at most `most` terms."""
    if rows.shape[1] <= most:
        return in_order(rows, combine)
    left, right = np.split(rows, [(rows.shape[1] + 1) // 2], 1)
    return combine(_in_leaves(left, combine, most), _in_leaves(right, combine, most))


def _in_lanes(rows: Array, combine: np.ufunc, count: int) -> Array:
    """Narrow totals of lanes, and a wide one of those."""
    return combine.reduce(in_order(_padded(rows, combine, count), combine, 1), -1, np.float64)


def _in_unrolled_loop(rows: Array, combine: np.ufunc, width: int) -> Array:
    """Four vectors at a time, which are joined in pairs. Their lanes follow in order, and then the tail."""
    whole = rows.shape[1] // (4 * width) * 4 * width
    vectors = in_order(rows[:, :whole].reshape(len(rows), -1, 4, width), combine, 1)
    lanes = combine(combine(vectors[:, 0], vectors[:, 1]), combine(vectors[:, 2], vectors[:, 3]))
    return in_order(np.concatenate([lanes, rows[:, whole:]], 1), combine)


def _in_vector_loop(rows: Array, combine: np.ufunc, width: int, halving: bool) -> Array:
    """One vector at a time. Its lanes are joined by halves or in order, and the tail follows."""
    whole = rows.shape[1] // width * width
    lanes = in_order(rows[:, :whole].reshape(len(rows), -1, width), combine, 1)
    lanes = _by_halves(lanes, combine)[:, None] if halving else lanes
    return in_order(np.concatenate([lanes, rows[:, whole:]], 1), combine)


def _in_blocks(rows: Array, combine: np.ufunc, size: int, joined: str) -> Array:
    """Each block has a wide total."""
    totals = combine.reduce(_padded(rows, combine, size), -1, np.float64).astype(np.float32)
    if joined == "carried":
        return carried(totals, rows.dtype, combine)
    stored = totals.astype(rows.dtype)
    return in_order(stored, combine) if joined == "narrow" else combine.reduce(stored, -1, np.float64)


def _by_threads(rows: Array, combine: np.ufunc, size: int) -> Array:
    """Narrow totals of shares, and a wide one of those."""
    return combine.reduce(in_order(_padded(rows, combine, size), combine), -1, np.float64)


def shared_totals(rows: Array, combine: np.ufunc, grain: int) -> list[Callable[[], Array]]:
    """As `narrow_totals`, for each number of threads. `grain` is the least number of terms worth one."""
    return [partial(_by_threads, rows, combine, size) for size in _shares(rows.shape[1], grain)]


def _shares(length: int, grain: int) -> list[int]:
    return list(dict.fromkeys([-(-length // min(threads, -(-length // grain))) for threads in _THREADS]))


def narrow_totals(
    rows: Array, combine: np.ufunc = np.add, runs: Sequence[int] = ()
) -> list[Callable[[], Array]]:
    """For each usual order, the totals of the rows if partial totals are kept in the rows' own dtype.

    `runs` are lengths that one pass of an inner loop may have, besides the powers of two.
    """
    length, either = rows.shape[1], (True, False)
    sizes = [size for size in _SIZES if 32 <= size < length]
    vectors = [how for how in itertools.product((8, 16, 4), either) if how[0] <= length]
    blocks = [*itertools.product(runs, ("carried", "narrow")), *[(_BUFFER, "carried")] * (length > _BUFFER)]
    blocks += itertools.product([*_shares(length, _GRAIN)[1:], *sizes], ["wide"])
    return [
        *shared_totals(rows, combine, _GRAIN),
        *[partial(_in_windows, rows, combine, size, centred) for size in (32, 2) for centred in either],
        partial(_by_halves, rows, combine),
        *[partial(_in_leaves, rows, combine, 1024)] * (length > 1024),
        *[partial(_in_unrolled_loop, rows, combine, width) for width in (16, 32, 8) if 4 * width <= length],
        *[partial(_in_vector_loop, rows, combine, *how) for how in vectors],
        *[partial(_in_blocks, rows, combine, *how) for how in blocks],
        *[partial(_in_lanes, rows, combine, count) for count in sizes],
    ]


def narrow_prefixes(rows: Array, combine: np.ufunc = np.add) -> list[Callable[[], Array]]:
    """As `narrow_totals`, for the total of each prefix."""
    return [
        partial(combine.accumulate, rows, -1, rows.dtype),
        *[partial(_prefixes_by_blocks, rows, combine, size) for size in _SIZES[3:7] if size < rows.shape[1]],
        partial(_prefixes_by_pairs, rows, combine),
        *[
            partial(_prefixes_by_halves, rows, combine, size)
            for size in _SIZES[4:10]
            if size < 2 * max(rows.shape[1], 17)
        ],
    ]


def _prefixes_by_halves(rows: Array, combine: np.ufunc, size: int) -> Array:
    """Sklansky's method in each block, whose first term takes the total so far. PyTorch scans so on CUDA."""
    blocks = _padded(rows, combine, size)
    for at in range(blocks.shape[1]):
        block = blocks[:, at].copy()
        if at:
            block[:, 0] = combine(block[:, 0], blocks[:, at - 1, -1])
        for power in range(size.bit_length() - 1):
            halves = block.reshape(len(rows), -1, 2, 2**power)
            halves[:, :, 1] = combine(halves[:, :, 1], halves[:, :, 0, -1:])
        blocks[:, at] = block
    return blocks.reshape(len(rows), -1)[:, : rows.shape[1]]


def _prefixes_by_pairs(rows: Array, combine: np.ufunc) -> Array:
    prefixes = rows.copy()
    if rows.shape[1] > 1:
        prefixes[:, 1::2] = _prefixes_by_pairs(combine(rows[:, :-1:2], rows[:, 1::2]), combine)
        prefixes[:, 2::2] = combine(prefixes[:, 1:-1:2], rows[:, 2::2])
    return prefixes


def _prefixes_by_blocks(rows: Array, combine: np.ufunc, size: int) -> Array:
    blocks = combine.accumulate(_padded(rows, combine, size), -1, rows.dtype)
    if blocks.shape[1] > 1:
        carried = _prefixes_by_blocks(blocks[:, :, -1], combine, size)
        blocks[:, 1:] = combine(blocks[:, 1:], carried[:, :-1, None])
    return blocks.reshape(len(rows), -1)[:, : rows.shape[1]]
