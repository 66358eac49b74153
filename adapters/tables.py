"""A library's ops as a table: for each, its line of source and the calls that it takes."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from opconform.adapters.contract import Variant
from opconform.adapters.expressions import Line
from opconform.adapters.scope import Scope
from opconform.reference import Call


class Entry:
    """`scope` holds keywords of `Scope`. `lacks` is as in `Adapter`.

    `ways` gives the variants in which a call is run on a device, where the library has several.
    """

    def __init__(
        self,
        line: Line,
        lacks: Callable[[Call], str | None] = lambda call: None,
        ways: Callable[[Call, str], list[Variant]] = lambda call, device: [],
        **scope: Any,
    ):
        self.line, self.lacks, self.ways, self.scope = line, lacks, ways, scope


class Table:
    """The `ENTRIES` of each module of a package, which has a module for each family of ops."""

    def __init__(self, package: str) -> None:
        found = pkgutil.iter_modules(importlib.import_module(package).__path__)
        modules = [importlib.import_module(f"{package}.{one.name}") for one in found]
        self.entries: Mapping[str, Entry] = {
            op: one for module in modules for op, one in module.ENTRIES.items()
        }
        self.lines = {op: one.line for op, one in self.entries.items()}

    def scopes(self) -> list[Scope]:
        return [Scope(op, **one.scope) for op, one in self.entries.items()]

    def lacks(self, call: Call) -> str | None:
        return self.entries[call.op].lacks(call)
