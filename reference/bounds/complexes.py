"""Sums and products of complex numbers. docs/tolerances-dtypes.md derives these bounds."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure, around_modulus, complex_of, joined
from opconform.reference.model.call import Tensor, TensorType
from opconform.reference.model.dtypes import TYPES, Array, dtype_name

OnRows = Callable[[Array, Context], Enclosure]
Join = Callable[[Enclosure, Enclosure], Enclosure]

_PRODUCT = 3  # roundings: a complex product errs by at most sqrt(8) u of its modulus
_ROOM = 8  # a factor, by which partial products stay clear of both ends of the range


def parts(values: Array) -> list[Array]:
    return [np.array(part, order="C") for part in (values.real, values.imag)]


def on_reals(context: Context, inputs: Mapping[str, Array]) -> Context:
    """For one part of the result, from the call with these real arrays in place of its complex inputs."""
    real = {name: Tensor(one, dtype_name(one), one.shape) for name, one in inputs.items()}
    call, dtype = replace(context.call, inputs={**context.call.inputs, **real}), context.result.dtype
    result = TensorType(TYPES[dtype].parts[0], context.result.shape)
    return replace(context, call=call, result=result, stored=result.dtype)


def mixed(real: Enclosure, imag: Enclosure) -> Enclosure:
    """For a result of complex products or quotients, in which the error of each part can reach the other."""
    return around_modulus(complex_of(real.exact, imag.exact), np.maximum(real.radius, imag.radius))


def by_parts(of_reals: OnRows, join: Join = joined) -> OnRows:
    """For a linear op. If it skips NaN, it skips a number of which either part is."""

    def on_rows(rows: Array, context: Context) -> Enclosure:
        if context.call.declaration.skips_nan:
            rows = np.where(np.isnan(rows), rows.dtype.type(complex(np.nan, np.nan)), rows)
        return join(*[of_reals(part, on_reals(context, {})) for part in parts(rows)])

    return on_rows


def _scaled(values: Array, exponents: Array) -> Array:
    return complex_of(np.ldexp(values.real, exponents), np.ldexp(values.imag, exponents))


def _running_products(values: Array) -> Array:
    """With powers of two kept apart, so that no prefix leaves the reference's own range."""
    logarithms = np.nan_to_num(np.log2(np.abs(values)), posinf=0, neginf=0)
    exponents = np.rint(logarithms.cumsum(-1)).astype(np.int64)
    near_one = _scaled(values, -np.diff(exponents, prepend=0)).cumprod(-1)
    return _scaled(near_one, exponents.clip(max=np.finfo(values.dtype).maxexp - 2))


def products(each_prefix: bool) -> OnRows:
    def on_rows(rows: Array, context: Context) -> Enclosure:
        arithmetic = context.arithmetic()
        values = np.concatenate([np.ones((len(rows), 1)), arithmetic.widen(rows)], -1)
        exact, sizes = _running_products(values), np.abs(values)
        # No order of the factors leaves the range, unless all the large or all the small ones do.
        ceiling = np.maximum(sizes, 1).cumprod(-1)
        floor = np.where(sizes > 0, np.minimum(sizes, 1), 1).cumprod(-1)
        safe = ceiling < arithmetic.largest / _ROOM
        # The absolute error of an underflow grows with the factors that come after it.
        underflows = floor < _ROOM * arithmetic.smallest_normal / arithmetic.unit
        count = np.arange(values.shape[1])
        growth = arithmetic.growth(_PRODUCT * (count - 1))
        lost = underflows * (_ROOM * count * arithmetic.underflow) * ceiling * (1 + growth)
        kept = np.s_[:, 1:] if each_prefix else np.s_[:, -1]
        return around_modulus(exact[kept], np.where(safe, np.abs(exact) * growth + lost, np.inf)[kept])

    return on_rows
