"""How wide the intervals of a formula's output are."""

from typing import Any

import numpy as np

from opconform.reference.steps.edges import Edges
from opconform.reference.steps.running import name_of
from opconform.reference.steps.sampling import Sampler
from opconform.reference.steps.tape import source
from opconform.reference.steps.weakness import Width, float_width, sample, whole_width


def width_of(sampler: Sampler, edges: Edges, name: str) -> Width:
    exact, output = sampler.chain.exact[name], sampler.chain.program.outputs[name]
    if not exact.numel():
        return Width()

    def some(x: Any) -> Any:
        return sample(x, tuple(exact.shape))

    free, (first, second) = some(edges.free.get(name, False)), map(some, sampler.spreads[name])
    if not exact.is_floating_point():
        return whole_width(first.astype(np.float64), second.astype(np.float64), free)
    sizes, radius = np.abs(some(exact)), np.maximum(first, second * (4 / max(sampler.runs, 1)))
    definite = (np.isinf(sizes) & ~free) | some(edges.must_be_nan.get(name, False))
    return float_width(
        sizes,
        np.where(free, np.inf, radius),
        name_of(output.dtype),
        definite & (not name.startswith("grad.")),
        sampler.chain.terms.get(source(output), 0),
    )
