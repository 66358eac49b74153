"""Flash attention, rotary embedding, and the product of 8-bit matrices."""

from opconform.adapters.tables import Entry
from opconform.kernels.attending.flash import WIDEST
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOAT8


def _too_wide(call: Call) -> str | None:
    widths = [size for name in "qv" for size in call.shapes[name][-1:]]
    return f"a head may be at most {WIDEST} wide" if max(widths, default=0) > WIDEST else None


ENTRIES = {
    "attention": Entry(
        "kernels.attention(q, k, v, mask, causal=causal, scale=scale)",
        _too_wide,
        grad=True,
        dialect={"half_scores": "accumulator"},
    ),
    "rope": Entry("kernels.rope(x, cos, sin, interleaved=interleaved, out=out)", grad=True, out=True),
    "scaled_matmul": Entry(
        "kernels.scaled_matmul(x, y, x_scale, y_scale, bias, dtype=dtype)", dtypes=(*FLOAT8, "int8")
    ),
}
