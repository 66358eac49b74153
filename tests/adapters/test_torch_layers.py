"""The default probes find PyTorch's faults in the layers, and its entries explain all that they find."""

import pytest


@pytest.mark.parametrize(
    "op, series, fault",
    [
        ("cross_entropy", "many-rows", "torch-half-cross-entropy-overflow"),
        ("batch_norm", "strided-parameters", "torch-batch-norm-gradient-strides"),
        ("batch_norm", "far-means", "torch-half-channel-norm-statistics"),
        ("group_norm", "far-means", "torch-group-norm-channels-last-variance"),
        ("embedding", "collisions", "torch-half-gather-gradient"),
    ],
)
def test_a_default_probe_finds_the_fault(library, op, series, fault):
    torch = library("torch")
    results = torch.judge(one for one in torch.probes([op], 2**17) if f"/{series}-" in one.id)
    assert {result.verdict for result in results} <= {"pass", "known"}
    assert fault in {result.known for result in results}
