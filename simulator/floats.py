"""Rounding and conversion, as NVIDIA's instructions do them."""

import functools
from typing import Any

import ml_dtypes
import numpy as np
import torch

from opconform.simulator.values import Array, Function, unsigned

F16, F32, F64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
_MANY = 4096  # from so many lanes on, torch converts float16 sooner than NumPy does
_SMALLEST = np.finfo(F32).smallest_normal


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.size < _MANY or {array.dtype, dtype} != {F16, F32} or not array.flags.carray:
        return array.astype(dtype, copy=False)
    # The user's modes, such as a tracer's, must not see this.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        result: Array = torch.from_numpy(array).to(torch.float16 if dtype == F16 else torch.float32).numpy()
    return result


def widened(array: Array) -> Array:
    """As float32, if the dtype is narrower."""
    return _cast(array, F32) if array.itemsize < 4 else array


def flushed(array: Array) -> Array:
    """With float32 subnormals as zeros of the same sign."""
    if array.dtype != F32 or not np.count_nonzero(small := np.abs(array) < _SMALLEST):
        return array
    return array * ~small


def flushing(function: Function) -> Function:
    return lambda *arrays: flushed(function(*map(flushed, arrays)))


def in_float64(function: Function) -> Function:
    """Rounds once, to the first operand's dtype."""
    return lambda *arrays: np.asarray(function(*[a.astype(F64) for a in arrays])).astype(arrays[0].dtype)


def _toward_zero(exact: Array, dtype: np.dtype[Any]) -> Array:
    near = exact.astype(dtype)
    return (unsigned(near) - (np.abs(near.astype(exact.dtype)) > np.abs(exact))).view(dtype)


def _to_odd(exact: Array, dtype: np.dtype[Any]) -> Array:
    """Cut, with the last bit set if any was lost. A second, coarser rounding is then as good as a first."""
    cut = _toward_zero(exact, dtype)
    return (unsigned(cut) | (np.abs(cut) < np.abs(exact))).view(dtype)


def converted(array: Array, dtype: np.dtype[Any], toward_zero: bool = False) -> Array:
    """An integer or a float as a float. Conversion to float8 saturates, even from infinity."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "iub":
        if dtype.itemsize >= 4:
            return array.astype(dtype)
        array = array.astype(np.longdouble if array.itemsize == 8 else F64)
    array = widened(array)
    if dtype.itemsize < 4 < array.itemsize:
        array = _to_odd(array, F32)  # ml_dtypes would round to float32 on the way
    if dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        array = np.clip(array, -largest, largest)
    return _toward_zero(array, dtype) if toward_zero else _cast(array, dtype)


def to_integer(array: Array, dtype: np.dtype[Any]) -> Array:
    """Cuts toward zero and saturates. NaN is zero, or the top bit alone if either side has 64 bits."""
    if dtype.kind == "b":
        return widened(array) != 0
    if dtype.itemsize == 1:  # there is no instruction for 8 bits, so these wrap
        return to_integer(array, np.dtype(f"{dtype.kind}2")).astype(dtype)
    limits, wide = np.iinfo(dtype), array.astype(F64)
    result = wide.astype(dtype)
    if not (np.abs(wide - (limits.min + limits.max) // 2) < limits.max // 4).all():
        result[wide >= limits.max] = limits.max
        result[wide <= limits.min] = limits.min
        top = 8 in (dtype.itemsize, array.itemsize)
        unsigned(result)[np.isnan(wide)] = top << (limits.bits - 1)
    return result


def contracted(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c` with an exact product, for dtypes narrower than float64."""
    if a.itemsize < 4:
        return converted(a.astype(F64) * b.astype(F64) + c.astype(F64), a.dtype)
    return (np.multiply(a, b, dtype=F64) + c).astype(F32)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(array: Array) -> tuple[Array, Array]:
    high = (unsigned(array) >> 27 << 27).view(F64)
    return high.astype(np.longdouble), (array - high).astype(np.longdouble)


def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c`, rounded once."""
    if a.dtype == F64:
        # Products of halves are exact in a long double, which cannot overflow either.
        (a1, a2), (b1, b2) = _halves(a), _halves(b)
        product = a.astype(np.longdouble) * b
        lost = functools.reduce(np.add, [a1 * b1 - product, a1 * b2, a2 * b1, a2 * b2])
        rough, error = _two_sum(product, c.astype(np.longdouble))
        total, error = _two_sum(rough, error + lost)
        total = np.where(np.isfinite(rough) & (total != 0), total, np.where(total == 0, rough * 0, rough))
    else:
        total, error = _two_sum(a.astype(F64) * b.astype(F64), c.astype(F64))
    # A total that is a tie for the last rounding has trailing zeros. The error says which way it leans.
    tie = (np.ldexp(np.frexp(total)[0], ml_dtypes.finfo(a.dtype).nmant + 2) % 1 == 0) & (np.abs(error) > 0)
    return converted(np.where(tie, np.nextafter(total, error * np.inf), total), a.dtype)


def tf32(array: Array, nearest: bool = False) -> Array:
    """A matrix unit ignores the last 13 bits of a float32."""
    bits = unsigned(array)
    if nearest:
        bits = np.where(np.isfinite(array), bits + 0x1000, bits)
    return (bits & 0xFFFFE000).view(F32)


def extremum(pick: np.ufunc, zeros: np.ufunc) -> Function:
    """A minimum or maximum for which -0 is less than +0. NumPy leaves that open."""

    def function(a: Array, b: Array) -> Array:
        result = pick(a, b)
        if np.count_nonzero(result == 0):
            return np.where(a == b, zeros(unsigned(a), unsigned(b)).view(a.dtype), result)
        return result

    return function


maxnum, minnum = extremum(np.fmax, np.bitwise_and), extremum(np.fmin, np.bitwise_or)
maximum, minimum = extremum(np.maximum, np.bitwise_and), extremum(np.minimum, np.bitwise_or)
