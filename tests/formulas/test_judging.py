"""Kernels of each kind against their formulas, from a test."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import opconform
from opconform.adapters.user.implements import DECLARED
from opconform.adapters.user.kernels import UserKernels
from opconform.case import Case, TensorSpec
from opconform.generation.inputs import case_of
from opconform.running.inline import InlineBackend
from opconform.running.runner import BatchOptions

QUICK = {"depth": "quick", "edges": False}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def faults(kernel, formula, *example, **options):
    """What fails on the example alone, in this process, which is quick."""
    opconform.implements(formula, example=example, **options)(kernel)
    declared = DECLARED.pop()
    backend = InlineBackend(UserKernels("cpu", [declared], "tests"))
    [result] = backend.judge([case_of(declared.binding.example, "example")], BatchOptions(diagnosis=False))
    assert result.failure or (result.verdict, result.weak) == ("pass", False), result
    return result.failure and result.failure.output


def swiglu(a, b):
    return F.silu(a) * b


def test_a_failure_says_what_is_wrong_on_a_small_call_and_what_to_do():
    opconform.assert_matches(
        lambda a, b: a * b * a.sigmoid(), swiglu, randn(4, 64), randn(4, 64), grad=True, **QUICK
    )

    def short(a, b):
        return swiglu(a, b) * (torch.arange(a.shape[1]) < 100)

    with pytest.raises(AssertionError) as failed:
        opconform.assert_matches(short, swiglu, randn(4, 64), randn(4, 64), **QUICK)
    text = str(failed.value)
    assert re.match(r"short does not match swiglu on \d+ of \d+ calls, though not the example", text)
    assert "swiglu(float32[1, 101], float32[1, 101])" in text and "next     Mend" in text
    assert "inputs={'a': 'a_0 a_1', 'b': 'a_0 a_1'}" in text


def test_the_example_is_judged_with_its_own_values_strides_and_keywords():
    example = randn(5, 3).T
    example[1, 2] = 12.625

    def kernel(x, *, scale):
        return x * scale * (1 + ((x == 12.625) & (x.stride() == (1, 3)) & (scale == 3)))

    opconform.implements(lambda x, scale: x * scale, example={"x": example, "scale": 3}, edges=False)(kernel)
    assert [one.case for one in opconform.check(kernel, depth="quick").failures] == ["kernel/example"]


def test_an_example_that_was_not_judged_is_no_success():
    with pytest.raises(AssertionError, match=r"The example, .* was not judged"):
        opconform.assert_matches(
            torch.neg, torch.neg, randn(5), supports=lambda c: c.sizes["x_0"] != 5, **QUICK
        )
    with pytest.raises(AssertionError, match="proves too little"):
        opconform.assert_matches(lambda x: x, lambda x: x + 4096 - 4096, randn(9).half(), **QUICK)
    with pytest.raises(AssertionError, match=r"Too little was judged of .* in bfloat16"):
        opconform.assert_matches(
            lambda x: x, lambda x: x + 256 - 256, inputs=["9"], dtypes="bf16", edges=False
        )


def test_an_example_that_happens_to_cancel_gets_a_warning():
    def formula(a, b):
        return a * b - 1

    with pytest.warns(UserWarning, match="proves too little"):
        example = torch.full([9], 3.0).bfloat16(), torch.full([9], 1 / 3).bfloat16()
        opconform.assert_matches(formula, formula, *example, **QUICK)


def test_a_required_keyword_is_no_option_and_a_gradient_that_is_left_out_is_named():
    weight = randn(3, requires_grad=True)

    def formula(x, edges):
        return x[edges] * weight

    with pytest.warns(UserWarning, match="No gradient was judged for 1 tensor"):
        options = {"depth": "quick", "grad": True, "layouts": ["contiguous"], "sizes": {"x_0": 5}}
        opconform.assert_matches(formula, formula, randn(5), edges=torch.tensor([4, 0, 2]), **options)


def add_and_norm(x, residual):
    total = x + residual
    return F.rms_norm(total, total.shape[-1:], eps=1e-6), total.argmax(-1), total


def in_place(x, residual, scale=1):
    residual += scale * x
    x.copy_(F.rms_norm(residual, x.shape[-1:], eps=1e-6))


def test_each_output_is_judged_and_each_float_one_gets_an_upstream():
    def changed(change):
        kernel = lambda x, residual: change(*add_and_norm(x, residual))  # noqa: E731
        return faults(kernel, add_and_norm, randn(3, 8), randn(3, 8), grad=True)

    assert not changed(lambda y, best, total: [y, None, best, total, total.square()])
    assert changed(lambda y, best, total: (y, best * 0, total)) == "values_2"
    assert changed(lambda y, best, total: (y, best)) == "values_3"
    assert changed(lambda y, best, total: (y, best, total.detach())).startswith("grad.")


def test_a_float32_operand_in_a_half_call_may_be_rounded_to_tf32_and_to_the_half():
    def formula(x, weight):
        return (x.float().exp() @ weight.float()).half()

    dialect = {"float32_matmul": "tf32"}
    assert not faults(formula, formula, randn(3, 8).half(), randn(8, 4).half(), grad=True, dialect=dialect)


def test_a_formula_may_name_the_gpu():
    assert not faults(
        lambda x: x + torch.arange(len(x)), lambda x: x + torch.arange(len(x), device="cuda"), randn(4)
    )


def test_either_of_two_tied_indices_is_right():
    x = torch.tensor([[0.5, 3, 3, 2]])
    assert not faults(lambda x: 3 - x.flip(-1).argmax(-1), lambda x: x.exp().argmax(-1), x)


def test_indices_may_tie_where_weights_underflow_or_scores_overflow():
    def router(x, w):
        return (x @ w).float().softmax(-1).topk(2).indices

    def best(x, y):
        return (x + y).argmax(-1)

    assert not faults(router, router, randn(64, 2) * 300, randn(2, 5))
    large = (torch.rand(2, 17, 129) * 60000).half()
    for formula, example in [(router, (randn(64, 2).half() * 99, large[0, :2, :5])), (best, tuple(large))]:
        opconform.implements(formula, example=example)(formula)
        declared = DECLARED.pop()
        backend = InlineBackend(UserKernels("cpu", [declared], "tests"))
        [result] = backend.judge([case_of(declared.binding.example, "example")])
        assert (result.verdict, result.weak) == ("pass", True)


def test_linear_attention_may_round_its_state():
    def attention(q, k, v):
        return (q.float() @ k.float().mT @ v.float()).to(q.dtype)

    def by_state(q, k, v):
        return (q.float() @ (k.mT @ v).float()).to(q.dtype)

    k = randn(40, 1) + randn(40, 2) / 50  # so that each score nearly cancels
    q, k, v = (one.bfloat16() for one in (torch.tensor([[1.0, -1.0]] * 8), k, randn(40, 16)))
    assert not faults(by_state, attention, q * randn(8, 1).bfloat16(), k, v)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, w, t: x * w / w.abs().amax() * t,
        lambda x, w, t: (x * w / w.abs().amax().clamp(min=1e-6)) * t.log().exp().where(t > 0, torch.nan),
    ],
    ids=["zero-weights", "exact-end"],
)
def test_each_input_is_taken_into_its_corners(kernel):
    def formula(x, w, t):
        return x * w / w.abs().amax().clamp(min=1e-6) * t

    inputs = {"x": "n d", "w": "d", "t": opconform.Input("n d", values=(0, 1))}
    declared = opconform.implements(formula, inputs=inputs, dtypes=["float32"], edges=False)(kernel)
    failing = {one.case.partition("/")[2][:5] for one in opconform.check(declared).failures}
    assert failing & {"zeros", "both-"}


def test_a_result_is_judged_where_the_kernel_leaves_it():
    def formula(x, residual):
        return add_and_norm(x, residual)[::2]

    example, written = (randn(3, 8), randn(3, 8)), ["x", "residual"]
    assert not faults(in_place, formula, *example, overwrites=written)
    assert faults(lambda x, residual: in_place(x, residual, 2), formula, *example, overwrites=written)
    opconform.assert_matches(lambda out, x: torch.exp(x, out=out), torch.exp, randn(3), **QUICK)


def test_a_formula_may_update_its_input_and_call_another_grad():
    def step(weight, grad, rate):
        weight -= rate * grad

    example = randn(6), randn(6), 0.5
    assert not faults(lambda w, g, rate: w.add_(g, alpha=-rate), step, *example)
    assert faults(lambda w, g, rate: w - rate * g, step, *example) == "new_weight"


def test_a_state_that_both_update_is_judged_beside_the_result():
    def updating(decay):
        def step(state, x):
            result = (state / 2 + x).sum(-1)
            state.copy_(state * decay + x)
            return result

        return step

    def untouched(state, x):
        return updating(0.5)(state.clone(), x)

    example = randn(3, 8), randn(3, 8)
    assert not faults(updating(0.5), updating(0.5), *example, grad=True)
    assert faults(updating(0.4), updating(0.5), *example) == "new_state"
    assert not faults(untouched, updating(0.5), *example, grad=True)
    assert faults(untouched, updating(0.5), *example, overwrites=["state"]) == "new_state"


def test_a_backward_function_takes_the_inputs_in_the_formulas_order():
    example = torch.tensor([2, 0, 2]), randn(3), randn(4)

    def formula(at, scale, table):
        return table[at] * scale

    def backward(upstream, places, factors, rows):
        return None, upstream * rows[places], torch.zeros(4).index_add(0, places, upstream * factors)

    assert not faults(formula, formula, *example, grad=backward)
    assert (
        faults(formula, formula, *example, grad=lambda g, a, b, c: backward(g, a, 2 * b, c)) == "grad.table"
    )


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, unused, scale):
        context.scale = scale
        return x * scale

    @staticmethod
    def backward(context, upstream):
        return upstream * min(context.scale, 2), None, None


def test_each_value_of_an_argument_is_tried_and_an_unused_input_needs_no_gradient():
    declare = opconform.implements(
        lambda x, unused, scale: x * scale,
        inputs=["4", "4"],
        args={"scale": [2, 3]},
        dtypes="float32",
        grad=True,
    )
    failures = opconform.check(declare(Scaled.apply), depth="quick").failures
    assert {(one.failure.output, "scale=3" in one.call) for one in failures} == {("grad.x", True)}


def test_a_custom_op_gets_lists_and_arguments_that_are_objects():
    @torch.library.custom_op("opconform_tests::total", mutates_args=())
    def total(xs: list[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
        return (xs[0] + xs[1]).to(dtype)

    def formula(xs, dtype):
        return torch.stack(xs).sum(0).to(dtype)

    opconform.assert_matches(
        total, formula, [randn(3), randn(3)], dtype=torch.float16, sizes={"xs_0_0": 3}, **QUICK
    )


def test_parameters_reach_the_kernel_however_it_holds_them():
    layer, own, x = nn.Linear(8, 4), nn.Linear(8, 4), randn(3, 8)
    before = own.weight.clone()
    assert not faults(own, layer, x, grad=True) and not faults(lambda x: own(x), layer, x, grad=True)
    assert not faults(lambda x, bias, weight: x @ weight.T + bias, layer, x, grad=True)
    assert not faults(own, lambda x, weight, bias: x @ weight.T + bias, x, randn(4, 8), randn(4), grad=True)
    assert torch.equal(own.weight, before) and own.weight.grad is None


def test_parameters_are_redrawn():
    norm = nn.LayerNorm(8)
    kernel = opconform.implements(norm, example=randn(3, 8), edges=False)(
        lambda x: F.layer_norm(x, [8], norm.weight)
    )
    verdicts = {one.case: one.verdict for one in opconform.check(kernel, depth="quick").results}
    assert verdicts["LayerNorm/example"] == "pass" and "fail" in verdicts.values()


def test_a_module_in_training_must_update_its_statistics():
    norm, x = nn.BatchNorm1d(4), randn(6, 4)
    assert not faults(copy.deepcopy(norm), norm, x, grad=True)
    assert faults(nn.BatchNorm1d(4, momentum=0.2), norm, x).startswith("new_running_")
    assert faults(nn.BatchNorm1d(4).eval(), norm, x) == "values"


def test_the_weight_of_a_named_ops_module_is_probed():
    class Forgetful(nn.RMSNorm):
        def forward(self, x):
            return F.rms_norm(x, self.normalized_shape, None, self.eps)

    declare = opconform.implements(
        "rms_norm", arrays="torch", dtypes="float32", ndim=2, fixed={"eps": 1e-6}, edges=False
    )
    report = opconform.check(declare(nn.RMSNorm(24, 1e-6)), depth="quick")
    assert report.ok and opconform.check(declare(Forgetful(24, 1e-6)), depth="quick").failures


def limited(a, b):
    if a.shape[1] > 16384:
        raise RuntimeError("a row must fit one block")
    return swiglu(a, b)


@pytest.mark.parametrize(
    ("kernel", "sizes", "verdict"),
    [
        (limited, {}, "unsupported"),
        (limited, {"cols": range(1, 20001)}, "fail"),
        (lambda a, b: swiglu(a[:, :16384], b), {}, "fail"),
    ],
    ids=["its own limit", "a declared size", "a mistake"],
)
def test_a_kernel_may_refuse_a_huge_size_that_nobody_asked_for(kernel, sizes, verdict):
    opconform.implements(swiglu, inputs={"a": "rows cols", "b": "rows cols"}, sizes=sizes)(kernel)
    declared = DECLARED.pop()
    row = TensorSpec("float32", (1, 20000), fill="normal")
    case = Case("long", "swiglu", {"a": row, "b": row}, {}, declaration=declared.scope.declaration)
    [result] = InlineBackend(UserKernels("cpu", [declared], "tests")).judge([case], BatchOptions())
    assert (result.verdict, result.not_run) == (verdict, verdict == "unsupported")
