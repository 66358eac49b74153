"""A written value binds, so those of the bundled cases must be within reach of every sound method."""

import itertools

import numpy as np
import pytest
from nonlinear_methods import OUTPUTS, SOUND, Machine
from nonlinear_trials import wrong

from opconform.casefile import load_cases
from opconform.casefile.discovery import bundled_files
from opconform.judging.prepared import PreparedCase
from opconform.reference.model.axes import from_rows, named_axes, to_rows
from opconform.reference.model.dtypes import FLOATS


@pytest.fixture(scope="module")
def trials():
    cases = [case for file in bundled_files() for case in load_cases(file)]
    return [PreparedCase(case) for case in cases if case.op in SOUND and case.claims and case.claims.outputs]


def answers(call, method, on):
    """By name, each in the shape of its tensor or with one value for each row."""
    x, axes = call.x, named_axes(call.args.get("axis", -1), call.x.ndim)
    rows = on.load(to_rows(x.values, axes))
    upstream = np.ones_like(rows[:, :1]) if call.result.shape != x.shape else np.ones_like(rows)
    if call.grad:
        values = on.load(call.grad.values)
        upstream = to_rows(values, axes) if values.shape == x.shape else values.reshape(-1, 1)
    args = {name: value for name, value in call.args.items() if name in ("correction", "ord", "eps")}
    parameters = {name: on.load(tensor.values) for name, tensor in call.inputs.items() if name != "x"}
    found = SOUND[call.op][0](on, rows, upstream, method, **args, **parameters)
    return {
        name: from_rows(got, x.shape, axes) if got.shape == rows.shape else got
        for name, got in zip(OUTPUTS, found, strict=False)
    }


@pytest.mark.parametrize("op", SOUND)
@np.errstate(all="ignore")
def test_sound_methods_give_the_written_values(op, trials):
    blamed, judged = set(), 0
    for trial in trials:
        call = (expectation := trial.expectation(trial.case.dialect)).call
        plain = call.x.dtype in FLOATS and call.result.dtype == call.x.dtype and not trial.case.dialect
        if call.op != op or not plain or not call.x.ndim or not 0 < call.x.size <= 64:
            continue
        judged += 1
        for method, lanes, backwards, ulps in itertools.product(SOUND[op][1], (0, 1), (False, True), (0, 2)):
            got = answers(call, method, Machine(call.x.dtype, lanes, backwards, ulps, fused=bool(lanes)))
            blamed |= {
                (trial.case.id, name)
                for name in expectation.written
                if wrong(expectation.outputs[name], got[name]) is not None
            }
    assert judged and not blamed
