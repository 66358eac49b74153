"""The expectations of many small calls at once.

On a few elements, NumPy takes longer to start an operation than to do it. Calls of one op along rows of one
length are therefore stacked into a single call, whose outputs are then dealt back to them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opconform.reference.axes import from_rows, to_rows
from opconform.reference.call import Call, InvalidCall, Tensor, TensorType, UndefinedCall
from opconform.reference.dialects import Dialect
from opconform.reference.dtypes import Array
from opconform.reference.engine import Expectation, expect, result_type
from opconform.reference.intervals import Expected
from opconform.reference.ops import OPS
from opconform.reference.records import record

_SMALL = 512  # elements


@record
class _Member:
    position: int
    call: Call
    axes: tuple[int, ...]
    result: TensorType
    asked: dict[str, str]


def expect_stacked(calls: Sequence[Call], dialect: Mapping[str, str]) -> dict[int, Expectation]:
    """What `expect` gives, by position, for those of the calls that can be stacked with another."""
    stacks: defaultdict[tuple[Any, ...], list[_Member]] = defaultdict(list)
    for position, call in enumerate(calls):
        x, axes_of = call.x, OPS[call.op].row_axes
        if not axes_of or call.out or call.grad or not 0 < x.values.size <= _SMALL:
            continue
        answers = Dialect(dialect)
        try:
            result, axes = result_type(call, answers), axes_of(call, answers)
        except (InvalidCall, UndefinedCall):
            continue
        # A bound may depend on whether a row runs over several axes. And the reference's own rounding,
        # which varies with the order in memory, can move the end of a float64 interval.
        if len(axes) == 1 and result.dtype != "float64":
            others = [value for name, value in call.args.items() if name not in ("axis", "keepdims")]
            stacks[call.op, x.dtype, x.shape[axes[0]], *others].append(
                _Member(position, call, axes, result, answers.asked)
            )
    found: dict[int, Expectation] = {}
    for members in stacks.values():
        if len(members) > 1:
            found |= _expect_together(members, dialect)
    return found


def _expect_together(members: list[_Member], dialect: Mapping[str, str]) -> dict[int, Expectation]:
    first = members[0].call
    rows = [to_rows(member.call.x.values, member.axes) for member in members]
    values = np.concatenate(rows)
    stacked = Call(first.op, {"x": Tensor(values, first.x.dtype, values.shape)}, {**first.args, "axis": 1})
    together = expect(stacked, dialect)
    # One row may leave the whole stack undefined, and a set of valid answers cannot be cut up.
    if not together.outputs or any(output.accepts for output in together.outputs.values()):
        return {}
    reduces = OPS[first.op].traits.structure == "reduction"
    found, start = {}, 0
    for member, own in zip(members, rows, strict=True):
        part, call, result = slice(start, start := start + len(own)), member.call, member.result
        outputs = {
            name: _dealt(output, part, result.shape, None if reduces else member.axes)
            for name, output in together.outputs.items()
        }
        asked = {**member.asked, **together.call.dialect}
        completed = Call(call.op, call.inputs, call.args, None, None, call.repeat, result, asked)
        found[member.position] = Expectation(completed, outputs, stacked=True)
    return found


def _dealt(output: Expected, part: slice, shape: tuple[int, ...], axes: tuple[int, ...] | None) -> Expected:
    """Some rows of a stacked output, in their own call's shape. `axes` is None if they were reduced."""

    def cut(array: Array) -> Array:
        return array[part].reshape(shape) if axes is None else from_rows(array[part], shape, axes)

    low = cut(output.low)
    high = low if output.high is output.low else cut(output.high)
    also = None if output.also is None else cut(np.broadcast_to(output.also, output.shape))
    return Expected(output.dtype, cut(output.exact), low, high, also)
