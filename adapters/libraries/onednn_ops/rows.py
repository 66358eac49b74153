"""The sum, reduction, softmax and matmul primitives."""

import math

import numpy as np

from opconform.adapters.libraries.onednn_driver import HINT, Step
from opconform.adapters.libraries.onednn_ops.plans import (
    BACKWARD,
    FORWARD,
    INTEGERS,
    Entry,
    Plan,
    broadcast,
    chooses,
    from_front,
    is_dense,
    of_one_rank,
    propagation,
)
from opconform.reference import Call, Tensor
from opconform.reference.model.axes import named_axes, reduced_shape
from opconform.reference.model.dtypes import NUMPY

_REDUCTIONS = {
    "sum": b"reduction_sum",
    "mean": b"reduction_mean",
    "prod": b"reduction_mul",
    "amax": b"reduction_max",
    "amin": b"reduction_min",
    "vector_norm": b"reduction_norm_lp_sum",
}
_SOFTMAXES = {"softmax": b"softmax_accurate", "log_softmax": b"softmax_log"}
_PRODUCT = {"SRC": "x", "WEIGHTS": "y", "DST": "out"}


def _sum(call: Call) -> Plan:
    names, scales = list(call.inputs), [float(scale) for scale in call.args["scales"]]
    named = {f"MULTIPLE_SRC+{at}": name for at, name in enumerate(names)} | {"DST": "out"}
    return Plan([("sum", (None if chooses(call) else "out", len(names), scales, names), named)])


def _sum_lacks(call: Call) -> str | None:
    if call.out and call.out.layout == "far" and call.out.dtype != "float32":
        return "the sum's float32 scratchpad would span as much memory as the destination"
    if len(call.args["scales"]) != len(call.inputs):
        return "the C API takes one count for inputs and scales; only the C++ header compares them"
    return None


def _reduced_axes(call: Call) -> tuple[int, ...]:
    return named_axes(call.args["axis"], call.x.ndim)


def _reduction(call: Call) -> Plan:
    arguments = (_REDUCTIONS[call.op], "x", "out", float(call.args.get("ord", 0)), 0.0)
    kept = reduced_shape(call.x.shape, _reduced_axes(call), keepdims=True)
    return Plan([("reduction", arguments, FORWARD)], {"out": kept})


def _changed_by_cast(x: Tensor, dtype: str) -> bool:
    with np.errstate(all="ignore"):
        before, after = x.values.astype(np.float64), x.values.astype(NUMPY[dtype]).astype(np.float64)
    return not np.array_equal(before, after, equal_nan=True)


def _nan_lacks(call: Call) -> str | None:
    """For the ops that drop NaN. The others carry it, and are held to that."""
    has_nan = np.isnan(call.x.values).any()
    return "Input validation notes: the result for a NaN is the caller's concern" if has_nan else None


def _reduction_lacks(call: Call) -> str | None:
    assert call.result
    x = call.x
    if x.dtype != call.result.dtype and _changed_by_cast(x, call.result.dtype):
        return "Data Types: the result is converted to the destination's type, and never the input"
    if call.op == "prod" and x.dtype in ("int8", "uint8"):
        bits = np.log2(np.abs(x.values.astype(np.float64)).clip(1)).sum(_reduced_axes(call))
        if (bits >= 31).any():
            return "Input validation notes: 8-bit inputs may overflow the int32 accumulator"
    if not 1 <= call.args.get("ord", 1) < math.inf:
        return "Reduction: p must be finite and at least 1"
    return _nan_lacks(call) if call.op in ("amax", "amin") else None


def _softmax(call: Call) -> Plan:
    kind, axis = _SOFTMAXES[call.op], from_front(call.args["axis"], call.x.ndim)
    steps: list[Step] = [("softmax_forward", (propagation(call), kind, "x", "out", axis), FORWARD)]
    if call.grad:
        arguments = (kind, "grad.x", "grad", "out", axis, HINT)
        steps.append(("softmax_backward", arguments, {"DST": "out", **BACKWARD}))
    return Plan(steps)


def _matmul(call: Call) -> Plan:
    x, y = call.shapes.values()
    dims = of_one_rank({"x": x, "y": y if len(y) > 1 else (*y, 1)})
    x, y = dims.values()
    dims["out"] = (*broadcast(x[:-2], y[:-2]), x[-2], y[-1])
    return Plan([("matmul", ("x", "y", None, "out"), _PRODUCT)], dims)


def _matmul_lacks(call: Call) -> str | None:
    if any(tensor.layout == "any" for tensor in call.inputs.values()):
        return "MatMul may choose the layout of an operand, which the caller then reorders"
    return None


def _scaled_matmul(call: Call) -> Plan:
    bias = {"BIAS": "bias"} if "bias" in call.inputs else {}
    named = {**_PRODUCT, **bias, "ATTR_SCALES+SRC": "x_scale", "ATTR_SCALES+WEIGHTS": "y_scale"}
    columns = call.inputs["y_scale"].size
    dims = {"x_scale": (1,), "y_scale": (columns,)} | {
        name: (1, *call.shapes[name]) for name in bias.values()
    }
    masks = {"y_scale": 2} if columns > 1 else {}
    return Plan([("matmul", ("x", "y", bias.get("BIAS"), "out"), named)], dims, options={"masks": masks})


def _scaled_lacks(call: Call) -> str | None:
    x_scale, y_scale = call.inputs["x_scale"], call.inputs["y_scale"]
    if x_scale.size != 1 or y_scale.shape not in ((1, 1), (1, call.shapes["y"][1])):
        return "MatMul: the source has one scale, and the weights one or one for each column"
    return None if is_dense(y_scale) else "scales have no descriptor: they are dense"


ENTRIES = {
    # Sum: the scales are floats, so each term is one.
    "scaled_sum": Entry(_sum, _sum_lacks, INTEGERS, True, dialect={"int_accumulator": "float32"}),
    # A reduction is said by its destination's dimensions, so there is no axis to get wrong.
    **{
        op: Entry(_reduction, _reduction_lacks, () if op == "vector_norm" else INTEGERS, errors=False)
        for op in _REDUCTIONS
    },
    **dict.fromkeys(_SOFTMAXES, Entry(_softmax, _nan_lacks, in_place=True, grad=True)),
    "matmul": Entry(_matmul, _matmul_lacks, INTEGERS),
}
SCALED = {"scaled_matmul": Entry(_scaled_matmul, _scaled_lacks, dtypes=("int8",), errors=False)}
