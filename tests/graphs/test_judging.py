"""What the judge of graphs admits and refuses, asked directly."""

import subprocess
import sys

import numpy as np
import pytest

from opconform.adapters.scope import Scope
from opconform.case import TensorSpec
from opconform.generation.graph_cases import graph_case
from opconform.generation.inputs import build_call
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.reference import expect
from opconform.reference.model.dtypes import NUMPY
from opconform.workers.wire import Reply


def given(values, dtype="float32"):
    array = np.array(values, NUMPY[dtype])
    return TensorSpec(dtype, array.shape, values=array)


def verdict(case, values, dialect=None, **gradients):
    expectation = expect(build_call(case), dialect)
    outputs = {"values": values} | {f"grad.{name}": one for name, one in gradients.items()}
    outputs = {name: np.array(one, NUMPY[expectation.outputs[name].dtype]) for name, one in outputs.items()}
    criteria = Criteria(Scope("graph", declaration=case.declaration))
    found = judge(expectation, Reply("answer", "", outputs), criteria, diagnosis=False)
    return "weak" if found.code == "too-wide" else found.verdict


def test_a_cast_must_round():
    case = graph_case("", "a = astype(x, dtype=float16); b = astype(a, dtype=float32)", {"x": given([2049])})
    assert [verdict(case, [one]) for one in (2048, 2049, 2050)] == ["pass", "fail", "fail"]


def test_any_other_step_may_stay_wide():
    case = graph_case(
        "", "a = add(x, c); b = astype(a, dtype=float32)", {"x": given([2048], "float16"), "c": 1}
    )
    assert [verdict(case, [one]) for one in (2048, 2049, 2060)] == ["pass", "pass", "fail"]


def test_float8_may_stay_wide_too():
    inputs = {"x": given([1, 448, 2], "float8_e4m3fn"), "y": given([-(2**-9), 448, 2], "float8_e4m3fn")}
    case = graph_case("", "a = add(x, y); b = astype(a, dtype=float16)", inputs)
    answers = [1, 448, 4], [0.998, 448, 4], [1, 448, 4.5], [1, 0, 4]
    assert [verdict(case, one) for one in answers] == ["pass", "pass", "fail", "fail"]
    overflowing = {"float8_overflow": "nonfinite"}
    assert [verdict(case, [1, one, 4], overflowing) for one in (np.nan, 896)] == ["pass", "pass"]


def test_a_step_that_overflows_as_written_may_stay_wide_too():
    x = given([300, 2, 3], "float16")
    case = graph_case("", "a = square(x); b = divide(a, x)", {"x": x})
    assert [verdict(case, [one, 2, 3]) for one in (np.inf, 300)] == ["pass", "pass"]
    assert verdict(case, [300, 2, 3.1]) == "fail"


def test_exact_steps_leave_no_leeway():
    case = graph_case("", "a = negative(x); b = add(a, x); c = subtract(b, x)", {"x": given([0.1, 3])})
    assert verdict(case, [-0.1, -3]) == "pass"
    assert verdict(case, [-0.1, np.nextafter(np.float32(-3), 0)]) == "fail"


def test_an_addition_may_join_the_terms_of_a_scatter():
    inputs = {"x": given([1000.1, 2]), "i": given([0], "int64"), "s": given([-1000]), "y": given([0.3, 5])}
    case = graph_case("", "a = index_add(x, i, s); b = add(y, a)", inputs)
    x, y, s = np.float32([1000.1, 0.3, -1000])
    assert [verdict(case, [one, 7]) for one in (x + s + y, x + y + s, 0.401)] == ["pass", "pass", "fail"]


def test_that_loosens_no_sum_that_is_exact_in_any_order_or_has_no_scattered_term():
    x, s, y = (given(one, "bfloat16") for one in ([64, 256], [1], [1, -255]))
    inputs = {"x": x, "i": given([0], "int64"), "s": s, "y": y}
    case = graph_case("", "a = index_add(x, i, s); b = add(a, y)", inputs)
    assert [verdict(case, one) for one in ([66, 1], [65, 1], [66, 2])] == ["pass", "fail", "fail"]


def test_plain_additions_keep_their_order():
    inputs = {"x": given([1000.1, 2]), "s": given([-1000, 0]), "y": given([0.3, 5])}
    case = graph_case("", "a = add(x, s); b = add(y, a)", inputs)
    x, y, s = np.float32([1000.1, 0.3, -1000])
    assert [verdict(case, [one, 7]) for one in (x + s + y, x + y + s)] == ["pass", "fail"]


def test_a_step_with_two_passes_may_get_its_operand_rounded_in_two_ways():
    inputs = {"x": given([0, 114.463486]), "y": given([96])}
    case = graph_case("", "a = multiply(x, y); b = log_softmax(a)", inputs)
    assert [verdict(case, [-10988.495, one]) for one in (0, 3e-11, 1e-4)] == ["pass", "pass", "fail"]


def test_a_floor_may_go_either_way_only_where_rounding_decides():
    case = graph_case("", "a = multiply(x, c); b = floor(a)", {"x": given([0.7, 0.25, 0.55]), "c": 10.0})
    assert [verdict(case, [one, 2, 5]) for one in (6, 7)] == ["pass", "pass"]
    assert verdict(case, [7, 3, 5]) == "fail"


def test_a_near_tie_may_go_either_way_and_a_clear_winner_may_not():
    x = given([[9, 9.5, 0], [1, 2, 0], [3, 1, 0]], "float16")
    case = graph_case("", "a = sigmoid(x); b = argmax(a, axis=1)", {"x": x})
    assert [verdict(case, [one, 1, 0]) for one in (0, 1)] == ["pass", "pass"]
    assert verdict(case, [0, 0, 0]) == "fail"


def test_an_interval_too_wide_to_tell_is_no_pass():
    case = graph_case("", "a = multiply(x, c); b = sin(a)", {"x": given([900, 700], "bfloat16"), "c": 3.3})
    assert verdict(case, [0, 0]) == "weak"


@pytest.mark.parametrize(
    "text", ["a = astype(x, dtype=int8); b = abs(a)", "a = argsort(x, stable=False); b = abs(a)"]
)
def test_a_graph_whose_step_may_give_any_integer_is_not_judged(text):
    assert (
        "has no one answer" in expect(build_call(graph_case("", text, {"x": given([1000, 1000])}))).undefined
    )


def test_the_sign_of_a_nan_is_left_open():
    case = graph_case("", "a = sqrt(x); b = signbit(a)", {"x": given([-1, 4, 9])})
    assert [verdict(case, one) for one in ([0, 0, 0], [1, 0, 0], [0, 1, 0])] == ["pass", "pass", "fail"]


def test_a_gradient_needs_every_use_of_a_value():
    case = graph_case("", "a = exp(x); b = multiply(a, x)", {"x": given([0.5, 2])}, grad=True)
    x, upstream = np.array([0.5, 2]), build_call(case).grad.values
    assert verdict(case, np.exp(x) * x, x=upstream * np.exp(x) * (x + 1)) == "pass"
    assert verdict(case, np.exp(x) * x, x=upstream * np.exp(x) * x) == "fail"


def test_a_small_gradient_may_be_lost_beside_terms_that_cancel():
    case = graph_case("", "a = tanh(x); b = logaddexp(x, a)", {"x": given([-64, 0.5, 1])}, grad=True)
    outputs = expect(build_call(case)).outputs
    values, exact = outputs["values"].nearest, outputs["grad.x"].nearest
    assert [verdict(case, values, x=[one, *exact[1:]]) for one in (0, 1e-4)] == ["pass", "fail"]


def test_constants_and_inputs_behind_a_comparison_get_no_gradient():
    inputs = {name: given([1, 2]) for name in "xyz"}
    text = "a = greater(x, y); b = where(a, x, z)"
    outputs = expect(build_call(graph_case("", text, inputs, grad=True, constants=("z",)))).outputs
    assert list(outputs) == ["values", "grad.x"]


def test_judging_needs_no_torch():
    source = """
import sys
sys.modules["torch"] = None
from opconform.generation.inputs import build_call
from opconform.generation.probes.graphs import graph_probes
from opconform.reference import expect
assert list(expect(build_call(next(graph_probes("quick", 0)))).outputs) == ["values", "grad.x"]
"""
    subprocess.run([sys.executable, "-c", source], check=True)
