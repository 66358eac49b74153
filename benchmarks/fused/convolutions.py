"""Convolutions with epilogues, and pooling."""

import torch
import torch.nn.functional as F

from .parts import INF, chopped, normal, serial_sum, sigmoid_by_exp2, split_matmul, split_sum, uniform
from .records import BF16, F16, Input, correct, fault, problem, strides_ignored


def _windows(x, size, stride, padding, fill=0.0):
    """[batch, channels, rows, columns, size, size]"""
    return F.pad(x, (padding,) * 4, value=fill).unfold(2, size, stride).unfold(3, size, stride)


def conv_norm_hardswish(x, weight, mean, variance, stride=1):
    y = F.conv2d(x, weight, stride=stride, padding=1)
    return F.hardswish(F.batch_norm(y, mean, variance, eps=1e-5))


@problem(
    conv_norm_hardswish,
    {
        "x": "batch channels height width",
        "weight": "filters channels 3 3",
        "mean": "filters",
        "variance": Input("filters", values=(0.01, 4)),
    },
    {"batch": 2, "channels": 8, "filters": 16, "height": 16, "width": 16},
    [
        correct("implicit-gemm"),
        correct("tap-by-tap-folded-norm"),
        fault("rows-wrap-at-the-border", "mask"),
        fault("eps-dropped", "constant", variance=uniform(0.01, 0.02)),
        fault("sixth-to-four-digits", "precision"),
        fault("tf32-operands", "precision"),
        fault("last-odd-row-skipped", "tail", height=15, stride=2),
        strides_ignored("x"),
    ],
    args={"stride": [1, 2]},
    weights=["weight"],
)
def conv_norm_hardswish_kernels(variant, dtype, x, weight, mean, variance, stride):
    scale = (variance + (0 if variant == "eps-dropped" else 1e-5)).rsqrt()
    if variant == "tf32-operands":
        x, weight = chopped(x, 10), chopped(weight, 10)
    padded = F.pad(x, (1, 1, 1, 1))
    if variant == "rows-wrap-at-the-border":  # only the flat index is checked against the bounds
        padded[:, :, 1:, 0] = padded[:, :, :-1, -2].clone()
    windows = _windows(padded, 3, stride, 0).permute(0, 2, 3, 1, 4, 5)
    if variant == "tap-by-tap-folded-norm":
        folded = (weight * scale[:, None, None, None]).flatten(2)
        z = sum(windows[..., tap // 3, tap % 3] @ folded[..., tap].T for tap in range(9)) - mean * scale
    else:
        z = (split_matmul(windows.flatten(3), weight.flatten(1).T, 2) - mean) * scale
    y = z * (z + 3).clamp(0, 6) * (0.1667 if variant == "sixth-to-four-digits" else 1 / 6)
    if variant == "last-odd-row-skipped":
        y[:, max(1, x.shape[2] // stride) :] = 0
    return y.permute(0, 3, 1, 2).contiguous().to(dtype)


def causal_conv_silu(x, weight, bias):
    width = weight.shape[-1]
    return F.silu(F.conv1d(F.pad(x, (width - 1, 0)), weight[:, None], bias, groups=x.shape[1]))


@problem(
    causal_conv_silu,
    {"x": "batch channels seq", "weight": "channels width", "bias": "channels"},
    {"batch": 2, "channels": 32, "seq": 128, "width": 4},
    [
        correct("shifted-taps"),
        fault("halo-lost-between-chunks", "seam", seq=600),
        fault("backward-halo-lost", "seam", seq=1100, channels=4),
        fault("weight-gradient-of-last-batch", "backward"),
        fault("half-atomic-weight-gradient", "precision", BF16, seq=8192, channels=4),
        fault("first-token-repeated-as-padding", "mask"),
    ],
    grad=True,
    sizes={"width": [2, 3, 4]},
    weights=["weight"],
)
def causal_conv_silu_kernels(variant, dtype, x, weight, bias):
    width, seq = weight.shape[-1], x.shape[-1]
    time, taps = torch.arange(seq)[:, None], torch.arange(width)
    mode = "replicate" if variant == "first-token-repeated-as-padding" else "constant"
    past = F.pad(x, (width - 1, 0), mode).unfold(-1, width, 1)
    if variant == "halo-lost-between-chunks":
        past = past * (time % 512 + taps >= width - 1)
    z = (past * weight[:, None]).sum(-1) + bias[:, None]
    gate = sigmoid_by_exp2(z)

    def backward(dy):
        dz = dy * gate * (1 + z * (1 - gate))
        ahead = F.pad(dz, (0, width - 1)).unfold(-1, width, 1)
        if variant == "backward-halo-lost":
            ahead = ahead * (time % 1024 + taps < 1024)
        terms = dz[..., None] * past
        if variant == "half-atomic-weight-gradient":
            dweight = serial_sum(terms.transpose(0, 1).flatten(1, 2), dtype, 1, block=4)
        else:
            each = split_sum(terms, 2)
            dweight = each[-1] if variant == "weight-gradient-of-last-batch" else each.sum(0)
        return (ahead * weight.flip(-1)[:, None]).sum(-1), dweight, split_sum(dz).sum(0)

    return (z * gate).to(dtype), backward


def max_and_average_pool(x, stride=2):
    return F.max_pool2d(x, 3, stride, 1), F.avg_pool2d(x, 3, stride, 1, count_include_pad=False)


@problem(
    max_and_average_pool,
    {"x": "batch channels height width"},
    {"batch": 2, "channels": 8, "height": 32, "width": 32},
    [
        correct("windows"),
        correct("separable"),
        fault("maximum-padded-with-zero", "range"),
        fault("maximum-starts-at-minus-100", "range", x=normal(-300, 10)),
        fault("far-padding-counted", "tail", height=15, width=15),
        fault("summed-area-table", "precision", x=normal(10, 1)),
    ],
    args={"stride": [2, 1]},
)
def max_and_average_pool_kernels(variant, dtype, x, stride):
    highs = _windows(x, 3, stride, 1, 0.0 if variant == "maximum-padded-with-zero" else -INF)
    top = highs.amax(-1).amax(-1)
    if variant == "maximum-starts-at-minus-100":
        top = top.clamp(min=-100)
    live = F.pad(torch.ones_like(x[:1, :1]), (0, 1, 0, 1), value=float(variant == "far-padding-counted"))
    counts = _windows(F.pad(live, (1, 0, 1, 0)), 3, stride, 0).sum((-1, -2))
    if variant == "summed-area-table":
        corners = _windows(F.pad(x, (2, 1, 2, 1)).cumsum(-1).cumsum(-2), 4, stride, 0)
        mean = (corners[..., 3, 3] - corners[..., 0, 3] - corners[..., 3, 0] + corners[..., 0, 0]) / counts
    elif variant == "separable":
        across = F.pad(x, (1, 1, 1, 1)).unfold(3, 3, stride).sum(-1)
        mean = across.unfold(2, 3, stride).sum(-1) * counts.reciprocal()
    else:
        mean = _windows(x, 3, stride, 1).sum((-1, -2)) / counts
    return top.to(dtype), mean.to(dtype)


def masked_mean_pool(hidden, mask):
    total = (hidden.float() * mask[..., None]).sum(1)
    return (total / mask.sum(1, keepdim=True).clamp(min=1)).to(hidden.dtype)


@problem(
    masked_mean_pool,
    {"hidden": "batch seq dim", "mask": Input("batch seq", dtype="bool", values="mask")},
    {"batch": 4, "seq": 128, "dim": 64},
    [
        correct("split-sum"),
        correct("weights-first"),
        fault("sum-stored-in-half", "precision", F16, hidden=normal(100, 1), seq=2048, dim=8),
        fault("count-in-half", "precision", BF16, seq=1024, dim=8),
        fault(
            "all-masked-row-divides-by-zero", "mask", mask=lambda mask: mask & (torch.arange(4) > 0)[:, None]
        ),
        fault("gradient-over-full-length", "backward"),
    ],
    grad=True,
)
def masked_mean_pool_kernels(variant, dtype, hidden, mask):
    live = mask.to(hidden.dtype)
    count = (serial_sum(live, dtype) if variant == "count-in-half" else live.sum(-1))[:, None]
    if variant != "all-masked-row-divides-by-zero":
        count = count.clamp(min=1)
    if variant == "weights-first":
        mean = ((live / count)[:, None] @ hidden)[:, 0]
    else:
        total = split_sum(hidden * live[..., None], 1, 64)
        mean = (total.to(dtype) if variant == "sum-stored-in-half" else total) / count

    def backward(dy):
        divisor = mask.shape[1] if variant == "gradient-over-full-length" else count
        return [(dy / divisor)[:, None] * live[..., None]]

    return mean.to(dtype), backward
