"""Analytic gradients against finite differences, and the sets of answers that ties leave open."""

from dataclasses import replace

import numpy as np
import pytest
from reference_calls import admits, array, ask, coo, tensor, values

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape)


HOLES = np.where([[0, 1, 0, 0], [1, 0, 0, 1], [0, 0, 0, 0]], np.nan, normal(3, 4))
ENTRIES = coo([[2, 0, 2, 1], [1, 1, 1, 0]], normal(4, 2), (3, 2, 2))
CALLS = [
    *[(op, [normal(2, 3, 2)], {"axis": (0, 2)}) for op in ("sum", "mean", "amax", "amin")],
    *[(op, [HOLES], {"axis": 1, "keepdims": True}) for op in ("nansum", "nanmean", "nanmedian")],
    *[(op, [normal(4, 3)], {"axis": 0}) for op in ("cumsum", "cummax", "cummin", "median")],
    ("median", [normal(2, 4)], {"dialect": {"even_median": "mean"}}),
    ("scaled_sum", [normal(2, 2), normal(2, 2)], {"scales": [0.3, -2]}),
    ("index_add", [normal(2, 3), np.array([2, 0, 2]), normal(2, 3)], {"axis": -1, "alpha": 0.7}),
    ("coalesce", [ENTRIES], {}),
    ("to_dense", [ENTRIES], {}),
    ("matmul", [normal(3), normal(3)], {}),
    ("matmul", [normal(3), normal(2, 3, 2)], {}),
    ("matmul", [normal(2, 2, 3), normal(3)], {}),
    ("matmul", [normal(2, 1, 2, 3), normal(2, 3, 1)], {}),
]


@pytest.mark.parametrize("op, inputs, args", CALLS, ids=[call[0] for call in CALLS])
def test_the_gradient_matches_finite_differences(op, inputs, args):
    tensors = [tensor(one) for one in inputs]
    upstream = np.asarray(np.random.default_rng(1).standard_normal(values(op, *tensors, **args).shape))
    expectation = ask(op, *tensors, upstream=upstream, **args)

    def moved(which, place, step):
        changed = tensors[which].values.copy()
        changed[place] += step
        others = [replace(one, values=changed) if i == which else one for i, one in enumerate(tensors)]
        return (values(op, *others, **args).exact * upstream).sum()

    for which, (name, one) in enumerate(expectation.call.inputs.items()):
        if one.dtype == "float64":
            gradient = expectation.outputs[f"grad.{name}"]
            assert gradient.shape == one.values.shape
            for place in np.ndindex(gradient.shape):
                slope = (moved(which, place, 1e-6) - moved(which, place, -1e-6)) / 2e-6
                assert gradient.exact[place] == pytest.approx(slope, abs=1e-7)
            assert (gradient.high - gradient.low).max() < 1e-13


def gradient(op, x, upstream, **options):
    return ask(op, x, upstream=upstream, **options).outputs["grad.x"]


def verdicts(expected, *answers):
    return [admits(expected, answer) for answer in answers]


def test_equal_extremes_share_evenly_unless_the_dialect_leaves_it_open():
    answers = [1, 0, 1], [2, 0, 0], [0.5, 0, 1.5], [2, 0, 2], [3, 0, -1], [1, 1, 0]
    assert verdicts(gradient("amax", [5, 1, 5], 2), *answers) == [1, 0, 0, 0, 0, 0]
    left_open = gradient("amax", [5, 1, 5], 2, dialect={"tie_gradient": "any"})
    assert verdicts(left_open, *answers) == [1, 1, 1, 0, 0, 0]


def test_ties_at_the_median_share_in_any_way():
    expected = gradient("median", [4, 1, 4, 9], 1)
    assert verdicts(expected, [1, 0, 0, 0], [0.5, 0, 0.5, 0], [1, 0, 1, 0], [0, 0, 0, 0]) == [1, 1, 0, 0]
    averaged = gradient("median", [1, 1, 2, 2], 4, dialect={"even_median": "mean"})
    assert verdicts(averaged, [2, 0, 1, 1], [2, 2, 0, 0]) == [1, 0]


def test_a_running_extreme_may_name_any_tie_up_to_its_place():
    outputs = ask("cummax", [3, 3, 1, 7], upstream=[1, 2, 4, 8]).outputs
    indices = (
        [0, 0, 0, 3],
        [0, 1, 1, 3],
        [0, 1, 0, 3],
        [1, 1, 1, 3],
        [0, 1, 2, 3],
        [0, 1, 1, 4],
        [0, 1, 1, -1],
    )
    assert verdicts(outputs["indices"], *indices) == [1, 1, 1, 0, 0, 0, 0]
    gradients = [7, 0, 0, 8], [1, 6, 0, 8], [4, 3, 0, 8], [0, 7, 0, 8], [1, 2, 4, 8], [7, 6, 0, 8]
    assert verdicts(outputs["grad.x"], *gradients) == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_first_and_the_last_tie_both_give_a_valid_gradient(dtype):
    random = np.random.default_rng(2)
    x, upstream = (
        random.integers(0, 4, (50, 12)).astype(dtype),
        random.standard_normal((50, 12)).astype(dtype),
    )
    expected = gradient("cummax", x, upstream, axis=1)
    first = np.stack([x[:, : i + 1].argmax(1) for i in range(12)], 1)
    last = np.stack([i - x[:, i::-1].argmax(1) for i in range(12)], 1)
    for indices in (first, last):
        answer = np.zeros(x.shape, np.promote_types(dtype, "float32"))
        np.add.at(answer, (np.arange(50)[:, None], indices), upstream)
        assert admits(expected, answer)
        assert not admits(expected, answer * 0.9)


def test_argmax_gives_the_first_tie_but_any_nan():
    assert verdicts(values("argmax", [1, 5, 5]), 1, 2) == [1, 0]
    assert verdicts(values("argmax", [1, 5, 5], dialect={"arg_ties": "any"}), 0, 1, 2, 3) == [0, 1, 1, 0]
    assert verdicts(values("argmin", [np.nan, -np.inf, np.nan]), 0, 1, 2) == [1, 0, 1]


def test_a_row_with_no_derivative_frees_only_itself():
    expected = gradient("amax", [[1, np.nan], [1, 2]], [1, 1], axis=1)
    assert verdicts(expected, [[np.nan, np.nan], [0, 1]], [[0, 1], [0, 1]], [[0, 1], [1, 0]]) == [1, 1, 0]


def test_nan_gets_no_gradient_unless_the_upstream_is_infinite():
    assert verdicts(gradient("nansum", [np.nan, 1], 3), [0, 3], [np.nan, 3], [3, 3]) == [1, 0, 0]
    assert verdicts(gradient("nansum", [np.nan, 1], np.inf), [0, np.inf], [np.nan, np.inf]) == [1, 1]


def test_a_broadcast_operand_may_have_each_batch_stored_before_they_are_added():
    x, y, upstream = (array(normal(*shape), "float16") for shape in [(4, 5), (6, 5, 3), (6, 4, 3)])
    expected = ask("matmul", x, y, upstream=upstream).outputs["grad.x"]
    batches = upstream.astype(np.float32) @ y.astype(np.float32).mT
    stored = batches.astype(np.float16).astype(np.float32)
    assert verdicts(expected, batches.sum(0), stored.sum(0), batches[1:].sum(0)) == [1, 1, 0]


def test_a_scan_whose_upstream_overflows_may_give_what_is_not_finite_but_no_other_number():
    def gradient(op, x, upstream):
        return ask(op, x, upstream=upstream).outputs["grad.x"]

    huge = gradient("cummax", [2, 1, 0], [-3e38, 1, -3e38])
    assert admits(huge, [-np.inf, np.nan, 0]) and not admits(huge, [-np.inf, 1, 0])
    assert not admits(gradient("cummax", [2, 1, 0], [-3e37, 1, -3e37]), [-6e37, np.nan, 0])

    shares = gradient("logcumsumexp", [1, 0, 0, 0], [0, 0, 3e38, 3e38])
    first, second, third, last = shares.nearest
    assert admits(shares, [first, np.inf, third, last])
    assert not admits(shares, [first, second, third, np.inf])
    assert not admits(shares, [first, 2 * second, third, last])


def test_the_steps_behind_a_cast_to_float16_may_overflow_it():
    x = array([0, 2, 2, 4, 0, 6, 7], "bfloat16")
    for upstream, overflows in ((-100.0, True), (-1.0, False)):
        expected = ask("prod", x, dtype="float16", upstream=upstream).outputs["grad.x"]
        assert admits(expected, [np.nan, 0, 0, 0, 0, 0, 0]) == overflows
