"""A runner's handle on a worker process: it sends batches, and blames a death on the call under way."""

import contextlib
import math
import mmap
import os
import pickle
import select
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait
from typing import Any

from opconform.adapters.contract import Declaration, Unavailable
from opconform.workers.execution import execute
from opconform.workers.gpus import Started
from opconform.workers.servers import Servers
from opconform.workers.targets import Target
from opconform.workers.wire import BUILT, POSTPONED, PROGRESS, Channel, Reply, Task

_STARTUP = 300.0  # seconds in which a library must load
_BUILDING = 1800.0  # seconds for which a compiler may hold up a call or an import
_TAIL = 1500  # bytes kept of what a worker printed
_AFTER_DAMAGE = Reply("not-run", "an earlier call has damaged this process or its CUDA context")
_FORK_ADVICE = "; if it waits for threads of your process, which a fork lacks, pass isolate=False"
_GONE = (EOFError, OSError, pickle.UnpicklingError)


class _Hung(Exception):
    pass


class Worker:
    def __init__(self, target: Target, workers: "Workers") -> None:
        self._loading = workers.loading if target.kernels else _STARTUP
        self._server, self._target, self._timeout = workers.servers.of(target), target, workers.timeout
        self._workers = workers
        self._channel: Channel | None = None
        self._used = False  # this process has had calls
        self._damaged = False  # a call has left the caller's own process unfit for another

    def start(self) -> Mapping[str, Declaration]:
        """Each adapter's declaration. Raises NotInstalled or Unavailable."""
        try:
            self._connect()
        except _GONE:  # the server has died, maybe long ago
            self._server.close()
            self._server.start()
            try:
                self._connect()
            except _GONE:
                raise Unavailable(f"failed to load:\n{self._server.last_words()}") from None
        assert self._channel
        device = self._workers.device_for(self._target)
        try:
            self._channel.send((self._target.factory, device, self._target.arguments))
            started: Started | Exception = self._receive(self._loading)
        except _Hung:
            self.stop()
            advice = "; a longer timeout gives it more" * self._target.kernels
            raise Unavailable(f"did not load within {self._loading:g} s{advice}") from None
        except _GONE:
            raise Unavailable(f"failed to load: {self._obituary().message}") from None
        if isinstance(started, Exception):
            self.stop()
            raise started
        first = self._workers.first.setdefault(self._target, started)
        if started.devices != first.devices:
            self.stop()
            raise Unavailable(
                f"it ran on {', '.join(first.devices)}, and now on {', '.join(started.devices)}"
            )
        if device != self._workers.device_for(self._target):  # only now is it known that there are more GPUs
            self.stop()
            return self.start()
        self._channel.socket.settimeout(max(self._timeout, 60))
        return dict(started.declarations)

    def run(
        self, name: str, task: Task, calls: Sequence[Any], patient: bool = True, seconds: float = math.inf
    ) -> list[Reply]:
        """One reply for each call, whatever becomes of the process.

        The rest are `POSTPONED` once `seconds` have passed or, unless `patient`, once a call has hung.
        """
        replies: dict[int, Reply] = {}
        idle_deaths, timeout = 0, self._timeout if task is execute else max(self._timeout, self._loading)
        while pending := [index for index in range(len(calls)) if index not in replies]:
            if self._damaged:
                replies.update(dict.fromkeys(pending, _AFTER_DAMAGE))
                break
            if not self._channel:
                self.start()
            arrived: list[Reply] = []
            used, self._used = self._used, True
            last_words = self._exchange(name, task, [calls[at] for at in pending], timeout, seconds, arrived)
            replies.update(zip(pending, arrived, strict=False))
            if last_words:
                position, reply = last_words
                # A worker that died between calls costs none of them, unless that keeps happening.
                idle_deaths = idle_deaths + 1 if position < len(arrived) else 0
                if idle_deaths in (0, 3):
                    blamed, idle_deaths = pending[max(position, len(arrived))], 0
                    if reply.kind == "crash" and self._printed and (used or position > 0):
                        reply = self._alone(name, calls[blamed], task, reply)
                    replies[blamed] = reply
                    if reply.kind == "timeout" and not patient:
                        replies.update({index: POSTPONED for index in pending if index > blamed})
        return [replies[index] for index in range(len(calls))]

    def _alone(self, name: str, call: Any, task: Task, crash: Reply) -> Reply:
        """The crash without what earlier calls printed."""
        [again] = self.run(name, task, [call])
        if again.kind == "crash":
            return again
        self.stop()  # the call may have damaged this process too
        return replace(
            crash, message=f"{crash.message}\nIt does not crash in a new process: suspect earlier calls."
        )

    def stop(self) -> int | None:
        if not self._channel:
            return None
        code = self._server.end(self._pid)
        if code is None:
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
        while len(self._printed) < 1 << 20 and wait([self._output], 0):
            if not (data := os.read(self._output, 1 << 16)):
                break
            self._printed += data
        self._disconnect()
        return code

    def _connect(self) -> None:
        ours, theirs = socket.socketpair()
        self._output, writing = os.pipe()
        self._channel, self._printed, self._used = Channel(ours), b"", False
        ours.settimeout(_STARTUP)
        try:
            with theirs, open(writing, "wb"), tempfile.TemporaryFile() as shared:
                shared.truncate(PROGRESS.size + BUILT.size)
                self._progress = mmap.mmap(shared.fileno(), 0)
                self._server.fork([theirs.fileno(), writing, shared.fileno()])
            self._pid: int = self._channel.receive()
        except BaseException:
            self._disconnect()
            raise
        PROGRESS.pack_into(self._progress, 0, -1, time.monotonic())

    def _disconnect(self) -> None:
        assert self._channel
        self._channel.socket.close()
        os.close(self._output)
        self._channel = None

    def _exchange(
        self, name: str, task: Task, calls: list[Any], timeout: float, seconds: float, arrived: list[Reply]
    ) -> tuple[int, Reply] | None:
        """Fills `arrived`. If the worker is lost, gives the position of the call under way, and its reply."""
        assert self._channel
        self._printed = b""
        try:
            PROGRESS.pack_into(self._progress, 0, -1, time.monotonic())
            self._channel.send((name, task, calls, timeout, seconds))
            while len(arrived) < len(calls):
                arrived += self._receive(timeout)
                if arrived[-1].spent:
                    self._damaged = self._target.host == "thread"
                    self.stop()
                    break
        except _Hung as hung:
            self.stop()
            advice = _FORK_ADVICE * (self._target.host == "caller")
            return hung.args[0], Reply("timeout", f"no answer within {timeout:g} s{advice}")
        except _GONE:
            crash = self._obituary()
            return PROGRESS.unpack_from(self._progress)[0], crash
        except BaseException:  # such as Ctrl-C: replies still to come must not meet later calls
            self.stop()
            raise
        return None

    def _receive(self, timeout: float) -> Any:
        """The next message. Meanwhile the worker's output is drained, so that printing never blocks it."""
        assert self._channel
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        poll.register(connection := self._channel.socket.fileno(), select.POLLIN)
        while True:
            position, began = PROGRESS.unpack_from(self._progress)
            [built] = BUILT.unpack_from(self._progress, PROGRESS.size)
            left = min(max(built, began), began + _BUILDING) + timeout - time.monotonic()
            ready = dict(poll.poll(min(max(left, 0), 3600) * 1000))
            if connection in ready:
                return self._channel.receive()
            if left <= 0 and PROGRESS.unpack_from(self._progress) == (position, began):
                raise _Hung(position)
            if ready:
                if data := os.read(self._output, 1 << 16):
                    self._printed = (self._printed + data)[-_TAIL:]
                else:
                    poll.unregister(self._output)

    def _obituary(self) -> Reply:
        code = self.stop()
        if code is None:
            how = "died"
        else:
            how = f"exited with status {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
        printed = self._printed[-_TAIL:].decode(errors="replace").strip()
        message = f"the worker {how}" + (f", having printed:\n{printed}" if printed else "")
        return Reply("crash", message, killed=code == -signal.SIGKILL)


@dataclass(frozen=True)
class Workers:
    """The workers of one runner: one for each target, started on first use."""

    servers: Servers
    device: str = "auto"
    timeout: float = 60.0  # seconds for one call
    loading: float = _STARTUP  # and for the import of a user's file
    started: dict[Target, Worker] = field(default_factory=dict)
    # What the first worker of each target said. It outlasts `close`, and forked runners inherit it.
    first: dict[Target, Started] = field(default_factory=dict)
    turn: int = 0  # the runner's number, by which it gets one of several GPUs

    def of(self, target: Target) -> Worker:
        if target not in self.started:
            self.started[target] = Worker(target, self)
        return self.started[target]

    def device_for(self, target: Target) -> str:
        """Runners take the GPUs in turn, unless the user named one."""
        gpus = self.first[target].gpus if target in self.first else ()
        if len(gpus) < 2 or ":" in self.device or not self.turn % len(gpus):
            return self.device
        return f"{self.device}:{gpus[self.turn % len(gpus)]}"

    def close(self) -> None:
        while self.started:
            self.started.popitem()[1].stop()
