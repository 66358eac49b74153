"""Large tensors are judged block by block: with the same verdicts, and in little memory."""

import tracemalloc

import numpy as np
import pytest
from nonlinear_trials import expectation, hard_rows
from reference_calls import admits, ask, values

from opconform.adapters.scope import Scope
from opconform.case import Case, TensorSpec
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.judging.prepared import PreparedCase
from opconform.reference import OPS, Expected, blocks
from opconform.reference.bounds import pieces
from opconform.reference.comparison import block_at, outside
from opconform.reference.model.dtypes import HALVES, NUMPY, convert
from opconform.tolerance import Tolerance, apply_tolerance
from opconform.workers.wire import Reply


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape, np.int8).astype(np.float32)


@pytest.fixture(params=["held", "streamed"])
def either_way(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(blocks, "LARGEST_HELD", blocks.BLOCK)


def assert_only(expected, answer):
    """`answer` passes, and a change to its last element is found there alone."""
    answer = np.array(answer, expected.dtype)
    assert outside(expected, answer) is None
    answer.flat[-1] += 1
    assert np.flatnonzero(outside(expected, answer)).tolist() == [answer.size - 1]


@pytest.mark.parametrize(
    "shape, axis",
    [((150_001,), 0), ((70_001, 2), 0), ((70_001, 2), 1), ((2, 1, 300, 250), 2), ((3, 9, 5000), 0)],
)
def test_row_ops(either_way, shape, axis):
    x = whole_numbers(*shape)
    outputs = ask("cumsum", x, axis=axis, upstream=x).outputs
    assert_only(outputs["values"], x.cumsum(axis))
    assert_only(outputs["grad.x"], np.flip(np.flip(x, axis).cumsum(axis), axis))
    assert_only(values("cumsum", x.astype(np.int8), axis=axis), x.cumsum(axis))
    outputs = ask("sum", x, axis=axis, upstream=x.sum(axis)).outputs
    assert_only(outputs["values"], x.sum(axis))
    assert_only(outputs["grad.x"], np.broadcast_to(x.sum(axis, keepdims=True), shape))
    assert_only(values("amax", x, axis=axis, keepdims=True), x.max(axis, keepdims=True))


def test_a_reduction_of_no_axes(either_way):
    x = whole_numbers(3, 50_000)
    outputs = ask("sum", x, axis=(), upstream=x, dialect={"empty_axis": "none"}).outputs
    assert isinstance(outputs["values"], blocks.Streamed) == (blocks.LARGEST_HELD == blocks.BLOCK)
    assert_only(outputs["values"], x)
    assert_only(outputs["grad.x"], x)


def test_a_cast_that_matters_in_the_last_block_has_both_readings():
    x = np.zeros((70_000, 1))
    x[-1] = 1 + 2**-11 + 2**-40
    expected = values("sum", x, axis=1, dtype="float16")
    assert (expected.low[-1], expected.high[-1]) == (1, 1 + 2**-10)


def test_other_ops(either_way):
    x = whole_numbers(3, 50_000)
    assert_only(values("scaled_sum", x, x[::-1], scales=[2, 0.5]), 2 * x + x[::-1] / 2)
    index, truth = np.arange(50_000) * 7 % 30_011, x.copy()
    np.add.at(truth, (slice(None), index), x)
    assert_only(values("index_add", x, index, x, axis=1), truth)
    left, right = whole_numbers(2, 1, 600, 2), whole_numbers(2, 2, 500)
    assert_only(values("matmul", left, right), left @ right)
    long = whole_numbers(2, 600_000)
    assert_only(values("matmul", long, long[0]), long @ long[0])


def test_sets_and_second_readings_survive_the_cut(either_way):
    x = np.ones((40_000, 2), np.float32)
    x[:39_000, 1] = 0
    indices = ask("cummax", x, axis=1).outputs["indices"]
    assert admits(indices, np.zeros(x.shape))
    assert admits(indices, x * [0, 1])
    assert not admits(indices, np.ones(x.shape) * [0, 1])
    x[-1] = 1e-40
    flushing = values("cumsum", x, axis=1, dialect={"flush_subnormals": "all"})
    assert admits(flushing, x.cumsum(1))
    assert admits(flushing, np.where(x < 1e-30, 0, x).cumsum(1))


@pytest.mark.parametrize("dtype", HALVES)
def test_many_halves_compare_as_floats_do(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(NUMPY[dtype])
    ends = [
        (-1, 2),
        (0.0, -0.0),
        (-0.0, 0.0),
        (-3, -2),
        (-np.inf, np.inf),
        (np.inf, np.inf),
        (-np.nan, np.nan),
    ]
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
    for low, high in ends:
        valid = np.isnan(wide) if np.isnan(low) else (wide >= low) & (wide <= high)
        expected = Expected(dtype, wide, np.full_like(every, low), np.full_like(every, high))
        assert np.array_equal(outside(expected, every), ~valid)


CUT_OPS = ["var", "std", "vector_norm", "softmax", "log_softmax", "logsumexp", "logcumsumexp"]
CUT_OPS += ["prod", "cumprod", "layer_norm", "rms_norm"]


@pytest.mark.parametrize("op", CUT_OPS)
def test_a_row_read_in_pieces_has_the_intervals_of_the_whole(monkeypatch, op):
    rows = hard_rows(np.random.default_rng(0), blocks.BLOCK + 11, "float32")
    # Normal, offset, nearly 1, alternating, with a zero, with infinities, and masked at the start.
    for row in rows[[0, 2, 10, 12, 16, 28, 31]]:
        parameters = {"weight": rows[1], "bias": rows[0]} if op == "layer_norm" else {}
        whole = expectation(op, row, **parameters).outputs["values"]
        with monkeypatch.context() as patch:
            patch.setattr(pieces, "LONGEST_WHOLE", blocks.BLOCK)
            cut = expectation(op, row, **parameters).outputs["values"]
        for part in ("nearest", "low", "high"):
            np.testing.assert_allclose(getattr(cut, part), getattr(whole, part), rtol=3e-7, atol=1e-44)


def test_the_gradient_of_a_weight_adds_up_the_blocks(either_way):
    x = np.tile(np.float32([1, -1]), (50_000, 1))
    outputs = expectation("layer_norm", x, x, weight=x[0], eps=0).outputs
    assert admits(outputs["grad.weight"], [50_000, 50_000])
    assert not admits(outputs["grad.weight"], [32_768, 32_768])
    assert_only(outputs["grad.x"], np.zeros(x.shape))


def test_a_streamed_output_can_be_read_in_part_or_whole(monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_HELD", blocks.BLOCK)
    x = whole_numbers(200_000)
    expected = values("cumsum", x)
    index, part = block_at(expected, (199_999,))
    assert part.low.size <= blocks.BLOCK
    assert part.low[-1] == x.sum()
    assert np.array_equal(part.exact, x.cumsum()[index])
    assert admits(apply_tolerance(expected, Tolerance("close", atol=1)), x.cumsum() + 0.5)
    assert np.array_equal(expected.high, x.cumsum())


def peak_memory(op, x):
    """Of finding and reading every interval, in copies of the input."""
    tracemalloc.start()
    try:
        for _ in blocks.parts_of(expectation(op, x).outputs["values"]):
            pass
        return tracemalloc.get_traced_memory()[1] / x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("op", ["sum", "nansum", "mean", "nanmean", "amax", "argmax", "cumsum"])
def test_short_rows_take_less_memory_than_a_copy_and_a_half_of_the_input(monkeypatch, op):
    monkeypatch.setattr(blocks, "LARGEST_HELD", 1 << 20)
    assert peak_memory(op, np.ones((1 << 21, 4), np.float32)) < 1.5


@pytest.mark.parametrize("op", ["sum", "nansum", "mean", "nanmean", "amax", "argmax", "cumsum", *CUT_OPS])
def test_and_so_does_one_long_row(monkeypatch, op):
    monkeypatch.setattr(blocks, "LARGEST_HELD", 1 << 20)
    assert peak_memory(op, np.ones((1, 1 << 22), np.float32)) < 1.5


@pytest.mark.parametrize(
    ("last", "spoil", "verdict"), [(1, 0, "pass"), (1, 1, "fail"), (np.nan, 0, "unsupported")]
)
def test_the_last_block_of_an_output_that_is_read_once_still_decides(monkeypatch, last, spoil, verdict):
    monkeypatch.setattr(blocks, "LARGEST_HELD", blocks.BLOCK)
    x = whole_numbers(2000, 100)
    x[-1, -1] = last
    got = np.nan_to_num(x).astype(np.int32).cumsum(1, np.int32)
    got[-1, -1] += spoil
    args = OPS["cumsum"].bind({"axis": 1, "dtype": "int32"}, "float32", x.shape)
    prepared = PreparedCase(Case("a", "cumsum", {"x": TensorSpec("float32", x.shape, values=x)}, args))
    owed = prepared.owed(criteria := Criteria(Scope("cumsum")))
    assert owed.provisional and judge(owed, Reply("answer", "", {"values": got}), criteria).verdict == verdict


def test_float16_is_rounded_as_numpy_rounds_it():
    steps = np.arange(-5000, 5000, dtype=np.float32) * np.float32(2.0**-26)
    single = np.concatenate([steps, np.nextafter(steps, 1), np.float32([-0.0, 0.3, np.inf, np.nan, -1e-40])])
    assert convert(single, "float16").tobytes() == single.astype(np.float16).tobytes()
