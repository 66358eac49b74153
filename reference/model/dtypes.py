"""The thirteen dtypes, by name, and conversion between them."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTS = SIGNED + UNSIGNED
REALS = FLOATS + INTS
DTYPES = (*REALS, "bool")

NUMPY: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in DTYPES
}
_NAMES = {dtype: name for name, dtype in NUMPY.items()}


@dataclass(frozen=True)
class FloatFormat:
    precision: int  # significand bits, the hidden one included
    largest: float
    smallest_normal: float
    smallest_subnormal: float

    @property
    def unit(self) -> float:
        """The unit roundoff: the largest relative error of one rounding to nearest."""
        return 2.0**-self.precision


def _format(name: str) -> FloatFormat:
    info = ml_dtypes.finfo(NUMPY[name])
    return FloatFormat(
        info.nmant + 1, float(info.max), float(info.smallest_normal), float(info.smallest_subnormal)
    )


FORMATS = {name: _format(name) for name in FLOATS}
RANGES = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTS} | {"bool": (0, 1)}


def dtype_name(array: Array) -> str:
    return _NAMES.get(array.dtype) or str(array.dtype)


def convert(values: Array, dtype: str) -> Array:
    """Cast as C does, rounding once. Floats must be in range where `dtype` is an integer."""
    if values.dtype == NUMPY[dtype]:
        return np.asarray(values)
    if dtype in HALVES and values.dtype.itemsize >= 4 and values.dtype != np.float32:
        values = _round_to_odd(values)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values).astype(NUMPY[dtype], copy=False)


def _round_to_odd(values: Array) -> Array:
    """To float32, such that a second rounding to a half dtype gives what one direct rounding would."""
    wide = values.astype(np.longdouble) if values.dtype.kind in "iu" else values
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = wide.astype(np.float32)
        bits = nearest.view(np.uint32)
        inexact = (nearest != wide) & (wide == wide)
        truncated = np.where(np.abs(nearest) > np.abs(wide), bits - np.uint32(1), bits)
    return np.asarray(truncated | inexact, np.uint32).view(np.float32)


def ulp(values: Array, dtype: str) -> Array:
    """The spacing of the float `dtype` at each value, in float64."""
    form = FORMATS[dtype]
    magnitude = np.minimum(
        np.maximum(np.abs(values, dtype=np.float64, casting="unsafe"), form.smallest_normal), form.largest
    )
    return np.ldexp(1.0, np.frexp(magnitude)[1] - form.precision)
