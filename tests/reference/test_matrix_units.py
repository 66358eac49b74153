"""Sums of products admit each card's matrix unit, and the pages on attention and windows are true."""

import numpy as np
import pytest
from reference_calls import admits, array, ask, hard_values, tensor, values

from opconform.reference import Call, expect
from opconform.reference.model.dtypes import FORMATS

ONE = array([[1]])
# The products of a block, and the bits kept below its largest exponent.
UNITS = {
    "V100": ("float16", 4, 23),
    "A100": ("bfloat16", 8, 24),
    "H100": ("float16", 16, 25),
    "Hopper in float8": ("float8_e4m3fn", 32, 13),
}


def on_a_unit(x, y, block, fraction):
    """One sum for each row of x. A subnormal factor aligns as the smallest normal number would."""
    normal, total = FORMATS[x.dtype.name].smallest_normal, np.zeros((len(x), 1))
    x, y = x.astype(np.float64), y.astype(np.float64).T

    def cut(terms, exponents, bits):
        return np.trunc(terms / 2.0 ** (exponents - bits)) * 2.0 ** (exponents - bits)

    def exponent(terms, least):
        return np.where(terms == 0, -300, np.floor(np.log2(np.maximum(np.abs(terms), least))))

    for start in range(0, x.shape[1], block):
        left, right = x[:, start : start + block], y[:, start : start + block]
        top = np.hstack([exponent(left, normal) + exponent(right, normal), exponent(total, 1e-90)])
        total = cut(np.hstack([left * right, total]), top.max(1, keepdims=True), fraction).sum(
            1, keepdims=True
        )
        total = cut(total, exponent(total, 1e-90), min(fraction, 23))
    return total


def interval(x, y):
    if x.itemsize == 1:
        return values("scaled_matmul", x, y, ONE, ONE)
    return expect(Call("matmul", {"x": tensor(x), "y": tensor(y)}, {}), returns="float32").outputs["values"]


@pytest.mark.parametrize("card", UNITS)
@pytest.mark.parametrize("kind", ["normal", "positive", "cancelling", "tiny"])
def test_each_unit_lands_inside(card, kind):
    (dtype, *unit), random = UNITS[card], np.random.default_rng(0)
    x, y = hard_values(random, kind, (200, 70), dtype), hard_values(random, "positive", (70, 1), dtype)
    x = np.where(np.isfinite(x), x, x.dtype.type(0))
    assert admits(interval(x, y), on_a_unit(x, y, *unit))


def test_a_sum_that_float32_holds_may_lose_a_bit_on_a_unit():
    x, y = array([[4096, -1]], "float16"), array([[4096], [1]], "float16")
    assert on_a_unit(x, y, *UNITS["V100"][1:]) == 2**24
    assert admits(interval(x, y), [[2**24]])
    assert not admits(values("matmul", x.astype(np.float32), y.astype(np.float32)), [[2**24]])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_one_lost_term_of_a_thousand_signs_shows(dtype):
    x = array(np.random.default_rng(0).choice([-1, 1], (1, 1000)), dtype)
    expected = interval(x, array(np.ones((1000, 1)), dtype))
    assert admits(expected, expected.exact) and not admits(expected, expected.exact + 1)


def test_the_examples_of_attention():
    q, k, v = (array(one, "bfloat16")[None, None] for one in ([[1, 1]], [[256, 1], [256, 0]], [[1], [0]]))
    rounded, wide = (
        values("attention", q, k, v, scale=1, dialect={"half_scores": one})
        for one in ("rounded", "accumulator")
    )
    assert admits(rounded, [[[[0.5]]]]) and not admits(wide, [[[[0.5]]]]) and admits(wide, [[[[0.731]]]])
    k, v = np.zeros((2, 1, 1, 4096, 1), q.dtype)
    v[0, 0, -1] = 16
    marked, dense = (values("attention", q[..., :1], k, one) for one in (v, v * 0 + 1))
    assert admits(marked, [[[[2**-8]]]]) and not admits(marked, [[[[0]]]])
    assert admits(dense, [[[[4095 / 4096]]]])


def test_the_examples_of_the_windows():
    ones = array(np.ones((1, 300, 1)), "bfloat16")
    assert (found := values("conv", ones, ones)).low == found.high == 300
    x, weight = array([[[1e8, 1, 1]]]), array([[[0, 1]]])
    assert not admits(values("conv", x, weight), [[[0, 0]]])
    assert admits(values("conv", x, weight, dialect={"convolution_method": "transformed"}), [[[0, 0]]])
    tied = ask("max_pool", array([[[5, 5]]]), kernel=2, upstream=[[[1]]]).outputs["grad.x"]
    assert [admits(tied, [[one]]) for one in ([1, 0], [0, 1], [0.5, 0.5], [1, 1])] == [True] * 3 + [False]
