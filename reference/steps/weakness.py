"""Whether the estimated intervals of a formula or a graph are too wide to tell right from wrong."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOAT8, FORMATS, Array

_TIGHT = 0.25  # a radius, as a share of the element's size or of the output's mean size
_FEWEST = 0.25  # the share of an output's elements that must be tight
_SAMPLE = 4096


class Width(NamedTuple):
    tight: float = 1  # the share of the elements
    size: float = 0  # their mean
    radius: float = 0  # their median
    vanishes: bool = False  # it is zero but for rounding, as the gradient of a bias before a norm is
    overflows: bool = False
    branches: bool = False


def sample(x: Any, shape: Shape) -> Array:
    """An odd step meets every column of a tensor whose sizes are powers of two."""
    return np.broadcast_to(np.asarray(x), shape).flat[:: math.prod(shape) // _SAMPLE | 1]


def whole_width(low: Array, high: Array, free: Array) -> Width:
    tight = (high - low <= np.abs(low + high) * _TIGHT) & ~free
    return Width(float(tight.mean()), 1, float(np.median(high - low)))


def float_width(sizes: Array, radius: Array, dtype: str, definite: Array, term: float = 0) -> Width:
    """`definite` marks the elements that must be NaN or infinite.

    A sum that cancels is still judged if one term more or less would show. `term` is their mean size.
    """
    finite = np.isfinite(sizes)
    radius = np.where(~finite | np.isnan(radius), np.inf, radius)
    size = float(sizes[finite].mean()) if finite.any() else 0
    tight = (radius <= _TIGHT * np.maximum(np.where(finite, sizes, 0), max(size, term))) | definite
    middle = float(np.partition(radius, radius.size // 2)[radius.size // 2])
    vanishes = math.isfinite(middle) and size < middle * (0.25 if dtype == "float64" else 0.01)
    overflows = dtype not in FLOAT8 and bool((sizes[finite] > FORMATS[dtype].largest).any())  # those saturate
    return Width(float(tight.mean()), size, middle, vanishes, overflows)


def too_wide(widths: Mapping[str, Width], size_of_given: Callable[[bool], float], subject: str) -> str:
    """Why a pass would prove little, or "" if it would not.

    `size_of_given(is_gradient)` is the mean size of the upstream, or else of the first input.
    """
    for name, width in widths.items():
        if width.branches:
            return f"the {subject} branches on a value that rounding can change"
        if width.overflows:
            return f"the {subject} itself overflows in {name}"
        if width.tight >= _FEWEST:
            continue
        if width.vanishes and width.radius <= _scale_for(name, widths, size_of_given):
            continue
        if not math.isfinite(width.radius):
            return f"the {subject} leaves most of {name} undefined here"
        sizes = f"it is about {width.size:.2g}, and rounding alone can move it by {width.radius:.2g}"
        return f"{name} is too wide to tell: {sizes}"
    return ""


def _scale_for(name: str, widths: Mapping[str, Width], size_of_given: Callable[[bool], float]) -> float:
    """How near to zero an output that vanishes must be held: beside its fellows, or beside what goes in."""
    is_gradient = name.startswith("grad.")
    fellows = [one.size for other, one in widths.items() if other.startswith("grad.") == is_gradient]
    return max(_TIGHT * max(fellows), min(size_of_given(is_gradient), 1) / 64)
