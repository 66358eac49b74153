"""Kernels on particles, grids and graphs."""

import math

import torch
import torch.nn.functional as F

from ..parts import before, exp_by_exp2, normal, rounded, split_sum, uniform, whole
from ..records import BF16, F16, F32, Input, correct, fault, problem, strides_ignored


def gravity(positions, masses, softening=0.1):
    offsets = positions.float() - positions.float()[:, None]
    pulls = masses.float() * (offsets.square().sum(-1) + softening**2) ** -1.5
    return (pulls[..., None] * offsets).sum(1)


@problem(
    gravity,
    {"positions": "bodies 3", "masses": Input("bodies", values=(0, 10))},
    {"bodies": 128},
    [
        correct("reciprocal-root-cubed"),
        correct("division-by-tiles"),
        fault("distances-from-dot-products", "precision", positions=normal(20, 1)),
        fault("offsets-in-half", "precision", F16),
        fault("softening-not-squared", "constant"),
        fault("stale-bodies-in-last-tile", "tail", bodies=150),
        strides_ignored("positions"),
    ],
    args={"softening": [0.1, 1.0]},
)
def gravity_kernels(variant, dtype, positions, masses, softening):
    at = torch.arange(len(masses))
    if variant == "stale-bodies-in-last-tile" and len(at) > 64:
        at = torch.cat([at, torch.arange(-len(at) % 64) + len(at) - 64])
    offsets = positions[at] - positions[:, None]
    offsets = rounded(offsets, dtype) if variant == "offsets-in-half" else offsets
    squares = offsets.square().sum(-1)
    if variant == "distances-from-dot-products":
        norms = positions.square().sum(-1)
        squares = (norms[:, None] + norms - 2 * positions @ positions.T).clamp(min=0)
    squares = squares + (softening if variant == "softening-not-squared" else softening**2)
    if variant == "division-by-tiles":
        return split_sum((masses / squares / squares.sqrt())[..., None] * offsets, 1, 32)
    return ((masses[at] * squares.rsqrt() ** 3)[..., None] * offsets).sum(1)


def wave_step(now, previous, speed, step=0.1):
    """A leapfrog step on a periodic grid, with a Laplacian of fourth order."""
    u = now.float()
    near, far = (sum(u.roll(shift, axis) for shift in (n, -n) for axis in (0, 1)) for n in (1, 2))
    laplacian = 4 / 3 * near - far / 12 - 5 * u
    return (2 * u - previous.float() + (speed.float() * step) ** 2 * laplacian).to(now.dtype)


@problem(
    wave_step,
    {"now": "height width", "previous": "height width", "speed": Input("height width", values=(0.5, 2))},
    {"height": 32, "width": 64},
    [
        correct("weighted-neighbours"),
        correct("differences"),
        fault("coefficients-to-three-places", "constant", step=0.3),
        fault("wrapped-by-bit-mask", "tail", width=48),
        fault("halo-of-one-row", "seam", height=48),
        fault("step-fixed", "argument", step=0.3),
    ],
    args={"step": [0.1, 0.3]},
)
def wave_step_kernels(variant, dtype, now, previous, speed, step):
    height, width = now.shape
    row, col = torch.arange(height), torch.arange(width)

    def neighbours(shift):
        cols = (col + shift) & (width - 1) if variant == "wrapped-by-bit-mask" else (col + shift) % width
        rows = row + shift
        if variant == "halo-of-one-row" and height > 32:
            rows = rows.clamp(row // 32 * 32 - 1, row // 32 * 32 + 32)
        return now[rows % height], now[:, cols]

    near, far = (torch.stack([*neighbours(n), *neighbours(-n)]) for n in (1, 2))
    a, b = (1.333, 0.083) if variant == "coefficients-to-three-places" else (4 / 3, 1 / 12)
    laplacian = a * near.sum(0) - b * far.sum(0) - 5 * now
    if variant == "differences":
        laplacian = a * (near - now).sum(0) - b * (far - now).sum(0)
    courant = speed * (0.1 if variant == "step-fixed" else step)
    return (2 * now - previous).addcmul(courant * courant, laplacian).to(dtype)


def edge_softmax_sum(scores, messages, own, target):
    """Each node adds the messages of its incoming edges, weighted by a softmax over those edges."""
    scores = F.leaky_relu(scores.float(), 0.2)
    top = scores.new_zeros(len(own)).scatter_reduce(0, target, scores, "amax", include_self=False)
    weights = (scores - top[target]).exp()
    weights = weights / torch.zeros_like(top).index_add(0, target, weights)[target]
    return own.float().index_add(0, target, weights[:, None] * messages.float()).to(own.dtype)


@problem(
    edge_softmax_sum,
    {
        "scores": "edges",
        "messages": "edges dim",
        "own": "nodes dim",
        "target": Input("edges", "int64", below="nodes"),
    },
    {"edges": 512, "nodes": 32, "dim": 16},
    [
        correct("atomics"),
        correct("divided-at-the-node"),
        fault("atomics-in-half", "precision", BF16, edges=4096, nodes=4, messages=normal(1, 1)),
        fault("one-maximum-for-the-graph", "range", scores=normal(0, 60)),
        fault("isolated-nodes-divide-by-zero", "mask", edges=48),
        fault("first-64-edges-of-a-node", "threshold", edges=2048),
        fault("default-negative-slope", "constant"),
    ],
)
def edge_softmax_sum_kernels(variant, dtype, scores, messages, own, target):
    scores = torch.where(scores > 0, scores, scores * (0.01 if variant == "default-negative-slope" else 0.2))
    top = scores.new_full([len(own)], -math.inf).scatter_reduce(0, target, scores, "amax")
    weights = exp_by_exp2(scores - (scores.max() if variant == "one-maximum-for-the-graph" else top[target]))
    if variant == "first-64-edges-of-a-node":
        ordered, order = target.sort(stable=True)
        weights[order[torch.arange(len(order)) - torch.searchsorted(ordered, ordered) >= 64]] = 0
    total = torch.zeros_like(top).index_add(0, target, weights)
    if variant in ("divided-at-the-node", "isolated-nodes-divide-by-zero"):
        total = total.clamp(min=1) if variant == "divided-at-the-node" else total
        sums = torch.zeros_like(own).index_add(0, target, weights[:, None] * messages)
        return (own + sums / total[:, None]).to(dtype)
    kept = dtype if variant == "atomics-in-half" else own.dtype
    terms = ((weights / total[target])[:, None] * messages).to(kept)
    return (own + torch.zeros_like(own, dtype=kept).index_put((target,), terms, accumulate=True)).to(dtype)


def radial_basis(distances, centres, cutoff=5.0):
    """SchNet's Gaussians of each distance, under a cosine envelope."""
    d = distances.float()[:, None]
    envelope = 0.5 * (torch.cos(d * (math.pi / cutoff)) + 1) * (d < cutoff)
    return (torch.exp(-10 * (d - centres).square()) * envelope).to(distances.dtype)


@problem(
    radial_basis,
    {"distances": Input("edges", values=(0, 8)), "centres": Input("bases", F32, (0, 6))},
    {"edges": 256, "bases": 32},
    [
        correct("fused"),
        correct("exp2-split-sums"),
        fault("centres-in-half", "precision", BF16),
        fault("square-expanded", "precision", distances=uniform(3, 5), cutoff=6.0),
        fault("envelope-slope-beyond-cutoff", "backward"),
        fault("centre-gradient-of-whole-blocks", "tail", edges=300),
    ],
    grad=True,
    args={"cutoff": [5.0, 6.0]},
)
def radial_basis_kernels(variant, dtype, distances, centres, cutoff):
    d, rate, fast = distances[:, None], math.pi / cutoff, variant == "exp2-split-sums"
    offsets = d - (rounded(centres, dtype) if variant == "centres-in-half" else centres)
    squares = d * d - 2 * d * centres + centres * centres if variant == "square-expanded" else offsets**2
    bells = exp_by_exp2(-10 * squares) if fast else (-10 * squares).exp()
    envelope = torch.where(d < cutoff, 0.5 * (d * rate).cos() + 0.5, 0)

    def backward(dy):
        slope = -0.5 * rate * (d * rate).sin()
        slope = slope if variant == "envelope-slope-beyond-cutoff" else slope * (d < cutoff)
        dcentres = dy * bells * envelope * 20 * offsets
        ddistances = (dy * bells * slope - dcentres).sum(-1)
        if variant == "centre-gradient-of-whole-blocks":
            dcentres = before(dcentres, max(128, whole(len(d), 128)), 0)
        return ddistances, split_sum(dcentres, 0, 32) if fast else dcentres.sum(0)

    return (bells * envelope).to(dtype), backward
