"""PyTorch's lines through `torch.compile` and its default compiler, Inductor. Nothing falls back to eager."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir

from opconform.adapters.contract import Answer, Fault, Outcome, Refusal, Unavailable, Variant
from opconform.adapters.libraries.inductor_kernels import Launched, SharedBuilds
from opconform.adapters.libraries.torch_adapter import TorchAdapter
from opconform.adapters.memory import Placed
from opconform.reference import Call
from opconform.reference.graphs import GraphCall
from opconform.reference.model.layouts import ROW_MAJOR

_Result = TypeVar("_Result")

_UNTRACED = {"rope"}  # beside sparse tensors, Dynamo skips all of torch.onnx
_LOOKAHEAD = 64
_MOST_PROGRAMS = 256  # that Dynamo holds, after which it is reset


def _despite_cut_off_kernels(compile_and_run: Callable[[], _Result]) -> _Result:
    """A timeout or Ctrl-C can kill the linker. Inductor would keep the part that it wrote, and fail on it."""
    removed: set[Path] = set()
    while True:
        try:
            return compile_and_run()
        except Exception as error:
            kernel = _unloadable_kernel(error)
            if not kernel or kernel in removed:
                raise
        removed.add(kernel)
        kernel.unlink(missing_ok=True)
        torch.compiler.reset()
        torch._inductor.codecache.CppPythonBindingsCodeCache.cache_clear()


def _unloadable_kernel(error: BaseException | None) -> Path | None:
    while error and not isinstance(error, ImportError):
        error = error.__cause__ or error.__context__
    path = Path(error.path or "") if isinstance(error, ImportError) else Path()
    return path if path.suffix == ".so" and path.is_relative_to(cache_dir()) else None


def _check_compiler(device: str) -> None:
    """A setting can switch compiling off, and without a C++ compiler every call would count as refused."""
    torch._dynamo.config.suppress_errors = False
    add_one_if_compiled = torch.compile(lambda x: x + int(torch.compiler.is_compiling()), fullgraph=True)
    try:
        compiled = _despite_cut_off_kernels(lambda: bool(add_one_if_compiled(torch.zeros(1, device=device))))
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        raise Unavailable(f"torch.compile does not work here: {reason}") from error
    if not compiled:
        raise Unavailable(
            "torch.compile runs eagerly here; unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE"
        )


def _configure_for_rehearsals() -> None:
    """None of this bears on the code that is generated."""
    # A rehearsal ends in the forward pass, and must have met the kernels of the backward pass by then.
    torch._functorch.config.force_non_lazy_backward_lowering = True
    # The keys of these caches cost a third as much as all the tracing that a hit would save.
    torch._functorch.config.enable_autograd_cache = False
    torch._inductor.config.fx_graph_cache = False
    # To log how long its guards take, Dynamo flushes the CPU's caches, for 17 ms.
    vars(torch._dynamo.guards)["profile_guard_manager"] = lambda *arguments: 0.0


def _signature(call: Call) -> str:
    """All that Dynamo sees of a call. Its own guards would take 0.0 for -0.0."""
    tensors = [(name, one.dtype, one.shape, one.layout, one.strides) for name, one in call.tensors.items()]
    return repr(
        (call.graph if isinstance(call, GraphCall) else call.op, tensors, call.args, call.scalars, call.out)
    )


class TorchCompileAdapter(TorchAdapter):
    imports = "import torch\nfrom torch import compile as torch_compile"
    runs_uncompiled = True

    def __init__(self, device: str, shares_builds: bool = True) -> None:
        super().__init__(device)
        self._builds = SharedBuilds() if shares_builds and self.device == "cpu" else None
        if self._builds:
            self.lookahead = _LOOKAHEAD
            _configure_for_rehearsals()
        _check_compiler(self.device)
        self._eager = TorchAdapter(device)
        self.namespace["torch_compile"] = self._torch_compile
        self._codes: dict[tuple[str, int], CodeType] = {}
        self._signature, self._way = "", 0
        self._rehearsed = False
        scopes = [
            replace(scope, compiled=True)
            for scope in self.declaration.scopes
            if not (scope.declaration.signature.sparse or scope.op in _UNTRACED)
        ]
        # The dialect of CUDA is that of its eager kernels. Inductor lowers an op alike for every device.
        self.declaration = replace(self.declaration, scopes=scopes, dialect={})

    def lacks(self, call: Call) -> str | None:
        out = call.out
        if out and (out.layout not in ROW_MAJOR or not call.result or out.shape != call.result.shape):
            return "Dynamo traces out= only if it is contiguous and has the result's shape"
        return super().lacks(call)

    def evaluate(self, targets: str, expression: str, call: Call) -> str:
        tensors = ", ".join(
            [*[one for one in call.inputs if one not in call.scalars], *["out"] * bool(call.out)]
        )
        dynamic = isinstance(call, GraphCall) and call.graph.dynamic
        # With fullgraph, whatever would have run eagerly raises instead.
        compiled = f"torch_compile(lambda {tensors}: ({expression}), fullgraph=True, dynamic={dynamic})"
        return f"{targets} = {compiled}({tensors})"

    def each_way(self, call: Call, attempt: Callable[[], Outcome]) -> list[tuple[Variant | None, Outcome]]:
        def counted() -> Outcome:
            self._way += 1
            return attempt()

        self._way = 0
        return super().each_way(call, counted)

    def rehearse(self, call: Call, memory: dict[str, Placed]) -> None:
        assert self._builds
        if not self._rehearsed:
            self._make_room()
        self._rehearsed = True
        if (_signature(call), self._way) not in self._codes:
            with self._builds.rehearsal():
                self._compile_and_run(call, memory)

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        self._rehearsed = False
        if not self.lookahead:
            self._make_room()
        try:
            return _despite_cut_off_kernels(functools.partial(self._compile_and_run, call, memory))
        except Fault:
            # Inductor need not take what eager mode has no kernel for. That raises Unsupported.
            if call.result:
                with suppress(Refusal):
                    self._eager.run(call, memory)
            raise

    def _compile_and_run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        self._signature = _signature(call)
        try:
            return super().run(call, memory)
        except Exception as error:
            if not isinstance(error, Launched):  # the next attempt must not depend on this one
                self._codes.pop((self._signature, self._way), None)
            raise

    def _torch_compile(self, function: FunctionType, **options: Any) -> Any:
        """Dynamo keeps what it compiles with the code object. So each signature gets a copy of that."""
        code = self._codes.setdefault((self._signature, self._way), function.__code__.replace())
        return torch.compile(
            FunctionType(code, function.__globals__, closure=function.__closure__), **options
        )

    def _make_room(self) -> None:
        if len(self._codes) > _MOST_PROGRAMS:
            self._codes.clear()
            torch.compiler.reset()
