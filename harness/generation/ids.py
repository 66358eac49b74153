"""Ids of generated cases. Each depends only on what the case is, so runs of two versions can be compared."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from opconform.case import Case


def digest(*parts: Any) -> str:
    """Of a canonical document of the parts. A new field with a default does not change it."""
    return hashlib.blake2b(repr(_canonical(parts)).encode(), digest_size=4).hexdigest()


@functools.cache
def _defaults(record: type) -> list[tuple[str, Any]]:
    return sorted([(one.name, one.default) for one in dataclasses.fields(record)])


def _canonical(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() and value else value
    if isinstance(value, tuple | list):
        return [_canonical(item) for item in value]
    if isinstance(value, np.ndarray):
        return hashlib.blake2b(value.tobytes()).hexdigest()
    if isinstance(value, Mapping):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if not dataclasses.is_dataclass(value):
        return sorted(value) if isinstance(value, set | frozenset) else str(value)
    fields = [(name, getattr(value, name), default) for name, default in _defaults(cast(Any, type(value)))]
    return {
        name: _canonical(item)
        for name, item, default in fields
        if isinstance(item, np.ndarray) or item != default
    }


def probe_id(series: str, case: Case) -> str:
    """Words for a person that need no quoting in a shell, then a digest of the call."""
    first = next(iter(case.inputs.values()))
    parts = [part for part in (*case.inputs.values(), case.grad, case.out) if part]
    layouts = [part.layout for part in parts if part.layout not in ("contiguous", "coo")]
    shape = (case.spread, *first.shape[1:]) if case.spread else first.shape
    words = [series, first.fill, first.dtype, "x".join(map(str, shape)) or "0d", *layouts[:1]]
    for arg in case.declaration.args:
        if (value := case.args[arg.name]) != arg.default and arg.kind != "numbers":
            words.append(arg.name if value is True else f"{arg.name}={_text(value)}")
    words += [name for name in ("out", "grad", "repeat") if getattr(case, name)]
    described = "-".join([str(word) for word in words if word is not None])
    call = case.inputs, case.args, case.out, case.grad, case.repeat, case.spread
    return f"{case.op}/{described}-{digest(*call)}"


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_text, value)) or "empty"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "".join([one if one.isalnum() or one in "+-._" else "_" for one in text[:24]])
