"""What a command shows while it runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from opconform.reports.results import Result
from opconform.reports.text import printable
from opconform.running.folder import Progress


class _Log(Progress):
    """Without a terminal, only what explains a long wait."""

    def hung(self, result: Result) -> None:
        print(printable(f"{result.backend} hung on {result.case}: {result.call}"), file=sys.stderr)


class _Bar(_Log):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
        # No refreshing thread: runners are forked from this process.
        self.bar = progress.Progress(
            "{task.description}", *columns, console=Console(stderr=True), transient=True, auto_refresh=False
        )
        self._task = self.bar.add_task("loading backends", total=None)

    def advance(self, done: int, failed: int, planned: int) -> None:
        description = f"[red]{failed:,} failing" if failed else "judging"
        self.bar.update(
            self._task, completed=done, total=planned or None, description=description, refresh=True
        )


@contextmanager
def shown_progress() -> Iterator[Progress]:
    if sys.stderr.isatty():
        with (progress := _Bar()).bar:
            yield progress
    else:
        yield _Log()
