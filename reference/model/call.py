"""One call of an operator: its tensors, its arguments, and the ways in which it can be wrong."""

import functools
import math
from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from opconform.reference.model.catalogue import declaration_of
from opconform.reference.model.dtypes import Array
from opconform.reference.model.records import record

if TYPE_CHECKING:
    from opconform.reference.model.signature import Signature
    from opconform.reference.op import Op

Shape = tuple[int, ...]
ErrorKind = Literal["axis", "dtype", "shape", "layout", "argument"]

_Item = TypeVar("_Item")

SCALAR = "scalar"  # the layout of an operand that is a Python number, and so has no memory
BY_NAME: Any = None  # for a `declaration`: the bundled op of that name


class MalformedCall(ValueError):
    """The call cannot be put to any library, such as one with an argument that the op does not have."""


class InvalidCall(Exception):
    """A library must refuse the call. `switch` names the dialect switch, if one decided that."""

    def __init__(self, kind: ErrorKind, message: str, switch: str = "") -> None:
        super().__init__(kind, message, switch)
        self.kind, self.message, self.switch = kind, message, switch

    def __str__(self) -> str:
        return self.message


class UndefinedCall(Exception):
    """No answer is right or wrong, as for a cast of NaN to an integer."""


@record
class TensorType:
    dtype: str
    shape: Shape


@record
class Tensor:
    """An input. `values` is in logical order; for `coo` its shape is [nnz, *dense]."""

    values: Array
    dtype: str
    shape: Shape  # may hold a negative dimension; `values` is then empty
    layout: str = "contiguous"
    indices: Array | None = None  # [sparse_dim, nnz], in the index dtype
    coalesced: bool = False  # pass it through the library's coalesce first
    strides: Shape | None = None  # in elements, where they are not those that `layout` implies

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_scalar(self) -> bool:
        """Whether the library gets it as a Python number. It is then 0-d, in one of `SCALAR_DTYPES`."""
        return self.layout == SCALAR


@record
class Destination:
    """A supplied output. In the call that an adapter gets, `dtype` and `shape` are always set."""

    dtype: str | None = None
    shape: Shape | None = None
    layout: str = "contiguous"
    dynamic: Literal["bounded", "unbounded"] | None = None
    strides: Shape | None = None
    input: str | None = None  # the input whose memory it is; a `Call` takes all else from that input


@record
class Call:
    op: str
    inputs: Mapping[str, Tensor]  # a list's items are named "xs[0]", "xs[1]" and so on
    args: Mapping[str, Any]  # every argument of the op, as `Op.bind` gives them
    out: Destination | None = None
    grad: Tensor | None = None  # the upstream gradient; the engine fits a 0-d one to the result
    repeat: bool = False  # call on other values in the same memory first, to expose a stale result
    # The engine sets these two in the call that an adapter gets.
    result: TensorType | None = None  # of the first output; None if the call is invalid
    dialect: Mapping[str, str] = field(default_factory=dict)  # the switches that bear on this call
    declaration: "Op" = field(default=BY_NAME, repr=False)
    # The upstreams of the float outputs after the one that `grad` is for, by output. The engine makes them.
    later_grads: Mapping[str, Tensor] = field(default_factory=dict)
    # If not 0, the first input's first dimension has this size for the library. The rows that the tensors
    # hold lie spread over it, with zeros between them, and only those rows are judged.
    spread: int = 0
    x: Tensor = field(init=False, repr=False, compare=False)  # the first input

    def __post_init__(self) -> None:
        new: Any = self
        new.x, new.declaration = next(iter(self.inputs.values())), declaration_of(self.op, self.declaration)
        if (out := self.out) and (shared := self.inputs.get(out.input or "")):
            new.out = Destination(shared.dtype, shared.shape, shared.layout, None, shared.strides, out.input)

    @property
    def typical(self) -> Tensor:
        """The input whose dtype is the call's: the first that is no Python number."""
        if self.x.layout != SCALAR:
            return self.x
        return next((one for one in self.inputs.values() if not one.is_scalar), self.x)

    @property
    def scalars(self) -> dict[str, Any]:
        """The inputs that are Python numbers."""
        return {name: one.values.item() for name, one in self.inputs.items() if one.layout == SCALAR}

    @property
    def tensors(self) -> dict[str, Tensor]:
        """All that the library reads: each input, "grad", and "upstream.NAME" for a later output."""
        tensors = dict(self.inputs)
        if self.grad:
            tensors["grad"] = self.grad
            tensors |= {f"upstream.{name}": tensor for name, tensor in self.later_grads.items()}
        return tensors

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: tensor.shape for name, tensor in self.inputs.items()}

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each named dimension. Raises InvalidCall if the shapes do not fit the signature."""
        return self.declaration.signature.measure(self.shapes, self.args)


def list_name(tensor: str) -> str:
    """ "xs" for "xs[1]". Any other name stays."""
    return tensor.partition("[")[0]


def gather_lists(named: Mapping[str, _Item]) -> dict[str, Any]:
    """Fold "xs[0]", "xs[1]" into one list under "xs", and keep other names as they are."""
    gathered: dict[str, Any] = {}
    for name, item in named.items():
        if name[-1] == "]":
            gathered.setdefault(list_name(name), []).append(item)
        else:
            gathered[name] = item
    return gathered


def signature_shape(call: Call) -> Shape:
    """The first output's shape. Raises InvalidCall if the inputs' shapes do not fit the signature."""
    signature = call.declaration.signature
    placing = [signature.axis and signature.axis.name, signature.outputs[0].keeps]
    args = tuple([(name, call.args[name]) for name in placing if name])
    return _output_shape(signature, tuple(call.shapes.items()), args)


@functools.lru_cache(4096)
def _output_shape(signature: "Signature", shapes: tuple[Any, ...], args: tuple[Any, ...]) -> Shape:
    return signature.output_shape(dict(shapes), dict(args))
