"""Sparse COO tensors: coalesce, is_coalesced and to_dense."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.summation import add_up, plain_terms, segments
from opconform.reference.model.call import Call, InvalidCall, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import ENTRIES, Input, Output, Signature
from opconform.reference.op import Op

SHORT_IS_COALESCED = Switch(
    "short_is_coalesced",
    "Is a new sparse tensor with fewer than two entries coalesced?",
    "is_coalesced(coo(indices=[[0]], values=[1]))",
    {"yes": "true", "no": "false"},
)
SPARSE_INDEX_DTYPE = Switch(
    "sparse_index_dtype",
    "What is the dtype of a coalesced tensor's indices?",
    "coalesce(coo(indices=int32 [[0, 0]], values=[1, 2]))",
    {"int64": "int64 [[0]]", "same": "int32 [[0]]"},
)

_LARGEST_DENSE = 1 << 27  # elements


class _Merge(NamedTuple):
    order: Array  # the entries, sorted by their indices
    starts: Array  # where in `order` each distinct index begins
    indices: Array  # the distinct indices

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts, append=self.order.size)


def _indices(x: Tensor) -> Array:
    if x.indices is None:
        raise InvalidCall("layout", "x must be a sparse tensor")
    if ((x.indices < 0) | (x.indices >= np.array(x.shape[: len(x.indices)])[:, None])).any():
        raise UndefinedCall("libraries need not check that sparse indices are in range")
    return x.indices


def _merge(x: Tensor) -> _Merge:
    indices = _indices(x)
    # Sorting key by key needs no flat position, which could overflow.
    order = np.lexsort(indices[::-1]) if len(indices) else np.arange(indices.shape[1])
    ordered = indices[:, order]
    new = np.ones(order.size, bool)
    new[1:] = (ordered[:, 1:] != ordered[:, :-1]).any(0)
    return _Merge(order, np.flatnonzero(new), ordered[:, new])


def _merged_values(x: Tensor, merge: _Merge, context: Context) -> Enclosure:
    dense = x.values.shape[1:]
    rows = x.values[merge.order].reshape(merge.order.size, math.prod(dense)).T
    if x.dtype in FLOATS:
        arithmetic = context.arithmetic()
        total = add_up(plain_terms(rows, arithmetic), segments(merge.starts), arithmetic)
    else:
        total = Enclosure(np.add.reduceat(rows, merge.starts, -1, rows.dtype))
    return total.map(lambda array: array.T.reshape(merge.starts.size, *dense))


def _coalesce_result(call: Call, dialect: Dialect) -> TensorType:
    return TensorType(call.x.dtype, (_merge(call.x).starts.size, *call.x.values.shape[1:]))


def _coalesce(call: Call, context: Context) -> Mapping[str, Enclosure]:
    merge = _merge(call.x)
    indices = merge.indices
    if indices.dtype != np.int64 and context.dialect[SPARSE_INDEX_DTYPE] == "int64":
        indices = indices.astype(np.int64)
    values = _merged_values(call.x, merge, context)
    return {"values": values, "indices": Enclosure(indices), "coalesced": Enclosure(np.array(True))}


def _coalesce_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    """With respect to the values as they were given: each gets the upstream of the entry it went into."""
    assert call.grad
    merge = _merge(call.x)
    return {"x": Enclosure(call.grad.values.repeat(merge.sizes, 0)[merge.order.argsort()])}


def _is_coalesced_result(call: Call, dialect: Dialect) -> TensorType:
    _indices(call.x)
    return TensorType("bool", ())


def _is_coalesced(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x = call.x
    flag = x.coalesced or (len(x.values) < 2 and context.dialect[SHORT_IS_COALESCED] == "yes")
    return {"values": Enclosure(np.array(flag))}


def _to_dense_result(call: Call, dialect: Dialect) -> TensorType:
    if call.x.indices is None:
        raise UndefinedCall("to_dense of a dense tensor is left to each library")
    if call.x.size > _LARGEST_DENSE:
        raise UndefinedCall(f"a dense result of more than {_LARGEST_DENSE} elements is not judged")
    _indices(call.x)
    return TensorType(call.x.dtype, call.x.shape)


def _entries(indices: Array) -> tuple[Array, ...]:
    """An index that picks one slice for each entry, of a tensor with a new first axis of size 1."""
    return (np.zeros(indices.shape[1], np.intp), *indices)


def _to_dense(call: Call, context: Context) -> Mapping[str, Enclosure]:
    merge = _merge(call.x)

    def scattered(values: Array) -> Array:
        dense = np.zeros(call.x.shape, values.dtype)
        dense[None][_entries(merge.indices)] = values
        return dense

    return {"values": _merged_values(call.x, merge, context).map(scattered)}


def _to_dense_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    return {"x": Enclosure(call.grad.values[None][_entries(_indices(call.x))])}


def _most_duplicates(call: Call) -> int:
    return int(_merge(call.x).sizes.max(initial=0))


def _signature(*outputs: Output) -> Signature:
    return Signature((Input("x", sparse=True),), outputs, along=(ENTRIES,))


OPS = (
    Op(
        "coalesce",
        "A sparse tensor with its indices sorted, and the values at equal indices summed.",
        _signature(Output(), Output("indices", dtype="int64"), Output("coalesced", "", "bool")),
        _coalesce,
        _coalesce_gradient,
        algebra="add",
        infer=_coalesce_result,
        terms=_most_duplicates,
    ),
    Op(
        "is_coalesced",
        "Whether a sparse tensor is marked as coalesced.",
        _signature(Output(dims="", dtype="bool")),
        _is_coalesced,
        algebra="logic",
        infer=_is_coalesced_result,
        terms=lambda call: len(call.x.values),
    ),
    Op(
        "to_dense",
        "A sparse tensor as a dense one, with the values at equal indices summed.",
        _signature(Output(dims="...")),
        _to_dense,
        _to_dense_gradient,
        algebra="add",
        infer=_to_dense_result,
        terms=_most_duplicates,
    ),
)
