"""The data inside the HTML page, which `assets/data.js` reads.

Results are packed a chunk at a time, so that memory stays flat. Each chunk has an index, which the
page unpacks on opening to count, filter and plot, and up to three parts with details, which it
unpacks only to show a case. Every result is always in the index; details make way when space runs out.
The errors of elementwise ops are merged, and packed an op at a time.
"""

import math
import zlib
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import msgspec

from opconform.reports.accuracy import dtype_order
from opconform.reports.diff import ABSENT, classify, successions
from opconform.reports.findings import Finding, Summary
from opconform.reports.overview import VERDICTS, backends_run, caveats, headline, traits
from opconform.reports.portability import answers
from opconform.reports.ranges import united
from opconform.reports.results import INPUT_EDGES, MAX_RANGES, Header, Result
from opconform.reports.success import succeeded
from opconform.reports.text import can_rerun, case_file, rerun_frame

CHUNK = 4096  # results
BUDGET = 9_000_000  # characters of packed data; the rest of the page stays under 1 MB

# Parts in the order in which they are kept: all about cases that went wrong, other cases, their answers.
_PARTS = ("trouble", "specs", "answers")
_LONGEST_SCRIPT = 100_000  # characters; a longer one holds a large input, and is no use on a page
_STATES = (*VERDICTS, ABSENT)
_STEPS_PER_OCTAVE = 4
_LOWEST_OCTAVE, _HIGHEST_OCTAVE = -8, 40


class Payload:
    def __init__(self, header: Header, results: Iterable[Result], budget: int = BUDGET) -> None:
        self.header = header
        self.summary = Summary()
        self.cells: Counter[tuple[str, str, str]] = Counter()  # op, backend and verdict -> results
        self._dtypes: set[str] = set()
        self._room = budget
        self._indexes: list[str] = []
        self._parts: dict[str, list[tuple[int, str]]] = {part: [] for part in _PARTS}
        self._full: set[str] = set()  # parts that have lost a chunk, and so take no more
        stream = iter(results)
        while chunk := list(islice(stream, CHUNK)):
            self._add(chunk)
        self._run = _pack(self._describe_run())
        self._profiles = list(map(_pack, _profiles_by_op(self.summary)))
        self._spend(len(self._run) + sum(map(len, self._profiles)))

    def blocks(self) -> list[tuple[str, int, str]]:
        """Each packed text, after its part's name and its chunk's number."""
        blocks = [("run", 0, self._run), *(("index", *item) for item in enumerate(self._indexes))]
        blocks += [("profiles", *item) for item in enumerate(self._profiles)]
        return blocks + [(part, *item) for part, items in self._parts.items() for item in items]

    @property
    def trimmed(self) -> bool:
        return bool(self._full)

    def _add(self, chunk: list[Result]) -> None:
        chunk.sort(key=attrgetter("case"))  # neighbours then repeat each other, which compresses well
        self.cells.update(map(attrgetter("op", "backend", "counts_as"), chunk))
        self._dtypes.update(map(attrgetter("dtype"), chunk))
        findings = list(map(self.summary.add, chunk))
        cases: dict[str, Result] = {}
        for result in chunk:
            if result.case not in cases or cases[result.case].spec is None:
                cases[result.case] = result
        number = len(self._indexes)
        self._indexes.append(_pack(self._index(chunk, findings, cases)))
        self._spend(len(self._indexes[-1]))

        troubled = {result.case for result, finding in zip(chunk, findings, strict=True) if finding}
        for part in _PARTS:
            chosen = troubled if part == "trouble" else cases.keys() - troubled
            if part in self._full or not chosen:
                continue
            details: dict[str, list[Any]] = {}
            if part != "answers":
                details["specs"] = [_spec(r) if case in chosen else 0 for case, r in cases.items()]
            if part != "specs":
                details["answers"] = [_answer(r) if r.case in chosen else 0 for r in chunk]
            self._parts[part].append((number, _pack(details)))
            self._spend(len(self._parts[part][-1][1]))

    def _spend(self, characters: int) -> None:
        self._room -= characters
        for part in reversed(_PARTS):
            while self._room < 0 and self._parts[part]:
                self._room += len(self._parts[part].pop()[1])
                self._full.add(part)

    def _index(
        self, chunk: list[Result], findings: list[Finding | None], cases: dict[str, Result]
    ) -> dict[str, Any]:
        # Most results are alike in all that the filters look at: such a group is stored once.
        numbers: dict[tuple[Any, ...], int] = {}
        groups: list[tuple[Any, ...]] = []
        column = []
        for r, finding in zip(chunk, findings, strict=True):
            verdict = r.counts_as
            weak, reason = (False, r.reason) if verdict == "unsupported" else (r.weak, "")
            number = finding.number if finding else None
            shown = (r.op, r.dtype, r.backend, verdict, weak, reason, number, bool(r.edge))
            key = (shown, case_file(r.origin), None if r.rerun_flags is None else tuple(r.rerun_flags))
            if key not in numbers:
                numbers[key] = len(groups)
                frame = rerun_frame(r, self.header) if can_rerun(r, self.header) else ("", "")
                groups.append((*shown, *frame))
            column.append(numbers[key])
        # The plot is of the first output, so a wrong gradient has no place on it.
        figures = [(None, None) if _of_gradient(r) else _figures(r) for r in chunk]
        return {
            "ids": list(cases),
            "calls": [r.call for r in cases.values()],
            "sizes": [r.size for r in cases.values()],
            "lengths": [r.length for r in cases.values()],
            "counts": list(Counter(r.case for r in chunk).values()),
            "groups": groups,
            "group": column,
            "error": [_level(error) for error, _ in figures],
            "bound": [_level(bound) for _, bound in figures],
            # Enough to see that two backends' dialects give a case different right answers.
            "exact": [zlib.crc32(r.exact.encode()) & 0xFFFF for r in chunk],
        }

    def _describe_run(self) -> dict[str, Any]:
        summary, header = self.summary, self.header
        faults = {fault.id: fault for fault in header.known}
        findings = [
            {
                "number": finding.number,
                "status": finding.status,
                "backend": finding.backend,
                "ops": sorted(finding.ops),
                "title": finding.title(header),
                "count": finding.count,
                "needsEdge": finding.status == "new" and finding.needs_edge,
                "traits": traits(summary, finding),
                "traitsNameDtypes": summary.is_confined_to_dtypes(finding),
                "members": [(own.number, own.title(header)) for own in (finding, *finding.strays)],
                "fault": faults.get(finding.smallest.known),
                "case": finding.smallest.case,
                "spec": _spec(finding.smallest),
                "answer": _answer(finding.smallest),
            }
            for finding in summary.findings()
        ]
        return {
            "header": header,
            "backends": backends_run(summary, header),
            "headline": headline(summary, header),
            "succeeded": succeeded(summary, header),
            "caveats": caveats(summary, header),
            "findings": findings,
            "dtypes": sorted(self._dtypes - {""}, key=dtype_order),
            "answers": answers(summary, header),
            "successions": successions(header),
            "changes": {was: {now: classify((was,), (now,)) for now in _STATES} for was in _STATES},
            "largest": [(*key, one.error, one.case, one.at) for key, one in sorted(summary.profiles.items())],
            "inputEdges": [math.log2(edge) for edge in INPUT_EDGES],
            "levels": [_STEPS_PER_OCTAVE, _LOWEST_OCTAVE, _HIGHEST_OCTAVE],
        }


def _pack(data: object) -> str:
    return b64encode(zlib.compress(msgspec.json.encode(data), level=4)).decode()


def _spec(result: Result) -> tuple[str, str]:
    """The case stays JSON text, since JavaScript would round an int64 and turn 1.0 into 1."""
    text = msgspec.json.encode(result.spec).decode()
    return result.origin, "" if text == "null" else text


def _answer(result: Result) -> tuple[Any, ...]:
    r = result
    exact = 0 if r.exact == r.got else r.exact
    script = r.script if len(r.script) <= _LONGEST_SCRIPT else ""
    return r.got, exact, *_figures(r), r.reason, r.failure, script, r.run


def _of_gradient(result: Result) -> bool:
    return result.failure is not None and result.failure.output.startswith("grad")


def _figures(result: Result) -> tuple[float | None, float | None]:
    """The error and the bound in ulps, for plot and case alike. A failure has its worst element's."""
    worst = result.failure and result.failure.worst
    if not worst:
        return result.error, result.bound
    if not worst.ulps:
        return None, None
    try:
        got, exact, low, high = map(float, (worst.got, worst.exact, worst.low, worst.high))
        bound = worst.ulps * ((high - exact if got > exact else exact - low) / abs(got - exact))
    except (ValueError, ZeroDivisionError):  # complex, or nearer than the text can tell
        return worst.ulps, None
    return worst.ulps, max(bound, 0) if math.isfinite(bound) else None


def _profiles_by_op(summary: Summary) -> Iterator[dict[str, Any]]:
    """In the order of the ops in the run's "largest"."""
    for _, own in groupby(sorted(summary.profiles.items()), key=lambda item: item[0][0]):
        cases: dict[str, int] = {}
        profiles = []
        for (_, dtype, backend), profile in own:
            bins = sorted(profile.bins.items())
            profiles.append(
                {
                    "dtype": dtype,
                    "backend": backend,
                    "bins": [number for number, _ in bins],
                    "errors": [float(f"{error:.3g}") for _, (error, _) in bins],
                    "cases": [cases.setdefault(case, len(cases)) for _, (_, case) in bins],
                    "fail": united(profile.failing, MAX_RANGES),
                    "known": united(profile.known, MAX_RANGES),
                }
            )
        yield {"cases": list(cases), "profiles": profiles}


@lru_cache(maxsize=CHUNK)
def _level(ulps: float | None) -> int:
    """An error as a step on the plot's logarithmic axis: 0 for none at all, -1 if it is unknown."""
    if ulps is None or math.isnan(ulps):
        return -1
    if ulps <= 0:
        return 0
    octave = min(max(math.log2(ulps), _LOWEST_OCTAVE), _HIGHEST_OCTAVE)
    return 1 + round((octave - _LOWEST_OCTAVE) * _STEPS_PER_OCTAVE)
