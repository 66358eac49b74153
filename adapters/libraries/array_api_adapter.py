"""Any library of the Python array API standard, judged on what the standard specifies and no more."""

import importlib
import re
import sys
import warnings
from dataclasses import replace
from typing import Any

from opconform.adapters.contract import Declaration, Unavailable
from opconform.adapters.expressions import ExpressionAdapter
from opconform.adapters.tables import Table
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES

_TABLE = Table("opconform.adapters.libraries.array_api_ops")

_HELPERS = """
def to_library(array):
    return xp.asarray(array)


def to_numpy(array):
    return np.from_dlpack(array, device="cpu") if hasattr(array, "__dlpack__") else np.asarray(array)
"""

_STANDARD = "https://data-apis.org/array-api/latest/API_specification/"
DIALECT = {
    "empty_axis": ("none", f"{_STANDARD}generated/array_api.sum.html: only None names every axis"),
    "scalar_axis": ("error", f"{_STANDARD}generated/array_api.sum.html: a valid axis lies in [-N, N)"),
    "unsigned_sum": ("uint64", f"{_STANDARD}generated/array_api.sum.html: dtype"),
    "any_of_uint8": ("bool", f"{_STANDARD}generated/array_api.any.html: the result is a bool array"),
    "flush_subnormals": ("all", f"{_STANDARD}data_types.html: subnormal behaviour is left unspecified"),
    "promotion": ("standard", f"{_STANDARD}type_promotion.html: mixed kinds are left unspecified"),
    "zero_dim_promotion": ("strong", f"{_STANDARD}type_promotion.html: 0-d arrays follow the same rules"),
    "int_to_float": ("none", f"{_STANDARD}generated/array_api.exp.html: x should be floating-point"),
    "sign_of_nan": ("nan", f"{_STANDARD}generated/array_api.sign.html: special cases"),
    "complex_to_real": ("error", f"{_STANDARD}generated/array_api.astype.html: it should not be permitted"),
    "nan_order": ("unspecified", f"{_STANDARD}sorting_functions.html: the order of NaN is unspecified"),
    "index_range": ("unchecked", f"{_STANDARD}generated/array_api.take.html: no bounds checking is required"),
    "negative_index": ("wrap", f"{_STANDARD}generated/array_api.take.html: negative indices count back"),
}

_DLPACK_CUDA = 2


class ArrayApiAdapter(ExpressionAdapter):
    dtype_source = "xp.{}"
    lines = _TABLE.lines

    def __init__(self, device: str, module: str) -> None:
        xp = importlib.import_module(module)
        if not hasattr(xp, "__array_namespace_info__"):
            raise Unavailable(f"{module} is not an array API namespace of version 2023.12 or later")
        warnings.simplefilter("ignore")
        self.header = f"import {module} as xp\n\n{_HELPERS}"
        self.dtypes = set(xp.__array_namespace_info__().dtypes())
        scopes = [
            replace(scope, dtypes=[dtype for dtype in scope.dtypes or DTYPES if dtype in self.dtypes])
            for scope in _TABLE.scopes()
            # Later versions of the standard added some functions, and linalg is optional.
            if all(hasattr(xp, name) for name in re.findall(r"\bxp\.(\w+)", str(self.lines[scope.op])))
        ]
        library = module.partition(".")[0]
        version = getattr(sys.modules[library], "__version__", "")
        self.declaration = Declaration(library, version, scopes, _default_device(xp, device), DIALECT)

    def lacks(self, call: Call) -> str | None:
        used = [tensor.dtype for tensor in call.inputs.values() if not tensor.is_scalar]
        for dtype in (*used, call.args.get("dtype"), call.result and call.result.dtype):
            if dtype and dtype not in self.dtypes:
                return f"has no {dtype}"
        return _TABLE.lacks(call)


def _default_device(xp: Any, asked: str) -> str:
    """Arrays go to the library's default device, since the standard has no way to name another."""
    probe = xp.zeros(1)
    on_gpu = hasattr(probe, "__dlpack_device__") and probe.__dlpack_device__()[0] == _DLPACK_CUDA
    device = "cuda" if on_gpu else "cpu"
    if asked not in ("auto", device):
        raise Unavailable(f"the default device of {xp.__name__} is {device}, not {asked}")
    return device
