"""Probes of the normalisations by channel, and of the ops that take or add by index."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.generation.domains import INDEX_PATTERNS
from opconform.generation.drafts import Draft
from opconform.generation.probes import arguments, memory, roles, sizes, values
from opconform.generation.probes.families import Family
from opconform.generation.probes.families.layers_parts import (
    asking,
    each_tensor_scattered,
    packed,
    sampled,
    shaped,
    sometimes_grad,
    with_every_input,
    with_wrong,
)
from opconform.generation.probes.hard_values import SPECIAL, HardValues, Theme
from opconform.generation.probes.prober import Prober
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import FLOATS, HALVES

# Shapes, each with a number of groups. Groups of one channel and of all, and seams inside and between groups.
_GROUPINGS = (
    *(((2, 6, 5), 3), ((3, 4), 2), ((2, 8, 3, 4), 8), ((3, 5, 7), 1), ((1, 32, 4, 4), 32)),
    *(((2, 12, 2, 3, 2), 4), ((5, 34, 17), 2), ((2, 64, 8, 8), 32), ((2, 3, 1035), 3), ((17, 130, 1), 2)),
)
_MORE_GROUPINGS = (
    *[((2, 6, space), 2) for space in (1, 2, 15, 16, 31, 33, 64, 100, 127, 257, 512, 1025, 2049, 4096, 8193)],
    *[((2, 2 * members, 9), 2) for members in (2, 7, 8, 9, 16, 33, 65, 129, 300, 1025)],
    *[((batch, 8, 2, 8), 4) for batch in (1, 8, 9, 33, 129, 1027)],
    *(((2, 320, 8, 8), 32), ((1, 96, 7, 7), 3), ((3, 4099, 2), 4099), ((2, 128, 16, 16), 8)),
)


def _normalised(
    prober: Prober, theme: Theme, dtype: str, shape: Shape, groups: int, grad: bool | None = None, **args: Any
) -> Draft:
    """A fill's row is all of one sample, or of one channel."""
    geometry, given = shaped(prober, shape, 2)
    row = tuple([name for name in geometry.dimensions if group_of(name) in prober.signature.along])
    args = asking(prober, num_groups=groups, **args)
    grad = sometimes_grad(prober, dtype) if grad is None else grad and prober.has_gradient
    return prober.draft(theme, dtype, replace(geometry, row=row), given, grad=grad, args=args)


def groupings(prober: Prober) -> Iterator[Draft]:
    for shape, groups in prober.more(_GROUPINGS, _MORE_GROUPINGS):
        for training in prober.some("training", (True, False)):
            theme = prober.sensitive() if math.prod(shape[1:]) > 1000 else "normal"
            yield _normalised(prober, theme, prober.dtype(FLOATS), shape, groups, training=training)


def statistics(prober: Prober) -> Iterator[Draft]:
    """Each hard kind of value, and variances around eps."""
    for theme in (*prober.values.hard, *SPECIAL[::2], *prober.more([], prober.values.also)):
        for dtype in prober.some("dtype", prober.main_dtypes()):
            for shape in prober.some("shape", ((8, 8, 4), (9, 10, 5, 7))):
                training = prober.next("training", (True, True, True, False))
                yield _normalised(prober, theme, dtype, shape, 2, training=training)
    for eps, training in prober.some("eps", list(itertools.product((1e-5, 0.25, 1e-12), (True, False))), 3):
        draft = _normalised(
            prober, "faint", prober.dtype(("float32",)), (3, 4, 6), 2, eps=eps, training=training
        )
        for name in [name for name in draft.recipes if prober.signature.input(name).values]:
            draft = draft.changed(name, row=(1e-6, 0, 3e-5, 1))
        yield draft


def far_means(prober: Prober) -> Iterator[Draft]:
    """A variance of one pass, or a mean saved in a half dtype. Channels-last has kernels of its own."""
    single = [("float32", 300, 1), *prober.more([], [("float32", -750, 1 / 4), ("float32", 187.625, 0)])]
    spreads = [*single, *[(dtype, 100, 1) for dtype in HALVES]]
    for (dtype, mean, deviation), layout in itertools.product(
        spreads, prober.each_layout(("contiguous", "nhwc"))
    ):
        for side in prober.more([4], [24, 40]) if prober.each_dtype([dtype]) else ():
            draft = _normalised(prober, "normal", dtype, (2, 4, side, side), 2, grad=True, training=True)
            yield draft.changed(scale=deviation, offset=mean, layout=layout)


def long_sums(prober: Prober) -> Iterator[Draft]:
    """Narrow accumulators and counters: over a group, over a channel, and over the batch for a weight."""
    shapes = prober.more([(1, 2, 4107), (600, 4, 2)], [(1, 2, 66003), (65539, 2, 2), (2, 2, 128, 256)])
    for shape, dtype in itertools.product(shapes, prober.each_dtype(prober.more(HALVES, ["float32"]))):
        for theme in prober.more(["uniform"], ["alternating"] if dtype not in HALVES else []):
            draft = _normalised(prober, theme, dtype, shape, 1, grad=True, training=True)
            yield draft.with_upstream(fill="uniform") if draft.upstream else draft


def strided_parameters(prober: Prober) -> Iterator[Draft]:
    """Kernels for each order of axes may each assume that what they get for a channel is packed."""
    if not prober.each_layout(("strided",)):
        return
    for shape, training in itertools.product(((5, 6), (2, 6, 5)), prober.more([False], [True])):
        draft = _normalised(prober, "normal", prober.dtype(("float32",)), shape, 2, True, training=training)
        draft = packed(prober, with_every_input(draft))
        yield from (draft.changed(name, layout="strided") for name in list(draft.recipes)[1:])


def wrong_groups(prober: Prober) -> Iterator[Draft]:
    if prober.scope.errors and asking(prober, num_groups=4):
        yield with_wrong(
            _normalised(prober, "normal", prober.dtype(FLOATS), (2, 6, 2), 3, False), num_groups=4
        )


def _indexed(
    prober: Prober, theme: Theme, dtype: str, places: int, picks: int, rest: int, pattern: str
) -> Draft:
    """`picks` indices below `places`, beside dimensions of `rest` elements in all."""
    geometry = prober.geometry()
    index = next(one for one in prober.op.inputs if one.below)
    given = dict.fromkeys(geometry.dimensions, 1) | geometry.along(geometry.row[-1]).sizes(1, picks)
    others = [name for name in geometry.dimensions if name not in (geometry.row[-1], *index.limit.names)]
    given |= (
        dict.fromkeys(others, 1) | dict.fromkeys(others[-1:], rest) | dict.fromkeys(index.limit.names, places)
    )
    grad = prober.has_gradient and dtype in FLOATS
    draft = prober.draft(theme, dtype, geometry, given, grad=grad, args=asking(prober, padding_idx=None))
    return packed(prober, draft).changed(index.name, fill=pattern)


def collisions(prober: Prober) -> Iterator[Draft]:
    """Many terms for one place: lost updates, and sums that are kept in a half dtype."""
    for dtype in (
        prober.each_dtype((*HALVES, "float32")) if any(one.below for one in prober.op.inputs) else ()
    ):
        for picks, pattern in prober.more(
            [(600, "last")], [(4107, "crowded"), (33, "first"), (66003, "first")]
        ):
            for rest in prober.some("rest", (1, 16)) if picks < 9000 else [1]:
                draft = _indexed(prober, ("uniform", "uniform"), dtype, 5, picks, rest, pattern)
                yield (
                    draft.with_upstream(fill="uniform" if picks < 9000 else "signs")
                    if draft.upstream
                    else draft
                )


def far_indices(prober: Prober) -> Iterator[Draft]:
    """Indices past 8, 11 and 16 bits, which a narrow integer or a half dtype cannot hold, and wide slices."""
    tried = [(300, 40, 3), (70001, 24, 1), (7, 9, 1035)]
    more = [(2051, 64, 16), (33001, 130, 2), (131075, 16, 1), (3, 5, 8193), (5, 65539, 1), (130, 257, 129)]
    for places, picks, rest in prober.more(tried, more) if any(one.below for one in prober.op.inputs) else ():
        for dtype in prober.some("dtype", prober.each_dtype(("float32", *HALVES)) or prober.dtypes[:1]):
            yield _indexed(prober, "normal", dtype, places, picks, rest, "any")


def special_rows(prober: Prober) -> Iterator[Draft]:
    """A row that gets no gradient, among indices that name it; and NaN at places that no index names."""
    if not any(one.below for one in prober.op.inputs):
        return
    for row in prober.more([0, -1], [1]):
        if args := asking(prober, padding_idx=row):
            draft = _indexed(prober, "normal", prober.dtype(FLOATS), 4, 19, 5, "any")
            yield replace(draft, args={**draft.args, **args})
    for fill, pattern in zip(
        ("specials", "many_nans", "one_inf"), prober.some("pattern", list(INDEX_PATTERNS), 2), strict=False
    ):
        draft = _indexed(prober, (fill, "normal"), prober.dtype(FLOATS), 16, 5, 4, pattern)
        yield draft.with_upstream(fill="one_inf") if draft.upstream else draft


_NORMS = Family(
    (
        values.plain,
        groupings,
        statistics,
        far_means,
        long_sums,
        strided_parameters,
        wrong_groups,
        sampled(values.readable, 0, 24),
        sampled(sizes.empty, 4, 12),
        sampled(sizes.dimensions, 0, 30),
        sampled(values.inputs, 3, 24),
        sampled(values.positions, 1, 4),
        each_tensor_scattered,
        sampled(memory.layouts, 6, 40),
        sampled(memory.views, 2, 24),
        sampled(memory.unit_axes, 2, 12),
        sampled(arguments.arguments, 3, 16),
        sampled(arguments.own_dtypes, 3, 8),
        sampled(arguments.gradients, 3, 30),
        sampled(memory.destinations, 2, 12),
        sampled(memory.in_place, 1, 4),
        sampled(memory.repeats, 1, 4),
        sampled(arguments.invalid, 4, 12),
    ),
    HardValues(
        ("spike", "alternating"),
        "spike",
        ("shifted", "nearly_equal", "equal", "large", "small", "ramp"),
        ("seams", "peak", "uniform", "huge", "subnormal", "specials", "constant"),
        beside="normal",
    ),
    deep_passes=3,
)
_INDEXING = Family(
    (
        values.plain,
        collisions,
        far_indices,
        special_rows,
        sampled(roles.indices, 9, 45),
        sampled(sizes.empty, 5, 20),
        sampled(sizes.axes, 6, 40),
        sampled(sizes.broadcasts, 4, 30),
        sampled(sizes.lengths, 4, 60),
        sampled(sizes.dimensions, 3, 50),
        sampled(sizes.tiles, 0, 24),
        sampled(values.values, 4, 40),
        sampled(values.integers, 6, 30),
        each_tensor_scattered,
        sampled(memory.layouts, 6, 50),
        sampled(memory.views, 2, 30),
        sampled(memory.unit_axes, 2, 12),
        sampled(arguments.gradients, 6, 60),
        sampled(memory.destinations, 3, 20),
        sampled(memory.in_place, 0, 4),
        sampled(memory.repeats, 1, 6),
        sampled(arguments.invalid, 8, 20),
    ),
    HardValues(
        (("normal", "normal"), ("shuffled", "cancelling")),
        "spike",
        ("absorbed", "halfway", "huge", "subnormal", "specials"),
        ("large", "small", "extremes", "masked"),
        beside="normal",
    ),
    deep_passes=3,
)
FAMILIES = {"channel_norm": _NORMS, "gather": _INDEXING}
