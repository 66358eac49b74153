"""Atomic updates. Lanes that share an address take their turns, program by program."""

import re
from collections.abc import Callable

import numpy as np

from opconform.simulator import floats
from opconform.simulator.accesses import ALL, lanes_of
from opconform.simulator.errors import Unsupported
from opconform.simulator.ir import Op
from opconform.simulator.memory import Use
from opconform.simulator.scheduler import Programs
from opconform.simulator.values import (
    UNSIGNED,
    Array,
    Origins,
    Partial,
    Rule,
    Source,
    Value,
    general,
    unsigned,
)

# Takes the elements, an index into them and the operands of each lane. Gives what each lane found.
Update = Callable[..., Array]

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "fadd": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": np.maximum,
    "umin": np.minimum,
}


def _queues(index: Array) -> tuple[Array, Array, Array]:
    """The lanes sorted by address, and for each address where its lanes start and how many they are."""
    order = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.diff(index[order], prepend=-1))
    return order, starts, np.diff(starts, append=len(index))


def _accumulating(ufunc: np.ufunc, used: bool) -> Update:
    def update(elements: Array, index: Array, values: Array) -> Array:
        if not used:
            ufunc.at(elements, index, values)
            return values
        found = np.empty_like(values)
        order, starts, counts = _queues(index)
        for count in np.unique(counts):
            lanes = order[starts[counts == count, None] + np.arange(count)]
            at = index[lanes[:, 0]]
            running = ufunc.accumulate(np.column_stack([elements[at], values[lanes]]), 1, values.dtype)
            found[lanes], elements[at] = running[:, :-1], running[:, -1]
        return found

    return update


def _flushing(add: Update) -> Update:
    """The instruction that adds float32 takes subnormals for zeros."""

    def update(elements: Array, index: Array, values: Array) -> Array:
        found = add(elements, index, floats.flushed(values))
        elements[index] = floats.flushed(elements[index])
        return found

    return update


def _exchange(elements: Array, index: Array, values: Array) -> Array:
    order, starts, counts = _queues(index)
    found, firsts = np.empty_like(values), order[starts]
    found[order[1:]] = values[order[:-1]]
    found[firsts] = elements[index[firsts]]
    elements[index[firsts]] = values[order[starts + counts - 1]]
    return found


def _compare_and_swap(elements: Array, index: Array, expected: Array, values: Array) -> Array:
    """Each round settles, for every address, the lanes up to the first that changes it."""
    found, left = np.empty_like(values), np.arange(len(index))
    while len(left):
        at = index[left]
        found[left] = current = elements[at]
        changing = left[(current == expected[left]) & (current != values[left])]
        if not len(changing):
            break
        addresses, first = np.unique(index[changing], return_index=True)
        winners = changing[first]
        elements[addresses] = values[winners]
        nearest = np.searchsorted(addresses, at).clip(max=len(addresses) - 1)
        left = left[(addresses[nearest] == at) & (left > winners[nearest])]
    return found


def _in_turn(update: Update, turns: Array, elements: Array, index: Array, *operands: Array) -> Array:
    """`update`, with the lanes taken in the order of their `turns`."""
    order = np.argsort(turns, kind="stable")
    found = np.empty_like(operands[0])
    found[order] = update(elements, index[order], *[operand[order] for operand in operands])
    return found


def _semantics(op: Op) -> tuple[bool, bool]:
    """Whether the atomic acquires and whether it releases, as other programs see it."""
    ((sem, scope),) = re.findall(r"\b(relaxed|acquire|release|acq_rel), (cta|gpu|sys),", op.text)
    shared = scope != "cta"
    return shared and sem in ("acquire", "acq_rel"), shared and sem in ("release", "acq_rel")


def atomic(op: Op, origins: Origins, used: bool) -> Rule:
    """`used` says whether anything reads the result. Only then can the atomic order other accesses."""
    dtype, swaps = op.output.dtype, op.name == "tt.atomic_cas"
    width, stale = dtype.itemsize, origins.add(Source.UNWRITTEN, op)
    kind = "cas" if swaps else op.keyword
    working = dtype if kind in ("fadd", "max", "min") else UNSIGNED[width]
    if kind in _UFUNCS:
        update = _accumulating(_UFUNCS[kind], used)
        update = _flushing(update) if working == floats.F32 else update
    elif kind in ("cas", "exch"):
        update = _compare_and_swap if swaps else _exchange
    else:
        raise Unsupported(f"the atomic {kind}", *op.place)
    acquires, releases = _semantics(op)
    commutes = kind in _UFUNCS and not used

    def run(programs: Programs, pointer: Value, *given: Value) -> Value:
        masked = not swaps and len(given) == 2
        live = origins.require(given[1], "the mask of an atomic", op) if masked else None
        addresses = origins.require(pointer, "an address", op, live)
        lanes = lanes_of(op, programs, live, whole=True)
        operands = [
            lanes.of(origins.require(v, "an atomic", op, live)).view(working) for v in given[: 1 + swaps]
        ]
        launch, numbers = programs.launch, programs.numbers
        queue = ALL if commutes or len(numbers) == 1 else launch.races.order.queue(numbers)
        turns = lanes.by_program(np.argsort(queue)) if isinstance(queue, np.ndarray) else None
        found, origin = np.zeros(len(operands[0]), working), np.zeros(len(operands[0]), np.uint16)
        for allocation, index, part in lanes.locate(addresses, width, "atomic update"):
            elements = allocation.elements(width)
            old = elements.take(index)
            if allocation.poisoned and (unwritten := allocation.unwritten(index, old, dtype)) is not None:
                origin[part] = unwritten * stale
                if kind != "exch":
                    origins.require(Partial(old, origin), "an atomic", op)
            arguments = elements.view(working), index, *[operand[part] for operand in operands]
            found[part] = update(*arguments) if turns is None else _in_turn(update, turns[part], *arguments)
            if allocation.uses & Use.POLL and not (releases or (acquires and used)):
                launch.races.weak = op
            changed = elements.take(index) != old
            launch.memory.changes += bool(np.count_nonzero(changed))
            if launch.races.watches(allocation):
                for access in lanes.accesses(allocation, width, index, part):
                    access.index, access.segments = index[changed], access.segments[changed]
                    launch.races.update(access)
        if launch.races.order.synchronises:
            active = lanes.programs_with(np.ones(len(found), bool))
            wrote = lanes.programs_with(unsigned(found) == operands[0]) if swaps else active
            acquired, released = active & (used and acquires), wrote & releases
            launch.races.order.synchronise(numbers[queue], acquired[queue], released[queue])
        result = lanes.block(found).view(dtype)
        return Partial(result, lanes.block(origin)) if np.count_nonzero(origin) else result

    return general(run, contextual=True)
