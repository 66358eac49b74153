"""Judges the kernels in this process, so that they can be given other tile sizes."""

import functools

from opconform.adapters.libraries.triton_adapter import TritonAdapter
from opconform.adapters.scope import Scope
from opconform.case import Case
from opconform.judging.judge import decide
from opconform.judging.prepared import PreparedCase
from opconform.running.backends import Criteria
from opconform.tolerance import Tolerance
from opconform.workers.execution import execute

adapter = functools.cache(TritonAdapter)


def fault(case: Case, device: str = "cpu") -> str | None:
    """Why the case does not pass, if it does not."""
    trial = PreparedCase(case)
    expectation, result = trial.expectation({}), trial.blank("triton")
    if expectation.undefined:
        return f"undefined: {expectation.undefined}"
    reply = execute(adapter(device), expectation.call)
    decide(trial, result, expectation, reply, Criteria(Scope(case.op), {}, Tolerance()), ())
    return None if result.verdict == "pass" else f"{result.call}: {result.failure or result.reason}"
