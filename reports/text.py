"""One result in plain words, for terminals, pytest, JUnit and Markdown."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING

from opconform.reports.ranges import in_words

if TYPE_CHECKING:  # `opconform validate` words its summary here, and has no use for msgspec
    from opconform.reports.results import Failure, Header, Result

# A folder of its own, so that a rerun does not replace the report from which it was copied.
RERUN_OUT = "conformance-report/rerun"

# Control characters can drive a terminal, and XML cannot hold them or the last three.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` with its control characters, other than tab and newline, written as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun[-1] in 'sx' else 's'}"


def case_file(origin: str) -> str:
    """The file that a rerun must name, or "" for a case that opconform finds by itself."""
    file, _, line = origin.rpartition(":")
    return file if line.isdigit() and not origin.startswith("bundled:") else ""


def can_rerun(result: Result, header: Header) -> bool:
    """No file holds a shrunk case, and no `-b` selects a kernel that was defined inside a test."""
    nameless = any(one.name == result.backend and one.kernels and not one.spec for one in header.backends)
    return result.origin != "shrunk" and not nameless


def rerun_frame(result: Result, header: Header) -> tuple[str, str]:
    """The rerun command before and after the case's id."""
    file = case_file(result.origin)
    paths = [f"./{file}" if file.startswith("-") else file] if file else []
    spec = next((backend.spec for backend in header.backends if backend.name == result.backend), "")
    flags = header.rerun_flags if result.rerun_flags is None else result.rerun_flags
    before = ["opconform", "run", *paths, "--case"]
    return shlex.join(before), shlex.join(["-b", spec or result.backend, *flags, "--out", RERUN_OUT])


def rerun_command(result: Result, header: Header) -> str:
    """The shell command that runs just this case on this backend."""
    before, after = rerun_frame(result, header)
    return f"{before} {shlex.quote(result.case)} {after}"


def facts(result: Result, header: Header) -> list[tuple[str, str]]:
    """What there is to say about a result, as labels and texts."""
    failure = result.failure
    rows = [("case", result.case), ("call", result.call), ("run", result.run)]
    if failure:
        rows += _failure_facts(failure)
    if not (failure and failure.worst):
        rows += [("got", result.got), ("exact", result.exact)]
    rows += [("reason", result.reason), ("known", _known(result, header))]
    rows += [("file", result.origin if case_file(result.origin) else "")]
    rows += [("rerun", rerun_command(result, header))] * can_rerun(result, header)
    return [(label, printable(text)) for label, text in rows if text]


def explain(result: Result, header: Header) -> str:
    """`facts` as aligned lines of plain text."""
    return "\n".join(f"{label:<9}{hang(label, text, 9)}" for label, text in facts(result, header))


def hang(label: str, text: str, indent: int) -> str:
    """Indents the later lines of a fact, except inside a command, where that would change it."""
    return text if label == "rerun" else text.rstrip().replace("\n", "\n" + " " * indent)


def _failure_facts(failure: Failure) -> list[tuple[str, str]]:
    rows = [("problem", failure.message), ("cause", failure.cause), ("config", failure.configuration)]
    rows += [("steps", "\n".join(failure.steps))]
    if source := failure.source:
        rows += [("source", f"{source.file}:{source.line}\n{source.text}")]
    if worst := failure.worst:
        where = f"{failure.output or 'values'}{worst.index or ''}"
        rows += [("input", failure.input), ("worst", where), ("got", worst.got), ("exact", worst.exact)]
        rows += [("interval", f"[{worst.low}, {worst.high}]")]
        if worst.ulps is not None:
            rows += [
                ("error", f"{worst.ulps:,.0f} ulps" if 100 <= worst.ulps < 1e9 else f"{worst.ulps:.3g} ulps")
            ]
    if failure.total:
        rows += [("wrong", f"{failure.wrong:,} of {plural(failure.total, 'element')}")]
    return [*rows, ("range", in_words(failure.ranges))]


def _known(result: Result, header: Header) -> str:
    if not result.known:
        return ""
    title = next((f": {fault.title}" for fault in header.known if fault.id == result.known), "")
    return result.known + title + (" (but this case passes)" if result.verdict == "fixed" else "")
