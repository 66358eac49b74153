"""The simulator in Triton's launch path: entering, leaving, threads, forks and compiled kernels."""

import multiprocessing
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from simulated_launches import same  # noqa: E402
from triton.runtime import driver  # noqa: E402

from opconform.simulator.driver import TARGET, simulated_driver, simulating  # noqa: E402
from opconform.simulator.memory import TRAFFIC  # noqa: E402


@triton.jit
def _scale(X, factor, N: tl.constexpr):
    at = X + tl.program_id(0) * N + tl.arange(0, N)
    tl.store(at, tl.load(at) * factor)


def scaled(block=4):
    x = torch.ones(2 * block)
    with simulated_driver():
        _scale[(2,)](x, 3.0, block)
    return x.tolist() == [3.0] * 2 * block


def test_triton_is_left_as_it_was():
    classes = type(driver), type(_scale)
    before = [dict(vars(one)) for one in classes], dict(vars(driver))
    with pytest.raises(ZeroDivisionError), simulated_driver():
        assert scaled() and simulating()
        raise ZeroDivisionError
    assert not simulating() and before == ([dict(vars(one)) for one in classes], dict(vars(driver)))
    assert not _scale.device_caches and _scale.compile is triton.compile


def test_a_kernel_that_was_really_compiled_runs_too():
    source = triton.compiler.ASTSource(_scale, {"X": "*fp32", "factor": "fp32", "N": "constexpr"}, {"N": 4})
    assert scaled()
    compiled = triton.compile(source, TARGET)
    assert "mul.f32" in compiled.asm["ptx"]
    with simulated_driver():
        compiled[(2, 1, 1)](x := torch.ones(8), 5.0, 4)
    same(x, [5.0] * 8)


def test_a_kernel_that_was_warmed_up_is_launched_by_hand():
    x = torch.ones(8)
    with simulated_driver():
        kernel = _scale.warmup(x, 2.0, N=4, grid=(1,), num_warps=8)
        kernel._init_handles()
        same(x, [1.0] * 8)
        limits = driver.active.utils.get_device_properties(0)
        assert limits["max_num_regs"] // kernel.n_regs and limits["max_shared_mem"] // kernel.metadata.shared
        assert kernel.metadata.num_warps == 8 and "tt.store" in kernel.asm["ttir"]
        kernel[(2, 1, 1)](x, 2.0, 4)
        with pytest.raises(triton.OutOfResources):
            _scale[(1,)](x, 2.0, 4, num_warps=64)
    same(x, [2.0] * 8)


def test_other_threads_simulate_only_if_asked():
    with ThreadPoolExecutor(4) as pool:
        with simulated_driver():
            assert not pool.submit(simulating).result()
        with simulated_driver(all_threads=True):
            assert pool.submit(simulating).result()
        assert all(pool.map(scaled, [1, 2, 8, 16] * 20))
    assert not hasattr(type(_scale), "compile")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_compiles_and_runs():
    assert scaled()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(scaled, [32])


def test_every_kind_of_argument():
    @triton.jit
    def gather(Out, pair, nothing, flag, large, narrow: tl.int8, wide: tl.float64, Bits):
        tl.static_assert(nothing is None)
        tl.store(Out, tl.load(pair[0]) + pair[1][0] + pair[1][1])
        tl.store(Out + 1, flag)
        tl.store(Out + 2, large)
        tl.store(Out + 3, narrow)
        tl.store(Out + 4, wide)
        tl.store(Out + 5, tl.load(Bits))
        tl.store(Out + 6, tl.extra.cuda.num_threads())

    out, bits = (
        torch.zeros(7, dtype=torch.float64),
        triton.reinterpret(torch.tensor([0x3C00]).short(), tl.float16),
    )
    with simulated_driver():
        for warps in (2, 8):
            gather[(1,)](out, (torch.ones(1), (1, 0.5)), None, True, 2**63, -3, 0.1, bits, num_warps=warps)
            assert out.tolist() == [2.5, 1, 2**63, -3, 0.1, 1, 32 * warps]


def test_traffic_is_counted_on_request():
    token = TRAFFIC.set(counts := Counter())
    assert scaled()
    TRAFFIC.reset(token)
    assert counts == {("X", "load"): 32, ("X", "store"): 32}


def test_memory_does_not_grow_with_the_grid():
    @triton.jit
    def count(Out):
        tl.atomic_add(Out, tl.sum((tl.arange(0, 64) + tl.program_id(0)) & 1))

    peaks, out = [], torch.zeros(1, dtype=torch.int32)
    with simulated_driver():
        count[(1,)](out)
        for programs in (5000, 200000):
            tracemalloc.start()
            count[(programs,)](out)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert out == 32 * 205001 and peaks[1] < 1.5 * peaks[0]
