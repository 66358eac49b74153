"""A whole run: from a suite to `results.jsonl` and the report."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opconform.case import Case, TensorSpec
from opconform.reports.findings import Summary
from opconform.reports.folder import claimed
from opconform.reports.publish import write_report
from opconform.reports.results import Header
from opconform.reports.success import succeeded
from opconform.running.backends import Backend
from opconform.running.folder import Judged, Progress, ResultsFile, finished_before
from opconform.running.header import make_header
from opconform.running.pool import distribute
from opconform.running.runner import PROMPT, BatchOptions, Runner
from opconform.running.suite import Suite, batches

_SHORT_SCRIPT = 16_000  # characters of inputs; a case that is asked for by name gets a script of any length


@dataclass(frozen=True)
class Outcome:
    header: Header
    summary: Summary
    interrupted: bool = False

    def exit_status(self, strict: bool = False) -> int:
        return 130 if self.interrupted else int(not succeeded(self.summary, self.header, strict=strict))


def run_suite(suite: Suite, folder: Path, progress: Progress, jobs: int | None, resume: bool) -> Outcome:
    session, planned = suite.session, suite.count()
    header = make_header(session, suite.selection, planned, suite.digest())
    task = functools.partial(
        _judge_batch, replace(PROMPT, script_limit=math.inf if suite.selection.ids else _SHORT_SCRIPT)
    )
    with claimed(folder):
        finished = finished_before(folder, header) if resume else None
        cases: Iterable[Case] = suite
        if finished:
            cases = _unfinished(cases, session.backends, finished)
        if session.cluster:
            cases = map(_with_files_read, cases)
        resumed = None if finished is None else sum(map(len, finished.values()))
        with (
            ResultsFile(folder, header, progress, resumed) as file,
            closing(distribute(task, batches(cases), session, jobs)) as parts,
        ):
            for judged in parts:
                file.add(judged)
            file.add(Judged.of([]))  # an empty shard is a run too
        return Outcome(*write_report(folder), file.interrupted)


def _judge_batch(
    options: BatchOptions, runner: Runner, backends: Sequence[Backend], cases: list[Case]
) -> Iterator[Judged]:
    return map(Judged.of, runner.stream(cases, backends, options))


def _unfinished(
    cases: Iterable[Case], backends: Sequence[Backend], finished: Mapping[str, set[str]]
) -> Iterator[Case]:
    everyone = [backend.name for backend in backends]
    for case in cases:
        names = everyone if case.backends is None else case.backends
        if left := frozenset(name for name in names if case.id not in finished.get(name, ())):
            yield replace(case, backends=left)


def _with_files_read(case: Case) -> Case:
    """For another machine, which cannot read this one's `.npy` files."""

    def read(spec: TensorSpec) -> TensorSpec:
        return replace(spec, loaded=np.load(spec.file, allow_pickle=False)) if spec.file else spec

    inputs = {name: read(spec) for name, spec in case.inputs.items()}
    return replace(case, inputs=inputs, grad=case.grad and read(case.grad))
