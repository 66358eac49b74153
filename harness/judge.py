"""The judge: from what the reference accepts and what a worker replied, to a verdict. It knows no library."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_fields
from typing import cast

import numpy as np
from msgspec.structs import replace

from opconform.casefile import case_document
from opconform.diagnosis import diagnose
from opconform.evidence import Accuracies, mismatch, preview
from opconform.known import KnownFault
from opconform.reference import OPS, Expectation, Expected
from opconform.reference.comparison import block_at, outside
from opconform.reference.dtypes import FLOATS, NUMPY, Array, dtype_name
from opconform.reports.results import Failure, FailureKind, Result
from opconform.running.backends import Route
from opconform.running.wire import Reply
from opconform.terms import terms
from opconform.tolerance import Tolerance, apply_tolerance
from opconform.trial import Trial


@np.errstate(all="ignore")
def decide(
    trial: Trial,
    result: Result,
    expectation: Expectation,
    reply: Reply,
    route: Route,
    known: Sequence[KnownFault],
    diagnosis: bool = True,
    accuracies: Accuracies | None = None,
) -> None:
    if reply.kind == "unsupported":
        result.reason = reply.message
        return
    failure = _failure(trial, result, expectation, reply, route, accuracies)
    if failure and expectation.stacked:  # what is said of a failure must be what a rerun says
        alone = trial.alone(route.dialect, None)
        expectation = Expectation(replace_fields(expectation.call, dialect=alone.call.dialect), alone.outputs)
        failure = _failure(trial, result, expectation, reply, route, None)
    if failure and (diagnosis or known):  # an entry may name a diagnosis
        cause = diagnose(expectation, reply, failure, route.dialect, route.scope.returns)
        failure = replace(failure, cause=cause, input=terms(expectation.call, failure))
    if failure is None:
        fault = (
            next((f for f in known if f.case.id == trial.case.id and not f.depends_on), None)
            if known
            else None
        )
        result.verdict, result.known = ("fixed", fault.id) if fault else ("pass", "")
        return
    result.failure, result.weak, result.reason = failure, False, ""
    if fault := next((fault for fault in known if fault.matches(expectation, failure)), None):
        result.verdict, result.known = "known", fault.id
    else:
        result.verdict = failure.kind if failure.kind in ("crash", "timeout") else "fail"


def _failure(
    trial: Trial,
    result: Result,
    expectation: Expectation,
    reply: Reply,
    route: Route,
    accuracies: Accuracies | None,
) -> Failure | None:
    """What is wrong, if anything. On the way it notes in `result` what was answered, and how well."""
    op = OPS[trial.case.op]
    first = op.outputs[0]
    if reply.kind == "refusal":
        result.got = "refused"
    elif first in reply.outputs:
        result.got = preview(reply.outputs[first])
    if expectation.error:
        result.exact = f"an error ({expectation.error.kind})"
        result.spec = result.spec and case_document(trial.case, error=expectation.error)
    else:
        result.exact, result.length = (
            preview(block_at(expectation.outputs[first])[1].exact),
            op.length(expectation.call),
        )
    if reply.kind not in ("answer", "refusal"):
        output = reply.message.partition(" ")[0] if reply.kind == "dtype" else ""
        return Failure(cast(FailureKind, reply.kind), reply.message, output)
    if expectation.error:
        if reply.kind == "answer":
            return Failure("missing-error", f"the call should be refused: {expectation.error}")
        result.reason = reply.message[:300]
        return None
    if reply.kind == "refusal":
        # Some libraries put a long stack first, and the reason last.
        said = reply.message
        return Failure("unexpected-error", said if len(said) < 2000 else f"{said[:800]}\n…\n{said[-1200:]}")

    tolerance = trial.case.tolerance or route.tolerance
    for name, derived in expectation.outputs.items():
        got = reply.outputs.get(name)
        if got is None:
            if not route.scope.owes(name):
                continue
            return Failure("shape", f"the answer has no {name}", name)
        if failure := _wrong_type(name, derived, got):
            return failure
    for name, derived in expectation.outputs.items():
        if (got := reply.outputs.get(name)) is None:
            continue
        expected = apply_tolerance(derived, tolerance)
        index, block = block_at(expected)
        if accuracies and name == first and expected.dtype in FLOATS:
            accuracies.add(result, block, got if block is expected else got[index])
        if (wrong := outside(expected, got)) is not None:
            failure = mismatch(name, expected, got, wrong)
            return _labelled(trial, failure, reply.outputs, route, tolerance)
    result.reason = trial.weakness(expectation, reply.outputs, route)
    result.weak = bool(result.reason)
    return None


def _labelled(
    trial: Trial, failure: Failure, outputs: Mapping[str, Array], route: Route, tolerance: Tolerance
) -> Failure:
    """Tell lost precision from a gross fault."""
    halves = {trial.call.x.dtype, dtype_name(outputs[failure.output])} & {"float16", "bfloat16"}
    if halves and tolerance.policy == "derived":
        narrow = trial.alone(route.dialect, route.scope.returns, narrow=True)
        if outside(narrow.outputs[failure.output], outputs[failure.output]) is None:
            message = f"{failure.message}, as if computed in {min(halves)} with no wider accumulator"
            return replace(failure, kind="precision", message=message)
    return failure


def _wrong_type(name: str, expected: Expected, got: Array) -> Failure | None:
    if got.shape != expected.shape:
        return Failure("shape", f"{name} has shape {list(got.shape)}, not {list(expected.shape)}", name)
    if got.dtype != NUMPY[expected.dtype]:
        return Failure("dtype", f"{name} has dtype {dtype_name(got)}, not {expected.dtype}", name)
    return None
