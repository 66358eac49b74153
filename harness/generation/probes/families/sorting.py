"""Probes of sorting, selecting and searching."""

import itertools
from collections.abc import Iterator

from opconform.generation.drafts import Draft
from opconform.generation.probes import arguments, memory, sizes, values
from opconform.generation.probes.families import Family
from opconform.generation.probes.families.layers_parts import (
    asking,
    each_tensor_scattered,
    packed,
    sampled,
    sometimes_grad,
    with_wrong,
)
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.prober import Prober
from opconform.generation.probes.sampler import NOT_FLOATS
from opconform.reference.model.dtypes import FLOATS


def _directions(prober: Prober) -> list[dict[str, object]]:
    both = [
        asking(prober, descending=down, largest=down, side=("left", "right")[down]) for down in (True, False)
    ]
    return both if both[0] != both[1] else both[:1]


def _some_directions(prober: Prober) -> list[dict[str, object]]:
    both = _directions(prober)
    return both if prober.thorough else [both[prober.next("direction", (0, 0, -1))]]


def _ordered(prober: Prober, fill: str, dtype: str, length: int, args: dict[str, object]) -> Iterator[Draft]:
    """Where there is something to search for, it is the elements themselves."""
    if not prober.signature.has_rows:
        geometry = prober.simplest
        given = dict.fromkeys(geometry.dimensions, 1) | geometry.sizes(length, length)
        given |= dict.fromkeys(geometry.dimensions[-1:], length)
        draft = packed(prober, prober.draft(fill, dtype, geometry, given, args=args))
        variant, first, last = prober.next("variant", range(8)), draft.lead, list(draft.recipes)[-1]
        draft = draft.changed(last, fill=fill, variant=variant, scale=1, twin=first)
        yield draft.changed(fill="normal" if "nan" in fill or fill == "specials" else fill, variant=variant)
        return
    rows = 8 if length < 2000 else 2
    yield from prober.rows(fill, dtype, length, rows=rows, grad=sometimes_grad(prober, dtype), args=args)


def ties(prober: Prober) -> Iterator[Draft]:
    """Below some length most sorts are insertion sorts, and so stable by chance."""
    lengths = prober.more([7, 35, 300, 4107], [2, 16, 17, 64, 129, 1024, 2049, 33003])
    for length, direction in itertools.product(lengths, _directions(prober)):
        for fill in prober.some(
            "fill", ("many_zeros", "nearly_equal", "ties", "equal")[: 4 if length < 9000 else 1]
        ):
            stable, k = prober.next("stable", (True, True, True, False)), prober.next("k", (2, 5, 17))
            yield from _ordered(
                prober, fill, prober.dtype(), length, direction | asking(prober, stable=stable, k=k)
            )


def specials(prober: Prober) -> Iterator[Draft]:
    """NaN, and values that a kernel may use to pad a row or to strike out what it has taken."""
    for fill, direction in itertools.product(
        ("many_nans", "masked", "specials", "extremes"), _directions(prober)
    ):
        for length in prober.some("length", (5, 35, 300)):
            for dtype in prober.some("dtype", prober.main_dtypes()):
                yield from _ordered(prober, fill, dtype, length, direction | asking(prober, k=length))
    # Each dtype has a comparison of its own.
    for dtype in prober.each_dtype(FLOATS) if not prober.thorough else ():
        for direction in _some_directions(prober):
            yield from _ordered(prober, "many_nans", dtype, 19, direction | asking(prober, k=19))
    for direction, length in itertools.product(_directions(prober), prober.more([], [5, 67, 4107])):
        for fill in ("one_nan", "one_inf", "no_numbers", "subnormal", "large"):
            yield from _ordered(prober, fill, prober.dtype(FLOATS), length, direction | asking(prober, k=3))


def integers(prober: Prober) -> Iterator[Draft]:
    """Negation does not reverse the order of unsigned or least integers, and a float merges large ones."""
    for dtype in prober.each_dtype(NOT_FLOATS):
        for direction in _some_directions(prober):
            fills = ("extremes", "nearly_equal")
            for fill in fills if "64" in dtype else prober.some("fill", fills):
                yield from _ordered(prober, fill, dtype, 19, direction | asking(prober, k=19))


def counts(prober: Prober) -> Iterator[Draft]:
    """A library picks its method of selection by k and the length."""
    if not asking(prober, k=1):
        return
    more = [(1, 1), (2, 2), (15, 16), (16, 16), (33, 64), (65, 1000), (257, 1035), (1025, 2049), (8, 70001)]
    for k, length in prober.more([(1, 4107), (35, 35), (129, 300), (3, 33003)], more):
        for direction in _some_directions(prober):
            fill = prober.next("fill", ("shuffled", "ramp", "peak"))
            yield from _ordered(
                prober, fill, prober.dtype(("float32",)), length, direction | asking(prober, k=k)
            )
    for draft in prober.rows("normal", prober.dtype(), 4) if prober.scope.errors else ():
        yield from (with_wrong(draft, k=k) for k in (5, -1))


def long_rows(prober: Prober) -> Iterator[Draft]:
    """Indices past 16 bits."""
    for length in prober.more([66003], [131075]):
        yield from _ordered(prober, "shuffled", prober.dtype(("float32",)), length, {})


FAMILIES = {
    "sort": Family(
        (
            values.plain,
            ties,
            specials,
            integers,
            counts,
            long_rows,
            sampled(values.readable, 4, 60),
            sampled(sizes.scalars, 1, 4),
            sampled(sizes.empty, 3, 16),
            sampled(sizes.axes, 5, 40),
            sampled(sizes.lengths, 6, 100),
            sampled(values.positions, 1, 6),
            sampled(values.values, 3, 40),
            sampled(sizes.many_rows, 1, 12),
            each_tensor_scattered,
            sampled(memory.layouts, 5, 40),
            sampled(memory.views, 2, 16),
            sampled(memory.unit_axes, 1, 12),
            sampled(arguments.gradients, 2, 30),
            sampled(memory.destinations, 3, 20),
            sampled(memory.in_place, 1, 4),
            sampled(memory.repeats, 1, 4),
            sampled(arguments.invalid, 2, 8),
        ),
        HardValues(
            ("shuffled", "normal"),
            "peak",
            ("ties", "ramp", "masked", "huge", "nearly_equal", "subnormal", "specials"),
            ("equal", "extremes", "large", "small", "shifted", "many_zeros"),
        ),
        deep_passes=3,
    )
}
