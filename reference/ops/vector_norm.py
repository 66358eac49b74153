"""vector_norm."""

import math

import numpy as np

from opconform.reference.bounds.arithmetic import Arithmetic
from opconform.reference.bounds.balls import DIVISION, FUNCTION, Steps
from opconform.reference.bounds.complexes import parts
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.floating import at_kinks, statistic_dtype, widened
from opconform.reference.bounds.intervals import ALSO_INF, ALSO_NAN, OPEN, Enclosure, ball, flagged
from opconform.reference.bounds.moments import square_additions
from opconform.reference.bounds.pieces import Pieces, column_pieces
from opconform.reference.bounds.summation import sum_rows
from opconform.reference.model.axes import span
from opconform.reference.model.call import Call, InvalidCall, UndefinedCall
from opconform.reference.model.dialects import Dialect, Switch
from opconform.reference.model.dtypes import FLOATS, Array, ulp
from opconform.reference.model.signature import Arg
from opconform.reference.op import AXES, KEEPDIMS, Traits
from opconform.reference.rows import row_op

EMPTY_NORM = Switch(
    "empty_norm",
    "What is the norm of no elements, for an infinite or a negative `ord`?",
    "vector_norm([], ord) for ord of inf, -1 and -inf",
    {"error": "three errors", "except_minimum": "0, inf and an error", "identity": "0, inf and inf"},
)

# pow(x, p) as exp2(p log2(x)) errs by this many roundings for each unit of |p ln(x)|.
_POW = FUNCTION + 2
_MODULUS = 4  # ulps, as for abs


def _check(call: Call, axes: tuple[int, ...], dialect: Dialect) -> None:
    order = call.args["ord"]
    if math.isnan(order):
        raise UndefinedCall("a norm of order NaN has no meaning")
    if span(call.x.shape, axes) == 0 and not 0 <= order < math.inf:
        answer = dialect[EMPTY_NORM]
        if answer == "error" or (answer == "except_minimum" and order == -math.inf):
            raise InvalidCall("shape", f"no elements have no norm of order {order}", EMPTY_NORM.name)


def _extreme(sizes: Pieces[Array], order: float) -> Array:
    """The magnitude that weighs most in each row."""
    pick, initial = (np.maximum, 0) if order > 0 else (np.minimum, np.inf)
    return sizes.fold(pick, lambda piece: (piece,), initial=initial)[0]


def _power_norm(
    sizes: Pieces[Array], length: int, order: float, arithmetic: Arithmetic
) -> tuple[Array, Array, Array, Array]:
    """The exact value, both ends, and whether the plain sum of powers overflows, each [rows, 1]."""
    extreme = _extreme(sizes, order)
    regular = (extreme > 0) & (extreme < np.inf)
    powers = sizes.map(lambda piece: np.square(piece / extreme) if order == 2 else (piece / extreme) ** order)
    total, count = powers.fold(np.add, lambda piece: (piece, piece != 0))
    root = 1 / arithmetic.work(order)
    exact = np.where(regular, extreme * total**root, extreme)
    if order == 2:
        # A running scale, or a chain of hypot, rounds a few times for each element.
        inner = arithmetic.growth(2 * square_additions(sizes, length, arithmetic)[1] + 2 * DIVISION)
        outer = arithmetic.growth(FUNCTION + 1)
        lost = count * arithmetic.underflow + arithmetic.smallest_normal
    else:
        logarithm = np.abs(np.log(extreme)) + np.log(count) / abs(order)
        inner = arithmetic.growth(count + FUNCTION)
        outer = arithmetic.growth(2 * _POW * logarithm + FUNCTION + DIVISION + 1)
        lost = count * arithmetic.smallest_normal
    unscaled = extreme**order
    lost = np.minimum(lost / unscaled, total)  # rounding up at most doubles a power that underflows
    least, most = np.maximum(total / (1 + inner) - lost, 0), total * (1 + inner) + lost
    overflows = regular & (most * unscaled * (1 + outer) ** abs(order) > arithmetic.largest)
    if order < 0:
        least, most = np.where(overflows, np.inf, most), least
    low, high = extreme * least**root / (1 + outer), extreme * most**root * (1 + outer)
    if order != 2:
        low = np.where(np.minimum(low, extreme) < arithmetic.smallest_normal, 0, low)
    return exact, np.where(regular, low, exact), np.where(regular, high, exact), overflows


def _values(rows: Array, context: Context) -> Enclosure:
    order, arithmetic = context.args["ord"], context.arithmetic()
    if order in (0, 1):
        rows = context.cast(rows, context.result.dtype)
        return sum_rows(np.abs(rows) if order else rows != 0, arithmetic)
    sizes, length = widened(rows, context).map(np.abs), rows.shape[1]
    if math.isinf(order) or length == 0:
        return Enclosure(_extreme(sizes, order)[:, 0])
    exact, low, high, overflows = (part[:, 0] for part in _power_norm(sizes, length, order, arithmetic))
    return Enclosure(exact, low, high, overflows * np.uint8(ALSO_INF * (order > 0)))


def _complex_values(rows: Array, context: Context) -> Enclosure:
    order, arithmetic = context.args["ord"], context.arithmetic()
    if order == 0:
        return _values(rows != 0, context)
    if order == 2:
        found = _values(np.concatenate(parts(rows), -1), context)
        growth = arithmetic.growth(2 * _MODULUS)
        found = found.but(low=found.low * (1 - growth), high=found.high * (1 + growth))
        # The modulus of inf+nanj is inf, and the sum of its squares NaN.
        either = np.asarray((np.isinf(rows) & np.isnan(rows)).any(-1))
        return flagged(found, either, ALSO_INF | ALSO_NAN | OPEN)
    # A norm never falls as a modulus grows. Half an ulp more covers rounding the ends to the dtype.
    sizes = np.abs(arithmetic.widen(rows))
    error = (_MODULUS + 0.5) * ulp(sizes, context.result.dtype) * ((rows.real != 0) & (rows.imag != 0))
    low, nearest, high = (_values(one, context) for one in ((sizes - error).clip(0), sizes, sizes + error))
    return Enclosure(nearest.exact, low.low, high.high, high.also)


def _extreme_gradient(values: Array, upstream: Array, steps: Steps, context: Context) -> Enclosure:
    """Elements that tie for the extreme share the upstream value in any way."""
    sizes = column_pieces(values, np.abs, whole=True)
    extreme = _extreme(sizes, context.args["ord"])
    ties, signed = sizes.only == extreme, upstream * np.sign(values)
    count = ties.sum(-1, keepdims=True)
    shared = (count > 1) * (steps.stored.growth(2) + steps.wide.growth(DIVISION))
    slack = np.abs(upstream) * shared + (count > 1) * count * steps.stored.underflow
    middle = signed * np.where(count > 1, 0.5, 1) * ties
    free = ~np.isfinite(extreme) | ~np.isfinite(upstream)
    found = ball(middle, ties * (np.abs(signed - middle) + slack)).allowing(undefined=free)
    found = found.but(exact=signed * ties / count)
    found = at_kinks(found, ties & (extreme == 0), np.abs(upstream), context)
    adds_up = ~free & (extreme != 0) & (count > 1)
    if not adds_up.any():
        return found
    low, high = found.low, found.high

    def accepts(got: Array) -> Array:
        got = steps.wide.widen(got)
        inside = ((got >= low) & (got <= high)) | ((low == -np.inf) & (high == np.inf))
        total = (got * np.sign(values) * ties).sum(-1, keepdims=True)
        return np.asarray(inside & (~(adds_up & ties) | (np.abs(total - upstream) <= slack)))

    return flagged(found, adds_up & ties, OPEN).but(accepts=accepts)


def _power_gradient(values: Array, upstream: Array, steps: Steps, context: Context) -> Enclosure:
    """g sign(x) |x|^(p-1) / norm^(p-1), with the two powers taken apart or of the ratio."""
    pieces = column_pieces(values, np.abs, whole=True)
    order, sizes = context.args["ord"], pieces.only
    exact, low, high, overflows = _power_norm(pieces, values.shape[1], order, context.arithmetic())
    norm, exponent = steps.store(Enclosure(exact, low, high)), steps.wide.work(order) - 1
    ends = [np.maximum(exact + side * norm.radius, 0) ** -exponent for side in (-1, 1)]
    inverse = Enclosure(exact**-exponent, np.minimum(*ends), np.maximum(*ends))
    power = Enclosure(values)
    if order != 2:
        # The exponent and the ratio may each be stored before the power is taken.
        logarithms = np.abs(np.log(np.where(sizes > 0, sizes, 1))) + np.abs(np.log(exact))
        slack = steps.stored.growth(abs(exponent) * (logarithms + 1) + 3)
        slack = slack + steps.wide.growth(abs(exponent) * (_POW * logarithms + DIVISION) + 2 * FUNCTION)
        centre = np.sign(values) * np.where(sizes > 0, sizes**exponent, 0)
        power = ball(centre, np.abs(centre) * slack + (sizes > 0) * steps.stored.smallest_normal)
    normal = steps.stored.smallest_normal
    # A zero element may be skipped, or be multiplied by an infinite upstream value.
    undefined = ~np.isfinite(sizes).all(-1, keepdims=True) | ((sizes == 0) & ~np.isfinite(upstream))
    lost = overflows | ~((inverse.reach < 1 / normal) & (np.minimum(*ends) > normal))
    if order < 2:  # the power of a ratio that underflows is far from zero, and at zero it has no bound
        lost = lost | ((sizes < normal * exact) & (sizes > 0))
        undefined = undefined | ((sizes == 0) & (exact > 0) & (order < 1))
    found = steps.multiply(upstream, power, inverse)
    if order != 2:
        found = found.widened((sizes > 0) * np.abs(upstream) * steps.wide.smallest_normal)
    if order > 0:
        found = steps.through_peak(found, sizes, np.abs(upstream) * exact / _extreme(pieces, order))
    exact_gradient = upstream * np.sign(values) * np.where(sizes > 0, sizes / exact, 1) ** exponent
    gradient = found.allowing(lost, undefined).but(exact=exact_gradient)
    return at_kinks(gradient, exact == 0, np.abs(upstream) if order > 1 else upstream * np.inf, context)


def _gradient(rows: Array, upstream: Array, context: Context) -> Enclosure:
    order, steps = context.args["ord"], Steps.backward(context)
    values, upstream = steps.wide.widen(rows), steps.wide.widen(upstream[:, None])
    if order == 0 or rows.size == 0:
        return Enclosure(np.zeros(rows.shape)).allowing(undefined=~np.isfinite(upstream))
    if order == 1:
        signed = Enclosure(upstream * np.sign(values)).allowing(
            undefined=np.isnan(values) | ((values == 0) & ~np.isfinite(upstream))
        )
        return at_kinks(signed, values == 0, np.abs(upstream), context)
    return (_extreme_gradient if math.isinf(order) else _power_gradient)(values, upstream, steps, context)


_ORDER = Arg("ord", "number", 2, (2, 1, math.inf, 0, -math.inf, 3, 0.5, -1), "The order: any number but NaN.")

OPS = (
    row_op(
        "vector_norm",
        "sum(|x|^ord)^(1/ord). Order 0 counts non-zeros, and inf or -inf gives an extreme of |x|.",
        Traits("reduction", "norm", FLOATS),
        _values,
        args=(AXES, KEEPDIMS, _ORDER),
        dtype=statistic_dtype,
        check=_check,
        gradient=_gradient,
        on_complex=_complex_values,
    ),
)
