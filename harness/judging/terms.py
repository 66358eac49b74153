"""The parts of the inputs from which a wrong element comes, a line for each."""

import numpy as np

from opconform.judging.evidence import number_text
from opconform.judging.hypotheses import row_axes
from opconform.reference import Call
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import ALL_FLOATS, Array, bits_of
from opconform.reports.results import Failure

_QUOTED = 3  # inputs
_LISTED = 8  # values, or runs of one value
_LONGEST = 1 << 22  # values; a longer row is not worth the passes over it


def terms(call: Call, failure: Failure) -> str:
    """Such as "x[2, :] = [1 (1,024 times), nan]". `call` is the expectation's, which holds the dialect."""
    signature = call.declaration.signature
    if failure.worst is None or signature.sparse:
        return ""
    at, first = failure.worst.index, next(iter(call.inputs))
    if signature.inputs[0].many:
        column = [_text(tensor.values[tuple(at)]) for tensor in call.inputs.values()]
        listed = ", ".join(column[:_LISTED]) + ", …" * (len(column) > _LISTED)
        return f"{signature.inputs[0].name}{at or ''} = [{listed}]"
    axes = signature.axes(call.shapes, call.args)
    output = next((one for one in signature.outputs if one.name == failure.output), None)
    dims = (
        signature.output_axes(output, axes, call.args) if output else axes[failure.output.partition(".")[2]]
    )
    if dims is not None and signature.axis and not row_axes(call):
        dims = axes[first]
    if (
        dims is None
        or len(dims) != len(at)
        or (signature.has_rows and not output and dims is not axes[first])
    ):
        return ""
    quoted = [first] if signature.has_rows else list(call.inputs)[:_QUOTED]
    return "\n".join(filter(None, [_quote(call, name, axes[name], dims, at) for name in quoted]))


def _quote(call: Call, name: str, own: tuple[Dim, ...], dims: tuple[Dim, ...], at: list[int]) -> str:
    """An input's elements at the place of the wrong one, in the dimensions that they share."""
    values, names = call.inputs[name].values, [dim.name for dim in dims]
    along = call.declaration.signature.along_axes(name, len(own), call.args)
    along = row_axes(call) if call.inputs[name] is call.x else along
    place = {
        axis: min(at[names.index(dim.name)], values.shape[axis] - 1)  # an axis of size 1 may be broadcast
        for axis, dim in enumerate(own)
        if axis not in along and dim.name and names.count(dim.name) == 1 and values.shape[axis]
    }
    part = values[tuple([place.get(axis, slice(None)) for axis in range(values.ndim)])]
    where = f"[{', '.join(str(place.get(axis, ':')) for axis in range(values.ndim))}]" if place else ""
    if call.declaration.elementwise and part.size == 1:
        return f"{name}{where} = {number_text(np.ravel(part)[0])}"
    return f"{name}{where} = {_listed(np.ravel(part))}" if part.size <= _LONGEST else ""


def _listed(row: Array) -> str:
    if row.size <= _LISTED:
        return f"[{_joined(row)}]"
    bits = bits_of(row)
    starts = np.flatnonzero(np.concatenate([[True], bits[1:] != bits[:-1]]))
    if starts.size <= _LISTED:
        runs = np.split(row, starts[1:])
        texts = [_joined(run) if run.size < 3 else f"{_text(run[0])} ({run.size:,} times)" for run in runs]
        return f"[{', '.join(texts)}]"
    numbers = row[row == row]
    about = f"{row.size:,} values"
    if numbers.size and row.dtype.kind != "c":
        about += f" from {_text(numbers.min())} to {_text(numbers.max())}"
    if numbers.size < row.size:
        about += f", the first NaN at {int((row != row).argmax()):,}"
    return f"[{_joined(row[:3])}, …, {_joined(row[-2:])}], {about}"


def _joined(values: Array) -> str:
    return ", ".join(map(_text, values))


def _text(value: np.generic) -> str:
    return f"{float(value):.6g}" if value.dtype.name in ALL_FLOATS else number_text(value)
