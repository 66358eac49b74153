"""The table of dtypes, conversion between them, and intervals in the dtypes that are not plain floats."""

import itertools

import numpy as np
import pytest

from opconform.adapters.memory import unwritten_bits
from opconform.reference.bounds.intervals import (
    Enclosure,
    around_modulus,
    hull,
    rounded,
    signed_zeros,
)
from opconform.reference.model.dtypes import ALL_DTYPES, NUMPY, TYPES, convert, ulp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INF, NAN = np.inf, np.nan


def admitted(found, dtype, answers):
    expected = rounded(found, dtype)
    return [bool(expected.admits(np.array([one], NUMPY[dtype])).all()) for one in answers]


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
def test_each_row_agrees_with_numpy(dtype):
    poison = unwritten_bits(dtype.name).view(dtype.numpy)
    assert (poison != poison) == (dtype.format is not None and not dtype.poison_is_a_value)
    assert np.isinf(np.array(np.inf).astype(dtype.numpy)) == dtype.has_infinities
    assert sum(NUMPY[part].itemsize for part in dtype.parts) == dtype.numpy.itemsize
    assert (dtype.format is None) != (dtype.range is None)


def test_every_dtype_converts_to_every_other():
    for source, target in itertools.product(ALL_DTYPES, repeat=2):
        made = convert(np.array([0, 1], NUMPY[source]), target)
        assert (made.dtype, made.tolist()) == (NUMPY[target], [0, 1])


def test_many_values_go_to_float16_as_numpy_takes_each():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    anything = np.random.default_rng(0).integers(0, 2**32, 2**16, np.uint32).view(np.float32)
    edges = np.float32([65519.996, 65520, -65520])
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, INF), anything, edges])
    assert convert(values, "float16").tobytes() == values.astype(np.float16).tobytes()


def test_float8_is_rounded_once():
    assert convert(np.array([1.0625 + 2.0**-40, 1.0625, 464]), "float8_e4m3fn").tolist() == [1.125, 1, 448]
    assert ulp(np.array([3 + 4j]), "complex64") == 2.0**-21


@pytest.mark.parametrize(
    ("low", "high", "valid"),
    [(440, 450, [448]), (440, 470, [448, NAN]), (470, 480, [NAN]), (-INF, INF, [448, -448, 1, NAN])],
)
def test_an_overflow_without_infinities_is_nan(low, high, valid):
    found = Enclosure(*np.array([[high], [low], [high]], float))
    answers = [448, -448, 1, NAN]
    assert admitted(found, "float8_e4m3fn", answers) == [one in valid for one in answers]


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "bfloat16", "float32"])
def test_the_sign_of_a_zero_can_be_demanded(dtype):
    minus = signed_zeros(Enclosure(np.array([-1e-60])))
    assert admitted(minus, dtype, [0.0, -0.0]) == [False, True]
    assert admitted(-minus, dtype, [0.0, -0.0]) == [True, False]
    assert admitted(signed_zeros(Enclosure(np.array([-0.0])), False), dtype, [0.0, -0.0]) == [True, True]
    either = hull(rounded(minus, dtype), rounded(-minus, dtype))
    assert either.admits(np.array([0.0, -0.0], NUMPY[dtype])).all()


def test_a_complex_result_is_judged_part_by_part():
    found = around_modulus(np.array([1000 + 0j]), 0.01)
    assert admitted(found, "complex64", [1000 + 0.009j, 1000 + 0.011j, 1000.02]) == [True, False, False]
    exact = signed_zeros(Enclosure(np.array([complex(NAN, -0.0)])))
    answers = [complex(NAN, -0.0), complex(NAN, 0), complex(NAN, NAN)]
    assert admitted(exact, "complex128", answers) == [True, False, False]
    special = around_modulus(np.array([complex(INF, NAN)]), NAN)
    assert admitted(special, "complex64", [complex(NAN, NAN), complex(1, INF), 1j]) == [True, True, False]
