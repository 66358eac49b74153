"""ONNX Runtime's CPU provider, on the ops that are one ONNX operator. `onnxruntime_ops` has the table."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from opconform.adapters.contract import Answer, Declaration, Refusal, Unsupported
from opconform.adapters.libraries import onnxruntime_driver
from opconform.adapters.libraries.drivers import DriverAdapter
from opconform.adapters.libraries.onnxruntime_ops import (
    BASE_OPSET,
    Operator,
    attention,
    casts,
    is_revised,
    layers,
    pointwise,
    rows,
    windows,
)
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.graphs import GraphCall
from opconform.reference.model.layouts import ROW_MAJOR

OPERATORS: Mapping[str, Operator] = {
    op: one
    for family in (rows, pointwise, casts, attention, windows, layers)
    for op, one in family.ENTRIES.items()
}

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
    "promotion": ("none", "ONNX's elementwise operators have one type T for all their operands"),
    "int_to_float": ("none", "ONNX's elementwise operators give the type of their operands"),
    "running_variance": ("biased", "ONNX's BatchNormalization: current_var is the population variance"),
    "single_value_batch": ("accept", "ONNX's BatchNormalization: the population variance divides by N"),
    "float8_overflow": ("saturate", "ONNX's Cast: saturate is 1 by default"),
    "quantize_division": ("divide", "ONNX's QuantizeLinear: y = saturate((x / y_scale) + y_zero_point)"),
    "oversized_window": (
        "accept",
        "ONNX's MaxPool and Conv give the result's size by a formula, with no condition",
    ),
    "nan_order": ("unspecified", "ONNX's TopK says nothing of NaN"),
}


def _registered() -> dict[str, list[str]]:
    """Each op's dtypes with a CPU kernel. The runtime runs float16 on a float32 kernel, between casts."""
    kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            kernels[f"{kernel.domain}.{kernel.op_name}".lstrip(".")].append(kernel)

    def dtypes(operator: Operator) -> list[str]:
        # The kernels of an older runtime also claim the opsets that it does not know.
        if operator.opset > BASE_OPSET and not is_revised(operator.name, operator.opset):
            return []
        found = {
            onnxruntime_driver.dtype_of(element)
            for name in operator.kernels
            for kernel in kernels[name]
            if kernel.version_range[0] <= operator.opset <= kernel.version_range[1]
            for element in next(filter(None, map(kernel.type_constraints.get, ("T", "T1", "V"))))
        }
        return [one for one in operator.takes if one in found or (one == "float16" and "float32" in found)]

    return {op: dtypes(operator) for op, operator in OPERATORS.items()}


def _model_of(call: GraphCall) -> dict[str, Any]:
    """The nodes of all the steps, each of which names its results after itself."""
    nodes: list[onnxruntime_driver.Node] = []
    for step in call.steps:
        first, *others = step.call.declaration.outputs
        names = {first: "values" if step is call.steps[-1] else step.name}
        names |= {other: f"{step.name}.{other}" for other in others}
        nodes += OPERATORS[step.call.op].nodes(step.call, {**step.sources, **names})
    return {
        "nodes": tuple(nodes),
        "opset": max(OPERATORS[step.call.op].opset for step in call.steps),
        "outputs": ("values",),
        "constants": tuple([name for name in call.graph.constants if name not in call.scalars]),
        "sized": not call.graph.dynamic,
    }


class OnnxRuntimeAdapter(DriverAdapter):
    driver = onnxruntime_driver
    takes_graphs = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        scopes = [
            Scope(op, dtypes, layouts=ROW_MAJOR, out=True, **OPERATORS[op].scope, **case)
            for op, dtypes in _registered().items()
            if dtypes
            for case in OPERATORS[op].cases
        ]
        dialect = dict(DIALECT)
        if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 27):  # the release of that change
            del dialect["int_overflow"]
        self.declaration = Declaration("onnxruntime", onnxruntime.__version__, scopes, dialect=dialect)

    def lacks(self, call: Call) -> str | None:
        if call.out and call.out.input:
            return "an ONNX value is assigned once, and I/O binding does not offer to reuse an input's memory"
        if call.out and call.out.dynamic:
            return "a bound output has a fixed shape"
        if call.out and call.out.dtype != OPERATORS[call.op].dtype(call):
            return "a bound output must have the dtype that the operator gives"
        return OPERATORS[call.op].lacks(call)

    def request(self, call: Call) -> dict[str, Any]:
        if isinstance(call, GraphCall):
            return _model_of(call)
        operator, outputs = OPERATORS[call.op], call.declaration.outputs
        nodes = operator.nodes(call, {name: name for name in (*call.inputs, *outputs)})
        given = tuple([name for name in outputs if name in nodes[-1][2]])
        return {"nodes": nodes, "opset": operator.opset, "outputs": given}

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        arrays, request = {name: placed.stored for name, placed in memory.items()}, self.request(call)
        try:
            return Answer(onnxruntime_driver.execute(arrays, **request))
        except onnxruntime_driver.RunError as error:
            if isinstance(call, GraphCall):
                self._check_opset(call, request["opset"])
            raise Refusal(str(error)) from error

    def _check_opset(self, call: GraphCall, opset: int) -> None:
        """A model has one opset. The runtime may lack an operator in the one that another step needs."""
        for step in call.steps:
            request = self.request(step.call)
            if request["opset"] < opset:
                arrays = {name: np.array(one.values, order="C") for name, one in step.call.inputs.items()}
                request["opset"] = opset
                try:
                    onnxruntime_driver.execute(arrays, **request)
                except onnxruntime_driver.RunError as error:
                    if "NOT_IMPLEMENTED" in str(error):
                        reason = (
                            f"step {step.name}: not implemented in opset {opset}, which another step needs"
                        )
                        raise Unsupported(reason) from error
