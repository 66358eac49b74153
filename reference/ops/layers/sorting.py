"""sort, argsort, topk and searchsorted. The two zeros are equal, and so are all NaNs that sort together."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import OPEN, Enclosure, flagged
from opconform.reference.model.axes import checked_axes, to_rows
from opconform.reference.model.call import Call, InvalidCall, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, FORMATS, REALS, TYPES, Array, dtype_name
from opconform.reference.model.signature import Arg, Input, Output, Signature
from opconform.reference.op import Op, shared_dtype
from opconform.reference.rows import as_tensor

NAN_ORDER = Switch(
    "nan_order",
    "Where does NaN go in sort, argsort, topk and searchsorted?",
    "sort([1, -nan, 2], descending=true)",
    {
        "greatest": "[nan, 2, 1], and last when ascending",
        "last": "[2, 1, nan], and last when ascending too",
        "by_sign": "[2, 1, nan], but first if its sign bit is clear",
        "unspecified": "anything, which is not judged",
    },
)
TOPK_INDICES = Switch(
    "topk_indices",
    "What is the dtype of topk's indices?",
    "topk([3, 5], k=1)",
    {"int64": "[5] and int64 [1]", "int32": "[5] and int32 [1]"},
)


def _comparable(values: Array, context: Context) -> Array:
    """NumPy orders the half dtypes slowly, and bfloat16 without regard to NaN."""
    dtype = dtype_name(values)
    if dtype not in FLOATS:
        return values
    values = values.astype(np.float32) if TYPES[dtype].is_narrow else values
    if context.flushes(dtype) and ((np.abs(values) < FORMATS[dtype].smallest_normal) & (values != 0)).any():
        raise UndefinedCall("where subnormals are flushed, they may compare as zero or as themselves")
    return values


def _nan_sides(values: Array, descending: bool, context: Context) -> Array | None:
    """1 for a NaN that comes after the numbers, -1 for one before them, and 0 for a number."""
    if not (nan := values != values).any():
        return None
    if (answer := context.dialect[NAN_ORDER]) == "unspecified":
        raise UndefinedCall("the library does not say where NaN sorts")
    sides = nan * (1 - 2 * np.signbit(values) if answer == "by_sign" else 1)
    return np.asarray(-sides if descending and answer != "last" else sides)


def _same(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | ((first != first) & (second != second)))


@dataclass(frozen=True)
class _Order:
    """Rows in their stable order, of which the first `count` elements are asked for."""

    rows: Array
    sides: Array | None
    order: Array
    count: int
    stable: bool

    @staticmethod
    def of(call: Call, context: Context) -> "_Order":
        rows = _comparable(to_rows(call.x.values, _axes(call, context.dialect)), context)
        descending = call.args["largest" if "k" in call.args else "descending"]
        keys = rows if not descending else -rows if rows.dtype.kind == "f" else ~rows
        sides = _nan_sides(rows, descending, context)
        order = keys.argsort(-1, stable=True) if sides is None else np.lexsort((keys, sides), -1)
        count = call.args.get("k", rows.shape[1])
        return _Order(rows, sides, order.astype(np.int64, copy=False), count, call.args.get("stable", False))

    def ordered(self, rows: Array) -> Array:
        return np.take_along_axis(rows, self.order, -1)

    @cached_property
    def ranks(self) -> Array:
        """For each place in the order, how many different values come before it."""
        values = self.ordered(self.rows)
        new = ~_same(values[:, 1:], values[:, :-1])
        if self.sides is not None:
            new |= np.diff(self.ordered(self.sides)) != 0
        return np.pad(new.cumsum(-1), ((0, 0), (min(values.shape[1], 1), 0)))

    @property
    def has_choices(self) -> bool:
        """Whether equal elements may come in any order, and some that are asked for have an equal."""
        return not self.stable and not np.diff(self.ranks[:, : self.count + 1]).all()

    def unordered(self, values: Array) -> Array:
        """From one value for each of the first places in the order, to the elements there. Others get 0."""
        placed = np.zeros(self.rows.shape, values.dtype)
        np.put_along_axis(placed, self.order[:, : values.shape[1]], values, -1)
        return placed

    def values(self) -> Enclosure:
        return Enclosure(np.take_along_axis(self.rows, self.order[:, : self.count], -1))

    def indices(self) -> Enclosure:
        """Each must point at the value that belongs in its place, and none may come twice."""
        first = Enclosure(self.order[:, : self.count])
        if not self.has_choices:
            return first
        rank_of, wanted = self.unordered(self.ranks), self.ranks[:, : self.count]

        def accepts(got: Array) -> Array:
            inside = got.astype(np.int64).clip(0, self.rows.shape[1] - 1)
            by_index, again = inside.argsort(-1, stable=True), np.zeros(got.shape, bool)
            np.put_along_axis(
                again, by_index[:, 1:], np.diff(np.take_along_axis(inside, by_index, -1)) == 0, -1
            )
            return np.asarray((inside == got) & ~again & (np.take_along_axis(rank_of, inside, -1) == wanted))

        return first.but(accepts=accepts)

    def gradient(self, upstream: Array) -> Enclosure:
        """Each upstream element goes to where its value came from. Equal elements may exchange theirs."""
        exact = Enclosure(self.unordered(upstream.astype(np.promote_types(self.rows.dtype, np.float32))))
        if not self.has_choices:
            return exact
        rank_of = self.unordered(self.ranks)
        wanted = np.take_along_axis(exact.exact, np.lexsort((exact.exact, rank_of), -1), -1)

        def accepts(got: Array) -> Array:
            got = got.astype(wanted.dtype)
            order, valid = np.lexsort((got, rank_of), -1), np.zeros(got.shape, bool)
            np.put_along_axis(valid, order, _same(np.take_along_axis(got, order, -1), wanted), -1)
            return valid

        return flagged(exact, np.ones(exact.shape, bool), OPEN).but(accepts=accepts)


def _axes(call: Call, dialect: Dialect) -> tuple[int, ...]:
    return checked_axes(call.args["axis"], call.x.ndim, dialect)


def _evaluate(call: Call, context: Context, **outputs: Any) -> Mapping[str, Enclosure]:
    order, axes = _Order.of(call, context), _axes(call, context.dialect)
    return {name: as_tensor(part(order), context.result.shape, axes) for name, part in outputs.items()}


def _topk(call: Call, context: Context) -> Mapping[str, Enclosure]:
    found = _evaluate(call, context, values=_Order.values, indices=_Order.indices)
    indices = found["indices"]
    exact = indices.exact.astype(context.dialect[TOPK_INDICES], copy=False)
    return {**found, "indices": Enclosure(exact, accepts=indices.accepts)}


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    axes = _axes(call, context.dialect)
    found = _Order.of(call, context).gradient(to_rows(call.grad.values, axes))
    return {"x": as_tensor(found, call.x.shape, axes)}


def _check_ordered(call: Call) -> None:
    if call.x.dtype not in call.declaration.signature.dtypes:
        raise UndefinedCall(f"{call.op} of {call.x.dtype} is left to each library")


def _topk_type(call: Call, dialect: Dialect) -> TensorType:
    x, k, axes = call.x, call.args["k"], _axes(call, dialect)
    _check_ordered(call)
    if not axes:
        if k != 1:
            raise UndefinedCall("of a 0-d tensor, any other k than 1 is left to each library")
        return TensorType(x.dtype, ())
    if not 0 <= k <= x.shape[axes[0]]:
        raise InvalidCall("argument", f"k={k} is out of range for a length of {x.shape[axes[0]]}")
    return TensorType(x.dtype, (*x.shape[: axes[0]], k, *x.shape[axes[0] + 1 :]))


def _at_most_all(k: int, shapes: Mapping[str, Shape], args: Mapping[str, Any]) -> int:
    shape = shapes["x"] or (1,)
    return max(min(k, shape[args["axis"] % len(shape)]), 0)


def _search_type(call: Call, dialect: Dialect) -> TensorType:
    shared_dtype(call.x, call.inputs["y"], Dialect({"mixed_dtypes": "promote"}))
    _check_ordered(call)
    if call.x.ndim != 1:
        raise UndefinedCall("searching anything but a vector is left to each library")
    if call.args["side"] not in ("left", "right"):
        raise InvalidCall("argument", f"side is left or right, not {call.args['side']}")
    return TensorType("int64", call.inputs["y"].shape)


def _searchsorted(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, y = (_comparable(values, context) for values in context.arrays)
    if (x != x).any() or (x[1:] < x[:-1]).any():
        raise UndefinedCall("x must ascend, and hold no NaN")
    places, sides = x.searchsorted(y, call.args["side"]), _nan_sides(y, False, context)
    return {
        "values": Enclosure(np.asarray(places if sides is None else np.where(sides < 0, 0, places), np.int64))
    }


_ROWS, _ORDERED = "*rows *length@axis", (*REALS, "bool")
_AXIS = Arg("axis", "axis", -1, meaning="The axis to order along.")
_SORT_ARGS = (
    _AXIS,
    Arg("descending", "bool", False, meaning="Whether the greatest comes first."),
    Arg("stable", "bool", True, meaning="Whether equal elements keep their order, in either direction."),
)
_K = Arg("k", "integer", ..., (1, 2, 3, 5, 8, 17, 64, 0), "How many elements it gives.", _at_most_all)

OPS = (
    Op(
        "sort",
        "The elements along an axis in order.",
        Signature((Input("x", _ROWS),), (Output(dims=_ROWS),), _SORT_ARGS, _ORDERED, ("length",)),
        lambda call, context: _evaluate(call, context, values=_Order.values),
        _gradient,
        algebra="sort",
        strict_destination=True,
    ),
    Op(
        "argsort",
        "The indices that put the elements along an axis in order.",
        Signature(
            (Input("x", _ROWS),), (Output(dims=_ROWS, dtype="int64"),), _SORT_ARGS, _ORDERED, ("length",)
        ),
        lambda call, context: _evaluate(call, context, values=_Order.indices),
        algebra="sort",
        strict_destination=True,
    ),
    Op(
        "topk",
        "The k greatest or least elements along an axis, in order, and their indices (any, of a tie).",
        Signature(
            (Input("x", _ROWS),),
            (Output(), Output("indices", dtype="int64")),
            (_K, _AXIS, Arg("largest", "bool", True, meaning="Whether it gives the greatest, or the least.")),
            REALS,
            ("length",),
        ),
        _topk,
        _gradient,
        algebra="sort",
        infer=_topk_type,
        strict_destination=True,
    ),
    Op(
        "searchsorted",
        "For each element of y, the index at which it would go into the ascending vector x.",
        Signature(
            (Input("x", "length", values="sorted"), Input("y", "*queries")),
            (Output(dims="*queries", dtype="int64"),),
            (
                Arg(
                    "side",
                    "choice",
                    "left",
                    ("left", "right"),
                    "Whether it goes before its equals, or after.",
                ),
            ),
            REALS,
            ("length",),
        ),
        _searchsorted,
        algebra="sort",
        infer=_search_type,
        strict_destination=True,
    ),
)
