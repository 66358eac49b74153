"""The policies that a case may choose in place of the derived interval."""

import numpy as np
import pytest
from reference_calls import admits, array, ask, values

from opconform.reference.model.dtypes import FLOATS, FORMATS
from opconform.tolerance import apply_tolerance, parse_tolerance


def under(written, expected):
    return apply_tolerance(expected, parse_tolerance(written))


@pytest.mark.parametrize("dtype", FLOATS)
def test_ulps_are_counted_across_a_binade_and_across_zero(dtype):
    unit, smallest = FORMATS[dtype].unit, FORMATS[dtype].smallest_subnormal
    expected = under({"ulp": 2}, values("sum", array([[1], [smallest]], dtype), axis=1))
    assert expected.low.tolist() == [1 - 2 * unit, -smallest]
    assert expected.high.tolist() == [1 + 4 * unit, 3 * smallest]


def test_exact_demands_the_correctly_rounded_result():
    derived = values("sum", [2**24, 1, -(2**24)])
    assert admits(derived, 0)
    assert [admits(under("exact", derived), answer) for answer in (0, 1)] == [False, True]


def test_rtol_and_atol_add():
    expected = under({"rtol": 0.25, "atol": 1}, values("sum", [8]))
    assert (expected.low, expected.high) == (5, 11)
    assert [admits(under("torch", values("sum", [0])), answer) for answer in (9e-6, 2e-5)] == [True, False]


def test_no_policy_loosens_nan_infinities_or_integers():
    loose = {"rtol": 10, "atol": 1e30}
    assert not admits(under(loose, values("sum", [np.inf])), 3e38)
    assert not admits(under(loose, values("sum", [np.nan])), 0)
    assert not admits(under(loose, values("sum", [3e38])), np.inf)
    assert not admits(under(loose, values("sum", array([1], "int32"))), 2)


def test_no_policy_narrows_a_set_of_valid_answers():
    assert admits(under("exact", ask("median", [2, 2], upstream=1).outputs["grad.x"]), [1, 0])
    assert admits(under("exact", ask("amax", [np.nan, 2], upstream=1).outputs["grad.x"]), [1, 0])


@pytest.mark.parametrize("written", ["tight", {}, {"ulp": 0.5}, {"rtol": -1}, {"ulp": 1, "atol": 1}, 3])
def test_a_bad_policy_is_refused(written):
    with pytest.raises(ValueError, match="a tolerance is"):
        parse_tolerance(written)
