"""layer_norm and rms_norm, over the last axis. They differ only in whether they centre each row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opconform.reference.bounds.balls import DIVISION, FUNCTION, Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.floating import widened
from opconform.reference.bounds.intervals import ALSO_ANY, Enclosure, flagged
from opconform.reference.bounds.moments import moments, squares_about_zero
from opconform.reference.bounds.pieces import Pieces
from opconform.reference.model.call import Call, InvalidCall, Shape, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, FORMATS, TYPES, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Op, signature_shape
from opconform.reference.rows import as_tensor

EPS_PRECISION = Switch(
    "eps_precision",
    "How is a normalisation's eps held beside float64 data?",
    "rms_norm(float64 [1e-9], eps=1e-5)",
    {"full": "3.16227766e-07", "float32": "3.16227770e-07, with eps rounded to float32"},
)


@dataclass(frozen=True)
class _Statistics:
    values: Pieces[Array]  # [rows, length]
    centred: Pieces[Enclosure]  # x - mean, or x itself
    inverse: Enclosure  # 1 / sqrt(variance + eps), shaped [rows, 1]
    overflows: Array  # the variance may be infinite or NaN, and `inverse` so zero or NaN
    degenerate: Array  # it may be zero, with no eps to add


def _evaluate(centres: bool, call: Call, context: Context) -> Mapping[str, Enclosure]:
    """(x - mean) * inverse * weight + bias."""
    x = call.x
    if x.size == 0:
        return {"values": Enclosure(np.zeros(x.shape))}
    steps = Steps.forward(context)
    row = _statistics(centres, steps, context)

    def formula(centred: Enclosure, weight: Array | None = None, bias: Array | None = None) -> Enclosure:
        weights = [] if weight is None else [steps.read(weight)]
        result = steps.multiply(centred, row.inverse, *weights)
        if TYPES[x.dtype].is_narrow and len(call.inputs) > 1:
            result = result.widened(_unfused_error(centred.reach * row.inverse.reach, weights, context))
        # Only the sign of a computed value decides what an infinite weight makes of it.
        lost = row.degenerate if weight is None else row.degenerate | np.isinf(weight)
        if bias is not None:
            # A product that overflows may meet an infinite bias of the other sign.
            lost = lost | (np.isinf(bias) & np.isfinite(result.exact) & np.isinf(result.radius))
            result = steps.store(steps.add(result, bias))
        return flagged(result.allowing(lost, otherwise=0), row.overflows, ALSO_ANY)

    parameters = {name: tensor.values for name, tensor in call.inputs.items() if name != "x"}
    return {"values": as_tensor(row.centred.enclose(formula, **parameters), x.shape, (x.ndim - 1,))}


def _gradient(centres: bool, call: Call, context: Context) -> Mapping[str, Enclosure]:
    """For x: inverse * (h - mean(h) - z * mean(h * z)), where z is the normalised x and h = g * weight."""
    assert call.grad
    x, weight, bias = call.x, call.inputs.get("weight"), call.inputs.get("bias")
    if x.size == 0:
        return {name: Enclosure(np.zeros(tensor.shape)) for name, tensor in call.inputs.items()}
    steps, length = Steps.backward(context), x.shape[-1]
    row, upstream = _statistics(centres, steps, context), steps.read(_rows(call.grad.values))
    lost, undefined = row.overflows | row.degenerate, np.isinf(row.values.only).any(-1, keepdims=True)

    normalised = steps.scale(row.centred.only, row.inverse)
    weighted = steps.multiply(upstream, weight.values) if weight else upstream
    slope = steps.store(steps.total(steps.multiply(weighted, normalised), divisor=length))
    terms = [weighted, -steps.multiply(normalised, slope)]
    if centres:
        # Differentiating the mean also takes the mean of the second term, which is zero only if exact.
        level, residue = (steps.total(term, divisor=length) for term in terms)
        terms.append(-steps.store(level.widened(residue.radius)))
    of_x = steps.scale(steps.add(*terms), row.inverse).widened(_expanded_error(row, weighted, steps))

    gradients = {"x": of_x.allowing(lost, undefined).map(lambda rows: rows.reshape(x.shape))}
    if weight and context.wants("weight"):
        products = steps.multiply(upstream, row.centred.only, steps.store(row.inverse))
        gradients["weight"] = steps.summed_to(weight.shape, products, lost, undefined)
    if bias and context.wants("bias"):
        gradients["bias"] = steps.summed_to(bias.shape, _rows(call.grad.values))
    return gradients


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def _statistics(centres: bool, steps: Steps, context: Context) -> _Statistics:
    arithmetic, length = steps.wide, context.call.x.shape[-1]
    values = widened(_rows(context.call.x.values), context)
    if centres:
        found = moments(values, length, arithmetic)
        centred, squares = found.centred(steps), found.squares
    else:
        centred, squares = values.map(Enclosure), squares_about_zero(values, length, arithmetic)
    eps, tiny = _eps(context), arithmetic.smallest_normal
    overflows = squares.overflows & np.isfinite(squares.exact)
    growth = 1 + arithmetic.growth(FUNCTION + DIVISION + 2)
    least = np.maximum(squares.low / length + eps - tiny, 0)
    low = np.where(overflows, 0, 1 / (np.sqrt(squares.high / length + eps + tiny) * growth))
    exact = 1 / np.sqrt(squares.exact / length + eps)
    high = np.where(exact == 0, 0, growth / np.sqrt(least))
    return _Statistics(values, centred, Enclosure(exact, low, high), overflows, least == 0)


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


def _expanded_error(row: _Statistics, weighted: Enclosure, steps: Steps) -> Array:
    """What over- and underflow add when sum(g w x) is multiplied by inverse^3 and then by x."""
    values = row.values.only
    size = np.abs(values).max(-1, keepdims=True)
    total = weighted.reach.sum(-1, keepdims=True) * size
    ceiling = 4 * np.maximum(row.inverse.reach, 1) ** 3 * np.maximum(total, 1)
    overflows = ceiling * np.maximum(size * steps.wide.growth(values.shape[1]), 1) > steps.wide.largest
    error = 4 * steps.wide.underflow * ceiling * np.maximum(size, 1)
    return np.where(overflows, np.inf, error)


def _result(call: Call, dialect: Dialect) -> TensorType:
    x, *parameters = call.inputs.values()
    if x.dtype not in FLOATS:
        raise InvalidCall("dtype", f"{call.op} needs floats, not {x.dtype}")
    shape, dtypes = signature_shape(call), {tensor.dtype for tensor in parameters}
    if not (dtypes <= {x.dtype} or (dtypes == {"float32"} and TYPES[x.dtype].is_narrow)):
        raise UndefinedCall("weight and bias have the dtype of x, or are float32 beside a half dtype")
    if not 0 <= call.args["eps"] < math.inf:
        raise UndefinedCall("eps must be finite and not negative")
    return TensorType(x.dtype, shape)


_EPS_MEANING = "Added under the root. None, for rms_norm, is 2^-52 for float64 and otherwise 2^-23."


def _machine_eps(args: dict[str, Any], dtype: str, shape: Shape) -> None:
    if args["eps"] is None:
        args["eps"] = 2 * FORMATS["float64" if dtype == "float64" else "float32"].unit


def _normalisation(name: str, summary: str, *, centres: bool, eps: float | None) -> Op:
    parameters = [Input(one, "length", (T, "float32"), optional=True) for one in ("weight", "bias")]
    return Op(
        name,
        summary,
        Signature(
            (Input("x", "*rows length"), *parameters),
            (Output(dims="*rows length"),),
            (Arg("eps", "number", eps, (1e-5, 1e-6, 1e-12, 0.25), _EPS_MEANING),),
            FLOATS,
            ("length",),
        ),
        partial(_evaluate, centres),
        partial(_gradient, centres),
        algebra="moment" if centres else "norm",
        infer=_result,
        terms=lambda call: call.x.shape[-1],
        complete=None if eps else _machine_eps,
    )


OPS = (
    _normalisation(
        "layer_norm",
        "(x - mean) / sqrt(var + eps) * weight + bias, over the last axis.",
        centres=True,
        eps=1e-5,
    ),
    _normalisation(
        "rms_norm", "x / sqrt(mean(x^2) + eps) * weight + bias, over the last axis.", centres=False, eps=None
    ),
)
