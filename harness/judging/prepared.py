"""A case with its inputs made, and what the reference accepts for it in each dialect."""

from collections.abc import Iterable, Mapping

import numpy as np

from opconform.case import Case
from opconform.casefile import case_document
from opconform.generation.inputs import build_call
from opconform.judging.evidence import admits_only_weakly
from opconform.reference import Expectation, Expected, expect
from opconform.reference.bounds.allowances import Allowance
from opconform.reference.closeness import bind_written
from opconform.reference.comparison import block_at
from opconform.reference.model.dialects import agrees
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.stacking import expect_stacked
from opconform.reference.weakness import needed_allowance
from opconform.reports.results import Result
from opconform.running.backends import Criteria
from opconform.tolerance import apply_tolerance

_LONGEST_SPEC = 2048  # written-out values, beyond which a result does not carry its case


class PreparedCase:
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
        self._description = case.declaration.describe(self.call)

    def expectation(self, dialect: Mapping[str, str], returns: str | None = None) -> Expectation:
        """Computed once for all dialects that agree on the switches that this call asks."""
        if not (expectation := self._kept(dialect, returns)):
            expectation = self.alone(dialect, returns)
            self._expectations.append((returns, expectation))
        return expectation

    def alone(self, dialect: Mapping[str, str], returns: str | None, narrow: bool = False) -> Expectation:
        """Computed afresh, and not stacked with other calls."""
        expectation = expect(self.call, dialect, returns=returns, narrow=narrow)
        if not (narrow and self.case.claims):
            return self._bound(expectation, returns)
        # A narrow accumulator has allowances of its own, but does not explain what a wide one does too.
        wide = expect(self.call, dialect, returns=returns)
        bound = self._bound(wide, returns)
        held = {
            name: one for name, one in bound.written.items() if bound.outputs[name] is not wide.outputs[name]
        }
        return bind_written(expectation, held)

    def weakness(self, expectation: Expectation, outputs: Mapping[str, Array], route: Criteria) -> str:
        """Why it proves little that these outputs passed, if it does."""
        if expectation.weak:
            return expectation.weak
        tolerance = self.case.tolerance or route.tolerance
        for name, expected in expectation.outputs.items():
            if (got := outputs.get(name)) is None:
                continue
            if tolerance.policy != "derived" and expected.dtype in FLOATS and not expected.accepts:
                if cause := _lax(block_at(apply_tolerance(expected, tolerance))[1]):
                    return f"{name} {cause}"
            elif self.case.declaration.estimate:
                continue
            elif allowance := needed_allowance(expectation, name, got, route.dialect, route.scope.returns):
                return f"{name} {allowance.value}"
        return ""

    def _bound(self, expectation: Expectation, returns: str | None) -> Expectation:
        """Held to the case's written values, in any dialect in which the call has the same result."""
        claims = self.case.claims
        if not (claims and claims.outputs and expectation.outputs):
            return expectation
        written = {name: np.array(claim.numbers, np.float64) for name, claim in claims.outputs.items()}
        if not agrees(self.case.dialect, expectation.call.dialect):
            meant = expect(self.call, self.case.dialect, returns=returns).outputs
            written = {
                name: values
                for name, values in written.items()
                if _same_result(meant.get(name), expectation.outputs.get(name))
            }
        return bind_written(expectation, written)

    def _kept(self, dialect: Mapping[str, str], returns: str | None) -> Expectation | None:
        for other_returns, expectation in self._expectations:
            if other_returns == returns and agrees(dialect, expectation.call.dialect):
                return expectation
        return None

    @staticmethod
    def expect_together(trials: Iterable["PreparedCase"], dialect: Mapping[str, str]) -> None:
        """Compute ahead, and all at once, those of the expectations that allow it."""
        lacking = [trial for trial in trials if not trial._kept(dialect, None)]
        for position, expectation in expect_stacked([trial.call for trial in lacking], dialect).items():
            trial = lacking[position]
            trial._expectations.append((None, trial._bound(expectation, None)))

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


def _lax(expected: Expected) -> str:
    """Why an interval that the user chose proves little, if it does."""
    if expected.also is not None and expected.also.any():
        return Allowance.NO_VALUE.value
    return "would pass with all zeros too" if admits_only_weakly(expected) else ""


def _same_result(first: Expected | None, second: Expected | None) -> bool:
    """To the digits that a case writes, since dialects may differ in the result's dtype."""
    if first is None or second is None or first.shape != second.shape:
        return False
    with np.errstate(all="ignore"):
        exact = [one.exact.astype(np.longdouble) for one in (first, second)]
        return bool(np.allclose(exact[0], exact[1], rtol=1e-6, atol=0, equal_nan=True))
