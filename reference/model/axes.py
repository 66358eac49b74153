"""Axes: checking them, and viewing a tensor as the rows that they span."""

import functools
import math
from typing import Any, NamedTuple

from opconform.reference.model.call import InvalidCall, Shape, UndefinedCall
from opconform.reference.model.dialects import EMPTY_AXIS, REPEATED_AXIS, SCALAR_AXIS, Dialect, Switch
from opconform.reference.model.dtypes import Array


def checked_axes(axis: Any, ndim: int, dialect: Dialect, empty: Switch = EMPTY_AXIS) -> tuple[int, ...]:
    """The axes that an `axis` argument names, non-negative and sorted."""
    if plain := plain_axes(axis, ndim):
        return plain
    if axis is None or (axis == () and dialect[empty] == "all"):
        return tuple(range(ndim))
    named = axis if isinstance(axis, tuple) else (axis,)
    rank = max(ndim, 1)
    for one in named:
        if not -rank <= one < rank:
            raise InvalidCall("axis", f"axis {one} is out of range for {ndim} dimensions")
    if named and ndim == 0 and dialect[SCALAR_AXIS] == "error":
        raise InvalidCall("axis", "a 0-d tensor has no axis", SCALAR_AXIS.name)
    axes = sorted({one % rank for one in named})
    if len(axes) < len(named) and dialect[REPEATED_AXIS] == "error":
        raise InvalidCall("axis", f"{list(named)} names an axis twice", REPEATED_AXIS.name)
    return tuple(axes) if ndim else ()


@functools.lru_cache(1024)
def plain_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """As `checked_axes` where every dialect agrees and accepts; else empty."""
    axes = named_axes(axis, ndim)
    named = axes if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return axes if len(axes) == len(named) and all(-ndim <= one < ndim for one in named) else ()


@functools.lru_cache(1024)
def named_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """As `checked_axes` in the default dialect, for generators of calls: nothing is refused."""
    named = axis if isinstance(axis, tuple) else () if axis is None else (axis,)
    return tuple(sorted({one % ndim for one in named} if named and ndim else range(ndim)))


@functools.lru_cache(4096)
def span(shape: Shape, axes: tuple[int, ...]) -> int:
    return math.prod([shape[axis] for axis in axes])


@functools.lru_cache(4096)
def reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


class _RowPlan(NamedTuple):
    order: tuple[int, ...]  # puts the rows' axes last
    inverse: tuple[int, ...]
    moved: Shape  # the shape in that order
    flat: tuple[int, int]


@functools.lru_cache(4096)
def _row_plan(shape: Shape, axes: tuple[int, ...]) -> _RowPlan:
    kept = tuple([axis for axis in range(len(shape)) if axis not in axes])
    order = kept + axes
    inverse = tuple([order.index(axis) for axis in range(len(shape))])
    return _RowPlan(
        order, inverse, tuple([shape[axis] for axis in order]), (span(shape, kept), span(shape, axes))
    )


def rows_shape(shape: Shape, axes: tuple[int, ...]) -> tuple[int, int]:
    """How many rows run over `axes`, and their length."""
    return _row_plan(shape, axes).flat


def to_rows(values: Array, axes: tuple[int, ...]) -> Array:
    """Shape [rows, length], where each row runs over `axes`."""
    plan = _row_plan(values.shape, axes)
    return values.transpose(plan.order).reshape(plan.flat)


def from_rows(rows: Array, shape: Shape, axes: tuple[int, ...]) -> Array:
    """The inverse of `to_rows`."""
    plan = _row_plan(shape, axes)
    return rows.reshape(plan.moved).transpose(plan.inverse)


def margins(pad: int | Shape, ndim: int) -> list[tuple[int, int]]:
    """What comes before and after each of `ndim` axes. `pad` lists them from the last axis backward."""
    if not isinstance(pad, tuple):
        if ndim < 3:
            raise UndefinedCall(
                "one number pads the axes after the batch and the channels, and there are none"
            )
        pad = (pad,) * (2 * ndim - 4)
    if len(pad) % 2 or not 0 < len(pad) <= 2 * ndim:
        raise UndefinedCall(f"a pad of {len(pad)} numbers is left to each library for {ndim} axes")
    return [(0, 0)] * (ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
