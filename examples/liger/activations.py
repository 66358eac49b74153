"""Liger's activations, each against its formula: `opconform run -b activations.py`."""

import torch
import torch.nn.functional as F
from common import ROW, implements
from liger_kernel.ops.swiglu import LigerFusedGateUpSiLUMulFunction
from liger_kernel.transformers import functional as liger

ROWS = {"inputs": {"x": "... cols"}, "sizes": {"cols": ROW}}
# The backward pass leaves the gradients in the inputs.
GATED = {"inputs": {"a": "... cols", "b": "... cols"}, "sizes": {"cols": ROW}, "overwrites": ["a", "b"]}


def swiglu(a, b):
    return F.silu(a) * b


implements(swiglu, **GATED)(liger.liger_swiglu)


def swiglu_gate_up(x):
    return swiglu(*x.chunk(2, -1))


@implements(swiglu_gate_up, inputs={"x": "... 2*cols"}, sizes={"cols": ROW})
def liger_swiglu_gate_up(x):
    return LigerFusedGateUpSiLUMulFunction.apply(x)


def geglu(a, b):
    return F.gelu(a, approximate="tanh") * b


implements(geglu, **GATED)(liger.liger_geglu)


def relu_squared(x):
    return F.relu(x).square()


implements(relu_squared, **ROWS)(liger.liger_relu_squared)


def softmax(x):
    return x.softmax(-1)


implements(softmax, **ROWS)(liger.liger_softmax)


def sparsemax(x):
    totals = x.float().sort(-1, descending=True).values.cumsum(-1)
    threshold = ((totals - 1) / torch.arange(1, x.shape[-1] + 1)).amax(-1, keepdim=True)
    return F.relu(x - threshold).to(x.dtype)


implements(sparsemax, **ROWS)(liger.liger_sparsemax)


def dyt(x, alpha, gamma, beta):
    return ((alpha * x.float()).tanh() * gamma + beta).to(x.dtype)


implements(dyt, inputs={"x": "... cols", "alpha": "1", "gamma": "cols", "beta": "cols"})(liger.liger_dyt)
