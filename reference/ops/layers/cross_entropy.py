"""cross_entropy of logits against class indices."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opconform.reference.bounds.balls import Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_NAN, OPEN, Enclosure, ball, flagged
from opconform.reference.bounds.losses import check_loss, coarse, reduced, reduction_arg, shared
from opconform.reference.bounds.pieces import ALL, BLOCK, Blockwise, Index
from opconform.reference.bounds.shifting import Shifted, log_softmax_of, shifted_rows
from opconform.reference.model.axes import from_rows, to_rows
from opconform.reference.model.call import Call, InvalidCall, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import INDEX_DTYPES, Arg, Input, Output, Signature, T
from opconform.reference.op import Op
from opconform.reference.ops.layers.indexing import check_index_dtype
from opconform.reference.ops.weighted import INDEX_RANGE

EMPTY_MEAN_LOSS = Switch(
    "empty_mean_loss",
    "What is the mean cross-entropy if every target is ignored?",
    "cross_entropy([[1, 2]], target=[-100])",
    {"nan": "NaN", "zero": "0"},
)


@dataclass(frozen=True)
class _Rows:
    """Some samples of a call, with a row of logits for each of their targets."""

    logits: Array  # [rows, classes]
    targets: Array  # [rows, 1]; 0 where it is ignored
    counts: Array  # whether it is not
    context: Context

    @cached_property
    def weights(self) -> Array:
        weight = self.context.call.inputs.get("weight")
        return self.context.arithmetic().widen(weight.values if weight else np.ones(self.logits.shape[1]))

    @cached_property
    def shifted(self) -> Shifted:
        return shifted_rows(self.logits, self.context)

    @cached_property
    def log_shares(self) -> Enclosure:
        """log_softmax. As x - logsumexp(x), it also has the error of a number of the maximum's size."""
        found, peak = log_softmax_of(self.shifted, self.context), self.shifted.peak
        rounding = self.context.arithmetic().growth(4) * (np.abs(peak) + self.shifted.logarithm)
        return ball(found.exact, np.where(found.exact == -np.inf, 0, found.radius + rounding))

    def at_targets(self, values: Array) -> Array:
        return np.take_along_axis(np.broadcast_to(values, self.logits.shape), self.targets, -1)

    def only_counted(self, found: Enclosure) -> Enclosure:
        return ball(np.where(self.counts, found.exact, 0), np.where(self.counts, found.radius, 0))


def _class_axis(call: Call) -> tuple[int]:
    return (min(call.x.ndim - 1, 1),)


def _blocks(call: Call, context: Context) -> Iterator[tuple[Index, _Rows]]:
    """Cut along the first axis, which the engine cannot do for a result that lacks it."""
    x, target = call.x.values, call.inputs["target"].values
    step = max(BLOCK // max(math.prod(x.shape[1:]), 1), 1)
    for start in range(0, len(x), step) if x.ndim > 1 else [0]:
        index = (slice(start, start + step),) if x.ndim > 1 else ()
        targets = target[index].reshape(-1, 1).astype(np.int64)
        counts = targets != call.args["ignore_index"]
        yield index, _Rows(to_rows(x[index], _class_axis(call)), targets * counts, counts, context)


def _losses(rows: _Rows) -> Enclosure:
    """-(1 - s) w[t] log p[t] - s / classes * sum(w log p), for a smoothing s."""
    context, smoothing = rows.context, rows.context.args["label_smoothing"]
    steps, wide = Steps.backward(context), coarse(context)
    losses = steps.store(-rows.log_shares.map(rows.at_targets))
    if "weight" in context.call.inputs:
        losses = steps.multiply(losses, rows.at_targets(rows.weights))
    if smoothing:
        classes = rows.logits.shape[1]
        spread = wide.store(wide.total(steps.multiply(steps.store(-rows.log_shares), rows.weights)))
        # A kernel of one pass takes sum(w) * logsumexp(x) - sum(w x), where the logits' own size counts.
        sizes = (np.abs(steps.wide.widen(rows.logits) * rows.weights)).sum(-1, keepdims=True)
        spread = spread.widened(2 * steps.wide.growth(classes + 2) * sizes)
        spread = spread.widened(np.where(2 * sizes > steps.wide.largest, np.inf, 0))
        shares = wide.multiply(wide.store(1 - smoothing), losses), wide.multiply(smoothing / classes, spread)
        losses = steps.add(*map(steps.store, shares))
    return rows.only_counted(losses)


def _divisor(call: Call, context: Context) -> Enclosure | None:
    """For a mean, the sum of the weights of the targets that count."""
    if call.args["reduction"] != "mean":
        return None
    targets, steps = call.inputs["target"].values.ravel(), Steps.forward(context)
    targets = targets[targets != call.args["ignore_index"]]
    if weight := call.inputs.get("weight"):
        return steps.summed_to((), weight.values[targets]).make()
    return steps.read(targets.size)


def _counts_none(call: Call) -> bool:
    return not (call.inputs["target"].values != call.args["ignore_index"]).any()


def _evaluate(call: Call, context: Context) -> Mapping[str, Enclosure]:
    shape, reduction = context.result.shape, call.args["reduction"]
    if _counts_none(call):
        nan = reduction == "mean" and context.dialect[EMPTY_MEAN_LOSS] == "nan"
        return {"values": Enclosure(np.full(shape, np.nan if nan else 0.0))}
    parts = [_losses(rows) for _, rows in _blocks(call, context)]
    losses = ball(np.concatenate([one.exact for one in parts]), np.concatenate([one.radius for one in parts]))
    if reduction == "none":
        return {"values": losses.map(lambda column: column.reshape(shape))}
    return {"values": reduced([(losses, np.array(False))], _divisor(call, context), context)}


def _row_gradient(rows: _Rows, upstream: Array, divisor: Enclosure | None) -> Enclosure:
    """p sum(h) - h, where h is the upstream of -log p: its row's, times each class's weight in the loss."""
    context, smoothing = rows.context, rows.context.args["label_smoothing"]
    steps, classes = Steps.backward(context), rows.logits.shape[1]
    above = shared(upstream, divisor, context)
    weights = rows.weights * ((np.arange(classes) == rows.targets) * (1 - smoothing) + smoothing / classes)
    each = steps.multiply(above, steps.store(weights))
    if smoothing:
        each = steps.store(steps.store(each))
    saved = steps.store(rows.log_shares)
    # A logarithm that overflows downward is still a share of zero.
    shares = steps.exp(ball(saved.exact, np.where(saved.exact < -steps.stored.largest / 2, 0, saved.radius)))
    found = steps.add(steps.multiply(shares, steps.store(steps.total(each))), -each)
    # A fused kernel stores the gradient during the forward pass, and scales it by the upstream later.
    scales = above.reach + steps.read(upstream).reach + 1
    found = found.widened(steps.stored.unit * found.reach + 2 * steps.stored.underflow * scales)
    found = steps.through_peak(found, saved.exact, each.reach.sum(-1, keepdims=True))
    # Autograd multiplies an ignored row's shares by zero, which makes NaN of those that are not finite.
    spoilt = ~rows.counts & ~(np.isfinite(rows.shifted.peak) & np.isfinite(above.exact))
    found = rows.only_counted(found).allowing(undefined=rows.counts & (rows.shifted.peak == np.inf))
    return flagged(found, spoilt, ALSO_NAN | OPEN)


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    x, divisor = call.x, _divisor(call, context)
    if not x.size:
        return {"x": Enclosure(np.zeros(x.shape))}
    upstream = np.broadcast_to(call.grad.values, call.inputs["target"].shape)

    def parts() -> Iterator[tuple[Index, Enclosure]]:
        for index, rows in _blocks(call, context):
            found = _row_gradient(rows, upstream[index].reshape(-1, 1), divisor)
            shape = x.values[index].shape
            placed = found.map(lambda array, shape=shape: from_rows(array, shape, _class_axis(call)))  # type: ignore[misc]
            yield (*index, *[ALL] * (x.ndim - len(index))), placed

    return {"x": Blockwise(x.shape, parts)}


def _result(call: Call, dialect: Dialect) -> TensorType:
    x, target = call.x, call.inputs["target"]
    check_loss(call)
    if target.dtype in FLOATS and target.shape == x.shape:
        raise UndefinedCall("targets that are probabilities are not judged here; give the loss as a formula")
    if x.ndim == 1 and target.shape == (1,):
        raise UndefinedCall("a vector of one target for a vector of logits is left to each library")
    check_index_dtype("target", target)
    classes = call.sizes["classes"]
    if target.shape != x.shape[: x.ndim > 1] + x.shape[2:]:
        raise InvalidCall("shape", f"target has shape {list(target.shape)}, but x {list(x.shape)}")
    if not (classes and 0 <= call.args["label_smoothing"] <= 1):
        raise UndefinedCall("there must be a class, and label_smoothing must be from 0 to 1")
    values = target.values
    if (outside := ((values < 0) | (values >= classes)) & (values != call.args["ignore_index"])).any():
        message = f"the target {values[outside][0]} is none of {classes} classes"
        if dialect[INDEX_RANGE] == "unchecked":
            raise UndefinedCall(message)
        raise InvalidCall("argument", message, INDEX_RANGE.name)
    return TensorType(x.dtype, target.shape if call.args["reduction"] == "none" else ())


def _terms(call: Call) -> int:
    rows = 1 if call.args["reduction"] == "none" else call.inputs["target"].size
    return call.x.shape[_class_axis(call)[0]] + rows


OPS = (
    Op(
        "cross_entropy",
        "-log_softmax(x)[target] over axis 1, times the class's weight. A mean divides by their sum.",
        Signature(
            (
                Input("x", "rows? classes *space"),
                Input("target", "rows? *space", INDEX_DTYPES[:1], below="classes", ignored="ignore_index"),
                Input("weight", "classes", (T,), (0, 4), optional=True, constant=True),
            ),
            (Output(),),
            (
                reduction_arg(),
                Arg("ignore_index", "integer", -100, (-100, 0, -1, 1), "A target that adds nothing."),
                Arg("label_smoothing", "number", 0.0, (0.1, 0.5, 1.0), "The share that goes to all classes."),
            ),
            FLOATS,
            ("classes",),
        ),
        _evaluate,
        _gradient,
        algebra="loss",
        infer=_result,
        terms=_terms,
        logarithmic=True,
    ),
)
