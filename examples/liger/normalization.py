"""Liger's norms, each against its formula: `opconform run -b normalization.py`."""

import torch.nn.functional as F
from common import EPS, ROW, implements, rms
from liger_kernel.transformers import functional as liger

# By default, the backward pass of most leaves the input's gradient in the upstream.
NORM = {"sizes": {"cols": ROW}, "overwrites": ["grad"]}


def rms_norm(x, weight, eps, offset=0.0, casting_mode="llama"):
    normalized = rms(x.float(), eps)
    if casting_mode == "gemma":
        return (normalized * (offset + weight.float())).to(x.dtype)
    return normalized.to(x.dtype) * (offset + weight)


implements(
    rms_norm,
    inputs={"x": "... cols", "weight": "cols"},
    args={"eps": [EPS], "offset": [0.0, 1.0], "casting_mode": ["llama", "gemma"]},
    **NORM,
)(liger.liger_rms_norm)


def fused_add_rms_norm(x, residual, weight, eps):
    total = x + residual
    return rms_norm(total, weight, eps), total


implements(
    fused_add_rms_norm,
    inputs={"x": "... cols", "residual": "... cols", "weight": "cols"},
    args={"eps": [EPS]},
    **NORM,
)(liger.liger_fused_add_rms_norm)


def modulated_rms_norm(x, weight, scale, shift):
    return rms_norm(x, weight, EPS) * (1 + scale[:, None]) + shift[:, None]


implements(
    modulated_rms_norm,
    inputs={"x": "batch length cols", "weight": "cols", "scale": "batch cols", "shift": "batch cols"},
    **NORM,
)(liger.liger_modulated_rms_norm)


def poly_norm(x, weight, bias):
    return weight[0] * rms(x**3) + weight[1] * rms(x**2) + weight[2] * rms(x) + bias


implements(poly_norm, inputs={"x": "... cols", "weight": "3", "bias": ""}, **NORM)(liger.liger_poly_norm)


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


implements(
    layer_norm,
    inputs={"x": "... cols", "weight": "cols", "bias": "cols"},
    sizes={"cols": ROW},
    args={"eps": [EPS]},
)(liger.liger_layer_norm)


def group_norm(x, weight, bias):
    return F.group_norm(x, len(weight), weight.flatten(), bias.flatten(), EPS)


@implements(
    group_norm, inputs={"x": "batch groups*group length", "weight": "groups group", "bias": "groups group"}
)
def liger_group_norm(x, weight, bias):
    return liger.liger_group_norm(x, weight.flatten(), bias.flatten(), x.shape[1], len(weight), EPS)
