"""Elementwise ops and activations."""

import torch

from opconform.reference import OPS
from opinfo_tables import Translation

_NAMESAKES = (
    "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or "
    "bitwise_right_shift bitwise_xor ceil conj copysign cos cosh digamma erf erfc erfinv exp exp2 expm1 "
    "floor floor_divide fmod hypot imag isfinite isinf isnan lgamma log log10 log1p log2 logaddexp "
    "logical_and logical_not logical_or logical_xor logit maximum minimum nextafter positive pow real "
    "reciprocal remainder rsqrt sigmoid sign signbit sin sinh sqrt square tan tanh trunc round xlogy"
)
_ACTIVATIONS = "elu gelu hardsigmoid hardswish leaky_relu mish relu selu silu softplus"
_ENTRIES = {
    **{op: op for op in _NAMESAKES.split()},
    **{op: f"nn.functional.{op}" for op in _ACTIVATIONS.split()},
    "log_sigmoid": "nn.functional.logsigmoid",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "true_divide",
    "negative": "neg",
    "clip": "clamp",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "bitwise_invert": "bitwise_not",
}
# Keywords that our ops lack, each with the value at which it changes nothing.
_NEUTRAL = {"alpha": 1, "eps": None, "inplace": False}
_INEXACT = {
    "digamma": "the series for its gradient stops at 9 digits",
    "hardsigmoid": "its gradient is 1/6 rounded to float32",
}


def _in_order(op):
    """PyTorch's function takes our inputs and then our arguments, by place or by our names."""
    inputs, args = [one.name for one in OPS[op].inputs], [arg.name for arg in OPS[op].args]

    def call(*placed, **named):
        given = dict(zip([*inputs, *args, "eps"], placed, strict=False)) | named
        if any(given[name] != _NEUTRAL[name] for name in given.keys() - {*inputs, *args}):
            return None
        tensors = {name: given[name] for name in inputs if given.get(name) is not None}
        tensors = {
            name: one if torch.is_tensor(one) else torch.tensor(one, dtype=placed[0].dtype)
            for name, one in tensors.items()
        }
        return tensors, {name: given[name] for name in args if name in given}

    return call


TABLE = [
    *[Translation(op, entry, _in_order(op), inexact=_INEXACT.get(op, "")) for op, entry in _ENTRIES.items()],
    Translation("where", "where", lambda x, condition, y: ({"x": x, "y": y, "condition": condition}, {})),
]
