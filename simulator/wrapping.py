"""Finds 32-bit offsets that wrap, also where the wrong address is still inside the tensor.

Each integer that is made by sums and products gets a twin, which is computed in 64 bits. An address is wrong
if its offset differs from the twin. A hash may wrap on purpose, so any other op ends a twin: a remainder, a
mask of bits, a cast to fewer bits or to unsigned. Twins that reach no address are dead code, and never run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from opconform.simulator.flowgraph import Variable
from opconform.simulator.ir import DTYPES, Op, Type
from opconform.simulator.values import (
    Origins,
    Rule,
    Source,
    Value,
    data_of,
    general,
    lanewise,
    origin_of,
    with_origin,
)

Emit = Callable[[Rule, Sequence[Variable], Sequence[Type]], list[Variable]]

_NARROW, _WIDE = DTYPES["i32"], DTYPES["i64"]
_ARITHMETIC: dict[str, np.ufunc] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.shli": np.left_shift,
}
_MOVES = ("tt.splat", "tt.expand_dims", "tt.reshape", "tt.trans", "arith.extsi")
_WIDENED = lanewise(lambda array: array.astype(_WIDE))


def _exact(op: Op, origins: Origins) -> Rule:
    """A twin's origin is the first op that wrapped on the way to it."""
    function, here = _ARITHMETIC[op.name], origins.add(Source.WRAPPED, op)

    def run(a: Value, b: Value) -> Value:
        exact = function(data_of(a), data_of(b), dtype=_WIDE)
        earlier = np.maximum(origin_of(a), origin_of(b))
        wraps = exact != exact.astype(op.output.dtype)
        return with_origin(exact, np.where(earlier != 0, earlier, wraps * here))

    return general(run)


def _checked(pointer: Value, offset: Value, twin: Value) -> Value:
    wrong = origin_of(twin) * (data_of(offset) != data_of(twin))
    return with_origin(data_of(pointer), np.maximum(origin_of(pointer), wrong))


def _is_offset(kind: Type) -> bool:
    return kind.pointee is None and kind.dtype in (_NARROW, _WIDE)


@dataclass
class Twins:
    origins: Origins
    _twins: dict[Variable, Variable] = field(default_factory=dict)

    def _of(self, variables: Sequence[Variable]) -> list[Variable]:
        return [self._twins.get(variable, variable) for variable in variables]

    def follow(
        self, op: Op, rule: Rule, inputs: Sequence[Variable], result: Variable, emit: Emit
    ) -> Variable:
        """Gives the op's result a twin. A pointer is replaced by one whose wrapped lanes are undefined."""
        twins = self._of(inputs)
        if op.name == "tt.addptr" and twins[1] is not inputs[1]:
            return emit(general(_checked), [result, inputs[1], twins[1]], op.outputs)[0]
        may_wrap = op.name in _ARITHMETIC and op.output.dtype == _NARROW
        if _is_offset(op.output) and (may_wrap or twins != list(inputs)):
            if op.name in _ARITHMETIC:
                (self._twins[result],) = emit(_exact(op, self.origins), twins, op.outputs)
            elif op.name == "arith.select":
                sides = [emit(_WIDENED, [twin], op.outputs)[0] for twin in twins[1:]]
                (self._twins[result],) = emit(rule, [twins[0], *sides], op.outputs)
            elif op.name in _MOVES:
                (self._twins[result],) = emit(rule, twins, op.outputs)
        return result

    def carried(
        self, to: Sequence[Variable], values: Sequence[Variable]
    ) -> tuple[list[Variable], list[Variable]]:
        """What a jump must copy, with the twins."""
        pairs = [pair for pair in zip(to, values, strict=True) if _is_offset(pair[0].type)]
        targets = [self._twins.setdefault(target, Variable(target.type)) for target, _ in pairs]
        return [*to, *targets], [*values, *self._of([value for _, value in pairs])]
