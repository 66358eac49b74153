"""Inside a worker: run one call, and check the memory that it was given."""

import functools
import linecache
import traceback
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from opconform.adapters.contract import Adapter, Answer, CannotRun, Fault, Refusal, Unsupported
from opconform.adapters.exceptions import is_out_of_gpu_memory, said
from opconform.adapters.memory import Placed, decoy_values, place, unwritten_bits
from opconform.reference import Call
from opconform.reference.graphs import GraphCall
from opconform.reference.model.dtypes import NUMPY, TYPES, dtype_name
from opconform.reference.model.layouts import BLOCKS, from_blocks
from opconform.reference.spreading import is_spread, sampled_rows, widened
from opconform.simulator import errors as simulator
from opconform.simulator import limited, simulate
from opconform.workers.headroom import Timeout, is_huge, one_at_a_time, too_slow, within_available_memory
from opconform.workers.stepping import step_by_step, step_lacked
from opconform.workers.wire import LARGE, Reply

# A launch can go on after one of these, so its values are judged too.
_SURVIVABLE: Mapping[type[simulator.KernelFault], str] = {
    simulator.OutOfBounds: "out-of-bounds",
    simulator.Race: "race",
    simulator.UndefinedValue: "undefined-value",
}
_USUAL_TIMEOUT = Timeout()
_SIMULATED_SHARE = 1 / 20  # of the timeout, for the simulated launches of one call in all its variants


def execute(adapter: Adapter, call: Call, timeout: Timeout = _USUAL_TIMEOUT) -> Reply:
    """Run one call, in each of the backend's variants. Only a crash or a hang gets past this."""
    try:
        if call.spread and call.result:
            return _execute_spread(adapter, call, timeout)
        if reason := step_lacked(adapter, call) if isinstance(call, GraphCall) else adapter.lacks(call):
            return Reply("unsupported", reason)
        if isinstance(call, GraphCall) and not adapter.takes_graphs:
            return step_by_step(adapter, call, lambda step: execute(adapter, step, timeout))
        with limited(timeout.seconds * _SIMULATED_SHARE):
            return _attempt(adapter, call) if isinstance(call, GraphCall) else _in_each_variant(adapter, call)
    except Exception as error:
        return _reply_to(error, adapter)


def rehearse(adapter: Adapter, call: Call) -> None:
    """Show the adapter a call ahead of time. Whatever is wrong with it is for `execute` to report."""
    once = replace(call, repeat=False) if call.repeat else call

    def attempt() -> None:
        with suppress(Exception):
            adapter.rehearse(once, place(once))

    with suppress(Exception):
        if isinstance(call, GraphCall):
            if adapter.takes_graphs and not step_lacked(adapter, call):
                attempt()
        elif not (call.spread or adapter.lacks(call)):
            adapter.each_way(once, attempt)


def _execute_spread(adapter: Adapter, call: Call, timeout: Timeout) -> Reply:
    with within_available_memory(call):
        if reason := adapter.lacks(widened(call)):
            return Reply("unsupported", reason)
    if too_slow(call, lambda rows: _in_each_variant(adapter, replace(call, spread=rows)), timeout):
        return Reply("unsupported", f"would take too long on {call.spread:,} rows")
    with one_at_a_time(timeout) if is_huge(call) else nullcontext():
        return _in_each_variant(adapter, call)


def _in_each_variant(adapter: Adapter, call: Call) -> Reply:
    outcomes = adapter.each_way(call, functools.partial(_attempt, adapter, call))
    if len(outcomes) == 1 and not outcomes[0][0]:
        return outcomes[0][1]
    outcomes = [(way, one) for way, one in outcomes if one.kind != "not-run"] or outcomes
    first, *others = {_essence(one): replace(one, variant=way) for way, one in reversed(outcomes)}.values()
    return replace(first, others=others, spent=any(one.spent for _, one in outcomes))


def _essence(reply: Reply) -> tuple[object, ...]:
    outputs = [(name, one.dtype, one.shape, one.tobytes()) for name, one in reply.outputs.items()]
    return reply.kind, reply.cause or reply.message, *outputs


def _attempt(adapter: Adapter, call: Call, strict: bool = True) -> Reply:
    try:
        memory = place(call)
    except MemoryError:
        return Reply("not-run", "there is not enough memory for its inputs")
    try:
        if not any(placed.windows for placed in memory.values()):
            return _answer(adapter, call, memory)
        with within_available_memory(call):
            return _answer(adapter, call, memory)
    except simulator.KernelFault as fault:
        cause = f"{fault.cause} at {Path(fault.file).name}:{fault.line}"
        kind = next((kind for base, kind in _SURVIVABLE.items() if isinstance(fault, base)), None)
        source = fault.file, fault.line, linecache.getline(fault.file, fault.line).strip()
        if not (kind and strict):
            refused = isinstance(fault, simulator.FailedAssertion)
            return Reply("refusal" if refused else "unexpected-error", str(fault), cause=cause, source=source)
        with simulate(allow=_SURVIVABLE):
            return Reply(
                kind, str(fault), _attempt(adapter, call, strict=False).outputs, cause=cause, source=source
            )
    except Exception as error:
        reply = _reply_to(error, adapter)
        if reply.kind == "refusal" and call.result and call.out and call.out.input:
            return Reply("unsupported", "refuses a destination that is an input", spent=reply.spent)
        return reply


def _reply_to(error: Exception, adapter: Adapter) -> Reply:
    if isinstance(error, CannotRun | simulator.Unsupported):
        return Reply("not-run", str(error))
    if is_out_of_gpu_memory(error):
        return Reply("not-run", "the GPU has too little memory for it")
    if isinstance(error, Unsupported):
        return Reply("unsupported", str(error))
    if isinstance(error, MemoryError):
        return Reply("crash", "ran out of memory", spent=True)
    if isinstance(error, Fault):
        kind = "refusal" if isinstance(error, Refusal) else "unexpected-error"
        return Reply(kind, str(error), spent=not adapter.healthy(), cause=error.cause)
    return Reply("adapter-error", account(error), spent=not adapter.healthy())


def _answer(adapter: Adapter, call: Call, memory: dict[str, Placed]) -> Reply:
    if call.repeat:
        _call_on_other_values(adapter, call, memory)
    checksums = {name: placed.checksum() for name, placed in memory.items() if name != "out"}
    spread = call.spread if call.result else 0
    answer = adapter.run(
        widened(call, {n: one.stored for n, one in memory.items()}) if spread else call, memory
    )
    outputs = {}
    for name, output in answer.outputs.items():
        if (dtype := dtype_name(output)) not in NUMPY:
            return Reply("dtype", f"{name} has dtype {dtype}", output=name)
        if spread and is_spread(call, name):
            if output.shape[:1] != (spread,):
                message = f"{name} has shape {list(output.shape)}, and not {spread:,} rows"
                return Reply("shape", message, output=name)
            output = output[sampled_rows(call)]
        # A copy, since the library may use that memory again before the reply is sent.
        shared = output.nbytes < LARGE or "out" in memory or name in memory or answer.overwritten
        outputs[name] = np.array(output) if shared else np.asarray(output)
    # So that only what lies around them counts as damage.
    _restore(call, memory, answer.overwritten)
    if call.out and call.out.input:
        _restore(call, memory, [call.out.input])
    damage = _damage(call, answer, memory, checksums)
    return (
        replace(damage, outputs=outputs) if damage else Reply("answer", "", outputs, bypassed=answer.bypassed)
    )


def _restore(call: Call, memory: Mapping[str, Placed], names: Collection[str]) -> None:
    for name in names:
        if memory[name].stored.size:
            memory[name].write(call.tensors[name].values)


def account(error: BaseException) -> str:
    """An exception in one line, with the line of the module being imported, or else the line that raised."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.name == "<module>" and not frame.filename.startswith("<")]
    where = theirs[0] if theirs else frames[-1]
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    return f"{where.filename}:{where.lineno}: {said(error)}"


def _call_on_other_values(adapter: Adapter, call: Call, memory: dict[str, Placed]) -> None:
    """Leave in any cache, keyed by shape or by address, an answer that is wrong for the real call."""
    for name, values in decoy_values(call).items():
        memory[name].write(values)
    adapter.run(call, dict(memory))
    _restore(call, memory, call.tensors)
    if call.out and not call.out.input:
        out = memory["out"]
        poison = unwritten_bits(out.dtype)
        out.stored.view(poison.dtype).fill(poison)


def _damage(call: Call, answer: Answer, memory: dict[str, Placed], checksums: dict[str, int]) -> Reply | None:
    for name, checksum in checksums.items():
        if memory[name].checksum() != checksum:
            if memory[name].read()[memory[name].rows].tobytes() != call.tensors[name].values.tobytes():
                return Reply("input-changed", f"the call changed its input {name}")
            return Reply("out-of-bounds", f"the call wrote to memory beside its input {name}", spent=True)
    for name, layout in answer.layouts.items():
        asked = call.out if name == "out" else call.inputs[name]
        if asked and asked.layout not in (layout, "any"):
            return Reply("layout", f"the library reports {name} as {layout}, not {asked.layout}")
    out = None if call.out and call.out.input else memory.get("out")
    fitting = out and call.result and out.shape == call.result.shape
    damage = _destination_damage(out, call.declaration.outputs[0]) if out and fitting else None
    if call.grad:
        # What the adapter placed for the backward pass. An unwritten element there is judged as a NaN.
        for name, placed in memory.items():
            if name != "out" and name not in checksums:
                damage = damage or _damage_around(placed, name, name)
    return damage


def _destination_damage(out: Placed, output: str) -> Reply | None:
    poison = unwritten_bits(out.dtype)
    # An integer or a float8 may equal the poison by right; where it does not, the judge sees a wrong value.
    left = not TYPES[out.dtype].poison_is_a_value and np.count_nonzero(
        out.read().view(poison.dtype) == poison
    )
    if left:
        return Reply(
            "unwritten", f"{left:,} of the destination's elements were never written, or were added to"
        )
    return _damage_around(out, "destination", output)


def _damage_around(out: Placed, name: str, output: str) -> Reply | None:
    """Check what lies around the elements of an output. This overwrites them."""
    if out.layout in BLOCKS and from_blocks(out.stored)[:, out.shape[1] :].astype(bool).any():
        return Reply("layout", f"the padding of the blocked {name} is not zero", output=output)
    poison = unwritten_bits(out.dtype)
    out.stored.view(poison.dtype).fill(poison)
    if any(np.count_nonzero(part.view(poison.dtype) != poison) for part in out.watched()):
        return Reply("out-of-bounds", f"the call wrote to memory beside its {name}", spent=True)
    return None
