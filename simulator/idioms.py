"""Pairs of ops that are run as one, because the GPU does so or because the first is undone by the second."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opconform.simulator import floats
from opconform.simulator.elementwise import multiply_add
from opconform.simulator.flowgraph import Variable
from opconform.simulator.ir import Op
from opconform.simulator.values import Function, Rule, moving


class Definition(NamedTuple):
    op: Op
    inputs: Sequence[Variable]


Definitions = Mapping[Variable, Definition]  # of the current basic block
Idiom = tuple[Rule, list[Variable]]

_SUBTRACTIONS: tuple[Function, Function] = (
    lambda a, b, c: floats.contracted(a, b, -c),
    lambda a, b, c: floats.contracted(-a, b, c),
)


def _made_by(name: str, variable: Variable, definitions: Definitions) -> Definition | None:
    found = definitions.get(variable)
    return found if found and found.op.name == name else None


def _multiply_add(op: Op, inputs: Sequence[Variable], definitions: Definitions) -> Idiom | None:
    """The compiler fuses a sum with a product. It may for float64 too, but there that would be slow here."""
    if op.output.dtype.itemsize < 8:
        for side, variable in enumerate(inputs):
            if variable.constant is None and (product := _made_by("arith.mulf", variable, definitions)):
                function = floats.contracted if op.name == "arith.addf" else _SUBTRACTIONS[side]
                return multiply_add(function), [*product.inputs, inputs[1 - side]]
    return None


def _swap(op: Op, inputs: Sequence[Variable], definitions: Definitions) -> Idiom | None:
    """`tl.flip` and `tl.sort` swap two lanes as `x ^ xor_sum(x)`. An undefined one must not spoil both."""
    x, other = inputs
    kept = _made_by("tt.expand_dims", other, definitions)
    total = kept and _made_by("tt.reduce", kept.inputs[0], definitions)
    if not (kept and total and list(total.inputs) == [x] and total.op.inputs[0].shape == op.output.shape):
        return None
    axis, combiner = int(total.op.attribute("axis")), total.op.regions[0][0]
    xors = combiner.ops[0].name == "arith.xori" and combiner.ops[-1].operands == combiner.ops[0].results
    xors &= set(combiner.ops[0].operands) == {name for name, _ in combiner.parameters}
    if xors and op.output.shape[axis] == 2 and int(kept.op.attribute("axis")) == axis:
        return moving(lambda array: np.flip(array, axis + 1)), [x]
    return None


def find(op: Op, inputs: Sequence[Variable], definitions: Definitions, contracts: bool) -> Idiom | None:
    """What to run in place of `op`, and on which operands."""
    if contracts and op.name in ("arith.addf", "arith.subf"):
        return _multiply_add(op, inputs, definitions)
    return _swap(op, inputs, definitions) if op.name == "arith.xori" else None
