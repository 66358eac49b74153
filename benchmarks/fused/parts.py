"""Pieces of device code that several kernels share, and the values of witnesses."""

import math

import torch
import torch.nn.functional as F

LOG2E = math.log2(math.e)
INF = math.inf


def normal(mean, deviation):
    return lambda usual: mean + deviation * torch.randn_like(usual)


def uniform(low, high):
    return lambda usual: low + (high - low) * torch.rand_like(usual)


def rounded(x, dtype):
    """As after a store and a load."""
    return x.to(dtype).to(x.dtype)


def chopped(x, bits):
    """With only the leading `bits` of the fraction: 10 for TF32, 7 for bfloat16."""
    return (x.contiguous().view(torch.int32) & -(1 << (23 - bits))).view(torch.float32)


def whole(length, block):
    return length // block * block


def before(x, count, dim=-1):
    """With zeros from `count` on, as where no program ran."""
    kept = torch.arange(x.shape[dim]) < count
    return torch.where(kept, x.movedim(dim, -1), 0).movedim(-1, dim)


def blocks(x, block, fill=0.0):
    """The last axis as blocks, with `fill` in the masked lanes."""
    return F.pad(x, (0, -x.shape[-1] % block), value=fill).unflatten(-1, (-1, block))


def spans(length, block, most):
    """Slices of a multiple of `block`, which grows so that there are at most `most`."""
    step = block * math.ceil(length / (block * most))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def split_sum(x, dim=-1, block=128):
    return blocks(x.movedim(dim, -1), block).sum(-1).sum(-1)


def serial_sum(x, dtype, dim=-1, block=1):
    """Each block's sum is added in turn to an accumulator of `dtype`."""
    terms = blocks(x.movedim(dim, -1), block).sum(-1).movedim(-1, 0).to(dtype)
    total = terms.new_zeros(1, *terms.shape[1:])
    total.index_put_((torch.zeros(len(terms), dtype=torch.int64),), terms, accumulate=True)
    return total[0].to(x.dtype)


def split_matmul(a, b, splits=4):
    return sum(a[..., span] @ b[..., span, :] for span in reversed(spans(a.shape[-1], 16, splits)))


def serial_matmul(a, b, dtype):
    """For matrices. Each tile of 16 along the inner axis is added to an accumulator of `dtype`."""
    tiles = blocks(a, 16).transpose(0, 1) @ blocks(b.T, 16).permute(1, 2, 0)
    return serial_sum(tiles, dtype, 0)


def exp_by_exp2(x):
    return torch.exp2(x * LOG2E)


def sigmoid_by_exp2(x):
    return (1 + exp_by_exp2(-x)).reciprocal()


def normal_cdf(x):
    return 0.5 * (1 + torch.erf(x * math.sqrt(0.5)))


def online_softmax_statistics(x, block=256):
    """The maximum of each row, and its sum of exponentials, merged from those of its blocks."""
    tiles = blocks(x, block, -INF)
    tops = tiles.amax(-1).clamp(min=-1e30)  # a block may be all masked
    sums = exp_by_exp2(tiles - tops[..., None]).sum(-1)
    top = tops.amax(-1, keepdim=True)
    return top, (sums * exp_by_exp2(tops - top)).sum(-1, keepdim=True)


def softmax_statistics(x):
    top = x.amax(-1, keepdim=True)
    return top, (x - top).exp().sum(-1, keepdim=True)


def two_pass_moments(x):
    mean = x.mean(-1, keepdim=True)
    return mean, (x - mean).square().mean(-1, keepdim=True)


def one_pass_moments(x):
    mean = x.mean(-1, keepdim=True)
    return mean, (x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)


def welford_moments(x, block=64, between=True):
    """The blocks' counts, means and squared deviations, merged. `between` adds the spread of the means."""
    tiles, live = blocks(x, block), blocks(x.new_ones(x.shape[-1]), block)
    counts = live.sum(-1)
    means = tiles.sum(-1) / counts
    squares = ((tiles - means[..., None]) * live).square().sum(-1)
    mean = (means * counts).sum(-1, keepdim=True) / x.shape[-1]
    if between:
        squares = squares + counts * (means - mean).square()
    return mean, squares.sum(-1, keepdim=True) / x.shape[-1]
