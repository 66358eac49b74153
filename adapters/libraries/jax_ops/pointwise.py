"""Elementwise ops, activations and casts."""

from opconform.adapters.expressions import Line
from opconform.adapters.tables import Entry
from opconform.reference import OPS, Call
from opconform.reference.model.dtypes import ALL_DTYPES, FLOAT8

_UNARY = (
    "abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp exp2 expm1 floor imag "
    "isfinite isinf isnan log log10 log1p log2 logical_not negative positive real reciprocal round sign "
    "signbit sin sinh sqrt square tan tanh trunc"
)
_BINARY = (
    "add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide "
    "equal floor_divide fmod greater greater_equal hypot less less_equal logaddexp logical_and logical_or "
    "logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract"
)

_LINES: dict[str, Line] = {
    **{op: f"jnp.{op}(x)" for op in _UNARY.split()},
    **{op: f"jnp.{op}(x, y)" for op in _BINARY.split()},
    "clip": "jnp.clip(x, min, max)",
    "where": "jnp.where(condition, x, y)",
    "rsqrt": "jax.lax.rsqrt(x)",
    **{op: f"jax.scipy.special.{op}(x)" for op in ("erf", "erfc", "erfinv", "digamma", "logit")},
    "lgamma": "jax.scipy.special.gammaln(x)",
    "xlogy": "jax.scipy.special.xlogy(x, y)",
    **{op: f"jax.nn.{op}(x)" for op in ("relu", "selu", "sigmoid", "silu", "log_sigmoid", "mish")},
    "leaky_relu": "jax.nn.leaky_relu(x, negative_slope)",
    "elu": "jax.nn.elu(x, alpha)",
    "gelu": lambda call: f"jax.nn.gelu(x, approximate={call.args['approximate'] == 'tanh'})",
    "softplus": "jax.nn.softplus(x)",
    "hardsigmoid": "jax.nn.hard_sigmoid(x)",
    "hardswish": "jax.nn.hard_swish(x)",
}


def _lacks(call: Call) -> str | None:
    if call.op == "subtract" and all(one.dtype == "bool" for one in call.inputs.values()):
        return "it does not subtract bools"
    if call.op == "signbit" and call.x.dtype in FLOAT8:
        return "it takes only types of 16, 32 and 64 bits"
    return None


def _entry(op: str, line: Line) -> Entry:
    names = [one.name for one in OPS[op].inputs if one.name != "condition"]
    return Entry(
        line,
        _lacks,
        dtypes=OPS[op].signature.dtypes,
        grad=OPS[op].gradient is not None,
        scalars=names if names[1:] else (),
        defaults=("beta", "threshold") if op == "softplus" else (),
    )


ENTRIES = {op: _entry(op, line) for op, line in _LINES.items()}
ENTRIES["astype"] = Entry("x.astype(dtype)", dtypes=ALL_DTYPES, grad=True)
