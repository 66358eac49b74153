"""A backward pass may round its steps to a half dtype, but not the statistics that it reads."""

import numpy as np
import pytest
from nonlinear_trials import cast, expectation, wrong

from opconform.reference import expect
from opconform.reference.model.dtypes import HALVES


def mean(values):
    return values.mean(-1, keepdims=True)


def layer_norm(x, g, save):
    scale = save(1 / np.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5)))
    z = (x - save(mean(x))) * scale
    return scale * (g - mean(g) - z * mean(g * z))


def var(x, g, save):
    return 2 * g[:, None] * (x - save(mean(x))) / x.shape[1]


def std(x, g, save):
    return var(x, g, save) / (2 * save(x.std(-1, keepdims=True)))


def shares(x, save):
    peak = x.max(-1, keepdims=True)
    return np.exp(x - save(peak + np.log(np.exp(x - peak).sum(-1, keepdims=True))))


def softmax(x, g, save):
    y = shares(x, save)
    return y * (g - (g * y).sum(-1, keepdims=True))


def log_softmax(x, g, save):
    return g - shares(x, save) * g.sum(-1, keepdims=True)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("backward", [layer_norm, var, std, softmax, log_softmax])
def test_a_statistic_saved_in_half_is_lost_precision(backward, dtype):
    random = np.random.default_rng(0)
    x = cast(100 + random.standard_normal((8, 64)), dtype)
    upstream = cast(random.standard_normal(8 if backward in (var, std) else x.shape), dtype)
    found = expectation(backward.__name__, x, upstream)
    narrow = expect(found.call, narrow=True)
    wide = [values.astype(np.float32) for values in (x, upstream)]
    in_half = backward(*wide, lambda statistic: cast(statistic, dtype).astype(np.float32))
    assert wrong(found.outputs["grad.x"], backward(*wide, np.asarray)) is None
    assert wrong(found.outputs["grad.x"], in_half) is not None
    assert wrong(narrow.outputs["grad.x"], in_half) is None


def test_the_gradient_of_the_weight_needs_the_whole_mean():
    x, ones = cast([[2048, 2050]], "float16"), cast([1, 1], "float16")
    expected = expectation("layer_norm", x, ones[None], weight=ones).outputs["grad.weight"]
    assert wrong(expected, [-1, 1]) is None
    assert wrong(expected, [0, 2]) is not None


@pytest.mark.parametrize("backward", [softmax, log_softmax])
@pytest.mark.parametrize("offset", [0, 300, 1e5, 1e15])
def test_a_logarithm_saved_in_float32_is_sound_at_any_offset(backward, offset):
    x, upstream = np.random.default_rng(0).standard_normal((2, 8, 16)).astype(np.float32)
    x += np.float32(offset)
    expected = expectation(backward.__name__, x, upstream).outputs["grad.x"]
    assert wrong(expected, backward(x, upstream, np.asarray)) is None
