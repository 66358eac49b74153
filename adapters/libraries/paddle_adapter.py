"""PaddlePaddle: its Python API in dynamic mode, the same in a static graph, and its PHI kernels."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import paddle

from opconform.adapters.contract import Answer, CannotRun, Declaration, Unavailable, refusals
from opconform.adapters.expressions import ExpressionAdapter, Line, differentiated
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOATS, SIGNED
from opconform.reference.model.layouts import STRIDED


def _median(call: Call) -> str:
    """With an axis, the indices come too."""
    return f"paddle.{call.op}(x, axis, keepdims, mode='min')" + ("" if call.args["axis"] is None else "[0]")


LINES: dict[str, Line] = {
    "sum": "paddle.sum(x, axis=axis, dtype=dtype, keepdim=keepdims, out=out)",
    "nansum": "paddle.nansum(x, axis=axis, dtype=dtype, keepdim=keepdims)",
    "mean": "paddle.mean(x, axis=axis, keepdim=keepdims, dtype=dtype, out=out)",
    "nanmean": "paddle.nanmean(x, axis=axis, keepdim=keepdims)",
    "prod": "paddle.prod(x, axis=axis, keepdim=keepdims, dtype=dtype, out=out)",
    "amax": "paddle.amax(x, axis=axis, keepdim=keepdims, out=out)",
    "amin": "paddle.amin(x, axis=axis, keepdim=keepdims, out=out)",
    "any": "paddle.any(x, axis=axis, keepdim=keepdims, out=out)",
    "all": "paddle.all(x, axis=axis, keepdim=keepdims, out=out)",
    "count_nonzero": "paddle.count_nonzero(x, axis=axis, keepdim=keepdims)",
    "logsumexp": "paddle.logsumexp(x, axis=axis, keepdim=keepdims, out=out)",
    "var": "paddle.var(x, axis=axis, keepdim=keepdims, correction=correction, out=out)",
    "std": "paddle.std(x, axis=axis, unbiased=correction == 1, keepdim=keepdims)",
    "vector_norm": "paddle.linalg.vector_norm(x, p=ord, axis=axis, keepdim=keepdims, out=out)",
    "argmax": "paddle.argmax(x, axis=axis, keepdim=keepdims)",
    "argmin": "paddle.argmin(x, axis=axis, keepdim=keepdims)",
    "median": _median,
    "nanmedian": _median,
    "cumsum": "paddle.cumsum(x, axis=axis, dtype=dtype, out=out)",
    "cumprod": "paddle.cumprod(x, dim=axis, dtype=dtype, out=out)",
    "logcumsumexp": "paddle.logcumsumexp(x, axis=axis)",
    "cummax": "paddle.cummax(x, axis=axis)",
    "cummin": "paddle.cummin(x, axis=axis)",
    "softmax": "paddle.nn.functional.softmax(x, axis=axis, out=out)",
    "log_softmax": "paddle.nn.functional.log_softmax(x, axis=axis)",
    "layer_norm": "paddle.nn.functional.layer_norm(x, list(x.shape[-1:]), weight, bias, eps)",
    # paddle.nn.functional.rms_norm has only a CUDA kernel.
    "rms_norm": "paddle.incubate.nn.functional.fused_rms_norm(x, weight, bias, eps, x.ndim - 1)[0]",
    "matmul": "paddle.matmul(x, y, out=out)",
    "index_add": "paddle.index_add(x, index, axis, source, alpha=alpha, out=out)",
    "coalesce": "merged = x.coalesce(); merged.values(), merged.indices(), merged.is_coalesced()",
    "is_coalesced": "x.is_coalesced()",
    "to_dense": "x.to_dense()",
}

# On the CPU the Python functions of these names are composed of other kernels, and never call their own.
PHI_LINES: dict[str, Line] = {
    "nansum": "paddle._C_ops.nansum(x, axis, dtype, keepdims)",
    "var": "paddle._C_ops.var(x, [] if axis is None else axis, keepdims, None, float(correction))",
    "std": "paddle._C_ops.std(x, [] if axis is None else axis, keepdims, None, float(correction))",
}

# The kernel whose registration says which dtypes an op takes, where it is not the op's namesake.
_KERNELS = {
    "count_nonzero": "cast",
    "vector_norm": "p_norm",
    "rms_norm": "fused_rms_norm_quant",
    "coalesce": "coalesce_coo",
    "is_coalesced": "sparse_coo_tensor",
    "to_dense": "sparse_coo_tensor",
}
# paddle.to_tensor reads uint16 as bfloat16, and refuses the wider unsigned integers.
_DTYPES = (*FLOATS, *SIGNED, "uint8", "bool")
# logsumexp's docstring, and the check in layer_norm that begin_norm_axis is positive.
_RANKS = {"logsumexp": range(5), "layer_norm": range(2, 10)}
SPARSE = ("coalesce", "is_coalesced", "to_dense")
_NO_GRADIENT = ("any", "all", "count_nonzero", "argmax", "argmin", "rms_norm", "coalesce", "is_coalesced")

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
    "sparse_index_dtype": ("same", "paddle.sparse.sparse_coo_tensor keeps int32 indices"),
}
# paddle.sum widens int32, and paddle.cumsum every integer.
_WIDENS = {"signed_sum": "int64", "unsigned_sum": "int64"}

_TO_NUMPY = """
def to_numpy(tensor):
    array = np.asarray(tensor.numpy() if isinstance(tensor, paddle.Tensor) else tensor)
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array
"""

_ON_CPU = """
import paddle

paddle.set_device("cpu")

def to_library(array):  # the same memory, with the same strides
    if not array.size:  # under any strides but Paddle's own, an empty tensor cannot be resized
        return paddle.to_tensor(array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array)
    if array.dtype == ml_dtypes.bfloat16:
        return paddle.from_dlpack(array.view(np.int16)).view(paddle.bfloat16)
    return paddle.from_dlpack(array)
"""

_ON_GPU = """
import paddle

paddle.set_device("gpu")

def to_library(array):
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


def _result_dtype(call: Call) -> str:
    dtype = call.x.dtype
    if call.op in ("any", "all"):
        return "bool"
    widens = dtype in ("bool", "int32") if call.op == "sum" else call.op == "cumsum" and "int" in dtype
    return call.args.get("dtype") or ("int64" if widens else dtype)


def _further_kernels(call: Call) -> list[tuple[str, str]]:
    """The kernels that a call needs besides its op's own for the input's dtype, each with its dtype."""
    if call.op in ("cumsum", "cumprod", "mean", "prod") and call.args["dtype"]:  # these cast first
        return [(call.op, call.args["dtype"])]
    return [("coo_to_dense_grad", call.x.dtype)] if call.grad and call.x.layout == "coo" else []


def _too_slow(call: Call) -> str | None:
    """The CPU kernels that would take minutes on the longest probes. The limits are a few seconds' work."""
    length = call.declaration.length(call)
    if call.op == "cumprod" and call.grad and call.x.size * length**2 > 2**35:
        return "the CPU kernel takes time cubic in the length of a row"
    if call.op == "log_softmax":
        quadratic = call.x.ndim > 1 and call.args["axis"] not in (-1, call.x.ndim - 1)
    else:
        quadratic = call.op in ("amax", "amin") and call.grad is not None
    if quadratic and call.x.size * length > 2**28:
        return "the CPU kernel takes time quadratic in the length of a row"
    return None


class PaddleAdapter(ExpressionAdapter):
    dtype_source = "paddle.{}"
    lines: Mapping[str, Line] = LINES

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        if self._on_gpu and not (paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count()):
            raise Unavailable("needs a CUDA build of PaddlePaddle and a GPU")
        warnings.simplefilter("ignore")
        self.header = self._header()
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
        return [dtype for dtype in _DTYPES if any(key.endswith(f" {dtype})") for key in keys)]

    def _scopes(self, op: str) -> list[Scope]:
        line = self.lines[op]
        composed = op == "nanmean" or (op == "nansum" and line is LINES[op] and not self._on_gpu)
        dtypes = self._registered("where" if composed else _KERNELS.get(op, op))
        dtypes = [dtype for dtype in dtypes if not composed or dtype in self._registered("isnan")]
        scope = Scope(
            op,
            [dtype for dtype in dtypes if dtype in FLOATS or op != "nanmean"],
            ndim=_RANKS.get(op),
            layouts=("contiguous", "nchw", "coo") if self._on_gpu else (*STRIDED, "coo"),
            defaults=("dtype",) if op == "nanmean" else (),
            needs=("weight",) if op == "rms_norm" else (),
            grad=op not in _NO_GRADIENT,
            out=isinstance(line, str) and "out=out" in line and not self._on_gpu,
        )
        if op == "std" and line is LINES[op]:
            return [replace(scope, fixed={"correction": correction}) for correction in (0, 1)]
        if op in ("sum", "nansum"):
            others = [dtype for dtype in scope.dtypes or () if dtype != "int32"]
            return [replace(scope, dtypes=others), replace(scope, dtypes=["int32"], dialect=_WIDENS)]
        return [replace(scope, dialect=_WIDENS) if op == "cumsum" else scope]

    def lacks(self, call: Call) -> str | None:
        if call.args.get("dtype") not in (None, *_DTYPES):
            return f"does not take {call.args['dtype']}"
        for tensor in call.inputs.values():
            if not tensor.size and tensor.dtype not in _DTYPES:
                return f"paddle.to_tensor, which makes empty tensors, does not take {tensor.dtype}"
        for kernel, dtype in _further_kernels(call):
            if dtype not in self._registered(kernel):
                return f"Paddle's registry has no kernel {kernel} for {dtype}"
        if call.out and call.out.dtype != _result_dtype(call):
            return "out= takes on the result's dtype, and does not set it"
        if call.out and call.out.layout == "far":
            return "Tensor.numpy copies all the memory that a destination spans"
        if call.op == "rms_norm" and not (self._on_gpu or paddle.base.core.supports_avx512f()):
            return "the CPU kernel is written for AVX-512, which this processor lacks"
        if call.grad and call.x.coalesced:
            return "coalesce has no gradient"
        if call.op == "layer_norm" and call.args["eps"] > 1e-3:
            return "layer_norm checks that epsilon is at most 0.001"
        return _too_slow(call) if call.result and not self._on_gpu else None

    def differentiate(self, targets: str, expression: str, call: Call) -> str:
        names = differentiated(call)
        tracked = " = ".join(f"{name}.stop_gradient" for name in names)
        gradients = "".join(f"grad_{name}, " for name in names)
        leaves = "x_values" if call.x.layout == "coo" else ", ".join(names)
        return (
            f"{tracked} = False\n{targets} = {expression}\n"
            f"{gradients}= paddle.grad([values], [{leaves}], [grad])"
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
        if self._on_gpu:  # it worked on copies, in which the harness would not see a changed input
            for name, placed in memory.items():
                placed.stored[...] = self.namespace["to_numpy"](tensors[name])
        return answer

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
    lines = PHI_LINES


_STATIC = """
import paddle

paddle.enable_static()
paddle.set_flags({{"FLAGS_enable_pir_in_executor_trace_run": True}})  # or each graph gets a pool of threads
executor = paddle.static.Executor({place})
graphs = {{}}

def to_library(array):
    return array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array

def build(function, arrays, differentiated):
    graph = paddle.static.Program()
    with paddle.static.program_guard(graph, paddle.static.Program()):
        inputs = {{name: paddle.static.data(name, [None] * a.ndim, a.dtype) for name, a in arrays.items()}}
        upstream = inputs.pop("grad", None)
        for name in differentiated:
            inputs[name].stop_gradient = False
        results = function(**inputs)
        results = list(results) if isinstance(results, tuple | list) else [results]
        if differentiated:
            sources = [inputs[name] for name in differentiated]
            results += paddle.static.gradients(results[0], sources, upstream)
    return graph, results

def run_static(function, differentiated, **arrays):  # a graph is built once, with every dimension unknown
    arguments = tuple(cell.cell_contents for cell in function.__closure__ or ())
    key = (function.__code__, arguments, *[(array.dtype, array.ndim) for array in arrays.values()])
    if key not in graphs:
        graphs[key] = build(function, arrays, differentiated)
    graph, results = graphs[key]
    return executor.run(graph, feed=arrays, fetch_list=results)
"""


class PaddleStaticAdapter(PaddleAdapter):
    lines = {op: line for op, line in LINES.items() if op not in SPARSE}  # noqa: RUF012

    def _header(self) -> str:
        return (
            _STATIC.format(place="paddle.CUDAPlace(0)" if self._on_gpu else "paddle.CPUPlace()") + _TO_NUMPY
        )

    def _scopes(self, op: str) -> list[Scope]:
        """A feed is a dense array, and a graph makes its own results."""
        return [replace(scope, layouts=("contiguous", "nchw"), out=False) for scope in super()._scopes(op)]

    def evaluate(self, targets: str, expression: str, call: Call) -> str:
        names = differentiated(call)
        feeds = ", ".join(f"{name}={name}" for name in (*call.inputs, *["grad"] * bool(names)))
        assigned = ", ".join([targets, *[f"grad_{name}" for name in names]])
        return f"{assigned}, = run_static(lambda {', '.join(call.inputs)}: {expression}, {names}, {feeds})"

    differentiate = evaluate
