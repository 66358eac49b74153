"""The calls that a library answers in place of attention, a loss, an embedding, a pool or a resampling."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opconform.judging.hypotheses import with_tensors
from opconform.reference import Call, Tensor
from opconform.reference.model.dtypes import Array, convert
from opconform.reference.model.windows import pool_window


def _like_first(call: Call, values: Array) -> Tensor:
    return Tensor(convert(values, call.x.dtype), call.x.dtype, values.shape)


def _with_first(call: Call, values: Array) -> Call:
    return with_tensors(call, {next(iter(call.inputs)): _like_first(call, values)})


def finite_causal_mask(call: Call) -> Iterator[Call]:
    """The later keys' scores are only lowered by 10,000."""
    if call.args.get("causal") and call.result and len(call.inputs) == 3:
        queries, keys, _ = (one.shape[2] for one in call.inputs.values())
        mask = _like_first(call, np.triu(np.full((queries, keys), -1e4), 1))
        inputs = {**call.inputs, call.declaration.inputs[3].name: mask}
        yield replace(call, inputs=inputs, args={**call.args, "causal": False})


def floored_logits(call: Call) -> Iterator[Call]:
    if call.x.values.ndim > 1 and call.x.values.size:
        logits = call.x.values.astype(np.float64)
        yield _with_first(call, np.maximum(logits, logits.max(1, keepdims=True) - 64))


def padding_row_zeroed(call: Call) -> Iterator[Call]:
    if (row := call.args.get("padding_idx")) is not None and call.result:
        table = call.x.values.copy()
        table[row] = 0
        yield _with_first(call, table)


def ignored_targets_counted(call: Call) -> Iterator[Call]:
    """The mean is then a sum, in which each class weighs 1 over the number of all targets."""
    if "ignore_index" in call.args and call.result and call.x.ndim > 1 and call.x.size:
        classes = call.x.shape[1]
        weight = _like_first(call, np.full(classes, classes / call.x.size))
        inputs = {**call.inputs, call.declaration.inputs[2].name: weight}
        yield replace(call, inputs=inputs, args={**call.args, "reduction": "sum"})


def first_for_one(call: Call) -> Iterator[Call]:
    """Along an axis that shrinks to one element, each element stands for the first."""
    if call.result and len(call.result.shape) == call.x.values.ndim:
        first = call.x.values[tuple([slice(1 if size == 1 else None) for size in call.result.shape])]
        yield _with_first(call, np.broadcast_to(first, call.x.shape))


def whole_windows(call: Call) -> Iterator[Call]:
    """An average divides by all the taps of its window, also where that hangs over the padding."""
    if call.result and "divisor_override" in call.args:
        taps = math.prod([slide.kernel for slide in pool_window(call).slides])
        yield replace(call, args={**call.args, "divisor_override": taps})
