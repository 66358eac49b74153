"""embedding, take_along_axis and scatter_add. The gradient of taking is adding up, and vice versa."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.pieces import Index, blockwise
from opconform.reference.bounds.summation import add_up, plain_terms, segments
from opconform.reference.model.axes import checked_axes
from opconform.reference.model.call import (
    Call,
    InvalidCall,
    Shape,
    Tensor,
    TensorType,
    UndefinedCall,
    signature_shape,
)
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, INTS, Array, dtype_name
from opconform.reference.model.signature import INDEX_DTYPES, Arg, Input, Output, Signature
from opconform.reference.op import Op, shared_dtype
from opconform.reference.ops.weighted import check_index_range


def check_index_dtype(name: str, index: Tensor) -> None:
    if index.dtype not in INTS and index.size:
        raise InvalidCall("dtype", f"{name} must hold integers, not {index.dtype}")
    if index.dtype not in INDEX_DTYPES:
        raise UndefinedCall(f"{name} of {index.dtype} is left to each library")


def _sums_at(places: Array, terms: Array, count: int, context: Context) -> Enclosure:
    """Of shape [count, width]: for each place, the sum of the rows of `terms` that `places` sends to it."""
    order = places.argsort(stable=True)
    ascending = places[order]

    def compute(index: Index) -> Enclosure:
        first, stop, _ = index[0].indices(count)
        chosen = slice(*ascending.searchsorted([first, stop]))
        used, starts = np.unique(ascending[chosen], return_index=True)
        rows = terms[order[chosen], index[1]].T

        def spread(sums: Array) -> Array:
            whole = np.zeros((stop - first, len(rows)), sums.dtype)
            whole[used - first] = sums.T
            return whole

        if not rows.size:
            return Enclosure(np.zeros((stop - first, len(rows)), np.float64 if floating else terms.dtype))
        if not floating:
            return Enclosure(np.add.reduceat(rows, starts, -1, rows.dtype)).map(spread)
        arithmetic = context.arithmetic()
        return add_up(plain_terms(rows, arithmetic), segments(starts), arithmetic).map(spread)

    floating = dtype_name(terms) in FLOATS
    return blockwise((count, terms.shape[1]), compute)


def _embedding_type(call: Call, dialect: Dialect) -> TensorType:
    index, padding = call.inputs["index"], call.args["padding_idx"]
    check_index_dtype("index", index)
    shape, rows = signature_shape(call), call.x.shape[0]
    if padding is not None and not -rows <= padding < rows:
        raise UndefinedCall(f"padding_idx {padding} is no row of the table")
    check_index_range(index.values, rows, dialect, used=math.prod(shape) > 0)
    return TensorType(call.x.dtype, shape)


def _embedding_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    (rows, width), padding = call.x.shape, call.args["padding_idx"]
    places = call.inputs["index"].values.ravel().astype(np.int64) % max(rows, 1)
    kept = slice(None) if padding is None else places != padding % rows
    return {"x": _sums_at(places[kept], call.grad.values.reshape(places.size, width)[kept], rows, context)}


def _padding_row(padding: int | None, shapes: Mapping[str, Shape], args: Mapping[str, Any]) -> int | None:
    rows = (*shapes["x"], 0)[0]
    return None if padding is None or not rows else max(min(padding, rows - 1), -rows)


def _one_axis(call: Call, index: str, dialect: Dialect) -> int:
    x, given = call.x, call.inputs[index]
    if not (x.ndim and given.ndim):
        raise UndefinedCall(f"{call.op} with a 0-d tensor is left to each library")
    (axis,) = checked_axes(call.args["axis"], x.ndim, dialect)
    check_index_dtype(index, given)
    if given.ndim != x.ndim:
        mistake = f"{index} has {given.ndim} dimensions, but x has {x.ndim}"
        raise InvalidCall("shape", mistake) if given.size else UndefinedCall(mistake)
    return axis


def _taken(values: Array, call: Call, index: str) -> Array:
    return np.take_along_axis(values, call.inputs[index].values, call.args["axis"])


def _flat_places(call: Call, index: str) -> Array:
    """For each index, after broadcasting, the position in the flattened x of the element that it names."""
    return _taken(np.arange(call.x.size).reshape(call.x.shape), call, index)


def _take_type(call: Call, dialect: Dialect) -> TensorType:
    axis, index = _one_axis(call, "y", dialect), call.inputs["y"].values
    shape, size = signature_shape(call), call.x.shape[axis]
    if index.size and not -size <= index.min() <= index.max() < size:
        raise UndefinedCall(f"libraries need not check that an index is in range for a size of {size}")
    return TensorType(call.x.dtype, shape)


def _flat_sums(places: Array, terms: Array, shape: Shape, context: Context) -> Enclosure:
    return _sums_at(places, terms[:, None], math.prod(shape), context).map(lambda sums: sums.reshape(shape))


def _take_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    return {"x": _flat_sums(_flat_places(call, "y").ravel(), call.grad.values.ravel(), call.x.shape, context)}


def _scatter_type(call: Call, dialect: Dialect) -> TensorType:
    x, index, source = call.inputs.values()
    axis, dtype = _one_axis(call, "index", dialect), shared_dtype(x, source, dialect)
    room = (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :])
    if not index.shape == room == source.shape:
        said = f"index has shape {list(index.shape)}, x {list(x.shape)} and source {list(source.shape)}"
        smaller = source.ndim == x.ndim and np.all(index.shape <= np.minimum(room, source.shape))
        # PyTorch takes an index that covers only a part of the others, and NumPy broadcasts a size of 1.
        if smaller or not index.size or 1 in (*room, *source.shape) or source.ndim < x.ndim:
            raise UndefinedCall(f"{said}, which is left to each library")
        raise InvalidCall("shape", said)
    check_index_range(index.values, x.shape[axis], dialect)
    return TensorType(dtype, x.shape)


def _scatter_add(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, source = call.x.values, call.inputs["source"].values
    places = np.concatenate([np.arange(x.size), _flat_places(call, "index").ravel()])
    return {"values": _flat_sums(places, np.concatenate([x.ravel(), source.ravel()]), x.shape, context)}


def _scatter_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    return {"x": Enclosure(call.grad.values), "source": Enclosure(_taken(call.grad.values, call, "index"))}


def _most_at_one_place(places: Array) -> int:
    return int(np.unique_counts(places).counts.max(initial=1))


def _axis(default: int) -> Arg:
    return Arg("axis", "axis", default, meaning="The axis along which the indices count.")


OPS = (
    Op(
        "embedding",
        "The rows of the table x that index names.",
        Signature(
            (Input("x", "vocabulary width"), Input("index", "*tokens", INDEX_DTYPES, below="vocabulary")),
            (Output(dims="*tokens width"),),
            (Arg("padding_idx", "integer", None, (0, 1, -1), "A row that gets no gradient.", _padding_row),),
            along=("tokens",),
        ),
        lambda call, context: {"values": Enclosure(call.x.values.take(call.inputs["index"].values, 0))},
        _embedding_gradient,
        algebra="gather",
        infer=_embedding_type,
        terms=lambda call: _most_at_one_place(call.inputs["index"].values) if call.grad else 1,
    ),
    Op(
        "take_along_axis",
        "The elements of x at the indices y along an axis. A negative index counts from the end.",
        Signature(
            (
                Input("x", "places@axis *#rest"),
                Input("y", "picks@axis *#rest", INDEX_DTYPES[:1], below="places", also=(-1,)),
            ),
            (Output(dims="picks@axis *rest"),),
            (_axis(-1),),
            along=("picks",),
        ),
        lambda call, context: {"values": Enclosure(_taken(call.x.values, call, "y"))},
        _take_gradient,
        algebra="gather",
        infer=_take_type,
        terms=lambda call: _most_at_one_place(_flat_places(call, "y")) if call.grad else 1,
        strict_destination=True,
    ),
    Op(
        "scatter_add",
        "A copy of x, with each element of source added at the position that index gives along an axis.",
        Signature(
            (
                Input("x", "*rest places@axis"),
                Input("index", "*rest picks@axis", INDEX_DTYPES, below="places"),
                Input("source", "*rest picks@axis"),
            ),
            (Output(dims="*rest places@axis"),),
            (_axis(0),),
            along=("picks",),
        ),
        _scatter_add,
        _scatter_gradient,
        algebra="gather",
        infer=_scatter_type,
        addends=("x",),
        terms=lambda call: 1 + _most_at_one_place(_flat_places(call, "index")),
        strict_destination=True,
    ),
)
