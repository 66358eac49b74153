"""Vector norms of any order. `parameter` is the order."""

import math

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import Axes, check_float, real
from opconform.kernels.extrema import finish_largest, merge_largest, merge_ties, orient, ties_with
from opconform.kernels.numerics import (
    constant,
    divide,
    inverse,
    is_rescaled,
    rescaling,
    root,
    row_max,
    row_sum,
    unit_of,
)
from opconform.kernels.results import Reduction
from opconform.kernels.sums import NONZERO, add_up
from opconform.kernels.templates import ACCUMULATOR, Fold


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1, tl.where(x < 0, -1, x))


@triton.jit
def _count_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (constant(0, values[0]),)


@triton.jit
def _lift_magnitude(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return (orient(tl.abs(values[0]), parameter),)


@triton.jit
def _magnitude_gradient(
    values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor
) -> tl.tuple:
    return (_sign(values[0]) * values[1],)


@triton.jit
def _lift_square(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return constant(1, values[0]), values[0]


@triton.jit
def _merge_squares(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    squares, units = state
    total = row_sum(squares * units * units, mask)
    scale = rescaling(total)
    if is_rescaled(scale):
        total = row_sum(squares * (units * scale) * (units * scale), mask)
    return total, unit_of(total, scale)


# A sum of squares, and its unit.
SQUARES = Fold((ACCUMULATOR, ACCUMULATOR), _lift_square, _merge_squares)


@triton.jit
def _finish_length(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (root(state[0]) * state[1],)


@triton.jit
def _length_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    squares, unit = state
    scale = tl.where(squares == 0, 0, divide(constant(1, x), root(squares)))
    return (x * inverse(unit) * scale * upstream,)


@triton.jit
def _lift_tie(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return _lift_magnitude(values, parameter)[0], constant(1, values[0])


@triton.jit
def _extreme_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    chosen = ties_with(_lift_magnitude(values, parameter)[0], state[0])
    return (tl.where(chosen, _sign(x) * divide(upstream, state[1]), 0),)


# Any other order keeps the magnitude that weighs most, and the sum of (|x| / that) ** order. Triton has
# no portable power, and exp2(order * log2(.)) is accurate only where the power is near 1: here those
# are the terms that matter. It cannot overflow either.
@triton.jit
def _power(x: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    return tl.exp2(exponent * tl.log2(x))


@triton.jit
def _relative_power(x: tl.tensor, scale: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    return _power(tl.where(x == scale, 1, x / scale), exponent)


@triton.jit
def _lift_power(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    return tl.abs(values[0]).to(tl.float64), constant(1, parameter)


@triton.jit
def _merge_powers(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    scale = orient(row_max(orient(state[0], parameter), mask), parameter)
    return scale, row_sum(state[1] * _relative_power(state[0], scale, parameter), mask)


_POWERS = Fold((torch.float64, torch.float64), _lift_power, _merge_powers, bulky=True)


@triton.jit
def _finish_powers(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    scale, total = state
    norm = tl.where(scale == float("inf"), scale, scale * _power(total, 1 / parameter))
    return (tl.where((scale == 0) | (count == 0), 0, norm),)


@triton.jit
def _powers_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    scale, total = state
    slope = _relative_power(tl.abs(x).to(tl.float64), scale, parameter - 1) * _power(total, 1 / parameter - 1)
    return (tl.where((x == 0) | (scale == 0), 0, _sign(x) * slope * upstream),)


_EXTREME = (
    (Fold((ACCUMULATOR,), _lift_magnitude, merge_largest), finish_largest),
    (_extreme_gradient, Fold((ACCUMULATOR, ACCUMULATOR), _lift_tie, merge_ties)),
)
# For each order, the fold and its finish, and then the gradient and the fold that it needs.
_ORDERS: dict[float, tuple[tuple[Fold, object], tuple[object, ...]]] = {
    0: ((NONZERO, None), (_count_gradient,)),
    1: ((Fold((ACCUMULATOR,), _lift_magnitude, add_up), None), (_magnitude_gradient,)),
    2: ((SQUARES, _finish_length), (_length_gradient, SQUARES)),
    math.inf: _EXTREME,
    -math.inf: _EXTREME,
}


def vector_norm(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    ord: float = 2,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """sum(|x| ** ord) ** (1 / ord). Order 0 counts what is not zero, and ±inf give the extreme magnitude."""
    over, order = Reduction.of(x, axis, keepdims), real(ord, "ord")
    check_float(x.dtype, "vector_norm")
    if math.isnan(order):
        raise ValueError("ord must not be NaN")
    if order < 0 or order == math.inf:
        over.check_not_empty(f"vector_norm with ord={ord}")
    (fold, finish), gradient = _ORDERS.get(order, ((_POWERS, _finish_powers), (_powers_gradient, _POWERS)))
    return over.run(
        x, x.dtype, out, fold, finish, over.backward(x, *gradient, parameter=order), parameter=order
    )
