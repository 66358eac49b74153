"""How many faulty kernels the intervals of formulas catch, and what they give as the cause.

    python benchmarks/formula_faults.py

A model wrote the faults with the method in view, so this guards sharpness and is no blind test.
"""

import argparse
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from formula_calls import answers, declared, is_ordinary, judged, random_call
from formula_corpus import FORMULAS, causal, rms, scores
from formula_methods import Rounded

from opconform.reference import expect
from opconform.reference.steps import explain

SINGLE, HALF, ALL = ("float32",), ("float16", "bfloat16"), ("float32", "float16", "bfloat16")


def through(x, dtype):
    return Rounded.apply(x, dtype, torch.float32)


def tf32(x):
    return x + ((x.detach().view(torch.int32) & ~0x1FFF).view(torch.float32) - x.detach())


def blockwise(x, y, block=32):
    """A product whose accumulator has the operands' dtype."""
    found = 0
    for left, right in zip(x.split(block, -1), y.split(block, -2), strict=True):
        found = found + (left.float() @ right.float()).to(x.dtype)
    return found


def half_total(x, dtype, block=16):
    found = 0
    for part in x.split(block, -1):
        found = found + part.sum(-1, keepdim=True).to(dtype)
    return found.float()


def with_backward(forward, backward):
    """`backward` gets the upstream and the inputs."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            context.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(context, g):
            return backward(g, *context.saved_tensors)

    return lambda **inputs: Function.apply(*inputs.values())


def norm_backward(saved=torch.float32, block=None):
    def backward(up, x, g, b):
        dtype, up, x = x.dtype, up.float(), x.float()
        held = dtype if saved is None else saved
        middle, scale = x.mean(-1, True), (x.var(-1, False, True) + 1e-5).rsqrt()
        z, h = (x - middle.to(held)) * scale.to(held), up * g
        dx = scale.to(held) * (h - h.mean(-1, True) - z * (h * z).mean(-1, True))
        dg = half_total((up * z).T, dtype, block)[:, 0] if block else (up * z).sum(0)
        return dx.to(dtype), dg.to(dtype), up.sum(0).to(dtype)

    return backward


def one_pass_norm(x, g, b):
    wide = x.float()
    variance = (wide * wide).mean(-1, True) - wide.mean(-1, True) ** 2
    return ((wide - wide.mean(-1, True)) * (variance.clamp(min=0) + 1e-5).rsqrt() * g + b).to(x.dtype)


def attention(q, k, v, change=lambda s: s, product=torch.matmul):
    weights = F.softmax(causal(change(scores(q.float(), k.float()))), -1)
    return product(weights.to(q.dtype), v)


def every_maximum(g, x):
    windows = F.pad(x.float(), [1] * 4, value=-torch.inf).detach().requires_grad_()
    with torch.enable_grad():
        each = windows.unfold(2, 3, 2).unfold(3, 3, 2)
        sent = (each == each.amax((-1, -2), True)) * g[..., None, None].float()
        return torch.autograd.grad(each, windows, sent)[0][..., 1:-1, 1:-1].to(x.dtype)


def stale_maximum(x):
    first, *rest = x.float().chunk(2, 1)
    top = x.float().amax(1, True)
    running = (first - first.amax(1, True)).exp().sum(1, True) + sum(
        (one - top).exp().sum(1, True) for one in rest
    )
    return ((x - top).exp() / running).to(x.dtype)


def rounded_residual(x, y, g):
    return rms((x + y).float()).to(x.dtype) * g, x + y


def routed_by_logits(x, w):
    weights, experts = F.linear(x, w).float().softmax(-1).topk(3)
    return (weights[:, ::2] / weights[:, ::2].sum(-1, True)).to(x.dtype), experts[:, ::2]


def truncated(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x.float() / scale).to(torch.int8), scale


def wide_layer_norm(x, g, b):
    return F.layer_norm(x.float(), g.shape, g.float(), b.float()).to(x.dtype)


# The formula, the dtypes in which the fault is one, and the kernel.
FAULTS = {
    "tanh form of gelu": ("gelu", SINGLE, lambda x: F.gelu(x, approximate="tanh")),
    "tanh form of gelu after a product": (
        "linear_gelu_in_float",
        SINGLE,
        lambda x, w, b: F.gelu(F.linear(x, w, b), approximate="tanh"),
    ),
    "erf form of gelu": ("geglu", SINGLE, lambda x, y: F.gelu(x) * y),
    "short constant": (
        "written_gelu",
        SINGLE,
        lambda x: 0.5 * x * (1 + torch.tanh(0.7979 * (x + 0.0447 * x**3))),
    ),
    "TF32": ("matmul", SINGLE, lambda x, y: tf32(x) @ tf32(y)),
    "TF32 in an MLP": (
        "gated_mlp",
        SINGLE,
        lambda x, w1, w2, w3: F.linear(tf32(F.silu(F.linear(x, w1)) * F.linear(x, w2)), w3),
    ),
    "TF32 in attention": ("float_attention", SINGLE, lambda q, k, v: attention(tf32(q), tf32(k), v)),
    "TF32 in a convolution": ("conv2d", SINGLE, lambda x, w: F.conv2d(tf32(x), tf32(w), stride=2, padding=1)),
    "half step in float32": ("swiglu", SINGLE, lambda x, y: through(F.silu(x), torch.float16) * y),
    "half accumulator of a product": ("matmul", HALF, blockwise),
    "half accumulator before relu": ("linear_relu", HALF, lambda x, w, b: F.relu(blockwise(x, w.T) + b)),
    "half accumulator of attention": (
        "float_attention",
        HALF,
        lambda q, k, v: attention(q, k, v, product=lambda p, v: blockwise(p, v, 4)),
    ),
    "half accumulator of squares": (
        "gemma_rms_norm",
        HALF,
        lambda x, g: (
            x * (half_total(x.float() ** 2, x.dtype) / x.shape[1] + 1e-6).rsqrt() * (1 + g.float())
        ).to(x.dtype),
    ),
    "half accumulator of exponentials": (
        "softmax",
        HALF,
        lambda x: ((e := (x.float() - x.amax(1, True)).exp()) / half_total(e, x.dtype)).to(x.dtype),
    ),
    "half accumulator of a weight's gradient": (
        "layer_norm",
        HALF,
        with_backward(wide_layer_norm, norm_backward(block=8)),
    ),
    "half running sum": (
        "cumsum",
        HALF,
        lambda x: torch.cat([(first := x[:, :8].cumsum(1)), first[:, -1:] + x[:, 8:].cumsum(1)], 1),
    ),
    "no float in a norm": ("llama_rms_norm", HALF, lambda x, g: g * rms(x)),
    "half scale in a norm": (
        "llama_rms_norm",
        HALF,
        lambda x, g: g * (x * (x.float().pow(2).mean(-1, True) + 1e-6).rsqrt().to(x.dtype)),
    ),
    "no float in swiglu": ("swiglu_in_float", HALF, lambda x, y: F.silu(x) * y),
    "no float in one plus weight": (
        "gemma_rms_norm",
        HALF,
        lambda x, g: (rms(x.float()) * (1 + g)).to(x.dtype),
    ),
    "no float in a loss": (
        "smoothed_cross_entropy",
        HALF,
        lambda x, target: F.cross_entropy(
            x, target, ignore_index=1, label_smoothing=0.1, reduction="none"
        ).float(),
    ),
    "rounds before the weight": (
        "layer_norm",
        HALF,
        lambda x, g, b: F.layer_norm(x.float(), g.shape).to(x.dtype) * g + b,
    ),
    "rounds before gelu": ("linear_gelu_in_float", HALF, lambda x, w, b: F.gelu(F.linear(x, w, b))),
    "rounds the residual first": ("add_rms_norm", HALF, rounded_residual),
    "rounds the scores": (
        "float_attention",
        HALF,
        lambda q, k, v: attention(q, k, v, lambda s: through(s, q.dtype)),
    ),
    "rounds the shifted logits": (
        "softmax",
        HALF,
        lambda x: F.softmax((x - x.amax(1, True)).float(), 1).to(x.dtype),
    ),
    "saves half statistics": ("layer_norm", HALF, with_backward(wide_layer_norm, norm_backward(saved=None))),
    "one-pass variance": ("layer_norm", SINGLE, one_pass_norm),
    "eps after the root": (
        "llama_rms_norm",
        ALL,
        lambda x, g: g * (x.float() / (x.float().pow(2).mean(-1, True).sqrt() + 1e-6)).to(x.dtype),
    ),
    "another eps": (
        "layer_norm",
        ALL,
        lambda x, g, b: F.layer_norm(x.float(), g.shape, g.float(), b.float(), 1e-6).to(x.dtype),
    ),
    "unbiased variance": (
        "written_layer_norm",
        ALL,
        lambda x, g, b: (
            (x - x.float().mean(1, True)) / (x.float().var(1, keepdim=True) + 1e-5).sqrt() * g + b
        ).to(x.dtype),
    ),
    "no bias": ("linear_sigmoid_sum", ALL, lambda x, w, b: torch.sigmoid(F.linear(x, w) + 0 * b).sum(1)),
    "no maximum": ("softmax", ALL, lambda x: (x.float().exp() / x.float().exp().sum(1, True)).to(x.dtype)),
    "no rescaling": ("softmax", ALL, stale_maximum),
    "no last term": (
        "mean",
        ALL,
        lambda x: (x[: 99 if len(x) < 100 else -1].float().sum(0) / len(x)).to(x.dtype),
    ),
    "another scale": ("float_attention", ALL, lambda q, k, v: attention(q, k, v, lambda s: s * 1.1)),
    "finite mask": (
        "float_attention",
        ALL,
        lambda q, k, v: F.softmax(causal(scores(q.float(), k.float())).clamp(min=-100), -1).to(q.dtype) @ v,
    ),
    "last layer has no bias": (
        "mlp_of_12",
        ALL,
        lambda x, w1, w2, b: F.silu(
            F.linear(
                F.silu(
                    F.linear(
                        F.silu(
                            F.linear(
                                F.silu(F.linear(F.silu(F.linear(F.silu(F.linear(x, w1, b)), w2, b)), w1, b)),
                                w2,
                                b,
                            )
                        ),
                        w1,
                        b,
                    )
                ),
                w2,
            )
        ),
    ),
    "relu passes every gradient": ("relu", ALL, with_backward(F.relu, lambda g, x: g * (F.relu(x) >= 0))),
    "every maximum gets the gradient": (
        "max_pool2d",
        ALL,
        with_backward(FORMULAS["max_pool2d"], every_maximum),
    ),
    "pads a maximum with zeros": ("max_pool2d", ALL, lambda x: F.max_pool2d(F.pad(x, [1] * 4), 3, 2)),
    "third expert for the second": ("router", ALL, routed_by_logits),
    "truncates for rounding": ("quantized", ALL, truncated),
    "softplus overflows": ("softplus", ALL, lambda x: torch.log(1 + x.float().exp()).to(x.dtype)),
}


def caught(op, kernel, dtype, calls):
    """How many ordinary calls fail, of how many, and the cause that is given first."""
    failed, tried, cause = 0, 0, None
    for seed in range(0, 3 * calls, 3):
        expectation = expect(random_call(op, dtype, seed)[0])
        if expectation.undefined or not is_ordinary(expectation.call):
            continue
        tried += 1
        if wrong := judged(kernel, expectation).wrong:
            failed, name = failed + 1, next(iter(wrong))
            cause = cause or explain(expectation, name, answers(kernel, expectation)[name])
            if failed == 4:
                break
    return failed, tried, cause


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calls", type=int, default=100, help="at most, for each fault and dtype")
    parser.add_argument("--only", nargs="+", default=list(FAULTS), choices=FAULTS, metavar="FAULT")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    found = []
    for fault in options.only:
        name, dtypes, kernel = FAULTS[fault]
        op = declared(name, FORMULAS[name])
        for dtype in dtypes:
            failed, tried, cause = caught(op, kernel, dtype, options.calls)
            found.append((bool(failed), bool(cause)))
            print(
                f"{fault:40} {dtype:9} {failed} of {tried:3} calls  {cause or '' if failed else 'MISSED'}",
                flush=True,
            )
    print(
        f"{sum(one for one, _ in found)} of {len(found)} caught, {sum(one for _, one in found)} with a cause"
    )


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
