"""The series of probes that vary values: precision, range, special values and positions."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opconform.case import Number
from opconform.generation.domains import ENDS
from opconform.generation.drafts import Draft, Recipe
from opconform.generation.probes.hard_values import (
    INTEGER,
    SPECIAL,
    readable_rows,
    store_rows,
    sums_products,
)
from opconform.generation.probes.prober import Prober
from opconform.generation.probes.sampler import NOT_FLOATS, SCATTERED
from opconform.reference import Destination
from opconform.reference.model.dtypes import FLOATS, HALVES, NUMPY, RANGES
from opconform.reference.model.signature import T

# Each hard value meets each class, since a kernel may take only short rows, or only round lengths.
_SHORT = ((7, 3, 5), (16, 8, 32), (35, 100, 201), (128, 64, 256), (300, 777, 768), (1024, 512))
_MIDDLE = ((1035, 3003), (4096, 2048), (4107, 6006), (8192,))
_LONG = (66003, 32768, 16400, 40001)
_MOST_FOR_INPUTS = 60  # probes of `inputs`, where a pass is not thorough


def plain(prober: Prober) -> Iterator[Draft]:
    """Small and harmless calls in each dtype of a kernel, which every depth keeps: each must be judged."""
    if not prober.tailored:
        return
    geometry, upstream = prober.simplest, Recipe("uniform", prober.layout())
    drafts = [
        prober.draft((fill, fill), dtype, geometry, geometry.sizes(2, 4), grad=False)
        for dtype, fill in itertools.product(prober.dtypes, ("uniform", "normal"))
    ]
    # An H100 holds 4,224 programs at once, so here a persistent kernel goes round its loop more than once.
    for geometry in prober.paths_with_rows[:1]:
        drafts.append(prober.draft("normal", prober.dtype(("float32",)), geometry, geometry.sizes(8461, 3)))
    for draft in drafts:
        yield replace(draft, upstream=None)
        if prober.has_gradient and draft.dtype in FLOATS:
            yield replace(
                draft, upstream=upstream if draft.elements < 8461 else replace(upstream, fill="normal")
            )


def readable(prober: Prober) -> Iterator[Draft]:
    integer = prober.dtype(("int64",))
    dtypes = [prober.dtype(("float32",)), *[integer] * (integer not in FLOATS or not prober.tailored)]
    for dtype in prober.dtypes if prober.thorough else dict.fromkeys(dtypes):
        returned = prober.scope.returns or dtype
        narrows = {dtype, returned} <= set(FLOATS) and NUMPY[returned].itemsize < NUMPY[dtype].itemsize
        for row in readable_rows(dtype) + (store_rows(returned) if narrows else []):
            yield prober.written_out(row, dtype)
            has_corner = 0 in row or len(set(row)) < len(row)
            if prober.has_gradient and dtype in FLOATS and (prober.thorough or has_corner):
                yield prober.written_out(row, dtype, grad=True)


def values(prober: Prober) -> Iterator[Draft]:
    """Each hard kind of value, in each float dtype and at each class of length."""
    dtypes, hard = prober.main_dtypes(), (*SPECIAL, *prober.values.hard)
    if not prober.thorough:
        for theme, dtype in itertools.product(hard, dtypes):
            yield from prober.rows(theme, dtype, prober.next(str(theme), (16, 35, 300, 4107)))
        for theme in prober.values.also:
            for dtype in dtypes if prober.tailored else [prober.dtype(FLOATS)]:
                yield from prober.rows(theme, dtype, prober.next("length", (16, 35, 1035)))
        return
    for theme in (*hard, *prober.values.also):
        for lengths in (*_SHORT, *_MIDDLE) if theme in hard else (*_SHORT[:2], _SHORT[3], _MIDDLE[0]):
            most = max(len(dtypes), len(prober.paths), len(lengths) if theme in hard else 1)
            count = most if lengths in _SHORT else (len(dtypes) + 1) // 2
            for _ in range((count + 1) // 2 if prober.sparing else count):
                yield from prober.rows(theme, prober.next(str(theme), dtypes), prober.next("length", lengths))


def inputs(prober: Prober) -> Iterator[Draft]:
    """Each input in turn gets each hard kind of value, and then all of them at once."""
    names = [one.name for one in prober.op.inputs if one.is_data and (prober.tailored or not one.optional)]
    names = [name for name in names if name not in prober.scope.without]
    fills = [theme if isinstance(theme, str) else theme[0] for theme in prober.values.hard]
    tried = list(itertools.product(dict.fromkeys(fills), [*names, ""])) if len(names) > 1 else []
    for fill, name in prober.some("inputs", tried, _MOST_FOR_INPUTS if prober.tailored else 12):
        for dtype in prober.some("dtype", prober.main_dtypes()):
            geometry = prober.geometry()
            sizes = geometry.sizes(*prober.next("sizes", ((9, 7), (16, 32), (10, 100), (33, 64))))
            yield prober.draft((fill, "normal" if name else fill), dtype, geometry, sizes, subject=name)


def range_ends(prober: Prober) -> Iterator[Draft]:
    """Values all over a range cancel, as quantised weights do about their zero. At one end they add up."""
    ranged = [one.name for one in prober.op.inputs if isinstance(one.values, tuple) and prober.tailored]
    for end, theme in itertools.product(ENDS if ranged else (), ("normal", "towering")):
        # A dimension may count whole groups, and so two of them make a long sum already.
        for dtype, length in itertools.product(prober.main_dtypes(), (2, 64)[: 1 + (theme == "towering")]):
            for draft in prober.rows((theme, "normal"), dtype, length, rows=4, geometry=prober.simplest):
                for name in draft.recipes.keys() & ranged:
                    # Beside large data, a large scale would overflow the answer itself.
                    shrinks = theme == "towering" and draft.recipes[name].dtype in (T, *FLOATS)
                    draft = draft.changed(name, fill="uniform" if shrinks else end)
                yield draft


def positions(prober: Prober) -> Iterator[Draft]:
    """The one element that matters, at every position of a short row and every seam of a longer one."""
    moving = prober.values.moving
    more = [(moving, 16, 17), (moving, 128, 136), (moving, 300, 302), (moving, 1024, 64), (moving, 4107, 72)]
    more += [(moving, 16400, 24), ("one_nan", 16, 17), ("one_nan", 67, 68), ("one_nan", 4107, 48)]
    for theme, length, rows in prober.more([(moving, 67, 68)], more):
        geometry = prober.next("form", prober.paths_with_rows or [prober.geometry()])
        yield from prober.rows(theme, prober.dtype(FLOATS), length, geometry=geometry, rows=rows)


def long_rows(prober: Prober) -> Iterator[Draft]:
    """Narrow accumulators, partial results and counters, and the paths that only long rows take."""
    known = prober.values
    for dtype, geometry in itertools.product(prober.each_dtype(HALVES), prober.paths):
        usual = known.sensitive[::3] if prober.op.estimate else known.sensitive[:1]
        for theme in prober.more(usual, [*known.sensitive, known.hard[0]]):
            yield from prober.rows(theme, dtype, prober.next(str(theme), (4107, 8192)), geometry=geometry)
    dtypes = prober.main_dtypes()
    for theme in prober.more(["one_nan", known.hard[0], "equal"], [*SPECIAL, *known.hard]):
        for length in _LONG[: max(len(dtypes), 2) if prober.thorough and not prober.sparing else 1]:
            yield from prober.rows(theme, prober.next(str(theme), dtypes), length)
    if prober.thorough:
        # A narrow counter wraps to zero at these lengths, and a narrow divisor overflows at the last.
        for dtype, length in itertools.product(dtypes, (256, 65536)):
            yield from prober.rows("equal", dtype, length, rows=2)
            yield from prober.rows(known.moving, dtype, length + 1)
        # Parts that differ from one another, where the product of two counts has left 32 bits.
        yield from prober.rows("ramp", prober.dtype(("float32",)), 2**17 + 2**13, rows=2)
    giant = prober.signature.reduces and prober.signature.has_rows
    if prober.extra and giant and prober.next("giant", (True, False)):
        yield from prober.rows(known.moving, prober.dtype(("float32",)), 2**24 + 4, rows=1)


def limits(prober: Prober) -> Iterator[Draft]:
    """Sentinels, and comparisons in another type: both may occur only where blocks are merged."""
    for dtype in prober.more([], prober.dtypes):
        sizes = (3, 64, 1035, 16400) if len(prober.dtypes) < 4 else (3, 4107)
        for fill, length in itertools.product(("one_extreme", "no_numbers")[: 1 + (dtype in FLOATS)], sizes):
            yield from prober.rows(fill, dtype, length, rows=8 if length < 9000 else 3)


def far_means(prober: Prober) -> Iterator[Draft]:
    """On long rows, a one-pass variance leaves the interval only within a band of mean over deviation."""
    if prober.op.algebra not in ("moment", "any") or not prober.tailored:
        return
    for length in prober.more([128], (1035, 2048, 4107, 8192, 16400)):
        for mean, deviation in ((187.625, 0), (300, 1), (-750, 1 / 4), (625, 1 / 32)):
            for draft in prober.rows(("normal", "normal"), prober.dtype(("float32",)), length, rows=2):
                for name in prober.data_inputs(draft)[:1]:
                    yield draft.changed(name, scale=deviation, offset=mean)


def masks(prober: Prober) -> Iterator[Draft]:
    """An attention mask, which hides whole blocks. The first two rows of the fill keep some element."""
    for length in prober.more([], (300, 4107, 16400)) if prober.op.algebra == "exponential" else ():
        for dtype in prober.main_dtypes():
            yield from prober.rows("masked", dtype, length, rows=2)


def saved_statistics(prober: Prober) -> Iterator[Draft]:
    """A backward pass that reads a mean, a scale or a logarithm of the row from a half dtype."""
    if not prober.has_gradient or prober.op.algebra not in ("moment", "norm", "exponential", "any"):
        return
    # Far from zero a mean or a logarithm loses its last digits. Near zero a scale leaves float16's range.
    spreads = [(100, 1), *prober.more([], [(-1000, 8), (0, 1e-5)])]
    # The least example of a number is the epsilon that hides least.
    tried = {arg.name: prober.examples(arg) or [arg.default] for arg in prober.free_args("number")}
    least = {name: min([one for one in tried[name] if isinstance(one, Number)], default=0) for name in tried}
    least = {name: value for name, value in least.items() if 0 < value < 1e-6}
    for dtype, (mean, deviation) in itertools.product(prober.each_dtype(HALVES), spreads):
        for length in prober.more([16], [8, 128, 1024]):
            args = least if deviation < 1 else {}
            for draft in prober.rows(("normal", "normal"), dtype, length, rows=8, grad=True, args=args):
                for name in prober.data_inputs(draft)[:1]:
                    yield draft.changed(name, scale=deviation, offset=mean).with_upstream(fill="normal")


def integers(prober: Prober) -> Iterator[Draft]:
    dtypes = prober.each_dtype(NOT_FLOATS)
    others = (*INTEGER[1:], *prober.values.sensitive, "ties", "ramp")
    for dtype in dtypes:
        for theme in (("huge", "huge"), *prober.some("fill", others)):
            few = len(dtypes) < 4
            label = "huge" if theme == ("huge", "huge") else str(theme)
            for length in (
                prober.some("length", (5, 64, 1035)) if few else [prober.next(label, (35, 64, 300))]
            ):
                yield from prober.rows(theme, dtype, length)
    for dtype in prober.each_dtype(prober.more(["int16"], ["int8", "uint8", "int32", "bool"])):
        yield from prober.rows("huge", dtype, 70000, rows=2)
    for dtype in prober.each_dtype(["int32", "int64"]):
        yield from prober.rows("nearly_equal", dtype, 6)
        yield from prober.rows("large", dtype, 6)
    # An instruction that adds pairs of 8-bit products in 16 bits saturates, though the whole sum is small.
    for dtype in prober.each_dtype(["int8"]) if sums_products(prober.op) else ():
        most = RANGES[dtype][1]
        for draft in prober.rows("normal", dtype, 32, geometry=prober.simplest):
            first, second, *_ = prober.data_inputs(draft)
            yield draft.changed(first, row=(most,)).changed(second, row=(most, most, -most, -most))
    # Bytes are multiplied into int32, with either sign. Only the calls that the op gives a meaning are kept.
    widens = sums_products(prober.op) and prober.scope.out
    for dtype, other in itertools.product(prober.each_dtype(["int8", "uint8"]) * widens, ("int8", "uint8")):
        for theme, length in [
            ("extremes", 32),
            ("normal", 35),
            *prober.more([("huge", 1035)], [("huge", 40001)]),
        ]:
            for draft in prober.rows((theme, theme), dtype, length, geometry=prober.simplest):
                yield replace(
                    draft.changed(prober.data_inputs(draft)[1], dtype=other), out=Destination("int32")
                )


def mixed(prober: Prober) -> Iterator[Draft]:
    """Everything at once, for the faults that need two or three things to meet."""
    themes = (*prober.values.sensitive, *prober.values.hard, *SPECIAL)
    for _ in range(60 if prober.thorough else 0):
        yield from prober.rows(
            prober.next("fill", themes),
            prober.dtype(),
            prober.next("length", (1, 2, 7, 16, 35, 128, 300, 1024, 1035, 2048)),
            geometry=prober.next("form", prober.possible),
            layout=prober.layout(("contiguous", *SCATTERED)),
            grad=prober.has_gradient and prober.next("grad", (True, False)),
        )
