"""Numbers in nested lists or in a .npy file, and whether they fit a dtype."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opconform.adapters.names import shown
from opconform.case import Number
from opconform.casefile import limits
from opconform.casefile.fields import REAL, Kind, defined, either, number, text
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Seq
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import DTYPES, FLOATS, FORMATS, NUMPY, RANGES, Array, convert

_NUMBERS = frozenset({bool, int, float})
_CHUNK = 1 << 20  # elements of a .npy file that are checked at a time
_LISTED = 5  # bad values named in one list


@dataclass(frozen=True)
class Nested:
    """Numbers as they were written."""

    numbers: list[Number]
    shape: Shape

    def spells(self, shape: Shape) -> bool:
        """Whether the nesting is that of `shape`. Lists cannot show the dimensions after an empty one."""
        return self.shape == (shape[: shape.index(0) + 1] if 0 in shape else shape)

    def fills(self, shape: Shape) -> bool:
        """Whether it spells `shape`, or is a flat list or a scalar with as many numbers."""
        return self.spells(shape) or (len(self.shape) <= 1 and len(self.numbers) == math.prod(shape))


def nested(node: Any) -> Nested:
    shape: list[int] = []
    level = [node]
    while level and isinstance(level[0], Seq):
        first = level[0]
        for item in level:
            if not isinstance(item, Seq):
                raise Wrong(f"ragged lists: {shown(item)} stands beside a list")
            if len(item) != len(first):
                raise Wrong(f"ragged lists: a row of {len(item)} beside one of {len(first)}", item.line)
        shape.append(len(first))
        level = [item for row in level for item in row]
    if len(shape) > limits.DIMENSIONS:
        raise Wrong(f"more than the limit of {limits.DIMENSIONS} dimensions")
    if not _NUMBERS.issuperset(map(type, level)):
        level = _numbers(node, level)
    return Nested(level, tuple(shape))


_ROWS = {"type": "array", "items": either({"$ref": "#/definitions/values"})}
VALUES = Kind(nested, defined("values", REAL.schema, {"type": "boolean"}, _ROWS))


def _numbers(node: Any, items: list[Any]) -> list[Number]:
    numbers, found = [], []
    for item, line in zip(items, _lines(node), strict=False):
        if isinstance(item, Seq):
            raise Wrong("ragged lists: a list stands beside a number", item.line)
        try:
            numbers.append(number(item))
        except Wrong as wrong:
            found += wrong.at(line)
    if found:
        raise Wrong(found=found[:_LISTED])
    return numbers


def _lines(node: Any, line: int = 0) -> Iterator[int]:
    """The line of each number, in order."""
    if isinstance(node, Seq) and node:
        for item, own in zip(node, node.lines, strict=True):
            yield from _lines(item, own)
    else:
        yield line


def misfit(value: Number, dtype: str) -> str | None:
    """Why `dtype` cannot hold the value. Rounding a float is no reason; turning it infinite is."""
    if dtype in FLOATS:
        largest = FORMATS[dtype].largest
        if largest < abs(value) < math.inf and np.isinf(convert(np.array(float(value)), dtype)):
            return f"{value!r} does not fit {dtype}, whose largest value is {largest:.6g}"
        return None
    least, most = RANGES[dtype]
    if least <= value <= most and value % 1 == 0:
        return None
    return f"{value!r} does not fit {dtype}, which holds whole numbers from {least} to {most}"


def fitting(value: Any, dtype: str) -> Number:
    found = number(value)
    if cause := misfit(found, dtype):
        raise Wrong(cause)
    if dtype not in FLOATS:
        return bool(found) if dtype == "bool" else int(found)
    return found if abs(found) <= 2**53 else float(found)


def typed(node: Any, dtype: str) -> tuple[Nested, Array]:
    """The numbers, and a flat array of them in `dtype`."""
    written = nested(node)
    numbers = written.numbers
    if dtype in FLOATS:
        wide = np.array(numbers, np.float64)
        array = convert(wide, dtype)
        if np.count_nonzero(np.isinf(array)) == np.count_nonzero(np.isinf(wide)):
            return written, array
    elif not any(misfit(value, dtype) for value in set(numbers)):
        return written, np.array([int(value) for value in numbers], NUMPY[dtype])
    causes = ((line, misfit(value, dtype)) for value, line in zip(numbers, _lines(node), strict=True))
    raise Wrong(found=[(line, cause) for line, cause in causes if cause][:_LISTED])


def mapped_file(name: Any, folder: Path) -> Array:
    """The file's array, mapped and not yet read."""
    from tokenize import TokenError

    path = folder / text(name)
    try:
        if not path.is_file():
            raise Wrong(f"there is no file {shown(str(name))} in {folder}")
        stored: Array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise Wrong(f"{path} is not a .npy file of numbers: {error}") from None
    if stored.dtype.name not in DTYPES:
        raise Wrong(f"{path} holds {stored.dtype.name}; save bfloat16 as float32, and add `dtype: bfloat16`")
    return stored


def checked_file(stored: Array, shape: Shape, dtype: str) -> Array:
    if stored.shape != shape and (stored.ndim > 1 or stored.size != math.prod(shape)):
        raise Wrong(f"it holds shape {list(stored.shape)}, not {list(shape)}")
    if stored.dtype.name != dtype:
        flat = stored.ravel("K")
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            if stored.dtype.kind == "f" and dtype in FLOATS:
                part = part[np.isfinite(part)]
            elif stored.dtype.kind == "f" and (broken := part[part != np.trunc(part)]).size:
                part = broken
            for value in (part.min().item(), part.max().item()) if part.size else ():
                if cause := misfit(value, dtype):
                    raise Wrong(cause)
    return stored.reshape(shape)
