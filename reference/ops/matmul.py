"""The matrix product."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opconform.reference.bounds.complexes import mixed, on_reals
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.dot_products import MATMUL, Products, Unit, products_of
from opconform.reference.bounds.integers import overflowed
from opconform.reference.bounds.intervals import Enclosure, overflow_flags
from opconform.reference.bounds.pieces import BLOCK, stretches
from opconform.reference.bounds.summation import Totals, accurate_sums
from opconform.reference.model.call import Call, Shape, TensorType, UndefinedCall, signature_shape
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import COMPLEX, FLOAT8, REALS, Array
from opconform.reference.model.signature import Input, Output, Signature
from opconform.reference.op import Op, shared_dtype

TILE = 16 * BLOCK  # elements: a product is compute-bound, so its blocks can be larger
_BYTES, _WIDE = {"int8", "uint8"}, "int32"


def _result(call: Call, dialect: Dialect) -> TensorType:
    shape = signature_shape(call)
    if call.x.dtype in FLOAT8:
        raise UndefinedCall("matmul of float8 is left to each library; scaled_matmul takes it")
    if call.out and call.out.dtype == _WIDE and {one.dtype for one in call.inputs.values()} <= _BYTES:
        return TensorType(_WIDE, shape)
    return TensorType(shared_dtype(call.x, call.inputs["y"], dialect), shape)


def _matrices(call: Call) -> tuple[Array, Array]:
    """The operands with equal numbers of dimensions, two at least."""
    x, y = (tensor.values for tensor in call.inputs.values())
    y = y[:, None] if y.ndim == 1 else y
    rank = max(x.ndim, y.ndim)
    return x[(None,) * (rank - x.ndim)], y[(None,) * (rank - y.ndim)]


def _product_shape(x: Array, y: Array) -> Shape:
    batch = [mine if theirs == 1 else theirs for mine, theirs in zip(x.shape[:-2], y.shape[:-2], strict=True)]
    return (*batch, x.shape[-2], y.shape[-1])


def long_products(x: Array, y: Array, unit: Unit) -> Products:
    """The totals of x @ y, from a stretch of the inner axis at a time."""
    lines = max(math.prod(x.shape[:-1]), math.prod(y.shape[:-2]) * y.shape[-1])
    parts = (
        products_of(MATMUL, x[..., inner], y[..., inner, :], unit)
        for inner in stretches(lines, x.shape[-1], TILE)
    )
    return functools.reduce(Products.plus, parts)


def _complex_product(x: Array, y: Array, context: Context) -> Enclosure:
    """Each part is a real product over an inner axis of twice the length."""
    left = np.concatenate([x.real, x.imag], -1)
    rights = (np.concatenate(halves, -2) for halves in ([y.real, -y.imag], [y.imag, y.real]))
    return mixed(*[_product(left, right, on_reals(context, {"x": left, "y": right})) for right in rights])


def _product(x: Array, y: Array, context: Context) -> Enclosure:
    if x.dtype.kind == "c":
        return _complex_product(x, y, context)
    if not context.floating:
        return _integer_product(x, y, context)
    unit = Unit.of(context.call.x.dtype, context)
    widen = unit.arithmetic.widen

    def accurate(mask: Array) -> Array:
        *batch, rows, columns = np.nonzero(mask)
        left, right = (np.broadcast_to(one, (*mask.shape[:-2], *one.shape[-2:])) for one in (x, y.mT))
        return accurate_sums(widen(left[(*batch, rows)]) * widen(right[(*batch, columns)]))

    small = math.prod(_product_shape(x, y)) * x.shape[-1] <= TILE
    return long_products(x, y, unit).enclosure(unit, accurate if small else None)


def _integer_product(x: Array, y: Array, context: Context) -> Enclosure:
    estimate = x.astype(np.float64) @ y.astype(np.float64)
    if x.itemsize > 1:
        return overflowed(x @ y, estimate, context)
    # Here float64 is exact. A kernel that says it returns int32 is judged as if that were the destination.
    dtype = _WIDE if context.stored == _WIDE else context.result.dtype
    context = replace(context, result=TensorType(dtype, context.result.shape))
    return overflowed(estimate.astype(np.int64).astype(dtype), estimate, context)


def _matmul(call: Call, context: Context) -> Mapping[str, Enclosure]:
    # A 1-D operand gives the product an axis of size 1, which the result lacks.
    shape = context.result.shape
    return {"values": _product(*_matrices(call), context).map(lambda array: array.reshape(shape))}


def _summed_to(shape: Shape, x: Array, y: Array, context: Context) -> Enclosure:
    """x @ y, added up over the batch axes along which an operand of `shape` was broadcast."""
    axes = tuple([axis for axis, size in enumerate(_product_shape(x, y)) if size != shape[axis]])
    if not axes:
        return _product(x, y, context)
    unit = Unit.of(context.call.x.dtype, context)
    totals = long_products(x, y, unit).on(unit)
    positive, negative, nonzero, step, error = totals
    assert error is not None
    arithmetic, form = context.arithmetic(), context.storage(context.result.dtype)
    # Broadcasting is an op of its own, so each batch's product may be stored before they are added.
    stored = np.abs(positive + negative) + error + (positive - negative) * arithmetic.growth(nonzero)
    error = error + stored * form.unit + np.minimum(nonzero, 1) * arithmetic.work(form.underflow)
    step = np.where(step < form.underflow, 0, step * 2.0 ** (form.precision - arithmetic.precision))
    positive, negative, nonzero, error = (
        part.sum(axes, keepdims=True) for part in (positive, negative, nonzero, error)
    )
    step = step.min(axes, keepdims=True, initial=np.inf)
    total = Totals(positive, negative, nonzero, step, error).enclosure(arithmetic)
    if not np.count_nonzero(stored > form.largest):
        return total
    each = totals.enclosure(arithmetic)
    low, high = each.low, each.high
    up, down = (
        np.asarray(beyond.any(axes, keepdims=True)) for beyond in (high > form.largest, low < -form.largest)
    )
    also = overflow_flags(up, down, np.isfinite(total.exact))
    return total.but(also=also if total.also is None else also | total.also)


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    x, y = _matrices(call)
    upstream = call.grad.values.reshape(_product_shape(x, y))
    return {
        "x": _summed_to(x.shape, upstream, y.mT, context).map(lambda array: array.reshape(call.x.shape)),
        "y": _summed_to(y.shape, x.mT, upstream, context).map(
            lambda array: array.reshape(call.inputs["y"].shape)
        ),
    }


OPS = (
    Op(
        "matmul",
        "The matrix product, batched with broadcasting. A 1-D x is a row, and a 1-D y a column. "
        "Operands of int8 or uint8, in any mix, are multiplied in int32 if the destination has that dtype.",
        Signature(
            (Input("x", "*#batch m? k"), Input("y", "*#batch k n?")),
            (Output(dims="*batch m? n?"),),
            dtypes=REALS + COMPLEX,
            along=("k",),
        ),
        _matmul,
        _gradient,
        algebra="add",
        infer=_result,
        terms=lambda call: call.x.shape[-1],
        strict_destination=True,
        tile=TILE,
    ),
)
