"""What `opconform.kernels` promises beyond the values that conformance cases judge."""

import os
import re
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode

from opconform import kernels
from opconform.kernels.machine import GPU, SIMULATOR, tracing
from opconform.kernels.templates import fold_kernel
from opconform.simulator import OutOfBounds
from opconform.simulator.memory import confine

X = torch.arange(6.0).reshape(2, 3)


def sparse(indices, values, shape):
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kernels.sum([1, 2]), TypeError, "x must be a torch.Tensor"),
        (lambda: kernels.sum(X, 2), IndexError, "axis 2 is out of range"),
        (lambda: kernels.sum(X, (1, -1)), ValueError, "twice"),
        (lambda: kernels.sum(X, 1.0), TypeError, "axis must be an integer"),
        (lambda: kernels.sum(X, dtype="float32"), TypeError, "dtype must be"),
        (lambda: kernels.sum(X.cfloat()), TypeError, "complex64"),
        (lambda: kernels.sum(X.cfloat().conj().imag), ValueError, "resolve_neg"),
        (lambda: kernels.sum(X.to_sparse()), TypeError, "dense"),
        (lambda: kernels.sum(X, dtype=torch.half, out=torch.empty(())), TypeError, "out has dtype"),
        (lambda: kernels.sum(X, out=torch.empty((), device="meta")), ValueError, "one device"),
        (lambda: kernels.sum(X, 0, out=torch.empty(1).expand(3)), ValueError, "share one place"),
        (lambda: kernels.sum(X.clone().requires_grad_(), out=torch.empty(())), ValueError, "autograd"),
        (lambda: kernels.mean(X.int()), TypeError, "floating-point dtype="),
        (lambda: kernels.mean(X.int(), out=torch.empty(())), TypeError, "floating-point dtype="),
        (lambda: kernels.cumsum(X), ValueError, "needs an axis"),
        (lambda: kernels.amax(X[:0], 0), ValueError, "no elements"),
        (lambda: kernels.argmax(X, (0, 1)), TypeError, "axis must be an integer"),
        (lambda: kernels.var(X, correction="1"), TypeError, "correction must be a real number"),
        (lambda: kernels.vector_norm(X, ord=float("nan")), ValueError, "NaN"),
        (lambda: kernels.layer_norm(X, torch.ones(2)), ValueError, r"weight must have shape \[3\]"),
        (lambda: kernels.matmul(X, X), ValueError, "cannot multiply"),
        (lambda: kernels.matmul(torch.ones(2, 1, 1), torch.ones(3, 1, 1)), ValueError, "broadcast"),
        (lambda: kernels.index_add(X, torch.tensor([0, 2]), X), IndexError, r"index \[2\] is out of range"),
        (lambda: kernels.index_add(X.int(), torch.tensor([0, 1]), X.int(), alpha=0.5), ValueError, "whole"),
        (lambda: kernels.scaled_sum([X, X], [1]), ValueError, "one scale for each"),
        (lambda: kernels.scaled_sum([X, X.T], [1, 1]), ValueError, r"xs\[1\] has shape"),
        (lambda: kernels.scaled_sum([X], [1], out=kernels.Blocked.empty((2, 4), 8)), ValueError, "blocked"),
        (lambda: kernels.Blocked(torch.empty(1, 1, 4, 8), 9), ValueError, "do not fit 9 channels"),
        (lambda: kernels.Blocked(torch.empty(1, 1, 4, 6), 5), ValueError, "power of two"),
        (lambda: kernels.coalesce(X), TypeError, "sparse COO"),
        (lambda: kernels.to_dense(sparse([[0, 7]], [1.0, 2.0], (3,))), IndexError, "out of range"),
    ],
)
def test_an_invalid_call_says_what_is_wrong(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_refused_call_leaves_its_destination_alone():
    out = torch.full((7,), 5.0)
    with pytest.raises(IndexError):
        kernels.index_add(X, torch.tensor([0, -1]), X, out=out)
    assert out.tolist() == [5] * 7


def test_a_destination_is_resized_and_its_dtype_acts_as_dtype():
    out = torch.empty(0, dtype=torch.int32)
    assert kernels.cumsum(torch.tensor([-1.9, -2.9]), out=out) is out
    assert out.tolist() == [-1, -3]


def test_a_destination_may_overlap_an_input():
    memory = torch.arange(9000.0)
    wanted = memory[:-1] * 2
    with tracing(GPU):
        kernels.scaled_sum([memory[:-1]], [2], out=memory[1:])
    assert torch.equal(memory[1:], wanted)


def test_a_launch_gives_the_same_bits_whether_or_not_it_is_specialised_as_on_a_gpu():
    x = torch.randn(3, 600, generator=torch.Generator().manual_seed(0), requires_grad=True)
    blocked = kernels.Blocked(x.detach().view(3, 1, 75, 8), 5)

    def results():
        scanned = kernels.cumsum(x, 1)
        backwards = torch.autograd.grad(scanned, x, x)[0]
        return scanned, backwards, kernels.rms_norm(x[:1]), kernels.scaled_sum([blocked], [3]).data

    plain = results()
    with tracing(SIMULATOR):
        torch.testing.assert_close(results(), plain, rtol=0, atol=0)


def test_the_layout_of_a_tensor_makes_no_new_kernel():
    kernels.logsumexp(torch.ones(2, 3, 4), 2)
    known = len(fold_kernel.simulator_unspecialised)
    for x in torch.ones(1, 1), torch.ones(2, 3, 16), torch.ones(4, 500).T, torch.ones(1).expand(5, 7):
        kernels.logsumexp(x, 1)
    assert len(fold_kernel.simulator_unspecialised) == known


def test_autograd_notices_a_write_to_a_tensor_that_it_saved():
    factor = torch.ones(3)
    product = torch.ones(3, requires_grad=True) * factor
    kernels.sum(X, 0, out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize(
    "op", [kernels.sum, kernels.mean, kernels.cumsum, lambda x: kernels.scaled_sum([x], [2])]
)
def test_a_linear_op_does_not_keep_its_input_alive(op):
    x = torch.ones(3, requires_grad=True) * 2
    reference, result = weakref.ref(x), op(x)
    del x
    assert result.requires_grad and reference() is None


def test_gradients_flow_through_a_model_as_in_torch():
    def gradients(matmul, layer_norm, log_softmax, mean):
        generator = torch.Generator().manual_seed(0)
        x, matrix, weight = (
            torch.randn(shape, generator=generator).double() for shape in [(4, 5), (5, 6), (6,)]
        )
        loss = mean(log_softmax(layer_norm(matmul(x, matrix.requires_grad_()), weight.requires_grad_()), -1))
        return torch.autograd.grad(loss, [matrix, weight])

    def layer_norm(x, weight):
        return torch.nn.functional.layer_norm(x, [6], weight)

    ours = gradients(kernels.matmul, kernels.layer_norm, kernels.log_softmax, kernels.mean)
    torch.testing.assert_close(ours, gradients(torch.matmul, layer_norm, torch.log_softmax, torch.mean))


def test_blocked_tensors_ignore_the_padding_of_an_input_and_pass_gradients():
    data = torch.full((1, 1, 2, 8), torch.nan)
    data[..., :3] = X
    result = kernels.scaled_sum([kernels.Blocked(data.requires_grad_(), 3), X.T[None]], [2, 1])
    assert result.shape == (1, 3, 2)
    assert torch.equal(result.data[0, 0], torch.cat([3 * X, torch.zeros(2, 5)], 1))
    result.data.sum().backward()
    assert data.grad[0, 0].tolist() == [[2, 2, 2, 0, 0, 0, 0, 0]] * 2


@pytest.mark.parametrize("machine", [GPU, None], ids=["specialised", "plain"])
def test_offsets_past_32_bits_are_reached(machine):
    # Only the pages that are touched take memory.
    x = torch.empty(2**31 + 8, dtype=torch.int8).as_strided((3, 2), (2**30 + 1, 1))
    x.copy_(X.T)
    with tracing(machine) as launches:
        assert kernels.sum(x, 0).tolist() == [3, 12]
        assert kernels.cumsum(x, 1).tolist() == [[0, 3], [1, 5], [2, 7]]
        assert kernels.scaled_sum([x], [2]).tolist() == (2 * X.T).tolist()
        assert kernels.matmul(x.T, x).tolist() == (X @ X.T).tolist()
        assert kernels.index_add(x, torch.tensor([2, 2, 0]), x).tolist() == [[2, 8], [1, 4], [3, 12]]
        kernels.sum(X)
    assert launches[-1].arguments["INDEX"] == tl.int32
    assert launches[0].arguments["INDEX"] == tl.int64


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        self.names.add(function.overloadpacket.__name__)
        return function(*arguments, **(named or {}))


def test_torch_only_allocates_views_and_sorts():
    x = torch.empty(64, 2**16, device="meta").T.requires_grad_()
    upstreams = {shape: x.new_empty(shape) for shape in [(64,), (2**16, 64), (64, 64)]}
    weight, index = x.new_empty(64), x.new_empty(2**16, dtype=torch.int64)
    ops = ["sum", "nansum", "mean", "nanmean", "prod", "amax", "std", "logsumexp", "vector_norm"]
    ops += ["cumsum", "cumprod", "logcumsumexp", "softmax"]
    with Operations() as seen:
        results = [getattr(kernels, op)(x, 0) for op in ops]
        results += [
            kernels.layer_norm(x, weight),
            kernels.matmul(x.T, x.detach()),
            kernels.index_add(x, index, x.detach()),
        ]
        for result in results:
            torch.autograd.grad(result, x, upstreams[result.shape])
    views = {"view", "permute", "transpose", "unbind", "detach"}
    assert seen.names - views <= {"empty", "empty_like", "new_empty", "zeros", "sort"}


def test_it_works_alone():
    script = """
import sys, torch
from opconform import kernels
assert kernels.cummax(torch.tensor([1.0, 3, 2]))[1].tolist() == [0, 1, 1]
parts = {name.split(".")[1] for name in sys.modules if name.startswith("opconform.")}
assert parts == {"kernels", "simulator"}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_interpreter_variable_gets_a_clear_error_and_does_not_stop_the_backend():
    def importing(modules):
        environment = {**os.environ, "TRITON_INTERPRET": "1"}
        return subprocess.run(
            [sys.executable, "-c", f"import {modules}"], env=environment, capture_output=True
        )

    assert b"unset TRITON_INTERPRET" in importing("opconform.kernels").stderr
    assert importing("opconform.adapters.libraries.triton_adapter, opconform.kernels").returncode == 0


def test_a_fault_of_a_kernel_is_raised(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda x, shape, dtype: _too_short(shape))
    with pytest.raises(OutOfBounds, match=r"tiles\.py"):
        kernels.sum(X, 0)


def _too_short(shape):
    return confine(torch.empty(shape)[:-1]).as_strided(shape, (1,))


def test_the_examples_in_the_manual_run():
    manual = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    torch.testing.assert_close(names["x"].grad, names["x"].softmax(1) / 4)
    assert torch.equal(names["average"], names["images"])
