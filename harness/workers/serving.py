"""Inside a worker: make the adapters, and answer a runner's batches."""

import importlib
import mmap
import os
import socket
import textwrap
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from opconform.adapters.contract import (
    Adapter,
    NotInstalled,
    Unavailable,
    Variant,
)
from opconform.adapters.scope import Scope
from opconform.adapters.user.gpu import lingering
from opconform.reference import Call
from opconform.workers.execution import account, execute
from opconform.workers.wire import LARGE, POSTPONED, PROGRESS, Channel, Reply

# Seconds for which replies are held back, to be sent together. Those lost in a crash are made again.
_HOLD = 0.05


def serve_calls(connection: socket.socket, progress_descriptor: int) -> None:
    channel, progress = Channel(connection), mmap.mmap(progress_descriptor, PROGRESS.size)
    channel.send(os.getpid() if _owns_process() else threading.get_native_id())
    try:
        adapters = _make_adapters(*channel.receive())
    except (NotInstalled, Unavailable) as error:
        channel.send(error)
        return
    except BaseException as error:
        channel.send(Unavailable(f"failed to load: {account(error)}"))
        return
    channel.send({name: adapter.declaration for name, adapter in adapters.items()})
    while True:
        try:
            task, name, calls, seconds = channel.receive()
        except EOFError:
            return
        work = {"run": execute, "script": _script, "probes": _probes}[task]
        with lingering():
            _run_batch(work, adapters[name], calls, seconds, channel, progress)


def _make_adapters(factory: str, device: str, arguments: Sequence[Any]) -> Mapping[str, Adapter]:
    """A factory gives one adapter, which gets the name "", or several by name."""
    module, _, attribute = factory.partition(":")
    device, _, index = device.partition(":")
    if index:
        _use_gpu(int(index))
    made = getattr(importlib.import_module(module), attribute)(device, *arguments)
    return made if isinstance(made, Mapping) else {"": made}


def _owns_process() -> bool:
    """Whether this worker is a process, and not a thread of the caller."""
    return threading.current_thread() is threading.main_thread()


def _use_gpu(index: int) -> None:
    """Make it the GPU that "cuda" means."""
    if not _owns_process():
        torch = importlib.import_module("torch")
        if index >= torch.cuda.device_count():
            raise Unavailable(f"torch finds no CUDA device {index}")
        torch.cuda.set_device(index)
    elif (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(index)
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = "".join(visible.split(",")[index : index + 1])


def _run_batch(
    task: Any, adapter: Adapter, calls: list[Call], seconds: float, channel: Channel, progress: mmap.mmap
) -> None:
    held: list[Reply] = []
    began = sent = time.monotonic()
    for position, call in enumerate(calls):
        # Not `pack_into`, which first writes zeros: the runner would read them as a call that began long ago.
        progress[:] = PROGRESS.pack(position, now := time.monotonic())
        reply = POSTPONED if position and now - began > seconds else task(adapter, call)
        held.append(reply)
        large = [output for output in reply.outputs.values() if output.nbytes >= LARGE]
        if large or reply.spent or position == len(calls) - 1 or time.monotonic() - sent > _HOLD:
            channel.send(held)
            held, sent = [], time.monotonic()
        if reply.spent:
            return


def _script(adapter: Adapter, request: tuple[Call, Variant | None]) -> Reply:
    call, variant = request
    script = adapter.script(call) or ""
    if script and variant:
        setup, _, body = script.rpartition("\n\n\n")
        script = f"{setup}\n{variant.setup}\n\n\nwith {variant.context}:\n{textwrap.indent(body, '    ')}"
    return Reply("answer", script)


def _probes(adapter: Any, request: tuple[Scope, str, int]) -> Reply:
    from opconform.generation.probes import scope_probes

    return Reply("answer", cases=scope_probes(*request, adapter.predicate(request[0])))
