"""The series of probes that vary how tensors lie in memory: layouts, views, destinations and reuse."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opconform.generation.drafts import Draft
from opconform.generation.geometry import Geometry, geometries_of_rank, ranks
from opconform.generation.probes.hard_values import SPECIAL, Theme
from opconform.generation.probes.prober import Prober
from opconform.generation.probes.sampler import SCATTERED
from opconform.reference import Destination
from opconform.reference.model.dtypes import DTYPES, FLOATS
from opconform.reference.model.layouts import BLOCKS, FOUR_DIMENSIONAL


def layouts(prober: Prober) -> Iterator[Draft]:
    for layout in prober.each_layout((*SCATTERED, "broadcast")):
        count = 2 if prober.signature.has_rows else min(len(prober.op.inputs) + 1, 4)
        paths = (
            prober.paths if prober.signature.has_rows else (prober.paths * 4)[: max(count, len(prober.paths))]
        )
        for geometry in prober.some("form", paths, count):
            for length in prober.some("length", (5, 16, 128, 1035)):
                yield from prober.rows(
                    prober.sensitive(), prober.dtype(), length, geometry=geometry, layout=layout
                )
        for dtype in prober.more([], prober.dtypes):
            yield from prober.rows(prober.sensitive(), dtype, 32, layout=layout)
        for length in prober.more([], [1, 8192, 16400]):
            yield from prober.rows(prober.sensitive(), prober.dtype(), length, layout=layout)
        for geometry in prober.more([], prober.paths_with_rows):
            yield from prober.rows(
                prober.sensitive(), prober.dtype(), 16, geometry=geometry, rows=1, layout=layout
            )
    for ndim, shape in ((3, (3, 4, 16)), (4, (2, 19, 3, 8))):
        options = geometries_of_rank(prober.scope, ndim)
        for layout in prober.each_layout(
            ("transposed", "nhwc") if ndim == 4 else ("transposed", "broadcast")
        ):
            for _ in range(min(len(options), 6 if prober.thorough else 1 + (layout == "nhwc"))):
                theme, dtype, geometry = prober.sensitive(), prober.dtype(), prober.next("rank", options)
                yield prober.draft(theme, dtype, geometry, geometry.shaped(shape), layout=layout)


def blocked(prober: Prober) -> Iterator[Draft]:
    """Each tensor of a list in a layout of its own, with counts of channels that do not fill a block."""
    options = geometries_of_rank(prober.scope, 4) if prober.op.inputs[0].many else []
    for _ in range(64 if prober.thorough and not BLOCKS.keys().isdisjoint(prober.scope.layouts) else 16):
        for geometry in options[:1]:
            sizes = geometry.shaped((2, prober.next("channels", (7, 8, 16, 37, 1, 17)), 3, 4))
            draft = prober.draft("normal", prober.dtype((*FLOATS, "int8", "uint8", "int32")), geometry, sizes)
            for name in draft.recipes:
                draft = draft.changed(name, layout=prober.layout(FOUR_DIMENSIONAL, f"{name} layout"))
            out = Destination(layout=prober.layout((*FOUR_DIMENSIONAL, "any"), "destination"))
            yield replace(draft, out=out if prober.scope.out else None)


def _everywhere(prober: Prober, draft: Draft, **changes: object) -> Iterator[Draft]:
    """With this change to all the tensors, and for a kernel to each by itself too."""
    upstream = draft.with_upstream(**changes) if draft.upstream else draft
    together = upstream
    for name in draft.recipes:
        together = together.changed(name, **changes)
    yield together
    if prober.tailored and len(draft.recipes) + bool(draft.upstream) > 1:
        alone = [draft.changed(name, **changes) for name in draft.recipes] + [upstream] * bool(draft.upstream)
        yield from (alone[at] for at in prober.some("alone", range(len(alone))))


def _small(prober: Prober, geometry: Geometry, shape: tuple[int, ...]) -> Draft:
    grad = prober.has_gradient and prober.next("grad", (False, True))
    dtype = prober.dtype(FLOATS if grad else ())
    draft = prober.draft(prober.sensitive(), dtype, geometry, geometry.shaped(shape), grad=grad)
    return replace(draft.plain(), upstream=draft.upstream and replace(draft.upstream, layout=prober.layout()))


def views(prober: Prober) -> Iterator[Draft]:
    """Slices of a wider buffer along each axis, odd strides, and rows so far apart that an offset wraps."""
    for ndim in ranks(prober.scope, (2, 3, *[1, 4] * prober.thorough)):
        options = geometries_of_rank(prober.scope, ndim)
        # Beside a 0-d first input, the others may still have axes.
        for layout in prober.each_layout(("sliced", "far", "custom")) if ndim or options[0].row else ():
            for axis in range(-min(ndim or 2, 4), 0) if layout == "sliced" else [-1]:
                for length in prober.some("length", (16, 35, 1024)):
                    shape = (*[1] * ndim, 5, length) if layout == "far" else (*[2] * ndim, 3, length)
                    draft = _small(prober, prober.next("form", options), shape[2:] if ndim != 1 else (5,))
                    yield from _everywhere(prober, draft, layout=layout, sliced_axis=axis)


def unit_axes(prober: Prober) -> Iterator[Draft]:
    """An axis of size 1 in each place, as the axis worked along or beside it. Its stride may be any."""
    for ndim in (
        ranks(prober.scope, (2, 3, *[1, 4] * prober.thorough)) if prober.each_layout(["contiguous"]) else ()
    ):
        options = geometries_of_rank(prober.scope, ndim)
        for axis, stride in itertools.product(range(min(ndim, 5)), prober.more([7], [None, 1, 4099])):
            for _ in range(min(len(options), 4) if prober.thorough else 1):
                shape = [*[2] * ndim, 3, prober.next("length", (4, 16, 35))][-ndim:]
                shape[-1 - axis] = 1
                draft = _small(prober, prober.next("form", options), tuple(shape))
                yield next(_everywhere(prober, draft, unit_stride=stride))


def side_paths(prober: Prober) -> Iterator[Draft]:
    """A layout or an axis may select another kernel, with its own accumulator, tails and NaN handling."""
    if not prober.thorough:
        return
    known, dtypes = prober.values, prober.main_dtypes()
    paths: list[tuple[Geometry, str | None]]
    drafts: list[tuple[Theme, str, int, int | None]]  # theme, dtype, length, rows
    paths = [(prober.geometry(), layout) for layout in prober.each_layout(SCATTERED)]
    paths += [(geometry, None) for geometry in prober.paths if len(prober.paths) > 1]
    for geometry, layout in paths:
        drafts = [(theme, prober.next(str(theme), dtypes), 67, None) for theme in (*SPECIAL, *known.hard)]
        drafts += [(theme, one, 1035, 4) for theme in (known.sensitive[0], known.hard[0]) for one in dtypes]
        drafts += [("one_nan", prober.dtype(FLOATS), 4107, 4), (prober.sensitive(), prober.dtype(), 66003, 2)]
        drafts += [] if geometry.has_one_row else [(prober.sensitive(), prober.dtype(), 5, 4103)]
        for theme, dtype, length, rows in drafts:
            yield from prober.rows(theme, dtype, length, geometry=geometry, rows=rows, layout=layout)


def destinations(prober: Prober) -> Iterator[Draft]:
    if not prober.scope.out:
        return
    for layout in prober.each_layout(("contiguous", *SCATTERED)):
        for length in prober.some("length", (5, 16, 128, 1035)):
            for geometry in prober.some("form", [*prober.paths_with_rows, *prober.of_ranks((3,))[:1]]):
                for draft in prober.rows(prober.sensitive(), prober.dtype(), length, geometry=geometry):
                    yield replace(draft, out=Destination(layout=layout))
    geometry = prober.geometry()
    for length in prober.more([0, 8200], [1, 32768, 66003]):
        draft = prober.draft(prober.sensitive(), prober.dtype(), geometry, geometry.sizes(3, length))
        yield replace(draft, out=Destination())
    # Only those dtypes to which the op gives a meaning are kept. A kernel that cannot be asked for a dtype
    # is not asked through its destination either.
    pinned = any(arg.kind == "dtype" for arg in prober.op.args) and not prober.free_args("dtype")
    for target in () if pinned else prober.more(["uint8", "float64", "float16"], DTYPES):
        for draft in prober.rows("uniform", prober.dtype(("float32",)), 5):
            yield replace(draft, out=Destination(target))
    for draft in prober.rows("normal", prober.dtype(), 5):
        yield replace(draft, out=Destination(shape=(2, 11)))
    for layout in prober.each_layout(("sliced", "far")):
        for draft in prober.rows(prober.sensitive(), prober.dtype(), 16, rows=5):
            yield replace(draft, out=Destination(layout=layout))


def in_place(prober: Prober) -> Iterator[Draft]:
    """The destination is an input. Only those calls are kept whose result has that input's type."""
    for length in prober.more([16, 1035], [1, 5, 128, 16400]) if prober.scope.out else ():
        for geometry in prober.some("form", prober.paths):
            # Where every dimension has one size, a product has the shape of its operands.
            square = dict.fromkeys(geometry.dimensions, length if length < 200 else 3)
            for sizes in [geometry.sizes(4, length), *[square] * (not prober.signature.has_rows)]:
                draft = prober.draft(prober.sensitive(), prober.dtype(), geometry, sizes, grad=False)
                for name in prober.some("input", prober.data_inputs(draft)[:3]):
                    yield replace(draft, out=Destination(input=name))


def repeats(prober: Prober) -> Iterator[Draft]:
    """A second call on the same memory, for stale results and scratch space that is not cleared."""
    for length in prober.more([16, 4107], [5, 128, 1024, 32768]):
        for grad in prober.more([None], [prober.has_gradient or None]):
            for draft in prober.rows(prober.sensitive(), prober.dtype(), length, grad=grad):
                yield replace(draft, repeat=True)
