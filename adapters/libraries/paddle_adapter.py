"""PaddlePaddle: its Python API in dynamic mode, the same in a static graph, and its PHI kernels."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import paddle

from opconform.adapters.contract import (
    Answer,
    CannotRun,
    Declaration,
    Refusal,
    Unavailable,
    Unsupported,
    refusals,
)
from opconform.adapters.expressions import ExpressionAdapter, differentiated
from opconform.adapters.libraries.paddle_ops import (
    DTYPES,
    Function,
    attention,
    layers,
    pointwise,
    rows,
    windows,
)
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import OPS, Call
from opconform.reference.graphs import GraphCall
from opconform.reference.model.dtypes import FLOAT8, ON_REQUEST
from opconform.reference.model.layouts import STRIDED

_FAMILIES = (rows, pointwise, attention, windows, layers)
ENTRIES: Mapping[str, Function] = {op: one for family in _FAMILIES for op, one in family.ENTRIES.items()}
# How Paddle says that it has no kernel: in dynamic mode, as it builds a graph, and as it lowers one.
_NO_KERNEL = (
    r"The kernel with key \(\w+, [\w()]+, \w+\) of kernel `(\w+)` is not registered",
    r"Check data type error for op: (\w+),",
    r"The data type of '[\w/]+' in (\w+) must be",
    r"op \[pd_op\.(\w+)\] kernel output args \(0\) defs",
)

DIALECT = {
    "signed_sum": (
        "same",
        "paddle.sum, paddle.prod: the result has the input's dtype, but for sums of int32",
    ),
    "unsigned_sum": ("same", "paddle.sum: the result has the input's dtype, unless that is bool or int32"),
    "int_mean": ("truncate", "paddle.mean takes int32 and int64, and its result has the input's dtype"),
    "mean_cast": ("first", "paddle.mean casts x to dtype before it calls the kernel"),
    "any_empty_axis": ("all", "paddle.any and paddle.all read an empty list as every other reduction does"),
    "destination_dtype": ("cast", "out= takes on the result's dtype"),
    "empty_median": ("nan", "the median and nanmedian kernels fill their result with NaN if x is empty"),
    "any_of_uint8": ("bool", "paddle.any and paddle.all: the result is bool"),
    "short_is_coalesced": ("no", "Tensor.is_coalesced: always False for a newly created tensor"),
    "negative_index": ("wrap", "the index_add kernel checks that -n <= index < n, and says so if it is not"),
    "eps_precision": ("float32", "phi/api/include/api.h declares layer_norm's epsilon as a float"),
    "running_variance": (
        "biased",
        "paddle.nn.BatchNorm2D: moving_variance takes the mini-batch variance, over m",
    ),
    "single_value_batch": ("accept", "paddle.nn.BatchNorm2D: the mini-batch variance divides by m"),
    "masked_row": ("nan", "scaled_dot_product_attention: a plain softmax, with -inf where a mask is false"),
    "empty_mean_loss": ("zero", "cross_entropy divides by 1 where no target counts"),
    "float8_overflow": (
        "saturate",
        "phi/common/float8_e5m2.h: a cast gives the largest finite value from 2^16 up",
    ),
    "sparse_index_dtype": ("same", "paddle.sparse.sparse_coo_tensor keeps int32 indices"),
}

_TO_NUMPY = """
def to_numpy(tensor):
    if isinstance(tensor, paddle.Tensor) and "float8" in str(tensor.dtype):
        return tensor.numpy().view(str(tensor.dtype).removeprefix("paddle."))
    array = np.asarray(tensor.numpy() if isinstance(tensor, paddle.Tensor) else tensor)
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array
"""

_ON_CPU = """
import paddle

paddle.set_device("cpu")

def to_library(array):  # the same memory, with the same strides
    narrow = array.dtype.name.startswith(("bfloat16", "float8"))  # NumPy's DLPack has none of these
    bits = array.view(f"i{array.itemsize}") if narrow else array
    if not array.size:  # under any strides but Paddle's own, an empty tensor cannot be resized
        return paddle.to_tensor(bits).astype(array.dtype.name)
    return paddle.from_dlpack(bits).view(array.dtype.name) if narrow else paddle.from_dlpack(array)
"""

_ON_GPU = """
import paddle

paddle.set_device("gpu")

def to_library(array):
    if array.dtype.name.startswith("float8"):
        return paddle.to_tensor(array.view(np.int8)).view(array.dtype.name)
    return paddle.to_tensor(array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array)
"""

_SPARSE_TENSOR = """
def tracked(tensor, differentiated):
    tensor.stop_gradient = not differentiated
    return tensor

def to_sparse(values, indices, shape, coalesced):
    indices = paddle.to_tensor(indices)
    tensor = paddle.sparse.sparse_coo_tensor(indices, values, shape, stop_gradient=values.stop_gradient)
    return tensor.coalesce() if coalesced else tensor
"""


class PaddleAdapter(ExpressionAdapter):
    dtype_source = "paddle.{}"
    entries = ENTRIES
    dtypes: Collection[str] = DTYPES

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        if self._on_gpu and not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()):
            raise Unavailable("needs a CUDA build of PaddlePaddle and a GPU")
        warnings.simplefilter("ignore")
        paddle.disable_signal_handler()  # it allocates, and so turns a crash inside malloc into a hang
        self.header = self._header()
        self.lines = {op: one.line for op, one in self.entries.items()}
        self._registry = paddle.base.core._get_registered_phi_kernels("function")
        scopes = [scope for op in self.lines for scope in self._scopes(op) if scope.dtypes]
        self.declaration = Declaration(
            "paddlepaddle", paddle.__version__, scopes, "cuda" if self._on_gpu else "cpu", DIALECT
        )

    def _header(self) -> str:
        return (_ON_GPU if self._on_gpu else _ON_CPU) + _SPARSE_TENSOR + _TO_NUMPY

    def _registered(self, kernel: str) -> list[str]:
        """A key reads "(CPU, Undefined(AnyLayout), float32)"."""
        place = "(GPU" if self._on_gpu else "(CPU"
        keys = [key for key in self._registry.get(kernel, ()) if key.startswith(place)]
        return [dtype for dtype in self.dtypes if any(key.endswith(f" {dtype})") for key in keys)]

    def _scopes(self, op: str) -> list[Scope]:
        entry, declared = self.entries[op], OPS[op]
        dtypes = [one for one in entry.takes if one not in ON_REQUEST or one in declared.signature.dtypes]
        for having in (self.dtypes, *map(self._registered, [op] if entry.kernels is None else entry.kernels)):
            dtypes = [one for one in dtypes if one in having]
        usual = {"layouts": (*STRIDED, "coo"), "grad": declared.gradient is not None, **entry.scope}
        if self._on_gpu:
            usual |= {"layouts": ("contiguous", "nchw", "coo"), "out": False}
        return [
            replace(scope, dtypes=[one for one in dtypes if scope.dtypes is None or one in scope.dtypes])
            for scope in (Scope(op, **{**usual, **case}) for case in entry.cases)
        ]

    def lacks(self, call: Call) -> str | None:
        if call.args.get("dtype") not in (None, *self.dtypes):
            return f"does not take {call.args['dtype']}"
        if call.op == "mean" and call.args["dtype"] not in (None, *self._registered("mean")):
            return f"it casts first, and has no kernel for {call.args['dtype']}"
        for tensor in call.inputs.values():
            if not tensor.size and tensor.dtype not in DTYPES:
                return f"paddle.to_tensor, which makes empty tensors, does not take {tensor.dtype}"
        if call.out and call.out.layout == "far":
            return "Tensor.numpy copies all the memory that a destination spans"
        if call.op == "rms_norm" and not (self._on_gpu or paddle.base.core.supports_avx512f()):
            return "the CPU kernel is written for AVX-512, which this processor lacks"
        if reason := self.entries[call.op].lacks(call):
            return reason
        return rows.too_slow(call) if call.result and not self._on_gpu else None

    def _given_gradients(self, call: Call) -> tuple[list[str], str]:
        """The inputs to which Paddle gives a gradient, and source that assigns None for the others."""
        given = None if isinstance(call, GraphCall) else self.entries[call.op].scope.get("gradients")
        names = differentiated(call)
        others = [name for name in names if given is not None and name not in given]
        return [name for name in names if name not in others], "".join(
            f"\ngrad_{name} = None" for name in others
        )

    def differentiate(self, targets: str, expression: str, call: Call) -> str:
        names, others = self._given_gradients(call)
        tracked = " = ".join(f"{name}.stop_gradient" for name in names)
        gradients = "".join(f"grad_{name}, " for name in names)
        leaves = "x_values" if call.x.layout == "coo" else ", ".join(names)
        return (
            f"{tracked} = False\n{targets} = {expression}\n"
            f"{gradients}= paddle.grad([values], [{leaves}], [grad]){others}"
        )

    def loads(self, call: Call) -> dict[str, str]:
        loads = super().loads(call)
        if (x := call.x).layout != "coo":
            return loads
        sparse = f"to_sparse(x_values, arrays['x.indices'], {list(x.shape)}, {x.coalesced})"
        return {"x_values": f"tracked({loads['x']}, {bool(call.grad)})", **loads, "x": sparse}

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        try:
            tensors = {name: self.namespace["to_library"](placed.stored) for name, placed in memory.items()}
            if call.out and call.out.input:
                tensors["out"] = tensors[call.out.input]
            answer = self.run_on(call, {**tensors, **self._sparse(call, tensors)})
        except MemoryError as error:  # which Paddle makes of its ResourceExhausted
            raise CannotRun("the GPU has too little memory for it") if self._on_gpu else error from None
        except Refusal as refusal:  # of a kernel that the op's own calls on, such as that of its gradient
            if call.result and (missing := re.search("|".join(_NO_KERNEL), str(refusal.__cause__))):
                raise Unsupported(f"Paddle has no {''.join(missing.groups(''))} for these dtypes") from None
            raise
        if self._on_gpu:  # it worked on copies, in which the harness would not see a changed input
            for name, placed in memory.items():
                placed.stored[...] = self.namespace["to_numpy"](tensors[name])
        return Answer({name: one for name, one in answer.outputs.items() if one.dtype != object})

    def _sparse(self, call: Call, tensors: Mapping[str, Any]) -> dict[str, Any]:
        if (x := call.x).layout != "coo":
            return {}
        values = self.namespace["tracked"](tensors["x"], bool(call.grad))
        with refusals():
            sparse = self.namespace["to_sparse"](values, x.indices, list(x.shape), x.coalesced)
        return {"x_values": values, "x": sparse}

    def healthy(self) -> bool:
        """After a fault in a kernel, every CUDA call of the process fails, with an OSError."""
        try:
            if self._on_gpu:
                paddle.device.synchronize()
        except (OSError, RuntimeError):
            return False
        return True


class PaddlePhiAdapter(PaddleAdapter):
    entries = rows.PHI_ENTRIES | layers.PHI_ENTRIES


_STATIC = """
import paddle

paddle.enable_static()
paddle.set_flags({{"FLAGS_enable_pir_in_executor_trace_run": True}})  # or each graph gets a pool of threads
paddle.set_flags({{"FLAGS_call_stack_level": 0}})  # or each message holds the stack that built the graph
executor = paddle.static.Executor({place})
graphs = {{}}

def to_library(array):
    return array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array

def build(function, shapes, arrays, differentiated):
    graph = paddle.static.Program()
    with paddle.static.program_guard(graph, paddle.static.Program()):
        inputs = {{name: paddle.static.data(name, shapes[name], a.dtype) for name, a in arrays.items()}}
        upstream = inputs.pop("grad", None)
        for name in differentiated:
            inputs[name].stop_gradient = False
        results = function(**inputs)
        results = list(results) if isinstance(results, tuple | list) else [results]
        if differentiated:
            sources = [inputs[name] for name in differentiated]
            results += paddle.static.gradients(results[0], sources, upstream)
    return graph, results

def run_static(function, differentiated, sized, **arrays):  # unless sized, one graph serves every shape
    shapes = {{name: list(a.shape) if sized else [None] * a.ndim for name, a in arrays.items()}}
    arguments = [cell.cell_contents for cell in function.__closure__ or ()]
    arguments = [getattr(one, "__code__", None) or repr(one) for one in arguments]
    key = (function.__code__, *arguments, repr(shapes), *differentiated, *[a.dtype for a in arrays.values()])
    if key not in graphs:
        if len(graphs) == 256:
            graphs.clear()
        graphs[key] = build(function, shapes, arrays, differentiated)
    graph, results = graphs[key]
    return executor.run(graph, feed=arrays, fetch_list=results)
"""


class PaddleStaticAdapter(PaddleAdapter):
    takes_graphs = True
    entries = {op: one for op, one in ENTRIES.items() if op not in rows.SPARSE}  # noqa: RUF012
    dtypes = tuple([one for one in DTYPES if one not in FLOAT8])  # a feed is a NumPy array

    def _header(self) -> str:
        return (
            _STATIC.format(place="paddle.CUDAPlace(0)" if self._on_gpu else "paddle.CPUPlace()") + _TO_NUMPY
        )

    def _scopes(self, op: str) -> list[Scope]:
        """A feed is a dense array, and a graph makes its own results."""
        return [replace(scope, layouts=("contiguous", "nchw"), out=False) for scope in super()._scopes(op)]

    def _is_sized(self, call: Call) -> bool:
        if isinstance(call, GraphCall):
            return not call.graph.dynamic or any(self._is_sized(step.call) for step in call.steps)
        return self.entries[call.op].reads_shapes

    def evaluate(self, targets: str, expression: str, call: Call) -> str:
        names, others = self._given_gradients(call)
        tensors = [name for name in call.inputs if name not in call.scalars]
        feeds = ", ".join(f"{name}={name}" for name in (*tensors, *["grad"] * bool(names)))
        assigned = ", ".join([targets, *[f"grad_{name}" for name in names]])
        function, sized = f"lambda {', '.join(tensors)}: {expression}", self._is_sized(call)
        return f"{assigned}, = run_static({function}, {names}, {sized}, {feeds}){others}"

    differentiate = evaluate
