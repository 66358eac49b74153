"""oneDNN 3.x on the CPU: the sum, reduction, softmax, layer normalization and matmul primitives."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Sequence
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
from opconform.adapters.libraries import onednn_driver
from opconform.adapters.libraries.drivers import DriverAdapter
from opconform.adapters.memory import Placed, place_destination
from opconform.adapters.scope import Scope
from opconform.reference import Call, Destination, Tensor, TensorType
from opconform.reference.model.axes import named_axes, reduced_shape
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import NUMPY, Array
from opconform.reference.model.layouts import BLOCKS
from opconform.reference.model.placement import shares_elements

SETTING = "OPCONFORM_DNNL"

REDUCTIONS = {
    "sum": "reduction_sum",
    "mean": "reduction_mean",
    "prod": "reduction_mul",
    "amax": "reduction_max",
    "amin": "reduction_min",
    "vector_norm": "reduction_norm_lp_sum",
}

# Each op's method of the driver's `Run`, and that method's arguments.
PRIMITIVES: dict[str, tuple[str, Callable[[Call], dict[str, Any]]]] = {
    "scaled_sum": ("sum", lambda call: {"scales": call.args["scales"], "supplied": not _chooses(call)}),
    **dict.fromkeys(
        REDUCTIONS,
        ("reduction", lambda call: {"algorithm": REDUCTIONS[call.op], "p": call.args.get("ord", 0)}),
    ),
    "softmax": ("softmax", lambda call: {"algorithm": "softmax_accurate", "axis": _axis(call)}),
    "log_softmax": ("softmax", lambda call: {"algorithm": "softmax_log", "axis": _axis(call)}),
    "layer_norm": ("layer_normalization", lambda call: {"eps": call.args["eps"]}),
    "rms_norm": ("layer_normalization", lambda call: {"eps": call.args["eps"], "rms": True}),
    "matmul": ("matmul", lambda call: {}),
}

# The ops whose integer results mean what ours do. An int8 softmax, say, is a quantized one.
_ON_INTEGERS = ("scaled_sum", "sum", "mean", "prod", "amax", "amin", "matmul")
# The API page's input validation notes name NaN among the inputs that the caller must keep out. These ops
# drop it; the others carry it, and are held to that.
_DROPS_NAN = ("amax", "amin", "softmax", "log_softmax")
_MOST_DIMENSIONS = 12
_TAGGED = ("nchw", "nhwc", *BLOCKS)
_WITH_GAPS = ("strided", "sliced", "far", "custom")
_LAYOUTS = ("contiguous", "transposed", "offset", *_WITH_GAPS, *_TAGGED)
# Their pages say that the first source may be the destination. The others' pages do not.
_IN_PLACE = ("sum", "softmax", "layer_normalization")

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


def _axis(call: Call) -> int:
    """The C API counts axes from the front only."""
    axis: int = call.args["axis"]
    return axis + call.x.ndim if -call.x.ndim <= axis < 0 else axis


def _chooses(call: Call) -> bool:
    """Whether oneDNN picks the result's layout. Beside an empty operand or odd strides, that has no name."""
    if call.out:
        return False
    return not any(one.layout in _WITH_GAPS or one.strides or 0 in one.shape for one in call.tensors.values())


def _reduced_axes(call: Call) -> tuple[int, ...]:
    return named_axes(call.args["axis"], call.x.ndim)


def _dims(call: Call) -> dict[str, Shape]:
    """Each tensor's dimensions. A primitive's operands have one rank, so some get dimensions of size 1."""
    dims = {name: tensor.shape for name, tensor in call.inputs.items()}
    dims["out"] = call.x.shape
    if call.op in REDUCTIONS:
        dims["out"] = reduced_shape(call.x.shape, _reduced_axes(call), keepdims=True)
    elif call.op == "matmul":
        x, y = dims["x"], dims["y"] if len(dims["y"]) > 1 else (*dims["y"], 1)
        rank = max(len(x), len(y))
        dims["x"], dims["y"] = x, y = [(1,) * (rank - len(shape)) + shape for shape in (x, y)]
        dims["out"] = (*[b if a == 1 else a for a, b in zip(x[:-2], y[:-2], strict=True)], x[-2], y[-1])
    if call.out and call.out.shape is not None and not call.result:
        dims["out"] = call.out.shape
    return dims


def _overwritable(call: Call) -> list[str]:
    return list(call.inputs)[: PRIMITIVES[call.op][0] in _IN_PLACE]


def _changes_tagged_rank(call: Call) -> bool:
    for name, part in (*call.inputs.items(), ("out", call.out)):
        if part and part.layout in _TAGGED and len(_dims(call)[name]) != 4:
            return True
    return False


class OneDnnAdapter(DriverAdapter):
    driver = onednn_driver

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._path = library_path()
        version = onednn_driver.load(self._path).version
        scopes = [scope for op in PRIMITIVES for scope in self._scopes(op) if scope.dtypes]
        self.declaration = Declaration("onednn", version, scopes, dialect=DIALECT)

    def _scopes(self, op: str) -> list[Scope]:
        primitive, dtypes = PRIMITIVES[op][0], self._implemented(op)
        scope = Scope(
            op,
            dtypes - {"bfloat16"},
            ndim=range(2, 6) if primitive == "layer_normalization" else range(1, _MOST_DIMENSIONS + 1),
            layouts=(*_LAYOUTS, "any"),
            grad=primitive in ("softmax", "layer_normalization"),
            out=True,
            # A reduction is said by its destination's dimensions, so there is no axis to get wrong.
            errors=primitive != "reduction",
            # Sum: the scales are floats, so each term is one.
            dialect={"int_accumulator": "float32"} if op == "scaled_sum" else {},
        )
        # Data Types: the instructions for low precision may flush subnormal numbers.
        flushes = {**scope.dialect, "flush_subnormals": "not_float16"}
        return [scope, replace(scope, dtypes=dtypes & {"bfloat16"}, dialect=flushes)]

    def _implemented(self, op: str) -> set[str]:
        """The dtypes for which this build has the primitive on this processor."""
        found = set()
        for dtype in onednn_driver.DATA_TYPES:
            if "int" in dtype and op not in _ON_INTEGERS:
                continue
            x = Tensor(np.ones((2, 2), NUMPY[dtype]), dtype, (2, 2))
            inputs = dict.fromkeys("xy" if op == "matmul" else "x", x)
            args = {"scales": (1,), "axis": 1, "ord": 2, "eps": 1.0}
            request = self.request(Call(op, inputs, args, result=TensorType(dtype, (-1,))))
            with contextlib.suppress(NotImplementedError, onednn_driver.StatusError):
                onednn_driver.execute(dict.fromkeys(inputs, x.values), **request)
                found.add(dtype)
        return found

    def lacks(self, call: Call) -> str | None:
        for part in (*call.inputs.values(), call.result, call.out):
            if part and part.dtype not in onednn_driver.DATA_TYPES:
                return f"has no {part.dtype}"
            if part and len(part.shape or ()) > _MOST_DIMENSIONS:
                return f"a memory descriptor has at most {_MOST_DIMENSIONS} dimensions"
        if call.out and call.out.dynamic:
            return "a memory descriptor's dimensions are fixed"
        if any(shares_elements(one.shape, one.layout, one.strides) for one in call.tensors.values()):
            return "a memory descriptor's strides must not make elements overlap"
        if call.out and call.out.input and call.out.input not in _overwritable(call):
            return "only the sum, softmax and normalization primitives work in place, on their first source"
        if call.op == "matmul" and any(tensor.layout == "any" for tensor in call.inputs.values()):
            return "MatMul may choose the layout of an operand, which the caller then reorders"
        if call.op == "scaled_sum" and call.out and call.out.layout == "far" and call.out.dtype != "float32":
            return "the sum's float32 scratchpad would span as much memory as the destination"
        if call.op == "scaled_sum" and len(call.args["scales"]) != len(call.inputs):
            return "the C API takes one count for inputs and scales; only the C++ header compares them"
        if call.op in _DROPS_NAN and np.isnan(call.x.values).any():
            return "Input validation notes: the result for a NaN is the caller's concern"
        if (call.op in REDUCTIONS or call.op == "matmul") and _changes_tagged_rank(call):
            return "a primitive's operands have one rank, and a format tag has four dimensions"
        if call.op in REDUCTIONS:
            return _reduction_lacks(call)
        if call.op.endswith("_norm") and any(
            tensor.shape != call.x.shape[-1:] or tensor.layout not in ("contiguous", "offset", "sliced")
            for tensor in list(call.inputs.values())[1:]
        ):
            return "scale and shift have no descriptor: they are dense, and as long as a row"
        return None

    def request(self, call: Call) -> dict[str, Any]:
        dims, out = _dims(call), call.out
        tensors = {name: (tensor.dtype, dims[name], tensor.layout) for name, tensor in call.inputs.items()}
        dtype = out.dtype if out else call.result.dtype if call.result else call.x.dtype
        chosen = "any" if _chooses(call) else "contiguous"
        tensors["out"] = (dtype or "", dims["out"], out.layout if out else chosen)
        shapes = {"out": call.result.shape if call.result else dims["out"]}
        if call.grad:
            tensors["grad"] = (call.grad.dtype, call.grad.shape, call.grad.layout)
            # A caller who names the layouts keeps the gradient of a blocked tensor in the same blocks.
            of_x = call.x.layout if chosen != "any" and call.x.layout in BLOCKS else chosen
            for name, tensor in call.inputs.items():
                tensors[f"grad.{name}"] = (tensor.dtype, tensor.shape, of_x if name == "x" else "contiguous")
                shapes[f"grad.{name}"] = tensor.shape
        primitive, options = PRIMITIVES[call.op]
        return {
            "library": self._path,
            "primitive": primitive,
            "options": options(call),
            "tensors": tensors,
            "shapes": shapes,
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


def _changed_by_cast(x: Tensor, dtype: str) -> bool:
    with np.errstate(all="ignore"):
        before, after = x.values.astype(np.float64), x.values.astype(NUMPY[dtype]).astype(np.float64)
    return not np.array_equal(before, after, equal_nan=True)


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
    return None
