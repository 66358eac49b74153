"""The series of probes that vary sizes: tails, seams, limits, and the ways to name and broadcast axes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.generation.drafts import Draft
from opconform.generation.geometry import (
    Geometry,
    broadcast_axes,
    geometries,
    geometries_of_rank,
    is_valid_axis,
    pinned_axes,
    ranks,
)
from opconform.generation.limits import allowed_sizes, within_limits
from opconform.generation.probes.prober import Prober
from opconform.reference.model.dtypes import FLOATS, HALVES, NUMPY
from opconform.reference.model.signature import REQUIRED

# Around each likely vector, block and counter size.
_LENGTHS = (1, 2, 3, 5, 8, 9, 15, 16, 17, 31, 33, 64, 65, 100, 127, 129, 255, 256, 257, 513, 1000, 1024)
_LONG_LENGTHS = (1025, 2049, 4096, 4097, 8193, 16385, 32769, 65537, 131075)
# A kernel may take only powers of two, or only multiples of 8, 16, 64 or 128.
_MORE_LENGTHS = (
    *range(4, 15),
    *(2**bits + step for bits in range(5, 13) for step in (-1, 0, 1)),
    *(24, 40, 48, 72, 80, 96, 136, 192, 200, 272, 320, 384, 520, 640, 768, 1008, 1040, 1152, 1536, 2304),
    *(134, 261, 1030, 2053, 3000, 3072, 4098, 4224, 5120, 8191, 8192, 10000, 12288, 16384, 20011, 32768),
    *(50257, 65535, 65536, 65664, 100000, 131072, 262144),
    2**20 + 1031,  # past 1,024 blocks of 1,024
)
_MOST_SPREAD = 2**25  # elements, below `deep`
_HELD_ROWS = 12  # of a spread tensor
_TILE_EDGES = (
    ((1, 2, 7, 15, 17, 31, 33, 63, 65, 100, 129), 14),
    ((16, 32, 48, 80, 96, 144, 272), 5),
    ((16, 32, 64, 128, 256), 2),
)


def lengths(prober: Prober) -> Iterator[Draft]:
    """Tails, block seams, and limits on the length."""
    sensitive, tried = prober.values.sensitive, prober.more((*_LENGTHS, *_LONG_LENGTHS), _MORE_LENGTHS)
    if prober.extra and prober.thorough:
        draw = prober.random("lengths")
        tried = [*tried[:-1], *[round(2 ** draw.uniform(1, 17.5)) for _ in range(24)]]
    for length in sorted(set(tried)):
        # A long row of non-zero terms has a wide interval, unless its sum is exact.
        each = (prober.thorough or length > 60_000) and not (prober.sparing or prober.op.estimate)
        for theme in sensitive[:2] if each else [prober.sensitive()]:
            several = prober.thorough and length < 1100 and prober.paths_with_rows and not prober.sparing
            for geometry in prober.paths if several else [prober.geometry()]:
                for draft in prober.rows(theme, prober.dtype(), length, geometry=geometry):
                    yield replace(draft, budget=6) if length == 65537 else draft
    # Just past a multiple of many tiles that are no power of two, such as 96, 320, 1536 and 896.
    for length in prober.more([], [193, 961, 1537, 3074, 12289, 15361, 107521]):
        yield from prober.rows(sensitive[0], prober.dtype(), length, rows=4 if length < 9000 else 2)
    # Every remainder of a block of 64.
    for length in prober.more([], range(18, 63)):
        geometry = prober.geometry()
        yield prober.draft(sensitive[0], prober.dtype(), geometry, geometry.sizes(4, length))


def many_rows(prober: Prober) -> Iterator[Draft]:
    """Tails of row tiles, limits on the grid, and offsets past 16 bits."""
    general = [(1, 35), (131, 67), (1027, 5), (65539, 3)]
    more = [(2, 1024), (3, 128), (5, 16), (17, 64), (33, 1), (64, 64), (257, 16), (70, 1040), (1, 1)]
    more += [(1, 1024), (1, 4107), (1, 32768), (136, 4107), (4100, 128), (65552, 16), (262147, 1)]
    more += [(2120, 264), (600, 1088)]  # a persistent kernel for wide rows takes a second row
    for rows, length in prober.more(
        general, [one for one in more if math.prod(one) < 300_000 or not prober.sparing]
    ):
        for geometry in prober.some("form", prober.paths_with_rows, 2 if length == 3 else 1):
            for draft in prober.rows(
                prober.sensitive(), prober.dtype(), length, geometry=geometry, rows=rows
            ):
                yield replace(draft, budget=6) if rows == 65539 else draft
    for geometry in prober.paths_with_rows[: 1 if prober.op.estimate else None]:
        # With this many results, some are rounded the wrong way by any kernel that rounds wrongly.
        for dtype, length in itertools.product(prober.each_dtype(HALVES), prober.more([], [3, 16, 128])):
            yield from prober.rows("normal", dtype, length, geometry=geometry, rows=96)
        for theme in prober.more(["one_nan"], ["ties", "many_nans"]):
            yield from prober.rows(theme, prober.dtype(FLOATS), 24, geometry=geometry, rows=72)


def _fullest(prober: Prober) -> list[Geometry]:
    """Geometries whose dimensions `lengths` and `many_rows` do not all reach. The second has a batch."""
    signature = prober.signature
    if len(signature.dimensions) < 2 + signature.has_rows:
        return []
    by_rank = {one.ndim: one for one in prober.possible[::-1] if one.axis in (-1, prober.possible[0].axis)}
    return sorted(by_rank.values(), key=lambda one: (one.ndim == 1, one.ndim))[:2]


def _movable(prober: Prober, geometry: Geometry) -> list[str]:
    return [name for name in geometry.dimensions if allowed_sizes(prober.signature, name)[1:2]]


def dimensions(prober: Prober) -> Iterator[Draft]:
    """Each dimension alone, with the others small."""
    sizes = [1, 17, 129, 1153, 65539]
    if prober.tailored:
        sizes = prober.more(
            [1, 7, 16, 33, 64, 65, 127, 257, 1000, 1025, 2051, 4099, 65539], [*_LENGTHS, 4096]
        )
    seen: set[str] = set()
    for geometry in _fullest(prober):
        names = [name for name in _movable(prober, geometry) if name not in seen]
        for name, size in itertools.product(names, sizes[1::4] if seen and not prober.thorough else sizes):
            along = geometry.along(name) if prober.op.algebra == "any" else geometry
            given = geometry.along(name).sizes(16 if size % 16 == 0 else 5, size)
            draft = prober.draft(prober.sensitive(), prober.dtype(), along, given)
            # Even where a formula's cost grows as the square of a size, a probe must get past 2,048.
            yield replace(draft, budget={2051: 16, 65539: 4}.get(size, 1))
        seen.update(names)


def tiles(prober: Prober) -> Iterator[Draft]:
    """Tails in every direction at once, and grids of many tiles in two."""
    for geometry in _fullest(prober)[:1]:
        names, order = _movable(prober, geometry), prober.random("dimensions")
        for edges, count in _TILE_EDGES:
            for _ in range(count * (5 if prober.thorough else 1)):
                chosen = order.sample(names, min(len(names), 3))
                sizes = geometry.few() | {name: prober.next(name, edges) for name in chosen}
                yield prober.draft(prober.sensitive(), prober.dtype(), geometry, sizes)
        large = prober.more([(1153, 259)], [(1152, 384), (1024, 512), (257, 300)])
        for pair in prober.some("pair", list(itertools.permutations(names, 2))[:30], 4):
            for two in large:
                few = geometry.few() if two[0] % 16 else dict.fromkeys(geometry.dimensions, 16)
                sizes = (few if len(few) <= 3 else geometry.few()) | dict(zip(pair, two, strict=True))
                yield prober.draft(prober.sensitive(), prober.dtype(), geometry, sizes)


def example(prober: Prober) -> Iterator[Draft]:
    """The sizes of the user's own example, at which the kernel is surely meant to work."""
    given = prober.scope.example_sizes
    fitting = [one for one in prober.possible if set(one.dimensions) == set(given)]
    for geometry, dtype in itertools.product(fitting[:1], prober.dtypes):
        for theme in prober.values.hard[:3]:
            yield replace(prober.draft(theme, dtype, geometry, given), budget=4)


def thresholds(prober: Prober) -> Iterator[Draft]:
    """Over 2^23 rows, two large dimensions at once, and offsets past 2^31. A sample of the rows is judged."""
    usual = [one for one in prober.paths_with_rows if not one.runs_down_columns]
    narrowest = min(prober.main_dtypes() or ["float32"], key=lambda dtype: NUMPY[dtype].itemsize)
    spreads = [(2**23 + 3, 2), (2051, 4099)] if prober.thorough else []
    spreads += [(2**21 + 2**10, 1024)] if prober.extra and prober.thorough else []
    for geometry, (rows, length) in itertools.product(usual[:1], spreads):
        row = {name: size for name, size in geometry.sizes(1, length).items() if name in geometry.row}
        sizes = dict.fromkeys(geometry.dimensions, 1) | row | {geometry.dimensions[0]: _HELD_ROWS}
        draft = prober.draft(prober.values.sensitive[-1], narrowest, geometry, sizes, grad=False)
        if not prober.extra and within_limits(draft).elements * rows > _HELD_ROWS * _MOST_SPREAD:
            continue
        # Its values and arguments do not follow the seed, so that the passes of `deep` make it only once.
        args = _first_arguments(prober, geometry) if prober.extra else draft.args
        yield replace(draft.plain(), spread=rows, seed="", args=args)


def needs_deep(fitted: Draft) -> bool:
    """Fitting may widen a threshold's rows. Past this, a kernel that copies them takes many gigabytes."""
    return fitted.elements * fitted.spread > _HELD_ROWS * 8 * _MOST_SPREAD


def _first_arguments(prober: Prober, geometry: Geometry) -> dict[str, Any]:
    """For the arguments of a kernel whose defaults would put the call outside its scope, or across rows."""
    if not prober.scope.thorough:
        return {}
    needed = [arg for arg in prober.op.args if arg.name in prober.scope.choices or arg.default is REQUIRED]
    args = {arg.name: value for arg in needed if arg.kind != "numbers" for value in prober.examples(arg)[:1]}
    return args | ({prober.signature.axis.name: geometry.axis} if prober.signature.axis else {})


def axes(prober: Prober) -> Iterator[Draft]:
    """Each way to name axes, on sizes that differ, that are all equal, and that are 1."""
    shapes = [(2, 3, 7, 5, 4, 2, 2, 2), (4, 4, 4, 4, 4, 2, 2, 2), (3, 1, 2, 1, 16, 1, 2, 1)]
    # A kernel that names a higher rank is likely to have code for it.
    higher = sorted(ndim for ndim in prober.scope.ndim or () if ndim > 5 and prober.scope.thorough)
    for ndim in filter(None, ranks(prober.scope, sorted({1, 2, 3, 4, 5, *higher[:3], *higher[-1:]}))):
        options = geometries_of_rank(prober.scope, ndim)
        count = (len(options) if ndim < 5 else 8) if prober.thorough else (1, 2, 5, 3, 1)[min(ndim, 5) - 1]
        # Where the ranks of other inputs vary apart from the first's, only these options reach them.
        count = len(options) if any(one.extra != 1 for one in options) and ndim < 4 else count
        for _ in range(min(count, len(options))):
            geometry = prober.next("form", options)
            for sizes in prober.some("sizes", shapes):
                shape = (*sizes[:5][-ndim:], *sizes[5:ndim], *[1] * (ndim - 8))
                yield prober.draft(prober.sensitive(), prober.dtype(), geometry, geometry.shaped(shape))
    axis = prober.signature.axis
    if axis and pinned_axes(prober.scope) is None and prober.signature.reduces:
        for ndim in [one.ndim for one in prober.of_ranks((3, 2)) if one.axis == (-1,)]:
            for geometry in geometries(prober.signature, ndim, ()):
                shape = (2, 3, 4, *[1] * ndim)[:ndim]
                yield prober.draft(prober.sensitive(), prober.dtype(), geometry, geometry.shaped(shape))
        for geometry in prober.some("several", [one for one in prober.possible if len(one.row) == 2][:6]):
            yield from prober.rows(prober.sensitive(), prober.dtype(), 1035, geometry=geometry)


def broadcasts(prober: Prober) -> Iterator[Draft]:
    """Either input may be the one that is broadcast, on an inner axis or an outer one, or lack an axis."""
    if not any(term.dim.broadcasts or term.optional for one in prober.op.inputs for term in one.terms):
        return
    for geometry in {one.ndim: one for one in prober.of_ranks((2, 3, 4, 5))[::-1]}.values():
        ways = [broadcast_axes(prober.signature, name, dims) for name, dims in geometry.axes.items()]
        order, size = prober.random("broadcasts"), math.prod(map(len, ways))
        count = (100 if geometry.ndim < 5 else 20) if prober.thorough else 3 + 3 * (geometry.ndim in (3, 4))
        for number in order.sample(range(min(size, 1 << 60)), min(size, count)):
            picks = [way[number // math.prod(map(len, ways[:at])) % len(way)] for at, way in enumerate(ways)]
            sizes = geometry.few() if prober.next("round", (False, False, True)) else geometry.sizes(4, 16)
            layout = prober.next("scattered", (None, None, prober.layout(("transposed", "broadcast"))))
            grad = prober.has_gradient and prober.next("grad", (False, True))
            dtype = prober.dtype(FLOATS if grad else ())
            draft = prober.draft(prober.sensitive(), dtype, geometry, sizes, layout=layout, grad=grad)
            yield replace(draft, axes=dict(zip(geometry.axes, picks, strict=True)))


def empty(prober: Prober) -> Iterator[Draft]:
    """Rows of nothing, no rows, and each other dimension at zero."""
    for geometry in dict.fromkeys([*prober.paths, prober.simplest]):
        shapes = ((3, 0), (0, 16), (0, 0))[: 1 if geometry.has_one_row else 2 + prober.thorough]
        emptied = [geometry.sizes(rows, length) for rows, length in shapes]
        others = [name for name in geometry.dimensions if name not in (*geometry.row, *geometry.across)]
        emptied = emptied[:1] if prober.op.estimate else emptied + [geometry.few() | {n: 0} for n in others]
        for sizes in emptied:
            for group in (FLOATS, ("int32", "int64", "uint8")):
                for dtype in prober.some("dtype", prober.each_dtype(group)):
                    yield prober.draft("normal", dtype, geometry, sizes)
            if prober.has_gradient and (prober.thorough or not geometry.runs_down_columns):
                yield prober.draft("normal", prober.dtype(FLOATS), geometry, sizes, grad=True)


def scalars(prober: Prober) -> Iterator[Draft]:
    """A kernel that pins an axis gets no 0-d tensor, unless it names that rank."""
    signature, pinned = prober.signature, pinned_axes(prober.scope)
    named = [*[None] * is_valid_axis(signature, 0, None), 0, -1] if pinned is None else pinned
    elementwise = not (signature.axis or signature.sparse or prober.op.estimate)
    if pinned and not (
        elementwise or (signature.reduces and None in pinned) or 0 in (prober.scope.ndim or ())
    ):
        return
    for axis, theme in itertools.product(named, prober.more(["normal"], ["one_nan", "large"])):
        for geometry in geometries(signature, 0, axis)[:1]:
            grad = prober.has_gradient and axis == -1
            yield prober.draft(theme, prober.dtype(), geometry, geometry.few(), grad=grad)
