"""The judge: from what the reference accepts and what a worker replied, to a verdict. It knows no library."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as replace_fields
from typing import cast

import numpy as np
from msgspec.structs import replace

from opconform.case import Case
from opconform.casefile import case_document
from opconform.diagnosis import diagnose
from opconform.evidence import Accuracies, admits_only_weakly, mismatch, preview
from opconform.inputs import build_call
from opconform.known import KnownFault
from opconform.reference import OPS, Expectation, Expected, expect
from opconform.reference.comparison import block_at, outside
from opconform.reference.dialects import agrees
from opconform.reference.dtypes import FLOATS, NUMPY, Array, dtype_name
from opconform.reference.stacking import expect_stacked
from opconform.reports.results import Failure, FailureKind, Result
from opconform.running.backends import Route
from opconform.running.wire import Reply
from opconform.terms import terms
from opconform.tolerance import Tolerance, apply_tolerance

_LONGEST_SPEC = 2048  # written-out values, beyond which a result does not carry its case


class Trial:
    """One case on its way through several backends, which share its inputs and its expectations."""

    def __init__(self, case: Case) -> None:
        self.case, self.call = case, build_call(case)
        self._expectations: list[tuple[str | None, Expectation]] = []
        self._size = sum([tensor.values.size for tensor in self.call.inputs.values()])
        self._layout = ""
        for part in (*case.inputs.values(), case.out):
            if part and part.layout not in ("contiguous", "coo"):
                self._layout = part.layout
                break
        self._document = case_document(case) if case.written <= _LONGEST_SPEC else None
        self._description = OPS[case.op].describe(self.call)

    def expectation(self, dialect: Mapping[str, str], returns: str | None = None) -> Expectation:
        """Computed once for all dialects that agree on the switches that this call asks."""
        if not (expectation := self._kept(dialect, returns)):
            expectation = expect(self.call, dialect, returns=returns)
            self._expectations.append((returns, expectation))
        return expectation

    def _kept(self, dialect: Mapping[str, str], returns: str | None) -> Expectation | None:
        for other_returns, expectation in self._expectations:
            if other_returns == returns and agrees(dialect, expectation.call.dialect):
                return expectation
        return None

    @staticmethod
    def expect_together(trials: Iterable["Trial"], dialect: Mapping[str, str]) -> None:
        """Compute ahead, and all at once, those of the expectations that allow it."""
        lacking = [trial for trial in trials if not trial._kept(dialect, None)]
        for position, expectation in expect_stacked([trial.call for trial in lacking], dialect).items():
            lacking[position]._expectations.append((None, expectation))

    def blank(self, backend: str) -> Result:
        """A result that is `unsupported` until `decide` says otherwise."""
        case = self.case
        return Result(
            case.id,
            case.op,
            backend,
            "unsupported",
            dtype=self.call.x.dtype,
            layout=self._layout,
            call=self._description,
            origin=case.origin,
            size=self._size,
            spec=self._document,
        )

    @np.errstate(all="ignore")
    def decide(
        self,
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
        failure = self._failure(result, expectation, reply, route, accuracies)
        if failure and expectation.stacked:  # what is said of a failure must be what a rerun says
            alone = expect(self.call, route.dialect)
            expectation = Expectation(
                replace_fields(expectation.call, dialect=alone.call.dialect), alone.outputs
            )
            failure = self._failure(result, expectation, reply, route, None)
        if failure and (diagnosis or known):  # an entry may name a diagnosis
            cause = diagnose(expectation, reply, failure, route.dialect, route.scope.returns)
            failure = replace(failure, cause=cause, input=terms(expectation.call, failure))
        if failure is None:
            fault = (
                next((f for f in known if f.case.id == self.case.id and not f.depends_on), None)
                if known
                else None
            )
            result.verdict, result.known = ("fixed", fault.id) if fault else ("pass", "")
            return
        result.failure, result.weak = failure, False
        if fault := next((fault for fault in known if fault.matches(expectation, failure)), None):
            result.verdict, result.known = "known", fault.id
        else:
            result.verdict = failure.kind if failure.kind in ("crash", "timeout") else "fail"

    def _failure(
        self,
        result: Result,
        expectation: Expectation,
        reply: Reply,
        route: Route,
        accuracies: Accuracies | None,
    ) -> Failure | None:
        """What is wrong, if anything. On the way it notes in `result` what was answered, and how well."""
        op = OPS[self.case.op]
        first = op.outputs[0]
        if reply.kind == "refusal":
            result.got = "refused"
        elif first in reply.outputs:
            result.got = preview(reply.outputs[first])
        if expectation.error:
            result.exact = f"an error ({expectation.error.kind})"
            result.spec = result.spec and case_document(self.case, error=expectation.error)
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
            return Failure(
                "unexpected-error", said if len(said) < 2000 else f"{said[:800]}\n…\n{said[-1200:]}"
            )

        tolerance = self.case.tolerance or route.tolerance
        for name, derived in expectation.outputs.items():
            got = reply.outputs.get(name)
            if got is None:
                if name in op.outputs and route.scope.outputs is not None and name not in route.scope.outputs:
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
                return self._labelled(failure, reply.outputs, route, tolerance)
            result.weak = result.weak or admits_only_weakly(block)
        return None

    def _labelled(
        self, failure: Failure, outputs: Mapping[str, Array], route: Route, tolerance: Tolerance
    ) -> Failure:
        """Tell lost precision from a gross fault."""
        halves = {self.call.x.dtype, dtype_name(outputs[failure.output])} & {"float16", "bfloat16"}
        if halves and tolerance.policy == "derived":
            narrow = expect(self.call, route.dialect, returns=route.scope.returns, narrow=True)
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
