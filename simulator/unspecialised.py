"""Launches that are specialised on types and `tl.constexpr` parameters alone.

Triton also specialises on which integers are 1, on which integers and addresses are multiples of 16, and on
a value that the caller wraps in `tl.constexpr`. That lets a GPU's compiler leave work out, but here it only
makes more kernels to compile. Our own kernels mean the same either way, so they come through here.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from triton.compiler.compiler import ASTSource
from triton.language import constexpr
from triton.runtime.jit import mangle_type

from opconform.simulator.compiling import Cache, Runnable

_Path = tuple[int, ...]


def _kind(value: Any, leaves: list[Any]) -> Any:
    """The value's type as Triton spells it, or None. What the launch must pass is added to `leaves`."""
    if type(value) is constexpr:
        value = value.value
    if type(value) is int:
        leaves.append(value)
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_kind(part, leaves) for part in value])
    if value is None:
        return None
    leaves.append(value)
    return _pointer(value.dtype) if isinstance(value, torch.Tensor) else mangle_type(value)


@functools.cache
def _pointer(dtype: torch.dtype) -> str:
    return str(mangle_type(torch.empty(0, dtype=dtype, device="cpu")))


def _constants(kind: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if isinstance(kind, tuple):
        for at, part in enumerate(kind):
            yield from _constants(part, (*path, at))
    elif kind is None:
        yield path, None


def _signature(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return tuple.__new__(type(kind), map(_signature, kind))
    return kind if isinstance(kind, str) else "constexpr"


def _source(function: Any, kinds: Sequence[Any]) -> Any:
    signature: dict[str, Any] = {}
    constants: dict[_Path, Any] = {}
    for parameter, kind in zip(function.params, kinds, strict=True):
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.num,] = "constexpr", kind
        else:
            signature[parameter.name] = parameter.annotation_type or _signature(kind)
            constants |= dict(_constants(kind, (parameter.num,)))
    return ASTSource(function, signature, constants)


def launch(function: Any, programs: int, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """As `function[(programs,)](**arguments, **options)` does under `simulated_driver()`."""
    leaves: list[Any] = []
    kinds = [
        arguments[one.name] if one.is_constexpr else _kind(arguments[one.name], leaves)
        for one in function.params
    ]
    known, key = vars(function).setdefault("simulator_unspecialised", Cache(None)), (*kinds, *options.items())
    if (runnable := known.get(key)) is None:
        runnable = known[key] = Runnable(_source(function, kinds), options)
    runnable.run((programs, 1, 1), leaves)
