"""A whole run in a sentence and a table, worded alike in every kind of report."""

from collections import Counter
from itertools import chain
from typing import get_args

from opconform.reports.findings import Finding, Summary
from opconform.reports.ranges import in_words, united
from opconform.reports.results import MAX_RANGES, BackendInfo, Header, Verdict
from opconform.reports.success import shortfalls
from opconform.reports.text import plural

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_LEADS = {"unfinished": "Unfinished", "partial": "Partial", "conflict": "Inconclusive"}
_REASONS = 5  # of those for which calls could not be run


def headline(summary: Summary, header: Header, *, whole: bool = False) -> str:
    """It reads as a success only if the run is one. `whole` is as for `shortfalls`."""
    short = shortfalls(summary, header, whole=whole)
    kinds, results = {one.kind for one in short}, plural(summary.judged, "judged result")
    if summary.failures:
        text = f"{plural(len(summary.findings('new')), 'finding')}: {summary.failures:,} of {results} failed"
    elif not short:
        text = f"No new failures in {results}" + f" of shard {header.shard}" * bool(header.shard)
    elif "unjudged" not in kinds:
        text = f"none of {results} failed"
    elif summary.judged:
        first, *others = [one.subject for one in short if one.subject]
        text = f"Nothing was judged of {first}" + f", nor of {len(others):,} more" * bool(others)
    else:
        text = f"Nothing was judged in {plural(summary.totals.total(), 'result')}"
    lead = next((f"{word}: " for kind, word in _LEADS.items() if kind in kinds), "")
    not_run = summary.coverage.not_run.total()
    return lead + text + f"; {plural(not_run, 'call')} could not be run" * bool(not_run)


def extent(summary: Summary, finding: Finding) -> str:
    """How many cases a finding has, and what they have in common."""
    return "; ".join([plural(finding.count, "case"), *traits(summary, finding)])


def traits(summary: Summary, finding: Finding) -> list[str]:
    """What a finding's cases have in common, and which of them were diagnosed otherwise."""
    strays = [
        f'{stray.count:,} like "{stray.title(Header())}"'
        if stray.diagnosed
        else f"{stray.count:,} undiagnosed"
        for stray in finding.strays
    ]
    found = summary.patterns(finding)
    parts = [one.ranges or [] for one in (finding, *finding.strays)]
    if all(parts) and len(finding.ops) == 1:
        found.append(f"wrong at inputs {in_words(united(chain(*parts), MAX_RANGES))}")
    if finding.status == "new" and finding.needs_edge:
        found.append(f"needs an edge: {', or '.join(sorted(finding.edges))}")
    return found + ([f"includes {', '.join(strays)}"] if strays else [])


def backends_run(summary: Summary, header: Header) -> list[BackendInfo]:
    """The installed backends of the header, and any that only the results name."""
    listed = {backend.name: backend for backend in header.backends}
    names = [name for name, backend in listed.items() if not backend.install or name in summary.counts]
    names += [name for name in summary.counts if name not in listed]
    return [listed.get(name) or BackendInfo(name) for name in names]


def count_table(summary: Summary, header: Header) -> tuple[list[str], list[list[str]]]:
    """Headings and a row for each backend. The rarer verdicts get a column only if they occur."""
    totals = summary.totals
    shown = [verdict for verdict in VERDICTS if verdict in ("pass", "fail") or totals[verdict]]
    rows = []
    for backend in backends_run(summary, header):
        counts = summary.counts.get(backend.name, Counter())
        numbers = [counts[verdict] for verdict in shown] + [summary.weak[backend.name]]
        rows.append([backend.name, backend.version, backend.device, *(f"{number:,}" for number in numbers)])
    return ["backend", "version", "device", *shown, "weak"], rows


def caveats(summary: Summary, header: Header, *, whole: bool = False) -> list[str]:
    """Why these results may say less than they seem to."""
    found = [one.text for one in shortfalls(summary, header, whole=whole)]
    if header.shard and not whole:
        found.append(f"This is only shard {header.shard}. `opconform report --check` judges them together.")
    found += [backend.warning for backend in header.backends if backend.warning]
    found += [fault.warning for fault in header.known if fault.warning]
    found += filter(None, [_estimated(summary, backend) for backend in header.backends])
    not_run = sorted(summary.coverage.not_run.items(), key=lambda item: (-item[1], item[0]))
    return found + [
        f"{plural(count, 'call')} could not be run on {backend}: {reason}"
        for (backend, reason), count in not_run[:_REASONS]
    ]


def _estimated(summary: Summary, backend: BackendInfo) -> str:
    coverage = summary.coverage
    wide = {one.op: coverage.too_wide[backend.name, one.op] for one in backend.kernels if one.formula}
    calls = {op: count + coverage.judged[backend.name, op] for op, count in wide.items()}
    if not (tried := [op for op in wide if calls[op]]):
        return ""
    shares = [f"{op} {wide[op]:,} of {calls[op]:,} ({wide[op] / calls[op]:.1%})" for op in tried]
    return (
        f"The intervals of the formulas on {backend.name} are estimates, not proofs."
        f" Calls too wide to judge: {', '.join(shares)}."
    )
