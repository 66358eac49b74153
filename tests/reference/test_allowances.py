"""A pass that needs an allowance is weak and says which, and a written value leaves none."""

import numpy as np
import pytest
from case_texts import cases_of, one_case
from nonlinear_trials import cast, expectation
from reference_calls import admits, ask

from opconform.adapters.scope import Scope
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.judging.prepared import PreparedCase
from opconform.reference.bounds.allowances import Allowance
from opconform.reference.weakness import needed_allowance, withheld_allowance
from opconform.tolerance import Tolerance
from opconform.workers.wire import Reply

INF, NAN = np.inf, np.nan
FLUSHING = {"flush_subnormals": "all"}
FOLDED = "x: {dtype: f64, values: [5]}, weight: {dtype: f64, values: [1e18]}, bias: {dtype: f64, values: [2]}"
SCALED = "xs: [{values: [0x1p30]}, {values: [9]}, {values: [-0x1p30]}]"


def x(values, dtype="float32"):
    return f"x: {{values: {values}, dtype: {dtype}}}"


def trial_of(folder, op, inputs, rest=""):
    (case,) = cases_of(folder, one_case(f"op: {op}\ninputs: {{{inputs}}}\n{rest}"))
    return PreparedCase(case)


def judgement(trial, name, answer, dialect=None):
    criteria = Criteria(
        Scope(trial.case.op, outputs=(), gradients=()), dialect or {}, trial.case.tolerance or Tolerance()
    )
    expectation = trial.expectation(criteria.dialect)
    expected = expectation.outputs[name]
    got = cast(answer, expected.dtype)
    got = got.reshape(expected.shape) if got.size > 1 else np.full(expected.shape, got.reshape(()))
    return judge(expectation, Reply("answer", "", {name: got}), criteria)


def verdict(trial, name, answer, dialect=None):
    """ "fail", or why the pass is weak, which is nothing for a full one."""
    found = judgement(trial, name, answer, dialect)
    return "fail" if found.failure else found.reason.removeprefix(f"{name} ")


# The call, its exact result, and an answer that only the allowance admits.
VALUES = [
    ("vector_norm", x([3e20, 4e20]), "", 5e20, INF, "OVERFLOW"),
    ("vector_norm", x([3e200, 4e200], "float64"), "", 5e200, INF, "OVERFLOW"),
    ("layer_norm", x([1e30, -1e30]), "", [1, -1], [0, 0], "OVERFLOW"),
    ("rms_norm", x([1e30, -1e30], "bfloat16"), "", [1, -1], [0, 0], "OVERFLOW"),
    ("std", x([1e30, -1e30]), "", 1e30, NAN, "OVERFLOW"),
    ("sum", x([3e38, 3e38, -3e38]), "", 3e38, INF, "OVERFLOW"),
    ("mean", x([3e38, 3e38]), "", 3e38, INF, "OVERFLOW"),
    ("sum", x("[inf, -3e38, -3e38]"), "", INF, NAN, "OVERFLOW"),
    ("prod", x([1e30, 1e30, 0]), "", 0, NAN, "OVERFLOW"),
    ("std", x([1e-30, -1e-30]), "", 1e-30, 0, "UNDERFLOW"),
    ("vector_norm", x([[3e-30, 4e-30], [3, 4]]), "args: {axis: 1}", [5e-30, 5], [0, 5], "UNDERFLOW"),
    ("vector_norm", x([3e-22, 4e-22]), "", 5e-22, 4.99e-22, "UNDERFLOW"),
    ("prod", x([1e-30, 1e-30, 1e30]), "", 1e-30, 0, "UNDERFLOW"),
    ("softmax", x([0, -100]), "", [1, 3.720076e-44], [1, 0], "UNDERFLOW"),
    ("layer_norm", FOLDED, "", [2], [0], "CANCELLATION"),
    ("sum", x([1e30, 3, -1e30]), "", 3, 0, "CANCELLATION"),
    ("sum", x([1e8, 1, -1e8, -1]), "", 0, -1, "CANCELLATION"),
    ("cumsum", x([1e8, 1, -1e8]), "", [1e8, 1e8, 1], [1e8, 1e8, 0], "CANCELLATION"),
    ("matmul", x([1e8, 1, -1e8]) + ", y: {values: [1, 1, 1]}", "", 1, 0, "CANCELLATION"),
    ("var", x([30001, 30002, 30004, 30009]), "", 9.5, 9.6, "CANCELLATION"),
    ("scaled_sum", SCALED, "args: {scales: [1, 1, 1]}\nout: {dtype: int32}", [9], [0], "CANCELLATION"),
]
GRADIENTS = [
    ("vector_norm", x([3e20, 4e20]), "", [0.6, 0.8], [0, 0], "OVERFLOW"),
    ("prod", x([1e30, 1e-30, 1e-30]), "", [0, 1, 1], [0, 0, 0], "UNDERFLOW"),
    ("logsumexp", x([1000, 1000], "bfloat16"), "", [0.5, 0.5], [1, 1], "CANCELLATION"),
    ("std", x([0.1, 0.1, 0.1]), "", [0, 0, 0], [0.3, 0.3, 0.3], "CANCELLATION"),
]
CALLS = [("values", *call) for call in VALUES] + [("grad.x", *call) for call in GRADIENTS]


@pytest.mark.parametrize(("name", "op", "inputs", "rest", "exact", "answer", "allowance"), CALLS)
def test_an_allowance_is_named_or_else_withheld(tmp_path, name, op, inputs, rest, exact, answer, allowance):
    free = trial_of(tmp_path, op, inputs, rest + "\ngrad: true" * (name != "values"))
    assert verdict(free, name, answer) == Allowance[allowance].value
    assert verdict(free, name, exact) == ""
    written = f"values: {exact}" if name == "values" else f"grad: {{x: {exact}}}"
    bound = trial_of(tmp_path, op, inputs, f"{rest}\nexpect: {{{written}}}")
    assert verdict(bound, name, answer) == "fail"
    assert verdict(bound, name, exact) == ""
    got = cast(answer, bound.expectation({}).outputs[name].dtype)
    assert withheld_allowance(bound.call, name, got, {}) is Allowance[allowance]


@pytest.mark.parametrize(
    ("op", "inputs", "written", "answer"),
    [
        ("sum", x([0.1, 0.2, -0.3]), 0, 1.5e-8),
        ("sum", x([10.1, 0.2, -10]), 0.3, 0.3000002),
        ("var", x([1000.1, 1000.2, 1000.3]), 0.00666667, 0.006666667),
        ("var", x([100001, 100002, 100004, 100009], "float64"), 9.5, 9.5 + 1e-11),
        ("layer_norm", x([0.1, 0.1, 0.1]), [0, 0, 0], [2e-6] * 3),
    ],
)
def test_a_written_value_leaves_room_for_rounding(tmp_path, op, inputs, written, answer):
    assert verdict(trial_of(tmp_path, op, inputs, f"expect: {{values: {written}}}"), "values", answer) == ""


def test_a_written_value_binds_only_its_own_output(tmp_path):
    trial = trial_of(tmp_path, "vector_norm", x([3e20, 4e20]), "grad: true\nexpect: {values: 5e20}")
    assert verdict(trial, "values", INF) == "fail"
    assert verdict(trial, "grad.x", [0, 0]) == Allowance.OVERFLOW.value


def test_a_written_value_binds_each_dialect_in_which_it_is_the_result(tmp_path):
    norm = trial_of(tmp_path, "vector_norm", x([3e20, 4e20]), "expect: {values: 5e20}")
    assert verdict(norm, "values", INF, FLUSHING) == "fail"
    tiny = trial_of(tmp_path, "prod", x([1e-40, 1e10]), "expect: {values: 1e-30}")
    assert (verdict(tiny, "values", 0), verdict(tiny, "values", 0, FLUSHING)) == (
        "fail",
        Allowance.CONVENTION.value,
    )
    median = trial_of(tmp_path, "median", x([2e38, 3e38]), "expect: {values: 2e38}")
    assert verdict(median, "values", 2.5e38, {"even_median": "mean"}) == ""
    assert verdict(median, "values", INF, {"even_median": "mean"}) == Allowance.OVERFLOW.value


def test_stacking_changes_no_verdict(tmp_path):
    rests = ["expect: {values: 5e20}", "", ""]
    trials = [
        trial_of(tmp_path, "vector_norm", x(values), rest)
        for values, rest in zip([[3e20, 4e20], [3e20, 4e20], [3, 4]], rests, strict=True)
    ]
    PreparedCase.expect_together(trials, {})
    assert all(trial.expectation({}).provisional for trial in trials)
    found = [verdict(trial, "values", answer) for trial, answer in zip(trials, [INF, INF, 5], strict=True)]
    assert found == ["fail", Allowance.OVERFLOW.value, ""]


def test_a_narrow_accumulator_explains_only_what_a_wide_one_does_not(tmp_path):
    half = trial_of(tmp_path, "vector_norm", x([300, 400], "float16"), "expect: {values: 500}")
    assert judgement(half, "values", INF).failure.kind == "precision"
    wide = trial_of(tmp_path, "vector_norm", x([3e20, 4e20], "bfloat16"), "expect: {values: 5e20}")
    assert judgement(wide, "values", INF).failure.kind == "nonfinite"


@pytest.mark.parametrize(
    ("op", "inputs", "name", "written", "answer"),
    [
        ("softmax", x("[1, inf]"), "values", "values: [nan, nan]", [0, NAN]),
        ("log_softmax", x([0, -40, -40]), "values", "values: [-8.496709e-18, -40, -40]", [0, -40, -40]),
        ("vector_norm", x([0, 0]), "grad.x", "grad: {x: [0, 0]}", [0.5, 0.5]),
        ("median", x([2, 2, 2, 2]), "grad.x", "grad: {x: [0.25, 0.25, 0.25, 0.25]}", [0, 1, 0, 0]),
    ],
)
def test_another_valid_answer_than_the_written_one_is_weak(tmp_path, op, inputs, name, written, answer):
    assert verdict(trial_of(tmp_path, op, inputs, "grad: true"), name, answer) == ""
    bound = trial_of(tmp_path, op, inputs, f"expect: {{{written}}}")
    assert verdict(bound, name, answer) == Allowance.CONVENTION.value


@pytest.mark.parametrize("tolerance", ["derived", "torch"])
def test_a_row_that_is_not_judged_makes_the_pass_weak(tmp_path, tolerance):
    rest = f"args: {{axis: 1}}\ngrad: true\ntolerance: {tolerance}"
    trial = trial_of(tmp_path, "amax", x("[[1, nan], [1, 2]]"), rest)
    assert verdict(trial, "grad.x", [[42, 42], [0, 1]]) == Allowance.NO_VALUE.value


def test_a_tolerance_that_admits_zeros_makes_the_pass_weak(tmp_path):
    trial = trial_of(tmp_path, "sum", x([1e-7, 1e-7]), "tolerance: torch")
    assert "zeros" in verdict(trial, "values", 2e-7)


def test_a_chain_over_a_very_long_row_is_weak():
    row = np.full(3_000_000, 0.1, np.float32)
    row[::2] = 0.13
    found = ask("sum", row)
    drifted = cast(row.sum() * 1.1, "float32")
    assert admits(found.outputs["values"], drifted)
    assert needed_allowance(found, "values", drifted, {}) is Allowance.LONG_ROW
    assert needed_allowance(found, "values", np.asarray(row.sum()), {}) is None


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_results_that_lie_near_zero_by_chance_need_no_allowance(dtype):
    rows = cast(np.random.default_rng(0).standard_normal((300, 400)), dtype)
    wide = rows.astype(np.promote_types(rows.dtype, np.float32))
    centred = wide - wide.mean(-1, keepdims=True)
    answers = {"cumsum": wide.cumsum(-1), "layer_norm": centred / np.sqrt(wide.var(-1)[:, None] + 1e-5)}
    for op, answer in answers.items():
        assert needed_allowance(expectation(op, rows), "values", cast(answer, dtype), {}) is None


@pytest.mark.parametrize(
    ("op", "row", "answer", "allowance"),
    [
        ("sum", [3e38, 3e38, -3e38], INF, Allowance.OVERFLOW),
        ("vector_norm", [3e-30, 4e-30, 0], 0, Allowance.UNDERFLOW),
        ("sum", [1e8, 1, -1e8], 0, Allowance.CANCELLATION),
    ],
)
def test_one_row_among_many_makes_the_pass_weak(op, row, answer, allowance):
    rows = np.random.default_rng(0).standard_normal((70_000, 3)).astype(np.float32)
    rows[69_000] = row
    found = expectation(op, rows)
    got = found.outputs["values"].nearest
    got[69_000] = answer
    assert needed_allowance(found, "values", got, {}) is allowance
