"""`opconform faults`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from opconform.cli import options


def faults(
    backends: Annotated[
        list[str] | None,
        typer.Option("--backend", "-b", metavar="BACKEND", help="Only this backend. Repeatable."),
    ] = None,
    scripts: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Write a standalone script for each fault here."),
    ] = None,
    device: options.DeviceOption = "auto",
    timeout: options.Timeout = 60,
) -> None:
    """Print the libraries' known faults as Markdown, or write a script that shows each.

    The scripts come from running each fault's minimal case, so they need the library installed.

    \b
    Examples:
      opconform faults -b numpy
      opconform faults -b torch -b torch-compile --scripts faults/
    """
    if scripts:
        _write_scripts(backends, scripts, device, timeout)
        return
    from opconform.casefile.discovery import BUNDLED
    from opconform.judging.known import bundled_known, load_known
    from opconform.judging.known.page import faults_page
    from opconform.workers.targets import find_targets

    names = [target.spec for target in find_targets(backends or ())]
    typer.echo(faults_page(bundled_known(names) if names else load_known([BUNDLED / "known"])), nl=False)


def _write_scripts(backends: list[str] | None, folder: Path, device: str, timeout: float) -> None:
    with options.session_of(backends, device=device, timeout=timeout) as session:
        from opconform.reports.results import Result
        from opconform.running.runner import BatchOptions

        folder.mkdir(parents=True, exist_ok=True)
        results: dict[str, Result] = {}
        scripted = BatchOptions(script_limit=math.inf)
        for backend in reversed(session.backends):  # a fault of several backends gets the script of the first
            judged = session.runner.judge([fault.case for fault in backend.known], [backend], scripted)
            results |= {fault.id: result for fault, result in zip(backend.known, judged, strict=True)}
    if not results:
        typer.echo("No known fault applies to these backends.", err=True)
    for name, result in sorted(results.items()):
        if result.script:
            (path := folder / f"{name}.py").write_text(result.script, encoding="utf-8")
            typer.echo(path)
        else:
            typer.echo(f"{name}: no script; the verdict of its case here is {result.verdict}", err=True)
