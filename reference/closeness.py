"""The answers that are close to the exact value, and so need no allowance. A written value admits no others.

docs/tolerances.md gives the limits.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from opconform.reference.blocks import Streamed
from opconform.reference.bounds.arithmetic import arithmetic_for
from opconform.reference.bounds.integers import INT_ACCUMULATOR
from opconform.reference.bounds.intervals import OPEN, ZERO_SIGNS, Enclosure, Expected, by_halves, rounded
from opconform.reference.expectation import Expectation
from opconform.reference.model.axes import checked_axes
from opconform.reference.model.call import Call
from opconform.reference.model.dialects import FLOAT32_MATMUL, FLUSH_SUBNORMALS, Dialect, flushes
from opconform.reference.model.dimensions import group_of, parse
from opconform.reference.model.dtypes import COMPLEX, FLOATS, FORMATS, ON_REQUEST, TYPES, Array
from opconform.reference.model.signature import Signature

_ROUNDINGS = 1536  # of the accumulator: four digits in float32, which leaves room for mild cancellation
_SIX_DIGITS = 2.0**-20  # a written value says no more, even in float64
_WIDEST = 2.0**-4  # the relative error that no length of row excuses
_BESIDE_LARGER = 2.0**-6  # the relative error of an element that is small beside the rest of its row
_TF32 = 2.0**-10

# A relative error that is close in any call. As arrays, since NumPy is slower with Python's numbers.
SURELY_CLOSE = {
    name: np.array(max(form.unit * (4 if TYPES[name].is_narrow else _ROUNDINGS), _SIX_DIGITS))
    for name, form in FORMATS.items()
}


def _accumulated_error(call: Call, name: str, expected: Expected) -> float:
    """The relative error that the accumulator's roundings may add up to, where nothing cancels."""
    terms = call.declaration.length(call)
    if call.grad and name.startswith("grad."):
        terms = max(terms, *call.grad.shape, call.grad.size // max(math.prod(expected.shape), 1))
    accumulator = "float64" if _coarsest(call, expected.dtype) == "float64" else "float32"
    return max(float(arithmetic_for(accumulator).growth(_ROUNDINGS + 2 * terms)), _SIX_DIGITS)


def is_long(call: Call, name: str, expected: Expected) -> bool:
    return _accumulated_error(call, name, expected) > _WIDEST


def _coarsest(call: Call, dtype: str) -> str:
    dtypes = [one for one in (call.x.dtype, call.result and call.result.dtype, dtype) if one in FLOATS]
    return min(map(str, dtypes), key=lambda one: FORMATS[one].precision, default="float32")


def _relative_error(call: Call, name: str, expected: Expected) -> float:
    tf32 = call.dialect.get(FLOAT32_MATMUL.name) == "tf32"
    unit = _TF32 if tf32 else FORMATS[_coarsest(call, expected.dtype)].unit
    stores = 16 if name.startswith("grad.") else 4
    return min(_accumulated_error(call, name, expected), _WIDEST) + stores * unit


def _row_axes(call: Call, name: str, ndim: int) -> tuple[int, ...]:
    """The axes along which an output's elements come from the same terms, and so have like errors."""
    signature, args = call.declaration.signature, call.args
    if signature.sparse or _scatters(signature):
        return ()
    if signature.reduces and sum([one.is_data for one in signature.inputs]) > 1:  # as in a matrix product
        return (-1,) if ndim else ()
    if signature.axis and args[signature.axis.name] == () and not checked_axes((), 1, Dialect(call.dialect)):
        return ()
    axes = signature.axes(call.shapes, args)
    if name.startswith("grad."):
        dims = axes[name.removeprefix("grad.")]
    else:
        dims = (
            signature.output_axes(signature.outputs[call.declaration.outputs.index(name)], axes, args) or ()
        )
    return tuple(
        [at for at, dim in enumerate(dims) if any(group_of(n) in signature.along for n in dim.names)]
    )


def _scatters(signature: Signature) -> bool:
    """Whether indices say where in the result each term goes, so that neighbours have none in common."""
    places = {name for term in parse(signature.outputs[0].dims or "", "") for name in term.dim.names}
    return any(one.below and not places.isdisjoint(one.limit.names) for one in signature.inputs)


def reaches(
    call: Call, name: str, expected: Expected, zero: Array, logarithms: bool = True
) -> tuple[Array, Array]:
    """How far each element may be from the exact value: as its row's scale allows, and as its own does.

    Where `zero` is set an element has no scale of its own, and gets that of 1. With `logarithms`, so does
    a smaller logarithm, whose absolute error is the relative error of its argument.
    """
    relative = _relative_error(call, name, expected)
    size = np.abs(expected.exact.astype(np.promote_types(expected.exact.dtype, np.float64)))
    size = np.where(np.isfinite(size), size, 0)
    row = size.max(_row_axes(call, name, size.ndim), keepdims=True, initial=0)
    size = np.where(zero, 1, size)
    if logarithms and call.declaration.logarithmic and not name.startswith("grad."):
        size = np.maximum(size, 1)
    least: Array | float = 1
    if form := FORMATS.get(expected.dtype):
        flushed = flushes(call.dialect.get(FLUSH_SUBNORMALS.name, "none"), expected.dtype)
        least = 4 * form.smallest_normal if flushed else np.minimum(form.smallest_subnormal, size / 4)
    own = min(max(_BESIDE_LARGER, 8 * relative), 0.5)
    return relative * np.maximum(row, size) + least, own * size + least


def is_open(expected: Expected) -> Array:
    """The elements that have several valid answers by convention, or no defined value."""
    flags = np.uint8(0) if expected.also is None else expected.also
    return np.broadcast_to(flags & OPEN != 0, expected.shape)


def within(expected: Expected, reach: Array) -> Expected:
    """The answers within `reach` of the exact value, whatever the interval says."""
    exact = expected.exact
    if expected.dtype in FLOATS:
        return rounded(Enclosure(exact, exact - reach, exact + reach), expected.dtype)
    nearest = expected.nearest
    below, above = (
        np.minimum(np.abs(end.astype(np.longdouble) - nearest), reach).astype(nearest.dtype)
        for end in (expected.low, expected.high)
    )
    return Expected(expected.dtype, exact, np.asarray(nearest - below), np.asarray(nearest + above))


def in_range(call: Call, name: str, expected: Expected) -> Expected:
    """A complex output without its one allowance, by which anything will do where a step may overflow."""
    if expected.also is None:
        return expected
    size = np.abs(expected.exact)
    reach = _relative_error(call, name, expected) * size + FORMATS[expected.dtype].smallest_subnormal

    def held(part: Expected) -> Expected:
        lost = (part.low == -np.inf) & (part.high == np.inf) & np.isfinite(size) & ~is_open(part)
        close, also = within(part, reach), None if part.also is None else part.also * ~lost
        return replace(
            part,
            low=np.where(lost, close.low, part.low),
            high=np.where(lost, close.high, part.high),
            also=also,
        )

    return by_halves(held, expected)


def has_allowances(call: Call, expected: Expected) -> bool:
    """An estimated interval has none. Nor has an integer, unless it is a real value that was rounded."""
    if expected.dtype in ON_REQUEST:
        return False
    if call.declaration.estimate or (expected.low is expected.high and expected.also is None):
        return False
    if expected.dtype in FLOATS:
        return True
    return call.declaration.rounds_to_integers and call.dialect.get(INT_ACCUMULATOR.name, "exact") == "exact"


def written_reach(
    call: Call, name: str, expected: Expected, written: Array, logarithms: bool = True
) -> Array:
    """A written value may be that of the inputs before they were rounded, and is then no more precise."""
    doubt = np.abs(written - expected.exact)
    doubt = np.where(np.isfinite(doubt), doubt, 0)
    return np.asarray(np.minimum(*reaches(call, name, expected, written == 0, logarithms)) + doubt)


def _bound(call: Call, name: str, expected: Expected, written: Array) -> Expected:
    if expected.dtype in FLOATS and (expected.also is None or not np.count_nonzero(expected.also)):
        narrow = expected.high - expected.low <= SURELY_CLOSE[expected.dtype] * np.abs(expected.exact)
        if np.count_nonzero(narrow) == narrow.size:
            return expected
    close, kept = within(expected, written_reach(call, name, expected, written)), is_open(expected)
    # An end that is NaN or infinite in the exact result stays that, and is no end of the interval.
    spans = np.isfinite(expected.exact)
    low = np.where(kept | (spans & (expected.low > close.low)), expected.low, close.low)
    high = np.where(kept | (spans & (expected.high < close.high)), expected.high, close.high)
    also = None if expected.also is None else np.asarray(expected.also * kept | expected.also & ZERO_SIGNS)
    pairs = ((low, expected.low), (high, expected.high), (also, expected.also))
    if all(new is None or old is None or new.tobytes() == old.tobytes() for new, old in pairs):
        return expected
    bound = Expected(expected.dtype, expected.exact, low, high, also)
    if not expected.accepts:
        return bound
    return replace(bound, accepts=partial(_both_admit, expected, bound, kept))


def _both_admit(valid: Expected, close: Expected, kept: Array, got: Array) -> Array:
    return np.asarray(valid.admits(got) & (kept | close.admits(got)))


@np.errstate(all="ignore")
def bind_written(expectation: Expectation, written: Mapping[str, Array]) -> Expectation:
    """Hold each output that has a written value close to it. The values must be right in this dialect.

    An output that had no allowance to lose stays the same object.
    """
    call, outputs, bound = expectation.call, dict(expectation.outputs), {}
    for name, values in written.items():
        expected = outputs.get(name)
        if expected is None or isinstance(expected, Streamed) or expected.low.size != values.size:
            continue
        bound[name] = values.reshape(expected.shape)
        if expected.dtype in COMPLEX:
            outputs[name] = in_range(call, name, expected)
        elif has_allowances(call, expected):
            outputs[name] = _bound(call, name, expected, bound[name])
    return replace(expectation, outputs=outputs, written=bound)
