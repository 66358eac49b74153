"""Inside a worker: make the adapters, and answer a runner's batches."""

import importlib
import mmap
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from opconform.adapters.contract import Adapter, NotInstalled, Unavailable
from opconform.adapters.user.gpu import lingering
from opconform.workers import gpus
from opconform.workers.building import builds_reported
from opconform.workers.execution import account, execute, rehearse
from opconform.workers.headroom import Timeout
from opconform.workers.wire import LARGE, POSTPONED, PROGRESS, Channel, Reply, Task

# Seconds for which replies are held back, to be sent together. Those lost in a crash are made again.
_HOLD = 0.05


def serve_calls(connection: socket.socket, progress_descriptor: int) -> None:
    channel, progress = Channel(connection, takes_inputs=True), mmap.mmap(progress_descriptor, 0)
    channel.send(os.getpid() if _owns_process() else threading.get_native_id())
    with builds_reported(progress):
        try:
            adapters = _make_adapters(*channel.receive())
            started = gpus.started({name: adapter.declaration for name, adapter in adapters.items()})
        except (NotInstalled, Unavailable) as error:
            channel.send(error)
            return
        except BaseException as error:
            channel.send(Unavailable(f"failed to load: {account(error)}\n{_trace(error)}"))
            return
        channel.send(started)
        while True:
            try:
                name, *batch = channel.receive()
            except EOFError:
                return
            with lingering():
                _run_batch(channel, progress, adapters[name], *batch)


def _make_adapters(factory: str, device: str, arguments: Sequence[Any]) -> Mapping[str, Adapter]:
    """A factory gives one adapter, which gets the name "", or several by name."""
    module, _, attribute = factory.partition(":")
    device, _, index = device.partition(":")
    if index:
        (gpus.hide_other_gpus if _owns_process() else gpus.select_gpu)(int(index))
    try:
        made = getattr(importlib.import_module(module), attribute)(device, *arguments)
    except Unavailable as error:
        raise gpus.NoGpu(str(error)) if device == "cuda" else error from None
    return made if isinstance(made, Mapping) else {"": made}


def _owns_process() -> bool:
    """Whether this worker is a process, and not a thread of the caller."""
    return threading.current_thread() is threading.main_thread()


def _trace(error: BaseException) -> str:
    """How an import came to fail, without the frames of opconform and of the import system."""
    ours = {
        module.__dict__.get("__file__")
        for name, module in list(sys.modules.items())
        if name.startswith("opconform.")
    }
    whole = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = whole
    while part:
        part.stack[:] = [
            one for one in part.stack if one.filename not in ours and "importlib" not in one.filename
        ]
        part = part.__cause__ or part.__context__
    # A heading would make it look like a crash of ours.
    return "".join(line for line in whole.format() if not line.startswith("Traceback (")).rstrip()


def _run_batch(
    channel: Channel,
    progress: mmap.mmap,
    adapter: Adapter,
    task: Task,
    items: list[Any],
    timeout: float,
    seconds: float,
) -> None:
    def start_clock(position: int) -> None:
        # Not `pack_into`, which first writes zeros: the runner would read them as a call that began long ago.
        progress[: PROGRESS.size] = PROGRESS.pack(position, time.monotonic())

    held: list[Reply] = []
    on_gpu = not adapter.declaration.device.startswith("cpu")
    began = sent = time.monotonic()
    limit = Timeout(timeout, lambda: start_clock(position))
    lookahead, rehearsed = adapter.lookahead * (task is execute), 0
    for position, item in enumerate(items):
        # What has been rehearsed is not postponed, which would waste that work.
        late = position and position >= rehearsed and time.monotonic() - began > seconds
        if lookahead and position == rehearsed and not late:
            rehearsed = min(position + lookahead, len(items))
            for ahead in range(position, rehearsed):
                start_clock(ahead)  # so that a crash or a hang is blamed on that call
                rehearse(adapter, items[ahead])
        start_clock(position)
        reply = POSTPONED if late else task(adapter, item, limit)
        held.append(reply)
        if on_gpu and not reply.spent:
            gpus.release_memory()
        large = [output for output in reply.outputs.values() if output.nbytes >= LARGE]
        if large or reply.spent or position == len(items) - 1 or time.monotonic() - sent > _HOLD:
            channel.send(held)
            held, sent = [], time.monotonic()
        if reply.spent:
            return
