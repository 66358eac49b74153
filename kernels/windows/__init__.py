"""Convolution and pooling."""

from opconform.kernels.windows.convolution import conv, conv_transpose
from opconform.kernels.windows.pooling import adaptive_avg_pool, avg_pool, max_pool

__all__ = ["adaptive_avg_pool", "avg_pool", "conv", "conv_transpose", "max_pool"]
