"""Values whose squares leave the range of their dtype, though the result does not."""

import contextlib

import pytest
import torch
from torch.nn import functional

from opconform import kernels
from opconform.kernels.machine import Machine, tracing

SPLIT = Machine(tile=8, length=4, across=2, whole_row=4, busy=16, walk=1, matrix=(16, 16, 16))

# Ours, torch's, and the power of the input's scale by which the result grows.
OPS = {
    "vector_norm": (lambda x: kernels.vector_norm(x, 1), lambda x: x.norm(dim=1), 1),
    "std": (lambda x: kernels.std(x, 1), lambda x: x.std(1, correction=0), 1),
    "layer_norm": (
        lambda x: kernels.layer_norm(x, eps=0),
        lambda x: functional.layer_norm(x, [11], eps=0),
        0,
    ),
    "rms_norm": (lambda x: kernels.rms_norm(x, eps=0), lambda x: functional.rms_norm(x, [11], eps=0), 0),
}
EXPONENTS = {torch.float32: [0, 64, 125, -64, -100], torch.float64: [0, 512, 1021, -512, -900]}


@pytest.mark.parametrize(("dtype", "split"), [(torch.float32, True), (torch.float64, False)])
@pytest.mark.parametrize("op", OPS)
def test_a_result_and_its_gradient_scale_with_the_input(op, dtype, split):
    ours, theirs, power = OPS[op]
    torch.manual_seed(0)
    scales = torch.tensor([[2.0**exponent] for exponent in EXPONENTS[dtype]], dtype=torch.float64)
    plain = (torch.rand(len(scales), 11) + 1).double()
    plain[:, 4:8] *= 2.0**-20  # so that the tiles of one row differ in their units
    x = (plain * scales).to(dtype).requires_grad_()
    wanted = theirs(plain.requires_grad_()).view(len(x), -1)
    upstream = torch.randn(wanted.shape)
    with tracing(SPLIT) if split else contextlib.nullcontext():
        result = ours(x).view(len(x), -1)
        result.backward(upstream.to(dtype))
    wanted.backward(upstream.double())
    close = {"rtol": 1e-5, "atol": 1e-6} if dtype == torch.float32 else {"rtol": 1e-12, "atol": 1e-13}
    torch.testing.assert_close(result / scales**power, wanted, **close)
    torch.testing.assert_close(x.grad * scales ** (1 - power), plain.grad, **close)


def test_the_ends_of_the_range():
    largest, smallest = torch.finfo().max, 2.0**-149
    rows = torch.tensor([[largest] * 4, [largest, largest, -largest, -largest], [smallest, -smallest] * 2])
    assert kernels.std(rows, 1).tolist() == [0, largest, smallest]
    assert kernels.var(rows, 1).tolist() == [0, torch.inf, 0]
    signs = torch.tensor([[0.0] * 4, [1, 1, -1, -1], [0] * 4])
    torch.testing.assert_close(kernels.layer_norm(rows), signs)
    torch.testing.assert_close(kernels.rms_norm(rows[2:], eps=0), rows[2:].sign())


def test_a_variance_in_range_survives_a_sum_of_squares_that_is_not():
    assert kernels.var(torch.tensor([2.0**63, -(2.0**63)] * 8)).item() == 2.0**126
