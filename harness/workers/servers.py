"""Starting and stopping fork servers. This imports little, so that libraries can begin to load early."""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from opconform.errors import UsageError
from opconform.workers.targets import Target

_PARTS = ("adapters", "cases", "kernels", "reference", "reports", "simulator")
_PACKAGES = ["opconform", *(f"opconform.{part}" for part in _PARTS)]


def _folder(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    return os.path.dirname(spec.origin)


class Server:
    """The handle of a fork server. Processes forked from its owner can use it too."""

    def __init__(self, python: str = "", modules: Sequence[str] = ()) -> None:
        self._python, self._modules = python or sys.executable, modules
        self.start()

    def start(self) -> None:
        self._owner = os.getpid()
        self._control, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._spawn(theirs)

    def _spawn(self, control: socket.socket) -> None:
        folders = {package: _folder(package) for package in _PACKAGES}
        bootstrap = os.path.join(os.path.dirname(__file__), "bootstrap.py")
        # Workers take turns on the cores, so their idle threads must not spin.
        environment = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4", **os.environ}
        try:
            self._process = subprocess.Popen(
                [self._python, bootstrap, json.dumps(folders), str(control.fileno()), *self._modules],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                pass_fds=[control.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(f"cannot start {self._python}: {error.strerror}") from None

    def fork(self, descriptors: Sequence[int]) -> None:
        """Ask for a worker on this connection, output pipe and progress file."""
        socket.send_fds(self._control, [b"fork"], descriptors)

    def end(self, pid: int) -> int | None:
        """Kill a worker, and give its exit code if the server is still there to tell."""
        reading, writing = os.pipe()
        with open(reading, "rb") as reply:
            with contextlib.suppress(OSError), open(writing, "wb"):
                socket.send_fds(self._control, [str(pid).encode()], [writing])
            code = reply.read()
        return int(code) if code else None

    def last_words(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), 2000, max(size - 2000, 0)).decode(errors="replace").strip()

    def close(self) -> None:
        self._control.close()
        self._log.close()
        if self._owner == os.getpid():
            self._reap()

    def _reap(self) -> None:
        try:
            self._process.communicate(b"\n", timeout=1)
        except subprocess.TimeoutExpired:  # it is still importing, so it has no workers
            self._process.kill()
            self._process.wait()


class Servers:
    """One fork server for each library, started on first use."""

    def __init__(self) -> None:
        self._servers: dict[object, Server] = {}

    def of(self, target: Target) -> Server:
        key = target.server if target.host == "interpreter" else target.host
        if key not in self._servers:
            if target.host == "interpreter":
                self._servers[key] = Server(*target.server)
            else:
                from opconform.workers.caller import CallerFork, CallerThreads

                self._servers[key] = CallerFork() if target.host == "caller" else CallerThreads()
        return self._servers[key]

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
