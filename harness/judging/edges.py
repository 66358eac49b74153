"""Ordinary calls, which a model could make, and edges, which it would not."""

import numpy as np

from opconform.reference import Call

_LARGEST = 1024


def edge_of(call: Call) -> str:
    """What makes the call an edge, or "" if it is ordinary."""
    if any(not tensor.values.size for tensor in call.inputs.values()):
        return "an empty tensor"
    if any(not tensor.ndim for tensor in call.inputs.values()):
        return "a 0-d tensor"
    data = [tensor.values for name, tensor in call.inputs.items() if name != "index"]
    if call.grad and call.grad.values.size:
        data.append(call.grad.values)
    if _is_masked(call):
        data[0] = data[0][data[0] != -np.inf]
    with np.errstate(invalid="ignore"):
        ends = np.array([float(end) for values in data for end in (values.min(), values.max())])
    if not np.isfinite(ends).all():
        return "NaN or infinity"
    return f"values over {_LARGEST:,}" if np.abs(ends).max() > _LARGEST else ""


def _is_masked(call: Call) -> bool:
    """Whether -inf hides some elements from an exponential, but never a whole row."""
    if call.declaration.traits.algebra != "exponential":
        return False
    axis, ndim = call.args["axis"], call.x.ndim
    axes = range(ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    hidden = call.x.values == -np.inf
    return bool(hidden.any() and not hidden.all(tuple({one % ndim for one in axes})).any())
