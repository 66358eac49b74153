"""PyTorch code that was written for a GPU runs as it is inside `simulate()`."""

import copy
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cloudpickle
import pytest
import torch
import triton
import triton.language as tl
from torch import empty_like, ones
from torch.cuda import get_device_capability
from torch.utils.checkpoint import checkpoint

from opconform.simulator import KernelFault, Unsupported, simulate, usage, watched

GPU = torch.device("cuda", 0)


@pytest.fixture
def gpu():
    with simulate():
        yield


@triton.jit
def _double(X, Y, n, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(Y + at, 2 * tl.load(X + at, mask=at < n, other=0), mask=at < n)


def double(x):
    assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
    y = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    with torch.cuda.device(x.device):
        _double[(triton.cdiv(x.numel(), 4),)](x.contiguous(), y, x.numel(), 4)
    return y


class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(context, x):
        return double(x)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, upstream):
        return double(upstream)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, device="cuda"),
        lambda: torch.ones(2, device="cuda:0"),
        lambda: torch.ones(2, device=0),
        lambda: torch.ones(2, device=torch.cuda.current_device()),
        lambda: torch.tensor([1.0, 1], device=torch.device("cuda")),
        lambda: torch.ones(2, device=torch.ones(1).cuda().device),
        lambda: torch.ones(2, pin_memory=True).cuda(non_blocking=True),
        lambda: torch.ones(2).pin_memory().to("cuda", non_blocking=True),
        lambda: torch.ones(2).int().to(GPU, torch.float32),
        lambda: torch.ones(2).int().to(dtype=torch.float32, device="cuda"),
        lambda: torch.ones(2).int().type("torch.cuda.FloatTensor"),
        lambda: torch.cuda.FloatTensor([1, 1]),
        lambda: torch.zeros(1).new_ones(2, device="cuda"),
        lambda: torch.ones_like(torch.zeros(2), device="cuda"),
        lambda: torch.testing.make_tensor(2, dtype=torch.float32, device="cuda").fill_(1),
        lambda: torch.nn.LayerNorm(2, device="cuda").weight,
        lambda: torch.nn.LayerNorm(2).cuda().weight,
        lambda: torch.nn.LayerNorm(2).double().to("cuda", torch.float32).weight,
        lambda: ones(2, device="cuda"),
        lambda bound=torch.ones: bound(2, device=torch.ones(1).device),
        lambda bound=torch.tensor: bound([1.0, 1], device=GPU),
        lambda bound=torch.arange: bound(2.0, device="cuda").fill_(1),
        lambda bound=torch.ones_like: bound(torch.zeros(2), device="cuda"),
        lambda: torch.ops.aten.full([2], 1.0, device=GPU),
        lambda: copy.deepcopy(torch.ones(2, device="cuda")),
    ],
)
def test_each_way_to_get_a_tensor_on_the_gpu(gpu, make):
    x = make()
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (GPU, True, False, 0)
    assert x.dtype == torch.float32 and double(x).tolist() == [2, 2]


def test_the_default_device_and_a_saved_file(gpu):
    with torch.device("cuda"):
        x = torch.ones(2)
    assert x.cuda() is x
    torch.save(x, file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, map_location="cuda").tolist() == [1, 1]


def test_a_move_copies_where_it_would_on_a_gpu(gpu):
    host = torch.ones(2)
    moved = host.cuda()
    back = moved.cpu()
    moved += 1
    assert host.tolist() == back.tolist() == [1, 1]
    assert moved.cuda() is moved and moved.to(moved.device) is moved and back.cpu() is back


def test_meta_tensors_and_other_gpus_are_not_the_gpu(gpu):
    assert not torch.empty(2, device="meta").is_cuda
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:1")


def test_the_gpu_is_an_h100_with_streams_and_events(gpu):
    assert (
        torch.cuda.get_device_capability() == get_device_capability() == (9, 0)
        and torch.cuda.device_count() == 1
    )
    assert torch.cuda.get_device_properties(GPU).multi_processor_count == 132
    assert torch.accelerator.current_accelerator().type == "cuda"
    start, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Stream()
    start.record()
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.current_stream())
    assert start.elapsed_time(stream.record_event()) >= 0
    with pytest.raises(Unsupported, match="CUDA graphs"):
        torch.cuda.CUDAGraph()


def test_a_product_of_halves_may_give_float32(gpu):
    x = torch.tensor([[256.0, 1]], dtype=torch.bfloat16, device="cuda")
    assert torch.mm(x, x.T, out_dtype=torch.float32).item() == 65537
    total = torch.ones(1, 1, device="cuda")
    torch.addmm(total, x, x.T, out_dtype=torch.float32, alpha=2, out=total)
    assert total.item() == 131075


def test_generators_and_seeds_repeat(gpu):
    generator = torch.Generator(device="cuda").manual_seed(3)
    assert isinstance(generator, torch.Generator)
    with torch.random.fork_rng(devices=[0]):
        torch.cuda.manual_seed_all(3)
        assert torch.equal(torch.rand(4, device="cuda"), torch.rand(4, device="cuda", generator=generator))


def test_the_default_generator_has_a_seed_and_an_offset_that_kernels_advance(gpu):
    def draw():
        generator = torch.cuda.default_generators[0]
        state = generator.get_state()
        before = state.view(torch.int64).tolist()
        state.view(torch.int64)[1] += 4
        generator.set_state(state)
        return before

    torch.manual_seed(0)
    first, second = draw(), draw()
    torch.manual_seed(0)
    assert second == [first[0], first[1] + 4] and draw() == first


def test_a_kernel_may_name_torch(gpu):
    @triton.jit
    def one(X: torch.Tensor):
        tl.store(X, 1)

    one[(1,)](x := torch.zeros(1, device="cuda"))
    assert x.item() == 1


def test_a_backward_pass_a_checkpoint_and_another_thread_see_the_gpu(gpu):
    x = torch.ones(5, device="cuda", requires_grad=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: checkpoint(Double.apply, x, use_reentrant=False).sum().backward()).result()
    assert x.grad.tolist() == [2] * 5


def test_autocast_and_a_training_step(gpu):
    layer = torch.nn.Linear(2, 2).cuda()
    optimizer, scaler = torch.optim.SGD(layer.parameters(), 1), torch.amp.GradScaler("cuda", init_scale=4)
    before = layer.bias.detach().cpu()
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.float16
        hidden = layer(torch.ones(1, 2, device="cuda"))
        result = Double.apply(hidden)
    assert (hidden.dtype, result.dtype) == (torch.float16, torch.float32) and not torch.is_autocast_enabled()
    scaler.scale(result.sum()).backward()
    scaler.step(optimizer)
    torch.testing.assert_close(layer.bias.detach(), before - 2)


@pytest.mark.parametrize("early", [True, False])
def test_a_custom_op_runs_its_kernel_for_cuda_only_inside(early):
    def define():
        op = torch.library.custom_op(
            f"simulated::double_{early}",
            double,
            mutates_args=(),
            device_types="cuda",
            schema="(Tensor x) -> Tensor",
        )
        op.register_kernel("cpu", lambda x: x * 0)
        return op

    op = define() if early else None
    with simulate():
        op = op or define()
        assert op(torch.ones(2, device="cuda")).tolist() == [2, 2]
    assert op(torch.ones(2)).tolist() == [0, 0]


def test_a_library_may_replace_aten_ops_for_cuda_until_it_is_destroyed(gpu):
    library, x = torch.library.Library("aten", "IMPL"), torch.ones(2, device="cuda")
    library.impl("neg", double, "CUDA")
    library.impl("of_a_later_torch", double, "CUDA")
    replaced = (-x).tolist()
    library._destroy()
    assert (replaced, (-x).tolist()) == ([2, 2], [-1, -1])


@pytest.mark.parametrize(
    "empty",
    [
        lambda x: torch.empty(4, device="cuda"),
        lambda x: torch.empty_like(x),
        lambda x: x.new_empty(4),
        lambda x: empty_like(x),
        lambda x, bound=torch.empty: bound(4, device=x.device),
        lambda x: torch.empty_strided((4,), (1,), device=x.device),
    ],
)
def test_empty_memory_is_unwritten(gpu, empty):
    with pytest.raises(KernelFault):
        double(empty(torch.ones(4)))


def test_torch_compile_and_torch_func_give_right_answers(gpu):
    def formula(x):
        device = x.device
        y = x.to(device) + ones(3, device="cuda") + torch.empty_like(x).fill_(1)
        torch._dynamo.graph_break()
        return y.cuda() * torch.full((3,), 2.0, device=device)

    x = torch.arange(3.0, device="cuda")
    compiled = torch.compile(formula, backend="aot_eager")
    assert compiled(x).tolist() == [4, 6, 8]
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(x + 1).tolist() == [6, 8, 10]
    assert torch.func.grad(lambda x: formula(x).sum())(x).tolist() == [2, 2, 2]


def test_a_compiled_function_may_launch_a_kernel(gpu):
    def formula(x):
        y = x + 1
        _double[(1,)](y, y, 2, 4)
        return y + 1

    assert torch.compile(formula, backend="aot_eager")(torch.ones(2, device="cuda")).tolist() == [5, 5]


def test_a_mock_comes_before_the_simulation_and_functions_still_pickle(gpu):
    with mock.patch("torch.cuda.is_available", return_value=False):
        assert not torch.cuda.is_available()
    assert torch.cuda.is_available()
    assert cloudpickle.loads(cloudpickle.dumps(lambda: torch.ones(1, device="cuda")))().tolist() == [1]


def test_usage_counts_launches_and_requests_by_name(gpu):
    x, before = torch.ones(2), usage()
    torch.zeros(2, device=x.device).to(x.device)
    assert usage() == before
    double(x)
    assert (usage().launches, usage().requests) == (before.launches + 1, before.requests + 1)


@pytest.mark.parametrize("fallback", [lambda x: 2 * x, lambda x: 1 / 0])
def test_a_fallback_cannot_hide_a_fault_from_a_watch(gpu, fallback):
    x = torch.empty(4, device="cuda")
    with watched(), pytest.raises(KernelFault), watched():
        try:
            double(x)
        except Exception:
            fallback(x)


def test_it_nests_and_leaves_torch_as_it_was():
    def state():
        return (
            dict(vars(torch.Tensor)),
            type(torch),
            torch.empty,
            ones,
            torch.cuda.is_available(),
            list(sys.meta_path),
        )

    before = state()
    with pytest.raises(ZeroDivisionError), simulate():
        with simulate():
            pass
        assert torch.ones(1).is_cuda
        raise ZeroDivisionError
    assert state() == before and not torch.ones(1).is_cuda


def test_it_waits_for_the_imports_and_overrides_the_interpreter(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import os, sys
from opconform.simulator import needs_gpu, simulate, usage

with simulate():
    assert not usage() and not {"torch", "triton"} & set(sys.modules)
    import torch
    x = torch.empty_like(torch.zeros(1))
    assert "triton" not in sys.modules
    import triton, triton.language as tl

    assert not needs_gpu()

    @triton.jit
    def one(X):
        tl.store(X, tl.sum(tl.full((2,), 0.5, tl.float32)))

    assert needs_gpu()
    one[(1,)](x)
    assert x.item() == 1 and usage().launches == 1
assert os.environ["TRITON_INTERPRET"] == "1"
""")
    subprocess.run([sys.executable, script], env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)


def test_a_convolution_of_halves_accumulates_in_float32():
    generator = torch.Generator().manual_seed(0)
    x, weight = (
        torch.randn(shape, generator=generator).bfloat16() for shape in [(16, 64, 8, 8), (64, 5, 3, 3)]
    )
    wanted = torch.conv_transpose2d(x.float(), weight.float()).bfloat16()
    with simulate():
        assert torch.equal(torch.conv_transpose2d(x, weight), wanted)
