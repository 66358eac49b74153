"""Elementwise ops and activations."""

from typing import Any

from opconform.adapters.libraries.onnxruntime_ops import Apply, Operator, is_revised
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES, FLOAT8, FLOATS, INTS, UNSIGNED

_NAMESAKES = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log reciprocal relu round selu "
    "sigmoid sign sin sinh sqrt tan tanh"
)
_UNARY = {
    **{op: op.capitalize() for op in _NAMESAKES.split()},
    "negative": "Neg",
    "positive": "Identity",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "logical_not": "Not",
    "bitwise_invert": "BitwiseNot",
}
_BINARY = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "pow": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    **{f"logical_{one}": one.capitalize() for one in ("and", "or", "xor")},
    **{f"bitwise_{one}": f"Bitwise{one.capitalize()}" for one in ("and", "or", "xor")},
}
_EITHER: dict[str, Any] = {"scalars": ("x", "y"), "dialect": {"int_overflow": "wrap"}}


def _revised(name: str, before: tuple[str, ...], **attributes: Any) -> Operator:
    """Opset 28 extends it to all dtypes from those of `before`."""
    takes, opset = (DTYPES, 28) if is_revised(name, 28) else (before, 21)
    return Operator(
        name, lambda call: Apply(name, "x", "y", **attributes), takes=takes, opset=opset, **_EITHER
    )


def _sloped(name: str, arg: str) -> Operator:
    return Operator(name, lambda call: Apply(name, "x", alpha=float(call.args[arg])))


def _clip_lacks(call: Call) -> str | None:
    ranked = any(call.inputs[name].ndim for name in ("min", "max") if name in call.inputs)
    return "the limits of Clip are scalars" if ranked else None


ENTRIES = {
    **{op: Operator(name, dialect=_EITHER["dialect"]) for op, name in _UNARY.items()},
    **{op: Operator(name, **_EITHER) for op, name in _BINARY.items()},
    "divide": Operator("Div", takes=FLOATS + FLOAT8, **_EITHER),  # of integers it truncates
    "remainder": _revised("Mod", INTS, fmod=0),
    "fmod": _revised("Mod", FLOATS, fmod=1),
    "bitwise_left_shift": _revised("BitShift", UNSIGNED, direction="LEFT"),
    "bitwise_right_shift": _revised("BitShift", UNSIGNED, direction="RIGHT"),
    "where": Operator("Where", lambda call: Apply("Where", "condition", "x", "y"), **_EITHER),
    "clip": Operator(
        "Clip", lambda call: Apply("Clip", "x", "min", "max"), _clip_lacks, scalars=("min", "max")
    ),
    "leaky_relu": _sloped("LeakyRelu", "negative_slope"),
    "elu": _sloped("Elu", "alpha"),
    "gelu": Operator("Gelu", lambda call: Apply("Gelu", "x", approximate=call.args["approximate"])),
    "softplus": Operator("Softplus", defaults=("beta", "threshold")),
    "hardsigmoid": Operator("HardSigmoid", lambda call: Apply("HardSigmoid", "x", alpha=1 / 6)),
    # These have no kernel of their own: the runtime runs the nodes of ONNX's function, or fuses them.
    "hardswish": Operator("HardSwish", kernels=("HardSigmoid",)),
    "mish": Operator("Mish", kernels=("Softplus",)),
    "silu": Operator("Swish", lambda call: Apply("Swish", "x", alpha=1.0), kernels=("Sigmoid",), opset=24),
}
