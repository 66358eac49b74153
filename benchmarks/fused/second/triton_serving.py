"""Triton kernels of inference servers."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra import libdevice

from ..parts import normal, uniform
from ..records import BF16, F16, F32, Input, correct, fault, problem
from .triton_parts import load, narrowed


@triton.jit
def _merge(PARTS, LSE, OUT, TOTAL, splits, dim, SPLITS: tl.constexpr, DIM: tl.constexpr, V: tl.constexpr):
    row, col, split = tl.program_id(0), tl.arange(0, DIM), tl.arange(0, SPLITS)
    if V == "online" or V == "running-output-in-half":
        top = tl.full([], float("-inf"), tl.float32)
        total, merged = tl.zeros([], tl.float32), tl.zeros([DIM], tl.float32)
        for one in range(row * splits, (row + 1) * splits):
            level = tl.load(LSE + one)
            new_top = tl.maximum(top, level)
            kept, weight = tl.exp(top - new_top), tl.exp(level - new_top)
            kept *= total
            total, top = kept + weight, new_top
            merged = merged * (kept / total) + weight / total * load(PARTS + one * dim + col, col < dim)
            if V == "running-output-in-half":  # as a ring passes it on
                merged = narrowed(merged, OUT)
    else:
        padding = 0.0 if V == "padded-splits-are-zero" else float("-inf")
        levels = tl.load(LSE + row * splits + split, mask=split < splits, other=padding)
        top = tl.max(levels)
        weights = tl.exp2(levels - top) if V == "weights-in-base-two" else tl.exp(levels - top)
        at = (row * splits + split)[:, None] * dim + col[None, :]
        parts = load(PARTS + at, (split < splits)[:, None] & (col < dim)[None, :])
        total = tl.sum(weights)
        merged = tl.sum((weights / total)[:, None] * parts, 0)
    tl.store(OUT + row * dim + col, merged, mask=col < dim)
    tl.store(TOTAL + row, top + tl.log(total))


def merge_attention_states(parts, lse):
    return (lse.softmax(-1)[..., None] * parts).sum(1).to(parts.dtype), lse.logsumexp(-1)


@problem(
    merge_attention_states,
    {"parts": "rows splits dim", "lse": Input("rows splits", F32)},
    {"rows": 8, "splits": 4, "dim": 64},
    [
        correct("one-tile"),
        correct("online"),
        fault("running-output-in-half", "precision", BF16, splits=128, parts=normal(1, 0.2)),
        fault("padded-splits-are-zero", "tail", splits=3),
        fault("weights-in-base-two", "constant"),
    ],
    sizes={"splits": range(1, 129), "dim": range(1, 513)},
    triton=True,
)
def merge_attention_states_kernels(variant, dtype, parts, lse):
    rows, splits, dim = parts.shape
    out, total = parts.new_empty(rows, dim), lse.new_empty(rows)
    tile = triton.next_power_of_2(splits)
    _merge[(rows,)](parts, lse, out, total, splits, dim, tile, triton.next_power_of_2(dim), variant)
    return out, total


@triton.jit
def _ssm_step(X, DT, A, B, C, Z, S, Y, NEW, dim, states, STATES: tl.constexpr, V: tl.constexpr):
    sample, channel, n = tl.program_id(0), tl.program_id(1) * 32 + tl.arange(0, 32), tl.arange(0, STATES)
    at, live = sample * dim + channel, channel < dim
    tile = live[:, None] & (n < states)[None, :]
    x, dt, z = load(X + at, live), load(DT + at, live), load(Z + at, live)
    if V == "exp2-symmetric-softplus":
        dt = tl.maximum(dt, 0.0) + libdevice.log1p(tl.exp(-tl.abs(dt)))
    else:
        dt = tl.where(dt <= 20, libdevice.log1p(tl.exp(dt)), dt)
    if V == "step-in-half":
        dt = narrowed(dt, X)
    rate = load(A + channel[:, None] * states + n[None, :], tile)
    if V == "exp2-symmetric-softplus":
        decay = tl.exp2(rate * 1.4426950408889634 * dt[:, None])
    else:
        decay = tl.exp(rate * dt[:, None])
    start = sample * (STATES if V == "rows-of-b-and-c-padded" else states)
    inside = (n < states) & (start + n < tl.num_programs(0) * states)
    b, c = load(B + start + n, inside), load(C + start + n, inside)
    old = load(S + at[:, None] * states + n[None, :], tile)
    new = old * decay + (dt * x)[:, None] * b[None, :]
    tl.store(NEW + at[:, None] * states + n[None, :], new, mask=tile)
    y = tl.sum((old if V == "output-from-old-state" else new) * c[None, :], 1)
    tl.store(Y + at, y * z * tl.sigmoid(z), mask=live)


def selective_state_update(x, dt, a, b, c, z, state):
    step = F.softplus(dt.float())[..., None]
    state = state * torch.exp(step * a) + step * b[:, None] * x[..., None]
    return ((state * c[:, None]).sum(-1) * F.silu(z.float())).to(x.dtype), state


@problem(
    selective_state_update,
    {
        **dict.fromkeys(["x", "dt"], "batch dim"),
        "a": Input("dim states", F32, (-16, 0)),
        **dict.fromkeys("bc", "batch states"),
        "z": "batch dim",
        "state": Input("batch dim states", F32),
    },
    {"batch": 2, "dim": 64, "states": 16},
    [
        correct("threshold-softplus"),
        correct("exp2-symmetric-softplus"),
        fault("step-in-half", "precision", BF16),
        fault("rows-of-b-and-c-padded", "tail", states=24),
        fault("output-from-old-state", "term"),
    ],
    sizes={"states": range(1, 257)},
    triton=True,
)
def selective_state_update_kernels(variant, dtype, x, dt, a, b, c, z, state):
    (batch, dim, states), y, new = state.shape, torch.empty_like(x), torch.empty_like(state)
    grid, tile = (batch, triton.cdiv(dim, 32)), triton.next_power_of_2(states)
    _ssm_step[grid](x, dt, a, b, c, z, state, y, new, dim, states, tile, variant)
    return y, new


@triton.jit
def _alibi(Q, K, VALUES, SLOPES, OUT, queries, keys, scale, DIM: tl.constexpr, V: tl.constexpr):
    head, row, col = tl.program_id(1), tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, DIM)[None, :]
    here = (head * queries + row)[:, None] * DIM + col
    q, slope = tl.load(Q + here, mask=(row < queries)[:, None], other=0.0), tl.load(SLOPES + head)
    position = row if V == "queries-aligned-top-left" else row + keys - queries
    top, total = tl.full([64], float("-inf"), tl.float32), tl.zeros([64], tl.float32)
    merged = tl.zeros([64, DIM], tl.float32)
    for start in range(0, keys, 64):
        key = start + tl.arange(0, 64)
        at, live = (head * keys + key)[:, None] * DIM + col, (key < keys)[:, None]
        k, v = tl.load(K + at, mask=live, other=0.0), tl.load(VALUES + at, mask=live, other=0.0)
        if V == "bias-from-positions-in-half":
            distance = narrowed(position, Q)[:, None] - narrowed(key, Q)[None, :]
        else:
            distance = position[:, None] - key[None, :]
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        scores = scores * scale - slope * tl.abs(distance)
        if V != "padded-keys-unmasked":
            scores = tl.where((key < keys)[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        if V == "exp2-normalised-each-block":
            p = tl.exp2((scores - new_top[:, None]) * 1.4426950408889634)
            kept = total * tl.exp2((top - new_top) * 1.4426950408889634)
            total = kept + tl.sum(p, 1)
            p, kept = p / total[:, None], kept / total
        else:
            p, kept = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
            total = total * kept + tl.sum(p, 1)
        merged = tl.dot(p.to(v.dtype), v, merged * kept[:, None], input_precision="ieee")
        top = new_top
    if V != "exp2-normalised-each-block":
        merged /= total[:, None]
    tl.store(OUT + here, merged, mask=(row < queries)[:, None])


def alibi_attention(q, k, v, slopes):
    queries, keys = q.shape[1], k.shape[1]
    position = torch.arange(queries, device=q.device)[:, None] + keys - queries
    bias = -slopes[:, None, None] * (position - torch.arange(keys, device=q.device)).abs()
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5 + bias
    return scores.softmax(-1).to(q.dtype) @ v


@problem(
    alibi_attention,
    {
        "q": "heads queries dim",
        **dict.fromkeys("kv", "heads keys dim"),
        "slopes": Input("heads", F32, (0, 1)),
    },
    {"heads": 2, "queries": 64, "keys": 64, "dim": 32},
    [
        correct("flash"),
        correct("exp2-normalised-each-block"),
        fault("bias-from-positions-in-half", "precision", BF16, queries=8, keys=1100, slopes=uniform(0.3, 1)),
        fault("queries-aligned-top-left", "mask", queries=16),
        fault("padded-keys-unmasked", "tail", queries=50, keys=50),
    ],
    sizes={"dim": [16, 32, 64, 128]},
    triton=True,
)
def alibi_attention_kernels(variant, dtype, q, k, v, slopes):
    (heads, queries, dim), out = q.shape, torch.empty_like(q)
    grid = (triton.cdiv(queries, 64), heads)
    _alibi[grid](q, k, v, slopes, out, queries, k.shape[1], dim**-0.5, dim, variant)
    return out


@triton.jit
def _w8a8(BIAS, A, W, SA, SW, ZERO, Y, rows, cols, inner, V: tl.constexpr):
    row = (tl.program_id(0) * 32 + tl.arange(0, 32))[:, None]
    col = (tl.program_id(1) * 32 + tl.arange(0, 32))[None, :]
    zero = tl.load(ZERO + row, mask=row < rows, other=0)
    total, sums = tl.zeros([32, 32], tl.int32), tl.zeros([1, 32], tl.int32)
    for start in range(0, inner, 128):
        at = start + tl.arange(0, 128)
        a = tl.load(A + row * inner + at[None, :], mask=(row < rows) & (at[None, :] < inner), other=0)
        w = tl.load(W + col * inner + at[:, None], mask=(col < cols) & (at[:, None] < inner), other=0)
        if V == "centred-in-half":  # integers up to 255 are exact, and so is each tile's sum
            total += tl.dot((a - zero).to(tl.float16), w.to(tl.float16)).to(tl.int32)
        elif V == "centred-in-int8":
            total += tl.dot((a - zero).to(tl.int8), w, out_dtype=tl.int32)
        else:
            total += tl.dot(a, w, out_dtype=tl.int32)
            sums += tl.sum(w.to(tl.int32), 0, keep_dims=True)
    if V == "weight-sums-in-int16":
        sums = sums.to(tl.int16).to(tl.int32)
    exact = (total - zero * sums).to(tl.float32)
    left, right = load(SA + row, row < rows), load(SW + col, col < cols)
    if V == "accumulator-cast-before-scales":
        exact = narrowed(exact, Y)
    scale = narrowed(left * right, Y) if V == "product-of-scales-in-half" else left * right
    tl.store(
        Y + row * cols + col, exact * scale + load(BIAS + col, col < cols), mask=(row < rows) & (col < cols)
    )


def asymmetric_int8_linear(bias, a, weight, a_scale, weight_scale, zero_point):
    product = (a.float() - zero_point.float()[:, None]) @ weight.float().T
    return (product * a_scale[:, None] * weight_scale + bias).to(bias.dtype)


@problem(
    asymmetric_int8_linear,
    {
        "bias": "cols",
        "a": Input("rows inner", "int8", (-128, 127)),
        "weight": Input("cols inner", "int8", (-127, 127)),
        "a_scale": Input("rows", F32, (1e-4, 0.05)),
        "weight_scale": Input("cols", F32, (1e-4, 0.01)),
        "zero_point": Input("rows", "int32", (-128, 127)),
    },
    {"rows": 32, "inner": 256, "cols": 32},
    [
        correct("correction-in-epilogue"),
        correct("centred-in-half"),
        fault("accumulator-cast-before-scales", "precision", F16),
        fault(
            "product-of-scales-in-half",
            "precision",
            F16,
            a_scale=uniform(2e-4, 1e-3),
            weight_scale=uniform(2e-4, 1e-3),
            bias=torch.zeros_like,
        ),
        fault("centred-in-int8", "range"),
        fault("weight-sums-in-int16", "range", inner=1024, weight=torch.abs),
    ],
    triton=True,
)
def asymmetric_int8_linear_kernels(variant, dtype, bias, a, weight, a_scale, weight_scale, zero_point):
    (rows, inner), cols = a.shape, len(weight)
    y, grid = bias.new_empty(rows, cols), (triton.cdiv(rows, 32), triton.cdiv(cols, 32))
    _w8a8[grid](bias, a, weight, a_scale, weight_scale, zero_point, y, rows, cols, inner, variant)
    return y
