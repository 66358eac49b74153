"""Which elements of an output are what the reference accepts, or what an entry's expression gives."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import yaml

from opconform.casefile.discovery import BUNDLED
from opconform.judging.criteria import Observation
from opconform.judging.hypotheses import is_per_column, row_axes
from opconform.judging.known.expressions import Emulator, Expression, Kept, flushed
from opconform.judging.known.spans import Rounding, Span, stretched
from opconform.reference.bounds.balls import DIVISION
from opconform.reference.bounds.intervals import ALSO_INF, ALSO_MINUS_INF, ALSO_NAN
from opconform.reference.model.axes import from_rows, rows_shape, to_rows
from opconform.reference.model.call import Shape
from opconform.reference.model.dialects import FLUSH_SUBNORMALS
from opconform.reference.model.dtypes import (
    ALL_FLOATS,
    COMPLEX,
    FLOATS,
    FORMATS,
    NUMPY,
    RANGES,
    TYPES,
    Array,
    convert,
    dtype_name,
)
from opconform.reference.op import Op

_PARTS = ("real", "imag")


@functools.cache
def textbook(op: Op) -> dict[str, Any]:
    """How libraries compute a bundled op."""
    pages = yaml.load((BUNDLED / "known" / "textbook.yaml").read_bytes(), yaml.CSafeLoader)
    return {} if op.origin else pages.get(op.name, {})


def has_rows(seen: Observation) -> bool:
    """A formula's dimensions tell too little of how its outputs follow from its rows."""
    return seen.call.declaration.signature.has_rows and not seen.call.declaration.estimate


def _is_one_row(seen: Observation) -> bool:
    """Whether a 0-d output, such as a mean loss, comes of inputs that pair off element by element."""
    inputs = seen.call.declaration.inputs
    paired = not any(one.below or one.sparse or one.many for one in inputs)
    paired &= dtype_name(seen.got) in FLOATS and not seen.got.ndim
    return paired and not has_rows(seen) and seen.call.x.size > 0


def accepted(seen: Observation) -> Iterator[Array]:
    """The elements that the reference accepts, once its answer is cast to their dtype."""
    if not (expected := seen.expected):
        return
    if seen.got.dtype == NUMPY[expected.dtype]:
        yield expected.admits(seen.got)
        return
    if seen.got.dtype.kind == "c" or expected.dtype in COMPLEX:
        yield expected.admits(convert(seen.got, expected.dtype))
        return
    yield Span(expected.low.astype(np.longdouble), expected.high.astype(np.longdouble)).holds(seen.got)
    if expected.also is not None:
        for flag, value in ((ALSO_NAN, math.nan), (ALSO_INF, math.inf), (ALSO_MINUS_INF, -math.inf)):
            yield (expected.also & flag != 0) & Span.point(value).holds(seen.got)


def emulator_for(seen: Observation, narrow: Rounding | None = None) -> Emulator:
    call = seen.call
    own, given, result = (
        TYPES[one].parts[0] for one in (dtype_name(seen.got), call.x.dtype, (call.result or call.x).dtype)
    )
    wide = (
        "float32" if all(one == "float32" or TYPES[one].is_narrow for one in (given, result)) else "float64"
    )
    flushes = seen.criteria.dialect.get(FLUSH_SUBNORMALS.name, "none") != "none"
    length = rows_shape(call.x.shape, row_axes(call))[1] if has_rows(seen) else 1
    length = call.x.size if _is_one_row(seen) else length
    return Emulator(wide, own, given, length, flushes, narrow)


def given_by(
    seen: Observation, expression: Expression, emulator: Emulator, kept: Kept | None = None
) -> Iterator[Array]:
    """The elements that the expression gives. It gives none if it asks for what the call does not have."""
    if not seen.expectation.outputs or not seen.got.size:
        return
    if seen.got.dtype.kind != "c":
        yield from _part_given_by(seen, "real", expression, emulator, {} if kept is None else kept)
    elif (expected := seen.expected) and expected.dtype == dtype_name(seen.got):
        given = [next(_part_given_by(seen, part, expression, emulator, {}), False) for part in _PARTS]
        right = [
            half.admits(getattr(seen.got, part)) for part, half in zip(_PARTS, expected.halves, strict=True)
        ]
        # One part may be right. But where a wrong element's parts each pass alone, neither counts as right.
        jointly = right[0] & right[1]
        yield (given[0] | right[0] & ~jointly) & (given[1] | right[1] & ~jointly)


def _part_given_by(
    seen: Observation, part: str, expression: Expression, emulator: Emulator, kept: Kept
) -> Iterator[Array]:
    names = _names(seen, emulator, part)
    if _lacks_a_name(expression, names):
        return
    got = _as_rows(seen, getattr(seen.got, part), seen.name)
    if got is None or not emulator.length:
        got = getattr(seen.got, part).reshape(-1, 1)
        if expression.words - {"nan", "inf", "largest"}:
            return
    found = expression.evaluate(emulator, names, kept)
    if not emulator.narrow and emulator.own in FLOATS:  # the library may bracket the steps otherwise
        found = stretched(found, DIVISION * FORMATS[emulator.accumulator].unit)
    if (mask := _in_output(seen, found.holds(got), got.shape)) is not None:
        yield mask


def picked_by(seen: Observation, test: Expression) -> Array:
    """The elements of which the expression may be true."""
    emulator = emulator_for(seen)
    names, rows = _names(seen, emulator, "real"), _as_rows(seen, seen.got, seen.name)
    if rows is None or _lacks_a_name(test, names):
        return np.zeros(seen.got.shape, bool)
    found = test.evaluate(emulator, names, {})
    true = np.broadcast_arrays((found.low != 0) | (found.high != 0), rows)[0]
    mask = _in_output(seen, true, rows.shape)
    return np.zeros(seen.got.shape, bool) if mask is None else mask


def _lacks_a_name(expression: Expression, names: Collection[str]) -> bool:
    return any(word not in names and not word.endswith("()") for word in expression.words)


def _in_output(seen: Observation, held: Array, rows: Shape) -> Array | None:
    """A mask of rows in the output's shape. Where a row has one result, any of its elements will do."""
    held = np.asarray(held.any(1, keepdims=True)) if rows[1] == 1 else held
    if held.shape != rows:
        return None
    if rows[1] > 1 and seen.got.shape == seen.call.x.shape:
        held = from_rows(held, seen.got.shape, row_axes(seen.call))
    return held.reshape(seen.got.shape)


def _stretched(values: Array, shape: Shape) -> Array:
    with contextlib.suppress(ValueError):  # not every input is one that broadcasts
        return np.broadcast_to(values, shape)
    return values


def _as_rows(seen: Observation, values: Array, name: str) -> Array | None:
    """A tensor of the call or of the answer, shaped to broadcast against the rows of the input."""
    call = seen.call
    if _is_one_row(seen) and values.ndim:
        values = _stretched(values, call.x.shape)
        return values.reshape(1, -1) if values.shape == call.x.shape else None
    if not has_rows(seen):  # each element of the output is then a row
        declared = next((one for one in call.declaration.inputs if one.name == name), None)
        stretches = not call.declaration.signature.along or (
            declared and all(term.dim.broadcasts for term in declared.terms)
        )
        if stretches and call.result and call.result.shape == seen.got.shape:
            values = _stretched(values, seen.got.shape)
        return values.reshape(-1, 1) if values.shape == seen.got.shape else None
    if is_per_column(call, name.removeprefix("grad.")):
        return values.reshape(1, -1)
    if values.shape == call.x.shape:
        return to_rows(values, row_axes(call))
    return values.reshape(-1, 1) if values.size == rows_shape(call.x.shape, row_axes(call))[0] else None


def _right_ends(seen: Observation) -> tuple[Array, Array]:
    """The parts of a complex infinity have no limits, but `exact` must not stand for any number."""
    expected = seen.expected
    assert expected
    if expected.dtype not in COMPLEX:
        return expected.low, expected.high
    exact = expected.nearest
    return np.where(np.isfinite(exact), expected.low, exact), np.where(
        np.isfinite(exact), expected.high, exact
    )


def _names(seen: Observation, emulator: Emulator, part: str) -> dict[str, Callable[[], Span]]:
    """A complex tensor's name stands for this part of it."""
    call, own, op = seen.call, emulator.own, seen.call.declaration
    work = np.longdouble if emulator.accumulator == "float64" else np.float64

    def tensor(low: Array, high: Array, name: str, part: str) -> Span:
        end = getattr(low, part)
        span = Span(end, end if high is low else getattr(high, part)).map(
            lambda end: np.asarray(_as_rows(seen, end, name), work)
        )
        return flushed(span, FORMATS[emulator.accumulator].smallest_normal) if emulator.flushes else span

    numbers = {"nan": math.nan, "inf": math.inf, "n": op.length(call), **textbook(op).get("absent", {})}
    numbers["u"] = FORMATS[seen.half or own].unit if own in ALL_FLOATS else 0
    numbers["largest"] = FORMATS[own].largest if own in ALL_FLOATS else RANGES[own][1]
    numbers |= {name: value for name, value in call.args.items() if isinstance(value, int | float)}
    names: dict[str, Callable[[], Span]] = {
        name: functools.partial(Span.point, np.full((1, 1), number, work)) for name, number in numbers.items()
    }
    names["position"] = lambda: Span.point(np.arange(emulator.length, dtype=work)[None])
    ends = {"exact": (*_right_ends(seen), seen.name)} if seen.expected else {}
    arrays = {"y": seen.outputs.get(op.outputs[0])} | {name: one.values for name, one in call.tensors.items()}
    for name, values in arrays.items():
        if values is not None and _as_rows(seen, values, name) is not None:
            ends[name] = values, values, name
    for name, given in ends.items():
        names[name] = functools.partial(tensor, *given, part)
        names |= {f"{name}.{one}": functools.partial(tensor, *given, one) for one in _PARTS}
    return names
