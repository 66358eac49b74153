"""Maxima and minima, their positions, and their running forms. NaN beats every number.

A minimum is the maximum in reversed order: `parameter` is 1 for a maximum and -1 for a minimum.
"""

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import Axes, check_tensors, one_axis, scan_axis
from opconform.kernels.numerics import constant, divide, row_max, row_sum
from opconform.kernels.results import Backward, Reduction, produce
from opconform.kernels.space import POSITION
from opconform.kernels.templates import ACCUMULATOR, Fold, reduce, scan


@triton.jit
def orient(x: tl.tensor, direction: tl.tensor) -> tl.tensor:
    """Reverse the order if `direction` is negative. Doing it twice gives `x` back."""
    if x.dtype.is_floating():
        x *= tl.where(direction < 0, -1, 1).to(x.dtype)
    else:
        x ^= tl.where(direction < 0, -1, 0).to(x.dtype)  # negation would overflow
    return x


@triton.jit
def _lift_oriented(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return (orient(values[0], parameter),)


@triton.jit
def merge_largest(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (row_max(state[0], mask),)


@triton.jit
def finish_largest(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (orient(state[0], parameter),)


_LARGEST = Fold((ACCUMULATOR,), _lift_oriented, merge_largest)


@triton.jit
def _lift_tie(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return orient(values[0], parameter), constant(1, values[0])


@triton.jit
def ties_with(x: tl.tensor, top: tl.tensor) -> tl.tensor:
    return (x == top) | (x != x)


@triton.jit
def merge_ties(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    top = row_max(state[0], mask)
    return top, row_sum(state[1], mask & ties_with(state[0], top))


_TIES = Fold((ACCUMULATOR, ACCUMULATOR), _lift_tie, merge_ties)


@triton.jit
def _largest_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    return (tl.where(ties_with(orient(x, parameter), state[0]), divide(upstream, state[1]), 0),)


@triton.jit
def _winner(x: tl.tensor, rank: tl.tensor, other: tl.tensor, other_rank: tl.tensor) -> tl.tuple:
    """The larger value, and of equal ones that with the higher rank."""
    wins = (x > other) | ((x == other) & (rank > other_rank))
    if x.dtype.is_floating():
        wins |= (x != x) & ((other == other) | (rank > other_rank))
    return tl.where(wins, x, other), tl.where(wins, rank, other_rank)


@triton.jit
def _winners(state: tl.tuple) -> tl.tuple:
    return tl.associative_scan(state, 1, _winner)


@triton.jit
def _merge_winners(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, rank = state
    top = row_max(x, mask)
    return top, row_max(rank, mask & ties_with(x, top))


@triton.jit
def _lift_first(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return orient(values[0], parameter), -values[1]


@triton.jit
def _lift_last(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return orient(values[0], parameter), values[1]


_FIRST_WINNER = Fold((ACCUMULATOR, torch.int64), _lift_first, _merge_winners, reads=2)
_LAST_WINNER = Fold((ACCUMULATOR, torch.int64), _lift_last, _merge_winners, _winner, _winners, reads=2)


@triton.jit
def _finish_position(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (-state[1],)


@triton.jit
def _running_winner(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return orient(state[0], parameter), state[1]


# The gradient of a running maximum sums the upstream over each run of equal indices, from the back.
@triton.jit
def _lift_run(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return values[0], -values[1]


@triton.jit
def _join_runs(total: tl.tensor, rank: tl.tensor, later_total: tl.tensor, later_rank: tl.tensor) -> tl.tuple:
    return tl.where(rank == later_rank, total + later_total, later_total), later_rank


@triton.jit
def _run_totals(state: tl.tuple) -> tl.tuple:
    return tl.associative_scan(state, 1, _join_runs)


@triton.jit
def _merge_runs(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    rank = row_max(state[1], mask)
    return row_sum(state[0], mask & (state[1] == rank)), rank


_RUNS = Fold((ACCUMULATOR, torch.int64), _lift_run, _merge_runs, _join_runs, _run_totals, reads=2)


@triton.jit
def _running_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (tl.where(values[1] == values[2], state[0], 0),)


def _extreme(
    op: str, direction: int, x: torch.Tensor, axis: Axes, keepdims: bool, out: torch.Tensor | None
) -> torch.Tensor:
    over = Reduction.of(x, axis, keepdims)
    over.check_not_empty(op)
    backward = over.backward(x, _largest_gradient, _TIES, parameter=direction)
    return over.run(x, x.dtype, out, _LARGEST, finish_largest, backward, parameter=direction)


def amax(
    x: torch.Tensor, axis: Axes = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """The largest element. Ties share the gradient equally."""
    return _extreme("amax", 1, x, axis, keepdims, out)


def amin(
    x: torch.Tensor, axis: Axes = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """The smallest element. Ties share the gradient equally."""
    return _extreme("amin", -1, x, axis, keepdims, out)


def _position(
    op: str, direction: int, x: torch.Tensor, axis: int | None, keepdims: bool, out: torch.Tensor | None
) -> torch.Tensor:
    over = Reduction.of(x, axis, keepdims)
    if axis is not None:
        one_axis(axis, x.ndim)
    over.check_not_empty(op)

    def fill(result: torch.Tensor) -> None:
        reduce([x, POSITION], over.axes, [result], _FIRST_WINNER, _finish_position, parameter=direction)

    return produce(fill, [x], torch.int64, out, shape=over.shape)


def argmax(
    x: torch.Tensor, axis: int | None = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """The index of the first largest element; in the flattened tensor if `axis` is None."""
    return _position("argmax", 1, x, axis, keepdims, out)


def argmin(
    x: torch.Tensor, axis: int | None = None, *, keepdims: bool = False, out: torch.Tensor | None = None
) -> torch.Tensor:
    """The index of the first smallest element; in the flattened tensor if `axis` is None."""
    return _position("argmin", -1, x, axis, keepdims, out)


def _running(
    direction: int, x: torch.Tensor, axis: int | None, out: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    check_tensors(x=x)
    axes, indices = scan_axis(axis, x.ndim), torch.empty_like(x, dtype=torch.int64)

    def fill(result: torch.Tensor) -> None:
        scan([x, POSITION], axes, [result, indices], _LAST_WINNER, _running_winner, parameter=direction)

    def gradients(upstream: torch.Tensor, indices: torch.Tensor) -> tuple[torch.Tensor]:
        gradient = torch.empty_like(indices, dtype=upstream.dtype)
        scan([upstream, indices, POSITION], axes, [gradient], _RUNS, _running_gradient, reverse=True)
        return (gradient,)

    return produce(fill, [x], x.dtype, out, Backward(gradients, [indices])), indices


def cummax(
    x: torch.Tensor, axis: int | None = None, *, out: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The largest element of each prefix, and its index: the last of equal ones. `out` takes the values."""
    return _running(1, x, axis, out)


def cummin(
    x: torch.Tensor, axis: int | None = None, *, out: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The smallest element of each prefix, and its index: the last of equal ones. `out` takes the values."""
    return _running(-1, x, axis, out)
