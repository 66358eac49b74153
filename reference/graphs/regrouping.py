"""An op that adds in any order may take the terms of a sum before or behind it among its own."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opconform.reference.bounds.intervals import Expected
from opconform.reference.bounds.summation import quantum
from opconform.reference.model.call import Call
from opconform.reference.model.dtypes import FORMATS, Array


class Addends(NamedTuple):
    """What has been added up in each element of a result."""

    size: Array  # the sum of their magnitudes
    step: Array  # a power of two that divides each
    scattered: Array  # whether one was added in any order


def addends_of(call: Call, expected: Expected, earlier: Mapping[str, Addends]) -> Addends:
    """`earlier` holds those of the inputs that are sums themselves."""
    op = call.declaration
    values = {name: call.inputs[name].values.astype(np.float64) for name in op.addends}
    parts = [earlier.get(name) or _alone(one, False) for name, one in values.items()]
    if not op.elementwise:
        rest = np.asarray(expected.exact - sum(values.values()), np.float64)
        parts.append(_alone(rest, rest != 0))
    first, second = parts
    return Addends(
        first.size + second.size, np.minimum(first.step, second.step), first.scattered | second.scattered
    )


def _alone(values: Array, scattered: Array | bool) -> Addends:
    return Addends(np.abs(values), quantum(values), np.asarray(scattered))


def regrouping_error(addends: Addends, dtype: str) -> Array:
    """One rounding of a partial sum, unless every partial sum is exact."""
    error = FORMATS[dtype].unit * addends.size
    return np.where(addends.scattered & (error > addends.step) & np.isfinite(error), error, 0)
