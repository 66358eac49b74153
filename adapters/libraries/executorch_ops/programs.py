"""How an op is said to ExecuTorch: a program of kernel calls, and the calls that those kernels take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, SIGNED

# The kernels' widest dtype switch (REALHBBF16) has no unsigned integer above 8 bits.
INTEGERS = (*SIGNED, "uint8")
REALS = (*FLOATS, *INTEGERS)
DTYPES = (*REALS, "bool")

Step = tuple[
    str, Sequence[Any], Sequence[str]
]  # a kernel, its arguments and its outs, as the driver has them


@dataclass(frozen=True)
class Program:
    """It may name the call's tensors, and "out" for the result. Any other output has its own name."""

    steps: Sequence[Step] = ()
    made: Mapping[str, tuple[str, Shape]] = field(default_factory=dict)  # other tensors: dtype and shape
    views: Mapping[str, tuple[str, Shape]] = field(default_factory=dict)  # a tensor's memory in another shape

    def __add__(self, later: "Program") -> "Program":
        return Program(
            [*self.steps, *later.steps], {**self.made, **later.made}, {**self.views, **later.views}
        )


def kernel(name: str, *arguments: Any, outs: Sequence[str] = ("out",)) -> Program:
    return Program([(name, arguments, outs)])


def temporary(name: str, dtype: str, shape: Shape) -> Program:
    return Program(made={name: (dtype, shape)})


def view(name: str, shape: Shape, of: str = "") -> Program:
    """Without `of`, every kernel sees the tensor `name` in this shape. That is how export treats a view."""
    return Program(views={name: (of or name, shape)})


def optional(call: Call, *names: str) -> list[str | None]:
    return [name if name in call.inputs else None for name in names]


# Which tensors a kernel lets be channels-last: all or none; the first input and the result, or neither;
# none; or any of them, since it does not check.
DimOrders = Literal["alike", "first", "default", "unchecked"]


class Entry:
    """`program` gets the call and the shape of "out". `scope` holds keywords of `Scope`."""

    def __init__(
        self,
        program: Callable[[Call, Shape], Program],
        lacks: Callable[[Call], str | None] = lambda call: None,
        orders: DimOrders = "alike",
        **scope: Any,
    ):
        self.program, self.lacks, self.orders, self.scope = program, lacks, orders, scope
