"""What the families of layers, losses, sorting and moves share."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.case import Case
from opconform.generation.drafts import Draft, Recipe
from opconform.generation.geometry import Geometry, split
from opconform.generation.probes.prober import Prober, Series
from opconform.generation.probes.sampler import SCATTERED
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS

_LARGEST = {False: 40_000, True: 300_000}  # elements in a general probe, for a library and for a kernel


def sampled(series: Series, for_library: int, for_kernel: int) -> Series:
    """At most so many probes of a series, evenly spread over those that are not large."""

    @functools.wraps(series)
    def fewer(prober: Prober) -> Iterator[Draft]:
        count = for_kernel if prober.tailored else for_library
        drafts = [one for one in series(prober) if one.elements <= _LARGEST[prober.tailored]] if count else []
        count = min(count, len(drafts))
        # The last is kept, since a series ends with its longest rows.
        return iter([drafts[(place + 1) * len(drafts) // count - 1] for place in range(count)])

    return fewer


def asking(prober: Prober, **args: Any) -> dict[str, Any]:
    """Those of these arguments that the op has, and that the scope lets take this value."""
    free, choices = {arg.name for arg in prober.free_args()}, prober.scope.choices
    return {name: one for name, one in args.items() if name in free and one in choices.get(name, (one,))}


def shaped(prober: Prober, shape: Shape, kept: int) -> tuple[Geometry, dict[str, int]]:
    """Sizes that give the first input this shape, or as many elements at the nearest rank that is taken.

    The first `kept` sizes stay, as far as that rank has room for them.
    """
    geometry = min(prober.possible, key=lambda one: (abs(one.ndim - len(shape)), one.axis != -1))
    if geometry.ndim != len(shape):
        kept = min(kept, geometry.ndim - 1)
        shape = (*shape[:kept], *split(math.prod(shape[kept:]), geometry.ndim - kept))
    return geometry, geometry.shaped(shape)


def packed(prober: Prober, draft: Draft) -> Draft:
    """With every tensor in the plainest layout, so that each element is free to hold what is written."""
    for name in draft.recipes:
        draft = draft.changed(name, layout=prober.layout())
    return draft.with_upstream(layout=prober.layout()) if draft.upstream else draft


def with_every_input(draft: Draft) -> Draft:
    """With each optional input that the scope takes."""
    taken = [one.name for one in draft.signature.inputs if one.name not in draft.scope.without]
    return replace(draft, recipes={name: draft.recipes.get(name, Recipe("uniform")) for name in taken})


def each_tensor_scattered(prober: Prober) -> Iterator[Draft]:
    """One tensor at a time, with a gradient. A wrapper may copy one of them, and then use the other."""
    dtype = prober.dtype(("float32",))
    grad = prober.has_gradient and dtype in FLOATS
    layouts = prober.each_layout((*SCATTERED, "sliced", "broadcast") if prober.thorough else ["strided"])
    for layout in layouts:
        for drawn in itertools.islice(prober.rows("normal", dtype, 6, grad=grad, optional=True), 1):
            draft = packed(prober, drawn)
            names = list(draft.recipes)
            yield from (draft.changed(name, layout=layout) for name in prober.more(names[:1], names[1:]))
            if draft.upstream and prober.thorough:
                yield draft.with_upstream(layout=layout)


def sometimes_grad(prober: Prober, dtype: str) -> bool:
    """A gradient call judges the forward pass too, so most calls are such."""
    return prober.has_gradient and dtype in FLOATS and prober.next("grad", (True, True, False))


def with_wrong(draft: Draft, **args: Any) -> Draft:
    def mistake(case: Case) -> Case:
        return replace(case, args={**case.args, **args})

    return replace(draft, mistake=mistake)
