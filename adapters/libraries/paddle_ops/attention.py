"""Attention. Paddle's rotary embedding and its products of bytes have no CPU kernel."""

from opconform.adapters.libraries.paddle_ops import F, Function
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOATS

_SWAP = ".transpose([0, 2, 1, 3])"  # Paddle has the heads after the positions


def _lacks(call: Call) -> str | None:
    both = call.args["causal"] and "mask" in call.inputs
    return "its docs say that a mask is ignored beside is_causal" if both else None


ENTRIES = {
    "attention": Function(
        f"{F}.scaled_dot_product_attention(q{_SWAP}, k{_SWAP}, v{_SWAP}, mask, is_causal=causal, scale=scale)"
        + _SWAP,
        _lacks,
        kernels=["softmax"],
        takes=FLOATS,
        reads_shapes=True,
    )
}
