"""A formula that cannot be judged, and mistakes in a declaration."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import opconform
from opconform import Input

PAIR = {"a": "rows cols", "b": "rows cols"}


def product(a, b, scale=1.0):
    return a * b * scale


def anything(*given, **named):
    raise AssertionError("it must not be called")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs `inputs`"),
        ({"inputs": "rows cols"}, "inputs is a mapping"),
        ({"inputs": {"a": "n", "bb": "n"}}, "did you mean 'b'"),
        ({"inputs": {"a": "n"}}, "the formula needs b"),
        ({"inputs": {"a": "n", "b": "n/2"}}, "the input b: 'n/2' is no dimension"),
        ({"inputs": {"a": "n", "b": 3}}, "its dimensions are text"),
        ({"inputs": {"a": "n", "b": Input(dtype="int32")}}, "needs its dimensions"),
        ({"inputs": {"a": "n", "b": Input("n", values=(2, 1))}}, "values is a range"),
        ({"inputs": {"a": "n", "b": Input("n", values="probability")}}, "did you mean 'probabilities'"),
        ({"inputs": {"a": "n", "b": Input("n", values=(0, 1), below="n")}}, "just one of"),
        ({"inputs": {"a": "n", "b": Input("n", "float32", below="n")}}, "must be an integer"),
        ({"inputs": {"a": "n", "b": Input("n", also=-100)}}, "also adds to"),
        ({"inputs": PAIR, "sizes": {"cols": [1.5]}}, "a whole number, a list or a range"),
        ({"inputs": PAIR, "args": {"scale": []}}, "no value to try"),
        ({"inputs": PAIR, "args": {"scale": [1, 2]}}, "the kernel has no parameter for it"),
        ({"inputs": PAIR, "args": {"scael": [2]}}, "did you mean 'scale'"),
        ({"inputs": PAIR, "args": {"b": [2]}}, "b is an input"),
        ({"inputs": PAIR, "arrays": "numpy"}, "takes torch tensors"),
        ({"inputs": PAIR, "errors": True}, "does not apply"),
        ({"example": (randn(2), randn(2), 1, 2)}, "is given 4 arguments"),
        ({"example": (randn(0), randn(0))}, "holds some values"),
        ({"example": (randn(2), randn(2).to(torch.float8_e4m3fnuz))}, "b is torch.float8_e4m3fnuz"),
    ],
)
def test_a_mistake_that_shows_at_once_is_named_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        opconform.implements(product, **options)(lambda a, b: a)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [(lambda a: a, "no parameter for b"), (lambda a, b, block: a, "nothing can be passed .* block")],
)
def test_a_kernel_must_take_what_the_formula_does(kernel, message):
    with pytest.raises(ValueError, match=message):
        opconform.implements(product, inputs=PAIR)(kernel)


def noisy(a, b):
    return F.dropout(a, 0.1) * b


def locked(a, b, lock=threading.Lock()):  # noqa: B008
    return a


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (noisy, {}, rf"test_mistakes.py:{noisy.__code__.co_firstlineno + 1}: .*random.* as an input"),
        (lambda a, b: a @ b, {}, r"(?s)test_mistakes.py:\d+: .*raises RuntimeError.*float32\[3, 5\]"),
        (lambda a, b: a.sum().item(), {}, "returns no tensor"),
        (lambda a, b: (a, b.sum().item()), {}, "returns a float, which would go unjudged"),
        (lambda a, b: a > b, {"grad": True}, "no gradient"),
        (lambda a, b, last: (a, b)[:last], {"args": {"last": [1, 2]}}, "once for each"),
        (lambda a, b, how: F.l1_loss(a, b, reduction=how), {"args": {"how": ["sum", "meen"]}}, "meen"),
        (lambda a, b: a.float() @ b.T, {"dtypes": ["float32", "float16"]}, r"(?s)raises.*a float16"),
        (locked, {}, "cannot be sent"),
        (product, {"sizes": {"col": [4]}}, "did you mean 'cols'"),
        (product, {"overwrites": ["c"]}, "unknown input to overwrite"),
        (product, {"inputs": {"a": "n", "b": Input("n", below="m")}}, "below has an unknown dimension 'm'"),
        (product, {"inputs": {"a": "n", "b": Input("n", make=lambda n, m: 0)}}, "unknown parameter 'm'"),
        (product, {"inputs": {"a": "n", "b": Input("n", make=lambda: randn(1, 1))}}, r"shape \[1, 1\]"),
        (product, {"inputs": {"a": "n", "b": Input("n", make=lambda a: a.abs())}}, "a got the dict of sizes"),
        (product, {"inputs": {"a": "n", "b": Input("n", make=lambda: 1 / 0)}}, "ZeroDivisionError"),
    ],
)
def test_a_formula_that_cannot_be_judged_is_refused_with_the_reason(formula, options, message):
    with pytest.raises(opconform.UsageError, match=message):
        opconform.assert_matches(anything, formula, **{"inputs": PAIR} | options)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (
            nn.Sequential(nn.Linear(4, 2), nn.PReLU()),
            "kernel lacks weight, bias, and the formula lacks 0.weight",
        ),
        (nn.Linear(4, 2, bias=False), "the kernel lacks bias"),
        (nn.Linear(2, 4), r"weight has the shape \[2, 4\] in the formula's module, but \[4, 2\]"),
        (lambda x: x, r"def kernel\(..., weight, bias\)"),
    ],
)
def test_parameters_that_cannot_reach_the_kernel_are_named(kernel, message):
    with pytest.raises(opconform.UsageError, match=message):
        opconform.assert_matches(kernel, nn.Linear(4, 2), randn(3, 4))


def test_dropout_in_training_is_random_and_a_tolerance_is_not_needed():
    with pytest.raises(opconform.UsageError, match=r"random.*\.eval\(\)"):
        opconform.assert_matches(nn.Identity(), nn.Dropout(), randn(3))
    with pytest.raises(opconform.UsageError, match="leave out atol"):
        opconform.assert_matches(product, product, randn(3), randn(3), atol=1e-3)
    with pytest.raises(opconform.UsageError, match="leave out rtol"):
        opconform.assert_matches(torch.relu, F.relu, randn(3), rtol=1e-3)


def test_declaring_runs_nothing():
    assert opconform.implements(anything, inputs=PAIR)(product) is product
