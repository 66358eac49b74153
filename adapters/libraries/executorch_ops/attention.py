"""The flash attention of ExecuTorch's LLM extension, called as its ReplaceSDPAWithCustomSDPAPass calls it."""

import math

from opconform.adapters.libraries.executorch_ops.programs import Entry, Program, kernel, temporary, view
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import HALVES


def _by_position(shape: Shape) -> Shape:
    batch, heads, length, width = shape
    return batch, length, heads, width


def _mask(call: Call) -> tuple[Program, str | None]:
    """The kernel adds a float32 matrix to the scores."""
    if not (mask := call.inputs.get("mask")):
        return Program(), None
    program = view("mask", mask.shape[-2:])
    if mask.dtype != "bool":
        return program, "mask"
    for name, number in (("seen", 0.0), ("hidden", -math.inf)):
        program += temporary(name, "float32", ()) + kernel("scalar_tensor.out", number, outs=(name,))
    program += temporary("added", "float32", mask.shape[-2:])
    return program + kernel("where.self_out", "mask", "seen", "hidden", outs=("added",)), "added"


def _attention(call: Call, out: Shape) -> Program:
    program, mask = _mask(call)
    turned = {name: f"{name} by position" for name in "qkv"}
    for name, copy in turned.items():
        program += temporary(copy, call.inputs[name].dtype, _by_position(call.shapes[name]))
        program += kernel("transpose_copy.int_out", name, 1, 2, outs=(copy,))
    scale = call.args["scale"]
    arguments = (*turned.values(), 0, mask, 0.0, call.args["causal"], None if scale is None else float(scale))
    program += temporary("attended", call.x.dtype, _by_position(out))
    program += kernel("llama::custom_sdpa.out", *arguments, outs=("attended",))
    return program + kernel("transpose_copy.int_out", "attended", 1, 2)


def _lacks(call: Call) -> str | None:
    q, k, v = (call.shapes[name] for name in "qkv")
    if q[-1] != v[-1]:
        return "custom_sdpa gives a result of the shape of q"
    if mask := call.inputs.get("mask"):
        if call.args["causal"]:
            return "custom_sdpa takes attn_mask or is_causal, but not both"
        if mask.dtype in HALVES:
            return "custom_sdpa takes a mask of float32"
        if mask.shape[-2:] != (q[2], k[2]) or math.prod(mask.shape[:-2]) != 1:
            return "custom_sdpa takes one mask of [queries, keys] for all heads"
    return None


# The pass works on an exported graph, whose calls are valid.
ENTRIES = {"attention": Entry(_attention, _lacks, "default", dtypes=(*HALVES, "float32"), errors=False)}
