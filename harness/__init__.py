"""A conformance harness for tensor operators.

Importing this is cheap, since pytest does so in every project: each name loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opconform.adapters.user.implements import implements
    from opconform.adapters.user.inputs import Input
    from opconform.api import Report, assert_conforms, assert_result, check
    from opconform.errors import UsageError
    from opconform.matching import assert_matches
    from opconform.recording import record

__version__ = "0.1.0"
__all__ = [
    "Input",
    "Report",
    "UsageError",
    "assert_conforms",
    "assert_matches",
    "assert_result",
    "check",
    "implements",
    "record",
]

_HOMES = {
    "Input": "adapters.user.inputs",
    "Report": "api",
    "UsageError": "errors",
    "assert_conforms": "api",
    "assert_matches": "matching",
    "assert_result": "api",
    "check": "api",
    "implements": "adapters.user.implements",
    "record": "recording",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opconform' has no attribute {name!r}")
    return getattr(importlib.import_module(f"opconform.{_HOMES[name]}"), name)
