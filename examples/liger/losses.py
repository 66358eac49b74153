"""Liger's losses, each against its formula: `opconform run -b losses.py`."""

import math

import torch
import torch.nn.functional as F
from common import implements
from liger_kernel.ops.fused_ce_tvd import LigerFusedCETVDFunction
from liger_kernel.transformers import LigerVocabParallelCrossEntropy
from liger_kernel.transformers import functional as liger
from liger_kernel.transformers.grpo_loss import triton_grpo_loss

from opconform import Input

LOGITS = "rows classes"
TARGET = Input("rows", below="classes", also=-100)
PROBABILITIES = Input(LOGITS, values="probabilities")
LOG_PROBABILITIES = Input(LOGITS, values="log-probabilities")
HEAD = {"x": "rows hidden", "weight": "classes hidden"}
SMOOTHING = {"label_smoothing": [0.0, 0.1]}


def cross_entropy(x, target, reduction="mean", label_smoothing=0.0):
    return F.cross_entropy(x, target, reduction=reduction, label_smoothing=label_smoothing)


implements(
    cross_entropy,
    inputs={"x": LOGITS, "target": TARGET},
    args={"reduction": ["mean", "none"], **SMOOTHING},
    overwrites=["x"],  # with the gradient
)(liger.liger_cross_entropy)


def vocab_parallel_cross_entropy(x, target, label_smoothing):
    return cross_entropy(x.float().mT, target, "none", label_smoothing)


@implements(
    vocab_parallel_cross_entropy,
    inputs={"x": "length batch classes", "target": Input("length batch", below="classes", also=-100)},
    args=SMOOTHING,
)
def liger_vocab_parallel_cross_entropy(x, target, label_smoothing):
    return LigerVocabParallelCrossEntropy(label_smoothing=label_smoothing)(x, target)


def kl_div(x, target, reduction, eps=1e-10):
    terms = target * (target.float().clamp(min=eps).log() - x)
    return terms if reduction == "none" else terms.sum() / len(x)


implements(
    kl_div,
    inputs={"x": LOG_PROBABILITIES, "target": PROBABILITIES},
    args={"reduction": ["batchmean", "none"]},
    grad=["x"],
)(liger.liger_kl_div)


def jsd(x, target):
    log_q, log_p = x.float(), target.float()
    log_mean = torch.logaddexp(log_q, log_p) - math.log(2)
    terms = log_q.exp() * (log_q - log_mean) + log_p.exp() * (log_p - log_mean)
    return (terms.sum() / (2 * len(x))).to(x.dtype)


implements(jsd, inputs={"x": LOG_PROBABILITIES, "target": LOG_PROBABILITIES}, grad=["x"])(liger.liger_jsd)


def tvd(p, q, reduction):
    distances = ((p - q).abs() / 2).float()
    return distances if reduction == "none" else distances.sum() / len(p)


implements(
    tvd,
    inputs={"p": PROBABILITIES, "q": PROBABILITIES},
    args={"reduction": ["batchmean", "none"]},
    grad=["p"],
)(liger.liger_tvd)


def fused_ce_tvd(student, teacher, target):
    distance = (student.float().softmax(-1) - teacher.float().softmax(-1)).abs().sum(-1) / 2
    return cross_entropy(student.float(), target, "none"), distance.where(target != -100, 0)


@implements(fused_ce_tvd, inputs={"student": LOGITS, "teacher": LOGITS, "target": TARGET}, grad=["student"])
def liger_fused_ce_tvd(student, teacher, target):
    return LigerFusedCETVDFunction.apply(student, teacher, target)


def fused_linear_cross_entropy(x, weight, target, bias):
    return cross_entropy(F.linear(x, weight, bias).float(), target)


implements(fused_linear_cross_entropy, inputs={**HEAD, "target": TARGET, "bias": "classes"})(
    liger.liger_fused_linear_cross_entropy
)


def fused_linear_kl_div(x, weight, target):
    return kl_div(F.linear(x, weight).float().log_softmax(-1), target, "batchmean")


implements(fused_linear_kl_div, inputs={**HEAD, "target": PROBABILITIES}, grad=list(HEAD))(
    liger.liger_fused_linear_kl_div
)


def fused_linear_jsd(x, weight, teacher_x, teacher_weight):
    student = F.linear(x.float(), weight.float()).log_softmax(-1)
    return jsd(student, F.linear(teacher_x.float(), teacher_weight.float()).log_softmax(-1))


implements(
    fused_linear_jsd,
    inputs={**HEAD, "teacher_x": HEAD["x"], "teacher_weight": HEAD["weight"]},
    grad=list(HEAD),
)(liger.liger_fused_linear_jsd)


def token_log_probabilities(shape):
    return F.logsigmoid(3 * torch.randn(shape))


def grpo_loss(logits, old, reference, tokens, advantages):
    own = (logits[:, :-1].float() / 0.9).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
    ratio, gap = (own - old).exp(), reference - own
    gain = torch.minimum(ratio * advantages[:, None], ratio.clamp(0.8, 1.4) * advantages[:, None])
    return 0.04 * (gap.exp() - gap - 1) - gain


@implements(
    grpo_loss,
    inputs={
        "logits": "batch length+1 classes",
        "old": Input("batch length", dtype="float32", make=token_log_probabilities),
        "reference": Input("batch length", dtype="float32", make=token_log_probabilities),
        "tokens": Input("batch length", below="classes"),
        "advantages": Input("batch", dtype="float32"),
    },
    layouts=["contiguous"],  # as it asserts
    grad=["logits"],
    overwrites=["logits"],  # with the gradient
)
def liger_grpo_loss(logits, old, reference, tokens, advantages):
    return triton_grpo_loss(logits, old, reference, tokens, advantages)[0]
