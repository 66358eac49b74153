"""The mutation corpus: correct implementations, and implementations with one planted fault each.

Each module is a file of kernels as a user would write it, so `opconform run -b FILE` takes it too.
"""

import importlib
import pkgutil

from opconform.adapters.user.implements import DECLARED, Implementation

_LOADED: list[Implementation] = []


def load() -> list[Implementation]:
    """Every implementation. Its backend is named correct-OP-METHOD or faulty-OP-FAULT."""
    before = len(DECLARED)
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    _LOADED.extend(DECLARED[before:])
    del DECLARED[before:]
    return _LOADED
