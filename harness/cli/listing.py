"""`opconform list`."""

import shutil
import sys
import textwrap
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
      opconform list ops --op scans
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
        _list_ops(ops or (), backends)
    else:
        from opconform.reference import SWITCHES

        _print_columns((s.name, " | ".join(s.answers), s.question) for s in SWITCHES.values())


def _list_ops(names: Sequence[str], backends: Sequence[str] | None) -> None:
    """In a pipe, each op has one line. A terminal gets the families, unless some ops are asked for."""
    from opconform.running.families import by_family, named_ops

    with options.catalogue_of(backends) as catalogue:
        families = by_family(map(catalogue().__getitem__, named_ops(names, catalogue)[0] or catalogue()))
    width = shutil.get_terminal_size().columns - 1

    def indented(text: str, first: int, others: int) -> str:
        return textwrap.fill(text, max(width, 20), initial_indent=" " * first, subsequent_indent=" " * others)

    with options.ending_with(0):
        for family, ops in families.items():
            if not sys.stdout.isatty():
                _print_columns((op.name, str(op.signature), op.summary) for op in ops)
                continue
            typer.secho(f"{family} ({len(ops)})", bold=True)
            if names:
                for op in ops:
                    print(indented(f"{op.name}  {op.signature}", 2, 4), indented(op.summary, 6, 6), sep="\n")
            else:
                print(indented(" ".join(op.name for op in ops), 2, 2))
        if sys.stdout.isatty() and not names:
            print("\nAdd --op with an op or a family, for inputs and arguments.")


def _list_cases(paths: Sequence[Path], ops: Sequence[str], backends: Sequence[str] | None) -> None:
    from opconform.reports.text import printable
    from opconform.running.families import named_ops
    from opconform.running.suite import Selection, WrittenCases

    with options.catalogue_of(backends) as catalogue, options.ending_with(0):
        for case in WrittenCases(Selection(paths, named_ops(ops, catalogue)[0]), catalogue):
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
