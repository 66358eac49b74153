"""The summary that ends a run. Everything is printed as `Text`, so nothing is read as markup."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opconform.reports.findings import Finding, Summary
from opconform.reports.overview import caveats, count_table, extent, headline
from opconform.reports.results import Header
from opconform.reports.store import script_file
from opconform.reports.success import succeeded
from opconform.reports.text import facts, hang, plural, printable

EXPLAINED = 20  # findings after these get a line each

_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "crash": "bold red",
    "timeout": "bold red",
    "known": "yellow",
    "fixed": "cyan",
}


def open_console() -> Console:
    """Under NO_COLOR, Rich by itself would still write bold and dim text."""
    return Console(highlight=False, color_system=None if os.environ.get("NO_COLOR") else "auto")


def print_summary(
    summary: Summary,
    header: Header,
    console: Console,
    folder: Path | None = None,
    notes: Sequence[str] = (),
    whole: bool = False,
) -> None:
    """Each finding with its smallest case, then the ending. `folder` is where the report was written."""
    say = partial(_say, console)

    def name(label: str, style: str, finding: Finding) -> None:
        title = f" {finding.subject}: {finding.title(header)}"
        say((label, style), (title, "bold"), (f" ({extent(summary, finding)})", ""))

    new = summary.findings("new")
    for number, finding in enumerate(new, start=1):
        if number <= EXPLAINED + 1:
            say()
        name(f"FINDING {number}", _STYLES["fail"], finding)
        if number <= EXPLAINED:
            rows = facts(finding.smallest, header)
            if folder and finding.smallest.script:
                rows.append(("script", str(script_file(folder, number))))
            for label, text in rows:
                say((f"  {label:<9}", "dim"), (hang(label, text, 11), ""))
    for finding in summary.findings("fixed"):
        say()
        name("FIXED", _STYLES["fixed"], finding)
        say((f"  Known fault {finding.general} is listed for cases that pass: {finding.smallest.case}", ""))

    print_ending(summary, header, console, notes, whole)


def print_ending(
    summary: Summary, header: Header, console: Console, notes: Sequence[str] = (), whole: bool = False
) -> None:
    """The counts, the command's own `notes`, and on the last line the outcome."""
    say = partial(_say, console)
    say()
    console.print(_table(summary, header))
    say()
    if known := summary.findings("known"):
        cases = plural(summary.totals["known"], "case")
        say((f"{plural(len(known), 'known fault')} showed in {cases}; the report describes each.", ""))
    for backend in header.backends:
        if backend.install:
            say((f"{backend.name} is not installed: {backend.install}", "dim"))
    for caveat in caveats(summary, header, whole=whole):
        say((caveat, "yellow"))
    for note in notes:
        say((note, ""))
    style = "bold green" if succeeded(summary, header, whole=whole) else "bold red"
    say((headline(summary, header, whole=whole), style))


def _say(console: Console, *parts: tuple[str, str]) -> None:
    # Soft wrapping keeps a command on one line, so that it can be copied.
    console.print(Text.assemble(*((printable(text), style) for text, style in parts)), soft_wrap=True)


def _table(summary: Summary, header: Header) -> Table:
    headings, rows = count_table(summary, header)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, heading in enumerate(headings):
        if column < 3:
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        styles = [
            "dim" if cell == "0" else _STYLES.get(key, "") for key, cell in zip(headings, row, strict=True)
        ]
        table.add_row(*map(Text, map(printable, row), styles))
    return table
