"""Short ways to put a call to the reference, and hard inputs for sums."""

from fractions import Fraction

import numpy as np

from opconform.reference import OPS, Call, Tensor, expect
from opconform.reference.comparison import outside
from opconform.reference.model.dtypes import FORMATS, NUMPY, convert, dtype_name


def array(values, dtype="float32"):
    return np.array(values, NUMPY[dtype])


def tensor(values):
    if isinstance(values, Tensor):
        return values
    values = values if isinstance(values, np.ndarray) else array(values)
    return Tensor(values, dtype_name(values), values.shape)


def coo(indices, values, shape):
    return Tensor(values, dtype_name(values), shape, "coo", np.asarray(indices))


def ask(op, *inputs, dialect=None, upstream=None, out=None, **args):
    """The expectation of `op` on its inputs in order."""
    op = OPS[op] if isinstance(op, str) else op
    declared = op.inputs
    names = [f"xs[{i}]" for i in range(len(inputs))] if declared[0].many else [one.name for one in declared]
    tensors = {name: tensor(values) for name, values in zip(names[: len(inputs)], inputs, strict=True)}
    first = tensors[names[0]]
    grad = None if upstream is None else tensor(upstream)
    bound = op.bind(args, first.dtype, first.shape)
    return expect(Call(op.name, tensors, bound, out, grad, declaration=op), dialect)


def values(op, *inputs, **options):
    return ask(op, *inputs, **options).outputs["values"]


def admits(expected, answer):
    with np.errstate(all="ignore"):
        answer = np.asarray(answer).astype(NUMPY[expected.dtype])
    assert answer.shape == expected.shape
    return outside(expected, answer) is None


def rational(values):
    """An array of exact fractions."""
    wide = values if values.dtype.kind in "iu" or values.dtype == np.longdouble else values.astype(np.float64)
    items = [Fraction(*item.as_integer_ratio()) for item in wide.reshape(-1).tolist()]
    return np.array(items, object).reshape(values.shape)


KINDS = ("normal", "positive", "spread", "cancelling", "whole", "sparse", "tiny", "huge", "special")


def hard_values(random, kind, shape, dtype):
    form = FORMATS[dtype]
    normal = random.standard_normal(shape)
    if kind == "positive":
        normal = 1 + np.abs(normal) / 64
    elif kind == "spread":
        normal = normal * 2.0 ** random.integers(-12, 12, shape)
    elif kind == "cancelling":
        normal = (normal - normal[..., ::-1]) * 256 + (random.random(shape) < 0.2) * normal / 256
    elif kind == "whole":
        normal = np.rint(normal * 2 ** random.integers(1, min(form.precision, 40)))
    elif kind == "sparse":
        normal = normal * (random.random(shape) < 0.1)
    elif kind == "tiny":
        normal = normal * form.smallest_subnormal * 2.0 ** random.integers(0, form.precision + 4)
    elif kind == "huge":
        normal = random.uniform(-1, 1, shape) * form.largest / 2.0 ** random.integers(0, 4)
    elif kind == "special":
        odd = random.choice([np.inf, -np.inf, np.nan], shape)
        normal = np.where(random.random(shape) < 0.5 / max(shape[-1], 1), odd, normal)
    return convert(normal, dtype)
