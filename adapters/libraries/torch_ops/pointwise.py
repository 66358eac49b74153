"""Elementwise ops and activations."""

from opconform.adapters.expressions import Line
from opconform.adapters.libraries.torch_ops.casts import OVERFLOW
from opconform.adapters.tables import Entry
from opconform.reference import OPS, Call
from opconform.reference.model.dtypes import COMPLEX, FLOAT8, INEXACT, ON_REQUEST, RANGES

_UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp exp2 expm1 floor "
    "lgamma log log10 log1p log2 logical_not logit negative reciprocal round rsqrt sigmoid signbit sin "
    "sinh sqrt square tan tanh trunc"
)
_BINARY = (
    "add atan2 bitwise_and bitwise_or bitwise_xor copysign floor_divide fmod greater greater_equal hypot "
    "less less_equal logaddexp logical_and logical_or logical_xor maximum minimum nextafter not_equal pow "
    "xlogy"
)
# With a number for one of these inputs, the overload has no `out`.
_WITHOUT_OUT = {
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift", "remainder"], ("x",)),
    "where": ("x", "y"),
}
_F = "torch.nn.functional"


def _with_optional_out(call: Call) -> str:
    operands = "condition, x, y" if "condition" in call.inputs else "x, y"
    return f"torch.{call.op}({operands}{', out=out' * bool(call.out)})"


_WITH_DESTINATION: dict[str, Line] = {
    **dict.fromkeys(_WITHOUT_OUT, _with_optional_out),
    **{op: f"torch.{op}(x, out=out)" for op in _UNARY.split()},
    **{op: f"torch.{op}(x, y, out=out)" for op in _BINARY.split()},
    # The long names of these take no number together with `out`.
    "multiply": "torch.mul(x, y, out=out)",
    "divide": "torch.div(x, y, out=out)",
    "subtract": "torch.sub(x, y, out=out)",
    "equal": "torch.eq(x, y, out=out)",
    "bitwise_invert": "torch.bitwise_not(x, out=out)",
    "conj": "torch.conj_physical(x, out=out)",
    "sign": lambda call: f"torch.{'sgn' if call.x.dtype.startswith('complex') else 'sign'}(x, out=out)",
    "clip": "torch.clamp(x, min, max, out=out)",
}
_WITHOUT_DESTINATION: dict[str, Line] = {
    **{op: f"torch.{op}(x)" for op in ("isfinite", "isinf", "isnan", "positive", "real", "imag")},
    **{op: f"{_F}.{op}(x)" for op in ("relu", "selu", "silu", "mish", "hardswish", "hardsigmoid")},
    "leaky_relu": f"{_F}.leaky_relu(x, negative_slope)",
    "elu": f"{_F}.elu(x, alpha)",
    "gelu": f"{_F}.gelu(x, approximate=approximate)",
    "log_sigmoid": f"{_F}.logsigmoid(x)",
    "softplus": f"{_F}.softplus(x, beta, threshold)",
}

# The operands that the docs allow to be Python numbers.
_NUMBERS = {
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "floor_divide", "fmod", "copysign"], ("y",)),
    **dict.fromkeys(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"], ("y",)),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], ("y",)),
    **dict.fromkeys(
        ["pow", "remainder", "xlogy", "where", "bitwise_left_shift", "bitwise_right_shift"], ("x", "y")
    ),
    "clip": ("min", "max"),
}
# Of the functions of floats, these take no integers. The others promote them.
_FLOATS_ONLY = "hypot logaddexp leaky_relu elu selu gelu silu log_sigmoid softplus mish hardswish hardsigmoid"
# float8 is a "shell dtype" in torch.dtype's docs: few kernels take it.
_WITH_FLOAT8 = ("equal", "not_equal", "isnan", "where", "multiply", "abs")
_WIDE_UNSIGNED = {"uint16", "uint32", "uint64"}


def _lacks(call: Call) -> str | None:
    dtypes = {one.dtype for one in call.inputs.values() if not one.is_scalar}
    if call.op == "where":
        dtypes = {one.dtype for name, one in call.inputs.items() if name != "condition" and not one.is_scalar}
    if call.out and any(name in _WITHOUT_OUT.get(call.op, ()) for name in call.scalars):
        return "it does not take that number together with out"
    if call.op == "round" and call.x.dtype in COMPLEX:
        return "it has no kernel for complex numbers"
    if call.op == "clip" and len({one.is_scalar for name, one in call.inputs.items() if name != "x"}) != 1:
        return "torch.clamp needs a limit, and its limits must both be numbers or both tensors"
    if len(dtypes) > 1 and dtypes & _WIDE_UNSIGNED and dtypes.isdisjoint(INEXACT):
        return "uint16, uint32 and uint64 have only limited support, which leaves out promotion"
    if call.op in _FLOATS_ONLY.split() and dtypes.isdisjoint(INEXACT):
        return "it has no kernel for integers"
    if call.op == "subtract" and any(one.dtype == "bool" for one in call.inputs.values()):
        return "it does not subtract bools"
    return None


def _dtypes(op: str) -> list[str]:
    own = [one for one in OPS[op].signature.dtypes if one not in FLOAT8 or op in _WITH_FLOAT8]
    return own if set(own) <= set(ON_REQUEST) else list(dict.fromkeys([*own, *RANGES]))


ENTRIES = {
    op: Entry(
        line,
        _lacks,
        dtypes=_dtypes(op),
        grad=OPS[op].gradient is not None,
        out=op in _WITH_DESTINATION,
        scalars=_NUMBERS.get(op, ()),
        dialect=OVERFLOW if op in _WITH_FLOAT8 else {},
    )
    for op, line in (_WITH_DESTINATION | _WITHOUT_DESTINATION).items()
}
