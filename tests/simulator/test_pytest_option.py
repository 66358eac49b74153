"""`pytest --simulate-gpu` runs a suite that was written for a GPU."""

import pytest

CONFTEST = """
import torch

assert torch.cuda.is_available()
"""
SUITE = """
import pytest, torch, triton, triton.language as tl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
made = []

@triton.autotune([triton.Config({"B": 4}), triton.Config({"B": 2}), triton.Config({"B": 8})], key=[])
@triton.jit
def _fill(Y, B: tl.constexpr):
    at = tl.arange(0, B)
    tl.store(Y + at, 1.0, mask=at < 4)

@triton.jit
def _overrun(Y):
    tl.store(Y + tl.arange(0, 8), 1.0)

@pytest.fixture(scope="module")
def shared():
    made.append(1)
    yield
    print("shared was made", len(made), "times")

@pytest.fixture
def y(shared):
    return torch.zeros(4, device="cuda")

@pytest.fixture
def graph():
    return torch.cuda.CUDAGraph()

def test_fill(y):
    _fill[(1,)](y)
    assert y.tolist() == [1] * 4

def test_half(y):
    assert not y.any()
    _fill[(1,)](y)
    assert y[:2].tolist() == [1] * 2

def test_overrun(y):
    _overrun[(1,)](y)

def test_graph():
    torch.cuda.CUDAGraph()

def test_graph_fixture(graph):
    pass
"""


@pytest.fixture
def suite(pytester):
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(test_suite=SUITE)
    return pytester


def test_a_suite_runs_with_faults_as_failures_and_what_is_lacking_as_skips(suite):
    result = suite.runpytest_subprocess("--simulate-gpu", "-rsf")
    result.assert_outcomes(passed=2, failed=1, skipped=2)
    result.stdout.fnmatch_lines(
        ["GPU: an H100, simulated*", "SKIPPED*test_suite.py*does not run CUDA graphs*"]
    )
    result.stdout.fnmatch_lines(["FAILED*test_overrun*"])


def test_each_configuration_gets_fresh_fixtures_and_the_failing_one_is_named(suite):
    result = suite.runpytest_subprocess("--simulate-gpu", "--each-autotune-config", "-s")
    result.assert_outcomes(passed=1, failed=2, skipped=2)
    result.stdout.fnmatch_lines(["*shared was made 1 times", "_fill with B=2, num_warps=4"])
