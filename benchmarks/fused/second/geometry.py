"""Distances between points, and the rendering of rays."""

import torch
import torch.nn.functional as F

from ..parts import exp_by_exp2, normal, rounded, split_sum, uniform
from ..records import BF16, F32, Input, correct, fault, problem


def distances(a, b):
    return ((a.float()[:, None] - b.float()).square().sum(-1) + 1e-6).sqrt().to(a.dtype)


@problem(
    distances,
    {"a": "rows dim", "b": "cols dim"},
    {"rows": 32, "cols": 48, "dim": 16},
    [
        correct("differences"),
        correct("split-sums-unit-vectors"),
        fault("norms-minus-twice-the-product", "precision", a=normal(30, 1), b=normal(30, 1)),
        fault("gradient-by-two-matmuls", "precision", a=normal(300, 1), b=normal(300, 1)),
        fault("eps-added-to-differences", "constant", a=normal(0, 0.01), b=normal(0, 0.01)),
        fault("square-result-mirrored", "threshold", cols=32),
        fault("gradient-of-b-not-negated", "backward"),
    ],
    grad=True,
)
def distances_kernels(variant, dtype, a, b):
    split, steps = variant == "split-sums-unit-vectors", a[:, None] - b
    squares = split_sum(steps * steps, block=8) if split else (steps * steps).sum(-1)
    if variant == "norms-minus-twice-the-product":
        squares = (a.square().sum(-1)[:, None] + b.square().sum(-1) - 2 * a @ b.T).relu()
    lengths = (squares + 1e-6).sqrt()
    if variant == "eps-added-to-differences":
        lengths = (steps + 1e-6).square().sum(-1).sqrt()
    if variant == "square-result-mirrored" and len(a) == len(b):
        lengths = lengths.triu() + lengths.triu(1).T

    def backward(dy):
        pull = dy / lengths
        if variant == "gradient-by-two-matmuls":
            return a * pull.sum(1)[:, None] - pull @ b, b * pull.sum(0)[:, None] - pull.T @ a
        terms = steps / lengths[..., None] * dy[..., None] if split else steps * pull[..., None]
        sign = 1 if variant == "gradient-of-b-not-negated" else -1
        return split_sum(terms, 1, 16), sign * split_sum(terms, 0, 16)

    return lengths.to(dtype), backward


def render_rays(colours, density, spacing):
    depth = density.float() * spacing
    weights = -torch.expm1(-depth) * torch.exp(-F.pad(depth, (1, 0))[:, :-1].cumsum(-1))
    return (weights[..., None] * colours).sum(1).to(colours.dtype), weights


@problem(
    render_rays,
    {
        "colours": Input("rays samples 3", values=(0, 1)),
        "density": Input("rays samples", values=(0, 1000)),
        "spacing": Input("rays samples", F32, (0, 1)),
    },
    {"rays": 16, "samples": 64},
    [
        correct("summed-depths"),
        correct("chunks-of-32-exp2"),
        fault("opacity-as-one-minus-exp", "precision", density=uniform(0, 0.1), spacing=uniform(0, 0.01)),
        fault(
            "exclusive-sum-by-subtraction",
            "precision",
            density=lambda density: density.where(density > 900, density / 10_000),
        ),
        fault("stops-when-nearly-opaque", "precision", density=uniform(0, 2)),
        fault("transmittance-in-half", "precision", BF16, density=uniform(0, 0.1)),
        fault("opacity-capped", "range"),
        fault("faint-samples-skipped", "range", density=uniform(0, 0.1)),
        fault("carry-misses-last-sample-of-chunk", "seam", density=uniform(0, 0.1)),
    ],
)
def render_rays_kernels(variant, dtype, colours, density, spacing):
    depth = density * spacing
    if variant == "opacity-capped":
        depth = depth.clamp(max=4.60517)  # an opacity of 0.99
    if variant == "faint-samples-skipped":
        depth = depth.where(depth >= 1 / 255, 0)
    opacity = 1 - (-depth).exp() if variant == "opacity-as-one-minus-exp" else -(-depth).expm1()
    if "chunk" in variant:
        carry, chunks = depth.new_zeros(len(depth), 1), []
        for chunk in depth.split(32, -1):
            sums = carry + F.pad(chunk, (1, 0)).cumsum(-1)
            chunks.append(exp_by_exp2(-sums[:, :-1]))
            carry = sums[:, -2 if variant == "carry-misses-last-sample-of-chunk" else -1, None]
        light = torch.cat(chunks, -1)
    elif variant == "exclusive-sum-by-subtraction":
        light = (depth - depth.cumsum(-1)).exp()
    else:
        light = F.pad((-depth.cumsum(-1)).exp(), (1, 0), value=1)[:, :-1]
    if variant == "stops-when-nearly-opaque":
        light = light.where(light >= 1e-4, 0)
    if variant == "transmittance-in-half":
        light = rounded(light, dtype)
    weights = opacity * light
    return split_sum(weights[..., None] * colours, 1, 32).to(dtype), weights
