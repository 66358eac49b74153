"""Products and cumulative products. Their gradients never divide, so zeros need no special case."""

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import Axes, check_tensors, scan_axis, total_dtype
from opconform.kernels.numerics import accumulator, constant, last_column, spread
from opconform.kernels.results import Backward, Reduction, produce
from opconform.kernels.space import Input, Shape, unwrapped
from opconform.kernels.sums import lift_term
from opconform.kernels.templates import ACCUMULATOR, Fold, scan


@triton.jit
def _multiply(earlier: tl.tensor, later: tl.tensor) -> tl.tuple:
    return (earlier * later,)


@triton.jit
def _multiply_up(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return tl.reduce((tl.where(mask, state[0], 1),), 1, _multiply, keep_dims=True)


@triton.jit
def _partial_products(state: tl.tuple) -> tl.tuple:
    return tl.associative_scan(state, 1, _multiply)


_PRODUCT = Fold((ACCUMULATOR,), lift_term, _multiply_up, _multiply, _partial_products)


# The recurrence t[i] = g[i] + x[i - 1] * t[i - 1]. The state of a run of elements is the product of all
# its x but the last, its last t, and its last x.
@triton.jit
def _lift_recurrence(values: tl.tuple, parameter: tl.tensor) -> tl.tuple:
    x = values[0]
    return constant(1, x), values[1].to(x.dtype), x


@triton.jit
def _chain(
    product: tl.tensor,
    total: tl.tensor,
    x: tl.tensor,
    later_product: tl.tensor,
    later_total: tl.tensor,
    later_x: tl.tensor,
) -> tl.tuple:
    return product * x * later_product, total * x * later_product + later_total, later_x


@triton.jit
def _chain_along(state: tl.tuple) -> tl.tuple:
    return tl.associative_scan(state, 1, _chain)


@triton.jit
def _chain_up(state: tl.tuple, mask: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    """By a scan, since `tl.reduce` may swap its operands. A scan ignores the total of its last tile."""
    return [last_column(part) for part in _chain_along(spread(state, mask.shape))]


_RECURRENCE = Fold((ACCUMULATOR,) * 3, _lift_recurrence, _chain_up, _chain, _chain_along, reads=2)


@triton.jit
def _prod_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (values[2] * state[0] * values[1],)


@triton.jit
def _cumprod_gradient(values: tl.tuple, state: tl.tuple, count: tl.tensor, parameter: tl.tensor) -> tl.tuple:
    return (values[2] * state[1],)


def _gradient(x: torch.Tensor, upstream: Input, axes: Shape, apply: object) -> tuple[torch.Tensor]:
    """One scan for the product of the elements before each, and one back for what comes after it."""
    wide = accumulator(x.dtype, unwrapped(upstream).dtype)
    before, gradient = torch.empty_like(x, dtype=wide), torch.empty_like(x)
    scan([x, upstream], axes, [before], _RECURRENCE, cast=wide)
    scan([x, upstream, before], axes, [gradient], _RECURRENCE, apply, reverse=True, cast=wide)
    return (gradient,)


def prod(
    x: torch.Tensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The product over `axis`, with dtypes as for `sum`."""
    over, dtype = Reduction.of(x, axis, keepdims), total_dtype(x, dtype, out)
    backward = Backward(
        lambda upstream, x: _gradient(x, over.per_row(upstream), over.axes, _prod_gradient), [x]
    )
    return over.run(x, dtype, out, _PRODUCT, None, backward, cast=dtype)


def cumprod(
    x: torch.Tensor,
    axis: int | None = None,
    *,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The product of each prefix along `axis`, with dtypes as for `sum`."""
    check_tensors(x=x)
    axes, dtype = scan_axis(axis, x.ndim), total_dtype(x, dtype, out)
    backward = Backward(lambda upstream, x: _gradient(x, upstream, axes, _cumprod_gradient), [x])
    return produce(lambda result: scan([x], axes, [result], _PRODUCT, cast=dtype), [x], dtype, out, backward)
