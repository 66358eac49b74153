"""Triton kernels. Without a GPU they run in opconform's simulator."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from .parts import normal
from .records import BF16, F16, correct, fault, problem


@triton.jit
def _norm_forward(X, W, Y, SCALE, cols, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
    row = tl.program_id(0)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * cols + at, mask=at < cols, other=0.0)
        if VARIANT != "squared-before-cast":
            x = x.to(tl.float32)
        if VARIANT == "accumulator-overwritten":
            squares = x * x
        else:
            squares += (x * x).to(tl.float32)
    scale = tl.rsqrt(tl.sum(squares) / cols + 1e-6)
    tl.store(SCALE + row, scale)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        value = tl.load(X + row * cols + at, mask=at < cols, other=0.0).to(tl.float32)
        weight = tl.load(W + at, mask=at < cols, other=0.0).to(tl.float32)
        tl.store(Y + row * cols + at, value * scale * (1 + weight), mask=at < cols)


@triton.jit
def _norm_backward(X, W, DY, SCALE, DX, cols, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    scale = tl.load(SCALE + row)
    normed = tl.load(X + row * cols + at, mask=at < cols, other=0.0).to(tl.float32) * scale
    weight = tl.load(W + at, mask=at < cols, other=0.0).to(tl.float32)
    weighted = tl.load(DY + row * cols + at, mask=at < cols, other=0.0).to(tl.float32) * (1 + weight)
    if VARIANT == "backward-mean-over-block":
        along = tl.sum(weighted * normed) / BLOCK
    else:
        along = tl.sum(weighted * normed) / cols
    tl.store(DX + row * cols + at, scale * (weighted - normed * along), mask=at < cols)


def offset_rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6) * (1 + weight.float())).to(x.dtype)


@problem(
    offset_rms_norm,
    {"x": "rows cols", "weight": "cols"},
    {"rows": 8, "cols": 512},
    [
        correct("triton"),
        fault("squared-before-cast", "precision", F16, x=normal(0, 200)),
        fault("accumulator-overwritten", "seam", cols=2048),
        fault("backward-mean-over-block", "backward", cols=300),
    ],
    grad=["x"],
    triton=True,
)
def offset_rms_norm_kernels(variant, dtype, x, weight):
    rows, cols = x.shape
    y, scale = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
    block = triton.next_power_of_2(cols)
    _norm_forward[(rows,)](x, weight, y, scale, cols, min(block, 1024), variant)

    def backward(dy):
        dx = torch.empty_like(x)
        _norm_backward[(rows,)](x, weight, dy, scale, dx, cols, block, variant)
        return [dx]

    return y, backward


@triton.jit
def _log_softmax(X, Y, cols, inverse, BLOCK: tl.constexpr, VARIANT: tl.constexpr):
    row = tl.program_id(0)
    top = tl.full([], -1e30, tl.float32)
    total = tl.zeros([], tl.float32)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * cols + at, mask=at < cols, other=0.0).to(tl.float32) * inverse
        if VARIANT != "masked-lanes-are-zero":
            x = tl.where(at < cols, x, float("-inf"))
        new_top = tl.maximum(top, tl.max(x))
        if VARIANT != "sum-not-rescaled":
            total *= tl.exp(top - new_top)
        total += tl.sum(tl.exp(x - new_top))
        top = new_top
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(X + row * cols + at, mask=at < cols, other=0.0).to(tl.float32) * inverse
        tl.store(Y + row * cols + at, x - top - tl.log(total), mask=at < cols)


def tempered_log_softmax(x, temperature=1.0):
    return F.log_softmax(x.float() / temperature, dim=-1).to(x.dtype)


@problem(
    tempered_log_softmax,
    {"x": "rows cols"},
    {"rows": 8, "cols": 1024},
    [
        correct("triton"),
        fault("masked-lanes-are-zero", "tail", cols=1000),
        fault("sum-not-rescaled", "seam", cols=4096),
    ],
    args={"temperature": [1.0, 0.7]},
    triton=True,
)
def tempered_log_softmax_kernels(variant, dtype, x, temperature):
    y, (rows, cols) = torch.empty_like(x), x.shape
    _log_softmax[(rows,)](x, y, cols, 1 / temperature, min(triton.next_power_of_2(cols), 2048), variant)
    return y


@triton.jit
def _linear(X, W, B, Y, rows, cols, inner, TILE: tl.constexpr, STEP: tl.constexpr, VARIANT: tl.constexpr):
    row = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    col = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, inner, STEP):
        at = start + tl.arange(0, STEP)
        x = tl.load(X + row * inner + at[None, :], mask=(row < rows) & (at[None, :] < inner), other=0.0)
        w = tl.load(W + col * inner + at[:, None], mask=(col < cols) & (at[:, None] < inner), other=0.0)
        total = tl.dot(x, w, total, input_precision="ieee")
        if VARIANT == "accumulator-in-half":
            total = total.to(Y.dtype.element_ty).to(tl.float32)
    total = tl.maximum(total + tl.load(B + col, mask=col < cols, other=0.0).to(tl.float32), 0.0)
    tl.store(Y + row * cols + col, total * total, mask=(row < rows) & (col < cols))


def linear_squared_relu(x, weight, bias):
    return F.relu(F.linear(x, weight, bias)).square()


@problem(
    linear_squared_relu,
    {"x": "rows inner", "weight": "cols inner", "bias": "cols"},
    {"rows": 32, "inner": 128, "cols": 64},
    [
        correct("triton"),
        fault(
            "accumulator-in-half",
            "precision",
            BF16,
            inner=8192,
            rows=8,
            cols=8,
            x=normal(1, 0.01),
            weight=normal(0.0112, 0.0001),
        ),
        fault("grid-rounded-down", "tail", rows=40),
    ],
    weights=["weight"],
    triton=True,
)
def linear_squared_relu_kernels(variant, dtype, x, weight, bias):
    (rows, inner), cols = x.shape, len(weight)
    y = x.new_zeros(rows, cols)
    tiles = max(1, rows // 32) if variant == "grid-rounded-down" else triton.cdiv(rows, 32)
    _linear[(tiles, triton.cdiv(cols, 32))](x, weight, bias, y, rows, cols, inner, 32, 64, variant)
    return y
