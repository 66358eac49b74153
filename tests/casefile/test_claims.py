"""What a case expects is checked against the reference."""

import pytest
from case_texts import cases_of, mistakes_of, one_case, write

from opconform.casefile import validate
from opconform.generation import outcome


def case(op, x, rest):
    return one_case(f"op: {op}\ninputs: {{x: {{{x}}}}}\n{rest}")


@pytest.mark.parametrize(
    ("op", "x", "right", "wrong"),
    [
        ("mean", "values: [1, 2, 4]", "values: 2.33333", "values: 2.33335"),
        ("mean", "values: [1, 1, 0], dtype: f64", "values: 0.666666", "values: 0.66667"),
        ("sum", "values: [1e-30, 1e-30]", "values: 2e-30", "values: 0"),
        ("log_softmax", "values: [0, -40]", "values: [-4.24835e-18, -40]", "values: [-4.3e-18, -40]"),
        # What float64 arithmetic gives beside 1.
        ("log_softmax", "values: [0, -40]", "values: [0, -40]", "values: [1e-17, -40]"),
        ("logsumexp", "values: [0, -30]", "values: 9.34808e-14", "values: 0"),
        ("softmax", "values: [0, -40]", "values: [1, 4.24835e-18]", "values: [1, 0]"),
        ("sum", "values: [1, -1]", "values: 0", "values: 1e-30"),
        # The exact sum of the written numbers, that of the rounded ones, and its rounding.
        ("sum", "values: [0.1, 0.2], dtype: bf16", "values: 0.3", "values: 0.31"),
        ("sum", "values: [1.001, -1], dtype: bf16", "values: 0.001", "values: 0.002"),
        ("sum", "values: [1.001, -1], dtype: bf16", "values: 0", "values: -0.001"),
        ("sum", "values: [2048, 1], dtype: f16", "values: 2048", "values: 2050"),
        ("sum", "values: [0.1, 0.2, -0.3], dtype: f64", "values: 0", "values: 1e-12"),
        ("sum", "shape: [1000], fill: 0.1, dtype: f16", "values: 100", "values: 100.1"),
        ("sum", "values: [0x1p60, 1, -0x1p60]", "values: 1", "values: 0"),
        ("sum", "values: [60000, 60000], dtype: f16", "values: inf", "values: 100000"),
        ("sum", "values: [60000, 60000], dtype: f16", "values: 120000", "values: -inf"),
        ("sum", "values: [inf, -inf]", "values: nan", "values: inf"),
        (
            "sum",
            "values: [9007199254740992, 1], dtype: i64",
            "values: 9007199254740993",
            "values: 9007199254740992",
        ),
        ("sum", "values: [1, 2], dtype: i8", "dtype: int64", "dtype: int8"),
        ("sum", "values: [1, 2]", "shape: []", "shape: [1]"),
        ("sum", "values: [1, 2]", "values: 3", "values: [3]"),
        ("softmax", "values: [[0, 0], [1, 1]]", "shape: [2, 2], values: [0.5, 0.5, 0.5, 0.5]", "values: 0.5"),
        ("nansum", "values: [1, nan]", "grad: {x: [1, 0]}", "grad: {x: [1, 1]}"),
        ("nansum", "shape: [0, 3], fill: 0", "grad: {x: []}", "grad: {x: [0]}"),
        ("any", "values: [0, 2]", "values: true", "values: false"),
        ("cummax", "values: [1, 3, 2]", "indices: [0, 1, 1]", "indices: [0, 1, 2]"),
        ("is_coalesced", "shape: [2], indices: [[1, 0]], values: [1, 2]", "coalesced: false", "values: true"),
    ],
)
def test_expected_results(tmp_path, op, x, right, wrong):
    assert cases_of(tmp_path, case(op, x, f"expect: {{{right}}}"))
    (found,) = mistakes_of(tmp_path, case(op, x, f"expect: {{{wrong}}}"))
    assert found.startswith("5: expected ")


def test_the_rounding_error_of_the_reference_does_not_count_against_a_zero(tmp_path):
    rest = "grad: {values: [3, 0, 6]}\nexpect: {grad: {x: [0, -3, 3]}}"
    assert cases_of(tmp_path, case("log_softmax", "values: [-5, -5, -5], dtype: f64", rest))


def test_a_mismatch_names_the_element(tmp_path):
    assert mistakes_of(tmp_path, case("cumsum", "values: [1, 2, 3]", "expect: {values: [1, 4, 7]}")) == [
        "5: expected values[1] = 4, but the reference gives 3; 2 of 3 elements differ"
    ]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("args: {axis: 1}\nexpect: {error: axis}", None),
        ("args: {axis: 1}\nexpect: {error: dtype}", "it is of kind axis"),
        ("args: {axis: 1}", "write `expect: {error: axis}`"),
        ("args: {axis: 1}\nexpect: {values: 3}", "the call is invalid"),
        ("expect: {error: axis}", "the reference accepts the call"),
        # Only a dialect refuses these, so other backends can still be judged on them.
        ("args: {axis: [0, 0]}", None),
        ("args: {axis: [0, 0]}\nexpect: {values: 3}", "set `dialect: {repeated_axis: ...}`"),
        ("args: {axis: [0, 0]}\nexpect: {values: 3}\ndialect: {repeated_axis: accept}", None),
        ("args: {axis: [0, 0]}\nout: {shape: [-1]}\nexpect: {error: shape}", None),
        ("out: {shape: [5]}\nexpect: {error: shape}", "under `dialect: {wrong_destination: error}`"),
        ("out: {shape: [5]}\nexpect: {error: shape}\ndialect: {wrong_destination: error}", None),
        ("out: {layout: nhwc}\nexpect: {values: 3}", "nothing can be expected"),
        ("grad: {values: [1, 2]}", "grad has shape [2], but the result []"),
    ],
)
def test_expected_errors(tmp_path, rest, cause):
    text = case("sum", "values: [1, 2]", rest)
    if cause:
        (found,) = mistakes_of(tmp_path, text)
        assert cause in found
    else:
        assert cases_of(tmp_path, text)


def test_a_call_that_is_wrong_in_two_ways_may_expect_either(tmp_path):
    rest = "args: {axis: 3}\nmatrix: {kind: [axis, dtype, shape]}\nexpect: {error: $kind}"
    (found,) = mistakes_of(tmp_path, case("mean", "values: [1], dtype: int32", rest))
    assert found.endswith("(with kind=shape)")


def test_a_case_without_claims_is_checked_without_making_its_inputs(tmp_path, monkeypatch):
    monkeypatch.delattr(outcome, "build_tensor")
    assert cases_of(tmp_path, case("sum", "shape: [1073741824], fill: normal", "expect: {shape: []}"))


def test_claims_of_cases_that_are_not_selected_are_left_alone(tmp_path):
    path = write(tmp_path, case("sum", "values: 1", "expect: {values: 2}"))
    assert len(validate([path], lambda case: case.op == "mean")[0]) == 1
