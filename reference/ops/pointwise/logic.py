"""Comparisons, tests, logic, bits, and the ops that choose among their operands."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, unconstrained
from opconform.reference.bounds.slopes import Kink, Slope, Slopes
from opconform.reference.model.call import Call, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import (
    ALL_DTYPES,
    ALL_FLOATS,
    COMPLEX,
    DTYPES,
    FLOAT8,
    INTS,
    REALS,
    Array,
)
from opconform.reference.model.signature import Input
from opconform.reference.op import Op
from opconform.reference.ops.pointwise.declaring import XY, standard, unsigned

_ORDERED = REALS + FLOAT8
_BITS = (*INTS, "bool")


def _beyond_floats(bits: int) -> tuple[int, ...]:
    """Neighbours that a float of the same width cannot tell apart."""
    return (2 ** (bits - 2) + 1,)


def _test(
    name: str, summary: str, function: Callable[..., Array], dtypes: tuple[str, ...], **rules: Any
) -> Op:
    return unsigned(name, summary, function, dtypes=dtypes, dtype="bool", rounds=False, **rules)


def _comparison(name: str, symbol: str, dtypes: tuple[str, ...] = _ORDERED) -> Op:
    return _test(name, f"x {symbol} y.", getattr(np, name), dtypes, inputs=XY, integer_points=_beyond_floats)


def _logical(name: str, summary: str, inputs: tuple[str, ...] = XY) -> Op:
    """The points are true, but not once they are cut to an integer or to fewer bits."""
    return _test(
        name,
        f"{summary} Any number but zero is true.",
        getattr(np, name),
        DTYPES,
        inputs=inputs,
        points=(0.5, 2, 256),
        integer_points=lambda bits: (2, 2 ** (bits // 2)),
    )


def _bitwise(name: str, summary: str, inputs: tuple[str, ...] = XY) -> Op:
    def patterns(bits: int) -> tuple[int, ...]:
        return 2**bits // 3, 2**bits // 5, 2 ** (bits // 2)

    return unsigned(name, summary, getattr(np, name), inputs=inputs, dtypes=_BITS, integer_points=patterns)


def _shifted_out(found: Enclosure, context: Context, x: Array, y: Array) -> Enclosure:
    """C leaves a shift by the dtype's width or more undefined, and hardware differs."""
    beyond, limits = y >= 8 * y.itemsize, np.iinfo(x.dtype)
    if not beyond.any():
        return found
    low, high = (np.where(beyond, x.dtype.type(end), found.exact) for end in (limits.min, limits.max))
    return Enclosure(found.exact, low, high)


def _shift(name: str, summary: str) -> Op:
    return unsigned(
        name,
        summary,
        getattr(np, name),
        inputs=XY,
        dtypes=INTS,
        amend=_shifted_out,
        defined=lambda x, y: np.broadcast_to(y >= 0, np.broadcast(x, y).shape),
        integer_points=lambda bits: (3, bits // 2, bits - 2, -7),
    )


def _chosen(mine: Array, theirs: Array) -> Kink:
    """The slope of the greater of two values by the first."""
    return Kink((mine > theirs) + 0.5 * (mine == theirs), mine == theirs, (0, 1))


def _select(x: Array, y: Array, condition: Array) -> Array:
    return np.where(condition, x, y)


def _clip(x: Array, least: Array | None, most: Array | None) -> Array:
    x = x if least is None else np.maximum(x, least)
    return x if most is None else np.minimum(x, most)


def _crossed_limits(found: Enclosure, context: Context, x: Array, least: Any, most: Any) -> Enclosure:
    """Where min is above max, the standard leaves the result open. Libraries give one limit or the other."""
    if least is None or most is None or not (crossed := (least > most) & (x == x)).any():
        return found
    if found.exact.dtype.kind == "f":
        return unconstrained(found, crossed).but(exact=found.exact)
    return Enclosure(found.exact, found.exact, np.where(crossed, least, found.exact))


def _clip_slopes(steps: Slopes, x: Array, least: Array | None, most: Array | None) -> list[Slope]:
    low = np.full_like(x, -np.inf) if least is None else least
    high = np.full_like(x, np.inf) if most is None else most
    ties, crossed = (x == low) | (x == high) | (low == high), np.where(low > high, np.nan, 0)
    masks = (x >= low) & (x <= high), x < low, x > high
    return [Kink(mask + crossed, ties & (low <= high), (0, 1)) for mask in masks]


def _keeping_dtype(op: Op) -> Op:
    """The standard gives clip the dtype of x, and libraries promote. Only calls on which both agree count."""

    def infer(call: Call, dialect: Dialect) -> TensorType:
        if (result := op.result(call, dialect)).dtype != call.x.dtype or call.x.is_scalar:
            raise UndefinedCall(f"limits that are wider than {call.x.dtype} are left to each library")
        return result

    return replace(op, infer=infer)


OPS = (
    _comparison("equal", "==", ALL_DTYPES),
    _comparison("not_equal", "!=", ALL_DTYPES),
    _comparison("less", "<"),
    _comparison("less_equal", "<="),
    _comparison("greater", ">"),
    _comparison("greater_equal", ">="),
    _test("isnan", "Whether x, or a part of it, is NaN.", np.isnan, _ORDERED + COMPLEX),
    _test("isinf", "Whether x, or a part of it, is infinite.", np.isinf, _ORDERED + COMPLEX),
    _test("isfinite", "Whether x is neither infinite nor NaN.", np.isfinite, _ORDERED + COMPLEX),
    _test("signbit", "Whether the sign bit is set, as it is in -0.", np.signbit, ALL_FLOATS),
    _logical("logical_and", "Whether both are true."),
    _logical("logical_or", "Whether either is true."),
    _logical("logical_xor", "Whether exactly one is true."),
    _logical("logical_not", "Whether x is false.", ("x",)),
    _bitwise("bitwise_and", "x & y."),
    _bitwise("bitwise_or", "x | y."),
    _bitwise("bitwise_xor", "x ^ y."),
    _bitwise("bitwise_invert", "~x.", ("x",)),
    _shift("bitwise_left_shift", "x << y."),
    _shift("bitwise_right_shift", "x >> y, which keeps the sign."),
    unsigned(
        "maximum",
        "The greater of x and y, or NaN if either is.",
        np.maximum,
        inputs=XY,
        dtypes=_ORDERED,
        rounds=False,
        derivative=lambda steps, x, y: [_chosen(x, y), _chosen(y, x)],
        integer_points=_beyond_floats,
    ),
    unsigned(
        "minimum",
        "The lesser of x and y, or NaN if either is.",
        np.minimum,
        inputs=XY,
        dtypes=_ORDERED,
        rounds=False,
        derivative=lambda steps, x, y: [_chosen(y, x), _chosen(x, y)],
        integer_points=_beyond_floats,
    ),
    _keeping_dtype(
        unsigned(
            "clip",
            "x, raised to min and lowered to max; or NaN if any of them is.",
            _clip,
            inputs=("x", Input("min", "*#dims", optional=True), Input("max", "*#dims", optional=True)),
            dtypes=REALS,
            rounds=False,
            amend=_crossed_limits,
            derivative=_clip_slopes,
            points=(0.5, 6),
            integer_points=_beyond_floats,
        )
    ),
    standard(
        "where",
        "x where the condition holds, and y elsewhere.",
        _select,
        inputs=(*XY, Input("condition", "*#dims", ("bool",), values="mask")),
        order=("condition", *XY),
        dtypes=ALL_DTYPES,
        rounds=False,
        derivative=lambda steps, x, y, condition: [condition, ~condition],
        integer_points=_beyond_floats,
    ),
)
