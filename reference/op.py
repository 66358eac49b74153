"""The declaration of an operator: signature, result type, exact result, bound and gradient."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, SupportsIndex

import numpy as np

from opconform.reference.bounds.context import Context
from opconform.reference.bounds.intervals import Enclosure
from opconform.reference.expectation import Expectation
from opconform.reference.model.axes import checked_axes
from opconform.reference.model.call import (
    Call,
    InvalidCall,
    MalformedCall,
    Shape,
    Tensor,
    TensorType,
    UndefinedCall,
    signature_shape,
)
from opconform.reference.model.catalogue import bundled
from opconform.reference.model.dialects import MIXED_DTYPES, Dialect
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import DTYPES, Array
from opconform.reference.model.signature import REQUIRED, Arg, Input, Signature, T

AXES = Arg("axis", "axes", None, meaning="An axis or a list of axes to reduce. None reduces all.")
KEEPDIMS = Arg("keepdims", "bool", False, meaning="Whether each reduced axis stays, with size 1.")
DTYPE = Arg("dtype", "dtype", None, meaning="The result's dtype, to which the input is cast first.")


Algebra = Literal[
    "add", "multiply", "order", "logic", "moment", "norm", "exponential", "any",
    "pointwise", "cast", "quantizing", "attention", "rotation", "scaled_product", "convolution", "pooling",
    "resampling", "channel_norm", "loss", "sort", "gather", "move",
]  # fmt: skip
_FAMILIES = {
    "pointwise": "elementwise", "cast": "casts", "quantizing": "casts", "attention": "attention",
    "rotation": "attention", "scaled_product": "products", "convolution": "spatial", "pooling": "spatial",
    "resampling": "spatial", "channel_norm": "normalisations", "loss": "losses", "sort": "sorting",
    "gather": "indexing", "move": "moves",
}  # fmt: skip
Stray = Literal["large", "small", "zero"]


@dataclass(frozen=True)
class Traits:
    """What `row_op` needs to know of an op of one input. All but the first are as in `Op` and `Signature`."""

    # "rowwise" keeps the shape and mixes along one axis, as softmax does.
    structure: Literal["reduction", "scan", "rowwise"]
    algebra: Algebra
    dtypes: tuple[str, ...] = DTYPES
    skips_nan: bool = False
    stray: Stray = "large"


Evaluate = Callable[[Call, Context], Mapping[str, Enclosure]]


@dataclass(frozen=True)
class Op:
    """Two declarations are the same op if they have the same name and origin."""

    name: str
    summary: str = field(compare=False)
    signature: Signature = field(compare=False, repr=False)
    # Each output by name, which the engine rounds to its dtype. Of a large call it gets a block at a time.
    evaluate: Evaluate | None = field(default=None, compare=False, repr=False)
    # The gradient of each float input by the input's name, for the upstream `call.grad`.
    gradient: Evaluate | None = field(default=None, compare=False, repr=False)
    # In place of those two, for a chain of steps: the whole expectation of a valid call, gradients included.
    # It gets the dialect and a result dtype other than the op's, as `expect` does.
    estimate: Callable[[Call, Dialect, str | None], Expectation] | None = field(default=None, compare=False)
    algebra: Algebra = "any"  # what it does with values, and so which values are hard for it
    skips_nan: bool = False
    # What to put around inputs, so that a stray read shows in the result. "large" and "small" are NaN
    # for floats, unless the op skips NaN.
    stray: Stray = "large"
    # The first output's type, where the signature does not say it all. Raises InvalidCall or UndefinedCall.
    # It sees `call.out` as written, with fields left out.
    infer: Callable[[Call, Dialect], TensorType] | None = field(default=None, compare=False, repr=False)
    # How many terms go into one output element, where that is not the size of the dimensions it works along.
    terms: Callable[[Call], int] | None = field(default=None, compare=False, repr=False)
    # The work of the reference on a call, where 1.0 is the most that a generated call may cost.
    cost: Callable[[Call], float | None] | None = field(default=None, compare=False, repr=False)
    # Fills in defaults that depend on the first input's dtype and shape. Raises MalformedCall.
    complete: Callable[[dict[str, Any], str, Shape], None] | None = field(default=None, compare=False)
    # Whether a destination of another dtype must be refused. If not, storing in one is left undefined.
    strict_destination: bool = False
    # Whether it works along `axis` on rows of one input, none of which can change the interval of another.
    rows_apart: bool = False
    # For an op that bounds its own memory: how many elements of its output the engine may ask for at once.
    # Its gradient is then never cut. With 0 the engine chooses.
    tile: int = 0
    addends: tuple[str, ...] = ()  # the inputs whose elements it adds to its result, or subtracts, in place
    logarithmic: bool = False  # its result is a logarithm, so an error near 0 counts as absolute
    rounds_to_integers: bool = False  # an integer result is a real one, rounded, and so has allowances
    # For an elementwise op: the values of an input at which it is hard, given the dtype and the arguments.
    points: Callable[[str, Mapping[str, Any]], Sequence[float]] | None = field(default=None, compare=False)
    # For an elementwise op: `defined(*inputs, **args)` says which elements have an answer, so that probes
    # can leave out the others, such as an integer divided by zero.
    defined: Callable[..., Array] | None = field(default=None, compare=False, repr=False)
    origin: str = "user"  # what tells it from other ops of its name; empty for a bundled one

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return super().__reduce_ex__(protocol) if self.origin else (bundled, (self.name,))

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.signature.inputs

    @property
    def args(self) -> tuple[Arg, ...]:
        return self.signature.args

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple([output.name for output in self.signature.outputs])

    @property
    def elementwise(self) -> bool:
        return self.algebra in ("pointwise", "cast")

    @functools.cached_property
    def family(self) -> str:
        """The group in which a list shows it."""
        signature = self.signature
        if self.estimate or signature.sparse:
            return "formulas" if self.estimate else "sparse"
        if named := _FAMILIES.get(self.algebra):
            return named
        if signature.has_rows:
            return "reductions" if signature.reduces else "scans" if signature.scans else "normalisations"
        if any(one.below for one in self.inputs):
            return "indexing"
        return "products" if signature.reduces else "elementwise" if self.inputs[0].many else "others"

    @property
    def differentiable(self) -> bool:
        return bool(self.gradient or self.estimate)

    def result(self, call: Call, dialect: Dialect) -> TensorType:
        """The first output's type, with no value computed. Raises InvalidCall or UndefinedCall."""
        return (self.infer or signature_result)(call, dialect)

    def length(self, call: Call) -> int:
        """How many terms go into one output element of a valid call."""
        if self.terms:
            return self.terms(call)
        along = self.signature.along
        return math.prod([size for name, size in call.sizes.items() if group_of(name) in along])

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
        parts = [_describe(one.dtype, one.shape, one.layout, one.strides) for one in call.inputs.values()]
        for arg in self.args:
            if (value := call.args[arg.name]) != arg.default:
                parts.append(f"{arg.name}={list(value) if isinstance(value, tuple) else value}")
        if out := call.out:
            dynamic = f" {out.dynamic}" if out.dynamic else ""
            shape = "[...]" if out.shape is None else out.shape
            parts.append(
                f"out={out.input or _describe(out.dtype or '', shape, out.layout, out.strides)}{dynamic}"
            )
        gradient = " with gradient" if call.grad else ""
        if (upstream := call.grad) and (upstream.layout != "contiguous" or upstream.strides):
            laid_out = _describe("", upstream.shape, upstream.layout, upstream.strides)
            gradient += f" of upstream {laid_out}"
        spread = f", spread over {call.spread:,} rows" if call.spread else ""
        return f"{self.name}({', '.join(parts)}){gradient}{spread}"


def signature_result(call: Call, dialect: Dialect) -> TensorType:
    """The first output's type as the signature gives it, once the call is checked against that."""
    signature, x = call.declaration.signature, call.x
    if signature.axis:
        checked_axes(call.args[signature.axis.name], x.ndim, dialect)
    shape = signature_shape(call)
    if x.dtype not in signature.dtypes:
        raise UndefinedCall(f"{call.op} of {x.dtype} is left to each library")
    for name, tensor in call.inputs.items():
        declared = signature.input(name)
        if declared.dtypes == (T,):
            shared_dtype(x, tensor, dialect)
        elif tensor.dtype not in [x.dtype if dtype == T else dtype for dtype in declared.dtypes]:
            raise UndefinedCall(f"{name} of {tensor.dtype} is left to each library")
        if declared.below:
            values, limit = tensor.values, declared.limit.size(call.sizes)
            if not (((values >= 0) & (values < limit)) | np.isin(values, declared.also)).all():
                raise UndefinedCall(f"libraries need not check that {name} is below {limit}")
    dtype = signature.outputs[0].dtype
    return TensorType(x.dtype if dtype == T else dtype, shape)


def shared_dtype(first: Tensor, second: Tensor, dialect: Dialect) -> str:
    """The dtype of two operands that must have the same."""
    if first.dtype == second.dtype:
        return first.dtype
    if dialect[MIXED_DTYPES] == "error":
        raise InvalidCall("dtype", f"the operands are {first.dtype} and {second.dtype}", MIXED_DTYPES.name)
    raise UndefinedCall(f"promoting {first.dtype} and {second.dtype} is left to each library")


@functools.lru_cache(4096)
def _describe(dtype: str, shape: Shape | str, layout: str, strides: Shape | None) -> str:
    typed = f"{dtype}{shape if isinstance(shape, str) else list(shape)}"
    laid_out = typed if layout == "contiguous" else f"{typed} {layout}"
    return laid_out if strides is None else f"{laid_out} strides={list(strides)}"
