"""The probes of attention. docs/tolerances-attention.md says what each is after.

One wrong key among thousands hardly moves an average of dense values. So most probes have nearly even
weights and values that are zero but for a few marks in each column, each of which a kernel must get right.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from opconform.generation.drafts import Draft, Recipe
from opconform.generation.probes import arguments, memory
from opconform.generation.probes.families import Family
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.prober import Prober
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import FLOATS, FORMATS, HALVES
from opconform.reference.model.signature import T

_NORMAL, _ZERO, _MARKS = Recipe(), Recipe(row=(0,)), Recipe("marks", scale=16)
_ABOVE_ONE = Recipe("uniform", offset=1)


class _Theme(NamedTuple):
    q: Recipe = _NORMAL
    k: Recipe = _NORMAL
    v: Recipe = _MARKS
    upstream: Recipe = Recipe("marks")


_PLAIN = _Theme(v=_NORMAL, upstream=_NORMAL)
_MARKED = _Theme(
    Recipe(scale=1 / 8)
)  # each pair of a query and a key shows in the result, and in v's gradient
_MARKED_SCORES = _Theme(
    Recipe("marks"), Recipe("marks"), _NORMAL, _NORMAL
)  # the same for the other gradients
_SLOPES = _Theme(k=Recipe("ramp", scale=2.0**-9))  # a running maximum rises in every block, or in none
_HARD = (
    _PLAIN,
    _SLOPES,
    _Theme(k=Recipe("ramp", scale=2.0**-3)),
    _Theme(Recipe(scale=8), Recipe(scale=8), _NORMAL, _NORMAL),  # exp overflows unless it is shifted
    # Every score is so far below zero that a key of padding, or a maximum that starts at 0, takes over.
    _Theme(_ABOVE_ONE, Recipe("uniform", scale=-1 / 4, offset=-2), _ABOVE_ONE),
    _Theme(_ABOVE_ONE, Recipe("uniform", scale=-1 / 4, offset=-24), _ABOVE_ONE),
    _Theme(_ABOVE_ONE, Recipe("spike", scale=1 / 8)),
    _Theme(Recipe("uniform"), Recipe("uniform"), Recipe("uniform"), Recipe("uniform")),
    _Theme(Recipe(scale=1 / 8), v=Recipe("uniform", scale=400, offset=600), upstream=Recipe(scale=2.0**-6)),
    _Theme(Recipe(scale=2.0**-9), Recipe(scale=200), Recipe(scale=2.0**-8), _NORMAL),
)
# Which of its axes a mask has in full, of [batch, heads, queries, keys]. With a 1 it is broadcast.
_MASK_SHAPES = ("bhqk", "11qk", "b11k", "qk", "b1qk", "1hqk", "hqk", "bhq1", "1h1k")
_MASKS = (
    *[Recipe(fill, dtype=dtype) for fill in ("mask", "padding") for dtype in ("bool", T)],
    *(Recipe("normal", scale=2), Recipe("masked"), Recipe("blank_rows", dtype="bool"), Recipe("blank_rows")),
)
_HEADS = ((1, 1, 1), (1, 2, 1), (2, 1, 1), (1, 2, 2), (2, 2, 1), (1, 1, 3))  # batch, heads, group


def _draft(
    prober: Prober,
    queries: int,
    keys: int,
    theme: _Theme = _MARKED,
    dtype: str | None = None,
    *,
    grad: bool = False,
    mask: Recipe | None = None,
    mask_shape: str = "bhqk",
    args: dict[str, Any] | None = None,
    **given: int,
) -> Draft:
    """The sizes that are not given are small, and such as most kernels take."""
    scope, plain = prober.scope, prober.layout()
    few = queries * keys < 20_000 and max(queries, keys) < 3000
    width = prober.next("width", (16, 16, 32, 64) if few else (16,))
    heads = prober.next("heads", _HEADS if few else _HEADS[:1])
    sizes = dict(zip(("batch", "heads", "group"), heads, strict=True))
    sizes |= {
        "queries": queries,
        "keys": keys,
        "width": width,
        "value_width": given.get("width", width),
    } | given
    recipes = {name: replace(one, layout=plain) for name, one in zip("qkv", theme, strict=False)}
    mask = mask or (prober.next("needed mask", _MASKS[:4]) if "mask" in scope.needs else None)
    if mask and "mask" not in scope.without:
        recipes["mask"] = replace(mask, layout=plain)
    axes = dict(prober.simplest.axes)
    kept = zip(axes["mask"][-len(mask_shape) :], mask_shape, strict=True)
    axes["mask"] = tuple([Dim(()) if letter == "1" else dim for dim, letter in kept])
    # Some libraries take a mask or the causal flag, but not both.
    causal = prober.next("causal", (False, True) if "mask" not in recipes else (False, False, False, True))
    chosen = prober.arguments() | ({} if "causal" in scope.choices else {"causal": causal})
    chosen |= {name: value for name, value in (args or {}).items() if name not in scope.choices}
    upstream = replace(theme.upstream, layout=plain) if grad and prober.has_gradient else None
    dtype = dtype or prober.dtype(("float32", *HALVES) * 2 + ("float64",) * few)
    along = ("queries", "keys")
    return Draft(scope, axes, sizes, along, dtype, recipes, chosen, upstream=upstream, seed=prober.seed)


def _sharp(prober: Prober, queries: int, keys: int, **more: Any) -> Draft:
    """One of the calls on which any wrong key shows: in the result, or in some of the gradients."""
    options = ((_MARKED, False), (_MARKED, True), (_MARKED_SCORES, True))
    theme, grad = prober.next("sharp", options if prober.has_gradient else options[:1])
    return _draft(prober, queries, keys, theme, grad=grad, **more)


def plain(prober: Prober) -> Iterator[Draft]:
    """Calls that nearly any kernel takes. Others are fitted to a kernel from these."""
    one = {"batch": 1, "heads": 2, "group": 1}
    for dtype, grad in itertools.product(prober.each_dtype(FLOATS), (False, True)[not prober.tailored :]):
        yield _draft(prober, 4, 4, _PLAIN, dtype, grad=grad, mask=None, width=16, **one)  # type: ignore[arg-type]
    for length, width in prober.more([(128, 64)], [(128, 128), (256, 32)]):
        yield _sharp(prober, length, length, width=width, **one)


def lengths(prober: Prober) -> Iterator[Draft]:
    """Tails, the seams of blocks, and the diagonal of a causal mask on and beside them."""
    squares = [1, 2, 15, 16, 17, 33, 64, 65, 100, 129, 257]
    more = [3, 7, 8, 31, 32, 48, 63, 80, 96, 127, 128, 130, 192, 200, 255, 256, 320, 384]
    pairs = [
        (1, 17),
        (1, 300),
        (3, 64),
        (5, 1),
        (40, 7),
        (17, 130),
        (130, 33),
        (64, 128),
        (2, 1025),
        (770, 5),
    ]
    further = [(1, 64), (1, 128), (16, 48), (128, 64), (128, 384), (33, 65), (65, 33), (7, 513), (64, 576)]
    further += [(1, 2049), (4, 4096), (16, 1024), (2051, 3), (1024, 16), (128, 1152), (3, 8193), (31, 32)]
    for queries, keys in [
        *[(size, size) for size in prober.more(squares, more)],
        *prober.more(pairs, further),
    ]:
        for causal in prober.some("causal or not", (False, True)):
            yield _sharp(prober, queries, keys, args={"causal": causal})
    # A backward pass has loops, and so tails and diagonals, of its own.
    for length, causal in itertools.product(prober.more([], [35, 128, 200, 300]), (False, True)):
        for theme in (_MARKED, _MARKED_SCORES) if prober.has_gradient else ():
            yield _draft(prober, length, length, theme, grad=True, args={"causal": causal})


def long_rows(prober: Prober) -> Iterator[Draft]:
    """Large blocks, keys that are split over programs, limits on a length, and narrow accumulators."""
    single = {"batch": 1, "heads": 1, "group": 1}
    for length, causal in prober.more([(577, True)], [(640, False), (1100, True), (1024, True)]):
        yield _draft(prober, length, length, dtype=prober.dtype(HALVES), args={"causal": causal})
    for theme in (_MARKED, _MARKED_SCORES) if prober.thorough and prober.has_gradient else ():
        yield _draft(prober, 600, 600, theme, prober.dtype(HALVES), grad=True, args={"causal": True})
    every = {"args": {"causal": False}, **single}
    for queries, keys in prober.more([(2, 4099), (1, 16411)], [(16, 8192), (2, 32771), (4107, 16)]):
        for theme in prober.some("theme", (_MARKED, _SLOPES)):
            yield _draft(prober, queries, keys, theme, grad=keys < 5000, **every)  # type: ignore[arg-type]
    even = _Theme(Recipe(scale=2.0**-6), v=_ABOVE_ONE, upstream=_ABOVE_ONE)
    for dtype in prober.some("dtype", prober.each_dtype(HALVES)):
        yield _draft(prober, 1, 70001, even, dtype, width=4, **every)  # type: ignore[arg-type]
        # Beside the first query's share, a total in the dtype loses that of each block of up to 256 others.
        absorbed = even._replace(
            upstream=Recipe("uniform", scale=FORMATS[dtype].unit * 6, planted=((0, 1024),))
        )
        yield _draft(prober, 3001, 2, absorbed, dtype, grad=True, width=4, **every)  # type: ignore[arg-type]
        if prober.thorough:
            yield _draft(prober, 20011, 2, even, dtype, grad=True, width=4, **every)  # type: ignore[arg-type]
            yield _draft(prober, 70001, 3, _MARKED, dtype, width=4, **every)  # type: ignore[arg-type]


def heads(prober: Prober) -> Iterator[Draft]:
    """Which head of k and v serves which of q, and a grid too large for its second axis."""
    more = [(1, 4, 2), (2, 2, 4), (1, 1, 8), (1, 3, 7), (5, 3, 1), (1, 2, 17), (1, 40, 1), (67, 1, 2)]
    for batch, count, group in prober.more([(2, 3, 2), (1, 2, 3), (3, 1, 4)], more):
        for lengths in prober.some("lengths", ((5, 5), (1, 35), (32, 32))):
            sizes = {"batch": batch, "heads": count, "group": group}
            yield _draft(prober, *lengths, _PLAIN, grad=True, width=16, **sizes)  # type: ignore[arg-type]
    # Decoding from a long cache has kernels of its own, which pack a group's heads into one tile.
    several = {"batch": 2, "heads": 2, "group": 2}
    for lengths in prober.more([(1, 1030)], [(1, 4200), (4, 2100), (260, 260)]):
        dtype, args = prober.dtype(HALVES), {"causal": lengths[0] == lengths[1]}
        yield _draft(prober, *lengths, _MARKED, dtype, grad=lengths[0] > 1, args=args, **several)  # type: ignore[arg-type]
    if prober.thorough:
        yield _draft(prober, 1, 2, _PLAIN, prober.dtype(HALVES), batch=8195, heads=8, group=1, width=1)


def widths(prober: Prober) -> Iterator[Draft]:
    """Widths that fill no tile, that need several, and that differ between k and v."""
    same = prober.more([1, 8, 40, 128], [2, 3, 17, 24, 48, 72, 80, 96, 160, 256, 264])
    for width, of_values in [*zip(same, same, strict=True), *prober.more([(24, 16)], [(16, 64), (192, 128)])]:
        for theme in prober.some("theme", (_PLAIN, _MARKED_SCORES)):
            length, args = prober.next("length", (5, 19, 32)), {"scale": None}
            yield _draft(
                prober, length, length, theme, grad=True, args=args, width=width, value_width=of_values
            )


def values(prober: Prober) -> Iterator[Draft]:
    for theme in _HARD:
        for dtype in prober.some("dtype", prober.each_dtype(FLOATS)):
            for pair in prober.some("lengths", ((19, 19), (140, 140), (4, 600)), 1 + (theme is _SLOPES)):
                grad = prober.next("grad", (False, True))
                yield _draft(prober, *pair, theme, dtype, grad=grad, heads=1, width=16)
    # The largest product is no longer the largest score.
    for scale, causal in prober.more([(-0.5, True)], [(-0.5, False), (-8.0, False), (0.0, True)]):
        yield _draft(prober, 35, 35, _PLAIN, grad=True, args={"scale": scale, "causal": causal})


def masks(prober: Prober) -> Iterator[Draft]:
    """Each kind of mask in each shape. Some hide a whole first block, and some a whole row."""
    if "mask" in prober.scope.without:
        return
    sizes = ((7, 7), (5, 35), (64, 64), (70, 150), (140, 140), (3, 700))
    for mask in _MASKS:
        for pair in prober.some("lengths", sizes, 2):
            yield _sharp(prober, *pair, mask=mask, mask_shape=prober.next("shape", _MASK_SHAPES[:6]))
    for shape, mask in itertools.product(_MASK_SHAPES, prober.more(_MASKS[:1], [_MASKS[4]])):
        if prober.thorough or shape in _MASK_SHAPES[-4:]:
            yield _sharp(prober, 19, 19, mask=mask, mask_shape=shape, batch=2, heads=2, group=2)
    for mask in prober.more([], _MASKS[:4]):
        yield _sharp(prober, 300, 300, mask=mask, mask_shape="11qk")
        yield _draft(prober, 2, 4107, mask=mask, args={"causal": False})
    # Models mask with large numbers too. In a row of nothing else those are ordinary, equal scores.
    even, free = _Theme(_ZERO, v=_NORMAL, upstream=_NORMAL), {"causal": False}
    for dtype in prober.some("dtype", prober.each_dtype(("float32", *HALVES)), 2):
        for low in (max(-1e9, -FORMATS[dtype].largest / 2), -FORMATS[dtype].largest):
            for row in prober.more([(low,)], [(low, 0, low)]):
                yield _draft(prober, 2, 2, even, dtype, grad=True, mask=Recipe(row=row), args=free)


def stand_ins(prober: Prober) -> Iterator[Draft]:
    """A masked score so high that it wins if a finite number is added to it, or one so low that it loses."""
    hidden = Recipe(row=(1, 0), dtype="bool")
    ways = [(None, True), (hidden, False)][: 1 + ("mask" not in prober.scope.without)]
    for size, (mask, causal) in itertools.product((256, 2**20), ways):
        dtypes = prober.each_dtype([one for one in FLOATS if FORMATS[one].largest > size])
        for dtype, sign in itertools.product(prober.some("dtype", dtypes), prober.some("sign", (1, -1))):
            k = Recipe(row=(0, size) if sign > 0 else (-size, 0))
            theme = _Theme(Recipe(row=(size,)), k, Recipe(row=(1, 3)))
            yield _draft(prober, 2, 2, theme, dtype, mask=mask, args={"causal": causal, "scale": None})


def special_values(prober: Prober) -> Iterator[Draft]:
    """NaN and infinities, among few keys and many, and behind a mask."""
    tried = [(name, value) for name in "qkv" for value in (math.nan, math.inf, -math.inf)]
    for name, value in tried[: None if prober.thorough else -1]:
        for length in prober.some("length", (3, 16, 150), 1 + math.isnan(value)):
            draft = _draft(prober, length, length, _PLAIN, width=16)
            yield draft.changed(name, planted=((prober.next("place", (0, -1, 16 * length // 2)), value),))
    if "mask" not in prober.scope.without:
        for name in prober.some("input", "kv"):
            draft = _draft(prober, 4, 4, _PLAIN, mask=Recipe(row=(1, 1, 1, 0), dtype="bool"))
            yield draft.changed(name, planted=((-1, math.nan),))
        yield _draft(prober, 3, 3, _PLAIN, mask=Recipe(planted=((1, math.nan),)), args={"causal": False})


def layouts(prober: Prober) -> Iterator[Draft]:
    """Each tensor has strides of its own. `custom` is [batch, length, heads, width] in memory."""
    for layout in prober.each_layout(
        ("custom", "sliced", "transposed", "strided", "offset", "broadcast", "far")
    ):
        for chosen in prober.some("tensor", ("all", "q", "k", "v", "mask", "grad"), 1 + (layout == "custom")):
            mask = _MASKS[0] if chosen == "mask" else None
            length, batch = (3, 1) if layout == "far" else (prober.next("length", (5, 16, 35)), 2)
            draft = _draft(
                prober, length, length, _PLAIN, grad=True, mask=mask, batch=batch, heads=2, width=16
            )
            for name in [name for name in draft.recipes if chosen in (name, "all")]:
                draft = draft.changed(name, layout=layout)
            yield (
                draft.with_upstream(layout=layout) if draft.upstream and chosen in ("grad", "all") else draft
            )
    for axis in prober.some("axis", ("batch", "heads", "queries", "keys")):
        sizes = {"queries": 5, "keys": 5, "batch": 2, "heads": 2, "group": 1, axis: 1}
        draft = _draft(prober, 5, 5, _PLAIN, grad=True).at(sizes)
        yield replace(
            draft, recipes={name: replace(one, unit_stride=7) for name, one in draft.recipes.items()}
        )
    for length in prober.more([35], [200]):
        yield replace(_sharp(prober, length, length), repeat=True)


def empty(prober: Prober) -> Iterator[Draft]:
    for name in prober.more(["queries", "keys"], ["batch", "value_width"]):
        yield _draft(prober, 3, 3, _PLAIN, grad=True).at({name: 0})


def invalid(prober: Prober) -> Iterator[Draft]:
    yield from itertools.islice(arguments.invalid(prober), None if prober.thorough else 14)


FAMILIES = {
    "attention": Family(
        (
            *(plain, lengths, heads, widths, values, masks, stand_ins, special_values, layouts, empty),
            *(invalid, memory.destinations, long_rows),
        ),
        HardValues(("marks",), "spike", ("normal",), (), beside="normal"),
    )
}
