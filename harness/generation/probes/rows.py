"""The series of probes for reductions, scans and other ops that work row by row."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.generation.probes.geometry import Form, forms_of_rank, lengths, scalar_forms, scope_forms
from opconform.generation.probes.plan import (
    HALVES,
    NOT_FLOATS,
    SCATTERED,
    Plan,
    Probe,
    Upstream,
    plain_series,
)
from opconform.generation.probes.row_maker import RowMaker, row_series
from opconform.generation.probes.values import INTEGER, SPECIAL, readable_rows, store_rows
from opconform.reference import Destination
from opconform.reference.model.dtypes import DTYPES, FLOATS, INTS, NUMPY, RANGES

# Each hard value meets each class, since a kernel may take only short rows, or only round lengths.
_SHORT = ((7, 3, 5), (16, 8, 32), (35, 100, 201), (128, 64, 256), (300, 777, 768), (1024, 512))
_MIDDLE = ((1035, 3003), (4096, 2048), (4107, 6006), (8192,))
_LONG = (66003, 32768, 16400, 40001)


@row_series
def _plain(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    def make(plan: Plan, fill: str, dtype: str) -> Probe:
        form = maker.forms.simplest()
        return maker.shaped(fill, dtype, form.shape(2, 4), form)

    yield from plain_series(make)(plan)
    # An H100 holds 4,224 programs at once, so here a persistent kernel goes round its loop more than once.
    for form in plan.sized([], list(maker.forms.with_rows())[:1]):
        for probe in maker.rows(
            "normal", plan.dtype(("float32",)), 3, form=form, rows=8461, layout=plan.layout()
        ):
            yield probe
            if plan.has_gradient and probe.x.dtype in FLOATS:
                yield replace(probe, upstream=Upstream("normal", plan.layout()))


@row_series
def _readable(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    integer = plan.dtype(("int64",))
    for dtype in plan.dtypes if plan.thorough else dict.fromkeys([plan.dtype(("float32",)), integer]):
        returned = plan.scope.returns or dtype
        narrows = {dtype, returned} <= set(FLOATS) and NUMPY[returned].itemsize < NUMPY[dtype].itemsize
        for row in readable_rows(dtype) + (store_rows(returned) if narrows else []):
            yield maker.written_out(row, dtype)
            has_corner = 0 in row or len(set(row)) < len(row)
            if plan.has_gradient and dtype in FLOATS and (plan.thorough or has_corner):
                yield maker.written_out(row, dtype, grad=True)


@row_series
def _lengths(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Tails, block seams, and limits on the length."""
    for length in lengths(plan):
        fills = maker.fills.telling
        # A long row of non-zero terms has a wide interval, unless its sum is exact.
        for fill in fills if plan.thorough or length > 60_000 else [maker.telling()]:
            several = plan.thorough and length < 1100 and not maker.forms.have_one_row
            for form in maker.forms.each_path() if several else [maker.forms.deal()]:
                yield from maker.rows(fill, plan.dtype(), length, form=form)
    # Just past a multiple of many tiles that are no power of two, such as 96, 320, 1536 and 896.
    for length in plan.sized([], [193, 961, 1537, 3074, 12289, 15361, 107521]):
        yield from maker.rows(maker.fills.telling[0], plan.dtype(), length, rows=4 if length < 9000 else 2)
    # Every remainder of a block of 64.
    for length in plan.sized([], range(18, 63)):
        form = maker.forms.deal()
        yield maker.shaped(maker.fills.telling[0], plan.dtype(), form.shape(4, length), form)


@row_series
def _positions(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """The one element that matters, at every position of a short row and every seam of a longer one."""
    moving = maker.fills.moving
    more = [(moving, 16, 17), (moving, 128, 136), (moving, 300, 302), (moving, 1024, 64), (moving, 4107, 72)]
    more += [(moving, 16400, 24), ("one_nan", 16, 17), ("one_nan", 67, 68), ("one_nan", 4107, 48)]
    for fill, length, rows in plan.sized([(moving, 67, 68)], more):
        form = plan.deal("form", maker.forms.with_rows() or [maker.forms.deal()])
        yield from maker.rows(fill, plan.dtype(FLOATS), length, form=form, rows=rows)


@row_series
def _values(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Each hard kind of value, in each float dtype and at each class of length."""
    dtypes, hard = plan.main_dtypes(), (*SPECIAL, *maker.fills.hard)
    if not plan.thorough:
        for fill, dtype in itertools.product(hard, dtypes):
            yield from maker.rows(fill, dtype, plan.deal(fill, (16, 35, 300, 4107)))
        for fill in maker.fills.also:
            yield from maker.rows(fill, plan.dtype(FLOATS), plan.deal("length", (16, 35, 1035)))
        return
    for fill in (*hard, *maker.fills.also):
        for choices in (*_SHORT, *_MIDDLE) if fill in hard else (*_SHORT[:2], _SHORT[3], _MIDDLE[0]):
            least = len(choices) if fill in hard else 1
            count = (
                max(len(dtypes), maker.forms.paths, least) if choices in _SHORT else (len(dtypes) + 1) // 2
            )
            for _ in range(count):
                yield from maker.rows(fill, plan.deal(fill, dtypes), plan.deal("length", choices))


@row_series
def _long_rows(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Narrow accumulators, partial results and counters, and the paths that only long rows take."""
    fills = maker.fills
    for dtype, form in itertools.product(plan.each_dtype(HALVES), maker.forms.each_path()):
        for fill in plan.sized(fills.telling[:1], [*fills.telling[1:], fills.hard[0]]):
            yield from maker.rows(fill, dtype, plan.deal(fill, (4107, 8192)), form=form)
    dtypes = plan.main_dtypes()
    for fill in plan.sized(["one_nan", fills.hard[0], "equal"], [*SPECIAL, *fills.hard]):
        for length in _LONG[: max(len(dtypes), 2) if plan.thorough else 1]:
            yield from maker.rows(fill, plan.deal(fill, dtypes), length)
    if plan.thorough:
        # A narrow counter wraps to zero at these lengths, and a narrow divisor overflows at the last.
        for dtype, length in itertools.product(dtypes, (256, 65536)):
            yield from maker.rows("equal", dtype, length, rows=2)
            yield from maker.rows(fills.moving, dtype, length + 1)
        # Parts that differ from one another, where the product of two counts has left 32 bits.
        yield from maker.rows("ramp", plan.dtype(("float32",)), 2**17 + 2**13, rows=2)
    if plan.is_extra and plan.op.traits.structure == "reduction" and plan.deal("giant", (True, False)):
        yield from maker.rows(fills.moving, plan.dtype(("float32",)), 2**24 + 4, rows=1)


@row_series
def _limits(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Sentinels, and comparisons in another type: both may occur only where blocks are merged."""
    for dtype in plan.sized([], plan.dtypes):
        sizes = (3, 64, 1035, 16400) if len(plan.dtypes) < 4 else (3, 4107)
        for fill, length in itertools.product(("one_extreme", "no_numbers")[: 1 + (dtype in FLOATS)], sizes):
            yield from maker.rows(fill, dtype, length, rows=8 if length < 9000 else 3)


@row_series
def _far_means(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """On long rows, a one-pass variance leaves the interval only within a band of mean over deviation."""
    for length in (
        plan.sized([], (1035, 2048, 4107, 8192, 16400)) if plan.op.traits.algebra == "moment" else ()
    ):
        for mean, deviation in ((187.625, 0), (300, 1), (-750, 1 / 4), (625, 1 / 32)):
            for probe in maker.rows("normal", plan.dtype(("float32",)), length, rows=2):
                yield replace(
                    probe, inputs={**probe.inputs, "x": replace(probe.x, scale=deviation, offset=mean)}
                )


@row_series
def _masks(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """An attention mask, which hides whole blocks. The first two rows of the fill keep some element."""
    for length in plan.sized([], (300, 4107, 16400)) if plan.op.traits.algebra == "exponential" else ():
        for dtype in plan.main_dtypes():
            yield from maker.rows("masked", dtype, length, rows=2)


@row_series
def _saved_statistics(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """A backward pass that reads a mean, a scale or a logarithm of the row from a half dtype."""
    if not plan.has_gradient or plan.op.traits.algebra not in ("moment", "norm", "exponential"):
        return
    # Far from zero a mean or a logarithm loses its last digits. Near zero a scale leaves float16's range.
    spreads = [(100, 1), *plan.sized([], [(-1000, 8), (0, 1e-5)])]
    for dtype, (mean, deviation) in itertools.product(plan.each_dtype(HALVES), spreads):
        eps: dict[str, Any] = {"eps": 1e-12} if deviation < 1 and plan.is_free("eps") else {}
        for length in plan.sized([16], [8, 128, 1024]):
            for probe in maker.rows("normal", dtype, length, rows=8, grad=True, **eps):
                x = replace(probe.x, scale=deviation, offset=mean)
                upstream = probe.upstream and replace(probe.upstream, fill="normal")
                yield replace(probe, inputs={**probe.inputs, "x": x}, upstream=upstream)


@row_series
def _integers(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    dtypes = plan.each_dtype(NOT_FLOATS)
    for dtype in dtypes:
        others = (*INTEGER[1:], *maker.fills.telling, "ties", "ramp")
        for fill in ("huge", *plan.some("fill", others)):
            for length in (
                plan.some("length", (5, 64, 1035)) if len(dtypes) < 4 else [plan.deal(fill, (35, 64, 300))]
            ):
                yield from maker.rows(fill, dtype, length)
    for dtype in plan.each_dtype(plan.sized(["int16"], ["int8", "uint8", "int32", "bool"])):
        yield from maker.rows("huge", dtype, 70000, rows=2)
    for dtype in plan.each_dtype(["int32", "int64"]):
        yield from maker.rows("nearly_equal", dtype, 6)
        yield from maker.rows("large", dtype, 6)


@row_series
def _many_rows(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Tails of row tiles, limits on the grid, and offsets past 16 bits."""
    general = [(1, 35), (131, 67), (1027, 5), (65539, 3)]
    more = [(2, 1024), (3, 128), (5, 16), (17, 64), (33, 1), (64, 64), (257, 16), (70, 1040), (1, 1)]
    more += [(1, 1024), (1, 4107), (1, 32768), (136, 4107), (4100, 128), (65552, 16), (262147, 1)]
    more += [(2120, 264), (600, 1088)]  # a persistent kernel for wide rows takes a second row
    for rows, length in plan.sized(general, more):
        for form in plan.some("form", maker.forms.with_rows(), 2 if length == 3 else 1):
            yield from maker.rows(maker.telling(), plan.dtype(), length, form=form, rows=rows)
    for form in maker.forms.with_rows():
        # With this many results, some are rounded the wrong way by any kernel that rounds wrongly.
        for dtype, length in itertools.product(plan.each_dtype(HALVES), plan.sized([], [3, 16, 128])):
            yield from maker.rows("normal", dtype, length, form=form, rows=96)
        for fill in plan.sized(["one_nan"], ["ties", "many_nans"]):
            yield from maker.rows(fill, plan.dtype(FLOATS), 24, form=form, rows=72)


@row_series
def _layouts(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    for layout in plan.each_layout((*SCATTERED, "broadcast")):
        for form in plan.some("form", maker.forms.each_path(), 2):
            for length in plan.some("length", (5, 16, 128, 1035)):
                yield from maker.rows(maker.telling(), plan.dtype(), length, form=form, layout=layout)
        for dtype in plan.sized([], plan.dtypes):
            yield from maker.rows(maker.telling(), dtype, 32, layout=layout)
        for length in plan.sized([], [1, 8192, 16400]):
            yield from maker.rows(maker.telling(), plan.dtype(), length, layout=layout)
        for form in plan.sized([], maker.forms.with_rows()):
            yield from maker.rows(maker.telling(), plan.dtype(), 16, form=form, rows=1, layout=layout)
    for ndim, shape in ((3, (3, 4, 16)), (4, (2, 19, 3, 8))):
        forms = forms_of_rank(plan, ndim)
        for layout in plan.each_layout(("transposed", "nhwc") if ndim == 4 else ("transposed", "broadcast")):
            for _ in range(min(len(forms), 6 if plan.thorough else 1 + (layout == "nhwc"))):
                yield maker.shaped(maker.telling(), plan.dtype(), shape, plan.deal("rank", forms), layout)


@row_series
def _side_paths(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """A layout or an axis may select another kernel, with its own accumulator, tails and NaN handling."""
    if not plan.thorough:
        return
    fills, dtypes = maker.fills, plan.main_dtypes()
    paths: list[tuple[Form, str | None]]
    drafts: list[tuple[str, str, int, int | None]]  # fill, dtype, length, rows
    paths = [(maker.forms.deal(), layout) for layout in plan.each_layout(SCATTERED)]
    paths += [(form, None) for form in maker.forms.each_path() if maker.forms.paths > 1]
    for form, layout in paths:
        drafts = [(fill, plan.deal(fill, dtypes), 67, None) for fill in (*SPECIAL, *fills.hard)]
        drafts += [(fill, dtype, 1035, 4) for fill in (fills.telling[0], fills.hard[0]) for dtype in dtypes]
        drafts += [("one_nan", plan.dtype(FLOATS), 4107, 4), (maker.telling(), plan.dtype(), 66003, 2)]
        drafts += [] if form.has_one_row else [(maker.telling(), plan.dtype(), 5, 4103)]
        for fill, dtype, length, rows in drafts:
            yield from maker.rows(fill, dtype, length, form=form, rows=rows, layout=layout)


@row_series
def _axes(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Each way to name axes, on sizes that differ, that are all equal, and that are 1."""
    for ndim in plan.ranks((1, 2, 3, 4, 5)):
        forms = forms_of_rank(plan, ndim) if ndim else []
        count = (len(forms) if ndim < 5 else 8) if plan.thorough else (1, 2, 5, 3, 1)[min(ndim, 5) - 1]
        for _ in range(min(count, len(forms))):
            form = plan.deal("form", forms)
            sizes = [(2, 3, 7, 5, 4, 2, 2, 2), (4, 4, 4, 4, 4, 2, 2, 2), (3, 1, 2, 1, 16, 1, 2, 1)]
            for size in plan.some("sizes", sizes, 1):
                yield maker.shaped(maker.telling(), plan.dtype(), size[:5][-ndim:] + size[5:ndim], form)
    if plan.is_free("axis") and plan.op.traits.structure == "reduction":
        for form in (form for form in scope_forms(plan, (3, 2)) if form.axis == (-1,)):
            yield maker.shaped(maker.telling(), plan.dtype(), (2, 3, 4)[: form.ndim], Form(form.ndim, ()))
        for form in plan.some("several", [form for form in maker.forms.possible if len(form.axes) == 2][:6]):
            yield from maker.rows(maker.telling(), plan.dtype(), 1035, form=form)


@row_series
def _arguments(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    fills = (*maker.fills.telling, *maker.fills.hard, *SPECIAL)
    for arg in plan.op.args:
        for value in arg.examples if plan.is_free(arg.name) else ():
            for fill in plan.sized(["normal"], fills):
                length = plan.deal("length", (3, 16, 35, 1024))
                yield from maker.rows(fill, plan.dtype(FLOATS), length, **{arg.name: value})
            for length in plan.sized([], [1, 2]):
                yield from maker.rows("normal", plan.dtype(FLOATS), length, **{arg.name: value})
            # A value may select a kernel of its own, as an order of infinity does.
            for length, grad in plan.sized([], [(4107, False), (33003, False), (35, True), (1035, True)]):
                if plan.has_gradient or not grad:
                    dtype, given = plan.dtype(FLOATS), {arg.name: value}
                    yield from maker.rows(maker.telling(), dtype, length, rows=4, grad=grad, **given)
    # With a divisor of 2, a count that is off by one shows at any length.
    for length in plan.sized([66003], [4107, 8192]) if plan.is_free("correction") else ():
        yield from maker.rows("spike", plan.dtype(("float32",)), length, correction=length - 2)


@row_series
def _empty(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Rows of nothing, and no rows."""
    for form in dict.fromkeys([*maker.forms.each_path(), maker.forms.simplest()]):
        for rows, length in ((3, 0), (0, 16), (0, 0))[: 1 if form.has_one_row else 2 + plan.thorough]:
            for group in (FLOATS, ("int32", "int64", "uint8")):
                for dtype in plan.some("dtype", plan.each_dtype(group)):
                    yield maker.shaped("normal", dtype, form.shape(rows, length), form)
            if plan.has_gradient and (plan.thorough or not form.runs_down_columns):
                yield maker.shaped("normal", plan.dtype(FLOATS), form.shape(rows, length), form, grad=True)


@row_series
def _mixed(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """Everything at once, for the faults that need two or three things to meet."""
    fills = (*maker.fills.telling, *maker.fills.hard, *SPECIAL)
    for _ in range(60 if plan.thorough else 0):
        yield from maker.rows(
            plan.deal("fill", fills),
            plan.dtype(),
            plan.deal("length", (1, 2, 7, 16, 35, 128, 300, 1024, 1035, 2048)),
            form=plan.deal("form", maker.forms.possible),
            layout=plan.layout(("contiguous", *SCATTERED)),
            grad=plan.has_gradient and plan.deal("grad", (True, False)),
        )


@row_series
def _casts(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    if not plan.is_free("dtype"):
        return
    usual = "float32:float64 float32:float16 float64:float32 float16:float32 float32:bfloat16 float32:int32"
    usual += " bfloat16:int64 int64:float32 int32:float64 int32:int8 int8:uint8 bool:float32 float32:bool"
    pairs = [(pair.partition(":")[0], pair.partition(":")[2]) for pair in usual.split()]
    for source, target in plan.sized(pairs, itertools.product(plan.dtypes, DTYPES)):
        fill = "large" if source in INTS else "many_zeros" if target == "bool" else "normal"
        truncates = source in FLOATS and target in INTS
        for length in plan.sized([6], [plan.deal("length", (64, 1035))] if target in FLOATS else []):
            for probe in maker.rows("uniform" if truncates else fill, source, length):
                x = probe.inputs["x"]
                # A cast out of range is undefined, so these stay within the narrowest integer.
                x = replace(x, scale=9, offset=-4.5 if RANGES[target][0] else 0) if truncates else x
                yield replace(probe, inputs={"x": x}, args={**probe.args, "dtype": target})
    # A cast must also reach the paths for long, empty and scattered rows, special values and gradients.
    meetings = [(maker.fills.telling[0], 8200), ("one_nan", 16), ("normal", 0), ("huge", 35), ("normal", 16)]
    for fill, length in meetings:
        for source, target in plan.some("floats", pairs[:4]):
            layout = plan.layout(("contiguous", "contiguous", *SCATTERED))
            for probe in maker.rows(
                fill, source, length, layout=layout, grad=plan.has_gradient and length == 16
            ):
                yield replace(probe, args={**probe.args, "dtype": target})


@row_series
def _gradients(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    if not plan.has_gradient:
        return
    fills, dtypes = maker.fills, plan.each_dtype(FLOATS)
    for length in plan.sized(
        [1, 16, 35, 1035, 66003], [2, 3, 8, 64, 65, 129, 256, 257, 1000, 1024, 2049, 4096, 8193]
    ):
        for fill in plan.some("fill", (*fills.telling, "normal")[: 1 if length > 9000 else 3]):
            yield from maker.rows(fill, plan.dtype(FLOATS), length, grad=True)
    for fill in (*fills.hard, "one_nan", *plan.sized([], [*SPECIAL[1:], fills.moving])):
        for length in plan.some("length", (7, 16, 300, 2048)):
            for _ in range((len(dtypes) + 1) // 2 if plan.thorough else 1):
                yield from maker.rows(fill, plan.deal(fill, dtypes), length, grad=True)
    for form in plan.some("form", maker.forms.possible[:40], 2):
        layout = plan.layout((*SCATTERED, "broadcast"))
        yield from maker.rows("normal", plan.dtype(FLOATS), 12, form=form, layout=layout, grad=True)
    for layout, length in itertools.product(
        plan.each_layout((*SCATTERED, "broadcast")), plan.sized([], [6, 64])
    ):
        for probe in maker.rows("normal", plan.dtype(FLOATS), length, grad=True):
            yield replace(probe, upstream=probe.upstream and replace(probe.upstream, layout=layout))
    # The gradient of a weight sums over the rows.
    for form, rows in itertools.product(maker.forms.with_rows()[:1], plan.sized([300], [67, 1027, 65539])):
        for dtype in plan.some("dtype", dtypes) if rows < 2000 else [plan.dtype(FLOATS)]:
            for probe in maker.rows("ramp", dtype, 16 if rows < 2000 else 4, form=form, rows=rows, grad=True):
                upstream = probe.upstream and replace(probe.upstream, fill="uniform")
                x = replace(probe.x, scale=0.5) if plan.thorough else probe.x  # under the size of an edge
                yield replace(probe, inputs={**probe.inputs, "x": x}, upstream=upstream)


@row_series
def _destinations(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    if not plan.scope.out:
        return
    for layout in plan.each_layout(("contiguous", *SCATTERED)):
        for length in plan.some("length", (5, 16, 128, 1035)):
            for form in plan.some("form", [*maker.forms.with_rows(), *scope_forms(plan, (3,))[:1]]):
                for probe in maker.rows(maker.telling(), plan.dtype(), length, form=form):
                    yield replace(probe, out=Destination(layout=layout))
    form = maker.forms.deal()
    for length in plan.sized([0, 8200], [1, 32768, 66003]):
        probe = maker.shaped(maker.telling(), plan.dtype(), form.shape(3, length), form)
        yield replace(probe, out=Destination())
    # Only those dtypes to which the op gives a meaning are kept. A kernel that cannot be asked for a dtype
    # is not asked through its destination either.
    pinned = "dtype" in (*plan.scope.defaults, *plan.scope.fixed)
    for target in () if pinned else plan.sized(["uint8", "float64", "float16"], DTYPES):
        for probe in maker.rows("uniform", plan.dtype(("float32",)), 5):
            yield replace(probe, out=Destination(target))
    for probe in maker.rows("normal", plan.dtype(), 5):
        yield replace(probe, out=Destination(shape=(2, 11)))


@row_series
def _repeats(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    """A second call on the same memory, for stale results and scratch space that is not cleared."""
    for length in plan.sized([16, 4107], [5, 128, 1024, 32768]):
        for grad in plan.sized([False], [plan.has_gradient]):
            for probe in maker.rows(maker.telling(), plan.dtype(), length, grad=grad):
                yield replace(probe, repeat=True)


@row_series
def _invalid(maker: RowMaker, plan: Plan) -> Iterator[Probe]:
    form = maker.forms.deal()
    shape, ndim = form.shape(4, 16), form.ndim
    valid = maker.shaped("normal", plan.dtype(FLOATS), shape, form)
    drafts = []
    if plan.is_free("axis"):
        several = [(0, 0), (0, -ndim), (0, ndim)] if any(arg.kind == "axes" for arg in plan.op.args) else []
        drafts += [replace(valid, args={"axis": axis}) for axis in (ndim, -ndim - 1, *several)]
    for dtype in ("int32", "bool"):
        drafts.append(maker.shaped("normal", dtype, shape, form))
    for name, size in itertools.product([optional.name for optional in plan.op.inputs[1:]], (15, 17)):
        wrong = plan.tensor(name, "normal", valid.inputs["x"].dtype, (size,))
        inputs = {**valid.inputs, name: wrong}
        drafts.append(
            replace(
                valid, inputs={one.name: inputs[one.name] for one in plan.op.inputs if one.name in inputs}
            )
        )
    return (replace(draft, only_if_invalid=True) for draft in drafts)


def _scalars(plan: Plan) -> Iterator[Probe]:
    maker = RowMaker(plan)
    for form, fill in itertools.product(scalar_forms(plan), plan.sized(["normal"], ["one_nan", "large"])):
        yield maker.shaped(fill, plan.dtype(), (), form, grad=plan.has_gradient and form.axis == -1)


SERIES = (
    _plain,
    _readable,
    _scalars,
    _empty,
    _axes,
    _lengths,
    _values,
    _limits,
    _far_means,
    _masks,
    _saved_statistics,
    _integers,
    _layouts,
    _side_paths,
    _arguments,
    _casts,
    _gradients,
    _destinations,
    _repeats,
    _invalid,
    _mixed,
    _positions,
    _long_rows,
    _many_rows,
)
