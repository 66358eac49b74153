"""How a user's function is tied to its op: which calls it takes, and what each parameter gets."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from opconform.adapters.scope import Scope
from opconform.reference import Call
from opconform.reference.model.call import Shape

# Given the function and a call's tensors by name, it lends them to a module and yields what to call.
Holding = Callable[[Any, Mapping[str, Any]], AbstractContextManager[Any]]


class Passed(NamedTuple):
    """One argument of a function."""

    keyword: str | None  # None passes it by position
    names: Any  # the input, argument or "out" that it is; or a list, tuple or dict of such names


@dataclass(frozen=True)
class Binding:
    scope: Scope
    passed: Sequence[Passed]
    holding: Holding | None = None
    held: Sequence[str] = ()  # the inputs that are a module's parameters and buffers
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of those, where the signature does not say
    # The rest is for formulas.
    formula: Callable[..., Any] | None = None  # takes inputs and arguments by name
    # For each argument, the values that a call cannot carry, by the text that stands for them.
    objects: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    stored: Mapping[str, str] = field(default_factory=dict)  # for an output that is left in an input, which
    keys: Sequence[Any] = ()  # of the mapping that the formula returns
    example: Call | None = None
    freezing: str = ""  # the argument that lists the inputs which require no gradient in a call

    def frozen(self, call: Call) -> Sequence[str]:
        return tuple(call.args.get(self.freezing, ()))

    def fits(self, call: Call) -> bool:
        return all(call.inputs[name].shape == shape for name, shape in self.shapes.items())


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """Lists, tuples and dicts as they are, around changed leaves."""
    if type(tree) is dict:
        return {key: mapped(one, change) for key, one in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)([mapped(one, change) for one in tree])
    return change(tree)


def called(function: Callable[..., Any], passed: Sequence[Passed], values: Mapping[str, Any]) -> Any:
    """An optional input that the call lacks is None."""
    given = [(keyword, mapped(names, values.get)) for keyword, names in passed]
    return function(*[one for keyword, one in given if not keyword], **{k: one for k, one in given if k})


def mark_of(*files: str) -> str:
    """Tells files apart by what they hold, which is the same on every machine."""
    return hashlib.sha256(
        b"".join([Path(one).read_bytes() for one in files if Path(one).is_file()])
    ).hexdigest()[:8]


def fingerprint(value: Any, depth: int = 4) -> Any:
    """Tells apart the functions that one file makes, as far as that can be done alike in every process."""
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if not depth:
        return None
    if isinstance(value, functools.partial):
        value = value.func, value.args, [*value.keywords.items()]
    elif isinstance(value, FunctionType):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        value = (
            value.__code__.co_code,
            value.__code__.co_consts,
            value.__code__.co_names,
            value.__defaults__,
            held,
        )
    if isinstance(value, tuple | list):
        return [fingerprint(one, depth - 1) for one in value]
    return type(value).__name__


def is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def all_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A module has those of its `forward`. A built-in function does not tell."""
    try:
        inner: Any = getattr(function, "_orig_mod", function)
        return list(inspect.signature(inner.forward if is_module(function) else function).parameters.values())
    except ValueError:
        return []


def named_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [one for one in all_parameters(function) if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


def to_parameter(parameter: inspect.Parameter, names: Any) -> Passed:
    return Passed(None if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name, names)
