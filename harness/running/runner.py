"""A runner takes a batch of cases the whole way: inputs, reference, workers, verdicts.

The command, pytest, the Python API, the fuzzer, a cluster and the benchmarks all go through `judge_on`.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from opconform.adapters.contract import NotInstalled, Unavailable
from opconform.case import Case
from opconform.errors import UsageError
from opconform.judging import by_input
from opconform.judging.criteria import Criteria
from opconform.judging.evidence import Accuracies
from opconform.judging.judge import Judgement, judge, unasked
from opconform.judging.prepared import PreparedCase
from opconform.reference import Call, Expectation
from opconform.reference.graphs import GraphOp
from opconform.reference.spreading import is_spread, sampled_rows
from opconform.reports.results import FAILING, Result
from opconform.running import tasks
from opconform.running.backends import Backend
from opconform.running.lone_steps import with_steps_alone
from opconform.scripts import assemble, written_inputs
from opconform.tolerance import apply_tolerance
from opconform.workers.execution import execute
from opconform.workers.wire import Reply, Task
from opconform.workers.worker import Workers

_HANGS_IN_A_ROW, _HANGS_IN_ALL = 3, 8  # of one kernel, or one op of a library, in one runner


@dataclass(frozen=True)
class BatchOptions:
    accuracy: bool = True
    diagnosis: bool = True
    script_limit: float = 0  # a failure gets a script if its inputs can be written in this many characters
    # Without this, a hang postpones the rest of its batch, and a kernel that keeps hanging is given up.
    patient: bool = True
    seconds: float = math.inf  # after which the rest of a batch is postponed too


WHOLE = BatchOptions()
PROMPT = BatchOptions(patient=False, seconds=2.0)  # for results that someone is watching


class _Question(NamedTuple):
    prepared: PreparedCase
    criteria: Criteria
    expectation: Expectation


class Runner:
    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._hangs: Counter[tuple[str, str, str]] = Counter()  # by backend, op and kernel
        self._hangs_in_a_row: Counter[tuple[str, str, str]] = Counter()
        self._fixed: dict[tuple[str, str], bool] = {}  # by backend and known fault

    def judge(
        self, cases: Sequence[Case], backends: Sequence[Backend], options: BatchOptions = WHOLE
    ) -> list[Result]:
        """One result for each case on each backend that it is meant for, backend by backend."""
        return list(itertools.chain(*self.stream(cases, backends, options)))

    def stream(
        self, cases: Sequence[Case], backends: Sequence[Backend], options: BatchOptions
    ) -> Iterator[list[Result]]:
        """As `judge`, but in parts as they come."""
        prepared = list(map(PreparedCase, cases))
        for backend in backends:
            waiting = [
                one for one in prepared if one.case.backends is None or backend.name in one.case.backends
            ]
            while waiting:
                results = self.judge_on(backend, waiting, options)
                yield list(results.values())
                waiting = [one for one in waiting if one not in results]

    def judge_on(
        self, backend: Backend, cases: Sequence[PreparedCase], options: BatchOptions = WHOLE
    ) -> dict[PreparedCase, Result]:
        """A call that `options` postpone has no result."""
        results, asked = self._questions(backend, cases, options)
        replies = self._replies(backend, [one.expectation for one in asked], options)
        accuracies, failed = Accuracies(), []
        for question, reply in zip(asked, replies, strict=True):
            if reply.kind == "postponed":
                continue
            prepared, criteria, _ = question
            judgement = self._judgement(backend, question, reply, options.diagnosis)
            if judgement.verdict in FAILING and isinstance(prepared.case.declaration, GraphOp):
                # Most of a search's failures are dropped, so only those that get a script are looked into.
                thorough = options.diagnosis and (
                    prepared.case.origin != "fuzz" or bool(options.script_limit)
                )
                each = functools.partial(self._judge_each, backend)
                judgement = with_steps_alone(judgement, criteria, backend.known, each, thorough)
            result = results[prepared] = prepared.result(judgement, backend.name, criteria.scope.kernel)
            if options.accuracy and judgement.expectation and judgement.reply:
                call, first = judgement.expectation.call, prepared.case.declaration.outputs[0]
                if expected := judgement.expectation.outputs.get(first):
                    expected, got = (
                        apply_tolerance(expected, criteria.tolerance),
                        judgement.reply.outputs.get(first),
                    )
                    if call.declaration.elementwise:
                        by_input.measure(result, call, expected, got)
                    else:
                        accuracies.add(result, expected, got)
            if result.failure:
                failed.append((result, judgement, criteria))
            if not options.patient and (self._hangs or result.verdict == "timeout"):
                self._count_hang(result)
        accuracies.measure()
        for result, judgement, criteria in failed:
            self._describe(backend, result, judgement, criteria, options.script_limit)
        return {one: results[one] for one in cases if one in results}

    def _judge_each(self, backend: Backend, cases: Sequence[PreparedCase]) -> list[Judgement | None]:
        asked = self._questions(backend, cases, WHOLE)[1]
        replies = self._replies(backend, [one.expectation for one in asked], WHOLE)
        found = {
            one.prepared: self._judgement(backend, one, reply, True)
            for one, reply in zip(asked, replies, strict=True)
        }
        return [found.get(one) for one in cases]

    def _questions(
        self, backend: Backend, cases: Sequence[PreparedCase], options: BatchOptions
    ) -> tuple[dict[PreparedCase, Result], list[_Question]]:
        """The results of the calls that are not put to the backend, and the other calls."""
        results, asked, taken = {}, [], {}
        for prepared in cases:
            if isinstance(found := backend.criteria_for(prepared.case, prepared.call), Judgement):
                results[prepared] = prepared.result(found, backend.name)
            else:
                taken[prepared] = found
        _expect_ahead(taken)
        for prepared, criteria in taken.items():
            expectation, scope = prepared.owed(criteria), criteria.scope
            skipped, key = unasked(expectation, criteria), (backend.name, scope.op, scope.kernel)
            if not skipped and self._hangs and not options.patient and self._gave_up(key):
                reason = "it was given up after several hangs"
                skipped = Judgement("unsupported", "given-up", reason, expectation)
            if skipped:
                results[prepared] = prepared.result(skipped, backend.name, scope.kernel)
            else:
                asked.append(_Question(prepared, criteria, expectation))
        return results, asked

    def _count_hang(self, result: Result) -> None:
        """Those of a known fault do not count."""
        key = result.backend, result.op, result.kernel
        if result.verdict == "timeout":
            self._hangs[key] += 1
            self._hangs_in_a_row[key] += 1
        elif result.verdict != "unsupported":
            del self._hangs_in_a_row[key]

    def _gave_up(self, key: tuple[str, str, str]) -> bool:
        return self._hangs_in_a_row[key] >= _HANGS_IN_A_ROW or self._hangs[key] >= _HANGS_IN_ALL

    def _judgement(self, backend: Backend, question: _Question, reply: Reply, diagnosis: bool) -> Judgement:
        """The judge's, but for what the minimal cases of known faults say."""
        prepared, criteria, expectation = question
        if expectation.call.spread and (reply.kind == "timeout" or reply.killed):
            reply = Reply("not-run", "so large a call takes too much time or memory")
        known, own = backend.known, backend.minimal_cases.get(prepared.case.id)
        if own:  # a minimal case is put down to its own entry, if that explains it
            known = sorted(known, key=lambda fault: fault is not own)
        judgement = judge(expectation, reply, criteria, known, diagnosis)
        if own and judgement.verdict == "pass" and judgement.code != "too-wide" and not own.depends_on:
            return replace(judgement, verdict="fixed", known=[own.id])
        while fixed := [
            one for one in judgement.known if not (own and own.id == one) and self._is_fixed(backend, one)
        ]:
            known = [fault for fault in known if fault.id not in fixed]
            reason = f"the known fault {fixed[0]} does not excuse this, since its minimal case passes"
            judgement = replace(
                judge(expectation, reply, criteria, known, diagnosis), code="fault-is-fixed", reason=reason
            )
        return judgement

    def _is_fixed(self, backend: Backend, fault: str) -> bool:
        if (key := (backend.name, fault)) not in self._fixed:
            self._fixed[key] = False  # as it counts while its minimal case is judged
            case = next(one.case for one in backend.known if one.id == fault)
            [minimal] = self.judge([case], [backend], BatchOptions(accuracy=False))
            self._fixed[key] = minimal.verdict == "fixed"
        return self._fixed[key]

    def _replies(
        self, backend: Backend, expectations: Sequence[Expectation], options: BatchOptions
    ) -> list[Reply]:
        """A call that is known to overrun or crash is its worker's last, or it could damage later ones."""
        replies: list[Reply] = []
        calls: list[Call] = []
        for expectation in expectations:
            calls.append(expectation.call)
            if backend.overruns and any(fault.covers(expectation) for fault in backend.overruns):
                replies += self.ask(backend, execute, calls, options)
                self.workers.of(backend.target).stop()
                calls = []
        return replies + self.ask(backend, execute, calls, options)

    def _describe(
        self, backend: Backend, result: Result, judgement: Judgement, criteria: Criteria, limit: float
    ) -> None:
        """Give a failure its script, and name its worst element as the library counts rows."""
        expectation, failure = judgement.expectation, result.failure
        assert expectation and judgement.reply and failure
        call = expectation.call
        # A known fault has one script, that of its minimal case, unless a case is asked for by name.
        limit = math.inf if limit and result.origin == "known" else limit
        wanted = limit == math.inf or (limit and result.verdict != "known")
        if wanted and (inputs := written_inputs(call, failure, backend.target.kernels, limit)):
            [reply] = self.ask(backend, tasks.script, [(call, judgement.reply.variant)])
            if reply.kind == "answer" and reply.message:
                library = f"{backend.declaration.library} {backend.declaration.version}".strip()
                result.script = assemble(result, expectation, library, inputs, reply.message, criteria.scope)
        if call.spread and failure.worst and is_spread(call, failure.output):
            failure.worst.index[0] = int(sampled_rows(call)[failure.worst.index[0]])

    def ask(
        self, backend: Backend, task: Task, items: Sequence[Any], options: BatchOptions = WHOLE
    ) -> list[Reply]:
        try:
            return self.workers.of(backend.target).run(
                backend.adapter, task, items, options.patient, options.seconds
            )
        except (NotInstalled, Unavailable) as error:
            raise UsageError(f"{backend.name} could not be started again: {error}") from None


def _expect_ahead(taken: Mapping[PreparedCase, Criteria]) -> None:
    alike: defaultdict[int, list[PreparedCase]] = defaultdict(list)
    for prepared, criteria in taken.items():
        if not criteria.scope.returns:
            alike[id(criteria.dialect)].append(prepared)
    for cases in alike.values():
        PreparedCase.expect_together(cases, taken[cases[0]].dialect)
