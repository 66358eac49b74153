"""From one or more runs to a folder with every kind of report."""

import errno
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opconform.reports.findings import Summary
from opconform.reports.html import write_html
from opconform.reports.junit import write_junit
from opconform.reports.markdown import render_markdown
from opconform.reports.merge import merge
from opconform.reports.results import Header
from opconform.reports.store import RESULTS_NAME, read_results, replacing, results_file, script_file

REPORT_NAME = "index.html"
_JUNIT = "junit.xml"
_MARKDOWN = "summary.md"


@dataclass(frozen=True)
class Published:
    header: Header
    summary: Summary
    repeated: int  # results that several runs had alike, and that count once


def publish(sources: Sequence[Path], out: Path) -> Published:
    """Writes results.jsonl, index.html, junit.xml, summary.md and scripts. Bad input changes none."""
    files = {file.resolve(): file for file in map(results_file, sources)}
    for file in files.values():
        read_results(file)  # so that a mistyped source leaves no empty folder behind
    check_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    merged = out / RESULTS_NAME
    # A run that is rendered in place keeps its file, so that `--resume` still works.
    repeated = 0 if list(files) == [merged.resolve()] else merge(list(files.values()), merged)
    write_junit(*read_results(merged), out / _JUNIT)  # first, since it checks every field
    header, summary = write_report(out)
    with replacing(out / _MARKDOWN) as page:
        page.write(render_markdown(summary, header).encode())
    return Published(header, summary, repeated)


def check_folder(folder: Path) -> None:
    """Raises FileExistsError if a report would replace a page that is the user's own."""
    with suppress(FileNotFoundError), (folder / REPORT_NAME).open("rb") as page:
        if b"<title>opconform: " not in page.read(2000):
            raise FileExistsError(
                errno.EEXIST, "this is not a report of ours; choose another --out", page.name
            )


def write_report(folder: Path) -> tuple[Header, Summary]:
    """Writes the page and each finding's standalone script beside the folder's results."""
    header, results = read_results(folder, packed=True)
    summary = write_html(header, results, folder / REPORT_NAME)
    _remove_scripts(folder)
    for number, finding in enumerate(summary.findings("new"), start=1):
        if finding.smallest.script:
            file = script_file(folder, number)
            file.parent.mkdir(exist_ok=True)
            file.write_text(finding.smallest.script, encoding="utf-8")
    return header, summary


def remove_reports(folder: Path) -> None:
    """Removes what was made from earlier results, so that CI cannot take it for a report of new ones."""
    (folder / REPORT_NAME).unlink(missing_ok=True)
    _remove_scripts(folder)
    for name, mark in (_JUNIT, b'<testsuites name="opconform"'), (_MARKDOWN, b"## opconform: "):
        # These names are common, and the folder may be the user's own.
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            if mark in file.read(100):
                (folder / name).unlink()


def _remove_scripts(folder: Path) -> None:
    pattern = script_file(folder, "[0-9]*")
    for file in pattern.parent.glob(pattern.name):
        file.unlink()
