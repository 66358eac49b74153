"""The dtype in which an elementwise op works on operands of different dtypes, and on Python numbers.

The array API standard's table binds. Each question beyond it is a switch.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from opconform.reference.model.call import Tensor, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import COMPLEX_OF, FLOAT8, FORMATS, NUMPY, RANGES, TYPES

PROMOTION = Switch(
    "promotion",
    "What does an elementwise op make of operands of different dtypes?",
    "add(int32 [1], float16 [2]), and add(int8 [1], uint8 [2])",
    {
        "by_kind": "float16 3, since a float outranks any integer; and int16 3",
        "by_range": "float64 3, the smallest float that holds both; and int16 3",
        "standard": "not judged, since the array API standard leaves it open; and int16 3",
        "none": "neither is judged",
    },
)
ZERO_DIM_PROMOTION = Switch(
    "zero_dim_promotion",
    "Does a 0-d tensor widen a tensor of its own kind that has dimensions?",
    "add(float32 [1], float64 2)",
    {"weak": "float32 [3]", "strong": "float64 [3]"},
)
INT_TO_FLOAT = Switch(
    "int_to_float",
    "In which float does an elementwise function of floats take integers?",
    "exp(int16 [0]), exp(int64 [0]), divide(int16 [1], int16 [1]) and add(int16 [0], 1.0)",
    {
        "float32": "float32 each time",
        "by_width": "float32, float64, float32 and float64",
        "smallest": "float32, float64, float64 and float64",
        "none": "none of them is judged",
    },
)

_BOOL, _INTEGER, _FLOAT, _COMPLEX = range(4)
_RANKS = {"bool": _BOOL, "signed": _INTEGER, "unsigned": _INTEGER, "float": _FLOAT, "complex": _COMPLEX}
_HOLDING = {1: "float16", 2: "float32", 4: "float64", 8: "float64"}  # by the bytes of an integer


def common_dtype(operands: Sequence[Tensor], dialect: Dialect) -> str:
    """Raises UndefinedCall where the libraries of this dialect promise nothing."""
    first = operands[0]
    if not first.is_scalar and all(one.dtype == first.dtype for one in operands):
        return first.dtype
    tensors = [one for one in operands if not one.is_scalar]
    if not tensors:
        raise UndefinedCall("at least one operand must be a tensor")
    strong = [one for one in tensors if one.shape] or tensors
    if len({one.dtype for one in tensors}) > 1:
        if dialect[PROMOTION] == "none" or any(one.dtype in FLOAT8 for one in tensors):
            raise _left_open(*[one.dtype for one in tensors])
        if len(strong) < len(tensors) and dialect[ZERO_DIM_PROMOTION] == "strong":
            strong = tensors
    dtype = functools.reduce(lambda a, b: _promoted(a, b, dialect), [one.dtype for one in strong])
    weak = [one for one in operands if not any(one is other for other in strong)]
    for one in sorted(weak, key=lambda one: one.is_scalar):
        dtype = _beside_weak(dtype, one, dialect)
    for one in weak:
        _check_range(one, dtype)
    return dtype


def float_for(dtype: str, operands: Sequence[Tensor], dialect: Dialect, divides: bool = False) -> str:
    """The dtype in which a function of floats takes operands whose common dtype is `dtype`."""
    if _rank(dtype) >= _FLOAT:
        return dtype
    answer = dialect[INT_TO_FLOAT]
    if answer == "none":
        raise UndefinedCall(f"what a function of floats makes of {dtype} is left to each library")
    if answer == "smallest":
        widest = max(NUMPY[one.dtype].itemsize for one in operands if not one.is_scalar)
        return "float64" if divides else _HOLDING[widest]
    return "float64" if answer == "by_width" and NUMPY[dtype].itemsize == 8 else "float32"


def _rank(dtype: str) -> int:
    return _RANKS[TYPES[dtype].kind]


def _left_open(*dtypes: str) -> UndefinedCall:
    return UndefinedCall(f"promoting {' and '.join(dict.fromkeys(dtypes))} is left to each library")


def _promoted(first: str, second: str, dialect: Dialect) -> str:
    if first == second:
        return first
    low, high = sorted((first, second), key=_rank)
    if _rank(low) >= _FLOAT:
        part = "float64" if "float64" in (TYPES[low].parts[0], TYPES[high].parts[0]) else "float32"
        return COMPLEX_OF[part] if _rank(high) == _COMPLEX else part
    if _rank(low) == _rank(high):
        if (both := np.promote_types(low, high).name) not in RANGES:  # uint64 beside a signed integer
            raise _left_open(first, second)
        return both
    if dialect[PROMOTION] == "standard":
        raise _left_open(first, second)
    if NUMPY[low].itemsize == 1 or dialect[PROMOTION] == "by_kind":
        return high
    return _promoted(_HOLDING[NUMPY[low].itemsize], high, dialect)


def _beside_weak(dtype: str, weak: Tensor, dialect: Dialect) -> str:
    """A Python number, or a weak 0-d tensor, changes `dtype` only if it is of a higher kind."""
    own, other = _rank(dtype), _rank(weak.dtype)
    if (own, other) == (_FLOAT, _COMPLEX):
        if dtype not in COMPLEX_OF:
            raise _left_open(dtype, weak.dtype)
        return COMPLEX_OF[dtype]
    if own == other or _INTEGER <= other < own:
        return dtype
    if dialect[PROMOTION] in ("standard", "none"):
        raise _left_open(dtype, weak.dtype)
    if other < own:
        return dtype
    if not weak.is_scalar or other == _INTEGER:
        return weak.dtype
    if dialect[INT_TO_FLOAT] == "none":
        raise _left_open(dtype, weak.dtype)
    default = "float32" if dialect[INT_TO_FLOAT] == "float32" else "float64"
    return default if other == _FLOAT else COMPLEX_OF[default]


def _check_range(weak: Tensor, dtype: str) -> None:
    """Libraries raise, wrap or overflow where a number does not fit."""
    if not weak.values.size:
        return
    value = weak.values.item()
    if dtype in RANGES:
        fits = RANGES[dtype][0] <= value <= RANGES[dtype][1]
    else:
        fits = not any(FORMATS[dtype].largest < abs(part) < math.inf for part in (value.real, value.imag))
    if not fits:
        raise UndefinedCall(f"{value} is beyond the range of {dtype}")
