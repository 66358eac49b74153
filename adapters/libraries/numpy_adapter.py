"""NumPy, with bfloat16 from ml_dtypes."""

import warnings
from dataclasses import replace

import numpy as np

from opconform.adapters.contract import Declaration, Unavailable
from opconform.adapters.expressions import ExpressionAdapter, Line
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, NUMPY


def _widens(call: Call) -> bool:
    return bool(call.result and call.result.dtype != call.x.dtype)


LINES: dict[str, Line] = {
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


def _scope(op: str) -> Scope:
    return Scope(
        op,
        dtypes=FLOATS if op == "logcumsumexp" else None,
        fixed={"alpha": 1} if op == "index_add" else {},
        out=op not in ("count_nonzero", "vector_norm", "index_add"),
        outputs=("values",),
        dialect={"scalar_axis": "accept"} if op in _LENIENT else {},
    )


def _broadcasts_into(call: Call, shape: Shape) -> bool:
    """Whether `shape` is that of a matmul's result, once its operands are broadcast to a larger batch."""
    x, y = call.x.shape, call.inputs["y"].shape
    core = x[-2:-1] + (y[-1:] if len(y) > 1 else ())
    batch = shape[: len(shape) - len(core)]
    try:
        return shape == np.broadcast_shapes(x[:-2], y[:-2], batch) + core and x[-1:] == y[-2:][:1] != ()
    except ValueError:
        return False


class NumpyAdapter(ExpressionAdapter):
    header = _HEADER
    lines = LINES

    def __init__(self, device: str) -> None:
        if device == "cuda":
            raise Unavailable("NumPy runs only on the CPU")
        warnings.simplefilter("ignore")
        np.seterr(all="ignore")
        scopes = [_scope(op) for op in LINES]
        if np.lib.NumpyVersion(np.__version__) < "2.3.0.dev0":  # see the source of `empty_norm`
            before = replace(_scope("vector_norm"), fixed={"ord": np.inf}, dialect={"empty_norm": "error"})
            scopes.insert(0, before)
        self.declaration = Declaration("numpy", np.__version__, scopes, dialect=DIALECT)

    def spell_dtype(self, dtype: str) -> str:
        return "ml_dtypes.bfloat16" if dtype == "bfloat16" else f"np.{dtype}"

    def lacks(self, call: Call) -> str | None:
        x, out = call.x, call.out
        if out and out.dynamic:
            return "never resizes a destination"
        if out and call.op == "matmul" and not call.result and _broadcasts_into(call, out.shape or ()):
            return "a ufunc broadcasts its operands to a destination with a larger batch"
        if (
            not x.ndim
            and call.op == "nanmean"
            and x.values.dtype.kind != "f"
            and call.args["axis"] is not None
        ):
            return "np.nanmean is np.mean for this dtype, which gives a 0-d array no axis"
        if not x.ndim and call.op in ("cumsum", "cumprod"):
            return f"np.{call.op} takes a 0-d array for a vector of one element"
        if not x.ndim and call.op in _LENIENT and call.args["axis"] and isinstance(call.args["axis"], tuple):
            return "a 0-d array has the axes 0 and -1 only outside a tuple"
        if (
            out
            and call.args.get("dtype", "") is None
            and not np.can_cast(x.values.dtype, NUMPY[out.dtype or ""])
        ):
            return "NumPy casts the result to a narrower destination, and not the input"
        return None
