"""Frozen and optional inputs, float8, complex numbers, and a dtype for each output."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import opconform
from opconform import Input

FP8 = torch.float8_e4m3fn
SMALL = {"depth": "quick", "edges": False, "isolate": False, "layouts": ["contiguous"]}
LINEAR = {"x": "rows inner", "weight": "cols inner", "bias": Input("cols", optional=True)}


def failures(kernel, formula, depth="quick", **options):
    kernel = opconform.implements(formula, edges=False, layouts=["contiguous"], **options)(kernel)
    report = opconform.check(kernel, isolate=False, depth=depth)
    assert report.failures or report.ok, report
    return report.failures


def linear(x, weight, bias):
    return F.linear(x, weight, bias)


def test_a_weight_gets_its_gradient_where_the_input_needs_none():
    def lazy(x, weight, bias):
        return linear(x, weight if x.requires_grad else weight.detach(), bias)

    options = {"inputs": LINEAR, "dtypes": "fp32", "grad": True, "sizes": {"rows": 3, "inner": 8, "cols": 4}}
    found = failures(lazy, linear, "standard", **options)
    assert found and all(one.failure.output == "grad.weight" and "frozen=['x'" in one.call for one in found)


def test_an_optional_input_is_none_in_some_calls():
    def assuming(x, weight, bias):
        return x @ weight.T + (1 if bias is None else bias)

    assert failures(assuming, linear, inputs=LINEAR, dtypes="fp32", sizes={"inner": 8, "cols": 4})
    with pytest.raises(opconform.UsageError, match="bias is optional, but with bias=None"):
        opconform.assert_matches(assuming, lambda x, weight, bias: x @ weight.T + bias, inputs=LINEAR)


def quantised(x):
    scale = x.float().abs().amax(-1, True).clamp(min=1e-6) / 448
    return (x.float() / scale).to(FP8), scale


def test_a_float8_output_may_round_either_way_at_a_tie_but_not_twice():
    def by_reciprocal(x, through=torch.float32):
        scale = quantised(x)[1]
        return (x.float() * (1 / scale)).to(through).to(FP8), scale

    options = {"inputs": {"x": "16 64"}, "dtypes": "bf16"}
    assert not failures(by_reciprocal, quantised, **options)
    assert failures(lambda x: by_reciprocal(x, torch.bfloat16), quantised, **options)


def test_a_cast_to_float8_saturates_where_the_formula_does():
    def overflowing(x):
        return (x.float() * 256).masked_fill(x.abs() > 2, torch.nan).to(FP8)

    def clamped(x):
        return (x.float() * 256).clamp(-448, 448).to(FP8)

    options = {"inputs": {"x": "4 16"}, "dtypes": "fp16"}
    assert failures(overflowing, clamped, **options)
    assert not failures(lambda x: clamped(x), lambda x: (x.float() * 256).to(FP8), **options)


def test_a_float8_input_is_read_as_it_is():
    def dequantised(x, weight):
        return x @ weight.to(x.dtype).T

    example = randn(4, 16).half(), randn(8, 16).to(FP8)
    options = {"sizes": {"x_0": 4, "x_1": 16, "weight_0": 8}, "grad": True, **SMALL}
    opconform.assert_matches(lambda x, w: (x.float() @ w.float().T).half(), dequantised, *example, **options)
    with pytest.raises(AssertionError, match="does not match"):
        coarse = lambda x, w: dequantised(x, w.to(torch.float8_e5m2))  # noqa: E731
        opconform.assert_matches(coarse, dequantised, *example, **options)


def test_rope_may_be_written_with_complex_numbers():
    def rope(x, turns):
        pairs = torch.view_as_complex(x.float().reshape(len(x), -1, 2))
        return torch.view_as_real(pairs * turns).flatten(1).to(x.dtype)

    def real(x, turns, sign=1):
        a, b, cos, sin = x[:, ::2].float(), x[:, 1::2].float(), turns.real, turns.imag * sign
        return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(1).to(x.dtype)

    example = randn(5, 8).bfloat16(), torch.polar(torch.ones(5, 4), randn(5, 4))
    opconform.assert_matches(real, rope, *example, grad=True, **SMALL)
    assert failures(lambda x, turns: real(x, turns, -1), rope, example=example)


def test_returns_names_a_dtype_for_each_output():
    def both(x):
        return x * 3, x.sum(-1)

    def wide(x):
        return x * 3, x.float().sum(-1)

    options = {"inputs": {"x": "4 16"}, "dtypes": "bf16", "grad": True}
    assert {one.failure.kind for one in failures(lambda x: wide(x), both, **options)} == {"dtype"}
    assert not failures(wide, both, returns=[None, "fp32"], **options)
    with pytest.raises(opconform.UsageError, match="returns has 3 dtypes"):
        opconform.assert_matches(wide, both, returns=[None, None, "fp32"], **options)


def test_a_few_probes_are_no_success():
    def fractions(call):
        return call.x.size < 9 and 0 < call.x.values.min(initial=1) < call.x.values.max(initial=0) < 1

    with pytest.raises(AssertionError, match=r"Too little was judged of .* only \d call"):
        options = {"inputs": {"x": "rows cols"}, "dtypes": "fp32", "supports": fractions}
        opconform.assert_matches(lambda x: x + x, lambda x: x * 2, **options, **SMALL)
