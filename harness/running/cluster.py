"""Runners on the workers of a Dask cluster. They run the same tasks as local runners do.

Everything that waits on Dask runs in an event loop of its own, beside a watch on the scheduler and the
workers. This thread waits only for the first of them to end, so no loss can leave it waiting for ever.
"""

import asyncio
import concurrent.futures
import functools
import itertools
import logging
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import cloudpickle

from opconform.adapters.contract import Declaration
from opconform.errors import UsageError
from opconform.running.backends import Backend
from opconform.running.cluster_roster import POLL, Roster
from opconform.running.cluster_runner import Job, RemoteRunner, on_gpu
from opconform.running.cluster_site import Lost, patience, perform
from opconform.running.runner import Runner
from opconform.running.session import Settings
from opconform.workers.sources import source_files
from opconform.workers.targets import Target

_Outcome = TypeVar("_Outcome")

_ATTEMPTS = 4  # as many as Dask gives a task whose workers die
_LEAVING = 2  # seconds for a goodbye, which a scheduler that is gone or silent does not answer


class Cluster:
    def __init__(self, settings: Settings, targets: Sequence[Target]) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError(
                "--scheduler needs Dask: pip install '.[dask]' in a clone of opconform"
            ) from None
        address, paths = settings.scheduler, {file for target in targets for file in source_files(target)}
        self._job = Job(settings, {str(path): path.read_bytes() for path in paths})
        # Dask, Tornado and asyncio log a traceback for each broken connection. We say what happened.
        logging.disable()
        warnings.filterwarnings("ignore", "Sending large graph")  # a user's stored tensors
        self._roster = Roster(address)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._client = self._start(_connect(distributed, address)).result()
        # The scheduler forgets this key when we are gone, however we end. Workers watch for that.
        self._token = f"opconform-run-{uuid.uuid4().hex}"
        self._watch = self._start(self._roster.watch(self._client, self._token))
        try:
            self._result(self._roster.assemble(settings.device))
        except BaseException:
            self.close()
            raise

    def declarations(self, target: Target) -> Mapping[str, Declaration]:
        """As `Worker.start`, but where the work will be done."""
        request = functools.partial(RemoteRunner.declare, target=target)
        reply = self._result(self._sender(self._job, self._roster.gpu_only)(request))
        return dict(_opened(reply))

    def distribute(
        self,
        task: Callable[[Runner, Sequence[Backend], Any], _Outcome],
        items: Iterable[Any],
        backends: Sequence[Backend],
    ) -> Iterator[_Outcome]:
        """As they finish. Each thread has two items under way, and lost ones are sent again."""
        gpu = self._job.settings.device.startswith("cuda") or any(on_gpu(one.declaration) for one in backends)
        self._roster.gpu_only = gpu
        # A backend that was declared on the CPU stays there, even on a worker that has a GPU.
        settings = self._job.settings if gpu else replace(self._job.settings, device="cpu")
        send = self._sender(replace(self._job, settings=settings, backends=backends), gpu)
        running: set[concurrent.futures.Future[bytes]] = set()
        waiting = iter(items)
        try:
            while True:
                room = 2 * max(sum(self._roster.threads().values()), 1) - len(running)
                for item in itertools.islice(waiting, max(room, 0)):
                    running.add(self._start(send(functools.partial(RemoteRunner.run, task=task, item=item))))
                if not running:
                    return
                # Errors last, so that what was finished before one is kept.
                for done in sorted(self._finished(running), key=lambda one: bool(one.exception())):
                    running.discard(done)
                    yield _opened(done.result())
        except UsageError as error:
            raise UsageError(
                f"{error}\nThe results so far are kept. `opconform run` goes on from them with --resume."
            ) from None
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        async def leave() -> None:
            await self._client.close()

        self._watch.cancel()
        concurrent.futures.wait([self._start(leave())], _LEAVING)

    def _start(self, work: Coroutine[Any, Any, _Outcome]) -> concurrent.futures.Future[_Outcome]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _finished(self, futures: set[concurrent.futures.Future[Any]]) -> set[concurrent.futures.Future[Any]]:
        """Those that have ended by the next look at the workers. The watch ends only with an error."""
        return concurrent.futures.wait({self._watch, *futures}, POLL, concurrent.futures.FIRST_COMPLETED).done

    def _result(self, work: Coroutine[Any, Any, _Outcome]) -> _Outcome:
        future = self._start(work)
        while not (done := self._finished({future})):
            pass
        return done.pop().result()

    def _sender(self, job: Job, gpu: bool) -> Callable[[object], Coroutine[Any, Any, bytes]]:
        pickled = cloudpickle.dumps(job)

        @functools.lru_cache(maxsize=1)
        def job_on(workers: frozenset[str]) -> Any:
            # A task, not scattered data, so that it outlives the worker that held it.
            return self._client.submit(bytes, pickled, pure=False, workers=list(workers))

        def submit(request: bytes, workers: frozenset[str]) -> Any:
            arguments = self._token, gpu, job_on(workers), request
            return self._client.submit(perform, *arguments, pure=False, workers=list(workers))

        return lambda request: self._see_through(functools.partial(submit, cloudpickle.dumps(request)))

    async def _see_through(self, submit: Callable[[frozenset[str]], Any]) -> bytes:
        """Dask moves a task among the workers that it was given. When all of them are gone, we do."""
        from distributed import KilledWorker

        async def attempt(workers: frozenset[str]) -> bytes:
            return bytes(await submit(workers))

        for _ in range(_ATTEMPTS):
            workers = await self._roster.available()
            reply = asyncio.create_task(attempt(workers))
            try:
                while not reply.done() and not workers.isdisjoint(self._roster.threads()):
                    await asyncio.wait([reply], timeout=POLL)
                if reply.done():
                    return reply.result()
            except Lost as lost:
                await self._roster.examine(lost.args[0])
            except KilledWorker:
                break
            except (concurrent.futures.CancelledError, asyncio.CancelledError, OSError):
                raise self._roster.scheduler_lost() from None
            except Exception as error:  # Dask's, since the errors of a task come back inside its reply
                self._roster.check_connection()
                raise UsageError(f"Dask could not run a batch: {type(error).__name__}: {error}") from None
            finally:
                reply.cancel()
        raise UsageError("Dask workers keep dying on one batch, most likely for lack of memory")


async def _connect(distributed: Any, address: str) -> Any:
    try:
        # Dask's own timeout does not cover its handshake, which a frozen scheduler never answers.
        async with asyncio.timeout(patience() + 1):
            return await distributed.Client(address, asynchronous=True, set_as_default=False)
    except Exception as error:  # also whatever comes of an address at which something else listens
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {str(error) or 'no answer'}") from None


def _opened(reply: bytes) -> Any:
    error, outcome = pickle.loads(reply)
    if error:
        raise error
    return outcome
