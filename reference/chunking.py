"""Cutting a large call into small ones, so that an op can be a plain function of whole arrays.

A dimension is independent if every output has it and the op does not work along it. The engine cuts those,
calls the op on each block, and puts the parts together. The gradient of an input that lacks such a dimension
is added up over the blocks, if the op gives it as a `Sum`. If not, that dimension stays whole.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opconform.reference.blocks import Assembly, Parts, nested
from opconform.reference.bounds.accumulating import Sum
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, Expected
from opconform.reference.bounds.pieces import ALL, BLOCK, Blockwise, Index, block_indices
from opconform.reference.bounds.summation import SUM_BLOCK
from opconform.reference.model.call import Call, Shape, Tensor
from opconform.reference.model.dimensions import Dim, group_of
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.signature import Sizes
from opconform.reference.op import Evaluate

# Rounds a part of the named output to what is expected of it, element by element.
Finish = Callable[[str, Enclosure], Expected]
Ranges = Mapping[str, slice]  # of one block, by dimension
# For each axis of a tensor, its independent dimension. An axis that has none, or is broadcast, has "".
Names = tuple[str, ...]
Dims = tuple[Dim, ...]

# These keep few wide temporaries, so that more of their elements fit the cache.
_REDUCTION_BLOCKS = {"order": 4 * BLOCK, "logic": 4 * BLOCK, "add": SUM_BLOCK}


@dataclass(frozen=True)
class _Grid:
    """The independent dimensions of a call, and where they lie in its tensors."""

    sizes: Sizes
    inputs: Mapping[str, Names]
    outputs: Mapping[str, Names]
    step: int  # how many combinations of their indices one block holds

    def __iter__(self) -> Iterator[Ranges]:
        for index in block_indices(tuple(self.sizes.values()), self.step):
            yield {name: part for name, part in zip(self.sizes, index, strict=True) if part is not ALL}

    def whole(self, names: Names, part: Shape) -> Shape:
        return tuple([self.sizes[name] if name else size for name, size in zip(names, part, strict=True)])


def outputs_of(context: Context, finish: Finish) -> dict[str, Expected]:
    op = context.call.declaration
    assert op.evaluate
    block = _REDUCTION_BLOCKS.get(op.algebra, BLOCK) if op.rows_apart and op.signature.reduces else BLOCK
    if grid := _grid(context, block):
        return _in_blocks(op.evaluate, context, finish, grid, grid.outputs)
    return _whole(op.evaluate, context, finish)


def gradients_of(context: Context, finish: Finish) -> dict[str, Expected]:
    op = context.call.declaration
    assert op.gradient
    for within in ((), [name for name, one in context.call.inputs.items() if one.dtype in FLOATS]):
        if op.tile or not (grid := _grid(context, BLOCK, within)):
            break
        if found := _in_blocks(op.gradient, context, finish, grid, grid.inputs):
            return found
    return _whole(op.gradient, context, finish)


def _grid(context: Context, block: int, within: Iterable[str] = ()) -> _Grid | None:
    """Blocks of about `block` elements, cut along dimensions that each input `within` has. None is no cut."""
    call, largest = context.call, math.prod(context.result.shape)
    for tensor in call.inputs.values():
        largest = max(largest, tensor.values.size)
    signature = call.declaration.signature
    # Values with a structure, such as offsets, may refer to any dimension.
    if largest <= block or any(one.sparse or one.make for one in signature.inputs):
        return None
    inputs = signature.axes(call.shapes, call.args)
    outputs = {one.name: signature.output_axes(one, inputs, call.args) or () for one in signature.outputs}
    along = signature.along
    no_axes = signature.reduces and signature.axis and call.args[signature.axis.name] == ()
    if no_axes and context.result.shape == call.x.shape:  # in this dialect, they reduce nothing
        outputs, along = dict.fromkeys(outputs, next(iter(inputs.values()))), ()
    sizes = _independent(call, [*inputs.values()], [*outputs.values()], along)
    for name in within:
        own = _names(inputs[name], sizes, call.inputs[name].shape)
        sizes = {one: size for one, size in sizes.items() if one in own}
    count = math.prod(sizes.values())
    length = max(largest // count, 1)
    # Several long rows at once use the whole of each cache line, where the rows are columns in memory.
    columns = any(dims and dims[-1].name in sizes for dims in inputs.values())
    step = call.declaration.tile or max(block // length, min(16, 16 * BLOCK // length) * columns, 1)
    if count <= step:
        return None
    return _Grid(
        sizes,
        {name: _names(dims, sizes, call.inputs[name].shape) for name, dims in inputs.items()},
        {name: _names(dims, sizes) for name, dims in outputs.items()},
        step,
    )


def _names(dims: Dims, sizes: Sizes, shape: Shape | None = None) -> Names:
    names = [dim.name or "" for dim in dims]
    return tuple(
        [name if name in sizes and (not shape or shape[at] > 1) else "" for at, name in enumerate(names)]
    )


def _independent(
    call: Call, inputs: list[Dims], outputs: list[Dims], along: tuple[str, ...]
) -> dict[str, int]:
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
        if name and name in everywhere and sizes.get(name, 0) > 1 and group_of(name) not in along
    }


def _index(names: Names, ranges: Ranges) -> Index:
    return tuple([ranges.get(name, ALL) for name in names])


def _part_of(tensor: Tensor, index: Index) -> Tensor:
    if not index:  # it may be a Python number
        return tensor
    values = tensor.values[index]
    return Tensor(values, tensor.dtype, values.shape)


def _blocks(context: Context, grid: _Grid, only: str = "") -> Iterator[tuple[Ranges, Context]]:
    """Each block, with a context that holds its call."""
    call, first = context.call, next(iter(grid.outputs.values()))
    result = np.broadcast_to(0, context.result.shape)
    for ranges in grid:
        index = _index(first, ranges)
        inputs = {name: _part_of(one, _index(grid.inputs[name], ranges)) for name, one in call.inputs.items()}
        upstream = call.grad and _part_of(call.grad, index)
        block = context.of_block(
            Call(call.op, inputs, call.args, call.out, upstream, declaration=call.declaration),
            result[index].shape,
            only,
        )
        yield ranges, block
        context.cast_matters |= block.cast_matters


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
        for ranges, block in _blocks(context, grid, only=name):
            yield from _finished(name, function(block.call, block)[name], finish, _index(axes[name], ranges))

    assemblies: dict[str, Assembly] = {}
    sums: dict[tuple[str, str], tuple[Index, Sum]] = {}
    for ranges, block in _blocks(context, grid):
        for name, found in function(block.call, block).items():
            index, shared = _index(axes[name], ranges), bool(ranges.keys() - axes[name])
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
        if context.may_skim and all(one.streams for one in assemblies.values()):
            context.skimmed = True
            break
    for (name, _), (index, total) in sums.items():
        assemblies[name].add(_finished(name, total, finish, index))
    return {name: assembly.expected() for name, assembly in assemblies.items()}
