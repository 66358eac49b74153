"""For an elementwise op: how the error depends on the input, and which inputs fail."""

import math

import numpy as np

from opconform.judging.evidence import brief, number_text
from opconform.reference import Call, Expected
from opconform.reference.blocks import parts_of
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import INEXACT, NUMPY, Array, ulp
from opconform.reports.results import INPUT_EDGES, MAX_RANGES, Result

_EDGES = np.array(INPUT_EDGES)


def _operand(call: Call) -> Array:
    """The input against which errors are shown: the first that is neither a Python number nor a condition."""
    plain = [one for one in call.inputs.values() if not one.is_scalar and one.dtype != "bool"]
    return (plain[0] if plain else call.typical).values


def _bins(x: Array) -> Array:
    return np.sign(x).astype(np.intp) * _EDGES.searchsorted(np.abs(x), "right")


@np.errstate(all="ignore")
def measure(result: Result, call: Call, expected: Expected, got: Array | None) -> None:
    """Note in the result the largest error of all elements, and that for each bin of the input."""
    if got is None or expected.dtype not in INEXACT or not got.size:
        return
    if (got.shape, got.dtype) != (expected.shape, NUMPY[expected.dtype]):
        return
    operand = np.broadcast_to(_operand(call), got.shape)
    by_bin, largest = np.full(2 * _EDGES.size + 1, -1.0), -1.0
    for index, part in parts_of(expected):
        spacing = ulp(part.exact, expected.dtype)
        errors = np.ravel(np.abs(got[index] - part.exact) / spacing).astype(np.float64, copy=False)
        if not math.isfinite(errors[at := errors.argmax()]):
            errors = np.where(np.isfinite(errors), errors, -1)
            at = errors.argmax()
        _note_bins(by_bin, np.ravel(operand[index]), errors, errors[at])
        if errors[at] > largest:
            exact, largest = part.exact.flat[at], errors[at]
            reach = max(abs(exact - part.low.flat[at]), abs(part.high.flat[at] - exact))
            result.error, result.bound = brief(np.array([largest, reach / np.ravel(spacing)[at]]))
            result.error_at = _inputs_at(call, got.shape, index, at)
    reached = np.flatnonzero(by_bin >= 0)
    result.errors = dict(zip((reached - _EDGES.size).tolist(), brief(by_bin[reached]), strict=True))


def _note_bins(by_bin: Array, x: Array, errors: Array, largest: float) -> None:
    x = np.abs(x) if x.dtype.kind == "c" else x.astype(np.float32) if x.itemsize < 4 else x
    ends = np.array([x.min(), x.max()], np.float64)
    if np.isfinite(ends).all() and (bins := _bins(ends))[0] == bins[1]:
        by_bin[bins[0] + _EDGES.size] = max(by_bin[bins[0] + _EDGES.size], largest)
    else:
        finite = np.isfinite(x)
        np.maximum.at(by_bin, _bins(x[finite].astype(np.float64)) + _EDGES.size, errors[finite])


def _inputs_at(call: Call, shape: Shape, index: tuple[slice, ...], at: np.intp) -> str:
    values = {name: np.broadcast_to(one.values, shape)[index].flat[at] for name, one in call.inputs.items()}
    return ", ".join([f"{name} = {number_text(value)}" for name, value in values.items()])


def failing_ranges(call: Call, wrong: Array) -> list[tuple[str, str]]:
    """Ranges of the input that hold each wrong element, parted where the most right ones lie between."""
    x = _operand(call)
    if x.dtype.kind in "cb" or not call.result or wrong.shape != call.result.shape:
        return []
    x = np.broadcast_to(x, wrong.shape)
    x = x.astype(np.float32) if x.itemsize < 4 and x.dtype.kind not in "iu" else x
    failed = x[wrong]
    ranges = [("nan", "nan")] * bool((failed != failed).any())
    if not (failed := np.unique(failed[failed == failed])).size:
        return ranges
    passed = np.sort(x[~wrong])
    between = passed.searchsorted(failed[1:], "left") - passed.searchsorted(failed[:-1], "right")
    widest = np.argsort(-between, kind="stable")[: MAX_RANGES - 1 - len(ranges)]
    parts = np.split(failed, np.sort(widest[between[widest] > 0]) + 1)
    return [(number_text(part[0]), number_text(part[-1])) for part in parts] + ranges
