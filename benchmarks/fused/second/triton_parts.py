"""Device functions that the Triton kernels share."""

import triton
import triton.language as tl


@triton.jit
def load(pointers, live):
    return tl.load(pointers, mask=live, other=0.0).to(tl.float32)


@triton.jit
def narrowed(x, LIKE):
    """As after a store to `LIKE` and a load."""
    return x.to(LIKE.dtype.element_ty).to(tl.float32)
