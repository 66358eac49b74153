"""Tolerance policies: the derived interval, or one that a case or a kernel's author chooses instead."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opconform.reference import Expected
from opconform.reference.blocks import combined
from opconform.reference.bounds.intervals import ALSO_ANY, around_modulus, by_halves, rounded
from opconform.reference.model.dtypes import COMPLEX, FLOAT8, FORMATS, INEXACT, NUMPY, TYPES, Array, ulp

# The defaults of torch.testing.assert_close, as (rtol, atol).
_TORCH = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    **dict.fromkeys(FLOAT8, (0, 0)),
}


@dataclass(frozen=True)
class Tolerance:
    policy: Literal["derived", "exact", "torch", "ulp", "close"] = "derived"
    ulp: int = 0
    rtol: float = 0
    atol: float = 0

    def written(self) -> str | dict[str, float]:
        """As a case file holds it."""
        if self.policy == "ulp":
            return {"ulp": self.ulp}
        return {"rtol": self.rtol, "atol": self.atol} if self.policy == "close" else self.policy


def parse_tolerance(written: Any) -> Tolerance:
    """Raises ValueError."""
    if written in ("derived", "exact", "torch"):
        return Tolerance(written)
    if isinstance(written, Mapping) and written:
        numbers = all(type(value) in (int, float) and 0 <= value < math.inf for value in written.values())
        if numbers and set(written) == {"ulp"} and written["ulp"] % 1 == 0:
            return Tolerance("ulp", ulp=int(written["ulp"]))
        if numbers and set(written) <= {"rtol", "atol"}:
            return Tolerance("close", **written)
    raise ValueError(
        "a tolerance is derived, exact, torch, {ulp: N} with a whole N, or {rtol: R, atol: A};"
        " no number may be negative or infinite"
    )


def apply_tolerance(expected: Expected, tolerance: Tolerance) -> Expected:
    """The interval under `tolerance`. Only floats have one, and NaN and infinities must still match."""
    if tolerance.policy == "derived" or expected.dtype not in INEXACT:
        return expected
    return combined(lambda part: _around_nearest(part, tolerance), expected)


def _around_nearest(expected: Expected, tolerance: Tolerance) -> Expected:
    if expected.accepts:
        return expected
    if expected.dtype in COMPLEX:
        return _around_complex(expected, tolerance)
    dtype, nearest = expected.dtype, expected.nearest
    largest = FORMATS[dtype].largest
    with np.errstate(all="ignore"):
        if tolerance.policy in ("exact", "ulp"):
            low, high = _step(nearest, -tolerance.ulp, largest), _step(nearest, tolerance.ulp, largest)
        else:
            rtol, atol = _TORCH[dtype] if tolerance.policy == "torch" else (tolerance.rtol, tolerance.atol)
            # As in assert_close, the distance is measured from the correctly rounded result.
            centre = nearest.astype(np.longdouble if dtype == "float64" else np.float64)
            reach = atol + rtol * np.abs(centre)
            low = _inward(np.maximum(centre - reach, -largest), dtype, 1)
            high = _inward(np.minimum(centre + reach, largest), dtype, -1)
        finite = np.isfinite(nearest)
        # Where the reference demands nothing, as at a point with no derivative, neither does a policy.
        least, most = (-np.inf, np.inf) if TYPES[dtype].has_infinities else (-largest, largest)
        free = (expected.low == least) & (expected.high == most) & (nearest != nearest)
    low = np.where(free, expected.low, np.where(finite, low, nearest))
    high = np.where(free, expected.high, np.where(finite, high, nearest))
    return Expected(dtype, expected.exact, low, high, np.asarray(free * ALSO_ANY, np.uint8))


def _around_complex(expected: Expected, tolerance: Tolerance) -> Expected:
    """Each part gets the distance that the policy gives the modulus. Infinities and NaN get no policy."""
    if tolerance.policy == "exact":
        return by_halves(lambda part: _around_nearest(part, tolerance), expected)
    dtype, centre = expected.dtype, expected.nearest.astype(np.clongdouble)
    rtol, atol = (
        _TORCH[TYPES[dtype].parts[0]] if tolerance.policy == "torch" else (tolerance.rtol, tolerance.atol)
    )
    with np.errstate(all="ignore"):
        reach = atol + rtol * np.abs(centre) + tolerance.ulp * ulp(centre, dtype)
        near, finite = rounded(around_modulus(centre, reach), dtype), np.isfinite(centre)
    low, high = np.where(finite, near.low, expected.low), np.where(finite, near.high, expected.high)
    return Expected(
        dtype, expected.exact, low, high, None if expected.also is None else expected.also * ~finite
    )


def _inward(end: Array, dtype: str, direction: int) -> Array:
    """`end` rounded up (1) or down (-1) to `dtype`."""
    nearest = np.asarray(end).astype(NUMPY[dtype])
    beyond = (nearest.astype(end.dtype) - end) * direction < 0
    return np.where(beyond, _step(nearest, direction, FORMATS[dtype].largest), nearest)


def _step(values: Array, count: int, largest: float) -> Array:
    """The finite floats that lie `count` places above `values`."""
    signed = f"i{values.itemsize}"
    top = int(np.array(largest, values.dtype).view(signed))
    count = max(-top, min(top, count))
    magnitude = np.asarray(np.abs(values)).view(signed).astype(np.int64)
    rank = np.clip(np.where(values < 0, -magnitude, magnitude), -top - min(count, 0), top - max(count, 0))
    moved = np.asarray(np.abs(rank + count)).astype(signed).view(values.dtype)
    return np.where(rank + count < 0, -moved, moved)
