"""Reductions, scans and matmul."""

import math

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import COMPLEX, DTYPES, FLOATS, REALS

_FUNCTIONS = {
    "sum": ("xp.sum(x, axis=axis, dtype=dtype, keepdims=keepdims)", REALS + COMPLEX),
    "prod": ("xp.prod(x, axis=axis, dtype=dtype, keepdims=keepdims)", REALS + COMPLEX),
    "mean": ("xp.mean(x, axis=axis, keepdims=keepdims)", FLOATS + COMPLEX),
    "var": ("xp.var(x, axis=axis, correction=correction, keepdims=keepdims)", FLOATS),
    "std": ("xp.std(x, axis=axis, correction=correction, keepdims=keepdims)", FLOATS),
    "amax": ("xp.max(x, axis=axis, keepdims=keepdims)", REALS),
    "amin": ("xp.min(x, axis=axis, keepdims=keepdims)", REALS),
    "argmax": ("xp.argmax(x, axis=axis, keepdims=keepdims)", REALS),
    "argmin": ("xp.argmin(x, axis=axis, keepdims=keepdims)", REALS),
    "any": ("xp.any(x, axis=axis, keepdims=keepdims)", DTYPES + COMPLEX),
    "all": ("xp.all(x, axis=axis, keepdims=keepdims)", DTYPES + COMPLEX),
    "count_nonzero": ("xp.count_nonzero(x, axis=axis, keepdims=keepdims)", DTYPES + COMPLEX),
    "cumsum": ("xp.cumulative_sum(x, axis=axis, dtype=dtype)", REALS + COMPLEX),
    "cumprod": ("xp.cumulative_prod(x, axis=axis, dtype=dtype)", REALS + COMPLEX),
    "vector_norm": ("xp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)", FLOATS + COMPLEX),
    "matmul": ("xp.matmul(x, y)", REALS + COMPLEX),
}


def _unspecified(call: Call) -> str | None:
    if call.args.get("dtype") == "bool":
        return "the standard has no arithmetic on bool"
    if call.op in ("cumsum", "cumprod") and not call.x.ndim:
        return "the standard leaves scans of a 0-d array unspecified"
    if call.op in ("amax", "amin", "argmax", "argmin") and not call.x.size:
        return "the standard leaves the extreme of no elements unspecified"
    if call.op == "vector_norm" and not call.x.size and not 0 <= call.args["ord"] < math.inf:
        return "the standard leaves this norm of no elements unspecified"
    if call.op == "matmul" and call.x.dtype != call.inputs["y"].dtype:
        return "type promotion is not judged"
    return None


ENTRIES = {
    op: Entry(line, _unspecified, dtypes=dtypes, defaults=("dtype",) if op == "mean" else ())
    for op, (line, dtypes) in _FUNCTIONS.items()
}
