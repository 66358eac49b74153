"""CUDA's library of device functions, by the symbol that Triton calls."""

import ctypes
import functools
import math
import operator
import re
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from opconform.simulator import floats
from opconform.simulator.floats import F64, flushed, flushing, in_float64
from opconform.simulator.values import Array, Function, unsigned

LOG2_E = np.float32(math.log2(math.e))


def _special(name: str) -> Function:
    """NumPy has no special functions, and torch is there already."""
    return in_float64(lambda x: getattr(torch.special, name)(torch.from_numpy(x)).numpy())


def _each(function: Function) -> Function:
    return in_float64(np.vectorize(function, otypes=[F64]))


def _gamma(x: float) -> float:
    if x == 0 or x > 171.624 or abs(x) < 1e-308:
        return math.copysign(math.inf, x)
    return math.nan if x < 0 and (x == -math.inf or x == int(x)) else math.gamma(x)


def _sine_of_turns(x: Array) -> Array:
    nearest = np.rint(x)
    return np.where(
        x == nearest, x * 0, np.sin(np.pi * (x - nearest)) * (1 - 2 * np.abs(np.fmod(nearest, 2)))
    )


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _circular(function: Function) -> Function:
    """Near a multiple of pi/2, C's float64 functions can be 8 ulps off, where CUDA's are within 2."""
    single = in_float64(function)
    return lambda x: function(x.astype(np.longdouble)).astype(F64) if x.dtype == F64 else single(x)


def _power(x: Array, y: Array) -> Array:
    """NumPy takes a square root for one exponent of 1/2, which differs at -0 and -inf."""
    return np.power(*[one.copy() for one in np.broadcast_arrays(x, y)])


def _norm(*arrays: Array) -> Array:
    return functools.reduce(np.hypot, arrays)


def _logb(x: Array) -> Array:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log(np.abs(x)))


def _bessel(kind: str, order: Array | int, x: Array) -> Array:
    """torch's are good to six digits only, and C's library has them all."""
    function = getattr(ctypes.CDLL("libm.so.6"), f"{kind}n")
    function.argtypes, function.restype = [ctypes.c_int, ctypes.c_double], ctypes.c_double
    each = np.vectorize(lambda n, at: function(int(n), at) if n >= 0 else math.nan, otypes=[F64])
    return each(order, x.astype(F64))


def high_product(a: Array, b: Array) -> Array:
    """The upper half of the full product of two integers."""
    if a.itemsize == 8:
        return (a.astype(object) * b.astype(object) >> 64).astype(a.dtype)
    return (np.multiply(a, b, dtype=f"{a.dtype.kind}8") >> 8 * a.itemsize).astype(a.dtype)


def fast_divide(a: Array, b: Array) -> Array:
    """A product with the reciprocal, which is zero for a divisor beyond 2^126."""
    return a * flushed(1 / b)


_NUMPY = "sinh cosh tanh exp expm1 log log2 log10 log1p cbrt hypot"
_EXACT = "fabs copysign fmod nextafter ldexp isnan isinf signbit floor ceil trunc rint sqrt"
# The functions that are one instruction, which then flushes float32 subnormals.
_FLUSHING = re.compile(r"(floor|ceil|trunc|rint|r?sqrt|exp2)f|fast_\w+|f\w+_r[nzud]")

# By the name of the float64 function. That for float32 has an "f" after it.
_REAL: dict[str, Function] = {
    **{name: in_float64(getattr(np, name)) for name in _NUMPY.split()},
    **{name: _circular(getattr(np, name)) for name in ("sin", "cos", "tan")},
    **{name: getattr(np, name) for name in _EXACT.split()},
    **{
        f"a{name}": in_float64(getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{f"{kind}{n}": functools.partial(_bessel, kind, n) for kind in "jy" for n in (0, 1)},
    **{f"{kind}n": functools.partial(_bessel, kind) for kind in "jy"},
    **dict.fromkeys(("norm3d", "norm4d"), in_float64(_norm)),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), in_float64(lambda *arrays: 1 / _norm(*arrays))),
    **dict.fromkeys(("pow", "powi"), in_float64(_power)),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    "exp2": np.exp2,
    "exp10": in_float64(lambda x: 10.0**x),
    "rsqrt": in_float64(lambda x: 1 / np.sqrt(x)),
    "rcbrt": in_float64(lambda x: 1 / np.cbrt(x)),
    "nearbyint": np.rint,
    "round": _round_away,
    "llrint": lambda x: floats.to_integer(np.rint(x), np.dtype(np.int64)),
    "llround": lambda x: floats.to_integer(_round_away(x), np.dtype(np.int64)),
    "sinpi": in_float64(_sine_of_turns),
    "cospi": in_float64(lambda x: _sine_of_turns(0.5 - np.abs(np.fmod(x, 2))) + 0.0),
    "erfcinv": in_float64(lambda x: _special("ndtri")(x / 2) / -math.sqrt(2)),
    "normcdf": in_float64(lambda x: _special("erfc")(x / -math.sqrt(2)) / 2),
    "normcdfinv": _special("ndtri"),
    "lgamma": _special("gammaln"),
    "tgamma": _each(_gamma),
    "cyl_bessel_i0": _special("i0"),
    "cyl_bessel_i1": _special("i1"),
    "scalbn": np.ldexp,
    "logb": _logb,
    "ilogb": lambda x: floats.to_integer(np.where(np.isnan(x), -np.inf, _logb(x)), np.dtype(np.int32)),
    "fdim": lambda a, b: np.where(a <= b, 0, a - b),
    "remainder": _each(lambda a, b: math.remainder(a, b) if b and math.isfinite(a) else math.nan),
    "fma": floats.fma,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fast_sin": np.sin,
    "fast_cos": np.cos,
    "fast_tan": np.tan,
    "fast_tanh": np.tanh,
    "fast_log": np.log,
    "fast_log2": np.log2,
    "fast_log10": np.log10,
    "fast_exp": lambda x: np.exp2(x * LOG2_E),
    "fast_exp10": lambda x: np.exp2(x * np.float32(math.log2(10))),
    "fast_pow": lambda a, b: np.exp2(b * np.log2(a)),
    "fast_fdivide": fast_divide,
    "frsqrt_rn": in_float64(lambda x: 1 / np.sqrt(x)),
    "rcp64h": lambda x: (unsigned(1 / (unsigned(x) >> 32 << 32).view(F64)) >> 32 << 32).view(F64),
}


def _bits(x: Array) -> Array:
    """A last axis with the bits of each integer, the lowest first."""
    return np.unpackbits(np.ascontiguousarray(x)[..., None].view(np.uint8), axis=-1, bitorder="little")


def _permute_bytes(a: Array, b: Array, selector: Array) -> Array:
    both = b.astype(np.int64) << 32 | unsigned(a)
    return sum((both >> 8 * (selector >> 4 * at & 7) & 255) << 8 * at for at in range(4))  # type: ignore[return-value]


def _low_24(x: Array) -> Array:
    return x << 8 >> 8


# With a "u" before the name, the operands have no sign. With "ll" after it, they have 64 bits.
_INTEGER: dict[str, Function] = {
    **dict.fromkeys(("abs", "llabs"), np.abs),
    **dict.fromkeys(("mulhi", "mul64hi"), high_product),
    "popc": lambda x: np.bitwise_count(unsigned(x)),
    "clz": lambda x: np.where(x == 0, 8 * x.itemsize, _bits(x)[..., ::-1].argmax(-1)),
    "ffs": lambda x: np.where(x == 0, 0, _bits(x).argmax(-1) + 1),
    "brev": lambda x: np.packbits(_bits(x)[..., ::-1], axis=-1, bitorder="little").view(x.dtype)[..., 0],
    "byte_perm": _permute_bytes,
    "mul24": lambda a, b: _low_24(a) * _low_24(b),
    "hadd": lambda a, b: a.astype(np.int64) + b >> 1,
    "rhadd": lambda a, b: a.astype(np.int64) + b + 1 >> 1,
    "sad": lambda a, b, c: np.abs(a.astype(np.int64) - b) + c,
    "double2hiint": lambda x: unsigned(x) >> 32,
    "double2loint": unsigned,
    "hiloint2double": lambda high, low: (high.astype(np.int64) << 32 | unsigned(low)).view(F64),
}

_ARITHMETIC: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1 / x,
    "fma": lambda a, b, c: a * b + c,
    "sqrt": np.sqrt,
}
_TO_WHOLE: dict[str, Function] = {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}


def _directed(nearest: Function, exact: Function, mode: str) -> Function:
    """Corrects the result that is rounded to nearest, where fractions show it on the wrong side."""

    def excess(result: float, *operands: float) -> int:
        if not all(map(math.isfinite, operands)) or math.isnan(result):
            return 0
        if math.isinf(result):  # an overflow, unless something was divided by zero
            return int(math.copysign(1, result)) if operands[-1] or len(operands) == 3 else 0
        if exact is np.sqrt:
            difference = Fraction(result) ** 2 - Fraction(operands[0])
        else:
            difference = Fraction(result) - exact(*map(Fraction, operands))
        return (difference > 0) - (difference < 0)

    def function(*arrays: Array) -> Array:
        result = nearest(*arrays)
        above = np.array(np.frompyfunc(excess, 1 + len(arrays), 1)(result, *arrays), np.int8)
        wrong = above * {"u": -1, "d": 1, "z": np.sign(result)}[mode] > 0
        return np.where(wrong, np.nextafter(result, (above * -np.inf).astype(result.dtype)), result)

    return nearest if mode == "n" else function


def _rounded(name: str, mode: str, dtype: np.dtype[Any]) -> Function | None:
    """A function whose name ends in its rounding mode."""
    source, converts, target = name.partition("2")
    if not converts:
        name = "fma" if name.startswith("fma") else name[1:]
        if name not in _ARITHMETIC:
            return None
        exact = _ARITHMETIC[name]
        return _directed(floats.fma if name == "fma" else exact, exact, mode)
    if dtype.kind == "i":
        through = np.dtype(f"{'u' if target[0] == 'u' else 'i'}{dtype.itemsize}")
        return lambda x: floats.to_integer(_TO_WHOLE[mode](x), through)
    convert = _directed(lambda x: x.astype(dtype), lambda x: x, mode)
    return (lambda x: convert(unsigned(x))) if source[0] == "u" else convert


def _find(name: str, dtype: np.dtype[Any]) -> Function | None:
    for stem in (name, name.removesuffix("f"), name.removesuffix("d")):
        if stem in _REAL:
            return _REAL[stem]
    if "_as_" in name:
        return lambda x: x.view(dtype)
    if found := re.fullmatch(r"(\w+)_r([nzud])", name):
        return _rounded(found[1], found[2], dtype)
    if integer := _INTEGER.get(name.removeprefix("u").removesuffix("ll")):
        return (lambda *arrays: integer(*map(unsigned, arrays))) if name[0] == "u" else integer
    return None


def function(symbol: str, dtype: np.dtype[Any], flushes: bool = True) -> Function | None:
    """The function of that name with results of `dtype`, if the library has one."""
    name = symbol.removeprefix("__nv_")
    if name == symbol or (found := _find(name, dtype)) is None:
        return None

    def typed(*arrays: Array) -> Array:
        return found(*arrays).astype(dtype, copy=False)

    return flushing(typed) if flushes and _FLUSHING.fullmatch(name) else typed
