"""NumPy, with bfloat16 and float8 from ml_dtypes."""

import warnings
from dataclasses import replace

import numpy as np

from opconform.adapters.contract import Declaration, Unavailable
from opconform.adapters.expressions import ExpressionAdapter
from opconform.adapters.tables import Table
from opconform.reference import Call

_TABLE = Table("opconform.adapters.libraries.numpy_ops")

_HEADER = """
def to_library(array):
    return array


def to_numpy(array):
    return np.asarray(array)
"""

DIALECT = {
    "empty_axis": ("none", "numpy.sum: a tuple names the axes to reduce, and only None names them all"),
    "scalar_axis": ("error", "numpy.exceptions.AxisError: a valid axis lies in [-ndim, ndim)"),
    "wrong_destination": ("error", "numpy.sum: out must have the same shape as the expected output"),
    "destination_dtype": ("cast", "numpy.sum: the type of the output values is cast if necessary"),
    "mixed_dtypes": ("promote", "NumPy's guide to data type promotion"),
    "unsigned_sum": ("uint64", "numpy.sum: unsigned input is summed as an unsigned platform integer"),
    "int_mean": ("float", "numpy.mean: for integer inputs the default dtype is float64"),
    "mean_cast": ("first", "numpy.mean: dtype is the type used in computing the mean"),
    "int_statistics": ("float", "numpy.var: for arrays of integer type the default is float64"),
    "any_of_uint8": ("bool", "numpy.any returns a bool or an array of them"),
    "even_median": ("mean", "numpy.median: the average of the two middle values when N is even"),
    "empty_median": ("nan", "numpy.median takes the mean of the middle, and numpy.mean of nothing is NaN"),
    "empty_norm": ("except_minimum", "NumPy 2.3 release notes: proper norms of empty arrays are zero"),
    "negative_index": ("wrap", "NumPy's guide to indexing: negative indices count from the end"),
    "promotion": ("by_range", "NumPy's guide to data type promotion: the result can hold both inputs"),
    "zero_dim_promotion": ("strong", "NEP 50: a 0-d array promotes as any other array does"),
    "int_to_float": ("smallest", "NumPy's guide to ufuncs: the first loop to which the inputs cast safely"),
    "sign_of_nan": ("nan", "numpy.sign: nan is returned for nan inputs"),
    "float8_overflow": ("nonfinite", "ml_dtypes' float8.h converts without saturation"),
}


class NumpyAdapter(ExpressionAdapter):
    header = _HEADER
    lines = _TABLE.lines

    def __init__(self, device: str) -> None:
        if device == "cuda":
            raise Unavailable("NumPy runs only on the CPU")
        warnings.simplefilter("ignore")
        np.seterr(all="ignore")
        scopes = _TABLE.scopes()
        if np.lib.NumpyVersion(np.__version__) < "2.3.0.dev0":  # see the source of `empty_norm`
            norm = next(scope for scope in scopes if scope.op == "vector_norm")
            scopes.insert(0, replace(norm, fixed={"ord": np.inf}, dialect={"empty_norm": "error"}))
        self.declaration = Declaration("numpy", np.__version__, scopes, dialect=DIALECT)

    def spell_dtype(self, dtype: str) -> str:
        return f"{'np' if hasattr(np, dtype) else 'ml_dtypes'}.{dtype}"

    def lacks(self, call: Call) -> str | None:
        return "never resizes a destination" if call.out and call.out.dynamic else _TABLE.lacks(call)
