"""Inside a worker: make the adapters, run each call, and check the memory that it was given."""

import importlib
import mmap
import os
import socket
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.adapters.contract import Adapter, Answer, NotInstalled, Refusal, Unavailable, Unsupported
from opconform.adapters.memory import Placed, decoy_values, place, unwritten_bits
from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.dtypes import NUMPY, dtype_name
from opconform.reference.layouts import BLOCKS, from_blocks
from opconform.running.wire import LARGE, NOT_RUN, PROGRESS, Channel, Reply

# Seconds for which replies are held back, to be sent together. Those lost in a crash are made again.
_HOLD = 0.05


def serve_calls(connection: socket.socket, progress_descriptor: int) -> None:
    channel, progress = Channel(connection), mmap.mmap(progress_descriptor, PROGRESS.size)
    channel.send(os.getpid())
    try:
        adapters = _make_adapters(*channel.receive())
    except (NotInstalled, Unavailable) as error:
        channel.send(error)
        return
    except BaseException as error:
        channel.send(Unavailable(f"failed to load: {_account(error)}"))
        return
    channel.send({name: adapter.declaration for name, adapter in adapters.items()})
    while True:
        try:
            task, name, calls, seconds = channel.receive()
        except EOFError:
            return
        _run_batch(
            {"run": execute, "script": _script, "probes": _probes}[task],
            adapters[name],
            calls,
            seconds,
            channel,
            progress,
        )


def _make_adapters(factory: str, arguments: Sequence[Any]) -> Mapping[str, Adapter]:
    """A factory gives one adapter, which gets the name "", or several by name."""
    module, _, attribute = factory.partition(":")
    made = getattr(importlib.import_module(module), attribute)(*arguments)
    return made if isinstance(made, Mapping) else {"": made}


def _run_batch(
    task: Any, adapter: Adapter, calls: list[Call], seconds: float, channel: Channel, progress: mmap.mmap
) -> None:
    held: list[Reply] = []
    began = sent = time.monotonic()
    for position, call in enumerate(calls):
        # Not `pack_into`, which first writes zeros: the lane would read them as a call that began long ago.
        progress[:] = PROGRESS.pack(position, now := time.monotonic())
        reply = NOT_RUN if position and now - began > seconds else task(adapter, call)
        held.append(reply)
        large = [output for output in reply.outputs.values() if output.nbytes >= LARGE]
        if large or reply.spent or position == len(calls) - 1 or time.monotonic() - sent > _HOLD:
            channel.send(held)
            held, sent = [], time.monotonic()
        if reply.spent:
            return


def _script(adapter: Adapter, call: Call) -> Reply:
    return Reply("answer", adapter.script(call) or "")


def _probes(adapter: Any, request: tuple[Scope, str, int]) -> Reply:
    from opconform.probes import scope_probes

    return Reply("answer", cases=scope_probes(*request, adapter.predicate(request[0])))


def execute(adapter: Adapter, call: Call) -> Reply:
    """Run one call. Only a crash or a hang gets past this."""
    try:
        if reason := adapter.lacks(call):
            return Reply("unsupported", reason)
        memory = place(call)
        if call.repeat:
            _call_on_other_values(adapter, call, memory)
        checksums = {name: placed.checksum() for name, placed in memory.items() if name != "out"}
        answer = adapter.run(call, memory)
        outputs = {}
        for name, output in answer.outputs.items():
            if (dtype := dtype_name(output)) not in NUMPY:
                return Reply("dtype", f"{name} has dtype {dtype}")
            # A copy, since the library may use that memory again before the reply is sent.
            outputs[name] = (
                np.array(output)
                if output.nbytes < LARGE or "out" in memory or name in memory
                else np.asarray(output)
            )
        return replace(_damage(call, answer, memory, checksums) or Reply("answer"), outputs=outputs)
    except Unsupported as reason:
        return Reply("unsupported", str(reason))
    except Refusal as refusal:
        return Reply("refusal", str(refusal), spent=not adapter.healthy())
    except MemoryError:
        return Reply("crash", "ran out of memory", spent=True)
    except Exception as error:
        return Reply("adapter-error", _account(error), spent=not adapter.healthy())


def _account(error: BaseException) -> str:
    """An exception in one line, with the line of the module being imported, or else the line that raised."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.name == "<module>" and not frame.filename.startswith("<")]
    where = theirs[0] if theirs else frames[-1]
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    return f"{where.filename}:{where.lineno}: {type(error).__name__}: {error}"


def _call_on_other_values(adapter: Adapter, call: Call, memory: dict[str, Placed]) -> None:
    """Leave in any cache, keyed by shape or by address, an answer that is wrong for the real call."""
    decoys = decoy_values(call)
    for name, values in decoys.items():
        memory[name].write(values)
    adapter.run(call, dict(memory))
    for name in decoys:
        memory[name].write(call.inputs[name].values)
    if out := memory.get("out"):
        poison = unwritten_bits(out.dtype)
        out.stored.view(poison.dtype).fill(poison)


def _damage(call: Call, answer: Answer, memory: dict[str, Placed], checksums: dict[str, int]) -> Reply | None:
    for name, checksum in checksums.items():
        if memory[name].checksum() != checksum:
            tensor = call.grad if name == "grad" else call.inputs[name]
            assert tensor
            if memory[name].read().tobytes() != tensor.values.tobytes():
                return Reply("input-changed", f"the call changed its input {name}")
            return Reply("out-of-bounds", f"the call wrote to memory beside its input {name}", spent=True)
    for name, layout in answer.layouts.items():
        asked = call.out if name == "out" else call.inputs[name]
        if asked and asked.layout not in (layout, "any"):
            return Reply("layout", f"the library reports {name} as {layout}, not {asked.layout}")
    out = memory.get("out")
    damage = _destination_damage(out) if out and call.result and out.shape == call.result.shape else None
    if call.grad:
        # What the adapter placed for the backward pass. An unwritten element there is judged as a NaN.
        for name, placed in memory.items():
            if name != "out" and name not in checksums:
                damage = damage or _damage_around(placed, name)
    return damage


def _destination_damage(out: Placed) -> Reply | None:
    poison = unwritten_bits(out.dtype)
    # An integer may equal the poison by right; where it does not, the judge sees a wrong value.
    left = out.stored.dtype.kind not in "iu" and np.count_nonzero(out.read().view(poison.dtype) == poison)
    if left:
        return Reply(
            "unwritten", f"{left:,} of the destination's elements were never written, or were added to"
        )
    return _damage_around(out, "destination")


def _damage_around(out: Placed, name: str) -> Reply | None:
    """Check what lies around the elements of an output. This overwrites them."""
    if out.layout in BLOCKS and from_blocks(out.stored)[:, out.shape[1] :].astype(np.float64).any():
        return Reply("layout", f"the padding of the blocked {name} is not zero")
    poison = unwritten_bits(out.dtype)
    out.stored.view(poison.dtype).fill(poison)
    if np.count_nonzero(out.buffer.view(poison.dtype) != poison):
        return Reply("out-of-bounds", f"the call wrote to memory beside its {name}", spent=True)
    return None
