"""A run's folder: results appended as they arrive, and resuming."""

import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from opconform.errors import UsageError
from opconform.reports.folder import remove_reports
from opconform.reports.results import FAILING, Header, Result
from opconform.reports.store import RESULTS_NAME, encode_lines, read_results, replacing


def finished_before(folder: Path, header: Header) -> dict[str, set[str]] | None:
    """For each backend, the cases that an earlier run of the same plan judged; None if there was no run."""
    if not (folder / RESULTS_NAME).exists():
        return None
    earlier = read_results(folder)[0]
    if earlier.fingerprint != header.fingerprint:
        before, now = ({(b.name, b.version) for b in h.backends if not b.install} for h in (earlier, header))
        changed = "the backends or their versions" if before != now else "the cases, kernels or options"
        raise UsageError(f"cannot resume the run in {folder}: {changed} have changed. Run without --resume")
    _drop_cut_off_line(folder / RESULTS_NAME)
    finished = defaultdict(set)
    for result in read_results(folder)[1]:
        finished[result.backend].add(result.case)
    return finished


class Progress:
    """Is told how a run goes. This one shows nothing."""

    def advance(self, done: int, failed: int, planned: int) -> None:
        """The results so far, how many of them fail, and how many are planned (0 if that is not known)."""

    def hung(self, result: Result) -> None:
        """A call has timed out, so the run may be slow for a while."""


class Judged(NamedTuple):
    """Some results, as they travel from a runner to the run."""

    lines: bytes
    done: int
    failed: int
    hangs: list[Result]

    @staticmethod
    def of(results: Sequence[Result]) -> "Judged":
        failed = sum([result.verdict in FAILING for result in results])
        return Judged(
            encode_lines(results), len(results), failed, [one for one in results if one.verdict == "timeout"]
        )


class ResultsFile:
    """Takes results. Ctrl-C inside its `with` block is noted in `interrupted`, once there are any.

    The folder changes only with the first lines, so a run that fails to start leaves the last one as it was.
    """

    def __init__(self, folder: Path, header: Header, progress: Progress, resumed: int | None = None) -> None:
        """`resumed` counts the results of an earlier run, to which it adds."""
        self._folder, self._header, self._progress, self._resume = (
            folder,
            header,
            progress,
            resumed is not None,
        )
        self.done, self._failed = resumed or 0, 0
        self._file: BinaryIO | None = None
        self.interrupted = False

    def __enter__(self) -> "ResultsFile":
        self._progress.advance(self.done, 0, self._header.planned)
        return self

    def add(self, judged: Judged) -> None:
        path, lines = self._folder / RESULTS_NAME, judged.lines
        if not self._file:
            if not self._resume:
                with replacing(path) as file:
                    file.write(encode_lines([self._header]))
            remove_reports(self._folder)
            self._file = path.open("ab", buffering=0)
        try:
            while lines:
                lines = lines[self._file.write(lines) :]
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}. The results so far are kept") from None
        self.done, self._failed = self.done + judged.done, self._failed + judged.failed
        self._progress.advance(self.done, self._failed, self._header.planned)
        for result in judged.hangs:
            self._progress.hung(result)

    def declare_finished(self) -> None:
        """For a search, which knows only at its end how many results it has."""
        path = self._folder / RESULTS_NAME
        with path.open("rb") as written, replacing(path) as file:
            written.readline()
            file.write(encode_lines([replace(self._header, planned=self.done, unfinished=False)]))
            shutil.copyfileobj(written, file)

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        if self._file:
            self._file.close()
            self.interrupted = kind is KeyboardInterrupt
        return self.interrupted


def _drop_cut_off_line(path: Path) -> None:
    with path.open("rb") as file:
        whole = sum(len(line) for line in file if line.endswith(b"\n"))
    os.truncate(path, whole)
