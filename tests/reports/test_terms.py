"""The input that a failure quotes is the row from which its worst element comes."""

import numpy as np
import pytest

from opconform.judging.terms import terms
from opconform.reference import OPS, Call, Tensor, expect
from opconform.reports.results import Element, Failure

CUBE = np.arange(24).reshape(2, 3, 4)


def quoted(op, inputs, index, output="values", dialect=None, **args):
    tensors = {name: Tensor(np.asarray(x, "f4"), "float32", np.shape(x)) for name, x in inputs.items()}
    first = next(iter(tensors.values()))
    call = Call(op, tensors, OPS[op].bind(args, first.dtype, first.shape))
    failure = Failure("value", "", output, Element(index, "", "", "", ""))
    return terms(expect(call, dialect or {}).call, failure)


@pytest.mark.parametrize(
    ("op", "index", "options", "text"),
    [
        ("sum", [1, 2], {"axis": 1}, "x[1, :, 2] = [14, 18, 22]"),
        ("sum", [1, 0, 2], {"axis": -2, "keepdims": True}, "x[1, :, 2] = [14, 18, 22]"),
        ("sum", [1, 1, 2], {"axis": 1, "output": "grad.x"}, "x[1, :, 2] = [14, 18, 22]"),
        ("amax", [2], {"axis": (0, 2)}, "x[:, 2, :] = [8, 9, 10, 11, 20, 21, 22, 23]"),
        ("softmax", [0, 1, 3], {}, "x[0, 1, :] = [4, 5, 6, 7]"),
        ("cumsum", [1, 1, 3], {"axis": 0}, "x[:, 1, 3] = [7, 19]"),
        ("sum", [], {"axis": ()}, "x = [0, 1, 2, …, 22, 23], 24 values from 0 to 23"),
        ("sum", [0, 1, 2], {"axis": (), "dialect": {"empty_axis": "none"}}, "x[0, 1, 2] = [6]"),
    ],
)
def test_the_row_follows_the_axes(op, index, options, text):
    assert quoted(op, {"x": CUBE}, index, **options) == text


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ([1] * 1024 + [np.nan], "x = [1 (1,024 times), nan]"),
        (
            [*range(9), np.nan, -np.inf],
            "x = [0, 1, 2, …, nan, -inf], 11 values from -inf to 8, the first NaN at 9",
        ),
        ([], "x = []"),
        (3, "x = [3]"),
    ],
)
def test_a_long_row_is_told_in_brief(row, text):
    assert quoted("sum", {"x": row}, []) == text


def test_a_weighted_sum_quotes_one_element_of_each_input():
    assert quoted("scaled_sum", {"xs[0]": [1, 2], "xs[1]": [3, 4]}, [1], scales=(1, 1)) == "xs[1] = [2, 4]"


def test_every_op_that_works_row_by_row_is_quoted():
    for op in OPS.values():
        if op.family in ("reductions", "scans") or op.name in ("softmax", "layer_norm", "sort", "argsort"):
            args = {"axis": 2} if op.signature.axis else {}
            index = [1, 2] if op.signature.reduces else [1, 2, 3]
            assert quoted(op.name, {"x": CUBE}, index, **args) == "x[1, 2, :] = [20, 21, 22, 23]", op.name
