"""prod and cumprod."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from opconform.reference.bounds import complexes
from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.balls import DIVISION, Steps
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.integers import overflowed, running_dtype, total_dtype
from opconform.reference.bounds.intervals import ALSO_INF, ALSO_MINUS_INF, ALSO_NAN, Enclosure, ball
from opconform.reference.bounds.pieces import Running, Stretches, by_columns, column_pieces
from opconform.reference.bounds.summation import quantum
from opconform.reference.model.dtypes import Array
from opconform.reference.op import AXES, DTYPE, KEEPDIMS, Traits
from opconform.reference.rows import SCAN_AXIS, row_op

_WIDEST_EXPONENT = 1 << 15


def _whole_rows(values: Array) -> Array:
    return np.asarray(values.sum(-1, keepdims=True))


def _prefixes(values: Array) -> Array:
    return values.cumsum(-1)


@dataclass(frozen=True)
class _Factors:
    """Of each product, the factors that are finite and not zero."""

    product: Array
    roundings: Array
    count: Array  # of those other than ±1
    ceiling: Array  # no subset of them has a greater product in magnitude
    floor: Array  # nor a smaller


def _running_product(factors: Array, logarithms: Array, running: Running) -> Array:
    """With the exponent kept apart, so that the reference itself neither overflows nor underflows."""
    before = np.rint(running.last.get("exponent", np.zeros((len(factors), 1))))
    exponents = np.rint(running("exponent", logarithms))
    shifts = np.concatenate([before, exponents[:, :-1]], -1) - exponents
    scaled = running("scaled", np.ldexp(factors, shifts.astype(np.int32)), np.multiply)
    limited = np.minimum(np.maximum(exponents, -_WIDEST_EXPONENT), _WIDEST_EXPONENT)
    return np.asarray(np.ldexp(scaled, limited.astype(np.int32)))


def _factors(values: Array, fold: Running, products: Running, arithmetic: Arithmetic) -> _Factors:
    """`fold` adds up a quantity over the factors of each product, and `products` runs over each prefix."""
    factors = np.where(np.isfinite(values) & (values != 0), values, 1)
    sizes = np.abs(factors).astype(np.float64)
    logarithms = np.log2(sizes)
    product = _running_product(factors, logarithms, products)
    # Powers of two only move the exponent. Odd parts multiply exactly while they fit the significand.
    odd_bits = np.log2(sizes / quantum(sizes))
    inexact = fold("inexact", odd_bits > 0)
    fits = fold("bits", odd_bits) < arithmetic.precision - 1e-9
    roundings = np.where(fits, 0, np.maximum(inexact - 1, 0))
    slack = (1 + arithmetic.growth(roundings)) * (1 + 1e-9)
    ceiling = np.exp2(arithmetic.widen(fold("rising", np.maximum(logarithms, 0))))
    floor = np.exp2(arithmetic.widen(fold("falling", np.minimum(logarithms, 0))))
    product = product if fold.each_prefix else product[:, -1:]
    return _Factors(product, roundings, fold("count", sizes != 1), ceiling * slack, floor / slack)


def _row_factors(values: Array, arithmetic: Arithmetic) -> _Factors:
    return _factors(values, Running(each_prefix=False), Running(), arithmetic)


def _float_products(rows: Array, each_prefix: bool, arithmetic: Arithmetic) -> Stretches:
    fold, products = Running(each_prefix), Running()
    for columns, values in column_pieces(rows, arithmetic.widen):
        yield columns, _float_product(values, _factors(values, fold, products, arithmetic), fold, arithmetic)


_running_products = by_columns(_float_products)


def _float_product(values: Array, found: _Factors, fold: Running, arithmetic: Arithmetic) -> Enclosure:
    size, several = np.abs(found.product), found.count > 1
    growth = arithmetic.growth(found.roundings)
    # A partial product that underflows errs by an absolute amount, which the other factors then scale.
    underflows = several & (found.floor < arithmetic.smallest_normal)
    lost = np.where(underflows, found.count * arithmetic.underflow * found.ceiling, 0)
    vanishes = underflows & (found.floor <= found.count * arithmetic.underflow)
    overflows = several & (found.ceiling > arithmetic.largest)
    low = np.fmax(size * (1 - growth) - lost, 0)
    high = size * (1 + growth) + lost
    makes_nan = overflows & vanishes
    if "zero" in fold.last or not (np.isfinite(values) & (values != 0)).all():
        masks = {"zero": values == 0, "infinite": np.isinf(values), "nan": np.isnan(values)}
        zero, infinite, nan = (fold(name, mask, np.logical_or) for name, mask in masks.items())
        special = np.where(nan | (zero & infinite), np.nan, np.where(zero, 0, np.inf))
        decided = zero | infinite | nan
        size, low, high = (np.where(decided, special, part) for part in (size, low, high))
        makes_nan = (overflows | infinite) & (vanishes | zero)
        overflows = overflows & ~decided
    negative = fold("negative", np.signbit(values), np.logical_xor)
    also = overflows * np.where(negative, ALSO_MINUS_INF, ALSO_INF) + makes_nan * ALSO_NAN
    return Enclosure(
        np.where(negative, -size, size),
        np.where(negative, -high, low),
        np.where(negative, -low, high),
        also.astype(np.uint8) if also.any() else None,
    )


def _prod(rows: Array, context: Context) -> Enclosure:
    dtype = context.result.dtype
    if not context.floating:
        estimate = np.where(rows.all(-1), rows.prod(-1, dtype=np.float64), 0)
        return overflowed(rows.prod(-1, dtype=dtype), estimate, context)
    if rows.shape[1] == 0:
        return Enclosure(np.ones(len(rows)))
    _, product = deque(_float_products(rows, False, context.arithmetic()), maxlen=1).pop()
    return product.map(np.ravel)


def _cumprod(rows: Array, context: Context) -> Enclosure:
    dtype = context.result.dtype
    if not context.floating:
        estimate = np.where(_prefixes(rows == 0) > 0, 0, rows.cumprod(-1, dtype=np.float64))
        return overflowed(rows.cumprod(-1, dtype=dtype), estimate, context)
    return _running_products(rows, True, context.arithmetic())


def _gradient_bounds(
    values: Array, upstream: Array, found: _Factors, sums: tuple[Array, Array], blocked: Array, steps: Steps
) -> Enclosure:
    """For a sum of terms, each an upstream value times other elements.

    `sums` has the sum and that of the terms' sizes. Where `blocked`, every term holds a zero element.
    A term may be a saved result divided by the element, or a stored prefix times a stored suffix.
    """
    (exact, magnitude), wide, stored = sums, steps.wide, steps.stored
    terms = np.count_nonzero(upstream, -1, keepdims=True)
    # A recurrence multiplies sums, whose products with an inexact element round even if it is the first.
    inexact = np.where(terms > 1, found.count, found.roundings[:, -1:])
    growth = (1 + wide.growth(inexact + terms + DIVISION)) * (1 + stored.growth(5)) - 1
    sizes = np.abs(upstream)
    ceiling = found.ceiling * np.maximum(sizes.sum(-1, keepdims=True), 1) * (1 + growth)
    floor = found.floor * np.where(sizes > 0, sizes, 1).min(-1, keepdims=True, initial=1)
    underflows = floor < stored.smallest_normal * (2**stored.precision if stored.flushes else 1)
    lost = terms * (4 * stored.underflow + found.count * wide.underflow) * ceiling
    lost = lost / np.where(values == 0, 1, np.minimum(np.abs(values), 1))
    radius = growth * magnitude + np.where(underflows & ~blocked, lost, 0)
    special = ~np.isfinite(values).all(-1, keepdims=True) | ~np.isfinite(upstream).all(-1, keepdims=True)
    return ball(exact, radius).allowing(ceiling > stored.largest, undefined=special)


def _prod_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    if rows.size == 0:
        return Enclosure(np.zeros(rows.shape))
    steps = Steps.backward(context)
    values, upstream = steps.wide.widen(rows), steps.wide.widen(upstream[:, None])
    found, zeros = _row_factors(values, steps.wide), values == 0
    blocked = _whole_rows(zeros) > zeros
    exact = upstream * np.where(blocked, 0, found.product / np.where(zeros, 1, values))
    return _gradient_bounds(values, upstream, found, (exact, np.abs(exact)), blocked, steps)


def _cumprod_gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    """Before the first zero, the sum of g[j] y[j] / x[i] over j >= i. At it, the same with it read as 1."""
    if rows.size == 0:
        return Enclosure(np.zeros(rows.shape))
    steps = Steps.backward(context)
    values, upstream = steps.wide.widen(rows), steps.wide.widen(upstream)
    zeros = values == 0
    passed, divisors = _prefixes(zeros), np.where(zeros, 1, values)
    terms = upstream * _running_product(
        divisors, np.nan_to_num(np.log2(np.abs(divisors)), posinf=0), Running()
    )

    def suffix_sums(terms: Array) -> Array:
        before = np.where(passed == 0, terms, 0)[:, ::-1].cumsum(-1)[:, ::-1]
        return np.where(zeros & (passed == 1), _whole_rows(np.where(passed == 1, terms, 0)), before)

    sums = suffix_sums(terms) / divisors, suffix_sums(np.abs(terms)) / np.abs(divisors)
    found = _row_factors(values, steps.wide)
    return _gradient_bounds(values, upstream, found, sums, passed > zeros, steps)


OPS = (
    row_op(
        "prod",
        "The product over the given axes.",
        Traits("reduction", "multiply"),
        _prod,
        args=(AXES, KEEPDIMS, DTYPE),
        dtype=total_dtype,
        gradient=_prod_gradient,
        on_complex=complexes.products(each_prefix=False),
    ),
    row_op(
        "cumprod",
        "The product of each prefix along an axis.",
        Traits("scan", "multiply"),
        _cumprod,
        args=(SCAN_AXIS, DTYPE),
        dtype=running_dtype,
        gradient=_cumprod_gradient,
        on_complex=complexes.products(each_prefix=True),
    ),
)
