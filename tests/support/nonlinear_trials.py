"""Hard inputs for the nonlinear ops, and a short way to put an answer to the reference."""

import numpy as np

from opconform.reference import OPS, Call, Tensor, expect
from opconform.reference.comparison import outside
from opconform.reference.model.dtypes import FORMATS, NUMPY, dtype_name


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(NUMPY[dtype])


def tensor(values):
    return Tensor(values, dtype_name(values), values.shape)


def expectation(op, x, upstream=None, dialect=None, weight=None, bias=None, **args):
    """What the reference expects of `op` along the last axis."""
    named = {"x": x, "weight": weight, "bias": bias}
    inputs = {name: tensor(values) for name, values in named.items() if values is not None}
    if not op.endswith(("layer_norm", "rms_norm")):
        args = {"axis": -1} | args
    args = OPS[op].bind(args, dtype_name(x), x.shape)
    return expect(Call(op, inputs, args, grad=None if upstream is None else tensor(upstream)), dialect)


def wrong(expected, got):
    """A mask of the elements of `got` that are refused once it is stored, or None."""
    got = cast(got, expected.dtype).reshape(expected.shape)
    return outside(expected, got)


def hard_rows(random, length, dtype):
    """One row of each kind that strains a bound."""
    form = FORMATS[dtype]
    unit, large, small = form.unit, form.largest, form.smallest_normal

    def normal():
        return random.standard_normal(length)

    def power(low, high):
        return 2.0 ** random.uniform(np.log2(low), np.log2(high))

    def planted(values, *spikes):
        values[random.integers(length, size=len(spikes))] = spikes
        return values

    signs, ramp = random.choice([-1.0, 1.0], length), np.arange(length) / length
    with np.errstate(all="ignore"):
        rows = [
            normal(),
            normal() * power(1e-3, 100),
            normal() + power(1, 1 / unit) * signs[0],
            np.sort(normal()) * power(0.01, 30),
            ramp * power(1e-3, 200) + power(0.1, 1000),
            -ramp * power(1e-3, 200),
            np.full(length, normal()[0] * power(1e-3, 1e4)),
            np.full(length, random.integers(1, 200) / 8),
            np.full(length, power(small, large)),
            (1 + random.integers(-3, 4, length) * 2 * unit) * power(1e-2, 1e4),
            1 + normal() * power(unit, 0.3),
            signs * 2.0 ** random.integers(-2, 3, length),
            np.resize([1, -1], length)
            * (np.arange(length) < length // 2 * 2)
            * 2.0 ** random.integers(-4, 5),
            np.zeros(length),
            planted(np.zeros(length), power(0.1, 1000)),
            planted(signs.copy(), 3, 1.5, 0.1),
            planted(normal(), 0),
            planted(1 + normal() / 8, 0, 0),
            planted(np.full(length, np.log(unit) + normal()[0]), 0),
            planted(np.full(length, unit**0.5 * random.uniform(0.5, 2)), 1),
            normal() * power(form.smallest_subnormal, small**0.4),
            normal() * power(large**0.4, large / 8),
            signs * large * random.uniform(0.5, 1, length),
            signs * 2.0 ** random.uniform(np.log2(form.smallest_subnormal), np.log2(large) - 1, length),
            planted(normal(), power(1, large), power(form.smallest_subnormal, 1)),
            planted(normal(), -large),
            planted(normal(), np.nan),
            planted(normal(), np.inf),
            planted(normal(), np.inf, -np.inf, 0),
            np.where(signs > 0, normal(), -np.inf),
            np.where(signs > 0, 0, -np.inf),
            np.where(ramp > 0.6, normal(), -np.inf),
            np.full(length, -np.inf),
        ]
    return cast(rows, dtype)


def hard_upstream(random, shape, dtype):
    scale = random.choice([1, 1, 1e-3, 50])
    kinds = [
        random.standard_normal(shape),
        np.ones(shape),
        random.integers(-1, 2, shape),
        random.random(shape),
    ]
    return cast(kinds[random.integers(len(kinds))] * scale, dtype)


def hard_call(random, op, length, dtype):
    """Rows, an upstream gradient, and for the normalisations sometimes a weight and a bias."""
    x, signature = hard_rows(random, length, dtype), OPS[op].signature
    parameters = {}
    if len(signature.inputs) > 1:
        # One special row is enough to leave the weight's gradient unjudged.
        x = x[: random.choice([2, 6, 20, len(x)])]
        for name in ("weight", "bias"):
            if random.random() < 0.7:
                parameters[name] = hard_upstream(random, length, dtype)
    return x, hard_upstream(random, len(x) if signature.reduces else x.shape, dtype), parameters
