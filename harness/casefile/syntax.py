"""YAML text to plain values that remember their lines.

The tree is built from the parser's events, because PyYAML's own construction reads `1e-5` as text, `010`
as 8 and `no` as false, keeps the last of two equal keys, and sets no limit on nesting or aliases.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from opconform.adapters.names import shown
from opconform.casefile import limits
from opconform.casefile.mistakes import CaseFileError, Mistake, Wrong

# The values of these keys are text, whatever they look like: `name: 1.10`, `versions: 2.10`.
TEXT_KEYS = frozenset(
    {"name", "formula", "note", "file", "key", "id", "title", "why", "versions", "message", "got"}
)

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
_PART = r"(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|\.?(?:nan|inf(?:inity)?))"
COMPLEX_NUMBER = rf"(?:([-+]?{_PART}) *(?=[-+])|(?![ij]))([-+]?) *({_PART})? *\*?[ij]"
_COMPLEX = re.compile(COMPLEX_NUMBER, re.IGNORECASE | re.ASCII)
# JSON escapes a character past U+FFFF as two halves, which YAML refuses.
_QUOTED = re.compile(rb'"(?:[^"\\\n]|\\.)*+"')
_HALVES = re.compile(rb"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)


class Map(dict[str, Any]):
    __slots__ = ("line", "lines", "memo", "shared", "varies")

    def __init__(self, line: int, items: Any = (), lines: dict[str, int] | None = None) -> None:
        self.update(items)
        self.line, self.lines = line, lines or {}
        self.memo: dict[Any, Any] = {}  # what it has been read as; a matrix reads one node many times
        self.shared = False  # an alias refers to it
        self.varies = False  # some text in it holds a $


class Seq(list[Any]):
    __slots__ = ("line", "lines", "shared", "varies")

    def __init__(self, line: int, items: Any = (), lines: list[int] | None = None) -> None:
        self.extend(items)
        self.line, self.lines = line, lines or []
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


def complex_number(text: str) -> complex | None:
    """As Python, NumPy or a person writes one: `1+2j`, `(1+2j)`, `1 - 2i`, `-j`, `nan+infj`."""
    inner = text[1:-1].strip() if text.startswith("(") and text.endswith(")") else text
    if len(inner) > 200 or not (match := _COMPLEX.fullmatch(inner)):
        return None
    written = match[1] or "0", match[2] + (match[3] or "1")
    parts = [re.sub(r"(?i)\.(?=[in])", "", part) for part in written]  # YAML's .inf and .nan
    if any(math.isinf(float(part)) and "inf" not in part.lower() for part in parts):
        return None
    return complex(*map(float, parts))


def _whole_characters(data: bytes) -> bytes:
    def joined(match: re.Match[bytes]) -> bytes:
        if not match[1]:
            return match[0]
        return b"\\U%08x" % ord(bytes.fromhex((match[1] + match[2]).decode()).decode("utf-16-be"))

    return _QUOTED.sub(lambda text: _HALVES.sub(joined, text[0]), data) if b"\\u" in data else data


def plain(value: Any) -> Any:
    """A value as JSON can hold it. What it cannot becomes text, which reads back as the same number."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        return value if -(2**53) <= value <= 2**53 else str(value)
    if kind is float:
        if value != value:
            return "-nan" if math.copysign(1, value) < 0 else "nan"
        return str(value) if math.isinf(value) else value
    if kind is complex:
        real, imag = (str(plain(part)).removesuffix(".0") for part in (value.real, value.imag))
        return f"{real}{'' if imag.startswith('-') else '+'}{imag}j"
    if isinstance(value, (tuple, list)):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return plain(value.item()) if isinstance(value, np.generic) else str(value)


def as_node(value: Any) -> Any:
    """Decoded JSON, as if it had been read from a file of one line."""
    if isinstance(value, dict):
        return Map(1, {key: as_node(item) for key, item in value.items()}, dict.fromkeys(value, 1))
    if isinstance(value, list):
        return Seq(1, map(as_node, value), [1] * len(value))
    return value


def read_documents(path: Path) -> tuple[list[tuple[int, Any]], list[Mistake]]:
    """Each document that holds anything, with its line, and the mistakes that did not stop the reading."""
    found: list[tuple[int, str]] = []
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
        if len(data) > limits.FILE_BYTES:
            megabytes = limits.FILE_BYTES >> 20
            raise Wrong(f"the file is larger than the limit of {megabytes} MiB; put tensors in .npy files", 1)
        if not (documents := list(_Builder(_Parser(_whole_characters(data)), found).documents())):
            raise Wrong("the file is empty", 1)
    except OSError as error:
        found.append((0, error.strerror or str(error)))
    except yaml.MarkedYAMLError as error:
        found.append(_syntax_error(error, data))
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        found.append((line, f"not UTF-8 text ({error.reason}); save the file as UTF-8"))
    except Wrong as wrong:
        found += wrong.found
    else:
        return documents, Wrong(found=found).mistakes(str(path), 0)
    raise CaseFileError(Wrong(found=found).mistakes(str(path), 0))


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


class _Builder:
    """It may recurse, since it stops at the limit of nesting."""

    def __init__(self, parser: Any, found: list[tuple[int, str]]) -> None:
        self._next, self._found = parser.get_event, found
        # Each anchor's node, the values in it and its height; None until its end has been read.
        self._anchors: dict[str, tuple[Any, int, int] | None] = {}
        self._values = self._aliased = self._variables = self._deepest = 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        while event := self._next():
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)) is not None:
                yield _line(event), node

    def _node(self, event: Any, depth: int, key: str | None = "") -> Any:
        """`key` is the one whose value it is, or None if it is a key itself."""
        if not event.anchor:
            return self._new(event, depth, key)
        if type(event) is yaml.AliasEvent:
            return self._alias(event.anchor, depth, _line(event))
        self._anchors.setdefault(event.anchor)
        values, deepest, self._deepest = self._values, self._deepest, depth
        node = self._new(event, depth, key)
        self._anchors[event.anchor] = node, self._values - values, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _new(self, event: Any, depth: int, key: str | None) -> Any:
        if event.tag not in _TAGS:
            written = shown(event.tag.replace(_STANDARD, "!!"))
            raise Wrong(f"the tag {written} is not allowed: the file holds only data", _line(event))
        self._values += 1
        if type(event) is yaml.ScalarEvent:
            text = event.value
            self._variables += "$" in text
            typed = event.tag not in ("!", _STANDARD + "str") if event.tag else not event.style
            if key in TEXT_KEYS:
                typed = typed and (not text or (text in ("null", "~") and key != "name"))
            return scalar(text) if typed and key is not None else text
        line, variables = _line(event), self._variables
        self._reach(depth + 1, line)
        is_mapping = type(event) is yaml.MappingStartEvent
        node = self._mapping(line, depth + 1, key) if is_mapping else self._sequence(line, depth + 1)
        node.varies = self._variables > variables
        return node

    def _sequence(self, line: int, depth: int) -> Seq:
        node = Seq(line)
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            node.append(self._node(event, depth))
            node.lines.append(_line(event))
        return node

    def _mapping(self, line: int, depth: int, owner: str | None) -> Map:
        node, merged = Map(line), list[Any]()
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, line = self._node(event, depth, None), _line(event)
            if isinstance(key, Map | Seq):
                raise Wrong(f"a key must be a name, not {shown(key)}", line)
            key = str(key)
            # A formula's argument may have the name of one of TEXT_KEYS, and yet be a number.
            value = self._node(self._next(), depth, "" if owner == "args" else key)
            if key == "<<":
                merged += value if isinstance(value, Seq) else [value]
                if not all(isinstance(other, Map) for other in merged):
                    raise Wrong("<< merges a mapping or a list of mappings", line)
            elif key in node:
                self._found.append((line, f"duplicate key {shown(key)}, first on line {node.lines[key]}"))
            else:
                node[key], node.lines[key] = value, line
        for other in merged:
            for key in other:
                if key not in node:
                    node[key], node.lines[key] = other[key], other.lines[key]
        return node

    def _alias(self, anchor: str, depth: int, line: int) -> Any:
        if not (known := self._anchors.get(anchor)):
            cause = "refers to itself" if anchor in self._anchors else "has no anchor before it"
            raise Wrong(f"the alias *{anchor} {cause}", line)
        node, values, height = known
        self._reach(depth + height, line)
        self._values += values
        self._aliased += values
        if self._aliased > limits.ALIAS_VALUES:
            raise Wrong(f"aliases expand to more than the limit of {limits.ALIAS_VALUES:,} values", line)
        self._variables += node.varies if height else "$" in str(node)
        if height:
            node.shared = True
        return node

    def _reach(self, depth: int, line: int) -> None:
        if depth > limits.NESTING:
            raise Wrong(_TOO_DEEP, line)
        self._deepest = max(depth, self._deepest)


def _line(event: Any) -> int:
    line: int = event.start_mark.line + 1
    return line
