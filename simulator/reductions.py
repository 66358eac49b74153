"""The ops that apply a function of the kernel's to the lanes of a block: reduce, scan and map."""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np

from opconform.simulator import elementwise
from opconform.simulator.ir import Op
from opconform.simulator.values import (
    Array,
    Function,
    Origins,
    Rule,
    Value,
    data_of,
    filled,
    general,
    rearranged,
    spread,
)

Combiner = Callable[[Sequence[Value]], Sequence[Value]]
Index = tuple[slice | int, ...]

# Up to this length each lane takes in the one 1, 2, 4, ... before it, as in a warp. That has fewest steps.
_SHORT_SCAN = 16
_TOTAL = re.compile(r"arith\.(add|mul|max|min|and|or|xor)")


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


def _single_op(op: Op) -> Function | None:
    """The combiner as a function of two arrays, if it is one op that makes no undefined lane."""
    (inner, *rest), parameters = op.regions[0][0].ops, op.regions[0][0].parameters
    is_whole = [one.operands for one in rest] == [inner.results] and len(op.regions[0]) == 1
    if is_whole and _TOTAL.match(inner.name) and inner.operands == [name for name, _ in parameters]:
        return elementwise.BUILDERS[inner.name](inner, Origins()).defined
    return None


def _reduce(op: Op, combine: Combiner) -> Rule:
    """Folds the upper half onto the lower until one lane is left, as the shuffles of a warp do."""
    axis, block = 1 + int(op.attribute("axis")), op.inputs[0].shape
    halves = [1 << level for level in reversed(range(block[axis - 1].bit_length() - 1))]
    levels = [(_along(axis, slice(half)), _along(axis, slice(half, None))) for half in halves]
    single, first = _single_op(op), _along(axis, 0)

    def reduce(*operands: Value) -> Value | Sequence[Value]:
        if single and isinstance(array := operands[0], np.ndarray):
            array = filled(array, block)
            for lower, upper in levels:
                array = single(array[lower], array[upper])
            return array[first]
        values: Sequence[Value] = _aligned(operands, block)
        for level in levels:
            values = _combined(combine, [value[half] for half in level for value in values])
        return _results(_part(values, first))

    return general(reduce)


def _scan(op: Op, combine: Combiner) -> Rule:
    axis, block = 1 + int(op.attribute("axis")), op.inputs[0].shape
    order = _along(axis, slice(None, None, -1 if op.attribute("reverse") == "true" else 1))

    def part(values: Sequence[Value], *bounds: int | None) -> list[Value]:
        return _part(values, _along(axis, slice(*bounds)))

    def woven(pieces: Sequence[Sequence[Value]], places: Sequence[slice], length: int) -> list[Value]:
        def weave(*arrays: Array) -> Array:
            shape = (max(map(len, arrays)), *block[: axis - 1], length, *block[axis:])
            whole = np.empty(shape, arrays[0].dtype)
            for array, place in zip(arrays, places, strict=True):
                whole[_along(axis, place)] = array
            return whole

        return [rearranged(weave, *parts) for parts in zip(*pieces, strict=True)]

    def scanned(values: Sequence[Value], length: int) -> Sequence[Value]:
        if length > _SHORT_SCAN:  # scan the sums of neighbours, which is half the work, and fill in the rest
            odd = scanned(
                _combined(combine, part(values, 0, None, 2) + part(values, 1, None, 2)), length // 2
            )
            even = _combined(combine, part(odd, -1) + part(values, 2, None, 2))
            return woven(
                [part(values, 1), odd, even], [slice(1), slice(1, None, 2), slice(2, None, 2)], length
            )
        for step in [1 << level for level in range(length.bit_length() - 1)]:
            later = _combined(combine, part(values, -step) + part(values, step, None))
            values = woven([part(values, step), later], [slice(step), slice(step, None)], length)
        return values

    def scan(*operands: Value) -> Value | Sequence[Value]:
        return _results(_part(scanned(_part(_aligned(operands, block), order), block[axis - 1]), order))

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
