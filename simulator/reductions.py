"""The ops that apply a function of the kernel's to the lanes of a block: reduce, scan and map."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opconform.simulator.ir import Op
from opconform.simulator.values import (
    Array,
    Function,
    Rule,
    Value,
    data_of,
    general,
    rearranged,
    spread,
)

Combiner = Callable[[Sequence[Value]], Sequence[Value]]
Index = tuple[slice | int, ...]


def _aligned(values: Sequence[Value], block: tuple[int, ...]) -> list[Value]:
    """With the same full shape."""
    shape = (max([len(data_of(value)) for value in values]), *block)
    return [rearranged(functools.partial(_covering, shape=shape), value) for value in values]


def _covering(array: Array, shape: tuple[int, ...]) -> Array:
    return spread(array, (max(len(array), shape[0]), *shape[1:]))


def _along(axis: int, index: slice | int) -> Index:
    return (*[slice(None)] * axis, index)


def _part(values: Sequence[Value], at: Index) -> list[Value]:
    return [value[at] for value in values]


def _combined(combine: Combiner, operands: list[Value]) -> Sequence[Value]:
    """A combiner may return a constant, which has fewer axes."""
    shape, results = operands[0].shape, combine(operands)
    for result in results:
        if result.shape != shape:
            return _aligned([operands[0], *results], shape[1:])[1:]
    return results


def _results(values: Sequence[Value]) -> Value | Sequence[Value]:
    return values[0] if len(values) == 1 else values


def _reduce(op: Op, combine: Combiner) -> Rule:
    """Folds the upper half onto the lower until one lane is left, as the shuffles of a warp do."""
    axis, block = 1 + int(op.attribute("axis")), op.inputs[0].shape
    halves = [1 << level for level in reversed(range(block[axis - 1].bit_length() - 1))]
    levels = [(_along(axis, slice(half)), _along(axis, slice(half, None))) for half in halves]

    def reduce(*operands: Value) -> Value | Sequence[Value]:
        values: Sequence[Value] = _aligned(operands, block)
        for level in levels:
            values = _combined(combine, [value[half] for half in level for value in values])
        return _results(_part(values, _along(axis, 0)))

    return general(reduce)


def _scan(op: Op, combine: Combiner) -> Rule:
    """Each lane takes in the one 1, 2, 4, ... before it, as the shuffles of a warp do."""
    axis, block = 1 + int(op.attribute("axis")), op.inputs[0].shape
    order = _along(axis, slice(None, None, -1 if op.attribute("reverse") == "true" else 1))

    def join(a: Array, b: Array) -> Array:
        return np.concatenate(
            [_covering(a, (len(b), *a.shape[1:])), _covering(b, (len(a), *b.shape[1:]))], axis
        )

    def scan(*operands: Value) -> Value | Sequence[Value]:
        values, step = _part(_aligned(operands, block), order), 1
        while step < block[axis - 1]:
            earlier, own = (_part(values, _along(axis, part)) for part in (slice(-step), slice(step, None)))
            done, later = _part(values, _along(axis, slice(step))), _combined(combine, earlier + own)
            values = [rearranged(join, *pair) for pair in zip(done, later, strict=True)]
            step *= 2
        return _results(_part(values, order))

    return general(scan)


def _map(op: Op, combine: Combiner) -> Rule:
    """The function takes `pack` neighbouring lanes of each operand at a time."""
    pack, block = int(op.attribute("pack")), op.inputs[0].shape

    def unpacked(*lanes: Array) -> Array:
        return np.stack(np.broadcast_arrays(*lanes), -1).reshape(-1, *block)

    def apply(*operands: Value) -> Value | Sequence[Value]:
        flat = [rearranged(lambda array: array.reshape(len(array), -1), v) for v in _aligned(operands, block)]
        lanes = [_part([value], _along(1, slice(at, None, pack)))[0] for value in flat for at in range(pack)]
        results = _combined(combine, lanes)
        return _results(
            [rearranged(unpacked, *results[at : at + pack]) for at in range(0, len(results), pack)]
        )

    return general(apply)


BUILDERS: dict[str, Function] = {"tt.reduce": _reduce, "tt.scan": _scan, "tt.map_elementwise": _map}
