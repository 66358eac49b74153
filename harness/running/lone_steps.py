"""The steps of a graph that failed, each tried alone, which tells a compiler's fault from an op's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs

from opconform.adapters.memory import place_input
from opconform.generation.inputs import case_of
from opconform.judging.criteria import Criteria, Observation
from opconform.judging.hypotheses import with_tensors
from opconform.judging.judge import Judgement, judge, unasked
from opconform.judging.known import KnownFault
from opconform.judging.known.graphs import counts_in_another_order, skips_casts
from opconform.judging.prepared import PreparedCase
from opconform.reference import Call, Tensor, UndefinedCall
from opconform.reference.bounds.context import Context
from opconform.reference.comparison import outside
from opconform.reference.graphs import GraphCall, StepCall
from opconform.reference.graphs.chain import Chain, Excused
from opconform.reference.graphs.estimating import estimate
from opconform.reference.graphs.leeway import Choices
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.layouts import STRIDED, layout_of
from opconform.reports.results import FAILING, WRONG_VALUES, Diagnosis, Failure

# For each case, its judgement if the backend takes it.
JudgeEach = Callable[[Sequence[PreparedCase]], list[Judgement | None]]

_OTHER_RUNS = 6  # on whose operands a step with a known fault is tried
_MARGIN = 4  # times the largest error that it shows on those
_METHODS = {
    "does not round where the graph casts": skips_casts,
    "counts a position with the axes in another order": counts_in_another_order,
}


@np.errstate(all="ignore")
def with_steps_alone(
    failed: Judgement, criteria: Criteria, known: Sequence[KnownFault], judge_each: JudgeEach, thorough: bool
) -> Judgement:
    """It becomes `known` if only the known faults of its steps make it fail.

    Unless `thorough`, only steps that an entry is about are tried, since each may cost a compilation.
    """
    assert failed.expectation and failed.failure and isinstance(failed.expectation.call, GraphCall)
    call = failed.expectation.call
    cases = [PreparedCase(case_of(step.call, step.name)) for step in (*call.steps, *_on_views(call))]
    raised = failed.failure.kind == "unexpected-error"
    if not (thorough or raised):
        cases = _covered(cases, criteria, known)
    alone: dict[str, Judgement] = {}
    for case, one in zip(cases, judge_each(cases), strict=True):
        if one and (one.failure or case.case.id not in alone):
            alone[case.case.id] = one
    for name, one in alone.items():
        if raised and one.code == "declined":  # some libraries say only by raising what they lack
            return Judgement("unsupported", "declined", f"step {name}: {one.reason}", failed.expectation)
    excuses = {name: one for name, one in alone.items() if one.verdict == "known"}
    if (first := failed.failure).kind in WRONG_VALUES:
        failed = _excused_values(failed, criteria, known, excuses, judge_each)
        if failed.verdict in FAILING and not any(one.verdict in FAILING for one in alone.values()):
            failed, faulty = _witnessed(failed, criteria, known, judge_each)
            alone |= faulty
        if not failed.failure:
            return failed
    elif _is_alike(first, known, list(excuses.values())):
        failed = replace(failed, verdict="known", known=_entries(excuses.values()))
    if not thorough:
        return failed
    assert failed.failure
    lines = [f"{step}  # {_in_words(alone.get(step.name))}" for step in call.graph.steps]
    if failed.known:
        return replace(failed, failure=structs.replace(failed.failure, steps=lines))
    cause = failed.failure.diagnosis or Diagnosis("step", _cause(failed, call, criteria, alone))
    failure = structs.replace(
        failed.failure, steps=lines, diagnosis=cause, cause=failed.failure.cause or cause.subject
    )
    return replace(failed, failure=failure)


def _on_views(call: GraphCall) -> Iterator[StepCall]:
    """The steps that read a move again, with the strides that they get where moves are views."""
    views: dict[str, Tensor] = {}
    for step in call.steps:
        inputs = {name: views.get(step.sources[name], one) for name, one in step.call.inputs.items()}
        if views.keys() & step.sources.values():
            yield (step := replace(step, call=replace(step.call, inputs=inputs)))
        if step.call.declaration.algebra == "move" and (view := _view(step)):
            views[step.name] = view


def _view(step: StepCall) -> Tensor | None:
    call, op = step.call, step.call.declaration
    assert op.evaluate
    if call.x.layout not in STRIDED or call.x.layout == "far":
        return None
    stored = place_input(call.x, op).stored
    call = with_tensors(call, {next(iter(call.inputs)): replace(call.x, values=stored)})
    moved = op.evaluate(call, Context(call, Dialect(call.dialect), step.result, step.result.dtype))[
        op.outputs[0]
    ].exact
    if moved.flags.c_contiguous or min(moved.strides) < 0 or not np.may_share_memory(moved, stored):
        return None
    strides = tuple([stride // moved.itemsize for stride in moved.strides])
    return Tensor(
        moved.copy(), step.result.dtype, moved.shape, layout_of(moved.shape, strides), strides=strides
    )


def _covered(
    cases: list[PreparedCase], criteria: Criteria, known: Sequence[KnownFault]
) -> list[PreparedCase]:
    return [one for one in cases if any(fault.covers(one.expectation(criteria.dialect)) for fault in known)]


def _entries(steps: Iterable[Judgement]) -> list[str]:
    return list(dict.fromkeys([entry for one in steps for entry in one.known]))


def _is_alike(failure: Failure, known: Sequence[KnownFault], steps: Sequence[Judgement]) -> bool:
    """Whether an entry that a step shows gives this failure: by its message, or as the step itself fails."""
    shown = _entries(steps)
    same_kind = _entries([one for one in steps if one.failure and one.failure.kind == failure.kind])
    return any(
        way.message.search(failure.message) if way.message else fault.id in same_kind
        for fault in known
        if fault.id in shown
        for way in fault.fails
        if failure.kind in way.kinds
    )


def _excused_values(
    failed: Judgement,
    criteria: Criteria,
    known: Sequence[KnownFault],
    steps: dict[str, Judgement],
    judge_each: JudgeEach,
) -> Judgement:
    """It is `known` if the answer is right wherever it depends on no element that those steps get wrong.

    In the graph a step may get other operands, rounded otherwise or wider, and show its fault only on those.
    Such elements are not left open: they may err by a few times what they did.
    """
    assert failed.expectation
    slack = {
        (step, name): np.where(error > 0, np.inf, 0)
        for step, one in steps.items()
        for name, error in _errors(one).items()
    }
    rest = _judged_with(slack, failed, criteria, known, _entries(steps.values())) if steps else failed
    if rest.verdict not in FAILING or not known:
        return rest
    cases = _covered(list(_on_other_operands(failed.expectation.call, criteria)), criteria, known)
    shown = list(steps.values())
    for case, one in zip(cases, judge_each(cases), strict=True):
        if one and one.verdict == "known":
            shown.append(one)
            for name, error in _errors(one).items():
                slack[case.case.id, name] = np.maximum(slack.get((case.case.id, name), 0), _MARGIN * error)
    return _judged_with(slack, failed, criteria, known, _entries(shown)) if len(shown) > len(steps) else rest


def _witnessed(
    failed: Judgement, criteria: Criteria, known: Sequence[KnownFault], judge_each: JudgeEach
) -> tuple[Judgement, dict[str, Judgement]]:
    """Judged again beside the backend's own steps, each fed with what the others gave; and those that fail.

    No sample of runs meets every value of an interval, and near a pole or a whole number one of them can
    change everything. If each of those steps is right, their result is one that a sound library can give.
    """
    assert failed.expectation and failed.reply
    call, dialect = failed.expectation.call, Dialect(criteria.dialect)
    steps: list[tuple[str, Judgement]] = []

    def observe(name: str, step: Call) -> Mapping[str, Array]:
        [one] = judge_each([PreparedCase(case_of(step, name))])
        steps.extend([(name, one)] if one else [])
        return one.reply.outputs if one and one.reply else {}

    try:
        witness = Chain(call, dialect, {}, casts_round=True).observed(observe)
        lax = estimate(call, dialect, witness=witness)
    except UndefinedCall as reason:
        lax = replace(failed.expectation, outputs={}, undefined=str(reason))
    if faulty := {name: one for name, one in steps if one.verdict in FAILING}:
        return failed, faulty
    rest = unasked(lax, criteria) or judge(lax, failed.reply, criteria, known, diagnosis=False)
    if rest.verdict in FAILING:
        return failed, {}
    if entries := [*_entries([one for _, one in steps]), *rest.known]:
        return replace(failed, verdict="known", known=entries), {}
    return rest, {}


def _on_other_operands(call: Call, criteria: Criteria) -> Iterator[PreparedCase]:
    chain = Chain(call, Dialect(criteria.dialect), {}, casts_round=True)
    for run in range(_OTHER_RUNS):
        with suppress(UndefinedCall):  # as when a rounding moves an index out of range
            for name, other in chain.other_calls(Choices(0, run)).items():
                yield PreparedCase(case_of(other, name))


def _judged_with(
    slack: Excused, failed: Judgement, criteria: Criteria, known: Sequence[KnownFault], entries: list[str]
) -> Judgement:
    assert failed.expectation and failed.reply
    try:
        lax = estimate(failed.expectation.call, Dialect(criteria.dialect), excused=slack)
    except UndefinedCall:  # with those elements wrong, a later step has no answer
        return replace(failed, verdict="known", known=entries)
    rest = judge(lax, failed.reply, criteria, known, diagnosis=False)
    return (
        rest if rest.verdict in FAILING else replace(failed, verdict="known", known=[*entries, *rest.known])
    )


def _errors(step: Judgement) -> dict[str, Array]:
    """Of the wrong elements, and zero elsewhere. An error that has no size is infinite."""
    assert step.expectation and step.reply
    found = {}
    for name, expected in step.expectation.outputs.items():
        if (got := step.reply.outputs.get(name)) is None:
            continue
        if (got.shape, got.dtype) != (expected.shape, expected.low.dtype):
            found[name] = np.full(expected.shape, np.inf)
        elif (wrong := outside(expected, got)) is not None:
            error = np.abs(got.astype(np.float64) - expected.exact.astype(np.float64))
            found[name] = np.where(
                wrong, np.where((error > 0) & (expected.dtype in FLOATS), error, np.inf), 0
            )
    return found


def _in_words(step: Judgement | None) -> str:
    if step is None or step.verdict == "unsupported":
        return "cannot be tried alone"
    if not step.failure:
        return "passes alone"
    if step.known:
        return f"fails alone, by the known fault {step.known[0]}"
    return f"fails alone: {step.failure.cause or step.failure.message.strip().partition(chr(10))[0][:200]}"


def _cause(failed: Judgement, call: GraphCall, criteria: Criteria, alone: dict[str, Judgement]) -> str:
    assert failed.expectation and failed.failure and failed.reply
    faulty: list[StepCall] = [
        step for step in call.steps if (one := alone.get(step.name)) and one.verdict in FAILING
    ]
    if faulty:
        return f"{faulty[0].call.op} fails alone too"
    if failed.failure.kind in WRONG_VALUES:
        seen = Observation(failed.expectation, criteria, failed.reply.outputs, failed.failure.output)
        for words, method in _METHODS.items():
            if any(mask.all() for mask in method(seen)):
                return words
    chain = " > ".join(step.call.op for step in call.steps)
    each_passes = len(alone) == len(call.steps) and all(one.verdict == "pass" for one in alone.values())
    return f"fails on {chain}{', though each step passes alone' * each_passes}"
