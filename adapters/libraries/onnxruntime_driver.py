"""Run a model of ONNX nodes on ONNX Runtime's CPU provider.

All graph optimisations are on, as they are by default. Unless the model is `sized`, it declares ranks
but no dimensions, so one session serves many shapes.
"""

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401  (NumPy then knows bfloat16 and float8 by name)
import numpy as np
import onnxruntime
from onnx import TensorProto, helper

Array = np.ndarray[Any, Any]
# The operator, the names of its inputs and of its outputs, and its attributes. An absent input is "".
# A contrib operator is written "com.microsoft.NAME". A Constant has the attributes `dtype` and `value`.
Node = tuple[str, tuple[str, ...], tuple[str, ...], tuple[tuple[str, Any], ...]]

_ELEMENTS = {
    "float32": "float",
    "float64": "double",
    "float8_e4m3fn": "float8e4m3fn",
    "float8_e5m2": "float8e5m2",
}
_DTYPES = {element: dtype for dtype, element in _ELEMENTS.items()}


class RunError(Exception):
    """ONNX Runtime would not load or run the model."""


@functools.cache
def element_type(dtype: Any) -> int:
    name = np.dtype(dtype).name
    return int(TensorProto.DataType.Value(_ELEMENTS.get(name, name).upper()))


def dtype_of(onnx_type: str) -> str:
    """The dtype of a type such as "tensor(float)", in NumPy's name."""
    element = onnx_type.removeprefix("tensor(")[:-1]
    return _DTYPES.get(element, element)


def _tensor(name: str, array: Array) -> Any:
    return TensorProto(
        name=name, dims=array.shape, data_type=element_type(array.dtype), raw_data=array.tobytes()
    )


def _proto(node: Node) -> Any:
    name, inputs, outputs, pairs = node
    attributes, (domain, _, operator) = dict(pairs), name.rpartition(".")
    if operator == "Constant":
        attributes = {"value": _tensor("", np.array(attributes["value"]).astype(attributes["dtype"]))}
    return helper.make_node(operator, inputs, outputs, domain=domain, **attributes)


@functools.lru_cache(maxsize=256)
def _session(
    nodes: tuple[Node, ...],
    spelling: str,  # of the nodes, since 0.0 and -0.0 are equal as keys
    opset: int,
    inputs: tuple[tuple[str, int, tuple[int | None, ...]], ...],
    outputs: tuple[str, ...],
    initializers: tuple[bytes, ...],
) -> Any:
    graph = helper.make_graph(
        [_proto(node) for node in nodes],
        "call",
        [helper.make_tensor_value_info(name, element, shape) for name, element, shape in inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        list(map(TensorProto.FromString, initializers)),
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    # The IR version is given, since an older onnx cannot look it up for an opset that came after it.
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # reductions choose their method by the number of threads
    options.log_severity_level = 4  # errors arrive as exceptions
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        raise RunError(str(error)) from error


def _copied(value: Any) -> Array:
    array = np.empty(value.shape(), dtype_of(value.data_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def execute(
    arrays: Mapping[str, Array],
    nodes: tuple[Node, ...],
    opset: int,
    outputs: tuple[str, ...],
    constants: tuple[str, ...] = (),
    sized: bool = False,
) -> dict[str, Array]:
    """Run the nodes on those of the contiguous `arrays` that they read. "out" takes the first output."""
    read = {name for node in nodes for name in node[1]}
    inputs = {name: array for name, array in arrays.items() if name in read and name not in constants}
    types = [
        (name, element_type(a.dtype), a.shape if sized else (None,) * a.ndim) for name, a in inputs.items()
    ]
    initializers = [_tensor(name, arrays[name]).SerializeToString() for name in constants if name in read]
    session = _session(nodes, repr(nodes), opset, tuple(types), outputs, tuple(initializers))
    # Binding by address works on the caller's memory, and carries bfloat16, which `run` cannot.
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_input(name, "cpu", 0, element_type(array.dtype), array.shape, array.ctypes.data)
    given = {outputs[0]: arrays["out"]} if "out" in arrays else {}
    for name in outputs:
        if (out := given.get(name)) is None:
            binding.bind_output(name)
        else:
            binding.bind_output(name, "cpu", 0, element_type(out.dtype), out.shape, out.ctypes.data)
    try:
        session.run_with_iobinding(binding)
    except Exception as error:
        raise RunError(str(error)) from error
    made = zip(outputs, binding.get_outputs(), strict=True)
    return {name: given[name] if name in given else _copied(value) for name, value in made}
