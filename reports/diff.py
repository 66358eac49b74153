"""What changed between two runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from textwrap import indent
from typing import Literal

from opconform.reports.findings import Summary
from opconform.reports.merge import Outcome, outcome
from opconform.reports.overview import caveats, extent
from opconform.reports.results import FAILING, BackendInfo, Header
from opconform.reports.store import ResultsError, read_results
from opconform.reports.text import explain, plural, printable

Kind = Literal["regression", "fix", "lost", "gained", "changed"]

ABSENT = "not run"

_HEADINGS: dict[Kind, str] = {
    "regression": "Regressions",
    "lost": "Lost coverage",
    "changed": "Still failing, but differently",
    "fix": "Fixes",
}
# Of several outcomes of one case, as a merge may hold, the last in this order counts.
_SEVERITY = ("unsupported", "pass", "fixed", "known", "fail", "timeout", "crash")


@dataclass(frozen=True, order=True)
class Change:
    """What happened to a group of cases."""

    backend: str
    op: str
    before: str
    after: str
    reason: str = ""


@dataclass
class Diff:
    old: Header
    new: Header
    pairs: dict[str, str]  # backend in the new run -> backend in the old one
    compared: int = 0  # results that both runs have
    caveats: list[str] = field(default_factory=list)
    regressed: Summary = field(default_factory=Summary)  # with the passes, which reveal patterns
    changes: dict[Kind, dict[Change, list[str]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    def count(self, kind: Kind) -> int:
        return sum(map(len, self.changes[kind].values()))


@dataclass(frozen=True)
class _Run:
    header: Header
    outcomes: dict[str, dict[str, tuple[str, Outcome]]]  # backend -> case -> op and worst outcome
    caveats: list[str]


def classify(before: Outcome, after: Outcome) -> Kind | None:
    was, now = before[0], after[0]
    if (now in FAILING and was not in FAILING) or (now == "known" and was in ("pass", "fixed")):
        return "regression"
    if now in ("unsupported", ABSENT):
        return None if was in ("unsupported", ABSENT) else "lost"
    if was in ("unsupported", ABSENT):
        return "gained"
    if now in ("pass", "fixed"):
        return None if was in ("pass", "fixed") else "fix"
    return None if before == after else "changed"


def compare(old_path: Path, new_path: Path, pairs: Mapping[str, str] | None = None) -> Diff:
    """Compares by case and backend. `pairs` (new name -> old name) compares just those backends."""
    old, new = _load(old_path), _load(new_path)
    for after_name, before_name in (pairs or {}).items():
        for name, run, path in (before_name, old, old_path), (after_name, new, new_path):
            if name not in run.outcomes:
                raise ResultsError(f"{path} has no backend {name!r}; it has {', '.join(run.outcomes)}")
    diff = Diff(old.header, new.header, dict(pairs or _pair_backends(old, new)))
    diff.caveats = [f"{age} run: {text}" for age, run in (("Old", old), ("New", new)) for text in run.caveats]
    for option in ("depth", "seed"):
        if (was := getattr(old.header, option)) != (now := getattr(new.header, option)):
            diff.caveats.append(f"--{option} was {was} and is {now}, so the runs have different probes.")
    earlier = {name: dict(old.outcomes[partner]) for name, partner in diff.pairs.items()}

    for result in read_results(new_path)[1]:
        waiting = new.outcomes.get(result.backend, {})
        after = outcome(result)
        if (pairs and result.backend not in pairs) or waiting.get(result.case) != (result.op, after):
            continue
        del waiting[result.case]
        _, before = earlier.get(result.backend, {}).pop(result.case, ("", (ABSENT,)))
        diff.compared += before != (ABSENT,)
        kind = classify(before, after)
        if kind == "regression" or result.verdict == "pass":
            diff.regressed.add(result)
        if kind:
            reason = result.reason if kind == "lost" else ""
            change = Change(result.backend, result.op, before[0], after[0], reason)
            diff.changes[kind][change].append(result.case)

    if not pairs:
        earlier |= {name: cases for name, cases in old.outcomes.items() if name not in diff.pairs.values()}
    for backend, cases in earlier.items():
        for case, (op, before) in cases.items():
            if classify(before, (ABSENT,)):
                diff.changes["lost"][Change(backend, op, before[0], ABSENT)].append(case)
    return diff


def _load(path: Path) -> _Run:
    header, results = read_results(path)
    summary = Summary()
    outcomes: dict[str, dict[str, tuple[str, Outcome]]] = defaultdict(dict)
    shared: dict[tuple[str, Outcome], tuple[str, Outcome]] = {}
    for result in results:
        summary.add(result)
        cases = outcomes[result.backend]
        other = cases.get(result.case)
        if other is None or _SEVERITY.index(result.verdict) > _SEVERITY.index(other[1][0]):
            entry = result.op, outcome(result)
            cases[result.case] = shared.setdefault(entry, entry)
    return _Run(header, dict(outcomes), caveats(summary, header))


def _backend(header: Header, name: str) -> BackendInfo:
    return next((backend for backend in header.backends if backend.name == name), BackendInfo(name))


def _stem(name: str) -> str:
    return name.replace("@", " ").partition(" ")[0]


def successions(header: Header) -> list[tuple[str, str]]:
    """The backends of merged runs that are two versions of one thing, the earlier run's first."""
    versions = defaultdict(list)
    for backend in header.backends:
        if backend.shards:
            versions[_stem(backend.name)].append(backend.name)
    return [pair for names in versions.values() for pair in pairwise(names)]


def _pair_backends(old: _Run, new: _Run) -> dict[str, str]:
    """By name; then by the name before `@` or a merge's additions; or else each run's only backend."""
    if len(old.outcomes) == len(new.outcomes) == 1:
        return dict(zip(new.outcomes, old.outcomes, strict=True))
    pairs = {name: name for name in new.outcomes if name in old.outcomes}
    stems = Counter(map(_stem, old.outcomes))
    sole = {_stem(name): name for name in old.outcomes if stems[_stem(name)] == 1}
    return {name: sole[_stem(name)] for name in new.outcomes if _stem(name) in sole} | pairs


def render_diff(diff: Diff, listed: int | None) -> str:
    """Plain text that names at most `listed` cases of each group, or all for None."""
    return printable("\n".join(_lines(diff, listed))).lstrip("\n")


def _across_ops(changes: Mapping[Change, list[str]]) -> dict[Change, list[str]]:
    """One group for each reason, since a dtype that was dropped is dropped for every op."""
    alike = defaultdict(list)
    for change in sorted(changes):
        alike[replace(change, op="")].append(change)
    return {
        replace(shared, op=", ".join(one.op for one in own)): [case for one in own for case in changes[one]]
        for shared, own in alike.items()
    }


def _lines(diff: Diff, listed: int | None) -> Iterator[str]:
    def describe(header: Header, name: str) -> str:
        backend = _backend(header, name)
        version = "" if backend.version in name else backend.version
        return " ".join(filter(None, [name, version, backend.device and f"({backend.device})"]))

    for name, partner in diff.pairs.items():
        before, after = describe(diff.old, partner), describe(diff.new, name)
        if before != after:
            yield f"{before} -> {after}"
    yield from diff.caveats

    for kind, heading in _HEADINGS.items():
        if diff.changes[kind]:
            yield f"\n{heading} ({diff.count(kind):,})"
        changes = _across_ops(diff.changes[kind]) if kind == "lost" else diff.changes[kind]
        for change, cases in sorted(changes.items()):
            line = f"  {change.op} on {change.backend}: {change.before} -> {change.after}"
            yield f"{line}, {plural(len(cases), 'case')}" + (f" ({change.reason})" if change.reason else "")
            named = sorted(cases)[:listed]
            yield from (f"    {case}" for case in named)
            if len(named) < len(cases):
                yield f"    and {len(cases) - len(named):,} more (--all lists them)"
        for finding in diff.regressed.findings() if kind == "regression" else ():
            yield f"\n{finding.subject}: {finding.title(diff.new)} ({extent(diff.regressed, finding)})"
            yield indent(explain(finding.smallest, diff.new), "  ")

    yield (
        f"\n{plural(diff.count('regression'), 'regression')}, {plural(diff.count('fix'), 'fix')}, "
        f"{diff.count('lost'):,} no longer judged, {diff.count('gained'):,} newly judged; "
        f"{plural(diff.compared, 'result')} in both runs"
    )
