"""What the simulator keeps of earlier kernels never changes what a later one means."""

import re

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from opconform import kernels
from opconform.kernels.machine import GPU, tracing
from opconform.simulator import OutOfBounds, TooLarge, Unsupported, compiling, limited, linking, simulate


@pytest.fixture(autouse=True)
def gpu_with_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with simulate():
        yield


def operations(text):
    return sorted(re.findall(r"\b(?:tt|arith|math|scf|cf)\.\w+", text))


def test_a_linked_kernel_has_the_operations_of_one_that_triton_makes_whole(monkeypatch):
    pairs, ir_text = [], compiling.ir_text

    def both(*arguments):
        with monkeypatch.context() as whole:
            whole.setattr(linking, "linked", lambda generate, *_: generate())
            wanted = ir_text(*arguments)
        pairs.append((got := ir_text(*arguments), wanted))
        return got

    monkeypatch.setattr(compiling, "ir_text", both)
    with tracing(GPU):
        for dtype in torch.float16, torch.bfloat16, torch.float32, torch.float64:
            x = torch.ones(3, 2049, dtype=dtype)[:, ::4]
            kernels.std(x, 1), kernels.logcumsumexp(x, 1)
    assert pairs and all(operations(got) == operations(wanted) for got, wanted in pairs)


@triton.jit
def _inverse(x, VALUE: tl.constexpr):
    return x / tl.full((), VALUE, tl.float32)


@triton.jit
def _divide(X, VALUE: tl.constexpr):
    tl.store(X, _inverse(tl.load(X), VALUE))


def test_constants_that_only_compare_equal_do_not_share_a_helper():
    @triton.jit
    def kind(VALUE: tl.constexpr):
        return 1 if isinstance(VALUE, float) else 2

    @triton.jit
    def store(X, VALUE: tl.constexpr, SALT: tl.constexpr):
        tl.store(X, kind(VALUE))

    x = torch.zeros(2)
    store[(1,)](x, 1.0, 0), store[(1,)](x[1:], 1, 1)
    assert x.tolist() == [1, 2]


def test_a_helper_that_is_defined_anew_under_its_name_is_compiled_anew():
    def launch(step):
        STEP = tl.constexpr(step)

        @triton.jit
        def helper(x):
            return x + STEP

        @triton.jit
        def kernel(X):
            tl.store(X, helper(tl.load(X)))

        kernel[(1,)](x := torch.zeros(1))
        return x.item()

    assert [launch(1), launch(2), launch(1)] == [1, 2, 1]


def test_a_new_process_reads_the_ir_from_tritons_cache(monkeypatch):
    def launch():
        triton.jit(_divide.fn)[(1,)](x := torch.ones(1), 4)
        return x.item()

    assert launch() == 0.25
    monkeypatch.delattr(compiling, "ir_text")
    assert launch() == 0.25


@triton.jit
def _read(X, at):
    return tl.load(X + at)


@triton.jit
def _read_through(X, at):
    return _read(X, at)


@triton.jit
def _overrun(X, at, SALT: tl.constexpr):
    tl.store(X, _read_through(X, at))


@pytest.mark.parametrize("salt", range(5))
def test_a_fault_in_a_kept_helper_names_its_line(salt):
    with pytest.raises(OutOfBounds) as raised:
        _overrun[(1,)](torch.zeros(1), 2, salt)
    assert (raised.value.file, raised.value.line) == (__file__, _read.fn.__code__.co_firstlineno + 2)


@triton.jit
def _over_several_lines(X):
    tl.store(
        X + 2,
        _read(X, 0),
    )


def test_a_fault_names_the_line_on_which_its_call_starts():
    with pytest.raises(OutOfBounds) as raised:
        _over_several_lines[(1,)](torch.zeros(1))
    assert raised.value.line == _over_several_lines.fn.__code__.co_firstlineno + 2


def test_a_mistake_in_a_kernel_is_reported_as_triton_reports_it():
    @triton.jit
    def mistaken(X):
        tl.store(X, _read(X, 0) + missing)  # noqa: F821

    x, messages = torch.zeros(1), []
    source = triton.compiler.ASTSource(mistaken, {"X": "*fp32"})
    for compile_it in (lambda: mistaken[(1,)](x), lambda: triton.compile(source, compiling.TARGET)):
        with pytest.raises(triton.CompilationError, match="missing is not defined") as raised:
            compile_it()
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@triton.jit
def _count_up(x, ROUNDS: tl.constexpr):
    for _ in tl.static_range(ROUNDS):
        x += 1
    return x


@triton.jit
def _unrolled(X, ROUNDS: tl.constexpr):
    tl.store(X, _count_up(tl.load(X), ROUNDS))


def test_a_kernel_that_unrolls_beyond_the_limit_is_refused():
    with limited(seconds=0.01):
        with pytest.raises(TooLarge, match="unrolls"):
            _unrolled[(1,)](torch.zeros(1), 2000)
        _unrolled[(1,)](x := torch.zeros(1), 3)
    assert x.item() == 3


def test_a_descriptors_maximum_of_halves_is_unsupported_and_not_the_kernels_fault():
    @triton.jit
    def raise_to_one(descriptor):
        descriptor.atomic_max([0, 0], tl.full((8, 16), 1, tl.float16))

    with pytest.raises(Unsupported, match="atomic_max"):
        raise_to_one[(1,)](TensorDescriptor.from_tensor(torch.zeros(8, 16).half(), [8, 16]))
