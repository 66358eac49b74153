"""Kernels and modules for the layers are bound by the names that PyTorch gives their parts."""

import numpy as np
import pytest
import torch.nn.functional as F
from mutation_score import judged
from torch import nn

import opconform
from opconform.adapters.user.implements import DECLARED
from opconform.casefile import case_from_document
from opconform.judging.prepared import PreparedCase

X = {"values": [[1, 8], [3, 2], [5, 4]]}
PAIR = {"values": [1, 2]}
TRAINING = {
    "op": "batch_norm",
    "inputs": {"x": X, "running_mean": PAIR, "running_var": PAIR, "weight": PAIR, "bias": PAIR},
    "args": {"training": True, "momentum": 0.25},
}
LOOKUP = {"op": "embedding", "inputs": {"x": X, "index": {"dtype": "int64", "values": [2, 0]}}, "grad": True}
_KEPT = []  # `judged` tells implementations apart by their address


def result_of(function, case, **options):
    opconform.implements(case["op"], backend="mine", **options)(function)
    _KEPT.append(DECLARED.pop())
    return judged(_KEPT[-1], PreparedCase(case_from_document({"name": "a case", **case})))


@pytest.mark.parametrize(
    "function, case",
    [
        (F.embedding, LOOKUP),
        (nn.Embedding(3, 2, padding_idx=0), LOOKUP | {"args": {"padding_idx": 0}}),
        (nn.BatchNorm1d(2, momentum=0.25), TRAINING),
        (nn.BatchNorm1d(2).eval(), TRAINING | {"args": {}}),
        (
            lambda x, beta, gamma: F.batch_norm(x, None, None, gamma, beta, True),
            TRAINING
            | {"inputs": {"x": X, "weight": PAIR, "bias": {"values": [7, 9]}}, "args": {"training": True}},
        ),
    ],
    ids=["table second", "padding_idx", "momentum", "eval", "no running statistics"],
)
def test_pytorchs_own_forms_need_no_wrapper(function, case):
    assert result_of(function, case, arrays="torch", grad=True).verdict == "pass"


@pytest.mark.parametrize("correction, output", [(1, None), (0, "new_var")])
@pytest.mark.parametrize("in_place", [True, False])
def test_running_statistics_are_judged_in_place_or_returned(correction, output, in_place):
    def kernel(x, running_mean, running_var, weight, bias, training, momentum):
        mean = running_mean + momentum * (x.mean(0) - running_mean)
        variance = running_var + momentum * (x.var(0, ddof=correction) - running_var)
        values = (x - x.mean(0)) / np.sqrt(x.var(0) + np.float32(1e-5)) * weight + bias
        if not in_place:
            return values, mean, variance
        running_mean[:], running_var[:] = mean, variance
        return values

    result = result_of(kernel, TRAINING)
    assert result.verdict == ("fail" if output else "pass")
    assert (result.failure and result.failure.output) == output
