"""The dtypes: one table of what each is, and conversion between them. Elsewhere a dtype is its name."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]
Kind = Literal["float", "complex", "signed", "unsigned", "bool"]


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


@dataclass(frozen=True)
class DType:
    name: str  # as NumPy or ml_dtypes has it
    kind: Kind
    # The bits of each part that nothing has written. Those of a float are a NaN that no arithmetic makes,
    # except in float8, which has no NaN to spare.
    poison: int
    has_infinities: bool = False

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @functools.cached_property
    def parts(self) -> tuple[str, ...]:
        """The real dtypes in which an element is stored: its own, or those of a complex number's halves."""
        return (np.finfo(self.numpy).dtype.name,) * 2 if self.kind == "complex" else (self.name,)

    @functools.cached_property
    def format(self) -> FloatFormat | None:
        """That of each part, unless it holds whole numbers."""
        if self.kind not in ("float", "complex"):
            return None
        info = ml_dtypes.finfo(self.numpy)
        limits = (info.max, info.smallest_normal, info.smallest_subnormal)
        return FloatFormat(info.nmant + 1, *map(float, limits))

    @functools.cached_property
    def range(self) -> tuple[int, int] | None:
        """The least and the greatest value, if it holds whole numbers."""
        if self.format:
            return None
        return (0, 1) if self.kind == "bool" else (int(np.iinfo(self.name).min), int(np.iinfo(self.name).max))

    @functools.cached_property
    def is_narrow(self) -> bool:
        """Whether it is a float that is computed in float32, and so may be rounded to through that."""
        return self.kind == "float" and self.numpy.itemsize < 4

    @functools.cached_property
    def poison_is_a_value(self) -> bool:
        """Whether a right answer can have the bits of the poison."""
        return self.kind in ("signed", "unsigned") or (self.kind == "float" and self.numpy.itemsize == 1)


TYPES = {
    one.name: one
    for one in (
        DType("float16", "float", 0x7E5A, has_infinities=True),
        DType("bfloat16", "float", 0x7FDA, has_infinities=True),
        DType("float32", "float", 0x7FDA5A5A, has_infinities=True),
        DType("float64", "float", 0x7FFA5A5A5A5A5A5A, has_infinities=True),
        DType("int8", "signed", 0x5A),
        DType("int16", "signed", 0x5A5A),
        DType("int32", "signed", 0x5A5A5A5A),
        DType("int64", "signed", 0x5A5A5A5A5A5A5A5A),
        DType("uint8", "unsigned", 0x5A),
        DType("uint16", "unsigned", 0x5A5A),
        DType("uint32", "unsigned", 0x5A5A5A5A),
        DType("uint64", "unsigned", 0x5A5A5A5A5A5A5A5A),
        DType("bool", "bool", 0x5A),
        DType("float8_e4m3fn", "float", 0x5A),
        DType("float8_e5m2", "float", 0x5A, has_infinities=True),
        DType("complex64", "complex", 0x7FDA5A5A, has_infinities=True),
        DType("complex128", "complex", 0x7FFA5A5A5A5A5A5A, has_infinities=True),
    )
}


def of_kind(*kinds: Kind) -> tuple[str, ...]:
    return tuple([name for name, one in TYPES.items() if one.kind in kinds])


NUMPY = {name: one.numpy for name, one in TYPES.items()}
ALL_DTYPES, ALL_FLOATS, COMPLEX = tuple(TYPES), of_kind("float"), of_kind("complex")
FLOAT8 = tuple([name for name in ALL_FLOATS if NUMPY[name].itemsize == 1])
INEXACT = ALL_FLOATS + COMPLEX
# An op, a backend or a kernel gets these only if it names them. The other groups leave them out.
ON_REQUEST = FLOAT8 + COMPLEX
DTYPES = tuple([name for name in TYPES if name not in ON_REQUEST])
FLOATS = tuple([name for name in ALL_FLOATS if name not in FLOAT8])
SIGNED, UNSIGNED = of_kind("signed"), of_kind("unsigned")
INTS = SIGNED + UNSIGNED
REALS = FLOATS + INTS
COMPLEX_OF = {TYPES[name].parts[0]: name for name in COMPLEX}
SCALAR_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
HALVES = tuple([name for name in FLOATS if NUMPY[name].itemsize == 2])
FORMATS = {name: one.format for name, one in TYPES.items() if one.format}
RANGES = {name: one.range for name, one in TYPES.items() if one.range}
_EXPONENT = np.uint64(0x7FF << 52)  # the bits of a float64 that give its binade
_NAMES = {dtype: name for name, dtype in NUMPY.items()}


def dtype_name(array: Array) -> str:
    return _NAMES.get(array.dtype) or str(array.dtype)


def bits_of(array: Array) -> Array:
    """A view whose elements are equal just where their bits are, so that NaN equals itself."""
    return array.view(f"{'u' if array.itemsize <= 8 else 'V'}{array.itemsize}")


def convert(values: Array, dtype: str) -> Array:
    """Cast as C does, rounding once. Floats must be in range where `dtype` is an integer.

    A complex number loses its imaginary part, unless it becomes a bool. An overflow of a float that has no
    infinities is NaN.
    """
    if values.dtype == NUMPY[dtype]:
        return np.asarray(values)
    if values.dtype.kind == "c" and TYPES[dtype].kind not in ("complex", "bool"):
        return convert(values.real, dtype)
    if dtype_name(values) in FLOAT8:  # ml_dtypes lacks some direct casts
        values = values.astype(np.float32)
    if TYPES[dtype].is_narrow and values.dtype.itemsize >= 4 and values.dtype != np.float32:
        values = _round_to_odd(values)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype == "float16" and values.dtype == np.float32 and 512 < values.size < 1 << 22:
            return _to_float16(values)
        return np.asarray(values).astype(NUMPY[dtype], copy=False)


def _to_float16(single: Array) -> Array:
    """NumPy's cast takes an element at a time, and forty times as long for one that underflows inexactly."""
    size = np.minimum(np.abs(single), np.float32(2**16))
    # Beside 2^13 times an element's binade, float32 is spaced as float16 is at that element.
    shift = (np.maximum(size, np.float32(2**-14)).view(np.int32) & 0xFF << 23) + (13 << 23)
    bits = (size + shift.view(np.float32)).view(np.int32) + (shift >> 13) - (126 << 10)
    half: Array = (bits.astype(np.uint16) | np.signbit(single) * np.uint16(1 << 15)).view(np.float16)
    if np.count_nonzero(nan := np.isnan(single)):
        half[nan] = single[nan]
    return half


def _round_to_odd(values: Array) -> Array:
    """To float32, such that a second rounding to a narrow dtype gives what one direct rounding would."""
    wide = values.astype(np.longdouble) if values.dtype.kind in "iu" else values
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = wide.astype(np.float32)
        bits = nearest.view(np.uint32)
        inexact = (nearest != wide) & (wide == wide)
        truncated = np.where(np.abs(nearest) > np.abs(wide), bits - np.uint32(1), bits)
    return np.asarray(truncated | inexact, np.uint32).view(np.float32)


def ulp(values: Array, dtype: str) -> Array:
    """The spacing of the float `dtype` at each value, in float64. A complex value counts by its modulus."""
    form, values = FORMATS[dtype], np.asarray(values)
    wide = np.asarray(np.abs(values) if values.dtype.kind == "c" else values, np.float64)
    binade = np.asarray(wide.view(np.uint64) & _EXPONENT).view(np.float64)
    binade.clip(form.smallest_normal, math.ldexp(0.5, math.frexp(form.largest)[1]), out=binade)
    binade *= 2 * form.unit
    return binade
