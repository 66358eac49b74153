"""Ordinary calls, which a model could make, and edges, which it would not."""

import numpy as np

from opconform.judging.hypotheses import row_axes
from opconform.reference import Call

_LARGEST = 1024


def edge_of(call: Call) -> str:
    """What makes the call an edge, or "" if it is ordinary."""
    declared = {name: call.declaration.signature.input(name) for name in call.inputs}
    if any(not tensor.values.size for tensor in call.inputs.values()):
        return "an empty tensor"
    if any(not (one.ndim or one.is_scalar) and declared[name].terms for name, one in call.inputs.items()):
        return "a 0-d tensor"
    # Indices, masks and what `make` gives hold what their author declared, whatever its size.
    data = [tensor.values for name, tensor in call.inputs.items() if declared[name].is_data]
    if data and data[0] is call.x.values and _is_masked(call):
        data[0] = data[0][data[0] != -np.inf]
    if call.grad and call.grad.values.size:
        data.append(call.grad.values)
    with np.errstate(invalid="ignore", over="ignore"):
        data = [np.abs(values) if values.dtype.kind == "c" else values for values in data]
        ends = np.array([float(end) for values in data for end in (values.min(), values.max())])
    if not np.isfinite(ends).all():
        return "NaN or infinity"
    return f"values over {_LARGEST:,}" if (np.abs(ends) > _LARGEST).any() else ""


def _is_masked(call: Call) -> bool:
    """Whether -inf hides some elements from an exponential, but never a whole row."""
    if call.declaration.algebra != "exponential" or not call.x.ndim:
        return False
    hidden = call.x.values == -np.inf
    return bool(hidden.any() and not hidden.all(row_axes(call)).any())
