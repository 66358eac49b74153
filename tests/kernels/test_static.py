"""What holds of the kernels on a GPU, as far as that can be shown without one."""

import math

import kernel_speed
import pytest
import torch
import triton
import triton.language as tl
from kernel_compile import TARGETS, compile_launch
from kernel_judge import fault
from kernel_static import MULTIPROCESSORS, Plan, shortfalls, traffic
from kernel_sweep import SHAPES, covering, launches_of, problems

from opconform import kernels
from opconform.kernels.machine import Launch, tracing
from opconform.running.benchmark import WORKLOADS, timing
from opconform.running.benchmark.workload import dense_parts

workloads = pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
# Compiling is slow, so these tests take a sample. In benchmarks/, kernel_speed.py holds each workload to the
# same checks, and kernel_forms.py compiles all forms for both targets.
SAMPLED_OPS = ("softmax", "cumsum", "attention", "scaled_matmul", "conv", "cross_entropy")
SAMPLE = 32


@workloads
def test_a_workload_fills_the_gpu(workload):
    assert max(launch.programs for launch in workload.launches()) >= MULTIPROCESSORS


@pytest.mark.parametrize("op", SAMPLED_OPS)
def test_a_workload_has_wide_loads_and_no_spills(op):
    workload = next(workload for workload in WORKLOADS if workload.op == op)
    assert list(shortfalls(workload, Plan.of(workload, "sm_90"))) == []


@workloads
def test_a_workload_moves_few_bytes_and_conforms_on_the_tiles_of_a_gpu(workload):
    assert 1 <= traffic(workload) <= 0.6 + workload.passes / 2
    with tracing(workload.small_machine()):
        assert fault(workload.case(workload.small)) is None


@pytest.mark.parametrize("target", TARGETS)
def test_stages_dtypes_and_tiles_compile_without_spills(target):
    launches = covering(WORKLOADS)[list(TARGETS).index(target) :: SAMPLE]
    assert launches and list(problems(launches, [target])) == []


def test_the_sizes_of_partial_moments_are_not_summed_by_each_thread_alone():
    assert list(problems(launches_of("std", torch.float64, (8191, 8191), 1)[:1], ["sm_90"])) == []


def test_the_shapes_of_the_sweep_reach_every_tile():
    def tiles(shapes):
        launches = [one for shape, axis in shapes for one in launches_of("sum", torch.float32, shape, axis)]
        return {(launch.arguments["ROWS"], launch.arguments["COLUMNS"]) for launch in launches}

    sizes = [1, 2, 3, 17, 100, 1000, 5000, 16384, 10**5, 2**30]
    assert tiles(
        [((rows, columns), axis) for rows in sizes for columns in sizes for axis in (0, 1)]
    ) <= tiles(SHAPES)


@pytest.mark.parametrize("op", ["mean", "std", "softmax", "index_add", "vector_norm inf"])
def test_no_atomics_and_no_arithmetic_that_flushes_subnormals(op):
    for launch in launches_of(op, torch.float32, (256, 256), 1):
        assembly = compile_launch(launch, "sm_90").assembly
        assert not any(
            word in assembly for word in ("atom.", "red.global", ".ftz", "div.full", "sqrt.approx")
        )


@triton.jit
def _reverse(source, result, shift, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(result + (SIZE - 1 - at), tl.cumsum(tl.load(source + at + shift), 0))


@pytest.mark.parametrize("target", TARGETS)
def test_a_spill_is_noticed(target):
    x = torch.empty(2**12, dtype=torch.float64, device="meta")
    arguments = {
        "source": x,
        "result": x,
        "shift": 3,
        "SIZE": 64 * 16 * TARGETS[target].warp_size,  # 128 registers a thread, which is all that 16 warps get
    }
    assert "spills" in next(problems([Launch(_reverse, 1, 16, arguments)], [target]))


@workloads
def test_the_eager_baseline_does_the_same_work(workload):
    torch.manual_seed(0)
    inputs = workload.inputs(workload.small, "cpu")
    ours = workload.prepare(workload.ours(), inputs)[0]()
    theirs = workload.prepare(workload.eager(), timing.plain(inputs))[0]()
    for one, other in zip(dense_parts(ours), dense_parts(theirs), strict=True):
        # On some CPUs PyTorch sums a convolution's gradient in bfloat16, so its error is that of its terms.
        tolerance, typical = 0.05 if one.itemsize == 2 else 1e-3, one.double().abs().nanmean().item()
        torch.testing.assert_close(one, other, rtol=tolerance, atol=tolerance * max(typical, 1))


def test_the_timed_row_relates_each_baseline_to_our_time(monkeypatch):
    compile_for_inductor = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda *given, **named: compile_for_inductor(*given, backend="aot_eager", **named)
    )
    workload = next(workload for workload in WORKLOADS if workload.gradient and workload.op == "nansum")
    times = iter([1e-6, 3e-6, 2e-6, 0.9e-6])

    def seconds(call):
        call()
        call()
        return next(times)

    speed = f"{(2 * math.prod(workload.small) + workload.small[0]) * 4 / 1e3:.0f}"
    assert timing.timed_cells(workload, workload.small, "cpu", seconds) == [
        "1",
        speed,
        "3.00",
        "2.00",
        "90%",
        1.5,
        "yes",
    ]


def test_a_result_that_changes_between_runs_is_noticed(monkeypatch):
    workload = next(workload for workload in WORKLOADS if workload.op == "sum")
    assert timing.repeats(workload, (64,), "cpu")
    monkeypatch.setattr(kernels, workload.op, lambda x: x[0].add_(1).clone())
    assert not timing.repeats(workload, (64,), "cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU it times")
def test_without_a_gpu_the_benchmark_says_so_and_prints_static_figures(capsys):
    assert kernel_speed.main(["-k", "sum bool"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("No GPU, so nothing is timed")
    assert "| sum bool [67108864] | pass |" in printed and "| 0 | 128 | 1.00 |" in printed
