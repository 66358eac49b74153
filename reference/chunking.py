"""Cutting a large call into small ones, so that an op can be a plain function of whole arrays.

A dimension is independent if every output has it and the op does not work along it. The engine cuts those,
calls the op on each block, and puts the parts together. The gradient of an input that lacks such a dimension
is added up over the blocks, if the op gives it as a `Sum`. If not, that dimension stays whole.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from opconform.reference.blocks import Assembly, Parts, nested
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, Expected
from opconform.reference.bounds.pieces import ALL, BLOCK, Blockwise, Index, block_indices
from opconform.reference.bounds.summation import Sum
from opconform.reference.model.call import Call, Shape, Tensor, TensorType
from opconform.reference.model.dimensions import Dim, group_of
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.op import Evaluate

# Rounds a part of the named output to what is expected of it, element by element.
Finish = Callable[[str, Enclosure], Expected]
Ranges = Mapping[str, slice]  # of one block, by dimension
# For each axis of a tensor, its independent dimension. An axis that has none, or is broadcast, has None.
Names = tuple[str | None, ...]


@dataclass(frozen=True)
class _Grid:
    """The independent dimensions of a call, and where they lie in its tensors."""

    sizes: Mapping[str, int]
    inputs: Mapping[str, Names]
    outputs: Mapping[str, Names]
    step: int  # how many combinations of their indices one block holds

    def __iter__(self) -> Iterator[Ranges]:
        for index in block_indices(tuple(self.sizes.values()), self.step):
            yield {name: part for name, part in zip(self.sizes, index, strict=True) if part != ALL}

    def whole(self, names: Names, part: Shape) -> Shape:
        return tuple([self.sizes[name] if name else size for name, size in zip(names, part, strict=True)])


def outputs_of(context: Context, finish: Finish) -> dict[str, Expected]:
    op = context.call.declaration
    assert op.evaluate
    grid = _grid(context)
    return (
        _in_blocks(op.evaluate, context, finish, grid, grid.outputs)
        if grid
        else _whole(op.evaluate, context, finish)
    )


def gradients_of(context: Context, finish: Finish) -> dict[str, Expected]:
    op = context.call.declaration
    assert op.gradient
    for within in ((), [name for name, one in context.call.inputs.items() if one.dtype in FLOATS]):
        if op.tile or not (grid := _grid(context, within)):
            break
        if found := _in_blocks(op.gradient, context, finish, grid, grid.inputs):
            return found
    return _whole(op.gradient, context, finish)


def _grid(context: Context, within: Iterable[str] = ()) -> _Grid | None:
    """None if the call is best taken whole. Only dimensions that each input `within` has are cut."""
    call, shape = context.call, context.result.shape
    largest = max(math.prod(shape), *[tensor.values.size for tensor in call.inputs.values()])
    if largest <= BLOCK:
        return None
    signature = call.declaration.signature
    # Values with a structure, such as offsets, may refer to any dimension.
    if any(one.sparse or one.make for one in signature.inputs):
        return None
    inputs = signature.axes(call.shapes, call.args)
    outputs = {one.name: signature.output_axes(one, inputs, call.args) or () for one in signature.outputs}
    sizes = _independent(call, [*inputs.values()], [*outputs.values()])

    def names(dims: tuple[Dim, ...], shape: Shape) -> Names:
        return tuple(
            [
                dim.name if dim.name in sizes and size > 1 else None
                for dim, size in zip(dims, shape, strict=True)
            ]
        )

    for name in within:
        sizes = {one: sizes[one] for one in sizes if one in names(inputs[name], call.inputs[name].shape)}
    count = math.prod(sizes.values())
    if count <= (step := call.declaration.tile or _step(largest // count)):
        return None
    return _Grid(
        sizes,
        {name: names(dims, call.inputs[name].shape) for name, dims in inputs.items()},
        {
            name: tuple([dim.name if dim.name in sizes else None for dim in dims])
            for name, dims in outputs.items()
        },
        step,
    )


def _independent(call: Call, inputs: list[tuple[Dim, ...]], outputs: list[tuple[Dim, ...]]) -> dict[str, int]:
    """The size of each dimension that can be cut, outermost first."""
    signature, sizes = call.declaration.signature, call.sizes
    # Cutting must leave a valid call: each index below its limit, each product whole, each square square.
    tied = {name for one in signature.inputs if one.below for name in one.limit.names} | set(signature.sizes)
    for dims in (*inputs, *outputs):
        plain = [dim.name for dim in dims]
        tied.update([name for dim in dims for name in dim.names if not dim.name or plain.count(name) > 1])
    everywhere = set.intersection(*[{dim.name for dim in dims} for dims in outputs]) - tied
    return {
        name: sizes[name]
        for name in [dim.name for dim in outputs[0]]
        if name and name in everywhere and sizes.get(name, 0) > 1 and group_of(name) not in signature.along
    }


def _step(length: int) -> int:
    """How many rows of this length a block holds."""
    length = max(length, 1)
    # Several long rows at once use the whole of each cache line, where the rows are columns in memory.
    return max(BLOCK // length, min(16, 16 * BLOCK // length), 1)


def _index(names: Names, ranges: Ranges) -> Index:
    return tuple([ranges.get(name or "", ALL) for name in names])


def _part_of(tensor: Tensor, names: Names, ranges: Ranges) -> Tensor:
    values = np.asarray(tensor.values[_index(names, ranges)])
    return Tensor(values, tensor.dtype, values.shape)


def _narrowed(context: Context, grid: _Grid, ranges: Ranges, only: str = "") -> Context:
    """The context of one block, with the call that the op sees."""
    call, first = context.call, next(iter(grid.outputs.values()))
    inputs = {name: _part_of(tensor, grid.inputs[name], ranges) for name, tensor in call.inputs.items()}
    call = replace(call, inputs=inputs, grad=call.grad and _part_of(call.grad, first, ranges))
    cuts = zip(context.result.shape, _index(first, ranges), strict=True)
    result = TensorType(context.result.dtype, tuple([len(range(size)[cut]) for size, cut in cuts]))
    return replace(context, call=call, result=result, only=only)


def _finished(
    name: str, found: Enclosure, finish: Finish, outer: Index = ()
) -> Iterator[tuple[Index, Expected]]:
    """The parts of what was found for the block at `outer`, each with its place in the whole."""
    if not isinstance(found, Blockwise):
        yield outer, finish(name, found)
        return
    for inner, part in found.parts():
        yield nested(outer, inner, part.shape) if outer else inner, finish(name, part)


def _whole(function: Evaluate, context: Context, finish: Finish) -> dict[str, Expected]:
    outputs = {}
    for name, found in function(context.call, context).items():
        if isinstance(found, Blockwise):
            parts: Parts = functools.partial(_finished, name, found, finish)
            outputs[name] = Assembly(found.shape, parts).add(parts()).expected()
        else:
            outputs[name] = finish(name, found)
    return outputs


def _in_blocks(
    function: Evaluate, context: Context, finish: Finish, grid: _Grid, axes: Mapping[str, Names]
) -> dict[str, Expected]:
    """All that `function` gives, from one pass. Nothing, if blocks share a gradient that is no `Sum`."""

    def again(name: str) -> Iterator[tuple[Index, Expected]]:
        for ranges in grid:
            block = _narrowed(context, grid, ranges, only=name)
            yield from _finished(name, function(block.call, block)[name], finish, _index(axes[name], ranges))

    assemblies: dict[str, Assembly] = {}
    sums: dict[tuple[str, str], tuple[Index, Sum]] = {}
    for ranges in grid:
        block = _narrowed(context, grid, ranges)
        for name, found in function(block.call, block).items():
            index, shared = _index(axes[name], ranges), not ranges.keys() <= set(axes[name])
            if name not in assemblies:
                shape = grid.whole(axes[name], found.shape)
                assemblies[name] = Assembly(shape, None if shared else functools.partial(again, name))
            if not shared:
                assemblies[name].add(_finished(name, found, finish, index))
            elif isinstance(found, Sum):
                before = sums.get(place := (name, str(index)))
                sums[place] = index, before[1].plus(found) if before else found
            else:
                return {}
        context.cast_matters |= block.cast_matters
    for (name, _), (index, total) in sums.items():
        assemblies[name].add(_finished(name, total, finish, index))
    return {name: assembly.expected() for name, assembly in assemblies.items()}
