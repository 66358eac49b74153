"""Inside a worker: a graph on an adapter that takes one op at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from opconform.adapters.contract import Adapter
from opconform.reference import Call, Destination, Tensor, TensorType
from opconform.reference.graphs import GraphCall, StepCall
from opconform.reference.graphs.calls import leaves_of
from opconform.reference.model.dtypes import Array, dtype_name
from opconform.workers.wire import Reply


def step_lacked(adapter: Adapter, call: GraphCall) -> str | None:
    """Why the adapter does not support one of the steps, if it does not."""
    reasons = ((step.name, adapter.lacks(_as_wanted(adapter, step.call))) for step in call.steps)
    return next((f"step {name}: {reason}" for name, reason in reasons if reason), None)


def _as_wanted(adapter: Adapter, call: Call) -> Call:
    """With a destination, for a kernel that needs one."""
    scopes = [one for one in adapter.declaration.scopes if one.op == call.op and not one.excludes(call)]
    if not (scopes and scopes[0].needs_out and call.result):
        return call
    return replace(call, out=Destination(call.result.dtype, call.result.shape))


class _Stopped(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def step_by_step(adapter: Adapter, call: GraphCall, execute: Callable[[Call], Reply]) -> Reply:
    """Each step is a call like any other, in its own memory. For a gradient it is made again, in reverse."""
    values: dict[str, Array] = {}

    def answer(step: StepCall, upstream: Array | None) -> Mapping[str, Array]:
        inputs = {
            name: replace(tensor, values=values.get(step.sources[name], tensor.values))
            for name, tensor in step.call.inputs.items()
        }
        grad = None if upstream is None or not step.call.grad else replace(step.call.grad, values=upstream)
        reply = execute(_as_wanted(adapter, replace(step.call, inputs=inputs, grad=grad)))
        if reply.kind != "answer":
            raise _Stopped(
                replace(reply, message=f"step {step.name}: {reply.message}", outputs={}, output="", others=())
            )
        return reply.outputs

    try:
        for step in call.steps:
            first, outputs = step.call.declaration.outputs[0], answer(step, None)
            values[step.name] = (
                outputs[first]
                if step is call.steps[-1] and first in outputs
                else _checked(step, outputs, first, step.result)
            )
        result = values[call.steps[-1].name]
        terms: defaultdict[str, list[Array]] = defaultdict(list)
        terms[call.steps[-1].name] += [call.grad.values] if call.grad else []
        wanted = {*leaves_of(call), *[step.name for step in call.steps if step.call.grad]}
        for step in [step for step in reversed(call.steps) if step.call.grad]:
            outputs = answer(step, _total(terms[step.name]))
            for name, source in step.sources.items():
                if source in wanted and not step.call.declaration.signature.input(name).constant:
                    terms[source].append(_checked(step, outputs, f"grad.{name}", step.call.inputs[name]))
    except _Stopped as stopped:
        return stopped.reply
    return Reply(
        "answer", "", {"values": result, **{f"grad.{name}": _total(terms[name]) for name in leaves_of(call)}}
    )


def _checked(step: StepCall, outputs: Mapping[str, Array], name: str, like: Tensor | TensorType) -> Array:
    """The next step cannot take a value of another type."""
    if (got := outputs.get(name)) is None:
        raise _Stopped(Reply("shape", f"step {step.name}: the answer has no {name}"))
    if got.shape != like.shape:
        raise _Stopped(
            Reply("shape", f"step {step.name}: {name} has shape {list(got.shape)}, not {list(like.shape)}")
        )
    if dtype_name(got) != like.dtype:
        raise _Stopped(
            Reply("dtype", f"step {step.name}: {name} has dtype {dtype_name(got)}, not {like.dtype}")
        )
    return np.asarray(got, order="C")


@np.errstate(all="ignore")
def _total(terms: list[Array]) -> Array:
    """The gradients of a value that is used more than once are added here, as autograd would."""
    return np.asarray(sum(terms[1:], terms[0]))


def script_of_steps(adapter: Adapter, call: GraphCall) -> str:
    """The adapter's script of each step in turn, as `Adapter.script` gives one."""
    setups: dict[str, None] = {}
    parts = ["held, gradients = dict(arrays), {}  # by the name of an input or a step"]

    def add(step: StepCall, backward: bool) -> bool:
        one = _as_wanted(adapter, step.call if backward else replace(step.call, grad=None))
        if one.out or not (source := adapter.script(one)):
            return False
        setup, _, body = source.strip().rpartition("\n\n\n")
        setups[setup] = None
        given = [f"{name!r}: held[{step.sources[name]!r}]" for name in one.inputs if name not in one.scalars]
        given += [f"'grad': gradients[{step.name!r}]"] * backward
        lines = [f"# {'The gradient of ' * backward}{step.name}", f"arrays = {{{', '.join(given)}}}", body]
        if not backward:
            lines.append(
                f"held[{step.name!r}] = np.array(outputs[{one.declaration.outputs[0]!r}], order='C')"
            )
        for name, source in step.sources.items() if backward else ():
            if source in wanted and not one.declaration.signature.input(name).constant:
                total = f"gradients[{source!r}] + " * (source in seen)
                lines.append(f"gradients[{source!r}] = np.array({total}outputs['grad.{name}'], order='C')")
                seen.add(source)
        parts.append("\n".join(lines))
        return True

    wanted, seen = {*leaves_of(call), *[step.name for step in call.steps if step.call.grad]}, set[str]()
    last = call.steps[-1].name
    parts += [f"gradients[{last!r}] = held['grad']"] * bool(call.grad)
    passes = [(step, False) for step in call.steps] + [
        (step, True) for step in call.steps[::-1] if step.call.grad
    ]
    if not all(add(*one) for one in passes):
        return ""
    outputs = [
        f"'values': held[{last!r}]",
        *[f"'grad.{name}': gradients[{name!r}]" for name in leaves_of(call)],
    ]
    return (
        "\n\n".join(setups) + "\n\n\n" + "\n\n".join([*parts, f"outputs = {{{', '.join(outputs)}}}"]) + "\n"
    )
