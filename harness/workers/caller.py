"""Workers that have the caller's own objects, as they are now: forks of its process, or threads in it."""

import contextlib
import contextvars
import ctypes
import faulthandler
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from opconform.workers.fork_server import serve_forks
from opconform.workers.servers import Server
from opconform.workers.serving import serve_calls


class CallerFork(Server):
    """A fork server that is a copy of this process, so that each worker starts from the same state."""

    def _spawn(self, control: socket.socket) -> None:
        reading, self._alive = os.pipe()
        with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of any fork beside a thread
            self._pid = os.fork()
        if not self._pid:
            self._become_server(reading, control)
        os.close(reading)

    def _become_server(self, alive: int, control: socket.socket) -> NoReturn:
        try:
            os.setsid()
            os.close(self._alive)
            os.dup2(alive, 0)
            for descriptor in (1, 2):
                os.dup2(self._log.fileno(), descriptor)
            # What pytest and notebooks have set up is for the caller.
            sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
            faulthandler.disable()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)
            warnings.simplefilter("ignore")
            # OpenMP keeps a pool for each thread, and would wait for ever on the one that the fork has lost.
            arguments = (serve_forks, control.fileno(), ())
            server = threading.Thread(target=contextvars.copy_context().run, args=arguments)
            server.start()
            server.join()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        with contextlib.suppress(BrokenPipeError), open(self._alive, "wb") as alive:
            alive.write(b"\n")  # other forks may hold the pipe open
        with contextlib.suppress(ChildProcessError):  # the caller may ignore SIGCHLD
            os.waitpid(self._pid, 0)


class CallerThreads(Server):
    """For what does not survive a fork, such as a CUDA context. A crash takes the caller with it."""

    def start(self) -> None:
        self._threads: dict[int | None, threading.Thread] = {}

    def fork(self, descriptors: Sequence[int]) -> None:
        connection, _, progress = descriptors
        arguments = (_serve, socket.socket(fileno=os.dup(connection)), os.dup(progress))
        thread = threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True)
        thread.start()
        self._threads[thread.native_id] = thread

    def end(self, pid: int) -> int:
        """Python code that hangs is interrupted. Native code is left to run."""
        if (thread := self._threads.pop(pid)).is_alive() and thread.ident:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(_Ended))
        return 0

    def last_words(self) -> str:
        return ""

    def close(self) -> None:
        pass


class _Ended(BaseException):
    pass


def _serve(connection: socket.socket, progress: int) -> None:
    with contextlib.suppress(_Ended, ConnectionError), connection, open(progress, "rb"):
        serve_calls(connection, progress)
