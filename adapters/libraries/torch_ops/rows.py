"""Reductions, scans, normalisations, matmul and the sparse ops."""

from opconform.adapters.expressions import Line
from opconform.adapters.tables import Entry
from opconform.reference import OPS, Call
from opconform.reference.model.dtypes import COMPLEX, DTYPES, FLOAT8, FLOATS, REALS
from opconform.reference.model.layouts import ROW_MAJOR


def _prod(call: Call) -> str:
    if call.args["axis"] is None:
        return "torch.prod(x, dtype=dtype)"
    axis = "axis[0]" if isinstance(call.args["axis"], tuple) else "axis"
    return f"torch.prod(x, dim={axis}, keepdim=keepdims, dtype=dtype, out=out)"


def _logsumexp(call: Call) -> str:
    axis = "tuple(range(x.ndim))" if call.args["axis"] is None else "axis"
    return f"torch.logsumexp(x, dim={axis}, keepdim=keepdims, out=out)"


def _pair(call: Call) -> str:
    """The destination of a function that gives values and indices. Dynamo would resize neither."""
    return ", out=(out, out.new_empty(out.shape, dtype=torch.int64))" if call.out else ""


def _median(call: Call) -> str:
    if call.args["axis"] is None:
        return f"torch.{call.op}(x)"
    return f"torch.{call.op}(x, dim=axis, keepdim=keepdims{_pair(call)}).values"


def _widens(call: Call) -> bool:
    return bool(call.op == "matmul" and call.result and call.result.dtype != call.x.dtype)


_LINES: dict[str, Line] = {
    "sum": "torch.sum(x, dim=axis, keepdim=keepdims, dtype=dtype, out=out)",
    "nansum": "torch.nansum(x, dim=axis, keepdim=keepdims, dtype=dtype, out=out)",
    "mean": "torch.mean(x, dim=axis, keepdim=keepdims, dtype=dtype, out=out)",
    "nanmean": "torch.nanmean(x, dim=axis, keepdim=keepdims, dtype=dtype, out=out)",
    "prod": _prod,
    "amax": "torch.amax(x, dim=axis, keepdim=keepdims, out=out)",
    "amin": "torch.amin(x, dim=axis, keepdim=keepdims, out=out)",
    "any": "torch.any(x, dim=axis, keepdim=keepdims, out=out)",
    "all": "torch.all(x, dim=axis, keepdim=keepdims, out=out)",
    "count_nonzero": "torch.count_nonzero(x, dim=axis)",
    "logsumexp": _logsumexp,
    "var": "torch.var(x, dim=axis, correction=correction, keepdim=keepdims, out=out)",
    "std": "torch.std(x, dim=axis, correction=correction, keepdim=keepdims, out=out)",
    "vector_norm": "torch.linalg.vector_norm(x, ord=ord, dim=axis, keepdim=keepdims, out=out)",
    "argmax": "torch.argmax(x, dim=axis, keepdim=keepdims, out=out)",
    "argmin": "torch.argmin(x, dim=axis, keepdim=keepdims, out=out)",
    "median": _median,
    "nanmedian": _median,
    "cumsum": "torch.cumsum(x, dim=axis, dtype=dtype, out=out)",
    "cumprod": "torch.cumprod(x, dim=axis, dtype=dtype, out=out)",
    "logcumsumexp": "torch.logcumsumexp(x, dim=axis, out=out)",
    "cummax": lambda call: f"torch.cummax(x, dim=axis{_pair(call)})",
    "cummin": lambda call: f"torch.cummin(x, dim=axis{_pair(call)})",
    "softmax": "torch.softmax(x, dim=axis, out=out)",
    "log_softmax": "torch.log_softmax(x, dim=axis, out=out)",
    "layer_norm": "torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)",
    "rms_norm": "torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)",
    "matmul": lambda call: f"torch.{'_int_mm' if _widens(call) else 'matmul'}(x, y, out=out)",
    "index_add": "torch.index_add(x, axis, index, source, alpha=alpha, out=out)",
    "coalesce": "merged = x.coalesce(); merged.values(), merged.indices(), merged.is_coalesced()",
    "is_coalesced": "x.is_coalesced()",
    "to_dense": "x.to_dense()",
}

_SPARSE = ("coalesce", "is_coalesced", "to_dense")
_NO_DESTINATION = ("count_nonzero", "layer_norm", "rms_norm", *_SPARSE)


def _lacks(call: Call) -> str | None:
    if call.result and call.result.dtype in FLOAT8:
        return "float8 has no kernel for sums, and must be widened by dtype"
    if (
        call.op == "count_nonzero"
        and call.x.dtype in FLOAT8
        and (call.args["axis"] in (None, ()) or not call.x.ndim)
    ):
        return "torch.count_nonzero has a kernel for float8 only along given dims"
    if call.op in ("prod", "median", "nanmedian"):
        axis = call.args["axis"]
        if axis is None and (call.args["keepdims"] or call.out):
            return f"torch.{call.op} takes keepdim and out only together with dim"
        if isinstance(axis, tuple) and len(axis) != 1:
            return "torch.prod takes one dim"
    if call.op == "nansum" and call.x.dtype in FLOATS and call.result and call.result.dtype not in FLOATS:
        return "torch.nansum has no kernel from floats to integers"
    if _widens(call):
        assert call.out and call.result
        y, fits = call.inputs["y"], call.out.layout in ROW_MAJOR and call.out.shape == call.result.shape
        if not (call.x.ndim == y.ndim == 2 and y.dtype == "int8" and fits):
            return "torch._int_mm takes two matrices, the second of int8, and a contiguous destination"
    if call.op.endswith("softmax") and call.args["axis"] is None:
        return f"torch.{call.op} needs a dim"
    return None


def _dtypes(op: str) -> tuple[str, ...]:
    """nansum and nanmean refuse complex numbers on a CPU. Few kernels take float8, a "shell dtype"."""
    takes_complex = COMPLEX[0] in OPS[op].signature.dtypes and not OPS[op].skips_nan
    rare = COMPLEX * takes_complex + FLOAT8 * (op in ("sum", "mean", "any", "all", "count_nonzero"))
    return (REALS if op.startswith("arg") else DTYPES) + rare


ENTRIES = {
    op: Entry(
        line,
        _lacks,
        dtypes=_dtypes(op),
        grad=OPS[op].gradient is not None,
        out=op not in _NO_DESTINATION,
        fixed={"keepdims": False} if op == "count_nonzero" else {},
        without=("bias",) if op == "rms_norm" else (),
    )
    for op, line in _LINES.items()
}
