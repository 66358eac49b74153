"""A lane takes a batch of cases the whole way: inputs, reference, workers, verdicts.

The CLI, pytest, the fuzzer and a cluster all judge through `Lane.judge`.
"""

import math
import traceback
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from opconform.adapters.contract import NotInstalled, Unavailable
from opconform.case import Case
from opconform.errors import UsageError
from opconform.evidence import Accuracies
from opconform.judge import decide
from opconform.reference import Call, Destination, Expectation
from opconform.reports.results import Result
from opconform.running.backends import Backend, Route
from opconform.running.servers import Servers
from opconform.running.targets import Target
from opconform.running.wire import Reply
from opconform.running.worker import Worker
from opconform.scripts import assemble, written_inputs
from opconform.trial import Trial


@dataclass(frozen=True)
class Effort:
    """How much is spent on what a verdict does not need."""

    accuracy: bool = True
    diagnosis: bool = True
    script_limit: float = 0  # a failure gets a script if its inputs can be written in this many characters
    after_hang: bool = True  # whether the rest of a batch is still run once a call has timed out
    seconds: float = math.inf  # after which it is not run either


_FULL = Effort()


class Lane:
    def __init__(self, servers: Servers, device: str, timeout: float) -> None:
        self._servers, self._device, self._timeout = servers, device, timeout
        self._workers: dict[Target, Worker] = {}

    def worker(self, target: Target) -> Worker:
        if target not in self._workers:
            self._workers[target] = Worker(self._servers.of(target), target, self._device, self._timeout)
        return self._workers[target]

    def hasty(self, timeout: float) -> "Lane":
        """Another lane, which waits no longer than this for a call."""
        return Lane(self._servers, self._device, min(timeout, self._timeout))

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()

    def judge(
        self, cases: Sequence[Case], backends: Sequence[Backend], effort: Effort = _FULL
    ) -> list[Result]:
        """One result for each case on each backend that it is meant for, backend by backend."""
        trials = [Trial(case) for case in cases]
        return [result for backend in backends for result in self.judge_on(backend, trials, effort)]

    def judge_on(self, backend: Backend, trials: Sequence[Trial], effort: Effort = _FULL) -> list[Result]:
        results: list[Result] = []
        routed: list[tuple[Result, Trial, Route]] = []
        for trial in trials:
            if trial.case.backends is not None and backend.name not in trial.case.backends:
                continue
            results.append(result := trial.blank(backend.name))
            route = backend.route(trial.case, trial.call)
            if isinstance(route, str):
                result.reason = route
            else:
                routed.append((result, trial, route))
        asked: list[tuple[Result, Expectation, Trial, Route]] = []
        _expect_ahead(routed)
        for result, trial, route in routed:
            if (expectation := expectation_on(trial, route)).undefined:
                result.reason = expectation.undefined
            elif expectation.error and not route.scope.errors:
                result.reason = "is not tried on invalid calls"
            else:
                asked.append((result, expectation, trial, route))
        replies = self._replies(backend, [one[1] for one in asked], effort)
        accuracies = Accuracies() if effort.accuracy else None
        for (result, expectation, trial, route), reply in zip(asked, replies, strict=True):
            decide(trial, result, expectation, reply, route, backend.known, effort.diagnosis, accuracies)
        if accuracies:
            accuracies.measure()
        if effort.script_limit:
            self._add_scripts(backend, [one[:2] for one in asked if one[0].failure], effort.script_limit)
        return results

    def _replies(self, backend: Backend, expectations: Sequence[Expectation], effort: Effort) -> list[Reply]:
        """A call that is known to overrun or crash is its worker's last, or it could damage later ones."""
        replies: list[Reply] = []
        calls: list[Call] = []
        for expectation in expectations:
            calls.append(expectation.call)
            if backend.overruns and any(fault.covers(expectation) for fault in backend.overruns):
                replies += self._ask(backend, calls, effort=effort)
                self.worker(backend.target).stop()
                calls = []
        return replies + self._ask(backend, calls, effort=effort)

    def _add_scripts(
        self, backend: Backend, failed: Sequence[tuple[Result, Expectation]], limit: float
    ) -> None:
        wanted = []
        for result, expectation in failed:
            assert result.failure
            # A known fault has one script, that of its minimal case, unless a case is asked for by name.
            own_limit = math.inf if result.origin == "known" else limit
            if result.verdict == "known" and own_limit < math.inf:
                continue
            if inputs := written_inputs(expectation.call, result.failure, backend.target.kernels, own_limit):
                wanted.append((result, expectation, inputs))
        replies = self._ask(backend, [expectation.call for _, expectation, _ in wanted], "script")
        library = f"{backend.declaration.library} {backend.declaration.version}".strip()
        for (result, expectation, inputs), reply in zip(wanted, replies, strict=True):
            if reply.kind == "answer" and reply.message:
                result.script = assemble(result, expectation, library, inputs, reply.message)

    def _ask(
        self, backend: Backend, calls: Sequence[Call], task: str = "run", effort: Effort = _FULL
    ) -> list[Reply]:
        try:
            return self.worker(backend.target).run(
                backend.adapter, calls, task, effort.after_hang, effort.seconds
            )
        except (NotInstalled, Unavailable) as error:
            raise UsageError(f"{backend.name} could not be started again: {error}") from None


def _expect_ahead(routed: Sequence[tuple[Result, Trial, Route]]) -> None:
    alike: defaultdict[Route, list[Trial]] = defaultdict(list)
    for _, trial, route in routed:
        if not route.scope.returns:
            alike[route].append(trial)
    for route, trials in alike.items():
        with suppress(Exception):  # `expectation_on` meets it again, and can name the case
            Trial.expect_together(trials, route.dialect)


def expectation_on(trial: Trial, route: Route) -> Expectation:
    try:
        expectation = trial.expectation(route.dialect, route.scope.returns)
    except MemoryError:
        raise UsageError(f"there is not enough memory to judge {trial.case.id}") from None
    except Exception:
        raise UsageError(
            f"the reference failed on {trial.case.id}. That is a bug in opconform:\n"
            + traceback.format_exc(limit=-3)
        ) from None
    call = expectation.call
    if route.scope.needs_out and not call.out:
        like = call.result or call.x
        return replace(expectation, call=replace(call, out=Destination(like.dtype, like.shape)))
    return expectation
