"""The eltwise and binary primitives."""

from collections.abc import Callable
from typing import Any

from opconform.adapters.libraries.onednn_driver import HINT, MOST_DIMENSIONS, Step
from opconform.adapters.libraries.onednn_ops.plans import (
    BACKWARD,
    BYTES,
    FORWARD,
    INTEGERS,
    Entry,
    Plan,
    broadcast,
    of_one_rank,
    propagation,
)
from opconform.reference import Call

_ANY_RANK: dict[str, Any] = {"ndim": range(MOST_DIMENSIONS + 1), "in_place": True}
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_CHOOSING = {
    "maximum": "max",
    "minimum": "min",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
# Past this, softplus(x) is x to the last bit of a float32, so a primitive without a threshold agrees.
_NO_THRESHOLD = 20


def _eltwise(
    algorithm: Callable[[Call], tuple[str, float, float]],
    lacks: Callable[[Call], str | None] = lambda call: None,
    **options: Any,
) -> Entry:
    """`algorithm` gives its name, alpha and beta."""

    def plan(call: Call) -> Plan:
        name, *numbers = algorithm(call)
        kind, (alpha, beta) = f"eltwise_{name}".encode(), map(float, numbers)
        steps: list[Step] = [("eltwise_forward", (propagation(call), kind, "x", "out", alpha, beta), FORWARD)]
        if call.grad:
            arguments = (kind, "grad.x", "grad", "x", alpha, beta, HINT)
            steps.append(("eltwise_backward", arguments, {"SRC": "x", **BACKWARD}))
        return Plan(steps, dict.fromkeys(("x", "out", "grad", "grad.x"), call.x.shape or (1,)))

    return Entry(plan, lacks, **{"grad": True, "errors": False, **_ANY_RANK, **options})


def _fixed(name: str, alpha: float = 0, beta: float = 0, **options: Any) -> Entry:
    return _eltwise(lambda call: (name, alpha, beta), **options)


def _of_numbers(call: Call) -> str | None:
    others = [one.name for one in call.declaration.inputs[1:]]
    return None if list(call.scalars) == others else "alpha and beta are numbers, and not tensors"


def _clip_lacks(call: Call) -> str | None:
    if reason := _of_numbers(call):
        return reason
    return None if call.scalars["min"] <= call.scalars["max"] else "Eltwise: clip needs beta >= alpha"


def _softplus_lacks(call: Call) -> str | None:
    return "soft_relu has no threshold" if call.args["threshold"] < _NO_THRESHOLD else None


def _binary(name: str, **options: Any) -> Entry:
    def plan(call: Call) -> Plan:
        dims = of_one_rank(call.shapes)
        step = ("binary", (f"binary_{name}".encode(), "x", "y", "out"), {**FORWARD, "SRC_1": "y"})
        return Plan([step], dims | {"out": broadcast(*dims.values())})

    return Entry(plan, _binary_lacks, **_ANY_RANK, **options)


def _binary_lacks(call: Call) -> str | None:
    return "Binary has no bool source" if any(one.dtype == "bool" for one in call.inputs.values()) else None


ENTRIES = {
    **{op: _fixed(op) for op in ("abs", "exp", "log", "mish", "sqrt", "square", "tanh")},
    "relu": _fixed("relu", ints=INTEGERS),
    "round": _fixed("round", grad=False, dtypes=("float32",)),
    "sigmoid": _fixed("logistic"),
    "silu": _fixed("swish", 1),
    "log_sigmoid": _fixed("soft_relu", -1),
    "hardsigmoid": _fixed("hardsigmoid", 1 / 6, 0.5),
    "hardswish": _fixed("hardswish", 1 / 6, 0.5),
    "leaky_relu": _eltwise(lambda call: ("relu", call.args["negative_slope"], 0)),
    "elu": _eltwise(lambda call: ("elu", call.args["alpha"], 0)),
    "gelu": _eltwise(lambda call: ("gelu_tanh" if call.args["approximate"] == "tanh" else "gelu_erf", 0, 0)),
    "softplus": _eltwise(lambda call: ("soft_relu", call.args["beta"], 0), _softplus_lacks),
    "pow": _eltwise(lambda call: ("pow", 1, call.scalars["y"]), _of_numbers, scalars=("y",)),
    "clip": _eltwise(
        lambda call: ("clip_v2", call.scalars["min"], call.scalars["max"]),
        _clip_lacks,
        scalars=("min", "max"),
    ),
    # On integers these are quantized: they round and saturate.
    **{op: _binary(name) for op, name in _ARITHMETIC.items()},
    **{op: _binary(name, ints=BYTES) for op, name in _CHOOSING.items()},
}
