"""Convolution and pooling."""

from opconform.adapters.tables import Entry

_ARGUMENTS = {
    "conv": "weight, bias, stride, padding, dilation, groups",
    "conv_transpose": "weight, bias, stride, padding, output_padding, groups, dilation",
    "max_pool": "kernel, stride, padding, dilation, ceil_mode",
    "avg_pool": "kernel, stride, padding, ceil_mode, count_include_pad, divisor_override",
    "adaptive_avg_pool": "output_size",
}

ENTRIES = {op: Entry(f"kernels.{op}(x, {arguments})", grad=True) for op, arguments in _ARGUMENTS.items()}
