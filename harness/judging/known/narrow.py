"""What an op gives if it is computed in a half dtype: its textbook formula, rounded step by step."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opconform.judging.criteria import Observation
from opconform.judging.hypotheses import data_tensors, is_per_column, row_axes, uncast, with_tensors
from opconform.judging.known.expressions import Emulator, Expression, Kept, parse_expression
from opconform.judging.known.layers import gathered_in_half
from opconform.judging.known.predictions import emulator_for, given_by, has_rows, textbook
from opconform.judging.known.spans import Rounding, Span, hull, widened
from opconform.judging.known.windows import windowed_in_half
from opconform.judging.orders import narrow_prefixes, narrow_totals, shared_totals
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FORMATS, NUMPY, Array, convert
from opconform.reference.model.layouts import STRIDED, element_strides


def _textbook(seen: Observation) -> list[Expression]:
    return [parse_expression(text) for text in textbook(seen.call.declaration).get(seen.name, ())]


def _stepwise(
    seen: Observation, given: Sequence[Expression], emulators: Callable[[Emulator], Iterator[Emulator]]
) -> Iterator[Array]:
    if not (half := seen.half):
        return
    x, result = seen.call.x, seen.call.result
    if result and result.dtype == half != x.dtype:
        cast = replace(x, values=convert(x.values, half), dtype=half)
        call = with_tensors(seen.call, {next(iter(seen.call.inputs)): cast})
        seen = replace(seen, expectation=replace(seen.expectation, call=call))
    expressions = given or _textbook(seen)
    roundings = [Rounding(half, "always"), Rounding(half, "perhaps"), Rounding(half, "unbounded")]
    roundings += [Rounding(half, "roughly")] * seen.name.startswith("grad.")
    usual = replace(emulator_for(seen), accumulator="float32", own=half)
    kept: Kept = {}
    for emulator in emulators(usual):
        for rounding, expression in itertools.product(roundings, expressions):
            yield from given_by(seen, expression, replace(emulator, narrow=rounding), kept)


def rounds_every_step(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """Each sum is wide, and rounded at its end."""
    return _stepwise(seen, given, lambda emulator: iter([emulator]))


def accumulates_in_half(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """Each partial sum or product is rounded too, in one of the usual orders."""
    if seen.call.declaration.algebra == "gather" and seen.name.startswith("grad."):
        return gathered_in_half(seen)
    if seen.call.declaration.signature.spatial:
        return (_same(total, seen.got) for total in windowed_in_half(seen))
    if _scatters(seen):
        return (_same(total, seen.got) for total in _scattered(seen))
    return _stepwise(seen, given, partial(_in_each_order, seen))


def accumulates_in_float32(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """Wider terms are rounded to float32, and added in one of the usual orders."""
    usual = replace(emulator_for(seen), narrow=Rounding("float32", "always"))
    for emulator in _in_each_order(seen, usual):
        for expression in given or _textbook(seen):
            yield from given_by(seen, expression, emulator)


def _in_each_order(seen: Observation, emulator: Emulator) -> Iterator[Emulator]:
    """Over several axes, a library may walk a row in the order of its memory, one inner run at a time."""
    if not has_rows(seen):
        return
    x, axes = seen.call.x, row_axes(seen.call)
    walks = [axes]
    if len(axes) > 1 and x.layout in STRIDED:
        strides = element_strides(x.shape, x.layout, x.strides)
        walks = list(dict.fromkeys([tuple(sorted(axes, key=lambda axis: -strides[axis])), axes]))
    counts = [1]  # of the orders that the sums so far have had, which only evaluating them tells

    def order(walk: Shape, number: int, rows: Array, combine: np.ufunc, scan: bool) -> Array:
        runs = [math.prod(x.shape[axis] for axis in walk[start:]) for start in range(1, len(walk))]
        if walk != axes:
            moved = [0, *[1 + axes.index(axis) for axis in walk]]
            rows = rows.reshape(-1, *[x.shape[axis] for axis in axes]).transpose(moved).reshape(rows.shape)
        if is_per_column(
            seen.call, seen.name.removeprefix("grad.")
        ):  # these add whole rows, each worth a thread
            orders = shared_totals(rows, combine, grain=1)
        else:
            orders = narrow_prefixes(rows, combine) if scan else narrow_totals(rows, combine, runs)
        counts.append(len(orders))
        return orders[number % len(orders)]().reshape(len(rows), -1)

    for number in itertools.takewhile(lambda number: number < max(counts), itertools.count()):
        for walk in walks:
            yield replace(emulator, order=partial(order, walk, number))


def adds_in_any_order(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """For additions into a half dtype whose order is not fixed, as with atomics or an unstable sort.

    The worst case admits anything after a few hundred terms. So the k roundings count as random, and each is
    of a partial total, which is no greater than the whole and a few times the terms' root sum of squares.
    Roundings that all point one way, as when a total stops growing, show in the given order too.
    """
    call, half, expected = seen.call, seen.half, seen.expected
    if not (
        half and expected and seen.name == call.declaration.outputs[0] and call.declaration.algebra == "add"
    ):
        return

    def total_of(function: Callable[[Array], Array]) -> Array:
        changed = {
            name: replace(one, values=function(one.values.astype(np.float64)), dtype="float64")
            for name, one in data_tensors(replace(call, grad=None)).items()
        }
        return seen.of(with_tensors(uncast(call), changed)).expectation.outputs[seen.name].exact

    count, squares = np.abs(total_of(np.ones_like)), np.abs(total_of(np.square))
    exact = expected.exact.astype(np.float64)
    reach = FORMATS[half].unit * np.sqrt(count) * (np.abs(exact) + 3 * np.sqrt(squares))
    for total in _scattered(seen) if _scatters(seen) else [exact]:
        yield widened(hull(Span.point(exact), Span.point(total.astype(np.float64))), reach).holds(seen.got)
    if call.declaration.signature.sparse:
        # An unstable sort may put the terms of one sign first, and the others are then lost in their total.
        # Up to 16 entries are sorted by insertion, which is stable.
        ((name, x),), zero = call.inputs.items(), NUMPY[half].type(0)
        [least], [most] = (
            _scattered(seen.of(with_tensors(call, {name: replace(x, values=keep(x.values, zero))})))
            for keep in (np.minimum, np.maximum)
        )
        ends = hull(Span.point(least.astype(np.float64)), Span.point(most.astype(np.float64)))
        yield (count > 16) & (least < 0) & (most > 0) & widened(ends, reach).holds(seen.got)


def _scatters(seen: Observation) -> bool:
    """Whether the op adds entries at their indices, or slices of its last input where its second says."""
    op = seen.call.declaration
    indexed = op.signature.axis and [bool(one.below) for one in op.inputs] == [False, True, False]
    return op.algebra in ("add", "gather") and bool(op.signature.sparse or indexed)


def _scattered(seen: Observation) -> Iterator[Array]:
    """The totals, if each term is added straight into the result."""
    call, got, op = seen.call, seen.got, seen.call.declaration
    if not (half := seen.half) or seen.name != op.outputs[0] or not seen.expected:
        return
    dtype, x = NUMPY[half], call.x
    if op.signature.axis:
        _, index, source = (one.values for one in call.inputs.values())
        axis = call.args[op.signature.axis.name]
        scale = math.prod(call.args[arg.name] for arg in op.args if arg.kind == "number")
        source = np.moveaxis(np.atleast_1d(source), axis, 0).astype(np.float32)
        where: tuple[Array, ...] = (index.reshape(-1),)
        if op.algebra == "gather":  # each element has an index of its own
            where = (np.moveaxis(index, axis, 0), *np.indices(source.shape, sparse=True)[1:])
        products = [source * np.float32(factor) for factor in (scale, dtype.type(scale))]
        for terms in (*[product.astype(dtype) for product in products], *products):
            total = np.atleast_1d(x.values).copy()
            np.add.at(np.moveaxis(total, axis, 0), where, terms)
            yield total.reshape(got.shape)
    elif x.indices is not None:
        places = tuple(x.indices)
        if op.outputs[1:]:  # the result is sparse too
            places = (np.unique(x.indices, axis=1, return_inverse=True)[1].reshape(-1),)
        total = np.zeros(got.shape, dtype)
        np.add.at(total if places else total[None], places or np.zeros(len(x.values), int), x.values)
        yield total


def _same(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | (first != first) & (second != second))
