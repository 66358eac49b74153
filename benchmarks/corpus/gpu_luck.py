"""Triton kernels whose faults a GPU shows only by luck, each beside a correct twin."""

import torch
import triton
import triton.language as tl

from corpus.parts import MATRICES, ROWS, Entries

TRITON = {"arrays": "torch", "layouts": ["contiguous"]}
total = Entries("sum", ROWS | TRITON)
softmax = Entries("softmax", ROWS | TRITON | {"supports": lambda call: call.x.shape[1] <= 4096})
matmul = Entries("matmul", MATRICES | TRITON | {"dtypes": ["float32"]})


# One program for four rows: what it reads and writes at the edges.


@triton.jit
def _rows(x, out, m, n, FAULT: tl.constexpr, STEP: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * 4 + tl.arange(0, 4)
    sums = tl.zeros([4, BLOCK], tl.float32)
    for start in range(0, n, STEP if STEP else BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        at, inside = x + rows[:, None] * n + columns, (rows[:, None] < m) & (columns < n)
        if FAULT == "load":
            values = tl.where(inside, tl.load(at, rows[:, None] < m), 0)
        elif FAULT == "other":
            values = tl.load(at, inside)
        else:
            values = tl.where(inside, tl.load(at, inside), 0)
        sums += values.to(tl.float32)
    tl.store(out + rows, tl.sum(sums, 1), None if FAULT == "store" else rows < m)


_tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (2048, 4096)], key=["n"])(_rows)


def by_rows(fault="", step=0, kernel=None):
    def row_sum(x):
        out, block = x.new_empty(len(x)), {} if kernel else {"BLOCK": 64 if x.shape[1] <= 256 else 4096}
        (kernel or _rows)[(triton.cdiv(len(x), 4),)](x, out, *x.shape, fault, step, **block)
        return out

    return row_sum


def few_rows(call):
    return call.x.shape[0] <= 256


total.correct("triton-masked-lanes-dropped", by_rows())
total.faulty("triton-load-past-the-end", by_rows("load"))
total.faulty("triton-store-past-own-output", by_rows("store"))
total.faulty("triton-no-other", by_rows("other"))
total.correct("triton-every-configuration", by_rows(kernel=_tuned), supports=few_rows)
total.faulty("triton-second-configuration", by_rows(step=2048, kernel=_tuned), supports=few_rows)


# Several programs for one row: how they come together.


@triton.jit
def _split(x, sums, locks, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x + row * n + columns, columns < n, other=0).to(tl.float32))
    if HOW == "atomic":
        tl.atomic_add(sums + row, part)
    else:
        if HOW != "bare":
            while tl.atomic_cas(locks + row, 0, 1) == 1:
                pass
        before = tl.load(sums + row)
        if HOW == "early":
            tl.atomic_xchg(locks + row, 0)
        tl.store(sums + row, before + part)
        if HOW == "lock":
            tl.debug_barrier()
            tl.atomic_xchg(locks + row, 0)


def split(how, cleared=True):
    def row_sum(x):
        (m, n), block = x.shape, 64 if x.shape[1] <= 512 else 8192
        sums = (torch.zeros if cleared else torch.empty)(m, device=x.device)
        locks = torch.zeros(m, dtype=torch.int32, device=x.device)
        _split[(m, max(triton.cdiv(n, block), 1))](x, sums, locks, n, how, block)
        return sums.to(x.dtype)

    return row_sum


# By the PTX manual, atom.add.f32 on global memory flushes subnormals.
total.correct("triton-atomics", split("atomic"), dialect={"flush_subnormals": "not_float16"})
total.correct("triton-lock", split("lock"), supports=few_rows)
total.faulty("triton-update-without-lock", split("bare"))
total.faulty("triton-lock-released-early", split("early"), supports=few_rows)
total.faulty("triton-atomics-on-empty", split("atomic", cleared=False))


# bfloat16 arithmetic, and the precision of tl.dot.


@triton.jit
def _softmax(x, out, n, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    row = tl.load(x + at, inside, other=float("-inf"))
    top = tl.max(row)
    shifted = row.to(tl.float32) - top if WIDE else (row - top.to(row.dtype)).to(tl.float32)
    weights = tl.exp(shifted)
    tl.store(out + at, weights / tl.sum(weights), inside)


def in_one_block(wide):
    def row_softmax(x):
        out = torch.empty_like(x)
        _softmax[(len(x),)](x, out, x.shape[1], wide, 64 if x.shape[1] <= 64 else 4096)
        return out

    return row_softmax


softmax.correct("triton-shift-in-float32", in_one_block(True), dtypes=["bfloat16"])
softmax.faulty("triton-shift-in-bfloat16", in_one_block(False), dtypes=["bfloat16"])


@triton.jit
def _matmul(x, y, out, m, n, k, PRECISION: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    sums = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        left = tl.load(x + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), other=0)
        right = tl.load(y + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), other=0)
        sums = tl.dot(left, right, sums, input_precision=PRECISION)
    tl.store(out + rows * n + columns, sums, (rows < m) & (columns < n))


def tiled(precision):
    def product(x, y):
        (m, k), n = x.shape, y.shape[1]
        out = x.new_empty(m, n)
        _matmul[(triton.cdiv(m, 64), triton.cdiv(n, 64))](x, y, out, m, n, k, precision, 64)
        return out

    return product


def moderate(call):
    return max(*call.x.shape, *call.inputs["y"].shape) <= 4096


matmul.correct("triton-ieee", tiled("ieee"), supports=moderate)
matmul.faulty("triton-default-tf32", tiled(None), supports=moderate)
