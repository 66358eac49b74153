"""Comparisons, tests, logic, bits, and the ops that choose among their operands."""

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_tensors
from opconform.kernels.pointwise.arithmetic import positive
from opconform.kernels.pointwise.calling import Map, Out, binary, unary
from opconform.kernels.pointwise.parts import as_bits
from opconform.kernels.pointwise.template import Operand

_test = unary("reals", tests=True, differentiable=False)
_relation = binary("reals", tests=True, differentiable=False)


@_relation
def equal(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x == y,)


@_relation
def not_equal(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x != y,)


@_relation
def less(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x < y,)


@_relation
def less_equal(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x <= y,)


@_relation
def greater(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x > y,)


@_relation
def greater_equal(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x >= y,)


@_test
def isnan(x: tl.tensor) -> tl.tuple:
    return (x != x,)


@_test
def isinf(x: tl.tensor) -> tl.tuple:
    return (tl.abs(x) == float("inf"),)


@_test
def isfinite(x: tl.tensor) -> tl.tuple:
    return (tl.abs(x) < float("inf"),)


@_test
def signbit(x: tl.tensor) -> tl.tuple:
    return ((as_bits(x) if x.dtype.is_floating() else x) < 0,)


@_relation
def logical_and(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return ((x != 0) & (y != 0),)


@_relation
def logical_or(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return ((x != 0) | (y != 0),)


@_relation
def logical_xor(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return ((x != 0) ^ (y != 0),)


@_test
def logical_not(x: tl.tensor) -> tl.tuple:
    return (x == 0,)


@binary("integers")
def bitwise_and(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x & y,)


@binary("integers")
def bitwise_or(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x | y,)


@binary("integers")
def bitwise_xor(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return (x ^ y,)


@unary("integers", widens=False)
def bitwise_invert(x: tl.tensor) -> tl.tuple:
    return ((x == 0) if x.dtype == tl.int1 else ~x,)


@triton.jit
def _shift(y: tl.tensor) -> tl.tuple:
    """A count that the hardware takes, and whether `y` is one. Any other shifts all bits out."""
    fits = (y >= 0) & (y < y.dtype.primitive_bitwidth)
    return tl.where(fits, y, y.dtype.primitive_bitwidth - 1), fits


@binary("integers")
def bitwise_left_shift(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    count, fits = _shift(y)
    return (tl.where(fits, x << count, 0),)


@binary("integers")
def bitwise_right_shift(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """It keeps the sign."""
    count, fits = _shift(y)
    return (tl.where(fits | (x < 0), x >> count, 0),)


@triton.jit
def _chosen(x: tl.tensor, y: tl.tensor, wins: tl.tensor) -> tl.tuple:
    """x where it wins, y where it does not, and any NaN. A tie shares the gradient."""
    share = tl.where(x == y, 0.5, wins.to(tl.float32))
    return tl.where(wins | (x != x), x, y), share, 1 - share


@binary("reals")
def maximum(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return _chosen(x, y, x > y)


@binary("reals")
def minimum(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return _chosen(x, y, x < y)


@triton.jit
def _at_least(x: tl.tensor, least: tl.tensor) -> tl.tuple:
    return _chosen(x, least, x > least)[0], x >= least, x < least


@triton.jit
def _at_most(x: tl.tensor, most: tl.tensor) -> tl.tuple:
    return _chosen(x, most, x < most)[0], x <= most, x > most


@triton.jit
def _between(x: tl.tensor, least: tl.tensor, most: tl.tensor) -> tl.tuple:
    raised, by_x, by_least = _at_least(x, least)
    value, by_raised, by_most = _at_most(raised, most)
    return value, by_x & by_raised, by_least & by_raised, by_most


def clip(
    x: torch.Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Out = None
) -> torch.Tensor:
    """x, raised to `min` and then lowered to `max`; or NaN if any of them is."""
    check_tensors(x=x)
    limits = {name: one for name, one in (("min", min), ("max", max)) if one is not None}
    if not limits:
        return positive(x, out=out)
    function = _at_most if min is None else _at_least if max is None else _between
    return Map(function, "reals")({"x": x, **limits}, out)


@triton.jit
def _where(x: tl.tensor, y: tl.tensor, condition: tl.tensor) -> tl.tuple:
    return tl.where(condition != 0, x, y), condition != 0, condition == 0


def where(condition: torch.Tensor, x: Operand, y: Operand, *, out: Out = None) -> torch.Tensor:
    check_tensors(condition=condition)
    if condition.dtype != torch.bool:
        raise TypeError(f"condition must be bool, not {condition.dtype}")
    return Map(_where, "reals", linear=True)({"x": x, "y": y}, out, condition)
