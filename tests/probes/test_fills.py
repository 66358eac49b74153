import warnings
from pathlib import Path

import numpy as np
import pytest

from opconform.case import TensorSpec
from opconform.generation.bit_fills import BIT_FILLS
from opconform.generation.fills import FILLS
from opconform.generation.inputs import build_tensor
from opconform.reference.model.dtypes import DTYPES, FLOATS, NUMPY

NOT_FINITE = {
    "mask",
    "padding",
    "blank_rows",
    "one_nan",
    "many_nans",
    "one_inf",
    "masked",
    "specials",
    "no_numbers",
    *BIT_FILLS,
}


def filled(fill, dtype, rows, length, **more):
    return build_tensor(TensorSpec(dtype, (rows, length), fill=fill, along=(1,), **more)).values


@pytest.mark.parametrize("fill", FILLS)
def test_a_fill_is_repeatable_in_every_dtype_and_shape(fill):
    for dtype in DTYPES:
        for shape in ((0, 3), (3, 0), (1, 1), (9, 2), (9, 3), (17, 70)):
            with warnings.catch_warnings(action="error"):
                values = filled(fill, dtype, *shape, seed=70)
            assert (values.shape, values.dtype) == (shape, NUMPY[dtype])
            assert values.tobytes() == filled(fill, dtype, *shape, seed=70).tobytes()
            assert fill in NOT_FINITE or np.isfinite(values.astype(np.float64)).all()


@pytest.mark.parametrize("fill", ["exact", "cancelling", "seams"])
@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize("length", [3, 1000, 70001])
def test_sums_are_exact_in_any_order(fill, dtype, length):
    values = filled(fill, dtype, 4, length).astype(np.float32)
    for order in (values, np.sort(values)):
        assert (np.cumsum(order, -1)[:, -1] == values.sum(-1, np.float64)).all()


def test_cancelling_values_are_not_zero_and_leave_almost_nothing():
    values = filled("cancelling", "bfloat16", 4, 5000).astype(np.float64)
    assert values.all()
    assert (np.abs(values.sum(-1)) < 0.25).all()


def test_a_spike_visits_every_position_and_leaves_one_row_clean():
    spikes = filled("spike", "float16", 101, 100) != 0
    assert (spikes.sum(0) == 1).all()
    assert list(np.flatnonzero(spikes.sum(1) != 1)) == [5]


def test_the_first_rows_take_the_ends_and_the_largest_seam():
    assert list(np.isnan(filled("one_nan", "float32", 4, 5000)).argmax(1)) == [4999, 0, 4096, 4095]


def test_consecutive_seeds_give_one_row_what_consecutive_rows_get():
    assert [filled("spike", "float32", 1, 5000, seed=128 + turn).nonzero()[1][0] for turn in range(4)] == [
        4999,
        0,
        4096,
        4095,
    ]


@pytest.mark.parametrize("dtype", FLOATS)
def test_nans_have_both_signs(dtype):
    values = filled("one_nan", dtype, 4, 9).astype(np.float64)
    assert set(np.signbit(values[np.isnan(values)])) == {False, True}


def test_halfway_sums_are_ties():
    sums = filled("halfway", "bfloat16", 4, 50).astype(np.float32).sum(-1)
    assert ((sums.view(np.uint32) & 0xFFFF) == 0x8000).all()


def test_indices_reach_both_ends():
    values = filled("indices", "int32", 1, 50, scale=70000)
    assert (values.min(), values.max()) == (0, 69999)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int16", "float8_e4m3fn", "float8_e5m2", "uint8"])
def test_bits_hold_every_number_of_a_narrow_dtype_and_every_pair_of_bytes(dtype):
    first, second = (
        filled(fill, dtype, 256, 256).astype(np.float64).ravel() for fill in ("bits", "paired_bits")
    )
    width = NUMPY[dtype].itemsize
    with np.errstate(invalid="ignore"):
        every = np.unique(np.arange(256**width).astype(f"u{width}").view(NUMPY[dtype]).astype(np.float64))
    assert np.array_equal(np.unique(first), every, equal_nan=True)
    assert np.array_equal(np.unique(second), every, equal_nan=True)
    if width == 1:
        assert len(set(zip(map(str, first), map(str, second), strict=True))) >= every.size**2


def test_the_seeds_of_bits_follow_one_another():
    parts = [filled("bits", "float32", 1, 8, seed=seed).view(np.uint32).ravel() for seed in (5, 6)]
    assert np.concatenate(parts).tolist() == list(range(40, 56))


@pytest.mark.parametrize(("dtype", "count"), [("float32", 277), ("float64", 2098)])
def test_binades_reach_each_binade_in_both_signs(dtype, count):
    values = filled("binades", dtype, 1, 18435)
    for side in (values[values > 0], values[values < 0]):
        assert np.unique(np.frexp(side[np.isfinite(side)])[1]).size == count


def test_every_fill_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "probes.md").read_text()
    assert [name for name in FILLS if f"`{name}`" not in page] == []
