"""Losses of detection, contrastive and reinforcement learning."""

import torch
import torch.nn.functional as F

from ..parts import (
    before,
    exp_by_exp2,
    normal,
    rounded,
    sigmoid_by_exp2,
    split_matmul,
    split_sum,
    uniform,
)
from ..records import BF16, F16, Input, correct, fault, problem


def softplus(x):
    return x.clamp(min=0) + exp_by_exp2(-x.abs()).log1p()


def focal_loss(logits, targets, alpha=0.25, gamma=2.0):
    x, t = logits.float(), targets.float()
    p = torch.sigmoid(x)
    loss = F.binary_cross_entropy_with_logits(x, t, reduction="none")
    loss = loss * (1 - (p * t + (1 - p) * (1 - t))) ** gamma
    return (loss * (alpha * t + (1 - alpha) * (1 - t)) if alpha >= 0 else loss).sum(-1)


@problem(
    focal_loss,
    {"logits": "anchors classes", "targets": Input("anchors classes", values=(0, 1))},
    {"anchors": 64, "classes": 80},
    [
        correct("fused"),
        correct("both-tails-by-softplus"),
        fault("probability-stored-in-half", "precision", BF16),
        fault("log-of-one-minus-probability", "precision", logits=normal(10, 1)),
        fault("probability-clamped", "range", logits=normal(-25, 2)),
        fault("negative-alpha-applied", "argument", alpha=-1.0),
        fault("backward-power-of-zero", "backward", gamma=0.0, logits=normal(0, 50), targets=torch.round),
        fault("backward-assumes-gamma-two", "backward", gamma=1.5),
    ],
    grad=["logits"],
    args={"alpha": [0.25, -1.0], "gamma": [2.0, 1.5, 0.0]},
)
def focal_loss_kernels(variant, dtype, x, t, alpha, gamma):
    tails = variant == "both-tails-by-softplus"
    p = sigmoid_by_exp2(x) if tails else x.sigmoid()
    if variant == "probability-stored-in-half":
        p = rounded(p, dtype)
    q = sigmoid_by_exp2(-x) if tails else 1 - p
    entropy = t * softplus(-x) + (1 - t) * softplus(x) if tails else x.relu() - x * t + softplus(-x.abs())
    if variant == "log-of-one-minus-probability":
        entropy = t * softplus(-x) - (1 - t) * q.clamp(min=1e-38).log()
    if variant == "probability-clamped":
        entropy = t * softplus(-x).clamp(max=18.42) + (1 - t) * softplus(x).clamp(max=18.42)  # at 1e-8
    miss = q * t + p * (1 - t)
    weight = alpha * t + (1 - alpha) * (1 - t) if alpha >= 0 or variant == "negative-alpha-applied" else 1

    def backward(dy):
        slope = 2 * miss if variant == "backward-assumes-gamma-two" else gamma * miss ** (gamma - 1)
        if gamma == 0 and variant != "backward-power-of-zero":
            slope = 0
        error = p * (1 - t) - q * t if tails else p - t
        return [dy[:, None] * weight * (miss**gamma * error + entropy * slope * (1 - 2 * t) * p * q)]

    return split_sum(weight * entropy * miss**gamma, block=32), backward


def grpo_loss(logp, old_logp, ref_logp, advantages, mask, clip_high=0.2, beta=0.04):
    ratio, gap = torch.exp(logp.float() - old_logp.float()), ref_logp.float() - logp.float()
    gain = advantages.float()[:, None]
    loss = -torch.minimum(ratio * gain, ratio.clamp(0.8, 1 + clip_high) * gain)
    loss = loss + beta * (torch.exp(gap) - gap - 1)
    return (loss * mask).sum(-1) / mask.sum(-1).clamp(min=1)


LOG_PROBABILITIES = Input("batch seq", values=(-8, 0))


@problem(
    grpo_loss,
    {
        **dict.fromkeys(["logp", "old_logp", "ref_logp"], LOG_PROBABILITIES),
        "advantages": "batch",
        "mask": Input("batch seq", "bool", "mask"),
    },
    {"batch": 8, "seq": 128},
    [
        correct("fused"),
        correct("clip-by-sign-expm1"),
        fault("log-ratio-in-half", "precision", BF16),
        fault("upper-clip-taken-from-lower", "argument", clip_high=0.28),
        fault("no-gradient-outside-clip-range", "backward"),
        fault("empty-completion-divides-by-zero", "mask", mask=lambda mask: before(mask, 7, 0)),
        fault("penalty-capped-at-ten", "range"),
    ],
    grad=["logp"],
    args={"clip_high": [0.2, 0.28], "beta": [0.04, 0.0]},
)
def grpo_loss_kernels(variant, dtype, logp, old_logp, ref_logp, advantages, mask, clip_high, beta):
    step, gap, gain = logp - old_logp, ref_logp - logp, advantages[:, None]
    high = 1.2 if variant == "upper-clip-taken-from-lower" else 1 + clip_high
    if variant == "clip-by-sign-expm1":
        ratio, penalty = exp_by_exp2(step), gap.expm1() - gap
        loss = -gain * torch.where(gain > 0, ratio.clamp(max=high), ratio.clamp(min=0.8))
    else:
        ratio = (rounded(step, dtype) if variant == "log-ratio-in-half" else step).exp()
        loss, penalty = torch.maximum(-gain * ratio, -gain * ratio.clamp(0.8, high)), gap.exp() - gap - 1
    slope = -gap.expm1()
    if variant == "penalty-capped-at-ten":
        penalty, slope = penalty.clamp(max=10), slope * (penalty < 10)
    count = mask.sum(-1).to(logp.dtype)
    if variant != "empty-completion-divides-by-zero":
        count = count.clamp(min=1)

    def backward(dy):
        live = torch.where(gain > 0, ratio <= high, ratio >= 0.8)
        if variant == "no-gradient-outside-clip-range":
            live = (ratio <= high) & (ratio >= 0.8)
        return [(beta * slope - gain * (ratio * live)).where(mask, 0) * (dy / count)[:, None]]

    return split_sum((loss + beta * penalty) * mask) / count, backward


def sigmoid_contrastive_loss(image, text, scale=10.0, bias=-10.0):
    logits = scale * image.float() @ text.float().T + bias
    signs = 2 * torch.eye(len(image), device=image.device) - 1
    return -F.logsigmoid(signs * logits).sum() / len(image)


@problem(
    sigmoid_contrastive_loss,
    {"image": "pairs dim", "text": "pairs dim"},
    {"pairs": 64, "dim": 128},
    [
        correct("fused"),
        correct("split-k-bfloat16-gradient-tile"),
        fault("logits-stored-in-half", "precision", BF16),
        fault("softplus-overflows", "range", scale=100.0, image=normal(0, 0.2), text=normal(0, 0.2)),
        fault("diagonal-in-every-chunk", "seam", pairs=300),
        fault("padded-columns-counted", "tail", pairs=50, bias=0.0),
    ],
    grad=True,
    args={"scale": [10.0, 100.0], "bias": [-10.0, 0.0]},
    weights=["image", "text"],
)
def sigmoid_contrastive_loss_kernels(variant, dtype, image, text, scale, bias):
    split, pairs = variant.startswith("split-k"), len(image)
    logits = (split_matmul(image, text.T) if split else image @ text.T) * scale + bias
    if variant == "logits-stored-in-half":
        logits = rounded(logits, dtype)
    at = torch.arange(pairs) % (256 if variant == "diagonal-in-every-chunk" else pairs)
    signs = torch.where(at[:, None] == at, -1, 1)
    losses = (signs * logits).exp().log1p() if variant == "softplus-overflows" else softplus(signs * logits)
    total = losses.sum(-1).sum()
    if variant == "padded-columns-counted":
        total = total + pairs * (-pairs % 32) * softplus(total.new_tensor(bias))

    def backward(dy):
        tile = signs * sigmoid_by_exp2(signs * logits) * (scale / pairs * dy)
        if split and dtype == torch.bfloat16:  # in float16 it could underflow
            tile = rounded(tile, dtype)
        return tile @ text, tile.T @ image

    return total / pairs, backward


def generalised_iou(centre, size, target_centre, target_size):
    centre, size, target_centre, target_size = (x.float() for x in (centre, size, target_centre, target_size))
    low, high = centre - size / 2, centre + size / 2
    target_low, target_high = target_centre - target_size / 2, target_centre + target_size / 2
    overlap = (torch.minimum(high, target_high) - torch.maximum(low, target_low)).clamp(min=0).prod(-1)
    hull = (torch.maximum(high, target_high) - torch.minimum(low, target_low)).prod(-1)
    union = size.prod(-1) + target_size.prod(-1) - overlap
    return (1 - overlap / (union + 1e-7) + (hull - union) / (hull + 1e-7)).mean(-1)


PIXELS = Input("images boxes 2", values=(0, 1000))


@problem(
    generalised_iou,
    dict.fromkeys(["centre", "size", "target_centre", "target_size"], PIXELS),
    {"images": 8, "boxes": 100},
    [
        correct("corners"),
        correct("extents-from-offsets"),
        fault("corners-in-half", "precision", F16),
        fault("area-clamped-not-sides", "term", size=uniform(10, 100), target_size=uniform(10, 100)),
        fault("empty-boxes-divide-by-zero", "constant", size=torch.zeros_like, target_size=torch.zeros_like),
    ],
)
def generalised_iou_kernels(variant, dtype, centre, size, target_centre, target_size):
    if variant == "extents-from-offsets":
        reach, offset = (size + target_size) / 2, (centre - target_centre).abs()
        inner, outer = (reach - offset).minimum(size.minimum(target_size)), reach + offset
        outer = outer.maximum(size.maximum(target_size))
    else:
        centres, halves = torch.stack([centre, target_centre]), torch.stack([size, target_size]) * 0.5
        low, high = centres - halves, centres + halves
        if variant == "corners-in-half":
            low, high = rounded(low, dtype), rounded(high, dtype)
        inner, outer = high.amin(0) - low.amax(0), high.amax(0) - low.amin(0)
    overlap = inner.prod(-1).relu() if variant == "area-clamped-not-sides" else inner.relu().prod(-1)
    union, hull = size.prod(-1) + target_size.prod(-1) - overlap, outer.prod(-1)
    eps = 0 if variant == "empty-boxes-divide-by-zero" else 1e-7
    losses = 1 - overlap / (union + eps) + (hull - union) / (hull + eps)
    return split_sum(losses) / losses.shape[-1]
