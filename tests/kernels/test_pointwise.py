"""The elementwise kernels: what the `triton` backend's probes do not show."""

import weakref

import pytest
import torch
import triton.language as tl
from kernel_compile import TARGETS, compile_launch

from opconform import kernels
from opconform.kernels.machine import GPU, Machine, tracing
from opconform.kernels.pointwise.promotion import common_dtype
from opconform.kernels.pointwise.template import map_kernel
from opconform.simulator import simulate

TINY = Machine(tile=8, length=4, across=2, whole_row=8, busy=16, walk=1, matrix=(16, 16, 16))
X = torch.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kernels.add(1, 2), TypeError, "one of x and y must be a torch.Tensor"),
        (lambda: kernels.add(X, "2"), TypeError, "y must be a torch.Tensor"),
        (lambda: kernels.add(X, X.T), ValueError, r"x \[2, 3\] and y \[3, 2\] do not broadcast"),
        (lambda: kernels.add(X.to(torch.int8), 200), ValueError, "beyond the range of torch.int8"),
        (lambda: kernels.add(X.to(torch.uint64), X.long()), TypeError, "no integer dtype holds both"),
        (lambda: kernels.bitwise_and(X, 1), TypeError, "needs integers or bools"),
        (lambda: kernels.where(X, X, X), TypeError, "condition must be bool"),
        (lambda: kernels.gelu(X, "fast"), ValueError, "approximate must be"),
        (lambda: kernels.elu(X, X), TypeError, "alpha must be a real number"),
        (lambda: kernels.less(X, X, out=torch.empty(2, 3)), TypeError, "out has dtype"),
    ],
)
def test_an_invalid_call_says_what_is_wrong(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_promotion_is_pytorchs():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64]
    tensors = [torch.zeros(shape, dtype=dtype) for dtype in dtypes for shape in [(), (1,)]]
    for x in tensors:
        for y in [*tensors, True, 2, 2.5]:
            assert common_dtype([x, y]) == torch.result_type(x, y), (x, y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_rounded_to_be_compared_but_not_to_be_multiplied(dtype):
    x = torch.tensor([0.1, 3, 7, 999], dtype=dtype)
    assert kernels.equal(x, 0.1).tolist() == [True, False, False, False]
    assert torch.equal(kernels.multiply(x, 0.1), (x.float() * 0.1).to(dtype))


def test_many_tiles_a_ragged_end_and_broadcast_gradients_match_torch():
    def results(clip, multiply, where):
        generator = torch.Generator().manual_seed(0)
        x, y, limit = (
            torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()
            for shape in [(7, 5, 3), (5, 1), (3, 5, 7)]
        )
        result = where(y > 0, clip(multiply(y, x.permute(2, 1, 0)), None, limit), 2.5)
        return result, torch.autograd.grad(result, [x, y, limit], limit.detach())

    with simulate(), tracing(TINY) as launches:
        ours = results(kernels.clip, kernels.multiply, kernels.where)
    torch.testing.assert_close(ours, results(torch.clamp, torch.mul, torch.where))
    assert [(one.arguments["start"], one.arguments["end"]) for one in launches[:2]] == [(0, 96), (96, 105)]


def test_a_result_keeps_the_order_in_memory_of_its_full_operand():
    assert kernels.add(torch.ones(2), X.T).stride() == X.T.stride()


def test_offsets_past_32_bits_are_reached():
    # Only the pages that are touched take memory.
    x = torch.empty(2**31 + 8, dtype=torch.int8).as_strided((3, 2), (2**30 + 1, 1))
    x.copy_(X.T)
    with tracing(GPU) as launches:
        assert kernels.add(x, x).tolist() == (2 * X.T).tolist()
        kernels.negative(X)
    assert [one.arguments["INDEX"] for one in launches] == [tl.int64, tl.int32]


def test_a_linear_op_does_not_keep_its_input_alive():
    x = torch.ones(3, requires_grad=True) * 2
    reference, result = weakref.ref(x), kernels.where(torch.ones(3, dtype=torch.bool), kernels.add(x, x), x)
    del x
    assert result.requires_grad and reference() is None


def test_neither_a_number_nor_a_length_or_stride_makes_a_new_kernel_on_a_cpu():
    def compiled():
        return {one.text for one in map_kernel.simulator_unspecialised.values()}

    kernels.pow(X, 2)
    known = compiled()
    for x, y in (X.T, 0.5), (torch.ones(32)[::2], 0), (torch.ones(()), -1e30):
        kernels.pow(x, y)
    assert compiled() == known


@pytest.mark.parametrize("target", TARGETS)
def test_a_broadcast_row_is_loaded_in_vectors_and_subnormal_numbers_are_kept(target):
    x, row = (torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in [(512, 4096), (4096,)])
    with tracing() as launches:
        kernels.add(x, row)
        kernels.ceil(x)
    for launch in launches:
        compiled = compile_launch(launch, target)
        assert compiled.widest_load == 128 and not compiled.spilled_bytes
        assert ".ftz" not in compiled.assembly
