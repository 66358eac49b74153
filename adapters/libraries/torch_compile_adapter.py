"""PyTorch's lines through `torch.compile` and its default compiler, Inductor. Nothing falls back to eager."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir

from opconform.adapters.contract import Answer, Fault, Refusal, Unavailable
from opconform.adapters.libraries.torch_adapter import TorchAdapter
from opconform.adapters.memory import Placed
from opconform.reference import Call
from opconform.reference.model.layouts import ROW_MAJOR

_Result = TypeVar("_Result")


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


class TorchCompileAdapter(TorchAdapter):
    def __init__(self, device: str) -> None:
        super().__init__(device)
        _check_compiler(self.device)
        self._eager = TorchAdapter(device)
        # Dynamo does not trace sparse tensors.
        scopes = [scope for scope in self.declaration.scopes if not scope.declaration.signature.sparse]
        # The dialect of CUDA is that of its eager kernels. Inductor lowers an op alike for every device.
        self.declaration = replace(self.declaration, scopes=scopes, dialect={})

    def lacks(self, call: Call) -> str | None:
        out = call.out
        if out and (out.layout not in ROW_MAJOR or not call.result or out.shape != call.result.shape):
            return "Dynamo traces out= only if it is contiguous and has the result's shape"
        return super().lacks(call)

    def evaluate(self, targets: str, expression: str, call: Call) -> str:
        tensors = ", ".join([*call.inputs, *["out"] * bool(call.out)])
        # With fullgraph, whatever would have run eagerly raises instead.
        compiled = f"torch.compile(lambda {tensors}: {expression}, fullgraph=True, dynamic=False)"
        return f"{targets} = {compiled}({tensors})"

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        # Each line is one code object, and Dynamo recompiles one only eight times.
        torch.compiler.reset()
        try:
            return _despite_cut_off_kernels(functools.partial(super().run, call, memory))
        except Fault:
            # Inductor need not take what eager mode has no kernel for. That raises Unsupported.
            if call.result:
                with suppress(Refusal):
                    self._eager.run(call, memory)
            raise
