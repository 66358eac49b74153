"""The ops that make a block, or move its lanes about."""

import numpy as np

from opconform.simulator.ir import Op
from opconform.simulator.values import (
    Array,
    Builder,
    Function,
    Origins,
    Partial,
    Rule,
    Source,
    Value,
    data_of,
    filled,
    general,
    joint_origin,
    moving,
    origin_of,
    rearranged,
    spread,
    with_origin,
)


def _in_place(move: Function) -> Rule:
    """For a move that needs no axis at its full length."""
    return Rule(move, lambda value: Partial(move(value.data), move(value.origin)))


def _make_range(op: Op, _: Origins) -> Rule:
    start, end = int(op.attribute("start")), int(op.attribute("end"))
    return general(lambda: np.arange(start, end, dtype=np.int32)[None])


def _splat(op: Op, _: Origins) -> Rule:
    at = (slice(None), *[None] * len(op.output.shape))
    return _in_place(lambda array: array[at])


def _expand_dims(op: Op, _: Origins) -> Rule:
    at = (*[slice(None)] * (1 + int(op.attribute("axis"))), None)
    return _in_place(lambda array: array[at])


def _reshape(op: Op, _: Origins) -> Rule:
    before, after = op.inputs[0].shape, op.output.shape
    return _in_place(lambda array: filled(array, before).reshape(len(array), *after))


def _transpose(op: Op, _: Origins) -> Rule:
    order = (0, *[1 + int(axis) for axis in op.attribute("order").split(",")])
    return _in_place(lambda array: array.transpose(order))


def _pairing(join: Function, axis: int) -> Builder:
    def build(op: Op, _: Origins) -> Rule:
        def move(a: Array, b: Array) -> Array:
            shape = (max(len(a), len(b)), *op.inputs[0].shape)
            return join([spread(a, shape), spread(b, shape)], axis)

        return moving(move)

    return build


def _split(value: Value) -> tuple[Value, Value]:
    return value[..., 0], value[..., -1]


def _gather(op: Op, origins: Origins) -> Rule:
    axis, block = int(op.attribute("axis")), op.inputs[0].shape
    outside = origins.add(Source.GATHER, op)

    def gather(source: Value, index: Value) -> Value:
        wanted = data_of(index)
        at = np.clip(wanted.astype(np.intp), 0, block[axis] - 1)
        result = rearranged(lambda array: np.take_along_axis(filled(array, block), at, axis + 1), source)
        origin = joint_origin((result, index, Partial(at, (at != wanted) * outside)))
        return with_origin(data_of(result), origin)

    return general(gather)


def _histogram(op: Op, _: Origins) -> Rule:
    (bins,) = op.output.shape

    def histogram(value: Value, mask: Value = np.ones((1, 1), bool)) -> Value:  # noqa: B008
        data, live = data_of(value), data_of(mask)
        counted = filled(live & (data >= 0) & (data < bins), op.inputs[0].shape)
        programs = len(counted)
        slots = spread(data + bins * np.arange(programs)[:, None], counted.shape)[counted]
        counts = np.bincount(slots, minlength=programs * bins).astype(op.output.dtype)
        origin = np.maximum(origin_of(value) * live, origin_of(mask))
        return with_origin(counts.reshape(programs, bins), origin.max(1, keepdims=True))

    return general(histogram)


BUILDERS: dict[str, Builder] = {
    "tt.make_range": _make_range,
    "tt.splat": _splat,
    "tt.unsplat": lambda op, _: _in_place(lambda array: array.reshape(len(array))),
    "tt.expand_dims": _expand_dims,
    "tt.reshape": _reshape,
    "tt.trans": _transpose,
    "tt.join": _pairing(np.stack, -1),
    "tt.cat": _pairing(np.concatenate, 1),
    "tt.split": lambda op, _: general(_split),
    "tt.gather": _gather,
    "tt.histogram": _histogram,
}
