"""A call of a graph, and the calls of named ops that it stands for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from opconform.reference.engine import completed, result_type
from opconform.reference.graphs.graph import Graph, Step
from opconform.reference.model.call import Call, InvalidCall, MalformedCall, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import ALL_FLOATS, COMPLEX, FLOATS, NUMPY
from opconform.reference.model.records import record

if TYPE_CHECKING:
    from opconform.reference.graphs.declaration import GraphOp


@record
class StepCall:
    name: str
    sources: Mapping[str, str]  # for each input of `call`, the graph's input or the step that it is
    call: Call  # completed as for an adapter. It has `grad` if a gradient flows through the step

    @property
    def result(self) -> TensorType:
        assert self.call.result
        return self.call.result


@record
class GraphCall(Call):
    """As an adapter gets it. Its steps hold the values that they have if each is correctly rounded."""

    steps: tuple[StepCall, ...] = ()

    @property
    def graph(self) -> Graph:
        return graph_of(self)


def graph_of(call: Call) -> Graph:
    return cast("GraphOp", call.declaration).graph


def leaves_of(call: Call) -> list[str]:
    """The inputs whose gradients a call of a graph asks for."""
    reached = graph_of(call).differentiable if call.grad else ()
    return [
        name
        for name, tensor in call.inputs.items()
        if name in reached and tensor.dtype in FLOATS and not tensor.is_scalar
    ]


def placeholder(like: TensorType) -> Tensor:
    """Zeros, which are valid as indices too, in no memory."""
    return Tensor(np.broadcast_to(np.zeros((), NUMPY[like.dtype]), like.shape), like.dtype, like.shape)


def typed_step(step: Step, values: Mapping[str, Tensor], dialect: Dialect) -> StepCall:
    """Raises InvalidCall or UndefinedCall."""
    inputs = {tensor: values[source] for tensor, source in step.sources}
    first, own = next(iter(inputs.values())), Dialect(dialect.values)
    try:
        call = Call(step.op, inputs, step.declaration.bind(dict(step.args), first.dtype, first.shape))
        if any(one.is_scalar for one in inputs.values()) and not step.declaration.elementwise:
            raise InvalidCall("argument", f"{step.op} takes no Python number for a tensor")
        result = result_type(call, own)
    except MalformedCall as error:
        raise InvalidCall("argument", f"step {step.name}: {error}") from None
    except InvalidCall as error:
        raise InvalidCall(error.kind, f"step {step.name}: {error}", error.switch) from None
    except UndefinedCall as error:
        raise UndefinedCall(f"step {step.name}: {error}") from None
    finally:
        dialect.asked |= own.asked
    if result.dtype in COMPLEX or any(one.dtype in COMPLEX for one in inputs.values()):
        raise UndefinedCall(f"step {step.name}: a graph of complex values is not judged")
    return StepCall(step.name, dict(step.sources), completed(call, result, result, own))


def steps_of(call: Call, dialect: Dialect) -> list[StepCall]:
    """With placeholders for all that the steps compute. Raises InvalidCall or UndefinedCall."""
    values, steps = dict(call.inputs), []
    for step in graph_of(call).steps:
        steps.append(typed := typed_step(step, values, dialect))
        values[step.name] = placeholder(typed.result)
    flowing = _with_gradient(call, steps) if call.grad else ()
    return [
        replace(one, call=replace(one.call, grad=values[one.name])) if one.name in flowing else one
        for one in steps
    ]


def _with_gradient(call: Call, steps: list[StepCall]) -> set[str]:
    """The steps between a leaf and the result."""
    graph, tracked = graph_of(call), set(leaves_of(call))
    for step, typed in zip(graph.steps, steps, strict=True):
        op, read = step.declaration, tracked.intersection(step.reads)
        # Autograd may refuse an op that has a gradient and is told to give integers, unless it is a cast.
        if read and (typed.result.dtype in ALL_FLOATS or (op.gradient and op.algebra != "cast")):
            if not read <= set(step.passes_gradient_to) or typed.call.typical.dtype not in FLOATS:
                raise UndefinedCall(f"step {step.name}: {step.op} has no gradient for {min(read)}")
            tracked.add(step.name)
    if steps[-1].name not in tracked:
        raise UndefinedCall("no gradient leads from the result to a float input")
    return tracked & graph.differentiable
