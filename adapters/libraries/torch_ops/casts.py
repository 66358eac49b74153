"""Casts, and the quantized_decomposed ops that torch.export emits."""

import torch
from packaging.version import Version

from opconform.adapters.tables import Entry
from opconform.reference import Call
from opconform.reference.model.dtypes import ALL_DTYPES, FLOAT8
from opconform.reference.model.quantization import QUANTIZED, whole_range

_REGISTER = "import torch.ao.quantization.fx._decomposed"
# Pull request 178817, "Properly saturate E4M3 on finite-overflow", came with 2.12.
OVERFLOW = {"float8_overflow": "nonfinite"} if Version(torch.__version__).release < (2, 12) else {}


def _quantizing(call: Call) -> str:
    into, args = call.op == "quantize", call.args
    dtype = args["dtype"] if into else call.x.dtype
    least, most = map(int, whole_range(dtype))
    low = least if args.get("quant_min") is None else "quant_min"
    high = most if args.get("quant_max") is None else "quant_max"
    zero_point = "zero_point" if "zero_point" in call.inputs else "torch.zeros_like(scale, dtype=torch.int32)"
    limits = f"{low}, {high}, torch.{dtype}"
    if args["block_size"]:
        kind, rest = "channel_group", f"{limits}, block_size" + ", dtype or scale.dtype" * (not into)
    else:
        kind, rest = (
            ("tensor.tensor", limits) if args["axis"] is None else ("channel", f"axis % x.ndim, {limits}")
        )
        rest += ", out_dtype=dtype or scale.dtype" * (not into)
    return f"{_REGISTER}; torch.ops.quantized_decomposed.{call.op}_per_{kind}(x, scale, {zero_point}, {rest})"


def _lacks(call: Call) -> str | None:
    x, axis, block = call.x, call.args["axis"], call.args["block_size"]
    if not call.result:
        return "the quantized_decomposed ops are for exported graphs, whose calls are valid"
    if block and (
        isinstance(block, tuple) or block < 2 or x.ndim != 2 or axis in (0, -2) or x.shape[1] % block
    ):
        return "groups are whole, of at least 2 elements, and along the rows of a matrix"
    if x.dtype in ("uint16", *FLOAT8) and (block or axis is not None):
        return f"{x.dtype} has only limited support, which leaves out the promotion that several scales need"
    if block and call.op == "quantize" and (x.values != x.values).any():
        return "quantize_per_channel_group refuses NaN"
    return "an empty tensor has no groups" if block and not x.size else None


ENTRIES = {
    "astype": Entry("x.to(dtype)", dtypes=ALL_DTYPES, grad=True, dialect=OVERFLOW),
    "quantize": Entry(_quantizing, _lacks, dtypes=("float16", "bfloat16", "float32", *FLOAT8)),
    "dequantize": Entry(_quantizing, _lacks, dtypes=QUANTIZED),
}
