"""For the tests of the simulator."""

import inspect

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from opconform.simulator.driver import simulated_driver

VERSION = tuple(map(int, triton.__version__.split(".")[:2]))


@pytest.fixture(autouse=True)
def simulated():
    torch.manual_seed(0)
    with simulated_driver():
        yield


@triton.jit
def _lanewise(Out, Inputs, n, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(Inputs[0] + at, at < n)
    if len(Inputs) == 1:
        result = FUNCTION(a)
    elif len(Inputs) == 2:
        result = FUNCTION(a, tl.load(Inputs[1] + at, at < n))
    else:
        result = FUNCTION(a, tl.load(Inputs[1] + at, at < n), tl.load(Inputs[2] + at, at < n))
    tl.store(Out + at, result, at < n)


def lanewise(function, *inputs, dtype=None, **options):
    """A jitted function of one to three scalars, applied to tensors."""
    out = torch.zeros(len(inputs[0]), dtype=dtype or inputs[0].dtype)
    _lanewise[(triton.cdiv(len(out), 256),)](out, inputs, len(out), function, 256, **options)
    return out


def same(got, expected):
    """Equal to the bit, but that any NaN is as good as another."""
    got, expected = (torch.as_tensor(one) for one in (got, expected))
    if got.is_floating_point():
        got, expected = got.double().numpy(), expected.double().numpy()
        np.testing.assert_array_equal(np.signbit(got) & (got == got), np.signbit(expected) & (got == got))
    np.testing.assert_array_equal(got, expected)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(at for at, line in enumerate(lines) if text in line)
