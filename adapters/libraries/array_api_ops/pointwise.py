"""Elementwise ops and casts."""

from opconform.adapters.tables import Entry
from opconform.reference import OPS, Call
from opconform.reference.model.dtypes import COMPLEX, DTYPES, FLOATS, INTS, REALS

_ANY = (*DTYPES, *COMPLEX)
_OPS = {
    (*REALS, *COMPLEX): (
        "abs add conj isfinite isinf isnan multiply negative positive pow round sign square subtract"
    ),
    (*FLOATS, *COMPLEX): (
        "acos acosh asin asinh atan atanh cos cosh divide exp expm1 log log10 log1p log2 real reciprocal sin "
        "sinh sqrt tan tanh"
    ),
    REALS: "ceil floor floor_divide greater greater_equal less less_equal maximum minimum remainder trunc",
    FLOATS: "atan2 copysign hypot logaddexp nextafter signbit",
    COMPLEX: "imag",
    INTS: "bitwise_left_shift bitwise_right_shift",
    (*INTS, "bool"): "bitwise_and bitwise_invert bitwise_or bitwise_xor",
    ("bool",): "logical_and logical_not logical_or logical_xor",
    _ANY: "equal not_equal",
}


def _entry(op: str, dtypes: tuple[str, ...]) -> Entry:
    def unspecified(call: Call) -> str | None:
        others = {one.dtype for one in call.inputs.values() if not one.is_scalar} - set(dtypes)
        return f"the standard does not define {op} for {min(others)}" if others else None

    names = [one.name for one in OPS[op].inputs]
    return Entry(f"xp.{op}({', '.join(names)})", unspecified, dtypes=dtypes, scalars=names * bool(names[1:]))


def _open_limits(call: Call) -> str | None:
    least, most = call.inputs.get("min"), call.inputs.get("max")
    if any(one.dtype != call.x.dtype and not one.is_scalar for one in call.inputs.values()):
        return "the standard leaves limits of another dtype unspecified"
    if call.result and least and most and (least.values > most.values).any():
        return "the standard leaves a min above max unspecified"
    return None


ENTRIES = {op: _entry(op, dtypes) for dtypes, ops in _OPS.items() for op in ops.split()} | {
    "clip": Entry("xp.clip(x, min, max)", _open_limits, dtypes=REALS, scalars=("min", "max")),
    "where": Entry("xp.where(condition, x, y)", dtypes=_ANY, scalars=("x", "y")),
    "astype": Entry("xp.astype(x, dtype)", dtypes=_ANY),
}
