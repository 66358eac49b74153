"""Arithmetic, powers and roots."""

from typing import Any

import numpy as np

from opconform.reference.bounds.accuracy import FAST_DIVIDE, POW, Accuracy, either
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.slopes import Kink, Slope, Slopes
from opconform.reference.elementwise import PART
from opconform.reference.model.dialects import Switch
from opconform.reference.model.dtypes import COMPLEX, FLOAT8, FLOATS, REALS, Array
from opconform.reference.ops.pointwise import complex_values as complexes
from opconform.reference.ops.pointwise.declaring import XY, square_limits, standard, unsigned

SIGN_OF_NAN = Switch(
    "sign_of_nan",
    "What is the sign of NaN?",
    "sign([nan])",
    {"either": "nan as in the array API standard, or 0 as in PyTorch", "nan": "nan"},
)
_NUMBERS = REALS + FLOAT8
_BY_RECIPROCAL = 1.5  # ulps: the reciprocal's rounding, and the product's


def _division_ulps(accuracy: Accuracy) -> float:
    """Libraries multiply by the reciprocal of a divisor that they hold as a number."""
    if accuracy.dtype != "float64" and accuracy.fast:
        return FAST_DIVIDE
    return _BY_RECIPROCAL if accuracy.context.call.scalars else 0


def _root_ulps(accuracy: Accuracy) -> float:
    return 3 if accuracy.fast else 1


def _sign_of_nan(found: Enclosure, context: Context, x: Array) -> Enclosure:
    if not (x != x).any() or context.dialect[SIGN_OF_NAN] == "nan":
        return found
    return either(found, Enclosure(np.nan_to_num(found.exact)))


def _power(x: Array, y: Array) -> Array:
    """With an exponent of 1/2 that is broadcast, NumPy takes a square root, which differs at -0 and -inf."""
    return np.asarray(np.power(x, y.copy() if 0 in y.strides else y))


def _power_roundings(accuracy: Accuracy, x: Array, y: Array) -> Any:
    """Beyond its ulps. The fast form is exp2(y * log2(x)), whose power errs as the logarithm does."""
    if not accuracy.fast:
        return 0
    power = np.abs(y) * (accuracy.log_error(np.abs(x)) + 8 * accuracy.unit * np.abs(np.log(np.abs(x))))
    return np.expm1(np.minimum(power, 1)) / accuracy.unit


def _power_slopes(steps: Slopes, x: Array, y: Array) -> list[Slope]:
    lower, log = _power(x, y - 1), np.log(np.abs(np.where(x == 0, 1, x)))
    # y - 1 is rounded, which can also turn an odd power of a negative number into an even one.
    moved = np.expm1(np.abs(log) * (np.abs(y) + np.abs(y - 1)) * steps.stored.unit)
    moved = np.where((x < 0) & (np.abs(y) * steps.stored.unit >= 1), np.inf, moved)
    roundings = 2 * POW + np.nan_to_num(_power_roundings(steps.accuracy, x, y))
    lowered = steps.function(lower, roundings, np.where(lower == 0, 0, np.abs(lower) * moved))
    by_base = steps.where(y == 0, 0, steps.where((x == 0) & (y < 1), np.nan, lowered))
    log = np.where((x < 0) | ((x == 0) & (y <= 0)), np.nan, log)
    return [(y, by_base), (steps.result, steps.function(log, error=steps.accuracy.log_error(x)))]


def _next_after(x: Array, y: Array) -> Array:
    """At x == y the result is y, which NumPy forgets for zeros in float16."""
    return np.where(x == y, y, np.nextafter(x, y))


def _copysign_slopes(steps: Slopes, x: Array, y: Array) -> list[Slope]:
    return [Kink(np.sign(x) * np.copysign(1, y), x == 0, (-1, 1)), 0]


def _hypot_slopes(steps: Slopes, x: Array, y: Array) -> list[Slope]:
    inverse = steps.inverse(steps.result)
    return [(x, inverse), (y, inverse)]


OPS = (
    standard(
        "add",
        "x + y.",
        np.add,
        inputs=XY,
        addends=XY,
        dtypes=_NUMBERS,
        wraps=True,
        derivative=lambda steps, x, y: [1, 1],
        on_complex=complexes.by_parts(np.add),
        points=lambda form: (form.unit, 1.5 * form.unit, -form.unit / 2, 1 + 2 * form.unit, form.largest / 2),
    ),
    standard(
        "subtract",
        "x - y.",
        np.subtract,
        inputs=XY,
        addends=XY,
        dtypes=_NUMBERS,
        wraps=True,
        derivative=lambda steps, x, y: [1, -1],
        on_complex=complexes.by_parts(np.subtract),
        points=lambda form: (-form.unit, form.unit / 2, 1 + 2 * form.unit, 1.5 * form.smallest_normal),
    ),
    standard(
        "multiply",
        "x * y.",
        np.multiply,
        inputs=XY,
        dtypes=_NUMBERS,
        wraps=True,
        derivative=lambda steps, x, y: [(y,), (x,)],
        on_complex=complexes.algebraic(np.multiply, 4),
        points=lambda form: (*square_limits(form)[:2], 0.5, 1.5, 1 + 2 * form.unit),
        integer_points=lambda bits: (3, 2 ** (bits // 2) + 1, 2 ** (bits // 2 - 1)),
    ),
    standard(
        "divide",
        "x / y.",
        np.divide,
        inputs=XY,
        dtypes=FLOATS + FLOAT8,
        ulps=_division_ulps,
        divides=True,
        derivative=lambda steps, x, y: [steps.inverse(y), (-x, steps.inverse(steps.square(y)))],
        on_complex=complexes.algebraic(np.divide, 12, divides=True),
        points=lambda form: (3, 41, 49, 1 / form.smallest_normal, *square_limits(form)[:2]),
    ),
    standard(
        "reciprocal",
        "1 / x.",
        lambda x: 1 / x,
        ulps=_division_ulps,
        divides=True,
        derivative=lambda steps, x: -steps.inverse(steps.square(x)),
        on_complex=complexes.algebraic(lambda z: 1 / z, 12, divides=True),
        points=lambda form: (3, 2 - 2 * form.unit, 1 / form.largest, 1 / form.smallest_normal),
    ),
    standard(
        "square",
        "x * x.",
        np.square,
        dtypes=REALS,
        wraps=True,
        derivative=lambda steps, x: (2, x),
        on_complex=complexes.algebraic(np.square, 4),
        points=lambda form: (*square_limits(form), form.smallest_subnormal**0.5),
        integer_points=lambda bits: (2 ** (bits // 2) + 1, int(2 ** ((bits - 1) / 2))),
    ),
    standard(
        "sqrt",
        "The square root.",
        np.sqrt,
        ulps=_root_ulps,
        derivative=lambda steps, x: (0.5, steps.inverse(steps.result)),
        on_complex=complexes.analytic(np.sqrt),
        points=(0.25, 2, 4, 9),
    ),
    standard(
        "rsqrt",
        "1 / sqrt(x).",
        lambda x: 1 / np.sqrt(x),
        ulps=lambda accuracy: 4 if accuracy.fast else 2,
        derivative=lambda steps, x: (-0.5, steps.result, steps.result, steps.result),
        points=(0.25, 2, 4),
    ),
    standard(
        "pow",
        "x to the power of y.",
        _power,
        inputs=XY,
        dtypes=REALS,
        ulps=POW,
        error=lambda accuracy, x, y: accuracy.fast and accuracy.roundings(_power_roundings(accuracy, x, y)),
        pinned=lambda x, y: (y == 0) | (x == 1) | ((x == -1) & np.isinf(y)),
        defined=lambda x, y: np.asarray(y >= 0 if y.dtype.kind == "i" else np.ones(y.shape, bool)),
        derivative=_power_slopes,
        on_complex=complexes.power,
        points=lambda form: (0.5, -0.5, 2, -2, 3, -3, 10, 1 / form.unit - 1, np.log2(form.largest)),
        integer_points=lambda bits: (2, -2, 3, 5, bits - 1, bits),
    ),
    standard(
        "hypot",
        "sqrt(x^2 + y^2), with no overflow or underflow on the way.",
        np.hypot,
        inputs=XY,
        ulps=lambda accuracy: 8 if accuracy.fast else 4,
        pinned=lambda x, y: (x == 0) | (y == 0),
        derivative=_hypot_slopes,
        points=lambda form: (3, -4, *square_limits(form), form.largest / 2**0.5),
    ),
    standard(
        "negative",
        "-x.",
        np.negative,
        dtypes=_NUMBERS + COMPLEX,
        rounds=False,
        wraps=True,
        derivative=lambda steps, x: -1,
    ),
    standard(
        "positive", "x.", np.copy, dtypes=_NUMBERS + COMPLEX, rounds=False, derivative=lambda steps, x: 1
    ),
    standard(
        "abs",
        "The absolute value, or the modulus of a complex number.",
        np.abs,
        dtypes=_NUMBERS,
        dtype=PART,
        rounds=False,
        wraps=True,
        derivative=lambda steps, x: Kink(np.sign(x), x == 0, (-1, 1)),
        on_complex=complexes.modulus,
    ),
    unsigned(
        "sign",
        "-1, 0 or 1 by the sign of x; for a complex number, x / abs(x).",
        np.sign,
        dtypes=REALS,
        rounds=False,
        amend=_sign_of_nan,
        derivative=lambda steps, x: 0,
        on_complex=complexes.direction,
    ),
    standard(
        "copysign",
        "The magnitude of x with the sign of y.",
        np.copysign,
        inputs=XY,
        derivative=_copysign_slopes,
    ),
    standard(
        "nextafter",
        "The next value of the dtype after x, toward y.",
        _next_after,
        inputs=XY,
        rounds=False,
        points=(2, -2),
    ),
    standard("real", "The real part.", np.real, dtypes=FLOATS + COMPLEX, dtype=PART, rounds=False),
    standard("imag", "The imaginary part.", np.imag, dtypes=COMPLEX, dtype=PART, rounds=False),
    standard("conj", "The complex conjugate.", np.conj, dtypes=REALS + COMPLEX, rounds=False),
)
