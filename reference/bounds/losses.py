"""What the losses share: their reduction, and its gradient. docs/tolerances-layers.md derives the bounds."""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from opconform.reference.bounds.accumulating import Sum
from opconform.reference.bounds.balls import Steps, Value
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.model.call import Call, InvalidCall, UndefinedCall
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg

# The losses of some elements, and a mask of those that have no defined value.
Losses = tuple[Enclosure, Array]


def reduction_arg(*more: str) -> Arg:
    return Arg("reduction", "choice", "mean", ("none", "mean", "sum", *more), "How the losses are combined.")


def check_loss(call: Call) -> None:
    signature, x = call.declaration.signature, call.x
    if x.dtype not in FLOATS or x.dtype not in signature.dtypes:
        raise UndefinedCall(f"{call.op} of {x.dtype} is left to each library")
    for name, tensor in call.inputs.items():
        if not signature.input(name).below and tensor.dtype != x.dtype:
            raise UndefinedCall(f"{name} of {tensor.dtype} beside {x.dtype} is left to each library")
    if call.args["reduction"] not in next(
        arg.examples for arg in call.declaration.args if arg.name == "reduction"
    ):
        raise InvalidCall("argument", f"{call.op} has no reduction {call.args['reduction']}")


def coarse(context: Context) -> Steps:
    """Each step may round to the dtype's precision, but has the accumulator's range, as a total needs."""
    steps = Steps.backward(context)
    return Steps(steps.wide, replace(steps.wide, unit=steps.stored.unit))


def reduced(parts: Iterable[Losses], divisor: Value | None, context: Context) -> Enclosure:
    """The sum of the losses in any order, over `divisor`. A partial sum and the whole may each be stored."""
    steps, sums, undefined = coarse(context), [], False
    for losses, free in parts:
        stored = steps.store(losses)
        if divisor is not None:  # each loss may be divided first, and underflow then
            stored = stored.widened((stored.reach != 0) * steps.wide.underflow * steps.read(divisor).reach)
        sums.append(steps.summed_to((), stored.map(np.ravel)))
        undefined |= bool(free.any())
    total = steps.store(functools.reduce(Sum.plus, sums).make())
    return (total if divisor is None else steps.divide(total, steps.store(divisor))).allowing(
        undefined=undefined
    )


def shared(upstream: Array, divisor: Value | None, context: Context) -> Enclosure:
    """The upstream of each loss. It may be stored, and so may the reciprocal of the divisor by itself."""
    steps = Steps.backward(context)
    if divisor is None:
        return steps.read(upstream)
    return steps.multiply(upstream, steps.store(coarse(context).divide(1, coarse(context).store(divisor))))
