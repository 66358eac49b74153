"""layer_norm and rms_norm, over the last axis."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Literal

import numpy as np

from opconform.reference.blocks import Blockwise, Index
from opconform.reference.bounds.balls import DIVISION, FUNCTION, Ball, Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.floating import widened
from opconform.reference.bounds.intervals import ALSO_ANY, Enclosure, flagged
from opconform.reference.bounds.moments import moments, squares_about_zero
from opconform.reference.bounds.pieces import Pieces
from opconform.reference.bounds.summation import sum_rows
from opconform.reference.model.call import Call, InvalidCall, Shape, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, FORMATS, HALVES, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Op
from opconform.reference.rows import row_blocks

EPS_PRECISION = Switch(
    "eps_precision",
    "How is a normalisation's eps held beside float64 data?",
    "rms_norm(float64 [1e-9], eps=1e-5)",
    {"full": "3.16227766e-07", "float32": "3.16227770e-07, with eps rounded to float32"},
)


def _result(call: Call, dialect: Dialect) -> TensorType:
    x = call.x
    if x.dtype not in FLOATS:
        raise InvalidCall("dtype", f"{call.op} needs floats, not {x.dtype}")
    if x.ndim == 0:
        raise InvalidCall("shape", "a 0-d tensor has no last axis to normalise")
    parameters = list(call.inputs.items())[1:]
    for name, tensor in parameters:
        if tensor.shape != x.shape[-1:]:
            raise InvalidCall("shape", f"{name} has shape {list(tensor.shape)}, not [{x.shape[-1]}]")
    dtypes = {tensor.dtype for _, tensor in parameters}
    if not (dtypes <= {x.dtype} or (dtypes == {"float32"} and x.dtype in HALVES)):
        raise UndefinedCall("weight and bias have the dtype of x, or are float32 beside a half dtype")
    if not 0 <= call.args["eps"] < math.inf:
        raise UndefinedCall("eps must be finite and not negative")
    return TensorType(x.dtype, x.shape)


@dataclass(frozen=True)
class _Normalised:
    values: Pieces[Array]  # [rows, length]
    centred: Pieces[Ball]
    inverse: Ball  # 1 / sqrt(variance + eps), shaped [rows, 1]
    overflows: Array  # the variance may be infinite or NaN, and `inverse` so zero or NaN
    degenerate: Array  # it may be zero, with no eps to add

    @property
    def unsure(self) -> tuple[Array, Array]:
        """The rows whose gradient may be lost on the way, and those that have none."""
        return self.overflows | self.degenerate, np.asarray(np.isinf(self.values.only).any(-1, keepdims=True))


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def _eps(context: Context) -> float:
    eps: float = context.args["eps"]
    rounds = context.call.x.dtype == "float64" and context.dialect[EPS_PRECISION] == "float32"
    return float(np.float32(eps)) if rounds else eps


def _normalised(block: Array, steps: Steps, context: Context) -> _Normalised:
    arithmetic, length = steps.wide, block.shape[-1]
    values = widened(_rows(block), context)
    if context.call.op == "layer_norm":
        found = moments(values, length, arithmetic)
        centred, squares = found.centred(steps), found.squares
    else:
        centred, squares = values.map(Ball), squares_about_zero(values, length, arithmetic)
    eps, tiny = _eps(context), arithmetic.smallest_normal
    overflows = squares.overflows & np.isfinite(squares.exact)
    growth = 1 + arithmetic.growth(FUNCTION + DIVISION + 2)
    least = np.maximum(squares.low / length + eps - tiny, 0)
    low = np.where(overflows, 0, 1 / (np.sqrt(squares.high / length + eps + tiny) * growth))
    exact = 1 / np.sqrt(squares.exact / length + eps)
    high = np.where(exact == 0, 0, growth / np.sqrt(least))
    return _Normalised(values, centred, Ball.spanning(exact, low, high), overflows, least == 0)


def _parameter(call: Call, name: str, steps: Steps, columns: slice = slice(None)) -> list[Ball]:
    return [steps.exact(call.inputs[name].values[columns])] if name in call.inputs else []


def _unfused_error(call: Call, reach: Array, weight: list[Ball], context: Context) -> Array:
    """What it adds to round to a half dtype before the weight is applied, and before the bias is."""
    form = context.storage(call.x.dtype)
    tiny = form.underflow if form.flushes else form.underflow / 2

    def half_ulp(reach: Array) -> Array:
        return np.maximum(np.ldexp(2.0**-form.precision / 2, np.frexp(reach)[1]), tiny) * (reach > 0)

    error = half_ulp(reach)
    if weight:
        error, reach = error * weight[0].reach, (reach + error) * weight[0].reach
        if "bias" in call.inputs:
            error = np.where(reach > form.largest, np.inf, error + half_ulp(reach))
    return error


def _values(found: _Normalised, columns: slice, centred: Ball, steps: Steps, context: Context) -> Enclosure:
    call = context.call
    weight = _parameter(call, "weight", steps, columns)
    result = steps.multiply(centred, found.inverse, *weight)
    if call.x.dtype in HALVES and len(call.inputs) > 1:
        unfused = _unfused_error(call, centred.reach * found.inverse.reach, weight, context)
        result = Ball(result.centre, result.radius + unfused)
    # Only the sign of a computed value decides what an infinite weight makes of it.
    unsure = found.degenerate | np.isinf(weight[0].centre) if weight else found.degenerate
    for bias in _parameter(call, "bias", steps, columns):
        # A product that overflows may meet an infinite bias of the other sign.
        unsure = unsure | (np.isinf(bias.centre) & np.isfinite(result.centre) & np.isinf(result.radius))
        result = steps.store(steps.add(result, bias))
    return flagged(result.bounded(unsure, otherwise=0), found.overflows, ALSO_ANY)


def _blocks(x: Tensor) -> Iterator[Index]:
    return row_blocks(x.shape, (x.ndim - 1,))


def _evaluate(call: Call, context: Context) -> Mapping[str, Enclosure | Blockwise]:
    x = call.x
    if x.size == 0:
        return {"values": Enclosure(np.zeros(x.shape))}

    def parts() -> Iterator[tuple[Index, Enclosure]]:
        steps = Steps(context.arithmetic(), context.arithmetic())
        for index in _blocks(x):
            block = x.values[index]
            found, reshape = (
                _normalised(block, steps, context),
                methodcaller("reshape", *block.shape[:-1], -1),
            )
            for columns, centred in found.centred:
                yield (*index[:-1], columns), _values(found, columns, centred, steps, context).map(reshape)

    return {"values": Blockwise(x.shape, parts)}


def _expanded_error(found: _Normalised, weighted: Ball, steps: Steps) -> Array:
    """What over- and underflow add when sum(g w x) is multiplied by inverse^3 and then by x."""
    values = found.values.only
    size = np.abs(values).max(-1, keepdims=True)
    total = weighted.reach.sum(-1, keepdims=True) * size
    ceiling = 4 * np.maximum(found.inverse.reach, 1) ** 3 * np.maximum(total, 1)
    overflows = ceiling * np.maximum(size * steps.wide.growth(values.shape[1]), 1) > steps.wide.largest
    error = 4 * steps.wide.underflow * ceiling * np.maximum(size, 1)
    return np.where(overflows, np.inf, error)


def _x_gradient(call: Call, found: _Normalised, upstream: Ball, steps: Steps) -> Enclosure:
    """inverse (h - mean(h) - z mean(h z)), where z is the normalised x and h = g w."""
    length, inverse = call.x.shape[-1], found.inverse
    normalised = steps.scale(found.centred.only, inverse)
    weight = _parameter(call, "weight", steps)
    weighted = steps.multiply(upstream, *weight) if weight else upstream
    slope = steps.store(steps.total(steps.multiply(weighted, normalised), divisor=length))
    terms = [weighted, -steps.multiply(normalised, slope)]
    if call.op == "layer_norm":
        # Differentiating the mean also takes the mean of the second term, which is zero only if exact.
        level, residue = (steps.total(term, divisor=length) for term in terms)
        terms.append(-steps.store(Ball(level.centre, level.radius + residue.radius)))
    of_x = steps.scale(steps.add(*terms), inverse)
    return Ball(of_x.centre, of_x.radius + _expanded_error(found, weighted, steps)).bounded(*found.unsure)


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure | Blockwise]:
    assert call.grad
    x, steps = call.x, Steps.backward(context)
    if x.size == 0:
        return {name: Enclosure(np.zeros(tensor.shape)) for name, tensor in call.inputs.items()}
    above = call.grad.values
    blocks = Pieces(
        list(_blocks(x)),
        lambda index: (_normalised(x.values[index], steps, context), steps.exact(_rows(above[index]))),
    )

    def of_x() -> Iterator[tuple[Index, Enclosure]]:
        for index, (found, upstream) in blocks:
            reshape = methodcaller("reshape", above[index].shape)
            yield index, _x_gradient(call, found, upstream, steps).map(reshape)

    def weight_terms() -> Iterator[Ball]:
        for _, (found, upstream) in blocks:
            unsure.append([rows.any() for rows in found.unsure])
            yield steps.multiply(upstream, found.centred.only, steps.store(found.inverse))

    gradients: dict[str, Enclosure | Blockwise] = {"x": Blockwise(x.shape, of_x)}
    if "weight" in call.inputs:
        unsure: list[list[np.bool_]] = []
        total = steps.total(weight_terms(), axis=0)
        gradients["weight"] = total.bounded(*np.any(unsure, 0)).map(np.ravel)
    if "bias" in call.inputs:
        gradients["bias"] = sum_rows(_rows(above).T, steps.wide)
    return gradients


_EPS_MEANING = "Added under the root. None, for rms_norm, is 2^-52 for float64 and otherwise 2^-23."


def _machine_eps(args: dict[str, Any], dtype: str, shape: Shape) -> None:
    if args["eps"] is None:
        args["eps"] = 2 * FORMATS["float64" if dtype == "float64" else "float32"].unit


def _normalisation(name: str, summary: str, algebra: Literal["moment", "norm"], eps: float | None) -> Op:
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
        _evaluate,
        _gradient,
        algebra=algebra,
        infer=_result,
        terms=lambda call: call.x.shape[-1],
        complete=None if eps else _machine_eps,
    )


OPS = (
    _normalisation(
        "layer_norm", "(x - mean) / sqrt(var + eps) * weight + bias, over the last axis.", "moment", 1e-5
    ),
    _normalisation(
        "rms_norm",
        "x / sqrt(mean(x^2) + eps) * weight + bias, over the last axis.",
        "norm",
        None,
    ),
)
