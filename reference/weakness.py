"""Which allowance an answer needs, if it is inside its interval but not close to the exact value."""

from collections.abc import Mapping

import numpy as np

from opconform.reference.blocks import parts_of
from opconform.reference.bounds.allowances import RANGE, Allowance
from opconform.reference.bounds.intervals import Expected
from opconform.reference.bounds.pieces import BLOCK
from opconform.reference.closeness import (
    SURELY_CLOSE,
    has_allowances,
    in_range,
    is_long,
    is_open,
    reaches,
    within,
    written_reach,
)
from opconform.reference.comparison import block_at, outside
from opconform.reference.engine import Expectation, expect
from opconform.reference.model.call import Call
from opconform.reference.model.dtypes import COMPLEX, FLOATS, Array

_ONE_IN = 64  # elements, at most, may be far from the exact value by chance


@np.errstate(all="ignore")
def needed_allowance(
    expectation: Expectation, name: str, got: Array, dialect: Mapping[str, str], returns: str | None = None
) -> Allowance | None:
    """For an output that its interval admits. Of one too large to hold, the first block stands for all."""
    call, (index, expected) = expectation.call, block_at(expectation.outputs[name])
    part = got if expected is expectation.outputs[name] else got[index]
    if expected.dtype in COMPLEX and (held := in_range(call, name, expected)) is not expected:
        return None if held.admits(part).all() else Allowance.OVERFLOW
    if not has_allowances(call, expected) or _is_plainly_close(expected, part):
        return None
    if (written := expectation.written.get(name)) is not None:
        close = within(expected, written_reach(call, name, expected, written, logarithms=False))
        return None if close.admits(part).all() else Allowance.CONVENTION
    by_row, by_itself = reaches(call, name, expected, _is_zero(name, expected))
    far = ~within(expected, np.minimum(by_row, by_itself)).admits(part)
    if expected.also is not None:
        kept = is_open(expected)
        if (far & kept & (expected.low == -np.inf) & (expected.high == np.inf)).any():
            return Allowance.NO_VALUE
        far = far & ~kept
    if not far.any():
        return None
    by_chance = _by_chance(part, expected.exact, far)
    # A zero may be an underflow, however small the exact value is beside the others.
    if by_chance and part[far].all():
        return None
    if (allowance := _range_allowance(call, name, got, dialect, returns)) or by_chance:
        return allowance
    return Allowance.LONG_ROW if is_long(call, name, expected) else Allowance.CANCELLATION


def withheld_allowance(
    call: Call, name: str, got: Array, dialect: Mapping[str, str], returns: str | None = None
) -> Allowance | None:
    """The allowance that would admit a failed output, but for a written value or a tolerance."""
    if call.declaration.estimate:
        return None
    unbound = expect(call, dialect, returns=returns)
    if outside(unbound.outputs[name], got) is not None:
        return None
    return needed_allowance(unbound, name, got, dialect, returns)


def _is_plainly_close(expected: Expected, got: Array) -> bool:
    """A quick test that most answers meet. It says no wherever `needed_allowance` could find anything."""
    if expected.dtype not in FLOATS:
        return not np.count_nonzero(got != expected.exact)
    if got.size > BLOCK and not expected.accepts:
        return all(_is_plainly_close(part, got[index]) for index, part in parts_of(expected))
    exact = expected.exact
    close = np.abs((got - exact) / exact) <= SURELY_CLOSE[expected.dtype]
    if np.count_nonzero(close) == got.size:
        return True
    far = np.asarray(~close)
    answers, nearest = got[far], exact[far].astype(got.dtype)
    far[far] = (answers != nearest) & ((answers == answers) | (nearest == nearest))
    if not np.count_nonzero(far):
        return True
    return bool(_by_chance(got, exact, far) and got[far].all() and not is_open(expected).any())


def _by_chance(got: Array, exact: Array, far: Array) -> bool:
    """Of many results a few lie near zero, and lose their digits to an error that is small for the others."""
    if np.count_nonzero(far) * _ONE_IN > far.size:
        return False
    sample = np.sort(np.abs(exact.flat[:: far.size // _ONE_IN | 1]))
    return bool((np.abs(got[far] - exact[far]) * 8 <= sample[sample.size // 2]).all())


def _is_zero(name: str, expected: Expected) -> Array:
    """A gradient that is zero comes out of the reference as its own rounding noise."""
    exact = expected.exact
    if not name.startswith("grad."):
        return np.asarray(exact == 0)
    width = expected.high.astype(exact.dtype) - expected.low.astype(exact.dtype)
    noise = np.abs(exact) <= width * (2.0**-10 if expected.dtype == "float64" else 2.0**-28)
    return np.asarray((exact == 0) | (noise & (width < 1)))


def _range_allowance(
    call: Call, name: str, got: Array, dialect: Mapping[str, str], returns: str | None
) -> Allowance | None:
    """Derive the interval again for an accumulator of unlimited range, and see whether it still admits."""

    def admitted_without(allowances: frozenset[Allowance]) -> bool:
        return outside(expect(call, dialect, returns=returns, without=allowances).outputs[name], got) is None

    if admitted_without(RANGE):
        return None
    return Allowance.UNDERFLOW if admitted_without(frozenset({Allowance.OVERFLOW})) else Allowance.OVERFLOW
