"""Scaled dot-product attention: softmax(scale * q @ k.mT + mask) @ v, a block of queries at a time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_ANY, ALSO_NAN, OPEN, Enclosure, ball, flagged
from opconform.reference.bounds.pieces import BLOCK, Index, block_indices
from opconform.reference.model.call import Call, InvalidCall, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Op, signature_result
from opconform.reference.ops.attention.passes import Terms, average, backward
from opconform.reference.ops.attention.scores import Operand, Precision, Weights, weights_of

CAUSAL_ALIGNMENT = Switch(
    "causal_alignment",
    "Where does a causal mask's diagonal lie when queries and keys differ in number?",
    "attention(q=[[0]], k=[[0], [0]], v=[[1], [3]], causal=True)",
    {"top_left": "1: the first query sees the first key", "bottom_right": "2: the last query sees every key"},
)
MASKED_ROW = Switch(
    "masked_row",
    "What does attention give a query that may see no key?",
    "attention(q=[[0]], k=[[0], [0]], v=[[1], [3]], mask=[[False, False]])",
    {"zero": "0", "nan": "nan", "mean": "2, as if it saw all alike", "undefined": "anything"},
)
MASKED_NAN = Switch(
    "masked_nan",
    "May a NaN or an infinity in a masked key or value reach the result of attention?",
    "attention(q=[[0]], k=[[0], [0]], v=[[1], [nan]], mask=[[True, False]])",
    {"leaks": "1, or nan from 0 * nan", "hidden": "1"},
)

_MOST_SCORES = 3 << 19  # of a generated call
_WIDTH_OF_A_SCORE = 48  # columns, whose products cost as much as the rest of the work on a score


def _result(call: Call, dialect: Dialect) -> TensorType:
    try:
        result = signature_result(call, dialect)
    except InvalidCall:
        q, k, v = (call.inputs[name].shape for name in "qkv")
        if not len(q) == len(k) == len(v) == 4 or 1 in (*q[:2], *k[:2], *v[:2]):
            raise UndefinedCall("libraries differ in the ranks that they take, and broadcast") from None
        raise
    if call.args["scale"] is None and not call.x.shape[-1]:
        raise UndefinedCall("a width of 0 has no default scale")
    return result


def _scale(call: Call) -> float:
    given = call.args["scale"]
    return 1 / math.sqrt(call.x.shape[-1]) if given is None else float(given)


class _Block(NamedTuple):
    queries: Index  # into [batch, heads, group, queries]
    q: Operand
    k: Operand
    v: Operand
    weights: Weights

    @property
    def heads(self) -> Index:
        return self.queries[:2]


@dataclass(frozen=True)
class _Grouped:
    """A call whose tensors are seen as [batch, heads, group, length, width]."""

    call: Call
    context: Context
    precision: Precision

    @property
    def rows(self) -> tuple[int, ...]:
        sizes = self.call.sizes
        return tuple([sizes[name] for name in ("batch", "heads", "group", "queries")])

    def grouped(self, values: Array) -> Array:
        return values.reshape(*self.rows, values.shape[-1])

    def _last_seen(self, queries: int, keys: int) -> Array:
        if not self.call.args["causal"]:
            return np.full((queries, 1), keys)
        at_bottom = queries != keys and self.context.dialect[CAUSAL_ALIGNMENT] == "bottom_right"
        return np.arange(queries)[:, None] + (keys - queries) * at_bottom

    def __iter__(self) -> Iterator[_Block]:
        q, k, v, *masks = self.context.arrays
        rows, keys, precision = self.rows, k.shape[2], self.precision
        masks = [self.grouped(np.broadcast_to(mask, (*q.shape[:3], keys))) for mask in masks]
        q, last_seen, held = self.grouped(q), self._last_seen(rows[3], keys), None
        widths = q.shape[-1] + v.shape[-1]
        # Each block reads all of its heads' keys, so where those are many it takes several queries.
        for index in block_indices(rows, max(BLOCK // max(keys, widths, 1), min(rows[3], widths // 8), 1)):
            if held is None or held[0] != index[:2]:
                held = index[:2], [Operand.of(one[index[:2]][:, :, None], precision) for one in (k, v)]
            seen, bias = np.arange(keys) <= last_seen[index[3]], None
            for mask in masks:
                bias = None if mask.dtype == bool else precision.wide.widen(mask[index])
                seen = seen & (mask[index] if bias is None else bias != -np.inf)
            queries, (own_k, own_v) = Operand.of(q[index], precision), held[1]
            weights = weights_of(queries, own_k, bias, seen, _scale(self.call), precision)
            yield _Block(index, queries, own_k, own_v, weights)


def _with_values(found: Enclosure, where: Array, values: Array | float) -> Enclosure:
    """Only these will do where the mask is set."""
    exact, low, high = (np.where(where, values, one) for one in (found.exact, found.low, found.high))
    return Enclosure(exact, low, high, None if found.also is None else found.also * ~where)


def _blank_rows(block: _Block, found: Enclosure, context: Context) -> Enclosure:
    """The rows that see no key. They come as zeros."""
    blank = np.asarray(~block.weights.seen.any(-1, keepdims=True))
    if not blank.any() or (answer := context.dialect[MASKED_ROW]) == "zero":
        return found
    if answer == "undefined" or not block.weights.exact.shape[-1]:
        return found.allowing(undefined=blank)
    if answer == "nan":
        return _with_values(found, blank, np.nan)
    nothing = Operand(block.q.values * 0, block.q.sizes * 0, None)
    keys, every = block.k._replace(given=None), np.ones(block.weights.exact.shape[-1], bool)
    mean = average(weights_of(nothing, keys, None, every, 1, block.weights.precision), block.v)
    return ball(np.where(blank, mean.exact, found.exact), np.where(blank, mean.radius, found.radius))


def _meets(keys: Array, places: Array) -> Array:
    """For each query and column, whether one of these keys has a value at such a place."""
    return np.asarray(keys.astype(np.float32) @ places.astype(np.float32) > 0)


def _with_special_values(block: _Block, found: Enclosure, context: Context) -> Enclosure:
    weights, v = block.weights, block.v
    seen = np.broadcast_to(weights.seen, weights.exact.shape)
    values, (maybe_nan, leaks) = np.where(weights.spoiled, np.nan, 0.0), np.zeros((2, 1), bool)
    if weights.special is not None:
        # A score of -inf has no weight, but a block of nothing else may have NaN.
        maybe_nan = (seen & (weights.special != 0)).any(-1, keepdims=True)
        leaks = (~seen & (weights.special != 0)).any(-1, keepdims=True)
    if v.given is not None:
        for value, places in (
            (np.inf, v.given == np.inf),
            (-np.inf, v.given == -np.inf),
            (np.nan, np.isnan(v.given)),
        ):
            values = values + np.where(_meets(seen, places), value, 0)
        # The weight of an infinite value may underflow.
        maybe_nan, leaks = maybe_nan | np.isinf(values), leaks | _meets(~seen, ~np.isfinite(v.given))
    if leaks.any() and context.dialect[MASKED_NAN] == "leaks":
        maybe_nan = maybe_nan | leaks
    found = _with_values(found, (values != 0) & ~weights.lost, values)
    return flagged(found, maybe_nan, ALSO_NAN | OPEN)


def _attention(call: Call, context: Context) -> Mapping[str, Enclosure]:
    grouped = _Grouped(call, context, Precision.of(context))
    shape = (*grouped.rows, context.result.shape[-1])
    (exact, low, high), also = np.empty((3, *shape), grouped.precision.wide.work), np.zeros(shape, np.uint8)
    for block in grouped:
        weights = block.weights
        found = _blank_rows(block, ball(*average(weights, block.v)), context)
        found = flagged(found, weights.unsteady, ALSO_ANY)
        if weights.special is not None or block.v.given is not None or weights.spoiled.any():
            found = _with_special_values(block, found, context)
        exact[block.queries], low[block.queries], high[block.queries] = found.exact, found.low, found.high
        also[block.queries] = 0 if found.also is None else found.also
    whole = Enclosure(exact, low, high, also if also.any() else None)
    return {"values": whole.map(lambda array: array.reshape(context.result.shape))}


def _has_no_gradient(block: _Block, upstream: Operand, context: Context) -> Array:
    """For each head of the block. Which gradients a NaN or an infinity reaches depends on the method."""
    undefined = block.weights.spoiled.any((2, 3, 4))
    for operand in (block.q, block.k, block.v, upstream):
        if operand.given is not None:
            undefined = undefined | ~np.isfinite(operand.given).all((2, 3, 4))
    blank = np.broadcast_to(~block.weights.seen.any(-1), block.weights.exact.shape[:-1]).any((2, 3))
    return np.asarray(undefined | (blank if blank.any() and context.dialect[MASKED_ROW] != "zero" else False))


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    grouped, scale = _Grouped(call, context, Precision.of(context)), _scale(call)
    precision, (batch, heads, group, queries) = grouped.precision, grouped.rows
    shapes = {"q": grouped.grouped(call.x.values).shape, "k": call.shapes["k"], "v": call.shapes["v"]}
    sums = {name: Terms(*np.zeros((3, *shape), precision.wide.work)) for name, shape in shapes.items()}
    undefined, above = np.zeros((batch, heads), bool), grouped.grouped(call.grad.values)
    for block in grouped:
        upstream = Operand.of(above[block.queries], precision)
        parts = backward(block.weights, block.q, block.k, block.v, upstream, scale)
        undefined[block.heads] |= _has_no_gradient(block, upstream, context)
        for name, terms in zip("qkv", parts, strict=True):
            for total, part in zip(sums[name], terms, strict=True):
                total[block.queries if name == "q" else block.heads] += part if name == "q" else part.sum(2)
    # Each head of a group may store its share. A gradient may be stored before it is scaled, and the other
    # operand may have been scaled and stored.
    shared = int(group > 1)
    radii = {
        "q": sums["q"].radius(shapes["k"][2], 3, scale, precision),
        "k": sums["k"].radius(group * queries, 3 + shared * group, scale, precision),
        "v": sums["v"].radius(group * queries, shared * group, 1, precision),
    }
    return {
        name: ball(sums[name].exact, radius)
        .allowing(undefined=undefined.reshape(batch, heads, *[1] * (radius.ndim - 2)))
        .map(lambda array, name=name: array.reshape(call.shapes[name]))  # type: ignore[misc]
        for name, radius in radii.items()
    }


def _cost(call: Call) -> float:
    q, v = call.x, call.inputs["v"]
    if not q.ndim == v.ndim == 4:
        return 0
    # Extended precision has no BLAS.
    columns = (q.shape[3] + v.shape[3]) * (16 if q.dtype == "float64" else 0.25)
    scores = math.prod(q.shape[:3]) * v.shape[2] * (1 + columns / _WIDTH_OF_A_SCORE)
    return scores * (3 if call.grad else 1) / _MOST_SCORES


OPS = (
    Op(
        "attention",
        "softmax(scale * q @ k.mT + mask) @ v. Each head of k and v serves a group of adjacent heads of q. "
        "A boolean mask is true where a query may see a key, and a float one is added to the scores.",
        Signature(
            (
                Input("q", "batch heads*group queries width"),
                Input("k", "batch heads keys width"),
                Input("v", "batch heads keys value_width"),
                Input(
                    "mask",
                    "#batch? #heads*group? #queries #keys",
                    ("bool", T),
                    values="mask",
                    optional=True,
                    constant=True,
                ),
            ),
            (Output(dims="batch heads*group queries value_width"),),
            (
                Arg(
                    "causal", "bool", False, meaning="Whether a query sees only the keys up to its own place."
                ),
                Arg("scale", "number", None, (1.0, 0.3, 0.125), "By default, 1 / sqrt(width)."),
            ),
            dtypes=FLOATS,
            along=("keys", "queries", "width", "value_width"),
        ),
        _attention,
        _gradient,
        algebra="attention",
        infer=_result,
        terms=lambda call: call.inputs["k"].shape[2],
        cost=_cost,
        tile=1 << 62,  # it cuts a call itself
    ),
)
