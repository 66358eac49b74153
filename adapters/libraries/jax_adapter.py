"""JAX with 64-bit types. Each call is one program under `jit`, with its gradient if it has one."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

import jax

from opconform.adapters.contract import Answer, Declaration, Unavailable
from opconform.adapters.expressions import ExpressionAdapter, differentiated, variable
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.adapters.tables import Table
from opconform.reference import Call
from opconform.reference.graphs import GraphCall

_TABLE = Table("opconform.adapters.libraries.jax_ops")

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

# For a graph with dynamic shapes. Equal sizes get one symbol, and 0 and 1 stay as they are.
_SYMBOLIC = """
def jit_with_symbolic_sizes(function):
    def call(*arrays):
        shapes = [", ".join(f"n{size}" if size > 1 else str(size) for size in one.shape) for one in arrays]
        specs = jax.export.symbolic_args_specs(list(arrays), shapes)
        try:
            exported = jax.export.export(jax.jit(function))(*specs)
        except (TypeError, ValueError, NotImplementedError, jax.errors.InconclusiveDimensionOperation):
            # A step or a constant needs to know a size.
            return jax.jit(function)(*arrays)
        return exported.call(*arrays)

    return call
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
    "zero_dim_promotion": ("strong", "JAX's page on type promotion semantics: only Python numbers are weak"),
    "int_to_float": (
        "by_width",
        "JAX's page on type promotion semantics, and jax.numpy.exp: promoted to inexact",
    ),
    "sign_of_nan": ("nan", "jax.lax.sign: NaN for NaN"),
    "float8_overflow": ("nonfinite", "ml_dtypes, whose float8 types JAX uses: they do not saturate"),
    "masked_row": ("undefined", "jax.nn.dot_product_attention: its docs leave such a row open"),
    "topk_indices": ("int32", "jax.lax.top_k: its example gives indices of int32"),
    "oversized_window": ("accept", "StableHLO's convolution and reduce_window: there are then no windows"),
    "sparse_index_dtype": ("same", "jax.experimental.sparse.BCOO keeps the dtype of its indices"),
}

# Each compiled program holds mapped pages, of which Linux allows a process only about 65,000.
_CALLS_BETWEEN_CLEARING = 600


def _as_compiled(scope: Scope) -> Scope:
    """A JAX array has no layout that a caller could choose: every input is copied into row-major order."""
    kept = ("contiguous", "nchw", *["coo"] * scope.declaration.signature.sparse)
    return replace(scope, layouts=[one for one in scope.layouts if one in kept], compiled=True)


def _parameters(call: Call) -> str:
    """A Python number is a constant of the program, as it is in a model's code."""
    constants = {*call.scalars, *(call.graph.constants if isinstance(call, GraphCall) else ())}
    return ", ".join([name for name in call.tensors if name not in constants])


def _is_dynamic(call: Call) -> bool:
    return isinstance(call, GraphCall) and call.graph.dynamic


def _compiler(call: Call) -> str:
    return "jit_with_symbolic_sizes" if _is_dynamic(call) else "jit"


class JaxAdapter(ExpressionAdapter):
    dtype_source = "jnp.{}"
    lines = _TABLE.lines
    takes_graphs = runs_uncompiled = closes_over_constants = True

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
        exec(_SYMBOLIC, self.namespace)
        self._jitted: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self._calls = 0
        try:
            jax.devices()
        except (RuntimeError, AssertionError) as error:
            raise Unavailable(f"jax {jax.__version__} finds no {device} device") from error
        dialect = DIALECT
        if device == "cuda":
            dialect = dialect | {"float32_matmul": ("tf32", "jax.lax.Precision: DEFAULT uses tensorfloat32")}
        scopes = list(map(_as_compiled, _TABLE.scopes()))
        self.declaration = Declaration("jax", jax.__version__, scopes, device, dialect)

    def lacks(self, call: Call) -> str | None:
        return _TABLE.lacks(call)

    def evaluate(self, targets: str, expression: str, call: Call) -> str:
        if call.x.layout == "coo":  # the number of entries that are left depends on their indices
            return super().evaluate(targets, expression, call)
        tensors = _parameters(call)
        return f"{targets} = {_compiler(call)}(lambda {tensors}: {expression})({tensors})"

    def differentiate(self, targets: str, expression: str, call: Call) -> str:
        tensors, leaves = _parameters(call), ", ".join(differentiated(call))
        first, comma, others = targets.partition(",")
        forward = f"lambda {leaves}: {expression}, {leaves}" + ", has_aux=True" * bool(others)
        gradients = ", ".join(variable(f"grad.{name}") for name in differentiated(call))
        return "\n".join(
            [
                f"@{_compiler(call)}",
                f"def both({tensors}):",
                f"    {first}, backward{comma}{others} = jax.vjp({forward})",
                f"    return {targets}, backward(grad)",
                f"{targets}, [{gradients}] = both({tensors})",
                *["grad_x = grad_x.data"] * (call.x.layout == "coo"),
            ]
        )

    def load(self, name: str, call: Call) -> str:
        source = super().load(name, call)
        if name != "x" or call.x.layout != "coo":
            return source
        sparse = f"BCOO(({source}, {super().load('x.indices', call)}.T), shape={call.x.shape})"
        return sparse + ".sum_duplicates(remove_zeros=False)" * call.x.coalesced

    def script(self, call: Call) -> str:
        definitions, blank_lines, body = super().script(call).rpartition("\n\n\n")
        return definitions + f"\n\n{_SYMBOLIC.rstrip()}" * _is_dynamic(call) + blank_lines + body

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
        arguments = [cell.cell_contents for cell in function.__closure__ or ()]
        if any(isinstance(one, FunctionType) for one in arguments):  # a graph, which holds its constants
            return jax.jit(function)
        return self._jitted.setdefault((function.__code__, repr(arguments)), jax.jit(function))
