"""Any library of the Python array API standard, judged on what the standard specifies and no more."""

import importlib
import math
import sys
import warnings
from typing import Any

from opconform.adapters.contract import Declaration, Unavailable
from opconform.adapters.expressions import ExpressionAdapter
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES, FLOATS, REALS

_HELPERS = """
def to_library(array):
    return xp.asarray(array)


def to_numpy(array):
    return np.from_dlpack(array, device="cpu") if hasattr(array, "__dlpack__") else np.asarray(array)
"""

# Each op's line, and the dtypes for which the standard defines it.
_FUNCTIONS = {
    "sum": ("xp.sum(x, axis=axis, dtype=dtype, keepdims=keepdims)", REALS),
    "prod": ("xp.prod(x, axis=axis, dtype=dtype, keepdims=keepdims)", REALS),
    "mean": ("xp.mean(x, axis=axis, keepdims=keepdims)", FLOATS),
    "var": ("xp.var(x, axis=axis, correction=correction, keepdims=keepdims)", FLOATS),
    "std": ("xp.std(x, axis=axis, correction=correction, keepdims=keepdims)", FLOATS),
    "amax": ("xp.max(x, axis=axis, keepdims=keepdims)", REALS),
    "amin": ("xp.min(x, axis=axis, keepdims=keepdims)", REALS),
    "argmax": ("xp.argmax(x, axis=axis, keepdims=keepdims)", REALS),
    "argmin": ("xp.argmin(x, axis=axis, keepdims=keepdims)", REALS),
    "any": ("xp.any(x, axis=axis, keepdims=keepdims)", DTYPES),
    "all": ("xp.all(x, axis=axis, keepdims=keepdims)", DTYPES),
    "count_nonzero": ("xp.count_nonzero(x, axis=axis, keepdims=keepdims)", DTYPES),
    "cumsum": ("xp.cumulative_sum(x, axis=axis, dtype=dtype)", REALS),
    "cumprod": ("xp.cumulative_prod(x, axis=axis, dtype=dtype)", REALS),
    "vector_norm": ("xp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)", FLOATS),
    "matmul": ("xp.matmul(x, y)", REALS),
}

_STANDARD = "https://data-apis.org/array-api/latest/API_specification/"
DIALECT = {
    "empty_axis": ("none", f"{_STANDARD}generated/array_api.sum.html: only None names every axis"),
    "scalar_axis": ("error", f"{_STANDARD}generated/array_api.sum.html: a valid axis lies in [-N, N)"),
    "unsigned_sum": ("uint64", f"{_STANDARD}generated/array_api.sum.html: dtype"),
    "any_of_uint8": ("bool", f"{_STANDARD}generated/array_api.any.html: the result is a bool array"),
    "flush_subnormals": ("all", f"{_STANDARD}data_types.html: subnormal behaviour is left unspecified"),
}

_DLPACK_CUDA = 2


class ArrayApiAdapter(ExpressionAdapter):
    dtype_source = "xp.{}"
    lines = {op: line for op, (line, _) in _FUNCTIONS.items()}  # noqa: RUF012

    def __init__(self, device: str, module: str) -> None:
        xp = importlib.import_module(module)
        if not hasattr(xp, "__array_namespace_info__"):
            raise Unavailable(f"{module} is not an array API namespace of version 2023.12 or later")
        warnings.simplefilter("ignore")
        self.header = f"import {module} as xp\n\n{_HELPERS}"
        self.dtypes = set(xp.__array_namespace_info__().dtypes())
        scopes = [
            Scope(
                op,
                dtypes=[dtype for dtype in dtypes if dtype in self.dtypes],
                defaults=("dtype",) if op == "mean" else (),
            )
            for op, (line, dtypes) in _FUNCTIONS.items()
            # Later versions of the standard added some functions, and linalg is optional.
            if hasattr(xp, line.partition("(")[0].split(".")[1])
        ]
        library = module.partition(".")[0]
        version = getattr(sys.modules[library], "__version__", "")
        self.declaration = Declaration(library, version, scopes, _default_device(xp, device), DIALECT)

    def lacks(self, call: Call) -> str | None:
        used = [tensor.dtype for tensor in call.inputs.values()]
        for dtype in (*used, call.args.get("dtype"), call.result and call.result.dtype):
            if dtype and dtype not in self.dtypes:
                return f"has no {dtype}"
        return _unspecified(call)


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


def _default_device(xp: Any, asked: str) -> str:
    """Arrays go to the library's default device, since the standard has no way to name another."""
    probe = xp.zeros(1)
    on_gpu = hasattr(probe, "__dlpack_device__") and probe.__dlpack_device__()[0] == _DLPACK_CUDA
    device = "cuda" if on_gpu else "cpu"
    if asked not in ("auto", device):
        raise Unavailable(f"the default device of {xp.__name__} is {device}, not {asked}")
    return device
