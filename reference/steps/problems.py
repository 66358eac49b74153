"""Why a formula cannot be judged, and where in the user's source."""

from typing import Literal, NamedTuple

from opconform.reference.model.call import UndefinedCall

Problem = Literal["random", "raises", "returns", "dtype", "opaque"]

_REMEDIES: dict[Problem, str] = {
    "random": "Pass the random values in as an input, or call .eval() on the module.",
    "raises": "Declare shapes and dtypes that it takes, with `inputs` and `sizes`.",
    "returns": "Return a tensor, or a tuple of tensors.",
    "dtype": "Return dense, real tensors: use view_as_real for complex ones.",
    "opaque": "Write that part with torch's own functions, whose rounding errors are known.",
}


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class FormulaError(UndefinedCall):
    """The formula gives no answer to judge by. Its text names the user's line and the remedy."""

    def __init__(self, problem: Problem, detail: str, line: Line | None = None) -> None:
        super().__init__(problem, detail, line)
        self.problem, self.detail, self.line = problem, detail, line

    @property
    def remedy(self) -> str:
        return _REMEDIES[self.problem]

    def __str__(self) -> str:
        return f"{f'{self.line}: ' if self.line else ''}the formula {self.detail}. {self.remedy}"
