"""The one way in which a user's kernel is called: as source, which a worker runs and a script prints."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

from opconform.adapters.expressions import differentiated, literal, variable
from opconform.adapters.user import answers
from opconform.adapters.user.binding import Binding, Passed, mapped
from opconform.adapters.user.implements import Implementation
from opconform.adapters.user.named import to_backward
from opconform.reference import Call
from opconform.reference.model.call import gather_lists
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.signature import T

# The variables of the source, and of the script around it. An input of such a name gets another.
_TAKEN = frozenset(
    """answers arrays backward before declared expected formula got gpu holding kept kernel lent np objects
    originals outputs real returned to_library to_numpy torch""".split()  # noqa: SIM905
)


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def variable_of(tensor: str) -> str:
    name = variable(tensor) + "_" * tensor.endswith("_")
    return name + "_" * (name in _TAKEN)


def owed_gradients(binding: Binding, call: Call) -> list[str]:
    """The inputs whose gradients the call asks for, and the function gives."""
    asked = [name for name in differentiated(call) if name not in binding.frozen(call)]
    return [name for name in asked if binding.scope.owes(f"grad.{name}")]


def run(chosen: Implementation, call: Call, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The kernel's outputs by name, as it gave them."""
    binding = chosen.binding
    namespace = {variable_of(name): tensor for name, tensor in tensors.items()}
    namespace |= {"__name__": __name__, "answers": answers, "outputs": {}}
    namespace |= {"kernel": chosen.function, "backward": chosen.backward}
    namespace |= {"holding": binding.holding, "objects": binding.objects}
    exec(_compiled(source(chosen, call)), namespace)
    try:
        return dict(namespace["outputs"])
    finally:
        namespace.clear()


@functools.lru_cache(1024)
def _compiled(text: str) -> CodeType:
    return compile(text, "<the call of the kernel>", "exec")


def source(chosen: Implementation, call: Call) -> str:
    """It starts from a variable for each tensor, and leaves a dict `outputs` if the call is valid.

    Each float input of torch's requires a gradient beforehand, if the call has an upstream.
    """
    binding, given = chosen.binding, values(chosen, call)
    lines = [f"{given[name]} = {given[name]}.contiguous()" for name in binding.held]
    leaves = {}
    for name in differentiated(call) if chosen.arrays == "torch" else ():
        leaves[name], prepared = _leaf(chosen, call, name)
        lines = [*prepared, *lines]
    if optional := _optional(binding):
        copy = "detach().clone()" if chosen.arrays == "torch" else "copy()"
        copies = {output: _Source(f"{given[name]}.{copy}") for output, name in optional.items()}
        lines += [f"originals = {copies}"]
    body = [f"returned = {'lent' if binding.holding else 'kernel'}({_arguments(binding.passed, given)})"]
    if call.result:
        body += _outputs(binding, call, given)
    if call.result and (owed := owed_gradients(binding, call)):
        body += [_gradients(chosen, call, given, owed, leaves)]
    if binding.holding:
        lines += [f"with holding(kernel, { {name: given[name] for name in call.inputs} }) as lent:"]
        body = [f"    {line}" for line in body]
    return "\n".join(lines + body)


def values(chosen: Implementation, call: Call) -> dict[str, Any]:
    """The source for each input and argument, and for "out" and "grad"."""
    names = [*call.tensors, *["out"] * bool(call.out)]
    given: dict[str, Any] = gather_lists({name: _Source(variable_of(name)) for name in names})
    given |= {name: _Source(literal(number)) for name, number in call.scalars.items()}
    for arg in call.declaration.args:
        value = call.args[arg.name]
        if value in chosen.binding.objects.get(arg.name, ()):
            given[arg.name] = _Source(f"objects[{arg.name!r}][{literal(value)}]")
        elif arg.kind == "dtype" and value:
            given[arg.name] = _Source(f"answers.dtype({value!r}, {chosen.arrays!r})")
        else:
            given[arg.name] = _Source(literal(value))
    return given


def _arguments(passed: Sequence[Passed], given: Mapping[str, Any]) -> str:
    return ", ".join(
        [f"{keyword}=" * bool(keyword) + repr(mapped(names, given.get)) for keyword, names in passed]
    )


def _leaf(chosen: Implementation, call: Call, name: str) -> tuple[_Source, list[str]]:
    """What to differentiate by, and the lines that make it so."""
    tensor, scope = variable_of(name), chosen.scope
    if call.inputs[name].layout == "coo":
        return _Source(f"{tensor}_values"), []
    if name not in owed_gradients(chosen.binding, call) or (chosen.backward and scope.may_write(name)):
        return _Source(tensor), [f"{tensor} = {tensor}.detach()"]
    if scope.may_write(name) or name in chosen.binding.held:  # nothing may write to a leaf
        leaf = f"{tensor}_leaf"
        copy = f"{tensor}.detach().copy_({leaf})" if scope.may_write(name) else leaf
        return _Source(leaf), [
            f"{leaf} = {tensor}.detach().contiguous().clone().requires_grad_()",
            f"{tensor} = {copy}",
        ]
    return _Source(tensor), []


def _optional(binding: Binding) -> dict[str, str]:
    """The outputs that count only if the kernel changes the input that holds them."""
    return {output: name for output, name in binding.stored.items() if not binding.scope.owes(output)}


def _outputs(binding: Binding, call: Call, given: Mapping[str, Any]) -> list[str]:
    names = tuple(
        [one for one in call.declaration.outputs if one not in binding.stored or not binding.formula]
    )
    lines = []
    written = [given[name] for name in binding.scope.overwrites if name in call.inputs]
    if names and (written := [one for one in written if one not in map(given.get, binding.stored.values())]):
        lines += [f"returned = {tuple(written)} if returned is None else returned"]
    if binding.formula:
        parts = f"answers.tensors_in(returned{f', {list(binding.keys)}' * bool(binding.keys)})"
    elif call.declaration.signature.sparse and len(names) > 1:
        parts = "answers.sparse_parts(returned)"
    else:
        parts = "returned if isinstance(returned, tuple) else [returned]"
    lines += [f"outputs = dict(zip({names}, {parts}))"]
    stored = {**binding.stored, **({call.declaration.outputs[0]: "out"} if call.out else {})}
    either = [output for output in binding.stored if output in names]
    lines += [f"outputs.setdefault({output!r}, {given[stored.pop(output)]})" for output in either]
    lines += [f"outputs[{output!r}] = {given[tensor]}" for output, tensor in stored.items()]
    return lines + ["outputs = answers.without_unchanged(outputs, originals)"] * bool(_optional(binding))


def _gradients(
    chosen: Implementation, call: Call, given: Mapping[str, Any], owed: list[str], leaves: Mapping[str, Any]
) -> str:
    op = call.declaration
    first = next(one.name for one in op.signature.outputs if one.dtype in (T, *FLOATS))
    upstreams = {first: given["grad"]} | {name: given[f"upstream.{name}"] for name in call.later_grads}
    upstreams = {name: one for name, one in upstreams.items() if name not in _optional(chosen.binding)}
    if not chosen.backward:
        zeros = ", zeros=True" * bool(chosen.binding.formula)
        zeros += ", some=True" * (len(owed) < len(chosen.scope.gradients or ()) and bool(zeros))
        return f"outputs |= answers.autograd(outputs, {upstreams}, { {n: leaves[n] for n in owed} }{zeros})"
    several: Callable[[list[Any]], Any] = lambda parts: tuple(parts) if len(parts) > 1 else parts[0]  # noqa: E731
    given = {**given, "grad": several([*upstreams.values()])}
    given["result"] = several([_Source(f"outputs.get({name!r})") for name in upstreams])
    order = [names for _, names in chosen.binding.passed] if chosen.binding.formula else []
    inputs = sorted([one.name for one in op.inputs], key=[*order, *[one.name for one in op.inputs]].index)
    floats = differentiated(call)
    if chosen.binding.formula:
        owed, floats = (sorted(names, key=inputs.index) for names in (owed, floats))
    places = floats if len(floats) == len(call.inputs) else []
    found = f"backward({_arguments(to_backward(chosen.backward, op, inputs), given)})"
    return f"outputs |= answers.gradients_in({found}, {owed}, {places})"
