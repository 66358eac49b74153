"""All that is known of a dtype follows from its row in one table."""

import numpy as np
import pytest

from opconform.reference.model.dtypes import TYPES, DType


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
def test_each_row_agrees_with_numpy(dtype):
    poison = np.array(dtype.poison, f"u{dtype.numpy.itemsize}").view(dtype.numpy)
    with np.errstate(all="ignore"):
        assert (poison != poison) == (dtype.kind == "float")
        assert np.isinf(np.array(np.inf).astype(dtype.numpy)) == dtype.has_infinities
    assert dtype.parts == (dtype.name,)
    assert (dtype.format is None) != (dtype.range is None)


def test_a_row_can_describe_an_8_bit_float_and_a_complex_number():
    small, pair = DType("float8_e4m3fn", "float", 0x7F), DType("complex64", "complex", 0x7FDA5A5A)
    assert (small.format.precision, small.format.largest, small.is_narrow) == (4, 448, True)
    assert (pair.parts, pair.format, pair.is_narrow) == (("float32",) * 2, TYPES["float32"].format, False)
