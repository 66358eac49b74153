"""The dtypes that hold quantised values, and which elements share a scale."""

from collections.abc import Mapping
from typing import Any

from opconform.reference.model.call import InvalidCall, Shape
from opconform.reference.model.dtypes import FLOAT8, FORMATS, RANGES

QUANTIZED = ("int8", "uint8", *FLOAT8, "int16", "uint16", "int32")

Args = Mapping[str, Any]


def whole_range(dtype: str) -> tuple[float, float]:
    return RANGES.get(dtype) or (-FORMATS[dtype].largest, FORMATS[dtype].largest)


def block_shape(shape: Shape, args: Args) -> Shape:
    """How many elements along each axis of x share a scale. Raises InvalidCall."""
    axis, block, ndim = args["axis"], args["block_size"], len(shape)
    if isinstance(block, tuple):
        if len(block) > ndim or min(block, default=0) < 1:
            raise InvalidCall("argument", f"block_size={list(block)} does not suit {ndim} dimensions")
        return (1,) * (ndim - len(block)) + block
    if block < 0:
        raise InvalidCall("argument", f"block_size={block} is negative")
    if axis is None and not block:
        return tuple([max(size, 1) for size in shape])
    if not -ndim <= (axis := -1 if axis is None else axis) < ndim:
        raise InvalidCall("axis", f"axis {axis} is out of range for {ndim} dimensions")
    across = [1 if block else max(size, 1) for size in shape]
    across[axis] = block or 1
    return tuple(across)


def scale_shape(shape: Shape, args: Args) -> Shape:
    """That of the scale and the zero point. Raises InvalidCall."""
    counts = [-(-size // block) for size, block in zip(shape, block_shape(shape, args), strict=True)]
    return tuple(counts) if args["block_size"] else () if args["axis"] is None else (counts[args["axis"]],)
