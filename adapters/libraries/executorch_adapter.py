"""ExecuTorch: the kernels that its Python runtime is built with, and those of its two extensions."""

import contextlib
import math
import os
import tempfile
from importlib.metadata import version
from typing import Any

from opconform.adapters.contract import Answer, Declaration, Refusal
from opconform.adapters.expressions import differentiated
from opconform.adapters.libraries import executorch_driver
from opconform.adapters.libraries.drivers import DriverAdapter, axis_list
from opconform.adapters.libraries.executorch_ops import attention, casts, layers, pointwise, rows, windows
from opconform.adapters.libraries.executorch_ops.programs import DTYPES, Program
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import Call, TensorType
from opconform.reference.model.axes import reduced_shape
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.layouts import ROW_MAJOR, STRIDED
from opconform.reference.model.placement import extent
from opconform.reference.model.signature import T

ENTRIES = rows.ENTRIES | pointwise.ENTRIES | casts.ENTRIES | windows.ENTRIES | layers.ENTRIES
# The ops whose kernels are in a library of their own, by its namespace.
_EXTENDED = {"llama": attention.ENTRIES, "quantized_decomposed": casts.QUANTIZING}

_LAYOUTS = [layout for layout in STRIDED if layout != "far"]
_DENSE = (*ROW_MAJOR, "nhwc")
_MOST_ELEMENTS = 2**31 - 1  # along one axis, since sizes are int32
_SPARE_ELEMENTS = 1 << 12
_DYNAMISM = {"bounded": "DYNAMIC_BOUND", "unbounded": "DYNAMIC_UNBOUND"}

DIALECT = {
    "wrong_destination": (
        "error",
        "runtime/core/portable_type/tensor_impl.h: a static tensor is not resized",
    ),
    "single_value_batch": (
        "accept",
        "torch.nn.functional.batch_norm makes that check itself, before it calls the ATen operator",
    ),
}


class ExecuTorchAdapter(DriverAdapter):
    driver = executorch_driver

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._entries = dict(ENTRIES)
        for namespace, entries in _EXTENDED.items():
            self._entries |= entries if executorch_driver.load_extension(namespace) else {}
        usual: dict[str, Any] = {"dtypes": DTYPES, "layouts": _LAYOUTS, "out": True}
        scopes = [Scope(op, **usual | entry.scope) for op, entry in self._entries.items()]
        self._dtypes = {scope.op: {*DTYPES, *(scope.dtypes or ())} for scope in scopes}
        self.declaration = Declaration("executorch", version("executorch"), scopes, dialect=DIALECT)

    def lacks(self, call: Call) -> str | None:
        entry = self._entries[call.op]
        taken = {*self._dtypes[call.op], *entry.scope.get("choices", {}).get("dtype", ())}
        tensors = [one for one in call.inputs.values() if not one.is_scalar]
        for dtype in (call.args.get("dtype"), *[part.dtype for part in (*tensors, call.out) if part]):
            if dtype and dtype not in taken:
                return f"does not take {dtype}"
        for one in call.tensors.values():
            if one.dtype not in DTYPES and not one.is_scalar and (one.strides or one.layout not in _DENSE):
                return f"as_strided_copy does not take {one.dtype}"
            if one.strides and extent(one.shape, one.strides) > _MOST_ELEMENTS:
                return "the memory behind a view would be a tensor whose size is beyond int32"
        if reason := entry.lacks(call) or _destination_lacks(call):
            return reason
        program = self._program(call)
        if "out" in program.views and call.out and (call.out.dynamic or not call.result):
            return "the kernel sees its result in another shape, which export works out"
        if call.out and "out" in program.views and _is_channels_last(call.out.shape or (), call.out.layout):
            return "the kernel sees its result in another shape, which must then be contiguous"
        last = _channels_last(call, program)
        compared = [*[name for name in call.tensors if name not in call.scalars], "out"]
        if entry.orders == "first":
            compared = [compared[0], "out"]
        if entry.orders == "default" and last:
            return "tensor_is_default_dim_order: the kernel takes no channels-last tensor"
        if entry.orders != "unchecked" and len({name in last for name in compared}) > 1:
            return "tensors_have_same_dim_order: its tensors are all channels-last, or none is"
        return None

    def _program(self, call: Call) -> Program:
        return self._entries[call.op].program(call, _destination(call).shape)

    def request(self, call: Call) -> dict[str, Any]:
        program, out = self._program(call), _destination(call)
        made = dict(program.made) if call.out else {"out": (out.dtype, out.shape), **program.made}
        later = [name for name in call.declaration.outputs[1:] if name in made]
        dynamism = call.out.dynamic if call.out else None if call.result else "bounded"
        outs = next(outs for _, _, outs in program.steps if "out" in outs)
        request = {
            "steps": program.steps,
            "made": made,
            "results": ["out", *later, *[f"grad.{name}" for name in differentiated(call)]],
            "channels_last": _channels_last(call, program),
            "views": program.views,
            "dynamic": dict.fromkeys(outs, _DYNAMISM[dynamism]) if dynamism else {},
        }
        return {name: value for name, value in request.items() if value or name == "made"}

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        arrays, request = {name: placed.stored for name, placed in memory.items()}, self.request(call)
        try:
            return Answer(executorch_driver.execute(arrays, **request))
        except executorch_driver.KernelError as error:
            reason = f"{error}: {_reason(arrays, request)}"
        raise Refusal(reason)


def _destination_lacks(call: Call) -> str | None:
    if not (out := call.out):
        return None
    if out.input:
        return "the memory planner never lets an out variant's destination share an input's memory"
    if out.strides or out.layout not in _DENSE:
        return "a destination has a dim order, and no strides of its own"
    if call.result and out.dynamic and len(out.shape or ()) != len(call.result.shape):
        return "ExecuTorch cannot change a tensor's rank"
    if call.result and out.dynamic == "unbounded":
        return "the runtime loads no program with a fully dynamic shape"
    return None


def _is_channels_last(shape: Shape, layout: str) -> bool:
    """One that has the strides of a contiguous tensor is taken as that."""
    return (
        layout == "nhwc" and len(shape) == 4 and shape[1] > 1 and shape[2] * shape[3] > 1 and 0 not in shape
    )


def _channels_last(call: Call, program: Program) -> list[str]:
    """The tensors that the kernels get in that dim order.

    A gradient follows its input, and all else that a program makes follows the first input.
    """
    viewed = {of for of, _ in program.views.values()}
    found = [
        name
        for name, one in call.tensors.items()
        if _is_channels_last(one.shape, one.layout) and not one.strides and name not in viewed
    ]

    def layout(name: str) -> str:
        model = name.removeprefix("grad.") if name.startswith("grad.") else next(iter(call.inputs))
        return "nhwc" if model in found else "contiguous"

    made = {name: (shape, layout(name)) for name, (_, shape) in program.made.items()}
    made["out"] = (_destination(call).shape, call.out.layout if call.out else layout("out"))
    return found + [name for name, one in made.items() if _is_channels_last(*one) and name not in viewed]


def _destination(call: Call) -> TensorType:
    if call.out:
        assert call.out.dtype and call.out.shape is not None
        return TensorType(call.out.dtype, call.out.shape)
    return call.result or _plausible_result(call)


def _plausible_result(call: Call) -> TensorType:
    """A resizable destination for an invalid call, such that it is not why the call is refused."""
    x, signature = call.x, call.declaration.signature
    dtype = {"argmax": "int64", "argmin": "int64", "any": "bool"}.get(call.op, signature.outputs[0].dtype)
    dtype = x.dtype if dtype == T else dtype
    if call.op == "mean" and dtype not in FLOATS:
        dtype = "float32"
    if call.op == "matmul":
        shape = (*x.shape[:-1], call.inputs["y"].shape[-1])
    elif signature.reduces and "keepdims" in call.args:
        named = axis_list(call.args["axis"]) or range(x.ndim)
        shape = reduced_shape(x.shape, tuple(axis % max(x.ndim, 1) for axis in named), call.args["keepdims"])
    elif signature.outputs[0].dims == signature.inputs[0].dims:
        shape = x.shape
    else:
        rank = len(call.args["shape"]) if "shape" in call.args else max(map(len, call.shapes.values()))
        rank = call.inputs["index"].ndim + 1 if call.op == "embedding" else rank
        room = _SPARE_ELEMENTS + sum([math.prod(shape) for shape in call.shapes.values()])
        shape = (room, *[1] * rank)[:rank]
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
