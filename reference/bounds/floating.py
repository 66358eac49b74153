"""What the ops that are defined only on floats have in common: their dtype, and points with no derivative."""

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.integers import float_dtype
from opconform.reference.bounds.intervals import NOT_FINITE, OPEN, Enclosure
from opconform.reference.bounds.pieces import Pieces, column_pieces
from opconform.reference.model.call import Call, InvalidCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import INEXACT, TYPES, Array

INT_STATISTICS = Switch(
    "int_statistics",
    "What do var, std, vector_norm, softmax, log_softmax and logcumsumexp make of integers?",
    "var(int32 [1, 2])",
    {"error": "an error", "float": "0.25, in the dtype that int_promotion gives"},
)
KINK_GRADIENT = Switch(
    "kink_gradient",
    "What is the gradient of a norm or a standard deviation of zero?",
    "the gradient of vector_norm([0, 0])",
    {"subgradient": "a subgradient, such as [0, 0]", "undefined": "anything, such as [nan, nan]"},
)


def statistic_dtype(call: Call, dialect: Dialect) -> str:
    dtype = call.x.dtype
    if dtype not in INEXACT and dialect[INT_STATISTICS] == "error":
        raise InvalidCall("dtype", f"{call.op} needs floats, not {dtype}", INT_STATISTICS.name)
    return TYPES[float_dtype(call, dialect)].parts[0]


def widened(rows: Array, context: Context) -> Pieces[Array]:
    """The rows as an implementation reads them, in the reference's own precision.

    A call with a gradient has them in one piece.
    """
    arithmetic, dtype = context.arithmetic(), context.result.dtype
    whole = context.call.grad is not None
    return column_pieces(rows, lambda part: arithmetic.widen(context.cast(part, dtype)), whole)


def at_kinks(
    gradient: Enclosure, kinks: Array, limit: Array, context: Context, noise: bool = False
) -> Enclosure:
    """Where `kinks` is set there is no derivative, and the subgradients lie within ±`limit`.

    With `noise`, only 0 is a convention, and a finite limit is an allowance for cancellation.
    """
    if not kinks.any():
        return gradient
    if context.dialect[KINK_GRADIENT] == "undefined":
        limit = np.full_like(limit, np.inf)
    free = ~np.isfinite(limit)
    limit = np.where(free, np.inf, limit)
    flags = free * NOT_FINITE | (free | (not noise)) * np.uint8(OPEN)
    also = np.where(kinks, flags, np.uint8(0) if gradient.also is None else gradient.also)
    exact = np.where(kinks, 0, gradient.exact)
    low, high = np.where(kinks, -limit, gradient.low), np.where(kinks, limit, gradient.high)
    return Enclosure(exact, low, high, np.broadcast_to(also, exact.shape))
