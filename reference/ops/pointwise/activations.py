"""Activations, with the names and defaults of `torch.nn.functional`. The sign of their zeros is open."""

import math
from typing import Any

import numpy as np

from opconform.reference.bounds.accuracy import ERF, EXP, EXPM1, TANH, Accuracy
from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import ALSO_NAN, OPEN, Enclosure, ball, flagged
from opconform.reference.bounds.slopes import Kink, Slope, Slopes
from opconform.reference.model.dtypes import REALS, Array, FloatFormat
from opconform.reference.model.signature import Arg
from opconform.reference.ops.pointwise.declaring import PI, both_signs, exp_limits, like, unsigned
from opconform.reference.ops.pointwise.error_functions import gaussian, normal
from opconform.reference.ops.pointwise.exponentials import SOFTPLUS, logistic, share

_SELU_ALPHA = np.longdouble("1.6732632423543772848170429916717")
_SELU_SCALE = np.longdouble("1.0507009873554804934193349852946")
_GELU_SCALE, _GELU_CUBIC = np.sqrt(2 / PI), np.longdouble("0.044715")
_THRESHOLD = 20
_FLAT = 800  # beyond this, no gate differs from 0 or 1 in float64, and no slope does


def _gated(x: Array, gate: Array) -> Array:
    """x * gate, with its limit at -inf."""
    return np.asarray(np.maximum(x, -np.finfo(x.dtype).max) * gate)


def _nan_at_minus_infinity(found: Enclosure, context: Context, x: Array, **args: Any) -> Enclosure:
    """The limit is 0, but each library documents a product, which is -inf * 0."""
    return flagged(found, x == -np.inf, ALSO_NAN | OPEN)


def _tail_points(form: FloatFormat, **args: Any) -> tuple[float, ...]:
    """Where exp(x) is lost beside 1, where it and its square overflow, and where it underflows."""
    overflow, *underflows = exp_limits(form)
    return *both_signs(math.log(form.unit), overflow), overflow / 2, *underflows, -10, 20, form.largest / 1.5


def _logistic_roundings(accuracy: Accuracy, x: Array) -> Any:
    """Of 1 / (1 + exp(-x)), in which the exponential counts less the smaller it is."""
    return 2 * EXP + 1 + accuracy.division_roundings + accuracy.exp_roundings(np.minimum(x, 0.5))


def _logistic_pair(steps: Slopes, x: Array) -> tuple[Enclosure, Enclosure]:
    """logistic(x), and 1 less it."""
    exact = logistic(x)
    lost = np.where(exact < steps.stored.smallest_normal, exact, 0)
    gate = steps.function(exact, _logistic_roundings(steps.accuracy, x), lost)
    # A chain of tensor operations also rounds the exponential and the sum.
    gate = gate.widened(2 * steps.stored.unit * exact)
    return gate, steps.complement(logistic(-x), gate)


def _silu_slope(steps: Slopes, x: Array) -> Slope:
    x = np.clip(x, -_FLAT, _FLAT)
    gate, rest = _logistic_pair(steps, x)
    return gate, steps.add(1, steps.multiply(x, rest))


def _plain_softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def _softplus_roundings(accuracy: Accuracy, x: Array) -> Any:
    return SOFTPLUS + 1 + accuracy.exp_roundings(np.minimum(x, 1))


def _softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where(x * beta > threshold, x, _plain_softplus(x * beta) / beta)


def _softplus_error(accuracy: Accuracy, x: Array, beta: float, threshold: float) -> Array:
    """beta * x may be rounded: that moves the power, and can move it across the threshold."""
    power, moved = x * beta, 0 if beta == 1 else 1 + accuracy.argument_roundings(beta)
    roundings = _softplus_roundings(accuracy, power) + moved * (
        accuracy.division_roundings - np.minimum(power, -1)
    )
    error = accuracy.roundings(roundings) + accuracy.underflow(max(1 / abs(beta), 1) if beta else 1)
    either_side = np.abs(power - threshold) < moved * accuracy.unit * abs(threshold)
    # A library with no threshold is as good as one with the default, and better.
    jumps = either_side | (power > threshold) if threshold >= _THRESHOLD else either_side
    return np.asarray(error + np.where(jumps, np.log1p(np.exp(-power)) / abs(beta), 0))


def _softplus_slope(steps: Slopes, x: Array, beta: float, threshold: float) -> Slope:
    power = x * beta
    below = share(steps, power, 0, steps.multiply(steps.result, beta))
    if threshold >= _THRESHOLD:
        return steps.where(power > threshold, ball(np.ones_like(x), below.radius + logistic(-power)), below)
    near = np.abs(power - threshold) <= 2 * steps.stored.unit * abs(threshold)
    return Kink(steps.where(power > threshold, 1, below), near, (below, 1))


def _log_sigmoid_slope(steps: Slopes, x: Array) -> Slope:
    from_gate, from_result = _logistic_pair(steps, x)[1], share(steps, -x, 0, -steps.result)
    return ball(from_result.exact, np.maximum(from_gate.radius, from_result.radius))


def _mish_roundings(accuracy: Accuracy, x: Array) -> Any:
    """Of tanh(softplus(x))."""
    return _softplus_roundings(accuracy, x) + 2 * TANH + accuracy.tanh_roundings


def _mish_slope(steps: Slopes, x: Array) -> Slope:
    x = np.clip(x, -_FLAT, _FLAT)
    soft, (rise, _) = _plain_softplus(x), _logistic_pair(steps, x)
    # The slope of the softplus may come from its result, which was rounded.
    rise = rise.widened(rise.exact * 2 * steps.stored.unit * np.abs(x))
    gate = steps.store(
        steps.function(np.tanh(soft), _mish_roundings(steps.accuracy, x), rise.radius * (x < -1))
    )
    return steps.add(gate, steps.multiply(x, rise, steps.complement(np.cosh(soft) ** -2, steps.square(gate))))


def _gelu_power(x: Array) -> Array:
    """The tanh form's gate, (1 + tanh(z)) / 2, is the logistic function of this: 2z."""
    x = np.clip(x, -_FLAT, _FLAT)
    return np.asarray(like(x, 2 * _GELU_SCALE) * x * (1 + like(x, _GELU_CUBIC) * x * x))


def _gelu_gate(x: Array, approximate: str) -> Array:
    return logistic(_gelu_power(x)) if approximate == "tanh" else normal(x)


def _gate_error(accuracy: Accuracy, x: Array, gate: Array, approximate: str) -> Array:
    """The gate is half of 1 + erf or 1 + tanh, so it keeps half of their absolute error, however small it is.

    Just below 1, an ulp is one rounding. The roundings of their argument add up to four more.
    """
    if approximate == "none":
        return accuracy.complement_error(gate, (ERF + 4) / 2)
    size = np.minimum(np.abs(_gelu_power(x)) / 2, 1)  # at least that of the tanh
    return accuracy.complement_error(gate, (2 * TANH + 4 + accuracy.tanh_roundings * size) / 2)


def _gelu_error(accuracy: Accuracy, x: Array, approximate: str) -> Array:
    """In the far tail the gate may be 0, or may underflow before x multiplies it."""
    return np.asarray(np.abs(x) * _gate_error(accuracy, x, accuracy.exact / x, approximate))


def _gelu_slope(steps: Slopes, x: Array, approximate: str) -> Slope:
    x = np.clip(x, -40, 40)
    exact = _gelu_gate(x, approximate)
    # In a chain of tensor operations, the function and its argument are rounded to the dtype.
    rounding = np.where(np.minimum(exact, 1 - exact) > steps.wide.unit**2, 2 * steps.stored.unit, 0)
    gate = steps.store(ball(exact, _gate_error(steps.accuracy, x, exact, approximate) + rounding))
    if approximate == "none":
        bell = steps.exp(steps.multiply(steps.square(x), -0.5))
        bell = ball(gaussian(x, 0.5), 2 * bell.radius)  # x may be scaled, and rounded, before it is squared
        slope = steps.add(gate, steps.multiply(x, like(x, 1 / np.sqrt(2 * PI)), bell))
        # Where the result may be a constant 0, so may its slope.
        return slope.widened(np.abs(slope.exact) * (exact <= steps.wide.unit**2))
    rest = steps.complement(logistic(-_gelu_power(x)), gate)
    rate = steps.add(1, steps.multiply(steps.square(x), like(x, 3 * _GELU_CUBIC)))
    return steps.add(gate, steps.multiply(x, gate, rest, like(x, 2 * _GELU_SCALE), rate))


def _elu(x: Array, alpha: Any) -> Array:
    return np.where(x > 0, x, like(x, alpha) * np.expm1(x))


def _elu_error(accuracy: Accuracy, x: Array, alpha: float, roundings: float) -> Array:
    """The fast form is exp(x) - 1, whose error does not shrink near 0."""
    cancelled = abs(alpha) * (2 * EXP * accuracy.unit) if accuracy.fast else 0
    error = (
        accuracy.roundings(2 * EXPM1 + roundings)
        + cancelled
        + (1 + abs(alpha)) * accuracy.arithmetic.underflow
    )
    return np.asarray((x < 0) * error)


def _elu_slope(steps: Slopes, x: Array, alpha: Any, scale: Any = 1) -> Slope:
    """Below zero it may come from the result, as result + alpha."""
    alpha, scale = like(x, alpha * scale), like(x, scale)
    below = ball(alpha * np.exp(np.minimum(x, 0)), steps.add(steps.result, steps.store(alpha)).radius)
    # A result that underflows to zero no longer tells the side.
    near = np.abs(x) * min(abs(alpha) or 1, 1) < steps.stored.underflow
    return Kink(steps.where(x > 0, scale, below), near, ((alpha,), (scale,)))


def _ramp(x: Array) -> Array:
    return np.asarray(np.clip(x + 3, 0, 6) / 6)


def _ramp_error(accuracy: Accuracy, x: Array) -> Array:
    """Written as x / 6 + 1/2, it keeps the error of a term of 1/2, down to its zero at -3."""
    return np.asarray((np.abs(x) <= 3) * ((1 + accuracy.division_roundings) * accuracy.unit / 2))


def _near_corners(steps: Slopes, x: Array) -> Array:
    """Where x + 3 or x / 6 + 1/2 may round to a corner."""
    return np.asarray(np.abs(np.abs(x) - 3) <= 8 * steps.stored.unit)


def _hardswish_slope(steps: Slopes, x: Array) -> Slope:
    inside = steps.add(steps.multiply(np.clip(x, -4, 4), like(x, 1) / 3), 0.5)
    outside = (x > 0).astype(x.dtype)
    return Kink(steps.where(np.abs(x) < 3, inside, outside), _near_corners(steps, x), (inside, (outside,)))


_CORNERS = (*both_signs(3), -2.99, -1.5, 6)

OPS = (
    unsigned(
        "relu",
        "max(x, 0), or NaN if x is.",
        lambda x: np.maximum(x, x.dtype.type(0)),
        dtypes=REALS,
        rounds=False,
        derivative=lambda steps, x: Kink(x > 0, x == 0, (0, 1)),
        points=(6,),
    ),
    unsigned(
        "leaky_relu",
        "x if it is positive, and negative_slope * x otherwise.",
        lambda x, negative_slope: np.where(x > 0, x, x * negative_slope),
        args=(Arg("negative_slope", "number", 0.01, (0.2, 2.0, -0.5), "The slope below zero."),),
        error=lambda accuracy, x, negative_slope: (
            (x < 0) * accuracy.roundings(1 + accuracy.argument_roundings(negative_slope))
        ),
        derivative=lambda steps, x, negative_slope: Kink(
            steps.where(x > 0, 1, negative_slope), x == 0, ((negative_slope,), 1)
        ),
        points=lambda form, negative_slope: (-form.smallest_normal * 100, -3, -form.largest / 2),
    ),
    unsigned(
        "elu",
        "x if it is positive, and alpha * expm1(x) otherwise.",
        _elu,
        args=(Arg("alpha", "number", 1.0, (0.5, 1.7), "Its limit at -inf is -alpha."),),
        error=lambda accuracy, x, alpha: _elu_error(
            accuracy, x, alpha, 1 + accuracy.argument_roundings(alpha)
        ),
        derivative=_elu_slope,
        points=lambda form, alpha: (-1e-10, -1e-4, -0.35, math.log(form.unit), *exp_limits(form)),
    ),
    unsigned(
        "selu",
        "1.0507 * elu(x, alpha=1.6733), with both constants in full.",
        lambda x: like(x, _SELU_SCALE) * _elu(x, _SELU_ALPHA),
        ulps=2,
        error=lambda accuracy, x: _elu_error(accuracy, x, 1.76, 2),
        derivative=lambda steps, x: _elu_slope(steps, x, _SELU_ALPHA, _SELU_SCALE),
        points=lambda form: (-1e-10, -1e-4, math.log(form.unit), *exp_limits(form), form.largest / 1.0507),
    ),
    unsigned(
        "gelu",
        "x times the standard normal distribution function of x.",
        lambda x, approximate: _gated(x, _gelu_gate(x, approximate)),
        args=(
            Arg("approximate", "choice", "none", ("tanh",), 'With "tanh", the usual cubic inside a tanh.'),
        ),
        ulps=3,
        error=_gelu_error,
        amend=_nan_at_minus_infinity,
        derivative=_gelu_slope,
        points=lambda form, approximate: (
            *(-0.7517915, *both_signs(2.7, 5.5, form.largest ** (1 / 3), form.largest**0.5), -4, -10),
            form.largest / 1.5,
        ),
    ),
    unsigned(
        "sigmoid",
        "1 / (1 + exp(-x)).",
        logistic,
        ulps=1,
        error=lambda accuracy, x: accuracy.roundings(_logistic_roundings(accuracy, x)) + accuracy.underflow(),
        derivative=_logistic_pair,
        points=lambda form: (*_tail_points(form), -18),
    ),
    unsigned(
        "silu",
        "x * sigmoid(x).",
        lambda x: _gated(x, logistic(x)),
        ulps=2,
        error=lambda accuracy, x: (
            accuracy.roundings(_logistic_roundings(accuracy, x)) + accuracy.underflow(-x)
        ),
        amend=_nan_at_minus_infinity,
        derivative=_silu_slope,
        points=lambda form: (*_tail_points(form), -1.2784645),
    ),
    unsigned(
        "log_sigmoid",
        "log(sigmoid(x)).",
        lambda x: -_plain_softplus(-x),
        ulps=1,
        error=lambda accuracy, x: (
            accuracy.roundings(_softplus_roundings(accuracy, -x)) + accuracy.underflow()
        ),
        derivative=_log_sigmoid_slope,
        points=lambda form: tuple([-one for one in _tail_points(form)]),
    ),
    unsigned(
        "softplus",
        "log(1 + exp(beta * x)) / beta, but x where beta * x is above the threshold.",
        _softplus,
        args=(
            Arg("beta", "number", 1.0, (2.0, 0.3), "How sharp its bend is."),
            Arg("threshold", "number", float(_THRESHOLD), (5.0,), "Where it becomes linear."),
        ),
        ulps=1,
        error=_softplus_error,
        derivative=_softplus_slope,
        points=lambda form, beta, threshold: [
            one / (beta or 1) for one in (*_tail_points(form), threshold, -17)
        ],
    ),
    unsigned(
        "mish",
        "x * tanh(softplus(x)).",
        lambda x: _gated(x, np.tanh(_plain_softplus(x))),
        ulps=2,
        error=lambda accuracy, x: accuracy.roundings(_mish_roundings(accuracy, x)) + accuracy.underflow(-x),
        amend=_nan_at_minus_infinity,
        derivative=_mish_slope,
        points=lambda form: (*_tail_points(form), -1.1924312),
    ),
    unsigned(
        "hardsigmoid",
        "clip(x + 3, 0, 6) / 6.",
        _ramp,
        ulps=lambda accuracy: 2 + accuracy.division_roundings / 2,
        error=_ramp_error,
        derivative=lambda steps, x: Kink(
            steps.where(np.abs(x) < 3, like(x, 1) / 6, 0), _near_corners(steps, x), (0, (like(x, 1) / 6,))
        ),
        points=_CORNERS,
    ),
    unsigned(
        "hardswish",
        "x * hardsigmoid(x).",
        lambda x: _gated(x, _ramp(x)),
        ulps=lambda accuracy: 3 + accuracy.division_roundings / 2,
        error=lambda accuracy, x: np.abs(x) * _ramp_error(accuracy, x),
        amend=_nan_at_minus_infinity,
        derivative=_hardswish_slope,
        points=lambda form: (*_CORNERS, form.largest / 6, form.largest / 1.5),
    ),
)
