"""Triton kernels that scan, pool or reduce."""

import torch
import triton
import triton.language as tl

from ..parts import before, normal
from ..records import BF16, F16, Input, correct, fault, problem
from .triton_parts import load, narrowed


@triton.jit
def _compose(first_gain, first_value, gain, value):
    return first_gain * gain, first_value * gain + value


@triton.jit
def _gae(R, VALUES, ALIVE, OUT, steps, gamma, lam, BLOCK: tl.constexpr, V: tl.constexpr):
    base, lane = tl.program_id(0) * steps, tl.arange(0, BLOCK)
    carry = tl.zeros([], tl.float32)
    for done in range(0, steps, BLOCK):
        time = steps - 1 - done - lane
        at, live = base + time, time >= 0
        alive = load(ALIVE + at, live)
        following = load(VALUES + at + 1, live & (time < steps - 1))
        if V != "bootstraps-across-episodes":
            following *= alive
        delta = load(R + at, live) + gamma * following - load(VALUES + at, live)
        if V == "target-in-half":
            delta = narrowed(load(R + at, live) + gamma * following, R) - load(VALUES + at, live)
        gain = alive * (narrowed(gamma * lam, R) if V == "discount-in-half" else gamma * lam)
        gains, sums = tl.associative_scan((gain, delta), 0, _compose)
        if V == "carry-ignores-episode-ends":
            gains = tl.cumprod(tl.zeros([BLOCK], tl.float32) + gamma * lam, 0)
        sums += gains * carry
        tl.store(OUT + at, sums, mask=live)
        if V != "carry-dropped":
            carry = tl.sum(tl.where(lane == BLOCK - 1, sums, 0.0))


def generalised_advantage(rewards, values, alive, gamma=0.99, lam=0.95):
    following, advantage, advantages = 0.0, 0.0, []
    for time in reversed(range(rewards.shape[1])):
        value, live = values[:, time].float(), alive[:, time].float()
        advantage = rewards[:, time] + gamma * live * (following + lam * advantage) - value
        following = value
        advantages.append(advantage)
    return torch.stack(advantages[::-1], 1).to(rewards.dtype)


@problem(
    generalised_advantage,
    {"rewards": "envs steps", "values": "envs steps", "alive": Input("envs steps", "bool", "mask")},
    {"envs": 4, "steps": 64},
    [
        correct("scan"),
        correct("scan-in-tiles-of-32"),
        fault("discount-in-half", "precision", BF16, steps=250, lam=1.0, alive=torch.ones_like, rewards=abs),
        fault(
            "target-in-half",
            "precision",
            F16,
            values=normal(50, 0.1),
            alive=torch.ones_like,
            rewards=normal(0, 0.1),
            gamma=1.0,
            lam=1.0,
            steps=1000,
        ),
        fault("bootstraps-across-episodes", "mask"),
        fault("carry-dropped", "seam", steps=300),
        fault("carry-ignores-episode-ends", "seam", steps=300),
    ],
    args={"gamma": [0.99, 1.0], "lam": [0.95, 1.0]},
    sizes={"steps": range(1, 1025)},
    triton=True,
)
def generalised_advantage_kernels(variant, dtype, rewards, values, alive, gamma, lam):
    out, block = torch.empty_like(rewards), 32 if variant == "scan-in-tiles-of-32" else 256
    _gae[(len(out),)](rewards, values, alive, out, out.shape[1], gamma, lam, block, variant)
    return out


@triton.jit
def _bag(TABLE, IDS, BAGS, length, dim, BACKWARD: tl.constexpr, STEP: tl.constexpr, V: tl.constexpr):
    bag, col = tl.program_id(0), (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    count, total = tl.zeros([], tl.int32), tl.zeros([1, 64], tl.float32)
    for start in range(0, length, STEP):
        at = start + tl.arange(0, STEP)
        count += tl.sum((tl.load(IDS + bag * length + at, mask=at < length, other=-1) >= 0).to(tl.int32))
    if BACKWARD and V == "backward-counts-padding":
        count = tl.zeros([], tl.int32) + length
    divisor = (count if V == "empty-bag-divides-by-zero" else tl.maximum(count, 1)).to(tl.float32)
    for start in range(0, length, STEP):
        at = start + tl.arange(0, STEP)
        ids = tl.load(IDS + bag * length + at, mask=at < length, other=-1)[:, None]
        pointers, live = TABLE + ids * dim + col, (ids >= 0) & (col < dim)
        if BACKWARD:
            share = tl.broadcast_to(load(BAGS + bag * dim + col, col < dim) / divisor, [STEP, 64])
            tl.atomic_add(pointers, share, mask=live)
        elif V == "each-row-scaled":
            total += tl.sum(load(pointers, live) * (1 / divisor), 0, keep_dims=True)
        else:
            total += tl.sum(load(pointers, live), 0, keep_dims=True)
    if not BACKWARD:
        tl.store(BAGS + bag * dim + col, total if V == "each-row-scaled" else total / divisor, mask=col < dim)


def embedding_bag_mean(table, ids):
    live = (ids >= 0)[..., None]
    return ((table.float()[ids.clamp(min=0)] * live).sum(1) / live.sum(1).clamp(min=1)).to(table.dtype)


@problem(
    embedding_bag_mean,
    {"table": "entries dim", "ids": Input("bags length", "int64", below="entries", also=[-1])},
    {"entries": 100, "dim": 64, "bags": 8, "length": 16},
    [
        correct("float32-atomics"),
        correct("each-row-scaled"),
        fault("backward-counts-padding", "backward"),
        fault("empty-bag-divides-by-zero", "mask", ids=lambda ids: before(ids + 1, 7, 0) - 1),
    ],
    grad=True,
    triton=True,
)
def embedding_bag_mean_kernels(variant, dtype, table, ids):
    (bags, length), dim = ids.shape, table.shape[1]
    out, grid = table.new_empty(bags, dim), (bags, triton.cdiv(dim, 64))
    step = 16 if variant == "each-row-scaled" else 64
    _bag[grid](table, ids, out, length, dim, False, step, variant)

    def backward(dy):
        dtable = torch.zeros_like(table, dtype=torch.float32)
        _bag[grid](dtable, ids, dy, length, dim, True, step, variant)
        return [dtable.to(dtype)]

    return out, backward


@triton.jit
def _dice_sums(X, T, SUMS, pixels, BLOCK: tl.constexpr, V: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    p = tl.sigmoid(load(X + row * pixels + at, at < pixels))
    t = load(T + row * pixels + at, at < pixels)
    if V == "probabilities-in-half":
        p = narrowed(p, X)
    if V != "padding-has-probability-half":
        p = tl.where(at < pixels, p, 0.0)
    if V == "atomics":
        tl.atomic_add(SUMS + 2 * row, tl.sum(p * t))
        tl.atomic_add(SUMS + 2 * row + 1, tl.sum(p) + tl.sum(t))
    else:
        slot = SUMS + 2 * (row * tl.num_programs(1) + tl.program_id(1))
        tl.store(slot, tl.sum(p * t))
        tl.store(slot + 1, tl.sum(p + t))


@triton.jit
def _dice_backward(X, T, SCORE, FACTOR, DX, pixels, BLOCK: tl.constexpr, V: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x, t = load(X + row * pixels + at, at < pixels), load(T + row * pixels + at, at < pixels)
    if V == "slope-from-exp-overflows":
        slope = tl.exp(-x) * tl.sigmoid(x) * tl.sigmoid(x)
    else:
        slope = tl.sigmoid(x) * tl.sigmoid(-x)
    dx = tl.load(FACTOR + row) * (tl.load(SCORE + row) - 2 * t) * slope
    tl.store(DX + row * pixels + at, dx, mask=at < pixels)


def dice_loss(logits, targets, smooth=1.0):
    p, t = logits.float().sigmoid(), targets.float()
    return 1 - (2 * (p * t).sum(-1) + smooth) / (p.sum(-1) + t.sum(-1) + smooth)


@problem(
    dice_loss,
    {"logits": "masks pixels", "targets": Input("masks pixels", values=(0, 1))},
    {"masks": 4, "pixels": 1024},
    [
        correct("partial-sums"),
        correct("atomics"),
        fault("probabilities-in-half", "precision", BF16, pixels=64),
        fault("padding-has-probability-half", "tail", pixels=784),
        fault("slope-from-exp-overflows", "range", logits=normal(0, 40)),
    ],
    grad=["logits"],
    args={"smooth": [1.0, 1e-5]},
    triton=True,
)
def dice_loss_kernels(variant, dtype, logits, targets, smooth):
    masks, pixels = logits.shape
    grid = (masks, triton.cdiv(pixels, 512))
    sums = logits.new_zeros(masks, 1 if variant == "atomics" else grid[1], 2, dtype=torch.float32)
    _dice_sums[grid](logits, targets, sums, pixels, 512, variant)
    overlap, mass = sums.sum(1).unbind(-1)

    def backward(dy):
        dx, score = torch.empty_like(logits), (2 * overlap + smooth) / (mass + smooth)
        _dice_backward[grid](logits, targets, score, dy / (mass + smooth), dx, pixels, 512, variant)
        return [dx]

    return (mass - 2 * overlap) / (mass + smooth), backward
