"""Optimiser steps and scans."""

import math

import torch
import torch.nn.functional as F

from .parts import before, blocks, chopped, normal, rounded, serial_sum, split_sum, uniform, whole
from .records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored


def adamw_step(param, gradient, first, second, step=1, lr=1e-2, decay=0.1):
    g = gradient.float()
    first = 0.9 * first + 0.1 * g
    second = 0.999 * second + 0.001 * g * g
    update = (first / (1 - 0.9**step)) / ((second / (1 - 0.999**step)).sqrt() + 1e-8)
    return (param.float() * (1 - lr * decay) - lr * update).to(param.dtype), first, second


@problem(
    adamw_step,
    {
        "param": "size",
        "gradient": "size",
        "first": Input("size", dtype=F32),
        "second": Input("size", dtype=F32, values=(0, 10)),
    },
    {"size": 4096},
    [
        correct("fused"),
        correct("lerp-folded-corrections"),
        fault(
            "eps-inside-root",
            "constant",
            gradient=normal(0, 1e-4),
            first=normal(0, 1e-4),
            second=uniform(0, 1e-10),
        ),
        fault(
            "eps-before-bias-correction",
            "constant",
            gradient=normal(0, 1e-6),
            first=normal(0, 1e-7),
            second=uniform(0, 1e-15),
        ),
        fault("gradient-squared-in-half", "precision", F16, gradient=normal(0, 200)),
        fault("second-moment-in-bfloat16", "precision"),
        fault("decay-after-update", "term", param=normal(0, 0.01)),
        fault("step-off-by-one", "argument", step=10),
        fault("vector-tail-not-updated", "tail", size=1001),
    ],
    args={"step": [1, 10, 1000], "lr": [1e-2], "decay": [0.1, 0.0]},
)
def adamw_step_kernels(variant, dtype, param, gradient, first, second, step, lr, decay):
    square = rounded(gradient**2, dtype) if variant == "gradient-squared-in-half" else gradient**2
    step += variant == "step-off-by-one"
    early, late = 1 - 0.9**step, 1 - 0.999**step
    if variant == "lerp-folded-corrections":
        first, second = first.lerp(gradient, 0.1), second.lerp(square, 0.001)
        move = lr * math.sqrt(late) / early * first * (second.sqrt() + 1e-8 * math.sqrt(late)).reciprocal()
        return (param - (lr * decay * param + move)).to(dtype), first, second
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * square
    if variant == "second-moment-in-bfloat16":
        second = rounded(second, torch.bfloat16)
    if variant == "eps-inside-root":
        root = (second / late + 1e-8).sqrt()
    elif variant == "eps-before-bias-correction":
        root = (second.sqrt() + 1e-8) / math.sqrt(late)
    else:
        root = second.sqrt() / math.sqrt(late) + 1e-8
    move, kept = lr / early * first / root, 1 - lr * decay
    new = (param - move) * kept if variant == "decay-after-update" else param * kept - move
    if variant == "vector-tail-not-updated":
        new = torch.where(torch.arange(len(new)) < whole(len(new), 4), new, param)
    return new.to(dtype), first, second


def clipped_sgd_step(param, gradient, velocity, limit=1.0, nesterov=False):
    norm = torch.linalg.vector_norm(gradient.float())
    g = gradient.float() * (limit / (norm + 1e-6)).clamp(max=1)
    moved = 0.9 * velocity.float() + g
    new = param.float() - 0.1 * (g + 0.9 * moved if nesterov else moved)
    return new.to(param.dtype), moved.to(param.dtype), norm


@problem(
    clipped_sgd_step,
    {"param": "rows cols", "gradient": "rows cols", "velocity": "rows cols"},
    {"rows": 64, "cols": 128},
    [
        correct("two-kernels"),
        correct("norm-of-block-norms"),
        fault("small-gradients-scaled-up", "range", gradient=normal(0, 1e-3)),
        fault("block-sums-in-half", "precision", BF16),
        fault("nesterov-with-old-velocity", "argument", nesterov=True),
        fault("at-most-32-partial-sums", "threshold", rows=200, cols=200),
        strides_ignored("gradient"),
    ],
    args={"limit": [1.0], "nesterov": [False, True]},
)
def clipped_sgd_step_kernels(variant, dtype, param, gradient, velocity, limit, nesterov):
    sums = blocks(gradient.flatten().square(), 1024).sum(-1)
    if variant == "norm-of-block-norms":
        sums = sums.sqrt().square()
    if variant == "at-most-32-partial-sums":
        sums = sums[:32]
    norm = (serial_sum(sums, dtype) if variant == "block-sums-in-half" else split_sum(sums)).sqrt()
    factor = limit / (norm + 1e-6)
    g = gradient * (factor if variant == "small-gradients-scaled-up" else factor.clamp(max=1))
    moved = g.add(velocity, alpha=0.9)
    ahead = g + 0.9 * (velocity if variant == "nesterov-with-old-velocity" else moved)
    return (param - 0.1 * (ahead if nesterov else moved)).to(dtype), moved.to(dtype), norm


def _doubling_scan(decay, x):
    """h[t] = decay[t] * h[t - 1] + x[t] along the last axis, and the running products of the decays."""
    for shift in (1 << level for level in range((x.shape[-1] - 1).bit_length())):
        x = x + decay * F.pad(x[..., :-shift], (shift, 0))
        decay = decay * F.pad(decay[..., :-shift], (shift, 0), value=1.0)
    return x, decay


def gated_recurrence(x, decay, initial):
    state, states = initial.float(), []
    for t in range(x.shape[-1]):
        state = decay[..., t].float() * state + x[..., t].float()
        states.append(state)
    return torch.stack(states, dim=-1).to(x.dtype), state


@problem(
    gated_recurrence,
    {"x": "rows seq", "decay": Input("rows seq", values=(0, 1)), "initial": "rows"},
    {"rows": 32, "seq": 64},
    [
        correct("chunked"),
        correct("doubling"),
        fault("state-carried-in-half", "precision", BF16, decay=uniform(0.95, 1)),
        fault("divided-by-running-product", "precision", decay=uniform(0, 0.05)),
        fault("carry-from-one-chunk-back", "seam", seq=96, decay=uniform(0.95, 1)),
        fault("padding-decays-final-state", "tail", seq=50),
        fault("final-state-upstream-dropped", "backward"),
        fault("first-decay-gradient-zero", "backward"),
    ],
    grad=True,
    sizes={"seq": range(1, 131)},
)
def gated_recurrence_kernels(variant, dtype, x, decay, initial):
    seq = x.shape[-1]
    gates = blocks(decay, 32, 0.0 if variant == "padding-decays-final-state" else 1.0)
    local, products = _doubling_scan(gates, blocks(x, 32))
    if variant == "divided-by-running-product":
        local = products * (blocks(x, 32) / products).cumsum(-1)
    ends, through = local[..., -1], products[..., -1]
    if variant != "carry-from-one-chunk-back":
        ends, through = _doubling_scan(through, ends)
    carried = torch.cat([initial[:, None], (ends + through * initial[:, None])[:, :-1]], -1)
    if variant == "state-carried-in-half":
        carried = rounded(carried, dtype)
    states = (local + products * carried[..., None]).flatten(1)
    if variant == "doubling":
        local, products = _doubling_scan(decay, x)
        states = local + products * initial[:, None]
    final, states = states[:, -1], states[:, :seq]

    def backward(dstates, dfinal):
        if variant != "final-state-upstream-dropped":
            dstates = dstates + F.pad(dfinal[:, None], (seq - 1, 0))
        dx = _doubling_scan(F.pad(decay[:, 1:], (0, 1)).flip(-1), dstates.flip(-1))[0].flip(-1)
        start = initial[:, None] * (variant != "first-decay-gradient-zero")
        return dx, dx * torch.cat([start, states[:, :-1]], -1), dx[:, 0] * decay[:, 0]

    return (states.to(dtype), final), backward


def cumulative_decay(dt, bias, rate):
    steps = F.softplus(dt.float() + bias.float()[:, None])
    return torch.cumsum(steps * -rate.float()[:, None], dim=-1), steps.to(dt.dtype)


@problem(
    cumulative_decay,
    {"dt": "batch heads seq", "bias": "heads", "rate": Input("heads", values=(0.1, 16))},
    {"batch": 2, "heads": 8, "seq": 512},
    [
        correct("block-scan"),
        correct("triangular-matmul"),
        fault("sums-the-rounded-steps", "precision", BF16, seq=16),
        fault("softplus-unguarded", "range", dt=normal(0, 50)),
        fault("softplus-linear-above-8", "precision", dt=normal(8.5, 0.2), bias=normal(0, 0.01)),
        fault("offsets-of-16-blocks", "threshold", seq=5000, heads=2),
        fault("tf32-triangular-matmul", "precision"),
    ],
)
def cumulative_decay_kernels(variant, dtype, dt, bias, rate):
    z = dt + bias[:, None]
    threshold = {"softplus-unguarded": math.inf, "softplus-linear-above-8": 8}.get(variant, 20)
    steps = torch.where(z > threshold, z, z.exp().log1p())
    if variant.endswith("triangular-matmul"):
        tiles = blocks(steps, 64)
        if variant == "tf32-triangular-matmul":
            tiles = chopped(tiles, 10)
        local = tiles @ tiles.new_ones(64, 64).triu()
    else:
        local = blocks(rounded(steps, dtype) if variant == "sums-the-rounded-steps" else steps, 256).cumsum(
            -1
        )
    totals = before(local[..., -1], 16) if variant == "offsets-of-16-blocks" else local[..., -1]
    offsets = F.pad(totals.cumsum(-1)[..., :-1], (1, 0))
    sums = (local + offsets[..., None]).flatten(-2)[..., : dt.shape[-1]]
    return sums * -rate[:, None], steps.to(dtype)
