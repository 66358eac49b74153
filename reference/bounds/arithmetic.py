"""The model of floating-point arithmetic from which every bound is derived."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opconform.reference.bounds.allowances import Allowance
from opconform.reference.model.dtypes import FORMATS, TYPES, Array


@dataclass(frozen=True)
class Arithmetic:
    """The accumulator that a sound implementation has at least."""

    precision: int
    unit: float  # its unit roundoff, plus an allowance for the reference's own rounding
    largest: float
    smallest_normal: float
    underflow: float  # the largest absolute error of one operation whose result is below the normal range
    flushes: bool
    work: type[np.floating[Any]]  # what the reference itself computes in
    work_is_wider: bool  # false for float64 on machines with no extended precision

    def widen(self, values: Array) -> Array:
        work = np.result_type(self.work, 1j) if values.dtype.kind == "c" else self.work
        return values.astype(work, copy=False)

    def without(self, allowances: frozenset[Allowance]) -> "Arithmetic":
        """The same precision, with nearly the range of the reference itself above, below or both."""
        if not allowances:
            return self
        limits, changes = np.finfo(self.work), dict[str, Any]()
        if Allowance.OVERFLOW in allowances:
            changes["largest"] = limits.max / 2.0**64
        if Allowance.UNDERFLOW in allowances:
            changes["smallest_normal"] = changes["underflow"] = limits.smallest_normal * 2.0**64
        return replace(self, **changes)

    def growth(self, roundings: Any) -> Any:
        """g(k) = (1 + u)^k - 1: the relative error after k roundings. It is capped, to stay finite."""
        if isinstance(roundings, int):
            return math.expm1(min(max(roundings, 0) * math.log1p(self.unit), 200.0))
        return np.expm1(np.minimum(np.maximum(roundings * math.log1p(self.unit), 0.0), 200.0))


@functools.cache
def arithmetic_for(dtype: str, *, narrow: bool = False, flushes: bool = False) -> Arithmetic:
    """The arithmetic for values of `dtype`: at least float32, or with `narrow` the dtype's own."""
    dtype = TYPES[dtype].parts[0]
    form = FORMATS[dtype if dtype == "float64" or (narrow and dtype in FORMATS) else "float32"]
    work = np.longdouble if dtype == "float64" else np.float64
    work_precision = np.finfo(work).nmant + 1
    return Arithmetic(
        precision=form.precision,
        unit=form.unit + 2 * 2.0**-work_precision,
        largest=form.largest,
        smallest_normal=form.smallest_normal,
        underflow=form.smallest_normal if flushes else form.smallest_subnormal,
        flushes=flushes,
        work=work,
        work_is_wider=work_precision > form.precision,
    )
