"""Spreading work over lanes: in this process, in several forked from it, or on a cluster."""

import itertools
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar, cast

from opconform.errors import UsageError
from opconform.running.backends import Backend
from opconform.running.bench import Bench
from opconform.running.lane import Lane

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A module-level function, so that it can be sent to another process.
Task = Callable[[Lane, Sequence[Backend], Item], Outcome]


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8)


def spread(
    task: Task[Item, Outcome], items: Iterable[Item], bench: Bench, jobs: int
) -> Generator[Outcome, None, None]:
    """`task` on each item, in the order in which they finish. Items are drawn only as lanes need them."""
    if bench.cluster:
        yield from bench.cluster.spread(task, items, bench.backends)
        return
    items = iter(items)
    first = list(itertools.islice(items, jobs))
    items = itertools.chain(first, items)
    if len(first) < 2:
        yield from (task(bench.lane, bench.backends, item) for item in items)
        return
    bench.lane.close()  # its connections must not live on in the forks
    # A pipe for each lane: one that they all shared would block for good if a lane died while writing to it.
    forking = multiprocessing.get_context("fork")
    lanes: dict[Connection, BaseProcess] = {}
    try:
        for _ in first:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                lane = forking.Process(target=_serve, args=(theirs, task, bench), daemon=True)
                lane.start()
                lanes[ours] = lane
        yield from _as_finished(list(lanes), items)
    finally:
        for connection, process in lanes.items():
            process.kill()  # it may be waiting on a call that hangs
            process.join()
            connection.close()


def _as_finished(idle: list[Connection], items: Iterator[Any]) -> Iterator[Any]:
    """Each lane has one item at a time, and one more lies ready, so that memory stays flat."""
    busy: list[Connection] = []
    outcomes: list[Any] = []
    for item in items:
        yield from outcomes
        outcomes = [] if idle else [_next_outcome(busy, idle)]
        busy.append(idle.pop())
        with _lane_lost():
            busy[-1].send(item)
    yield from outcomes
    while busy:
        yield _next_outcome(busy, idle)


def _next_outcome(busy: list[Connection], idle: list[Connection]) -> Any:
    connection = cast(Connection, wait(busy)[0])
    with _lane_lost():
        error, outcome = connection.recv()
    if error:
        raise error
    busy.remove(connection)
    idle.append(connection)
    return outcome


@contextmanager
def _lane_lost() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise UsageError(
            "a judging process was killed, most likely for lack of memory; try --resume with a smaller -j"
        ) from None


def _serve(connection: Connection, task: Task[Any, Any], bench: Bench) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        item = connection.recv()
        try:
            connection.send((None, task(bench.lane, bench.backends, item)))
        except Exception as error:
            if not isinstance(error, UsageError):
                error.add_note(traceback.format_exc())
            connection.send((error, None))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
