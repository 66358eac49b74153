"""Matrices: their variables, their labels in an id, and putting values in place of `$name`."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from opconform.adapters.names import shown, unknown
from opconform.case import seed_for
from opconform.casefile.fields import (
    ARG_ALIASES,
    DTYPE_GROUPS,
    TRUTHS,
    Fields,
    Kind,
    spelt_dtype,
)
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, Seq, scalar
from opconform.casefile.tables import Table

Choice = tuple[int, ...]  # for each variable, the position of its value
Fill = Callable[[Choice], Any]

_VARIABLE = re.compile(r"\$(?:([^\W\d]\w*)|\{(\w+)\})")
_VERBATIM = ("name", "note", "matrix")
_LABEL_LENGTH = 80
_KEPT = 1 << 16  # values in all the filled forms that are kept of one node


@dataclass(frozen=True)
class Variable:
    name: str
    line: int
    values: list[Any]
    labels: list[str]  # "name=value", in one spelling whichever was written


def read_matrix(node: Any) -> list[Variable]:
    """Sorted by name, so that ids and seeds survive a tool that reorders keys."""
    matrix = Fields(node, "matrix", node if isinstance(node, Map) else ["dtype"])
    variables = {}
    for name, written in node.items():
        proper = ARG_ALIASES.get(name, name)
        proper = name if proper in node or proper in variables else proper
        if not _VARIABLE.fullmatch(f"${name}") or name[0] == "{":
            matrix.refuse(name, f"matrix: {shown(name)} cannot follow a $; use letters, digits and _")
        elif written is None or written == []:
            matrix.refuse(name, f"matrix: {name} has no values")
        elif values := matrix.read(name, _values):
            labels = [f"{proper}={text}" for text in values]
            variables[proper] = Variable(name, node.lines[name], list(values.values()), labels)
    matrix.finish()
    return [variables[name] for name in sorted(variables)]


def _values(node: Any) -> dict[str, Any]:
    """By label."""
    if not isinstance(node, Seq) and node not in tuple(DTYPE_GROUPS):
        raise Wrong(f"expected a list or a group of dtypes: {unknown('group', node, DTYPE_GROUPS)}")
    values = {}
    for item in node if isinstance(node, Seq) else [node]:
        for value in DTYPE_GROUPS.get(item, [item]) if isinstance(item, str) else [item]:
            text = label(value)
            if len(text) > _LABEL_LENGTH:
                text = f"{text[: _LABEL_LENGTH - 12]}...{seed_for(text):08x}"
            if text in values:
                raise Wrong(f"{text} is listed twice")
            values[text] = value
    return values


_VALUES = Kind(_values, {"anyOf": [{"type": "array", "minItems": 1}, {"enum": list(DTYPE_GROUPS)}]})
MATRIX = Kind(read_matrix, Table({}, others=_VALUES).schema, waits=True)


def label(value: Any) -> str:
    """The same text for every spelling of a value."""
    if isinstance(value, str):
        value = spelt_dtype(value) or TRUTHS.get(value.lower(), scalar(value))
    if isinstance(value, list):
        return f"[{','.join(map(label, value))}]"
    if isinstance(value, dict):
        pairs = sorted(f"{ARG_ALIASES.get(key, key)}:{label(item)}" for key, item in value.items())
        return f"{{{','.join(pairs)}}}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, float):
        if math.isnan(value):
            return "-nan" if math.copysign(1, value) < 0 else "nan"
        if value.is_integer() and abs(value) <= 2**64 and str(value) != "-0.0":
            return str(int(value))
    return str(value)


class Substitution:
    """Fills a case for any choice of values. Parts that a choice leaves alone stay the same objects."""

    def __init__(self, case: Map, variables: list[Variable]) -> None:
        self._variables = variables
        self._positions = {variable.name: position for position, variable in enumerate(variables)}
        self._sizes = [max(map(_size, variable.values)) for variable in variables]
        self.found: list[tuple[int, str]] = []  # uses of names that the matrix lacks
        self.fill, self.used = self._collection(case, _VERBATIM)

    def _collection(self, node: Map | Seq, skipped: tuple[str, ...] = ()) -> tuple[Fill, set[int]]:
        items: Any = node
        lines = items.lines
        parts = {
            key: self._text(item, lines[key]) if isinstance(item, str) else self._collection(item)
            for key, item in (node.items() if isinstance(node, Map) else enumerate(node))
            if key not in skipped
            and ("$" in item if isinstance(item, str) else getattr(item, "varies", False))
        }
        used = set().union(*[own for _, own in parts.values()])
        # A part that changes less often than what holds it is kept, so that it is read less often too.
        changing = len(self._variables) if skipped else len(used)
        holes = [
            (key, self._kept(items[key], fill, own) if len(own) < changing else fill)
            for key, (fill, own) in parts.items()
            if own
        ]
        kind, line = type(node), node.line

        def filled(choice: Choice) -> Any:
            copy: Any = kind(line, node, lines)
            for key, fill in holes:
                copy[key] = fill(choice)
            return copy

        return filled if holes else lambda choice: node, used

    def _kept(self, node: Any, fill: Fill, used: set[int]) -> Fill:
        if isinstance(node, str):
            return fill
        most = max(_KEPT // (_size(node) + sum([self._sizes[position] for position in used])), 16)
        key_of = itemgetter(*used)
        kept: dict[Any, Any] = {}

        def cached(choice: Choice) -> Any:
            found = kept.get(key := key_of(choice))
            if found is None:
                if len(kept) == most:
                    del kept[next(iter(kept))]
                found = kept[key] = fill(choice)
            return found

        return cached

    def _text(self, text: str, line: int) -> tuple[Fill, set[int]]:
        names = [match[1] or match[2] for match in _VARIABLE.finditer(text)]
        used = {self._positions[name] for name in names if name in self._positions}
        if _VARIABLE.fullmatch(text) and used:
            (position,) = used
            values = self._variables[position].values
            return lambda choice: values[choice[position]], used
        if _VARIABLE.fullmatch(text):
            self.found.append(
                (line, unknown("matrix variable", text, [f"${one}" for one in self._positions]))
            )

        def spliced(choice: Choice) -> Any:
            words = {self._variables[at].name: label(self._variables[at].values[choice[at]]) for at in used}
            return scalar(_VARIABLE.sub(lambda match: words.get(match[1] or match[2], match[0]), text))

        return spliced, used


def _size(node: Any) -> int:
    if not isinstance(node, Map | Seq):
        return 1
    return 1 + sum(map(_size, node.values() if isinstance(node, Map) else node))
