"""The examples of docs/tolerances-layers.md, and what each switch of those ops changes."""

import numpy as np
import pytest
from reference_calls import admits, array, ask, values

from opconform.reference import SWITCHES

NAN = float("nan")


def indices(given):
    return array(given, "int64")


def test_a_loss_must_not_go_through_a_share_that_underflows():
    x = array([[0, -100]])
    expected = values("cross_entropy", x, indices([1]))
    assert admits(expected, np.logaddexp(*x[0]) - x[0, 1])
    assert not admits(expected, -np.log(np.exp(x[0, 1])))
    assert not admits(expected, 64)


def test_a_mean_must_not_overflow_on_its_way():
    expected = values("cross_entropy", np.zeros((65536, 2), "float16"), np.zeros(65536, "int64"))
    assert admits(expected, np.log(2)) and not admits(expected, 0) and not admits(expected, 0.68)


def test_the_binary_loss_subtracts_in_the_accumulator():
    expected = values("binary_cross_entropy_with_logits", array([-6], "bfloat16"), array([0], "bfloat16"))
    assert admits(expected, 0.00247) and not admits(expected, 0)


def test_the_gradient_of_a_table_is_a_wide_sum():
    table, upstream = array([[1]], "bfloat16"), array(np.ones((600, 1)), "bfloat16")
    expected = ask("embedding", table, indices([0] * 600), upstream=upstream).outputs["grad.x"]
    assert admits(expected, [[600]]) and not admits(expected, [[596]])


def test_ties_may_come_in_any_order_only_if_no_order_is_asked_for():
    x = [5, 7, 5]
    assert not admits(values("argsort", x), [2, 0, 1])
    loose = values("argsort", x, stable=False)
    assert admits(loose, [2, 0, 1]) and not admits(loose, [0, 0, 1]) and not admits(loose, [0, 1, 2])


def test_the_gradient_of_topk_goes_whole_to_one_of_a_tie():
    expected = ask("topk", [5, 7, 5], k=2, upstream=[1, 2]).outputs["grad.x"]
    assert admits(expected, [2, 1, 0]) and admits(expected, [0, 1, 2])
    assert not any(admits(expected, wrong) for wrong in ([1, 1, 1], [2, 1, 2], [1, 2, 0]))


TRAINING = {"training": True, "momentum": 1}
# The switch, a call, the output, and the outcome under each of its answers in order.
EXAMPLES = [
    ("running_variance", ("batch_norm", [[0], [2]], [0], [1]), TRAINING, "new_var", ["[2.0]", "[1.0]"]),
    ("single_value_batch", ("batch_norm", [[5]]), TRAINING, "values", ["error", "[[0.0]]"]),
    ("empty_mean_loss", ("cross_entropy", [[1, 2]], indices([-100])), {}, "values", ["nan", "0.0"]),
    ("index_range", ("cross_entropy", [[1, 2]], indices([2])), {}, "values", ["error", "undefined"]),
    ("negative_index", ("embedding", [[1], [2]], indices([-1])), {}, "values", ["error", "[[2.0]]"]),
    (
        "nan_order",
        ("argsort", [1, -NAN, NAN]),
        {"descending": True},
        "values",
        ["[1, 2, 0]", "[0, 1, 2]", "[2, 0, 1]", "undefined"],
    ),
]


@pytest.mark.parametrize("switch, call, args, output, outcomes", EXAMPLES, ids=[one[0] for one in EXAMPLES])
def test_each_answer_of_a_switch(switch, call, args, output, outcomes):
    def outcome(answer):
        expectation = ask(*call, **args, dialect={switch: answer})
        if expectation.error or expectation.undefined:
            return "error" if expectation.error else "undefined"
        return str(expectation.outputs[output].nearest.tolist())

    assert list(map(outcome, SWITCHES[switch].answers)) == outcomes
