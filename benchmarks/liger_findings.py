"""Shows each finding of `docs/liger.md` without the harness: Liger's answer beside PyTorch's in float64.

    python benchmarks/liger_findings.py

Only the simulated GPU is opconform's.
"""

import torch
import torch.nn.functional as F

from opconform.simulator import Race, simulate

with simulate():
    from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
    from liger_kernel.ops.swiglu import LigerFusedGateUpSiLUMulFunction
    from liger_kernel.transformers import LigerVocabParallelCrossEntropy
    from liger_kernel.transformers import functional as liger
    from liger_kernel.transformers.llama4_rope import liger_llama4_text_rotary_pos_emb

HALF, BF16 = torch.float16, torch.bfloat16


def show(title, kernel, formula, *inputs, gradient_of=None):
    """Prints the element on which the two differ most, of the result or of one input's gradient."""

    def answer(function, tensors):
        if gradient_of is None:
            return function(*tensors)
        leaves = [one.detach().requires_grad_(one.is_floating_point()) for one in tensors]
        return torch.autograd.grad(3 * function(*leaves).sum(), leaves[gradient_of])[0]

    wanted = answer(formula, [one.double() if one.is_floating_point() else one for one in inputs]).flatten()
    try:
        got = answer(kernel, [one.cuda() for one in inputs]).flatten()
    except Exception as error:  # that is the finding
        print(f"{title}: raises {type(error).__name__}: {str(error).strip().splitlines()[-1][:90]}")
        return
    at = (got - wanted).abs().nan_to_num(torch.inf).argmax()
    print(f"{title}: gives {got[at].item():.6g} for {wanted[at].item():.6g}")


def rms(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def group_norm(title, x, **options):
    affine = torch.ones(1, dtype=x.dtype), torch.zeros(1, dtype=x.dtype)
    kernel, formula = (
        lambda *given: liger.liger_group_norm(*given, 1, 1, 1e-6),
        lambda x, *rest: F.group_norm(x, 1, *rest, 1e-6),
    )
    show(f"group_norm, {title}", kernel, formula, x.view(1, 1, -1), *affine, **options)


def head_kl(x, weight, target):
    return F.kl_div((x @ weight.T).log_softmax(-1), target, reduction="batchmean")


def head_jsd(x, weight, teacher_x, teacher_weight):
    p, q = (x @ weight.T).softmax(-1), (teacher_x @ teacher_weight.T).softmax(-1)
    return sum((one * (2 * one / (p + q)).log()).sum() for one in (p, q)) / (2 * len(x))


def losses():
    target = torch.tensor([0, 1])
    show(
        "cross_entropy, transposed",
        liger.liger_cross_entropy,
        F.cross_entropy,
        torch.randn(3, 2).T,
        target,
        gradient_of=0,
    )
    frozen = torch.randn(2, 4)
    show(
        "fused_linear_cross_entropy, a frozen input",
        lambda weight: liger.liger_fused_linear_cross_entropy(frozen.cuda(), weight, target),
        lambda weight: F.cross_entropy(frozen.double() @ weight.T, target),
        torch.randn(3, 4),
        gradient_of=0,
    )
    first = torch.tensor([0])
    masked = torch.cat([torch.full((1, 32768), -torch.inf), torch.zeros(1, 2)], 1)
    show("cross_entropy, a masked block", liger.liger_cross_entropy, F.cross_entropy, masked, first + 32768)
    show(
        "cross_entropy, float16 weights and smoothing",
        lambda *given: liger.liger_cross_entropy(*given, label_smoothing=0.5),
        lambda *given: F.cross_entropy(*given, label_smoothing=0.5),
        torch.full((1, 2), 1000, dtype=HALF),
        first,
        torch.tensor([1, 1.001], dtype=HALF),
    )
    show(
        "kl_div, a probability under its eps",
        lambda x, y: liger.liger_kl_div(x, y, reduction="sum"),
        lambda x, y: F.kl_div(x, y, reduction="sum"),
        torch.tensor([[-20.0]]),
        torch.tensor([[1e-12]]),
    )
    show(
        "vocab_parallel_cross_entropy",
        LigerVocabParallelCrossEntropy(label_smoothing=0.1),
        lambda x, target: F.cross_entropy(x.mT, target, label_smoothing=0.1),
        torch.tensor([[[0.0, -110.0]]]),
        torch.tensor([[0]]),
    )
    x, weight, shares = torch.randn(4, 2).T, torch.randn(3, 4), torch.randn(2, 3).softmax(-1)
    show(
        "fused_linear_kl_div, transposed",
        liger.liger_fused_linear_kl_div,
        head_kl,
        x,
        weight,
        shares,
        gradient_of=0,
    )
    teacher = torch.randn(2, 4), torch.randn(3, 4)
    show(
        "fused_linear_jsd, transposed",
        liger.liger_fused_linear_jsd,
        head_jsd,
        x,
        weight,
        *teacher,
        gradient_of=0,
    )
    x, weight, target = (
        torch.ones(512, 1, dtype=BF16),
        torch.zeros(512, 1, dtype=BF16),
        torch.zeros(512).long(),
    )
    for accumulator in (None, torch.float32):
        show(
            f"fused_linear_cross_entropy, accum_dtype={accumulator}",
            lambda *given, dtype=accumulator: liger.liger_fused_linear_cross_entropy(
                *given, accum_dtype=dtype
            ),
            lambda x, weight, target: F.cross_entropy(x @ weight.T, target),
            x,
            weight,
            target,
            gradient_of=1,
        )


def norms():
    group_norm("bfloat16", torch.tensor([10.0, 10.5, 11.0], dtype=BF16))
    group_norm("float32, far from zero", 625 + torch.tensor([-0.25, 0.0, 0.25]))
    group_norm("float16, gradient of the bias", torch.randn(343).half(), gradient_of=2)
    show(
        "poly_norm, float16",
        liger.liger_poly_norm,
        lambda x, weight, bias: weight[0] * rms(x**3),
        torch.full((1, 2), 6.0, dtype=HALF),
        torch.tensor([1, 0, 0], dtype=HALF),
        torch.zeros((), dtype=HALF),
    )


def softmax_gradient():
    x, upstream = torch.randn(2, 256, 4).bfloat16().cuda()

    def gradient(function, x):
        return torch.autograd.grad(function(x.requires_grad_()), x, upstream.to(x.dtype))[0]

    wanted = gradient(lambda x: x.softmax(-1), x.double())
    for name, function in {"Liger's": liger.liger_softmax, "PyTorch's": lambda x: x.softmax(-1)}.items():
        error = (gradient(function, x) - wanted).abs().mean()
        print(f"softmax, bfloat16: {name} gradient is off by {error:.2g}")


def others():
    show(
        "swiglu_gate_up, 3-D",
        LigerFusedGateUpSiLUMulFunction.apply,
        lambda x: F.silu(x[..., :1]) * x[..., 1:],
        torch.randn(2, 2, 2),
        gradient_of=0,
    )
    q, turn = torch.randn(2, 2, 1, 2), torch.ones(2, 1, 2)
    show(
        "rope, one position",
        lambda q, k, cos, sin: liger.liger_rope(q, k, cos, sin)[0],
        lambda q, *_: torch.stack([-q[..., 1], q[..., 0]], -1),
        q,
        q.clone(),
        0 * turn,
        turn,
    )
    table, index = torch.ones(1, 16, dtype=BF16), torch.zeros(1000).long()
    show(
        "embedding, bfloat16", LigerEmbeddingFunction.apply, lambda x, at: x[at], table, index, gradient_of=0
    )
    show(
        "dyt, 65,536 rows",
        liger.liger_dyt,
        lambda x, *_: x.tanh() + 1,
        torch.ones(65536, 1),
        *torch.ones(3, 1),
    )
    attention = liger.liger_fused_neighborhood_attention, F.scaled_dot_product_attention
    show("neighborhood_attention, width 8", *attention, *torch.randn(3, 1, 1, 4, 8), gradient_of=0)
    show("neighborhood_attention, float32", *attention, *torch.randn(3, 1, 1, 4, 16))
    streams = torch.ones(1, 3, 4), torch.ones(1, 4), torch.ones(1, 3), torch.ones(1, 3, 3)
    show("mhc_post_res, 3 streams", liger.liger_mhc_post_res, lambda x, *_: 4 * x, *streams)
    show(
        "multi_token_attention, 65,536 matrices",
        liger.liger_multi_token_attention,
        lambda scores, weight: F.conv2d(scores.softmax(-1), weight),
        torch.ones(65536, 1, 1, 1),
        torch.ones(1, 1, 1, 1),
    )
    ones = torch.ones(65536)
    show(
        "group_norm, 65,536 groups",
        lambda *given: liger.liger_group_norm(*given, 65536, 65536, 1e-6),
        lambda x, *rest: F.group_norm(x, 65536, *rest, 1e-6),
        *(torch.ones(1, 65536, 2), ones, ones),
    )
    show(
        "llama4_rope, a length of 1",
        lambda q: liger_llama4_text_rotary_pos_emb(q, q.clone(), -torch.ones(1, 1, dtype=torch.cfloat))[0],
        lambda q: -q,
        torch.ones(2, 3, 1, 2).transpose(1, 2),
    )
    show(
        "llama4_rope, 65,536 heads",
        lambda q: liger_llama4_text_rotary_pos_emb(q, q.clone(), torch.ones(1, 1, dtype=torch.cfloat))[0],
        lambda q: q,
        torch.ones(1, 1, 65536, 2),
    )
    show(
        "sparsemax, an infinity",
        liger.liger_sparsemax,
        lambda x: torch.eye(3)[1],
        torch.tensor([1, torch.inf, 2]),
    )
    show("softmax, no columns", liger.liger_softmax, lambda x: x.softmax(-1), torch.ones(3, 0))


if __name__ == "__main__":
    torch.manual_seed(0)
    with simulate(allow=[Race]):  # to see what a race does to the values
        losses()
        norms()
        softmax_gradient()
        others()
