"""A backend declares no graphs. It takes one if it takes each step, and is judged in the steps' dialects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opconform.adapters.scope import Scope
from opconform.case import Case
from opconform.judging.criteria import Criteria
from opconform.judging.judge import Judgement
from opconform.reference import Call, InvalidCall, UndefinedCall, expect
from opconform.reference.graphs import GRAPH, GraphCall, StepCall, steps_of
from opconform.reference.model.dialects import Dialect, agrees
from opconform.reference.model.dtypes import ALL_DTYPES

CriteriaFor = Callable[[Case, Call], Criteria | Judgement]


def graph_criteria(call: Call, dialect: Mapping[str, str], of_step: CriteriaFor) -> Criteria | Judgement:
    """`dialect` is the backend's, to which the scopes of the steps may add."""
    try:
        steps = steps_of(call, Dialect(dialect))
    except (InvalidCall, UndefinedCall) as error:
        return Judgement(
            "unsupported", "invalid" if isinstance(error, InvalidCall) else "undefined", str(error)
        )
    if isinstance(each := _of_steps(steps, of_step), Judgement):
        return each
    own = {
        name: answer for one in each for name, answer in one.dialect.items() if dialect.get(name) != answer
    }
    merged = {**dialect, **own} if own else dialect
    # Which switches a step asks can depend on its values.
    if any(one.dialect != merged for one in each) and isinstance(
        traced := expect(call, merged).call, GraphCall
    ):
        if isinstance(each := _of_steps(traced.steps, of_step), Judgement):
            return each
        for step, criteria in zip(traced.steps, each, strict=True):
            if not agrees(criteria.dialect, step.call.dialect):
                return Judgement(
                    "unsupported", "dialect", f"step {step.name} has another dialect than the others"
                )
    return Criteria(Scope(GRAPH, ALL_DTYPES, grad=True, errors=False, declaration=call.declaration), merged)


def _of_steps(steps: Sequence[StepCall], of_step: CriteriaFor) -> list[Criteria] | Judgement:
    found = []
    for step in steps:
        call = step.call
        criteria = of_step(Case(step.name, call.op, {}, call.args), call)
        if isinstance(criteria, Criteria):
            gradients = [f"grad.{name}" for name in call.inputs if call.grad]
            if criteria.scope.returns not in (None, step.result.dtype):
                criteria = Judgement("unsupported", "out-of-scope", f"returns {criteria.scope.returns}")
            elif not all(map(criteria.scope.owes, [call.declaration.outputs[0], *gradients])):
                criteria = Judgement("unsupported", "out-of-scope", "does not give all that the graph needs")
        if isinstance(criteria, Judgement):
            return replace(criteria, reason=f"step {step.name}: {criteria.reason}")
        found.append(criteria)
    return found
