"""The series of probes that take one input of a formula at a time into a corner of its domain."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from opconform.generation.domains import ENDS, exact_ends
from opconform.generation.drafts import Draft
from opconform.generation.probes.prober import Prober
from opconform.reference.model.dtypes import ALL_FLOATS
from opconform.reference.model.signature import Input, T

_MOST = 48  # probes of one series, where a pass is not thorough
_NEAR = 2.0**-8  # of the eighth of a range that lies at its end


def _ranged(prober: Prober) -> list[Input]:
    inputs = prober.op.inputs if prober.op.estimate else ()
    return [one for one in inputs if isinstance(one.values, tuple) and one.values[0] < one.values[1]]


def _holds_floats(declared: Input) -> bool:
    return declared.dtypes[0] in (T, *ALL_FLOATS)


def _drafts(prober: Prober, name: str, fill: str, dtype: str, length: int) -> Iterator[Draft]:
    geometry = prober.next(f"{name} form", prober.paths_with_rows or [prober.geometry()])
    drafts = prober.rows(
        (fill, fill), dtype, length, geometry=geometry, rows=4, grad=prober.has_gradient, optional=True
    )
    return (draft for draft in drafts if name in draft.recipes)


def zeros(prober: Prober) -> Iterator[Draft]:
    """Weights, gates and the states of an optimiser often start as zeros."""
    names = [one.name for one in prober.op.inputs if one.is_data and prober.op.estimate]
    for name in prober.some("input", names, _MOST):
        for draft in _drafts(prober, name, "normal", prober.dtype(), prober.next("length", (16, 35))):
            yield draft.changed(name, fill=0)


def one_end(prober: Prober) -> Iterator[Draft]:
    """One input near an end of its range, on rows long enough for a sum to grow or a product to last."""
    tried = [
        (one.name, end, reach, dtype)
        for one in _ranged(prober)
        for end, reach in itertools.product(ENDS, (1, _NEAR)[: 1 + _holds_floats(one)])
        for dtype in ([prober.dtype()] if _holds_floats(one) else prober.main_dtypes())
    ]
    for name, end, reach, dtype in prober.some("end", tried, _MOST):
        # Beside the least of some scales, only large data leave a result that float16 can hold.
        fill = "loud" if dtype == "float16" and end == ENDS[0] else "normal"
        for draft in _drafts(prober, name, fill, dtype, 300):
            yield draft.changed(name, fill=end, reach=reach)


def both_ends(prober: Prober) -> Iterator[Draft]:
    """The very ends of a range, such as hard labels, where a factor or a base is exactly zero."""
    turns = min(max([len(prober.examples(arg)) for arg in prober.free_args()], default=1), 4)
    options = {arg.name: prober.examples(arg) for arg in prober.free_args() if prober.examples(arg)}
    ranged = [one for one in _ranged(prober) if _holds_floats(one)]
    tried = list(itertools.product(range(len(ranged)), ("normal", "loud"), range(turns)))
    for place, fill, turn in prober.some("ends", tried, _MOST):
        declared = ranged[place]
        assert isinstance(declared.values, tuple)
        args = {name: values[turn % len(values)] for name, values in options.items()}
        for draft in _drafts(prober, declared.name, fill, prober.dtype(), 7):
            dtype = draft.recipes[declared.name].dtype
            both = exact_ends(*declared.values, draft.dtype if dtype == T else dtype)
            if ends := tuple(filter(math.isfinite, both)):
                draft = replace(draft, args={**draft.args, **args})
                yield draft.changed(declared.name, written=(*ends, ends[0], *ends[::-1]))
