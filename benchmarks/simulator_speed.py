"""Times the simulator, with all its checks on, against Triton's interpreter on the same kernels.

    python benchmarks/simulator_speed.py

Exits 1 if a ratio is below its goal. Times are CPU time on one thread: the best launch after the first.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["TRITON_ALWAYS_COMPILE"] = "1"  # so that a first launch makes its IR

import subprocess
import sys
import time
import tracemalloc

import torch
import triton
import triton.language as tl

from opconform.simulator.driver import simulated_driver
from opconform.simulator.memory import mark_unwritten


def softmax(X, Y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    x = tl.load(X + at, mask=columns < n, other=-float("inf")).to(tl.float32)
    powers = tl.exp(x - tl.max(x))
    tl.store(Y + at, powers / tl.sum(powers), mask=columns < n)


def matmul(A, B, C, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        inner = start + tl.arange(0, K)
        a = tl.load(A + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), other=0.0)
        b = tl.load(B + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(a, b, total)
    tl.store(C + rows * n + columns, total, (rows < m) & (columns < n))


def looped_sum(X, Y, n, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(X + tl.program_id(0) * n + at, mask=at < n, other=0.0)
    tl.store(Y + tl.program_id(0), tl.sum(total))


def rows(count, length, block=None, in_place=False):
    x = torch.randn(count, length)
    y = x if in_place else mark_unwritten(torch.empty_like(x))
    arguments = x, y, length, block or triton.next_power_of_2(length)
    return softmax, (count,), arguments, y, x.softmax(1)


def product(size, dtype):
    a, b = torch.randint(-4, 5, (2, size, size)).to(dtype)
    c = mark_unwritten(torch.empty(size, size))
    grid = (triton.cdiv(size, 64),) * 2
    return matmul, grid, (a, b, c, size, size, size, 64, 64, 32), c, a.float() @ b.float()


def long_loop():
    x, y = torch.rand(2, 16000), torch.zeros(2)
    return looped_sum, (2,), (x, y, 16000, 32), y, x.sum(1)


WORKLOADS = {
    "tiny launch: softmax of [4, 33]": (5, lambda: rows(4, 33)),
    "wide rows: softmax of [256, 1000]": (25, lambda: rows(256, 1000)),
    "many programs: softmax of [4000, 33]": (300, lambda: rows(4000, 33)),
    "tiled matmul: 500 cubed, float32": (5, lambda: product(500, torch.float32)),
    "tiled matmul: 500 cubed, float16": (5, lambda: product(500, torch.float16)),
    "one program: softmax of [1, 33]": (None, lambda: rows(1, 33)),
    "in place: softmax of [256, 1000]": (None, lambda: rows(256, 1000, in_place=True)),
    "very wide rows: softmax of [16, 50000]": (None, lambda: rows(16, 50000)),
    "mostly masked: [4, 33] in blocks of 2^20": (None, lambda: rows(4, 33, 2**20)),
    "long loop: 2 programs, 500 rounds": (None, long_loop),
}


def timed(kernel, grid, arguments, result, expected):
    """The first launch, and the best of those in the next second."""
    times = []
    while sum(times[1:]) < 1:
        start = time.process_time()
        kernel[grid](*arguments)
        times.append(time.process_time() - start)
        if len(times) == 1:
            torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-6)
    return times[0], min(times[1:])


def measure(make):
    torch.manual_seed(0)
    function, *rest = make()
    if os.environ.get("TRITON_INTERPRET"):
        return timed(triton.jit(function), *rest)
    with simulated_driver():
        return timed(triton.jit(function), *rest)


def peak_megabytes(programs):
    x, y = torch.randn(programs, 8), torch.zeros(programs, 8)
    kernel = triton.jit(softmax)
    with simulated_driver():
        kernel[(1,)](x, y, 8, 64)
        tracemalloc.start()
        kernel[(programs,)](x, y, 8, 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, y.nbytes / 1e6


def main():
    if sys.argv[1:] == ["--interpreter"]:
        for name in sys.stdin:
            print(measure(WORKLOADS[name.strip()][1])[1], flush=True)
        return 0
    # The interpreter has a process of its own, since it is chosen when Triton is imported.
    command, pipe = [sys.executable, __file__, "--interpreter"], subprocess.PIPE
    environment, missed = os.environ | {"TRITON_INTERPRET": "1"}, False
    measure(lambda: rows(1, 1))  # Triton imports its code generator on first use
    print(f"{'ms':42}{'first':>9}{'later':>9}{'interpreter':>13}{'ratio':>8}{'goal':>6}")
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as interpreter:
        for name, (goal, make) in WORKLOADS.items():
            print(name, file=interpreter.stdin, flush=True)
            theirs = float(interpreter.stdout.readline())
            first, ours = measure(make)
            missed |= theirs / ours < (goal or 0)
            times = f"{first * 1e3:9.2f}{ours * 1e3:9.2f}{theirs * 1e3:13.2f}"
            print(f"{name:42}{times}{theirs / ours:8.1f}{goal or '':>6}")
    for programs in (10**4, 10**6):
        peak, output = peak_megabytes(programs)
        print(f"{programs:,} programs: {peak:.1f} MB at the peak, for an output of {output:.1f} MB")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
