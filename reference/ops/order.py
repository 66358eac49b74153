"""Ops that choose elements by their order: extremes, their positions, running extremes and medians.

NaN wins every comparison here, for the least as for the greatest, and the two zeros are equal.
"""

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.integers import float_dtype
from opconform.reference.bounds.intervals import ALSO_NAN, Enclosure, unconstrained
from opconform.reference.bounds.selection import only_at, shared_out
from opconform.reference.bounds.summation import add_up, divided, mean_rows, plain_terms, segments
from opconform.reference.model.axes import reduced_shape, span
from opconform.reference.model.call import Call, InvalidCall, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import DTYPES, FLOAT8, FLOATS, RANGES, REALS, TYPES, Array, dtype_name
from opconform.reference.model.signature import Arg, T
from opconform.reference.op import KEEPDIMS, Op, Traits
from opconform.reference.rows import SCAN_AXIS, row_op

EMPTY_MAX = Switch(
    "empty_max",
    "What is the greatest or least of no elements?",
    "amax([])",
    {"error": "an error", "identity": "-inf, or an integer dtype's least value"},
)
ARG_TIES = Switch(
    "arg_ties",
    "Which of equal extremes do argmax and argmin give?",
    "argmax([5, 5])",
    {"first": "0", "any": "0 or 1"},
)
TIE_GRADIENT = Switch(
    "tie_gradient",
    "How do amax and amin share their gradient among equal extremes?",
    "the gradient of amax([5, 5])",
    {"even": "[0.5, 0.5]", "any": "any two shares that add up to 1"},
)
EVEN_MEDIAN = Switch(
    "even_median",
    "What is the median of an even number of elements?",
    "median([1, 2, 3, 4])",
    {"lower": "2", "mean": "2.5, and a float also for integers"},
)
EMPTY_MEDIAN = Switch(
    "empty_median",
    "What is the median of no elements?",
    "median([]), and median([], axis=0)",
    {"nan_if_flat": "NaN and an error", "nan": "NaN and NaN", "error": "two errors"},
)

_ONE_AXIS = (Arg("axis", "axis", None, meaning="The one axis to reduce. None flattens x first."), KEEPDIMS)


def _comparable(rows: Array) -> Array:
    """NumPy orders the half dtypes slowly, and bfloat16 without regard to NaN."""
    return rows.astype(np.float32) if TYPES[dtype_name(rows)].is_narrow else rows


def _refuse_nothing(call: Call, axes: tuple[int, ...], switch: str = "") -> InvalidCall | UndefinedCall:
    if 0 in reduced_shape(call.x.shape, axes, False):
        return UndefinedCall(f"{call.op} of no rows of no elements may be refused, or be empty")
    return InvalidCall("shape", f"{call.op} of no elements has no value", switch)


def _gradient_to(
    rows: Array, lower: Array, upper: Array, upstream: Array, even: bool, context: Context
) -> Enclosure:
    """The gradient of the mean of two chosen elements of each row, which mostly are the same one."""
    arithmetic = context.arithmetic()
    at_lower, two = rows == lower[:, None], (lower < upper)[:, None]
    chosen, ties = at_lower, at_lower.sum(-1, keepdims=True)
    if two.any():
        at_upper = rows == upper[:, None]
        chosen, ties = at_lower | at_upper, np.where(at_lower, ties, at_upper.sum(-1, keepdims=True))
    owed = arithmetic.widen(upstream)[:, None] / (1 + two)
    gradient = only_at(chosen, divided(owed, ties, arithmetic))
    if not even and (tied := chosen & (ties > 1)).any():
        low, high = gradient.low, gradient.high
        each = gradient.but(
            low=np.where(tied, np.minimum(owed, 0), low),
            high=np.where(tied, np.maximum(owed, 0), high),
        )
        groups = np.where(tied, 2 * np.arange(len(rows))[:, None] + ~at_lower, -1)
        gradient = shared_out(
            unconstrained(each, tied & ~np.isfinite(owed)), groups, owed.repeat(2), 0, context
        )
    return unconstrained(gradient, (lower != lower)[:, None])


def _extreme_op(name: str, summary: str, pick: np.ufunc, stray: Literal["large", "small"]) -> Op:
    def check(call: Call, axes: tuple[int, ...], dialect: Dialect) -> None:
        if span(call.x.shape, axes) == 0 and dialect[EMPTY_MAX] == "error":
            raise _refuse_nothing(call, axes, EMPTY_MAX.name)

    def extreme(rows: Array, context: Context) -> Enclosure:
        if rows.shape[1] == 0:
            identity = RANGES.get(context.call.x.dtype, (-np.inf, np.inf))[pick is np.minimum]
            return Enclosure(np.full(len(rows), identity, rows.dtype))
        return Enclosure(pick.reduce(_comparable(rows), -1))

    def gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
        rows = _comparable(rows)
        top = extreme(rows, context).exact
        return _gradient_to(rows, top, top, upstream, context.dialect[TIE_GRADIENT] == "even", context)

    traits = Traits("reduction", "order", DTYPES + FLOAT8, stray=stray)
    return row_op(name, summary, traits, extreme, check=check, gradient=gradient, strict_destination=True)


def _points_at(rows: Array, positions: Array, wanted: Array) -> Array:
    """Whether each position is one in its row that holds the value wanted there."""
    clipped = positions.clip(0, rows.shape[1] - 1)
    found = np.take_along_axis(rows, clipped.astype(np.intp), -1)
    return (clipped == positions) & ((found == wanted) | ((found != found) & (wanted != wanted)))


def _position_op(name: str, summary: str, find: Callable[..., Array], stray: Literal["large", "small"]) -> Op:
    def check(call: Call, axes: tuple[int, ...], dialect: Dialect) -> None:
        if span(call.x.shape, axes) == 0:
            raise _refuse_nothing(call, axes)

    def position(rows: Array, context: Context) -> Enclosure:
        rows = _comparable(rows)
        first = find(rows, -1).astype(np.int64, copy=False)
        top = rows[np.arange(len(rows)), first]
        # No library says which of several NaNs is the extreme.
        free = (top != top) | (context.dialect[ARG_TIES] == "any")
        if not free.any():
            return Enclosure(first)
        return Enclosure(
            first,
            accepts=lambda got: np.where(
                free, _points_at(rows, got[:, None], top[:, None])[:, 0], got == first
            ),
        )

    return row_op(
        name,
        summary,
        Traits("reduction", "order", REALS + FLOAT8, stray=stray),
        position,
        args=_ONE_AXIS,
        outputs={"values": "int64"},
        check=check,
        strict_destination=True,
    )


def _records(rows: Array, pick: np.ufunc) -> tuple[Array, Array, Array]:
    """The running extreme, the elements that equal it, and those of them that tie with an earlier one."""
    running = pick.accumulate(rows, -1)
    reached = (rows == running) | (rows != rows)
    tied = np.zeros_like(reached)
    before = running[:, :-1]
    tied[:, 1:] = reached[:, 1:] & ((rows[:, 1:] == before) | (before != before))
    return running, reached, tied


def _running_gradient(rows: Array, upstream: Array, pick: np.ufunc, context: Context) -> Enclosure:
    """Each upstream element goes to where its extreme stands, or is shared among the ties up to it."""
    arithmetic = context.arithmetic()
    _, reached, tied = _records(rows, pick)
    terms = plain_terms(upstream.reshape(1, -1), arithmetic)

    def at_reached(values: Array) -> Array:
        spread = np.zeros(rows.shape, values.dtype)
        spread[reached] = values[0]
        return spread

    gradient = add_up(terms, segments(np.flatnonzero(reached)), arithmetic).map(at_reached)
    if gradient.also is not None:
        # A scan may choose by multiplying with masks, and a partial sum that overflowed times zero is NaN.
        overflows = gradient.also.any(-1, keepdims=True)
        gradient = gradient.but(also=gradient.also | overflows * np.uint8(ALSO_NAN))
    no_derivative = ((rows != rows) | ~np.isfinite(upstream)).any(-1, keepdims=True)
    if tied.any():
        # Shares that can overflow have no total to check.
        mass = np.abs(terms.values).reshape(rows.shape).sum(-1, keepdims=True)
        no_derivative |= (mass > arithmetic.largest / 2) & tied.any(-1, keepdims=True)
        # A run is a stretch over which the extreme keeps one value.
        new = reached & ~tied
        starts, run = np.flatnonzero(new), new.cumsum().reshape(rows.shape) - 1
        totals = add_up(terms, segments(starts), arithmetic).exact[0]
        values = np.where(no_derivative, 0, terms.values.reshape(rows.shape))
        sizes = np.diff(starts, append=rows.size)
        slack = np.add.reduceat(np.abs(values).ravel(), starts) * arithmetic.growth(sizes + 2)
        last = (starts + sizes - 1)[run] % rows.shape[1]

        def rest_of_run(part: Array) -> Array:
            """The most that an element can get of upstream values of one sign, with this sum's own error."""
            so_far = part.cumsum(-1)
            through = np.take_along_axis(so_far, last, -1)
            return through - so_far + part + through * (rows.shape[1] * np.finfo(part.dtype).eps)

        shared = reached & (np.bincount(run[tied], minlength=starts.size) > 0)[run]
        low, high = gradient.low, gradient.high
        low = np.where(shared, rest_of_run(np.minimum(values, 0)) - slack[run], low)
        high = np.where(shared, rest_of_run(np.maximum(values, 0)) + slack[run], high)
        gradient = shared_out(
            gradient.but(low=low, high=high), np.where(shared, run, -1), totals, slack, context
        )
    return unconstrained(gradient, no_derivative)


def _running_op(name: str, summary: str, pick: np.ufunc, stray: Literal["large", "small"]) -> Op:
    def running(rows: Array, context: Context) -> Mapping[str, Enclosure]:
        rows = _comparable(rows)
        values, reached, tied = _records(rows, pick)
        here = np.arange(rows.shape[1], dtype=np.int64)
        indices = Enclosure(np.maximum.accumulate(here * reached, -1))
        if tied.any():
            indices = indices.but(accepts=lambda got: (got <= here) & _points_at(rows, got, values))
        return {"values": Enclosure(values), "indices": indices}

    return row_op(
        name,
        summary,
        Traits("scan", "order", DTYPES + FLOAT8, stray=stray),
        running,
        args=(SCAN_AXIS,),
        gradient=lambda rows, upstream, context: _running_gradient(
            _comparable(rows), upstream, pick, context
        ),
        outputs={"values": T, "indices": "int64"},
        strict_destination=True,
    )


def _median_dtype(call: Call, dialect: Dialect) -> str:
    averages = call.x.dtype not in FLOATS and dialect[EVEN_MEDIAN] == "mean"
    return float_dtype(call, dialect) if averages else call.x.dtype


def _check_median(call: Call, axes: tuple[int, ...], dialect: Dialect) -> None:
    if span(call.x.shape, axes) > 0:
        return
    answer = dialect[EMPTY_MEDIAN]
    if answer == "error" or (answer == "nan_if_flat" and call.args["axis"] is not None):
        raise _refuse_nothing(call, axes, EMPTY_MEDIAN.name)
    if _median_dtype(call, dialect) not in FLOATS:
        raise _refuse_nothing(call, axes)


def _middle(rows: Array, skips_nan: bool, context: Context) -> tuple[Array, Array]:
    """The two elements of each row whose mean is its median."""
    if rows.shape[1] == 0:
        return (np.full(len(rows), np.nan),) * 2
    ordered = np.sort(rows, -1)  # NaN comes last
    count = (ordered == ordered).sum(-1)
    lower, upper = (count - 1) // 2, count // 2
    if not skips_nan:
        lower, upper = (np.where(count < rows.shape[1], -1, place) for place in (lower, upper))
    if (lower != upper).any() and context.dialect[EVEN_MEDIAN] == "lower":
        upper = lower
    every = np.arange(len(rows))
    return ordered[every, lower], ordered[every, upper]


def _median_op(name: str, summary: str, skips_nan: bool) -> Op:
    def median(rows: Array, context: Context) -> Enclosure:
        lower, upper = _middle(_comparable(rows), skips_nan, context)
        two = lower < upper
        if not two.any():
            return Enclosure(lower)
        pairs = np.stack([lower, np.where(two, upper, lower.dtype.type(0))], -1)
        return mean_rows(pairs, 1 + two, context.arithmetic())

    def gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
        rows = _comparable(rows)
        lower, upper = _middle(rows, skips_nan, context)
        return _gradient_to(rows, lower, upper, upstream, False, context)

    return row_op(
        name,
        summary,
        Traits("reduction", "order", REALS, skips_nan=skips_nan),
        median,
        args=_ONE_AXIS,
        dtype=_median_dtype,
        check=_check_median,
        rows_apart=False,  # if one row's median is a mean, all get the interval of a mean
        gradient=gradient,
        strict_destination=True,
    )


OPS = (
    _extreme_op("amax", "The greatest element along the given axes.", np.maximum, "large"),
    _extreme_op("amin", "The least element along the given axes.", np.minimum, "small"),
    _position_op(
        "argmax", "The index of the first greatest element along an axis.", np.ndarray.argmax, "large"
    ),
    _position_op("argmin", "The index of the first least element along an axis.", np.ndarray.argmin, "small"),
    _running_op(
        "cummax",
        "The greatest element of each prefix along an axis, and its index (any, of a tie).",
        np.maximum,
        "large",
    ),
    _running_op(
        "cummin",
        "The least element of each prefix along an axis, and its index (any, of a tie).",
        np.minimum,
        "small",
    ),
    _median_op("median", "The middle element along an axis, or the lower of the two.", False),
    _median_op("nanmedian", "The median along an axis of the elements that are not NaN.", True),
)
