"""The keys that say where tensors lie in memory: `strides`, `out: x` and `spread`."""

import pytest
from case_texts import cases_of, meaning, mistakes_of, one_case

from opconform.casefile import dump_cases

X = "shape: [2, 3], fill: normal"


def softmax(x, rest=""):
    return one_case(f"op: softmax\ninputs: {{x: {{{x}}}}}\n{rest}")


@pytest.mark.parametrize(
    ("keys", "layout", "strides"),
    [
        ("layout: sliced", "sliced", None),
        ("layout: far", "far", None),
        ("strides: [1, 2]", "transposed", (1, 2)),
        ("strides: [8, 1]", "sliced", (8, 1)),
        ("strides: [3, 7]", "custom", (3, 7)),
        ("strides: [3, 1], layout: offset", "offset", (3, 1)),
    ],
)
def test_strides_get_the_layout_that_describes_them(tmp_path, keys, layout, strides):
    text = softmax(f"{X}, {keys}", f"out: {{shape: [2, 3], {keys}}}\ngrad: {{{X}, {keys}}}")
    (case,) = cases_of(tmp_path, text)
    assert {(one.layout, one.strides) for one in (case.inputs["x"], case.out, case.grad)} == {
        (layout, strides)
    }
    assert meaning(*cases_of(tmp_path, dump_cases([case]))) == meaning(case)


def test_an_input_as_destination_and_a_spread_survive_writing(tmp_path):
    (in_place,), (spread,) = (
        cases_of(tmp_path, softmax(X, key)) for key in ("out: x", "spread: 2_147_483_648")
    )
    assert (in_place.out.input, spread.spread) == ("x", 2**31)
    for case in (in_place, spread):
        assert meaning(*cases_of(tmp_path, dump_cases([case]))) == meaning(case)


def test_elements_at_one_place_must_be_equal(tmp_path):
    assert cases_of(tmp_path, softmax("values: [[1, 2], [2, 3]], strides: [1, 1]"))
    (found,) = mistakes_of(tmp_path, softmax("values: [[1, 2], [3, 4]], strides: [1, 1]"))
    assert found == "4: the strides put different values of x at one place in memory"


@pytest.mark.parametrize(
    ("x", "rest", "cause"),
    [
        (f"{X}, strides: [1]", "", "1 strides do not fit a shape of 2 dimensions"),
        (f"{X}, strides: [-3, 1]", "", "a stride lies between 0 and"),
        (f"{X}, strides: [1e18, 1]", "", "a stride lies between 0 and"),
        (f"{X}, strides: [1, 2], layout: strided", "", "of the layout transposed, not strided"),
        ("shape: [100000, 2], fill: 0, strides: [100000, 1]", "", "rows may lie far apart"),
        ("shape: [2], indices: [[0]], values: [1], strides: [1]", "", "a sparse tensor has no strides"),
        (X, "out: {strides: [1e18, 1]}", "a stride lies between 0 and"),
        (X, "out: {strides: [0, 1]}", "no place for each element"),
        (X, "out: y", "unknown input 'y'; choose from x"),
        (X, "spread: -1", "expected a whole number from 0"),
        (X, "spread: 1000\nargs: {axis: 0}", "does not treat each row of its first axis by itself"),
    ],
)
def test_a_place_that_cannot_be(tmp_path, x, rest, cause):
    (found,) = mistakes_of(tmp_path, softmax(x, rest))
    assert cause in found


def test_a_result_of_another_type_cannot_replace_its_input(tmp_path):
    (found,) = mistakes_of(tmp_path, one_case(f"op: sum\ninputs: {{x: {{{X}}}}}\nout: x"))
    assert found == "2: out: x cannot be the destination, since the result is float32[]"
