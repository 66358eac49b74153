"""Normalising rows by their own statistics: what layer_norm, rms_norm, group_norm and batch_norm share."""

import math
from dataclasses import dataclass

import numpy as np

from opconform.reference.bounds.balls import DIVISION, FUNCTION, Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.floating import widened
from opconform.reference.bounds.intervals import ALSO_ANY, Enclosure, flagged
from opconform.reference.bounds.moments import Squares, moments, squares_about_zero
from opconform.reference.bounds.pieces import Pieces
from opconform.reference.model.call import Call, InvalidCall, TensorType, UndefinedCall, signature_shape
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, TYPES, Array

EPS_PRECISION = Switch(
    "eps_precision",
    "How is a normalisation's eps held beside float64 data?",
    "rms_norm(float64 [1e-9], eps=1e-5)",
    {"full": "3.16227766e-07", "float32": "3.16227770e-07, with eps rounded to float32"},
)


@dataclass(frozen=True)
class Statistics:
    values: Pieces[Array]  # [rows, length]
    centred: Pieces[Enclosure]  # x - mean, or x itself
    inverse: Enclosure  # 1 / sqrt(variance + eps), shaped [rows, 1]
    overflows: Array  # the variance may be infinite or NaN, and `inverse` so zero or NaN
    degenerate: Array  # it may be zero, with no eps to add

    @property
    def lost(self) -> Array:
        """The rows whose gradients may be anything, as an allowance."""
        return np.asarray(self.overflows | self.degenerate)

    @property
    def undefined(self) -> Array:
        """The rows that have no gradient."""
        return np.asarray(np.isinf(self.values.only).any(-1, keepdims=True))


def statistics(
    rows: Array, centres: bool, steps: Steps, context: Context, in_order: bool = True
) -> Statistics:
    """`in_order` is as for `moments`."""
    values, length = widened(rows, context), rows.shape[1]
    if not centres:
        squares = squares_about_zero(values, length, steps.wide)
        return from_squares(values, values.map(Enclosure), squares, length, steps, context)
    found = moments(values, length, steps.wide, in_order)
    return from_squares(values, found.centred(steps), found.squares, length, steps, context)


def from_squares(
    values: Pieces[Array],
    centred: Pieces[Enclosure],
    squares: Squares,
    count: int,
    steps: Steps,
    context: Context,
) -> Statistics:
    """With the variance `squares / count`."""
    eps, tiny = _eps(context), steps.wide.smallest_normal
    overflows = squares.overflows & np.isfinite(squares.exact)
    growth = 1 + steps.wide.growth(FUNCTION + DIVISION + 2)
    least = np.maximum(squares.low / count + eps - tiny, 0)
    low = np.where(overflows, 0, 1 / (np.sqrt(squares.high / count + eps + tiny) * growth))
    exact = 1 / np.sqrt(squares.exact / count + eps)
    high = np.where(exact == 0, 0, growth / np.sqrt(least))
    return Statistics(values, centred, Enclosure(exact, low, high), overflows, least == 0)


def affine(
    row: Statistics,
    context: Context,
    centred: Enclosure,
    weight: Array | None = None,
    bias: Array | None = None,
) -> Enclosure:
    """centred * inverse * weight + bias, for one piece of the rows."""
    steps = Steps.forward(context)
    weights = [] if weight is None else [steps.read(weight)]
    result = steps.multiply(centred, row.inverse, *weights)
    if TYPES[context.call.x.dtype].is_narrow and (weights or bias is not None):
        result = result.widened(_unfused_error(centred.reach * row.inverse.reach, weights, context))
    # Only the sign of a computed value decides what an infinite weight makes of it.
    lost = row.degenerate if weight is None else row.degenerate | np.isinf(weight)
    if bias is not None:
        # A product that overflows may meet an infinite bias of the other sign.
        lost = lost | (np.isinf(bias) & np.isfinite(result.exact) & np.isinf(result.radius))
        result = steps.store(steps.add(result, bias))
    return flagged(result.allowing(lost, otherwise=0), row.overflows, ALSO_ANY)


def backward(row: Statistics, weighted: Enclosure, centres: bool, steps: Steps) -> Enclosure:
    """inverse * (h - mean(h) - z * mean(h * z)), where z is the normalised row and h is `weighted`."""
    length = row.values.shape[1]
    normalised = steps.scale(row.centred.only, row.inverse)
    slope = steps.store(steps.total(steps.multiply(weighted, normalised), divisor=length))
    terms = [weighted, -steps.multiply(normalised, slope)]
    if centres:
        # Differentiating the mean also takes the mean of the second term, which is zero only if exact.
        level, residue = (steps.total(term, divisor=length) for term in terms)
        terms.append(-steps.store(level.widened(residue.radius)))
    of_rows = steps.scale(steps.add(*terms), row.inverse).widened(_expanded_error(row, weighted, steps))
    return of_rows.allowing(row.lost, row.undefined)


def weight_terms(row: Statistics, upstream: Enclosure, steps: Steps) -> Enclosure:
    """What each element adds to the gradient of its weight."""
    return steps.multiply(upstream, row.centred.only, steps.store(row.inverse))


def normalised_type(call: Call, dialect: Dialect) -> TensorType:
    x, *parameters = call.inputs.values()
    if x.dtype not in FLOATS:
        raise InvalidCall("dtype", f"{call.op} needs floats, not {x.dtype}")
    shape, dtypes = signature_shape(call), {tensor.dtype for tensor in parameters}
    if not (dtypes <= {x.dtype} or (dtypes == {"float32"} and TYPES[x.dtype].is_narrow)):
        raise UndefinedCall("weight and bias have the dtype of x, or are float32 beside a half dtype")
    if not 0 <= call.args["eps"] < math.inf:
        raise UndefinedCall("eps must be finite and not negative")
    return TensorType(x.dtype, shape)


def _eps(context: Context) -> float:
    eps: float = context.args["eps"]
    rounds = context.call.x.dtype == "float64" and context.dialect[EPS_PRECISION] == "float32"
    return float(np.float32(eps)) if rounds else eps


def _unfused_error(reach: Array, weights: list[Enclosure], context: Context) -> Array:
    """What it adds to round to a half dtype before the weight is applied, and before the bias is."""
    form = context.storage(context.call.x.dtype)
    tiny = form.underflow if form.flushes else form.underflow / 2

    def half_ulp(reach: Array) -> Array:
        return np.maximum(np.ldexp(2.0**-form.precision / 2, np.frexp(reach)[1]), tiny) * (reach > 0)

    error = half_ulp(reach)
    for weight in weights:
        error, reach = error * weight.reach, (reach + error) * weight.reach
        if "bias" in context.call.inputs:
            error = np.where(reach > form.largest, np.inf, error + half_ulp(reach))
    return error


def _expanded_error(row: Statistics, weighted: Enclosure, steps: Steps) -> Array:
    """What over- and underflow add when sum(g w x) is multiplied by inverse^3 and then by x."""
    values = row.values.only
    size = np.abs(values).max(-1, keepdims=True)
    total = weighted.reach.sum(-1, keepdims=True) * size
    ceiling = 4 * np.maximum(row.inverse.reach, 1) ** 3 * np.maximum(total, 1)
    overflows = ceiling * np.maximum(size * steps.wide.growth(values.shape[1]), 1) > steps.wide.largest
    error = 4 * steps.wide.underflow * ceiling * np.maximum(size, 1)
    return np.where(overflows, np.inf, error)
