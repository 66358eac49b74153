"""Liger's RMS norm, tested in three ways. docs/guides/from-assert-close.md goes through them."""

import torch
from liger_kernel.transformers.functional import liger_rms_norm

import opconform

torch.manual_seed(0)
x, weight = torch.randn(8, 64, dtype=torch.bfloat16), torch.randn(64, dtype=torch.bfloat16)


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def fused(x, weight):
    return liger_rms_norm(x, weight, 1e-5)


def test_before():
    got = fused(x.cuda(), weight.cuda()).cpu()
    torch.testing.assert_close(got, rms_norm(x, weight), atol=2e-2, rtol=2e-2)


def test_first_try():
    opconform.assert_matches(fused, rms_norm, x, weight, depth="quick")


def mended(x, weight):
    return liger_rms_norm(x, weight, 1e-6)


def test_after():
    options = {"grad": True, "overwrites": ["grad"], "edges": False}
    opconform.assert_matches(mended, rms_norm, x, weight, depth="quick", **options)
