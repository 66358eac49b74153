"""Judges the kernels in this process, so that they can be given other tile sizes."""

import functools

from opconform.adapters.libraries.triton_adapter import TritonAdapter
from opconform.case import Case
from opconform.running.inline import InlineBackend

adapter = functools.cache(TritonAdapter)


@functools.cache
def backend(device: str) -> InlineBackend:
    return InlineBackend(adapter(device), "triton")


def fault(case: Case, device: str = "cpu") -> str | None:
    """Why the case does not pass, if it does not."""
    [result] = backend(device).judge([case])
    return None if result.verdict == "pass" else f"{result.call}: {result.failure or result.reason}"
