"""The Python interface: check kernels or libraries from a script or a test."""

import itertools
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opconform.adapters.scope import Scope
from opconform.errors import UsageError
from opconform.generation.inputs import case_of
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.judging.prepared import PreparedCase
from opconform.reference import Call
from opconform.reference.model.dtypes import Array
from opconform.reports.findings import Summary
from opconform.reports.overview import caveats, extent, headline
from opconform.reports.results import FAILING, Header, Result
from opconform.reports.success import succeeded
from opconform.reports.text import explain, facts
from opconform.running.families import select_ops
from opconform.running.findings import Failed, shrunk
from opconform.running.header import make_header
from opconform.running.runner import PROMPT
from opconform.running.session import Session, Settings
from opconform.running.suite import Selection, Suite, batches
from opconform.subjects import Subject, targets_of
from opconform.tolerance import parse_tolerance
from opconform.workers.wire import Reply

_MOST_SHRUNK = 4  # findings


@dataclass(frozen=True, repr=False)
class Report:
    header: Header
    results: Sequence[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.verdict in FAILING]

    @property
    def ok(self) -> bool:
        """Nothing failed, and each kernel was really judged in each dtype that it declares."""
        return succeeded(Summary(self.results), self.header)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Report: {headline(Summary(self.results), self.header)}>"

    def __str__(self) -> str:
        """The findings, each with its smallest case."""
        summary = Summary(self.results)
        parts = [headline(summary, self.header), *caveats(summary, self.header)]
        for finding in summary.findings("new"):
            title = f"{finding.subject}: {finding.title(self.header)} ({extent(summary, finding)})"
            parts.append(f"{title}\n{explain(finding.smallest, self.header)}")
        return "\n\n".join(parts)


def check(
    *subjects: Subject,
    ops: Sequence[str] = (),
    cases: Sequence[str | os.PathLike[str]] = (),
    depth: Literal["quick", "standard", "deep"] = "standard",
    seed: int = 0,
    device: object = "auto",
    timeout: float = Settings.timeout,
    known: Sequence[str | os.PathLike[str]] = (),
    edges: bool = True,
    isolate: bool | None = None,
    shrink: float = 0,
) -> Report:
    """Judge each subject, in a worker process, as `opconform run` would. Nothing is written to disk.

    With `cases`, which are files or folders, it runs just those; without, the bundled cases and the probes.
    `device` is "auto", "cpu", "cuda", "cuda:N" or a `torch.device`. A function's worker is a fork of this
    process, or with `isolate=False` a thread in it; by default a fork, if the function survives one.
    `shrink` gives so many seconds to finding a smaller case for each of the first four findings.
    Raises `UsageError` for a subject that cannot be loaded and for a mistake in a case file.
    """
    if not subjects:
        raise UsageError("name a kernel, a file of kernels or a backend to check")
    selection = Selection(_paths(cases), [ops] if isinstance(ops, str) else ops, depth=depth, seed=seed)
    settings = Settings(re.sub(r"^cpu:0$", "cpu", str(device)), timeout, "", _paths(known), edges=edges)
    with (
        targets_of(subjects, settings.device, isolate) as targets,
        warnings.catch_warnings(action="ignore"),  # under `-W error`, an overflow would become an exception
        Session(targets, settings) as session,
    ):
        selection = select_ops(selection, session)
        declared = sorted({op for backend in session.backends for op in backend.ops})
        suite = Suite(
            selection if selection.ops or selection.paths else replace(selection, ops=declared), session
        )
        header = make_header(session, selection, suite.count())
        judged = [session.runner.judge(batch, session.backends, PROMPT) for batch in batches(suite)]
        results = list(itertools.chain(*judged))
        return Report(header, [*results, *(_smaller(results, suite, shrink) if shrink else ())])


def _smaller(results: Sequence[Result], suite: Suite, seconds: float) -> Iterator[Result]:
    deadline, session = time.monotonic() + seconds, suite.session
    for number, finding in enumerate(Summary(results).findings("new")[:_MOST_SHRUNK], start=1):
        failed, backend = (
            finding.smallest,
            next(one for one in session.backends if one.name == finding.backend),
        )
        case = next(
            one for one in suite if one.id == failed.case and backend.name in (one.backends or [backend.name])
        )
        found = shrunk(session.runner, backend, Failed(case, failed), deadline).result
        if found.size < failed.size:
            found.case, found.origin = f"{found.op}/shrunk-{number}", "shrunk"
            yield found


def assert_conforms(*subjects: Subject, **options: Any) -> None:
    """As `check`, but raises an AssertionError that explains the findings."""
    __tracebackhide__ = True
    report = check(*subjects, **options)
    if not report.ok:
        raise AssertionError(str(report))
    if any(result.not_run for result in report.results):
        warnings.warn(str(report), stacklevel=2)


def assert_result(
    call: Call, got: Any, *, dialect: Mapping[str, str] | None = None, tolerance: Any = "derived"
) -> None:
    """Judge, in this process, an answer to a call from `opconform.strategies`.

    `got` is an array, or a mapping from the names of outputs ("values", "indices", "grad.x") to arrays.
    """
    __tracebackhide__ = True
    named = got if isinstance(got, Mapping) else {call.declaration.outputs[0]: got}
    scope = Scope(call.op, outputs=call.declaration.outputs[:1], declaration=call.declaration)
    criteria, prepared = (
        Criteria(scope, dialect or {}, parse_tolerance(tolerance)),
        PreparedCase(case_of(call, call.op)),
    )
    if (expectation := prepared.owed(criteria)).undefined:
        raise UsageError(f"{call.declaration.describe(call)} has no defined answer: {expectation.undefined}")
    reply = Reply("answer", "", {name: _as_array(output) for name, output in named.items()})
    if (result := prepared.result(judge(expectation, reply, criteria))).failure:
        told = [
            f"{label:<9}{text}" for label, text in facts(result, Header()) if label not in ("case", "rerun")
        ]
        raise AssertionError("\n".join(told))


def _as_array(output: Any) -> Array:
    if "torch" not in sys.modules:
        return np.asarray(output)
    from opconform.adapters.torch_tensors import to_numpy

    return to_numpy(output)


def _paths(given: Sequence[str | os.PathLike[str]]) -> tuple[Path, ...]:
    return (Path(given),) if isinstance(given, str | os.PathLike) else tuple(map(Path, given))
