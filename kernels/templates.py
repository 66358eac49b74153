"""Two kernels that make up most ops: one folds tiles, and one scans them.

An op supplies small `@triton.jit` stages, which take and return tuples of tiles:

    lift(values, parameter)                  each element as a state
    merge(state, mask, parameter)            one state per row of a tile
    combine(*earlier, *later)                two neighbouring states as one; for scans
    scan(state)                              the state of each prefix of a tile, by `combine`
    finish(state, count, parameter)          a reduction's result, from the state of a whole row
    apply(values, state, count, parameter)   each element's result, from the state of its row or prefix

`count` is the length of a row and `parameter` a number of the op's choice, both float64. Programs never
communicate: what one needs from another goes through a buffer and a later launch. So there is nothing to
race, and the order of operations depends only on shapes, strides and the alignment of addresses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton
import triton.language as tl

from opconform.kernels.numerics import HALVES, TRITON_DTYPES, accumulator, last_column, spread
from opconform.kernels.space import (
    BULKY,
    HEAVY,
    LIGHT,
    Input,
    Operands,
    Shape,
    Space,
    Tiling,
    arrange,
    per_row,
    unwrapped,
)
from opconform.kernels.tiles import chunk_columns, claim, load_all, one_column, store_all

ACCUMULATOR = None


@dataclass(frozen=True)
class Fold:
    state: tuple[torch.dtype | None, ...]  # the dtype of each part, where ACCUMULATOR follows the input
    lift: Any
    merge: Any
    combine: Any = None
    scan: Any = None  # Triton cannot hand `combine` to `tl.associative_scan` from an argument
    reads: int = 1  # how many of the inputs `lift` takes
    bulky: bool = False  # its stages need very many registers, as a scan of several parts always does


@triton.jit
def fold_kernel(
    inputs: tl.tuple,
    states: tl.tuple,
    outputs: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    count: tl.float64,
    parameter: tl.float64,
    CAST: tl.constexpr,
    LIFT: tl.constexpr,
    MERGE: tl.constexpr,
    FINISH: tl.constexpr,
    APPLY: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """One tile a program. The state of its rows is merged from the tile, or else loaded from `states`."""
    row, chunk = claim(rows, columns, ROWS, INDEX)
    column = chunk_columns(columns, chunk, COLUMNS)
    count, parameter = tl.full((1, 1), count, tl.float64), tl.full((1, 1), parameter, tl.float64)
    values = load_all(inputs, row, column, CAST)
    if MERGE is None:
        state = load_all(states, row, column, None)
    else:
        state = values if LIFT is None else LIFT(values, parameter)
        state = MERGE(state, tl.broadcast_to(column.inside, (ROWS, COLUMNS)), parameter)
    if APPLY is None:
        store_all(
            outputs, row, one_column(chunk), state if FINISH is None else FINISH(state, count, parameter)
        )
    else:
        store_all(outputs, row, column, APPLY(values, state, count, parameter))


@triton.jit
def scan_kernel(
    inputs: tl.tuple,
    carries: tl.tuple,
    outputs: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    chunks: tl.tensor,
    steps: tl.tensor,
    parameter: tl.float64,
    CAST: tl.constexpr,
    LIFT: tl.constexpr,
    SCAN: tl.constexpr,
    COMBINE: tl.constexpr,
    APPLY: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """`steps` tiles a program. `carries` holds the state at the end of each of a row's `chunks`.

    Triton makes an argument of 1 a constant, so a GPU gets no code for carries that there cannot be.
    """
    row, chunk = claim(rows, columns, ROWS, INDEX)
    count, parameter = tl.full((1, 1), columns.extent, tl.float64), tl.full((1, 1), parameter, tl.float64)
    carry = load_all(carries, row, one_column(chunk - 1), None)
    end = chunk + steps
    while chunk < end:
        column = chunk_columns(columns, chunk, COLUMNS)
        values = load_all(inputs, row, column, CAST)
        lifted = values if LIFT is None else LIFT(values, parameter)
        # Masked lanes come after all the others, so no prefix that is stored has them in it.
        state = _cast_like(SCAN(spread(lifted, (ROWS, COLUMNS))), carry)
        if chunks > 1:
            state = _after(carry, state, chunk > 0, COMBINE)
        store_all(outputs, row, column, state if APPLY is None else APPLY(values, state, count, parameter))
        if steps > 1:
            carry = [last_column(part) for part in state]
        chunk += 1


@triton.jit
def _cast_like(state: tl.tuple, like: tl.tuple) -> tl.tuple:
    parts: tl.tuple = ()
    for at in tl.static_range(len(state)):
        parts += (state[at].to(like[at].dtype),)
    return parts


@triton.jit
def _after(carry: tl.tuple, state: tl.tuple, has_carry: tl.tensor, COMBINE: tl.constexpr) -> tl.tuple:
    joined = COMBINE(*carry, *state)
    result: tl.tuple = ()
    for at in tl.static_range(len(state)):
        result += (tl.where(has_carry, joined[at], state[at]),)
    return result


@dataclass(frozen=True)
class _Pass:
    """What the launches of one call have in common."""

    space: Space
    inputs: Operands
    fold: Fold
    state: tuple[torch.dtype, ...]
    cast: Any
    count: int
    parameter: float
    bulky: bool

    def share(self, outputs: Operands) -> int:
        """LIGHT if an element takes no more registers than two or three float32 values do."""
        if self.bulky:
            return BULKY
        widest, tiles = max((dtype.itemsize for dtype in self.state), default=0), 0
        for base, _, column_strides in (*self.inputs, *outputs):
            if isinstance(base, torch.Tensor):
                widest, tiles = max(widest, base.element_size()), tiles + bool(column_strides)
        return HEAVY if widest == 8 or tiles > 2 else LIGHT

    def widest_tiling(self, outputs: Operands) -> Tiling:
        """Keeps rows whole if it can. Without vector loads, the addresses of the longest would spill."""
        roomy = self.share(outputs) == LIGHT and self.space.is_aligned((*self.inputs, *outputs))
        return self.space.tiling(self.space.machine.whole_row // (1 if roomy else 2))

    def launch(self, tiling: Tiling, outputs: Operands, states: Operands = (), **stages: Any) -> None:
        self.space.launch(
            fold_kernel,
            tiling,
            self.share(outputs),
            inputs=self.inputs,
            states=states,
            outputs=outputs,
            count=float(self.count),
            parameter=float(self.parameter),
            CAST=self.cast,
            **{"LIFT": self.fold.lift, "MERGE": self.fold.merge, "FINISH": None, "APPLY": None} | stages,
        )

    def partials(self, tiling: Tiling) -> "_Pass":
        """Fold each tile, and return the pass over those states."""
        partials = self.space.buffers(self.state, tiling.chunks)
        replace(self, inputs=self.inputs[: self.fold.reads]).launch(tiling, partials)
        space = self.space.with_columns(tiling.chunks)
        fold = replace(self.fold, lift=None, reads=len(partials))
        return replace(self, space=space, inputs=partials, fold=fold, cast=None)

    def reduce(self, outputs: Operands, finish: Any) -> None:
        tiling = self.widest_tiling(outputs)
        if tiling.chunks == 1:
            self.launch(tiling, outputs, FINISH=finish)
        else:
            self.partials(tiling).reduce(outputs, finish)

    def scan(self, outputs: Operands, apply: Any) -> None:
        space, tiling = self.space, self.space.tiling()
        is_busy = space.rows.extent * tiling.columns >= space.machine.busy
        serial = tiling.chunks > 1 and (is_busy or tiling.chunks <= space.machine.walk)
        if serial or tiling.chunks == 1:
            carries = space.buffers(self.state, 0)  # never read: it gives the carry its dtypes
        else:
            carries = space.buffers(self.state, tiling.chunks)
            self.partials(tiling).scan(carries, None)
        space.launch(
            scan_kernel,
            replace(tiling, chunks=1) if serial else tiling,
            self.share(outputs),
            inputs=self.inputs,
            carries=carries,
            outputs=outputs,
            chunks=tiling.chunks,
            steps=tiling.chunks if serial else 1,
            parameter=float(self.parameter),
            CAST=self.cast,
            LIFT=self.fold.lift,
            SCAN=self.fold.scan,
            COMBINE=self.fold.combine,
            APPLY=apply,
        )


def _begin(
    shape: Shape,
    axes: Shape,
    inputs: Sequence[Input],
    outputs: Sequence[torch.Tensor],
    fold: Fold,
    cast: torch.dtype | None,
    parameter: float,
    scans: bool = False,
) -> tuple[_Pass, Operands]:
    space, loaded, stored = arrange(shape, axes, inputs, outputs)
    first, *others = [one.dtype for one in map(unwrapped, inputs) if isinstance(one, torch.Tensor)]
    wide = accumulator(cast or first, *others)
    state = tuple(part or wide for part in fold.state)
    is_widened = first in HALVES and cast == torch.float32  # as it is on loading
    casts = None if cast in (None, first) or is_widened else TRITON_DTYPES[cast]
    doubles = wide == torch.float64 and max(len(state), len(others)) > 1
    bulky = fold.bulky or doubles or (scans and len(state) > 1)
    space = space.cramped() if bulky else space
    return _Pass(space, loaded, fold, state, casts, space.columns.extent, parameter, bulky), stored


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def reduce(
    inputs: Sequence[Input],
    axes: Shape,
    outputs: Sequence[torch.Tensor],
    fold: Fold,
    finish: Any = None,
    *,
    cast: torch.dtype | None = None,
    parameter: float = 0,
) -> None:
    """Fold `axes` away. Rows longer than a tile are split, and their partial states folded in turn.

    The first input is a tensor of the full shape, and is cast to `cast`. The others broadcast to it.
    """
    shape = tuple(inputs[0].shape)  # type: ignore[union-attr]
    kept = [output.view(kept_shape(shape, axes)) for output in outputs]
    work, stored = _begin(shape, axes, inputs, kept, fold, cast, parameter)
    work.reduce(per_row(stored), finish)


_NO_FOLD = Fold((), None, None)


def transform(
    inputs: Sequence[Input],
    axes: Shape,
    output: torch.Tensor,
    apply: Any,
    fold: Fold = _NO_FOLD,
    *,
    cast: torch.dtype | None = None,
    parameter: float = 0,
) -> None:
    """Map each element, given the state of its row. That takes one pass if a row fits in a tile, else two."""
    if not output.numel():
        return
    work, stored = _begin(tuple(output.shape), axes, inputs, [output], fold, cast, parameter)
    tiling = work.widest_tiling(stored) if fold.state else work.space.tiling()
    if tiling.chunks == 1 or not fold.state:
        work.launch(tiling, stored, APPLY=apply)
    else:
        states = per_row(work.space.buffers(work.state, 1))
        replace(work, inputs=work.inputs[: fold.reads]).reduce(states, None)
        work.launch(tiling, stored, states, LIFT=None, MERGE=None, APPLY=apply)


def scan(
    inputs: Sequence[Input],
    axes: Shape,
    outputs: Sequence[torch.Tensor],
    fold: Fold,
    apply: Any = None,
    *,
    reverse: bool = False,
    cast: torch.dtype | None = None,
    parameter: float = 0,
) -> None:
    """Fold each prefix of each row.

    If the rows alone fill the machine, a program walks along its own in one pass. Otherwise the tiles are
    folded, their states are scanned, and a second pass scans each tile from the state before it.
    """
    if not outputs[0].numel():
        return
    work, stored = _begin(tuple(outputs[0].shape), axes, inputs, outputs, fold, cast, parameter, True)
    replace(work, space=work.space.reversed() if reverse else work.space).scan(stored, apply)


@triton.jit
def _first_value(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (values[0],)


def copy(source: Input, output: torch.Tensor, axes: Shape | None = None) -> None:
    """Broadcast and cast. `axes` are those of the columns, if `source` has one value a row."""
    transform([source], tuple(range(output.ndim)) if axes is None else axes, output, _first_value)


def packed(upstream: torch.Tensor) -> torch.Tensor:
    """Contiguous. Autograd may hand over any strides, and blocked and sparse gradients need these."""
    if upstream.is_contiguous():
        return upstream
    result = upstream.new_empty(upstream.shape)
    copy(upstream, result)
    return result
