"""Whether a call's intervals are too wide to tell a right answer from a wrong one."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opconform.reference.steps.edges import Edges
from opconform.reference.steps.errors import format_of
from opconform.reference.steps.sampling import Sampler
from opconform.reference.steps.tape import source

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


def _sample(x: Any, like: Any) -> Any:
    """An odd step meets every column of a tensor whose sizes are powers of two."""
    return np.broadcast_to(np.asarray(x), like.shape).flat[:: like.numel() // _SAMPLE | 1]


def width_of(sampler: Sampler, edges: Edges, name: str) -> Width:
    exact, dtype = sampler.chain.exact[name], sampler.chain.program.outputs[name].dtype
    if not exact.numel():
        return Width()
    free = _sample(edges.free.get(name, False), exact)
    if not exact.is_floating_point():
        low, high = (_sample(one, exact).astype(np.float64) for one in sampler.spreads[name])
        tight = (high - low <= np.abs(low + high) * _TIGHT) & ~free
        return Width(float(tight.mean()), 1, float(np.median(high - low)))
    sizes, (peak, total) = np.abs(_sample(exact, exact)), sampler.spreads[name]
    radius = np.maximum(_sample(peak, exact), _sample(total, exact) * (4 / max(sampler.runs, 1)))
    finite = np.isfinite(sizes)
    radius = np.where(free | ~finite | np.isnan(radius), np.inf, radius)
    size, form = float(sizes[finite].mean()) if finite.any() else 0, format_of(dtype)
    # A sum that cancels is still judged if one term more or less would show.
    term = sampler.chain.terms.get(source(sampler.chain.program.outputs[name]), 0)
    tight = radius <= _TIGHT * np.maximum(sizes, max(size, term))
    if not name.startswith("grad."):
        tight |= (np.isinf(sizes) & ~free) | _sample(edges.must_be_nan.get(name, False), exact)
    middle = float(np.partition(radius, radius.size // 2)[radius.size // 2])
    vanishes = math.isfinite(middle) and size < middle * (0.25 if dtype.itemsize == 8 else 0.01)
    overflows = dtype.itemsize > 1 and bool((sizes[finite] > form.largest).any())  # float8 saturates
    return Width(float(tight.mean()), size, middle, vanishes, overflows)


def too_wide(widths: Mapping[str, Width], tensors: Mapping[str, Any]) -> str:
    """Why a pass would prove little, or "" if it would not."""
    for name, width in widths.items():
        if width.branches:
            return "the formula branches on a value that rounding can change"
        if width.overflows:
            return f"the formula itself overflows in {name}"
        if width.tight >= _FEWEST or (width.vanishes and width.radius <= _scale_for(name, widths, tensors)):
            continue
        if not math.isfinite(width.radius):
            return f"the formula leaves most of {name} undefined here"
        sizes = f"it is about {width.size:.2g}, and rounding alone can move it by {width.radius:.2g}"
        return f"{name} is too wide to tell: {sizes}"
    return ""


def _scale_for(name: str, widths: Mapping[str, Width], tensors: Mapping[str, Any]) -> float:
    """How near to zero an output that vanishes must be held: beside its fellows, or beside what goes in."""
    is_gradient = name.startswith("grad.")
    fellows = [one.size for other, one in widths.items() if other.startswith("grad.") == is_gradient]
    given = tensors["upstream."] if is_gradient else next(iter(tensors.values()))
    return max(_TIGHT * max(fellows), min(float(given.double().abs().nanmean()), 1) / 64)
