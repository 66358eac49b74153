"""A user's function as bytes, which processes without torch or the user's files can pass on."""

import functools
import io
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Portable:
    """Calls the function that it was made of. Each process unpickles that once, when it is first called."""

    pickled: bytes = field(repr=False)
    instance: int = 0  # each has its own copy of the function's state

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Portable":
        """The user's own modules are held by value, and installed packages by reference."""
        import cloudpickle

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, item: Any) -> Any:
                if not isinstance(item, types.CodeType):
                    return super().reducer_override(item)
                # cloudpickle drops the file's name, which failures must show.
                make, args = self.dispatch_table[types.CodeType](item)
                return make, tuple([item.co_filename if one == "<dynamic-code>" else one for one in args])

        registered = cloudpickle.list_registry_pickle_by_value()
        own = [
            module
            for name, module in list(sys.modules.items())
            if name not in registered
            and name.partition(".")[0] != "opconform"
            and (names := getattr(module, "__dict__", {})).get("__name__") == name
            and is_users(names.get("__file__"))
        ]
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        try:
            Pickler(buffer := io.BytesIO()).dump(function)
            return cls(buffer.getvalue())
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return _loaded(self.pickled, self.instance)(*args, **keywords)


@functools.lru_cache(256)
def _loaded(pickled: bytes, instance: int) -> Any:
    return pickle.loads(pickled)


@functools.cache
def _installed() -> tuple[str, ...]:
    """The folders of the standard library, of installed packages and of opconform."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    ours = str(Path(__file__).parents[2])
    return tuple({str(Path(one)) for one in (*folders, *site.getsitepackages(), ours)})


def is_users(file: str | None) -> bool:
    """Whether a module's file is Python source that is no part of an installed package."""
    if not isinstance(file, str) or not file.endswith(".py") or not Path(file).is_absolute():
        return False
    return not (file.startswith(_installed()) or "site-packages" in file or "dist-packages" in file)
