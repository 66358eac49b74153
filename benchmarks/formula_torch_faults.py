"""PyTorch's own faults on a CPU, nearly all in half dtypes, each shown with no part of opconform.

    python benchmarks/formula_torch_faults.py

For each function it prints the worst error of an output or a gradient, in units of the dtype's spacing at
that tensor's largest element. Beside it is the error of the same function in float32, rounded once, which is
at most about 0.5. Which functions are at fault depends on the CPU's instruction set.
"""

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode


def ones(*shape):
    return torch.ones(shape)


def shifted(*shape):
    return 100 + torch.randn(shape, generator=torch.Generator().manual_seed(0))


def first_is_far_ahead():
    return torch.tensor([[0, -8.0]])


# Each function, with inputs on which its fault is plain.
FAULTY = {
    "conv1d": (F.conv1d, lambda: (ones(6000, 1, 1), ones(1, 1, 1))),
    "conv2d": (F.conv2d, lambda: (ones(6000, 1, 1, 1), ones(1, 1, 1, 1))),
    "conv3d": (F.conv3d, lambda: (ones(6000, 1, 1, 1, 1), ones(1, 1, 1, 1, 1))),
    "conv_transpose1d": (F.conv_transpose1d, lambda: (ones(1, 1, 3000), ones(1, 1, 3000))),
    "conv_transpose2d": (F.conv_transpose2d, lambda: (ones(1, 1, 55, 55), ones(1, 1, 55, 55))),
    "layer_norm": (lambda x, w: F.layer_norm(x, w.shape, w), lambda: (shifted(8, 64), ones(64))),
    "group_norm": (lambda x, w: F.group_norm(x, 2, w), lambda: (shifted(4, 4, 32), ones(4))),
    "batch_norm": (
        lambda x, w: F.batch_norm(x, None, None, w, training=True),
        lambda: (shifted(64, 8), ones(8)),
    ),
    "instance_norm": (lambda x, w: F.instance_norm(x, weight=w), lambda: (shifted(4, 4, 32), ones(4))),
    "log_softmax": (lambda x: F.log_softmax(x, 1)[:, 0], lambda: (first_is_far_ahead(),)),
    "logsumexp": (lambda x: torch.logsumexp(x, 1), lambda: (first_is_far_ahead(),)),
    "cross_entropy": (lambda x: F.cross_entropy(x, torch.tensor([0])), lambda: (first_is_far_ahead(),)),
    "scaled_dot_product_attention": (
        F.scaled_dot_product_attention,
        lambda: (ones(1, 1, 60_000, 1), ones(1, 1, 1, 1), ones(1, 1, 1, 1)),
    ),
}


class InFloat32(TorchFunctionMode):
    def __init__(self, names):
        super().__init__()
        self.names, self.seen = names, set()

    def __torch_function__(self, function, types, args=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        if name == "scaled_dot_product_attention" and any(one.isnan().any() for one in args[:3]):
            self.seen.add(name)
            with sdpa_kernel(SDPBackend.MATH):
                return function(*args, **keywords)
        if name not in self.names:
            return function(*args, **keywords)
        self.seen.add(name)

        def wide(one):
            return one.float() if isinstance(one, torch.Tensor) and one.is_floating_point() else one

        found = function(*map(wide, args), **{key: wide(one) for key, one in keywords.items()})
        return found.to(keywords.get("dtype") or args[0].dtype)


def blamed_function(formula, passes):
    """The faulty functions that a formula calls, if it `passes` once they work in float32; or else ""."""
    mode = InFloat32(FAULTY)

    def mended(**inputs):
        with mode:
            return formula(**inputs)

    return " and ".join(sorted(mode.seen)) if passes(mended) else ""


def results(function, inputs, dtype):
    inputs = [one.to(dtype).requires_grad_() for one in inputs]
    found = function(*inputs)
    upstream = (torch.arange(found.numel()) % 3 != 1).view(found.shape).to(dtype)
    return [found.detach(), *torch.autograd.grad(found, inputs, upstream)]


def spacings(found, exact, dtype):
    if not exact.any():  # such as a query's gradient, where there is only one key
        return 0
    spacing = torch.finfo(dtype).eps * 2 ** exact.abs().max().log2().floor()
    return float((found.to(dtype).double() - exact).abs().max() / spacing)


def main():
    q, k = torch.full((1, 1, 1, 1), torch.nan), ones(1, 1, 2, 1)
    print("attention with a NaN query:", F.scaled_dot_product_attention(q, k, k).item(), "for nan")
    print(f"{'':30}{'':10}{'as it is':>10}{'in float32':>12}")
    for name, (function, make) in FAULTY.items():
        for dtype in (torch.float16, torch.bfloat16):
            inputs = [one.to(dtype).double() for one in make()]
            exact = results(function, [one.clone() for one in inputs], torch.float64)
            own, wide = (
                max(
                    spacings(*pair, dtype) for pair in zip(results(function, inputs, one), exact, strict=True)
                )
                for one in (dtype, torch.float32)
            )
            print(f"{name:30}{str(dtype).removeprefix('torch.'):10}{own:10.1f}{wide:12.1f}")


if __name__ == "__main__":
    main()
