"""Liger's attentions, MLPs and hyper-connections, each against its formula: `opconform run -b layers.py`."""

import torch
import torch.nn.functional as F
from common import EPS, implements, rms
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
from liger_kernel.ops.mlp import LigerMLPFunction
from liger_kernel.transformers import functional as liger

from opconform import Input

TF32 = {"float32_matmul": "tf32"}  # `tl.dot` documents that as its default, and Liger leaves it so


def attn_res(blocks, query, weight):
    keys = rms(blocks.float()).to(blocks.dtype) * weight
    shares = (keys.float() @ query.float()).softmax(0)
    return (shares[..., None] * blocks).sum(0).to(blocks.dtype)


implements(
    attn_res,
    inputs={"blocks": "depth rows cols", "query": "cols", "weight": "cols"},
    sizes={"depth": range(17)},  # "N is small (≤16 blocks)"
)(liger.liger_attn_res)


def neighborhood_attention(q, k, v, kernel_size, dilation):
    phase, reach = torch.arange(q.shape[-2]) % dilation, kernel_size // 2 * dilation
    near = (phase[:, None] == phase).tril(reach).triu(-reach)
    return (q @ k.mT / q.shape[-1] ** 0.5).where(near, -torch.inf).softmax(-1) @ v


implements(
    neighborhood_attention,
    inputs=dict.fromkeys("qkv", "batch heads length width"),
    args={"kernel_size": [7], "dilation": [1, 2]},
    dialect=TF32,
)(liger.liger_fused_neighborhood_attention)


def multi_token_attention(scores, weight, bias, padding):
    past = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    return F.conv2d(scores.where(past, -1e9).softmax(-1), weight, bias, padding=padding).tril()


implements(
    multi_token_attention,
    inputs={"scores": "batch heads length length", "weight": "mixed heads 3 3", "bias": "mixed"},
    args={"padding": [1]},
)(liger.liger_multi_token_attention)


def mlp(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


@implements(
    mlp,
    inputs={"x": "batch length cols", "gate": "hidden cols", "up": "hidden cols", "down": "cols hidden"},
    # It refuses a stride that is no multiple of 16 bytes.
    sizes=dict.fromkeys(["cols", "hidden"], range(8, 2**20, 8)),
    layouts=["contiguous"],
    dialect=TF32,
)
def liger_mlp(x, gate, up, down):
    return LigerMLPFunction.apply(x, gate, up, down)


def routes(tokens, experts, top):
    return torch.rand(tokens, experts).topk(top).indices.int()


def fused_moe(x, gate_up, down, chosen, weights):
    copies = x[:, None].repeat(1, chosen.shape[1], 1)  # as in a loop over the experts
    gate, up = torch.einsum("tkc,tkhc->tkh", copies, gate_up[chosen]).chunk(2, -1)
    outputs = torch.einsum("tkh,tkch->tkc", F.silu(gate) * up, down[chosen])
    return (outputs * weights[..., None]).sum(1)


@implements(
    fused_moe,
    inputs={
        "x": "tokens cols",
        "gate_up": "experts 2*hidden cols",
        "down": "experts cols hidden",
        "chosen": Input("tokens top", make=routes),
        "weights": Input("tokens top", values="probabilities"),
    },
    sizes={"experts": range(1, 33)},  # for speed alone: Triton unrolls its loop over them
    dialect=TF32,
)
def liger_fused_moe(x, gate_up, down, chosen, weights):
    return LigerFusedMoEFunction.apply(x, gate_up, down, chosen, weights)


STREAMS = {"streams": range(2, 17)}  # the range that `LigerMHC` recommends


def float32(dims):
    return Input(dims, dtype="float32")


def mhc_coeffs(x, phi, bias, pre, post, res, tmax):
    flat = x.float().flatten(-2)
    mixed = (flat @ phi.float() * (flat.square().mean(-1, keepdim=True) + EPS).rsqrt()).split([4, 4, 16], -1)
    before, after, across = map(torch.addcmul, bias.split([4, 4, 16]), mixed, (pre, post, res))
    matrix = across.unflatten(-1, (4, 4)).softmax(-1) + EPS
    for axis in [-2] + [-1, -2] * (tmax - 1):  # Sinkhorn's scaling
        matrix = matrix / (matrix.sum(axis, keepdim=True) + EPS)
    return before.sigmoid(), 2 * after.sigmoid(), matrix


implements(
    mhc_coeffs,
    inputs={"x": "rows 4 cols", "phi": "4*cols 24", "bias": float32("24")}
    | dict.fromkeys(["pre", "post", "res"], float32("")),
    sizes={"cols": range(257)},  # for speed alone: Triton unrolls its loop over them
    args={"tmax": [3], "allow_fp32": [True]},
    dialect=TF32,
)(liger.liger_mhc_coeffs)


def mhc_pre(x, weights):
    return (x * weights[..., None]).sum(-2).to(x.dtype)


implements(mhc_pre, inputs={"x": "rows streams cols", "weights": float32("rows streams")}, sizes=STREAMS)(
    liger.liger_mhc_pre
)


def mhc_post_res(x, branch, weights, mixing):
    return (mixing @ x.float() + weights[..., None] * branch[:, None]).to(x.dtype)


implements(
    mhc_post_res,
    inputs={
        "x": "rows streams cols",
        "branch": "rows cols",
        "weights": float32("rows streams"),
        "mixing": float32("rows streams streams"),
    },
    sizes=STREAMS,
)(liger.liger_mhc_post_res)
