"""The matrix product."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.integers import overflowed
from opconform.reference.bounds.intervals import Enclosure, overflow_flags
from opconform.reference.bounds.pieces import BLOCK, stretches
from opconform.reference.bounds.summation import Totals, accurate_sums, quantum
from opconform.reference.model.call import Call, Shape, TensorType
from opconform.reference.model.dialects import FLOAT32_MATMUL, Dialect
from opconform.reference.model.dtypes import REALS, TYPES, Array, dtype_name
from opconform.reference.model.signature import Input, Output, Signature
from opconform.reference.op import Op, shared_dtype, signature_shape

_TILE = 16 * BLOCK  # elements: a product is compute-bound, so its blocks can be larger
_TF32_ERROR = (1 + 2.0**-10) ** 2 - 1  # of a product of two truncated factors


def _result(call: Call, dialect: Dialect) -> TensorType:
    shape = signature_shape(call)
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


def _finite_totals(x: Array, y: Array, arithmetic: Arithmetic, tf32: bool) -> Totals:
    left, right = arithmetic.widen(x), arithmetic.widen(y)
    total, magnitude = left @ right, np.abs(left) @ np.abs(right)
    # A tile is short enough for float32 to count its terms.
    nonzero = ((left != 0).astype(np.float32) @ (right != 0).astype(np.float32)).astype(np.float64)
    left_steps, right_steps = quantum(x), quantum(y)
    step = arithmetic.widen(left_steps.min(-1, keepdims=True, initial=np.inf))
    step = step * right_steps.min(-2, keepdims=True, initial=np.inf)
    relative: Any = arithmetic.unit
    if tf32:
        cut = (np.abs(left) >= left_steps * 2**11).any(-1, keepdims=True)
        cut = cut | (np.abs(right) >= right_steps * 2**11).any(-2, keepdims=True)
        relative, step = relative + cut * _TF32_ERROR, np.where(cut, 0, step)
    error = magnitude * relative + nonzero * arithmetic.work(arithmetic.underflow)
    if tf32 or TYPES[dtype_name(x)].is_narrow:
        # Matrix units truncate where they add, so each addition counts as two roundings.
        nonzero = 2 * nonzero
    positive, negative = np.maximum(magnitude + total, 0) / 2, np.minimum(total - magnitude, 0) / 2
    if np.count_nonzero(magnitude > arithmetic.largest):
        # The smaller total may overflow too, though it is lost in the rounding of the larger.
        left_up, right_up = np.maximum(left, 0), np.maximum(right, 0)
        left_down, right_down = left - left_up, right - right_up
        positive = left_up @ right_up + left_down @ right_down
        negative = left_up @ right_down + left_down @ right_up
    return Totals(positive, negative, nonzero, step, error)


def _totals(x: Array, y: Array, arithmetic: Arithmetic, tf32: bool) -> Totals:
    x_finite, y_finite = np.isfinite(x), np.isfinite(y)
    if x_finite.all() and y_finite.all():
        return _finite_totals(x, y, arithmetic, tf32)
    left, right = np.where(x_finite, x, x.dtype.type(0)), np.where(y_finite, y, y.dtype.type(0))
    totals = _finite_totals(left, right, arithmetic, tf32)
    # The signs of the finite factors decide what the others give. einsum, unlike BLAS, skips no zeros.
    signs = [
        np.where(finite, np.sign(part), part).astype(np.float32)
        for part, finite in ((x, x_finite), (y, y_finite))
    ]
    special = np.einsum("...ik,...kj->...ij", *signs)
    special = np.where(np.isfinite(special), 0, special)
    return totals._replace(
        positive=totals.positive + np.maximum(special, 0), negative=totals.negative + np.minimum(special, 0)
    )


def _product_totals(x: Array, y: Array, context: Context) -> Totals:
    tf32 = context.call.x.dtype == "float32" and context.dialect[FLOAT32_MATMUL] == "tf32"
    lines = max(math.prod(x.shape[:-1]), math.prod(y.shape[:-2]) * y.shape[-1])
    parts = (
        _totals(x[..., inner], y[..., inner, :], context.arithmetic(), tf32)
        for inner in stretches(lines, x.shape[-1], _TILE)
    )
    return functools.reduce(Totals.plus, parts)


def _product(x: Array, y: Array, context: Context) -> Enclosure:
    if not context.floating:
        return overflowed(x @ y, x.astype(np.float64) @ y.astype(np.float64), context)
    arithmetic = context.arithmetic()

    def accurate(mask: Array) -> Array:
        *batch, rows, columns = np.nonzero(mask)
        left, right = (np.broadcast_to(one, (*mask.shape[:-2], *one.shape[-2:])) for one in (x, y.mT))
        return accurate_sums(
            arithmetic.widen(left[(*batch, rows)]) * arithmetic.widen(right[(*batch, columns)])
        )

    small = math.prod(_product_shape(x, y)) * x.shape[-1] <= _TILE
    return _product_totals(x, y, context).enclosure(arithmetic, accurate if small else None)


def _matmul(call: Call, context: Context) -> Mapping[str, Enclosure]:
    # A 1-D operand gives the product an axis of size 1, which the result lacks.
    shape = context.result.shape
    return {"values": _product(*_matrices(call), context).map(lambda array: array.reshape(shape))}


def _summed_to(shape: Shape, x: Array, y: Array, context: Context) -> Enclosure:
    """x @ y, added up over the batch axes along which an operand of `shape` was broadcast."""
    axes = tuple([axis for axis, size in enumerate(_product_shape(x, y)) if size != shape[axis]])
    if not axes:
        return _product(x, y, context)
    totals = _product_totals(x, y, context)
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
        "The matrix product, batched with broadcasting. A 1-D x is a row, and a 1-D y a column.",
        Signature(
            (Input("x", "*#batch m? k"), Input("y", "*#batch k n?")),
            (Output(dims="*batch m? n?"),),
            dtypes=REALS,
            along=("k",),
        ),
        _matmul,
        _gradient,
        algebra="add",
        infer=_result,
        terms=lambda call: call.x.shape[-1],
        strict_destination=True,
        tile=_TILE,
    ),
)
