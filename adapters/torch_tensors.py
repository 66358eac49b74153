"""Between the harness's memory and torch tensors, for every backend that works on them."""

import sys
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from opconform.adapters.contract import Answer, CannotRun, Unavailable, refusals
from opconform.adapters.expressions import ExpressionAdapter, differentiated, leaf_names, variable
from opconform.adapters.memory import Placed
from opconform.reference import Call, Tensor
from opconform.reference.model.dtypes import ALL_DTYPES, FLOAT8, NUMPY, Array
from opconform.simulator.memory import confine

TORCH_DTYPES = {name: getattr(torch, name) for name in ALL_DTYPES}
# NumPy has these only from ml_dtypes, which torch does not know. They cross as integers of their width.
_AS_BITS = {"bfloat16": "int16", **dict.fromkeys(FLOAT8, "int8")}
_NOT_NUMPYS = {TORCH_DTYPES[name]: name for name in _AS_BITS}


def checked_device(device: str) -> str:
    """The device to use: the CPU unless CUDA was asked for, which must then be there."""
    if device != "cuda":
        return "cpu"
    if not torch.cuda.is_available():
        raise Unavailable(f"torch {torch.__version__} finds no CUDA device")
    return device


def is_healthy(device: str) -> bool:
    """After a failed assertion in a kernel, every CUDA call of the process fails."""
    try:
        if device == "cuda":
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def to_numpy(tensor: torch.Tensor | bool) -> Array:
    if not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    if name := _NOT_NUMPYS.get(tensor.dtype):
        bits: Array = tensor.detach().view(TORCH_DTYPES[_AS_BITS[name]]).numpy(force=True)
        return bits.view(NUMPY[name])
    array: Array = tensor.numpy(force=True)
    return array


class TorchMemory:
    """`with TorchMemory(call, memory, device) as tensors` gives a tensor for each entry of `memory`.

    Each has its layout's strides and storage offset, and requires a gradient if the call asks for one.
    On the CPU it shares the harness's buffer. On a GPU the whole buffer goes over, poison included, and
    comes back at the end of the block, so that the harness sees every write. Of a `far` tensor's buffer,
    only the parts near its rows do. A destination that is an input is the very same tensor.
    An input that is a Python number comes as one.
    """

    _first: "TorchMemory | None" = None  # of a repeated call, until the second has taken it

    def __init__(
        self,
        call: Call,
        memory: Mapping[str, Placed],
        device: str = "cpu",
        leaves: Sequence[str] | None = None,
    ) -> None:
        """`leaves` names the inputs that require a gradient, if not every float input does."""
        self._leaves = differentiated(call) if leaves is None else leaves
        self._call, self._memory, self._device = call, memory, device
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._views: dict[str, torch.Tensor] = {}

    def __enter__(self) -> dict[str, torch.Tensor]:
        call = self._call
        first, TorchMemory._first = TorchMemory._first, None
        if first and first._call is call:
            # The same objects, as after an update in place, so that a cache keyed by identity shows.
            self._views, self._copies = first._views, first._copies
            for host, copy in self._copies:
                copy.copy_(host)
            torch.autograd.graph.increment_version(list(self._views.values()))
        else:
            distinct = {id(placed): placed for placed in self._memory.values()}
            views = {key: self._view(placed) for key, placed in distinct.items()}
            self._views = {name: views[id(placed)] for name, placed in self._memory.items()}
            TorchMemory._first = self if call.repeat else None
        tensors = dict(self._views)
        for name in self._leaves:
            tensors[name].requires_grad_()
        for name, given in call.inputs.items():
            if given.layout == "coo":
                tensors[f"{name}_values"] = values = tensors[name]
                tensors[name] = _sparse(given, values)
        if _may_resize(call):
            tensors["out"] = tensors["out"].clone()
        return tensors | call.scalars

    def __exit__(self, *error: object) -> None:
        if self._copies:
            # A kernel on a GPU refuses, say, an index out of range by an assertion, which shows only now.
            with refusals(RuntimeError):
                torch.cuda.synchronize()
        for host, copy in self._copies:
            host.copy_(copy)

    def _view(self, placed: Placed) -> torch.Tensor:
        if bits := _AS_BITS.get(placed.dtype):
            buffer = torch.from_numpy(placed.buffer.view(bits)).view(TORCH_DTYPES[placed.dtype])
        else:
            buffer = torch.from_numpy(placed.buffer)
        if self._device != "cpu":
            buffer = self._on_device(buffer, placed.windows)
        view = buffer.as_strided(placed.stored.shape, placed.strides, placed.offset)
        if placed.windows:
            # Autograd and Dynamo would give a view's whole base a gradient or a copy.
            view = view.new_empty(0).set_(view.untyped_storage(), placed.offset, view.shape, placed.strides)
        # The guards around it share its storage, but a simulated kernel has no business there.
        return confine(view) if "triton" in sys.modules and self._device == "cpu" else view

    def _on_device(self, buffer: torch.Tensor, windows: Sequence[slice] | None) -> torch.Tensor:
        try:
            moved = (torch.zeros_like if windows else torch.empty_like)(buffer, device=self._device)
        except torch.OutOfMemoryError as error:
            raise CannotRun("the GPU has too little memory for its inputs") from error
        for window in windows or [slice(None)]:
            # As bytes, because a copy of bools would turn their poison into ones.
            host, copy = buffer[window].view(torch.uint8), moved[window].view(torch.uint8)
            self._copies.append((host, copy.copy_(host)))
        return moved


def _may_resize(call: Call) -> bool:
    """Such a destination needs storage of torch's own: it cannot grow ours, and would run into the guard."""
    return call.out is not None and (call.result is None or call.out.shape != call.result.shape)


def _sparse(given: Tensor, values: torch.Tensor) -> torch.Tensor:
    indices = torch.tensor(given.indices, device=values.device)
    with refusals(RuntimeError):
        sparse = torch.sparse_coo_tensor(indices, values, given.shape, check_invariants=True)
        return sparse.coalesce() if given.coalesced else sparse


# A script has no buffers, only NumPy views of them.
_SCRIPT_HELPERS = """
def to_library(array):
    bits = array.view(f"i{{array.itemsize}}") if hasattr(ml_dtypes, array.dtype.name) else array
    tensor = torch.from_numpy(bits).view(getattr(torch, array.dtype.name))
    return {moved}


def to_numpy(tensor):
    tensor = torch.as_tensor(tensor).detach().cpu()
    if narrow := getattr(ml_dtypes, str(tensor.dtype).removeprefix("torch."), None):
        return tensor.view(getattr(torch, f"int{{8 * tensor.itemsize}}")).numpy().view(narrow)
    return tensor.numpy(force=True)
"""
_MOVED = {
    "cpu": "tensor if array.size else torch.empty(array.shape, dtype=tensor.dtype)",
    "cuda": "tensor.new_empty(0).cuda().set_(tensor.untyped_storage().cuda(), 0, tensor.shape, tensor.stride())",  # noqa: E501
}


class TorchExpressionAdapter(ExpressionAdapter):
    """Lines that work on torch tensors, with gradients by autograd. Set `lines` and `declaration`."""

    imports = "import torch"
    dtype_source = "torch.{}"

    def __init__(self, device: str) -> None:
        self.device = checked_device(device)
        self.header = self.imports + "\n\n" + _SCRIPT_HELPERS.format(moved=_MOVED[self.device])
        self.namespace["to_numpy"] = to_numpy

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        with TorchMemory(call, memory, self.device) as tensors:
            return self.run_on(call, tensors)

    def healthy(self) -> bool:
        return is_healthy(self.device)

    def differentiate(self, targets: str, expression: str, call: Call) -> str:
        found = ", ".join(variable(f"grad.{name}") for name in differentiated(call))
        # Autograd says None for a gradient that is zero everywhere, as that of a count is.
        first, leaves = call.declaration.outputs[0], ", ".join(leaf_names(call))
        backward = f"[{found}] = torch.autograd.grad({first}, [{leaves}], grad, materialize_grads=True)"
        return f"{self.evaluate(targets, expression, call)}\n{backward}"

    def load(self, name: str, call: Call) -> str:
        source = super().load(name, call)
        if name == "out" and _may_resize(call):
            source += ".clone()"
        return source + ".requires_grad_()" * (name in differentiated(call))

    def loads(self, call: Call) -> dict[str, str]:
        loads = {}
        for name, load in super().loads(call).items():
            if (given := call.inputs.get(name)) and given.layout == "coo":
                loads[f"{name}_values"] = load
                parts = f"{self.load(f'{name}.indices', call)}, {name}_values, {given.shape}"
                load = (
                    f"torch.sparse_coo_tensor({parts}, check_invariants=True)"
                    + ".coalesce()" * given.coalesced
                )
            loads[name] = load
        return loads
