"""Elementwise ops and activations."""

from torch.nn import functional

from opconform.running.benchmark.workload import Workload

_LONG, _RAGGED, _ROWS = ((2**26,), (2**12,)), ((2**26 + 3,), (2**12 + 3,)), ((16384, 4096), (2, 4096))

WORKLOADS = [
    Workload("add", "float32", *_RAGGED, others=lambda shape: {"y": shape}),
    Workload("multiply", "bfloat16", *_ROWS, others=lambda shape: {"y": shape}),
    Workload("gelu", "bfloat16", *_LONG, baseline=functional.gelu),
    Workload("silu", "float16", *_LONG, gradient=True, baseline=functional.silu),
]
