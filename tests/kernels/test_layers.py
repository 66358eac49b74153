"""cross_entropy, group_norm, embedding and topk, on tiles so small that a few elements take every path."""

import numpy as np
import pytest
import torch
from kernel_judge import fault

from opconform import kernels
from opconform.case import Case, TensorSpec
from opconform.kernels.machine import Machine, tracing
from opconform.reference import OPS
from opconform.simulator import simulate

TINY = Machine(tile=8, length=4, across=2, whole_row=8, busy=16, walk=1, matrix=(16, 16, 16))


def floats(*shape, fill="normal", layout="contiguous"):
    return TensorSpec("float32", shape, layout, fill=fill, seed=len(shape))


def indices(values):
    return TensorSpec("int64", np.shape(values), values=np.array(values))


LOGITS = {"x": floats(3, 21, layout="transposed"), "target": indices([20, -100, 8])}
# The op, its inputs and arguments, and the shape of its result.
CALLS = [
    ("cross_entropy", LOGITS, {}, ()),
    (
        "cross_entropy",
        LOGITS | {"weight": floats(21, fill="uniform")},
        {"label_smoothing": 0.1, "reduction": "none"},
        (3,),
    ),
    (
        "group_norm",
        {"x": floats(2, 6, 3, 3, layout="nhwc"), "weight": floats(6), "bias": floats(6)},
        {"num_groups": 2},
        (2, 6, 3, 3),
    ),
    ("embedding", {"x": floats(4, 9), "index": indices([2] * 11 + [0, 3, 1])}, {"padding_idx": -1}, (14, 9)),
    ("topk", {"x": floats(2, 37, fill="ties")}, {"k": 2}, (2, 2)),
    ("topk", {"x": floats(19, 2, fill="many_nans")}, {"k": 7, "axis": 0, "largest": False}, (7, 2)),
]


@pytest.mark.parametrize("op, inputs, args, result", CALLS, ids=[one[0] for one in CALLS])
def test_tiny_tiles_conform_within_bounds_and_without_races(op, inputs, args, result):
    bound = OPS[op].bind(args, "float32", inputs["x"].shape)
    with simulate(), tracing(TINY):
        assert not fault(Case(op, op, inputs, bound, None, floats(*result)))


def test_an_index_out_of_range_gives_nan_and_touches_no_memory():
    x = torch.ones(2, 3, requires_grad=True)
    rows = kernels.embedding(x, torch.tensor([2, -1, -3]))
    assert rows.isnan().all(1).tolist() == [True, False, True]
    assert torch.autograd.grad(rows, x, torch.ones(3, 3))[0].tolist() == [[0] * 3, [1] * 3]
    losses = kernels.cross_entropy(x, torch.tensor([3, 0]), reduction="none")
    assert losses.isnan().tolist() == [True, False]
