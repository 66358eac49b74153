"""`opconform fuzz`."""

import math
from typing import Annotated, Any

import typer

from opconform.cli import options

_EXAMPLES, _SECONDS = 2000, 60


@options.judging
def fuzz(
    backends: options.Backends = None,
    ops: options.Ops = None,
    graphs: Annotated[
        bool,
        typer.Option(
            "--graphs", help="Draw graphs of 2 to 8 ops, to test a compiler. --op limits their ops."
        ),
    ] = False,
    examples: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Calls to make of each op on each backend.")
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            "--time", metavar="SECONDS", callback=options.positive, help="Stop searching after this long."
        ),
    ] = None,
    seed: options.Seed = 0,
    out: options.Out = options.DEFAULT_OUT,
    jobs: options.Jobs = None,
    **settings: Any,
) -> None:
    """Search for failing calls, shrink them, and save each as a case file and a standalone script.

    Without --examples and --time, it stops at 2000 calls of each op or after 60 seconds.

    \b
    Examples:
      opconform fuzz -b my_kernels.py
      opconform fuzz -b executorch --op cumsum --time 600 --seed 7
      opconform fuzz -b torch-compile --graphs --time 600
    """
    if not examples and not seconds:
        examples, seconds = _EXAMPLES, _SECONDS
    with options.session_of(backends, **settings) as session:
        from opconform.cli.progress import shown_progress
        from opconform.reference.graphs import GRAPH
        from opconform.reports.folder import REPORT_NAME
        from opconform.reports.terminal import open_console, print_ending
        from opconform.reports.text import explain, printable
        from opconform.running.families import select_ops
        from opconform.running.search import search
        from opconform.running.suite import Selection

        selection = select_ops(Selection(ops=ops or (), seed=seed, only="cases"), session)
        graphs = graphs or set(selection.ops) == {GRAPH}
        with shown_progress() as progress:
            outcome, saved = search(
                selection, session, out, progress, jobs, examples or math.inf, seconds or math.inf, graphs
            )
    with options.ending_with(outcome.exit_status()):
        for number, finding in enumerate(saved, start=1):
            typer.secho(
                printable(f"\nFINDING {number} {finding.result.op} on {finding.result.backend}"), bold=True
            )
            script = f"\nscript   {finding.script}" if finding.script else ""
            typer.echo(explain(finding.result, outcome.header) + printable(script))
        notes = [f"Report: {out / REPORT_NAME}"]
        print_ending(outcome.summary, outcome.header, open_console(), notes)
