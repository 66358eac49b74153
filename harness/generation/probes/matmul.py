"""The series of probes for a matrix product. Sizes are (m, k, n), for [m, k] times [k, n]."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opconform.case import TensorSpec
from opconform.generation.probes.geometry import lengths
from opconform.generation.probes.plan import HALVES, NOT_FLOATS, SCATTERED, Plan, Probe, plain_series
from opconform.reference import Destination
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS

Sizes = tuple[int, int, int]
Pair = tuple[str, str]

# Against signs, values that sum exactly still do. Against a spike, any value is exact.
_TELLING = (("exact", "signs"), ("signs", "exact"))
_PRECISE = (("spike", "normal"), ("normal", "spike"))
_ROUND = ((16, 16, 16), (32, 64, 16), (64, 32, 128), (128, 128, 128))
_ODD = ((2, 3, 4), (5, 7, 3), (17, 35, 19))


def _operands(
    plan: Plan,
    fills: Pair,
    dtype: str,
    shapes: tuple[Shape, Shape],
    layouts: tuple[str | None, ...] = (None, None),
) -> Probe:
    inputs: dict[str, TensorSpec] = {}
    for place, (operand, fill, shape) in enumerate(zip(plan.op.inputs, fills, shapes, strict=True)):
        summed = (max(len(shape) - 1 - place, 0),) if shape else None
        inputs[operand.name] = plan.tensor(operand.name, fill, dtype, shape, summed, layouts[place])
    return Probe(inputs)


def _probe(
    plan: Plan, fills: Pair, dtype: str, sizes: Sizes, layouts: tuple[str | None, ...] = (None, None)
) -> Probe:
    """At the lowest rank that the scope takes, matrices if it can."""
    (m, k, n), ndim = sizes, plan.ranks((2, 3, 4, 1))[0]
    batch = ((1,) * ndim + (2 if m * k * n < 100_000 else 1,))[3:]
    shapes = ((*batch, m, k), (*batch, k, n)) if ndim > 1 else ((k,), (k,))
    return _operands(plan, fills, dtype, shapes, layouts)


def _telling(plan: Plan, sizes: Sizes, layouts: tuple[str | None, ...] = (None, None)) -> Probe:
    return _probe(plan, plan.deal("fills", _TELLING), plan.dtype(), sizes, layouts)


def _few_sizes(plan: Plan) -> list[Sizes]:
    return plan.some("sizes", ((9, 7, 10), (16, 32, 16), (64, 128, 64), (10, 300, 9)))


@plain_series
def _plain(plan: Plan, fill: str, dtype: str) -> Probe:
    return _probe(plan, (fill, fill), dtype, (2, 3, 4))


def _readable(plan: Plan) -> Iterator[Probe]:
    for fills in (("arange", "arange"), ("one_nan", "arange"), ("one_inf", "arange"), ("arange", "one_inf")):
        yield _probe(plan, fills, plan.dtype(("float32",)), (2, 2, 2))
    for sizes in plan.sized(
        [(2, 0, 3), (0, 3, 2), (2, 3, 0)], [(16, 0, 16), (0, 16, 16), (16, 16, 0), (0, 0, 0)]
    ):
        for dtype in plan.some("dtype", plan.each_dtype(("float32", "float16", "int32")), 2):
            yield _probe(plan, ("normal", "normal"), dtype, sizes)


def _tiles(plan: Plan) -> Iterator[Probe]:
    """Tails in each of the three directions, and grids of many tiles in a group and beyond it."""
    edges = (1, 2, 7, 15, 17, 31, 33, 63, 65, 100, 129)
    round_edges = (16, 32, 48, 80, 96, 144, 272)
    for sides, count in ((edges, 14), (round_edges, 5), ((16, 32, 64, 128, 256), 2)):
        for _ in range(count * (5 if plan.thorough else 1)):
            yield _telling(plan, (plan.deal("m", sides), plan.deal("k", sides), plan.deal("n", sides)))
    wide = [(1, 1, 1), (1, 64, 1), (257, 9, 300), (1153, 3, 259), (65539, 2, 1), (1, 2, 65539)]
    more = [
        (259, 3, 1153),
        (1152, 16, 384),
        (384, 16, 1152),
        (1024, 16, 512),
        (65552, 16, 16),
        (16, 16, 65552),
    ]
    for sizes in plan.sized(wide, [*more, (256, 256, 256), (640, 128, 384), (1, 1035, 33), (33, 1035, 1)]):
        yield _telling(plan, sizes)


def _lengths(plan: Plan) -> Iterator[Probe]:
    """Long sums: their tails, splits and accumulators."""
    for k in lengths(plan):
        if 64 < k < 140_000:
            m, n = (16, 16) if k % 16 == 0 and k < 20_000 else (3, 2)
            yield _probe(
                plan, plan.deal("fills", (("cancelling", "equal"), *_TELLING)), plan.dtype(), (m, k, n)
            )
    for dtype, k in itertools.product(plan.each_dtype(HALVES), plan.sized([4107], [512, 8192])):
        for fills in (("cancelling", "equal"), ("signs", "exact"), ("absorbed", "equal")):
            yield _probe(plan, fills, dtype, (8, k, 8) if k % 16 else (16, k, 16))


def _values(plan: Plan) -> Iterator[Probe]:
    hard = [
        ("one_nan", "many_zeros"),
        ("many_zeros", "one_inf"),
        ("many_zeros", "one_nan"),
        ("specials", "normal"),
    ]
    hard += [("huge", "signs"), ("large", "large"), ("subnormal", "large"), ("small", "small")]
    hard += [("spike", "specials"), ("masked", "spike")]
    for dtype in plan.each_dtype(FLOATS):
        for fills in (*_PRECISE, ("normal", "normal"), ("halfway", "signs"), *hard):
            for sizes in _few_sizes(plan):
                yield _probe(plan, fills, dtype, sizes)
    for dtype in plan.each_dtype(NOT_FLOATS):
        for fills in plan.some("fills", (("huge", "huge"), ("large", "signs"), ("nearly_equal", "spike")), 2):
            for sizes in _few_sizes(plan)[:2]:
                yield _probe(plan, fills, dtype, sizes)


def _layouts(plan: Plan) -> Iterator[Probe]:
    for layout in plan.each_layout((*SCATTERED, "broadcast")):
        for layouts in ((layout, None), (None, layout), (layout, layout)):
            for sizes in plan.some("sizes", (*_ODD[1:], *_ROUND[:3])):
                yield _telling(plan, sizes, layouts)


def _batch_shapes(plan: Plan, sizes: Sizes) -> list[tuple[Shape, Shape]]:
    m, k, n = sizes
    batches = [((3,), (3,)), ((1,), (3,)), ((3,), (1,)), ((3,), ()), ((), (3,)), ((0,), (0,)), ((0,), (1,))]
    batches += [((2, 3), (2, 3)), ((2, 1), (1, 3)), ((2, 3), (3,)), ((1, 2), (2, 2)), ((2, 1, 2), (1, 3, 2))]
    # Either operand may be the one that is broadcast, on an inner axis or an outer one.
    for partial in plan.sized([], [(2, 1), (1, 3), (3,), (1,)]):
        batches += [((2, 3), partial), (partial, (2, 3))]
    shapes = [((*first, m, k), (*second, k, n)) for first, second in dict.fromkeys(batches)]
    shapes += [((k,), (k,)), ((k,), (k, n)), ((m, k), (k,)), ((k,), (3, k, n)), ((3, m, k), (k,))]
    return [pair for pair in shapes if all(plan.takes_rank(len(shape)) for shape in pair)]


def _batches(plan: Plan) -> Iterator[Probe]:
    for sizes in plan.sized([(4, 5, 2)], [(3, 3, 3), (1, 3, 1), (16, 32, 16)]):
        for shapes in _batch_shapes(plan, sizes):
            for scattered in plan.sized([plan.deal("scattered", (False, False, True))], [False, True]):
                layouts = [
                    plan.layout((*SCATTERED, "broadcast"), name) if scattered else None for name in "xy"
                ]
                yield _operands(plan, plan.deal("fills", _TELLING), plan.dtype(), shapes, tuple(layouts))
    for count, (m, k, n) in plan.sized([(67, (2, 3, 2)), (65539, (1, 2, 1))], [(300, (16, 16, 16))]):
        yield _operands(plan, _TELLING[0], plan.dtype(), ((count, m, k), (count, k, n)))


def _gradients(plan: Plan) -> Iterator[Probe]:
    if not plan.has_gradient:
        return
    drafts = []
    for sizes in plan.sized(
        [*_ODD, _ROUND[0], (1035, 3, 2), (2, 3, 1035), (2, 0, 3)], [*_ROUND, (1024, 16, 16), (16, 16, 1024)]
    ):
        for dtype in plan.some("dtype", plan.each_dtype(FLOATS)):
            layouts = tuple([plan.layout(("contiguous", "contiguous", *SCATTERED), name) for name in "xy"])
            drafts.append(_probe(plan, plan.deal("fills", _TELLING), dtype, sizes, layouts))
    for shapes in plan.some("shapes", _batch_shapes(plan, (4, 5, 2)), 6) + plan.sized(
        [], _batch_shapes(plan, _ROUND[0])
    ):
        drafts.append(_operands(plan, ("normal", "normal"), plan.dtype(FLOATS), shapes))
    for draft in drafts:
        yield replace(draft, upstream=plan.upstream(fills=("normal", "signs")))


def _destinations(plan: Plan) -> Iterator[Probe]:
    for layout in plan.each_layout(("contiguous", *SCATTERED)) if plan.scope.out else ():
        for sizes in plan.some("sizes", (_ODD[2], _ROUND[0], _ROUND[1])):
            yield replace(_telling(plan, sizes), out=Destination(layout=layout))
    if plan.scope.out:
        yield replace(_telling(plan, (16, 0, 16)), out=Destination())


def _repeats(plan: Plan) -> Iterator[Probe]:
    for sizes in (_ROUND[0], (16, 2048, 16)):
        yield replace(_telling(plan, sizes), repeat=True)


def _invalid(plan: Plan) -> Iterator[Probe]:
    batch = (2,) * (plan.ranks((2, 3, 4, 1))[0] - 2)
    mismatched = [((*batch, 16, 16), (*batch, k, 16)) for k in (32, 1)]
    for shapes in (*mismatched, ((2, 3, 4), (3, 4, 2)), ((3,), (4,)), ((), (3,))):
        yield replace(_operands(plan, ("normal", "normal"), plan.dtype(), shapes), only_if_invalid=True)


SERIES = (
    _plain,
    _readable,
    _tiles,
    _values,
    _layouts,
    _batches,
    _lengths,
    _gradients,
    _destinations,
    _repeats,
    _invalid,
)
