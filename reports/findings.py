"""Counts, and failures grouped by cause, gathered in one pass without keeping the results."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, get_args

from opconform.reports.accuracy import Profile
from opconform.reports.causes import diagnosis_of, general, words
from opconform.reports.coverage import Coverage
from opconform.reports.ranges import Range, united
from opconform.reports.results import FAILING, WRONG_VALUES, Failure, Header, Result

Status = Literal["new", "fixed", "known"]

_TITLES = {
    "value": "wrong values",
    "precision": "loses precision",
    "nonfinite": "wrong NaN or infinity",
    "dtype": "wrong dtype",
    "shape": "wrong shape",
    "layout": "wrong layout",
    "unwritten": "leaves part of the destination unwritten",
    "input-changed": "changes its input",
    "out-of-bounds": "writes out of bounds",
    "race": "has a race between programs",
    "undefined-value": "uses an undefined value",
    "missing-error": "accepts an invalid call",
    "unexpected-error": "raises on a valid call",
    "adapter-error": "the adapter raised",
    "crash": "crashes",
    "timeout": "hangs",
}

_FEW = 3  # more dtypes or layouts than this are no pattern
_CHANCE = 0.05  # nor are dtypes in which all the failures would lie by a greater chance than this
_MANY_ROWS = 32  # an input's size is a pattern of its own only at this many times the length
_STRAY = 10  # a diagnosis this many times rarer than another of the same op is taken for a coincidence
_DOUBTED = 3  # and so is one this many times rarer than the failures that it does not explain


@dataclass
class Finding:
    """The results of one backend that share a cause, or a known-faults entry."""

    number: int  # in order of first appearance
    status: Status
    backend: str
    general: str  # a title that is true of every case
    smallest: Result
    count: int = 0
    shortest: int = 0  # the least `length`
    titles: set[str] = field(default_factory=set)  # at most two, enough to tell whether they differ
    numbers: set[int] = field(
        default_factory=set
    )  # the least and the greatest count, which `general` calls k
    edges: set[str] = field(default_factory=set)  # with "" for an ordinary call
    ops: set[str] = field(default_factory=set)
    dtypes: set[str] = field(default_factory=set)
    layouts: set[str] = field(default_factory=set)
    ranges: list[Range] | None = field(default_factory=list)  # of wrong inputs; None if a case has none
    strays: tuple["Finding", ...] = ()  # smaller groups that are probably the same bug; `count` has them

    def title(self, header: Header) -> str:
        if self.status == "new":
            span = " to ".join(f"{number:,}" for number in sorted(self.numbers))
            title = next(iter(self.titles)) if len(self.titles) == 1 else _titles(self.smallest, span)[1]
            configuration = self.smallest.failure.configuration if self.smallest.failure else ""
            return f"{title}, in {configuration}" if configuration else title
        return next((fault.title for fault in header.known if fault.id == self.general), self.general)

    @property
    def diagnosed(self) -> bool:
        return bool(self.smallest.failure and self.smallest.failure.cause)

    @property
    def needs_edge(self) -> bool:
        return all("" not in one.edges for one in (self, *self.strays))

    @property
    def subject(self) -> str:
        return f"{', '.join(sorted(self.ops))} on {self.backend}"


class Summary:
    """Feed it results with `add`. Its memory grows with the ops and backends, not with the cases."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)  # backend -> verdict -> results
        self.weak: Counter[str] = Counter()  # backend -> weak passes
        self._groups: dict[tuple[str, ...], Finding] = {}
        # (backend, op) -> (dtype, layout) -> the least positive length that passed, or 0
        self._passed: defaultdict[tuple[str, str], dict[tuple[str, str], int]] = defaultdict(dict)
        self._dtypes: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # of the same passes
        # (backend, op) -> (dtype, "length" or "size", its order of magnitude) -> passes
        self._extents: defaultdict[tuple[str, str], Counter[tuple[str, str, int]]] = defaultdict(Counter)
        self.coverage = Coverage()
        self.profiles: defaultdict[tuple[str, str, str], Profile] = defaultdict(Profile)  # op, dtype, backend
        self.asked: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # (backend, switch) -> ops
        for result in results:
            self.add(result)

    def add(self, result: Result) -> Finding | None:
        """Counts the result, and returns the group that it joins, if any: a finding or one of its strays."""
        self.counts[result.backend][verdict := result.counts_as] += 1
        self.coverage.add(result)
        for switch in result.asked:
            self.asked[result.backend, switch].add(result.op)
        if verdict != "unsupported" and (result.errors or (result.failure and result.failure.ranges)):
            self.profiles[result.op, result.dtype, result.backend].add(result)
        if verdict == "pass":
            self._add_pass(result)
        elif verdict != "unsupported":
            return self._add_to_finding(result)
        return None

    @property
    def totals(self) -> Counter[str]:
        """Results by verdict, over all backends."""
        return sum(self.counts.values(), Counter())

    @property
    def failures(self) -> int:
        """Results that fail a run: `fail`, `crash` and `timeout`."""
        return sum(count for verdict, count in self.totals.items() if verdict in FAILING)

    @property
    def judged(self) -> int:
        return self.coverage.judged.total()

    def groups(self) -> list[Finding]:
        """What `add` returned: new, then fixed, then known; within an op and backend, the largest first."""

        def order(group: Finding) -> tuple[object, ...]:
            rank = get_args(Status).index(group.status)
            return rank, group.backend, group.subject, -group.count, not group.diagnosed, group.general

        return sorted(self._groups.values(), key=order)

    def findings(self, status: Status | None = None) -> list[Finding]:
        """The groups, with strays folded into the one that explains them. Those that need an edge go last."""
        chosen = (group for group in self.groups() if status in (None, group.status))
        subjects = groupby(chosen, key=lambda group: (group.status, group.subject))
        folded = [finding for _, groups in subjects for finding in _fold(list(groups))]
        return sorted(folded, key=lambda one: (one.status != "new", one.status == "new" and one.needs_edge))

    def patterns(self, finding: Finding) -> list[str]:
        """What sets the finding's cases apart from those of the same op and backend that passed."""
        if finding.status == "fixed" or finding.count == 1:
            return []
        passed = [item for op in finding.ops for item in self._passed[finding.backend, op].items()]
        alike = [(layout, length) for (dtype, layout), length in passed if dtype in finding.dtypes]
        found = []
        # Nearly every bug spares a reduction of one term.
        shorter = finding.shortest > 2 and any(0 < length < finding.shortest for _, length in alike)
        # Where the values decide, it may just be that only the larger cases hold them.
        size = finding.smallest.size
        many_rows = not finding.ranges and size > _MANY_ROWS * max(finding.shortest, 1)
        if shorter and self._chance(finding, "length", finding.shortest) < _CHANCE:
            found.append(f"fails only from length {finding.shortest:,} up")
        elif many_rows and self._chance(finding, "size", size) < _CHANCE:
            found.append(f"fails only from {size:,} elements up")
        if self.is_confined_to_dtypes(finding):
            found.append(f"fails only in {', '.join(sorted(finding.dtypes))}")
        passed_layouts = {layout for layout, _ in alike}
        if _confined(finding.count, finding.layouts, passed_layouts):
            found.append(f"fails only with layout {', '.join(sorted(finding.layouts))}")
        elif "" in passed_layouts - finding.layouts:
            found.append("fails only with layouts other than contiguous")
        return found

    def is_confined_to_dtypes(self, finding: Finding) -> bool:
        dtypes = sum((self._dtypes[finding.backend, op] for op in finding.ops), Counter())
        # Most cases are float32, so a few failures that all are say nothing.
        share = sum(dtypes[dtype] for dtype in finding.dtypes) / (dtypes.total() or 1)
        confined = finding.status != "fixed" and _confined(finding.count, finding.dtypes, set(dtypes) - {""})
        return confined and share**finding.count < _CHANCE

    def _chance(self, finding: Finding, measure: str, least: int) -> float:
        """That every failure would be at least this long or large, were they drawn like the passes."""
        orders = [
            (order, count)
            for op in finding.ops
            for (dtype, kind, order), count in self._extents[finding.backend, op].items()
            if dtype in finding.dtypes and kind == measure
        ]
        above, total = (
            sum(count for order, count in orders if order >= _order(least)),
            sum(count for _, count in orders),
        )
        return float((above / total) ** finding.count) if total else 1.0

    def _add_pass(self, result: Result) -> None:
        extents = self._extents[result.backend, result.op]
        extents[result.dtype, "length", _order(result.length)] += 1
        extents[result.dtype, "size", _order(result.size)] += 1
        if result.weak:
            self.weak[result.backend] += 1
        self._dtypes[result.backend, result.op][result.dtype] += 1
        lengths = self._passed[result.backend, result.op]
        key = result.dtype, result.layout
        least = lengths.get(key)
        if not least or 0 < result.length < least:
            lengths[key] = result.length

    def _add_to_finding(self, result: Result) -> Finding:
        status: Status
        if result.verdict in FAILING:
            status, op = "new", result.op
            title, shared = _titles(result)
            configuration = result.failure.configuration if result.failure else ""
        else:
            status, op = "known" if result.verdict == "known" else "fixed", ""
            title = shared = result.known
            configuration = ""
        key = (status, result.backend, op, shared, configuration)
        finding = self._groups.get(key)
        if finding is None:
            finding = Finding(len(self._groups), status, result.backend, shared, result)
            finding.shortest = result.length
            self._groups[key] = finding
        finding.count += 1
        finding.shortest = min(finding.shortest, result.length)
        finding.smallest = min(finding.smallest, result, key=_size)
        if len(finding.titles) < 2:
            finding.titles.add(title)
        if result.failure and (diagnosis := diagnosis_of(result.failure)):
            numbers = {*finding.numbers, diagnosis.count}
            finding.numbers = {min(numbers), max(numbers)}
        ranges = result.failure.ranges if result.failure else []
        finding.ranges = united([*finding.ranges, *ranges]) if ranges and finding.ranges is not None else None
        finding.edges.add(result.edge)
        finding.ops.add(result.op)
        finding.dtypes.add(result.dtype)
        finding.layouts.add(result.layout)
        return finding


def _fold(groups: list[Finding]) -> list[Finding]:
    """Folds the groups of one op and backend, largest first, into those that probably explain them."""
    strays: dict[int, list[Finding]] = {}
    for position, group in enumerate(groups):
        host = next((other for other in strays if _explains(groups[other], group)), None)
        if host is None:
            strays[position] = []
        else:
            strays[host].append(group)
    return [
        replace(groups[host], strays=tuple(own), count=groups[host].count + sum(g.count for g in own))
        for host, own in strays.items()
    ]


def _explains(large: Finding, small: Finding) -> bool:
    """Diagnosis goes case by case, so a bug gets none on some inputs, and by chance another on a few.

    A group that fails where the large one does not is a bug of its own, however small.
    """
    first, second = large.smallest.failure, small.smallest.failure
    return (
        large.status == "new"
        and first is not None
        and second is not None
        and {first.kind, second.kind} <= WRONG_VALUES
        and _side(first) == _side(second)
        and second.configuration in ("", first.configuration)
        and (not small.diagnosed or small.count * (_STRAY if large.diagnosed else _DOUBTED) <= large.count)
        and small.shortest >= large.shortest
        and (small.needs_edge or not large.needs_edge)
        and small.dtypes <= large.dtypes
        and ("" in large.layouts or small.layouts <= large.layouts)
    )


def _order(count: int) -> int:
    return max(count - 1, 0).bit_length()


def _side(failure: Failure) -> str:
    return "gradient: " if failure.output.startswith("grad") else ""


def _titles(result: Result, count: str = "k") -> tuple[str, str]:
    """A failure's own title, and the general one that it shares with other cases of the same bug."""
    failure = result.failure
    if failure is None:
        return (_TITLES.get(result.verdict, "fails"),) * 2
    side = _side(failure)
    if not (diagnosis := diagnosis_of(failure)):
        family = "value" if failure.kind in WRONG_VALUES else failure.kind
        return side + _TITLES[failure.kind], side + _TITLES[family]
    return side + failure.cause, side + words(general(diagnosis), count)


def _size(result: Result) -> tuple[bool, int, int, int, str]:
    """Ordinary cases first, then by how easy they are to read. The id makes it independent of arrival."""
    return bool(result.edge), result.size, result.length, len(result.call), result.case


def _confined(count: int, failing: set[str], passing: set[str]) -> bool:
    """Two cases in two dtypes say nothing about the other dtypes."""
    return "" not in failing and len(failing) <= min(_FEW, count // 2) and bool(passing - failing)
