"""oneDNN 3.x on the CPU, through its primitives."""

import functools
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np

from opconform.adapters.contract import (
    Answer,
    Declaration,
    NotInstalled,
    Refusal,
    Unavailable,
    Unsupported,
)
from opconform.adapters.expressions import differentiated
from opconform.adapters.libraries import onednn_driver
from opconform.adapters.libraries.drivers import DriverAdapter
from opconform.adapters.libraries.onednn_driver import DATA_TYPES, MOST_DIMENSIONS
from opconform.adapters.libraries.onednn_ops import moves, norms, pointwise, rows, windows
from opconform.adapters.libraries.onednn_ops.plans import FLUSHES, TAGGED, WITH_GAPS, Plan, chooses
from opconform.adapters.memory import Placed, place_destination
from opconform.adapters.scope import Scope
from opconform.reference import Call, Destination, Tensor, TensorType
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, NUMPY, Array
from opconform.reference.model.layouts import BLOCKS
from opconform.reference.model.placement import shares_elements

SETTING = "OPCONFORM_DNNL"

# The library is asked for the dtypes of each of these. The others have the floats that softmax has.
_ASKED = rows.ENTRIES | norms.ROWS
ENTRIES = (
    _ASKED | rows.SCALED | norms.ENTRIES | norms.GROUPS | pointwise.ENTRIES | windows.ENTRIES | moves.ENTRIES
)
_LAYOUTS = ("contiguous", "transposed", "offset", *WITH_GAPS, *TAGGED, "any")

_NAMED = "the caller names the destination's type, and Data Types has no 64-bit integer"
DIALECT = {
    "wrong_destination": (
        "error",
        "Sum, MatMul: the sources determine the shape that a destination must have",
    ),
    "signed_sum": ("same", _NAMED),
    "unsigned_sum": ("same", _NAMED),
    "int_overflow": ("saturate", "Data Types: conversions to integral types saturate"),
    "int_accumulator": (
        "result",
        "Data Types: integers accumulate in s32; the result is converted to f32, then to the destination",
    ),
    "int_mean": ("round", "Data Types: a result is converted from f32, to nearest with ties to even"),
    "mixed_dtypes": ("promote", "MatMul: sources and weights may differ in data type"),
    "destination_dtype": ("cast", "Data Types: a result is converted to the destination's type"),
    "promotion": ("none", "Binary: the caller names the destination's type, whatever the sources' are"),
}


def library_path() -> str:
    if path := os.environ.get(SETTING):
        if not os.path.isfile(path):
            raise Unavailable(f"{SETTING} must be the path of oneDNN's shared library, but is {path!r}")
        return os.path.abspath(path)
    try:
        files = metadata.files("onednn-cpu-gomp") or []
    except metadata.PackageNotFoundError:
        raise NotInstalled(f"onednn-cpu-gomp is not installed, and {SETTING} is not set") from None
    return next(os.path.abspath(file.locate()) for file in files if file.name == "libdnnl.so.3")


def _dims(call: Call, plan: Plan) -> dict[str, Shape]:
    """Each tensor's dimensions, as it is described to oneDNN."""
    dims = {name: tensor.shape for name, tensor in call.tensors.items() if not tensor.is_scalar}
    dims |= {f"grad.{name}": dims[name] for name in differentiated(call)}
    dims["out"] = call.result.shape if call.result else call.x.shape
    dims |= {name: shape for name, shape in plan.dims.items() if name in dims}
    if call.out and call.out.shape is not None and not call.result:
        dims["out"] = call.out.shape
    return dims


class OneDnnAdapter(DriverAdapter):
    driver = onednn_driver

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._path = library_path()
        library = onednn_driver.load(self._path)
        dtypes = {op: self._implemented(op) for op in _ASKED}
        floats = dtypes["softmax"]
        dtypes = {
            op: {*one.scope.get("dtypes", [*floats, *one.ints])} for op, one in ENTRIES.items()
        } | dtypes
        if not library.has("group_normalization_forward_primitive_desc_create"):
            dtypes |= {op: set() for op in norms.GROUPS}
        self._has_unsigned_weights = self._runs("matmul", "uint8", "uint8")
        scopes = [scope for op in ENTRIES for scope in _scopes(op, dtypes[op]) if scope.dtypes]
        self.declaration = Declaration("onednn", library.version, scopes, dialect=DIALECT)

    def _implemented(self, op: str) -> set[str]:
        """The dtypes for which this build has the primitive on this processor."""
        dtypes = (*FLOATS, *ENTRIES[op].ints)
        return {one for one in dtypes if self._runs(op, one, "int8" if one == "uint8" else one)}

    def _runs(self, op: str, dtype: str, of_weights: str) -> bool:
        x, y = (Tensor(np.ones((2, 2), NUMPY[one]), one, (2, 2)) for one in (dtype, of_weights))
        inputs = {"x": x, "y": y} if op == "matmul" else {"x": x}
        args = {"scales": (1,), "axis": 1, "ord": 2, "eps": 1.0}
        request = self.request(Call(op, inputs, args, result=TensorType(dtype, x.shape)))
        request["shapes"] = {}
        try:
            onednn_driver.execute({name: one.values for name, one in inputs.items()}, **request)
        except (NotImplementedError, onednn_driver.StatusError):
            return False
        return True

    def lacks(self, call: Call) -> str | None:
        entry = ENTRIES[call.op]
        tensors = {name: one for name, one in call.tensors.items() if not one.is_scalar}
        for part in (*tensors.values(), call.result, call.out):
            # A comparison stores 0 or 1 in a uint8.
            if part and part.dtype not in (*DATA_TYPES, *["bool"] * (call.op in pointwise.ENTRIES)):
                return f"has no {part.dtype}"
            if part and len(part.shape or ()) > MOST_DIMENSIONS:
                return f"a memory descriptor has at most {MOST_DIMENSIONS} dimensions"
        if call.out and call.out.dynamic:
            return "a memory descriptor's dimensions are fixed"
        if any(shares_elements(one.shape, one.layout, one.strides) for one in tensors.values()):
            return "a memory descriptor's strides must not make elements overlap"
        if call.out and call.out.input and call.out.input not in list(call.inputs)[: entry.in_place]:
            return "only the primitives whose pages say so work in place, on their first source"
        if call.op == "matmul" and call.inputs["y"].dtype == "uint8" and not self._has_unsigned_weights:
            return "MatMul: in this version, integer weights are int8"
        if reason := entry.lacks(call):
            return reason
        dims = _dims(call, entry.plan(call))
        for name, part in (*tensors.items(), ("out", call.out)):
            if part and part.layout in TAGGED and len(dims[name]) != 4:
                return "a primitive's operands have one rank, and a format tag has four dimensions"
        return None

    def request(self, call: Call) -> dict[str, Any]:
        plan, out = ENTRIES[call.op].plan(call), call.out
        dims, staged = _dims(call, plan), plan.options.get("staged", ())
        tensors = {
            name: (one.dtype, dims[name], one.layout) for name, one in call.tensors.items() if name in dims
        }
        dtype = out.dtype if out else call.result.dtype if call.result else call.x.dtype
        chosen = (
            "any" if chooses(call) and "out" not in staged and plan.steps[0][0] != "reorder" else "contiguous"
        )
        tensors["out"] = (dtype or "", dims["out"], out.layout if out else chosen)
        shapes = {"out": call.result.shape if call.result else dims["out"]}
        # A caller who names the layouts keeps the gradient of a blocked tensor in the same blocks.
        of_x = call.x.layout if chosen != "any" and call.x.layout in BLOCKS else chosen
        for name in differentiated(call):
            tensor, gradient = call.inputs[name], f"grad.{name}"
            tensors[gradient] = (tensor.dtype, dims[gradient], of_x if name == "x" else "contiguous")
            shapes[gradient] = tensor.shape
        if plan.statistics is not None:
            tensors["mean"] = tensors["variance"] = ("float32", plan.statistics, "contiguous")
        return {
            "library": self._path,
            "steps": plan.steps,
            "tensors": tensors,
            "shapes": shapes,
            **plan.options,
        }

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        arrays, request = {name: placed.stored for name, placed in memory.items()}, self.request(call)
        reported: dict[str, str] = {}
        try:
            outputs = onednn_driver.execute(
                arrays, **request, allocate=functools.partial(_allocate, memory), layouts=reported
            )
        except NotImplementedError as error:
            raise (Unsupported if call.result else Refusal)(str(error)) from error
        except onednn_driver.StatusError as error:
            raise Refusal(str(error)) from error
        return Answer(outputs, {name: reported[name] for name in (*call.inputs, "out") if name in reported})


def _allocate(memory: dict[str, Placed], name: str, dtype: str, dims: Sequence[int], layout: str) -> Array:
    """Memory for an output that the case does not supply, which the harness then checks as any other."""
    # Softmax can write as much as the upstream holds. That must land in the guard, and not in the heap.
    room = memory["grad"].stored.size if name == "grad.x" else 0
    memory[name] = placed = place_destination(Destination(dtype, tuple(dims), layout), room)
    return placed.stored


def _scopes(op: str, dtypes: Collection[str]) -> list[Scope]:
    usual: dict[str, Any] = {"ndim": range(1, MOST_DIMENSIONS + 1), "layouts": _LAYOUTS, "out": True}
    scope = replace(Scope(op, **usual | ENTRIES[op].scope), dtypes={*dtypes} - {"bfloat16"})
    return [scope, replace(scope, dtypes={*dtypes} & {"bfloat16"}, dialect={**scope.dialect, **FLUSHES})]
