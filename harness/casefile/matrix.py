"""Matrices: their variables, their labels in an id, and putting values in place of `$name`."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from opconform.adapters.names import shown, unknown
from opconform.case import seed_for
from opconform.casefile.fields import ARG_ALIASES, DTYPE_GROUPS, TRUTHS, Fields, spelt_dtype
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, Seq, scalar
from opconform.casefile.tables import Kind, Table

Choice = tuple[int, ...]  # for each variable, the position of its value
Fill = Callable[[Choice], Any]

_VARIABLE = re.compile(r"\$(?:([^\W\d]\w*)|\{(\w+)\})")
_VERBATIM = ("name", "note", "matrix")
_LABEL_LENGTH = 80
_KEPT = 1 << 13  # values in all the filled forms that are kept of one node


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
        fill, self.used = self._collection(case, _VERBATIM)
        self.fill: Fill = fill or (lambda choice: case)

    def _compile(self, node: Any, line: int) -> tuple[Fill | None, set[int]]:
        if isinstance(node, str):
            return self._text(node, line) if "$" in node else (None, set())
        if not node.varies:
            return None, set()
        fill, used = self._collection(node, ())
        if not fill:
            return None, used
        size = _size(node) + sum([self._sizes[position] for position in used])
        return _cached(fill, used, max(_KEPT // size, 16)), used

    def _collection(self, node: Map | Seq, skipped: tuple[str, ...]) -> tuple[Fill | None, set[int]]:
        holes, used = [], set()
        lines: Any = node.lines
        for key, item in node.items() if isinstance(node, Map) else enumerate(node):
            if isinstance(item, str | Map | Seq) and key not in skipped:
                fill, own = self._compile(item, lines[key])
                if fill:
                    holes.append((key, fill))
                    used |= own

        def filled(choice: Choice) -> Any:
            copy: Any = type(node)(node.line, node, lines)
            for key, fill in holes:
                copy[key] = fill(choice)
            return copy

        return filled if holes else None, used

    def _text(self, text: str, line: int) -> tuple[Fill | None, set[int]]:
        names = [match[1] or match[2] for match in _VARIABLE.finditer(text)]
        used = {self._positions[name] for name in names if name in self._positions}
        if _VARIABLE.fullmatch(text):
            if not used:
                self.found.append(
                    (line, unknown("matrix variable", text, [f"${name}" for name in self._positions]))
                )
                return None, used
            (position,) = used
            values = self._variables[position].values
            return lambda choice: values[choice[position]], used

        def spliced(choice: Choice) -> Any:
            def value(match: re.Match[str]) -> str:
                position = self._positions.get(match[1] or match[2])
                return (
                    match[0]
                    if position is None
                    else label(self._variables[position].values[choice[position]])
                )

            return scalar(_VARIABLE.sub(value, text))

        return spliced if used else None, used


def _size(node: Any) -> int:
    if not isinstance(node, Map | Seq):
        return 1
    return 1 + sum(map(_size, node.values() if isinstance(node, Map) else node))


def _cached(fill: Fill, used: set[int], most: int) -> Fill:
    key_of = itemgetter(*used)
    kept: dict[Any, Any] = {}

    def cached(choice: Choice) -> Any:
        key = key_of(choice)
        node = kept.get(key)
        if node is None:
            if len(kept) == most:
                kept.clear()
            node = kept[key] = fill(choice)
        return node

    return cached
