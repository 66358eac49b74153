"""The part of the input from which a wrong element comes, in one line."""

import numpy as np

from opconform.judging.hypotheses import has_rows, row_axes
from opconform.reference import Call
from opconform.reference.model.dtypes import FLOATS, Array, dtype_name
from opconform.reports.results import Failure

_LISTED = 8  # values, or runs of one value
_LONGEST = 1 << 22  # values; a longer row is not worth the passes over it


def terms(call: Call, failure: Failure) -> str:
    """Such as "x[2, :] = [1 (1,024 times), nan]". `call` is the expectation's, which holds the dialect."""
    if failure.worst is None or call.x.layout == "coo":
        return ""
    op, x, at = call.declaration, call.x.values, failure.worst.index
    if failure.output.startswith("grad.") and failure.output != "grad.x":
        return ""
    if op.inputs[0].many:
        column = [_text(tensor.values[tuple(at)]) for tensor in call.inputs.values()]
        return f"xs{at or ''} = [{', '.join(column[:_LISTED])}{', …' * (len(column) > _LISTED)}]"
    if not has_rows(call.declaration):
        return ""
    axes = row_axes(call)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    place = dict(zip(kept, [at[axis] for axis in kept] if len(at) == x.ndim else at, strict=True))
    row = x[tuple([place.get(axis, slice(None)) for axis in range(x.ndim)])]
    if row.size > _LONGEST:
        return ""
    where = ", ".join(str(place.get(axis, ":")) for axis in range(x.ndim))
    return f"x[{where}] = {_listed(np.ravel(row))}" if place else f"x = {_listed(np.ravel(row))}"


def _listed(row: Array) -> str:
    if row.size <= _LISTED:
        return f"[{_joined(row)}]"
    bits = row.view(f"u{row.itemsize}")
    starts = np.flatnonzero(np.concatenate([[True], bits[1:] != bits[:-1]]))
    if starts.size <= _LISTED:
        runs = np.split(row, starts[1:])
        texts = [_joined(run) if run.size < 3 else f"{_text(run[0])} ({run.size:,} times)" for run in runs]
        return f"[{', '.join(texts)}]"
    numbers = row[row == row]
    about = f"{row.size:,} values"
    if numbers.size:
        about += f" from {_text(numbers.min())} to {_text(numbers.max())}"
    if numbers.size < row.size:
        about += f", the first NaN at {int((row != row).argmax()):,}"
    return f"[{_joined(row[:3])}, …, {_joined(row[-2:])}], {about}"


def _joined(values: Array) -> str:
    return ", ".join(map(_text, values))


def _text(value: Array) -> str:
    return f"{float(value):.6g}" if dtype_name(value) in FLOATS else str(value)
