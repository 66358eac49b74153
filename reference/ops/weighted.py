"""Sums of scaled tensors: scaled_sum and index_add."""

import math
import sys
from collections.abc import Mapping

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.complexes import mixed, on_reals, parts
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.integers import nearest_integers
from opconform.reference.bounds.intervals import ALSO_NAN, Enclosure
from opconform.reference.bounds.pieces import Index, blockwise
from opconform.reference.bounds.summation import (
    Terms,
    add_up,
    joined,
    plain_terms,
    scaled_terms,
    segments,
    whole,
)
from opconform.reference.model.axes import checked_axes, from_rows, to_rows
from opconform.reference.model.call import (
    Call,
    InvalidCall,
    Tensor,
    TensorType,
    UndefinedCall,
    signature_shape,
)
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import (
    COMPLEX,
    DTYPES,
    FLOAT8,
    FLOATS,
    FORMATS,
    INTS,
    NUMPY,
    ON_REQUEST,
    RANGES,
    REALS,
    Array,
)
from opconform.reference.model.signature import INDEX_DTYPES, Arg, Input, Output, Signature
from opconform.reference.op import Op, shared_dtype

NEGATIVE_INDEX = Switch(
    "negative_index",
    "Does a negative index count from the end?",
    "index_add([0, 0], index=[-1], source=[5])",
    {"error": "an error", "wrap": "[0, 5]"},
)
INDEX_RANGE = Switch(
    "index_range",
    "Is an index out of range refused?",
    "index_add([0, 0], index=[2], source=[5])",
    {"error": "an error", "unchecked": "anything, which is not judged"},
)


def _scaled(values: Array, scale: float, arithmetic: Arithmetic, context: Context) -> Terms:
    """Unless the result is float64, a scale may be held as a float32, as oneDNN's are."""
    if context.result.dtype == "float64" and arithmetic.precision > 24:
        return scaled_terms(values, scale, arithmetic)
    if FORMATS["float32"].largest < abs(scale) < math.inf:
        raise UndefinedCall(f"the scale {scale} overflows float32")
    error = abs(scale - float(np.float32(scale))) if math.isfinite(scale) else 0
    if abs(scale) < arithmetic.smallest_normal and arithmetic.flushes:
        error = abs(scale)
    return scaled_terms(values, scale, arithmetic, max(error, abs(scale) * arithmetic.unit * context.narrow))


def _weighted_sum(
    tensors: list[Array], scales: list[float], arithmetic: Arithmetic, context: Context
) -> Enclosure:
    terms = [
        _scaled(x.reshape(-1), scale, arithmetic, context) for x, scale in zip(tensors, scales, strict=True)
    ]
    total = add_up(joined(terms, lambda arrays: np.array(arrays).T), whole, arithmetic)
    return total.map(lambda array: array.reshape(tensors[0].shape))


def _scaled_sum_result(call: Call, dialect: Dialect) -> TensorType:
    scales = call.args["scales"]
    if len(scales) != len(call.inputs):
        raise InvalidCall("argument", f"there are {len(call.inputs)} inputs, but {len(scales)} scales")
    shape, dtype = signature_shape(call), (call.out and call.out.dtype) or call.x.dtype
    if dtype == "bool":
        raise UndefinedCall("a scaled sum is never a bool")
    if rare := {dtype, *[one.dtype for one in call.inputs.values()]} & set(ON_REQUEST):
        raise UndefinedCall(f"a scaled sum of {min(rare)} is left to each library")
    return TensorType(dtype, shape)


def _scaled_sum_arithmetic(call: Call, context: Context) -> Arithmetic:
    """Wide enough for every float input, and for the 32-bit inputs of an integer result."""
    dtypes = {tensor.dtype for tensor in call.inputs.values()}
    integral = context.result.dtype in INTS
    wide = "float64" in dtypes or (
        integral and any(one in INTS and NUMPY[one].itemsize >= 4 for one in dtypes)
    )
    return context.arithmetic("float64" if wide else "float32" if integral else None)


def _scaled_sum(call: Call, context: Context) -> Mapping[str, Enclosure]:
    total = _weighted_sum(context.arrays, call.args["scales"], _scaled_sum_arithmetic(call, context), context)
    return {"values": total if context.floating else nearest_integers(total, context.result.dtype)}


def _scaled_sum_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    result, gradients = context.result.dtype, {}
    for (name, tensor), scale in zip(call.inputs.items(), call.args["scales"], strict=True):
        if tensor.dtype in FLOATS and context.wants(name):
            arithmetic = context.arithmetic(tensor.dtype if result == "float64" else result)
            gradients[name] = _weighted_sum([call.grad.values], [scale], arithmetic, context)
    return gradients


def _check_index(index: Tensor) -> None:
    if index.dtype not in INTS:
        raise InvalidCall("dtype", f"index must hold integers, not {index.dtype}")
    if index.ndim > 1:
        raise InvalidCall("shape", f"index must have 1 dimension, not {index.ndim}")
    if index.dtype not in ("int32", "int64") or index.ndim == 0:
        raise UndefinedCall("an index that is not a vector of int32 or int64 is left to each library")


def check_index_range(index: Array, size: int, dialect: Dialect, used: bool = True) -> None:
    """`used` says whether any element is read or written by these indices."""
    least, most = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if not used and (most >= size or least < -size or (least < 0 and dialect[NEGATIVE_INDEX] == "error")):
        raise UndefinedCall("an index that no element uses need not be checked")
    if least < -size or most >= size:
        message = f"index {most if most >= size else least} is out of range for a size of {size}"
        if dialect[INDEX_RANGE] == "unchecked":
            raise UndefinedCall(message)
        raise InvalidCall("argument", message, INDEX_RANGE.name)
    if least < 0 and dialect[NEGATIVE_INDEX] == "error":
        raise InvalidCall("argument", f"index {least} is negative", NEGATIVE_INDEX.name)


def _index_add_result(call: Call, dialect: Dialect) -> TensorType:
    x, index, source = call.x, call.inputs["index"], call.inputs["source"]
    if x.ndim == 0:
        raise UndefinedCall("index_add on a 0-d tensor is left to each library")
    (axis,) = checked_axes(call.args["axis"], x.ndim, dialect)
    dtype = shared_dtype(x, source, dialect)
    # Libraries differ on an index of another rank, so `_check_index` has the say on that.
    shape = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    if source.shape != shape:
        raise InvalidCall("shape", f"source has shape {list(source.shape)}, not {list(shape)}")
    _check_index(index)
    check_index_range(index.values, x.shape[axis], dialect, used=source.size > 0)
    alpha = call.args["alpha"]
    if dtype in FLOAT8:
        raise UndefinedCall(f"index_add of {dtype} is left to each library")
    if dtype in RANGES and not (alpha % 1 == 0 and RANGES[dtype][0] <= alpha <= RANGES[dtype][1]):
        raise UndefinedCall(f"alpha={alpha} is not a value of {dtype}")
    return TensorType(dtype, x.shape)


def _positions(call: Call) -> tuple[int, Array]:
    """The axis, and the non-negative position along it of each slice of `source`."""
    axis = call.args["axis"] % call.x.ndim
    return axis, call.inputs["index"].values.astype(np.int64) % max(call.x.shape[axis], 1)


def _with_overflow_of(
    total: Enclosure, terms: Array, starts: Array, alpha: float, arithmetic: Arithmetic
) -> Enclosure:
    """Scaling last is sound, so the sum of the source may overflow before alpha shrinks it."""
    also = add_up(plain_terms(terms, arithmetic), segments(starts), arithmetic).also
    if also is None:
        return total
    also = also if alpha else (also != 0) * np.uint8(ALSO_NAN)
    return total.but(also=also if total.also is None else also | total.also)


def _index_add(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, source, alpha = call.x.values, call.inputs["source"].values, call.args["alpha"]
    if call.x.dtype in COMPLEX:
        pairs = zip(parts(x), parts(source), strict=True)
        halves = [on_reals(context, {"x": own, "source": added}) for own, added in pairs]
        return {"values": mixed(*[_index_add(half.call, half)["values"] for half in halves])}
    axis, positions = _positions(call)
    by_position = positions.argsort()
    ascending = positions[by_position]

    def compute(index: Index) -> Enclosure:
        first, stop, _ = index[axis].indices(x.shape[axis])
        chosen = by_position[ascending.searchsorted(first) : ascending.searchsorted(stop)]
        own = to_rows(x[index], (axis,))
        beside = (*index[:axis], slice(None), *index[axis + 1 :])
        added = to_rows(source[beside].take(chosen, axis), (axis,))
        # Each element of x starts a segment, and what is added to it follows.
        order = np.concatenate([np.arange(first, stop), positions[chosen]]).argsort(kind="stable")
        starts = np.flatnonzero(order < stop - first)

        def join(arrays: list[Array]) -> Array:
            return np.concatenate(arrays, -1)[:, order]

        if context.floating:
            arithmetic = context.arithmetic()
            terms = [plain_terms(own, arithmetic), _scaled(added, alpha, arithmetic, context)]
            total = add_up(joined(terms, join), segments(starts), arithmetic)
            if abs(alpha) < 1 and not np.abs(added).sum(dtype=arithmetic.work) < arithmetic.largest / 2:
                unscaled = join(
                    [np.where(np.isfinite(own), own.dtype.type(0), own), -added if alpha < 0 else added]
                )
                total = _with_overflow_of(total, unscaled, starts, alpha, arithmetic)
        else:
            total = Enclosure(np.add.reduceat(join([own, added * x.dtype.type(alpha)]), starts, -1, x.dtype))
        return total.map(lambda rows: from_rows(rows, x[index].shape, (axis,)))

    return {"values": blockwise(x.shape, compute)}


def _index_add_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    axis, positions = _positions(call)
    gathered, alpha = call.grad.values.take(positions, axis), call.args["alpha"]

    def scaled(index: Index) -> Enclosure:
        return _weighted_sum([gathered[index]], [alpha], context.arithmetic(), context)

    return {"x": Enclosure(call.grad.values), "source": blockwise(gathered.shape, scaled)}


_SCALES = Arg(
    "scales",
    "numbers",
    examples=(1, -1, 2, 0.5, -0.25, 3, 0.1, 0),
    meaning="One number for each of the list xs.",
)

OPS = (
    Op(
        "scaled_sum",
        "The sum of scales[i] * xs[i]. An integer result is rounded half to even and saturated, once.",
        Signature((Input("xs", many="count"),), (Output(dims="..."),), (_SCALES,), REALS, ("count",)),
        _scaled_sum,
        _scaled_sum_gradient,
        algebra="add",
        infer=_scaled_sum_result,
        terms=lambda call: len(call.inputs),
        rounds_to_integers=True,
    ),
    Op(
        "index_add",
        "A copy of x, with alpha times each slice of source added to the slice that index names.",
        Signature(
            (
                Input("x", "*rest places@axis"),
                Input("index", "slices", INDEX_DTYPES, below="places"),
                Input("source", "*rest slices@axis"),
            ),
            (Output(dims="*rest places@axis"),),
            (
                Arg("axis", "axis", 0, meaning="The axis along which index counts."),
                Arg("alpha", "number", 1, (1, 2, -1, 0.5, 3, 0.1), "The factor on source."),
            ),
            DTYPES + COMPLEX,
            along=("slices",),
        ),
        _index_add,
        _index_add_gradient,
        algebra="add",
        infer=_index_add_result,
        addends=("x",),
        terms=lambda call: 1 + int(np.unique_counts(_positions(call)[1]).counts.max(initial=0)),
        strict_destination=True,
        tile=sys.maxsize,  # it cuts along the indexed axis too, which the engine cannot
    ),
)
