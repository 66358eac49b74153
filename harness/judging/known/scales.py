"""What a product of scaled operands gives if the scales are applied in bfloat16."""

from collections.abc import Iterator, Sequence

import numpy as np

from opconform.judging.criteria import Observation
from opconform.judging.known.expressions import Expression
from opconform.judging.known.spans import Span, widened
from opconform.reference.model.dtypes import FLOAT8, FORMATS, Array, convert


def _narrow(values: Array) -> Array:
    return convert(values, "bfloat16").astype(np.float64)


def scaled_in_bfloat16(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """Each scale is rounded, and its product with an operand may be. The sum is in float32."""
    if seen.call.x.dtype not in FLOAT8 or len(seen.call.inputs) != 4:
        return
    x, y, *scales = (one.values.astype(np.float64) for one in seen.call.inputs.values())
    scaled = []
    for operand, scale in zip((x, y), scales, strict=True):
        if not scale.size or np.remainder(operand.shape, scale.shape).any():
            return
        scaled.append(operand * np.kron(_narrow(scale), np.ones(np.floor_divide(operand.shape, scale.shape))))
    for left, right in (scaled, map(_narrow, scaled)):
        error = (x.shape[1] + 1) * FORMATS["float32"].unit * (np.abs(left) @ np.abs(right))
        yield widened(Span.point(left @ right), error).holds(seen.got)
