"""JUnit XML: a suite for each backend and a test for each result, after an error for each shortfall."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from html import escape
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from opconform.reports.results import Header, Result
from opconform.reports.store import replacing
from opconform.reports.success import Shortfall
from opconform.reports.text import explain, printable

# A known fault is a skip, which is how pytest writes an xfail.
_ELEMENTS = {
    "fail": "failure",
    "crash": "error",
    "timeout": "error",
    "unsupported": "skipped",
    "known": "skipped",
}


class JUnit(ExitStack):
    """A suite's counts come before its tests, so the tests wait in temporary files. Use it with `with`."""

    def __init__(self, header: Header, path: Path) -> None:
        super().__init__()
        self._header, self._path = header, path
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._suites: dict[str, IO[bytes]] = defaultdict(
            lambda: self.enter_context(TemporaryFile(dir=path.parent))  # noqa: SIM115
        )

    def noting(self, results: Iterable[Result]) -> Iterator[Result]:
        """Passes them on, so that one reading of a file serves every report."""
        for result in results:
            self._counts[result.backend][_ELEMENTS.get(result.counts_as, "")] += 1
            self._suites[result.backend].write(_test(result, self._header).encode())
            yield result

    def write(self, short: Sequence[Shortfall]) -> None:
        own = Counter(error=len(short))
        with replacing(self._path) as file:
            file.write(b'<?xml version="1.0" encoding="utf-8"?>\n')
            file.write(_opening("testsuites", "opconform", sum(self._counts.values(), own)).encode())
            if short:
                errors = "".join(map(_shortfall, short))
                file.write(f"{_opening('testsuite', 'opconform', own)}{errors}</testsuite>\n".encode())
            for backend, tests in self._suites.items():
                file.write(_opening("testsuite", backend, self._counts[backend]).encode())
                tests.seek(0)
                shutil.copyfileobj(tests, file)
                file.write(b"</testsuite>\n")
            file.write(b"</testsuites>\n")


def _quoted(text: str) -> str:
    # A parser would read a bare tab or newline in an attribute as a space.
    return '"' + escape(printable(text)).replace("\n", "&#10;").replace("\t", "&#9;") + '"'


def _opening(element: str, name: str, counts: Counter[str]) -> str:
    return (
        f'<{element} name={_quoted(name)} tests="{counts.total()}" failures="{counts["failure"]}" '
        f'errors="{counts["error"]}" skipped="{counts["skipped"]}">\n'
    )


def _shortfall(shortfall: Shortfall) -> str:
    name = _quoted(f"{shortfall.kind} {shortfall.subject}".strip())
    error = f'<error type="{shortfall.kind}" message={_quoted(shortfall.text)}/>'
    return f'<testcase classname="opconform" name={name}>{error}</testcase>\n'


def _test(result: Result, header: Header) -> str:
    start = f"<testcase classname={_quoted(f'{result.backend}.{result.op}')} name={_quoted(result.case)}"
    if result.counts_as == "pass":
        return f"{start}/>\n"
    details = "" if result.counts_as == "unsupported" else escape(explain(result, header), quote=False)
    if result.counts_as == "fixed":
        return f"{start}><system-out>{details}</system-out></testcase>\n"
    element = _ELEMENTS[result.counts_as]
    failure = result.failure
    message = (failure.cause or failure.message) if failure else result.reason
    if result.counts_as == "known":
        message = f"known fault {result.known}: {message}"
    body = f'<{element} type="{result.counts_as}" message={_quoted(message)}>{details}</{element}>'
    return f"{start}>{body}</testcase>\n"
