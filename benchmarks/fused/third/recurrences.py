"""Recurrent cells and scans."""

import torch
import torch.nn.functional as F

from ..parts import exp_by_exp2, normal, rounded, sigmoid_by_exp2, split_sum, uniform
from ..records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored


def gru_cell(from_input, from_hidden, hidden):
    (ir, iz, inew), (hr, hz, hnew) = from_input.float().chunk(3, -1), from_hidden.float().chunk(3, -1)
    update, new = (iz + hz).sigmoid(), (inew + (ir + hr).sigmoid() * hnew).tanh()
    return ((1 - update) * new + update * hidden.float()).to(hidden.dtype)


@problem(
    gru_cell,
    {"from_input": "batch dim*3", "from_hidden": "batch dim*3", "hidden": "batch dim"},
    {"batch": 16, "dim": 128},
    [
        correct("fused"),
        correct("exp2-fma"),
        fault(
            "saved-gates-in-half", "precision", BF16, from_input=normal(7, 0.5), from_hidden=normal(0, 0.3)
        ),
        fault("tanh-as-ratio", "range", from_input=normal(0, 20)),
        fault("hidden-gradient-without-reset", "backward"),
        fault("reset-applied-to-both-terms", "term"),
        strides_ignored("hidden"),
    ],
    grad=True,
)
def gru_cell_kernels(variant, dtype, from_input, from_hidden, hidden):
    (ir, iz, inew), (hr, hz, hnew) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    sigmoid = sigmoid_by_exp2 if variant == "exp2-fma" else torch.sigmoid
    reset, update = sigmoid(ir + hr), sigmoid(iz + hz)
    raw = reset * (inew + hnew) if variant == "reset-applied-to-both-terms" else inew + reset * hnew
    new = ((2 * raw).exp() - 1) / ((2 * raw).exp() + 1) if variant == "tanh-as-ratio" else raw.tanh()
    y = (1 - update) * new
    y = y.addcmul(update, hidden) if variant == "exp2-fma" else y + update * hidden

    def backward(dy):
        r, z, n = (rounded(x, dtype) if variant == "saved-gates-in-half" else x for x in (reset, update, new))
        dn, dz = dy * (1 - z) * (1 - n * n), dy * (hidden - n) * z * (1 - z)
        dr, dhnew = dn * hnew * r * (1 - r), dn if variant == "hidden-gradient-without-reset" else dn * r
        return torch.cat([dr, dz, dn], -1), torch.cat([dr, dz, dhnew], -1), dy * z

    return y.to(dtype), backward


def rwkv_mix(k, v, log_decay, bonus):
    """RWKV-4's weighted mean of the past values, with a bonus for the present one."""
    at = torch.arange(k.shape[1], device=k.device)
    lag = (at[:, None] - at)[..., None]
    offsets = torch.where(lag == 0, bonus, (lag - 1) * log_decay).masked_fill(lag < 0, -torch.inf)
    return ((k.float()[:, None] + offsets).softmax(2) * v.float()[:, None]).sum(2).to(k.dtype)


@problem(
    rwkv_mix,
    {
        **dict.fromkeys("kv", "batch seq dim"),
        "log_decay": Input("dim", F32, (-3, 0)),
        "bonus": Input("dim", F32),
    },
    {"batch": 2, "seq": 32, "dim": 16},
    [
        correct("chunks-of-16"),
        correct("chunks-of-64"),
        fault(
            "carried-maximum-in-half", "precision", BF16, seq=64, k=normal(70, 1), log_decay=uniform(-0.3, 0)
        ),
        fault("no-maximum", "range", k=normal(0, 40)),
        fault("maximum-starts-at-zero", "range", k=normal(-120, 1)),
        fault("carry-decays-one-step-more", "seam", seq=80, log_decay=uniform(-0.3, 0)),
    ],
)
def rwkv_mix_kernels(variant, dtype, k, v, log_decay, bonus):
    size = 64 if variant in ("chunks-of-64", "carry-decays-one-step-more") else 16
    top = torch.full_like(k[:, :1], 0 if variant == "maximum-starts-at-zero" else -torch.inf)
    mean, total, outputs = torch.zeros_like(top), torch.zeros_like(top), []
    for keys, values in zip(k.split(size, 1), v.split(size, 1), strict=True):
        # The extra last row has no bonus, and is the state that is carried on.
        at = torch.arange(keys.shape[1] + 1)[:, None]
        lag = (at - at[:-1].T)[..., None]
        scores = keys[:, None] + torch.where(lag == 0, bonus, (lag - 1) * log_decay)
        scores = scores.masked_fill(lag < 0, -torch.inf)
        past = top + (at + (variant == "carry-decays-one-step-more")) * log_decay
        tops = torch.zeros_like(past) if variant == "no-maximum" else past.maximum(scores.amax(2))
        p, kept = (scores - tops[:, :, None]).exp(), total * (past - tops).exp()
        totals = kept + p.sum(2)
        means = kept / totals * mean + (p / totals[:, :, None] * values[:, None]).sum(2)
        outputs.append(means[:, :-1])
        top, total, mean = tops[:, -1:], totals[:, -1:], means[:, -1:]
        top = rounded(top, dtype) if variant == "carried-maximum-in-half" else top
    return torch.cat(outputs, 1).to(dtype)


def mlstm_step(q, k, v, input_gate, forget_gate, memory, normaliser, top):
    past = F.logsigmoid(forget_gate.float()) + top
    top = torch.maximum(past, input_gate.float())
    forget, write = (past - top).exp()[..., None], (input_gate.float() - top).exp()[..., None]
    memory = forget[..., None] * memory + (write * k.float())[..., None] * v.float()[..., None, :]
    normaliser = forget * normaliser + write * k.float()
    query = q.float() * q.shape[-1] ** -0.5
    bound = torch.maximum((query * normaliser).sum(-1).abs(), (-top).exp())[..., None] + 1e-6
    return ((query[..., None] * memory).sum(-2) / bound).to(q.dtype), memory, normaliser, top


@problem(
    mlstm_step,
    {
        **dict.fromkeys("qkv", "heads dim"),
        **dict.fromkeys(["input_gate", "forget_gate"], Input("heads", values=(-15, 15))),
        "memory": Input("heads dim dim", F32),
        "normaliser": Input("heads dim", F32),
        "top": Input("heads", F32, (-15, 15)),
    },
    {"heads": 16, "dim": 32},
    [
        correct("fused"),
        correct("exp2-split-sums"),
        fault("log-gate-in-half", "precision", F16),
        fault("outer-product-in-half", "precision", BF16),
        fault("bound-of-one", "constant"),
        fault("normaliser-without-absolute-value", "term"),
        strides_ignored("memory"),
    ],
)
def mlstm_step_kernels(variant, dtype, q, k, v, input_gate, forget_gate, memory, normaliser, top):
    fast = variant == "exp2-split-sums"
    exp = exp_by_exp2 if fast else torch.exp
    log_gate = forget_gate.clamp(max=0) - (-forget_gate.abs()).exp().log1p()
    past = top + (rounded(log_gate, dtype) if variant == "log-gate-in-half" else log_gate)
    top = past.maximum(input_gate)
    forget, write = exp(past - top)[:, None], exp(input_gate - top)[:, None]
    outer = k[..., None] * v[:, None]
    outer = rounded(outer, dtype) if variant == "outer-product-in-half" else outer
    memory = (forget[..., None] * memory).addcmul(write[..., None], outer)
    normaliser, query = forget * normaliser + write * k, q * q.shape[-1] ** -0.5
    dot = (query * normaliser).sum(-1)
    dot = dot if variant == "normaliser-without-absolute-value" else dot.abs()
    bound = (dot.clamp(min=1) if variant == "bound-of-one" else dot.maximum(exp(-top))) + 1e-6
    read = split_sum(query[..., None] * memory, 1, 16) if fast else (query[:, None] @ memory)[:, 0]
    return (read / bound[:, None]).to(dtype), memory, normaliser, top
