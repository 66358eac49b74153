"""A module's parameters and buffers as inputs: naming them, and lending a call's tensors to a module."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from opconform.adapters.exceptions import said
from opconform.adapters.user.binding import is_module
from opconform.adapters.user.options import DeclarationError
from opconform.adapters.user.reach import named_by


def module_of(function: Any) -> Any:
    """The module that it is, or whose `forward` it is; or else None."""
    owner = (
        function.__self__
        if getattr(function, "__name__", "") in ("forward", "_wrapped_call_impl")
        and hasattr(function, "__self__")
        else function
    )
    return getattr(owner, "_orig_mod", owner) if is_module(owner) else None


def identifier(path: str) -> str:
    """ "norm_weight" for "norm.weight"."""
    name = re.sub(r"\W", "_", path)
    return f"layer_{name}" if name[0].isdigit() else name


def _places(module: Any) -> Iterator[tuple[str, Any, str, bool]]:
    """Each tensor's path, the table that holds it, its key there, and whether it is a buffer."""
    for prefix, part in module.named_modules(remove_duplicate=False):
        for table in (part._parameters, part._buffers):
            for key in [key for key, tensor in table.items() if tensor is not None]:
                yield (
                    f"{prefix}.{key}".replace("_orig_mod.", "").lstrip("."),
                    table,
                    key,
                    table is not part._parameters,
                )


def parameters_of(module: Any) -> dict[str, Any]:
    return {path: table[key] for path, table, key, is_buffer in _places(module) if not is_buffer}


def buffers_of(module: Any) -> dict[str, Any]:
    return {path: table[key] for path, table, key, is_buffer in _places(module) if is_buffer}


def tensors_of(module: Any) -> dict[str, Any]:
    return parameters_of(module) | buffers_of(module)


def state_of(module: Any) -> dict[str, Any]:
    """What counts as input, by path. Counters, masks and buffers that are not saved belong to the code."""
    saved = {path.replace("_orig_mod.", "") for path in module.state_dict()}
    state = parameters_of(module)
    if any(map(torch.nn.parameter.is_lazy, state.values())):
        raise DeclarationError("the module has lazy parameters; call it once, so that they have shapes")
    for path, tensor in buffers_of(module).items():
        if path in saved and tensor.is_floating_point() and not _is_mask(tensor):
            state[path] = tensor
    return state


def _is_mask(tensor: Any) -> bool:
    return tensor.ndim > 1 and not tensor.is_meta and len(tensor.unique()) == 2


def without_state(module: Any, paths: Collection[str]) -> Any:
    """A copy on the CPU, as it is now, with placeholders at these paths."""
    memo = {}
    for path, tensor in tensors_of(module).items():
        memo[id(tensor)] = (
            torch.empty(0, dtype=tensor.dtype) if path in paths else tensor.detach().cpu().clone()
        )
    try:
        return copy.deepcopy(module, memo)
    except Exception as error:
        raise DeclarationError(f"the formula's module cannot be copied, which is {said(error)}") from error


@contextmanager
def keeping_buffers(function: Any) -> Iterator[None]:
    """A function may call a module in training, whose running statistics no trial may move."""
    found = [] if module_of(function) is not None else filter(is_module, named_by(function))
    buffers = [(one, one.clone()) for module in found for one in module.buffers(recurse=False)]
    try:
        yield
    finally:
        for one, before in buffers:
            one.data.copy_(before)


@contextmanager
def starting_from(kind: Any, state: Mapping[str, Any]) -> Iterator[None]:
    """Inside, each layer and parameter takes these values as a module of this class is given it.

    So a copy that the rest of `__init__` makes, such as a transposed weight, has them too.
    """

    def fill(owner: Any, name: str, part: Any) -> None:
        if type(owner) is not kind or part is None:
            return
        own = (
            {f"{name}.{path}": one for path, one in tensors_of(part).items()}
            if is_module(part)
            else {name: part}
        )
        for path, tensor in own.items():
            if path in state and tensor.shape == state[path].shape:
                tensor.data.copy_(state[path].detach())

    with register_module_module_registration_hook(fill), register_module_parameter_registration_hook(fill):
        yield


@dataclass(frozen=True)
class Lender:
    """Puts a call's tensors in the modules for the time of the call, the backward pass included."""

    modules: Sequence[Any]
    inputs: Mapping[str, str]  # by path

    @contextmanager
    def __call__(self, function: Any, tensors: Mapping[str, Any]) -> Iterator[Any]:
        places = [
            (path, table, key, table[key]) for one in self.modules for path, table, key, _ in _places(one)
        ]
        # The other buffers follow, as they would under `module.to`.
        dtypes = {
            own.dtype: tensors[self.inputs[path]].dtype for path, _, _, own in places if path in self.inputs
        }
        device = next(iter(tensors.values())).device
        try:
            for path, table, key, own in places:
                if path in self.inputs:
                    table[key] = tensors[self.inputs[path]]
                elif not isinstance(own, torch.nn.Parameter):
                    table[key] = own.to(device, dtypes.get(own.dtype, own.dtype), copy=True)
            yield function
        finally:
            for _, table, key, own in places:
                table[key] = own


def borrowers(kernel: Any, parameters: Mapping[str, Any], buffers: Collection[str]) -> list[Any]:
    """The modules through which the kernel gets these parameters of the formula's, by their paths."""
    own = module_of(kernel)
    near = [one for one in named_by(kernel) if is_module(one)] if own is None else list(own.modules())
    found = [one for one in near if parameters_of(one).keys() == parameters.keys()]
    found = [one for one in found if parameters or buffers_of(one).keys() & set(buffers)]
    if own is not None:
        found = [one for one in found if len(parameters_of(own)) == len(parameters)][:1]
    if not found and (parameters or (own is not None and parameters_of(own))):
        raise DeclarationError(_mismatch(parameters, parameters_of(near[0]) if near else {}))
    for module in found:
        for path, tensor in parameters_of(module).items():
            if tensor.shape != (wanted := parameters[path].shape):
                raise DeclarationError(
                    f"the parameter {path} has the shape {list(wanted)} in the formula's module, but "
                    f"{list(tensor.shape)} in the kernel's. Keep its shape, and rearrange it in `forward`."
                )
    return found


def _mismatch(wanted: Collection[str], offered: Collection[str]) -> str:
    lacking, extra = (
        [one for one in wanted if one not in offered],
        [one for one in offered if one not in wanted],
    )
    told = [f"the kernel lacks {', '.join(lacking)}"] * bool(lacking)
    told += [f"the formula lacks {', '.join(extra)}"] * bool(extra)
    remedy = "Give the kernel's module the same names"
    if not offered:
        remedy += (
            f", or let a function take them, as in `def kernel(..., {', '.join(map(identifier, lacking))})`"
        )
    return f"a module's parameters reach the kernel by name, but {', and '.join(told)}. {remedy}."
