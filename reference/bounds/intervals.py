"""Acceptance intervals: as an op derives them, and rounded to the result's dtype for the judge."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import (
    ALL_FLOATS,
    COMPLEX,
    FORMATS,
    HALVES,
    NUMPY,
    TYPES,
    Array,
    convert,
)
from opconform.reference.model.records import record

# Bits of `also`: answers outside the interval that a sound method can give once it overflows.
ALSO_NAN, ALSO_INF, ALSO_MINUS_INF = 1, 2, 4
ALSO_ANY = ALSO_NAN | ALSO_INF | ALSO_MINUS_INF
# One more bit: the element has several valid answers by convention, or no defined value. What its interval
# and the other bits admit is then no allowance, and a written value does not take it away.
OPEN = 8
NOT_FINITE = np.uint8(ALSO_ANY)
# Two bits that take an answer away: a zero of the wrong sign.
NOT_PLUS_ZERO, NOT_MINUS_ZERO = 16, 32
ZERO_SIGNS = np.uint8(NOT_PLUS_ZERO | NOT_MINUS_ZERO)
# A complex element has 16 bits, with those of its imaginary part above. This one demands that at least one
# of its parts is not finite.
SOME_PART_NOT_FINITE = 64

_MANY = 2048  # elements

# Says for each element of an answer whether it is valid.
Accepts = Callable[[Array], Array]
Reshape = Callable[[Array], Array]
_FIELDS = ("exact", "low", "high", "also", "accepts")


class Enclosure:
    """An exact value, and the reals between which every sound method's answer lies.

    An op gives one for each output, and each step of a formula takes and gives them. `Enclosure(exact)`
    admits that value alone. Where `exact` is NaN the answer must be NaN, and `low` and `high` are NaN too.
    For a complex result all three are complex, and speak of each part by itself: see `joined`.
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
        if self.exact.dtype.kind == "c":
            return joined(*[-part for part in split(self)])
        also, accepts = self.also, self.accepts
        if also is not None:
            plus, minus = also & (ALSO_INF | NOT_PLUS_ZERO), also & (ALSO_MINUS_INF | NOT_MINUS_ZERO)
            also = also ^ plus ^ minus | plus << 1 | minus >> 1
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


def signed_zeros(found: Enclosure, where: Any = True) -> Enclosure:
    """Refuse a zero whose sign is not that of the exact value, where the mask is set."""
    if found.exact.dtype.kind == "c":
        return joined(*[signed_zeros(part, where) for part in split(found)])
    # Nothing that is far from zero rounds to it, even in float8. So most results need no flags.
    near = (found.low < 2.0**-6) & (found.high > -(2.0**-6)) & where
    if not np.count_nonzero(near):
        return found
    near = near & (found.exact == found.exact)
    flags = np.asarray(near * _refusing(~np.signbit(found.exact)))
    also = flags if found.also is None else flags | found.also
    return Enclosure(found.exact, found.low, found.high, also, found.accepts)


def _refusing(negative: Array) -> Array:
    """The bit that refuses the zero of each sign."""
    return np.where(negative, np.uint8(NOT_MINUS_ZERO), np.uint8(NOT_PLUS_ZERO))


def complex_of(real: Array, imag: Array) -> Array:
    """Unlike `real + 1j * imag`, this keeps infinities and the signs of zeros."""
    whole = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, np.complex64))
    whole.real, whole.imag = real, imag
    return whole


def _joined_flags(real: Array | None, imag: Array | None) -> Array | None:
    if real is None and imag is None:
        return None
    lower, upper = (np.asarray(0 if one is None else one, np.uint16) for one in (real, imag))
    return np.asarray(lower | upper << 8)


def _split_flags(also: Array | None) -> tuple[Array | None, Array | None]:
    if also is None:
        return None, None
    return also.astype(np.uint8), np.asarray(also.astype(np.uint16) >> 8, np.uint8)


def joined(real: Enclosure, imag: Enclosure) -> Enclosure:
    """A complex result, from what each of its parts must be."""
    exact, also = complex_of(real.exact, imag.exact), _joined_flags(real.also, imag.also)
    also = None if also is None else np.broadcast_to(also, exact.shape)
    if real.is_exact and imag.is_exact:
        return Enclosure(exact, also=also)
    return Enclosure(exact, complex_of(real.low, imag.low), complex_of(real.high, imag.high), also)


def split(found: Enclosure) -> tuple[Enclosure, Enclosure]:
    """What the real and the imaginary part of a complex result must be."""
    values, (real, imag) = found.but(also=None, accepts=None), _split_flags(found.also)
    return values.map(np.real).but(also=real), values.map(np.imag).but(also=imag)


def around_modulus(exact: Array, bound: Any) -> Enclosure:
    """Each part of a complex result within the real `bound`. Where that is not finite, anything will do.

    Which part of a result that is not finite is NaN, and which infinite, depends on the formula that
    multiplies or divides. So there the answer need only be not finite in one part.
    """
    special = ~np.isfinite(exact)
    real, imag = (
        ball(np.asarray(part), np.where(special, np.inf, bound)).allowing(undefined=special)
        for part in (exact.real, exact.imag)
    )
    return joined(flagged(real, special, SOME_PART_NOT_FINITE), imag)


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

    @property
    def halves(self) -> tuple["Expected", "Expected"]:
        """Of a complex output, what its real and its imaginary part must be."""
        dtype, parts = (
            TYPES[self.dtype].parts[0],
            split(Enclosure(self.exact, self.low, self.high, self.also)),
        )
        real, imag = (Expected(dtype, one.exact, one.low, one.high, one.also) for one in parts)
        return real, imag

    def admits(self, got: Array) -> Array:
        """Whether each element of `got` is a valid answer."""
        if self.accepts:
            return self.accepts(got)
        if self.dtype in COMPLEX:
            real, imag = self.halves
            inside = real.admits(got.real) & imag.admits(got.imag)
            if real.also is None:
                return np.asarray(inside)
            return np.asarray(inside & ~((real.also & SOME_PART_NOT_FINITE != 0) & np.isfinite(got)))
        if got.size > _MANY and self.dtype in HALVES and got.dtype == self.low.dtype:
            inside = _between_halves(self.low, got, self.high)
        else:
            inside = got == self.low if self.low is self.high else (got >= self.low) & (got <= self.high)
        if self.dtype in ALL_FLOATS and np.count_nonzero(inside) < inside.size:
            inside = inside | ((got != got) & (self.low != self.low))
            if self.also is not None:
                inside = inside | (nonfinite_flags(got) & self.also != 0)
        if self.also is not None and np.count_nonzero(signs := self.also & ZERO_SIGNS):
            inside = inside & ~(_zero_flags(got) & signs).astype(bool)
        return inside


def _zero_flags(values: Array) -> Array:
    """The bit of `also` that refuses each value, if it is a zero."""
    return np.asarray((values == 0) * _refusing(np.signbit(values)))


def by_halves(function: Callable[..., Expected], *readings: Expected) -> Expected:
    """Apply a function of real outputs to each part of complex ones."""
    real, imag = (function(*parts) for parts in zip(*[one.halves for one in readings], strict=True))
    return _of_halves(readings[0].dtype, real, imag)


def _of_halves(dtype: str, real: Expected, imag: Expected) -> Expected:
    low, also = complex_of(real.low, imag.low), _joined_flags(real.also, imag.also)
    high = low if real.low is real.high and imag.low is imag.high else complex_of(real.high, imag.high)
    return Expected(dtype, complex_of(real.exact, imag.exact), low, high, also)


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
    if dtype in COMPLEX:
        return _of_halves(dtype, *[rounded(part, TYPES[dtype].parts[0]) for part in split(found)])
    if found.is_exact:
        low = high = convert(exact, dtype)
    else:
        low, high = _round_end(found.low, dtype, -np.inf), _round_end(found.high, dtype, np.inf)
    expected = Expected(dtype, exact, low, high, found.also, found.accepts)
    if dtype in ALL_FLOATS and not TYPES[dtype].has_infinities:
        return _without_infinities(expected, found)
    return expected


def _without_infinities(expected: Expected, found: Enclosure) -> Expected:
    """An end that overflowed is NaN. Unless all of the interval did, it reaches to the largest value too."""
    largest = NUMPY[expected.dtype].type(FORMATS[expected.dtype].largest)
    below, above = np.isnan(expected.low), np.isnan(expected.high)
    spans = (below != above) | (below & (found.low < 0) & (found.high > 0))
    overflows = spans if found.also is None else spans | (found.also & NOT_FINITE != 0)
    if not np.count_nonzero(overflows):
        return expected
    low = np.where(spans & below, -largest, expected.low)
    high = np.where(spans & above, largest, expected.high)
    return replace(expected, low=low, high=high, also=flagged(found, overflows, ALSO_NAN).also)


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
    bits = single.view(np.int32)
    upward = bits >> 31 | 1  # what to add to them for the next float above; `nextafter` is far slower
    bits += upward * (single < end) if outward > 0 else -upward * (single > end)
    return convert(single, dtype)


def hull(first: Expected, second: Expected) -> Expected:
    """What is acceptable when either is."""
    if first.dtype in COMPLEX:
        return by_halves(hull, first, second)
    accepts = (first.accepts or second.accepts) and (lambda got: first.admits(got) | second.admits(got))
    if first.dtype not in ALL_FLOATS:
        low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
        return Expected(first.dtype, first.exact, np.asarray(low), np.asarray(high), None, accepts)
    # A NaN or an infinity in one reading is admitted as itself, and does not stretch the other's interval.
    first_spans, second_spans = (np.isfinite(one.low) | (one.low < one.high) for one in (first, second))
    also = nonfinite_flags(first.low) * ~first_spans | nonfinite_flags(second.low) * ~second_spans
    flags = [np.uint8(0) if one.also is None else one.also for one in (first, second)]
    demands = ZERO_SIGNS | np.uint8(SOME_PART_NOT_FINITE)  # these hold only if both readings make them
    also = also | (flags[0] | flags[1]) & ~demands | flags[0] & flags[1] & demands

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
    if expected.dtype in COMPLEX:
        return by_halves(flushed, expected)
    normal, zero = FORMATS[expected.dtype].smallest_normal, expected.low.dtype.type(0)
    low = np.where((expected.low > 0) & (expected.low <= normal), zero, expected.low)
    high = np.where((expected.high < 0) & (expected.high >= -normal), zero, expected.high)
    return replace(expected, low=low, high=high)
