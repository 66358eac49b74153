"""Spreading work over runners: in this process, in several forked from it, or on a cluster."""

import functools
import itertools
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar, cast

from opconform.errors import UsageError
from opconform.running.backends import Backend
from opconform.running.runner import Runner
from opconform.running.session import Session

_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")

# A module-level generator, so that it can be sent to another process.
_Work = Callable[[Runner, Sequence[Backend], _Item], Iterator[_Outcome]]


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8)


def distribute(
    task: _Work[_Item, _Outcome], items: Iterable[_Item], session: Session, jobs: int | None
) -> Generator[_Outcome, None, None]:
    """What `task` yields for each item, as it comes. Items are drawn only as runners need them."""
    if session.cluster:
        for outcomes in session.cluster.distribute(functools.partial(_all_of, task), items, session.backends):
            yield from outcomes
        return
    items = iter(items)
    first = list(itertools.islice(items, jobs or _default_jobs()))
    items = itertools.chain(first, items)
    if len(first) < 2:
        for item in items:
            yield from task(session.runner, session.backends, item)
        return
    session.runner.workers.close()  # its connections must not live on in the forks
    # A pipe each: one that they all shared would block for good if a runner died while writing to it.
    forking = multiprocessing.get_context("fork")
    runners: dict[Connection, BaseProcess] = {}
    try:
        for turn in range(len(first)):
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                runner = forking.Process(target=_serve, args=(theirs, task, session, turn), daemon=True)
                runner.start()
                runners[ours] = runner
        yield from _as_finished(list(runners), items)
    finally:
        for connection, process in runners.items():
            process.kill()  # it may be waiting on a call that hangs
            process.join()
            connection.close()


def _all_of(
    task: _Work[_Item, _Outcome], runner: Runner, backends: Sequence[Backend], item: _Item
) -> list[_Outcome]:
    return list(task(runner, backends, item))


def _as_finished(idle: list[Connection], items: Iterator[Any]) -> Iterator[Any]:
    """Each runner has one item at a time, and one more lies ready, so that memory stays flat."""
    busy: list[Connection] = []
    for item in items:
        while not idle:
            yield from _next_message(busy, idle)
        busy.append(idle.pop())
        with _runner_lost():
            busy[-1].send(item)
    while busy:
        yield from _next_message(busy, idle)


def _next_message(busy: list[Connection], idle: list[Connection]) -> list[Any]:
    """A runner sends each outcome in a list, and at the end of its item an empty one or an exception."""
    connection = cast(Connection, wait(busy)[0])
    with _runner_lost():
        message: list[Any] | Exception = connection.recv()
    if isinstance(message, Exception):
        raise message
    if not message:
        busy.remove(connection)
        idle.append(connection)
    return message


@contextmanager
def _runner_lost() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise UsageError(
            "a judging process was killed, most likely for lack of memory; try --resume with a smaller -j"
        ) from None


def _serve(connection: Connection, task: _Work[Any, Any], session: Session, turn: int) -> None:
    session.runner.workers = replace(session.runner.workers, turn=turn)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        item = connection.recv()
        try:
            for outcome in task(session.runner, session.backends, item):
                connection.send([outcome])
            connection.send([])
        except Exception as error:
            if not isinstance(error, UsageError):
                error.add_note(traceback.format_exc())
            connection.send(error)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
