"""The adapter for functions that users declare with `opconform.implements`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opconform.adapters.contract import (
    NOT_THE_LIBRARYS,
    Adapter,
    Answer,
    CannotRun,
    Declaration,
    Fault,
    Outcome,
    Refusal,
    Unavailable,
    Unsupported,
    Variant,
)
from opconform.adapters.exceptions import (
    is_deliberate,
    is_out_of_memory,
    is_refusal,
    is_simulator_bug,
    place_of,
    said,
)
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.adapters.user import calling
from opconform.adapters.user.devices import choose_device
from opconform.adapters.user.dynamo import always_compiling
from opconform.adapters.user.gpu import SimulatedGpu, in_each_configuration, with_triton_defaults
from opconform.adapters.user.implements import Implementation
from opconform.adapters.user.scripts import kernel_script
from opconform.reference import Call, InvalidCall, UndefinedCall
from opconform.reference.engine import result_type
from opconform.reference.model.call import Shape
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import HALVES, Array
from opconform.reference.model.placement import lines_up
from opconform.simulator import usage, watched

_USUAL_SIZE = 16384


class Sparse(NamedTuple):
    """How a NumPy function gets a `coo` tensor."""

    indices: Array
    values: Array
    shape: Shape


class UserKernels(Adapter):
    def __init__(
        self,
        device: str,
        implementations: Sequence[Implementation],
        source: str,
        path: Path | None = None,
        original: str = "",
        digest: str = "",
    ) -> None:
        self._implementations, self._path, self._original = implementations, path, original
        on_torch = [one for one in implementations if one.arrays == "torch"]
        if device == "cuda" and (
            other := next((one for one in implementations if one.arrays != "torch"), None)
        ):
            raise Unavailable(f"{other.name} takes NumPy arrays, which cannot be on a GPU")
        self._device = choose_device(device) if on_torch else "cpu"
        self._gpus = {id(one): SimulatedGpu(one) for one in implementations if self._device == "cpu"}
        shown = "cpu (simulated GPU)" if any(gpu.seen for gpu in self._gpus.values()) else self._device
        scopes = [with_triton_defaults(one) for one in implementations]
        self.declaration = Declaration(source, "", scopes, shown, digest=digest)

    def _chosen(self, call: Call) -> Implementation:
        return next(o for o in self._implementations if o.op == call.op and not o.scope.excludes(call))

    def predicate(self, scope: Scope) -> Callable[[Call], bool] | None:
        one = self._declaring(scope)
        if not one.binding.shapes:
            return one.supports
        return lambda call: one.binding.fits(call) and (not one.supports or one.supports(call))

    def examples(self, scope: Scope) -> list[Call]:
        """The call that the user gave as an example, if there is one."""
        example = self._declaring(scope).binding.example
        return [example] if example else []

    def _declaring(self, scope: Scope) -> Implementation:
        return next(one for one in self._implementations if one.label == scope.kernel)

    def lacks(self, call: Call) -> str | None:
        chosen = self._chosen(call)
        if call.out and call.result and call.out.shape != call.result.shape:
            return "is not asked to resize a destination"
        if call.out and call.grad and not chosen.scope.needs_out:
            return "is not asked for a gradient through a destination"
        if call.out and call.out.input and call.result and not lines_up(call, call.out.input):
            return "is not asked to work in place where the result has other axes"
        if _casts_to_destination(call, chosen.scope):
            return "takes no dtype, so a destination does not choose one"
        if call.x.coalesced and call.x.dtype in HALVES:
            return "is not blamed for PyTorch's coalesce, which adds halves without a wider accumulator"
        if call.grad and not calling.owed_gradients(chosen.binding, call):
            return "gives no gradient for these inputs"
        if not chosen.binding.fits(call):
            return f"{chosen.name} has parameters of other shapes"
        if chosen.supports and not chosen.supports(call):
            return f"{chosen.name} leaves it out with `supports`"
        return None

    def healthy(self) -> bool:
        return self._device == "cpu" or _TorchArrays(self._device).healthy()

    def script(self, call: Call) -> str | None:
        if not self._path:
            return None
        chosen = self._chosen(call)
        simulated = self._device == "cpu" and self._gpus[id(chosen)].seen
        script = kernel_script(chosen, call, self._path, self._device, simulated)
        return script.replace(str(self._path).removesuffix(self._original), "") if self._original else script

    def each_way(self, call: Call, attempt: Callable[[], Outcome]) -> list[tuple[Variant | None, Outcome]]:
        if self._device != "cpu":
            return in_each_configuration(attempt)
        return self._gpus[id(self._chosen(call))].each_way(attempt)

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        chosen = self._chosen(call)
        gpu, launches = self._gpus.get(id(chosen)), usage().launches
        try:
            with always_compiling() if chosen.arrays == "torch" else nullcontext():
                answer = self._answer(chosen, call, memory)
        except Fault as fault:
            if gpu and call.result:
                gpu.raised = fault.cause
            raise
        bypassed = gpu and gpu.has_triton and usage().launches == launches
        return replace(answer, bypassed=True) if bypassed else answer

    def _answer(self, chosen: Implementation, call: Call, memory: dict[str, Placed]) -> Answer:
        arrays = _TorchArrays(self._device) if chosen.arrays == "torch" else _NumpyArrays()
        with arrays.tensors(call, memory) as tensors:
            with _users_code(call, chosen.scope):
                parts = calling.run(chosen, call, tensors)
            outputs = {name: arrays.to_numpy(part) for name, part in parts.items() if part is not None}
            return Answer(outputs, overwritten=list(filter(chosen.scope.may_write, memory)))


def _casts_to_destination(call: Call, scope: Scope) -> bool:
    if not (call.out and call.result) or call.result.dtype == scope.returns:
        return False
    if not any(arg.kind == "dtype" and arg.name in scope.defaults for arg in call.declaration.args):
        return False
    try:
        return result_type(replace(call, out=None), Dialect(scope.dialect)).dtype != call.result.dtype
    except (InvalidCall, UndefinedCall):
        return True


class _NumpyArrays:
    def tensors(self, call: Call, memory: Mapping[str, Placed]) -> AbstractContextManager[dict[str, Any]]:
        tensors: dict[str, Any] = {name: placed.stored for name, placed in memory.items()}
        for name, given in call.inputs.items():
            if given.indices is not None:
                if given.coalesced:
                    raise Unsupported("NumPy has no coalesce to pass the input through")
                tensors[name] = Sparse(given.indices.copy(), tensors[name], given.shape)
        return nullcontext(tensors)

    def to_numpy(self, value: Any) -> Array:
        return np.asarray(value)


class _TorchArrays:
    def __init__(self, device: str) -> None:
        from opconform.adapters import torch_tensors

        self._torch, self._device = torch_tensors, device
        self.to_numpy = torch_tensors.to_numpy

    def tensors(self, call: Call, memory: Mapping[str, Placed]) -> AbstractContextManager[dict[str, Any]]:
        return self._torch.TorchMemory(call, memory, self._device)

    def healthy(self) -> bool:
        return self._torch.is_healthy(self._device)


@contextmanager
def _users_code(call: Call, scope: Scope) -> Iterator[None]:
    """Turns an exception into what it means. Those of one type and one line are one finding."""
    try:
        with watched():  # a wrapper that catches every exception must not hide what the simulator finds
            yield
    except NOT_THE_LIBRARYS:
        raise
    except (Exception, SystemExit) as error:
        place = place_of(error)
        message = said(error) + f" ({place})" * bool(place)
        cause = f"raises {type(error).__name__}" + f" at {place}" * bool(place)
        if is_simulator_bug(error):
            raise CannotRun(f"the simulator has a bug: {said(error)}") from error
        if is_out_of_memory(error) or (isinstance(error, NotImplementedError) and call.result):
            raise CannotRun(f"it {cause}") from error
        if is_refusal(error) and is_deliberate(error) and _is_unusually_large(call, scope):
            raise CannotRun(f"it {cause}, on a dimension of over {_USUAL_SIZE:,}") from error
        raise (Refusal if is_refusal(error) else Fault)(message, cause) from error


def _is_unusually_large(call: Call, scope: Scope) -> bool:
    """Whether a formula's call has a huge dimension, of a size that its declaration never named."""
    signature = call.declaration.signature
    return bool(call.declaration.estimate and call.result) and any(
        size > max(_USUAL_SIZE, scope.example_sizes.get(name, 0)) and group_of(name) not in signature.sizes
        for name, size in call.sizes.items()
    )
