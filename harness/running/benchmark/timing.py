"""Judging and timing a workload in this process."""

import sys
from collections.abc import Callable
from typing import Any

import torch
import triton

from opconform import kernels
from opconform.kernels.machine import tracing
from opconform.reference import OPS
from opconform.running.benchmark.workload import (
    BANDWIDTH_SHARE,
    Function,
    Shape,
    Workload,
    dense_parts,
    least_bytes,
)
from opconform.running.inline import InlineBackend

HEADINGS = ("Microseconds", "GB/s", "x eager", "x torch.compile", "Of a copy", "Target", "Met")
_Clock = Callable[[Function], float]


def plain(value: Any) -> Any:
    """PyTorch has no blocked layouts, so it gets the nearest thing: channels last."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, kernels.Blocked):
        return value
    out = value.data.new_empty(value.shape).to(memory_format=torch.channels_last)
    return kernels.scaled_sum([value], [1], out=out)


def gpu_seconds(call: Function) -> float:
    """The median, with the cache flushed before each run."""
    return float(triton.testing.do_bench(call, return_mode="median")) / 1e3


def _compiled_ratio(workload: Workload, inputs: list[Any], ours: float, seconds: _Clock) -> str:
    if OPS[workload.op].signature.sparse:
        return "no sparse inputs"
    torch.compiler.reset()
    try:
        # Donated buffers would forbid running one backward pass many times.
        with torch._functorch.config.patch(donated_buffer=False):
            function = torch.compile(workload.eager(), fullgraph=True)
            return f"{seconds(workload.prepare(function, inputs)[0]) / ours:.2f}"
    except torch._dynamo.exc.TorchDynamoException as error:
        print(f"{workload.name}: torch.compile failed: {error}", file=sys.stderr)
        return "did not compile"


def timed_cells(workload: Workload, shape: Shape, device: str, seconds: _Clock = gpu_seconds) -> list[Any]:
    """One for each of `HEADINGS`."""
    inputs = workload.inputs(shape, device)
    call, read = workload.prepare(workload.ours(), inputs)
    size, ours = least_bytes(read, call()), seconds(call)
    eager = seconds(workload.prepare(workload.eager(), plain(inputs))[0]) / ours
    compiled = _compiled_ratio(workload, plain(inputs), ours, seconds)
    # Random bytes, since a GPU can move zeros faster.
    source, copied = torch.randint(256, (2, size // 32 * 16), dtype=torch.uint8, device=device)
    copy = seconds(lambda: copied.copy_(source)) / ours
    met = eager >= workload.target or (workload.is_bandwidth_bound and copy >= BANDWIDTH_SHARE)
    figures = [f"{ours * 1e6:.0f}", f"{size / ours / 1e9:.0f}", f"{eager:.2f}", compiled, f"{copy:.0%}"]
    return [*figures, workload.target, "yes" if met else "no"]


def repeats(workload: Workload, shape: Shape, device: str) -> bool:
    """Whether several runs give the same bits. A race is likeliest to show on a full GPU."""
    call, _ = workload.prepare(workload.ours(), workload.inputs(shape, device))
    first, *others = (dense_parts(call())[0].flatten().view(torch.uint8) for _ in range(4))
    return all(torch.equal(first, other) for other in others)


def checked(workload: Workload, backend: InlineBackend, full_size: bool = False) -> str | None:
    """What is wrong with the workload's results, if anything."""
    with tracing(None if full_size else workload.small_machine()):
        [result] = backend.judge([workload.case(workload.shape if full_size else workload.small)])
    return None if result.verdict == "pass" else f"{result.call}: {result.failure or result.reason}"


def unrepeatable(workload: Workload, shape: Shape, device: str) -> str | None:
    return None if repeats(workload, shape, device) else "the same input gave different bits"
