"""How an op is said to oneDNN: its primitives, and the calls that those take."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opconform.adapters.libraries.onednn_driver import INFERENCE, TRAINING, Step
from opconform.reference import Call, Tensor
from opconform.reference.model.call import Shape
from opconform.reference.model.layouts import BLOCKS

BYTES = ("int8", "uint8")
INTEGERS = (*BYTES, "int32")
TAGGED = ("nchw", "nhwc", *BLOCKS)
WITH_GAPS = ("strided", "sliced", "far", "custom")
# Data Types: the instructions for low precision may flush subnormal numbers.
FLUSHES = {"flush_subnormals": "not_float16"}
FORWARD = {"SRC": "x", "DST": "out"}
BACKWARD = {"DIFF_DST": "grad", "DIFF_SRC": "grad.x"}


@dataclass(frozen=True)
class Plan:
    """It may name the call's tensors, "out", and the gradients, such as "grad.x"."""

    steps: Sequence[Step]
    dims: Mapping[str, Shape] = field(default_factory=dict)  # of the tensors that are described in others
    statistics: Shape | None = None  # the dimensions of "mean" and "variance", if it makes those
    options: Mapping[str, Any] = field(default_factory=dict)  # more keywords of the driver's `execute`


class Entry:
    """`ints` are the integer dtypes on which it means what the op does. An int8 softmax, say, is quantized.

    `in_place` is whether its first source may be the destination. `scope` holds keywords of `Scope`.
    """

    def __init__(
        self,
        plan: Callable[[Call], Plan],
        lacks: Callable[[Call], str | None] = lambda call: None,
        ints: Collection[str] = (),
        in_place: bool = False,
        **scope: Any,
    ):
        self.plan, self.lacks, self.ints, self.in_place, self.scope = plan, lacks, ints, in_place, scope


def propagation(call: Call) -> int:
    return TRAINING if call.grad else INFERENCE


def chooses(call: Call) -> bool:
    """Whether oneDNN picks the result's layout. Beside an empty operand or odd strides, that has no name."""
    if call.out:
        return False
    return not any(one.layout in WITH_GAPS or one.strides or 0 in one.shape for one in call.tensors.values())


def from_front(axis: int, ndim: int) -> int:
    """The C API counts axes from the front only."""
    return axis + ndim if -ndim <= axis < 0 else axis


def of_one_rank(shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """A primitive's operands have one rank, which is not 0, so some get dimensions of size 1."""
    rank = max(1, *map(len, shapes.values()))
    return {name: (1,) * (rank - len(shape)) + shape for name, shape in shapes.items()}


def broadcast(first: Shape, second: Shape) -> Shape:
    """Where the shapes do not agree, it is for oneDNN to say so."""
    return tuple([b if a == 1 else a for a, b in zip(first, second, strict=True)])


def is_dense(tensor: Tensor) -> bool:
    """Of a vector that a primitive takes without a descriptor."""
    return tensor.layout in ("contiguous", "offset", "sliced") and not tensor.strides
