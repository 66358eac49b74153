"""A call that is stacked with others gets the very intervals that it gets alone."""

import numpy as np
import pytest
from reference_calls import KINDS, admits, hard_values, tensor, values

from opconform.reference import OPS, SWITCHES, Call, expect
from opconform.reference.model.dtypes import DTYPES, FLOATS, RANGES
from opconform.reference.stacking import expect_stacked


def pick(random, options):
    return options[random.integers(len(options))]


def draw_call(random, op, dtype, length):
    outer = pick(random, [(), (2,), (3,), (1, 2)])
    if dtype in FLOATS:
        rows = np.array(hard_values(random, pick(random, KINDS), (*outer, length), dtype))
    else:
        least, most = pick(random, [RANGES[dtype], (0, 1)])
        rows = random.integers(least, most, (*outer, length), dtype, endpoint=True)
    axis = int(random.integers(-rows.ndim, rows.ndim))
    choices = {
        "axes": [axis, axis, (axis,), None, 7],
        "axis": [axis],
        "bool": [False, True],
        "dtype": [None, None, None, "float16", "int8"],
        "number": [1, 1, 0, 2],
    }
    args = {arg.name: pick(random, choices[arg.kind]) for arg in op.args}
    return Call(op.name, {"x": tensor(np.ascontiguousarray(np.moveaxis(rows, -1, axis)))}, args)


def assert_same(alone, stacked):
    assert (stacked.dtype, stacked.shape, stacked.accepts) == (alone.dtype, alone.shape, alone.accepts)
    for one, other in ((alone.low, stacked.low), (alone.high, stacked.high)):
        assert ((one == other) | ((one != one) & (other != other))).all()
    for special in (np.nan, np.inf, -np.inf) if alone.dtype in FLOATS else ():
        answer = np.full(alone.shape, special, alone.low.dtype)
        assert (alone.admits(answer) == stacked.admits(answer)).all()


def test_a_row_that_is_not_finite_does_not_let_another_overflow():
    near = [float.fromhex("0x1.fffffep126"), float.fromhex("0x1.fffffap126")]
    rows = values("mean", [near, [np.nan, 1]], axis=1)
    assert admits(rows, [sum(near) / 2, np.nan]) and not admits(rows, [np.inf, np.nan])


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.rows_apart])
@np.errstate(all="ignore")
def test_neighbours_change_nothing(name):
    random, compared = np.random.default_rng(0), 0
    for turn in range(60):
        dialect = {key: pick(random, list(SWITCHES[key].answers)) for key in sorted(SWITCHES) if turn % 2}
        dtype, length = pick(random, (*FLOATS, *FLOATS, *DTYPES)), pick(random, [1, 2, 3, 5, 8, 33, 70, 130])
        calls = [draw_call(random, OPS[name], dtype, length) for _ in range(12)]
        for position, stacked in expect_stacked(calls, dialect).items():
            alone = expect(calls[position], dialect)
            compared += 1
            assert stacked.call.result == alone.call.result
            assert stacked.call.dialect.items() >= alone.call.dialect.items()
            assert stacked.outputs.keys() == alone.outputs.keys()
            for output, expected in alone.outputs.items():
                assert_same(expected, stacked.outputs[output])
    assert compared > 30
