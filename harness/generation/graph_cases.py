"""Making and changing the case of a graph."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.case import Case, TensorSpec, seed_for
from opconform.generation.ids import digest
from opconform.generation.outcome import outcome
from opconform.reference import OPS
from opconform.reference.graphs import GRAPH, Graph, GraphOp, Step, graph_op
from opconform.reference.model.call import SCALAR
from opconform.reference.model.dtypes import SCALAR_DTYPES


def parse_steps(text: str) -> tuple[Step, ...]:
    """From steps as they are printed: "a = add(x, y); b = sum(a, axis=1)"."""
    steps = []
    for statement in ast.parse(text).body:
        assert isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call)
        call = statement.value
        op = OPS[ast.unparse(call.func)]
        given = dict(zip([one.name for one in op.signature.positional], call.args, strict=False))
        given |= {str(one.arg): one.value for one in call.keywords}
        sources = {one.name: ast.unparse(given.pop(one.name)) for one in op.inputs if one.name in given}
        args = {
            name: one.id if isinstance(one, ast.Name) else ast.literal_eval(one)
            for name, one in given.items()
        }
        args = {name: tuple(one) if isinstance(one, list) else one for name, one in args.items()}
        steps.append(Step.of(ast.unparse(statement.targets[0]), op.name, sources, args))
    return tuple(steps)


def graph_in(case: Case) -> Graph:
    assert isinstance(case.declaration, GraphOp)
    return case.declaration.graph


def with_steps(
    case: Case | None,
    inputs: Mapping[str, TensorSpec] | None = None,
    steps: Sequence[Step] = (),
    **options: Any,
) -> Case:
    """The case with these parts of its graph changed, and without all that the last step does not need."""
    graph = replace(graph_in(case) if case else Graph((), ()), **options)
    steps, inputs = steps or graph.steps, inputs or (case.inputs if case else {})
    needed = {steps[-1].name}
    for step in reversed(steps):
        needed.update(step.reads if step.name in needed else ())
    # A tensor comes first, since a call takes its dtype from the first input.
    names = sorted(
        [name for name in inputs if name in needed], key=lambda name: inputs[name].layout == SCALAR
    )
    constants = tuple([name for name in names if name in graph.constants])
    op = graph_op(
        Graph(tuple(names), tuple([one for one in steps if one.name in needed]), constants, graph.dynamic)
    )
    specs = {name: inputs[name] for name in names}
    return replace(case, inputs=specs, declaration=op) if case else Case("", GRAPH, specs, {}, declaration=op)


def number(value: float) -> TensorSpec:
    dtype = SCALAR_DTYPES[type(value)]
    return TensorSpec(dtype, (), SCALAR, np.array(value, dtype))


def graph_case(
    name: str,
    text: str,
    inputs: Mapping[str, TensorSpec | float],
    *,
    grad: bool = False,
    constants: tuple[str, ...] = (),
    dynamic: bool = False,
    seed: int = 0,
) -> Case:
    """A number stands for a Python number. Each fill gets a seed of its own."""
    specs = {
        key: replace(one, seed=seed_for(f"{seed}/{name}/{key}"))
        if isinstance(one, TensorSpec)
        else number(one)
        for key, one in inputs.items()
    }
    op = graph_op(Graph(tuple(specs), parse_steps(text), constants, dynamic))
    case = Case(name, GRAPH, specs, {}, declaration=op)
    if grad:
        result = outcome(case, {})
        assert not isinstance(result, Exception), result
        case = replace(
            case, grad=TensorSpec(result.dtype, result.shape, fill="normal", seed=seed_for(f"{seed}/{name}"))
        )
    first = next(iter(specs.values()))
    words = [name, first.dtype, "x".join(map(str, first.shape)), *["grad"] * grad]
    return replace(case, id=f"{GRAPH}/{'-'.join(words)}-{digest(op.origin, specs, case.grad)}")
