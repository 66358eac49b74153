"""Draft known-faults entries from the failures of a run, each as narrow as its finding."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from opconform.case import Case
from opconform.casefile import CaseFileError, case_from_document
from opconform.casefile.writing import complete_document, dump_yaml
from opconform.inputs import build_call
from opconform.known.entries import OUTPUT_NAMES
from opconform.known.facts import FACTS
from opconform.reference import expect
from opconform.reports.findings import Finding, Summary
from opconform.reports.results import FAILING, Backend, Header, Result
from opconform.reports.text import plural

_PREAMBLE = """\
# Drafted from a run. Each `when` spans the calls that failed, and may span others that passed.
# Before you use an entry, write its `why`, and put the real cause in place of the observed ranges.
"""
_FLAGS = ("empty", "grad", "out", "repeat", "invalid")  # stated if true of every failing call
_TELLING = ("nan", "infinite", "subnormal")  # stated if every failing call holds them
_LEAST_TEXT = 8  # characters that messages must share to make a pattern


@dataclass
class _Seen:
    """What the failures of one finding have in common."""

    kinds: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by output
    shared_text: str | None = None
    lengths: set[int] = field(default_factory=set)
    facts: defaultdict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))
    holds: set[str] = field(default_factory=lambda: set(_TELLING))
    layouts: set[str] = field(default_factory=set)  # the first of each call that is not contiguous, if any
    complete: bool = True  # every call could be made again, so `facts` and `holds` cover them all
    smallest: tuple[tuple[int, int, str], Case] | None = None

    def add(self, result: Result, backend: Backend) -> None:
        failure = result.failure
        self.kinds[failure.output.partition("[")[0] if failure else ""].add(
            failure.kind if failure else result.verdict
        )
        # A diagnosis is a guess that may change between releases, so only an exception's words are kept.
        text = failure.message if failure and failure.kind in ("unexpected-error", "adapter-error") else ""
        texts = [text, text if self.shared_text is None else self.shared_text]
        self.shared_text = os.path.commonprefix(texts)  # noqa: RUF071 (these are not paths)
        self.lengths.add(result.length)
        try:
            case = case_from_document(result.spec)
        except CaseFileError:
            self.complete = False
            return
        rank = result.size, result.length, result.case
        if self.smallest is None or rank < self.smallest[0]:
            self.smallest = rank, case
        expectation = expect(build_call(case), {**backend.dialect, **case.dialect})
        for name in (*_FLAGS, "error", "ndim"):
            self.facts[name].update(FACTS[name].values(expectation))
        layouts = FACTS["any.layout"].values(expectation)
        self.layouts.add(next((layout for layout in layouts if layout != "contiguous"), "contiguous"))
        if self.holds:
            self.holds.intersection_update(FACTS["any.holds"].values(expectation))


def draft_entries(header: Header, results: Iterable[Result]) -> tuple[list[dict[str, Any]], list[str]]:
    """The entries, and the findings that have none because no case of theirs was stored."""
    backends = {backend.name: backend for backend in header.backends}
    summary = Summary()
    # Groups that the report folds into one finding stay apart here, which keeps each entry narrow.
    seen: dict[int, tuple[Finding, _Seen]] = {}
    for result in results:
        if result.verdict in FAILING and (finding := summary.add(result)):
            backend = backends.setdefault(result.backend, Backend(result.backend))
            seen.setdefault(finding.number, (finding, _Seen()))[1].add(result, backend)
    entries: list[dict[str, Any]] = []
    skipped, taken = [], {known.id for known in header.known}
    for finding, own in sorted(seen.values(), key=lambda pair: (pair[0].subject, pair[0].general)):
        backend, title = backends[finding.backend], finding.title(header)
        if own.smallest is None:
            skipped.append(f"{finding.subject} ({title})")
            continue
        name = backend.name.partition("@")[0]
        entry = {"id": _new_id(f"{name} {' '.join(finding.ops)} {title}", taken)}
        entry |= {"title": f"{', '.join(finding.ops)}: {title}", "backend": name}
        if release := re.match(r"\d+(\.\d+)*", backend.version):
            entry["versions"] = f"=={release[0]}"
        if backend.device:
            entry["device"] = "cpu" if backend.device.startswith("cpu") else "cuda"
        case = complete_document(own.smallest[1])
        del case["name"]
        why = f"Not reviewed yet. It covers {plural(finding.count, 'failure')} of the run."
        entries.append(entry | {"when": _when(finding, own), "fails": _fails(own), "why": why, "case": case})
    return entries, skipped


def draft_text(entries: list[dict[str, Any]]) -> str:
    return _PREAMBLE + dump_yaml({"faults": entries})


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
    when = {"op": _listed(finding.ops)}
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


def _fails(seen: _Seen) -> Any:
    text = (seen.shared_text or "").partition("\n")[0][:100].strip()
    symptoms = []
    for output, kinds in sorted(seen.kinds.items()):
        symptom = {"kind": _listed(kinds)}
        if output in OUTPUT_NAMES:
            symptom["output"] = output
        if len(text) >= _LEAST_TEXT:
            symptom["message"] = re.escape(text).replace("\\ ", " ")
        symptoms.append(symptom)
    return symptoms[0] if len(symptoms) == 1 else symptoms
