"""The series of probes for an op that adds the slices of a source into a tensor, at given indices."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.generation.probes.geometry import Form, Forms, lengths, scope_forms
from opconform.generation.probes.plan import HALVES, NOT_FLOATS, SCATTERED, Plan, Probe, plain_series
from opconform.reference import Destination
from opconform.reference.model.dtypes import FLOATS


def _probe(
    plan: Plan,
    dtype: str,
    places: int,
    count: int,
    width: int,
    *,
    fills: tuple[str, str] = ("signs", "cancelling"),
    form: Form | None = None,
    layouts: tuple[str | None, ...] = (None, None, None),
    **index: Any,
) -> Probe:
    """`count` slices of `width` elements go to `places` places, at random unless `index` says otherwise."""
    form = form or Forms(plan).deal()
    names = [operand.name for operand in plan.op.inputs]
    index = index or {"fill": "indices", "scale": places}
    index_dtype = plan.deal("index dtype", ("int64", "int64", "int32"))
    inputs = (
        plan.tensor(names[0], fills[0], dtype, form.shape(width, places), form.axes, layouts[0]),
        plan.tensor(names[1], dtype=index_dtype, shape=(count,), layout=layouts[1], **index),
        plan.tensor(names[2], fills[1], dtype, form.shape(width, count), form.axes, layouts[2]),
    )
    return Probe(dict(zip(names, inputs, strict=True)), {**plan.options(), "axis": form.axis})


@plain_series
def _plain(plan: Plan, fill: str, dtype: str) -> Probe:
    return _probe(plan, dtype, 4, 4, 4, fills=(fill, fill))


def _readable(plan: Plan) -> Iterator[Probe]:
    form = Forms(plan).simplest()
    for fill in ("arange", "one_nan", "one_inf"):
        yield _probe(plan, plan.dtype(("float32",)), 3, 3, 1, fills=("arange", fill), form=form)
    yield _probe(plan, plan.dtype(("float32",)), 2, 2, 1, fills=("arange", "arange"), form=form, fill=1)
    for places, count, width in ((3, 0, 2), (0, 0, 2), (3, 2, 0), (16, 0, 16)):
        for dtype in plan.some("dtype", plan.each_dtype(("float32", "float16", "int32"))):
            yield _probe(plan, dtype, places, count, width)


def _lengths(plan: Plan) -> Iterator[Probe]:
    """Each of the three sizes in turn, with the other two small."""
    for size in (size for size in lengths(plan) if size < 140_000):
        few = 16 if size % 8 == 0 and size < 5000 else 3
        # A kernel often runs a program for each slice, so most of these stay short.
        choices = [(few, few, size), (size, few, few), *[(few, size, few)] * (size < 300 or size % 1024 == 1)]
        for sizes in plan.some("sizes", choices, 3 if size == 65537 else 1):
            yield _probe(plan, plan.dtype(), *sizes)


def _patterns(plan: Plan) -> Iterator[Probe]:
    """Indices that never meet, that come in runs, and that all meet."""
    for count in plan.sized([16, 300], [5, 128, 1035]):
        patterns: list[dict[str, Any]] = [
            {"fill": "arange"},
            {"fill": "arange", "scale": -1, "offset": count - 1},
            {"fill": "arange", "scale": 0.25},
            {"fill": count - 1},
            {"fill": 0},
        ]
        for pattern in patterns:
            yield _probe(plan, plan.dtype(), count, count, 16, **pattern)
    for dtype, count in itertools.product(plan.each_dtype(HALVES), plan.sized([600, 4107], [16, 1024])):
        for fill in ("equal", "cancelling", "absorbed"):
            yield _probe(plan, dtype, 16, count, 8, fills=("signs", fill), fill=1)


def _values(plan: Plan) -> Iterator[Probe]:
    hard = [("normal", fill) for fill in ("normal", "many_nans", "specials", "shifted")]
    hard += [("specials", "normal"), ("huge", "huge"), ("subnormal", "subnormal"), ("shifted", "small")]
    pairs = [*itertools.product(plan.each_dtype(FLOATS), [*hard, ("signs", "halfway")])]
    pairs += itertools.product(plan.each_dtype(NOT_FLOATS), [("large", "normal"), ("huge", "huge")])
    for dtype, fills in pairs:
        for sizes in plan.some("sizes", ((5, 7, 9), (16, 32, 16), (8, 16, 1024))):
            yield _probe(plan, dtype, *sizes, fills=fills)
    # A factor that no narrow type holds.
    factors = {arg.name: 0.1 for arg in plan.op.args if arg.kind == "number"}
    for dtype in plan.each_dtype(FLOATS):
        probe = _probe(plan, dtype, 16, 16, 16, fills=("small", "normal"))
        yield replace(probe, args={**probe.args, **factors})


def _axes(plan: Plan) -> Iterator[Probe]:
    for form in plan.some("form", scope_forms(plan, (1, 2, 3, 4)), 10):
        for sizes in plan.some("sizes", ((5, 7, 24), (4, 4, 4 ** (form.ndim - 1)))):
            yield _probe(plan, plan.dtype(), *sizes, form=form)


def _layouts(plan: Plan) -> Iterator[Probe]:
    for layout, place in itertools.product(plan.each_layout((*SCATTERED, "broadcast")), range(4)):
        layouts = tuple([layout if place in (one, 3) else None for one in range(3)])
        for sizes in plan.some("sizes", ((5, 7, 6), (16, 16, 16), (8, 32, 1040))):
            yield _probe(plan, plan.dtype(), *sizes, layouts=layouts)


def _gradients(plan: Plan) -> Iterator[Probe]:
    for dtype in plan.each_dtype(FLOATS) if plan.has_gradient else ():
        for sizes in plan.some("sizes", ((3, 5, 2), (16, 16, 16), (7, 300, 3), (5, 4, 1035), (3, 0, 2)), 3):
            yield replace(_probe(plan, dtype, *sizes), upstream=plan.upstream())


def _destinations(plan: Plan) -> Iterator[Probe]:
    for layout in plan.each_layout(("contiguous", *SCATTERED)) if plan.scope.out else ():
        for sizes in plan.some("sizes", ((7, 3, 6), (16, 16, 16), (16, 0, 16))):
            yield replace(_probe(plan, plan.dtype(), *sizes), out=Destination(layout=layout))


def _repeats(plan: Plan) -> Iterator[Probe]:
    for sizes in ((16, 16, 16), (5, 300, 3)):
        yield replace(_probe(plan, plan.dtype(), *sizes), repeat=True)


def _invalid(plan: Plan) -> Iterator[Probe]:
    form, dtype = Forms(plan).deal(), plan.dtype(("float32",))
    valid = _probe(plan, dtype, 4, 3, 2, form=form)
    _, (index_name, index), (source_name, source) = valid.inputs.items()
    wrong = [
        {index_name: replace(index, shape=(2,))},
        {index_name: replace(index, dtype="float32")},
        {source_name: replace(source, shape=form.shape(3, 3))},
    ]
    for change in wrong:
        yield replace(valid, inputs={**valid.inputs, **change}, only_if_invalid=True)
    yield replace(valid, args={"axis": form.ndim}, only_if_invalid=True)
    for place in (4, -5):
        outside = replace(index, fill=None, scale=1, values=np.array([0, place, 1], index.dtype))
        yield replace(valid, inputs={**valid.inputs, index_name: outside}, only_if_invalid=True)


SERIES = (
    _plain,
    _readable,
    _axes,
    _patterns,
    _values,
    _layouts,
    _lengths,
    _gradients,
    _destinations,
    _repeats,
    _invalid,
)
