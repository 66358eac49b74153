"""Acceptance intervals: as an op derives them, and rounded to the result's dtype for the judge."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, FORMATS, HALVES, NUMPY, TYPES, Array, convert
from opconform.reference.model.records import record

# Bits of `also`: answers outside the interval that a sound method can give once it overflows.
ALSO_NAN, ALSO_INF, ALSO_MINUS_INF = 1, 2, 4
ALSO_ANY = ALSO_NAN | ALSO_INF | ALSO_MINUS_INF
# One more bit: the element has several valid answers by convention, or no defined value. What its interval
# and the other bits admit is then no allowance, and a written value does not take it away.
OPEN = 8
NOT_FINITE = np.uint8(ALSO_ANY)

_MANY = 2048  # elements

# Says for each element of an answer whether it is valid.
Accepts = Callable[[Array], Array]
Reshape = Callable[[Array], Array]
_FIELDS = ("exact", "low", "high", "also", "accepts")


class Enclosure:
    """An exact value, and the reals between which every sound method's answer lies.

    An op gives one for each output, and each step of a formula takes and gives them. `Enclosure(exact)`
    admits that value alone. Where `exact` is NaN the answer must be NaN, and `low` and `high` are NaN too.
    """

    def __init__(
        self,
        exact: Array,
        low: Array | None = None,
        high: Array | None = None,
        also: Array | None = None,
        accepts: Accepts | None = None,
    ) -> None:
        self.exact = exact
        self.low, self.high = (exact, exact) if low is None or high is None else (low, high)
        self.also = also  # uint8: the answers that are not finite and still valid
        self.accepts = accepts  # replaces the interval where valid answers form a set, as for ties

    @property
    def shape(self) -> Shape:
        return self.exact.shape

    @property
    def is_exact(self) -> bool:
        return self.low is self.exact and self.high is self.exact

    @functools.cached_property
    def radius(self) -> Any:
        """How far from the exact value an answer can be. It is infinite where one may overflow."""
        radius = 0.0 if self.is_exact else np.maximum(self.exact - self.low, self.high - self.exact)
        if self.also is None:
            return radius
        return np.where((self.also & NOT_FINITE != 0) & np.isfinite(self.exact), np.inf, radius)

    @functools.cached_property
    def reach(self) -> Array:
        """The largest magnitude that an answer can have."""
        return np.asarray(np.abs(self.exact) + self.radius)

    def but(self, **changes: Any) -> "Enclosure":
        """A copy with some fields changed."""
        return Enclosure(**{name: getattr(self, name) for name in _FIELDS} | changes)

    def map(self, function: Reshape, inverse: Reshape = np.asarray) -> "Enclosure":
        """Apply a change of shape to each array. `inverse` undoes it, for the answers that `accepts` gets."""
        accepts, exact = self.accepts, self.is_exact
        return Enclosure(
            function(self.exact),
            None if exact else function(self.low),
            None if exact else function(self.high),
            None if self.also is None else function(self.also),
            accepts and (lambda got: function(accepts(inverse(got)))),
        )

    def __neg__(self) -> "Enclosure":
        also, accepts = self.also, self.accepts
        if also is not None:
            also = also & np.uint8(ALSO_NAN | OPEN) | (also & ALSO_INF) << 1 | (also & ALSO_MINUS_INF) >> 1
        low, high = (None, None) if self.is_exact else (-self.high, -self.low)
        return Enclosure(-self.exact, low, high, also, accepts and (lambda got: accepts(-got)))

    def widened(self, error: Any) -> "Enclosure":
        return ball(self.exact, self.radius + error)

    def allowing(self, lost: Any = False, undefined: Any = False, otherwise: int = ALSO_ANY) -> "Enclosure":
        """Within its radius; but anything will do where that is not finite, and where either mask is set.

        `lost` is an allowance: a step may leave the range, or cancel to zero. `undefined` is not.
        Elsewhere an exact value that is not finite also admits `otherwise`, by default NaN and both
        infinities: which of them a formula gives on such data depends on how it is bracketed.
        """
        exact, radius, anything = self.exact, self.radius, lost | undefined
        low, high = exact - radius, exact + radius
        if np.isfinite(high).all() and not np.any(anything):
            return Enclosure(exact, low, high)
        finite = np.isfinite(exact)
        free = anything | (finite & ~np.isfinite(radius))
        low = np.where(free, -np.inf, np.where(finite, low, exact))
        high = np.where(free, np.inf, np.where(finite, high, exact))
        also = free * NOT_FINITE | ~finite * np.uint8(otherwise | OPEN) | undefined * np.uint8(OPEN)
        return Enclosure(exact, low, high, also)


Bounded = Enclosure  # its name in the manual of release 0.1


class Deferred(Enclosure):
    """An enclosure whose fields are worked out when one of them is first read."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def make(self) -> Enclosure:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self._shape

    @functools.cached_property
    def _made(self) -> Enclosure:
        return self.make()

    @functools.cached_property
    def radius(self) -> Any:
        return self._made.radius

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(name)
        return getattr(self._made, name)


class _Ball(Deferred):
    """It keeps its radius, which the difference of two ends would give only to a few digits."""

    def __init__(self, exact: Array, radius: Any) -> None:
        self.exact, self.radius, self._shape = exact, radius, exact.shape

    def make(self) -> Enclosure:
        return self.allowing()

    def map(self, function: Reshape, inverse: Reshape = np.asarray) -> Enclosure:
        exact, radius = np.broadcast_arrays(self.exact, self.radius)
        return _Ball(function(exact), function(radius))

    def __neg__(self) -> Enclosure:
        return _Ball(-self.exact, self.radius)


def ball(exact: Array, radius: Any) -> Enclosure:
    """`exact` ± `radius`, as a step of a formula gives it. `Enclosure.allowing` says what that admits."""
    return _Ball(exact, radius)


def around(
    exact: Array, bound: Any, *, at_least: Any = None, at_most: Any = None, also: Array | None = None
) -> Enclosure:
    """The interval `exact` ± `bound`, clamped to what is possible. NaN and infinities must match."""
    bound = np.where(np.isfinite(exact), bound, 0)
    low, high = exact - bound, exact + bound
    if at_least is not None:
        low = np.maximum(low, at_least)
    if at_most is not None:
        high = np.minimum(high, at_most)
    return Enclosure(exact, low, high, also)


def flagged(found: Enclosure, where: Array, bits: int) -> Enclosure:
    """With these bits of `also` set where the mask is."""
    if not np.count_nonzero(where):
        return found
    flags = np.broadcast_to(where * np.uint8(bits), found.exact.shape)
    return found.but(also=flags if found.also is None else flags | found.also)


def unconstrained(found: Enclosure, free: Array) -> Enclosure:
    """Accept anything where `free` holds, as for a gradient at a point with no derivative.

    The exact value there becomes NaN.
    """
    if not free.any():
        return found
    accepts = found.accepts
    return Enclosure(
        np.where(free, np.nan, found.exact),
        np.where(free, -np.inf, found.low),
        np.where(free, np.inf, found.high),
        flagged(found, free, ALSO_ANY | OPEN).also,
        accepts and (lambda got: accepts(got) | free),
    )


def nonfinite_flags(values: Array) -> Array:
    """The bits of `also` that stand for each value."""
    flags = (values != values) * ALSO_NAN + (values == np.inf) * ALSO_INF
    return np.asarray(flags + (values == -np.inf) * ALSO_MINUS_INF, np.uint8)


def overflow_flags(up: Array, down: Array, finite: Array) -> Array:
    """The bits of `also` for a sum whose parts can reach inf (`up`) or -inf (`down`)."""
    # An infinite term stays, so overflow the other way can only turn it into NaN.
    return np.asarray(finite * (up * ALSO_INF + down * ALSO_MINUS_INF) + (up & down) * ALSO_NAN, np.uint8)


@record
class Expected:
    """What one output must be. `low` and `high` have its dtype and shape; `exact` may be wider."""

    dtype: str
    exact: Array
    low: Array
    high: Array
    also: Array | None = None
    accepts: Accepts | None = None

    @property
    def shape(self) -> Shape:
        return self.low.shape

    @property
    def nearest(self) -> Array:
        """The exact value, correctly rounded."""
        return convert(self.exact, self.dtype)

    def admits(self, got: Array) -> Array:
        """Whether each element of `got` is a valid answer."""
        if self.accepts:
            return self.accepts(got)
        if got.size > _MANY and self.dtype in HALVES and got.dtype == self.low.dtype:
            inside = _between_halves(self.low, got, self.high)
        else:
            inside = got == self.low if self.low is self.high else (got >= self.low) & (got <= self.high)
        if self.dtype in FLOATS and np.count_nonzero(inside) < inside.size:
            inside = inside | ((got != got) & (self.low != self.low))
            if self.also is not None:
                inside = inside | (nonfinite_flags(got) & self.also != 0)
        return inside


def _between_halves(low: Array, got: Array, high: Array) -> Array:
    """NumPy compares the half dtypes one at a time, and their bits many at once."""
    ranks = []
    for values in (low, got, high):
        bits = values.view(np.int16)
        sign = bits >> 15
        ranks.append(((bits & 0x7FFF) ^ sign) - sign)
    least, rank, most = ranks
    infinity = np.array(np.inf, got.dtype).view(np.int16)  # NaN ranks beyond it, on either side
    return (rank >= least) & (rank <= most) & (least >= -infinity) & (most <= infinity)


def rounded(found: Enclosure, dtype: str) -> Expected:
    exact = np.asarray(found.exact)
    if found.is_exact:
        low = high = convert(exact, dtype)
    else:
        low, high = _round_end(found.low, dtype, -np.inf), _round_end(found.high, dtype, np.inf)
    return Expected(dtype, exact, low, high, found.also, found.accepts)


def _round_end(end: Array, dtype: str, outward: float) -> Array:
    end = np.asarray(end)
    if end.size > 1 and 0 in end.strides:
        # A broadcast end, such as that of a mean's gradient, stays one.
        once = end[tuple([slice(None) if stride else slice(1) for stride in end.strides])]
        return np.broadcast_to(_round_end(once.copy(), dtype, outward), end.shape)
    if not TYPES[dtype].is_narrow:
        return end.astype(NUMPY[dtype])
    # A sound method may round to a narrow dtype directly, or through float32. Going outward covers both.
    single = end.astype(np.float32)
    np.nextafter(single, outward, out=single, where=single > end if outward < 0 else single < end)
    return single.astype(NUMPY[dtype])


def hull(first: Expected, second: Expected) -> Expected:
    """What is acceptable when either is."""
    accepts = (first.accepts or second.accepts) and (lambda got: first.admits(got) | second.admits(got))
    if first.dtype not in FLOATS:
        low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
        return Expected(first.dtype, first.exact, np.asarray(low), np.asarray(high), None, accepts)
    # A NaN or an infinity in one reading is admitted as itself, and does not stretch the other's interval.
    first_spans, second_spans = (np.isfinite(one.low) | (one.low < one.high) for one in (first, second))
    also = nonfinite_flags(first.low) * ~first_spans | nonfinite_flags(second.low) * ~second_spans
    for flags in (first.also, second.also):
        if flags is not None:
            also = also | flags

    def end(mine: Array, theirs: Array, outermost: Callable[[Array, Array], Array]) -> Array:
        return np.where(second_spans, np.where(first_spans, outermost(mine, theirs), theirs), mine)

    low, high = end(first.low, second.low, np.minimum), end(first.high, second.high, np.maximum)
    return Expected(first.dtype, first.exact, low, high, np.asarray(also), accepts)


def either_reading(first: Expected, second: Expected) -> Expected:
    """The hull for two permitted readings of the inputs, which is open where they have different results."""
    both = hull(first, second)
    if both.also is None:
        return both
    differ = (first.exact != second.exact) & ((first.exact == first.exact) | (second.exact == second.exact))
    return replace(both, also=np.asarray(both.also | differ * np.uint8(OPEN)))


def flushed(expected: Expected) -> Expected:
    """Stretch an interval to zero where it holds a subnormal, which the library may flush."""
    normal, zero = FORMATS[expected.dtype].smallest_normal, expected.low.dtype.type(0)
    low = np.where((expected.low > 0) & (expected.low <= normal), zero, expected.low)
    high = np.where((expected.high < 0) & (expected.high >= -normal), zero, expected.high)
    return replace(expected, low=low, high=high)
