"""The choices that one series of probes makes within one scope."""

import functools
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from opconform.adapters.scope import Scope
from opconform.generation.geometry import Geometry, geometries, geometries_of_rank, is_valid_axis, ranks
from opconform.reference import Call, InvalidCall, MalformedCall, Tensor, UndefinedCall
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import DTYPES, FLOATS
from opconform.reference.model.signature import REQUIRED, Arg
from opconform.reference.op import Op

_Option = TypeVar("_Option")

NOT_FLOATS = tuple(dtype for dtype in DTYPES if dtype not in FLOATS)
SCATTERED = ("transposed", "strided", "offset")  # the layouts that can hold any values, at any rank
# Ranks and axes, each as often as it is common.
_USUAL_AXES = ((2, -1), (2, 0), (2, -1), (3, 1), (3, -1), (2, 0), (2, -1), (2, None), (1, 0))


class Cycles:
    """Options in shuffled rounds: each comes once before any comes again."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._cycles: dict[Any, Iterator[Any]] = {}

    def random(self, purpose: str) -> random.Random:
        return random.Random(f"{self._key} {purpose}")

    def next(self, name: str, options: Sequence[_Option]) -> _Option:
        """`name` seeds the shuffles, so another name gives other probes."""
        key = (name, *options)
        if key not in self._cycles:
            shuffler = self.random(name)
            rounds = (shuffler.sample(list(options), len(options)) for _ in itertools.count())
            self._cycles[key] = itertools.chain.from_iterable(rounds)
        option: _Option = next(self._cycles[key])
        return option


def is_kernel(scope: Scope) -> bool:
    """Whether the scope is one kernel's, which is worth more probes than one op of a whole library."""
    axis = scope.declaration.signature.axis
    return scope.thorough or bool(axis and axis.name in scope.fixed)


@functools.lru_cache(256)
def _keeps_integers(op: Op) -> bool:
    """Whether it works on integers as they are, where a mean refuses them or turns them into floats."""
    if op.estimate or len(op.inputs) > 1 or not op.signature.has_rows:
        return True
    x = Tensor(np.ones(1, np.int32), "int32", (1,))
    try:
        call = Call(op.name, {op.inputs[0].name: x}, op.bind({}, x.dtype, x.shape), declaration=op)
        return op.result(call, Dialect({})).dtype not in FLOATS
    except (InvalidCall, MalformedCall, UndefinedCall):
        return False


class Sampler(Cycles):
    """For a library it makes the same choices in every scope that allows them, and substitutes where one
    does not, so that libraries share most probes. For a kernel it chooses from the scope alone."""

    def __init__(self, scope: Scope, key: str, *, thorough: bool, extra: bool) -> None:
        super().__init__(key)
        self.scope, self.op, self.signature = scope, scope.declaration, scope.declaration.signature
        self.thorough, self.extra = thorough, extra  # `extra` is a pass that only `deep` makes
        self.tailored = thorough or is_kernel(scope)
        self.dtypes = [
            one for one in self.signature.dtypes if one in (DTYPES if scope.dtypes is None else scope.dtypes)
        ]

    def next_within(self, name: str, options: Sequence[_Option], allowed: Sequence[_Option]) -> _Option:
        """One of `options` that is allowed, or failing that anything allowed."""
        if not self.tailored and (option := self.next(name, options)) in allowed:
            return option
        fitting = [option for option in options if option in allowed]
        return self.next(f"{name} within", fitting or allowed or options)

    def more(self, always: Iterable[_Option], if_thorough: Iterable[_Option]) -> list[_Option]:
        return list(dict.fromkeys([*always, *(if_thorough if self.thorough else ())]))

    def some(self, name: str, options: Sequence[_Option], count: int = 1) -> list[_Option]:
        """Every option in a thorough pass, and else `count` of them."""
        if self.thorough or len(options) <= count:
            return list(options)
        return [self.next(name, options) for _ in range(count)]

    def dtype(self, options: Sequence[str] = ()) -> str:
        known = [dtype for dtype in options or self.usual_dtypes if dtype in self.signature.dtypes]
        return self.next_within("dtype", known or self.signature.dtypes, self.dtypes)

    @functools.cached_property
    def usual_dtypes(self) -> tuple[str, ...]:
        """Mostly floats, and the integers whose kernels differ most."""
        integers = ("int32", "int64", "uint8") if _keeps_integers(self.op) else ()
        return (*FLOATS, "float32", "float16", "bfloat16", "float32", *integers)

    def each_dtype(self, options: Sequence[str]) -> list[str]:
        return [one for one in options if one in (self.dtypes if self.tailored else self.signature.dtypes)]

    def main_dtypes(self) -> list[str]:
        """The floats, or for a kernel without any a few of what it does take."""
        return self.each_dtype(FLOATS) or [self.dtype(NOT_FLOATS) for _ in self.dtypes[:3]]

    def layout(self, options: Sequence[str] = ("contiguous",), name: str = "layout") -> str:
        usable = [layout for layout in self.scope.layouts if layout in ("contiguous", *SCATTERED, *options)]
        return self.next_within(name, options, sorted(usable or self.scope.layouts))

    def each_layout(self, options: Sequence[str]) -> list[str]:
        taken = [layout for layout in options if not self.tailored or layout in self.scope.layouts]
        return [] if self.signature.sparse else taken

    def free_args(self, *kinds: str) -> list[Arg]:
        """The arguments, of these kinds if any are named, that the scope lets vary."""
        pinned = {*self.scope.fixed, *self.scope.defaults}
        return [arg for arg in self.op.args if arg.name not in pinned and arg.kind in (kinds or [arg.kind])]

    @property
    def has_gradient(self) -> bool:
        return self.scope.grad and self.op.differentiable and not set(FLOATS).isdisjoint(self.dtypes)

    def examples(self, arg: Arg) -> tuple[Any, ...]:
        return self.scope.choices.get(arg.name, arg.examples)

    def arguments(self) -> dict[str, Any]:
        """The next values for the op's flags and numbers."""
        args: dict[str, Any] = {}
        for arg in [arg for arg in self.op.args if not arg.rare]:
            options = self.scope.choices.get(arg.name)
            if not options and arg.kind != "numbers":
                others = (not arg.default,) if arg.kind == "bool" else arg.examples
                weight = 0 if arg.default is REQUIRED or arg.kind == "choice" else 2
                options = (*[arg.default] * weight, *others) if others else None
            if options and arg is not self.signature.axis:  # by position, since a value may not hash
                args[arg.name] = options[self.next(arg.name, range(len(options)))]
        return args

    def of_ranks(self, usual: Sequence[int]) -> list[Geometry]:
        return [one for ndim in ranks(self.scope, usual) for one in geometries_of_rank(self.scope, ndim)]

    @functools.cached_property
    def possible(self) -> list[Geometry]:
        """Those of the scope that have a row, unless the op has no dimension at all."""
        if not self.signature.dimensions:
            return list(geometries(self.signature, len(self.op.inputs[0].terms)))
        return [one for one in self.of_ranks((2, 3, 1, 4, 5)) if one.row]

    @functools.cached_property
    def _geometries(self) -> tuple[list[Geometry], list[Geometry]]:
        """The usual ones, and those of them that the scope allows."""
        valid = [(ndim, axis) for ndim, axis in _USUAL_AXES if is_valid_axis(self.signature, ndim, axis)]
        usual = [one for ndim, axis in valid for one in geometries(self.signature, ndim, axis)]
        if len(allowed := [one for one in usual if one in self.possible]) >= 2:
            return usual, allowed
        paths = {one.path: one for one in self.possible[::-1]}.values()
        allowed = [*[one for one in paths if not one.has_one_row] * 3, *paths, *self.possible[1:2]]
        return allowed, allowed

    def geometry(self) -> Geometry:
        return self.next_within("form", *self._geometries)

    @functools.cached_property
    def paths(self) -> list[Geometry]:
        """One for each way through a kernel: along rows, down columns, and over all."""
        return list({one.path: one for one in self._geometries[1][::-1]}.values())

    @property
    def paths_with_rows(self) -> list[Geometry]:
        return [one for one in self.paths if not one.has_one_row]

    @property
    def simplest(self) -> Geometry:
        return min(self.possible, key=lambda one: (one.ndim, one.axis != -1))
