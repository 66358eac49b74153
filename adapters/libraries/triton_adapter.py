"""Our own Triton kernels: on the GPU if there is one, else on the simulated one."""

import os
from dataclasses import replace

# CI without a GPU often sets this for its own tests. Triton reads it as it loads, and then cannot compile.
os.environ.pop("TRITON_INTERPRET", None)

import torch
import triton

from opconform.adapters.contract import Answer, Declaration
from opconform.adapters.exceptions import is_refusal
from opconform.adapters.memory import Placed
from opconform.adapters.tables import Table
from opconform.adapters.torch_tensors import TorchExpressionAdapter, TorchMemory
from opconform.reference import Call
from opconform.reference.model.layouts import BLOCKS, from_blocks

_TABLE = Table("opconform.adapters.libraries.triton_ops")


def _as_written(call: Call) -> Call:
    """Without the request to coalesce the input first, which PyTorch's own coalesce would serve."""
    return replace(call, inputs={"x": replace(call.x, coalesced=False)}) if call.x.coalesced else call


class TritonAdapter(TorchExpressionAdapter):
    imports = "import torch\n\nfrom opconform import kernels"
    lines = _TABLE.lines

    def __init__(self, device: str) -> None:
        super().__init__("cuda" if device == "auto" and torch.cuda.is_available() else device)
        where = "cpu (simulated GPU)" if self.device == "cpu" else self.device
        self.declaration = Declaration("triton", triton.__version__, _TABLE.scopes(), where)

    def line(self, call: Call) -> str:
        return "x = kernels.coalesce(x); " * call.x.coalesced + super().line(call)

    def loads(self, call: Call) -> dict[str, str]:
        return super().loads(_as_written(call))

    def lacks(self, call: Call) -> str | None:
        if call.out and call.grad:
            return "out= does not support autograd"
        if call.grad and call.x.layout in BLOCKS and call.grad.layout != call.x.layout:
            return "the upstream gradient of a blocked result must be blocked too"
        return _TABLE.lacks(call)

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
