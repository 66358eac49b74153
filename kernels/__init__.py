"""Triton kernels for reductions, scans, norms and sparse sums, on torch tensors and with autograd.

CUDA tensors run compiled, and CPU tensors in `opconform.simulator`. Semantics are PyTorch's.
"""

from opconform.kernels import attending, layers, pointwise, windows
from opconform.kernels.attending import *  # noqa: F403
from opconform.kernels.exponentials import log_softmax, logcumsumexp, logsumexp, softmax
from opconform.kernels.extrema import amax, amin, argmax, argmin, cummax, cummin
from opconform.kernels.indexing import index_add
from opconform.kernels.layers import *  # noqa: F403
from opconform.kernels.matrices import matmul
from opconform.kernels.moments import std, var
from opconform.kernels.normalization import layer_norm, rms_norm
from opconform.kernels.norms import vector_norm
from opconform.kernels.pointwise import *  # noqa: F403
from opconform.kernels.products import cumprod, prod
from opconform.kernels.scaled import Blocked, scaled_sum
from opconform.kernels.sparse import coalesce, is_coalesced, to_dense
from opconform.kernels.sums import all, any, count_nonzero, cumsum, mean, nanmean, nansum, sum
from opconform.kernels.windows import *  # noqa: F403

__all__ = [
    "Blocked",
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "coalesce",
    "count_nonzero",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "index_add",
    "is_coalesced",
    "layer_norm",
    "log_softmax",
    "logcumsumexp",
    "logsumexp",
    "matmul",
    "mean",
    "nanmean",
    "nansum",
    "prod",
    "rms_norm",
    "scaled_sum",
    "softmax",
    "std",
    "sum",
    "to_dense",
    "var",
    "vector_norm",
]
__all__ += attending.__all__
__all__ += layers.__all__
__all__ += pointwise.__all__
__all__ += windows.__all__
