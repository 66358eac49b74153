"""Conditions on the facts of a call: how they are written, and when they are met."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opconform.casefile import fields
from opconform.casefile.fields import ARG_ALIASES, DTYPE_GROUPS, Fields, choice, each, renamed
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, Seq
from opconform.judging.known.facts import FACTS, Fact, fact_named, facts_with
from opconform.judging.known.graphs import Chained, read_chain
from opconform.reference import Expectation, expect
from opconform.reference.model.dtypes import SIGNED, UNSIGNED
from opconform.reference.op import Op

_GROUPS = DTYPE_GROUPS | {"halves": ("float16", "bfloat16"), "signed": SIGNED, "unsigned": UNSIGNED}
_RANGE_KEYS = ("min", "max", "multiple_of")


@dataclass(frozen=True)
class Among:
    wanted: tuple[Any, ...]

    def met(self, values: Collection[Any]) -> bool:
        return any(value in self.wanted for value in values)


@dataclass(frozen=True)
class Range:
    least: float = -math.inf
    most: float = math.inf
    step: float = 0

    def met(self, values: Collection[Any]) -> bool:
        inside = [
            value for value in values if isinstance(value, int | float) and self.least <= value <= self.most
        ]
        return any(not self.step or value % self.step == 0 for value in inside)


@dataclass(frozen=True)
class Pattern:
    """A shape, with a condition on each dimension."""

    dimensions: tuple["Condition", ...]

    def met(self, values: Collection[Any]) -> bool:
        return any(
            len(shape) == len(self.dimensions)
            and all(one.met([size]) for one, size in zip(self.dimensions, shape, strict=True))
            for shape in values
        )


@dataclass(frozen=True)
class Combined:
    word: str  # "any", "all", "not", or "only": there are values, and each meets a part
    parts: tuple["Condition", ...]

    def met(self, values: Collection[Any]) -> bool:
        if self.word == "only":
            return bool(values) and all(any(part.met([value]) for part in self.parts) for value in values)
        if self.word == "all":
            return all(part.met(values) for part in self.parts)
        return any(part.met(values) for part in self.parts) == (self.word == "any")


@dataclass(frozen=True)
class OneStep:
    """Conditions that the call of one step of a graph meets."""

    when: "When"

    def met(self, values: Collection[Any]) -> bool:
        return any(unmet(self.when, expect(step.call, step.call.dialect)) is None for step in values)


Condition = Among | Range | Pattern | Combined | Chained | OneStep
When = tuple[tuple[str, Condition], ...]  # by the fact's name; all must be met


def unmet(when: When, expectation: Expectation) -> str | None:
    """The first fact whose condition the call does not meet. Later facts are not computed."""
    return next(
        (name for name, test in when if not test.met(list(fact_named(name).values(expectation)))), None
    )


def read_when(node: Any, own: Sequence[Op]) -> When:
    facts = facts_with(own)
    when = Fields(_dotted(node, facts), "when", facts, "fact")
    node = when.node
    found = [
        (name, Among((None,)) if node[name] is None else when.read(name, read_condition, facts[name]))
        for name in node
        if name in facts
    ]
    for name in node:
        if node[name] is None and not name.startswith("args."):
            when.refuse(name, f"when: {name} has no value")
    if not node:
        when.refuse("", "when: name at least one fact, such as the op")
    when.finish()
    return tuple(
        sorted(found, key=lambda pair: (pair[0] not in ("op", "formula"), facts[pair[0]].reads_values))
    )


def _dotted(node: Any, facts: Mapping[str, Fact]) -> Any:
    """`args: {axis: 0}` means `args.axis: 0`, and `out: {dtype: float32}` means `out.dtype: float32`."""
    if not isinstance(node, Map):
        return node
    flat = Map(node.line)
    for key, value in node.items():
        is_subject = f"{key}.dtype" in facts and key in facts and facts[key].kind == "bool"
        if isinstance(value, Map) and value and (is_subject or key in ("args", "sizes")):
            aliases = {alias: name for alias, name in ARG_ALIASES.items() if f"{key}.{alias}" not in facts}
            for inner, item in renamed(value, aliases).items():
                flat[f"{key}.{inner}"], flat.lines[f"{key}.{inner}"] = item, node.lines[key]
        else:
            flat[key], flat.lines[key] = value, node.lines[key]
    return flat


def read_condition(node: Any, fact: Fact) -> Condition:
    if fact.kind == "step" and not isinstance(node, Seq):
        return OneStep(read_when(node, ()))
    if isinstance(node, Map):
        return _compound(node, fact)
    if fact.kind == "shape":
        if not isinstance(node, Seq):
            raise Wrong("expected a list with a condition for each dimension, as in [any, {min: 2}]")
        return Pattern(
            each(node, lambda one: Range() if one == "any" else read_condition(one, FACTS["size"]))
        )
    if isinstance(node, Seq):
        if not node:
            raise Wrong("an empty list matches nothing")
        return Combined("any", each(node, read_condition, fact))
    if fact.kind == "choice" or (node is None and fact.kind in ("argument", "dtype")):
        return Among((node,))
    match fact.kind:
        case "bool":
            return Among((fields.truth(node),))
        case "dtype":
            return Among(_GROUPS.get(node) or (fields.dtype(node),))
        case "steps":
            return read_chain(node, _GROUPS)
        case "name":
            return Among((choice(_word(node), "value", fact.names),))
    return Among((fields.real(node),))


def _word(node: Any) -> Any:
    """`holds: nan` and `holds: -inf` were read as numbers."""
    if isinstance(node, float) and not math.isfinite(node):
        return ("-" if math.copysign(1, node) < 0 else "") + str(abs(node))
    return node


def _compound(node: Map, fact: Fact) -> Condition:
    words = ("not", "all", "only", "any")
    ranged = fact.kind in ("number", "argument", "choice")
    given = Fields(node, "a condition", (*_RANGE_KEYS, *words) if ranged else words)
    parts: list[Condition] = []
    if any(map(given.has, _RANGE_KEYS)):
        least = given.read("min", fields.real, default=-math.inf)
        most = given.read("max", fields.real, default=math.inf)
        if not least <= most:
            given.refuse("min", "min is greater than max")
        parts.append(Range(least, most, given.read("multiple_of", fields.real, default=0)))
    for word in words:
        if word in node and node[word] is None:
            parts.append(Combined(word, (Among((None,)),)))
        elif word in node:
            parts.append(Combined(word, given.read(word, _parts, fact)))
    if not parts and not given.found:
        given.refuse("", "a condition cannot be empty")
    given.finish()
    return parts[0] if len(parts) == 1 else Combined("all", tuple(parts))


def _parts(node: Any, fact: Fact) -> tuple[Condition, ...]:
    """The items of a list, except that a list of dimensions is one shape."""
    if fact.kind == "shape" and not (isinstance(node, Seq) and node and isinstance(node[0], Seq)):
        return (read_condition(node, fact),)
    return each(node, read_condition, fact)
