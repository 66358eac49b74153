"""Reads the text of Triton's IR. Its Python bindings show neither dense constants nor most attributes."""

import functools
import math
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from opconform.simulator.errors import Unsupported

# The IR's integers have no sign: each op says how it reads them. They are held as signed.
DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(bool),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
}

_TYPE = re.compile(r"(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?(i\d+|bf16|f\d\w*)\b")
_VALUE = re.compile(r"%[\w.$#-]+")
_STRING = re.compile(r'"[^"]*"')
_OP = re.compile(r'(?:(%[^=]*) = )?"?([\w.]+)"?(.*)')
_PARAMETER = re.compile(r"(%[\w.$-]+): (\S+)")
_FRAME = re.compile(r'(#loc\d*)|"([^"]*)":(\d+):\d+')


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # int64 for a pointer
    pointee: np.dtype[Any] | None = None

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)


@functools.lru_cache(4096)
def read_types(text: str) -> tuple[Type, ...]:
    types = []
    for sizes, pointer, name in _TYPE.findall(text):
        if name not in DTYPES:
            raise Unsupported(f"the type {name}")
        shape = tuple(map(int, sizes.split("x")[:-1]))
        types.append(Type(shape, DTYPES["i64"], DTYPES[name]) if pointer else Type(shape, DTYPES[name]))
    return tuple(types)


@functools.lru_cache(4096)
def _result_types(name: str, signature: str, count: int) -> tuple[Type, ...]:
    types = read_types(signature.rpartition(" -> ")[2].rpartition(" to ")[2])
    match name:
        case "arith.constant" if not types:
            return (Type((), DTYPES["i1"]),)
        case "arith.cmpi" | "arith.cmpf":
            return (Type(types[0].shape, DTYPES["i1"]),)
        case "arith.select":
            return types[-1:]
        case "tt.load":
            assert types[0].pointee is not None
            return (Type(types[0].shape, types[0].pointee),)
        case "tt.split":
            return types * 2
        case "tt.unsplat":
            return (Type((), types[0].dtype, types[0].pointee),)
    return types[:count]


def unescape(text: str) -> str:
    """MLIR writes a byte that is not printable ASCII as a backslash and two hex digits."""
    raw = re.sub(rb"\\(\\|\w\w)", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return os.fsdecode(raw)


@dataclass(eq=False)
class Block:
    label: str = ""
    parameters: list[tuple[str, Type]] = field(default_factory=list)
    ops: list["Op"] = field(default_factory=list)


@dataclass(eq=False)
class Module:
    flushes: bool  # whether libdevice may flush subnormals: the option `enable_reflect_ftz`
    name: str = ""  # of the kernel
    functions: dict[str, list[Block]] = field(default_factory=dict)
    locations: dict[str, str] = field(default_factory=dict)
    location: str = ""

    def frames(self, location: str) -> Iterator[tuple[str, int]]:
        """File and line, from the innermost call outwards."""
        for alias, file, line in _FRAME.findall(location):
            if alias:
                yield from self.frames(self.locations[alias])
            else:
                yield unescape(file), int(line)

    def place(self, location: str = "") -> tuple[str, str, int]:
        """The kernel, and the innermost file and line that are not in Triton's own library."""
        frames = [*self.frames(location), *self.frames(self.location), ("", 0)]
        library = sys.modules["triton"].__path__[0] + os.sep  # not imported: `mark_unwritten` needs no Triton
        return self.name, *next(frame for frame in frames if not frame[0].startswith(library))


@dataclass(eq=False)
class Op:
    module: Module
    name: str
    results: list[str]
    operands: list[str]
    text: str  # all that follows the name, but for the location
    location: str = ""
    regions: list[list[Block]] = field(default_factory=list)
    inputs: tuple[Type, ...] = ()  # these two are known once the op is lowered
    outputs: tuple[Type, ...] = ()

    @functools.cached_property
    def place(self) -> tuple[str, str, int]:
        return self.module.place(self.location)

    def result_types(self) -> tuple[Type, ...]:
        """For an op that is not control flow."""
        return (
            _result_types(self.name, self.text.rpartition(" : ")[2], len(self.results))
            if self.results
            else ()
        )

    @property
    def output(self) -> Type:
        return self.outputs[0]

    @property
    def keyword(self) -> str:
        """The first word after the name: a predicate, an axis of the grid, or the kind of an atomic."""
        return self.text.split()[0].rstrip(",")

    @property
    def string(self) -> str:
        return unescape(_STRING.findall(self.text)[0][1:-1])

    def attribute(self, name: str, default: str = "") -> str:
        found = re.search(rf'\b{name} = (?:array<\w+:? ?([^>]*)>|"?([\w.-]*))', self.text)
        return (found[1] or found[2] or "") if found else default


def read_module(text: str, flushes: bool = True) -> Module:
    module = Module(flushes)
    open_ops: list[Op] = []
    for line in text.splitlines():
        line = line.strip()
        if line.startswith("#"):
            alias, _, location = line.partition(" = ")
            module.locations[alias] = location
        elif line.startswith("^"):
            _start_block(open_ops[-1].regions[-1], line)
        elif line.startswith("}"):
            if line.endswith("{"):
                open_ops[-1].regions.append([Block()])
            else:
                _close(open_ops.pop(), line)
        elif line:
            op = _read_op(module, line)
            if open_ops:
                open_ops[-1].regions[-1][-1].ops.append(op)
            if op.regions:
                open_ops.append(op)
    return module


def _parameters(text: str) -> list[tuple[str, Type]]:
    return [(name, read_types(kind)[0]) for name, kind in _PARAMETER.findall(text)]


def _start_block(region: list[Block], line: str) -> None:
    if not region[-1].ops:
        region.pop()
    region.append(Block(re.split("[(:]", line)[0], _parameters(line)))


def symbol(op: Op) -> str:
    """The function that a `tt.func` defines or a `tt.call` calls."""
    return str(re.findall(r'@("[^"]*"|[^(]*)', op.text)[0].strip('"'))


def _close(op: Op, line: str) -> None:
    tail, _, op.location = line.partition(" loc(")
    op.text += tail
    if op.name == "tt.func":
        op.module.functions[symbol(op)] = op.regions[0]
        if op.keyword == "public":
            op.module.name, op.module.location = symbol(op), op.location


def _read_op(module: Module, line: str) -> Op:
    found = _OP.match(line)
    assert found, line
    defined, name, text = found.groups()
    results: list[str] = []
    for result in defined.split(", ") if defined else ():
        stem, _, count = result.partition(":")
        results += [f"{stem}#{index}" for index in range(int(count))] if count else [stem]
    location, regions = "", []
    blank = _STRING.sub(lambda found: "_" * len(found[0]), text) if '"' in text else text
    if text.endswith("{"):
        regions = [[Block(parameters=_parameters(text) if name == "tt.func" else [])]]
    else:
        # A string may hold anything, so the location is looked for with the strings blanked.
        at = blank.find(" loc(")
        text, location = (text, "") if at < 0 else (text[:at], text[at:])
    return Op(module, name, results, _VALUE.findall(blank), text, location, regions)
