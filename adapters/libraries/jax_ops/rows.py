"""Reductions, scans, normalisations, matmul and the sparse ops."""

from typing import Any

from opconform.adapters.expressions import Line
from opconform.adapters.tables import Entry
from opconform.reference import OPS, Call
from opconform.reference.model.dtypes import DTYPES, FLOAT8, FLOATS, REALS

_LINES: dict[str, Line] = {
    "sum": "jnp.sum(x, axis=axis, dtype=dtype, keepdims=keepdims)",
    "nansum": "jnp.nansum(x, axis=axis, dtype=dtype, keepdims=keepdims)",
    "mean": "jnp.mean(x, axis=axis, dtype=dtype, keepdims=keepdims)",
    "nanmean": "jnp.nanmean(x, axis=axis, dtype=dtype, keepdims=keepdims)",
    "prod": "jnp.prod(x, axis=axis, dtype=dtype, keepdims=keepdims)",
    "amax": "jnp.max(x, axis=axis, keepdims=keepdims)",
    "amin": "jnp.min(x, axis=axis, keepdims=keepdims)",
    "any": "jnp.any(x, axis=axis, keepdims=keepdims)",
    "all": "jnp.all(x, axis=axis, keepdims=keepdims)",
    "count_nonzero": "jnp.count_nonzero(x, axis=axis, keepdims=keepdims)",
    "logsumexp": "jax.nn.logsumexp(x, axis=axis, keepdims=keepdims)",
    "var": "jnp.var(x, axis=axis, correction=correction, keepdims=keepdims)",
    "std": "jnp.std(x, axis=axis, correction=correction, keepdims=keepdims)",
    "vector_norm": "jnp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)",
    "argmax": "jnp.argmax(x, axis=axis, keepdims=keepdims)",
    "argmin": "jnp.argmin(x, axis=axis, keepdims=keepdims)",
    "median": "jnp.median(x, axis=axis, keepdims=keepdims)",
    "nanmedian": "jnp.nanmedian(x, axis=axis, keepdims=keepdims)",
    "cumsum": "jnp.cumsum(x, axis=axis, dtype=dtype)",
    "cumprod": "jnp.cumprod(x, axis=axis, dtype=dtype)",
    # These three take no negative axis, and give no indices.
    "logcumsumexp": "jax.lax.cumlogsumexp(x, axis=normalize_axis_index(axis, x.ndim))",
    "cummax": "jax.lax.cummax(x, axis=normalize_axis_index(axis, x.ndim))",
    "cummin": "jax.lax.cummin(x, axis=normalize_axis_index(axis, x.ndim))",
    "softmax": "jax.nn.softmax(x, axis=axis)",
    "log_softmax": "jax.nn.log_softmax(x, axis=axis)",
    # Its docs warn that the default algorithm cancels catastrophically.
    "layer_norm": "jax.nn.standardize(x, epsilon=eps, algorithm='stable')",
    "matmul": "jnp.matmul(x, y)",
    "index_add": "x.swapaxes(0, axis).at[index].add(source.swapaxes(0, axis)).swapaxes(0, axis)",
    "coalesce": (
        "y = x.sum_duplicates(remove_zeros=False); y.data, y.indices.T, y.unique_indices and y.indices_sorted"
    ),
    "to_dense": "x.todense()",
}

_NARROWER: dict[str, dict[str, Any]] = {
    "logcumsumexp": {"dtypes": FLOATS},
    "cummax": {"dtypes": (*REALS, *FLOAT8), "outputs": ("values",)},
    "cummin": {"dtypes": (*REALS, *FLOAT8), "outputs": ("values",)},
    "softmax": {"dtypes": REALS},
    "log_softmax": {"dtypes": REALS},
    "layer_norm": {"dtypes": FLOATS, "without": ("weight", "bias")},
    "index_add": {"fixed": {"alpha": 1}},
    "coalesce": {"layouts": ("coo",), "grad": False},
}


def _lacks(call: Call) -> str | None:
    if not call.x.ndim and call.op in ("cumsum", "cumprod"):
        return f"jnp.{call.op}, like NumPy's, takes a 0-d array for a vector of one element"
    if call.x.dtype == "bool" and call.op in ("index_add", "coalesce", "to_dense"):
        return "it is built on jax.lax.add, which takes only numerical dtypes"
    return None


def _scope(op: str) -> dict[str, Any]:
    dtypes = dict.fromkeys([*DTYPES, *OPS[op].signature.dtypes])
    return {"dtypes": tuple(dtypes), "grad": OPS[op].gradient is not None} | _NARROWER.get(op, {})


ENTRIES = {op: Entry(line, _lacks, **_scope(op)) for op, line in _LINES.items()}
