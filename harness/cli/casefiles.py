"""`opconform validate`, `schema` and `draft`. Imports wait inside the commands, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer

from opconform.cli import options
from opconform.errors import UsageError


def validate(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Case files, *.faults.yaml files, or folders of them."),
    ],
    backends: options.Declaring = None,
) -> None:
    """Check case files and known-faults files, and run nothing. Exit 2 on a mistake.

    \b
    Examples:
      opconform validate softmax.cases.yaml
      opconform validate cases/ mine.faults.yaml
      opconform validate swiglu.cases.yaml -b my_kernels.py
    """
    from opconform import casefile
    from opconform.casefile.discovery import CASES_SUFFIX, FAULTS_SUFFIX, find_files
    from opconform.reports.text import plural

    mistakes: list[casefile.Mistake] = []
    files = find_files(paths, CASES_SUFFIX, FAULTS_SUFFIX, mistakes=mistakes)
    faults = [file for file in files if file.name.endswith(FAULTS_SUFFIX)]
    counts = {}
    with options.catalogue_of(backends) as catalogue:
        with casefile.gathering(mistakes):
            others = [file for file in files if file not in faults]
            counts["case"] = sum(map(len, casefile.validate(others, None, catalogue)))
        if faults:
            from opconform.judging.known import load_known

            with casefile.gathering(mistakes):
                entries = load_known(faults, catalogue)
                counts["known fault"] = len(entries)
                for warning in filter(None, [entry.warning for entry in entries]):
                    typer.echo(warning, err=True)
    if mistakes:
        raise casefile.CaseFileError(mistakes)
    found = " and ".join(plural(count, noun) for noun, count in counts.items() if count) or "Nothing"
    typer.echo(f"{found} in {plural(len(files), 'file')}: no mistakes")


def schema() -> None:
    """Print the JSON Schema of a case file, for YAML editors.

    \b
    Example:
      opconform schema > cases.schema.json
    Then start each case file with the line
      # yaml-language-server: $schema=cases.schema.json
    """
    import json

    from opconform.casefile.schema import case_file_schema

    typer.echo(json.dumps(case_file_schema(), indent=1))


def draft(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A run's folder, or its results.jsonl.")],
    backend: Annotated[
        list[str] | None, typer.Option("--backend", "-b", metavar="NAME", help="Only this backend.")
    ] = None,
) -> None:
    """Draft known-faults entries from a run, for you to review.

    \b
    Example:
      opconform draft conformance-report > mine.faults.yaml
      opconform run -b my_kernels.py --known mine.faults.yaml
    """
    from opconform.judging.known.draft import draft_entries, draft_text
    from opconform.reports.store import read_results

    header, records = read_results(results)
    names = [one.name for one in header.backends]
    for name in backend or []:
        if name not in names:
            raise UsageError(f"the run has no backend {name!r}; choose from {', '.join(names)}")
    entries, skipped = draft_entries(header, (r for r in records if not backend or r.backend in backend))
    for subject in skipped:
        typer.echo(f"No entry for {subject}.", err=True)
    typer.echo(draft_text(entries).encode(), nl=False)
    if not entries and not skipped:
        typer.echo("The run has no failures, so there is nothing to draft.", err=True)
