"""Reductions, scans, normalisations of rows, and products."""

import math
from collections.abc import Callable
from typing import Any

from opconform.adapters.libraries.drivers import axis_list
from opconform.adapters.libraries.onnxruntime_ops import Apply, Operator, constant
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES, FLOATS, HALVES

_WRAPS = {"int_overflow": "wrap"}  # only the reductions saturate
_BYTES = ("int8", "uint8")


def _reduce(operator: str, call: Call) -> Apply:
    axes = axis_list(call.args["axis"])
    return Apply(operator, "x", "" if axes is None else constant(axes), keepdims=int(call.args["keepdims"]))


def _reduction(name: str, lacks: Callable[[Call], str | None] = lambda call: None, **more: Any) -> Operator:
    return Operator(name, lambda call: _reduce(name, call), lacks, **more)


def _mean_of_nothing(call: Call) -> str | None:
    undefined = call.result and not call.x.size and math.prod(call.result.shape)
    return "ONNX leaves the mean of no elements undefined" if undefined else None


def _locate(name: str) -> Operator:
    def lacks(call: Call) -> str | None:
        return "ArgMax and ArgMin need an axis" if call.args["axis"] is None and call.x.ndim != 1 else None

    def apply(call: Call) -> Apply:
        return Apply(name, "x", keepdims=int(call.args["keepdims"]), axis=call.args["axis"] or 0)

    return Operator(name, apply, lacks)


def _scan(name: str, opset: int = 21) -> Operator:
    def apply(call: Call) -> Apply:
        return Apply(name, "x", constant(call.args["axis"]))

    return Operator(name, apply, opset=opset, defaults=("dtype",), dialect=_WRAPS)


def _along(name: str) -> Operator:
    return Operator(name, lambda call: Apply(name, "x", axis=call.args["axis"]))


def _broadcast_to_x(call: Call) -> bool:
    """Whether each input broadcasts to the first, and one of them is not just a row."""
    shape, others = call.x.shape, [tensor.shape for tensor in list(call.inputs.values())[1:]]
    return any(other != shape[-1:] for other in others) and all(
        len(other) <= len(shape) and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False))
        for other in others
    )


def _normalisation(name: str, mixed: str, **more: Any) -> Operator:
    def lacks(call: Call) -> str | None:
        if any(tensor.dtype != call.x.dtype for tensor in call.inputs.values()):
            return mixed
        if not call.result and _broadcast_to_x(call):
            return "ONNX broadcasts a scale and a bias to the input's shape"
        if call.result and not call.x.shape[-1]:
            return "the normalisations check that a row has at least one element"
        return None

    def apply(call: Call) -> Apply:
        return Apply(name, "x", "weight", "bias", epsilon=float(call.args["eps"]))

    return Operator(name, apply, lacks, needs=("weight",), **more)


def _matmul(call: Call) -> Apply:
    return Apply("MatMulInteger" if call.x.dtype in _BYTES else "MatMul", "x", "y")


def _matmul_lacks(call: Call) -> str | None:
    narrow = call.x.dtype in _BYTES and not (call.out and call.out.dtype == "int32")
    return "MatMulInteger, which multiplies bytes, gives int32" if narrow else None


def _index_add_lacks(call: Call) -> str | None:
    if call.inputs["index"].dtype != "int64":
        return "ScatterND takes int64 indices"
    if call.x.dtype in HALVES:
        return "the CPU kernel of ScatterND does not add in float16 or bfloat16"
    return None


ENTRIES = {
    "sum": _reduction("ReduceSum", defaults=("dtype",)),
    "mean": _reduction("ReduceMean", _mean_of_nothing, defaults=("dtype",)),
    "prod": _reduction("ReduceProd", defaults=("dtype",)),
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "any": _reduction("ReduceMax", takes=("bool",)),
    "all": _reduction("ReduceMin", takes=("bool",)),
    "logsumexp": _reduction("ReduceLogSumExp", takes=FLOATS),
    "vector_norm": Operator(
        "ReduceL2",
        lambda call: _reduce(f"ReduceL{call.args['ord']:g}", call),
        takes=FLOATS,
        choices={"ord": (2, 1)},
    ),
    "argmax": _locate("ArgMax"),
    "argmin": _locate("ArgMin"),
    "cumsum": _scan("CumSum"),
    "cumprod": _scan("CumProd", opset=26),
    "softmax": _along("Softmax"),
    "log_softmax": _along("LogSoftmax"),
    "layer_norm": _normalisation(
        "LayerNormalization", "LayerNormalization has one type T for its input, scale and bias"
    ),
    "rms_norm": _normalisation(
        "RMSNormalization",
        "RMSNormalization gives the dtype of its scale, not of its input",
        without=("bias",),
        opset=23,
    ),
    "matmul": Operator(
        "MatMul",
        _matmul,
        _matmul_lacks,
        kernels=("MatMul", "MatMulInteger"),
        dtype=lambda call: "int32" if call.x.dtype in _BYTES else call.x.dtype,
        dialect=_WRAPS,
    ),
    "index_add": Operator(
        "ScatterND",
        lambda call: Apply(
            "ScatterND", "x", Apply("Unsqueeze", "index", constant((-1,))), "source", reduction="add"
        ),
        _index_add_lacks,
        takes=DTYPES,
        fixed={"axis": 0, "alpha": 1},
        dialect=_WRAPS,
    ),
}
