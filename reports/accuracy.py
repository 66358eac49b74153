"""The measured errors of elementwise ops, merged by op, dtype and backend."""

from dataclasses import dataclass, field

from opconform.reports.ranges import Range, united
from opconform.reports.results import FAILING, Result


@dataclass
class Profile:
    """The errors of one op on one backend in one dtype, over passes and failures alike."""

    bins: dict[int, tuple[float, str]] = field(default_factory=dict)  # the largest error, and its case
    error: float = -1.0  # the largest of all, or -1 if none is finite
    case: str = ""
    at: str = ""
    failing: list[Range] = field(default_factory=list)
    known: list[Range] = field(default_factory=list)

    def add(self, result: Result) -> None:
        bins, case = self.bins, result.case
        for number, error in result.errors.items():
            # Of equal errors the least id stays, whatever the order of the results.
            most, holder = bins.get(number) or (-1.0, "")
            if error > most or (error == most and case < holder):
                bins[number] = error, case
        error = max([*result.errors.values(), result.error or 0]) if result.errors else -1.0
        if (-error, case) < (-self.error, self.case):
            self.error, self.case, self.at = error, case, result.error_at
        if result.failure and result.failure.ranges and not result.failure.output.startswith("grad"):
            ranges = self.failing if result.verdict in FAILING else self.known
            ranges[:] = united([*ranges, *result.failure.ranges])


def dtype_order(dtype: str) -> tuple[int, int, str]:
    """By kind, and then by width."""
    kinds = ("float", "bfloat", "complex", "int", "uint", "bool", "")
    kind = next(kind for kind in kinds if dtype.startswith(kind))
    width = dtype.removeprefix(kind).partition("_")[0]
    return kinds.index(kind), int(width) if width.isdecimal() else 0, dtype
