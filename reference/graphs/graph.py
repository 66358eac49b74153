"""A graph: named ops, each applied to inputs or to the results of earlier steps. It has no types."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opconform.reference.model.call import list_name
from opconform.reference.model.catalogue import bundled
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.op import Op


def can_be_a_step(op: Op) -> bool:
    return not (op.origin or op.signature.sparse)


@dataclass(frozen=True)
class Step:
    """Its value is the op's first output."""

    name: str
    op: str
    sources: tuple[tuple[str, str], ...]  # each tensor of the op's call, with the value that it gets
    args: tuple[tuple[str, Any], ...] = ()  # those that are not at their defaults

    @classmethod
    def of(cls, name: str, op: str, sources: Mapping[str, str], args: Mapping[str, Any]) -> "Step":
        """In the signature's order and without defaults, so that equal steps are equal."""
        declared = bundled(op)
        order = [one.name for one in declared.inputs]
        given = [
            (arg.name, args[arg.name])
            for arg in declared.args
            if args.get(arg.name, arg.default) != arg.default
        ]
        return cls(
            name,
            op,
            tuple(sorted(sources.items(), key=lambda pair: order.index(list_name(pair[0])))),
            tuple(given),
        )

    @property
    def declaration(self) -> Op:
        return bundled(self.op)

    @property
    def reads(self) -> list[str]:
        return [source for _, source in self.sources]

    @property
    def passes_gradient_to(self) -> list[str]:
        """The values that get a gradient through it, if they are floats."""
        op, args = self.declaration, dict(self.args)
        casts = [args.get(arg.name) for arg in op.args if arg.kind == "dtype"]
        if not op.gradient or any(dtype not in (None, *FLOATS) for dtype in casts):
            return []
        return [source for tensor, source in self.sources if not op.signature.input(tensor).constant]

    def __str__(self) -> str:
        """Such as "best = argmax(minus, axis=1)"."""
        signature, sources = self.declaration.signature, dict(self.sources)
        parts, named = [], False
        for one in signature.positional:
            given = [source for tensor, source in sources.items() if list_name(tensor) == one.name]
            named = named or not given
            parts += [f"{one.name}={source}" if named else source for source in given]
        parts += [f"{name}={list(value) if isinstance(value, tuple) else value}" for name, value in self.args]
        return f"{self.name} = {self.op}({', '.join(parts)})"


@dataclass(frozen=True)
class Graph:
    """The last step is the result. Every input and every other step is read by some step."""

    inputs: tuple[str, ...]
    steps: tuple[Step, ...]
    constants: tuple[str, ...] = ()  # the inputs whose values a compiler may know. They get no gradient
    dynamic: bool = False  # a compiler is not told the sizes

    @functools.cached_property
    def differentiable(self) -> frozenset[str]:
        """The inputs and steps that a gradient can reach from the result."""
        reached = {self.steps[-1].name}
        for step in reversed(self.steps):
            if step.name in reached:
                reached.update(step.passes_gradient_to)
        return frozenset(reached - set(self.constants))

    def __str__(self) -> str:
        return "; ".join(map(str, self.steps))
