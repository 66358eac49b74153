"""A user's Triton kernel may take a GPU's fast forms, unless it says otherwise."""

import pytest
import torch
import triton
import triton.language as tl

import opconform
from opconform.adapters.user.implements import DECLARED
from opconform.adapters.user.kernels import UserKernels
from opconform.case import Case, TensorSpec
from opconform.running.inline import InlineBackend


@triton.jit
def _exp(x, out, count):
    at = tl.arange(0, 64)
    tl.store(out + at, tl.exp(tl.load(x + at, at < count)), at < count)


def in_triton(x):
    out = torch.empty_like(x)
    _exp[(1,)](x, out, len(x))
    return out


def in_torch(x):
    return torch.exp2(x * 1.4426950408889634)


@pytest.mark.parametrize(
    ("function", "dialect", "verdict"),
    [(in_triton, None, "pass"), (in_triton, {"accuracy": "library"}, "fail"), (in_torch, None, "fail")],
)
def test_only_a_triton_kernel_is_fast_by_default(function, dialect, verdict):
    opconform.implements("exp", arrays="torch", dialect=dialect)(function)
    backend = InlineBackend(UserKernels("cpu", [DECLARED.pop()], "mine"), "mine")
    [result] = backend.judge([Case("exp", "exp", {"x": TensorSpec("float32", (64,), fill="arange")}, {})])
    assert result.verdict == verdict
