"""The choices that a series of probes makes within one scope."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from opconform.adapters.scope import Scope
from opconform.case import TensorSpec, seed_for
from opconform.generation.grid import TURNS
from opconform.reference import OPS, Call, Destination, InvalidCall, Tensor, UndefinedCall
from opconform.reference.model.call import Shape
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import DTYPES, FLOATS
from opconform.reference.op import Op

_Choice = TypeVar("_Choice")

NOT_FLOATS = tuple(dtype for dtype in DTYPES if dtype not in FLOATS)
HALVES = ("float16", "bfloat16")
# Mostly floats, and the integers whose kernels differ most.
USUAL_DTYPES = (*FLOATS, "float32", "float16", "bfloat16", "float32", "int32", "int64", "uint8")
SCATTERED = ("transposed", "strided", "offset")  # the layouts that can hold any values, at any rank
# These fills show faults that a model would meet, so for a kernel they stay under the size of an edge.
_ORDINARY_SCALES: dict[str | float, float] = {"peak": 0.5, "ties": 0.5, "absorbed": 2.0**-4}


@dataclass(frozen=True)
class Upstream:
    """How to fill the upstream gradient, whose shape and dtype are the result's."""

    fill: str = "normal"
    layout: str = "contiguous"
    along: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Probe:
    """A draft of a case. Arguments that the scope pins are put right later."""

    inputs: Mapping[str, TensorSpec]
    args: Mapping[str, Any] = field(default_factory=dict)
    out: Destination | None = None
    upstream: Upstream | None = None
    repeat: bool = False
    only_if_invalid: bool = False

    @property
    def x(self) -> TensorSpec:
        return next(iter(self.inputs.values()))

    @property
    def elements(self) -> int:
        return sum([math.prod(stored_shape(spec)) for spec in self.inputs.values()])


def stored_shape(spec: TensorSpec) -> Shape:
    """The shape of the values, which for a sparse tensor is [entries, *dense]."""
    return spec.shape if spec.indices is None else (spec.indices.shape[1], *spec.shape[len(spec.indices) :])


def is_narrow(scope: Scope) -> bool:
    """Whether the scope is one kernel's, which is worth more probes than one op of a whole library."""
    return scope.thorough or "axis" in scope.fixed


@functools.cache
def _keeps_integers(name: str) -> bool:
    """Whether the op works on integers as they are, where a mean refuses them or turns them into floats."""
    op = OPS[name]
    if len(op.inputs) > 1 or op.inputs[0].many or op.traits.structure == "sparse":
        return True
    x = Tensor(np.ones(1, np.int32), "int32", (1,))
    try:
        return op.result(Call(name, {"x": x}, op.bind({}, x.dtype, x.shape)), Dialect({})).dtype not in FLOATS
    except (InvalidCall, UndefinedCall):
        return False


class Plan:
    """One pass of one series over a scope.

    A plan that is not thorough makes the same choices for every scope that allows them, and substitutes
    where one does not, so that libraries share most probes. A thorough plan chooses from the scope alone.
    """

    def __init__(
        self, op: Op, scope: Scope, series: str, thorough: bool, number: int, seed: int, deal: int
    ) -> None:
        self.op, self.scope, self.series, self.thorough = op, scope, series, thorough
        self.is_extra = number > 0  # a pass that only `deep` makes
        self._key = f"{seed} {number}"
        # The first pass varies only its values with the seed, so that no seed weakens the default run.
        self._choices_key = f"{series} {self._key if self.is_extra else ''}{'+' * deal}"
        self._decks: dict[Any, Iterator[Any]] = {}
        self.dtypes = [dtype for dtype in op.traits.dtypes if scope.dtypes is None or dtype in scope.dtypes]

    def random(self, purpose: str) -> random.Random:
        return random.Random(f"{self._choices_key} {purpose}")

    def seed(self, *content: Any) -> int:
        """A seed whose first row takes the first variant of a fill."""
        return seed_for(f"{self._key} {content}") // TURNS * TURNS

    def deal(self, name: str, options: Sequence[_Choice]) -> _Choice:
        """The next card of a shuffled deck: each option comes once before any comes again."""
        key = (name, *options)
        if key not in self._decks:
            shuffler = self.random(name)
            shuffles = (shuffler.sample(list(options), len(options)) for _ in itertools.count())
            self._decks[key] = itertools.chain.from_iterable(shuffles)
        card: _Choice = next(self._decks[key])
        return card

    def deal_within(self, name: str, options: Sequence[_Choice], allowed: Sequence[_Choice]) -> _Choice:
        """One of `options` that is allowed, or failing that anything allowed."""
        if not self.thorough and (card := self.deal(name, options)) in allowed:
            return card
        fitting = [option for option in options if option in allowed]
        return self.deal(f"{name} within", fitting or allowed or options)

    def sized(self, general: Iterable[_Choice], more: Iterable[_Choice]) -> list[_Choice]:
        """`general`, followed in a thorough plan by `more`."""
        return list(dict.fromkeys([*general, *(more if self.thorough else ())]))

    def some(self, name: str, options: Sequence[_Choice], count: int = 1) -> list[_Choice]:
        """Every option in a thorough plan, and else `count` of them."""
        if self.thorough or len(options) <= count:
            return list(options)
        return [self.deal(name, options) for _ in range(count)]

    def dtype(self, options: Sequence[str] = ()) -> str:
        options = options or (USUAL_DTYPES if _keeps_integers(self.op.name) else USUAL_DTYPES[:-3])
        known = [dtype for dtype in options if dtype in self.op.traits.dtypes]
        return self.deal_within("dtype", known or self.op.traits.dtypes, self.dtypes)

    def each_dtype(self, options: Sequence[str]) -> list[str]:
        return [
            dtype for dtype in options if dtype in (self.dtypes if self.thorough else self.op.traits.dtypes)
        ]

    def main_dtypes(self) -> list[str]:
        """The floats, or for a kernel without any a few of what it does take."""
        return self.each_dtype(FLOATS) or [self.dtype(NOT_FLOATS) for _ in self.dtypes[:3]]

    def layout(self, options: Sequence[str] = ("contiguous",), name: str = "layout") -> str:
        usable = [layout for layout in self.scope.layouts if layout in ("contiguous", *SCATTERED, *options)]
        return self.deal_within(name, options, sorted(usable or self.scope.layouts))

    def each_layout(self, options: Sequence[str]) -> list[str]:
        return [layout for layout in options if not self.thorough or layout in self.scope.layouts]

    def takes_rank(self, ndim: int) -> bool:
        return self.scope.ndim is None or ndim in self.scope.ndim

    def ranks(self, usual: Sequence[int]) -> list[int]:
        """Those of the usual ranks that the scope takes, or failing that its own."""
        return [ndim for ndim in usual if self.takes_rank(ndim)] or sorted(self.scope.ndim or ())

    def is_free(self, name: str) -> bool:
        """Whether the op has this argument, and the scope lets it vary."""
        pinned = name in self.scope.fixed or name in self.scope.defaults
        return not pinned and any(arg.name == name for arg in self.op.args)

    @property
    def has_gradient(self) -> bool:
        return self.scope.grad and self.op.gradient is not None and not set(FLOATS).isdisjoint(self.dtypes)

    def options(self) -> dict[str, Any]:
        """The next values for the op's flags and numbers."""
        args: dict[str, Any] = {}
        for arg in self.op.args:
            if arg.kind == "bool":
                args[arg.name] = self.deal(arg.name, (arg.default, arg.default, not arg.default))
            elif arg.kind == "number" and arg.examples:
                args[arg.name] = self.deal(arg.name, (arg.default, arg.default, *arg.examples))
        return args

    def upstream(self, along: tuple[int, ...] | None = None, fills: Sequence[str] = ("normal",)) -> Upstream:
        layout = self.layout(("contiguous",) * 4 + (*SCATTERED, "broadcast"), "upstream layout")
        return Upstream(self.deal("upstream", fills), layout, along)

    def tensor(
        self,
        role: str,
        fill: str | float,
        dtype: str,
        shape: Shape,
        along: tuple[int, ...] | None = None,
        layout: str | None = None,
        turn: int = 0,
        **more: Any,
    ) -> TensorSpec:
        """Tensors that agree in role, fill, dtype and shape hold the same values."""
        seed = self.seed(role, fill, dtype, shape) + turn % TURNS
        if self.thorough and dtype in FLOATS and fill in _ORDINARY_SCALES:
            more = {"scale": _ORDINARY_SCALES[fill], **more}
        return TensorSpec(dtype, shape, layout or self.layout(), fill=fill, seed=seed, along=along, **more)


Series = Callable[[Plan], Iterator[Probe]]


def split(total: int, parts: int) -> Shape:
    """`parts` whole numbers with this product, as even as may be, the largest last."""
    if parts <= 1:
        return (total,) * parts
    root = max(1, round(total ** (1 / parts)))
    first = next(size for size in range(root, 0, -1) if total % size == 0)
    return tuple(sorted((first, *split(total // first, parts - 1))))


def plain_series(make: Callable[[Plan, str, str], Probe]) -> Series:
    """Small and harmless calls in each dtype of a kernel, which every depth keeps: each must be judged.

    `make` gets a fill and a dtype.
    """

    def plain(plan: Plan) -> Iterator[Probe]:
        for dtype, fill in itertools.product(plan.sized([], plan.dtypes), ("uniform", "normal")):
            probe = make(plan, fill, dtype)
            yield probe
            if plan.has_gradient and dtype in FLOATS:
                yield replace(probe, upstream=Upstream("uniform", plan.layout()))

    return plain
