"""JAX with 64-bit types. A plain call runs eagerly, and a call with its gradient under `jit`.

Eager JAX compiles each primitive apart, for each new shape, and a backward pass has dozens of them.
"""

import os
import warnings
from collections.abc import Callable
from typing import Any

import jax

from opconform.adapters.contract import Answer, Declaration, Unavailable
from opconform.adapters.expressions import ExpressionAdapter, Line, differentiated, variable
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.reference import OPS, Call
from opconform.reference.model.dtypes import FLOATS, REALS

LINES: dict[str, Line] = {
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

_HEADER = """
import jax
import jax.numpy as jnp
from jax import jit
from jax.experimental.sparse import BCOO
from numpy.lib.array_utils import normalize_axis_index

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", {platform!r})


def to_library(array):
    return jax.device_put(array)


def to_numpy(array):
    return np.asarray(array)
"""

DIALECT = {
    "empty_axis": ("none", "jax.numpy follows numpy.sum, where only None names every axis"),
    "scalar_axis": ("error", "jax.numpy follows NumPy, where a valid axis lies in [-ndim, ndim)"),
    "mixed_dtypes": ("promote", "JAX's page on type promotion semantics"),
    "flush_subnormals": ("not_float16", "JAX's Sharp Bits: some backends flush subnormals to zero"),
    "unsigned_sum": ("uint64", "jax.numpy.sum: promote_integers widens as NumPy does"),
    "int_scan": ("same", "jax.numpy.cumsum: the output dtype matches the input dtype"),
    "int_mean": ("float", "jax.numpy.mean: integer input gives a floating-point result"),
    "int_promotion": (
        "by_width",
        "jax.numpy.mean: float32 for float32 or integer inputs, float64 for 64 bits",
    ),
    "mean_cast": ("first", "jax.numpy.mean implements numpy.mean, whose dtype is the one to compute in"),
    "int_statistics": ("float", "jax.numpy.var promotes integers as jax.numpy.mean does"),
    "int_logsumexp": ("promoted", "jax.nn.logsumexp promotes integers as jax.numpy.mean does"),
    "kink_gradient": ("undefined", "JAX's FAQ, on NaN gradients: the chain rule is applied as it stands"),
    "any_of_uint8": ("bool", "jax.numpy.any returns an array of booleans"),
    "even_median": ("mean", "jax.numpy.median follows numpy.median"),
    "empty_median": ("nan", "jax.numpy.median implements numpy.median, which gives NaN"),
    "empty_norm": ("except_minimum", "jax.numpy.linalg.vector_norm follows NumPy 2.3"),
    "negative_index": ("wrap", "jax.numpy.ndarray.at: wrap_negative_indices is true by default"),
    "index_range": ("unchecked", "jax.numpy.ndarray.at: updates out of bounds are dropped"),
    "sparse_index_dtype": ("same", "jax.experimental.sparse.BCOO keeps the dtype of its indices"),
}

# A JAX array has no layout that a caller could choose: every input is copied into row-major order.
_DENSE = ("contiguous", "nchw")
_NARROWER: dict[str, dict[str, Any]] = {
    "logcumsumexp": {"dtypes": FLOATS},
    "cummax": {"dtypes": REALS, "outputs": ("values",)},
    "cummin": {"dtypes": REALS, "outputs": ("values",)},
    "softmax": {"dtypes": REALS},
    "log_softmax": {"dtypes": REALS},
    "layer_norm": {"dtypes": FLOATS, "without": ("weight", "bias")},
    "index_add": {"fixed": {"alpha": 1}},
    "coalesce": {"layouts": ("coo",), "grad": False},
    "to_dense": {"layouts": ("coo", *_DENSE)},
}

# Each compiled program holds mapped pages, of which Linux allows a process only about 65,000.
_CALLS_BETWEEN_CLEARING = 300


def _scope(op: str) -> Scope:
    usual: dict[str, Any] = {"layouts": _DENSE, "grad": OPS[op].gradient is not None}
    return Scope(op, **usual | _NARROWER.get(op, {}))


class JaxAdapter(ExpressionAdapter):
    dtype_source = "jnp.{}"
    lines = LINES

    def __init__(self, device: str) -> None:
        device = "cuda" if device == "cuda" else "cpu"
        # By default the first worker would take three quarters of the GPU's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        # Compiling is nearly all of a run's time, but no one program takes the second that JAX asks for
        # before it keeps it. This has an effect only if the user sets JAX_COMPILATION_CACHE_DIR.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        warnings.simplefilter("ignore")
        self.header = _HEADER.format(platform=device)
        self.namespace["jit"] = self._jit
        self._jitted: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._calls = 0
        try:
            jax.devices()
        except (RuntimeError, AssertionError) as error:
            raise Unavailable(f"jax {jax.__version__} finds no {device} device") from error
        dialect = DIALECT
        if device == "cuda":
            dialect = dialect | {"float32_matmul": ("tf32", "jax.lax.Precision: DEFAULT uses tensorfloat32")}
        self.declaration = Declaration("jax", jax.__version__, [_scope(op) for op in LINES], device, dialect)

    def lacks(self, call: Call) -> str | None:
        if not call.x.ndim and call.op in ("cumsum", "cumprod"):
            return f"jnp.{call.op}, like NumPy's, takes a 0-d array for a vector of one element"
        if call.x.dtype == "bool" and call.op in ("index_add", "coalesce", "to_dense"):
            return "it is built on jax.lax.add, which takes only numerical dtypes"
        return None

    def differentiate(self, targets: str, expression: str, call: Call) -> str:
        tensors, leaves = ", ".join([*call.inputs, "grad"]), ", ".join(differentiated(call))
        gradients = ", ".join(variable(f"grad.{name}") for name in differentiated(call))
        return "\n".join(
            [
                "@jit",
                f"def both({tensors}):",
                f"    values, backward = jax.vjp(lambda {leaves}: {expression}, {leaves})",
                "    return values, backward(grad)",
                f"values, [{gradients}] = both({tensors})",
                *["grad_x = grad_x.data"] * (call.x.layout == "coo"),
            ]
        )

    def load(self, name: str, call: Call) -> str:
        source = super().load(name, call)
        if name != "x" or call.x.layout != "coo":
            return source
        sparse = f"BCOO(({source}, {super().load('x.indices', call)}.T), shape={call.x.shape})"
        return sparse + ".sum_duplicates(remove_zeros=False)" * call.x.coalesced

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        self._calls += 1
        if self._calls % _CALLS_BETWEEN_CLEARING == 0:
            self._jitted.clear()
            jax.clear_caches()
        if call.x.layout != "coo":
            return super().run(call, memory)
        arrays = {name: placed.stored for name, placed in memory.items()} | {"x.indices": call.x.indices}
        loaded = {
            name: eval(load, self.namespace, {"arrays": arrays}) for name, load in self.loads(call).items()
        }
        return self.run_on(call, loaded)

    def _jit(self, function: Any) -> Callable[..., Any]:
        """`jax.jit`, which would compile anew for each call: it knows a function by identity."""
        arguments = repr([cell.cell_contents for cell in function.__closure__ or ()])
        return self._jitted.setdefault((function.__code__, arguments), jax.jit(function))
