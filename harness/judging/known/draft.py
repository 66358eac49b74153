"""Draft known-faults entries from the failures of a run, each as narrow as its finding."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from opconform.casefile import CaseFileError, case_from_document
from opconform.casefile.writing import complete_document, dump_yaml
from opconform.generation.inputs import build_call
from opconform.judging.known.facts import FACTS
from opconform.reference import expect
from opconform.reports.causes import diagnosis_of
from opconform.reports.findings import Finding, Summary
from opconform.reports.results import FAILING, WRONG_VALUES, BackendInfo, Failure, FailureKind, Header, Result
from opconform.reports.text import plural

_PREAMBLE = """\
# Drafted from a run. Each `when` spans the calls that failed, and may span others that passed.
# Before you use an entry, write its `why`, and put the real cause in place of the observed ranges.
# `answers` accepts only the very answers of that run. For other inputs, replace it with `instead` or `gives`.
"""
_FLAGS = ("empty", "grad", "out", "repeat", "invalid")  # stated if true of every failing call
_NOTABLE = ("nan", "infinite", "subnormal")  # stated if every failing call holds them
_FEW_ULPS = 64  # up to which an error is drafted as a bound
_LONGEST_TEXT = 100  # characters of an exception's first line
# What a diagnosis has checked on a whole output, as `instead` says it.
_PHRASES = {
    "strides": "ignores strides",
    "upstream-strides": "ignores strides",
    "stale": "returns the result of an earlier call",
}


@dataclass
class _Ways:
    """How the calls of one finding fail, as narrowly as their results tell."""

    listed: list[dict[str, Any]] = field(default_factory=list)
    ulps: dict[str, int] = field(default_factory=dict)  # by output
    answers: set[str] = field(default_factory=set)

    def add(self, failure: Failure, outputs: int) -> None:
        output = failure.output.partition("[")[0]
        way: dict[str, Any] = {"output": output} if output else {}
        described, diagnosis = True, diagnosis_of(failure)
        code = diagnosis.code if diagnosis else ""
        if failure.kind in ("unexpected-error", "adapter-error"):
            way |= {"kind": failure.kind, "message": _pattern(failure.message)}
        elif failure.kind not in WRONG_VALUES:
            way |= {"kind": failure.kind}
        elif code in _PHRASES:
            way |= {"instead": _PHRASES[code]}
        elif diagnosis and code == "dialect":
            way |= {"dialect": {diagnosis.subject: diagnosis.answer}}
        elif failure.ulps is not None and failure.ulps <= _FEW_ULPS:
            self.ulps[output], way = max(self.ulps.get(output, 1), math.ceil(failure.ulps)), {}
        elif failure.kind == "precision" and code == "accumulator":
            # The library's order of additions may be none of the usual ones.
            way, described = way | {"instead": "accumulates in half precision"}, False
        else:
            way, described = {}, False
        if way and way not in self.listed:
            self.listed.append(way)
        # A result tells of one failure, and its reply may have had more.
        alone = outputs == 1 and failure.kind in WRONG_VALUES and not failure.also
        if failure.answer and not (described and alone):
            self.answers.add(failure.answer)

    def written(self) -> list[dict[str, Any]]:
        bounds = [
            {"kind": ["value", "precision"], "output": output, "ulps": {"max": most}}
            for output, most in sorted(self.ulps.items())
        ]
        return self.listed + bounds + [{"answers": " ".join(sorted(self.answers))}] * bool(self.answers)


def _pattern(message: str) -> str:
    """The start of a message, with any numbers and addresses."""
    line = message.strip().partition("\n")[0]
    parts = re.split(r"0x[\da-f]+|-?\d+", line[:_LONGEST_TEXT])
    text = r"-?\w+".join(re.escape(part).replace("\\ ", " ") for part in parts)
    return text + r"\s*$" * (line == message.strip() and len(line) <= _LONGEST_TEXT)


@dataclass
class _Seen:
    """What the failures of one finding have in common."""

    ways: _Ways = field(default_factory=_Ways)
    lengths: set[int] = field(default_factory=set)
    facts: defaultdict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))
    holds: set[str] = field(default_factory=lambda: set(_NOTABLE))
    layouts: set[str] = field(default_factory=set)  # the first of each call that is not contiguous, if any
    complete: bool = True  # every call could be made again, so `facts` and `holds` cover them all
    smallest: tuple[tuple[int, int, str], dict[str, Any]] | None = None

    def add(self, result: Result, backend: BackendInfo) -> None:
        failure = result.failure or Failure(cast(FailureKind, result.verdict), "")
        self.lengths.add(result.length)
        case = None
        with suppress(CaseFileError):  # the results lack a long case, and only its file declares a user's op
            case = case_from_document(result.spec)
        rank = result.size, result.length, result.case
        if (case or "formula" in (result.spec or ())) and (self.smallest is None or rank < self.smallest[0]):
            self.smallest = rank, complete_document(case) if case else dict(result.spec or ())
        if not case:
            self.complete = False
            self.ways.add(failure, outputs=0)
            return
        expectation = expect(build_call(case), {**backend.dialect, **case.dialect})
        self.ways.add(failure, len(expectation.outputs))
        for name in (*_FLAGS, "error", "ndim"):
            self.facts[name].update(FACTS[name].values(expectation))
        layouts = FACTS["any.layout"].values(expectation)
        self.layouts.add(next((layout for layout in layouts if layout != "contiguous"), "contiguous"))
        if self.holds:
            self.holds.intersection_update(FACTS["any.holds"].values(expectation))


def draft_entries(header: Header, results: Iterable[Result]) -> tuple[list[dict[str, Any]], list[str]]:
    """The entries, and each finding that has none, with the reason."""
    backends = {backend.name: backend for backend in header.backends}
    summary = Summary()
    # Groups that the report folds into one finding stay apart here, which keeps each entry narrow.
    seen: dict[int, tuple[Finding, _Seen]] = {}
    for result in results:
        if result.verdict in FAILING and (finding := summary.add(result)):
            backend = backends.setdefault(result.backend, BackendInfo(result.backend))
            seen.setdefault(finding.number, (finding, _Seen()))[1].add(result, backend)
    entries: list[dict[str, Any]] = []
    skipped, taken = [], {known.id for known in header.known}
    for finding, own in sorted(seen.values(), key=lambda pair: (pair[0].subject, pair[0].general)):
        backend, title = backends[finding.backend], finding.title(header)
        ways = own.ways.written()
        if own.smallest is None or not ways:
            lacking = "hold none of its cases in full" if ways else "do not record its answers; run it again"
            skipped.append(f"{finding.subject} ({title}): the results {lacking}")
            continue
        name = backend.name.partition("@")[0]
        entry = {"id": _new_id(f"{name} {' '.join(finding.ops)} {title}", taken)}
        entry |= {"title": f"{', '.join(finding.ops)}: {title}", "backend": name}
        if release := re.match(r"\d+(\.\d+)*", backend.version):
            entry["versions"] = f"=={release[0]}"
        if backend.device:
            entry["device"] = "cpu" if backend.device.startswith("cpu") else "cuda"
        case = {key: value for key, value in own.smallest[1].items() if key != "name"}
        why = f"Not reviewed yet. It covers {plural(finding.count, 'failure')} of the run."
        entries.append(
            entry
            | {"when": _when(finding, own), "fails": ways if ways[1:] else ways[0], "why": why, "case": case}
        )
    return entries, skipped


def draft_text(entries: list[dict[str, Any]]) -> str:
    return (_PREAMBLE if entries else "# The run has no failures to list.\n") + dump_yaml({"faults": entries})


def _new_id(words: str, taken: set[str]) -> str:
    stem = "-".join(re.findall(r"\w+", words.lower())[:9])
    identifier, number = stem, 1
    while identifier in taken:
        number += 1
        identifier = f"{stem}-{number}"
    taken.add(identifier)
    return identifier


def _listed(values: Iterable[Any]) -> Any:
    ordered = sorted(values)
    return ordered[0] if len(ordered) == 1 else ordered


def _spanning(values: set[int]) -> Any:
    return min(values) if len(values) == 1 else {"min": min(values), "max": max(values)}


def _when(finding: Finding, seen: _Seen) -> dict[str, Any]:
    when = {"formula" if seen.smallest and "formula" in seen.smallest[1] else "op": _listed(finding.ops)}
    if seen.smallest and "steps" in seen.smallest[1]:
        when["steps"] = {"all": sorted({step["op"] for step in seen.smallest[1]["steps"]})}
    if "" not in finding.dtypes:
        when["dtype"] = _listed(finding.dtypes)
    # An invalid call has no length, and its result records 0.
    if 0 not in seen.lengths or (seen.complete and seen.facts["invalid"] == {False}):
        when["length"] = _spanning(seen.lengths)
    if seen.complete:
        layouts = _listed(seen.layouts)
        when["any.layout"] = (
            {"only": layouts} if "contiguous" in seen.layouts and len(seen.layouts) == 1 else layouts
        )
        when["ndim"] = _spanning(seen.facts["ndim"])
        when |= {name: True for name in _FLAGS if seen.facts[name] == {True}}
        if when.pop("invalid", False):
            when["error"] = _listed(seen.facts["error"])
        if seen.holds:
            when["any.holds"] = {"all": sorted(seen.holds)} if len(seen.holds) > 1 else _listed(seen.holds)
    return when
