"""Changes to other libraries that last for the length of a `with` block."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Change = Callable[[], AbstractContextManager[Any]]
_INHERITED = object()


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    stock = vars(owner).get(name, _INHERITED)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if stock is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, stock)


def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
    """Calls `wrapper(stock, ...)` in place of the function or method `stock`."""
    stock = getattr(owner, name)
    return replaced(owner, name, functools.wraps(stock)(lambda *a, **k: wrapper(stock, *a, **k)))


def shared(change: Change) -> Change:
    """Makes a change re-entrant: it lasts from the first entry to the last exit, in whatever threads."""
    lock, made, holders = threading.RLock(), ExitStack(), 0

    @functools.wraps(change)
    @contextmanager
    def held() -> Iterator[None]:
        nonlocal holders
        with lock:
            if not holders:
                made.enter_context(change())
            holders += 1
        try:
            yield
        finally:
            with lock:
                holders -= 1
                if not holders:
                    made.close()

    return held


class _ImportWatcher:
    """A finder that leaves the finding to the others, and runs `around(load)` to load one module."""

    def __init__(self, name: str, around: Callable[[Callable[[], None]], None]) -> None:
        self._name, self._around = name, around

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self not in sys.meta_path:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            loader, load = spec.loader, spec.loader.exec_module

            def load_and_tell(module: ModuleType) -> None:
                # The spec may outlive the watch, and a loader may serve other modules too.
                if module.__name__ == name and self in sys.meta_path:
                    self._around(lambda: load(module))
                else:
                    load(module)

            loader.exec_module = load_and_tell  # type: ignore[method-assign]
        return spec


@contextmanager
def once_imported(name: str, change: Change, before: Callable[[], object] = tuple) -> Iterator[None]:
    """Makes `change` now if the module is loaded. Else it waits for the import, and calls `before` first."""
    with ExitStack() as made:

        def around(load: Callable[[], None]) -> None:
            before()
            load()
            made.enter_context(change())

        if name in sys.modules:
            made.enter_context(change())
        else:
            watcher = _ImportWatcher(name, around)
            sys.meta_path.insert(0, watcher)
            made.callback(sys.meta_path.remove, watcher)
        yield
