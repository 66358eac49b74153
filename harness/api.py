"""The Python interface: check kernels or libraries from a script or a test."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from opconform.adapters.scope import Scope
from opconform.errors import UsageError
from opconform.inputs import case_of
from opconform.judge import decide
from opconform.reference import OPS, Call
from opconform.reference.dtypes import Array
from opconform.reports.findings import Summary
from opconform.reports.overview import caveats, extent, headline, unjudged_ops
from opconform.reports.results import FAILING, Header, Result
from opconform.reports.text import explain, facts
from opconform.running.backends import Route
from opconform.running.bench import Bench, Settings
from opconform.running.header import make_header
from opconform.running.plan import Plan, Selection, batches
from opconform.running.targets import Target, find_target
from opconform.running.wire import Reply
from opconform.tolerance import parse_tolerance
from opconform.trial import Trial

# A function decorated with `implements`, or whatever `-b` takes.
Subject = Callable[..., Any] | str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Report:
    header: Header
    results: Sequence[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.verdict in FAILING]

    @property
    def ok(self) -> bool:
        """Nothing failed, and something was judged on each backend and of each op that a kernel declares."""
        return not self.failures and not self._unjudged()

    def _unjudged(self) -> list[str]:
        summary = Summary(self.results)
        idle = [
            f"Nothing was judged on {backend.name}"
            for backend in self.header.backends
            if not backend.install and not summary.counts[backend.name].keys() - {"unsupported"}
        ]
        # Case files need not reach every kernel, but the probes must.
        return idle + (unjudged_ops(summary, self.header) if idle or self.header.depth else [])

    def __repr__(self) -> str:
        return f"<Report: {headline(Summary(self.results))}>"

    def __str__(self) -> str:
        """The findings, each with its smallest case."""
        summary = Summary(self.results)
        parts = [headline(summary), *dict.fromkeys([*self._unjudged(), *caveats(summary, self.header)])]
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
    device: Literal["auto", "cpu", "cuda"] = "auto",
    timeout: float = Settings.timeout,
    known: Sequence[str | os.PathLike[str]] = (),
) -> Report:
    """Judge each subject, in a worker process, as `opconform run` would. Nothing is written to disk.

    With `cases`, which are files or folders, it runs just those; without, the bundled cases and the probes.
    Raises `UsageError` for a subject that cannot be loaded and for a mistake in a case file.
    """
    if os.environ.get("OPCONFORM_WORKER"):
        return Report(Header(), [])  # a worker is importing a script that checks its own kernels
    if not subjects:
        raise UsageError("name a kernel, a file of kernels or a backend to check")
    selection = Selection(_paths(cases), [ops] if isinstance(ops, str) else ops, depth=depth, seed=seed)
    with Bench(
        list(dict.fromkeys(map(_target, subjects))), Settings(device, timeout, "", _paths(known))
    ) as bench:
        if not selection.ops and not selection.paths:
            selection = replace(
                selection, ops=sorted({op for backend in bench.backends for op in backend.routes})
            )
        planned = Plan(selection).cases(bench)
        results = [result for batch in batches(planned) for result in bench.lane.judge(batch, bench.backends)]
        return Report(make_header(bench, selection), results)


def assert_conforms(*subjects: Subject, **options: Any) -> None:
    """As `check`, but raises an AssertionError that explains the findings."""
    __tracebackhide__ = True
    report = check(*subjects, **options)
    if not report.ok:
        raise AssertionError(str(report))


def assert_result(
    call: Call, got: Any, *, dialect: Mapping[str, str] | None = None, tolerance: Any = "derived"
) -> None:
    """Judge, in this process, an answer to a call from `opconform.strategies`.

    `got` is an array, or a mapping from the names of outputs ("values", "indices", "grad.x") to arrays.
    """
    __tracebackhide__ = True
    named = got if isinstance(got, Mapping) else {OPS[call.op].outputs[0]: got}
    scope = Scope(call.op, outputs=OPS[call.op].outputs[:1])
    route, trial = Route(scope, dialect or {}, parse_tolerance(tolerance)), Trial(case_of(call, call.op))
    expectation, result = trial.expectation(route.dialect), trial.blank("")
    if expectation.undefined:
        raise UsageError(f"{result.call} has no defined answer: {expectation.undefined}")
    reply = Reply("answer", "", {name: _as_array(output) for name, output in named.items()})
    decide(trial, result, expectation, reply, route, ())
    if result.failure:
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


def _target(subject: Subject) -> Target:
    if not callable(subject):
        return find_target(os.fspath(subject))
    from opconform.subjects import function_target

    return function_target(subject)
