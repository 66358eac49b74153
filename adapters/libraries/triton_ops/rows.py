"""Reductions, scans, normalisations, matmul and the sparse ops."""

from opconform.adapters.expressions import Line
from opconform.adapters.tables import Entry
from opconform.reference import Call, Destination, Tensor
from opconform.reference.model.layouts import BLOCKS, STRIDED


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


_LINES: dict[str, Line] = {
    **_lines("sum nansum mean nanmean prod", "x, axis, keepdims=keepdims, dtype=dtype"),
    **_lines("amax amin argmax argmin any all count_nonzero logsumexp", "x, axis, keepdims=keepdims"),
    **_lines("var std", "x, axis, keepdims=keepdims, correction=correction"),
    **_lines("vector_norm", "x, axis, keepdims=keepdims, ord=ord"),
    **_lines("cumsum cumprod", "x, axis, dtype=dtype"),
    **_lines("logcumsumexp cummax cummin softmax log_softmax", "x, axis"),
    **_lines("layer_norm rms_norm", "x, weight, bias, eps=eps"),
    **_lines("matmul", "x, y"),
    **_lines("index_add", "x, index, source, axis, alpha=alpha"),
    "coalesce": "y = kernels.coalesce(x); y.values(), y.indices(), kernels.is_coalesced(y)",
    "is_coalesced": "kernels.is_coalesced(x)",
    "to_dense": "kernels.to_dense(x)",
}

_SPARSE = ("coalesce", "is_coalesced", "to_dense")
_NO_GRADIENT = ("any", "all", "count_nonzero", "argmax", "argmin", "is_coalesced")


ENTRIES = {op: Entry(line, grad=op not in _NO_GRADIENT, out=op not in _SPARSE) for op, line in _LINES.items()}
ENTRIES["scaled_sum"] = Entry(_scaled_sum, grad=True, out=True, layouts=(*STRIDED, *BLOCKS))
