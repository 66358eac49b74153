"""Rotary position embedding: each pair of features is turned by an angle that depends on the position."""

from collections.abc import Mapping

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_NAN, Enclosure, around, overflow_flags
from opconform.reference.model.call import Call
from opconform.reference.model.dtypes import FLOATS, Array
from opconform.reference.model.signature import Arg, Input, Output, Signature, T
from opconform.reference.op import Op


def _turned(x: Array, direction: int, context: Context) -> Enclosure:
    """Each product may be rounded to the dtype, and a wider table may be cast to it first."""
    _, cos, sin = context.arrays
    stored, casts = context.storage(context.result.dtype), cos.dtype != x.dtype
    x, cos, sin = (stored.widen(one) for one in (x, cos, sin))
    if cos.ndim == 3:
        cos = cos[:, None]
    if sin.ndim == 3:
        sin = sin[:, None]
    # The axis of 2 that holds each pair: the last, or the one that tells the halves apart.
    axis, pairs = -1 if context.args["interleaved"] else -2, x.shape[-1] // 2
    first, second = np.moveaxis(
        x.reshape(*x.shape[:-1], *((pairs, 2) if axis == -1 else (2, pairs))), axis, 0
    )

    def paired(one: Array, other: Array) -> Array:
        return np.stack([one, other], axis).reshape(x.shape)

    kept, crossed = paired(first * cos, second * cos), paired(-second * sin, first * sin) * direction
    sizes, inputs = np.abs(kept) + np.abs(crossed), np.abs(first) + np.abs(second)
    underflow = (sizes > 0) * stored.work(stored.underflow) * (2 + casts * paired(inputs, inputs))
    bound = sizes * stored.growth(1 + casts) + underflow
    # A table's entries are at most 1 as a rule, so that no product overflows.
    up, down = (
        side * np.stack([kept, crossed]) * (1 + stored.unit) > stored.largest * (1 + 2 * stored.unit)
        for side in (1, -1)
    )
    flags = overflow_flags(up.any(0), down.any(0), np.isfinite(sizes))
    if casts:  # an entry may be cast to zero, and meet an infinity
        flags = flags | np.isinf(sizes) * np.uint8(ALSO_NAN)
    return around(kept + crossed, bound, also=flags if flags.any() else None)


def _rope(call: Call, context: Context) -> Mapping[str, Enclosure]:
    return {"values": _turned(call.x.values, 1, context)}


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    return {"x": _turned(call.grad.values, -1, context)}


def _table(name: str) -> Input:
    return Input(name, "#batch? length pairs", (T, "float32"), values=(-1, 1), constant=True)


OPS = (
    Op(
        "rope",
        "Rotary position embedding. Each pair (a, b) of features becomes (a cos - b sin, b cos + a sin). "
        "cos and sin have an entry for each position and pair, which all heads share.",
        Signature(
            (Input("x", "batch heads length 2*pairs"), _table("cos"), _table("sin")),
            (Output(dims="batch heads length 2*pairs"),),
            (
                Arg(
                    "interleaved",
                    "bool",
                    False,
                    meaning="Whether a pair is two neighbours, as in GPT-J, and not one of each half.",
                ),
            ),
            dtypes=FLOATS,
            along=("pairs",),
        ),
        _rope,
        _gradient,
        algebra="rotation",
    ),
)
