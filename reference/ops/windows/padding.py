"""pad. Its values are exact, and its gradient adds up the copies of each element."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_ANY, Enclosure, flagged
from opconform.reference.model.axes import margins
from opconform.reference.model.call import Call, TensorType, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, FORMATS, RANGES, REALS, TYPES, Array
from opconform.reference.model.signature import REQUIRED, Arg, Input, Signature, Sizes
from opconform.reference.op import Op
from opconform.reference.ops.windows.geometry import Args, Shapes, at_least, spatial_sizes
from opconform.reference.ops.windows.runs import Runs, run_totals

_NUMPY_MODES: Mapping[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _least_size(before: int, after: int, mode: str) -> int:
    """That which leaves enough to copy from, once negative margins are cut off."""
    widest = max(before, after, 0)
    needed = {"constant": 0, "replicate": 1, "reflect": widest + 1, "circular": max(widest, 1)}[mode]
    return needed - min(before, 0) - min(after, 0)


def _result(call: Call, dialect: Dialect) -> TensorType:
    x, mode, value = call.x, call.args["mode"], call.args["value"]
    if x.dtype not in call.declaration.signature.dtypes or mode not in ("constant", *_NUMPY_MODES):
        raise UndefinedCall(f"padding {x.dtype} in the mode {mode} is left to each library")
    if value and mode != "constant":
        raise UndefinedCall(f"a value for the mode {mode} is left to each library")
    if x.dtype in FLOATS:
        held = not FORMATS[x.dtype].largest < abs(value) < math.inf
    else:
        held = RANGES[x.dtype][0] <= value <= RANGES[x.dtype][1] and value == int(value)
    if not held:
        raise UndefinedCall(f"casting the value {value} to {x.dtype} is left to each library")
    sides = list(zip(x.shape, margins(call.args["pad"], x.ndim), strict=True))
    if any(size < _least_size(*pair, mode) for size, pair in sides if any(pair)):
        raise UndefinedCall("a margin that is wider than the input is left to each library")
    if mode != "constant" and 0 in x.shape[1:]:
        raise UndefinedCall("copying from an empty input is left to each library")
    return TensorType(x.dtype, tuple([size + sum(pair) for size, pair in sides]))


def _sources(call: Call) -> list[Array]:
    """Along each axis, the element that each place of the result copies. The constant is -1."""
    found, mode = [], call.args["mode"]
    for size, (before, after) in zip(call.x.shape, margins(call.args["pad"], call.x.ndim), strict=True):
        kept, widths = np.arange(max(-before, 0), size + min(after, 0)), (max(before, 0), max(after, 0))
        copies = mode in _NUMPY_MODES
        found.append(
            np.pad(kept, widths, _NUMPY_MODES[mode]) if copies else np.pad(kept, widths, constant_values=-1)
        )
    return found


def _pad(call: Call, context: Context) -> Mapping[str, Enclosure]:
    x, value = call.x.values, call.args["value"]
    constant = context.cast(np.array(float(value) if call.x.dtype in FLOATS else int(value)), call.x.dtype)
    padded = np.full(context.result.shape, constant, x.dtype)
    sources = _sources(call)
    padded[np.ix_(*[one >= 0 for one in sources])] = x[np.ix_(*[one[one >= 0] for one in sources])]
    return {"values": Enclosure(padded)}


def _gradient(call: Call, context: Context) -> Mapping[str, Enclosure]:
    assert call.grad
    pairs, arithmetic = margins(call.args["pad"], call.x.ndim), context.arithmetic()
    axes = [Runs.gathering(places, size) for places, size in zip(_sources(call), call.x.shape, strict=True)]
    first = next((axis for axis, pair in enumerate(pairs) if any(pair)), len(pairs) - 1)
    totals = run_totals(axes[first:], call.grad.values, arithmetic)
    found = totals.enclosure(arithmetic)
    if not TYPES[context.result.dtype].is_narrow:
        return {"x": found}
    # Each margin's part may be added to the rest by a tensor operation of its own, which rounds to the dtype.
    stored, reach = context.storage(context.result.dtype), np.maximum(totals.positive, -totals.negative)
    stores = np.minimum(totals.nonzero - 2, 2 * sum([side > 0 for pair in pairs for side in pair]))
    error = np.where(np.isfinite(reach), reach * stored.growth(stores), 0)
    found = found.but(low=found.low - error, high=found.high + error)
    return {"x": flagged(found, (stores > 0) & (reach + error > stored.largest), ALSO_ANY)}


def _for_rank(pad: Any, shapes: Shapes, args: Args) -> Any:
    """A list that suits the rank stays. Another becomes one for the spatial axes, or for the last axis."""
    ndim = len(shapes["x"])
    listed = pad if isinstance(pad, tuple) else (pad,) * (2 * ndim - 4) or (pad, pad)
    if ndim > 2 and not isinstance(pad, tuple):
        return pad
    suits = len(listed) <= 2 * ndim if args["mode"] == "constant" else 0 < ndim - len(listed) // 2 <= 2
    return listed if suits else (listed * ndim)[: 2 * max(ndim - 2, 1)]


def _sizes(sizes: Sizes, args: Args) -> Sizes:
    pairs = margins(args["pad"], len(spatial_sizes(sizes, "size")))
    return at_least(sizes, [_least_size(*pair, args["mode"]) for pair in pairs])


_MARGINS = (1, 2, (1, 2), (3, 0, 0, 1), (0, 2, 1, 1, 2, 0), (-1, 2, 1, -1), (5, 4))

OPS = (
    Op(
        "pad",
        "x with margins that hold a constant, or copies of its elements. A negative margin cuts.",
        Signature(
            (Input("x", "*size"),),
            args=(
                Arg(
                    "pad",
                    "integers",
                    REQUIRED,
                    _MARGINS,
                    "Before and after the last axis, then the one before it, and so on. "
                    "One number is for each side of each spatial axis.",
                    fit=_for_rank,
                ),
                Arg("mode", "choice", "constant", tuple(_NUMPY_MODES), "What the margins hold."),
                Arg(
                    "value",
                    "number",
                    0,
                    (3, 1.5, -math.inf, 0.1),
                    "The constant.",
                    fit=lambda value, shapes, args: value if args["mode"] == "constant" else 0,
                ),
            ),
            dtypes=(*REALS, "bool"),
            along=("size",),
            fit=_sizes,
        ),
        _pad,
        _gradient,
        algebra="resampling",
        infer=_result,
        terms=lambda call: 1,
    ),
)
