"""The series of probes for ops on a sparse tensor."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opconform.generation.probes.geometry import lengths
from opconform.generation.probes.plan import HALVES, NOT_FLOATS, Plan, Probe, plain_series, split
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, Array

_PATTERNS = ("random", "sorted", "distinct", "ascending", "descending", "runs", "one_place")


def _indices(random: np.random.Generator, pattern: str, space: Shape, count: int) -> Array:
    size = math.prod(space)
    flat = random.integers(0, max(size, 1), count)
    flat[:1], flat[-1:] = size - 1, 0
    if pattern in ("distinct", "ascending", "descending"):
        flat = random.choice(size, count, replace=size < count)
    if pattern in ("runs", "one_place"):
        flat = flat[random.integers(0, min(count, 3 if pattern == "runs" else 1), count)] if count else flat
    if pattern in ("sorted", "ascending", "descending"):
        flat = np.sort(flat)[:: -1 if pattern == "descending" else 1]
    return np.array(np.unravel_index(flat, space) if count else np.zeros((len(space), 0)))


def _tensor(plan: Plan, fill: str, dtype: str, shape: Shape, indices: Array, index_dtype: str = "") -> Probe:
    index_dtype = index_dtype or plan.deal("index dtype", ("int64", "int64", "int32"))
    spec = plan.tensor(
        "x", fill, dtype, shape, (0,), "coo", indices=np.ascontiguousarray(indices, index_dtype)
    )
    return Probe({plan.op.inputs[0].name: spec})


def _probe(
    plan: Plan, pattern: str, count: int, *, dtype: str = "", fill: str = "cancelling", width: int = 0
) -> Probe:
    """`count` entries of `width` elements each. With no width they are scalars, or now and then not."""
    width = width or plan.deal("width", (1, 1, 1, 6 if count % 8 else 16) if count < 5000 else (1,))
    ndim = plan.deal("rank", plan.ranks((1, 2, 2, 3, 4) if width == 1 else (2, 3, 4)))
    dense = split(width, min(ndim // 2, int(width > 1) * 2))
    room = 2 * count if pattern in ("distinct", "ascending", "descending") else count // 2
    space = split(math.ceil((room + 1) / 12) * 12, ndim - len(dense))
    space = space[:: plan.deal("order", (1, -1))]
    indices = _indices(np.random.default_rng(plan.seed(pattern, space, count)), pattern, space, count)
    return _tensor(plan, fill, dtype or plan.dtype(), (*space, *dense), indices)


def _written_out(plan: Plan, fill: str, shape: Shape, entries: list[Shape], index_dtype: str = "") -> Probe:
    """Sparse in these dimensions, and in leading ones of size 1 if the scope needs a higher rank."""
    extra = plan.ranks(range(len(shape), 6))[0] - len(shape)
    indices = np.array([(0,) * extra + entry for entry in entries]).T
    return _tensor(plan, fill, plan.dtype(("float32",)), (1,) * extra + shape, indices, index_dtype)


@plain_series
def _plain(plan: Plan, fill: str, dtype: str) -> Probe:
    return _probe(plan, "random", 6, dtype=dtype, fill=fill)


def _readable(plan: Plan) -> Iterator[Probe]:
    for places in ([1], [1, 1], [0, 2], [2, 0], [2, 0, 2]):
        yield _written_out(plan, "arange", (3,), [(place,) for place in places])
    yield _written_out(plan, "arange", (2, 3), [(1, 0), (0, 2), (1, 0), (0, 1)])
    for fill in ("one_nan", "one_inf", "specials"):
        yield _written_out(plan, fill, (2,), [(1,), (1,)])
    for count, dtype in itertools.product((0, 1), plan.some("dtype", plan.each_dtype(("float32", "int32")))):
        for width in (1, 6):
            yield _probe(plan, "random", count, dtype=dtype, width=width)
    for shape in ((0,), (0, 3), (3, 0)):
        yield _tensor(plan, "normal", plan.dtype(), shape, np.zeros((len(shape), 0)))
    yield _tensor(plan, "normal", plan.dtype(), (3, 0), np.array([[2, 0, 2]]))


def _patterns(plan: Plan) -> Iterator[Probe]:
    for pattern, count in itertools.product(_PATTERNS, plan.sized([6, 300], [2, 16, 128, 1035])):
        probe = _probe(plan, pattern, count)
        yield probe
        if plan.deal("coalesced", (True, False, False)):
            yield replace(
                probe, inputs={name: replace(x, coalesced=True) for name, x in probe.inputs.items()}
            )


def _lengths(plan: Plan) -> Iterator[Probe]:
    for count in (count for count in lengths(plan) if count < 70_000):
        for pattern in plan.some("pattern", ("random", "runs", "distinct"))[: 3 if count < 5000 else 1]:
            yield _probe(plan, pattern, count)
    for width in plan.sized([35, 1025], [16, 65, 128, 257, 1024, 4097, 65537]):
        yield _probe(plan, "runs", 8, width=width)


def _values(plan: Plan) -> Iterator[Probe]:
    for dtype in plan.each_dtype(FLOATS):
        for fill in (
            "normal",
            "many_nans",
            "specials",
            "huge",
            "subnormal",
            "many_zeros",
            "halfway",
            "signs",
        ):
            pattern = "one_place" if fill in ("huge", "halfway") else "random"
            for count, width in plan.some("sizes", ((7, 9), (16, 16), (64, 1), (1035, 1))):
                yield _probe(plan, pattern, count, dtype=dtype, fill=fill, width=width)
    for dtype, fill in itertools.product(plan.each_dtype(NOT_FLOATS), ("huge", "large")):
        for count, width in plan.some("sizes", ((7, 9), (64, 1))):
            yield _probe(plan, "runs", count, dtype=dtype, fill=fill, width=width)


def _long_runs(plan: Plan) -> Iterator[Probe]:
    """Many entries at one index, for narrow accumulators and for runs that cross blocks."""
    for dtype, count in itertools.product(plan.each_dtype(HALVES), plan.sized([600, 4107], [1024, 66003])):
        for fill in ("equal", "cancelling", "absorbed"):
            yield _probe(plan, "one_place", count, dtype=dtype, fill=fill)


def _huge_spaces(plan: Plan) -> Iterator[Probe]:
    """Indices that collide, or change order, once they are flattened in 32 bits or in a float."""
    spaces: list[tuple[Shape, list[Shape]]] = [
        ((65537, 65536), [(0, 0), (65536, 0)]),
        ((65536, 65536), [(65535, 1), (0, 1), (32768, 0), (32767, 65535), (65535, 1)]),
        ((2**31 - 1, 2**31 - 1), [(2**31 - 2, 1), (2**31 - 2, 0), (0, 5), (2**31 - 2, 1), (2**30, 2**30)]),
        ((2049, 2048, 1024), [(2048, 0, 1), (0, 0, 1), (1024, 0, 0), (0, 0, 1)]),
        ((2**24 + 2,), [(2**24 + 1,), (2**24,), (1,)]),
        ((2**40,), [(2**32 + 1,), (1,), (2**31,), (2**40 - 1,), (1,)]),
        ((2**60,), [(2**53 + 1,), (2**53,), (2**60 - 1,)]),
        ((300, 300), [(299, 299), (0, 0), (218, 136), (109, 68)]),
    ]
    for (shape, entries), index_dtype in itertools.product(spaces, ("int32", "int64")):
        if max(shape) <= np.iinfo(index_dtype).max:
            yield _written_out(plan, "signs", shape, entries, index_dtype)
            if plan.thorough:
                yield _written_out(plan, "normal", shape, (entries * 8)[:16], index_dtype)


def _gradients(plan: Plan) -> Iterator[Probe]:
    for pattern in _PATTERNS if plan.has_gradient else ():
        for count in plan.some("count", (6, 16, 1035)):
            yield replace(_probe(plan, pattern, count, dtype=plan.dtype(FLOATS)), upstream=plan.upstream())


def _repeats(plan: Plan) -> Iterator[Probe]:
    for count in (16, 1035):
        yield replace(_probe(plan, "random", count), repeat=True)


def _invalid(plan: Plan) -> Iterator[Probe]:
    dense = plan.tensor("x", "normal", plan.dtype(), (2,) * plan.ranks((2,))[0], layout="contiguous")
    yield Probe({plan.op.inputs[0].name: dense}, only_if_invalid=True)


SERIES = (
    _plain,
    _readable,
    _patterns,
    _huge_spaces,
    _values,
    _long_runs,
    _lengths,
    _gradients,
    _repeats,
    _invalid,
)
