"""The exact results and gradients of the nonlinear ops, against their definitions in mpmath."""

import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from mpmath import exp, fprod, fsum, log, mpf, sqrt
from nonlinear_trials import cast, expectation, wrong


def variance(x, correction):
    mean = fsum(x) / len(x)
    return fsum((one - mean) ** 2 for one in x) / (len(x) - correction)


def norm(x, ord):
    sizes = [abs(one) for one in x]
    if math.isinf(ord):
        return max(sizes) if ord > 0 else min(sizes)
    return fsum(size**ord for size in sizes) ** (1 / mpf(ord))


def logsumexp(x):
    return log(fsum(map(exp, x)))


def each_prefix(function, x):
    return [function(x[: end + 1]) for end in range(len(x))]


def rms_norm(x, weight, bias, eps):
    root = sqrt(fsum(one * one for one in x) / len(x) + eps)
    return [one / root * scale + shift for one, scale, shift in zip(x, weight, bias, strict=True)]


DEFINITIONS = {
    "prod": lambda x: [fprod(x)],
    "cumprod": lambda x: each_prefix(fprod, x),
    "var": lambda x, correction: [variance(x, correction)],
    "std": lambda x, correction: [sqrt(variance(x, correction))],
    "vector_norm": lambda x, ord: [norm(x, ord)],
    "logsumexp": lambda x: [logsumexp(x)],
    "logcumsumexp": lambda x: each_prefix(logsumexp, x),
    "softmax": lambda x: [exp(one - logsumexp(x)) for one in x],
    "log_softmax": lambda x: [one - logsumexp(x) for one in x],
    "layer_norm": lambda x, **rest: rms_norm([one - fsum(x) / len(x) for one in x], **rest),
    "rms_norm": rms_norm,
}
ARGS = {
    "var": [{"correction": 0}, {"correction": 1.5}],
    "std": [{"correction": 1}],
    "vector_norm": [{"ord": order} for order in (2, 1, 3, 0.5, -2, math.inf, -math.inf)],
    "layer_norm": [{"eps": 1e-5}, {"eps": 0.5}],
    "rms_norm": [{"eps": 1e-5}, {"eps": 0.5}],
}
CALLS = [(op, args) for op in DEFINITIONS for args in ARGS.get(op, [{}])]


def precise(values):
    ratios = [one.as_integer_ratio() for one in np.ravel(values).astype(np.longdouble)]
    return [mpf(numerator) / denominator for numerator, denominator in ratios]


def assert_agrees(expected, truth):
    """The truth is acceptable, and the reference's own error is a small part of the interval."""
    assert wrong(expected, np.array([float(one) for one in truth])) is None
    spacing = np.abs(np.spacing(expected.nearest))
    widths = precise(np.maximum(expected.high - expected.low, spacing))
    for exact, true, width in zip(precise(expected.exact), truth, widths, strict=True):
        assert abs(exact - true) <= width / 100


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("op", "args"), CALLS, ids=str)
def test_results_and_gradients_match_the_definition(op, args, dtype):
    random = np.random.default_rng(1)
    for scale, offset in [(1, 0), (1e-3, 0), (8, 0), (1, 300)]:
        inputs = {"x": cast(random.standard_normal(6) * scale + offset, dtype)}
        if "eps" in args:
            inputs |= {name: cast(random.standard_normal(6), dtype) for name in ("weight", "bias")}
        with mpmath.workdps(150):
            point = {name: precise(values) for name, values in inputs.items()}
            truth = DEFINITIONS[op](**point, **args)
            upstream = cast(random.standard_normal(6 if len(truth) > 1 else ()), dtype)
            outputs = expectation(op, upstream=upstream, **inputs, **args).outputs
            assert_agrees(outputs["values"], truth)
            for name in inputs:
                assert_agrees(outputs[f"grad.{name}"], differences(op, point, name, precise(upstream), args))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp", "logcumsumexp"])
@pytest.mark.parametrize(
    ("x", "upstream"),
    [
        ([0, -40, -40], [1, 0, 0]),
        ([0, -60, -45], [1, -1, 0]),
        ([-50, 0, -70], [0, 1, 1]),
        ([1e-30, -80, -25], [0.5, 2, -2.5]),
        ([100, 50, 100], [1, 2, 4]),
        ([1e18, 1e18, 1e18], [1, 2, 4]),
    ],
)
def test_exponentials_keep_their_digits_near_zero(op, dtype, x, upstream):
    x, upstream = cast(x, dtype), cast(1 if op == "logsumexp" else upstream, dtype)
    outputs = expectation(op, x, upstream).outputs
    with mpmath.workdps(150):
        point = {"x": precise(x)}
        truths = {"values": DEFINITIONS[op](**point)}
        truths["grad.x"] = differences(op, point, "x", precise(upstream), {})
        for name, truth in truths.items():
            for exact, true in zip(precise(outputs[name].exact), truth, strict=True):
                assert abs(exact - true) <= abs(true) * 1e-12 + 1e-70, name


def differences(op, point, name, upstream, args):
    step = mpf(10) ** -40

    def loss(index, by):
        moved = [one + by * (place == index) for place, one in enumerate(point[name])]
        return mpmath.fdot(DEFINITIONS[op](**point | {name: moved}, **args), upstream)

    return [(loss(index, step) - loss(index, -step)) / (2 * step) for index in range(len(point[name]))]


@pytest.mark.parametrize("op", ["prod", "cumprod"])
def test_gradients_of_products_at_every_pattern_of_zeros(op):
    for mask in itertools.product([0, 1], repeat=4):
        x = np.array([1.5, -2, 3, 0.25]) * mask
        upstream = np.array([2.0, -1, 0.5, 4] if op == "cumprod" else 2.0)
        with mpmath.workdps(150):
            truth = differences(op, {"x": precise(x)}, "x", precise(upstream), {})
        assert expectation(op, x, upstream).outputs["grad.x"].exact.tolist() == [float(one) for one in truth]


def test_a_product_is_right_when_its_prefixes_leave_the_range_of_the_reference():
    x = np.array([3e38] * 200 + [3e-38] * 200, np.float32).reshape(2, 200)
    x[1] /= 9
    truth = math.prod(Fraction(float(one)) for one in x.ravel())
    assert expectation("prod", x.ravel()).outputs["values"].exact == pytest.approx(float(truth), rel=1e-12)


def test_integer_products_wrap_or_saturate():
    x = np.array([3**20, -(7**11), 11, 0], np.int64)
    products = list(itertools.accumulate(x.tolist(), lambda one, other: one * other))
    wrapped = [(one + 2**63) % 2**64 - 2**63 for one in products]
    assert expectation("cumprod", x).outputs["values"].exact.tolist() == wrapped
    saturated = expectation("cumprod", x, dialect={"int_overflow": "saturate"}).outputs["values"].exact
    assert saturated.tolist() == [max(one, -(2**63)) for one in products]


@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
def test_a_tensor_of_several_blocks_agrees_with_its_rows(op):
    random = np.random.default_rng(2)
    x, upstream = cast(random.standard_normal((2, 3, 50, 700)), "float32")
    weight = x[0, 0]
    whole = expectation(op, x, upstream, weight=weight).outputs
    slices = [expectation(op, *pair, weight=weight).outputs for pair in zip(x, upstream, strict=True)]
    for name in ("values", "grad.x"):
        assert np.array_equal(whole[name].high, [one[name].high for one in slices])
    assert np.allclose(whole["grad.weight"].exact, sum(one["grad.weight"].exact for one in slices))
