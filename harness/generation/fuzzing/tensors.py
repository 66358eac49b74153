"""Generated sizes, values and layouts."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from opconform.case import Number, TensorSpec
from opconform.generation.fills import FILLS, FLOAT_FILLS
from opconform.generation.fuzzing.choices import Choices
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, FORMATS, NUMPY, RANGES, Array
from opconform.reference.model.layouts import FOUR_DIMENSIONAL

_MOST_ELEMENTS = 1 << 17
_WRITTEN_OUT = 12  # elements up to which each value may be chosen by itself

_SHORT = (1, 2, 3, 4, 5, 2, 3, 4, 8, 7, 1, 6, 2, 3, 16, 9, 1, 2, 3, 4, 5, 8, 2, 0)
# For the one long dimension, the power of two above it. 0 is for none.
_BITS = (*[0] * 36, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8, 8, 9, 9, 10, 10, 11, 11, 11, 12, 12, 13, 14, 17)

_ANY_FILLS = tuple(name for name in FILLS if name != "indices")
_FILLS = {
    True: ("normal", *_ANY_FILLS, "normal", "normal", "cancelling", "one_nan"),
    False: ("normal", *[name for name in _ANY_FILLS if name not in FLOAT_FILLS]),
}


def sizes(choices: Choices, count: int, favoured: Sequence[int] = ()) -> list[int]:
    """Short dimensions, of which one, most often a favoured one, may be long."""
    found = [choices.pick(f"size {place}", _SHORT) for place in range(count)]
    place, room = -1, 2048
    if count and (bits := choices.pick("long", _BITS)):
        bits = choices.between("longest", 15, 17) if bits == 17 else bits
        half = 1 << (bits - 1)
        anywhere = half + choices.below("length", half)
        length = choices.pick("edge", (anywhere, half, half + 1, anywhere, 2 * half - 1, anywhere // 16 * 16))
        place = choices.pick("long place", [*favoured, *favoured, *favoured, *range(count)])
        room = min(_MOST_ELEMENTS, max(4 * length, 4096))
        found[place] = length
        if choices.one_in("second long", 8) and bits < 9:
            found[choices.below("second place", count)] = choices.between("second length", 15, 130)
            room = 16384
    # An empty dimension counts as 1, since another tensor of the call may lack it.
    while math.prod([size for size in found if size]) > room:
        found[max((at for at in range(count) if at != place), key=found.__getitem__)] //= 2
    return found


@functools.cache
def _notable(dtype: str) -> tuple[Number, ...]:
    if dtype not in FLOATS:
        least, most = RANGES[dtype]
        near = [0, 1, 2, -1, 3, -7, 100, most, least, most - 1, 256, 2**24 + 1, 2**31, 2**32, 2**53 + 1]
        return tuple(value for value in near if least <= value <= most)
    form, whole = FORMATS[dtype], 2.0 ** FORMATS[dtype].precision
    edges = (form.largest, -form.largest, form.smallest_normal, form.smallest_subnormal, whole, -whole)
    usual = (0.0, 1.0, -1.0, 2.0, 0.5, 3.0, -0.0, 0.1, -100.0, 1000.0, 1 + 2 / whole)
    return (*usual, math.nan, math.inf, -math.inf, -math.nan, math.nan, *edges)


def layout(choices: Choices, name: str, allowed: Sequence[str], ndim: int) -> str:
    """Mostly the first that is allowed."""
    fitting = [one for one in allowed if ndim == 4 or one not in FOUR_DIMENSIONAL] or ["contiguous"]
    return choices.pick(f"{name} layout", [*fitting[:1] * (len(fitting) + 1), *fitting[1:]])


def tensor(
    choices: Choices,
    name: str,
    dtype: str,
    shape: Shape,
    layout: str,
    along: tuple[int, ...] | None = None,
    indices: Array | None = None,
) -> TensorSpec:
    """Values by one of the probes' fills, with a few notable ones put in; or, if few, one by one."""
    held = shape if indices is None else (indices.shape[1], *shape[len(indices) :])
    size, notable = math.prod(held), _notable(dtype)
    if 0 < size <= _WRITTEN_OUT and layout != "broadcast" and not choices.one_in(f"{name} filled", 2):
        values = np.array([choices.pick(f"{name} {at}", notable) for at in range(size)], NUMPY[dtype])
        return TensorSpec(dtype, shape, layout, values.reshape(held), indices=indices)
    planted = []
    for number in range(choices.pick(f"{name} planted", (0, 0, 0, 1, 1, 2)) if size else 0):
        anywhere = choices.below(f"{name} at {number}", size)
        flat = choices.pick(f"{name} end {number}", (anywhere, size - 1, anywhere, 0))
        index = tuple([int(at) for at in np.unravel_index(flat, held)])
        planted.append((index, choices.pick(f"{name} value {number}", notable)))
    fill = choices.pick(f"{name} fill", _FILLS[dtype in FLOATS])
    seed = choices.below(f"{name} seed", 1 << 20)
    return TensorSpec(
        dtype, shape, layout, fill=fill, seed=seed, along=along, set=tuple(planted), indices=indices
    )
