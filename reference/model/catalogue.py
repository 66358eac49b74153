"""The ops that a run knows by name: the bundled ones, and those that its users declare."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opconform.reference.op import Op


@functools.cache
def _bundled() -> "dict[str, Op]":
    """Found on first use, since the ops are written in terms of the model."""
    ops: dict[str, Op] = importlib.import_module("opconform.reference.ops").declared()
    return ops


def bundled(name: str) -> "Op":
    return _bundled()[name]


class Catalogue(Mapping[str, "Op"]):
    """It serves where a person names an op. A call, a case and a scope each carry their own declaration."""

    def __init__(self, own: Iterable["Op"] = ()) -> None:
        self.own = {op.name: op for op in own if op.origin}

    @functools.cached_property
    def _ops(self) -> "dict[str, Op]":
        return _bundled() | self.own

    def __getitem__(self, name: str) -> "Op":
        return self._ops[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ops)

    def __len__(self) -> int:
        return len(self._ops)

    def __reduce__(self) -> tuple[type, tuple[list["Op"]]]:
        return Catalogue, (list(self.own.values()),)


def declaration_of(name: str, given: "Op | None") -> "Op":
    """The declaration that a record was given, or else the bundled one of that name."""
    return given if given is not None and given.name == name else _bundled()[name]


OPS = Catalogue()  # the bundled ops alone
