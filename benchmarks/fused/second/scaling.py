"""How the kernels keep a sum of squares within float32's range, and a constant row's variance at zero."""

import torch


def magnitude(x, dim):
    """The power of two at or below the largest absolute value. Dividing by it does not round."""
    top = x.abs().amax(dim, keepdim=True).clamp(min=torch.finfo(x.dtype).tiny)
    return top / (2 * top.frexp().mantissa)


def centred(x, moments):
    """Each row less its mean, and its standard deviation. `moments` corrects a first estimate of the mean."""
    unit = magnitude(x, -1)
    shifted = x / unit - (x / unit).mean(-1, keepdim=True)
    mean, variance = moments(shifted)
    return (shifted - mean) * unit, variance.sqrt() * unit
