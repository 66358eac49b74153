"""What a user's callable holds or names, found without calling it."""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

from opconform.adapters.exceptions import FRAMEWORKS

_MOST = 20_000  # objects


@dataclass(frozen=True)
class Reach:
    homes: frozenset[str]  # the modules of all that it uses, and for an instance "module.Class"
    asks_for_gpu: bool  # its code reads `is_cuda`, or spells "cuda"

    @property
    def packages(self) -> set[str]:
        return {home.partition(".")[0] for home in self.homes}


def reach_of(*functions: Any) -> Reach:
    """Through closures, attributes, containers and the globals that code names, but not into a framework."""
    homes, words = set(), set()
    for value in _walk(functions, into_globals=True):
        if isinstance(value, ModuleType):
            homes.add(value.__name__)
        elif isinstance(value, FunctionType | type):
            homes.add(str(value.__module__))
            if isinstance(value, FunctionType) and _is_users(value):
                words |= _words(value.__code__)
        else:
            homes.add(f"{type(value).__module__}.{type(value).__name__}")
    return Reach(frozenset(homes), bool(words & {"is_cuda", "cuda"}))


def held_by(wrapper: Any) -> Iterator[Any]:
    """The object, and then what its closure and attributes hold, nearest first."""
    return _walk([wrapper], into_globals=False)


def named_by(function: Any) -> Iterator[Any]:
    """The same, and what the globals that its code names hold."""
    return _walk([function], into_globals=True)


def wrapped_by(function: Any) -> Iterator[Any]:
    """The object, and then each that it says it wraps, as `torch.compile` and `functools.wraps` do."""
    seen = set()
    while function is not None and id(function) not in seen:
        seen.add(id(function))
        yield function
        own = getattr(function, "__dict__", {}) if not isinstance(function, type) else {}
        function = own.get("__wrapped__", own.get("_modules", {}).get("_orig_mod"))


def _walk(roots: Any, into_globals: bool) -> Iterator[Any]:
    waiting = deque(roots)
    seen: dict[int, Any] = {}  # which also keeps each alive, so that no other takes its id
    while waiting and len(seen) < _MOST:
        if id(value := waiting.popleft()) in seen or isinstance(value, str | int | float):
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, FunctionType):
            waiting += [*(value.__closure__ or ()), *(value.__defaults__ or ()), *vars(value).values()]
            waiting += _globals_of(value) if into_globals and _is_users(value) else []
        elif isinstance(value, type):
            waiting += [*vars(value).values(), *value.__bases__] if into_globals and _is_users(value) else []
        elif not isinstance(value, ModuleType):
            waiting += gc.get_referents(value)[:_MOST]


def _is_users(value: FunctionType | type) -> bool:
    home = value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
    return str(home).partition(".")[0] not in FRAMEWORKS


def _words(code: CodeType) -> set[str]:
    inner = [_words(one) for one in code.co_consts if isinstance(one, CodeType)]
    return set(code.co_names).union([one for one in code.co_consts if isinstance(one, str)], *inner)


def _globals_of(function: FunctionType) -> list[Any]:
    """Its globals, the loaded modules that it imports, and the attributes of either kind of module."""
    names = _words(function.__code__)
    found = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    for one in found:  # which grows as it goes
        if isinstance(one, ModuleType) and one.__name__.partition(".")[0] not in FRAMEWORKS:
            more = [vars(one)[name] for name in names & vars(one).keys()]
            found += [new for new in more if not any(new is old for old in found)]
    return found
