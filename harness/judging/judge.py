"""The judge: from what the reference accepts and what a worker replied, to a verdict. It knows no library."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace as replace_fields

import numpy as np
from msgspec.structs import replace

from opconform.casefile import case_document
from opconform.judging.evidence import Accuracies, digest, preview
from opconform.judging.failures import Found, failures
from opconform.judging.known import KnownFault
from opconform.judging.known.explaining import explain
from opconform.judging.known.scenes import Scene
from opconform.judging.prepared import PreparedCase
from opconform.judging.terms import terms
from opconform.reference import Expectation
from opconform.reference.comparison import block_at
from opconform.reports.results import Result
from opconform.running.backends import Criteria
from opconform.workers.wire import Reply


@np.errstate(all="ignore")
def decide(
    trial: PreparedCase,
    result: Result,
    expectation: Expectation,
    reply: Reply,
    route: Criteria,
    known: Sequence[KnownFault],
    diagnosis: bool = True,
    accuracies: Accuracies | None = None,
) -> None:
    """A reply that fails is `known` only if entries explain every one of its failures, in every element."""
    if reply.kind == "unsupported":
        result.reason = reply.message
        return
    if expectation.refine and reply.outputs:
        expectation = replace_fields(expectation.refine(reply.outputs), call=expectation.call)
    _note_answers(trial, result, expectation, reply)
    note_accuracy = functools.partial(accuracies.add, result) if accuracies else None
    found = failures(trial, expectation, reply, route, note_accuracy)
    first = next(found, None)
    if first and expectation.stacked:  # what is said of a failure must be what a rerun says
        alone = trial.alone(route.dialect, None)
        expectation = replace_fields(alone, call=replace_fields(expectation.call, dialect=alone.call.dialect))
        found = failures(trial, expectation, reply, route)
        first = next(found, None)
    if first is None:
        _pass(trial, result, expectation, reply, route, known)
        return
    # A minimal case is put down to its own entry, if that explains it.
    known = sorted(known, key=lambda fault: fault.case.id != trial.case.id)
    shown, sharing = _account(itertools.chain([first], found), expectation, route, known)
    cause = shown.cause() if diagnosis else shown.failure.cause
    failure = replace(shown.failure, cause=cause, input=terms(expectation.call, shown.failure))
    if reply.outputs and not sharing and not expectation.error:
        failure = replace(failure, answer=digest(reply.outputs))
    result.failure, result.weak, result.reason = failure, False, ""
    result.known, *result.also_known = [fault.id for fault in known if fault.id in sharing] or [""]
    result.verdict = "known" if sharing else failure.kind if failure.kind in ("crash", "timeout") else "fail"


def _account(
    found: Iterable[Found], expectation: Expectation, route: Criteria, known: Sequence[KnownFault]
) -> tuple[Found, set[str]]:
    """The first failure that is not explained; or else the very first, with the entries that explain all."""
    explained: list[Found] = []
    sharing: set[str] = set()
    for one in found:
        scene = Scene(expectation, route.dialect, route.scope.returns, one.failure.output, one.outputs)
        explanation = explain(one, scene, known)
        if not explanation.whole:
            return one if explanation.left is None else one.narrowed(explanation.left), set()
        explained.append(one)
        sharing |= explanation.entries
    return explained[0], sharing


def _pass(
    trial: PreparedCase,
    result: Result,
    expectation: Expectation,
    reply: Reply,
    route: Criteria,
    known: Sequence[KnownFault],
) -> None:
    if expectation.error:
        result.reason = reply.message[:300]
    else:
        result.reason = trial.weakness(expectation, reply.outputs, route)
        result.weak = bool(result.reason)
    own = (f for f in known if f.case.id == trial.case.id and not f.depends_on)
    fault = next(own, None) if known else None
    result.verdict, result.known = ("fixed", fault.id) if fault else ("pass", "")


def _note_answers(trial: PreparedCase, result: Result, expectation: Expectation, reply: Reply) -> None:
    op = trial.case.declaration
    first = op.outputs[0]
    if reply.kind == "refusal":
        result.got = "refused"
    elif first in reply.outputs:
        result.got = preview(reply.outputs[first])
    if expectation.error:
        result.exact = f"an error ({expectation.error.kind})"
        result.spec = result.spec and case_document(trial.case, error=expectation.error)
    else:
        result.exact = preview(block_at(expectation.outputs[first])[1].exact)
        result.length = op.length(expectation.call)
