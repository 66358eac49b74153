"""Numbers in nested lists or in a file, and whether they fit a dtype."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opconform.adapters.names import shown
from opconform.case import Element
from opconform.casefile import limits
from opconform.casefile.fields import ELEMENT, Kind, defined, either, element, text
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Seq, plain
from opconform.generation.stored import Unreadable, read_tensor
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import COMPLEX, FORMATS, INEXACT, NUMPY, RANGES, TYPES, Array, convert

_NUMBERS = frozenset({bool, int, float})
_CHUNK = 1 << 20  # elements of a file that are checked at a time
_LISTED = 5  # bad values named in one list


@dataclass(frozen=True)
class Nested:
    """Numbers as they were written."""

    numbers: list[Element]
    shape: Shape

    @property
    def is_complex(self) -> bool:
        return complex in map(type, self.numbers)

    @property
    def array(self) -> Array:
        """Flat, in float64 or complex128."""
        return np.array(self.numbers, np.complex128 if self.is_complex else np.float64)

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
VALUES = Kind(nested, defined("values", ELEMENT.schema, _ROWS))


def _numbers(node: Any, items: list[Any]) -> list[Element]:
    numbers, found = [], []
    for item, line in zip(items, _lines(node), strict=False):
        if isinstance(item, Seq):
            raise Wrong("ragged lists: a list stands beside a number", item.line)
        try:
            numbers.append(element(item))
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


def misfit(value: Element, dtype: str) -> str | None:
    """Why `dtype` cannot hold the value. Rounding a float is no reason; an overflow is."""
    if isinstance(value, complex):
        if dtype not in COMPLEX:
            return f"{plain(value)} does not fit {dtype}; a complex number needs complex64 or complex128"
        return misfit(value.real, dtype) or misfit(value.imag, dtype)
    if dtype in INEXACT:
        largest = FORMATS[dtype].largest
        if math.isinf(value) and not TYPES[dtype].has_infinities:
            return f"{value!r} does not fit {dtype}, which has no infinities"
        if largest < abs(value) < math.inf and not np.isfinite(convert(np.array(float(value)), dtype)):
            return f"{value!r} does not fit {dtype}, whose largest value is {largest:.6g}"
        return None
    least, most = RANGES[dtype]
    if least <= value <= most and value % 1 == 0:
        return None
    return f"{value!r} does not fit {dtype}, which holds whole numbers from {least} to {most}"


def fitting(value: Any, dtype: str) -> Element:
    found = element(value)
    if cause := misfit(found, dtype):
        raise Wrong(cause)
    if isinstance(found, complex):
        return found
    if dtype not in INEXACT:
        return bool(found) if dtype == "bool" else int(found)
    return found if abs(found) <= 2**53 else float(found)


def typed(node: Any, written: Nested, dtype: str) -> Array:
    """A flat array in `dtype` of the numbers that were written at `node`."""
    numbers = written.numbers
    if dtype in INEXACT:
        wide = written.array
        array = convert(wide, dtype)
        stay = np.count_nonzero(np.isfinite(array)) == np.count_nonzero(np.isfinite(wide))
        if stay and TYPES[dtype].has_infinities and wide.dtype.kind == "f":
            return array
    elif not any(misfit(value, dtype) for value in set(numbers)):
        return np.array([int(value.real) for value in numbers], NUMPY[dtype])
    causes = ((line, misfit(value, dtype)) for value, line in zip(numbers, _lines(node), strict=False))
    if found := [(line, cause) for line, cause in causes if cause]:
        raise Wrong(found=found[:_LISTED])
    return convert(written.array, dtype)


@dataclass(frozen=True)
class Stored:
    """A tensor in a file."""

    path: Path
    key: str | None
    array: Array  # mapped and not yet read, where the format allows


def stored_file(name: Any, folder: Path, key: str | None, usual_key: str) -> Stored:
    path = folder / text(name)
    try:
        if not path.is_file():
            raise Wrong(f"there is no file {shown(str(name))} in {folder}")
        key, array = read_tensor(path, key, usual_key, limits.TENSOR_BYTES)
    except (Unreadable, OSError) as error:
        raise Wrong(str(error)) from None
    return Stored(path.absolute(), key or None, array)


def checked_file(stored: Array, shape: Shape, dtype: str) -> Array:
    if stored.shape != shape and (stored.ndim > 1 or stored.size != math.prod(shape)):
        raise Wrong(f"it holds shape {list(stored.shape)}, not {list(shape)}")
    if stored.dtype.name != dtype:
        if stored.dtype.kind == "c" and dtype not in COMPLEX:
            raise Wrong(f"it holds {stored.dtype.name}, which does not fit {dtype}")
        flat = stored.ravel("K")
        for start in range(0, flat.size, _CHUNK):
            for value in _hardest(flat[start : start + _CHUNK], dtype):
                if cause := misfit(value, dtype):
                    raise Wrong(cause)
    return stored.reshape(shape)


def _hardest(values: Array, dtype: str) -> list[Element]:
    """If `dtype` holds these, it holds all the values."""
    if values.dtype.name in INEXACT:
        values = np.concatenate([values.real, values.imag]) if values.dtype.kind == "c" else values
        values = values.astype(np.float64)
        if dtype in INEXACT:
            values = values[np.isfinite(values) if TYPES[dtype].has_infinities else values == values]
        elif (broken := values[values != np.trunc(values)]).size:
            values = broken
    return [values.min().item(), values.max().item()] if values.size else []
