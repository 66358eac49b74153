"""How the case format is described: each mapping has a table, with one row for each key.

Reading, the JSON Schema and writing all follow from the tables. So a new key is one new row.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from opconform.casefile.fields import Fields, Kind, Schema, either, renamed
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, plain
from opconform.reference.model.signature import REQUIRED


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
        get = values.get
        return {name: value for name, usual in self.defaults.items() if (value := get(name, usual)) != usual}


class Given(Fields):
    """A mapping as its table reads it. `values` has each key that does not wait, and every default."""

    __slots__ = ("keys", "values")

    def __init__(self, table: Table, node: Any, what: str) -> None:
        if table.others and isinstance(node, Map):
            table = Table({**dict.fromkeys(node, Key(table.others)), **table.keys})
        if table.aliases:
            node = renamed(node, table.aliases)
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
