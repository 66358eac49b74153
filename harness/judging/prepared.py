"""A case with its inputs made, what the reference accepts for it in each dialect, and its results."""

import traceback
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from opconform.case import Case
from opconform.casefile import case_document
from opconform.errors import UsageError
from opconform.generation.inputs import build_call
from opconform.judging.criteria import Criteria
from opconform.judging.edges import edge_of
from opconform.judging.evidence import preview, widest
from opconform.judging.judge import Judgement
from opconform.reference import Call, Destination, Expectation, Expected, expect
from opconform.reference.closeness import bind_written
from opconform.reference.comparison import block_at
from opconform.reference.model.dialects import agrees
from opconform.reference.stacking import expect_stacked
from opconform.reports.results import NOT_RUN, WEAK, Result

_LONGEST_SPEC = 2048  # written-out values, beyond which a result does not carry its case


class PreparedCase:
    """One case on its way through several backends, which share its inputs and its expectations."""

    def __init__(self, case: Case) -> None:
        try:
            self.case, self.call = case, build_call(case)
        except MemoryError:
            raise UsageError(f"there is not enough memory for the inputs of {case.id}") from None
        self._expectations: list[tuple[str | None, Expectation]] = []
        self._size = sum([tensor.values.size for tensor in self.call.inputs.values()])
        self._layout = _layout(self.call)
        self._document = case_document(case) if case.written <= _LONGEST_SPEC else None
        self._description = case.declaration.describe(self.call)

    def expectation(
        self, dialect: Mapping[str, str], returns: str | None = None, skim: bool = False
    ) -> Expectation:
        """Computed once for all dialects that agree on the switches that this call asks."""
        if not (expectation := self._kept(dialect, returns)):
            try:
                expectation = self._bound(expect(self.call, dialect, returns=returns, skim=skim), returns)
            except Exception as error:
                raise _reference_failed(error, self.case.id) from None
            if not expectation.provisional:
                self._expectations.append((returns, expectation))
        return expectation

    def owed(self, criteria: Criteria) -> Expectation:
        """The expectation, with the call as the backend must get it."""
        expectation = self.expectation(criteria.dialect, criteria.scope.returns, skim=True)
        if criteria.scope.needs_out and not (call := expectation.call).out:
            like = call.result or call.x
            return replace(expectation, call=replace(call, out=Destination(like.dtype, like.shape)))
        return expectation

    @staticmethod
    def expect_together(cases: Iterable["PreparedCase"], dialect: Mapping[str, str]) -> None:
        """Compute ahead, and all at once, those of the expectations that allow it."""
        lacking = [one for one in cases if not one._kept(dialect, None)]
        try:
            for position, expectation in expect_stacked([one.call for one in lacking], dialect).items():
                lacking[position]._expectations.append((None, lacking[position]._bound(expectation, None)))
        except Exception as error:
            raise _reference_failed(error, f"{lacking[0].case.id} or a case of its batch") from None

    def _kept(self, dialect: Mapping[str, str], returns: str | None) -> Expectation | None:
        for other_returns, expectation in self._expectations:
            if other_returns == returns and agrees(dialect, expectation.call.dialect):
                return expectation
        return None

    def _bound(self, expectation: Expectation, returns: str | None) -> Expectation:
        """Held to the case's written values, in any dialect in which the call has the same result."""
        claims = self.case.claims
        # An estimate has no allowance to lose, and must stay open to refining.
        if not (claims and claims.outputs and expectation.outputs) or self.case.declaration.estimate:
            return expectation
        written = {name: claim.array for name, claim in claims.outputs.items()}
        if not agrees(self.case.dialect, expectation.call.dialect):
            meant = expect(self.call, self.case.dialect, returns=returns).outputs
            written = {
                name: values
                for name, values in written.items()
                if _same_result(meant.get(name), expectation.outputs.get(name))
            }
        return bind_written(expectation, written)

    def result(self, judgement: Judgement, backend: str = "", kernel: str = "") -> Result:
        """The record of a judgement. `kernel` names the user's function that declares the call."""
        case, expectation, reply = self.case, judgement.expectation, judgement.reply
        result = Result(
            case.id,
            case.op,
            backend,
            judgement.verdict,
            dtype=self.call.x.dtype,
            layout=self._layout,
            call=self._description,
            origin=case.origin,
            size=self._size,
            code=judgement.code,
            reason=judgement.reason,
            weak=judgement.code in WEAK,
            not_run=judgement.code in NOT_RUN,
            edge=edge_of(self.call) if judgement.failure else "",
            failure=judgement.failure,
            spec=self._document,
        )
        if judgement.known:
            result.known, *result.also_known = judgement.known
        if expectation:
            result.asked = list(expectation.call.dialect)
        if kernel and expectation:
            result.kernel, result.gradient = kernel, bool(expectation.call.grad)
            empty = any(not one.values.size for one in self.call.inputs.values())
            result.trivial = empty or not expectation.outputs
        if not (expectation and reply):
            return result
        first, result.bypassed = case.declaration.outputs[0], reply.bypassed
        if reply.kind == "refusal":
            result.got = "refused"
        elif first in reply.outputs:
            result.got = preview(reply.outputs[first])
        if expectation.error:
            result.exact = f"an error ({expectation.error.kind})"
            result.spec = result.spec and case_document(case, error=expectation.error)
        else:
            result.exact = preview(block_at(expectation.outputs[first])[1].exact)
            result.length = case.declaration.length(expectation.call)
        return result


def _layout(call: Call) -> str:
    """What is unusual about the call's memory, in a word."""
    if call.spread or (call.out and call.out.input):
        return "spread" if call.spread else "in-place"
    for part in (*call.inputs.values(), call.out, call.grad):
        if part and part.layout not in ("contiguous", "coo"):
            return part.layout
        if part and part.strides:
            return "unit-axis-stride"
    return ""


def _reference_failed(error: Exception, subject: str) -> UsageError:
    if isinstance(error, MemoryError):
        return UsageError(f"there is not enough memory to judge {subject}")
    trace = traceback.format_exc(limit=-3)
    return UsageError(f"the reference failed on {subject}. That is a bug in opconform:\n{trace}")


def _same_result(first: Expected | None, second: Expected | None) -> bool:
    """To the digits that a case writes, since dialects may differ in the result's dtype."""
    if first is None or second is None or first.shape != second.shape:
        return False
    with np.errstate(all="ignore"):
        exact = [widest(one.exact) for one in (first, second)]
        return bool(np.allclose(exact[0], exact[1], rtol=1e-6, atol=0, equal_nan=True))
