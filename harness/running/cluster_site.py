"""What runs inside a Dask worker: it hands each task to a runner process, which ends when the run does."""

import asyncio
import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from typing import Any

from opconform.adapters.user.devices import has_gpu_driver

_WATCH = 1.0  # seconds between two questions whether the run still lives
_SERVE = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from opconform.running.cluster_runner import serve; serve(sys.argv[1], int(sys.argv[2]))"
)


class Lost(Exception):
    """The worker at this address did not finish a task, which may be sent again."""


def patience() -> float:
    """The seconds after which a silent scheduler counts as lost."""
    import dask.config
    import dask.utils

    return float(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


def has_gpu(dask_worker: Any) -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return bool(dask_worker.state.total_resources.get("GPU")) or (has_gpu_driver() and not hidden)


def perform(token: str, gpu: bool, job: bytes, request: bytes) -> bytes:
    """The Dask task. Its payloads stay pickled until they reach the runner."""
    from distributed import get_worker

    worker = get_worker()
    if gpu and not has_gpu(worker):  # it has taken the address of one that had
        raise Lost(worker.address)
    with _lock:
        site = next((one for one in _idle if one.token == token), None)
        if site:
            _idle.remove(site)
    site = site or _Site(worker, token)
    try:
        reply = site.ask(job, request)
    except (EOFError, OSError, ValueError, pickle.UnpicklingError):
        raise Lost(worker.address) from None
    with _lock:
        if not site.closed:
            _idle.append(site)
    return reply


class _Site:
    """A runner process of one run. A process, since a thread cannot be stopped in the middle of a batch."""

    def __init__(self, worker: Any, token: str) -> None:
        self.token, self.closed = token, False
        # Dask clears this place up even after a worker that was killed.
        self._folder = tempfile.TemporaryDirectory(prefix="opconform-", dir=worker.local_directory)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, self._folder.name, str(next(_turns)), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        worker.loop.add_callback(self._end_with_the_run, worker)

    def ask(self, job: bytes, request: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        pickle.dump((job, request), self._process.stdin)
        self._process.stdin.flush()
        return bytes(pickle.load(self._process.stdout))

    async def _end_with_the_run(self, worker: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # a run does not outlive its scheduler
                while self._process.poll() is None and worker.status.name not in ("closing", "closed"):
                    asked = worker.scheduler.get_task_status(keys=[self.token])
                    if not (await asyncio.wait_for(asked, patience()))[self.token]:
                        break
                    await asyncio.sleep(_WATCH)
        finally:
            threading.Thread(target=self._close, daemon=True).start()

    def _close(self) -> None:
        with _lock:
            self.closed = True
            if self in _idle:
                _idle.remove(self)
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()
        self._folder.cleanup()


_idle: list[_Site] = []
_lock = threading.Lock()
_turns = itertools.count()  # by which the runners of one worker take its GPUs
