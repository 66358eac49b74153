"""The series of probes for an op that scales a list of tensors and adds them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opconform.generation.probes.geometry import lengths
from opconform.generation.probes.plan import HALVES, SCATTERED, Plan, Probe, plain_series, split
from opconform.reference import Destination
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, INTS, REALS
from opconform.reference.model.layouts import FOUR_DIMENSIONAL

_EXACT_SCALES = (2.0, -1.0, 0.5, 3.0, 1.0, -0.25, 1.5, -2.0)
_INEXACT_SCALES = (0.1, -1 / 3, 1.7, 0.123456789, -2.3)
_DTYPES = (*FLOATS, "float32", "bfloat16", "int8", "uint8", "int32")


def _shape(plan: Plan, size: int) -> Shape:
    ndim = plan.deal("rank", plan.ranks((1, 2, 4, 2, 3)))
    return split(size, ndim) if size else (3, 0, 2, 1, 1)[: ndim - 1] + (0,) * (ndim > 0)


def _scales(plan: Plan, count: int | None = None, pool: Sequence[float] = _EXACT_SCALES) -> tuple[float, ...]:
    return tuple([plan.deal("scale", pool) for _ in range(count or plan.deal("count", (2, 3, 2, 4, 5)))])


def _probe(
    plan: Plan,
    fills: Sequence[str],
    dtype: str,
    shape: Shape,
    scales: Sequence[float],
    layouts: Sequence[str | None] = (None,),
    roles: Sequence[int] = range(1000),
) -> Probe:
    """The fills, layouts and roles go round the inputs. Inputs of one role and fill are equal."""
    argument = plan.op.args[0].name
    scales = plan.scope.fixed.get(argument, scales)
    recipes = zip(range(len(scales)), *map(itertools.cycle, (fills, layouts, roles)), strict=False)
    # With its rows along the first axis, even a small tensor holds each variant of a fill.
    along = (0,) if len(shape) > 1 else None
    inputs = {
        f"{plan.op.inputs[0].name}[{place}]": plan.tensor(str(role), fill, dtype, shape, along, layout, role)
        for place, fill, layout, role in recipes
    }
    return Probe(inputs, {argument: tuple(scales)})


@plain_series
def _plain(plan: Plan, fill: str, dtype: str) -> Probe:
    return _probe(plan, [fill], dtype, _shape(plan, 16), (1.0, 2.0))


def _readable(plan: Plan) -> Iterator[Probe]:
    for dtype in plan.each_dtype(plan.sized(["float32", "bfloat16", "int8"], REALS)):
        for fill, scales in (("arange", (1.0, 2.0)), ("arange", (0.5,)), ("extremes", (1.0, 1.0))):
            yield _probe(plan, [fill], dtype, _shape(plan, 4), scales)
    yield _probe(plan, ["normal"], plan.dtype(), (), (2.0, -1.0))
    for dtype in plan.some("dtype", plan.each_dtype(("float32", "float16", "int8")), 2):
        yield _probe(plan, ["normal"], dtype, _shape(plan, 0), (2.0, -1.0))


def _lengths(plan: Plan) -> Iterator[Probe]:
    for size in (*lengths(plan), 1024 * 38 * 8):
        yield _probe(
            plan,
            ["normal"],
            plan.dtype(_DTYPES),
            _shape(plan, size),
            _scales(plan, 2 if size > 9000 else None),
        )
    for shape in plan.sized([(65539, 2)], [(2, 65539), (65552, 16)]):
        for ndim in plan.ranks((2,))[:1]:
            yield _probe(plan, ["normal"], plan.dtype(), (1,) * (ndim - 2) + shape, _scales(plan, 2))


def _counts(plan: Plan) -> Iterator[Probe]:
    """Kernels take their inputs in groups, and may round between one group and the next."""
    for count in plan.sized([1, 4, 5, 8, 9, 17, 33, 65], [2, 3, 6, 7, 10, 12, 16, 32, 64, 130]):
        for dtype in plan.some("dtype", plan.each_dtype((*HALVES, "float32", "int8")), 2):
            yield _probe(plan, ["normal"], dtype, _shape(plan, 48), _scales(plan, count))


def _values(plan: Plan) -> Iterator[Probe]:
    def shapes() -> list[Shape]:
        return [_shape(plan, size) for size in plan.some("size", (35, 256, 4107))]

    for dtype in plan.each_dtype(FLOATS):
        for fill in ("many_nans", "specials", "huge", "subnormal", "large", "small"):
            for shape in shapes():
                fills = plan.deal("place", ((fill,), (fill, "normal"), ("normal", fill)))
                yield _probe(plan, fills, dtype, shape, _scales(plan))
        for shape in shapes():
            yield _probe(plan, ["normal"], dtype, shape, _scales(plan, pool=_INEXACT_SCALES))
            # Zero times infinity is NaN, so an input with a zero scale cannot be skipped.
            yield _probe(plan, ["normal", "specials"], dtype, shape, (1.0, 0.0))
            yield _probe(plan, ["shifted", "normal"], dtype, shape, (4.0, 1.0, -4.0), roles=(0, 1, 0))
            yield _probe(plan, ["huge"], dtype, shape, (1.0, 1.0, -1.0, -0.5), roles=(0,))
            yield _probe(plan, ["small"], dtype, shape, (100000.0, -300000.0))
            yield _probe(plan, ["large"], dtype, shape, (1e-8, 3e-6))


def _integers(plan: Plan) -> Iterator[Probe]:
    """Rounding half to even, and saturating once, at the end."""
    for dtype in plan.each_dtype(plan.sized(["int8", "uint8", "int32", "int64", "int16"], INTS)):
        for size in plan.some("size", (35, 256, 4107)):
            shape = _shape(plan, size)
            yield _probe(plan, ["normal"], dtype, shape, (0.5, -1.5, 0.25))
            yield _probe(plan, ["huge"], dtype, shape, (1.0, 1.0, -1.0), roles=(0,))
            yield _probe(plan, ["extremes", "normal"], dtype, shape, (2.0, -3.0))
            yield _probe(plan, ["large", "normal"], dtype, shape, (1.0, 1.0))
            yield _probe(plan, ["normal"], dtype, shape, _scales(plan, pool=_INEXACT_SCALES))


def _layouts(plan: Plan) -> Iterator[Probe]:
    for layout, place in itertools.product(plan.each_layout((*SCATTERED, "broadcast")), range(3)):
        for size in plan.some("size", (36, 256, 4107)):
            layouts = [layout if place in (one, 2) else None for one in range(2)]
            yield _probe(plan, ["normal"], plan.dtype(_DTYPES), _shape(plan, size), _scales(plan), layouts)
    for _ in range(plan.takes_rank(4) * (64 if plan.thorough else 16)):
        shape = (2, plan.deal("channels", (7, 8, 16, 37, 1, 17)), 3, 4)
        layouts = [plan.layout(FOUR_DIMENSIONAL, f"layout {place}") for place in range(3)]
        probe = _probe(plan, ["normal"], plan.dtype(_DTYPES), shape, _scales(plan), layouts)
        out = Destination(layout=plan.layout((*FOUR_DIMENSIONAL, "any"), "destination"))
        yield replace(probe, out=out if plan.scope.out else None)


def _destinations(plan: Plan) -> Iterator[Probe]:
    if not plan.scope.out:
        return
    for layout in plan.each_layout(("contiguous", *SCATTERED)):
        for size in plan.some("size", (35, 256, 4107)):
            probe = _probe(plan, ["normal"], plan.dtype(_DTYPES), _shape(plan, size), _scales(plan))
            yield replace(probe, out=Destination(layout=layout))
    usual = [("bfloat16", "float32"), ("float32", "bfloat16"), ("float32", "float16"), ("float32", "int8")]
    usual += [("int8", "int32"), ("int8", "float32"), ("int32", "uint8"), ("uint8", "int8")]
    for source, target in plan.sized(usual, itertools.product(plan.dtypes, REALS)):
        probe = _probe(plan, ["normal", "large"], source, _shape(plan, 48), _scales(plan))
        yield replace(probe, out=Destination(target))


def _gradients(plan: Plan) -> Iterator[Probe]:
    for dtype in plan.each_dtype(FLOATS) if plan.has_gradient else ():
        for size in plan.some("size", (6, 256, 4107), 2):
            layouts = [plan.layout(("contiguous", *SCATTERED)), None]
            scales = _scales(plan, pool=(*_INEXACT_SCALES, 0.0, 1.0))
            probe = _probe(plan, ["normal"], dtype, _shape(plan, size), scales, layouts)
            yield replace(probe, upstream=plan.upstream())


def _repeats(plan: Plan) -> Iterator[Probe]:
    for size in (16, 4107):
        yield replace(_probe(plan, ["normal"], plan.dtype(), _shape(plan, size), _scales(plan)), repeat=True)


def _invalid(plan: Plan) -> Iterator[Probe]:
    valid = replace(
        _probe(plan, ["normal"], plan.dtype(), _shape(plan, 16), (1.0, 2.0)), only_if_invalid=True
    )
    name, last = list(valid.inputs.items())[-1]
    for scales in ((1.0,), (1.0, 2.0, 3.0)):
        yield replace(valid, args={plan.op.args[0].name: scales})
    for wrong in (replace(last, shape=(*last.shape[:-1], 3)), replace(last, layout="any")):
        yield replace(valid, inputs={**valid.inputs, name: wrong})


SERIES = (
    _plain,
    _readable,
    _lengths,
    _counts,
    _values,
    _integers,
    _layouts,
    _destinations,
    _gradients,
    _repeats,
    _invalid,
)
