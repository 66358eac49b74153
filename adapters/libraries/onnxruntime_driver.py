"""Run a model of one ONNX operator on ONNX Runtime's CPU provider.

The model declares ranks but no dimensions, so one session serves many shapes.
"""

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

Array = np.ndarray[Any, Any]


class RunError(Exception):
    """ONNX Runtime would not load or run the model."""


@functools.lru_cache(maxsize=256)
def _session(
    operator: str,
    opset: int,
    attributes: tuple[tuple[str, Any], ...],
    inputs: tuple[tuple[str, int, int], ...],
    axes: int | tuple[int, ...] | None,
    result: int,
) -> Any:
    constants = [] if axes is None else [numpy_helper.from_array(np.array(axes, np.int64), "axes")]
    names = [name for name, _, _ in inputs] + [constant.name for constant in constants]
    graph = helper.make_graph(
        [helper.make_node(operator, names, ["out"], **dict(attributes))],
        operator,
        [helper.make_tensor_value_info(name, element, [None] * rank) for name, element, rank in inputs],
        [helper.make_tensor_value_info("out", result, None)],
        constants,
    )
    # The IR version is given, since an older onnx cannot look it up for an opset that came after it.
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # reductions choose their method by the number of threads
    options.log_severity_level = 4  # errors arrive as exceptions
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        raise RunError(str(error)) from error


@functools.cache
def _element(dtype: Any) -> int:
    if np.dtype(dtype).name == "bfloat16":  # which older releases of onnx do not map
        return int(TensorProto.BFLOAT16)
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def execute(
    arrays: Mapping[str, Array],
    operator: str,
    opset: int,
    attributes: Mapping[str, Any],
    result: str,
    axes: int | tuple[int, ...] | None = None,
) -> dict[str, Array]:
    """Apply `operator` to the contiguous `arrays`, then `axes` if given. `result` is the output's dtype."""
    inputs = {name: array for name, array in arrays.items() if name != "out"}
    if operator == "ScatterND":
        inputs["index"] = inputs["index"][..., None]
    types = tuple([(name, _element(array.dtype), array.ndim) for name, array in inputs.items()])
    session = _session(operator, opset, tuple(attributes.items()), types, axes, _element(result))
    # Binding by address works on the caller's memory, and carries bfloat16, which `run` cannot.
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_input(name, "cpu", 0, _element(array.dtype), array.shape, array.ctypes.data)
    if (out := arrays.get("out")) is None:
        binding.bind_output("out")
    else:
        binding.bind_output("out", "cpu", 0, _element(out.dtype), out.shape, out.ctypes.data)
    try:
        session.run_with_iobinding(binding)
    except Exception as error:
        raise RunError(str(error)) from error
    if out is None:
        (value,) = binding.get_outputs()
        out = np.empty(value.shape(), result)
        if out.size:
            ctypes.memmove(out.ctypes.data, value.data_ptr(), out.nbytes)
    return {"values": out}
