"""The process in which a Dask worker's thread judges its batches, with a copy of the user's files.

It ends, and takes its fork servers with it, when its standard input closes.
"""

import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import cloudpickle

from opconform.adapters.contract import Declaration, NotInstalled, Unavailable
from opconform.errors import UsageError
from opconform.running.backends import Backend
from opconform.running.runner import Runner
from opconform.running.session import Settings
from opconform.workers.servers import Servers
from opconform.workers.targets import Target, find_target

_TIDYING = 5  # seconds in which the process may end its children itself


@dataclass(frozen=True)
class Job:
    """What a worker must know of a run."""

    settings: Settings
    files: Mapping[str, bytes]  # users' kernels and what they import, by their paths at home
    backends: Sequence[Backend] = ()


def on_gpu(declaration: Declaration) -> bool:
    return not declaration.device.startswith("cpu")


class RemoteRunner:
    def __init__(self, job: Job, folder: str, servers: Servers, turn: int) -> None:
        self._job, self._folder = job, folder
        self.runner = Runner(replace(job.settings.workers(servers), turn=turn))
        self._backends: list[Backend] = []
        for path, content in job.files.items():
            copy = Path(folder + path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)

    def declare(self, target: Target) -> Mapping[str, Declaration]:
        if not target.file and not target.python and find_target(target.spec).missing:
            raise NotInstalled
        worker = self.runner.workers.of(target.copied_to(self._folder))
        worker.stop()
        return worker.start()

    def run(self, task: Callable[[Runner, Sequence[Backend], Any], Any], item: Any) -> Any:
        self._backends = self._backends or [self._checked(backend) for backend in self._job.backends]
        return task(self.runner, self._backends, item)

    def _checked(self, backend: Backend) -> Backend:
        """A verdict must be about the version, and the model of GPU, that the report names."""
        wanted = _describe(backend.declaration)
        try:
            own = _describe(self.declare(backend.target)[backend.adapter])
        except (NotInstalled, Unavailable) as error:
            own = str(error) or "none"
        if own != wanted:
            raise UsageError(f"the Dask workers differ: one has {backend.name} {wanted}, and another: {own}")
        return replace(backend, target=backend.target.copied_to(self._folder))


def _describe(declaration: Declaration) -> str:
    return f"{declaration.version} on {declaration.device if on_gpu(declaration) else 'the CPU'}".strip()


def serve(folder: str, turn: int) -> NoReturn:
    """Answer each pickled job and request with a pickled error and outcome."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[tuple[bytes, bytes]] = queue.SimpleQueue()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    servers, remote, last_job = Servers(), None, b""
    try:
        threading.Thread(target=_listen, args=(sys.stdin.buffer, requests), daemon=True).start()
        while True:
            job, request = requests.get()
            try:
                if job != last_job:
                    if remote:
                        remote.runner.workers.close()
                    remote, last_job = RemoteRunner(pickle.loads(job), folder, servers, turn), job
                reply = cloudpickle.dumps((None, pickle.loads(request)(remote)))
            except Exception as error:
                if not isinstance(error, UsageError):
                    error.add_note(traceback.format_exc())
                reply = cloudpickle.dumps((error, None))
            pickle.dump(reply, replies)
            replies.flush()
    finally:
        try:
            servers.close()
        finally:
            os._exit(0)


def _listen(source: BinaryIO, requests: queue.SimpleQueue[tuple[bytes, bytes]]) -> NoReturn:
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(_TIDYING)
        os._exit(1)
