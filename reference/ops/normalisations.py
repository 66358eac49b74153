"""layer_norm and rms_norm, over the last axis. They differ only in whether they centre each row."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from opconform.reference.bounds.balls import Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.bounds.normalising import affine, backward, normalised_type, statistics, weight_terms
from opconform.reference.model.call import Call, Shape
from opconform.reference.model.dtypes import FLOATS, FORMATS, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Op
from opconform.reference.rows import as_tensor


def _evaluate(centres: bool, call: Call, context: Context) -> Mapping[str, Enclosure]:
    """(x - mean) * inverse * weight + bias."""
    x = call.x
    if x.size == 0:
        return {"values": Enclosure(np.zeros(x.shape))}
    row = statistics(_rows(x.values), centres, Steps.forward(context), context)
    parameters = {name: tensor.values for name, tensor in call.inputs.items() if name != "x"}
    found = row.centred.enclose(partial(affine, row, context), **parameters)
    return {"values": as_tensor(found, x.shape, (x.ndim - 1,))}


def _gradient(centres: bool, call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    x, weight, bias = call.x, call.inputs.get("weight"), call.inputs.get("bias")
    if x.size == 0:
        return {name: Enclosure(np.zeros(tensor.shape)) for name, tensor in call.inputs.items()}
    steps = Steps.backward(context)
    row, upstream = statistics(_rows(x.values), centres, steps, context), steps.read(_rows(call.grad.values))
    weighted = steps.multiply(upstream, weight.values) if weight else upstream
    gradients = {"x": backward(row, weighted, centres, steps).map(lambda rows: rows.reshape(x.shape))}
    if weight and context.wants("weight"):
        gradients["weight"] = steps.summed_to(
            weight.shape, weight_terms(row, upstream, steps), row.lost, row.undefined
        )
    if bias and context.wants("bias"):
        gradients["bias"] = steps.summed_to(bias.shape, _rows(call.grad.values))
    return gradients


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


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
        infer=normalised_type,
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
