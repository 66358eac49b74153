"""`opconform list`."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from opconform.cli import options


class Thing(StrEnum):
    backends = "backends"
    ops = "ops"
    cases = "cases"
    dialects = "dialects"


def list_things(
    thing: Annotated[Thing, typer.Argument(show_default=False)],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="For cases: files or folders. [default: the bundled cases]"),
    ] = None,
    ops: options.Ops = None,
    backends: options.Declaring = None,
) -> None:
    """List the backends, ops, cases or dialect switches.

    \b
    Examples:
      opconform list backends
      opconform list cases --op cumsum
      opconform list cases my/cases/
      opconform list ops -b my_kernels.py
    """
    if thing is Thing.cases:
        _list_cases(paths or (), ops or (), backends)
    elif paths:
        raise typer.BadParameter("only `list cases` takes paths")
    elif thing is Thing.backends:
        _print_columns(_backend_rows())
    elif thing is Thing.ops:
        with options.catalogue_of(backends) as catalogue:
            chosen = [op for name, op in sorted(catalogue().items()) if not ops or name in ops]
        _print_columns((op.name, str(op.signature), op.summary) for op in chosen)
    else:
        from opconform.reference import SWITCHES

        _print_columns((s.name, " | ".join(s.answers), s.question) for s in SWITCHES.values())


def _list_cases(paths: Sequence[Path], ops: Sequence[str], backends: Sequence[str] | None) -> None:
    from opconform.reports.text import printable
    from opconform.running.suite import Selection, WrittenCases

    selection = Selection(paths, ops)
    with options.catalogue_of(backends) as catalogue, options.ending_with(0):
        selection.check_ops(catalogue)
        for case in WrittenCases(selection, catalogue):
            print(printable(case.id))


def _backend_rows() -> Iterable[tuple[str, ...]]:
    from opconform.adapters.libraries.registry import BUNDLED
    from opconform.workers.targets import default_specs, find_targets

    defaults = default_specs()
    for target in find_targets([*BUNDLED, *defaults]):
        if target.missing:
            yield target.spec, "not installed", target.install
        else:
            yield target.spec, "installed", "" if target.spec in defaults else "runs only when named"


def _print_columns(rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
