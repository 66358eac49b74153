"""Elementwise ops and activations."""

from typing import Any

from opconform.adapters.libraries.executorch_ops.programs import (
    DTYPES,
    INTEGERS,
    REALS,
    Entry,
    Program,
    kernel,
    optional,
)
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import COMPLEX, FLOATS, HALVES

_UNARY = (
    "acos acosh asin asinh atan atanh cos cosh erf exp expm1 isinf isnan log log10 log1p log2 logical_not "
    "reciprocal rsqrt sigmoid sign sin sinh sqrt tan tanh"
)
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_BITS = (*INTEGERS, "bool")
# Export lowers selu to elu with these, which torch.nn.SELU's docs give.
_SELU = (1.6732632423543772848170429916717, 1.0507009873554804934193349852946)


def _operand(call: Call, name: str) -> Any:
    return call.scalars.get(name, name)


def _lacks(call: Call) -> str | None:
    if any(isinstance(number, complex) for number in call.scalars.values()):
        return "a Scalar is never complex"
    dtypes = {tensor.dtype for tensor in call.inputs.values()}
    if len(dtypes) > 1 and not dtypes.isdisjoint(COMPLEX):
        return "its complex kernels take operands of one dtype"
    return None


def _plain(name: str, *after: Any, dtypes: tuple[str, ...] = DTYPES) -> Entry:
    return Entry(lambda call, out: kernel(name, *call.inputs, *after), _lacks, dtypes=dtypes)


def _binary(of_tensors: str, of_number: str, *after: Any, dtypes: tuple[str, ...] = DTYPES) -> Entry:
    def program(call: Call, out: Shape) -> Program:
        return kernel(of_number if call.scalars else of_tensors, "x", _operand(call, "y"), *after)

    return Entry(program, _lacks, dtypes=dtypes, scalars=("y",))


def _overloaded(name: str, dtypes: tuple[str, ...] = DTYPES) -> Entry:
    return _binary(f"{name}.Tensor_out", f"{name}.Scalar_out", dtypes=dtypes)


def _pow(call: Call, out: Shape) -> Program:
    form = "Scalar" if "x" in call.scalars else "Tensor_Scalar" if call.scalars else "Tensor_Tensor"
    return kernel(f"pow.{form}_out", _operand(call, "x"), _operand(call, "y"))


def _floor_divide(call: Call, out: Shape) -> Program:
    if call.scalars:
        return kernel("div.Scalar_mode_out", "x", _operand(call, "y"), b"floor")
    return kernel("floor_divide.out", "x", "y")


def _clip(call: Call, out: Shape) -> Program:
    limits = [name and _operand(call, name) for name in optional(call, "min", "max")]
    return kernel("clamp.out" if call.scalars else "clamp.Tensor_out", "x", *limits)


def _clip_lacks(call: Call) -> str | None:
    if len({tensor.is_scalar for tensor in list(call.inputs.values())[1:]}) != 1:
        return "clamp needs a limit, and its limits are both numbers or both tensors"
    return _lacks(call)


def _subtract_lacks(call: Call) -> str | None:
    has_bool = any(tensor.dtype == "bool" for tensor in call.inputs.values())
    return "it does not subtract bools" if has_bool else _lacks(call)


ENTRIES = {
    **{op: _plain(f"{op}.out") for op in _UNARY.split()},
    **{op: _plain(f"{op}.out", dtypes=REALS) for op in ("ceil", "floor", "round", "trunc", "relu")},
    **{op: _plain(f"{op}.out") for op in ("atan2", "maximum", "minimum")},
    **{op: _plain(f"{op}.out") for op in ("logical_and", "logical_or", "logical_xor")},
    **{op: _overloaded(name) for op, name in _COMPARISONS.items()},
    **{op: _overloaded(op, _BITS) for op in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{op: _overloaded(op, REALS) for op in ("fmod", "remainder")},
    **{
        op: _binary(f"{op}.Tensor_out", f"{op}.Tensor_Scalar_out", dtypes=INTEGERS)
        for op in ("bitwise_left_shift", "bitwise_right_shift")
    },
    "abs": _plain("abs.out", dtypes=(*REALS, *COMPLEX)),
    "conj": _plain("_conj_physical.out", dtypes=COMPLEX),
    "negative": _plain("neg.out", dtypes=REALS),
    "bitwise_invert": _plain("bitwise_not.out", dtypes=_BITS),
    "logit": _plain("logit.out", None, dtypes=tuple([one for one in DTYPES if one not in HALVES])),
    "square": _plain("pow.Tensor_Scalar_out", 2, dtypes=REALS),
    "add": _binary("add.out", "add.Scalar_out", 1, dtypes=(*DTYPES, *COMPLEX)),
    "subtract": Entry(
        _binary("sub.out", "sub.Scalar_out", 1).program, _subtract_lacks, dtypes=REALS, scalars=("y",)
    ),
    "multiply": _binary("mul.out", "mul.Scalar_out", dtypes=(*DTYPES, *COMPLEX)),
    "divide": _binary("div.out", "div.Scalar_out", dtypes=(*DTYPES, *COMPLEX)),
    "floor_divide": Entry(_floor_divide, _lacks, dtypes=REALS, scalars=("y",)),
    "pow": Entry(_pow, _lacks, dtypes=REALS, scalars=("x", "y")),
    "clip": Entry(_clip, _clip_lacks, dtypes=REALS, scalars=("min", "max")),
    "where": Entry(lambda call, out: kernel("where.self_out", "condition", "x", "y")),
    "leaky_relu": Entry(
        lambda call, out: kernel("leaky_relu.out", "x", call.args["negative_slope"]), dtypes=FLOATS
    ),
    "elu": Entry(lambda call, out: kernel("elu.out", "x", call.args["alpha"], 1, 1), dtypes=FLOATS),
    "selu": _plain("elu.out", *_SELU, 1, dtypes=FLOATS),
    "gelu": Entry(
        lambda call, out: kernel("gelu.out", "x", call.args["approximate"].encode()), dtypes=FLOATS
    ),
}
