"""The options of `implements`, from what a user wrote to checked values."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opconform.adapters.names import unknown
from opconform.reference.model.dtypes import ALL_DTYPES
from opconform.reference.model.layouts import STRIDED

_DTYPE_ALIASES = {
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64",
    "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2",
}  # fmt: skip


class DeclarationError(ValueError):
    """`implements` was given something that it cannot use."""


@dataclass(frozen=True)
class Options:
    """What depends on the op is still as the user wrote it."""

    dtypes: tuple[str, ...] | None = None
    ndim: tuple[int, ...] | None = None
    layouts: tuple[str, ...] | None = None
    fixed: Mapping[str, Any] = field(default_factory=dict)
    args: Mapping[str, list[Any]] = field(default_factory=dict)
    supports: Callable[..., bool] | None = None
    grad: bool = False
    gradients: list[str] | None = None
    overwrites: tuple[str, ...] = ()
    common: Mapping[str, Any] = field(default_factory=dict)  # fields of the `Scope`, whatever the op
    inputs: Any = None
    example: Any = None
    sizes: Mapping[str, Collection[int]] = field(default_factory=dict)
    autograd: bool = True  # its gradients do not come from a backward function
    later_returns: tuple[str | None, ...] = ()  # the dtypes of a formula's outputs after the first


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def checked(what: str, name: Any, valid: Collection[str]) -> str:
    if isinstance(name, str) and name in valid:
        return name
    raise DeclarationError(unknown(what, str(name), valid))


def mapping(option: str, given: Any, example: str) -> Mapping[str, Any]:
    if given is None or (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
        return given or {}
    raise DeclarationError(f"{option} is a mapping by name, such as {example}, not {given!r}")


def dtype_of(given: Any) -> str:
    """The name of a dtype given as text, or as NumPy's, torch's or Triton's own object."""
    name = np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("torch.")
    return checked("dtype", _DTYPE_ALIASES.get(name, name), ALL_DTYPES)


def dtypes_of(given: Any) -> tuple[str, ...] | None:
    if given is not None and not (given := listed(given)):
        raise DeclarationError("an empty list of dtypes leaves nothing to judge")
    return given and tuple(dict.fromkeys(map(dtype_of, given)))


def ranks_of(ndim: Any) -> tuple[int, ...] | None:
    ranks = None if ndim is None else tuple(listed(ndim))
    if not all(type(rank) is int and 0 <= rank <= 32 for rank in ranks or ()):
        raise DeclarationError(f"ndim is a number of dimensions from 0 to 32, or several, not {ndim!r}")
    return ranks


def layouts_of(given: Any, *more: str) -> tuple[str, ...]:
    return (*(checked("layout", one, STRIDED + more) for one in listed(given or STRIDED)), *more)


def values_to_try(args: Any) -> dict[str, list[Any]]:
    found = {}
    for name, values in mapping("args", args, '{"eps": [1e-6, 1e-2]}').items():
        found[name] = list(values) if isinstance(values, list | tuple | range) else [values]
        if not found[name]:
            raise DeclarationError(f"args gives {name} no value to try")
    return found


def sizes_of(sizes: Any) -> dict[str, Collection[int]]:
    found: dict[str, Collection[int]] = {}
    for name, given in mapping("sizes", sizes, '{"cols": [64, 128]}').items():
        if isinstance(given, range) and given and min(given[0], given[-1]) >= 0:
            found[name] = given if given.step > 0 else given[::-1]
            continue
        values = listed(given)
        if not values or not all(isinstance(one, int | np.integer) and one >= 0 for one in values):
            raise DeclarationError(
                f"the sizes of {name} are a whole number, a list or a range, not {given!r}"
            )
        found[name] = tuple(sorted(set(map(int, values))))
    return found


def inputs_named(what: str, given: Iterable[Any], names: Mapping[str, str]) -> tuple[str, ...]:
    """In the order given. `names` has each input under each name that it goes by."""
    return tuple(dict.fromkeys([names[checked(what, one, names)] for one in given]))


class Example(NamedTuple):
    """The arguments of one call, which the formula and the kernel both get in this very form."""

    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]
