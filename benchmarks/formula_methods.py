"""Sound kernels for any formula: PyTorch's functions swapped for other methods, as real kernels have them.

Sums run backwards, one term at a time. Products and convolutions are split. The norms merge Welford's moments
and fold their scale and shift. Softmax is online, in base 2. Attention is flash attention, forward and
backward.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

LOG2E = 1.4426950408889634
HALVES = (torch.float16, torch.bfloat16)


class Sequential(torch.autograd.Function):
    """The sum along the last axis, from its end, in one float32 accumulator."""

    @staticmethod
    def forward(context, x):
        context.shape = x.shape
        return torch.from_numpy(np.cumsum(x.detach().numpy()[..., ::-1], -1)[..., -1:].copy()).sum(-1)

    @staticmethod
    def backward(context, g):
        return g[..., None].expand(context.shape)


def total(x, dim=None, keepdim=False):
    dims = [one % x.ndim for one in ([dim] if isinstance(dim, int) else dim or range(x.ndim))]
    found = Sequential.apply(x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims)))
    return found.reshape([1 if at in dims else size for at, size in enumerate(x.shape)]) if keepdim else found


def mean(x, dim=None, keepdim=False):
    found = total(x, dim, keepdim)
    return found * (found.numel() / x.numel())


def exp(x):
    return torch.exp2(x * LOG2E)


def sigmoid(x):
    return 0.5 * torch.tanh(0.5 * x) + 0.5


def tanh(x):
    return 2 * torch.sigmoid(2 * x) - 1


def softplus(x):
    return torch.where(x > 20, x, torch.log(1 + exp(x.clamp(max=21))))


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * torch.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
    return x * 0.5 * torch.erfc(x * -0.7071067811865476)


def logsumexp(x, dim, keepdim=False):
    top, running = torch.full_like(x.narrow(dim, 0, 1), -1e38), 0
    for block in x.chunk(3, dim):
        new = torch.maximum(top, block.detach().amax(dim, True))
        top, running = new, running * exp(top - new) + total(exp(block - new), dim, True)
    found = top + torch.log2(running) * 0.6931471805599453
    return found if keepdim else found.squeeze(dim)


def softmax(x, dim, **_):
    return exp(x - logsumexp(x, dim, True))


def moments(x, dims):
    """Chan's merging of the moments of three blocks."""
    count = middle = squares = 0
    for block in x.chunk(3, dims[-1]):
        size = math.prod([block.shape[dim] for dim in dims])
        own = mean(block, dims, True)
        step, count = own - middle, count + size
        squares = (
            squares + total((block - own) ** 2, dims, True) + step * step * (size * (count - size) / count)
        )
        middle = middle + step * (size / count)
    return middle, squares / count


def folded(x, middle, variance, eps, weight=None, bias=None):
    scale = 1 / torch.sqrt(variance + eps) * (1 if weight is None else weight)
    return x * scale + ((0 if bias is None else bias) - middle * scale)


def by_channel(x, *parameters):
    return [one if one is None else one.reshape(-1, *[1] * (x.ndim - 2)) for one in parameters]


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    return folded(x, *moments(x, [-1]), eps, weight, bias)


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    rows = x.reshape(len(x), groups, -1)
    spread = [one.expand_as(rows).reshape(x.shape) for one in moments(rows, [2])]
    return folded(x, *spread, eps, *by_channel(x, weight, bias))


def batch_norm(x, middle, variance, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    statistics = moments(x, [0, *range(2, x.ndim)]) if training else by_channel(x, middle, variance)
    return folded(x, *statistics, eps, *by_channel(x, weight, bias))


def max_pool2d(x, size, stride=None, padding=0, **_):
    """Equal maxima share the gradient."""
    x = F.pad(x, [padding] * 4, value=-math.inf)
    return x.unfold(2, size, stride or size).unfold(3, size, stride or size).amax((-1, -2))


class Rounded(torch.autograd.Function):
    """Through a half dtype, on the way forward or on the way back."""

    @staticmethod
    def forward(context, x, forward, backward):
        context.dtype = backward
        return x.to(forward).to(x.dtype)

    @staticmethod
    def backward(context, g):
        return g.to(context.dtype).to(g.dtype), None, None


class Flash(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v, bias, dtype):
        scale = q.shape[-1] ** -0.5 * LOG2E
        top, running, out = torch.full((*q.shape[:-1], 1), -1e38), 0, 0
        for keys, values, added in zip(k.chunk(3, -2), v.chunk(3, -2), bias.chunk(3, -1), strict=True):
            scores = q @ keys.mT * scale + added
            new = torch.maximum(top, scores.amax(-1, True))
            weights, shrink, top = torch.exp2(scores - new), torch.exp2(top - new), new
            running = running * shrink + weights.sum(-1, True)
            out = out * shrink + weights.to(dtype).float() @ values
        out = (out / running).to(dtype).float()
        context.save_for_backward(q, k, v, bias, out, top + torch.log2(running))
        context.dtype = dtype
        return out

    @staticmethod
    def backward(context, g):
        q, k, v, bias, out, logarithm = context.saved_tensors
        g, scale = g.to(context.dtype).float(), q.shape[-1] ** -0.5
        weights = torch.exp2((k @ q.mT).mT * scale * LOG2E + bias - logarithm)
        d_scores = (weights * (g @ v.mT - (g * out).sum(-1, True))).to(context.dtype).float()
        return (
            d_scores @ k * scale,
            d_scores.mT @ q * scale,
            weights.to(context.dtype).float().mT @ g,
            None,
            None,
        )


def flash(q, k, v, dtype, is_causal=False, enable_gqa=False, mask=None):
    if enable_gqa:
        k, v = (one.repeat_interleave(q.shape[1] // k.shape[1], 1) for one in (k, v))
    bias = torch.zeros(q.shape[-2], k.shape[-2]) if mask is None else mask.float()
    bias = bias + torch.full_like(bias, -math.inf).triu(1) if is_causal else bias
    return Flash.apply(q.float(), k.float(), v.float(), bias, dtype)


# Formulas that write attention out, for which flash attention is a kernel too.
FLASH = {
    "written_attention": lambda q, k, v: flash(q, k, v, q.dtype).to(q.dtype),
    "float_attention": lambda q, k, v: flash(q, k, v, q.dtype, is_causal=True).to(q.dtype),
    "float_written_attention": lambda q, k, v: flash(q, k, v, q.dtype).to(q.dtype),
    "masked_attention": lambda q, k, v, mask: flash(q, k, v, q.dtype, mask=mask).to(q.dtype),
}


class Reordered(TorchFunctionMode):
    """Each swapped function works in float32, and rounds its result to its input's dtype."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype
        self.methods = {
            "sum": total,
            "mean": mean,
            "exp": exp,
            "sigmoid": sigmoid,
            "tanh": tanh,
            "silu": lambda x, **_: x * sigmoid(x),
            "gelu": gelu,
            "softplus": softplus,
            "mish": lambda x, **_: x * tanh(softplus(x)),
            "log_sigmoid": lambda x: -softplus(-x),
            "elu": lambda x, alpha=1, **_: torch.where(x >= 0, x, alpha * (exp(x.clamp(max=0)) - 1)),
            "relu": lambda x, **_: x.clamp(min=0),
            "rsqrt": lambda x: 1 / x.sqrt(),
            "div": lambda x, y: x * (1 / y),
            "logsumexp": logsumexp,
            "softmax": softmax,
            "log_softmax": lambda x, dim, **_: x - logsumexp(x, dim, True),
            "cumsum": lambda x, dim: (
                x @ torch.ones(x.shape[dim], x.shape[dim]).triu() if x.shape[1] < 99 else x.cumsum(dim)
            ),
            "layer_norm": layer_norm,
            "group_norm": group_norm,
            "batch_norm": batch_norm,
            "instance_norm": lambda x, **_: folded(x, *moments(x, [2, 3]), 1e-5),
            "max_pool2d": max_pool2d,
            "matmul": self.matmul,
            "bmm": self.matmul,
            "linear": lambda x, w, b=None: self.matmul(x, w.T) + (0 if b is None else b),
            "conv1d": self.convolution(F.conv1d),
            "conv2d": self.convolution(F.conv2d),
            "conv3d": self.convolution(F.conv3d),
            "scaled_dot_product_attention": lambda q, k, v, **options: flash(q, k, v, dtype, **options),
        }

    def operand(self, x):
        return Rounded.apply(x, self.dtype, self.dtype)

    def matmul(self, x, y):
        parts = zip(self.operand(x).chunk(3, -1), self.operand(y).chunk(3, max(y.ndim - 2, 0)), strict=True)
        return Rounded.apply(sum([left @ right for left, right in parts][::-1]), torch.float32, self.dtype)

    def convolution(self, convolve):
        def split(x, w, b=None, **options):
            x, w = self.operand(x), self.operand(w)
            parts = zip(x.chunk(2, 1), w.chunk(2, 1), strict=True) if "groups" not in options else [(x, w)]
            found = sum([convolve(some, weights, **options) for some, weights in parts][::-1])
            return Rounded.apply(found, torch.float32, self.dtype) + (
                0 if b is None else by_channel(found, b)[0]
            )

        return split

    def __torch_function__(self, function, types, args=(), keywords=None):
        keywords, method = keywords or {}, self.methods.get(getattr(function, "__name__", ""))
        if not (method and args[0].is_floating_point()):
            if getattr(function, "__name__", "") not in IN_FLOAT32:
                return function(*args, **keywords)
            method = function

        def wide(one):
            return one.float() if isinstance(one, torch.Tensor) and one.dtype in HALVES else one

        found = method(*map(wide, args), **{name: wide(one) for name, one in keywords.items()})
        return found.to(keywords.get("dtype") or args[0].dtype)


# PyTorch's own methods, but in float32 throughout.
IN_FLOAT32 = {
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "adaptive_avg_pool2d",
    "avg_pool1d",
    "avg_pool2d",
}


def stepwise(formula):
    """Other methods, with a rounding after each function of the formula."""

    def kernel(**inputs):
        with Reordered(next(iter(inputs.values())).dtype):
            return formula(**inputs)

    return kernel


def fused(formula, dtypes):
    """Other methods, with no rounding but of the operands of products and of the outputs, to `dtypes`."""

    def kernel(**inputs):
        wide = {name: one.float() if one.dtype in HALVES else one for name, one in inputs.items()}
        with Reordered(next(iter(inputs.values())).dtype):
            found = formula(**wide)
        return [
            one.to(dtype)
            for one, dtype in zip(found if isinstance(found, tuple) else [found], dtypes, strict=True)
        ]

    return kernel
