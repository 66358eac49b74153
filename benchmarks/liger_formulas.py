"""Each of Liger's autograd functions, with inputs for it and the same computation in plain PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

EPS = 1e-6
ROWS, WIDTH, VOCABULARY = 13, 72, 203  # none is a power of two, so that every mask has work to do


@dataclass(frozen=True)
class Op:
    function: str  # under `liger_kernel.ops`
    inputs: Callable  # of a dtype
    formula: Callable
    gradients: int  # so many of the first inputs get one
    call: Callable = lambda apply, *inputs: apply(*inputs)
    results: int = 1  # so many of the first results are differentiable
    has_dot: bool = False


def normal(*shapes, scale=1.0):
    return lambda dtype: [(scale * torch.randn(shape)).to(dtype) for shape in shapes]


def joined(*makers):
    return lambda dtype: [one for make in makers for one in make(dtype)]


def float32(make):
    return lambda dtype: make(torch.float32)


def labels(*shape, below=VOCABULARY, ignored=True):
    def make(dtype):
        values = torch.randint(below, shape)
        if ignored:
            values.view(-1)[3::5] = -100
        return [values]

    return make


def shares(activation):
    return lambda dtype: [activation(torch.randn(ROWS, VOCABULARY), -1).to(dtype)]


def then(*arguments):
    return lambda apply, *inputs: apply(*inputs, *arguments)


def rms(x):
    return x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt()


def swiglu(gate, up):
    return F.silu(gate) * up


def gated_mlp(x, gate, up, down):
    return swiglu(x @ gate.T, x @ up.T) @ down.T


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def angles(*leading):
    def make(dtype):
        angle = torch.randn(*leading, 7, 12).repeat(*[1] * len(leading), 1, 2)
        return [angle.cos().to(dtype), angle.sin().to(dtype)]

    return make


SECTIONS = [3, 4, 5]


def multimodal_rope(q, k, cos, sin):
    source = torch.arange(3).repeat_interleave(torch.tensor(SECTIONS)).repeat(2)
    cos, sin = (one.gather(0, source.expand(1, *one.shape[1:]))[0] for one in (cos, sin))
    return rotated(q, cos, sin), rotated(k, cos, sin)


def complex_rope(q, k, factors):
    factors = torch.view_as_complex(factors)[:, None]
    pairs = [torch.view_as_complex(x.unflatten(-1, (-1, 2))) for x in (q, k)]
    return [torch.view_as_real(x * factors).flatten(-2) for x in pairs]


def sparsemax(x):
    means = (x.sort(-1, descending=True).values.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)
    return (x - means.amax(-1, keepdim=True)).relu()


def jensen_shannon(log_q, log_p):
    log_mean = ((log_q.exp() + log_p.exp()) / 2).log()
    return sum((one.exp() * (one - log_mean)).sum() for one in (log_q, log_p)) / (2 * len(log_q))


def entropy_and_distance(student, teacher, target):
    distance = (student.softmax(-1) - teacher.softmax(-1)).abs().sum(-1) / 2
    return F.cross_entropy(student, target, reduction="none"), distance * (target != -100)


def policy_loss(logits, old, reference, tokens, advantages):
    own = (logits[:, :-1] / 0.9).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
    ratio, gap = (own - old).exp(), reference - own
    gain = torch.minimum(ratio * advantages[:, None], ratio.clamp(0.8, 1.2) * advantages[:, None])
    return (0.04 * (gap.exp() - gap - 1) - gain).mean()


def earlier_log_probabilities(dtype):
    return [torch.randn(2, 6) - 5 for _ in range(2)]


def neighbourhood_attention(q, k, v):
    at = torch.arange(q.shape[-2])
    return F.scaled_dot_product_attention(q, k, v, (at[:, None] - at).abs() <= 3)


def multi_token_attention(scores, weight, bias):
    past = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    return F.conv2d(scores.where(past, -torch.inf).softmax(-1), weight, bias, padding=1) * past


def depth_attention(blocks, query, weight):
    return (((rms(blocks) * weight) @ query).softmax(0)[..., None] * blocks).sum(0)


def experts(x, gate_up, down, weights, chosen):
    hidden = swiglu(*torch.einsum("th,tkih->tki", x, gate_up[chosen]).chunk(2, -1))
    return torch.einsum("tki,tkhi,tk->th", hidden, down[chosen], weights)


def routes(dtype):
    weights, chosen = torch.randn(ROWS, 4).softmax(-1).topk(2)
    return [weights.to(dtype), chosen.int()]


def stream_coefficients(x, phi, bias, *gains):
    mixed = (rms(x.flatten(-2)) @ phi).split([4, 4, 16], -1)
    before, after, across = map(torch.addcmul, bias.split([4, 4, 16]), mixed, gains)
    matrix = across.unflatten(-1, (4, 4)).softmax(-1) + EPS
    for axis in (-2, -1, -2, -1, -2):  # three rounds of Sinkhorn's scaling
        matrix = matrix / (matrix.sum(axis, keepdim=True) + EPS)
    return before.sigmoid(), 2 * after.sigmoid(), matrix


X, VECTOR, LOGITS = (ROWS, WIDTH), (WIDTH,), (ROWS, VOCABULARY)
HEAD = joined(normal(X), normal((VOCABULARY, WIDTH), scale=0.1))
Q_AND_K, STREAMS = normal((2, 3, 7, 24), (2, 1, 7, 24)), (2, 5, 4, 40)

OPS = {
    "attn_res": Op(
        "attn_res.LigerAttnResFunction",
        joined(normal((3, 2, 5, WIDTH)), normal(VECTOR, VECTOR, scale=0.3)),
        depth_attention,
        3,
        then(EPS),
    ),
    "cross_entropy": Op(
        "cross_entropy.LigerCrossEntropyFunction",
        joined(normal(LOGITS), labels(ROWS)),
        lambda x, target: F.cross_entropy(x, target, label_smoothing=0.1),
        1,
        then(None, -100, 0.0, 0.1),
    ),
    "dyt": Op(
        "dyt.LigerDyTFunction",
        normal(X, (1,), VECTOR, VECTOR),
        lambda x, alpha, gamma, beta: (alpha * x).tanh() * gamma + beta,
        4,
    ),
    "embedding": Op(
        "experimental.embedding.LigerEmbeddingFunction",
        joined(normal(X), labels(3, 7, below=ROWS, ignored=False)),
        lambda table, index: table[index],
        1,
    ),
    "fused_add_rms_norm": Op(
        "fused_add_rms_norm.LigerFusedAddRMSNormFunction",
        normal(X, X, VECTOR),
        lambda x, residual, weight: (rms(x + residual) * weight, x + residual),
        3,
        then(EPS),
        results=2,
    ),
    "fused_ce_tvd": Op(
        "fused_ce_tvd.LigerFusedCETVDFunction",
        joined(normal(LOGITS, LOGITS), labels(ROWS)),
        entropy_and_distance,
        1,
        results=2,
    ),
    "fused_linear_cross_entropy": Op(
        "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction",
        joined(HEAD, labels(ROWS)),
        lambda x, weight, target: F.cross_entropy(x @ weight.T, target),
        2,
    ),
    "fused_linear_jsd": Op(
        "fused_linear_jsd.LigerFusedLinearJSDFunction",
        joined(HEAD, HEAD),
        lambda x, w, y, v: jensen_shannon((x @ w.T).log_softmax(-1), (y @ v.T).log_softmax(-1)),
        2,
    ),
    "fused_linear_kl_div": Op(
        "fused_linear_kl_div.LigerFusedLinearKLDivFunction",
        joined(HEAD, shares(torch.softmax)),
        lambda x, weight, p: F.kl_div((x @ weight.T).log_softmax(-1), p, reduction="batchmean"),
        2,
    ),
    "fused_moe": Op(
        "fused_moe.LigerFusedMoEFunction",
        joined(normal(X), normal((4, 80, WIDTH), (4, WIDTH, 40), scale=0.1), routes),
        experts,
        4,
        lambda apply, x, gate_up, down, weights, chosen: apply(x, gate_up, down, chosen, weights),
        has_dot=True,
    ),
    "fused_neighborhood_attention": Op(
        "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction",
        normal(*[(2, 2, 19, 24)] * 3),
        neighbourhood_attention,
        3,
        has_dot=True,
    ),
    "geglu": Op(
        "geglu.LigerGELUMulFunction", normal(X, X), lambda a, b: F.gelu(a, approximate="tanh") * b, 2
    ),
    "group_norm": Op(
        "group_norm.LigerGroupNormFunction",
        normal((2, 6, 19), (6,), (6,)),
        lambda x, weight, bias: F.group_norm(x, 3, weight, bias, EPS),
        3,
        then(6, 3, EPS),
    ),
    "grpo_loss": Op(
        "grpo_loss.GrpoLossFunction",
        joined(
            normal((2, 7, VOCABULARY)),
            earlier_log_probabilities,
            labels(2, 6, ignored=False),
            float32(normal((2,))),
        ),
        policy_loss,
        1,
        then(None, 0.9, 0.04, 0.2, 0.2, False),
    ),
    "jsd": Op("jsd.LigerJSDFunction", joined(*[shares(torch.log_softmax)] * 2), jensen_shannon, 1),
    "kl_div": Op(
        "kl_div.LigerKLDivLossFunction",
        joined(shares(torch.log_softmax), shares(torch.softmax)),
        lambda log_q, p: F.kl_div(log_q, p, reduction="batchmean"),
        1,
    ),
    "layer_norm": Op(
        "layer_norm.LigerLayerNormFunction",
        normal(X, VECTOR, VECTOR),
        lambda x, weight, bias: F.layer_norm(x, VECTOR, weight, bias, EPS),
        3,
        then(EPS),
    ),
    "llama4_rope": Op(
        "llama4_rope.LigerLlama4RopeFunction",
        joined(normal((2, 7, 3, 24), (2, 7, 1, 24)), float32(normal((7, 12, 2)))),
        complex_rope,
        2,
        lambda apply, q, k, factors: apply(q, k, torch.view_as_complex(factors)),
        results=2,
    ),
    "mhc_coeffs": Op(
        "mhc.LigerMHCCoeffsFunction",
        joined(normal(STREAMS), normal((160, 24), scale=0.1), float32(normal((24,), (), (), ()))),
        stream_coefficients,
        6,
        then(True, 3, EPS, 0.0, EPS, 2.0),
        results=3,
        has_dot=True,
    ),
    "mhc_pre": Op(
        "mhc.LigerMHCPreFunction",
        joined(normal(STREAMS), float32(normal((2, 5, 4)))),
        lambda x, weights: (x * weights[..., None]).sum(-2),
        2,
    ),
    "mhc_post_res": Op(
        "mhc.LigerMHCPostResFunction",
        joined(normal(STREAMS, (2, 5, 40)), float32(normal((2, 5, 4), (2, 5, 4, 4)))),
        lambda x, branch, weights, mixing: mixing @ x + weights[..., None] * branch[..., None, :],
        4,
    ),
    "mlp": Op(
        "mlp.LigerMLPFunction",
        joined(normal((2, 7, WIDTH)), normal((40, WIDTH), (40, WIDTH), (WIDTH, 40), scale=0.1)),
        gated_mlp,
        4,
        has_dot=True,
    ),
    "modulated_rms_norm": Op(
        "modulated_rms_norm.LigerModulatedRMSNormFunction",
        normal(X, VECTOR, X, X),
        lambda x, weight, scale, shift: (1 + scale) * rms(x) * weight + shift,
        4,
        then(EPS),
    ),
    "multi_token_attention": Op(
        "multi_token_attention.LigerMultiTokenAttentionFunction",
        normal((2, 2, 19, 19), (2, 2, 3, 3), (2,)),
        multi_token_attention,
        3,
        then(1, 1),
    ),
    "poly_norm": Op(
        "poly_norm.LigerPolyNormFunction",
        normal(X, (3,), ()),
        lambda x, weights, bias: sum(w * rms(x**p) for w, p in zip(weights, (3, 2, 1), strict=True)) + bias,
        3,
    ),
    "qwen2vl_mrope": Op(
        "qwen2vl_mrope.LigerQwen2VLMRopeFunction",
        joined(Q_AND_K, angles(3, 2)),
        multimodal_rope,
        2,
        then(SECTIONS),
        results=2,
    ),
    "relu_squared": Op("relu_squared.LigerReLUSquaredFunction", normal(X), lambda x: x.relu() ** 2, 1),
    "rms_norm": Op("rms_norm.LigerRMSNormFunction", normal(X, VECTOR), lambda x, w: rms(x) * w, 2, then(EPS)),
    "rope": Op(
        "rope.LigerRopeFunction",
        joined(Q_AND_K, angles(2)),
        lambda q, k, cos, sin: (rotated(q, cos, sin), rotated(k, cos, sin)),
        2,
        results=2,
    ),
    "softmax": Op("softmax.LigerSoftmaxFunction", normal(X), lambda x: x.softmax(-1), 1),
    "sparsemax": Op("sparsemax.LigerSparsemaxFunction", normal(X), sparsemax, 1, then(-1)),
    "swiglu": Op("swiglu.LigerSiLUMulFunction", normal(X, X), swiglu, 2),
    "swiglu_gate_up": Op(
        "swiglu.LigerFusedGateUpSiLUMulFunction", normal(X), lambda y: swiglu(*y.chunk(2, -1)), 1
    ),
    "tvd": Op(
        "tvd.LigerTVDLossFunction",
        joined(*[shares(torch.softmax)] * 2),
        lambda p, q: (p - q).abs().sum() / (2 * ROWS),
        1,
    ),
    "vocab_parallel_cross_entropy": Op(
        "vocab_parallel_cross_entropy.LigerVocabParallelCEFunction",
        joined(normal((5, 3, VOCABULARY)), labels(5, 3)),
        lambda x, target: F.cross_entropy(x.mT, target, reduction="none"),
        1,
        then(None, -100, 0.0, "pytorch", "global"),
    ),
}
