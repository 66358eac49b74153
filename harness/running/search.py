"""A whole search: from a session to `results.jsonl`, the report, and a case file and a script per finding."""

import functools
import itertools
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from opconform.case import seed_for
from opconform.casefile import dump_cases
from opconform.errors import UsageError
from opconform.generation.fuzzing.rounds import VARIANTS, Draw, GraphStream, Stream, graph_streams, streams
from opconform.judging.prepared import PreparedCase
from opconform.reference.graphs import GRAPH
from opconform.reports.folder import claimed
from opconform.reports.publish import write_report
from opconform.reports.results import FAILING, Result
from opconform.reports.store import replacing
from opconform.running.backends import Backend, by_op
from opconform.running.findings import Failed, distinct_findings, smallness, symptom
from opconform.running.folder import Judged, Progress, ResultsFile
from opconform.running.header import make_header
from opconform.running.pool import distribute
from opconform.running.run import Outcome
from opconform.running.runner import BatchOptions, Runner
from opconform.running.session import Session
from opconform.running.suite import Selection

_DRAWS = 4  # in one task
_HELD = 4000  # failures of one op on one backend, beyond which they are thinned out
_LEAST_SHRINKING = 10  # seconds for one op on one backend, which otherwise gets as long as the search
_KEPT = 50  # of the smallest with one symptom and one order of size


@dataclass(frozen=True)
class Saved:
    result: Result
    case_file: Path
    script: Path | None


def search(
    selection: Selection,
    session: Session,
    folder: Path,
    progress: Progress,
    jobs: int | None,
    examples: float,
    seconds: float,
    graphs: bool = False,
) -> tuple[Outcome, list[Saved]]:
    """Try `examples` calls of each op on each backend, taking them in turn for at most `seconds`.

    With `graphs` it tries graphs of the selected ops, which all count as one op.
    """
    selection.check_ops(session.catalogue)
    sources = _graph_streams(selection, session) if graphs else _streams(selection, session)
    if not sources:
        raise UsageError("none of these backends has any of these ops, so nothing would be judged")
    if (
        idle := set(selection.ops)
        - selection.implied
        - {GRAPH, *[op for one in session.backends for op in one.ops]}
    ):
        raise UsageError(f"none of these backends has {min(idle)}")
    header = make_header(session, selection, searching=True)
    saved: list[Saved] = []
    with claimed(folder):
        with ResultsFile(folder, header, progress) as file:
            hung: set[tuple[str, str]] = set()
            deadline = time.time() + seconds  # by the calendar, since other machines go by it too
            tasks = _tasks(sources, examples, deadline, hung)
            with closing(
                distribute(functools.partial(_judge_draws, deadline), tasks, session, jobs)
            ) as outcomes:
                groups, interrupted = _gather(outcomes, file, hung)
            file.add(Judged.of([]))  # a search that judged nothing must still replace the last results
            shrinking = functools.partial(_shrink_and_explain, max(seconds, _LEAST_SHRINKING))
            with closing(distribute(shrinking, groups, session, jobs)) as shrunk:
                for text, result in shrunk:
                    saved.append(_save(folder, text, result))
                    file.add(Judged.of([result])._replace(hangs=[]))
            if not interrupted:
                file.declare_finished()
        outcome = Outcome(*write_report(folder), file.interrupted or interrupted)
    return outcome, sorted(saved, key=lambda one: one.case_file)


def _streams(selection: Selection, session: Session) -> Sequence[Stream | GraphStream]:
    return [
        stream
        for op, backends in by_op(session.backends, selection.ops).items()
        for stream in streams({one.name: one.scopes(op) for one in backends}, selection.seed)
    ]


def _graph_streams(selection: Selection, session: Session) -> Sequence[Stream | GraphStream]:
    return graph_streams(
        {one.name: one.declaration for one in session.backends}, selection.seed, selection.ops
    )


def _gather(
    outcomes: Iterator[tuple[Judged, list[Failed]]], file: ResultsFile, hung: set[tuple[str, str]]
) -> tuple[list[list[Failed]], bool]:
    """Write the results. Gives the failures of each op on each backend, and whether Ctrl-C cut it short."""
    failures: defaultdict[tuple[str, str], list[Failed]] = defaultdict(list)
    interrupted = False
    try:
        for judged, failed in outcomes:
            file.add(judged)
            hung.update((result.backend, result.op) for result in judged.hangs)
            for one in failed:
                failures[key := (one.result.backend, one.case.op)].append(one)
                if len(failures[key]) > _HELD:
                    failures[key] = _smallest(failures[key])
    except KeyboardInterrupt:  # ends the search; a second one ends the shrinking
        if not file.done:
            raise
        interrupted = True
    return [_smallest(failures[key]) for key in sorted(failures)], interrupted


def _tasks(
    sources: Sequence[Stream | GraphStream], examples: float, deadline: float, hung: set[tuple[str, str]]
) -> Iterator[tuple[frozenset[str], list[Draw]]]:
    """One draw of each stream at first, so that even a short search tries every op."""
    draws = [stream.draws() for stream in sources]
    counts, made, active = itertools.chain([1, 1, 2], itertools.repeat(_DRAWS)), 0, True
    while active and made < examples:
        count, active = next(counts), False
        for stream, endless in zip(sources, draws, strict=True):
            if time.time() > deadline:
                return
            # Each hang costs a whole timeout, so one ends the search of that op on that backend.
            if names := frozenset(name for name in stream.backends if (name, stream.op) not in hung):
                wanted = [int(min(VARIANTS, examples - made - at * VARIANTS)) for at in range(count)]
                yield names, [replace(next(endless), count=number) for number in wanted if number > 0]
                active = True
        made += count * VARIANTS


def _judge_draws(
    deadline: float, runner: Runner, backends: Sequence[Backend], task: tuple[frozenset[str], list[Draw]]
) -> Iterator[tuple[Judged, list[Failed]]]:
    names, draws = task
    cases = [PreparedCase(case) for draw in draws for case in draw.cases()]
    for backend in backends:
        if backend.name in names and (left := deadline - time.time()) > 0:
            judged = runner.judge_on(backend, cases, BatchOptions(patient=False, seconds=left))
            # A generated call that a library leaves out says nothing. A kernel that leaves out all must show.
            results = [
                one for one in judged.values() if one.verdict != "unsupported" or one.kernel or one.not_run
            ]
            failures = [
                Failed(one.case, result) for one, result in judged.items() if result.verdict in FAILING
            ]
            yield Judged.of(results), failures


def _smallest(group: list[Failed]) -> list[Failed]:
    """Of each symptom and each order of size, so that a common fault does not crowd out a rare one."""
    seen: Counter[object] = Counter()
    kept = []
    for failed in sorted(group, key=smallness):
        seen[key := (symptom(failed.result), failed.result.size.bit_length() // 3)] += 1
        if seen[key] <= _KEPT:
            kept.append(failed)
    return kept


def _shrink_and_explain(
    seconds: float, runner: Runner, backends: Sequence[Backend], group: list[Failed]
) -> Iterator[tuple[str, Result]]:
    """Each finding as the text of a case file, and its result with a script."""
    backend = next(one for one in backends if one.name == group[0].result.backend)
    for failed in distinct_findings(runner, backend, group, seconds):
        digest = seed_for(backend.name + dump_cases([replace(failed.case, id="")]))
        case = replace(failed.case, id=f"{failed.case.op}/found-{digest:08x}")
        runner.workers.of(backend.target).stop()  # as when the file is replayed
        [result] = runner.judge([case], [backend], BatchOptions(script_limit=math.inf))
        if result.verdict not in FAILING:
            result = structs.replace(failed.result, case=case.id)
            case = replace(case, note="This failed once, and not when it was run again.")
        yield dump_cases([case]), result


def _save(folder: Path, text: str, result: Result) -> Saved:
    """The name holds a digest of the case, so that the findings of earlier searches stay."""
    stem = re.sub(r"[^\w-]+", "-", f"{result.backend[:60]}-{result.case}").strip("-")
    case_file = _keep(folder, stem, ".cases.yaml", text)
    result.origin = f"{case_file}:2"
    return Saved(result, case_file, _keep(folder, stem, ".py", result.script) if result.script else None)


def _keep(folder: Path, stem: str, suffix: str, text: str) -> Path:
    """The user may have worked on the file of an earlier search, so one that differs is left alone."""
    data = text.encode(errors="backslashreplace")
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == data)
    with replacing(path) as file:
        file.write(data)
    return path
