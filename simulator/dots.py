"""Matrix products, with their operands cut to the precision that the kernel asks for."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from opconform.simulator.errors import Unsupported
from opconform.simulator.floats import F32, F64, tf32, widened
from opconform.simulator.ir import DTYPES, Op
from opconform.simulator.values import (
    ARBITRARY,
    Array,
    Builder,
    Function,
    Origins,
    Partial,
    Rule,
    Value,
    data_of,
    filled,
    general,
    origin_of,
    rearranged,
    unsigned,
    with_origin,
)


def _bfloat16(array: Array) -> Array:
    return array.astype(DTYPES["bf16"]).astype(F32)


def _in_parts(cut: Callable[[Array], Array], count: int) -> Function:
    """Each operand as a sum of `count` narrow parts. Only the products of the larger parts are summed."""

    def parts(array: Array) -> list[Array]:
        found = []
        for _ in range(count):
            found.append(cut(array))
            array = array - found[-1]
        return found

    def multiply(a: Array, b: Array) -> Array:
        left, right = parts(a), parts(b)
        small = sum(left[i] @ right[j] for i in range(count) for j in range(count - i) if i + j)
        # An infinite operand leaves NaN for its smaller parts, which Triton drops too.
        return np.where(np.isnan(small), 0, small) + left[0] @ right[0]

    return multiply


_PRECISIONS: dict[str, Function] = {
    "ieee": np.matmul,
    "tf32": lambda a, b: tf32(a) @ tf32(b),
    "tf32x3": _in_parts(lambda array: tf32(array, nearest=True), 2),
    "bf16x3": _in_parts(_bfloat16, 2),
    "bf16x6": _in_parts(_bfloat16, 3),
}


def _reached(left: Value, right: Value) -> Array:
    """The origins that the undefined lanes of `left` give a product. A defined zero stops a masked lane."""
    origin = filled(origin_of(left), data_of(left).shape[1:])
    by_row = origin.max(-1, keepdims=True)
    passes = (data_of(right) != 0) | (origin_of(right) != 0)
    reached = (origin != 0).astype(F32) @ passes.astype(F32) > 0
    return by_row * (reached | ((by_row >= ARBITRARY) & (data_of(left).dtype.kind != "i")))


def _transposed(value: Value) -> Value:
    return rearranged(lambda array: array.swapaxes(-1, -2), value)


def _product(multiply: Function, a: Value, b: Value, accumulator: Value) -> Value:
    """`a` and `b` have their blocks at full length."""
    start = data_of(accumulator)
    product = multiply(data_of(a), data_of(b))
    result = (product + (start if start.dtype.kind == "i" else widened(start))).astype(
        start.dtype, copy=False
    )
    if Partial not in (type(a), type(b), type(accumulator)):
        return result
    origin = origin_of(accumulator)
    if isinstance(a, Partial):
        origin = np.maximum(origin, _reached(a, b))
    if isinstance(b, Partial):
        origin = np.maximum(origin, _reached(_transposed(b), _transposed(a)).swapaxes(-1, -2))
    return with_origin(result, origin)


def _whole(value: Value, block: tuple[int, ...]) -> Value:
    return rearranged(lambda array: filled(array, block), value)


def _dot(op: Op, _: Origins) -> Rule:
    left, right = op.inputs[:2]
    precision = op.attribute("inputPrecision", "ieee") if left.dtype == F32 else "ieee"
    if precision not in _PRECISIONS:
        raise Unsupported(f"tl.dot with the precision {precision}", *op.place)

    def multiply(a: Array, b: Array) -> Array:
        if left.dtype.kind == "i":  # exact, and BLAS has no integers
            return (a.astype(F64) @ b.astype(F64)).astype(np.int64)
        return _PRECISIONS[precision](widened(a), widened(b))

    return general(lambda a, b, c: _product(multiply, _whole(a, left.shape), _whole(b, right.shape), c))


_FORMATS = {"e4m3": "f8E4M3FN", "e5m2": "f8E5M2", "bf16": "bf16", "fp16": "f16"}
_FLOAT4 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(F32)


def _decoded(value: Value, scale: Value | None, form: str, packed_axis: int) -> Value:
    """An operand of `dot_scaled` as float32, with the summed axis last."""
    data, origin = data_of(value), filled(origin_of(value), data_of(value).shape[1:])
    if form == "e2m1":  # two to a byte, the first in the low bits
        pairs = np.stack([_FLOAT4[unsigned(data) & 15], _FLOAT4[unsigned(data) >> 4]], packed_axis)
        origin = origin.repeat(2, packed_axis)
        data = pairs.reshape(len(data), *origin.shape[1:])
    else:
        data = data.view(DTYPES[_FORMATS[form]]).astype(F32)
    if scale is not None:
        factors = data_of(scale)
        if factors.dtype.kind == "i":
            factors = factors.view(ml_dtypes.float8_e8m0fnu)
        group = data.shape[-1] // factors.shape[-1]
        data = data * factors.astype(F32).repeat(group, -1)
        origin = np.maximum(origin, filled(origin_of(scale), factors.shape[1:]).repeat(group, -1))
    return with_origin(data, origin)


def _dot_scaled(op: Op, _: Origins) -> Rule:
    scaled = [" scale " in operand for operand in op.text.split(",")[:2]]
    # `b` is decoded as its transpose, which is also how its scales are laid out.
    axes = [-2 if op.attribute(f"{side}_k_pack") == "false" else -1 for side in ("lhs", "rhs")]
    forms = [op.attribute("lhs"), op.attribute("rhs")]

    def dot(*values: Value) -> Value:
        rest = (_whole(value, kind.shape) for value, kind in zip(values, op.inputs, strict=True))
        a = _decoded(next(rest), next(rest) if scaled[0] else None, forms[0], axes[0])
        b = _decoded(_transposed(next(rest)), next(rest) if scaled[1] else None, forms[1], axes[1])
        return _product(np.matmul, a, _transposed(b), next(rest))

    return general(dot)


BUILDERS: dict[str, Builder] = {"tt.dot": _dot, "tt.dot_scaled": _dot_scaled}
