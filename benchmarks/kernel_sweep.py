"""Compiles launch configurations for sm_90 and gfx942, and lists any that spill or do not fit.

python benchmarks/kernel_sweep.py [--op OP]... [--dtype DTYPE]... [--target TARGET]... [--sample N] [--seed N]

A configuration is a kernel, its stages, a dtype and a tile. With no options this compiles every op in every
dtype on every tile, aligned and not, which takes hours. It covers the ops along rows.
kernel_forms.py compiles each of their stages, dtypes and tiles once, and the other kernels.
"""

import argparse
import functools
import itertools
import math
import random
import sys
from collections.abc import Callable, Iterable, Iterator

import torch
from kernel_compile import SHARED_BYTES, TARGETS, compile_launch, tensors_of

from opconform import kernels
from opconform.kernels.machine import GPU, Launch, tracing
from opconform.kernels.numerics import TRITON_DTYPES
from opconform.kernels.segments import sum_runs
from opconform.running.benchmark.workload import Workload

DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in TRITON_DTYPES}
_REGISTERS = 2**16  # of one multiprocessor of sm_90

# Shapes and the axis to work along. Together they reach every tile that a GPU is given.
ALONG_ROWS = [((2**13, 2**power), 1) for power in range(GPU.whole_row.bit_length())]
ACROSS_ROWS = [((2**16, 2**power), 0) for power in range(1, GPU.across.bit_length())]
SHORT_COLUMNS = [((2**power, 2**16), 0) for power in range(1, 8)]
SPLIT_ROWS = [((2, 2**20), 1)]
SHAPES = ALONG_ROWS + ACROSS_ROWS + SHORT_COLUMNS + SPLIT_ROWS


def ragged(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Takes the same tiles without vector loads, which needs the most registers."""
    return tuple(size - (size > 2) for size in shape)


def _vector(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape[-1]).requires_grad_(x.requires_grad)


def _index_add(x, axis):
    return kernels.index_add(x, x.new_empty(x.shape[axis], dtype=torch.int64), x, axis)


def _coalesce(x, axis):
    """Its small launches need real indices. The large one does not."""
    indices = torch.zeros((2, 3), dtype=torch.int64)
    kernels.coalesce(
        torch.sparse_coo_tensor(indices, torch.ones(3, dtype=x.dtype), (2, 2), check_invariants=True)
    )
    keys = x.new_empty(x.shape[axis], dtype=torch.int32)
    sum_runs(keys, keys.long(), x.detach(), axis, torch.empty_like(x))


def _scaled_sum(x, axis):
    other = x if axis else x.new_empty(x.shape[::-1]).T
    blocked = x if axis else kernels.Blocked.empty(x.shape, 8, dtype=x.dtype, device="meta")
    return kernels.scaled_sum([x, other, blocked, *[x] * 5], [1] * 8)


_SPECIAL = {
    "layer_norm": lambda x, axis: kernels.layer_norm(x if axis else x.T, *[_vector(x if axis else x.T)] * 2),
    "rms_norm": lambda x, axis: kernels.rms_norm(x if axis else x.T, _vector(x if axis else x.T)),
    "matmul": lambda x, axis: kernels.matmul(x, x.T) if axis else kernels.matmul(x.T, x),
    "matmul with a vector": lambda x, axis: kernels.matmul(x if axis else x.T, _vector(x if axis else x.T)),
    "index_add": _index_add,
    "coalesce": _coalesce,
    "scaled_sum": _scaled_sum,
    **{
        f"vector_norm {order}": functools.partial(kernels.vector_norm, ord=order)
        for order in (0, 1, 3, math.inf)
    },
}
# to_dense launches what coalesce does, and is_coalesced nothing.
CALLS: dict[str, Callable] = {
    name: getattr(kernels, name)
    for name in kernels.__all__
    if name not in ("Blocked", "is_coalesced", "to_dense")
    and getattr(kernels, name).__module__.rpartition(".")[0] == kernels.__name__
} | _SPECIAL


def launches_of(op: str, dtype: torch.dtype, shape: tuple[int, ...], axis: int) -> list[Launch]:
    """Forward and backward. There are none for a dtype that the op refuses."""
    x = torch.empty(shape, dtype=dtype, device="meta", requires_grad=dtype.is_floating_point)
    with tracing(GPU) as launches:
        try:
            result = CALLS[op](x, axis)
        except TypeError:
            if dtype.is_floating_point:
                raise
            return []
        result = result[0] if isinstance(result, tuple) else result
        if result is not None and result.requires_grad:
            result.backward(torch.empty_like(result))
    return launches


def features(launch: Launch) -> set:
    """What a covering set of launches must hold at least once."""
    given, kernel = launch.arguments, launch.kernel.__name__
    dtype = next(iter(tensors_of(given).values())).dtype
    return {
        (kernel, given.get("steps", 1) > 1, given.get("chunks", 1) > 1),
        (kernel == "matmul_kernel", dtype),  # its instructions differ with the dtype
        (given["ROWS"], given["COLUMNS"]),
        (kernel, str(given["INDEX"])),
        *(value.fn for value in given.values() if hasattr(value, "fn")),
    }


def covering(workloads: Iterable[Workload]) -> list[Launch]:
    """Few launches that, with those of the workloads, hold each stage, dtype, tile and width of offsets."""
    known = [launch for workload in workloads if workload.op in CALLS for launch in workload.launches()]
    shapes = [(ragged(shape), axis) for shape, axis in SHAPES]
    floats = [dtype for dtype in DTYPES.values() if dtype.is_floating_point]
    draw = random.Random(0)
    calls = [(op, draw.choice(floats), *draw.choice(shapes)) for op in CALLS for _ in range(4)]
    calls += [(op, torch.float32, (2, 2**31 + 1), 1) for op in CALLS]
    calls += [(op, torch.float32, *shape) for op in ("softmax", "cummax") for shape in shapes]
    calls += [(op, dtype, *draw.choice(shapes)) for op in ("amin", "cumsum") for dtype in DTYPES.values()]
    calls += [("matmul", dtype, (255, 255), 1) for dtype in DTYPES.values()]
    candidates = [(launch, features(launch)) for call in calls for launch in launches_of(*call)]
    missing = set().union(*(own for _, own in candidates)).difference(*map(features, known))
    chosen = []
    while missing:
        launch, own = max(candidates, key=lambda candidate: len(candidate[1] & missing))
        chosen.append(launch)
        missing -= own
    return chosen


def describe(launch: Launch) -> str:
    stages = [value.__name__ for value in launch.arguments.values() if hasattr(value, "fn")]
    tile = "x".join(str(size) for name, size in launch.arguments.items() if name in ("ROWS", "COLUMNS"))
    dtype = next(iter(tensors_of(launch.arguments).values())).dtype
    return f"{launch.kernel.__name__}({', '.join(stages)}) {dtype} {tile}, {launch.warps} warps"


def problems(launches: Iterable[Launch], targets: Iterable[str] = TARGETS) -> Iterator[str]:
    for launch, target in itertools.product(launches, targets):
        compiled = compile_launch(launch, target)
        if compiled.spilled_bytes:
            yield f"{describe(launch)} spills {compiled.spilled_bytes} bytes on {target}"
        if target == "sm_90" and compiled.registers * 32 * launch.warps > _REGISTERS:
            yield f"{describe(launch)} needs more registers than a multiprocessor has"
        if compiled.shared_bytes > SHARED_BYTES[target]:
            yield f"{describe(launch)} needs {compiled.shared_bytes} bytes of shared memory on {target}"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in {"op": CALLS, "dtype": DTYPES, "target": TARGETS}.items():
        parser.add_argument(f"--{name}", action="append", choices=list(choices))
    parser.add_argument("--sample", type=int, metavar="N", help="only N of the calls, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    shapes = dict.fromkeys((one, axis) for shape, axis in SHAPES for one in (shape, ragged(shape)))
    calls = list(itertools.product(options.op or CALLS, options.dtype or DTYPES, shapes))
    random.Random(options.seed).shuffle(calls)
    count = found = 0
    for op, dtype, (shape, axis) in calls[: options.sample]:
        launches = launches_of(op, DTYPES[dtype], shape, axis)
        count += len(launches)
        for problem in problems(launches, options.target or TARGETS):
            found += 1
            print(f"{op} {dtype} {list(shape)} axis {axis}: {problem}", flush=True)
    print(
        f"{len(calls[: options.sample])} of {len(calls)} calls: {count} launches compiled, {found} problems"
    )
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
