"""The expectations of many small calls at once.

On a few elements, NumPy takes longer to start an operation than to do it. Calls of one op along rows of one
length are therefore stacked into a single call, whose outputs are then split among them.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from opconform.reference.bounds.intervals import Expected
from opconform.reference.engine import Expectation, completed, expect, result_type
from opconform.reference.model.axes import from_rows, plain_axes, to_rows
from opconform.reference.model.call import Call, InvalidCall, Tensor, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import Array
from opconform.reference.model.signature import Signature
from opconform.reference.rows import SMALL

Axes = tuple[int, ...]


def expect_stacked(calls: Sequence[Call], dialect: Mapping[str, str]) -> dict[int, Expectation]:
    """What `expect` gives, by position, for those of the calls that can be stacked with another."""
    alike: defaultdict[tuple[Any, ...], dict[int, tuple[Call, Axes]]] = defaultdict(dict)
    for position, call in enumerate(calls):
        op, x = call.declaration, call.x
        if not op.rows_apart or call.out or call.grad or call.spread or not 0 < x.values.size <= SMALL:
            continue
        # A bound may depend on whether a row runs over several axes, so those calls stay alone.
        if len(axes := _row_axes(call)) == 1:
            others = [call.args[name] for name in _other_arguments(op.signature)]
            alike[op.name, op.origin, x.dtype, x.shape[axes[0]], *others][position] = call, axes
    found: dict[int, Expectation] = {}
    for members in alike.values():
        if len(members) > 1:
            with suppress(InvalidCall, UndefinedCall):
                found |= zip(members, _expect_together(list(members.values()), dialect), strict=False)
    return found


def _row_axes(call: Call) -> Axes:
    axis = call.declaration.signature.axis
    return plain_axes(call.args[axis.name], call.x.ndim) if axis and len(call.inputs) == 1 else ()


@functools.lru_cache(256)
def _other_arguments(signature: Signature) -> list[str]:
    """Those that say more than where the rows lie, in the input and in the outputs."""
    keeps = [output.keeps for output in signature.outputs]
    return [arg.name for arg in signature.args if arg is not signature.axis and arg.name not in keeps]


def _expect_together(members: list[tuple[Call, Axes]], dialect: Mapping[str, str]) -> list[Expectation]:
    """One for each call, or none at all."""
    calls, axes = zip(*members, strict=True)
    answers, first = Dialect(dialect), calls[0]
    results = [result_type(call, answers) for call in calls]
    rows = [to_rows(call.x.values, along) for call, along in zip(calls, axes, strict=True)]
    values = np.concatenate(rows)
    x = Tensor(values, first.x.dtype, values.shape)
    op = first.declaration
    assert op.signature.axis
    args = {**first.args, op.signature.axis.name: 1}
    together = expect(Call(op.name, {op.inputs[0].name: x}, args, declaration=op), dialect)
    # One row may leave the whole stack undefined, and a set of valid answers cannot be cut up.
    if not together.outputs or any(output.accepts for output in together.outputs.values()):
        return []
    answers.asked |= together.call.dialect
    found, start = [], 0
    for call, result, along, own in zip(calls, results, axes, rows, strict=True):
        part = slice(start, start := start + len(own))
        outputs = {
            name: _share(output, part, result.shape, None if op.signature.reduces else along)
            for name, output in together.outputs.items()
        }
        found.append(Expectation(completed(call, result, result, answers), outputs, provisional=True))
    return found


def _share(output: Expected, part: slice, shape: tuple[int, ...], axes: Axes | None) -> Expected:
    """Some rows of a stacked output, in their own call's shape. `axes` is None if they were reduced."""

    def cut(array: Array) -> Array:
        return array[part].reshape(shape) if axes is None else from_rows(array[part], shape, axes)

    low = cut(output.low)
    high = low if output.high is output.low else cut(output.high)
    also = None if output.also is None else cut(np.broadcast_to(output.also, output.shape))
    return Expected(output.dtype, cut(output.exact), low, high, also)
