"""Attention, and what goes with it."""

from opconform.kernels.attending.flash import attention
from opconform.kernels.attending.quantized import scaled_matmul
from opconform.kernels.attending.rotary import rope

__all__ = ["attention", "rope", "scaled_matmul"]
