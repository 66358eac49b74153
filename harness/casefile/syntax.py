"""YAML text to plain values that remember their lines.

The tree is built from the parser's events, because PyYAML's own construction reads `1e-5` as text, `010`
as 8 and `no` as false, keeps the last of two equal keys, and sets no limit on nesting or aliases.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from opconform.adapters.names import shown
from opconform.casefile import limits
from opconform.casefile.mistakes import CaseFileError, Mistake, Wrong

# The values of these keys are text, whatever they look like: `name: 1.10`, `versions: 2.10`.
TEXT_KEYS = frozenset({"name", "formula", "note", "file", "id", "title", "why", "versions", "message", "got"})

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {
    None,
    "!",
    *(_STANDARD + name for name in ["str", "int", "float", "bool", "null", "seq", "map", "merge"]),
}
_TOO_DEEP = f"nested deeper than the limit of {limits.NESTING} levels"
_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL", "None"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    "-0": -0.0,
}
_NUMBER = re.compile(
    r"""[-+]?(?:
        (?P<whole>\d{1,30}|\d{1,3}(?:_\d{3}){1,9})
      | (?P<decimal>(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)
      | (?P<special>\.?(?:nan|inf|infinity))
      | (?P<hexadecimal>0x[0-9a-f]{1,16})
      | (?P<binary_float>0x[0-9a-f]{1,16}(?:\.[0-9a-f]*)?p[-+]?\d{1,4})
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


class Map(dict[str, Any]):
    __slots__ = ("line", "lines", "memo", "shared", "varies")

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}
        self.memo: dict[Any, Any] = {}  # what it has been read as; a matrix reads one node many times
        self.shared = False  # an alias refers to it
        self.varies = False  # some text in it holds a $


class Seq(list[Any]):
    __slots__ = ("line", "lines", "shared", "varies")

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: list[int] = []
        self.shared = self.varies = False


def scalar(text: str) -> Any:
    """What unquoted text means: a number, true, false, null, or else the text."""
    if text in _WORDS:
        return _WORDS[text]
    match = _NUMBER.fullmatch(text)
    if match is None:
        return text
    match match.lastgroup:
        case "whole":
            return int(text)
        case "special":
            return float(text.replace(".", ""))
        case "hexadecimal":
            return int(text, 16)
        case "binary_float":
            try:
                return float.fromhex(text)
            except OverflowError:
                return text
    value = float(text)
    if 2**53 <= abs(value) <= 2**64:
        from decimal import Decimal

        # An int64 written as 9007199254740993.0 must keep its last digit.
        exact = Decimal(text)
        return int(exact) if exact != value and exact == int(exact) else value
    return text if math.isinf(value) else value


def as_node(value: Any) -> Any:
    """Decoded JSON, as if it had been read from a file of one line."""
    if isinstance(value, dict):
        mapping = Map(1)
        mapping.update({key: as_node(item) for key, item in value.items()})
        mapping.lines = dict.fromkeys(value, 1)
        return mapping
    if isinstance(value, list):
        sequence = Seq(1)
        sequence.extend(map(as_node, value))
        sequence.lines = [1] * len(value)
        return sequence
    return value


def read_documents(path: Path) -> tuple[list[tuple[int, Any]], list[Mistake]]:
    """Each document that holds anything, with its line, and the mistakes that did not stop the reading."""
    builder, data = _Builder(), b""
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
        if len(data) > limits.FILE_BYTES:
            megabytes = limits.FILE_BYTES >> 20
            raise Wrong(f"the file is larger than the limit of {megabytes} MiB; put tensors in .npy files", 1)
        builder.read(_Parser(data))
        if not builder.documents:
            raise Wrong("the file is empty", 1)
    except OSError as error:
        builder.found.append((0, error.strerror or str(error)))
    except yaml.MarkedYAMLError as error:
        builder.found.append(_syntax_error(error, data))
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        builder.found.append((line, f"not UTF-8 text ({error.reason}); save the file as UTF-8"))
    except Wrong as wrong:
        builder.found += wrong.found
    else:
        return builder.documents, Wrong(found=builder.found).mistakes(str(path), 0)
    raise CaseFileError(Wrong(found=builder.found).mistakes(str(path), 0))


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> tuple[int, str]:
    lines = data.splitlines()
    line = min(error.problem_mark.line + 1, len(lines)) if error.problem_mark else 1
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    if "maximum nesting depth" in cause:  # the scanner reads ahead, and may meet its own limit first
        cause = _TOO_DEEP
    elif re.match(rb" *\t", lines[line - 1]):
        cause += "; indent with spaces, not tabs"
    elif lines[line - 1].startswith(b"```"):
        cause += "; remove the Markdown code fence"
    elif any("\N{NO-BREAK SPACE}".encode() in text for text in lines[max(line - 2, 0) : line]):
        cause += "; this line or the one before holds a no-break space, which YAML reads as a letter"
    elif "mapping values are not allowed" in cause:
        cause += "; check the indentation, and quote text that holds ': '"
    return line, cause


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    node: Map | Seq
    anchor: str | None
    values_before: int
    height: int = 1
    key: str | None = None  # set while its value is awaited
    key_line: int = 0
    merged: tuple[Map, ...] = ()


class _Builder:
    def __init__(self) -> None:
        self.documents: list[tuple[int, Any]] = []
        self.found: list[tuple[int, str]] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the node, its values and its height
        self._values = 0
        self._aliased = 0

    def read(self, parser: Any) -> None:
        while event := parser.get_event():
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                self._scalar(event, line)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._check(event.tag, 1, line)
                node = Map(line) if kind is yaml.MappingStartEvent else Seq(line)
                self._open.append(_Open(node, event.anchor, self._values))
                self._values += 1
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._close(self._open.pop())
            elif kind is yaml.AliasEvent:
                self._alias(event.anchor, line)

    def _check(self, tag: str | None, height: int, line: int) -> None:
        if tag not in _TAGS:
            written = shown(str(tag).replace(_STANDARD, "!!"))
            raise Wrong(f"the tag {written} is not allowed: the file holds only data", line)
        if len(self._open) + height > limits.NESTING:
            raise Wrong(_TOO_DEEP, line)

    def _scalar(self, event: Any, line: int) -> None:
        value, typed = event.value, not event.style
        if event.tag:
            self._check(event.tag, 0, line)
            typed = event.tag not in ("!", _STANDARD + "str")
        top = self._open[-1] if self._open else None
        is_key = top and type(top.node) is Map and top.key is None
        if top and top.key in TEXT_KEYS:
            typed = typed and (not value or (value in ("null", "~") and top.key != "name"))
        if typed and not is_key:
            value = scalar(value)
        self._values += 1
        if event.anchor:
            self._anchors[event.anchor] = value, 1, 0
        self._add(value, line, 0)

    def _alias(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            inside = any(anchor == one.anchor for one in self._open)
            raise Wrong(
                f"the alias *{anchor} {'refers to itself' if inside else 'has no anchor before it'}", line
            )
        node, values, height = self._anchors[anchor]
        self._check(None, height, line)
        self._values += values
        self._aliased += values
        if self._aliased > limits.ALIAS_VALUES:
            raise Wrong(f"aliases expand to more than the limit of {limits.ALIAS_VALUES:,} values", line)
        if height:
            node.shared = True
        self._add(node, line, height)

    def _close(self, done: _Open) -> None:
        node = done.node
        if isinstance(node, Map):
            for other in done.merged:
                for key, value in other.items():
                    if key not in node:
                        node[key], node.lines[key] = value, other.lines[key]
        if done.anchor:
            self._anchors[done.anchor] = node, self._values - done.values_before, done.height
        self._add(node, node.line, done.height)

    def _add(self, value: Any, line: int, height: int) -> None:
        if not self._open:
            if value is not None:
                self.documents.append((line, value))
            return
        top = self._open[-1]
        node = top.node
        if height >= top.height:
            top.height = height + 1
        if value.varies if height else type(value) is str and "$" in value:
            node.varies = True
        if isinstance(node, Seq):
            node.append(value)
            node.lines.append(line)
        elif top.key is None:
            if height:
                raise Wrong(f"a key must be a name, not {shown(value)}", line)
            top.key, top.key_line = str(value), line
        else:
            key, top.key = top.key, None
            if key == "<<":
                others = value if isinstance(value, Seq) else [value]
                if not all(isinstance(other, Map) for other in others):
                    raise Wrong("<< merges a mapping or a list of mappings", line)
                top.merged += tuple(others)
            elif key in node:
                self.found.append(
                    (top.key_line, f"duplicate key {shown(key)}, first on line {node.lines[key]}")
                )
            else:
                node[key], node.lines[key] = value, top.key_line
