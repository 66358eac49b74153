"""`opconform report` and `opconform diff`. Imports wait inside the commands, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

from opconform.cli.options import ending_with
from opconform.errors import UsageError

LISTED = 3  # cases that `diff` names in each group without --all


def report(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULTS...", help="Folders of runs, or results.jsonl files.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to write. One run's folder is its own default."),
    ] = None,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Exit 1 on a failure, or if the work is not whole or not all judged.",
        ),
    ] = False,
) -> None:
    """Merge runs, and write HTML, JUnit XML and Markdown reports.

    \b
    Examples:
      opconform report conformance-report
      opconform report shard-* --out merged --check
      opconform report old-torch new-torch --out side-by-side
    """
    from opconform.reports.folder import REPORT_NAME
    from opconform.reports.publish import publish
    from opconform.reports.store import RESULTS_NAME, results_file
    from opconform.reports.success import succeeded
    from opconform.reports.terminal import open_console, print_summary
    from opconform.reports.text import plural

    if out is None:
        source = results_file(results[0])
        if len(results) > 1 or (source.exists() and source.name != RESULTS_NAME):
            raise UsageError("say where to write the report, with --out DIR")
        out = source.parent
    published = publish(results, out)
    summary, header = published.summary, published.header
    repeated = f"{plural(published.repeated, 'repeated result')} with the same outcome counted once."
    notes = [repeated] * bool(published.repeated)
    notes += [f"Report: {out / REPORT_NAME} (with junit.xml and summary.md)"]
    with ending_with(int(check and not succeeded(summary, header, whole=True))):
        print_summary(summary, header, open_console(), out, notes, whole=check)


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier run: its folder or results.jsonl.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later run.")],
    pair: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Compare just these two backends, whatever their names."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Name every case that changed.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on lost coverage too.")] = False,
) -> None:
    """List the regressions, fixes and lost coverage between two runs. Exit 1 on a regression.

    \b
    Examples:
      opconform diff last-release conformance-report
      opconform diff run run --pair torch=executorch
    """
    from opconform.reports.diff import compare, render_diff

    pairs = {}
    for text in pair or []:
        before, _, after = text.partition("=")
        if not (before and after):
            raise UsageError(f"--pair takes two backends, as in torch=executorch, not {text!r}")
        pairs[after] = before
    found = compare(old, new, pairs)
    typer.echo(render_diff(found, None if every else LISTED))
    if found.count("regression") or (strict and found.count("lost")):
        raise typer.Exit(1)
    if not found.compared:
        raise UsageError(
            "the runs have no case and backend in common; --pair OLD=NEW compares different backends"
        )
