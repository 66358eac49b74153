"""The part of a standalone script that calls a user's kernel."""

import inspect
import re
from collections.abc import Mapping
from pathlib import Path

from opconform.adapters.expressions import differentiated, literal, variable
from opconform.adapters.user.implements import (
    DECLARED,
    Implementation,
    backward_parameters,
    output_names,
    owed_gradients,
)
from opconform.reference import Call
from opconform.reference.model.call import gather_lists


def module_of(path: Path) -> tuple[Path, str]:
    """The folder from which Python imports a file, and the name that the file has there."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts).removesuffix(".__init__")


def kernel_script(chosen: Implementation, call: Call, path: Path, device: str, simulated: bool) -> str:
    lines = _loading(chosen, path, simulated)
    if chosen.arrays == "torch":
        from opconform.adapters.torch_tensors import TorchExpressionAdapter

        torch = TorchExpressionAdapter(device)
        lines, loads, spell = [*lines, torch.header], torch.loads(call), torch.spell_dtype
        if simulated:
            lines += ["from opconform.simulator.memory import confine"]
            lines += ["to_library = lambda array, load=to_library: confine(load(array))"]
    else:
        lines += ["to_numpy = np.asarray"]
        if call.x.indices is not None:
            lines += [
                "from collections import namedtuple",
                "Sparse = namedtuple('Sparse', 'indices values shape')",
            ]
        loads, spell = _numpy_loads(call), "np.dtype({!r})".format
    lines += ["\n"]
    lines += [f"{variable(name)} = {load}" for name, load in loads.items()]
    for name in differentiated(call) if chosen.arrays == "torch" else ():
        lines += _leaf(chosen, name, call)
    given = gather_lists({name: variable(name) for name in loads})
    given = {name: one if isinstance(one, str) else f"[{', '.join(one)}]" for name, one in given.items()}
    given |= {name: literal(value) for name, value in call.args.items()}
    if dtype := call.args.get("dtype"):
        given["dtype"] = spell(dtype)
    lines += [f"returned = kernel({_arguments(chosen.parameters, given)})"]
    if call.result is None:
        return "\n".join(lines)
    if chosen.arrays == "torch" and "indices" in output_names(call):
        lines += ["if getattr(returned, 'is_sparse', False):"]
        lines += ["    returned = returned._indices(), returned._values(), returned.is_coalesced()"]
    parts = "returned if isinstance(returned, tuple) else [returned]"
    lines += [f"outputs = dict(zip({output_names(call)}, {parts}))"]
    lines += ["outputs['values'] = out"] * ("out" in loads)
    if call.grad:
        lines += _gradients(chosen, call, {**given, "result": "outputs['values']"})
    lines += ["outputs = {name: to_numpy(one) for name, one in outputs.items() if one is not None}"]
    return "\n".join(lines)


def _loading(chosen: Implementation, path: Path, simulated: bool) -> list[str]:
    root, name = module_of(path)
    lines = ["import runpy", "import sys", "", f"sys.path.insert(0, {str(root)!r})"]
    if simulated:
        lines += ["from opconform.simulator import simulate", "(gpu := simulate()).__enter__()"]
    load = f"runpy.run_path({str(path)!r})" if root == path.parent else f"runpy.run_module({name!r})"
    if re.search(rb"\b(check|assert_conforms)\(", path.read_bytes()):
        lines += ["from pathlib import Path", "from opconform.adapters.user.loading import import_file"]
        load = f"import_file(Path({str(path)!r}))"  # without the checks at its end
    named = chosen.namespace.get(chosen.name) is chosen.function
    if named and chosen.namespace.get("__file__") == str(path) and not chosen.backward:
        return [*lines, f"kernel = {load}[{chosen.name!r}]"]
    # A function with no name in that file is found by the order of the declarations.
    place = next(place for place, one in enumerate(DECLARED) if one.files is chosen.files)
    lines += [load, "from opconform.adapters.user.implements import DECLARED"]
    lines += ["from opconform.adapters.user.loading import as_bound", ""]
    return [*lines, f"kernel, backward = as_bound(DECLARED[{place}]).function, DECLARED[{place}].backward"]


def _leaf(chosen: Implementation, name: str, call: Call) -> list[str]:
    """What a float input needs, once it has been loaded as one that requires a gradient."""
    tensor = variable(name)
    if call.x.layout == "coo":
        return []
    if not chosen.scope.owes(f"grad.{name}") or (chosen.backward and chosen.scope.may_write(name)):
        return [f"{tensor} = {tensor}.detach()"]
    if chosen.scope.may_write(name):
        return [f"{tensor}_leaf = {tensor}.clone()", f"{tensor} = {tensor}.detach().copy_({tensor}_leaf)"]
    return []


def _numpy_loads(call: Call) -> dict[str, str]:
    names = [*call.inputs, *["out"] * bool(call.out), *["grad"] * bool(call.grad)]
    loads = {name: f"arrays[{name!r}]" for name in names}
    if call.x.indices is not None:
        loads["x"] = f"Sparse(arrays['x.indices'], arrays['x'], {call.x.shape})"
    return loads


def _arguments(parameters: Mapping[inspect.Parameter, str], given: Mapping[str, str]) -> str:
    return ", ".join(
        f"{one.name}=" * (one.kind is not one.POSITIONAL_ONLY) + given.get(name, "None")
        for one, name in parameters.items()
    )


def _gradients(chosen: Implementation, call: Call, given: Mapping[str, str]) -> list[str]:
    names, floats = owed_gradients(chosen.scope, call), differentiated(call)
    if chosen.backward is None:
        suffixes = [
            "_values" if call.x.layout == "coo" else "_leaf" * chosen.scope.may_write(n) for n in names
        ]
        leaves = ", ".join(variable(name) + suffix for name, suffix in zip(names, suffixes, strict=True))
        found = f"torch.autograd.grad(outputs['values'], [{leaves}], grad, allow_unused=True)"
        lines = [f"found = dict(zip({names}, {found}))"]
    else:
        lines = [
            f"found = backward({_arguments(backward_parameters(chosen.backward, call), given)})",
            "if not isinstance(found, dict):",
            "    listed = found if isinstance(found, (tuple, list)) else [found]",
            f"    found = dict(zip({names}, [one for one in listed if one is not None]))",
        ]
        if len(floats) == len(call.inputs) > 1:
            lines += [f"    found = dict(zip({floats}, listed)) if len(listed) == {len(floats)} else found"]
    return [*lines, "outputs.update({f'grad.{name}': one for name, one in found.items()})"]
