"""Attention in each of its back ends, rotary embedding, and the product of 8-bit floats."""

from opconform.adapters.contract import Variant
from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOAT8
from opconform.reference.model.layouts import ROW_MAJOR

# On a CPU, the flash back end is the only fused one.
_FUSED = {"cpu": ("FLASH_ATTENTION",), "cuda": ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION")}
_SETUP = "from torch.nn.attention import SDPBackend, sdpa_kernel"


def _back_ends(call: Call, device: str) -> list[Variant]:
    """One that cannot take the call leaves it to the math back end, whose answer is then judged once."""
    orders = {name: f"[SDPBackend.{name}, SDPBackend.MATH], set_priority=True" for name in _FUSED[device]}
    orders = {"MATH": "SDPBackend.MATH"} | orders
    return [Variant(f"SDPBackend.{name}", _SETUP, f"sdpa_kernel({order})") for name, order in orders.items()]


def _attention(call: Call) -> str:
    grouped = ", enable_gqa=True" * (call.shapes["q"][1:2] != call.shapes["k"][1:2])
    arguments = f"q, k, v, attn_mask=mask, is_causal=causal, scale=scale{grouped}"
    return f"torch.nn.functional.scaled_dot_product_attention({arguments})"


def _attention_lacks(call: Call) -> str | None:
    return (
        "takes attn_mask or is_causal, but not both"
        if call.args["causal"] and "mask" in call.inputs
        else None
    )


def _rope_lacks(call: Call) -> str | None:
    if any(call.shapes[name][:-2] != call.x.shape[:1] for name in ("cos", "sin")):
        return "without position_ids, it needs a table for each sequence"
    if any(tensor.dtype != call.x.dtype for tensor in call.inputs.values()):
        return "ONNX gives the tables the dtype of x"
    return None


def _scaled_lacks(call: Call) -> str | None:
    scales = call.shapes["x_scale"], call.shapes["y_scale"]
    if call.result and scales not in (
        ((1, 1), (1, 1)),
        ((call.result.shape[0], 1), (1, call.result.shape[1])),
    ):
        return "on a CPU it scales by tensor or by row"
    if any(tensor.layout not in ROW_MAJOR for tensor in (call.inputs["x_scale"], call.inputs["y_scale"])):
        return "its scales must be contiguous"
    return None


ENTRIES = {
    "attention": Entry(
        _attention,
        _attention_lacks,
        ways=_back_ends,
        grad=True,
        # Its docs: "all intermediates are kept in torch.float" for half inputs, in the math back end too.
        dialect={"half_scores": "accumulator"},
    ),
    "rope": Entry(
        "torch.onnx.ops.rotary_embedding(x, cos, sin, interleaved=interleaved)", _rope_lacks, errors=False
    ),
    "scaled_matmul": Entry(
        "torch._scaled_mm(x, y, x_scale, y_scale, bias, out_dtype=dtype)", _scaled_lacks, dtypes=FLOAT8
    ),
}
