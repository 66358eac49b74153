"""The phrases of `instead`: what a library does in place of the op. A new one is a line in a table here."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from opconform.judging.hypotheses import (
    earlier_call,
    offsets,
    read_at,
    strides_ignored,
    tensors_of,
    uncast,
    with_tensors,
)
from opconform.judging.known.formulas import Formula
from opconform.judging.known.narrow import (
    accumulates_in_float32,
    accumulates_in_half,
    adds_in_any_order,
    rounds_every_step,
)
from opconform.judging.known.scenes import Scene
from opconform.reference import Call, Tensor
from opconform.reference.model.dtypes import FLOATS, Array, convert
from opconform.reference.model.layouts import FOUR_DIMENSIONAL


@dataclass(frozen=True)
class Reading:
    """The call as the library took it."""

    scene: Scene
    # For each element of the answer, its flat place in the scene's, or -1. None if nothing moved.
    places: Array | None = None

    def in_answer(self, mask: Array) -> Array:
        return mask if self.places is None else mask.reshape(-1)[self.places] & (self.places >= 0)


def _of_calls(change: Callable[[Call], Iterator[Call]]) -> Callable[[Scene], Iterator[Reading]]:
    return lambda scene: (Reading(scene.of(call)) for call in change(scene.call))


def _computed_in(dtype: str, call: Call) -> Iterator[Call]:
    def cast(tensor: Tensor) -> Tensor:
        return replace(tensor, values=convert(tensor.values, dtype), dtype=dtype)

    tensors = tensors_of(call)
    yield uncast(with_tensors(call, {name: cast(tensors[name]) for name in tensors if name != "index"}))


def _without_nan(call: Call) -> Iterator[Call]:
    """Each NaN becomes the value that changes no result."""
    if call.x.dtype not in FLOATS:
        return
    neutral = {"add": 0, "multiply": 1, "norm": 0}.get(call.declaration.traits.algebra, -math.inf)
    if call.op.endswith("min") or call.args.get("ord", 0) < 0:
        neutral = math.inf
    values = call.x.values
    yield with_tensors(
        call, {"x": replace(call.x, values=np.where(values != values, values.dtype.type(neutral), values))}
    )


def _single_arguments(call: Call) -> Iterator[Call]:
    names = [arg.name for arg in call.declaration.args if arg.kind == "number"]
    yield replace(call, args={**call.args, **{name: float(np.float32(call.args[name])) for name in names}})


def _last_duplicates(call: Call) -> Iterator[Call]:
    x = call.x
    if x.indices is not None:
        last = len(x.values) - 1 - np.unique(x.indices[:, ::-1], axis=1, return_index=True)[1]
        values = np.zeros_like(x.values)
        values[last] = x.values[last]
        yield with_tensors(call, {"x": replace(x, values=values)})


def _one_dense_dimension(call: Call) -> Iterator[Call]:
    """A kernel that takes the first dense dimension for the size of an entry."""
    x = call.x
    if x.indices is not None and x.values.ndim > 2 and x.values.size:
        shape = x.values.shape[:2]
        values = x.values.reshape(-1)[: math.prod(shape)].reshape(shape)
        cut = replace(x, values=values, shape=x.shape[: len(x.indices) + 1])
        yield replace(with_tensors(call, {"x": cut}), grad=None)


def _flattened_in_int32(scene: Scene, given: Sequence[Formula]) -> Iterator[Array]:
    """Entries are sorted and merged by a position that wraps around, and their indices remade from it."""
    x = scene.call.x
    if x.indices is None or scene.call.op != "coalesce":
        return
    sizes = x.shape[: len(x.indices)]
    steps = np.array([math.prod(sizes[axis + 1 :]) % 2**32 for axis in range(len(sizes))]).astype(np.int32)
    positions = (x.indices.astype(np.int32) * steps[:, None]).sum(0, np.int32).astype(np.int64)
    flat = replace(x, indices=positions[None] + 2**31, shape=(2**32, *x.values.shape[1:]))
    if scene.name != "indices":
        yield from scene.of(with_tensors(scene.call, {"x": flat})).accepted()
        return
    rest = np.unique(positions)
    indices: list[Array] = []
    for size in reversed(sizes):
        indices.insert(0, np.fmod(rest, size))  # C's remainder, which keeps the sign
        rest = (rest - indices[0]) // size
    if np.shape(indices) == scene.got.shape:
        yield np.array(indices) == scene.got


def _layouts_mixed_up(scene: Scene, reads: bool, writes: bool) -> Iterator[Reading]:
    """Tensors may be taken to have one layout that is not theirs: the plain one, or another's."""
    call, got = scene.call, scene.got
    tensors = {name: one for name, one in tensors_of(call).items() if name != "index" and one.layout != "coo"}
    layouts = [one.layout for one in (*tensors.values(), call.out) if one and one.layout != "any"]
    layouts = list(dict.fromkeys(["contiguous", *layouts]))

    def has(layout: str, ndim: int) -> bool:
        return ndim == 4 or (ndim > 0 and layout not in FOUR_DIMENSIONAL)

    for taken in layouts:
        misread = {
            name: read_at(one, call, offsets(one.shape, taken))
            for name, one in tensors.items()
            if reads and one.layout != taken and one.size and has(taken, one.ndim)
        }
        for count in range(len(misread) + 1):
            for names in itertools.combinations(misread, count):
                seen = (
                    scene.of(with_tensors(call, {name: misread[name] for name in names})) if names else scene
                )
                yield Reading(seen)
                for true in layouts * writes:
                    if true != taken and got.size and has(true, got.ndim) and has(taken, got.ndim):
                        yield _written_as(seen, taken, true)


def _written_as(scene: Scene, taken: str, true: str) -> Reading:
    got = scene.got
    written, read = offsets(got.shape, taken).reshape(-1), offsets(got.shape, true)
    writer = np.full(max(written.max(), read.max()) + 1, -1)
    writer[written] = np.arange(got.size)
    places, meant = writer[read], np.zeros(got.size, got.dtype)
    meant[places[places >= 0]] = got[places >= 0]
    return Reading(replace(scene, outputs={**scene.outputs, scene.name: meant.reshape(got.shape)}), places)


# These change the call, or where its answer goes. The answer is then judged as that call's.
READINGS: dict[str, Callable[[Scene], Iterator[Reading]]] = {
    "ignores strides": _of_calls(strides_ignored),
    "reads in another layout": partial(_layouts_mixed_up, reads=True, writes=False),
    "writes in another layout": partial(_layouts_mixed_up, reads=False, writes=True),
    "reads and writes in another layout": partial(_layouts_mixed_up, reads=True, writes=True),
    "drops NaN": _of_calls(_without_nan),
    "casts last": _of_calls(lambda call: iter([uncast(call)])),
    "computes in float32": _of_calls(partial(_computed_in, "float32")),
    "computes in float64": _of_calls(partial(_computed_in, "float64")),
    "rounds its arguments to float32": _of_calls(_single_arguments),
    "keeps the last duplicate": _of_calls(_last_duplicates),
    "keeps one dense dimension": _of_calls(_one_dense_dimension),
    "returns the result of an earlier call": _of_calls(lambda call: iter([earlier_call(call)] * call.repeat)),
}

GARBAGE = "returns garbage"

# These say how the result is computed. Each gives masks of the elements that it can be.
METHODS: dict[str, Callable[[Scene, Sequence[Formula]], Iterator[Array]]] = {
    "rounds every step": rounds_every_step,
    "accumulates in half precision": accumulates_in_half,
    "accumulates in half precision in any order": adds_in_any_order,
    "accumulates in float32": accumulates_in_float32,
    "flattens indices in int32": _flattened_in_int32,
    GARBAGE: lambda scene, given: iter([np.ones(scene.got.shape, bool)]),
}
