"""Triton kernels of pointwise layers, with their backward passes."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..parts import normal, uniform
from ..records import BF16, F16, F32, Input, correct, fault, problem
from .triton_parts import load, narrowed


@triton.jit
def _tanh(x, V: tl.constexpr):
    if V == "tanh-by-sigmoid":
        y = 2 * tl.sigmoid(2 * x) - 1
    elif V == "tanh-by-expm1":
        shrunk = libdevice.expm1(-2 * tl.abs(x))
        y = tl.where(tl.abs(x) < 1, -shrunk / (shrunk + 2), 1 - 2 / (tl.exp(2 * tl.abs(x)) + 1))
        y = tl.where(x < 0, -y, y)
    else:
        y = libdevice.tanh(x)
    return y


@triton.jit
def _dyt_forward(X, ALPHA, W, B, Y, cols, BLOCK: tl.constexpr, V: tl.constexpr):
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, live = tl.program_id(0) * cols + col, col < cols
    squashed = _tanh(tl.load(ALPHA) * load(X + at, live), V)
    tl.store(Y + at, squashed * load(W + col, live) + load(B + col, live), mask=live)


@triton.jit
def _dyt_backward(X, ALPHA, W, DY, DX, DA, DW, DB, rows, cols, share, BLOCK: tl.constexpr, V: tl.constexpr):
    program, col = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    alpha, weight = tl.load(ALPHA), load(W + col, col < cols)
    da, dw, db = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(program * share, tl.minimum((program + 1) * share, rows)):
        x, dy = load(X + row * cols + col, col < cols), load(DY + row * cols + col, col < cols)
        squashed = _tanh(alpha * x, V)
        if V == "tanh-saved-in-half":
            squashed = narrowed(squashed, X)
        inner = dy * weight * (1 - squashed * squashed)
        tl.store(DX + row * cols + col, inner * alpha, mask=col < cols)
        da, dw, db = da + inner * x, dw + dy * squashed, db + dy
    slot = program * tl.num_programs(1) + (0 if V == "alpha-partial-of-last-block" else tl.program_id(1))
    tl.store(DA + slot, tl.sum(da))
    tl.store(DW + program * cols + col, dw, mask=col < cols)
    tl.store(DB + program * cols + col, db, mask=col < cols)


def dynamic_tanh(x, alpha, weight, bias):
    return (torch.tanh(alpha * x.float()) * weight + bias).to(x.dtype)


@problem(
    dynamic_tanh,
    {"x": "rows cols", "alpha": Input("1", F32, (0.05, 2)), "weight": "cols", "bias": "cols"},
    {"rows": 8, "cols": 512},
    [
        correct("libdevice"),
        correct("tanh-by-expm1"),
        fault("tanh-by-sigmoid", "precision", x=normal(0, 0.003)),
        fault("tanh-saved-in-half", "precision", BF16, x=normal(0, 10)),
        fault("alpha-partial-of-last-block", "seam", cols=1536),
    ],
    grad=True,
    triton=True,
)
def dynamic_tanh_kernels(variant, dtype, x, alpha, weight, bias):
    (rows, cols), y = x.shape, torch.empty_like(x)
    block = min(triton.next_power_of_2(cols), 1024)
    tiles, programs = triton.cdiv(cols, block), min(rows, 32)
    _dyt_forward[(rows, tiles)](x, alpha, weight, bias, y, cols, block, variant)

    def backward(dy):
        share = triton.cdiv(rows, programs)
        dx, da = torch.zeros_like(x), alpha.new_zeros(programs * tiles, dtype=torch.float64)
        dw, db = alpha.new_empty(programs, cols), alpha.new_empty(programs, cols)
        _dyt_backward[(programs, tiles)](
            x, alpha, weight, dy, dx, da, dw, db, rows, cols, share, block, variant
        )
        return dx, da.sum(0, keepdim=True).float(), dw.sum(0).to(dtype), db.sum(0).to(dtype)

    return y, backward


@triton.jit
def _snake(X, A, DY, OUT, DA, channels, length, BACKWARD: tl.constexpr, BLOCK: tl.constexpr, V: tl.constexpr):
    row, time = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, live = row * length + time, time < length
    channel = row // (tl.num_programs(0) // channels) if V == "channel-by-division" else row % channels
    x, alpha = load(X + at, live), tl.load(A + channel).to(tl.float32)
    inverse = 1 / alpha if V == "eps-dropped" else 1 / (alpha + 1e-9)
    phase = narrowed(alpha * x, X) if V == "phase-in-half" else alpha * x
    sine = tl.sin(phase)
    square = 0.5 - 0.5 * tl.cos(2 * phase) if V == "square-by-double-angle" else sine * sine
    if BACKWARD:
        dy = load(DY + at, live)
        slope = tl.sin(2 * phase) if V == "double-angle-slope-atomics" else 2 * sine * tl.cos(phase)
        tl.store(OUT + at, dy * (1 + slope * alpha * inverse), mask=live)
        partial = tl.sum(dy * inverse * (x * slope - square * inverse))
        if V == "double-angle-slope-atomics":
            tl.atomic_add(DA + channel, partial)
        else:
            tl.store(DA + row * tl.num_programs(1) + tl.program_id(1), partial)
    else:
        tl.store(OUT + at, x + inverse * square, mask=live)


def snake(x, alpha):
    rate = alpha.float()[:, None]
    return (x + torch.sin(rate * x).square() / (rate + 1e-9)).to(x.dtype)


@problem(
    snake,
    {"x": "batch channels length", "alpha": Input("channels", values=(0, 8))},
    {"batch": 2, "channels": 4, "length": 256},
    [
        correct("partial-sums"),
        correct("double-angle-slope-atomics"),
        fault("phase-in-half", "precision", BF16, x=normal(0, 5)),
        fault("square-by-double-angle", "precision", alpha=uniform(0.001, 0.003)),
        fault("eps-dropped", "constant", alpha=torch.zeros_like),
        fault("channel-by-division", "group"),
    ],
    grad=True,
    triton=True,
)
def snake_kernels(variant, dtype, x, alpha):
    (batch, channels, length), y = x.shape, torch.empty_like(x)
    grid = (batch * channels, triton.cdiv(length, 1024))
    _snake[grid](x, alpha, None, y, None, channels, length, False, 1024, variant)

    def backward(dy):
        shape = (1, channels, 1) if "atomics" in variant else (batch, channels, grid[1])
        dx, da = torch.empty_like(x), x.new_zeros(shape, dtype=torch.float32)
        _snake[grid](x, alpha, dy, dx, da, channels, length, True, 1024, variant)
        return dx, da.sum((0, 2)).to(dtype)

    return y, backward


@triton.jit
def _gates(G, B, row, col, hidden, V: tl.constexpr):
    at, live = G + row * 4 * hidden + col, col < hidden
    entry = tl.sigmoid(load(at, live) + load(B + col, live))
    forget = tl.sigmoid(load(at + hidden, live) + load(B + hidden + col, live))
    candidate = _tanh(load(at + 2 * hidden, live) + load(B + 2 * hidden + col, live), V)
    output = tl.sigmoid(load(at + 3 * hidden, live) + load(B + 3 * hidden + col, live))
    if V == "forget-gate-in-half":
        forget = narrowed(forget, G)
    return entry, forget, candidate, output


@triton.jit
def _lstm_forward(G, B, C, H, NEW, hidden, BLOCK: tl.constexpr, V: tl.constexpr):
    row, col = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    entry, forget, candidate, output = _gates(G, B, row, col, hidden, V)
    cell = forget * load(C + row * hidden + col, col < hidden) + entry * candidate
    if V == "cell-clipped":
        cell = tl.clamp(cell, -50.0, 50.0)
    tl.store(NEW + row * hidden + col, cell, mask=col < hidden)
    tl.store(H + row * hidden + col, output * _tanh(cell, V), mask=col < hidden)


@triton.jit
def _lstm_backward(G, B, C, NEW, DH, DNEW, DG, DC, hidden, BLOCK: tl.constexpr, V: tl.constexpr):
    row, col = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, live = row * hidden + col, col < hidden
    entry, forget, candidate, output = _gates(G, B, row, col, hidden, V)
    old, new, dh = load(C + at, live), load(NEW + at, live), load(DH + at, live)
    squashed = _tanh(new, V)
    dcell = dh * output * (1 - squashed * squashed) + load(DNEW + at, live)
    if V == "forget-gradient-from-new-cell":
        old = new
    out = DG + row * 4 * hidden + col
    tl.store(out, dcell * candidate * entry * (1 - entry), mask=live)
    tl.store(out + hidden, dcell * old * forget * (1 - forget), mask=live)
    tl.store(out + 2 * hidden, dcell * entry * (1 - candidate * candidate), mask=live)
    tl.store(out + 3 * hidden, dh * squashed * output * (1 - output), mask=live)
    tl.store(DC + at, dcell * forget, mask=live)


def lstm_cell(gates, bias, cell):
    entry, forget, candidate, output = (gates.float() + bias).chunk(4, -1)
    cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
    return (output.sigmoid() * cell.tanh()).to(gates.dtype), cell


@problem(
    lstm_cell,
    {"gates": "batch 4*hidden", "bias": "4*hidden", "cell": Input("batch hidden", F32)},
    {"batch": 4, "hidden": 128},
    [
        correct("libdevice"),
        correct("tanh-by-expm1"),
        fault("forget-gate-in-half", "precision", F16),
        fault("cell-clipped", "range", cell=normal(0, 40)),
        fault("forget-gradient-from-new-cell", "backward"),
        fault("backward-launches-one-block", "threshold", hidden=650),
    ],
    grad=True,
    triton=True,
)
def lstm_cell_kernels(variant, dtype, gates, bias, cell):
    (batch, hidden), h, new = cell.shape, torch.empty_like(cell, dtype=dtype), torch.empty_like(cell)
    grid = (batch, triton.cdiv(hidden, 512))
    _lstm_forward[grid](gates, bias, cell, h, new, hidden, 512, variant)

    def backward(dh, dnew):
        dgates, dcell = torch.zeros_like(gates, dtype=torch.float32), torch.zeros_like(cell)
        launched = (batch, 1) if variant == "backward-launches-one-block" else grid
        _lstm_backward[launched](gates, bias, cell, new, dh, dnew, dgates, dcell, hidden, 512, variant)
        return dgates.to(dtype), dgates.sum(0).to(dtype), dcell

    return (h, new), backward


@triton.jit
def _shift(X, MIX, DY, OUT, DMIX, rows, seq, cols, BACKWARD: tl.constexpr, V: tl.constexpr):
    row = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None]
    col = (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    at, live = row * cols + col, (row < rows) & (col < cols)
    follows = row > 0 if V == "previous-sequence-leaks" else row % seq > 0
    x, previous, mix = load(X + at, live), load(X + at - cols, live & follows), load(MIX + col, col < cols)
    if BACKWARD:
        precedes = (row + 1) % seq > 0
        dy = load(DY + at, live)
        tl.store(OUT + at, dy * (1 - mix) + load(DY + at + cols, live & precedes) * mix, mask=live)
        partial = tl.sum(dy * (previous - x), 0, keep_dims=True)
        tl.store(DMIX + tl.program_id(0) * cols + col, partial, mask=col < cols)
    elif V == "convex-combination":
        tl.store(OUT + at, x * (1 - mix) + previous * mix, mask=live)
    elif V == "difference-in-storage-dtype":
        tl.store(OUT + at, x + narrowed(previous - x, X) * mix, mask=live)
    else:
        tl.store(OUT + at, tl.fma(previous - x, mix, x), mask=live)


def token_shift(x, mix):
    return x + (F.pad(x, (0, 0, 1, 0))[:, :-1] - x) * mix


@problem(
    token_shift,
    {"x": "batch seq cols", "mix": Input("cols", values=(0, 1))},
    {"batch": 2, "seq": 32, "cols": 64},
    [
        correct("fma"),
        correct("convex-combination"),
        correct("difference-in-storage-dtype"),
        fault("previous-sequence-leaks", "seam"),
        fault("partials-for-128-tiles", "threshold", seq=2100, cols=4),
    ],
    grad=True,
    triton=True,
)
def token_shift_kernels(variant, dtype, x, mix):
    (batch, seq, cols), y = x.shape, torch.empty_like(x)
    grid = (triton.cdiv(batch * seq, 32), triton.cdiv(cols, 64))
    _shift[grid](x, mix, None, y, None, batch * seq, seq, cols, False, variant)

    def backward(dy):
        dx, partials = torch.empty_like(x), x.new_empty(grid[0], cols, dtype=torch.float32)
        _shift[grid](x, mix, dy, dx, partials, batch * seq, seq, cols, True, variant)
        return dx, (partials[:128] if variant == "partials-for-128-tiles" else partials).sum(0).to(dtype)

    return y, backward
