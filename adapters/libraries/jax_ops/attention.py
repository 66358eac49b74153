"""Attention, and the product of 8-bit floats with their scales."""

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOAT8


def _attention(call: Call) -> str:
    """JAX has the length before the heads."""
    mask = call.inputs.get("mask")
    masked = "" if mask is None else ", mask=mask" if mask.dtype == "bool" else ", bias=mask"
    operands = ", ".join(f"{name}.swapaxes(1, 2)" for name in ("q", "k", "v"))
    return f"jax.nn.dot_product_attention({operands}{masked}, scale=scale, is_causal=causal).swapaxes(1, 2)"


def _attention_lacks(call: Call) -> str | None:
    return "its values have the width of its keys" if call.shapes["v"][3:] != call.shapes["k"][3:] else None


def _scaled_lacks(call: Call) -> str | None:
    if not call.result:
        return None
    (rows, length), (x_rows, x_blocks), (y_blocks, y_columns) = (
        call.shapes[name] for name in ("x", "x_scale", "y_scale")
    )
    if (x_rows, y_columns) != (rows, call.result.shape[1]):
        return "each row of x and each column of y has scales of its own"
    if any(length % blocks or length < 2 * blocks for blocks in (x_blocks, y_blocks)):
        return "its blocks are whole, and of at least 2 elements"
    return None


ENTRIES = {
    "attention": Entry(_attention, _attention_lacks, grad=True),
    "scaled_matmul": Entry(
        "jax.lax.scaled_dot(x, y, lhs_scale=x_scale, rhs_scale=y_scale, preferred_element_type=dtype)",
        _scaled_lacks,
        dtypes=FLOAT8,
        without=("bias",),
        choices={"dtype": ("float32", "bfloat16")},
    ),
}
