"""Triton kernels of losses, with their backward passes."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..parts import normal
from ..records import BF16, F16, Input, correct, fault, problem
from ..second.triton_parts import load, narrowed


@triton.jit
def _z_forward(X, TOP, TOTAL, cols, BLOCK: tl.constexpr, V: tl.constexpr):
    row, lane = tl.program_id(0), tl.arange(0, BLOCK)
    top, totals = tl.full([], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    fill: tl.constexpr = 0.0 if V == "masked-lanes-are-zero" else float("-inf")
    if V == "two-passes":
        for start in range(0, cols, BLOCK):
            x = tl.load(X + row * cols + start + lane, mask=start + lane < cols, other=fill)
            top = tl.maximum(top, tl.max(x.to(tl.float32)))
    for start in range(0, cols, BLOCK):
        x = tl.load(X + row * cols + start + lane, mask=start + lane < cols, other=fill).to(tl.float32)
        new = tl.maximum(top, tl.max(x))
        if V != "sum-not-rescaled":
            totals *= libdevice.exp(top - new)
        terms = libdevice.exp(x - new)
        if V == "exponentials-in-half":
            terms = narrowed(terms, X)
        top, totals = new, totals + terms
    tl.store(TOP + row, top)
    tl.store(TOTAL + row, tl.sum(totals))


@triton.jit
def _z_backward(X, LSE, FACTOR, DX, cols, BLOCK: tl.constexpr, V: tl.constexpr):
    row, col = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    lse = tl.load(LSE + row)
    if V == "logsumexp-saved-in-half":
        lse = narrowed(lse, X)
    p = libdevice.exp(load(X + row * cols + col, col < cols) - lse)
    tl.store(DX + row * cols + col, p * tl.load(FACTOR + row), mask=col < cols)


def z_loss(logits, mask):
    """The squared logarithm of each unmasked token's partition function."""
    return logits.float().logsumexp(-1).square() * mask


@problem(
    z_loss,
    {"logits": "tokens classes", "mask": Input("tokens", "bool", "mask")},
    {"tokens": 8, "classes": 512},
    [
        correct("online"),
        correct("two-passes"),
        fault("logsumexp-saved-in-half", "precision", BF16, logits=normal(20, 4)),
        fault("exponentials-in-half", "precision", BF16, classes=32),
        fault("sum-not-rescaled", "seam", classes=3072),
        fault("masked-lanes-are-zero", "tail", classes=500),
        fault("backward-ignores-mask", "backward"),
    ],
    grad=["logits"],
    triton=True,
)
def z_loss_kernels(variant, dtype, logits, mask):
    rows, cols = logits.shape
    block = min(triton.next_power_of_2(cols), 1024)
    top, total = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
    _z_forward[(rows,)](logits, top, total, cols, block, variant)
    lse = top + total.log()

    def backward(dy):
        dx, factor = (
            torch.empty_like(logits),
            2 * lse * (dy if variant == "backward-ignores-mask" else dy * mask),
        )
        _z_backward[(rows, triton.cdiv(cols, block))](logits, lse, factor, dx, cols, block, variant)
        return (dx,)

    return lse * lse * mask, backward


@triton.jit
def _huber(X, Y, LOSS, SLOPE, cols, beta, BLOCK: tl.constexpr, V: tl.constexpr):
    row, tile = tl.program_id(0), tl.program_id(1)
    col = tile * BLOCK + tl.arange(0, BLOCK)
    error = load(X + row * cols + col, col < cols) - load(Y + row * cols + col, col < cols)
    if V == "difference-in-half":
        error = narrowed(error, X)
    size = tl.abs(error)
    if V == "clamped-form":
        near = tl.minimum(size, beta)
        loss = 0.5 * near * near / beta + (size - near)
    elif V == "branches-blended":
        inside = (size < beta).to(tl.float32)
        loss = inside * narrowed(error * error, X) * 0.5 / beta + (1 - inside) * (size - 0.5 * beta)
    else:
        offset = 0.5 if V == "offset-ignores-beta" else 0.5 * beta
        loss = tl.where(size < beta, 0.5 * size * size / beta, size - offset)
    slope = error / beta
    if V == "slope-clamped-above-only":
        slope = tl.minimum(slope, 1.0)
    else:
        slope = tl.where(size < beta, slope, tl.where(error < 0, -1.0, 1.0))
    tl.store(LOSS + row * tl.num_programs(1) + tile, tl.sum(loss))
    tl.store(SLOPE + row * cols + col, slope, mask=col < cols)


def smooth_l1(x, target, beta=1.0):
    return torch.nn.functional.smooth_l1_loss(x.float(), target.float(), reduction="none", beta=beta).mean(-1)


@problem(
    smooth_l1,
    dict.fromkeys(["x", "target"], "rows cols"),
    {"rows": 8, "cols": 256},
    [
        correct("selected"),
        correct("clamped-form"),
        fault("difference-in-half", "precision", BF16),
        fault("branches-blended", "range", F16, x=normal(0, 150)),
        fault("offset-ignores-beta", "argument", beta=0.11),
        fault("slope-clamped-above-only", "backward"),
    ],
    grad=["x"],
    args={"beta": [1.0, 0.11]},
    triton=True,
)
def smooth_l1_kernels(variant, dtype, x, target, beta):
    rows, cols = x.shape
    block = min(triton.next_power_of_2(cols), 1024)
    tiles = triton.cdiv(cols, block)
    partials, slope = (x.new_empty(rows, size, dtype=torch.float32) for size in (tiles, cols))
    _huber[(rows, tiles)](x, target, partials, slope, cols, beta, block, variant)
    return partials.sum(-1) / cols, lambda dy: ((slope * (dy / cols)[:, None]).to(dtype),)
