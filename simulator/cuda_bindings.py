"""Names that a module bound before the simulation began, as by `from torch import empty`."""

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any

from opconform.simulator.cuda_overlays import STAND_INS, USERS

_WITHOUT_TORCH = ("numpy", "scipy", "sympy")  # many modules, none of which need be searched
# A module's name -> its id and size when it was searched, and those of its globals that have a stand-in.
_searched: dict[str, tuple[tuple[int, int], list[str]]] = {}


@functools.cache
def _may_bind(module: str) -> bool:
    return USERS(module) and module.partition(".")[0] not in {*sys.stdlib_module_names, *_WITHOUT_TORCH}


def _bindings() -> Iterator[tuple[dict[str, Any], str]]:
    for name, module in list(sys.modules.items()):
        if _may_bind(name) and type(module) is ModuleType:
            scope = vars(module)
            version = id(module), len(scope)
            if name not in _searched or _searched[name][0] != version:
                _searched[name] = version, [key for key, one in list(scope.items()) if id(one) in STAND_INS]
            for key in _searched[name][1]:
                yield scope, key


@contextmanager
def _rebound() -> Iterator[None]:
    found = [(scope, key, scope[key]) for scope, key in _bindings() if id(scope.get(key)) in STAND_INS]
    changed = [(scope, key, stock, STAND_INS[id(stock)]) for scope, key, stock in found]
    for scope, key, _, stand_in in changed:
        scope[key] = stand_in
    try:
        yield
    finally:
        for scope, key, stock, stand_in in changed:
            if scope.get(key) is stand_in:
                scope[key] = stock


def changes() -> Iterator[AbstractContextManager[None]]:
    yield _rebound()
