"""Elementwise ops and casts."""

import numpy as np

from opconform.adapters.expressions import Line
from opconform.adapters.tables import Entry
from opconform.reference import OPS, Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import ALL_DTYPES, INEXACT, ON_REQUEST, RANGES

_UNARY = (
    "abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp exp2 expm1 floor isfinite "
    "isinf isnan log log10 log1p log2 logical_not negative positive reciprocal round sign signbit sin sinh "
    "sqrt square tan tanh trunc"
)
_BINARY = (
    "add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide "
    "equal floor_divide fmod greater greater_equal hypot less less_equal logaddexp logical_and logical_or "
    "logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract"
)

_WITH_DESTINATION: dict[str, Line] = {
    **{op: f"np.{op}(x, out=out)" for op in _UNARY.split()},
    **{op: f"np.{op}(x, y, out=out)" for op in _BINARY.split()},
    "clip": "np.clip(x, min, max, out=out)",
}
_WITHOUT_DESTINATION: dict[str, Line] = {
    "real": "np.real(x)",
    "imag": "np.imag(x)",
    "where": "np.where(condition, x, y)",
}


def _broadcasts_into(call: Call, shape: Shape) -> bool:
    try:
        return np.broadcast_shapes(shape, *call.shapes.values()) == shape
    except ValueError:
        return False


def _lacks(call: Call) -> str | None:
    if call.out and not call.result and _broadcasts_into(call, call.out.shape or ()):
        return "a ufunc broadcasts its operands to a larger destination"
    if call.op == "reciprocal" and call.x.dtype not in INEXACT:
        return "np.reciprocal is not designed to work with integers"
    return None


def _dtypes(op: str) -> list[str]:
    """The functions of floats promote integers."""
    own = OPS[op].signature.dtypes
    return list(own if set(own) <= set(ON_REQUEST) else dict.fromkeys([*own, *RANGES]))


ENTRIES = {
    op: Entry(
        line,
        _lacks,
        dtypes=_dtypes(op),
        out=op in _WITH_DESTINATION,
        scalars=("min", "max") if op == "clip" else ("x", "y") if OPS[op].inputs[1:] else (),
    )
    for op, line in (_WITH_DESTINATION | _WITHOUT_DESTINATION).items()
} | {"astype": Entry("x.astype(dtype)", dtypes=ALL_DTYPES)}
