"""From one or more runs to a folder with every kind of report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from opconform.reports.findings import Summary
from opconform.reports.folder import JUNIT_NAME, MARKDOWN_NAME, REPORT_NAME, claimed, write_scripts
from opconform.reports.html import write_html
from opconform.reports.junit import JUnit
from opconform.reports.markdown import render_markdown
from opconform.reports.merge import merge
from opconform.reports.results import Header, Result
from opconform.reports.store import RESULTS_NAME, read_results, replacing, results_file
from opconform.reports.success import shortfalls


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
    merged = out / RESULTS_NAME
    # A run that is rendered in place keeps its file, so that `--resume` still works.
    in_place = list(files) == [merged.resolve()]
    with claimed(out, [REPORT_NAME, JUNIT_NAME, MARKDOWN_NAME, *[RESULTS_NAME] * (not in_place)]):
        repeated = 0 if in_place else merge(list(files.values()), merged)
        header, results = read_results(merged)
        with JUnit(header, out / JUNIT_NAME) as junit:
            summary = _write_page(out, header, junit.noting(results))
            junit.write(shortfalls(summary, header))
        with replacing(out / MARKDOWN_NAME) as page:
            page.write(render_markdown(summary, header).encode())
    return Published(header, summary, repeated)


def write_report(folder: Path) -> tuple[Header, Summary]:
    """Writes the page and each finding's standalone script beside the folder's results."""
    header, results = read_results(folder, packed=True)
    return header, _write_page(folder, header, results)


def _write_page(folder: Path, header: Header, results: Iterable[Result]) -> Summary:
    summary = write_html(header, results, folder / REPORT_NAME)
    numbered = enumerate((finding.smallest.script for finding in summary.findings("new")), start=1)
    write_scripts(folder, {number: script for number, script in numbered if script})
    return summary
