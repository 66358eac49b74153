"""How the case format is described: each mapping has a table, with one row for each key.

Reading, the JSON Schema and writing all follow from the tables. So a new key is one new row.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from opconform.casefile import fields
from opconform.casefile.fields import Fields
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, plain
from opconform.casefile.values import nested
from opconform.reference.model.dtypes import DTYPES
from opconform.reference.model.signature import REQUIRED

Schema = dict[str, Any]

DEFINITIONS: dict[str, Schema] = {}


def defined(name: str, *spellings: Schema) -> Schema:
    """A reference to a schema that is used in many places."""
    DEFINITIONS[name] = {"anyOf": list(spellings)}
    return {"$ref": f"#/definitions/{name}"}


def _pattern(pattern: str) -> Schema:
    return {"type": "string", "pattern": pattern}


_ANYWHERE = defined("variable", _pattern(r"\$[{A-Za-z_]|^None$"), {"type": "null"})


def either(*spellings: Schema) -> Schema:
    """One of `spellings`, or what may stand for any value: a matrix variable, or null."""
    return {"anyOf": [*spellings, _ANYWHERE]}


class Kind(NamedTuple):
    """A kind of value. `read` raises Wrong."""

    read: Callable[..., Any]
    schema: Schema
    waits: bool = False  # `read` needs more than the value, and so is called by `Given.take`

    def read_by(self, read: Callable[..., Any], *, waits: bool = False) -> "Kind":
        return Kind(read, self.schema, waits)


class Key(NamedTuple):
    kind: Kind
    about: str = ""
    default: Any = None
    required: bool = False

    @property
    def schema(self) -> Schema:
        about = {"description": self.about} if self.about else {}
        default = {} if self.default in (None, REQUIRED) else {"default": plain(self.default)}
        return either(self.kind.schema) | about | default


@dataclass(frozen=True)
class Table:
    keys: Mapping[str, Key]
    noun: str = "key"  # what a message calls one of them
    aliases: Mapping[str, str] = field(default_factory=dict)
    others: Kind | None = None  # of the keys that it does not name, if it takes any

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: key.default for name, key in self.keys.items()}

    @cached_property
    def required(self) -> list[str]:
        return [name for name, key in self.keys.items() if key.required]

    @cached_property
    def ready(self) -> set[str]:
        """The keys that can be read by themselves."""
        return {name for name, key in self.keys.items() if not key.kind.waits}

    @property
    def schema(self) -> Schema:
        """Proper spellings are properties, which editors offer. Others are patterns, which they accept."""
        properties = {name: key.schema for name, key in self.keys.items()}
        aliases = {f"^{alias}$": properties[name] for alias, name in self.aliases.items()}
        return {
            "type": "object",
            "properties": properties,
            "patternProperties": {"^<<$": {}, **aliases},
            "additionalProperties": either(self.others.schema) if self.others else False,
        }

    def write(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that are keys and not at their defaults, in the table's order."""
        defaults = self.defaults.items()
        return {name: values[name] for name, usual in defaults if name in values and values[name] != usual}


class Given(Fields):
    """A mapping as its table reads it. `values` has each key that does not wait, and every default."""

    __slots__ = ("keys", "values")

    def __init__(self, table: Table, node: Any, what: str) -> None:
        if table.others and isinstance(node, Map):
            table = Table({**dict.fromkeys(node, Key(table.others)), **table.keys})
        if table.aliases:
            node = fields.renamed(node, table.aliases)
        super().__init__(node, what, table.keys, table.noun)
        self.require(*table.required)
        self.keys, self.values = table.keys, table.defaults.copy()
        ready = table.ready
        for name in node:
            if name in ready:
                self.take(name)

    def take(self, name: str, *more: Any) -> Any:
        """Reads a key, whose reader gets `more` after the value."""
        if (value := self.node.get(name)) is not None:
            try:
                self.values[name] = self.keys[name].kind.read(value, *more)
            except Wrong as wrong:
                self.blame(name, wrong)
        return self.values[name]


def one_of(what: str, names: Collection[str]) -> Kind:
    return Kind(lambda value: fields.choice(value, what, names), {"enum": list(names)})


def described(names: Mapping[str, str]) -> Schema:
    return {"anyOf": [{"const": name, "description": about} for name, about in names.items()]}


def list_of(item: Kind) -> Kind:
    """One item alone stands for a list of it."""
    schema = {"anyOf": [{"type": "array", "items": either(item.schema)}, item.schema]}
    return Kind(lambda value, *more: fields.each(value, item.read, *more), schema, item.waits)


def _words(words: Iterable[str]) -> Schema:
    return _pattern(f"^({'|'.join(map(re.escape, words))})$")


# YAML's own rules, by which an editor goes, may see text where `syntax.scalar` sees a number.
_NUMBER_AS_TEXT = _pattern(
    r"^[-+]?(\.?[0-9][0-9_.]*([eE][-+]?[0-9]+)?"
    r"|\.?([nN]a[nN]|NAN|[iI]nf(inity)?|INF)|0[xX][-+.0-9a-fA-FpP]+)$"
)
ANYTHING = Kind(lambda value: value, {})
TEXT = Kind(fields.text, {"type": ["string", "number", "boolean"]})
TRUTH = Kind(fields.truth, defined("truth", {"type": "boolean"}, _words(fields.TRUTHS)))
REAL = Kind(fields.real, defined("number", {"type": "number"}, _NUMBER_AS_TEXT))
WHOLE = Kind(fields.whole, defined("whole", {"type": "integer"}, _NUMBER_AS_TEXT))
WHOLES = list_of(WHOLE)
NATURAL = WHOLE.read_by(fields.natural)
DTYPE = Kind(fields.dtype, defined("dtype", {"enum": list(DTYPES)}, _words(fields.DTYPE_SPELLINGS)))
_ROWS = {"type": "array", "items": {"$ref": "#/definitions/values"}}
VALUES = Kind(nested, defined("values", {"type": ["number", "boolean"]}, _ROWS, _NUMBER_AS_TEXT, _ANYWHERE))
