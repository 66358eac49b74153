"""Loads and stores. Every lane is checked against its tensor before any memory is touched."""

import ast
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opconform.simulator.errors import OutOfBounds
from opconform.simulator.ir import Op
from opconform.simulator.memory import ADDRESS, TAG, TRAFFIC, Allocation, Use
from opconform.simulator.races import Access, program_name
from opconform.simulator.scheduler import Programs
from opconform.simulator.values import (
    UNSIGNED,
    Array,
    Builder,
    Origins,
    Partial,
    Rule,
    Source,
    Value,
    data_of,
    general,
    joint_origin,
    report,
    spread,
    unsigned,
    with_origin,
)

ALL = slice(None)
_POLL = int(Use.POLL)
_SHIFTS = {1: 0, 2: 1, 4: 2, 8: 3}


@dataclass(slots=True)
class Lanes:
    """The lanes of an access that are not masked off, in a flat order."""

    op: Op
    programs: Programs
    shape: tuple[int, ...]
    mask: Array | None  # of `shape`

    def of(self, array: Array) -> Array:
        whole = spread(array, self.shape)
        return whole.ravel() if self.mask is None else whole[self.mask]

    def block(self, flat: Array, rest: Array | None = None) -> Array:
        """The inverse of `of`, with `rest`, or zero, in the masked lanes."""
        if self.mask is None:
            return flat.reshape(self.shape)
        whole = np.zeros(self.shape, flat.dtype)
        if rest is not None:
            whole[...] = rest
        whole[self.mask] = flat
        return whole

    def by_program(self, values: Array) -> Array:
        """For each lane, its program's entry in `values`."""
        return self.of(values[: self.shape[0]].reshape(-1, *[1] * (len(self.shape) - 1)))

    def programs_with(self, flags: Array) -> Array:
        """Whether each program has a lane whose flag is set."""
        return np.logical_or.reduce(self.block(flags).reshape(self.shape[0], -1), 1)

    def accesses(self, allocation: Allocation, width: int, index: Array, part: Any) -> Iterator[Access]:
        """For the race detector. Of programs that all do the same, the first and the last stand for all."""
        segments = self.programs.launch.races.order.segments(self.programs.numbers)
        for some in (segments,) if len(segments) == self.shape[0] else (segments[:1], segments[-1:]):
            yield Access(self.op, allocation, width, index, self.by_program(some)[part])

    def locate(self, pointer: Array, width: int, verb: str) -> list[tuple[Allocation, Array, Any]]:
        """Each allocation that is reached, the indices into its elements, and which lanes those are."""
        addresses = self.of(pointer)
        if not len(addresses):
            return []
        tag = int(addresses[0]) >> TAG
        if argument := self.programs.launch.memory.arguments.get(tag):
            if (traffic := TRAFFIC.get()) is not None:
                traffic[argument.name, verb] += (
                    len(addresses) * width * len(self.programs.numbers) // self.shape[0]
                )
            allocation = argument.allocation
            offsets = unsigned(addresses - (tag << TAG | allocation.first(width)))
            # The lanes' bits together show a misaligned lane, and cost less to find than their maximum.
            bits, limit = int(np.bitwise_or.reduce(offsets)), allocation.elements(width).nbytes
            if not bits % width and (bits < limit or np.maximum.reduce(offsets) < limit):
                return [(allocation, offsets.view(np.int64) >> _SHIFTS[width], ALL)]
        return list(self._locate_each(addresses, width, verb))

    def _locate_each(
        self, addresses: Array, width: int, verb: str
    ) -> Iterator[tuple[Allocation, Array, Any]]:
        launch = self.programs.launch
        tags, left = (addresses + (1 << TAG - 1)) >> TAG, np.arange(len(addresses))
        while len(left):
            tag = int(tags[left[0]])
            argument = launch.memory.arguments.get(tag)
            allocation = argument.allocation if argument else launch.memory.holding(int(addresses[left[0]]))
            ours = tags[left] == tag
            inside = np.zeros_like(ours)
            if allocation:
                offsets = addresses[left] - (tag << TAG | allocation.first(width))
                inside = (unsigned(offsets) < allocation.elements(width).nbytes) & (offsets % width == 0)
                if inside.any():
                    yield allocation, offsets[inside] // width, left[inside]
            if not argument and inside[0]:
                ours = inside  # the other addresses may be in other tensors
            elif len(stray := left[ours & ~inside]):
                number = int(self.by_program(self.programs.numbers)[stray[0]])
                cause, detail = _describe(int(addresses[stray[0]]) - (tag << TAG), argument, width, verb)
                report(OutOfBounds(cause, f"{program_name(number, launch.grid)} {detail}", *self.op.place))
            left = left[~ours]


def _describe(address: int, argument: Any, width: int, verb: str) -> tuple[str, str]:
    access = f"an {verb}" if verb.startswith("a") else f"a {verb}"
    if address % width:
        return f"a misaligned {verb}", f"reaches {width} bytes at an address that is no multiple of that"
    if argument is None:
        return f"{access} outside every tensor", f"reaches the address {address & ADDRESS:#x}"
    allocation = argument.allocation
    at, first, end = (
        (byte - argument.address) // width for byte in (address, allocation.start, allocation.end)
    )
    extent = f"only {first} to {end - 1} exist" if end > first else "the tensor is empty"
    hint = "; a 32-bit offset may have wrapped" if -(2**31) <= at < -(2**30) else ""
    return f"{access} outside {argument.name}", f"reaches element {at}, and {extent}{hint}"


def lanes_of(op: Op, programs: Programs, mask: Array | None, *arrays: Array, whole: bool = False) -> Lanes:
    """An axis along which nothing varies keeps length 1, unless the access is to be `whole`."""
    if mask is not None and np.count_nonzero(mask) == mask.size:
        mask = None
    shape = (len(programs.numbers), *op.inputs[0].shape) if whole else arrays[0].shape
    for array in () if whole else (*arrays[1:], mask):
        if array is not None and array.shape != shape:
            shape = tuple(map(max, shape, array.shape))
    return Lanes(op, programs, shape, None if mask is None else spread(mask, shape))


def is_flag(op: Op, allocation: Allocation) -> bool:
    """A scalar in a tensor that the kernel polls is taken for a flag or a lock, however it is accessed."""
    return bool(allocation.uses & _POLL) and op.inputs[0].size == 1


@functools.lru_cache(256)
def _boundary_checks(file: str) -> list[range]:
    """The lines of loads through block pointers. In the IR they are masked loads like any other."""
    text = "".join(linecache.getlines(file))
    if "boundary_check" not in text:
        return []
    return [
        range(node.lineno, (node.end_lineno or node.lineno) + 1)
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and any(keyword.arg == "boundary_check" for keyword in node.keywords)
    ]


def is_volatile(op: Op) -> bool:
    """Whether a load goes to memory each time, and so can see a flag change."""
    return op.name != "tt.load" or op.attribute("isVolatile") == "true" or "= cv" in op.text


def _load(op: Op, origins: Origins) -> Rule:
    dtype, volatile = op.output.dtype, is_volatile(op)
    width, stale = dtype.itemsize, origins.add(Source.UNWRITTEN, op)
    masked = None
    # Libraries count on zeros from a block pointer, and Triton's own lowering of it gives no choice.
    if len(op.inputs) == 2 and not any(op.place[2] in lines for lines in _boundary_checks(op.place[1])):
        masked = origins.add(Source.MASKED, op)

    def load(
        programs: Programs, pointer: Value, mask: Value | None = None, other: Value | None = None
    ) -> Value:
        live = None if mask is None else data_of(mask)
        addresses = origins.require(pointer, "an address", op, live)
        rest = None if other is None else data_of(other)
        lanes = lanes_of(op, programs, live, addresses, *[] if rest is None else [rest])
        races, located = programs.launch.races, lanes.locate(addresses, width, "load")
        undefined = [mask] if isinstance(mask, Partial) else []
        if len(located) != 1 or located[0][2] is not ALL:
            flat = np.zeros(len(lanes.of(addresses)), UNSIGNED[width])
        for allocation, index, part in located:
            bits = allocation.elements(width).take(index)
            if part is ALL:
                flat = bits
            else:
                flat[part] = bits
            if allocation.poisoned and (unwritten := allocation.unwritten(index, bits, dtype)) is not None:
                origin = np.zeros(len(flat), np.uint16)
                origin[part] = unwritten * stale
                undefined.append(Partial(flat, lanes.block(origin)))
            if volatile or is_flag(op, allocation):
                races.order.synchronise(programs.numbers, acquire=True, release=False)
            elif races.watches(allocation):
                for access in lanes.accesses(allocation, width, index, part):
                    races.load(access)
        result = lanes.block(flat, None if rest is None else unsigned(rest))
        result = result != 0 if dtype.kind == "b" else result.view(dtype)
        if lanes.mask is not None and live is not None:
            if masked:
                undefined.append(Partial(result, ~live * masked))
            elif isinstance(other, Partial):
                undefined.append(Partial(result, ~live * other.origin))
        return with_origin(result, joint_origin(undefined)) if undefined else result

    return general(load, contextual=True)


def _initialises(op: Op, allocation: Allocation, index: Array) -> bool:
    """A flag's first value is no signal. Something else must order other programs' atomics after it."""
    dtype = op.inputs[1].dtype
    bits = allocation.elements(dtype.itemsize).take(index)
    return allocation.poisoned and allocation.unwritten(index, bits, dtype) is not None


def _store(op: Op, origins: Origins) -> Rule:
    width, atomic = op.inputs[1].dtype.itemsize, op.name == "tt.atomic_store"

    def store(programs: Programs, pointer: Value, value: Value, mask: Value | None = None) -> None:
        live = None if mask is None else origins.require(mask, "the mask of a store", op)
        addresses = origins.require(pointer, "an address", op, live)
        data = unsigned(origins.require(value, "a store", op, live))
        lanes = lanes_of(op, programs, live, addresses, data)
        launch, flat = programs.launch, lanes.of(data)
        for allocation, index, part in lanes.locate(addresses, width, "store"):
            elements, bits = allocation.elements(width), flat[part]
            if atomic or (is_flag(op, allocation) and not _initialises(op, allocation, index)):
                launch.memory.changes += bool(np.count_nonzero(elements.take(index) != bits))
                elements[index] = bits
            else:
                launch.memory.changes += 1
                if launch.races.watches(allocation):
                    for access in lanes.accesses(allocation, width, index, part):
                        launch.races.store(access, bits)
                else:
                    elements[index] = bits
            if atomic or allocation.uses & _POLL:
                launch.races.order.synchronise(programs.numbers, acquire=False, release=True)

    return general(store, contextual=True)


BUILDERS: dict[str, Builder] = {
    "tt.load": _load,
    "tt.atomic_load": _load,
    "tt.store": _store,
    "tt.atomic_store": _store,
}
