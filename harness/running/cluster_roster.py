"""Which workers of a Dask cluster may take a run's tasks, as they come and go."""

import asyncio
import math
import os
import time
from typing import Any, NoReturn

from opconform import __version__
from opconform.errors import UsageError
from opconform.running.cluster_site import has_gpu, patience

POLL = 0.5  # seconds between two looks at the workers
_GRACE = "OPCONFORM_WORKER_GRACE"


def _grace() -> float:
    """The seconds for which a run waits while it has no worker."""
    text = os.environ.get(_GRACE, "60")
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise UsageError(f"{_GRACE} is {text!r}; give a number of seconds")
    return seconds


class Roster:
    """Its coroutines run in the event loop of the Dask client, and `watch` starts first."""

    def __init__(self, address: str) -> None:
        self._address, self._grace = address, _grace()
        self.gpu_only = False
        self._present: dict[str, int] = {}  # the threads of each worker that is running
        self._has_gpu: dict[str, bool] = {}  # of those that have been examined
        self._exams: dict[str, asyncio.Task[None]] = {}

    def threads(self) -> dict[str, int]:
        """Of each worker that may take tasks now."""
        wanted = (True,) if self.gpu_only else (True, False)
        return {
            worker: count for worker, count in self._present.items() if self._has_gpu.get(worker) in wanted
        }

    async def available(self) -> frozenset[str]:
        while not (threads := self.threads()):
            await asyncio.sleep(POLL / 10)
        return frozenset(threads)

    async def assemble(self, device: str) -> None:
        """Wait for the first workers, and settle whether the backends start on those with a GPU."""
        await self.available()
        if self._exams:  # a worker that is frozen must not hold up the others for long
            await asyncio.gather(*(await asyncio.wait(self._exams.values(), timeout=patience()))[0])
        self.gpu_only = device != "cpu" and any(self._has_gpu.values())
        if device.startswith("cuda") and not self.gpu_only:
            raise UsageError(f"no worker of the scheduler at {self._address} has a GPU")

    async def watch(self, client: Any, token: str) -> NoReturn:
        """Keep the roster true, and raise UsageError once the run cannot go on."""
        self._client, self._lease = client, client.submit(int, key=token)
        staffed = time.monotonic()
        while True:
            await self._call_the_roll()
            if self._exams or self.threads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed >= self._grace:
                kind = "worker with a GPU" if self.gpu_only else "worker"
                raise UsageError(
                    f"the Dask scheduler at {self._address} has had no {kind} for {self._grace:g} s."
                    f" Start one with `dask worker`, or set {_GRACE} to wait longer."
                )
            await asyncio.sleep(POLL)

    async def _call_the_roll(self) -> None:
        self.check_connection()
        try:
            identity = await asyncio.wait_for(self._client.scheduler.identity(), patience())
        except Exception:  # Dask has many ways to say that a connection is closed
            raise self.scheduler_lost() from None
        workers = identity["workers"].items()
        self._present = {
            worker: about["nthreads"] for worker, about in workers if about["status"] == "running"
        }
        for worker, exam in list(self._exams.items()):
            if exam.done():
                self._exams.pop(worker).result()
            elif worker not in self._present:
                self._exams.pop(worker).cancel()
        self._has_gpu = {worker: has for worker, has in self._has_gpu.items() if worker in self._present}
        for worker in self._present.keys() - self._has_gpu.keys() - self._exams.keys():
            self._exams[worker] = asyncio.create_task(self.examine(worker))

    async def examine(self, worker: str) -> None:
        """Check a worker's opconform, and learn whether it has a GPU."""
        try:
            # As source, since a worker without opconform could not unpickle a function of ours.
            versions = await self._client.run(eval, "__import__('opconform').__version__", workers=[worker])
            if (found := versions[worker]) == __version__:
                self._has_gpu[worker] = (await self._client.run(has_gpu, workers=[worker]))[worker]
                return
        except OSError:  # it has died, or the scheduler has: the next roll call tells
            return
        except Exception as error:
            self.check_connection()
            found = error
        raise UsageError(f"the Dask worker {worker} needs opconform {__version__}, and has: {found}")

    def check_connection(self) -> None:
        """A scheduler that has started afresh at the same address has lost the run too."""
        if self._client.status != "running" or self._lease.cancelled():
            raise self.scheduler_lost() from None

    def scheduler_lost(self) -> UsageError:
        return UsageError(f"lost the Dask scheduler at {self._address}")
