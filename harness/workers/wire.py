"""Messages between a runner and a worker, which may run another Python and another NumPy."""

import io
import pickle
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from opconform.adapters.contract import Variant
from opconform.adapters.pages import HUGE, Pages
from opconform.reference.model.dtypes import NUMPY, Array, dtype_name
from opconform.reference.model.records import record

# In shared memory: the place in its batch of the call under way, and when that call began.
PROGRESS = struct.Struct("qd")
BUILT = struct.Struct("d")  # follows it: when a compiler was last seen at work

LARGE = 1 << 16  # bytes, from which an array is sent without a copy
_CHUNK = 1 << 18  # bytes


@record
class Reply:
    """What came of one call. `kind` is "answer", "refusal", a kind of failure, or one of these:

    "unsupported": the backend does not declare the call.
    "not-run": it does, but the call could not be run.
    "postponed": the batch was cut short before this call.
    """

    kind: str
    message: str = ""
    outputs: Mapping[str, Array] = field(default_factory=dict)
    spent: bool = False  # the worker is not fit for another call
    cause: str = ""  # of a failure, where the worker knows it: an exception's type and line
    output: str = ""  # the one that a failure is about, if it is about one
    killed: bool = False  # a crash by SIGKILL, as when memory runs out
    bypassed: bool = False  # as in an `Answer`
    variant: Variant | None = None  # how the call was run, if there are several ways
    others: Sequence["Reply"] = ()  # what the other variants gave, where that differs
    source: tuple[str, int, str] | None = None  # of a kernel's fault: the file, the line and its text
    cases: Any = None  # what the task `probes` gives


POSTPONED = Reply("postponed")

# A function of a module, which a worker calls with its adapter, one item of a batch and a `Timeout`.
Task = Callable[[Any, Any, Any], Reply]


def _array(data: Any, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.ndarray(shape, NUMPY[dtype], data)


def _reduce_array(array: Array) -> tuple[Any, ...]:
    # NumPy's own pickles do not load in every other version of it.
    if array.nbytes < LARGE:
        return _array, (array.tobytes(), dtype_name(array), array.shape)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return _array, (pickle.PickleBuffer(data.data), dtype_name(array), array.shape)


class Channel:
    """Pickles over a socket. Nothing is read ahead, so `select` on the socket tells of every message.

    A message is the number of its parts, their sizes, the pickle, and then each large array.
    """

    def __init__(self, connection: socket.socket, takes_inputs: bool = False) -> None:
        self.socket, self._takes_inputs = connection, takes_inputs

    def send(self, message: object) -> None:
        arrays: list[pickle.PickleBuffer] = []
        pickler = pickle.Pickler(text := io.BytesIO(), protocol=5, buffer_callback=arrays.append)
        pickler.dispatch_table = {np.ndarray: _reduce_array}
        pickler.dump(message)
        sizes = [text.tell(), *[one.raw().nbytes for one in arrays]]
        self.socket.sendall(struct.pack(f"q{len(sizes)}q", len(sizes), *sizes) + text.getvalue())
        for one in arrays:
            self.socket.sendall(one.raw())

    def receive(self) -> Any:
        """Raises EOFError if the other side is gone."""
        [count] = struct.unpack("q", self._read(8))
        length, *sizes = struct.unpack(f"{count}q", self._read(8 * count))
        return pickle.loads(self._read(length), buffers=list(map(self._read_array, sizes)))

    def _read_array(self, size: int) -> Any:
        if not (self._takes_inputs and size >= HUGE and (pages := Pages.of_size(size))):
            return self._read(size)
        for start in range(0, size, _CHUNK):
            pages.store(start, self._read(min(size - start, _CHUNK)))
        return pages

    def _read(self, size: int) -> memoryview:
        rest = whole = np.empty(size, np.uint8).data
        while rest:
            if not (count := self.socket.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return whole
