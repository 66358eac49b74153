"""The product of two 8-bit matrices, each with a scale for the whole, for each line, or for each block."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.dot_products import Unit
from opconform.reference.bounds.intervals import ALSO_NAN, Enclosure, ball
from opconform.reference.model.call import Call, TensorType, UndefinedCall, signature_shape
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOAT8, HALVES, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, Sizes, T
from opconform.reference.op import Op
from opconform.reference.ops.matmul import long_products

_RESULTS = ("float32", *HALVES)
_SCALINGS = 4  # roundings: of an integer sum to a float, of two products with scales, and of adding a bias
_LARGEST_OPERAND = 57344  # that of float8_e5m2
_MOST_WORK = 1 << 22  # of a generated call: elements of the result, times blocks of the inner axis


def block_length(size: int, count: int) -> int | None:
    """Of `count` blocks that cover an axis. It is a power of two, and the last block may be shorter."""
    length = 1 << max(-(-size // max(count, 1)) - 1, 0).bit_length()
    return length if count == 1 or count == -(-size // length) else None


def _count(size: int, wanted: int) -> int:
    """The least count of blocks that is at least the wanted one, as far as the axis allows."""
    counts = [-(-size // (1 << bits)) for bits in range(size.bit_length() + 1)]
    return min([count for count in counts if count >= wanted] or [max(size, 1)]) or 1


def _scales(rows: str, columns: str, sizes: Sizes, random: "np.random.Generator") -> Array:
    """All differ, and need every bit of a float32. Each tensor of them has a size of its own."""
    shape = [_count(sizes[name], sizes[f"{name}_blocks"]) for name in (rows, columns)]
    return (2.0 ** (random.uniform(-2, 2, shape) - random.choice([1, 3, 3, 5, 14]))).astype(np.float32)


def _lengths(call: Call, name: str) -> list[int]:
    """Those of the blocks along each axis of an operand."""
    pairs = zip(call.shapes[name], call.shapes[f"{name}_scale"], strict=True)
    lengths = [block_length(size, count) for size, count in pairs]
    if None in lengths:
        raise UndefinedCall(f"{name}_scale does not cut {name} into blocks whose sides are powers of two")
    return [length or 1 for length in lengths]


def _result(call: Call, dialect: Dialect) -> TensorType:
    shape, dtypes = signature_shape(call), {name: one.dtype for name, one in call.inputs.items()}
    operands = {dtypes["x"], dtypes["y"]}
    if not (operands <= set(FLOAT8) or operands == {"int8"}):
        raise UndefinedCall(f"scaled_matmul of {dtypes['x']} and {dtypes['y']} is left to each library")
    if (
        not {dtypes["x_scale"], dtypes["y_scale"]} <= {"float32"}
        or dtypes.get("bias", "float32") not in _RESULTS
    ):
        raise UndefinedCall("scales must be float32, and a bias that or a half dtype")
    if call.args["dtype"] not in _RESULTS:
        raise UndefinedCall(f"a result of {call.args['dtype']} is left to each library")
    _lengths(call, "x"), _lengths(call, "y")
    return TensorType(call.args["dtype"], shape)


def _block_product(x: Array, y: Array, context: Context) -> tuple[Enclosure, Array, Array]:
    """The unscaled sums, the totals of their terms' sizes, and how many of those are not zero."""
    integers = x.dtype.kind == "i"
    unit = Unit(context.arithmetic(), None) if integers else Unit.of(context.call.x.dtype, context)
    products = long_products(x, y, unit)
    positive, negative, nonzero, *_ = products.totals
    sizes = np.nan_to_num(positive - negative, nan=0, posinf=0)
    if integers:  # the sum is in int32
        return ball(positive + negative, np.where(sizes < 2**31, 0, np.inf)), sizes, nonzero
    return products.enclosure(unit), sizes, nonzero


def _scaled_matmul(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, y, x_scale, y_scale, *bias = context.arrays
    wide, ((rows, left), (right, columns)) = context.arithmetic(), [_lengths(call, name) for name in "xy"]
    x_scale = wide.widen(x_scale).repeat(rows, 0)[: len(x)] if len(x_scale) > 1 else wide.widen(x_scale)
    y_scale = (
        wide.widen(y_scale).repeat(columns, 1)[:, : y.shape[1]]
        if y_scale.shape[1] > 1
        else wide.widen(y_scale)
    )
    exact, radius, reach, most, count = np.zeros((5, *context.result.shape))
    for start in range(0, x.shape[1], depth := min(left, right)):
        part, sizes, nonzero = _block_product(x[:, start : start + depth], y[start : start + depth], context)
        first, second = x_scale[:, start // left, None], y_scale[start // right]
        scale, gains = first * second, [np.maximum(np.abs(one), 1) for one in (first, second)]
        exact, reach, count = exact + part.exact * scale, reach + sizes * np.abs(scale), count + nonzero
        # The scales may be applied in any order, to the operands or to the sums, and underflow on the way.
        underflow = (sizes + nonzero * _LARGEST_OPERAND) * gains[0] * gains[1] * wide.underflow
        radius = radius + np.where(np.isfinite(part.exact), part.radius, 0) * np.abs(scale) + underflow
        most = np.maximum(most, np.maximum(sizes, _LARGEST_OPERAND) * gains[0] * gains[1])
    for one in bias:  # the product may be stored before the bias is added, and the bias may be cast
        stored = context.storage(context.result.dtype)
        radius = radius + stored.unit * (np.abs(exact) + radius + np.abs(wide.widen(one))) + stored.underflow
        radius = np.where(np.abs(exact) + radius > stored.largest, np.inf, radius)
        exact, reach = exact + wide.widen(one), reach + np.abs(wide.widen(one))
    # Scaled operands may go through an ordinary product, or through a unit that takes scales.
    radius = radius + (reach + radius) * wide.growth(2 * count + _SCALINGS)
    overflows = np.maximum(reach + radius, most) > wide.largest
    return {"values": ball(exact, np.where(overflows, np.inf, radius)).allowing(otherwise=ALSO_NAN)}


def _cost(call: Call) -> float:
    x, y, x_scale = (call.shapes[name] for name in ("x", "y", "x_scale"))
    return max(math.prod(x[:1] + y[1:]), 4096) * math.prod(x_scale[1:]) / _MOST_WORK


OPS = (
    Op(
        "scaled_matmul",
        "(x * x_scale) @ (y * y_scale) + bias, for 8-bit x and y. A scale of shape [1, 1] is the tensor's. "
        "Along an axis where it has more entries, each is that of a block whose length is a power of two.",
        Signature(
            (
                Input("x", "m k"),
                Input("y", "k n", (T, *FLOAT8)),
                Input(
                    "x_scale", "m_blocks #k_blocks", ("float32",), make=functools.partial(_scales, "m", "k")
                ),
                Input(
                    "y_scale", "#k_blocks n_blocks", ("float32",), make=functools.partial(_scales, "k", "n")
                ),
                Input("bias", "n", _RESULTS, optional=True),
            ),
            (Output(dims="m n"),),
            (
                Arg(
                    "dtype", "dtype", "float32", _RESULTS, "The result's dtype: float32, float16 or bfloat16."
                ),
            ),
            dtypes=(*FLOAT8, "int8"),
            along=("k",),
        ),
        _scaled_matmul,
        algebra="scaled_product",
        infer=_result,
        terms=lambda call: call.x.shape[1],
        cost=_cost,
    ),
)
