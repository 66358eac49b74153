"""What was really judged: of each backend, and of each dtype of each of a user's kernels."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from opconform.reports.results import Result


@dataclass
class Tally:
    """The results of one kernel in one dtype, with or without a gradient."""

    dtype: str
    gradient: bool
    proven: int = 0  # calls that are not trivial, and that failed or passed and are not weak
    too_wide: int = 0
    probes: int = 0  # of the proven calls
    launched: bool = False  # not every such call went around its Triton kernel
    weak: bool = False
    not_run: bool = False
    reasons: Counter[str] = field(default_factory=Counter)  # why the other such calls prove nothing
    left_out: Counter[str] = field(default_factory=Counter)  # but for those that the kernel does not take


class Coverage:
    def __init__(self) -> None:
        self.judged: Counter[tuple[str, str]] = Counter()  # by backend and op
        self.too_wide: Counter[tuple[str, str]] = Counter()
        self.unsupported: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # why not judged
        self.not_run: Counter[tuple[str, str]] = Counter()  # backends with reasons
        self.kernels: defaultdict[tuple[str, str], dict[tuple[str, bool], Tally]] = defaultdict(dict)

    def add(self, result: Result) -> None:
        subject, too_wide = (result.backend, result.op), result.code == "too-wide"
        if result.counts_as != "unsupported":
            self.judged[subject] += 1
        else:
            self.unsupported[subject][result.reason] += 1
            self.too_wide[subject] += too_wide
            if result.not_run:
                self.not_run[result.backend, result.reason] += 1
        if result.kernel and not result.trivial:
            tallies, key = self.kernels[result.backend, result.kernel], (result.dtype, result.gradient)
            tally = tallies.get(key) or tallies.setdefault(key, Tally(*key))
            if too_wide:
                tally.too_wide += 1
                tally.reasons[f"its calls are too wide to judge ({result.reason})"] += 1
            elif result.weak:
                tally.reasons[f"its passes are weak ({result.reason})"] += 1
                tally.weak = True
            elif result.not_run:
                tally.reasons[result.reason] += 1
                tally.not_run = True
            elif result.verdict == "unsupported":
                tally.left_out[result.reason] += 1
            else:
                tally.proven += 1
                tally.probes += result.origin == "probe"
                tally.launched |= not result.bypassed


def commonest(reasons: Iterable[Counter[str]]) -> str:
    total = sum(reasons, Counter())
    return max(sorted(total), key=total.__getitem__, default="")
