"""ExecuTorch: the kernels that its Python runtime is built with, one to a program."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from opconform.adapters.contract import Answer, Declaration, Refusal
from opconform.adapters.libraries import executorch_driver
from opconform.adapters.libraries.drivers import DriverAdapter, axis_list
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import Call, TensorType
from opconform.reference.model.axes import reduced_shape
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, SIGNED

Kernel = tuple[str, Sequence[Any]]  # its name, and its arguments as the driver takes them


def _reduction(name: str, *after: str) -> Callable[[Call], Kernel]:
    return lambda call: (name, ["x", axis_list(call.args["axis"]), *[call.args[arg] for arg in after]])


def _extreme(call: Call) -> Kernel:
    return f"{call.op}.out", ["x", axis_list(call.args["axis"]) or (), call.args["keepdims"]]


def _in_order(call: Call) -> Kernel:
    return f"{call.op}.out", ["x", *call.args.values()]


def _prod(call: Call) -> Kernel:
    if (axes := axis_list(call.args["axis"])) is None:
        return "prod.out", ["x", call.args["dtype"]]
    return "prod.int_out", ["x", *axes, call.args["keepdims"], call.args["dtype"]]


def _softmax(call: Call) -> Kernel:
    return f"_{call.op}.out", ["x", call.args["axis"], False]


def _layer_norm(call: Call) -> Kernel:
    affine = [name if name in call.inputs else None for name in ("weight", "bias")]
    return "native_layer_norm.out", ["x", call.x.shape[-1:], *affine, float(call.args["eps"])]


def _index_add(call: Call) -> Kernel:
    """What `torch.export` lowers index_add to."""
    return "index_put.out", ["x", [None] * (call.args["axis"] % call.x.ndim) + ["index"], "source", True]


KERNELS: dict[str, Callable[[Call], Kernel]] = {
    "sum": _reduction("sum.IntList_out", "keepdims", "dtype"),
    "mean": _reduction("mean.out", "keepdims", "dtype"),
    "var": _reduction("var.correction_out", "correction", "keepdims"),
    "any": _reduction("any.dims_out", "keepdims"),
    "prod": _prod,
    "amax": _extreme,
    "amin": _extreme,
    "argmax": _in_order,
    "argmin": _in_order,
    "cumsum": _in_order,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "layer_norm": _layer_norm,
    "matmul": lambda call: ("mm.out" if call.x.ndim == 2 else "bmm.out", ["x", "y"]),
    "index_add": _index_add,
}

# The kernels' widest dtype switch (REALHBBF16) has no unsigned integer above 8 bits.
_DTYPES = (*FLOATS, *SIGNED, "uint8", "bool")
_LAYOUTS = ("contiguous", "offset", "nchw", "nhwc")
# The kernels that do not compare the dim orders of their input and their result.
_ANY_DIM_ORDER = ("var", "prod", "log_softmax", "layer_norm")
_DYNAMISM = {None: "STATIC", "bounded": "DYNAMIC_BOUND", "unbounded": "DYNAMIC_UNBOUND"}
_LIMITS: dict[str, dict[str, Any]] = {
    "matmul": {"ndim": (2, 3)},
    **{op: {"dtypes": [dtype for dtype in _DTYPES if dtype != "bool"]} for op in ("argmax", "argmin")},
    # The optimized kernel, which the runtime has in place of the portable one, has no branch for float64.
    "log_softmax": {"dtypes": [dtype for dtype in _DTYPES if dtype != "float64"]},
    # index_put broadcasts its values and wraps negative indices, so it refuses less than index_add does.
    "index_add": {"ndim": range(1, 17), "fixed": {"alpha": 1}, "errors": False},
}

DIALECT = {
    "wrong_destination": (
        "error",
        "runtime/core/portable_type/tensor_impl.h: a static tensor is not resized",
    ),
}


class ExecuTorchAdapter(DriverAdapter):
    driver = executorch_driver

    def __init__(self, device: str) -> None:
        super().__init__(device)
        usual: dict[str, Any] = {"dtypes": _DTYPES, "layouts": _LAYOUTS, "out": True}
        scopes = [Scope(op, **usual | _LIMITS.get(op, {})) for op in KERNELS]
        self.declaration = Declaration("executorch", version("executorch"), scopes, dialect=DIALECT)

    def lacks(self, call: Call) -> str | None:
        for dtype in (
            call.args.get("dtype"),
            *[part.dtype for part in (*call.inputs.values(), call.out) if part],
        ):
            if dtype and dtype not in _DTYPES:
                return f"does not take {dtype}"
        if call.out and call.out.input:
            return "the memory planner never lets an out variant's destination share an input's memory"
        if call.op == "layer_norm" and any(tensor.dtype != call.x.dtype for tensor in call.inputs.values()):
            return "check_layer_norm_args: weight and bias have the dtype of the input"
        if (
            call.out
            and call.out.dynamic
            and call.result
            and len(call.out.shape or ()) != len(call.result.shape)
        ):
            return "ExecuTorch cannot change a tensor's rank"
        if call.result and call.out and call.out.dynamic == "unbounded":
            return "the runtime loads no program with a fully dynamic shape"
        if call.result and (reason := _other_dim_order(call, call.result)):
            return reason
        if call.op == "prod":
            axes = axis_list(call.args["axis"])
            if call.args["keepdims"] if axes is None else len(axes) != 1:
                return "prod takes one axis, or none without keepdims"
            usual = call.x.dtype if call.x.dtype in FLOATS else "int64"
            if axes is None and call.out and not call.args["dtype"] and call.out.dtype != usual:
                return "check_prod_out_args: the destination does not choose the result's dtype"
        if call.op == "matmul":
            x, y = call.x, call.inputs["y"]
            if x.ndim != y.ndim or (call.result and x.shape[:-2] != y.shape[:-2]):
                return "mm and bmm do not broadcast"
        return None

    def request(self, call: Call) -> dict[str, Any]:
        kernel, arguments = KERNELS[call.op](call)
        out = call.out or call.result or _plausible_result(call)
        assert out.shape is not None
        channels_last = call.x.layout == "nhwc" and len(out.shape) == 4
        outs = {"out": (out.dtype, out.shape, channels_last)}
        if call.op == "layer_norm":
            outs["mean"] = outs["rstd"] = (call.x.dtype, (*call.x.shape[:-1], 1), channels_last)
        dynamic = call.out.dynamic if call.out else None if call.result else "bounded"
        return {"kernel": kernel, "arguments": arguments, "outs": outs, "dynamism": _DYNAMISM[dynamic]}

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        arrays, request = {name: placed.stored for name, placed in memory.items()}, self.request(call)
        try:
            return Answer(executorch_driver.execute(arrays, **request))
        except executorch_driver.KernelError as error:
            reason = f"{error}: {_reason(arrays, request)}"
        raise Refusal(reason)


def _other_dim_order(call: Call, result: TensorType) -> str | None:
    """A channels-last tensor that has the strides of a contiguous one is taken as that."""

    def channels_last(shape: Shape, layout: str) -> bool:
        return layout == "nhwc" and shape[1] > 1 and shape[2] * shape[3] > 1 and 0 not in shape

    given = channels_last(call.x.shape, call.x.layout)
    out_layout = call.out.layout if call.out else call.x.layout
    made = len(result.shape) == 4 and channels_last(result.shape, out_layout)
    if given != made and call.op not in _ANY_DIM_ORDER:
        return "tensors_have_same_dim_order: the input and the result are both channels-last, or neither"
    if given and call.op in ("sum", "mean", "index_add"):
        return "tensor_is_default_dim_order: the kernel takes no channels-last input"
    return None


def _plausible_result(call: Call) -> TensorType:
    """A destination for an invalid call, such that the destination is not why the call is refused."""
    x = call.x
    dtype = {"argmax": "int64", "argmin": "int64", "any": "bool"}.get(call.op, x.dtype)
    if call.op == "mean" and dtype not in FLOATS:
        dtype = "float32"
    shape = x.shape
    if call.op == "matmul":
        shape = (*shape[:-1], call.inputs["y"].shape[-1])
    elif call.declaration.signature.reduces:
        named = axis_list(call.args["axis"]) or range(x.ndim)
        shape = reduced_shape(shape, tuple(axis % max(x.ndim, 1) for axis in named), call.args["keepdims"])
    return TensorType(call.args.get("dtype") or dtype, shape)


def _reason(arrays: dict[str, Any], request: dict[str, Any]) -> str:
    """What ExecuTorch logs when it refuses a call, which is made again with file descriptor 2 in a file.

    The first attempt leaves the descriptor alone, so that the last words of an abort reach the harness.
    """
    with tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with contextlib.suppress(executorch_driver.KernelError):
                executorch_driver.execute(arrays, **request)
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()
    return "\n".join(line.rstrip(": ") for line in lines if not line.startswith("[method.cpp"))
