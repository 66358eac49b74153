"""What the bundled elementwise ops have in common."""

import functools
import math
from typing import Any

import numpy as np

from opconform.reference.elementwise import elementwise_op
from opconform.reference.model.dtypes import Array, FloatFormat

XY = ("x", "y")

# In long doubles. `like` gives one the precision of the values that it meets.
PI, LN2, LN10 = 4 * np.arctan(np.longdouble(1)), np.log(np.longdouble(2)), np.log(np.longdouble(10))

# A function whose special values IEEE 754, C or the array API standard states; and one with no such text.
standard = functools.partial(elementwise_op, promotes=True, special_values=True)
unsigned = functools.partial(elementwise_op, promotes=True)


def like(values: Array, constant: Any) -> Any:
    return values.dtype.type(constant)


def exp_limits(form: FloatFormat) -> tuple[float, float, float]:
    """Where exp overflows, leaves the normal range, and rounds to zero."""
    return (
        math.log(form.largest),
        math.log(form.smallest_normal),
        math.log(form.smallest_subnormal) - math.log(2),
    )


def square_limits(form: FloatFormat) -> tuple[float, float, float]:
    """Where a square overflows, leaves the normal range, and is lost beside 1."""
    return math.sqrt(form.largest), math.sqrt(form.smallest_normal), math.sqrt(form.unit)


def both_signs(*points: float) -> tuple[float, ...]:
    return (*points, *[-one for one in points])
