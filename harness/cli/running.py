"""`opconform run`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from opconform.cli import options


class Only(StrEnum):
    cases = "cases"
    probes = "probes"


@options.judging
def run(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Case files, or folders of them.", show_default=False),
    ] = None,
    backends: options.Backends = None,
    ops: options.Ops = None,
    keyword: Annotated[
        str, typer.Option("-k", metavar="TEXT", help="Only cases whose id holds this text.")
    ] = "",
    ids: Annotated[
        list[str] | None, typer.Option("--case", metavar="ID", help="Only the case with this id. Repeatable.")
    ] = None,
    only: Annotated[Only | None, typer.Option(help="Only the bundled cases, or only the probes.")] = None,
    out: options.Out = options.DEFAULT_OUT,
    depth: options.DepthOption = options.Depth.standard,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail too if a known fault is fixed.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the interrupted run in --out.")] = False,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Only the Ith of N parts, counted from 1.")
    ] = "1/1",
    **settings: Any,
) -> None:
    """Judge cases on backends, and write a report.

    With PATHs it runs just those cases; without, the bundled cases and the probes.

    \b
    Examples:
      opconform run -b my_kernels.py
      opconform run -b solution.py --against problem.py
      opconform run cases/ -b torch -b executorch
      opconform run --op softmax --depth deep -b triton --device cuda
      opconform run -b executorch --as torch
    """
    part = _parse_shard(shard)
    with options.session_of(backends, **settings) as session:
        from opconform.cli.progress import shown_progress
        from opconform.reports.folder import REPORT_NAME
        from opconform.reports.terminal import open_console, print_summary
        from opconform.running.families import select_ops
        from opconform.running.run import run_suite
        from opconform.running.suite import Selection, Suite

        selection = Selection(paths or (), ops or (), keyword, ids or (), only or "", depth.value, seed, part)
        with shown_progress() as progress:
            outcome = run_suite(Suite(select_ops(selection, session), session), out, progress, jobs, resume)
    with options.ending_with(outcome.exit_status(strict)):
        print_summary(outcome.summary, outcome.header, open_console(), out, [f"Report: {out / REPORT_NAME}"])
        if outcome.interrupted:
            typer.echo("Interrupted. Add --resume to the same command to finish the run.", err=True)


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise typer.BadParameter("give I/N with I from 1 to N, as in 2/4", param_hint="--shard")
    return int(match[1]), int(match[2])
