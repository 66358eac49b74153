"""From the tensors of a real call to those of a case: smaller, laid out alike, and with or without values."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opconform.case import Case, TensorSpec
from opconform.generation.outcome import outcome
from opconform.generation.shrinking.cutting import Dimensions, values_of
from opconform.reference import TensorType
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import RANGES, TYPES
from opconform.reference.model.layouts import element_strides, layout_of
from opconform.reference.model.signature import Input

_VECTOR = 16  # a size that is cut keeps its remainder by this, and so its tail
_MASKED = -1e30  # below it, a value stands for minus infinity


def cut(case: Case, most: int) -> Case:
    """To at most so many elements in each tensor, but never in a dimension that the op works along."""
    along = case.declaration.signature.along
    while True:
        found, result = Dimensions.of(case), outcome(case, {})
        assert isinstance(result, TensorType)
        # Each tensor that is too large, with the dimensions that it has. The result may have any.
        tensors = [(math.prod(spec.shape), found.axes[name]) for name, spec in case.inputs.items()]
        tensors.append((math.prod(result.shape), tuple([dim for _, dims in tensors for dim in dims])))
        options = [
            (found.sizes[name], size / most, name)
            for size, dims in tensors
            for name in {name for dim in dims for name in dim.names}
            if size > most and found.sizes[name] > 2 and group_of(name) not in along
        ]
        if not options:
            return case
        size, excess, name = max(options)
        # A little at a time, so that the long dimensions share the cut.
        kept = max(int(size / min(max(excess, 1.25), 4)), 2)
        kept -= (kept - size) % _VECTOR if kept > 2 * _VECTOR else 0
        smaller = found.keeping(name, np.arange(kept))
        if not (smaller and isinstance(outcome(smaller, {}), TensorType)):
            return case
        case = smaller


def laid_out_like(spec: TensorSpec, shape: Shape, strides: Shape) -> TensorSpec:
    """With the order of axes and the gaps that these strides have, of the tensor before it was cut."""
    found = list(element_strides(spec.shape, "contiguous"))
    inner, old, new = None, 1, 1
    for axis in sorted([at for at, size in enumerate(shape) if size > 1], key=strides.__getitem__):
        if not strides[axis]:
            found[axis] = 0
            continue
        steps = -(-strides[axis] // old)
        steps = steps if inner is None else max(steps - shape[inner], 0) + spec.shape[inner]
        inner, old, new = axis, strides[axis], new * steps
        found[axis] = new
    layout = layout_of(spec.shape, tuple(found)) if math.prod(spec.shape) else "contiguous"
    return replace(spec, layout=layout, strides=tuple(found) if layout in ("sliced", "custom") else None)


def without_values(spec: TensorSpec, declared: Input, sizes: Mapping[str, int]) -> TensorSpec:
    """Random values in place of the real ones. Only two digits of their range or spread are kept."""
    values = values_of(spec)
    filled = replace(spec, values=None, fill="normal")
    if not values.size:
        return filled
    if declared.below:
        return replace(filled, fill="indices", scale=declared.limit.size(sizes))
    if TYPES[spec.dtype].kind == "complex":
        return replace(filled, scale=_two_digits(np.abs(values).mean()) or 1)
    wide = values.astype(np.float64)
    masks = spec.dtype == "bool" or declared.values == "mask" or (wide < _MASKED).any()
    if masks and values.ndim and np.isin(wide[wide >= _MASKED], (0, spec.dtype == "bool")).all():
        return replace(filled, fill="mask", along=(values.ndim - 1,))
    usual = wide[np.abs(wide) < -_MASKED]
    low, high = (
        _two_digits(end(usual, initial=start)) for end, start in ((np.min, np.inf), (np.max, -np.inf))
    )
    if not usual.size:
        return replace(filled, fill=wide.flat[0].item())
    if spec.dtype in RANGES:
        least, most = RANGES[spec.dtype]
        low, high = max(int(low), least), min(int(high), most, 2**53)
        return replace(filled, fill="indices", scale=high - low + 1, offset=low)
    if low >= 0:  # it may be a variance, or the input of a logarithm
        return replace(filled, fill="uniform", scale=_two_digits(high - low), offset=low)
    return replace(filled, scale=_two_digits(usual.std()), offset=_two_digits(usual.mean()))


def _two_digits(number: float) -> float:
    return float(f"{number:.2g}")
