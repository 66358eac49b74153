"""Dataclasses for the values of which every case makes several."""

from dataclasses import Field, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field, Field))
def record(cls: _Class) -> _Class:
    """A dataclass that only the type checker holds frozen, and that is pickled as its arguments.

    Freezing at run time makes it slower to make, and pickling its fields by name slower to send.
    """
    made: Any = dataclass(unsafe_hash=True)(cls)
    arguments = attrgetter(*[one.name for one in fields(made) if one.init])
    made.__reduce__ = lambda self: (cls, arguments(self))
    return cls
