"""Runs the programs of a launch side by side.

Programs at the same place form a group, which runs each op once for all of them. A group splits where its
programs disagree on a branch. The group that is furthest behind always runs next, so the parts meet again
where the branches join. A group that may be waiting for another program steps aside at the end of its loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opconform.simulator.budget import Budget, current
from opconform.simulator.errors import Deadlock
from opconform.simulator.ir import Op
from opconform.simulator.memory import Memory
from opconform.simulator.races import Detector
from opconform.simulator.values import (
    Array,
    Origins,
    Partial,
    Value,
    data_of,
    joint_origin,
    rearranged,
    spread,
)

MULTIPROCESSORS = 132  # of an H100
RESIDENT = 32 * MULTIPROCESSORS  # more programs than this never run at once
# After so many turns that change no memory, a loop that still counts is taken to wait for later programs.
_IDLE_TURNS = 64
_SAMPLE = 128  # once one in so many programs has run, the work of the others is foreseen

Registers = list[Any]  # the first holds the group's `Programs`


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]
    memory: Memory
    races: Detector


@dataclass(frozen=True, slots=True)
class Programs:
    launch: Launch
    numbers: Array  # of the programs in a group, with the first axis of the grid varying fastest


@dataclass(frozen=True)
class Loop:
    op: Op
    patience: int  # how many rounds it runs before it lets other programs go on


@dataclass(eq=False, slots=True)
class BasicBlock:
    """Steps, then a jump to `target`, or to `otherwise` where `condition` is false. No target is a return."""

    number: int = -1
    steps: list[Callable[[Registers], None]] = field(default_factory=list)
    lanes: int = 0  # that its steps take in one program
    live: Sequence[int] = ()  # the registers that matter on entry
    target: "BasicBlock | None" = None
    otherwise: "BasicBlock | None" = None
    condition: int = 0
    branch: Op | None = None
    loop: Loop | None = None  # if the jump goes back


@dataclass(frozen=True)
class Routine:
    entry: BasicBlock
    registers: Registers  # with the constants in place; the parameters come after the programs
    results: Sequence[int]
    origins: Origins

    def start(self, programs: Programs | None, arguments: Sequence[Value]) -> Registers:
        return [programs, *arguments, *self.registers[1 + len(arguments) :]]


def _subset(routine: Routine, registers: Registers, live: Sequence[int], chosen: Array) -> Registers:
    def pick(array: Array) -> Array:
        return array if len(array) == 1 else array[chosen]

    part = routine.registers.copy()
    part[0] = Programs(registers[0].launch, registers[0].numbers[chosen])
    for register in live:
        value = registers[register]
        part[register] = (
            Partial(pick(value.data), pick(value.origin)) if type(value) is Partial else pick(value)
        )
    return part


def _merged(groups: list[Registers], live: Sequence[int]) -> Registers:
    whole = groups[0]
    if len(groups) == 1:
        return whole
    numbers = [group[0].numbers for group in groups]

    def join(*arrays: Array) -> Array:
        block = np.broadcast_shapes(*{array.shape[1:] for array in arrays})
        return np.concatenate([spread(a, (len(n), *block)) for a, n in zip(arrays, numbers, strict=True)])

    for register in live:
        values = [group[register] for group in groups]
        if any(value is not values[0] for value in values):
            whole[register] = rearranged(join, *values)
    whole[0] = Programs(whole[0].launch, np.concatenate(numbers))
    return whole


Places = dict[BasicBlock, list[Registers]]


def _advance(
    routine: Routine, ready: Places, finished: list[Registers] | None = None, budget: Budget | None = None
) -> Places:
    """Runs the groups until each has returned or stepped aside, and gives those that stepped aside."""
    waiting: Places = {}
    while ready:
        block: Any = min(ready, key=lambda place: place.number)
        registers = _merged(ready.pop(block), block.live)
        rounds = 0
        while True:
            if budget:
                budget.spend(block.lanes * len(registers[0].numbers))
            for step in block.steps:
                step(registers)
            following = block.target
            if block.otherwise is not None:
                taken = registers[block.condition]
                if type(taken) is Partial:
                    taken = routine.origins.require(taken, "a branch", block.branch)
                count = np.count_nonzero(taken)
                if not count:
                    following = block.otherwise
                elif count < len(taken):
                    for side, chosen in ((following, taken), (block.otherwise, ~taken)):
                        part = _subset(routine, registers, side.live, np.flatnonzero(chosen))
                        ready.setdefault(side, []).append(part)
                    break
            elif following is None:
                if finished is not None:
                    finished.append(registers)
                break
            elif block.loop is not None:
                rounds += 1
                if rounds >= block.loop.patience:
                    following.branch = block.loop.op
                    waiting.setdefault(following, []).append(registers)
                    break
            block = following
            if ready and any(place.number <= block.number for place in ready):
                ready.setdefault(block, []).append(registers)
                break
    return waiting


def _state(waiting: Places) -> dict[BasicBlock, list[Array]]:
    for block, groups in waiting.items():
        groups[:] = [_merged(groups, block.live)]
    return {
        block: [group[0].numbers, *[data_of(group[register]) for register in block.live]]
        for block, (group,) in waiting.items()
    }


def _unchanged(before: dict[BasicBlock, list[Array]], after: dict[BasicBlock, list[Array]]) -> bool:
    return before.keys() == after.keys() and all(
        a is b or a.tobytes() == b.tobytes()
        for block in before
        for a, b in zip(before[block], after[block], strict=True)
    )


def run(routine: Routine, launch: Launch, arguments: Sequence[Value], wave: int) -> None:
    """Runs the grid in waves of `wave` programs. A wave that waits stays, and the next one joins it."""
    total = launch.grid[0] * launch.grid[1] * launch.grid[2]
    starts = iter(range(0, total, wave))
    waiting: Places = {}
    budget = current()
    spent_before = budget.spent if budget else 0

    def admit() -> bool:
        if (start := next(starts, None)) is not None:
            if budget and start * _SAMPLE >= total:
                budget.expect((budget.spent - spent_before) * (total - start) / start)
            numbers = np.arange(start, min(start + wave, total), dtype=np.int32)
            waiting.setdefault(routine.entry, []).append(routine.start(Programs(launch, numbers), arguments))
        return start is not None

    before: dict[BasicBlock, list[Array]] = {}
    idle = 0
    while waiting or admit():
        changes = launch.memory.changes
        waiting = _advance(routine, waiting, budget=budget)
        after = _state(waiting)
        idle = idle + 1 if waiting and changes == launch.memory.changes else 0
        stuck = idle > 0 and _unchanged(before, after)
        before = after
        if stuck or idle >= _IDLE_TURNS:
            idle, resident = 0, sum(len(state[0]) for state in after.values())
            if not (resident < RESIDENT and admit()) and stuck:
                loop = next(iter(waiting)).branch
                assert loop is not None
                detail = f"{resident} of {total} programs wait, and nothing changes"
                raise Deadlock("a loop never ends", detail, *loop.place)


def call(routine: Routine, arguments: Sequence[Value]) -> Sequence[Value]:
    """Applies a function of scalars to every lane of `arguments`, which have one shape."""
    if routine.entry.target is None:
        registers = routine.start(None, arguments)
        for step in routine.entry.steps:
            step(registers)
        return [registers[register] for register in routine.results]
    # It branches, so each lane is run as a program. A lane with any undefined argument has undefined results.
    arrays = np.broadcast_arrays(*map(data_of, arguments))
    lanes = Programs(None, np.arange(arrays[0].size))  # type: ignore[arg-type]
    ready = {routine.entry: [routine.start(lanes, [array.ravel() for array in arrays])]}
    finished: list[Registers] = []
    while ready:
        ready = _advance(routine, ready, finished)
    whole = _merged(finished, routine.results)
    order = np.argsort(whole[0].numbers)

    def restored(array: Array) -> Array:
        return spread(array, order.shape)[order].reshape(arrays[0].shape)

    results = [rearranged(restored, whole[register]) for register in routine.results]
    if Partial in map(type, arguments):
        return [Partial(data_of(result), joint_origin([result, *arguments])) for result in results]
    return results
