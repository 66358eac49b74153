"""What a register holds, and how lanes without a defined value are followed.

A value is an array with one axis for the programs, then the axes of its block. Any axis may have length 1,
which means that the value is the same along it. No array is ever changed in place.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opconform.simulator.errors import KernelFault, MaskedLaneUsed, UndefinedValue, WrappedOffset
from opconform.simulator.ir import Op

Array = np.ndarray[Any, Any]
Function = Callable[..., Any]

ALLOWED: ContextVar[tuple[type[KernelFault], ...]] = ContextVar("allowed", default=())
ALLOWED_EVERYWHERE: list[
    tuple[type[KernelFault], ...]
] = []  # an entry for each block that covers all threads


def report(fault: KernelFault) -> None:
    if not isinstance(fault, (ALLOWED.get(), *ALLOWED_EVERYWHERE)):
        raise fault


class Partial:
    """A value with undefined lanes. `origin` is zero in the others, and else a number from `Origins`."""

    __slots__ = ("data", "origin")

    def __init__(self, data: Array, origin: Array) -> None:
        self.data, self.origin = data, origin

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def __getitem__(self, at: Any) -> "Value":
        return rearranged(lambda array: array[at], self)


Value = Array | Partial


class Source(enum.Enum):
    MASKED = "a masked load without other="
    UNWRITTEN = "memory that was never written"
    DIVISION = "an integer division by zero"
    GATHER = "a gather with an index outside its block"
    UNSET = "a variable that was never set"
    WRAPPED = "a 32-bit offset that wraps"


DEFINED = np.uint16(0)
# Origins from here on may be any bits, NaN included. Those below are masked lanes, which are taken as finite.
ARBITRARY = 1 << 15


@dataclass
class Origins:
    """Numbers the places in one kernel that can make an undefined value."""

    places: dict[int, tuple[Source, Op]] = field(default_factory=dict)

    def add(self, source: Source, op: Op) -> np.uint16:
        number = len(self.places) % (ARBITRARY - 1) + 1 + ARBITRARY * (source is not Source.MASKED)
        self.places[number] = source, op
        return np.uint16(number)

    def require(self, value: Value, use: str, op: Op, live: Array | None = None) -> Array:
        """The data of a value whose `live` lanes must be defined, since they reach `use`."""
        if not isinstance(value, Partial):
            return value
        if number := int((value.origin if live is None else value.origin * live).max()):
            source, start = self.places[number]
            _, file, line = op.place
            where = f"line {line}" if file == start.place[1] else f"{file}:{line}"
            detail = f"it reaches {use} at {where}"
            if source is Source.WRAPPED:
                remedy = "cast an operand to tl.int64 before this line's arithmetic"
                report(WrappedOffset("a 32-bit offset wraps", f"{detail}; {remedy}", *start.place))
            else:
                kind = MaskedLaneUsed if source is Source.MASKED else UndefinedValue
                report(kind(f"a result depends on {source.value}", detail, *start.place))
        return value.data


def data_of(value: Value) -> Array:
    return value.data if isinstance(value, Partial) else value


def origin_of(value: Value) -> Array:
    return value.origin if isinstance(value, Partial) else np.zeros((1,) * value.ndim, np.uint16)


def with_origin(data: Array, origin: Array) -> Value:
    return Partial(data, origin) if np.count_nonzero(origin) else data


def joint_origin(values: Sequence[Value]) -> Array:
    return functools.reduce(np.maximum, [value.origin for value in values if isinstance(value, Partial)])


def spread(array: Array, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, which takes longer than a copy of a small array does."""
    if array.shape == shape:
        return array
    whole = np.empty(shape, array.dtype)
    whole[...] = array
    return whole


def filled(array: Array, block: tuple[int, ...]) -> Array:
    """With every axis of the block at its full length."""
    return spread(array, (len(array), *block))


def unsigned(array: Array) -> Array:
    return array.view(UNSIGNED[array.itemsize])


UNSIGNED = {width: np.dtype(f"u{width}") for width in (1, 2, 4, 8)}


def rearranged(move: Function, *values: Value) -> Value:
    """Applies a function that only moves lanes about, to the data and to the origins."""
    if Partial not in map(type, values):
        return move(*values)
    wholes = [np.broadcast_arrays(data_of(value), origin_of(value)) for value in values]
    data, origins = zip(*wholes, strict=True)
    return with_origin(move(*data), move(*origins))


class Rule(NamedTuple):
    """How to run an op: `defined` if all operands are arrays, and `partial` if one has undefined lanes."""

    defined: Function
    partial: Function
    contextual: bool = False  # takes the running programs as a first argument, and so is never folded


def lanewise(function: Function) -> Rule:
    """A lane of the result is undefined if it is in any operand."""
    return Rule(function, lambda *values: Partial(function(*map(data_of, values)), joint_origin(values)))


def moving(move: Function) -> Rule:
    return Rule(move, functools.partial(rearranged, move))


def general(function: Function, contextual: bool = False) -> Rule:
    """For a function that deals with undefined lanes itself."""
    return Rule(function, function, contextual)


Builder = Callable[[Op, Origins], Rule]
