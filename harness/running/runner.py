"""A runner takes a batch of cases the whole way: inputs, reference, workers, verdicts.

The CLI, pytest, the fuzzer and a cluster all judge through `Runner.judge_on`.
"""

import math
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import structs

from opconform.adapters.contract import NotInstalled, Unavailable, Variant
from opconform.case import Case
from opconform.errors import UsageError
from opconform.judging.edges import edge_of
from opconform.judging.evidence import Accuracies
from opconform.judging.judge import decide
from opconform.judging.prepared import PreparedCase
from opconform.judging.variants import worst_variant
from opconform.reference import Call, Destination, Expectation
from opconform.reports.results import Result
from opconform.running.backends import Backend, Criteria
from opconform.scripts import assemble, written_inputs
from opconform.workers.servers import Servers
from opconform.workers.targets import Target
from opconform.workers.wire import Reply
from opconform.workers.worker import Worker


@dataclass(frozen=True)
class BatchOptions:
    """How much is spent on what a verdict does not need."""

    accuracy: bool = True
    diagnosis: bool = True
    script_limit: float = 0  # a failure gets a script if its inputs can be written in this many characters
    # Without this, a hang postpones the rest of its batch, and a kernel that keeps hanging is given up.
    patient: bool = True
    seconds: float = math.inf  # after which the rest of a batch is postponed too


_FULL = BatchOptions()
_UNSEEN = 2.0  # seconds of a backend's work that `Runner.stream` may hold back, beside the call under way
_LOADING_TIMEOUTS, _LEAST_LOADING = 5, 10.0  # an import may build an extension, so it gets longer than a call
_HANGS_IN_A_ROW, _HANGS_IN_ALL = 3, 8


@dataclass
class _Hangs:
    """Of one kernel, or one op of a library, in one runner. Those of a known fault do not count."""

    in_a_row: int = 0
    in_all: int = 0

    @property
    def too_many(self) -> bool:
        return self.in_a_row >= _HANGS_IN_A_ROW or self.in_all >= _HANGS_IN_ALL


class _Question(NamedTuple):
    result: Result
    expectation: Expectation
    trial: PreparedCase
    route: Criteria


class Runner:
    def __init__(self, servers: Servers, device: str, timeout: float, loading: float = 0) -> None:
        self._loading = loading or max(_LOADING_TIMEOUTS * timeout, _LEAST_LOADING)
        self._servers, self._device, self._timeout = servers, device, timeout
        self._workers: dict[Target, Worker] = {}
        self._hangs: dict[tuple[str, str, str], _Hangs] = {}  # by backend, op and kernel
        self._fixed: dict[tuple[str, str], bool] = {}  # by backend and known fault

    def worker(self, target: Target) -> Worker:
        if target not in self._workers:
            self._workers[target] = Worker(
                self._servers.of(target), target, self._device, self._timeout, self._loading
            )
        return self._workers[target]

    def hasty(self, timeout: float) -> "Runner":
        """Another runner, which waits no longer than this for a call."""
        return Runner(self._servers, self._device, min(timeout, self._timeout), self._loading)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()

    def judge(
        self, cases: Sequence[Case], backends: Sequence[Backend], options: BatchOptions = _FULL
    ) -> list[Result]:
        """One result for each case on each backend that it is meant for, backend by backend."""
        trials = list(map(make_trial, cases))
        return [result for backend in backends for result in self.judge_on(backend, trials, options)]

    def stream(
        self, cases: Sequence[Case], backends: Sequence[Backend], options: BatchOptions = _FULL
    ) -> Iterator[list[Result]]:
        """As `judge`, but in parts as they come. A kernel that keeps hanging is given up."""
        trials, options = list(map(make_trial, cases)), replace(options, patient=False, seconds=_UNSEEN)
        for backend in backends:
            waiting = [
                one for one in trials if one.case.backends is None or backend.name in one.case.backends
            ]
            while waiting:
                yield (results := self.judge_on(backend, waiting, options))
                done = {result.case for result in results}
                waiting = [trial for trial in waiting if trial.case.id not in done]

    def judge_on(
        self, backend: Backend, trials: Sequence[PreparedCase], options: BatchOptions = _FULL
    ) -> list[Result]:
        """A call that `options` postpones has no result."""
        results, asked = self._questions(backend, trials, options)
        replies = self._replies(backend, [one.expectation for one in asked], options)
        accuracies = Accuracies() if options.accuracy else None
        postponed, failed = set(), []
        for question, reply in zip(asked, replies, strict=True):
            result, expectation, trial, route = question
            reply, singled_out = worst_variant(trial, expectation, reply, route, backend.known)
            if reply.kind == "postponed":
                postponed.add(result.case)
            elif reply.kind == "not-run":
                result.reason, result.not_run = reply.message, True
            else:
                self._decide(backend, question, reply, options, accuracies)
                result.bypassed = reply.bypassed
                if result.failure:
                    result.edge = edge_of(trial.call)
                    failed.append((question, reply.variant))
                    if singled_out and reply.variant:
                        result.failure = structs.replace(result.failure, configuration=reply.variant.name)
                if not options.patient and (self._hangs or result.verdict == "timeout"):
                    self._count_hang(result)
        if accuracies:
            accuracies.measure()
        if options.script_limit:
            self._add_scripts(backend, failed, options.script_limit)
        return [result for result in results if result.case not in postponed] if postponed else results

    def _questions(
        self, backend: Backend, trials: Sequence[PreparedCase], options: BatchOptions
    ) -> tuple[list[Result], list[_Question]]:
        """A result for each trial that is meant for the backend, and the calls to put to it."""
        results: list[Result] = []
        routed: list[tuple[Result, PreparedCase, Criteria]] = []
        for trial in trials:
            if trial.case.backends is not None and backend.name not in trial.case.backends:
                continue
            results.append(result := trial.blank(backend.name))
            route = backend.route(trial.case, trial.call)
            if isinstance(route, str):
                result.reason = route
            else:
                routed.append((result, trial, route))
        asked: list[_Question] = []
        _expect_ahead(routed)
        for result, trial, route in routed:
            expectation = expectation_on(trial, route)
            if route.scope.kernel:
                _note_kernel(result, route.scope.kernel, expectation)
            hangs = None if options.patient else self._hangs.get((backend.name, result.op, result.kernel))
            if expectation.undefined:
                result.reason = expectation.undefined
            elif expectation.error and not route.scope.errors:
                result.reason = "is not tried on invalid calls"
            elif hangs and hangs.too_many:
                result.reason, result.not_run = "it was given up after several hangs", True
            else:
                asked.append(_Question(result, expectation, trial, route))
        return results, asked

    def _count_hang(self, result: Result) -> None:
        hangs = self._hangs.setdefault((result.backend, result.op, result.kernel), _Hangs())
        if result.verdict == "timeout":
            hangs.in_a_row, hangs.in_all = hangs.in_a_row + 1, hangs.in_all + 1
        elif result.verdict != "unsupported":
            hangs.in_a_row = 0

    def _decide(
        self,
        backend: Backend,
        question: _Question,
        reply: Reply,
        options: BatchOptions,
        accuracies: Accuracies | None,
    ) -> None:
        result, expectation, trial, route = question
        known = backend.known
        decide(trial, result, expectation, reply, route, known, options.diagnosis, accuracies)
        while result.verdict == "known" and (fixed := self._fixed_among(backend, result)):
            known = [fault for fault in known if fault.id not in fixed]
            result.known, result.also_known = "", []
            decide(trial, result, expectation, reply, route, known, options.diagnosis)
            result.reason = f"the known fault {fixed[0]} does not excuse this, since its minimal case passes"

    def _fixed_among(self, backend: Backend, result: Result) -> list[str]:
        """Those of the entries that explain a result whose minimal cases pass."""
        used = {result.known, *result.also_known}
        faults = [one for one in backend.known if one.id in used and one.case.id != result.case]
        for fault in faults:
            if (backend.name, fault.id) not in self._fixed:
                self._fixed[backend.name, fault.id] = False  # as it counts while that case is judged
                [minimal] = self.judge([fault.case], [backend], BatchOptions(accuracy=False))
                self._fixed[backend.name, fault.id] = minimal.verdict == "fixed"
        return [fault.id for fault in faults if self._fixed[backend.name, fault.id]]

    def _replies(
        self, backend: Backend, expectations: Sequence[Expectation], options: BatchOptions
    ) -> list[Reply]:
        """A call that is known to overrun or crash is its worker's last, or it could damage later ones."""
        replies: list[Reply] = []
        calls: list[Call] = []
        for expectation in expectations:
            calls.append(expectation.call)
            if backend.overruns and any(fault.covers(expectation) for fault in backend.overruns):
                replies += self._ask(backend, calls, options=options)
                self.worker(backend.target).stop()
                calls = []
        return replies + self._ask(backend, calls, options=options)

    def _add_scripts(
        self, backend: Backend, failed: Sequence[tuple[_Question, Variant | None]], limit: float
    ) -> None:
        wanted = []
        for question, variant in failed:
            result, call = question.result, question.expectation.call
            assert result.failure
            # A known fault has one script, that of its minimal case, unless a case is asked for by name.
            own_limit = math.inf if result.origin == "known" else limit
            if result.verdict == "known" and own_limit < math.inf:
                continue
            if inputs := written_inputs(call, result.failure, backend.target.kernels, own_limit):
                wanted.append((question, inputs, (call, variant)))
        replies = self._ask(backend, [request for *_, request in wanted], "script")
        library = f"{backend.declaration.library} {backend.declaration.version}".strip()
        for ((result, expectation, _, route), inputs, _), reply in zip(wanted, replies, strict=True):
            if reply.kind == "answer" and reply.message:
                result.script = assemble(result, expectation, library, inputs, reply.message, route.scope)

    def _ask(
        self, backend: Backend, calls: Sequence[object], task: str = "run", options: BatchOptions = _FULL
    ) -> list[Reply]:
        try:
            return self.worker(backend.target).run(
                backend.adapter, calls, task, options.patient, options.seconds
            )
        except (NotInstalled, Unavailable) as error:
            raise UsageError(f"{backend.name} could not be started again: {error}") from None


def make_trial(case: Case) -> PreparedCase:
    try:
        return PreparedCase(case)
    except MemoryError:
        raise UsageError(f"there is not enough memory for the inputs of {case.id}") from None


def _note_kernel(result: Result, kernel: str, expectation: Expectation) -> None:
    call = expectation.call
    result.kernel, result.gradient = kernel, bool(call.grad)
    result.trivial = not expectation.outputs or any(not one.values.size for one in call.inputs.values())


def _expect_ahead(routed: Sequence[tuple[Result, PreparedCase, Criteria]]) -> None:
    alike: defaultdict[Criteria, list[PreparedCase]] = defaultdict(list)
    for _, trial, route in routed:
        if not route.scope.returns:
            alike[route].append(trial)
    for route, trials in alike.items():
        with suppress(Exception):  # `expectation_on` meets it again, and can name the case
            PreparedCase.expect_together(trials, route.dialect)


def expectation_on(trial: PreparedCase, route: Criteria) -> Expectation:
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
