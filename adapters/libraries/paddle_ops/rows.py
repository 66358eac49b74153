"""Reductions, scans, normalisations of rows, matmul and the sparse ops."""

from typing import Any

from opconform.adapters.expressions import Line
from opconform.adapters.libraries.paddle_ops import DTYPES, Function
from opconform.reference import Call
from opconform.reference.model.dtypes import COMPLEX, FLOATS, INTS

SPARSE = ("coalesce", "is_coalesced", "to_dense")


def _median(call: Call) -> str:
    """With an axis, the indices come too."""
    return f"paddle.{call.op}(x, axis, keepdims, mode='min')" + ("" if call.args["axis"] is None else "[0]")


_LINES: dict[str, Line] = {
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
_PHI_LINES: dict[str, Line] = {
    "nansum": "paddle._C_ops.nansum(x, axis, dtype, keepdims)",
    "var": "paddle._C_ops.var(x, [] if axis is None else axis, keepdims, None, float(correction))",
    "std": "paddle._C_ops.std(x, [] if axis is None else axis, keepdims, None, float(correction))",
}

# paddle.sum widens int32, and paddle.cumsum every integer.
_WIDENS = {"signed_sum": "int64", "unsigned_sum": "int64"}
_SUMS: list[dict[str, Any]] = [
    {"dtypes": [one for one in DTYPES if one != "int32"]},
    {"dtypes": ["int32"], "dialect": _WIDENS},
]
_SPARSE_TENSOR = {"kernels": ["sparse_coo_tensor"]}

_KEYWORDS: dict[str, dict[str, Any]] = {
    "sum": {"cases": _SUMS},
    "nansum": {"cases": _SUMS, "kernels": ["where", "isnan"]},
    "nanmean": {"kernels": ["where", "isnan"], "takes": FLOATS + COMPLEX, "defaults": ("dtype",)},
    "count_nonzero": {"kernels": ["cast"]},
    "logsumexp": {"ndim": range(5)},  # as its docstring says
    "std": {"choices": {"correction": (0, 1)}},
    "vector_norm": {"kernels": ["p_norm"]},
    "cumsum": {"dialect": _WIDENS},
    "layer_norm": {"ndim": range(2, 10)},  # it checks that begin_norm_axis is positive
    "rms_norm": {"kernels": ["fused_rms_norm_quant"], "needs": ("weight",), "grad": False},
    "coalesce": {"kernels": ["coalesce_coo"], "grad": False},
    "is_coalesced": _SPARSE_TENSOR,
    "to_dense": _SPARSE_TENSOR,
}


def _result_dtype(call: Call) -> str:
    dtype = call.x.dtype
    if call.op in ("any", "all"):
        return "bool"
    widens = dtype in ("bool", "int32") if call.op == "sum" else call.op == "cumsum" and dtype in INTS
    return call.args.get("dtype") or ("int64" if widens else dtype)


def _lacks(call: Call) -> str | None:
    if call.out and call.out.dtype != _result_dtype(call):
        return "out= takes on the result's dtype, and does not set it"
    if call.grad and call.x.coalesced:
        return "coalesce has no gradient"
    if call.op == "layer_norm" and call.args["eps"] > 1e-3:
        return "layer_norm checks that epsilon is at most 0.001"
    return None


def too_slow(call: Call) -> str | None:
    """The CPU kernels that would take minutes on the longest probes. The limits are a few seconds' work."""
    length = call.declaration.length(call) if call.op in _LINES else 1
    if call.op == "cumprod" and call.grad and call.x.size * length**2 > 2**35:
        return "the CPU kernel takes time cubic in the length of a row"
    if call.op == "log_softmax":
        quadratic = call.x.ndim > 1 and call.args["axis"] not in (-1, call.x.ndim - 1)
    else:
        quadratic = call.op in ("amax", "amin") and call.grad is not None
    if quadratic and call.x.size * length > 2**28:
        return "the CPU kernel takes time quadratic in the length of a row"
    return None


ENTRIES = {op: Function(line, _lacks, **_KEYWORDS.get(op, {})) for op, line in _LINES.items()}
PHI_ENTRIES = {
    op: Function(line, _lacks, cases=_SUMS if op == "nansum" else [{}]) for op, line in _PHI_LINES.items()
}
