"""Attention, rope, scaled_matmul, convolution and the pools, on tiles that a few dozen rows overflow."""

import pytest
import torch
from kernel_judge import fault

from opconform import kernels
from opconform.case import Case, TensorSpec
from opconform.kernels.machine import Machine, tracing
from opconform.reference import OPS
from opconform.simulator import simulate

TINY = Machine(tile=32, length=4, across=2, whole_row=8, busy=2048, walk=1, matrix=(16, 16, 16))


def tensor(*shape, dtype="float16", fill="normal", layout="contiguous"):
    return TensorSpec(dtype, shape, layout, fill=fill, seed=sum(shape) + len(layout))


def scales(*shape):
    return tensor(*shape, dtype="float32", fill="uniform")


HEADS = {"q": tensor(2, 4, 35, 8), "k": tensor(2, 2, 70, 8, layout="custom"), "v": tensor(2, 2, 70, 5)}
BYTES = {"x": tensor(19, 80, dtype="int8"), "y": tensor(80, 35, dtype="int8", layout="transposed")}
IMAGES = {"x": tensor(2, 6, 7, 5, layout="nhwc"), "weight": tensor(6, 3, 3, 2), "bias": tensor(6)}
STEPS = {"stride": (2, 3), "padding": 1, "dilation": (2, 1), "groups": 2}
# The op, its inputs and arguments, and the shape of its upstream gradient.
CALLS = [
    ("attention", HEADS, {"causal": True}, (2, 4, 35, 5)),
    ("attention", HEADS | {"mask": tensor(2, 1, 35, 70, dtype="bool", fill="blank_rows")}, {}, (2, 4, 35, 5)),
    ("rope", {"x": tensor(2, 3, 5, 38), "cos": scales(5, 19), "sin": scales(2, 5, 19)}, {}, (2, 3, 5, 38)),
    ("scaled_matmul", BYTES | {"x_scale": scales(19, 3), "y_scale": scales(3, 2)}, {}, None),
    ("conv", IMAGES, STEPS, (2, 6, 3, 2)),
    ("conv_transpose", IMAGES, STEPS | {"output_padding": 1}, (2, 6, 16, 13)),
    ("max_pool", {"x": tensor(2, 3, 6, 7, fill="signs")}, {"kernel": 3, "stride": 2}, (2, 3, 2, 3)),
    ("adaptive_avg_pool", {"x": IMAGES["x"]}, {"output_size": (3, 8)}, (2, 6, 3, 8)),
]


@pytest.mark.parametrize("op, inputs, args, upstream", CALLS, ids=[one[0] for one in CALLS])
def test_tiny_tiles_conform_within_bounds_and_without_races(op, inputs, args, upstream):
    first = next(iter(inputs.values()))
    bound = OPS[op].bind(args, first.dtype, first.shape)
    with simulate(), tracing(TINY):
        assert not fault(Case(op, op, inputs, bound, None, upstream and tensor(*upstream)))


def test_attention_allocates_nothing_that_grows_with_the_square_of_the_length():
    q = torch.empty(1, 2, 2**16, 64, dtype=torch.bfloat16, device="meta", requires_grad=True)
    with tracing() as launches:
        kernels.attention(q, q, q, causal=True).backward(q.detach())
    held = [one for launch in launches for one in torch.utils._pytree.tree_leaves(launch.arguments)]
    assert len(launches) == 3 and max(one.numel() for one in held if torch.is_tensor(one)) == q.numel()


BYTE, ONE = torch.ones(2, 5, dtype=torch.int8), torch.ones(1, 1)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: kernels.attention(*[torch.ones(1, heads, 2, 2) for heads in (3, 2, 2)]), "a multiple of"),
        (lambda: kernels.attention(*[torch.ones(1, 1, 1, 257)] * 3), "at most 256 wide"),
        (lambda: kernels.rope(torch.ones(1, 1, 2, 4), ONE, ONE), r"cos must be \[1, 2, 2\]"),
        (lambda: kernels.scaled_matmul(BYTE, BYTE.T, torch.ones(1, 4), ONE), "does not cut x"),
        (lambda: kernels.conv(torch.ones(1, 1, 2), torch.ones(1, 1, 3)), "no pixel"),
        (lambda: kernels.max_pool(torch.ones(1, 1, 4), 2, padding=2), "does not suit x"),
    ],
)
def test_an_invalid_call_says_what_is_wrong(call, words):
    with pytest.raises(ValueError, match=words):
        call()
