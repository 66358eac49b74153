"""The step at which a simple change of the formula gives a kernel's wrong answer."""

from typing import Literal, NamedTuple

from opconform.reference.expectation import Expectation
from opconform.reference.model.dtypes import Array
from opconform.reference.steps.problems import Line

Change = Literal[
    "omitted", "approximated", "moved", "constant", "scaled", "rounded", "narrowed", "accumulated"
]

_SENTENCES: dict[Change, str] = {
    "omitted": "leaves out {step}",
    "approximated": "takes the {detail} form of {step}",
    "moved": "adds {detail} after the root, not before it, in {step}",
    "constant": "has {detail} in {step}",
    "scaled": "is {detail} times the result of {step}",
    "rounded": "rounds to {detail} in {step}",
    "narrowed": "works in {detail} from {step} on, where the formula has float32",
    "accumulated": "accumulates in {detail} in {step}",
}


class StepCause(NamedTuple):
    kind: Change
    step: str  # such as "rsqrt", or "the sum of layer_norm's backward pass"
    line: Line | None
    detail: str = ""  # a dtype or a number, as the kind needs

    def __str__(self) -> str:
        sentence = _SENTENCES[self.kind].format(step=self.step, detail=self.detail)
        return f"{sentence} ({self.line})" if self.line else sentence


def explain(expectation: Expectation, output: str, answer: Array) -> StepCause | None:
    """For an output of a formula that fails. It runs the formula up to 200 times."""
    from opconform.reference.steps import explaining

    return explaining.explain(expectation.call, output, answer)
