"""Gradients that go to some elements only, and the sets of them that are valid where elements tie."""

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_NAN, OPEN, Enclosure, flagged, flushed, rounded
from opconform.reference.model.dtypes import FORMATS, Array


def only_at(chosen: Array, share: Enclosure) -> Enclosure:
    """`share` where `chosen` holds, and zero elsewhere.

    Multiplying by a mask is a sound way to choose, so beside a share that is not finite NaN is valid too.
    """
    gradient = share.map(lambda array: np.where(chosen, array, array.dtype.type(0)))
    finite = np.isfinite(share.exact)
    return gradient if finite.all() else flagged(gradient, ~chosen & ~finite, ALSO_NAN | OPEN)


def shared_out(
    each: Enclosure, groups: Array, totals: Array, slack: Array | float, context: Context
) -> Enclosure:
    """Accept any gradient within `each` whose sum over group `g` is `totals[g]`, to within `slack[g]`.

    `groups` numbers the elements that tie. Those of group -1, and of a total that is not finite, are only
    held to their intervals.
    """
    dtype, arithmetic = context.call.x.dtype, context.arithmetic()
    form = FORMATS[dtype]
    intervals = flushed(rounded(each, dtype)) if arithmetic.flushes else rounded(each, dtype)
    tied = groups >= 0
    members = groups[tied]
    sizes = np.bincount(members, minlength=totals.size)

    def accepts(got: Array) -> Array:
        shares = got[tied].astype(np.float64)
        found, mass = (np.bincount(members, part, totals.size) for part in (shares, np.abs(shares)))
        # Each share is divided and stored, and adding them up here rounds as well.
        allowed = slack + mass * (form.unit + arithmetic.growth(sizes + 3))
        allowed += sizes * max(form.smallest_subnormal, arithmetic.underflow)
        valid = intervals.admits(got)
        valid[tied] &= ~(np.abs(found - totals) > allowed)[members]
        return valid

    return flagged(each, tied, OPEN).but(accepts=accepts)
