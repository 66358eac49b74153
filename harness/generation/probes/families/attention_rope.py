"""The probes of rotary position embedding. Its bound is narrow on any values, so most vary the shapes."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opconform.generation.drafts import Draft, Recipe
from opconform.generation.probes import memory
from opconform.generation.probes.families import Family
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.prober import Prober
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import FLOATS, HALVES

_TABLES = ("cos", "sin")
_HARD = ("wide", "spike", "small", "subnormal", "large", "huge", "specials")
# As [batch, heads, length, pairs].
_SHAPES = (
    *[(2, 3, 5, 4), (1, 1, 1, 1), (3, 1, 1, 8), (2, 5, 17, 3), (1, 4, 64, 32), (2, 2, 3, 40), (1, 33, 2, 8)],
    *[(1, 2, 130, 16), (1, 1, 2, 129), (1, 1, 4099, 2), (35, 2, 3, 8), (2, 8, 16, 64)],
)
_MORE_SHAPES = (
    *[(2, heads, 7, 16) for heads in (1, 2, 4, 7, 9, 12, 16, 28, 65, 129)],
    *[(2, 2, length, 8) for length in (1, 2, 8, 15, 16, 31, 33, 65, 128, 257, 1025)],
    *[(2, 3, 4, pairs) for pairs in (1, 2, 5, 12, 17, 20, 24, 32, 48, 65, 128, 256, 1025)],
    *[(1, 1, 65539, 1), (8195, 8, 1, 1), (4, 1, 16411, 1), (1, 32, 3, 64), (1, 64, 2, 128)],
)


def _draft(prober: Prober, shape: Shape, fill: str = "normal", dtype: str | None = None) -> Draft:
    """The tables are those of each sequence, or shared by all, with or without an axis for that."""
    geometry = prober.simplest
    grad = prober.has_gradient and prober.next("grad", (False, True))
    dtype = dtype or prober.dtype(FLOATS)
    draft = prober.draft((fill, "normal"), dtype, geometry, geometry.shaped(shape), grad=grad)
    table, form = geometry.axes["cos"], prober.next("tables", ("each", "shared", "each", "no axis"))
    table = table[1:] if form == "no axis" else (Dim(()), *table[1:]) if form == "shared" else table
    draft = replace(draft, axes={**draft.axes, **dict.fromkeys(_TABLES, table)})
    wider = dtype in HALVES and prober.next("wider", (False, False, True))
    for name in _TABLES:
        draft = draft.changed(name, fill="uniform", reach=1, **{"dtype": "float32"} if wider else {})
    return replace(draft, upstream=draft.upstream and Recipe(fill, prober.layout()))


def plain(prober: Prober) -> Iterator[Draft]:
    for dtype, _ in itertools.product(prober.each_dtype(FLOATS), range(1 + 2 * prober.tailored)):
        yield _draft(prober, (2, 2, 4, 8), dtype=dtype)


def shapes(prober: Prober) -> Iterator[Draft]:
    for shape in prober.more(_SHAPES, _MORE_SHAPES):
        draft = _draft(prober, shape)
        for arg in (
            prober.free_args("bool") if prober.thorough and "interleaved" not in prober.scope.choices else ()
        ):
            yield replace(draft, args={**draft.args, arg.name: not draft.args[arg.name]})
        yield draft
    for axis in prober.some("empty", range(4), 2):
        yield _draft(prober, tuple([0 if at == axis else 2 for at in range(4)]))


def values(prober: Prober) -> Iterator[Draft]:
    for fill in _HARD:
        for dtype in prober.some("dtype", prober.each_dtype(FLOATS)):
            yield _draft(prober, (2, 2, 5, 8), fill, dtype)


def layouts(prober: Prober) -> Iterator[Draft]:
    """`custom` is [batch, length, heads, width] in memory, and `sliced` a part of a packed qkv."""
    for layout in prober.each_layout(
        ("custom", "sliced", "transposed", "strided", "offset", "broadcast", "far")
    ):
        for name in prober.some("tensor", ("x", "x", *_TABLES, "grad"), 2):
            draft = _draft(prober, (2, 3, 5, prober.next("pairs", (3, 8, 16))))
            if name != "grad" or prober.has_gradient:
                yield (
                    draft.with_upstream(layout=layout)
                    if name == "grad"
                    else draft.changed(name, layout=layout)
                )
    for axis in prober.some("unit axis", range(3)):
        yield _draft(prober, (*[1 if at == axis else 3 for at in range(3)], 8)).changed(unit_stride=7)
    yield replace(_draft(prober, (2, 3, 5, 8)), repeat=True)


FAMILIES = {
    "rotation": Family(
        (plain, shapes, values, layouts, memory.destinations, memory.in_place),
        HardValues(("normal",), "spike", _HARD, ()),
    )
}
