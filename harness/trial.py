"""A case with its inputs made, and what the reference accepts for it in each dialect."""

from collections.abc import Iterable, Mapping

from opconform.case import Case
from opconform.casefile import case_document
from opconform.evidence import admits_only_weakly
from opconform.inputs import build_call
from opconform.reference import OPS, Expectation, expect
from opconform.reference.comparison import block_at
from opconform.reference.dialects import agrees
from opconform.reference.dtypes import Array
from opconform.reference.stacking import expect_stacked
from opconform.reports.results import Result
from opconform.running.backends import Route
from opconform.tolerance import apply_tolerance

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

    def alone(self, dialect: Mapping[str, str], returns: str | None, narrow: bool = False) -> Expectation:
        """Computed afresh, and not stacked with other calls."""
        return expect(self.call, dialect, returns=returns, narrow=narrow)

    def weakness(self, expectation: Expectation, outputs: Mapping[str, Array], route: Route) -> str:
        """Why it proves little that these outputs passed, if it does."""
        for name in expectation.outputs.keys() & outputs.keys():
            expected = apply_tolerance(expectation.outputs[name], self.case.tolerance or route.tolerance)
            if admits_only_weakly(block_at(expected)[1]):
                return "an answer of all zeros would pass too"
        return ""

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
