"""PyTorch in eager mode. Its answers are the default dialect."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import torch

from opconform.adapters.contract import Answer, Declaration, Outcome, Refusal, Unsupported, Variant
from opconform.adapters.memory import Placed
from opconform.adapters.tables import Table
from opconform.adapters.torch_tensors import TorchExpressionAdapter
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOATS

_TABLE = Table("opconform.adapters.libraries.torch_ops")

# torch.dtype's docs give the wide unsigned types only limited support. Which kernels take them, or take
# bool, depends on the version, the device and the code path. A missing one is a NotImplementedError.
_LIMITED = frozenset({"uint16", "uint32", "uint64", "bool"})

# By default cuBLAS may add partial products in the half dtype, and cuDNN may convolve float32 in TF32.
# Both are documented ("Numerical accuracy"), and these switch them off. A script shows them too.
_CUDA_SETTINGS = """

torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
torch.backends.cudnn.allow_tf32 = False"""
_CUDA_DIALECT = {
    "mean_cast": ("first", "torch.mean: the input is cast to dtype first, as ATen does except on a CPU"),
}


class TorchAdapter(TorchExpressionAdapter):
    lines = _TABLE.lines
    takes_graphs = True

    def __init__(self, device: str) -> None:
        self.imports += _CUDA_SETTINGS * (device == "cuda")
        super().__init__(device)
        warnings.simplefilter("ignore")
        scopes = _TABLE.scopes()
        if self.device == "cuda":  # cuBLAS multiplies no integers
            scopes = [replace(one, dtypes=FLOATS) if one.op == "matmul" else one for one in scopes]
        dialect = _CUDA_DIALECT if self.device == "cuda" else {}
        self.declaration = Declaration("torch", str(torch.__version__), scopes, self.device, dialect)

    def lacks(self, call: Call) -> str | None:
        if call.out and call.grad:
            return "functions with out= do not support automatic differentiation"
        return _TABLE.lacks(call)

    def each_way(self, call: Call, attempt: Callable[[], Outcome]) -> list[tuple[Variant | None, Outcome]]:
        outcomes: list[tuple[Variant | None, Outcome]] = []
        for way in _TABLE.entries[call.op].ways(call, self.device):
            exec(way.setup, self.namespace)
            with eval(way.context, self.namespace):
                outcomes.append((way, attempt()))
        return outcomes or super().each_way(call, attempt)

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        try:
            return super().run(call, memory)
        except Refusal as refusal:
            if call.result and isinstance(refusal.__cause__, NotImplementedError):
                dtypes = {call.result.dtype, *(tensor.dtype for tensor in call.inputs.values())}
                if limited := dtypes & _LIMITED:
                    raise Unsupported(f"has no kernel for this call in {min(limited)}") from None
            raise
