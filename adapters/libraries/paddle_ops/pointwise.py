"""Elementwise ops, activations and casts."""

from typing import Any

from opconform.adapters.expressions import Line
from opconform.adapters.libraries.paddle_ops import DTYPES, F, Function
from opconform.reference import Call
from opconform.reference.model.dtypes import COMPLEX, FLOATS, INEXACT, RANGES, REALS

_UNARY_INTO = (
    "abs acos acosh atanh ceil cos cosh exp expm1 floor log log10 log1p log2 logical_not round rsqrt sin "
    "sinh sqrt tanh"
)
_UNARY = (
    "asin asinh atan conj digamma erf erfinv imag isfinite isinf isnan lgamma logit negative positive real "
    "reciprocal signbit square tan trunc"
)
_BINARY_INTO = (
    "add bitwise_and bitwise_or bitwise_xor divide equal floor_divide greater_equal less_equal logical_and "
    "logical_or logical_xor maximum minimum multiply not_equal pow remainder subtract"
)
_BINARY = "atan2 bitwise_left_shift bitwise_right_shift copysign hypot logaddexp nextafter"

_LINES: dict[str, Line] = {
    **{op: f"paddle.{op}(x, out=out)" for op in _UNARY_INTO.split()},
    **{op: f"paddle.{op}(x)" for op in _UNARY.split()},
    **{op: f"paddle.{op}(x, y, out=out)" for op in _BINARY_INTO.split()},
    **{op: f"paddle.{op}(x, y)" for op in _BINARY.split()},
    **{op: f"{F}.{op}(x)" for op in ("relu", "selu", "silu", "log_sigmoid", "mish", "hardswish")},
    "less": "paddle.less_than(x, y, out=out)",
    "greater": "paddle.greater_than(x, y, out=out)",
    "bitwise_invert": "paddle.bitwise_not(x, out=out)",
    "sign": "paddle.sign(x, out=out)",
    "clip": "paddle.clip(x, min, max, out=out)",
    "where": "paddle.where(condition, x, y, out=out)",
    "sigmoid": f"{F}.sigmoid(x, out=out)",
    "leaky_relu": f"{F}.leaky_relu(x, negative_slope)",
    "elu": f"{F}.elu(x, alpha)",
    "gelu": f"{F}.gelu(x, approximate == 'tanh')",
    "softplus": f"{F}.softplus(x, beta, threshold)",
    "hardsigmoid": f"{F}.hardsigmoid(x, slope=1 / 6)",  # the default is 0.1666667
}

# A Python number goes through Python's operator, since the functions take only tensors.
_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "pow": "**",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
# Of the ops of several tensors, these are not in the table of Paddle's guide to type promotion.
_UNPROMOTED = ("bitwise_left_shift", "bitwise_right_shift", "hypot", "clip")

_KEYWORDS: dict[str, dict[str, Any]] = {
    "less": {"kernels": ["less_than"]},
    "greater": {"kernels": ["greater_than"]},
    "bitwise_invert": {"kernels": ["bitwise_not"]},
    "log_sigmoid": {"kernels": ["logsigmoid"]},
    "negative": {"kernels": ["scale"], "takes": REALS + COMPLEX},
    "positive": {"kernels": [], "takes": [one for one in DTYPES if one != "bool"], "grad": False},
    "hypot": {"kernels": ["pow", "sqrt"]},
    "logaddexp": {"kernels": ["abs", "maximum"]},
    "signbit": {"kernels": ["sign"], "takes": FLOATS, "reads_shapes": True},
    "atan2": {"takes": FLOATS},
    "copysign": {"takes": FLOATS, "scalars": ("y",)},
    "sign": {"grad": False},
    "clip": {"scalars": ("min", "max"), "gradients": ("x",)},
    "where": {"scalars": ("x", "y"), "reads_shapes": True},
}


def _lacks(call: Call) -> str | None:
    tensors = {name: one for name, one in call.inputs.items() if name != "condition" and not one.is_scalar}
    dtypes = {one.dtype for one in tensors.values()}
    if len(dtypes) > 1 and (
        call.op in _UNPROMOTED or (dtypes & RANGES.keys() and dtypes.isdisjoint(COMPLEX))
    ):
        return "Paddle promotes tensors only between floats, or to complex, and not in every op"
    if len(dtypes) > 1 and not dtypes.isdisjoint(COMPLEX) and not all(one.ndim for one in tensors.values()):
        return "Paddle's 0-d tensors are weak beside floats, but a real one is strong beside complex numbers"
    if call.op == "digamma" and call.grad and (call.x.values < -1e7).any():
        return "the CPU kernel of the gradient takes time linear in -x"
    if call.op == "clip" and any(one.ndim for name, one in tensors.items() if name != "x"):
        return "the limits of paddle.clip are numbers or 0-d tensors"
    if call.out and call.scalars and call.op in _OPERATORS:
        return "Python's operators take no destination"
    if call.out and call.out.dtype != _result_dtype(call, dtypes):
        return "out= takes on the result's dtype, and does not set it"
    return None


def _result_dtype(call: Call, dtypes: set[str]) -> str | None:
    """None where it is not plain from the operands' dtypes."""
    if call.declaration.signature.outputs[0].dtype == "bool":
        return "bool"
    own = call.typical.dtype
    plain = dtypes == {own} and own in call.declaration.signature.dtypes
    return (
        own
        if plain and (own in INEXACT or not call.scalars) and (call.op != "abs" or own not in COMPLEX)
        else None
    )


def _function(op: str, line: Line) -> Function:
    if op not in _OPERATORS:
        return Function(line, _lacks, **_KEYWORDS.get(op, {}))
    return Function(
        lambda call: f"x {_OPERATORS[op]} y" if call.scalars else str(line),
        _lacks,
        out=True,
        scalars=("x", "y"),
        **_KEYWORDS.get(op, {}),
    )


ENTRIES = {op: _function(op, line) for op, line in _LINES.items()}
ENTRIES["astype"] = Function("paddle.cast(x, dtype)", kernels=["cast"])
