"""Our own Triton kernels: on the GPU if there is one, else on the simulated one."""

import os
from dataclasses import replace

# CI without a GPU often sets this for its own tests. Triton reads it as it loads, and then cannot compile.
os.environ.pop("TRITON_INTERPRET", None)

import torch
import triton

from opconform.adapters.contract import Answer, Declaration
from opconform.adapters.exceptions import is_refusal
from opconform.adapters.expressions import Line
from opconform.adapters.memory import Placed
from opconform.adapters.scope import Scope
from opconform.adapters.torch_tensors import TorchExpressionAdapter, TorchMemory
from opconform.reference import Call, Destination, Tensor
from opconform.reference.model.layouts import BLOCKS, STRIDED, from_blocks


def _lines(ops: str, arguments: str) -> dict[str, Line]:
    return {op: f"kernels.{op}({arguments}, out=out)" for op in ops.split()}


def _scaled_sum(call: Call) -> str:
    def term(name: str, layout: str) -> str:
        return f"kernels.Blocked({name}, {channels[name]})" if layout in BLOCKS else name

    parts: dict[str, Tensor | Destination] = {**call.inputs, **({"out": call.out} if call.out else {})}
    channels = {name: part.shape[1] for name, part in parts.items() if part.layout in BLOCKS and part.shape}
    xs = ", ".join(term(name, tensor.layout) for name, tensor in call.inputs.items())
    summed = f"kernels.scaled_sum([{xs}], scales, out={term('out', call.out.layout if call.out else '')})"
    return summed + ".data" * (not call.out and call.x.layout in BLOCKS)


LINES: dict[str, Line] = {
    **_lines("sum nansum mean nanmean prod", "x, axis, keepdims=keepdims, dtype=dtype"),
    **_lines("amax amin argmax argmin any all count_nonzero logsumexp", "x, axis, keepdims=keepdims"),
    **_lines("var std", "x, axis, keepdims=keepdims, correction=correction"),
    **_lines("vector_norm", "x, axis, keepdims=keepdims, ord=ord"),
    **_lines("cumsum cumprod", "x, axis, dtype=dtype"),
    **_lines("logcumsumexp cummax cummin softmax log_softmax", "x, axis"),
    **_lines("layer_norm rms_norm", "x, weight, bias, eps=eps"),
    **_lines("matmul", "x, y"),
    **_lines("index_add", "x, index, source, axis, alpha=alpha"),
    "scaled_sum": _scaled_sum,
    "coalesce": "y = kernels.coalesce(x); y.values(), y.indices(), kernels.is_coalesced(y)",
    "is_coalesced": "kernels.is_coalesced(x)",
    "to_dense": "kernels.to_dense(x)",
}

_SPARSE = ("coalesce", "is_coalesced", "to_dense")
_NO_GRADIENT = ("any", "all", "count_nonzero", "argmax", "argmin", "is_coalesced")


def _scope(op: str) -> Scope:
    scope = Scope(op, grad=op not in _NO_GRADIENT, out=op not in _SPARSE)
    return replace(scope, layouts=(*STRIDED, *BLOCKS)) if op == "scaled_sum" else scope


def _as_written(call: Call) -> Call:
    """Without the request to coalesce the input first, which PyTorch's own coalesce would serve."""
    return replace(call, inputs={"x": replace(call.x, coalesced=False)}) if call.x.coalesced else call


class TritonAdapter(TorchExpressionAdapter):
    imports = "import torch\n\nfrom opconform import kernels"
    lines = LINES

    def __init__(self, device: str) -> None:
        super().__init__("cuda" if device == "auto" and torch.cuda.is_available() else device)
        where = "cpu (simulated GPU)" if self.device == "cpu" else self.device
        self.declaration = Declaration("triton", triton.__version__, [_scope(op) for op in LINES], where)

    def line(self, call: Call) -> str:
        return "x = kernels.coalesce(x); " * call.x.coalesced + super().line(call)

    def loads(self, call: Call) -> dict[str, str]:
        return super().loads(_as_written(call))

    def lacks(self, call: Call) -> str | None:
        if call.out and call.grad:
            return "out= does not support autograd"
        if call.grad and call.x.layout in BLOCKS and call.grad.layout != call.x.layout:
            return "the upstream gradient of a blocked result must be blocked too"
        return None

    def refuses(self, error: Exception) -> bool:
        """The kernels check their arguments first, so an error from Triton or torch is a fault of theirs."""
        return isinstance(error, ValueError | IndexError | TypeError) and is_refusal(error)

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        with TorchMemory(_as_written(call), memory, self.device) as tensors:
            outputs = dict(self.run_on(call, tensors).outputs)
        parts = {"values": call.out or call.x, **{f"grad.{name}": one for name, one in call.inputs.items()}}
        for name, stored in outputs.items():
            if name in parts and parts[name].layout in BLOCKS:
                outputs[name] = from_blocks(stored)[:, : call.x.shape[1]]
        return Answer(outputs)
