"""The reference's exact values, against rational arithmetic and plain Python."""

import statistics
from fractions import Fraction

import numpy as np
import pytest
from reference_calls import admits, array, ask, coo, hard_values, rational, values

from opconform.reference import Destination
from opconform.reference.bounds.summation import quantum
from opconform.reference.model.dtypes import FLOATS, INTS, RANGES, convert, ulp

FINITE = ("normal", "spread", "cancelling", "whole", "sparse", "tiny")


def assert_exact(expected, truth):
    """The exact value is within a quarter of an ulp of the truth, which the interval holds once rounded."""
    nearest = np.array([float(item) for item in truth.flat]).reshape(truth.shape)
    assert expected.shape == truth.shape
    assert np.all(abs(rational(expected.exact) - truth) <= rational(ulp(nearest, expected.dtype)) / 4)
    assert admits(expected, convert(nearest, expected.dtype))


@pytest.fixture(params=FLOATS)
def draw(request):
    """Gives pairs of a generator and a function that makes hard values of one dtype."""
    random = np.random.default_rng(7)
    return [
        (random, lambda *shape, kind=kind: hard_values(random, kind, shape, request.param)) for kind in FINITE
    ]


def test_sums_means_and_running_sums(draw):
    for _, make in draw:
        x = make(2, 3, 7)
        for axis in (None, 0, -1, (0, 2)):
            total = np.asarray(rational(x).sum(axis))
            assert_exact(values("sum", x, axis=axis), total)
            assert_exact(values("mean", x, axis=axis), np.asarray(total / (x.size // total.size)))
        assert_exact(values("cumsum", x, axis=2), rational(x).cumsum(2))


def test_nan_is_skipped(draw):
    for random, make in draw:
        x = make(4, 9)
        present = random.random(x.shape) < 0.7
        present[:, 0] = True
        total = (rational(x) * present).sum(1)
        x[~present] = np.nan
        assert_exact(values("nansum", x, axis=1), total)
        assert_exact(values("nanmean", x, axis=1), total / present.sum(1).astype(object))


@pytest.mark.parametrize("dtype, large", [("float32", 1e30), ("float64", 1e300), ("bfloat16", 1e30)])
def test_a_small_term_survives_total_cancellation(dtype, large):
    x = array([large, 3, -large], dtype)
    assert values("sum", x).exact == 3
    assert values("mean", x).exact == 1
    assert values("cumsum", x).exact[-1] == 3
    assert values("matmul", x, np.ones_like(x)).exact == 3
    assert values("coalesce", coo([[0, 0, 0]], x, (1,))).exact == [3]


def test_scaled_sum_and_index_add(draw):
    for random, make in draw:
        xs, scales = [make(3, 4) for _ in range(3)], [0.75, -3, 2]
        truth = sum(rational(x) * Fraction(scale) for x, scale in zip(xs, scales, strict=True))
        assert_exact(values("scaled_sum", *xs, scales=scales), truth)

        x, source, index = make(3, 4), make(3, 6), random.integers(0, 4, 6)
        truth = rational(x)
        np.add.at(truth, (slice(None), index), rational(source) * Fraction(3, 2))
        assert_exact(values("index_add", x, index, source, axis=1, alpha=1.5), truth)


def test_sparse_sums(draw):
    for random, make in draw:
        indices, entries = random.integers(0, 3, (2, 14)), make(14, 2)
        truth = np.full((3, 3, 2), Fraction(0))
        np.add.at(truth, tuple(indices), rational(entries))
        x = coo(indices, entries, (3, 3, 2))
        assert_exact(values("to_dense", x), truth)
        distinct = np.array(sorted({tuple(column) for column in indices.T.tolist()})).T
        outputs = ask("coalesce", x).outputs
        assert outputs["indices"].exact.tolist() == distinct.tolist()
        assert_exact(outputs["values"], truth[tuple(distinct)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    "left, right", [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 3)), ((2, 1, 2, 5), (3, 5, 2))]
)
def test_matmul(dtype, left, right):
    random = np.random.default_rng(3)
    for kind in ("normal", "cancelling", "sparse"):
        x, y = hard_values(random, kind, left, dtype), hard_values(random, "normal", right, dtype)
        assert_exact(values("matmul", x, y), np.asarray(rational(x) @ rational(y)))


@pytest.mark.parametrize("dtype", INTS)
def test_integers_wrap_or_saturate_exactly(dtype):
    least, most = RANGES[dtype]
    x = np.random.default_rng(1).integers(least, most, (6, 5), dtype, endpoint=True)
    whole = x.astype(object)
    for op, inputs, args, truth in [
        ("sum", [x], {"axis": 1, "dtype": dtype}, whole.sum(1)),
        ("cumsum", [x], {"axis": 0, "dtype": dtype}, whole.cumsum(0)),
        ("matmul", [x, x.T], {}, whole @ whole.T),
    ]:
        wrapped = (truth - least) % (most - least + 1) + least
        assert values(op, *inputs, **args).low.tolist() == wrapped.tolist()
        saturated = values(op, *inputs, **args, dialect={"int_overflow": "saturate"})
        assert saturated.high.tolist() == truth.clip(least, most).tolist()


@pytest.mark.parametrize("dtype", INTS)
def test_an_integer_scaled_sum_rounds_and_saturates_once(dtype):
    xs = np.random.default_rng(2).integers(0, 127, (2, 200)).astype("int8")
    truth = [round(Fraction(5 * a, 2) - Fraction(3 * b, 4)) for a, b in xs.T.tolist()]
    expected = values("scaled_sum", *xs, scales=[2.5, -0.75], out=Destination(dtype))
    least, most = RANGES[dtype]
    assert expected.low.tolist() == expected.high.tolist() == [min(max(n, least), most) for n in truth]


def test_the_largest_integers_saturate():
    for dtype in ("int64", "uint64"):
        most = RANGES[dtype][1]
        assert values("scaled_sum", array([most], dtype), scales=[2]).low.tolist() == [most]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "int8", "uint64"])
def test_order_statistics(dtype):
    x = np.random.default_rng(5).integers(0, 9, (8, 6)).astype(array(0, dtype).dtype)
    rows = x.astype(int).tolist()
    for op, truth in {
        "amax": max,
        "amin": min,
        "argmax": lambda row: row.index(max(row)),
        "argmin": lambda row: row.index(min(row)),
        "median": statistics.median_low,
        "cummax": lambda row: [max(row[: i + 1]) for i in range(6)],
        "cummin": lambda row: [min(row[: i + 1]) for i in range(6)],
        "any": any,
        "all": all,
        "count_nonzero": lambda row: 6 - row.count(0),
    }.items():
        expected = values(op, x, axis=1)
        assert expected.low.tolist() == expected.high.tolist() == [truth(row) for row in rows], op
    averaged = values("median", x, axis=1, dialect={"even_median": "mean"})
    assert averaged.low.tolist() == averaged.high.tolist() == [statistics.median(row) for row in rows]


@pytest.mark.parametrize("dtype", [*FLOATS, "int64"])
def test_quantum_is_the_largest_power_of_two_that_divides(dtype):
    random = np.random.default_rng(4)
    if dtype in FLOATS:
        x = np.concatenate([hard_values(random, kind, (40,), dtype) for kind in ("whole", "tiny", "huge")])
    else:
        x = random.integers(-(2**40), 2**40, 40) << random.integers(0, 20, 40)
    x = x[(x != 0) & np.isfinite(x)]
    assert all(ratio % 2 == 1 for ratio in rational(x) / rational(quantum(x)))
    assert (quantum(array([0, -0.0, np.inf, np.nan])) == np.inf).all()
