"""The torch adapter as it is made for CUDA, with tensors that stay on the CPU. No card is involved."""

import pytest
import torch

from opconform.adapters.libraries.torch_adapter import TorchAdapter
from opconform.case import Case, TensorSpec
from opconform.generation.inputs import build_call
from opconform.reference import OPS
from opconform.workers.execution import execute

CALL = build_call(
    Case("a", "sum", {"x": TensorSpec("float32", (2,), fill=1)}, OPS["sum"].bind({}, "float32", (2,)))
)


def test_on_cuda_it_asks_for_full_precision_and_declares_how_mean_casts(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    matmul = torch.backends.cuda.matmul
    settings = [(matmul, f"allow_{name}_reduced_precision_reduction") for name in ("fp16", "bf16")]
    settings += [(torch.backends.cudnn, "allow_tf32")]
    assert all(getattr(*one) for one in settings)
    try:
        adapter = TorchAdapter("cuda")
        assert not any(getattr(*one) for one in settings)
    finally:
        for one in settings:
            setattr(*one, True)
    assert "allow_tf32 = False" in adapter.script(CALL) and "allow_tf32" not in TorchAdapter("cpu").script(
        CALL
    )
    assert adapter.declaration.dialect["mean_cast"][0] == "first"


@pytest.mark.parametrize("line", ["full()", "wrapped()"])
def test_a_full_card_is_no_failure(line):
    def full():
        raise torch.OutOfMemoryError("CUDA out of memory")

    def wrapped():
        raise RuntimeError("the compiler failed") from torch.OutOfMemoryError()

    adapter = TorchAdapter("cpu")
    adapter.lines = {"sum": line}
    adapter.namespace.update(full=full, wrapped=wrapped)
    assert execute(adapter, CALL).kind == "not-run"
