"""The host's view of a call: any strided tensors as rows and columns, and the tile that suits them.

The columns are the axes that an op reduces or scans, and the rows are the others. Each side keeps only
the axes that cannot be merged, fastest first, so a contiguous tensor of any rank has one axis a side.

Which strides an operand has follows from its role, and not from their values. So the layout of a tensor
seldom changes the types of a kernel's arguments, and with them the kernel.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import torch
import triton.language as tl

from opconform.kernels.machine import GPU, Launch, Machine, machine_for

Shape = tuple[int, ...]

# Below this, offsets are 32-bit. The margin is for the lanes of a tile that hang over the end.
_NARROW = 2**31 - 2**20
# Triton vectorises only where it knows that addresses, strides and lengths are multiples of this.
_VECTOR = 16
# Rows are given at least so many axes. Triton makes the added sizes of 1 constant, and drops their division.
_ROW_AXES = 2

# The elements that a thread takes, by how many registers each needs. Tests show that none of these spill.
LIGHT, HEAVY, BULKY = 32, 16, 8


class Side(NamedTuple):
    extent: int
    sizes: Shape
    first_chunk: int = 0
    backwards: tl.constexpr = tl.constexpr(False)


class Operand(NamedTuple):
    """A side along which it is constant has no strides, and is then loaded once a tile.

    If `base` is an integer, nothing is loaded: the operand's value is its address.
    """

    base: torch.Tensor | int
    row_strides: Shape
    column_strides: Shape


class Position:
    """As an input, each element's place among the columns, counted in logical order."""


class PerRow(NamedTuple):
    """An input with one value a row: its size is 1 on each axis of the columns."""

    tensor: torch.Tensor


class PerColumn(NamedTuple):
    """An input that is the same in every row."""

    tensor: torch.Tensor


POSITION = Position()
Input: TypeAlias = torch.Tensor | PerRow | PerColumn | Position | int  # an integer is a constant
Operands = tuple[Operand, ...]


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    row_blocks: int
    chunks: int  # the tiles along a row; an empty row has one too


@dataclass(frozen=True)
class Space:
    rows: Side
    columns: Side
    adjacent_rows: int  # so many rows lie closer together in memory than the columns do; else 1
    index: Any  # the Triton dtype of offsets
    device: torch.device
    machine: Machine

    def tiling(self, whole_row: int = 0) -> Tiling:
        """The tile. One that holds a whole row may have up to `whole_row` columns."""
        machine, length = self.machine, power_of_two(self.columns.extent)
        if machine.narrow:
            is_wasteful = length <= machine.narrow and self.rows.extent * machine.length > machine.waste
            columns = machine.narrow if is_wasteful else machine.length
            return Tiling(1, columns, self.rows.extent, -(-self.columns.extent // columns) or 1)
        rows = min(power_of_two(self.adjacent_rows), machine.across)
        # Tiles across rows are short, so they get twice the area: that halves the partial results.
        longest = min(machine.length, machine.tile * (2 if rows == machine.across else 1) // rows)
        columns = length if rows == 1 and length <= whole_row else min(length, longest)
        rows = max(rows, machine.tile // columns)
        return Tiling(rows, columns, -(-self.rows.extent // rows), -(-self.columns.extent // columns) or 1)

    def cramped(self) -> "Space":
        """With a quarter of the tile on a GPU, for work that needs very many registers an element."""
        machine = self.machine
        if machine.tile < GPU.tile or machine.narrow:
            return self
        sizes = {name: getattr(machine, name) // 4 for name in ("tile", "length", "whole_row")}
        return replace(self, machine=replace(machine, **sizes))

    def reversed(self) -> "Space":
        return replace(self, columns=self.columns._replace(backwards=tl.constexpr(True)))

    def with_columns(self, count: int) -> "Space":
        return replace(self, columns=Side(count, (count,)))

    def buffers(self, dtypes: Sequence[torch.dtype], columns: int, allocate: Any = torch.empty) -> Operands:
        """New operands with this space's rows, laid out so that the same kind of tile suits them."""
        row_step, column_step = (1, self.rows.extent) if self.adjacent_rows > 1 else (columns, 1)
        strides = tuple(itertools.accumulate(self.rows.sizes[:-1], operator.mul, initial=row_step))
        size = self.rows.extent * columns
        return tuple(
            Operand(allocate(size, dtype=dtype, device=self.device), strides, (column_step,))
            for dtype in dtypes
        )

    def is_aligned(self, operands: Operands) -> bool:
        """Whether Triton can prove that each row of each operand is made of whole 16-byte vectors."""
        multiples = list(self.columns.sizes)
        for base, row_strides, column_strides in operands:
            if isinstance(base, torch.Tensor) and column_strides:
                multiples += [base.data_ptr(), *column_strides[1:], *row_strides]
                if column_strides[0] != 1:
                    return False
        return not any(multiple % _VECTOR for multiple in multiples)

    def launch(self, kernel: Any, tiling: Tiling, share: int, **arguments: Any) -> None:
        """A thread takes `share` elements of the tile, if there are warps enough."""
        warps = min(max(tiling.rows * tiling.columns // (32 * share), 1), 16)
        arguments |= {"rows": self.rows, "ROWS": tiling.rows, "COLUMNS": tiling.columns, "INDEX": self.index}
        for chunks, columns in self._stretches(tiling):
            programs = tiling.row_blocks * chunks
            Launch(kernel, programs, warps, arguments | {"columns": columns}, share == BULKY).run(self.device)

    def _stretches(self, tiling: Tiling) -> list[tuple[int, Side]]:
        """A ragged end would deny vector loads to all of one long row, so it gets a launch of its own."""
        columns, whole = self.columns, tiling.chunks - 1
        is_long = self.rows.extent == 1 and whole * tiling.columns >= self.machine.busy
        if is_long and columns.extent % _VECTOR and not columns.backwards:
            return [
                (whole, columns._replace(extent=whole * tiling.columns)),
                (1, columns._replace(first_chunk=whole)),
            ]
        return [(tiling.chunks, columns)]


def power_of_two(count: int) -> int:
    """The smallest that is not less than `count`."""
    return 1 << max(count - 1, 0).bit_length()


def index_dtype(reach: int) -> Any:
    return tl.int32 if reach < _NARROW else tl.int64


def reach(shape: Shape, strides: Shape) -> int:
    """A bound on the indices and offsets of a tensor."""
    return max(
        math.prod(shape), sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    )


def strides_of(source: torch.Tensor | Position | int, shape: Shape, axes: Shape = ()) -> Shape:
    """The strides of `source`, broadcast to `shape`."""
    if isinstance(source, int):
        return (0,) * len(shape)
    if isinstance(source, Position):
        return tuple(
            math.prod(shape[later] for later in axes if later > axis) if axis in axes else 0
            for axis in range(len(shape))
        )
    own = [0 if size == 1 else stride for size, stride in zip(source.shape, source.stride(), strict=True)]
    return (0,) * (len(shape) - len(own)) + tuple(own)


def merge_axes(shape: Shape, axes: Sequence[int], strides: Sequence[Shape]) -> tuple[Side, list[Shape]]:
    """One side, and each operand's strides along it. The first operand decides the order."""
    extent = math.prod(shape[axis] for axis in axes)
    if extent <= 1:
        return Side(extent, (extent,)), [(0,)] * len(strides)
    sizes: list[int] = []
    kept: list[int] = []
    for axis in sorted(axes, key=lambda axis: (strides[0][axis] or math.inf, -axis)):
        if kept and all(own[axis] == own[kept[-1]] * sizes[-1] for own in strides):
            sizes[-1] *= shape[axis]
        elif shape[axis] > 1:
            sizes.append(shape[axis])
            kept.append(axis)
    return Side(extent, tuple(sizes)), [tuple(own[axis] for axis in kept) for own in strides]


@functools.lru_cache(maxsize=1024)
def plan(
    shape: Shape, axes: Shape, strides: tuple[Shape, ...], device: torch.device, machine: Machine
) -> tuple[Space, list[Shape], list[Shape]]:
    rows, row_strides = merge_axes(shape, [axis for axis in range(len(shape)) if axis not in axes], strides)
    columns, column_strides = merge_axes(shape, axes, strides)
    adjacent = rows.sizes[0] if 0 < row_strides[0][0] < column_strides[0][0] else 1
    index = index_dtype(max(reach(shape, own) for own in strides))
    return Space(rows, columns, adjacent, index, device, machine), row_strides, column_strides


def arrange(
    shape: Shape, axes: Shape, inputs: Sequence[Input], outputs: Sequence[torch.Tensor]
) -> tuple[Space, Operands, Operands]:
    """All operands broadcast to `shape`. The first one that has that very shape decides the tile."""
    sources = [*map(unwrapped, inputs), *outputs]
    strides = [strides_of(source, shape, axes) for source in sources]
    lead = next((at for at, one in enumerate(sources) if getattr(one, "shape", None) == shape), 0)
    device = outputs[0].device
    space, rows, columns = plan(tuple(shape), axes, (strides[lead], *strides), device, machine_for(device))
    added = max(_ROW_AXES - len(space.rows.sizes), 0)
    operands = tuple(
        Operand(
            0 if source is POSITION else source,
            () if isinstance(role, PerColumn | Position | int) else (0,) * added + row,
            () if isinstance(role, PerRow | int) else column,
        )
        for role, source, row, column in zip((*inputs, *outputs), sources, rows[1:], columns[1:], strict=True)
    )
    space = replace(space, rows=Side(space.rows.extent, (1,) * added + space.rows.sizes))
    return space, operands[: len(inputs)], operands[len(inputs) :]


def unwrapped(source: Input) -> Any:
    return source.tensor if isinstance(source, PerRow | PerColumn) else source


def per_row(operands: Operands) -> Operands:
    return tuple(Operand(base, row_strides, ()) for base, row_strides, _ in operands)
