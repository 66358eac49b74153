"""Losses on probabilities, and on pairs."""

import torch
import torch.nn.functional as F

from .parts import (
    normal,
    online_softmax_statistics,
    rounded,
    serial_sum,
    sigmoid_by_exp2,
    softmax_statistics,
    split_sum,
    whole,
)
from .records import BF16, F16, Input, correct, fault, problem

PROBABILITIES = Input("rows vocab", values="probabilities")


def _top_tenth(p):
    """As after top-k filtering: most classes have probability 0."""
    kept = p * (p >= p.quantile(0.9, -1, keepdim=True))
    return kept / kept.sum(-1, keepdim=True)


def distillation_kl(logits, teacher, temperature=1.0):
    student = F.log_softmax(logits.float() / temperature, dim=-1)
    return F.kl_div(student, teacher.float(), reduction="batchmean") * temperature**2


@problem(
    distillation_kl,
    {"logits": "rows vocab", "teacher": PROBABILITIES},
    {"rows": 16, "vocab": 1024},
    [
        correct("fused"),
        correct("online-split-sum"),
        fault("zero-times-log-zero", "range", teacher=_top_tenth),
        fault("eps-inside-log", "precision", vocab=8192, rows=2),
        fault("student-logs-in-half", "precision", BF16, rows=1, vocab=16),
        fault("gradient-misses-a-temperature", "backward", temperature=2.0),
    ],
    grad=["logits"],
    args={"temperature": [1.0, 2.0]},
)
def distillation_kl_kernels(variant, dtype, logits, teacher, temperature):
    scaled = logits / temperature
    top, total = (online_softmax_statistics if variant == "online-split-sum" else softmax_statistics)(scaled)
    student = scaled - top - total.log()
    if variant == "student-logs-in-half":
        student = rounded(student, dtype)
    logs = (teacher + 1e-7 if variant == "eps-inside-log" else teacher).log()
    terms = teacher * (logs - student)
    if variant != "zero-times-log-zero":
        terms = torch.where(teacher > 0, terms, 0)
    loss = split_sum(terms).sum() if variant == "online-split-sum" else terms.sum()

    def backward(dloss):
        factor = temperature**2 if variant == "gradient-misses-a-temperature" else temperature
        return [(student.exp() * teacher.sum(-1, keepdim=True) - teacher) * (dloss * factor / len(logits))]

    return loss * (temperature**2 / len(logits)), backward


def jensen_shannon(p, q, beta=0.5):
    p, q = p.float(), q.float()
    mixture = beta * p + (1 - beta) * q
    from_p = torch.xlogy(p, p) - torch.xlogy(p, mixture)
    from_q = torch.xlogy(q, q) - torch.xlogy(q, mixture)
    return (beta * from_p + (1 - beta) * from_q).sum(-1)


@problem(
    jensen_shannon,
    {"p": PROBABILITIES, "q": PROBABILITIES},
    {"rows": 16, "vocab": 1024},
    [
        correct("log-ratios"),
        correct("three-entropies"),
        fault("mixture-in-half", "precision", BF16, vocab=16),
        fault("mixture-always-even", "argument", beta=0.1),
        fault("probabilities-floored", "precision", p=_top_tenth, q=_top_tenth),
        fault("last-partial-block-dropped", "tail", vocab=1100),
    ],
    args={"beta": [0.5, 0.1]},
)
def jensen_shannon_kernels(variant, dtype, p, q, beta):
    if variant == "probabilities-floored":
        p, q = p.clamp(min=1e-6), q.clamp(min=1e-6)
    mixture = (p + q) / 2 if variant == "mixture-always-even" else beta * p + (1 - beta) * q
    if variant == "mixture-in-half":
        mixture = rounded(mixture, dtype)

    def weighted_log(weight, x):
        return torch.where((weight > 0) & (mixture > 0), weight * x.log(), 0)

    if variant == "three-entropies":
        terms = beta * weighted_log(p, p) + (1 - beta) * weighted_log(q, q) - weighted_log(mixture, mixture)
    else:
        terms = beta * weighted_log(p, p / mixture) + (1 - beta) * weighted_log(q, q / mixture)
    if variant == "last-partial-block-dropped":
        terms = terms[:, : max(1024, whole(p.shape[-1], 1024))]
    return split_sum(terms)


def weighted_bce(logits, target, pos_weight):
    return F.binary_cross_entropy_with_logits(logits.float(), target.float(), pos_weight=pos_weight.float())


@problem(
    weighted_bce,
    {
        "logits": "rows classes",
        "target": Input("rows classes", values=(0, 1)),
        "pos_weight": Input("classes", values=(0.25, 8)),
    },
    {"rows": 64, "classes": 128},
    [
        correct("softplus"),
        fault("log-of-clamped-sigmoid", "precision", logits=normal(0, 15)),
        fault("block-sums-in-half", "precision", F16),
        fault("targets-taken-as-hard", "range"),
        fault("gradient-weights-both-classes", "backward"),
    ],
    grad=["logits"],
)
def weighted_bce_kernels(variant, dtype, logits, target, pos_weight):
    if variant == "targets-taken-as-hard":
        target = (target > 0.5).to(target.dtype)
    soft = (-logits.abs()).exp().log1p()
    if_true, if_false = soft + (-logits).clamp(min=0), soft + logits.clamp(min=0)
    if variant == "log-of-clamped-sigmoid":
        p = torch.sigmoid(logits).clamp(1e-7, 1 - 1e-7)
        if_true, if_false = -p.log(), -(1 - p).log()
    terms = (pos_weight * target * if_true + (1 - target) * if_false).flatten()
    total = serial_sum(terms, dtype, block=1024) if variant == "block-sums-in-half" else split_sum(terms)

    def backward(dloss):
        if variant == "gradient-weights-both-classes":
            slope = pos_weight * (sigmoid_by_exp2(logits) - target)
        else:
            slope = (1 - target) * sigmoid_by_exp2(logits) - pos_weight * target * sigmoid_by_exp2(-logits)
        return [slope * (dloss / logits.numel())]

    return total / logits.numel(), backward


def preference_loss(chosen, rejected, mask, beta=0.1):
    margin = ((chosen.float() - rejected.float()) * mask).sum(-1)
    return -F.logsigmoid(beta * margin)


@problem(
    preference_loss,
    {"chosen": "pairs seq", "rejected": "pairs seq", "mask": Input("pairs seq", dtype="bool", values="mask")},
    {"pairs": 16, "seq": 256},
    [
        correct("fused"),
        fault("log-of-sigmoid", "precision", rejected=normal(20, 1)),
        fault("sequence-sums-in-half", "precision", BF16),
        fault("mask-taken-as-a-prefix", "mask"),
        fault("backward-unmasked", "backward"),
    ],
    grad=True,
    args={"beta": [0.1, 0.5]},
)
def preference_loss_kernels(variant, dtype, chosen, rejected, mask, beta):
    if variant == "mask-taken-as-a-prefix":
        mask = torch.arange(mask.shape[-1]) < mask.sum(-1, keepdim=True)
    if variant == "sequence-sums-in-half":
        z = beta * (rounded((chosen * mask).sum(-1), dtype) - rounded((rejected * mask).sum(-1), dtype))
    else:
        z = beta * split_sum(torch.where(mask, chosen - rejected, 0), block=32)
    loss = (
        -torch.sigmoid(z).log() if variant == "log-of-sigmoid" else (-z.abs()).exp().log1p() - z.clamp(max=0)
    )

    def backward(dloss):
        live = torch.ones_like(mask) if variant == "backward-unmasked" else mask
        slope = (dloss * beta * torch.sigmoid(-z))[:, None] * live
        return -slope, slope

    return loss, backward
