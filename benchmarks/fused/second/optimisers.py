"""Optimiser steps that reduce over a whole tensor."""

import torch

from ..parts import before, normal, rounded, split_sum
from ..records import F16, F32, Input, correct, fault, problem
from .scaling import magnitude


def lamb_step(param, gradient, first, second, step=1, decay=0.01):
    p, g = param.float(), gradient.float()
    first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g * g
    update = first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-6) + decay * p
    p_norm, update_norm = p.norm(), update.norm()
    trust = torch.where((p_norm > 0) & (update_norm > 0), p_norm / update_norm, 1.0)
    return (p - 0.01 * trust * update).to(param.dtype), first, second


@problem(
    lamb_step,
    {
        **dict.fromkeys(["param", "gradient"], "rows cols"),
        "first": Input("rows cols", F32),
        "second": Input("rows cols", F32, (0, 1)),
    },
    {"rows": 32, "cols": 128},
    [
        correct("two-stages"),
        correct("folded-corrections-lerp"),
        fault("squared-norm-stored-in-half", "precision", F16, param=normal(0, 5)),
        fault("zero-weights-never-move", "constant", param=torch.zeros_like),
        fault("trust-ratio-per-chunk", "threshold", rows=300, cols=256),
        fault("decay-left-out-of-norm", "term"),
        fault("no-trust-ratio-without-decay", "argument", decay=0.0),
    ],
    args={"step": [1, 1000], "decay": [0.01, 0.0]},
)
def lamb_step_kernels(variant, dtype, p, g, first, second, step, decay):
    squares = g * g
    one, two = 1 - 0.9**step, 1 - 0.999**step
    if variant == "folded-corrections-lerp":
        first, second = first.lerp(g, 0.1), second.lerp(squares, 0.001)
        adam = first * (two**0.5 / one) / (second.sqrt() + 1e-6 * two**0.5)
    else:
        first, second = first * 0.9 + g * 0.1, second * 0.999 + squares * 0.001
        adam = first * (1 / one) / ((second * (1 / two)).sqrt() + 1e-6)
    update = adam + decay * p

    def norm(x):
        unit = 1 if variant == "squared-norm-stored-in-half" else magnitude(x, (0, 1))
        chunks = (x / unit).flatten().split(65536 if variant == "trust-ratio-per-chunk" else x.numel())
        sums = torch.cat([split_sum(chunk * chunk, block=512).expand_as(chunk) for chunk in chunks])
        sums = rounded(sums, dtype) if variant == "squared-norm-stored-in-half" else sums
        return sums.sqrt().view_as(x) * unit

    size, length = norm(p), norm(adam if variant == "decay-left-out-of-norm" else update)
    trust = torch.where(
        (length > 0) & ((size > 0) | (variant == "zero-weights-never-move")), size / length, 1
    )
    if variant == "no-trust-ratio-without-decay" and not decay:
        trust = 1
    return (p - 0.01 * trust * update).to(dtype), first, second


def adafactor_update(gradient, row_mean, col_mean, beta=0.8):
    g = gradient.float()
    squares = g * g + 1e-30
    row_mean = beta * row_mean + (1 - beta) * squares.mean(1)
    col_mean = beta * col_mean + (1 - beta) * squares.mean(0)
    update = g * (row_mean / row_mean.mean()).rsqrt()[:, None] * col_mean.rsqrt()
    return (update / update.square().mean().sqrt().clamp(min=1)).to(gradient.dtype), row_mean, col_mean


@problem(
    adafactor_update,
    {"gradient": "rows cols", "row_mean": Input("rows", F32, (0, 1)), "col_mean": Input("cols", F32, (0, 1))},
    {"rows": 64, "cols": 128},
    [
        correct("fused"),
        correct("eps-after-split-means"),
        fault("outer-product-underflows", "range", beta=0.0, gradient=normal(0, 1e-12)),
        fault("eps-dropped", "constant", beta=0.0, gradient=lambda g: before(g, 60, 0)),
        fault("small-updates-scaled-up", "term", gradient=normal(0, 0.01)),
        fault("row-normaliser-from-old-state", "term", gradient=normal(0, 0.1)),
    ],
    args={"beta": [0.8, 0.0]},
)
def adafactor_update_kernels(variant, dtype, g, row_mean, col_mean, beta):
    (rows, cols), eps = g.shape, 0 if variant == "eps-dropped" else 1e-30
    if variant == "eps-after-split-means":
        across, down = split_sum(g * g, 1, 32) * (1 / cols) + eps, split_sum(g * g, 0, 16) * (1 / rows) + eps
    else:
        across, down = (g * g + eps).sum(1) / cols, (g * g + eps).sum(0) / rows
    row, col = row_mean * beta + across * (1 - beta), col_mean * beta + down * (1 - beta)
    level = (row_mean if variant == "row-normaliser-from-old-state" else row).mean()
    update = g / row.sqrt()[:, None] * level.sqrt() / col.sqrt()
    if variant == "outer-product-underflows":
        update = g * (row[:, None] * col / level).rsqrt()
    size = (split_sum(update.square().flatten()) / g.numel()).sqrt()
    return (update / size.clamp(min=1e-30 if variant == "small-updates-scaled-up" else 1)).to(dtype), row, col
