"""Variance and standard deviation: two passes over a tile in registers, and tiles merged by their means."""

from typing import Any

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import Axes, check_float, real
from opconform.kernels.numerics import (
    constant,
    divide,
    inverse,
    is_rescaled,
    rescaling,
    root,
    row_sum,
    unit_of,
)
from opconform.kernels.results import Reduction
from opconform.kernels.templates import ACCUMULATOR, Fold


@triton.jit
def _lift(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    x = values[0]
    return constant(0, x), constant(1, x), x, constant(1, x)


@triton.jit
def _add_pairs(a: tl.tensor, b: tl.tensor, other_a: tl.tensor, other_b: tl.tensor) -> tl.tuple:
    return a + other_a, b + other_b


@triton.jit
def _merge(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    squares, units, means, sizes = state
    # Summed alone, sizes that come from no load may get a layout in which each thread holds the whole row.
    terms = tl.where(mask, sizes, 0), tl.where(mask, sizes * means, 0)
    size, weighted = tl.reduce(terms, 1, _add_pairs, keep_dims=True)
    mean = divide(weighted, size)
    deviation = means - mean
    total = row_sum(squares * units * units + sizes * deviation * deviation, mask)
    scale = rescaling(total)
    if is_rescaled(scale):
        # The sum for the mean may overflow too. But the means need not be small where the deviations are.
        down, up = tl.minimum(scale, 1), tl.maximum(scale, 1)
        mean = divide(row_sum(sizes * (means * down), mask), size)
        deviation = (means * down - mean) * up
        total = row_sum(squares * (units * scale) * (units * scale) + sizes * deviation * deviation, mask)
        mean *= inverse(down)
    return total, unit_of(total, scale), mean, size


# The sum of squared deviations from the mean, its unit, the mean, and the number of elements.
MOMENTS = Fold((ACCUMULATOR,) * 4, _lift, _merge)


@triton.jit
def _freedom(count: tl.tensor, correction: tl.tensor) -> tl.tensor:
    return tl.maximum(count - correction, 0)


@triton.jit
def _variance(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tensor:
    """In the state's unit."""
    return divide(tl.where(count > 0, state[0], float("nan")), _freedom(count, parameter))


@triton.jit
def _finish_var(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (_variance(state, count, parameter) * state[1] * state[1],)


@triton.jit
def _finish_std(state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (root(_variance(state, count, parameter)) * state[1],)


@triton.jit
def _var_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    return ((x - state[2]) * divide(constant(2, x), _freedom(count, parameter)) * upstream,)


@triton.jit
def _std_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    x, upstream = values
    squares, unit, mean, _ = state
    spread = root(squares) * root(_freedom(count, parameter).to(x.dtype))
    scale = tl.where(_finish_std(state, count, parameter)[0] == 0, 0, divide(constant(1, x), spread))
    in_units = inverse(unit)
    return ((x * in_units - mean * in_units) * scale * upstream,)


def _spread(
    op: str,
    x: torch.Tensor,
    over: Reduction,
    correction: float,
    out: torch.Tensor | None,
    finish: Any,
    gradient: Any,
) -> torch.Tensor:
    check_float(x.dtype, op)
    correction = real(correction, "correction")
    backward = over.backward(x, gradient, MOMENTS, parameter=correction)
    return over.run(x, x.dtype, out, MOMENTS, finish, backward, parameter=correction)


def var(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    correction: float = 0,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The sum of squared deviations from the mean, divided by max(n - correction, 0)."""
    return _spread("var", x, Reduction.of(x, axis, keepdims), correction, out, _finish_var, _var_gradient)


def std(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    correction: float = 0,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The square root of `var`. Where it is zero, so is its gradient."""
    return _spread("std", x, Reduction.of(x, axis, keepdims), correction, out, _finish_std, _std_gradient)
