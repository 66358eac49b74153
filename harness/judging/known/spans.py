"""Interval arithmetic for expressions: each step holds all that its rounding can give."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opconform.reference.model.dtypes import (
    ALL_FLOATS,
    FORMATS,
    NUMPY,
    RANGES,
    Array,
    convert,
    dtype_name,
)


@dataclass(frozen=True)
class Span:
    """The values from `low` to `high`, which are NaN where it holds no number."""

    low: Array
    high: Array
    nan: Array | bool = False  # where it holds NaN beside its numbers

    @staticmethod
    def point(values: Any) -> "Span":
        array = np.asarray(values)
        return Span(array, array)

    @property
    def ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    def map(self, function: Callable[[Array], Array]) -> "Span":
        """Apply a function that never decreases, or a change of shape."""
        low = function(self.low)
        high = low if self.low is self.high else function(self.high)
        if not np.any(self.nan):
            return Span(low, high)
        marked = function(np.where(self.nan, np.nan, np.zeros(self.low.shape, self.low.dtype)))
        return Span(low, high, marked != marked)

    def holds(self, got: Array) -> Array:
        """Whether each element is one that storing a value of the span in its dtype can give."""
        dtype = dtype_name(got)
        if dtype in ALL_FLOATS:
            stored = rounded(self, dtype)
            wide = got.astype(np.float64)
            nan = (stored.low != stored.low) | stored.nan
            return np.asarray((stored.low <= wide) & (wide <= stored.high) | nan & (wide != wide))
        if dtype == "bool":
            return np.asarray((got == (self.low != 0)) | (got == (self.high != 0)))
        return _holds_integers(self, got, *RANGES[dtype])


def _holds_integers(span: Span, got: Array, least: int, most: int) -> Array:
    """C leaves open what a float out of range becomes: the nearest integer, the least, or its low bits."""
    low, high, wide = (np.asarray(one, np.longdouble) for one in (span.low, span.high, got))
    low, high = np.minimum(np.trunc(low), np.rint(low)), np.maximum(np.trunc(high), np.rint(high))
    inside = (low.clip(least, most) <= wide) & (wide <= high.clip(least, most))
    lost = ~((low >= least) & (high <= most)) | span.nan
    modulus = np.longdouble(most - least + 1)
    # The low bits are those of an int64, and tell something only if the span is narrow.
    narrow = (np.abs(low) < 2.0**63) & (high - low < modulus / 16)
    wraps = narrow & ((wide - low) % modulus <= high - low)
    return np.asarray(inside | lost & (wide == least) | wraps)


def rounded(span: Span, dtype: str) -> Span:
    """Rounded to a float dtype, directly or through float32."""

    def end(values: Array, outermost: np.ufunc) -> Array:
        once = convert(values, dtype).astype(values.dtype if values.dtype.kind == "f" else np.longdouble)
        if NUMPY[dtype].itemsize > 2:
            return once
        return outermost(once, values.astype(np.float32).astype(NUMPY[dtype]).astype(once.dtype))

    if span.low is span.high and _is_single(span.low):  # so that both ways agree, and a point stays one
        return span.map(lambda values: values.astype(np.float32).astype(NUMPY[dtype]).astype(values.dtype))
    return Span(end(span.low, np.minimum), end(span.high, np.maximum), span.nan)


def _is_single(values: Array) -> bool:
    return values.dtype.kind == "f" and np.array_equal(values.astype(np.float32), values, equal_nan=True)


def hull(first: Span, second: Span) -> Span:
    nan = first.nan | second.nan | (first.low != first.low) | (second.low != second.low)
    return Span(np.fmin(first.low, second.low), np.fmax(first.high, second.high), nan)


def corners(function: Callable[..., Array], *spans: Span) -> Span:
    """The range of a function that is monotone in each argument."""
    values = [function(*ends) for ends in itertools.product(*[span.ends for span in spans])]
    found = Span.point(values[0])
    for value in values[1:]:
        found = hull(found, Span.point(value))
    nan = found.nan
    for span in spans:
        nan = nan | span.nan
    return Span(found.low, found.high, nan)


def magnitude(span: Span) -> Span:
    size = corners(np.abs, span)
    return Span(np.where((span.low < 0) & (span.high > 0), 0, size.low), size.high, size.nan)


def stretched(span: Span, error: Any) -> Span:
    """By a relative error, which takes no end past zero."""
    low, high = (np.where(np.isfinite(end), np.abs(end) * error, 0) for end in (span.low, span.high))
    return Span(span.low - low, span.high + high, span.nan)


def widened(span: Span, radius: Any) -> Span:
    radius = np.where(np.isfinite(radius), radius, 0)
    return Span(span.low - radius, span.high + radius, span.nan)


@dataclass(frozen=True)
class Rounding:
    """What becomes of the result of a step."""

    dtype: str
    # "always" rounds. "perhaps" may keep more digits, but overflows. "unbounded" does not overflow either.
    # "roughly" errs by up to a rounding either way, which covers another bracketing of the same steps.
    how: Literal["always", "perhaps", "unbounded", "roughly"]

    def __call__(self, span: Span) -> Span:
        stored = rounded(span, self.dtype)
        if self.how == "always":
            return stored
        if self.how == "roughly":
            span = stretched(span, FORMATS[self.dtype].unit)
        low, high = np.fmin(span.low, stored.low), np.fmax(span.high, stored.high)
        if self.how == "unbounded":
            low, high = np.where(np.isinf(low), span.low, low), np.where(np.isinf(high), span.high, high)
            return Span(low, high, span.nan)
        overflows = np.isinf(stored.low) & (stored.low == stored.high)
        return Span(np.where(overflows, stored.low, low), np.where(overflows, stored.high, high), span.nan)
