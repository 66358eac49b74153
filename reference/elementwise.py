"""Declare an op that works element by element. The builder handles broadcasting, rounding and gradients."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opconform.reference.bounds.balls import Steps, Value
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, around
from opconform.reference.model.call import Call
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Algebra, Op


def elementwise_op(
    name: str,
    summary: str,
    function: Callable[..., Array],
    *,
    inputs: tuple[str, ...] = ("x",),
    args: tuple[Arg, ...] = (),
    dtypes: tuple[str, ...] = FLOATS,
    dtype: str = T,
    ulps: float = 0,
    gradient: Callable[..., Sequence[Value]] | None = None,
    algebra: Algebra = "any",
) -> Op:
    """An op whose inputs have one dtype, and broadcast against each other.

    `function(*inputs, **args)` gives the exact value. It gets floats widened, and integers as they are.
    An answer may be `ulps` off in the accumulator's dtype. With 0 it must be correctly rounded, and so must
    `function` be in float64, as NumPy's arithmetic is.

    `gradient(steps, upstream, *inputs, **args)` gives the gradient of each input, as if none were broadcast.
    """

    def evaluate(call: Call, context: Context) -> Mapping[str, Enclosure]:
        values = context.arrays
        if call.x.dtype not in FLOATS:
            return {"values": Enclosure(np.asarray(function(*values, **call.args)))}
        arithmetic = context.arithmetic(call.x.dtype)
        exact = np.asarray(function(*map(arithmetic.widen, values), **call.args))
        if not context.floating:
            return {"values": Enclosure(exact)}
        if ulps:
            bound = np.abs(exact) * arithmetic.growth(2 * ulps) + ulps * arithmetic.underflow
            return {"values": around(exact, bound)}
        # A long double has too few bits to spare: rounding twice can end on the wrong side of a tie.
        nearest = np.asarray(function(*values, **call.args)) if call.x.dtype == "float64" else exact
        return {"values": Enclosure(exact, nearest, nearest)}

    def differentiate(call: Call, context: Context) -> Mapping[str, Enclosure]:
        assert gradient and call.grad
        steps, values = Steps.backward(context), context.arrays
        found = zip(call.inputs.items(), gradient(steps, call.grad.values, *values, **call.args), strict=True)
        return {
            name: steps.summed_to(one.shape, terms) for (name, one), terms in found if context.wants(name)
        }

    dims = "*#dims" if len(inputs) > 1 else "*dims"
    signature = Signature(
        tuple([Input(one, dims) for one in inputs]), (Output(dims="*dims", dtype=dtype),), args, dtypes
    )
    return Op(name, summary, signature, evaluate, differentiate if gradient else None, algebra=algebra)
