"""Probes of the ops that only move elements."""

from collections.abc import Iterator
from dataclasses import replace

from opconform.generation.drafts import Draft
from opconform.generation.probes import arguments, memory, sizes, values
from opconform.generation.probes.families import Family
from opconform.generation.probes.families.layers_parts import (
    asking,
    each_tensor_scattered,
    sampled,
    shaped,
    sometimes_grad,
    with_wrong,
)
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.prober import Prober
from opconform.reference.model.dtypes import FLOATS, HALVES

_SHAPES = ((4, 6), (2, 3, 4), (3, 1, 5), (24,), (1, 4), (2, 2, 2, 3), (3, 3, 3), (2, 1, 3, 2, 2))


def _moved(prober: Prober, fill: str, dtype: str, shape: tuple[int, ...], /, **args: object) -> Draft:
    geometry, given = shaped(prober, shape, len(shape))
    return prober.draft((fill, fill), dtype, geometry, given, grad=sometimes_grad(prober, dtype), args=args)


def each_argument(prober: Prober) -> Iterator[Draft]:
    for arg in prober.free_args("integer", "integers"):
        for value in prober.some(arg.name, prober.examples(arg), 8 if arg.kind == "integers" else 3):
            for shape in prober.some("shape", _SHAPES):
                yield _moved(prober, "shuffled", prober.dtype(), shape, **{arg.name: value})


def ragged_tiles(prober: Prober) -> Iterator[Draft]:
    """A copy that turns its axes goes by square tiles. Each pair of axes gets whole ones and a corner."""
    shapes = prober.more([(67, 131)], [(2, 67, 131), (131, 67, 2), (67, 2, 131), (259, 515)])
    listed = [(arg.name, one) for arg in prober.free_args("integers") for one in prober.examples(arg)[:3]]
    for shape in shapes:
        for args in [dict([one]) for one in prober.some("tiled", listed)] or [{}]:
            yield _moved(prober, "normal", prober.dtype(), shape, **args)


def bits(prober: Prober) -> Iterator[Draft]:
    """Values that a trip through another dtype, or through arithmetic, would change."""
    for dtype in (
        prober.dtypes if prober.thorough else prober.each_dtype(("float64", *HALVES, "int64", "bool"))
    ):
        for fill in (
            prober.some("fill", ("many_zeros", "subnormal", "specials")) if dtype in FLOATS else ["huge"]
        ):
            yield _moved(prober, fill, dtype, (4, 6))
    yield _moved(prober, "many_zeros", prober.dtype(("float32",)), (8, 1, 6))


def repeated(prober: Prober) -> Iterator[Draft]:
    """The gradient of an element that is repeated is a long sum."""
    if any(term.dim.broadcasts for term in prober.op.inputs[0].terms):
        for dtype in prober.each_dtype(HALVES):
            for shape in prober.some("shape", ((4107, 1, 2), (600, 2))):
                draft = _moved(prober, "normal", dtype, (1, 2), **asking(prober, shape=shape))
                yield draft.with_upstream(fill="uniform") if prober.has_gradient else draft


def wrong_arguments(prober: Prober) -> Iterator[Draft]:
    draft = replace(_moved(prober, "normal", prober.dtype(), (2, 3)), upstream=None)
    for wrong in ({"shape": (4, 2)}, {"shape": (3,)}, {"axes": (0, 0)}, {"axes": (0, 2)}, {"step": 0}):
        if prober.scope.errors and asking(prober, **wrong):
            yield with_wrong(draft, **wrong)


FAMILIES = {
    "move": Family(
        (
            values.plain,
            each_argument,
            ragged_tiles,
            bits,
            repeated,
            wrong_arguments,
            sampled(sizes.scalars, 1, 2),
            sampled(sizes.empty, 2, 12),
            sampled(sizes.axes, 4, 60),
            sampled(sizes.lengths, 2, 60),
            sampled(sizes.many_rows, 1, 16),
            sampled(sizes.tiles, 0, 30),
            each_tensor_scattered,
            sampled(memory.layouts, 5, 60),
            sampled(memory.views, 1, 24),
            sampled(memory.unit_axes, 1, 16),
            sampled(arguments.gradients, 1, 30),
            sampled(memory.destinations, 2, 20),
            sampled(memory.repeats, 0, 4),
            sampled(arguments.invalid, 2, 16),
        ),
        HardValues(("normal", "shuffled"), "spike", ("specials", "many_zeros"), (), beside="normal"),
        deep_passes=2,
    )
}
