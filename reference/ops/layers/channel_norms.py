"""group_norm and batch_norm: normalisations of [batch, channels, *space] with a weight for each channel."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.reference.bounds.balls import DIVISION, Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_ANY, Enclosure, ball, flagged
from opconform.reference.bounds.moments import Squares, moments
from opconform.reference.bounds.normalising import (
    Statistics,
    affine,
    backward,
    from_squares,
    normalised_type,
    weight_terms,
)
from opconform.reference.bounds.pieces import Pieces, column_pieces
from opconform.reference.model.axes import from_rows, to_rows
from opconform.reference.model.call import Call, InvalidCall, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Op

RUNNING_VARIANCE = Switch(
    "running_variance",
    "Which variance of the batch goes into batch_norm's running variance?",
    "new_var of batch_norm([[0], [2]], training=true, momentum=1)",
    {"unbiased": "2", "biased": "1"},
)
SINGLE_VALUE_BATCH = Switch(
    "single_value_batch",
    "May batch_norm train on one value for each channel?",
    "batch_norm([[5]], training=true)",
    {"error": "an error", "accept": "[[0]]"},
)

_DIMS = "batch channels *space"
_PARAMETERS = ("weight", "bias")


def _whole(rows: Array, steps: Steps) -> Pieces[Array]:
    return column_pieces(rows, steps.wide.widen, whole=True)


def _own_statistics(rows: Array, steps: Steps, context: Context) -> Statistics:
    """A row spans several axes, and a kernel for channels-last takes them in another order."""
    values = _whole(rows, steps)
    found = moments(values, rows.shape[1], steps.wide, in_order=False)
    return from_squares(values, found.centred(steps), found.squares, rows.shape[1], steps, context)


def _folded(row: Statistics, context: Context, **parameters: Array) -> Enclosure:
    """As `affine`. A kernel may also fold it into x * a + b, whose two terms may overflow by themselves."""
    steps, values = Steps.forward(context), row.values.only
    factor = row.inverse.reach * np.maximum(np.abs(steps.wide.widen(parameters.get("weight", np.ones(1)))), 1)
    size = np.abs(values) + np.abs(values - row.centred.only.exact)
    found = affine(row, context, row.centred.only, **parameters)
    return flagged(found, ~(2 * size * factor <= steps.wide.largest), ALSO_ANY)


def _grouped(values: Array, call: Call) -> Array:
    """A row for each group of each sample, from what broadcasts to [batch, channels, space]."""
    batch, channels, *space = call.x.shape
    whole = np.broadcast_to(values, (batch, channels, math.prod(space)))
    return whole.reshape(batch * call.args["num_groups"], -1)


def _flat(values: Array) -> Array:
    return values.reshape(*values.shape[:2], -1)


def _columns(call: Call) -> dict[str, Array]:
    return {name: call.inputs[name].values[:, None] for name in _PARAMETERS if name in call.inputs}


def _zero_gradients(call: Call) -> dict[str, Enclosure]:
    names = [name for name in ("x", *_PARAMETERS) if name in call.inputs]
    return {name: Enclosure(np.zeros(call.inputs[name].shape)) for name in names}


def _group_norm(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x = call.x
    if x.size == 0:
        return {"values": Enclosure(np.zeros(x.shape))}
    row = _own_statistics(_grouped(_flat(x.values), call), Steps.forward(context), context)
    found = _folded(row, context, **{name: _grouped(one, call) for name, one in _columns(call).items()})
    return {"values": found.map(lambda rows: rows.reshape(x.shape))}


def _group_norm_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    x, steps, parameters = call.x, Steps.backward(context), _columns(call)
    if x.size == 0:
        return _zero_gradients(call)
    row = _own_statistics(_grouped(_flat(x.values), call), steps, context)
    weighted = upstream = steps.read(_grouped(_flat(call.grad.values), call))
    if "weight" in parameters:
        weighted = steps.multiply(upstream, _grouped(parameters["weight"], call))
    of_rows = backward(row, weighted, True, steps)

    def by_channel(rows: Array) -> Array:
        """[terms, channels]"""
        return to_rows(np.broadcast_to(rows, row.values.shape).reshape(x.shape), _across(x.ndim)).T

    gradients = {"x": of_rows.map(lambda rows: rows.reshape(x.shape))}
    if "weight" in parameters and context.wants("weight"):
        terms = weight_terms(row, upstream, steps).map(by_channel)
        gradients["weight"] = steps.summed_to(
            x.shape[1:2], terms, by_channel(row.lost), by_channel(row.undefined)
        )
    if "bias" in parameters and context.wants("bias"):
        gradients["bias"] = steps.summed_to(x.shape[1:2], to_rows(call.grad.values, _across(x.ndim)).T)
    return gradients


def _across(ndim: int) -> tuple[int, ...]:
    """The axes that one channel spans."""
    return (0, *range(2, ndim))


def _group_norm_type(call: Call, dialect: Dialect) -> TensorType:
    result, groups = normalised_type(call, dialect), call.args["num_groups"]
    if groups < 1 or call.x.shape[1] % groups:
        raise InvalidCall("argument", f"{call.x.shape[1]} channels do not make {groups} groups")
    return result


def _dividing(groups: int, shapes: Mapping[str, Shape], args: Mapping[str, Any]) -> int:
    channels = (*shapes["x"], 0, 0)[1]
    return next(count for count in range(max(groups, 1), 0, -1) if channels % count == 0)


def _given_statistics(rows: Array, call: Call, steps: Steps, context: Context) -> Statistics:
    """The mean may be subtracted after both it and x are scaled, so their sizes count."""
    mean, variance = (
        steps.wide.widen(call.inputs[f"running_{one}"].values)[:, None] for one in ("mean", "var")
    )
    values = _whole(rows, steps)
    error = steps.wide.growth(4) * (np.abs(values.only) + np.abs(mean))
    centred = values.map(lambda piece: steps.store(ball(piece - mean, error)))
    # Tensor operations on statistics of a half dtype round the sum, the root and the reciprocal.
    doubt = context.storage(call.inputs["running_var"].dtype).growth(5) * (variance + call.args["eps"])
    squares = Squares(variance, variance - doubt, variance + doubt, variance > steps.wide.largest / 2)
    return from_squares(values, centred, squares, 1, steps, context)


def _channel_statistics(call: Call, steps: Steps, context: Context) -> Statistics:
    rows = to_rows(call.x.values, _across(call.x.ndim))
    if call.args["training"]:
        return _own_statistics(rows, steps, context)
    return _given_statistics(rows, call, steps, context)


def _running_statistics(call: Call, context: Context) -> dict[str, Enclosure]:
    """(1 - momentum) * old + momentum * the batch's. Each step may round to the dtype of the statistics."""
    old_mean, old_var = (call.inputs[name] for name in ("running_mean", "running_var"))
    if not (call.args["training"] and call.x.size):
        return {"new_mean": Enclosure(old_mean.values), "new_var": Enclosure(old_var.values)}
    steps = Steps(context.arithmetic(), context.storage(old_mean.dtype))
    values = _whole(to_rows(call.x.values, _across(call.x.ndim)), steps)
    count, momentum = values.shape[1], call.args["momentum"]
    found = moments(values, count, steps.wide, in_order=False)
    divisor, squares = count - (context.dialect[RUNNING_VARIANCE] == "unbiased"), found.squares
    mean = ball(values.only.mean(-1, keepdims=True), found.mean_error)
    error = (squares.high - squares.exact + steps.wide.growth(2 * DIVISION) * squares.high) / divisor
    lost = squares.overflows | ~np.isfinite(squares.exact) & ~np.isnan(mean.exact)

    def updated(old: Array, new: Enclosure) -> Enclosure:
        # As old + momentum * (new - old), the old value's size counts whatever the momentum is.
        kept = steps.multiply(steps.store(1 - momentum), old[:, None])
        kept = kept.widened(steps.stored.growth(3) * max(abs(momentum), 1) * steps.read(old[:, None]).reach)
        total = steps.add(kept, steps.multiply(steps.store(momentum), steps.store(new)))
        return total.allowing(lost).map(np.ravel)

    variance = ball(squares.exact / divisor, error)
    return {"new_mean": updated(old_mean.values, mean), "new_var": updated(old_var.values, variance)}


def _batch_norm(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, running = call.x, _running_statistics(call, context) if "running_mean" in call.inputs else {}
    if x.size == 0:
        return {"values": Enclosure(np.zeros(x.shape)), **running}
    found = _folded(_channel_statistics(call, Steps.forward(context), context), context, **_columns(call))
    return {"values": found.map(lambda rows: from_rows(rows, x.shape, _across(x.ndim))), **running}


def _batch_norm_gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    x, steps, parameters = call.x, Steps.backward(context), _columns(call)
    if x.size == 0:
        return _zero_gradients(call)
    row, above = _channel_statistics(call, steps, context), to_rows(call.grad.values, _across(x.ndim))
    weighted = upstream = steps.read(above)
    if "weight" in parameters:
        weighted = steps.multiply(upstream, parameters["weight"])
    if call.args["training"]:
        of_rows = backward(row, weighted, True, steps)
    else:
        of_rows = steps.scale(weighted, row.inverse).allowing(row.lost)
    gradients = {"x": of_rows.map(lambda rows: from_rows(rows, x.shape, _across(x.ndim)))}
    if "weight" in parameters and context.wants("weight"):
        terms = weight_terms(row, upstream, steps).map(np.transpose)
        gradients["weight"] = steps.summed_to(x.shape[1:2], terms, row.lost.T, row.undefined.T)
    if "bias" in parameters and context.wants("bias"):
        gradients["bias"] = steps.summed_to(x.shape[1:2], above.T)
    return gradients


def _per_channel(call: Call) -> int:
    return math.prod([call.x.shape[axis] for axis in _across(call.x.ndim)])


def _batch_norm_type(call: Call, dialect: Dialect) -> TensorType:
    if call.x.ndim < 2 and not call.x.size:
        raise UndefinedCall("an empty vector, which has no channels, is left to each library")
    if any(one.ndim != 1 and (one.size,) == call.x.shape[1:2] for one in list(call.inputs.values())[1:]):
        raise UndefinedCall(
            "a value for each channel, in another shape than a vector, is left to each library"
        )
    result, given = normalised_type(call, dialect), {"running_mean", "running_var"} & call.inputs.keys()
    if not call.args["training"] and len(given) < 2:
        raise InvalidCall("argument", "outside training, batch_norm needs running_mean and running_var")
    if len(given) == 1:
        raise UndefinedCall("running_mean and running_var come together")
    if not (math.isfinite(call.args["momentum"]) and call.args["eps"]):
        raise UndefinedCall("momentum must be finite, and eps above 0")
    if call.args["training"] and _per_channel(call) == 1:
        if dialect[SINGLE_VALUE_BATCH] == "error":
            raise InvalidCall(
                "shape", "training needs several values for each channel", SINGLE_VALUE_BATCH.name
            )
        if given and dialect[RUNNING_VARIANCE] == "unbiased":
            raise UndefinedCall("one value has no unbiased variance")
    return result


_X, _WEIGHT, _BIAS = (
    Input("x", _DIMS),
    *[Input(one, "channels", (T, "float32"), optional=True) for one in _PARAMETERS],
)
_MEAN = replace(_WEIGHT, name="running_mean", constant=True)
_VARIANCE = replace(_MEAN, name="running_var", values=(0, math.inf), beside=_MEAN.name)
_EPS = Arg("eps", "number", 1e-5, (1e-5, 1e-6, 1e-12, 0.25), "Added under the root.")

OPS = (
    Op(
        "group_norm",
        "(x - mean) / sqrt(var + eps) * weight + bias, over each group of channels of each sample.",
        Signature(
            (_X, _WEIGHT, _BIAS),
            (Output(dims=_DIMS),),
            (
                Arg("num_groups", "integer", ..., (1, 2, 3, 4, 32), "It divides the channels.", _dividing),
                _EPS,
            ),
            FLOATS,
            ("channels", "space"),
        ),
        _group_norm,
        _group_norm_gradient,
        algebra="channel_norm",
        infer=_group_norm_type,
        terms=lambda call: math.prod(call.x.shape[1:]) // call.args["num_groups"],
    ),
    Op(
        "batch_norm",
        "(x - mean) / sqrt(var + eps) * weight + bias for each channel, by the running statistics or, in "
        "training, the batch's. new_mean and new_var are the running statistics afterwards.",
        Signature(
            (_X, _MEAN, _VARIANCE, _WEIGHT, _BIAS),
            (
                Output(dims=_DIMS),
                Output("new_mean", "channels", updates=_MEAN.name),
                Output("new_var", "channels", updates=_VARIANCE.name),
            ),
            (
                Arg(
                    "training",
                    "bool",
                    False,
                    meaning="Whether it uses the batch's statistics, and updates the running ones.",
                    fit=lambda training, shapes, args: training or _MEAN.name not in shapes,
                ),
                Arg("momentum", "number", 0.1, (0.1, 0.9, 0.25, 1, 0), "The batch's share in the update."),
                _EPS,
            ),
            FLOATS,
            ("batch", "space"),
        ),
        _batch_norm,
        _batch_norm_gradient,
        algebra="channel_norm",
        infer=_batch_norm_type,
        terms=lambda call: _per_channel(call) if call.args["training"] else 1,
    ),
)
