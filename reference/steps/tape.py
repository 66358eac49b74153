"""A formula at one set of shapes, as a list of steps that change no tensor and depend on no layout."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from opconform.reference.model.call import Shape
from opconform.reference.steps.problems import Line
from opconform.reference.steps.rules import MOVE, Rule

HALVES = (torch.float16, torch.bfloat16)
# Steps that pass their one operand on: as another view, in other memory, in a wider dtype, or in a narrower.
CARRIERS = frozenset({"view", "copy", "convert", "narrow"})


@dataclass(eq=False, slots=True)
class Value:
    """A tensor as the formula has it. A run holds it in float64 whatever its dtype."""

    dtype: torch.dtype
    shape: Shape
    # None for an input. A repr that followed it would grow exponentially with the depth of the graph.
    step: "Step | None" = field(default=None, repr=False)
    varies: bool = True  # it depends on an input

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.is_floating_point or self.dtype.is_complex)


class Place(NamedTuple):
    """Where a step comes from."""

    line: Line | None = None
    whole: str = ""  # the op that it is a part of, such as "layer_norm"
    backward: bool = False


@dataclass(eq=False, slots=True)
class Step:
    """Anything that runs in float64, with a rule that bounds its error. It need not be an ATen op."""

    name: str
    op: Callable[..., Any]
    args: Sequence[Any]  # with a Value in place of each tensor
    keywords: Mapping[str, Any] = field(default_factory=dict)
    results: tuple[Value, ...] = ()
    rule: Rule = MOVE
    place: Place = field(default_factory=Place)
    order: float = 0
    picks: tuple[int, ...] | None = None  # where the results are, if the op returns a sequence
    typed: bool = False  # the op must be told the dtype to work in
    # Planning sets the rest.
    roundings: float = 0  # to its half dtype
    cut: float = 0  # a relative error that is always toward zero
    last: bool = False  # it gives an output, whose rounding is left to the interval's ends
    chained: bool = False  # one of several additions, which a kernel may do in another order
    early: bool = False  # a gradient that a kernel may store before it multiplies by the upstream
    allowance: Value | None = None  # a further error, for another method that a kernel may use
    ranking: "Step | None" = None  # the step whose choice says where this one puts its values
    operands: tuple[Value, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.operands = tuple(_values([*self.args, *self.keywords.values()]))

    @property
    def title(self) -> str:
        """As a user would know it."""
        name = "the cast" if self.name in ("narrow", "float") else self.name.removesuffix("_backward")
        whole = self.place.whole.partition("_backward")[0]
        title = f"{whole}'s {name.removeprefix('the ')}" if whole and whole != name else name
        return f"{title} in the backward pass" if self.place.backward else title

    def argument(self, name: str, default: Any = None) -> Any:
        at, fallback = _parameters(self.op).get(name, (math.inf, default))
        return self.args[int(at)] if at < len(self.args) else self.keywords.get(name, fallback)

    def operand_at(self, position: int | None) -> int | None:
        """Which operand the argument at this position is, if it is a float tensor."""
        if position is None or position >= len(self.args):
            return None
        found = self.args[position]
        return len(_values(self.args[:position])) if type(found) is Value and found.is_float else None

    def filled(self, operands: Iterable[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments, with these in place of the operands."""
        rest = iter(operands)
        args = [next(rest) if type(one) is Value else _fill(one, rest) for one in self.args]
        return args, {name: _fill(one, rest) for name, one in self.keywords.items()}

    def apply(
        self, operands: Iterable[Any], work: torch.dtype, number: Callable[[float], float] | None = None
    ) -> list[Any]:
        """The results, with floats in the dtype `work`. `number` changes the constants first."""
        args, keywords = self.filled(operands)
        if number:
            args = [number(one) if type(one) in (float, int) else one for one in args]
        if self.typed:
            keywords["dtype"] = work.to_complex() if self.results[0].dtype.is_complex else work
        found = self.op(*args, **keywords)
        return [found] if self.picks is None else [found[at] for at in self.picks]

    def read(self, operands: Iterable[Value]) -> None:
        """Take other operands from now on."""
        self.args, self.keywords = self.filled(operands)
        self.__post_init__()

    def like(self, operands: Iterable[Value], **changes: Any) -> Value:
        """The result of the same step on other operands."""
        args, keywords = self.filled(operands)
        return _given(replace(self, args=args, keywords=keywords, **changes), self.results[0])


def derived(name: str, op: Callable[..., Any], args: Sequence[Any], like: Value, **fields: Any) -> Value:
    """The result of a new step, which has the shape and dtype of `like`."""
    return _given(Step(name, op, args, **fields), like)


def _given(step: Step, like: Value) -> Value:
    step.results = (Value(like.dtype, like.shape, step, like.varies),)
    return step.results[0]


def _values(items: Iterable[Any]) -> list[Value]:
    found = []
    for item in items:
        if type(item) is Value:
            found.append(item)
        elif type(item) is list:
            found += [one for one in item if type(one) is Value]
    return found


def _fill(item: Any, rest: Any) -> Any:
    if type(item) is list:
        return [next(rest) if type(one) is Value else one for one in item]
    return next(rest) if type(item) is Value else item


@functools.lru_cache(1024)
def _parameters(op: Any) -> dict[str, tuple[float, Any]]:
    arguments = op._schema.arguments if hasattr(op, "_schema") else ()
    return {
        one.name: (math.inf if one.kwarg_only else at, one.default_value) for at, one in enumerate(arguments)
    }


def source(value: Value, through: frozenset[str] = CARRIERS) -> Value:
    """The value that this one is a view or a cast of."""
    while value.step and value.step.name in through:
        value = value.step.operands[0]
    return value


def needed(wanted: Iterable[Value], allowances: bool = False) -> list[Step]:
    """The steps that these values depend on, in an order in which they can run."""
    found: dict[Step, None] = {}
    pending = list(wanted)
    while pending:
        if (step := pending.pop().step) and step not in found:
            found[step] = None
            pending += step.operands
            if allowances and step.allowance:
                pending.append(step.allowance)
    return sorted(found, key=lambda step: step.order)


class Schedule:
    """Steps in order. A run drops each tensor after its last use."""

    def __init__(self, wanted: Sequence[Value], allowances: bool = False) -> None:
        self.wanted, self.steps = wanted, needed(wanted, allowances)
        last = {
            value: step for step in self.steps for value in (*step.results, *step.operands, step.allowance)
        }
        for value in (None, *wanted):
            last.pop(value, None)
        self._dead: dict[Step, list[Any]] = {step: [] for step in self.steps}
        for value, step in last.items():
            self._dead[step].append(value)

    def run(
        self, held: dict[Value, Any], perform: Callable[[Step, list[Any]], list[Any]]
    ) -> dict[Value, Any]:
        """`held` has the inputs at first, and the wanted values at the end."""
        for step, dead in self._dead.items():
            held.update(zip(step.results, perform(step, [held[one] for one in step.operands]), strict=True))
            for value in dead:
                held.pop(value, None)
        return held


@dataclass
class Tape:
    inputs: dict[str, Value]  # an upstream is named "upstream.OUTPUT"
    outputs: dict[str, Value]
    # What Python read from tensors, to branch or to compute with. The steps hold only while these do.
    readings: list[tuple[Value, Any]]
    # For each backward step, the forward step that it differentiates.
    forward_of: dict[Step, Step]


class Geometry(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, tensor: Any) -> "Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def same(x: Any) -> Any:
    return x


def laid_out(x: Any, strides: Shape) -> Any:
    return x if x.stride() == strides else x.new_empty_strided(x.shape, strides).copy_(x)


def viewed(base: Any, whole: Geometry, part: Geometry) -> Any:
    base = laid_out(base, whole.strides)
    return base.as_strided(part.shape, part.strides, base.storage_offset() + part.offset - whole.offset)


def written(base: Any, values: Any, whole: Geometry, part: Geometry) -> Any:
    """A copy of `base` with other values in one view of it."""
    copy = base.new_empty_strided(whole.shape, whole.strides).copy_(base)
    viewed(copy, whole, part).copy_(values)
    return copy
