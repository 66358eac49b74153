"""The declaration of an operator: signature, traits, result type, exact result, bound and gradient."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from opconform.reference.blocks import Blockwise
from opconform.reference.call import (
    Call,
    InvalidCall,
    MalformedCall,
    Shape,
    Tensor,
    TensorType,
    UndefinedCall,
)
from opconform.reference.context import Context
from opconform.reference.dialects import MIXED_DTYPES, Dialect
from opconform.reference.dtypes import DTYPES
from opconform.reference.intervals import Bounded

REQUIRED: Any = ...


@dataclass(frozen=True)
class Input:
    name: str
    optional: bool = False
    many: bool = False  # a list of tensors


@dataclass(frozen=True)
class Arg:
    """An argument. "axes" is an int, a tuple of ints or None; "axis" an int, or None if `default` is."""

    name: str
    kind: Literal["axes", "axis", "bool", "dtype", "number", "numbers"]
    default: Any = REQUIRED
    examples: tuple[Any, ...] = ()  # values worth trying, for numbers
    meaning: str = ""


AXES = Arg("axis", "axes", None, meaning="An axis or a list of axes to reduce. None reduces all.")
KEEPDIMS = Arg("keepdims", "bool", False, meaning="Whether each reduced axis stays, with size 1.")
DTYPE = Arg("dtype", "dtype", None, meaning="The result's dtype, to which the input is cast first.")


@dataclass(frozen=True)
class Traits:
    """The facts from which probes and fuzz strategies follow."""

    # How inputs map to outputs. "rowwise" keeps the shape and mixes along one axis, as softmax does.
    structure: Literal["reduction", "scan", "rowwise", "weighted", "matmul", "scatter", "sparse"]
    # What it does with values, and so which values are hard for it.
    algebra: Literal["add", "multiply", "order", "logic", "moment", "norm", "exponential"]
    dtypes: tuple[str, ...] = DTYPES  # of the first input
    skips_nan: bool = False
    # What to put around inputs, so that a stray read shows in the result. "large" and "small" are NaN
    # for floats, unless the op skips NaN.
    stray: Literal["large", "small", "zero"] = "large"


Evaluate = Callable[[Call, Context], Mapping[str, Bounded | Blockwise]]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    summary: str
    inputs: tuple[Input, ...]
    args: tuple[Arg, ...]
    traits: Traits
    # The first output's type. Raises InvalidCall. It sees `call.out` as written, with fields left out.
    result: Callable[[Call, Dialect], TensorType]
    # Each output by name. The first is rounded to the result's dtype; the others keep their own.
    evaluate: Evaluate
    # How many terms go into one output element of a valid call.
    length: Callable[[Call], int]
    # The gradient of each float input by the input's name, for the upstream `call.grad`.
    gradient: Evaluate | None = None
    outputs: tuple[str, ...] = ("values",)
    # Fills in defaults that depend on the first input's dtype and shape. Raises MalformedCall.
    complete: Callable[[dict[str, Any], str, Shape], None] | None = None
    # Whether a destination of another dtype must be refused. If not, storing in one is left undefined.
    strict_destination: bool = False
    # Whether it works along `axis` on rows of one input, none of which can change the interval of another.
    rows_apart: bool = False

    @property
    def signature(self) -> str:
        """Such as "(x, [weight], eps=1e-05)", where brackets mark an optional input."""
        inputs = [f"[{one.name}]" if one.optional else one.name for one in self.inputs]
        args = [arg.name if arg.default is REQUIRED else f"{arg.name}={arg.default}" for arg in self.args]
        return f"({', '.join(inputs + args)})"

    def bind(self, given: Mapping[str, Any], dtype: str, shape: Shape) -> dict[str, Any]:
        """Every argument in order, with defaults for a first input of this dtype and shape."""
        args = {arg.name: given.get(arg.name, arg.default) for arg in self.args}
        for name in given:
            if name not in args:
                raise MalformedCall(f"{self.name} has no argument {name!r}")
        for name, value in args.items():
            if value is REQUIRED:
                raise MalformedCall(f"{self.name} needs the argument {name!r}")
            if isinstance(value, list):
                args[name] = tuple(value)
        if self.complete:
            self.complete(args, dtype, shape)
        return args

    def describe(self, call: Call) -> str:
        """The call in one line, without the arguments that are at their defaults."""
        parts = [_describe(tensor.dtype, tensor.shape, tensor.layout) for tensor in call.inputs.values()]
        for arg in self.args:
            if (value := call.args[arg.name]) != arg.default:
                parts.append(f"{arg.name}={list(value) if isinstance(value, tuple) else value}")
        if out := call.out:
            dynamic = f" {out.dynamic}" if out.dynamic else ""
            described = _describe(out.dtype or "", "[...]" if out.shape is None else out.shape, out.layout)
            parts.append(f"out={described}{dynamic}")
        return f"{self.name}({', '.join(parts)}){' with gradient' if call.grad else ''}"


def shared_dtype(first: Tensor, second: Tensor, dialect: Dialect) -> str:
    """The dtype of two operands that must have the same."""
    if first.dtype == second.dtype:
        return first.dtype
    if dialect[MIXED_DTYPES] == "error":
        raise InvalidCall("dtype", f"the operands are {first.dtype} and {second.dtype}", MIXED_DTYPES.name)
    raise UndefinedCall(f"promoting {first.dtype} and {second.dtype} is left to each library")


@functools.lru_cache(4096)
def _describe(dtype: str, shape: Shape | str, layout: str) -> str:
    typed = f"{dtype}{shape if isinstance(shape, str) else list(shape)}"
    return typed if layout == "contiguous" else f"{typed} {layout}"
