"""Compiles our kernels for sm_90 and gfx942: each workload, and the forms of a kernel that no workload has.

    python benchmarks/kernel_forms.py [-k TEXT]

It prints each form that spills or does not fit, and exits 1 if there is one. The tests compile a sample.
"""

import argparse
import inspect
import sys
from functools import partial

import torch
from kernel_sweep import covering, problems

from opconform import kernels
from opconform.kernels import pointwise
from opconform.kernels.machine import tracing
from opconform.running.benchmark import WORKLOADS


def empty(*shape, dtype):
    return torch.empty(
        shape, dtype=dtype, device="meta", requires_grad=dtype.itemsize > 1 and dtype.is_floating_point
    )


def attention(dtype, width, mask=None, length=1024):
    q = empty(2, 4, length, width, dtype=dtype)
    return kernels.attention(q, q, q, mask and empty(length, length, dtype=mask).detach())


def scaled_matmul(dtype, block):
    x, scale = empty(1024, 1024, dtype=dtype), empty(1024, 1024 // block, dtype=torch.float32).detach()
    return kernels.scaled_matmul(x, x.T, scale, scale.T, scale[:, 0], dtype=torch.float16)


def rope(dtype, pairs):
    table = empty(1001, pairs, dtype=torch.float32).detach()
    return kernels.rope(empty(2, 7, 1001, 2 * pairs, dtype=dtype), table, table)


def image(dtype, rank):
    return empty(8, 131, *[33] * rank, dtype=dtype)


def convolution(op, dtype, rank):
    return getattr(kernels, op)(image(dtype, rank), empty(131, 131, *[3] * rank, dtype=dtype), padding=1)


def pool(op, dtype, rank):
    return getattr(kernels, op)(image(dtype, rank), 5)


def cross_entropy(dtype, classes):
    return kernels.cross_entropy(empty(4096, classes, dtype=dtype), empty(4096, dtype=torch.int64))


def group_norm(dtype):
    return kernels.group_norm(image(dtype, 2), empty(131, dtype=dtype), num_groups=1)


def topk(dtype, k):
    return kernels.topk(empty(512, 50257, dtype=dtype), k)[0]


def quantized(dtype):
    x, scale = empty(4095, 4095, dtype=torch.bfloat16), empty(4095, dtype=torch.float32).detach()
    return kernels.dequantize(kernels.quantize(x.detach(), scale, axis=0, dtype=dtype), scale, axis=0)


def astype(dtype):
    return kernels.astype(empty(2**24, dtype=torch.float32), dtype)


def elementwise(op):
    """In float64 where it can, which takes the most registers."""
    function, kinds = getattr(kernels, op), {"bitwise": torch.int64, "logical": torch.bool}
    x = empty(2**24, dtype=kinds.get(op.partition("_")[0], torch.float64))
    names = [name for name in inspect.signature(function).parameters if name in ("x", "y", "min", "max")]
    return function(*[x.bool()] * (op == "where"), *[x] * len(names))


FORMS = [
    (attention, torch.bfloat16, 128, torch.bfloat16),
    (attention, torch.float16, 64, torch.bool),
    (attention, torch.float16, 80, None, 1001),
    (attention, torch.bfloat16, 256),
    (attention, torch.float32, 64, torch.float32),
    (attention, torch.float32, 128),
    (attention, torch.float32, 256),
    (attention, torch.float64, 64),
    (attention, torch.float64, 128),  # beyond this width its backward pass spills, on the least tile there is
    (scaled_matmul, torch.int8, 1024),
    (scaled_matmul, torch.int8, 128),
    (scaled_matmul, torch.float8_e4m3fn, 128),
    (scaled_matmul, torch.float8_e5m2, 32),
    (rope, torch.float16, 20),
    (rope, torch.float64, 129),
    (convolution, "conv", torch.float16, 2),
    (convolution, "conv", torch.float32, 3),
    (convolution, "conv", torch.float16, 1),
    (convolution, "conv_transpose", torch.bfloat16, 3),
    (convolution, "conv_transpose", torch.float64, 1),
    (pool, "max_pool", torch.float64, 3),
    (pool, "avg_pool", torch.bfloat16, 3),
    (pool, "adaptive_avg_pool", torch.float64, 2),
    (cross_entropy, torch.float64, 1000),
    (group_norm, torch.float32),
    (topk, torch.bfloat16, 50),
    (quantized, torch.int8),
    (quantized, torch.float8_e4m3fn),
    (astype, torch.float8_e5m2),
    *[(elementwise, op) for op in pointwise.__all__ if op not in ("astype", "quantize", "dequantize")],
]


def launches(function, *arguments):
    """Forward and backward."""
    with tracing() as found:
        if (result := function(*arguments)).requires_grad:
            result.backward(torch.empty_like(result))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", metavar="TEXT", help="only the forms whose name holds TEXT")
    wanted = parser.parse_args().k
    forms = {f"workload {one.name}": one.launches for one in WORKLOADS}
    forms["rows, in each stage, dtype and tile"] = lambda: covering(WORKLOADS)
    forms |= {" ".join([form[0].__name__, *map(str, form[1:])]): partial(launches, *form) for form in FORMS}
    count = failed = 0
    for name in [name for name in forms if wanted in name]:
        count += len(own := forms[name]())
        for problem in problems(own):
            print(f"{name}: {problem}", flush=True)
            failed += 1
    print(f"{count} launches compiled for each target, {failed} problems")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
