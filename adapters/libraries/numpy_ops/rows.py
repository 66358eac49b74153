"""Reductions, scans, matmul and index_add."""

import numpy as np

from opconform.adapters.expressions import Line
from opconform.adapters.tables import Entry
from opconform.reference import OPS, Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import DTYPES, FLOATS, NUMPY, ON_REQUEST


def _widens(call: Call) -> bool:
    return bool(call.result and call.result.dtype != call.x.dtype)


_LINES: dict[str, Line] = {
    "sum": "np.sum(x, axis=axis, dtype=dtype, out=out, keepdims=keepdims)",
    "nansum": "np.nansum(x, axis=axis, dtype=dtype, out=out, keepdims=keepdims)",
    "mean": "np.mean(x, axis=axis, dtype=dtype, out=out, keepdims=keepdims)",
    "nanmean": "np.nanmean(x, axis=axis, dtype=dtype, out=out, keepdims=keepdims)",
    "prod": "np.prod(x, axis=axis, dtype=dtype, out=out, keepdims=keepdims)",
    "amax": "np.max(x, axis=axis, out=out, keepdims=keepdims)",
    "amin": "np.min(x, axis=axis, out=out, keepdims=keepdims)",
    "any": "np.any(x, axis=axis, out=out, keepdims=keepdims)",
    "all": "np.all(x, axis=axis, out=out, keepdims=keepdims)",
    "count_nonzero": "np.count_nonzero(x, axis=axis, keepdims=keepdims)",
    "var": "np.var(x, axis=axis, out=out, correction=correction, keepdims=keepdims)",
    "std": "np.std(x, axis=axis, out=out, correction=correction, keepdims=keepdims)",
    "vector_norm": "np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)",
    "argmax": "np.argmax(x, axis=axis, out=out, keepdims=keepdims)",
    "argmin": "np.argmin(x, axis=axis, out=out, keepdims=keepdims)",
    "median": "np.median(x, axis=axis, out=out, keepdims=keepdims)",
    "nanmedian": "np.nanmedian(x, axis=axis, out=out, keepdims=keepdims)",
    "cumsum": "np.cumsum(x, axis=axis, dtype=dtype, out=out)",
    "cumprod": "np.cumprod(x, axis=axis, dtype=dtype, out=out)",
    "logcumsumexp": "np.logaddexp.accumulate(x, axis=axis, out=out)",
    "cummax": "np.maximum.accumulate(x, axis=axis, out=out)",
    "cummin": "np.minimum.accumulate(x, axis=axis, out=out)",
    "matmul": lambda call: f"np.matmul(x, y, out=out{', dtype=np.int32' * _widens(call)})",
    "index_add": "x = x.copy(); np.add.at(x.swapaxes(0, axis), index, source.swapaxes(0, axis)); x",
}

# The ops that NumPy makes a ufunc's reduction or an argmax, which let the axes 0 and -1 of a 0-d array
# through for backward compatibility.
_LENIENT = [
    "sum",
    "nansum",
    "nanmean",
    "prod",
    "amax",
    "amin",
    "any",
    "all",
    "count_nonzero",
    "argmax",
    "argmin",
]


def _broadcasts_into(call: Call, shape: Shape) -> bool:
    """Whether `shape` is that of a matmul's result, once its operands are broadcast to a larger batch."""
    x, y = call.x.shape, call.inputs["y"].shape
    core = x[-2:-1] + (y[-1:] if len(y) > 1 else ())
    batch = shape[: len(shape) - len(core)]
    try:
        return shape == np.broadcast_shapes(x[:-2], y[:-2], batch) + core and x[-1:] == y[-2:][:1] != ()
    except ValueError:
        return False


def _lacks(call: Call) -> str | None:
    x, out = call.x, call.out
    if out and call.op == "matmul" and not call.result and _broadcasts_into(call, out.shape or ()):
        return "a ufunc broadcasts its operands to a destination with a larger batch"
    if not x.ndim and call.op == "nanmean" and x.values.dtype.kind != "f" and call.args["axis"] is not None:
        return "np.nanmean is np.mean for this dtype, which gives a 0-d array no axis"
    if not x.ndim and call.op in ("cumsum", "cumprod"):
        return f"np.{call.op} takes a 0-d array for a vector of one element"
    if not x.ndim and call.op in _LENIENT and call.args["axis"] and isinstance(call.args["axis"], tuple):
        return "a 0-d array has the axes 0 and -1 only outside a tuple"
    if out and call.args.get("dtype", "") is None and not np.can_cast(x.values.dtype, NUMPY[out.dtype or ""]):
        return "NumPy casts the result to a narrower destination, and not the input"
    return None


def _dtypes(op: str) -> tuple[str, ...]:
    rare = [one for one in OPS[op].signature.dtypes if one in ON_REQUEST]
    return FLOATS if op == "logcumsumexp" else (*DTYPES, *rare)


ENTRIES = {
    op: Entry(
        line,
        _lacks,
        dtypes=_dtypes(op),
        fixed={"alpha": 1} if op == "index_add" else {},
        out=op not in ("count_nonzero", "vector_norm", "index_add"),
        outputs=("values",),
        dialect={"scalar_axis": "accept"} if op in _LENIENT else {},
    )
    for op, line in _LINES.items()
}
