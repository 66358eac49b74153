"""The series of probes for inputs with a role: indices, lists of tensors and sparse tensors."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opconform.generation.domains import INDEX_PATTERNS
from opconform.generation.drafts import Draft, Sparsity
from opconform.generation.geometry import Geometry, geometries, ranks, split
from opconform.generation.probes.hard_values import Theme
from opconform.generation.probes.prober import Prober
from opconform.reference import Destination
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, HALVES, INTS, REALS
from opconform.reference.model.signature import ENTRIES, INDEX_DTYPES

_INEXACT_SCALES = (0.1, -1 / 3, 1.7, 0.123456789, -2.3)
# Indices that collide, or change order, once they are flattened in 32 bits or in a float.
_HUGE_SPACES: list[tuple[Shape, list[Shape]]] = [
    ((65537, 65536), [(0, 0), (65536, 0)]),
    ((65536, 65536), [(65535, 1), (0, 1), (32768, 0), (32767, 65535), (65535, 1)]),
    ((2**31 - 1, 2**31 - 1), [(2**31 - 2, 1), (2**31 - 2, 0), (0, 5), (2**31 - 2, 1), (2**30, 2**30)]),
    ((2049, 2048, 1024), [(2048, 0, 1), (0, 0, 1), (1024, 0, 0), (0, 0, 1)]),
    ((2**24 + 2,), [(2**24 + 1,), (2**24,), (1,)]),
    ((2**40,), [(2**32 + 1,), (1,), (2**31,), (2**40 - 1,), (1,)]),
    ((2**60,), [(2**53 + 1,), (2**53,), (2**60 - 1,)]),
    ((300, 300), [(299, 299), (0, 0), (218, 136), (109, 68)]),
]


def indices(prober: Prober) -> Iterator[Draft]:
    """Indices that never meet, that come in runs, and that all meet."""
    for declared in [one for one in prober.op.inputs if one.below]:
        for pattern, count in itertools.product(INDEX_PATTERNS, prober.more([16, 300], [5, 128, 1035])):
            geometry = prober.geometry()
            names = [*[dim.names[-1] for dim in geometry.axes[declared.name][-1:] if dim.names]]
            sizes = geometry.sizes(16, 16) | dict.fromkeys([*names, *declared.limit.names[-1:]], count)
            draft = prober.draft(prober.sensitive(), prober.dtype(), geometry, sizes)
            if declared.name in draft.recipes and (count == 16 or prober.thorough or pattern[0] in "acl"):
                yield draft.changed(declared.name, fill=pattern)


def _scaled_list(
    prober: Prober, theme: Theme, dtype: str, scales: tuple[float, ...], length: int | None = None
) -> Iterator[Draft]:
    """The first tensor has the theme's fill."""
    first = prober.op.inputs[0]
    for size in [length] if length else prober.some("size", (35, 256, 4107)):
        geometry = prober.geometry()
        sizes = geometry.sizes(8 if size < 1000 else 1, size) | {first.many: len(scales)}
        args = {arg.name: scales for arg in prober.free_args("numbers")}
        yield prober.draft(theme, dtype, geometry, sizes, subject=f"{first.name}[0]", args=args)


def lists(prober: Prober) -> Iterator[Draft]:
    """Kernels take their inputs in groups, may round between groups, and hold scales in a narrow type."""
    if not (counted := prober.op.inputs[0].many):
        return
    for count in prober.more([1, 4, 5, 8, 9, 17, 33, 65], [2, 3, 6, 7, 10, 12, 16, 32, 64, 130]):
        for dtype in prober.some("dtype", prober.each_dtype((*HALVES, "float32", "int8")), 2):
            geometry = prober.geometry()
            yield prober.draft("normal", dtype, geometry, geometry.sizes(6, 8) | {counted: count})
    for dtype in prober.each_dtype(FLOATS):
        for draft in _scaled_list(
            prober, "normal", dtype, _INEXACT_SCALES[: prober.next("count", (2, 3, 5))]
        ):
            yield (
                draft.with_upstream() if prober.has_gradient and prober.next("grad", (True, False)) else draft
            )
        # Zero times infinity is NaN, so an input with a zero scale cannot be skipped.
        yield from _scaled_list(prober, ("specials", "normal"), dtype, (0.0, 1.0))
        yield from _scaled_list(prober, ("small", "small"), dtype, (100000.0, -300000.0))
        yield from _scaled_list(prober, ("large", "large"), dtype, (1e-8, 3e-6))
    # Terms that cancel, after a sum that is large or out of range.
    for dtype in prober.each_dtype(prober.more([*FLOATS, "int8", "uint8", "int32"], INTS)):
        for fill in ("huge", "shifted")[: 1 + (dtype in FLOATS)]:
            for draft in _scaled_list(prober, (fill, "normal"), dtype, (1.0, 1.0, 1.0, -1.0, -1.0)):
                first, *others = draft.recipes
                twin = replace(draft.recipes[first], twin=first)
                yield replace(
                    draft, recipes={**draft.recipes, **dict.fromkeys(others[:1] + others[2:], twin)}
                )
    # Rounding half to even, and saturating once, at the end.
    for dtype in prober.each_dtype(prober.more(["int8", "uint8", "int32", "int64", "int16"], INTS)):
        yield from _scaled_list(prober, "normal", dtype, (0.5, -1.5, 0.25))
        yield from _scaled_list(prober, ("extremes", "normal"), dtype, (2.0, -3.0))
        yield from _scaled_list(prober, "normal", dtype, _INEXACT_SCALES[:3])
    usual = [("bfloat16", "float32"), ("float32", "bfloat16"), ("float32", "int8"), ("int8", "int32")]
    usual += [("int8", "float32"), ("int32", "uint8"), ("uint8", "int8")]
    for source, target in prober.more(usual, itertools.product(prober.dtypes, REALS)):
        for draft in _scaled_list(prober, ("large", "normal"), source, (0.5, 3.0), 6):
            yield replace(draft, out=Destination(target))


def _entries(prober: Prober, fill: str, shape: Shape, entries: list[Shape], dtype: str) -> Iterator[Draft]:
    """Sparse in these dimensions, and in leading ones of size 1 if the scope needs a higher rank."""
    for ndim in [ndim for ndim in ranks(prober.scope, range(len(shape), 6)) if ndim >= len(shape)][:1]:
        extra = ndim - len(shape)
        geometry = geometries(prober.signature, ndim)[-1]
        sizes = geometry.shaped((1,) * extra + shape) | {ENTRIES: len(entries)}
        sparsity = Sparsity(0, index_dtype=dtype, entries=tuple([(0,) * extra + entry for entry in entries]))
        yield replace(prober.draft(fill, prober.dtype(("float32",)), geometry, sizes), sparsity=sparsity)


def _patterned(prober: Prober, geometry: Geometry, pattern: str, count: int) -> Draft:
    """With room for each entry to be alone, if the pattern has them so."""
    sizes = geometry.sizes(1 if count > 2000 else 6 if count % 8 else 16, count)
    room = 2 * count if pattern in ("distinct", "ascending", "descending") else count // 2
    space = split(math.ceil((room + 1) / 12) * 12, geometry.ndim - geometry.dense)
    sizes |= zip(geometry.dimensions, space[:: prober.next("order", (1, -1))], strict=False)
    grad = prober.has_gradient and prober.next("grad", (False, False, True))
    draft = prober.draft(prober.sensitive(), prober.dtype(FLOATS if grad else ()), geometry, sizes, grad=grad)
    assert draft.sparsity
    coalesced = prober.next("coalesced", (True, False, False, False))
    return replace(draft, sparsity=replace(draft.sparsity, pattern=pattern, coalesced=coalesced))


def sparse(prober: Prober) -> Iterator[Draft]:
    if not prober.signature.sparse:
        return
    for places in ([1], [1, 1], [0, 2], [2, 0], [2, 0, 2]):
        yield from _entries(prober, "arange", (3,), [(place,) for place in places], INDEX_DTYPES[0])
    yield from _entries(prober, "arange", (2, 3), [(1, 0), (0, 2), (1, 0), (0, 1)], INDEX_DTYPES[0])
    for pattern, count in itertools.product(INDEX_PATTERNS, prober.more([6, 300], [2, 16, 128, 1035])):
        yield _patterned(prober, prober.next("form", prober.possible), pattern, count)
    for pattern, count in itertools.product(("any", "distinct"), prober.more([4097, 65539], [8192, 16385])):
        yield _patterned(prober, prober.geometry(), pattern, count)
    for (shape, entries), dtype in itertools.product(_HUGE_SPACES, INDEX_DTYPES):
        if max(shape) <= np.iinfo(dtype).max:
            yield from _entries(prober, "signs", shape, entries, dtype)
            if prober.thorough:
                yield from _entries(prober, "normal", shape, (entries * 8)[:16], dtype)
