"""The phrases of `instead`: what a library does in place of the op. A new one is a line in a table here."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opconform.judging.criteria import Observation
from opconform.judging.hypotheses import (
    data_tensors,
    earlier_call,
    read_at,
    strides_ignored,
    uncast,
    with_tensors,
)
from opconform.judging.known.expressions import Expression
from opconform.judging.known.graphs import counts_in_another_order, skips_casts
from opconform.judging.known.layers import one_pass_variance, rounded_statistics
from opconform.judging.known.narrow import (
    accumulates_in_float32,
    accumulates_in_half,
    adds_in_any_order,
    rounds_every_step,
)
from opconform.judging.known.predictions import accepted
from opconform.judging.known.scales import scaled_in_bfloat16
from opconform.judging.known.shortcuts import (
    finite_causal_mask,
    first_for_one,
    floored_logits,
    ignored_targets_counted,
    padding_row_zeroed,
    whole_windows,
)
from opconform.judging.known.spans import Span, widened
from opconform.reference import Call, Tensor
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, FORMATS, RANGES, Array, convert, dtype_name
from opconform.reference.model.layouts import (
    BLOCKS,
    FOUR_DIMENSIONAL,
    blocked_shape,
    element_strides,
    from_blocks,
)
from opconform.reference.model.placement import offsets

_Layout = tuple[str, Shape | None]  # its name, and any explicit strides


@dataclass(frozen=True)
class Misreading:
    """The call as the library took it."""

    seen: Observation
    # For each element of the answer, its flat place in the seen's, or -1. None if nothing moved.
    places: Array | None = None

    def in_answer(self, mask: Array) -> Array:
        return mask if self.places is None else mask.reshape(-1)[self.places] & (self.places >= 0)


def _of_calls(change: Callable[[Call], Iterator[Call]]) -> Callable[[Observation], Iterator[Misreading]]:
    return lambda seen: (Misreading(seen.of(call)) for call in change(seen.call))


def _with_first(call: Call, **changes: Any) -> Call:
    return with_tensors(call, {next(iter(call.inputs)): replace(call.x, **changes)})


def _computed_in(dtype: str, call: Call) -> Iterator[Call]:
    def cast(tensor: Tensor) -> Tensor:
        return replace(tensor, values=convert(tensor.values, dtype), dtype=dtype)

    yield uncast(with_tensors(call, {name: cast(one) for name, one in data_tensors(call).items()}))


def _without_nan(call: Call) -> Iterator[Call]:
    """Each NaN becomes the value that changes no result."""
    if call.x.dtype not in FLOATS:
        return
    op = call.declaration
    neutral = {"add": 0, "multiply": 1, "norm": 0}.get(op.algebra, -math.inf)
    orders = [call.args[arg.name] or 0 for arg in op.args if arg.kind == "number" and op.algebra == "norm"]
    if op.stray == "small" or min(orders, default=0) < 0:
        neutral = math.inf
    values = call.x.values
    yield _with_first(call, values=np.where(values != values, values.dtype.type(neutral), values))


def _single_arguments(call: Call) -> Iterator[Call]:
    names = [arg.name for arg in call.declaration.args if arg.kind == "number"]
    yield replace(call, args={**call.args, **{name: float(np.float32(call.args[name])) for name in names}})


def _not_stable(call: Call) -> Iterator[Call]:
    if call.args.get("stable"):
        yield replace(call, args={**call.args, "stable": False})


def _last_duplicates(call: Call) -> Iterator[Call]:
    x = call.x
    if x.indices is not None:
        last = len(x.values) - 1 - np.unique(x.indices[:, ::-1], axis=1, return_index=True)[1]
        values = np.zeros_like(x.values)
        values[last] = x.values[last]
        yield _with_first(call, values=values)


def _one_dense_dimension(call: Call) -> Iterator[Call]:
    """A kernel that takes the first dense dimension for the size of an entry."""
    x = call.x
    if x.indices is not None and x.values.ndim > 2 and x.values.size:
        shape = x.values.shape[:2]
        values = x.values.reshape(-1)[: math.prod(shape)].reshape(shape)
        yield replace(_with_first(call, values=values, shape=x.shape[: len(x.indices) + 1]), grad=None)


def _first_keys(call: Call) -> Iterator[Call]:
    if call.declaration.algebra == "attention" and len(call.inputs) == 3:
        cut = {name: one.values[:, :, : call.x.shape[2]] for name, one in call.inputs.items()}
        yield with_tensors(call, {name: Tensor(one, call.x.dtype, one.shape) for name, one in cut.items()})


def _flattened_in_int32(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """Entries are sorted and merged by a position that wraps around, and their indices remade from it."""
    x = seen.call.x
    if x.indices is None or not seen.call.declaration.outputs[1:]:
        return
    sizes = x.shape[: len(x.indices)]
    steps = np.array([math.prod(sizes[axis + 1 :]) % 2**32 for axis in range(len(sizes))]).astype(np.int32)
    positions = (x.indices.astype(np.int32) * steps[:, None]).sum(0, np.int32).astype(np.int64)
    if seen.name != seen.call.declaration.outputs[1]:  # which holds the indices
        flat = _with_first(seen.call, indices=positions[None] + 2**31, shape=(2**32, *x.values.shape[1:]))
        yield from accepted(seen.of(flat))
        return
    rest = np.unique(positions)
    indices: list[Array] = []
    for size in reversed(sizes):
        indices.insert(0, np.fmod(rest, size))  # C's remainder, which keeps the sign
        rest = (rest - indices[0]) // size
    if np.shape(indices) == seen.got.shape:
        yield np.array(indices) == seen.got


def _saturated_pairs(seen: Observation, given: Sequence[Expression]) -> Iterator[Array]:
    """As VPMADDUBSW multiplies bytes. It takes an unsigned first operand, so a signed one is shifted."""
    call, op = seen.call, seen.call.declaration
    scaled = op.algebra == "scaled_product"
    if not (seen.expected and (scaled or (op.signature.reduces and len(call.inputs) == len(op.inputs) == 2))):
        return
    tensors = [one.values for one in call.inputs.values()]
    x, y = (one.astype(np.int64) for one in tensors[:2])
    x, y, shift = np.atleast_2d(x), y[:, None] if y.ndim == 1 else y, 128 * (call.x.dtype == "int8")
    if x.shape[-1:] != y.shape[-2:-1]:
        return
    total = x @ y
    for k in range(0, x.shape[-1], 2):
        pair = (x[..., k : k + 2] + shift) @ y[..., k : k + 2, :]
        total += pair.clip(*RANGES["int16"]) - pair
    if scaled:
        if tensors[2].size == len(tensors[3]) == 1:  # one scale for x, and for y at most one a column
            lost = (total - x @ y) * tensors[2].astype(np.float64) * tensors[3]
            low, high = (end.astype(np.float64) + lost for end in (seen.expected.low, seen.expected.high))
            slack = 4 * FORMATS[seen.expected.dtype].unit * (np.abs(lost) + np.abs(low))
            yield widened(Span(low, high), slack).holds(seen.got)
        return
    for whole in (total, total.astype(np.float32).astype(np.int64)) if total.size == seen.got.size else ():
        stored = whole.clip(*RANGES.get(dtype_name(seen.got), (None, 2**62)))
        yield stored.astype(seen.got.dtype).reshape(seen.got.shape) == seen.got


def _places(shape: Shape, layout: _Layout) -> Array | None:
    """Where each element lies in memory, if a tensor of this shape can have the layout."""
    name, strides = layout
    ranks = [len(strides)] if strides else [4] if name in FOUR_DIMENSIONAL else range(1, 65)
    if len(shape) not in ranks or not math.prod(shape):
        return None
    if name not in BLOCKS:
        return offsets(shape, element_strides(shape, name, strides))
    stored = blocked_shape(shape, name)
    return from_blocks(np.arange(math.prod(stored)).reshape(stored))[:, : shape[1]]


def _layouts_mixed_up(seen: Observation, reads: bool, writes: bool) -> Iterator[Misreading]:
    """Tensors may be taken to have one layout that is not theirs: the plain one, or another's."""
    call = seen.call
    tensors = {name: one for name, one in data_tensors(call).items() if one.layout != "coo"}
    own = [(one.layout, one.strides) for one in (*tensors.values(), call.out) if one and one.layout != "any"]
    layouts: list[_Layout] = list(dict.fromkeys([("contiguous", None), *own]))
    # The layout that an output truly has is open only where the library made it.
    supplied = call.out and call.out.layout != "any" and seen.name == call.declaration.outputs[0]
    trues = own[-1:] if supplied else layouts
    for taken in layouts:
        misread = {
            name: read_at(one, call, places)
            for name, one in tensors.items()
            if reads
            and (one.layout, one.strides) != taken
            and (places := _places(one.shape, taken)) is not None
        }
        for count in range(len(misread) + 1):
            for names in itertools.combinations(misread, count):
                other = (
                    seen.of(with_tensors(call, {name: misread[name] for name in names})) if names else seen
                )
                yield Misreading(other)
                for true in trues * writes:
                    written, read = _places(seen.got.shape, taken), _places(seen.got.shape, true)
                    if true != taken and written is not None and read is not None:
                        yield _written_as(other, written.reshape(-1), read)


def _written_as(seen: Observation, written: Array, read: Array) -> Misreading:
    """Of several elements that are written to one place, the last stays."""
    got, order = seen.got, np.argsort(written, kind="stable")
    writers = order[np.searchsorted(written[order], read, "right") - 1]
    places, meant = np.where(written[writers] == read, writers, -1), np.zeros(got.size, got.dtype)
    meant[places[places >= 0]] = got[places >= 0]
    return Misreading(replace(seen, outputs={**seen.outputs, seen.name: meant.reshape(got.shape)}), places)


# These change the call, or where its answer goes. The answer is then judged as that call's.
READINGS: dict[str, Callable[[Observation], Iterator[Misreading]]] = {
    "ignores strides": _of_calls(strides_ignored),
    "reads in another layout": partial(_layouts_mixed_up, reads=True, writes=False),
    "writes in another layout": partial(_layouts_mixed_up, reads=False, writes=True),
    "reads and writes in another layout": partial(_layouts_mixed_up, reads=True, writes=True),
    "drops NaN": _of_calls(_without_nan),
    "casts last": _of_calls(lambda call: iter([uncast(call)])),
    "computes in float32": _of_calls(partial(_computed_in, "float32")),
    "computes in float64": _of_calls(partial(_computed_in, "float64")),
    "rounds its arguments to float32": _of_calls(_single_arguments),
    "takes ties in any order": _of_calls(_not_stable),
    "keeps the last duplicate": _of_calls(_last_duplicates),
    "keeps one dense dimension": _of_calls(_one_dense_dimension),
    "keeps as many keys as queries": _of_calls(_first_keys),
    "masks with -10000": _of_calls(finite_causal_mask),
    "floors logits at 64 below the greatest": _of_calls(floored_logits),
    "zeroes the padding row": _of_calls(padding_row_zeroed),
    "counts ignored targets": _of_calls(ignored_targets_counted),
    "takes the first element for a size of 1": _of_calls(first_for_one),
    "divides by the whole window": _of_calls(whole_windows),
    "returns the result of an earlier call": _of_calls(lambda call: iter([earlier_call(call)] * call.repeat)),
}

GARBAGE = "returns garbage"

# These say how the result is computed. Each gives masks of the elements that it can be.
METHODS: dict[str, Callable[[Observation, Sequence[Expression]], Iterator[Array]]] = {
    "rounds every step": rounds_every_step,
    "accumulates in half precision": accumulates_in_half,
    "accumulates in half precision in any order": adds_in_any_order,
    "accumulates in float32": accumulates_in_float32,
    "rounds its statistics": rounded_statistics,
    "takes the variance in one pass": one_pass_variance,
    "scales in bfloat16": scaled_in_bfloat16,
    "flattens indices in int32": _flattened_in_int32,
    "saturates pairs of products in int16": _saturated_pairs,
    "skips casts": skips_casts,
    "counts positions in another order": counts_in_another_order,
    GARBAGE: lambda seen, given: iter([np.ones(seen.got.shape, bool)]),
}
