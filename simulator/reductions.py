"""The ops that apply a function of the kernel's to the lanes of a block: reduce, scan and map."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opconform.simulator.ir import Op
from opconform.simulator.values import (
    Array,
    Function,
    Partial,
    Rule,
    Value,
    data_of,
    general,
    rearranged,
    spread,
)

Combiner = Callable[[Sequence[Value]], Sequence[Value]]


def _aligned(values: Sequence[Value], block: tuple[int, ...]) -> list[Value]:
    """With the same full shape."""
    shape = (max([len(data_of(value)) for value in values]), *block)
    return [rearranged(functools.partial(_covering, shape=shape), value) for value in values]


def _covering(array: Array, shape: tuple[int, ...]) -> Array:
    return spread(array, (max(len(array), shape[0]), *shape[1:]))


def _part(values: Sequence[Value], axis: int, index: slice | int) -> list[Value]:
    at = (*[slice(None)] * axis, index)
    return [rearranged(lambda array: array[at], v) if type(v) is Partial else v[at] for v in values]  # type: ignore[index]


def _combined(combine: Combiner, left: list[Value], right: list[Value]) -> list[Value]:
    """A combiner may return a constant, which has fewer axes."""
    shape = data_of(left[0]).shape
    return [
        value if data_of(value).shape == shape else _aligned([left[0], value], shape[1:])[1]
        for value in combine(left + right)
    ]


def _results(values: Sequence[Value]) -> Value | Sequence[Value]:
    return values[0] if len(values) == 1 else values


def _reduce(op: Op, combine: Combiner) -> Rule:
    """Folds the upper half onto the lower until one lane is left, as the shuffles of a warp do."""
    axis, block = 1 + int(op.attribute("axis")), op.inputs[0].shape

    def reduce(*operands: Value) -> Value | Sequence[Value]:
        values, half = _aligned(operands, block), block[axis - 1]
        while half := half // 2:
            values = _combined(
                combine, _part(values, axis, slice(half)), _part(values, axis, slice(half, None))
            )
        return _results(_part(values, axis, 0))

    return general(reduce)


def _scan(op: Op, combine: Combiner) -> Rule:
    """Each lane takes in the one 1, 2, 4, ... before it, as the shuffles of a warp do."""
    axis, block = 1 + int(op.attribute("axis")), op.inputs[0].shape
    order = slice(None, None, -1 if op.attribute("reverse") == "true" else 1)

    def join(a: Array, b: Array) -> Array:
        return np.concatenate(
            [_covering(a, (len(b), *a.shape[1:])), _covering(b, (len(a), *b.shape[1:]))], axis
        )

    def scan(*operands: Value) -> Value | Sequence[Value]:
        values, step = _part(_aligned(operands, block), axis, order), 1
        while step < block[axis - 1]:
            later = _combined(
                combine, _part(values, axis, slice(-step)), _part(values, axis, slice(step, None))
            )
            done = _part(values, axis, slice(step))
            values = [rearranged(join, *pair) for pair in zip(done, later, strict=True)]
            step *= 2
        return _results(_part(values, axis, order))

    return general(scan)


def _map(op: Op, combine: Combiner) -> Rule:
    """The function takes `pack` neighbouring lanes of each operand at a time."""
    pack, block = int(op.attribute("pack")), op.inputs[0].shape

    def unpacked(*lanes: Array) -> Array:
        return np.stack(np.broadcast_arrays(*lanes), -1).reshape(-1, *block)

    def apply(*operands: Value) -> Value | Sequence[Value]:
        flat = [rearranged(lambda array: array.reshape(len(array), -1), v) for v in _aligned(operands, block)]
        lanes = [_part([value], 1, slice(at, None, pack))[0] for value in flat for at in range(pack)]
        results = _combined(combine, lanes, [])
        return _results(
            [rearranged(unpacked, *results[at : at + pack]) for at in range(0, len(results), pack)]
        )

    return general(apply)


BUILDERS: dict[str, Function] = {"tt.reduce": _reduce, "tt.scan": _scan, "tt.map_elementwise": _map}
