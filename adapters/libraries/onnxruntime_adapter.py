"""ONNX Runtime's CPU provider, on the ops that are one ONNX operator."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from opconform.adapters.contract import Answer, Declaration, Refusal
from opconform.adapters.libraries import onnxruntime_driver
from opconform.adapters.libraries.drivers import DriverAdapter, axis_list
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES, FLOATS, HALVES
from opconform.reference.model.layouts import ROW_MAJOR

# Attributes, and the value of the input that holds the axes.
Settings = tuple[dict[str, Any], Any]


def _reduce(call: Call) -> Settings:
    return {"keepdims": int(call.args["keepdims"])}, axis_list(call.args["axis"])


def _locate(call: Call) -> Settings:
    return {"keepdims": int(call.args["keepdims"]), "axis": call.args["axis"] or 0}, None


def _scan(call: Call) -> Settings:
    return {}, call.args["axis"]


def _along(call: Call) -> Settings:
    return {"axis": call.args["axis"]}, None


def _normalise(call: Call) -> Settings:
    return {"epsilon": float(call.args["eps"])}, None


@dataclass(frozen=True)
class Operator:
    op: str
    name: str
    settings: Callable[[Call], Settings]
    limits: Mapping[str, Any] = field(default_factory=dict)  # of its scope
    takes: tuple[str, ...] = DTYPES
    opset: int = 21


_NO_DTYPE: dict[str, Any] = {"defaults": ("dtype",)}
_WRAPS: dict[str, Any] = {"dialect": {"int_overflow": "wrap"}}  # only the reductions saturate
OPERATORS = (
    Operator("sum", "ReduceSum", _reduce, _NO_DTYPE),
    Operator("mean", "ReduceMean", _reduce, _NO_DTYPE),
    Operator("prod", "ReduceProd", _reduce, _NO_DTYPE),
    Operator("amax", "ReduceMax", _reduce),
    Operator("amin", "ReduceMin", _reduce),
    Operator("any", "ReduceMax", _reduce, takes=("bool",)),
    Operator("all", "ReduceMin", _reduce, takes=("bool",)),
    Operator("logsumexp", "ReduceLogSumExp", _reduce, takes=FLOATS),
    Operator("vector_norm", "ReduceL2", _reduce, {"fixed": {"ord": 2}}, FLOATS),
    Operator("vector_norm", "ReduceL1", _reduce, {"fixed": {"ord": 1}}, FLOATS),
    Operator("argmax", "ArgMax", _locate),
    Operator("argmin", "ArgMin", _locate),
    Operator("cumsum", "CumSum", _scan, _NO_DTYPE | _WRAPS),
    Operator("cumprod", "CumProd", _scan, _NO_DTYPE | _WRAPS, opset=26),
    Operator("softmax", "Softmax", _along),
    Operator("log_softmax", "LogSoftmax", _along),
    Operator("layer_norm", "LayerNormalization", _normalise, {"needs": ("weight",)}),
    Operator(
        "rms_norm", "RMSNormalization", _normalise, {"needs": ("weight",), "without": ("bias",)}, opset=23
    ),
    Operator("matmul", "MatMul", lambda call: ({}, None), _WRAPS),
    Operator(
        "index_add",
        "ScatterND",
        lambda call: ({"reduction": "add"}, None),
        {"fixed": {"axis": 0, "alpha": 1}} | _WRAPS,
    ),
)

DIALECT = {
    "wrong_destination": ("error", "I/O binding: a bound output must have the computed shape"),
    "repeated_axis": ("accept", "ONNX's Reduce operators ask only that each axis lies in [-r, r-1]"),
    "scalar_axis": ("error", "ONNX's operators accept axes in [-r, r-1], which is empty for r = 0"),
    "signed_sum": ("same", "ONNX's ReduceSum, ReduceProd and CumSum have one type T for input and output"),
    "unsigned_sum": ("same", "ONNX's CumProd has one type T for input and output"),
    "int_overflow": ("saturate", "microsoft/onnxruntime pull request 28743: the CPU's reductions saturate"),
    "int_mean": ("truncate", "ONNX's ReduceMean takes integers, and has one type T for input and output"),
    "any_empty_axis": ("all", "ONNX's Reduce operators: noop_with_empty_axes is false by default"),
    "empty_max": ("identity", "ONNX's ReduceMax: an empty set gives minus infinity, or the type's minimum"),
    "eps_precision": ("float32", "ONNX's LayerNormalization: epsilon is a FLOAT attribute"),
    "negative_index": ("wrap", "ONNX's ScatterND: a negative index counts from the end"),
}

_SPELLING = {"tensor(float)": "float32", "tensor(double)": "float64"}


def _registered(operator: Operator, kernels: list[Any]) -> list[str]:
    """The dtypes with a CPU kernel. The runtime runs float16 on a float32 kernel, between casts."""
    found = {
        _SPELLING.get(element, element.removeprefix("tensor(")[:-1])
        for kernel in kernels
        if kernel.op_name == operator.name
        and kernel.version_range[0] <= operator.opset <= kernel.version_range[1]
        for element in kernel.type_constraints["T"]
    }
    return [
        dtype for dtype in operator.takes if dtype in found or (dtype == "float16" and "float32" in found)
    ]


def _broadcast_to_x(call: Call) -> bool:
    """Whether each input broadcasts to the first, and one of them is not just a row."""
    shape, others = call.x.shape, [tensor.shape for tensor in list(call.inputs.values())[1:]]
    return any(other != shape[-1:] for other in others) and all(
        len(other) <= len(shape) and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False))
        for other in others
    )


class OnnxRuntimeAdapter(DriverAdapter):
    driver = onnxruntime_driver

    def __init__(self, device: str) -> None:
        super().__init__(device)
        kernels = [one for one in get_all_opkernel_def() if one.provider == "CPUExecutionProvider"]
        scopes = [
            Scope(operator.op, dtypes, layouts=ROW_MAJOR, out=True, **operator.limits)
            for operator in OPERATORS
            if (dtypes := _registered(operator, kernels))
        ]
        self._operators = {(one.op, one.limits.get("fixed", {}).get("ord")): one for one in OPERATORS}
        dialect = dict(DIALECT)
        if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 27):  # the release of that change
            del dialect["int_overflow"]
        self.declaration = Declaration("onnxruntime", onnxruntime.__version__, scopes, dialect=dialect)

    def lacks(self, call: Call) -> str | None:
        locates = call.op in ("argmax", "argmin")
        if locates and call.args["axis"] is None and call.x.ndim != 1:
            return "ArgMax and ArgMin need an axis"
        if call.op == "layer_norm" and any(tensor.dtype != call.x.dtype for tensor in call.inputs.values()):
            return "LayerNormalization has one type T for its input, scale and bias"
        if call.op == "rms_norm" and call.inputs["weight"].dtype != call.x.dtype:
            return "RMSNormalization gives the dtype of its scale, not of its input"
        if call.op in ("layer_norm", "rms_norm") and not call.result and _broadcast_to_x(call):
            return "ONNX broadcasts a scale and a bias to the input's shape"
        if call.op == "index_add" and call.inputs["index"].dtype != "int64":
            return "ScatterND takes int64 indices"
        if call.op == "index_add" and call.x.dtype in HALVES:
            return "the CPU kernel of ScatterND does not add in float16 or bfloat16"
        if call.op in ("layer_norm", "rms_norm") and call.result and not call.x.shape[-1]:
            return "the normalisations check that a row has at least one element"
        if call.op == "mean" and call.result and not call.x.size and math.prod(call.result.shape):
            return "ONNX leaves the mean of no elements undefined"
        if call.out and call.out.input:
            return "an ONNX value is assigned once, and I/O binding does not offer to reuse an input's memory"
        if call.out and call.out.dynamic:
            return "a bound output has a fixed shape"
        if call.out and not locates and call.out.dtype != call.x.dtype:
            return "ONNX's operators give the dtype of their input"
        return None

    def request(self, call: Call) -> dict[str, Any]:
        operator = self._operators[call.op, call.args.get("ord")]
        attributes, axes = operator.settings(call)
        result = "int64" if operator.settings is _locate else call.x.dtype
        return {
            "operator": operator.name,
            "opset": operator.opset,
            "attributes": attributes,
            "result": result,
            "axes": axes,
        }

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        arrays, request = {name: placed.stored for name, placed in memory.items()}, self.request(call)
        try:
            return Answer(onnxruntime_driver.execute(arrays, **request))
        except onnxruntime_driver.RunError as error:
            raise Refusal(str(error)) from error
