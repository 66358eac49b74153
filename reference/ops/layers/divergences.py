"""The losses that compare two tensors element by element: binary_cross_entropy_with_logits and kl_div."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from opconform.reference.bounds.balls import FUNCTION, Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, ball
from opconform.reference.bounds.losses import Losses, check_loss, coarse, reduced, reduction_arg, shared
from opconform.reference.bounds.pieces import Index, block_indices, blockwise
from opconform.reference.model.call import Call, InvalidCall, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Op

# Each gets the context, and by name a block of each input in the reference's own precision.
Loss = Callable[..., Losses]
Slope = Callable[..., Losses]  # the derivative of the loss by one input


def _binary(
    context: Context, x: Array, y: Array, weight: Array | None = None, pos_weight: Array | float = 1
) -> Losses:
    """(1 - y) softplus(x) + pos_weight y softplus(-x). In the usual forms, terms as large as x cancel."""
    steps, positive = Steps.forward(context), pos_weight * y
    tail = np.log1p(np.exp(-np.abs(x)))
    exact = (1 - y) * (np.maximum(x, 0) + tail) + positive * (np.maximum(-x, 0) + tail)
    # log(1 + e) has an absolute error, since the sum rounds.
    sizes = (1 + np.abs(y) + np.abs(positive)) * (np.abs(x) + FUNCTION * (tail + 0.5))
    losses = ball(exact, np.where(sizes > steps.wide.largest, np.inf, steps.wide.growth(6) * sizes))
    if weight is not None:
        losses = Steps.backward(context).multiply(Steps.backward(context).store(losses), weight)
    return coarse(context).store(losses), np.isinf(x)


def _weighted(slope: Enclosure, weight: Array | None, steps: Steps) -> Enclosure:
    return slope if weight is None else steps.multiply(slope, weight)


def _binary_by_x(
    context: Context, x: Array, y: Array, weight: Array | None = None, pos_weight: Array | float = 1
) -> Losses:
    """(1 - y + pos_weight y) sigmoid(x) - pos_weight y, or the same from 1 - y and sigmoid(-x)."""
    steps, positive = Steps.backward(context), pos_weight * y
    exact = (1 - y) * np.exp(-np.logaddexp(0, -x)) - positive * np.exp(-np.logaddexp(0, x))
    growth = steps.stored.growth(5) + steps.wide.growth(2 * FUNCTION)
    slope = ball(exact, growth * (1 + np.abs(y) + np.abs(positive)))
    return _weighted(slope, weight, steps), np.isinf(x)


def _binary_by_y(
    context: Context, x: Array, y: Array, weight: Array | None = None, pos_weight: Array | float = 1
) -> Losses:
    """pos_weight softplus(-x) - softplus(x)."""
    steps, tail = Steps.backward(context), np.log1p(np.exp(-np.abs(x)))
    exact = (pos_weight - 1) * (np.maximum(-x, 0) + tail) - x
    sizes = (1 + np.abs(pos_weight)) * (np.abs(x) + 1)
    error = (steps.stored.growth(4) + steps.wide.growth(2 * FUNCTION)) * sizes
    slope = ball(exact, np.where(sizes > steps.stored.largest, np.inf, error))
    return _weighted(slope, weight, steps), np.isinf(x)


def _target(context: Context, y: Array) -> tuple[Enclosure, Enclosure]:
    """Its probability and the logarithm of that. A probability of 0 gets the logarithm 0, as in xlogy."""
    steps = Steps.backward(context)
    if context.args["log_target"]:
        return steps.exp(y), steps.read(y)
    return steps.read(y), steps.log(np.where(y == 0, 1, y))


def _impossible(context: Context, y: Array) -> Array:
    return np.asarray(y == (-np.inf if context.args["log_target"] else 0))


def _divergence(context: Context, x: Array, y: Array) -> Losses:
    """p (log p - x), which may be taken as a difference of two products."""
    steps, (share, logarithm) = Steps.backward(context), _target(context, y)
    gap = steps.add(logarithm, -x)
    losses = steps.store(steps.multiply(share, gap.widened(steps.stored.unit * gap.reach)))
    sizes = share.reach * (logarithm.reach + np.abs(x))
    losses = losses.widened(np.where(sizes > steps.stored.largest, np.inf, 0))
    # Zero times an infinite logarithm is 0 in the limit, and NaN as it is computed.
    return losses, (share.exact == 0) & ~np.isfinite(gap.exact)


def _divergence_by_x(context: Context, x: Array, y: Array) -> Losses:
    return -_target(context, y)[0], np.array(False)


def _divergence_by_y(context: Context, x: Array, y: Array) -> Losses:
    """log p + 1 - x, times p if y is its logarithm."""
    steps, (share, logarithm) = Steps.backward(context), _target(context, y)
    slope = steps.add(logarithm, steps.store(steps.store(1)), -x)
    slope = slope.widened(steps.stored.growth(2) * (logarithm.reach + np.abs(x) + 1))
    if context.args["log_target"]:
        return steps.multiply(share, slope), _impossible(context, y)
    return slope, _impossible(context, y)


def _block(call: Call, context: Context, index: Index) -> dict[str, Array]:
    arrays = {name: np.broadcast_to(one.values, call.x.shape) for name, one in call.inputs.items()}
    return {name: context.arithmetic().widen(np.asarray(one[index])) for name, one in arrays.items()}


def _divisor(call: Call) -> int | None:
    return {"mean": call.x.size, "batchmean": (*call.x.shape, 1)[0]}.get(call.args["reduction"])


def _evaluate(loss: Loss, call: Call, context: Context) -> Mapping[str, Enclosure]:
    def each(index: Index) -> Enclosure:
        losses, undefined = loss(context, **_block(call, context, index))
        return losses.allowing(undefined=undefined)

    if call.args["reduction"] == "none":
        return {"values": blockwise(call.x.shape, each)}
    parts = (loss(context, **_block(call, context, index)) for index in block_indices(call.x.shape))
    return {"values": reduced(parts, _divisor(call), context)}


def _gradient(slopes: Mapping[str, Slope], call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    steps, upstream = Steps.backward(context), np.broadcast_to(call.grad.values, call.x.shape)

    def each(slope: Slope, index: Index) -> Enclosure:
        block, own = _block(call, context, index), np.asarray(upstream[index])
        found, undefined = slope(context, **block)
        above = shared(own, _divisor(call), context)
        # The upstream may come in at any step, so that a product with any factor may under- or overflow.
        factors = np.prod([np.maximum(np.abs(one), 1) for one in (own, *block.values())], 0)
        error = np.where(4 * factors > steps.stored.largest, np.inf, 4 * steps.stored.underflow * factors)
        if slope is _divergence_by_y and not context.args["log_target"]:
            error = error + steps.stored.underflow / np.abs(block["y"])  # its 1 may be upstream * y / y
        return steps.multiply(found, above).widened(error).allowing(undefined=undefined)

    return {name: blockwise(call.x.shape, partial(each, slope)) for name, slope in slopes.items()}


def _result(call: Call, dialect: Dialect) -> TensorType:
    check_loss(call)
    x, y = call.x, call.inputs["y"]
    try:
        shape = np.broadcast_shapes(*call.shapes.values())
    except ValueError:
        raise InvalidCall(
            "shape", f"the shapes {[list(one) for one in call.shapes.values()]} do not agree"
        ) from None
    if not shape == x.shape == y.shape:
        raise UndefinedCall("broadcasting x or y is left to each library")
    return TensorType(x.dtype, shape if call.args["reduction"] == "none" else ())


def _loss(
    name: str, summary: str, inputs: tuple[Input, ...], args: tuple[Arg, ...], loss: Loss, **slopes: Slope
) -> Op:
    return Op(
        name,
        summary,
        Signature((Input("x"), *inputs), (Output(),), args, FLOATS, ("dims",)),
        partial(_evaluate, loss),
        partial(_gradient, slopes),
        algebra="loss",
        infer=_result,
        terms=lambda call: 1 if call.args["reduction"] == "none" else call.x.size,
        logarithmic=True,
    )


_WEIGHTS = [
    Input(one, "*#dims", (T,), (0, 4), optional=True, constant=True) for one in ("weight", "pos_weight")
]

OPS = (
    _loss(
        "binary_cross_entropy_with_logits",
        "-weight * (pos_weight * y * log(sigmoid(x)) + (1 - y) * log(1 - sigmoid(x))).",
        (Input("y", values=(0, 1), also=(0, 1)), *_WEIGHTS),
        (reduction_arg(),),
        _binary,
        x=_binary_by_x,
        y=_binary_by_y,
    ),
    _loss(
        "kl_div",
        "y * (log(y) - x), for log-probabilities x. It is 0 where y is. batchmean divides by the first size.",
        (Input("y", values="probabilities"),),
        (
            reduction_arg("batchmean"),
            Arg("log_target", "bool", False, meaning="Whether y holds logarithms too."),
        ),
        _divergence,
        x=_divergence_by_x,
        y=_divergence_by_y,
    ),
)
