"""A process that imports a library once and forks workers from it, so that a restart costs milliseconds.

It ends, and takes its workers with it, when its standard input closes: that is, however the run ends.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import wait
from typing import NoReturn

from opconform.adapters.user.devices import has_started_driver
from opconform.workers.serving import serve_calls


def serve_forks(control_descriptor: int, modules: Sequence[str]) -> NoReturn:
    control = socket.socket(fileno=control_descriptor)
    gc.disable()  # an import makes many objects and little garbage
    for module in modules:
        # The worker meets the same error when it imports the module, and reports it.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    if modules and has_started_driver():  # as Paddle's import does, so each worker must import for itself
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1 : -len(modules)]])
    gc.freeze()
    gc.set_threshold(20_000)  # or a batch of calls is searched for cycles many times as it arrives
    gc.enable()
    workers: set[int] = set()
    while 0 not in wait([0, control_descriptor]):
        message, descriptors, _, _ = socket.recv_fds(control, 64, 3)
        if message == b"fork":
            if not (pid := os.fork()):
                control.close()
                _become_worker(*descriptors)
            workers.add(pid)
        elif (pid := int(message)) in workers:
            workers.remove(pid)
            with contextlib.suppress(OSError):
                os.write(descriptors[0], str(_end(pid)).encode())
        for descriptor in descriptors:
            os.close(descriptor)
    for pid in workers:
        _end(pid)
    os._exit(0)


def _end(pid: int) -> int:
    """Kill a worker and what it started. A worker that had died already keeps its own exit code."""
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _become_worker(connection: int, output: int, progress: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.set_inheritable(connection, False)
        # When memory runs out, Linux should kill the worker and not the run.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        serve_calls(socket.socket(fileno=connection), progress)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
