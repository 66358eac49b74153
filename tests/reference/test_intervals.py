"""Every sound way to add lands inside the interval, and the unsound ones do not."""

import functools

import numpy as np
import pytest
from reference_calls import KINDS, admits, array, ask, coo, hard_values, values

from opconform.reference import Destination
from opconform.reference.model.dtypes import FLOATS, FORMATS, HALVES, NUMPY

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sequential(terms):
    return np.add.accumulate(terms, -1)[..., -1]


def reversed_order(terms):
    return sequential(terms[..., ::-1])


def pairwise(terms):
    half = terms.shape[-1] // 2
    return terms[..., 0] if half == 0 else pairwise(terms[..., :half]) + pairwise(terms[..., half:])


def lane_wise(terms, lanes=8):
    return pairwise(
        np.stack([sequential(terms[..., i::lanes]) for i in range(min(lanes, terms.shape[-1]))], -1)
    )


def ascending(terms):
    """The order whose partial sums are largest."""
    return sequential(np.sort(terms, -1))


def wide_blocks(terms):
    blocks = [terms[..., i : i + 4].sum(-1, dtype=np.float64) for i in range(0, terms.shape[-1], 4)]
    return sequential(np.stack(blocks, -1).astype(terms.dtype))


ORDERS = (sequential, reversed_order, pairwise, lane_wise, ascending, wide_blocks)


def accumulator(x):
    return x if x.dtype == np.float64 else x.astype(np.float32)


def samples(dtype, lengths=(1, 2, 3, 8, 37, 128), rows=40):
    random = np.random.default_rng(11)
    for kind in KINDS:
        for length in lengths:
            yield hard_values(random, kind, (rows, length), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_sums_in_any_order(dtype):
    for x in samples(dtype):
        terms = accumulator(x)
        total, skipping = values("sum", x, axis=1), values("nansum", x, axis=1)
        merged = values("coalesce", coo(np.zeros((1, x.shape[1]), int), x.T, (1, len(x))))
        for order in ORDERS:
            assert admits(total, order(terms)), order
            assert admits(merged, order(terms)[None]), order
            assert admits(skipping, order(np.where(terms == terms, terms, 0))), order


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compensated_summation_of_moderate_values(dtype):
    random = np.random.default_rng(0)
    for kind in ("normal", "spread", "cancelling", "whole"):
        for length in (2, 3, 4, 30):
            x = hard_values(random, kind, (500, length), dtype)
            total = lost = np.zeros(500, dtype)
            for column in x.T:
                term = column - lost
                total, lost = total + term, ((total + term) - total) - term
            assert admits(values("sum", x, axis=1), total)


@pytest.mark.parametrize("dtype", FLOATS)
def test_means_that_scale_first_or_last(dtype):
    for x in samples(dtype):
        terms, expected = accumulator(x), values("mean", x, axis=1)
        count = terms.dtype.type(x.shape[1])
        for order in (sequential, pairwise, ascending):
            for answer in (order(terms) / count, order(terms) * (1 / count), order(terms * (1 / count))):
                assert admits(expected, answer), order
        present = (terms == terms).sum(-1, keepdims=True).astype(terms.dtype)
        shares = np.where(terms == terms, terms, 0) / present
        assert admits(values("nanmean", x, axis=1), lane_wise(shares))


@pytest.mark.parametrize("dtype", FLOATS)
def test_serial_and_parallel_scans(dtype):
    for x in samples(dtype):
        expected, doubling = values("cumsum", x, axis=1), accumulator(x).copy()
        assert admits(expected, doubling.cumsum(-1))
        for shift in 2 ** np.arange(8):
            doubling[:, shift:] = doubling[:, shift:] + doubling[:, : max(x.shape[1] - shift, 0)]
        assert admits(expected, doubling)


def fused(left, right):
    """A chain of fused multiply-adds along the last axis."""
    left, right = np.broadcast_arrays(left, right)
    total = np.zeros(left.shape[:-1], left.dtype)
    wide = np.longdouble if left.dtype == np.float64 else np.float64
    for i in range(left.shape[-1]):
        total = (left[..., i].astype(wide) * right[..., i] + total).astype(left.dtype)
    return total


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scales", [(1, 1, 1), (0.1, -3, 0.5), (2, 0, -0.25), (1e-3, 1.7, 300)])
def test_scaled_sums_with_and_without_fused_products(dtype, scales):
    for x in samples(dtype, [3], 300):
        expected, terms = values("scaled_sum", *x.T, scales=scales), accumulator(x)
        held = np.array(scales, terms.dtype)
        for answer in (sequential(terms * held), reversed_order(terms * held), fused(terms, held)):
            assert admits(expected, answer)


@pytest.mark.parametrize("source", ["int8", "int32", "int64"])
def test_integers_into_a_float(source):
    x = np.random.default_rng(0).integers(np.iinfo(source).min, np.iinfo(source).max, (400, 2), source)
    loaded = x.astype(np.float32)
    expected = values("scaled_sum", *x.T, scales=[0.3, 1], out=Destination("float32"))
    assert admits(expected, sequential(loaded * array([0.3, 1])))
    by_width = {"int_mean": "float", "int_promotion": "by_width"}
    expected = values("mean", x, axis=1, dialect=by_width)
    assert admits(expected, sequential(x.astype(expected.dtype)) / 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_index_add_that_scales_each_term_or_their_sum(dtype):
    for x in samples(dtype, [2, 6], 100):
        terms, alpha = accumulator(x), accumulator(x).dtype.type(1.3)
        index = np.zeros(x.shape[1] - 1, int)
        expected = values("index_add", x[:, :1], index, x[:, 1:], axis=1, alpha=1.3)
        scaled = np.concatenate([terms[:, :1], terms[:, 1:] * alpha], 1)
        for answer in (
            sequential(scaled),
            reversed_order(scaled),
            terms[:, 0] + alpha * pairwise(terms[:, 1:]),
        ):
            assert admits(expected, answer[:, None])


@pytest.mark.parametrize("dtype", FLOATS)
def test_matmul_in_any_tiling(dtype):
    random = np.random.default_rng(5)
    for x in samples(dtype, (1, 2, 5, 40), 6):
        for kind in ("normal", "whole", "tiny", "special"):
            y = hard_values(random, kind, (5, x.shape[1]), dtype)
            expected = values("matmul", x, y.T)
            left, right = accumulator(x)[:, None], accumulator(y)
            tiles = [fused(left[..., i : i + 16], right[..., i : i + 16]) for i in range(0, x.shape[1], 16)]
            for answer in (*[order(left * right) for order in ORDERS], pairwise(np.stack(tiles, -1))):
                assert admits(expected, answer)


def truncated_to_tf32(x):
    return (x.view(np.uint32) & 0xFFFFE000).view(np.float32)


def test_tf32_passes_only_where_it_is_declared():
    x, y = np.random.default_rng(0).standard_normal((2, 8, 8)).astype(np.float32)
    answer = truncated_to_tf32(x) @ truncated_to_tf32(y)
    assert not admits(values("matmul", x, y), answer)
    declared = values("matmul", x, y, dialect={"float32_matmul": "tf32"})
    assert admits(declared, answer)
    halved = [one.astype(NUMPY["bfloat16"]).astype(np.float32) for one in (x, y)]
    assert not admits(declared, halved[0] @ halved[1])


@pytest.mark.parametrize("dtype, narrow", [(half, half) for half in HALVES] + [("float64", "float32")])
def test_a_narrow_accumulator_fails(dtype, narrow):
    x = hard_values(np.random.default_rng(0), "positive", (20, 300), dtype)
    running = np.add.accumulate(x.astype(NUMPY[narrow]), -1, NUMPY[narrow])
    assert not admits(values("sum", x, axis=1), running[:, -1])
    assert not admits(values("mean", x, axis=1), running[:, -1].astype(np.float64) / 300)
    assert not admits(values("cumsum", x, axis=1), running)
    assert not admits(values("matmul", x, np.ones(300, x.dtype)), running[:, -1])


@pytest.mark.parametrize("length", [16, 1024, 2**17])
def test_only_one_answer_passes_where_every_order_is_exact(length):
    most = 2**23 // length
    x = np.random.default_rng(0).integers(-most, most, (2, length)).astype(np.float32) / 8
    for expected in (
        values("sum", x, axis=1),
        values("mean", x[:, :64], axis=1),
        values("cumsum", x, axis=1),
        values("matmul", x, np.full(length, 0.5, np.float32)),
        values("scaled_sum", *x, scales=[3, -0.25]),
        values("index_add", x[:, :1], np.zeros(length, int), x, axis=1, alpha=-2),
    ):
        assert (expected.low == expected.high).all()


@pytest.mark.parametrize("length", [128, 1024, 2**16])
def test_a_long_mean_may_weigh_the_means_of_chunks_but_not_drop_a_term(length):
    most = 2**23 // length
    x = np.random.default_rng(0).integers(most // 2, most, (8, length)).astype(np.float32)
    expected, chunks = values("mean", x, axis=1), np.split(x, range(100, length, 100), 1)
    shares = [chunk.mean(1) * np.float32(chunk.shape[1] / length) for chunk in chunks]
    assert admits(expected, pairwise(np.stack(shares, -1)))
    assert not admits(expected, x[:, 1:].sum(1) / length)


def test_products_that_overflow_both_ways_may_give_nan_however_unequal():
    assert admits(values("matmul", [1.7e38, -64], [1.7e38, 1.7e38]), np.nan)
    assert not admits(values("matmul", [1.7e38, -1], [1.7e38, 1.7e38]), np.nan)


def test_the_gradient_of_a_broadcast_operand_may_overflow_in_one_batch():
    x, y = array([[1]], "float16"), array([[[2]], [[-1]]], "float16")
    overflowing, fitting = (ask("matmul", x, y, upstream=size).outputs["grad.x"] for size in (32768, 16384))
    assert admits(overflowing, [[32768]])
    assert admits(overflowing, [[np.inf]])
    assert not admits(overflowing, [[np.nan]])
    assert not admits(fitting, [[np.inf]])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("alpha, overflow", [(0.25, np.inf), (-0.25, -np.inf), (0, np.nan)])
def test_index_add_may_overflow_before_it_scales(dtype, alpha, overflow):
    x, source = array([1, 1], dtype), array([2e38, 2e38, 2e38], dtype)
    expected = values("index_add", x, np.array([0, 0, 1]), source, alpha=alpha)
    first, second = expected.nearest
    assert admits(expected, [overflow, second])
    assert not admits(expected, [first, overflow])


def test_exactness_ends_where_a_partial_sum_can_round():
    assert not admits(values("sum", [2**24 - 1, 1, -(2**24)]), 1)
    assert admits(values("sum", [2**24, 1, -(2**24)]), 0)
    late = np.ones(5000, np.float32)
    late[-1] = 1 + 2**-20
    assert admits(values("sum", late), 5000 + 2**-11)


def test_a_fused_product_of_float64_is_not_taken_for_exact():
    factor = 1 + 2.0**-40
    expected = values("matmul", array([factor, -1], "float64"), array([factor, 1 + 2.0**-39], "float64"))
    assert admits(expected, 2.0**-80)
    assert admits(expected, 0)


def test_overflow_passes_only_where_some_order_overflows():
    largest = FORMATS["float32"].largest
    assert not admits(values("sum", [largest]), np.inf)
    assert not admits(values("sum", [largest, -largest]), np.nan)
    one_way = values("sum", [3e38, 3e38, -3e38])
    assert [admits(one_way, answer) for answer in (3e38, np.inf, -np.inf, np.nan)] == [1, 1, 0, 0]
    assert not admits(values("mean", [np.inf, 1, 2]), np.nan)
    assert not admits(values("mean", array([60000, 60000], "float16")), np.inf)


def test_terms_of_one_sign_keep_it():
    smallest = FORMATS["float32"].smallest_subnormal
    assert not admits(values("mean", [smallest] * 7), -smallest)


def test_subnormals_flush_only_where_that_is_declared():
    x, flushing = [1e-40, 1e-40], {"flush_subnormals": "not_float16"}
    assert not admits(values("sum", x), 0)
    assert admits(values("sum", x, dialect=flushing), 0)
    assert admits(values("count_nonzero", x, dialect=flushing), 0)
    assert admits(values("matmul", x, [1e30, 1e30], dialect=flushing), 0)
    assert not admits(values("sum", array([1e-7], "float16"), dialect=flushing), 0)


def test_int32_passes_through_float32_only_where_that_is_declared():
    x = array([2**24 + 1], "int32")
    for op, args in [("amax", {}), ("sum", {"dtype": "int32"}), ("scaled_sum", {"scales": [1]})]:
        strict, declared = (
            values(op, x, **args),
            values(op, x, **args, dialect={"int_accumulator": "float32"}),
        )
        assert strict.low == strict.high == x
        assert 2**24 - 4 <= declared.low <= 2**24 < declared.high <= 2**24 + 4


def test_an_exact_accumulator_lets_only_the_result_pass_through_float32():
    def interval(op, numbers, answer, **args):
        dialect = {"int_accumulator": answer, "int_mean": "round", "signed_sum": "same"}
        expected = values(op, array(numbers, "int32"), dialect=dialect, **args)
        return int(expected.low), int(expected.high)

    cancelling = [2**24 + 5, -(2**24) - 1]
    assert interval("sum", cancelling, "result") == (4, 4) != interval("sum", cancelling, "float32")
    assert interval("mean", cancelling, "result") == (2, 2) != interval("mean", cancelling, "float32")
    assert interval("sum", [2**24, 1], "result") == (2**24, 2**24 + 1)
    low, high = interval("mean", [2**29 + 33, 2**29, 2**29], "result")
    assert low <= np.float32(3 * 2**29 + 33) / np.float32(3) <= high < low + 400


def test_a_cast_may_round_once_or_through_float32():
    expected = values("sum", array([1 + 2.0**-11 + 2.0**-40, -1], "float64"), dtype="float16")
    assert [admits(expected, answer) for answer in (2.0**-10, 0, 2.0**-9)] == [True, True, False]


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("result", FLOATS)
def test_a_gradient_may_be_cast_before_or_after_it_is_computed(source, result):
    random = np.random.default_rng(0)
    x, upstream = np.zeros((200, 3), NUMPY[source]), hard_values(random, "normal", (200, 3), result)

    def cast(array, dtype):
        return (array.astype(np.float32) if dtype in HALVES else array).astype(NUMPY[dtype])

    for op, above, backward in [
        ("cumsum", upstream, lambda g: g[:, ::-1].cumsum(1)[:, ::-1]),
        ("mean", upstream[:, 0], lambda g: np.repeat(g[:, None] / g.dtype.type(3), 3, 1)),
    ]:
        expected = ask(op, x, axis=1, dtype=result, upstream=above).outputs["grad.x"]
        accepted = functools.partial(admits, expected)
        assert accepted(cast(cast(backward(accumulator(above)), result), source))
        assert accepted(cast(backward(accumulator(cast(above, source))), source))
        assert not accepted(backward(accumulator(above)) * 1.05)
