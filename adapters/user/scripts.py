"""The part of a standalone script that loads a user's kernel, and calls it."""

import re
from pathlib import Path

from opconform.adapters.expressions import literal
from opconform.adapters.user.calling import source, variable_of
from opconform.adapters.user.implements import DECLARED, Implementation
from opconform.adapters.user.reach import reach_of
from opconform.reference import Call

_SPARSE = ["from collections import namedtuple", "Sparse = namedtuple('Sparse', 'indices values shape')"]


def module_of(path: Path) -> tuple[Path, str]:
    """The folder from which Python imports a file, and the name that the file has there."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts).removesuffix(".__init__")


def kernel_script(chosen: Implementation, call: Call, path: Path, device: str, simulated: bool) -> str:
    setup, body = _loading(chosen, path, simulated), source(chosen, call)
    setup += ["from opconform.adapters.user import answers"] * ("answers." in body)
    if chosen.arrays == "torch":
        from opconform.adapters.torch_tensors import TorchExpressionAdapter

        torch = TorchExpressionAdapter(device)
        setup, loads = [*setup, torch.header], torch.loads(call)
        if simulated:
            setup += ["from opconform.simulator.memory import confine"]
            setup += ["to_library = lambda array, load=to_library: confine(load(array))"]
    else:
        setup += ["to_numpy = np.asarray", *_SPARSE * (call.x.indices is not None)]
        loads = _numpy_loads(call)
    if call.out and call.out.input:
        loads["out"] = variable_of(call.out.input)
    lines = [f"{variable_of(name)} = {load}" for name, load in loads.items()]
    if chosen.binding.formula and call.result:
        given = [f"**{{name: to_library(arrays[name].copy()).cpu() for name in {list(call.inputs)}}}"]
        given += [f"{name}={literal(value)}" for name, value in call.args.items()]
        if on_gpu := reach_of(chosen.formula).asks_for_gpu:
            setup += ["from opconform.simulator import simulate"]
        lines += ["with simulate(): " * on_gpu + f"print('The formula gives', *formula({', '.join(given)}))"]
        body += "\nprint('The kernel gives', outputs)"
    body += "\noutputs = {name: to_numpy(one) for name, one in outputs.items() if one is not None}" * bool(
        call.result
    )
    return "\n".join([*setup, "\n", *lines, body])


def _loading(chosen: Implementation, path: Path, simulated: bool) -> list[str]:
    root, name = module_of(path)
    lines = ["import runpy", "import sys", "", f"sys.path.insert(0, {str(root)!r})"]
    if simulated:
        lines += ["from opconform.simulator import simulate", "(gpu := simulate()).__enter__()"]
    load = f"runpy.run_path({str(path)!r})" if root == path.parent else f"runpy.run_module({name!r})"
    if re.search(rb"\b(check|assert_conforms|assert_matches)\(", path.read_bytes()):
        lines += ["from pathlib import Path", "from opconform.adapters.user.loading import import_file"]
        load = f"import_file(Path({str(path)!r}))"  # without the checks at its end
    binding, named = chosen.binding, chosen.namespace.get(chosen.name) is chosen.function
    if named and chosen.namespace.get("__file__") == str(path) and not (chosen.backward or binding.formula):
        return [*lines, f"kernel = {load}[{chosen.name!r}]"]
    if chosen.loader:
        lines += ["from opconform.adapters.user import kernelbench", "", f"solution = {load}"]
        lines += [f"declared = {chosen.loader}"]
    else:
        # A function with no name in that file is found by the order of the declarations.
        place = next(place for place, one in enumerate(DECLARED) if one.files is chosen.files)
        lines += [load, "from opconform.adapters.user.implements import DECLARED"]
        lines += ["from opconform.adapters.user.loading import as_bound", ""]
        lines += [f"declared = as_bound(DECLARED[{place}])"]
    lines += ["kernel = declared.function", *["backward = declared.backward"] * bool(chosen.backward)]
    parts = [part for part in ("formula", "holding", "objects") if getattr(binding, part)]
    return lines + [f"{part} = declared.binding.{part}" for part in parts]


def _numpy_loads(call: Call) -> dict[str, str]:
    loads = {name: f"arrays[{name!r}]" for name in [*call.tensors, *["out"] * bool(call.out)]}
    for name, tensor in call.inputs.items():
        if tensor.indices is not None:
            loads[name] = f"Sparse(arrays['{name}.indices'], {loads[name]}, {tensor.shape})"
    return loads
