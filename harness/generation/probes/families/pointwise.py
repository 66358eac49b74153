"""The probes of elementwise ops and casts. They vary values, since these ops have no rows."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.generation.drafts import Draft, Recipe
from opconform.generation.hard_points import combinations, harmless, with_neighbours
from opconform.generation.probes import arguments, memory, sizes, values
from opconform.generation.probes.families import Family
from opconform.generation.probes.hard_values import HardValues
from opconform.generation.probes.operands import (
    Operands,
    argument_sets,
    own_dtypes,
)
from opconform.generation.probes.prober import Prober, Series
from opconform.reference import Destination
from opconform.reference.model.call import SCALAR
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import FLOATS, NUMPY, RANGES, TYPES

_WRITTEN = 2000  # numbers, which a result can still carry with its case
_BODY, _TAIL = 64, 7  # elements: whole vectors of any width, and fewer than most vectors hold
_APART = 9  # so that hard values fall in each lane by turns
_MOST = 28  # hard values that a library gets alone
_SWEPT = 1 << 22  # values of float32 in one probe
# By turns, and then with no period that a vector or a tile has: the squares modulo 61.
_TRUTHS = (np.arange(62) % 2 == 0, np.isin(np.arange(61), np.arange(61) ** 2 % 61))
_PLACES = (
    (_BODY + _TAIL, "contiguous"),
    (4107, "contiguous"),
    (_BODY + _TAIL, "strided"),
    ((5, 35), "transposed"),
)
_PROMOTIONS = (
    *[("float16", "float32"), ("float64", "float32"), ("float16", "bfloat16"), ("int8", "uint8")],
    *[("int32", "int64"), ("uint32", "int32"), ("int32", "float16"), ("float32", "int64"), ("bool", "int8")],
    *[("complex64", "float64"), ("float32", "complex64"), ("uint8", "uint16"), ("bfloat16", "float64")],
)
# Libraries have a path of their own for many of these, as pow has for 0.5.
_NUMBERS = (0.5, 2, 0.1, -1, 3, -0.5, 0, -2, 1, 2.5, math.inf, math.nan, -0.0, 1e-8, 70000.0)
_LIMITS = ((0, 6), (2, 1), (-0.1, 0.1), (-1, 2.5))  # for the inputs after the first, all at once


def every_value(prober: Prober) -> Iterator[Draft]:
    """All values of a narrow dtype, and all pairs of an 8-bit one. Of a wider dtype, each binade."""
    for number, args in enumerate(argument_sets(prober)):
        for dtype in own_dtypes(prober, args, few=number > 0):
            yield from _covering(Operands(prober, dtype, args), grad=False)


def _covering(given: Operands, grad: bool) -> Iterator[Draft]:
    prober, width = given.prober, NUMPY[given.dtype].itemsize
    if given.may_raise:
        yield from _tables(given)
        return
    brief = not prober.tailored and (grad or len(argument_sets(prober)) > 8)
    if width == 1 or (width == 2 and not (brief and grad)):
        values = 2 if given.dtype == "bool" else 256**width
        fills, size = ("bits", "paired_bits"), max(min(values ** len(given.names), 65536), _BODY)
    else:
        fills = ("binades", "paired_binades")
        size = 131075 if prober.thorough else 2051 if brief or given.dtype in RANGES else 18435
    seed = 0 if "bits" in fills else None
    recipes = [*[Recipe(fill, seed=seed) for fill in fills], *[Recipe("paired_binades")] * len(given.names)]
    yield given.draft(size, recipes[: len(given.names)], grad=grad)


def _tables(given: Operands) -> Iterator[Draft]:
    """Where some pairs have no answer, a column of the last input meets the rows that it has one with."""
    everything = np.arange(256).astype(NUMPY[given.dtype]) if NUMPY[given.dtype].itemsize == 1 else None
    *first, last = given.points if everything is None else [everything] * len(given.names)
    if len(first) == 1 and (two := given.prober.of_ranks((2,))) and two[0].ndim == 2:
        table = np.broadcast_arrays(first[0], last[:, None])
        column = last[given.defined(table).all(1)]
        rows, across = (Dim((name,), broadcasts=True) for name in two[0].dimensions)
        axes = dict(zip(given.names, [(across,), (rows, Dim(()))], strict=True))
        shape = dict(zip(two[0].dimensions, (len(column), len(first[0])), strict=True))
        if len(column):
            yield replace(given.written([first[0], column]), axes=axes, sizes=shape)


def hard_values(prober: Prober) -> Iterator[Draft]:
    """In a vector's body, among harmless neighbours, and strided. Several inputs get all their pairs."""
    for number, args in enumerate(argument_sets(prober)):
        for dtype in own_dtypes(prober, args, few=number > 0):
            given = Operands(prober, dtype, args)
            usual = dtype in FLOATS and not number
            for layout in prober.each_layout(["contiguous", *["strided"] * (usual or prober.thorough)]):
                yield from _among_harmless(given, layout, grad=False)


def hard_matrices(prober: Prober) -> Iterator[Draft]:
    """A library may have other code for a matrix than for a vector, as oneDNN has for comparisons."""
    for dtype in prober.dtypes if prober.thorough else [prober.dtype(("float32",))]:
        given = Operands(prober, dtype, argument_sets(prober)[0])
        columns = given.kept(combinations(given.points, 400) if given.names[1:] else given.points)
        if length := len(columns[0]):
            yield given.written(columns, (max(math.ceil(length / 35), 5), 35))


def _among_harmless(given: Operands, layout: str, grad: bool) -> Iterator[Draft]:
    if given.names[1:]:
        columns = combinations(given.points, _WRITTEN // (len(given.names) + grad) - _BODY)
    else:
        points = with_neighbours(given.points[0], given.dtype)[:_WRITTEN]
        apart = max(min(_APART, _WRITTEN // (points.size + _BODY)), 1) if layout == "contiguous" else 1
        columns = [np.resize(harmless(given.dtype, 0), points.size * apart)]
        columns[0][::apart] = points
    columns = given.kept(columns)
    if length := len(columns[0]):
        yield given.written(columns, length + -length % _BODY, layout=layout, grad=grad)


def tails(prober: Prober) -> Iterator[Draft]:
    """The last few elements, which are too few for a vector, mostly go through other code."""
    for dtype in own_dtypes(prober, {}) if prober.thorough else prober.main_dtypes():
        given = Operands(prober, dtype, argument_sets(prober)[0])
        most = 400 if prober.thorough else 49 if dtype == "float32" else 0
        columns = combinations(given.points, most) if given.names[1:] else given.points
        columns, plain = given.kept(columns), given.harmless(_BODY)
        for start in range(0, len(columns[0]) if prober.thorough else min(len(columns[0]), 2 * _MOST), _TAIL):
            ends = [np.resize(column[start : start + _TAIL], _TAIL) for column in columns]
            yield given.written([np.concatenate(parts) for parts in zip(plain, ends, strict=True)])


def truths(prober: Prober) -> Iterator[Draft]:
    """A predicate gives most values one answer, which hides a misplaced element. Here it changes often."""
    for dtype in prober.dtypes if prober.thorough else [prober.dtype(("float32",))]:
        given = Operands(prober, dtype, argument_sets(prober)[0])
        if given.result != "bool" or prober.op.estimate:
            continue
        columns = given.kept(combinations(given.points, 400))
        answers = given.answers(columns)
        if answers.all() or not answers.any():
            continue
        for pattern, (size, layout) in itertools.product(_TRUTHS, _PLACES):
            true, false = (np.resize(np.flatnonzero(one), len(pattern)) for one in (answers, ~answers))
            if layout in prober.scope.layouts:
                yield given.written(
                    [one[np.where(pattern, true, false)] for one in columns], size, layout=layout
                )


def alone(prober: Prober) -> Iterator[Draft]:
    """One element, which a library may treat as a scalar, and which a person can read."""
    usual = [one for one in ("float32", "int32") if one in prober.signature.dtypes]
    dtypes = prober.dtypes if prober.thorough else [prober.dtype(usual[:1])]
    for dtype, args in itertools.product(dtypes, argument_sets(prober)[: 3 if prober.thorough else 1]):
        given = Operands(prober, dtype, args)
        columns = (
            combinations(given.points, 49 if prober.thorough else 9) if given.names[1:] else given.points
        )
        for row in list(zip(*given.kept(columns), strict=True))[: None if prober.thorough else _MOST]:
            yield given.written([np.array([one]) for one in row])


def derivatives(prober: Prober) -> Iterator[Draft]:
    for number, args in enumerate(argument_sets(prober) if prober.has_gradient else ()):
        floats = prober.each_dtype(FLOATS)
        for dtype in prober.some("dtype", floats) if number else floats:
            given = Operands(prober, dtype, args)
            yield from _covering(given, grad=True)
            yield from _among_harmless(given, "contiguous", grad=True)


def promotions(prober: Prober) -> Iterator[Draft]:
    """Operands of two dtypes, of which one may be 0-d. A user's kernel is not asked to promote."""
    given = Operands(prober, prober.dtype(), argument_sets(prober)[0])
    if prober.scope.thorough or len(given.alike) < 2:
        return
    for first, second in prober.some("pair", _PROMOTIONS, 6):
        if {first, second} <= set(prober.dtypes):
            given = Operands(prober, first, given.args, {given.alike[1]: second})
            yield given.written(given.kept(combinations(given.points, 400)))
            if prober.next("0-d", (False, True)):
                yield given.beside({given.alike[1]: harmless(second, 0)[0].item()}, "contiguous")


def scalars(prober: Prober) -> Iterator[Draft]:
    """A Python number takes the tensor's dtype, where that is of its kind."""
    args = argument_sets(prober)[0]
    alike = Operands(prober, prober.dtype(), args).alike
    names = [name for name in alike[::-1] if name in prober.scope.scalars and alike[1:]]
    for place, name in enumerate(names):
        for number in _NUMBERS[: None if prober.thorough else 2 if place else 7]:
            dtype = prober.dtype((*FLOATS, "float32", *["int8", "int32"] * isinstance(number, int)))
            yield Operands(prober, dtype, args).beside({name: number}, SCALAR)
    for name in names[:1]:
        yield Operands(prober, prober.dtype(("float32",)), args).beside({name: _NUMBERS[0]}, SCALAR)
        yield Operands(prober, "int32", args).beside({name: 2.5}, SCALAR)
    if len(others := [name for name in alike[1:] if name in names]) > 1:
        for dtype in prober.dtypes:
            given = Operands(prober, dtype, args, without=prober.next("absent", ("", "", *others)))
            limits = prober.next("limits", _LIMITS[: 2 if dtype in RANGES else None])
            numbers = {name: one for name, one in zip(others, limits, strict=False) if name in given.names}
            draft = given.beside(numbers, SCALAR)
            yield draft.with_upstream() if prober.has_gradient and dtype in FLOATS[::2] else draft


def absences(prober: Prober) -> Iterator[Draft]:
    """Each optional input left out by itself."""
    for name in [one.name for one in prober.op.inputs if one.optional]:
        for dtype in prober.dtypes if prober.thorough else [prober.dtype(("float32",)), prober.dtype()]:
            given = Operands(prober, dtype, argument_sets(prober)[0], without=name)
            yield from _among_harmless(given, prober.layout(), prober.has_gradient and dtype in FLOATS)


def shapes(prober: Prober) -> Iterator[Draft]:
    """One call for each way through a library's loop over elements."""

    def plain(*shape: int, **options: Any) -> Draft:
        dtype = prober.dtype((*FLOATS, "int32") if FLOATS[0] in prober.signature.dtypes else ())
        dtype = prober.dtype(FLOATS) if options.get("grad") else dtype
        return Operands(prober, dtype, argument_sets(prober)[0]).shaped(shape, **options)

    yield from (plain(), plain(3, 0))
    for layout in prober.each_layout(("transposed", "offset", "broadcast")):
        yield plain(5, 35, layout=layout, grad=prober.has_gradient and layout == "transposed")
    for layout in prober.each_layout(["nhwc"]):
        yield plain(2, 19, 3, 4, layout=layout)
    if prober.scope.out:
        yield replace(plain(5, 35), out=Destination(layout=prober.layout()))
        usual = Operands(prober, prober.dtype(("float32",)), argument_sets(prober)[0])
        yield replace(usual.shaped((5, 35)), out=Destination(layout=prober.layout(("strided",))))
        yield replace(draft := plain(5, 35), out=Destination(input=draft.lead))
    if not prober.tailored:
        yield from itertools.islice(_within_domain(sizes.broadcasts)(prober), 0, None, 4)


def sweep(prober: Prober) -> Iterator[Draft]:
    """At `deep`, all values of float32."""
    if not (prober.extra and "float32" in prober.dtypes):
        return
    for args in argument_sets(prober, ("choice", "dtype")):
        given = Operands(prober, "float32", args)
        # Of the casts, those that round.
        casts = [args[arg.name] for arg in prober.free_args("dtype")]
        if len(given.names) == 1 and all(TYPES[one].is_narrow for one in casts if one):
            whole = given.draft(_SWEPT, [Recipe("bits")])
            yield from (whole.changed(seed=part) for part in range(2**32 // _SWEPT))


def _within_domain(series: Series) -> Series:
    """A general series, with harmless values where others might have no answer."""

    @functools.wraps(series)
    def drafts(prober: Prober) -> Iterator[Draft]:
        for draft in series(prober):
            if (given := Operands(prober, draft.dtype, draft.args)).may_raise:
                if draft.elements > 70_000 or draft.repeat:
                    continue
                for name, column in zip(given.names, given.harmless(13), strict=True):
                    draft = draft.changed(name, written=tuple(column.tolist()))
            yield draft

    return drafts


def _for_kernels(series: Series) -> Series:
    checked = _within_domain(series)
    return functools.wraps(series)(lambda prober: checked(prober) if prober.tailored else iter(()))


_GENERAL: Sequence[Series] = (
    *(sizes.example, sizes.empty, sizes.axes, sizes.broadcasts, sizes.lengths, sizes.many_rows),
    *(memory.layouts, memory.views, memory.unit_axes, memory.destinations, memory.in_place, memory.repeats),
    *(arguments.own_dtypes, arguments.gradients, sizes.thresholds),
)
_SERIES = (
    _within_domain(values.plain),
    *(alone, hard_values, hard_matrices, tails, truths, every_value, derivatives),
    *(promotions, scalars, absences, shapes, sweep),
    *map(_for_kernels, _GENERAL),
)
_VALUES = HardValues(
    (("normal", "normal"), ("positive", "positive"), ("fractions", "normal")), "wide", ("wide",), ()
)
FAMILIES = dict.fromkeys(["pointwise", "cast"], Family(_SERIES, _VALUES, deep_passes=1))
