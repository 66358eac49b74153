"""Finds accesses by different programs to one address, where the order matters and nothing fixes it.

A program's run is cut into segments, each of which ends when the program writes an atomic or a flag. Beside
each element of a tensor that the kernel writes, the segments that last touched it are kept. An earlier access
is ordered before a later one if its segment had ended when the later program last read an atomic or a flag.
That is true of every pair that a lock or a flag orders, so those are never blamed. An atomic counts as such a
read or write only if its `sem` and `scope` say so.
"""

from dataclasses import dataclass, field

import numpy as np

from opconform.simulator.errors import Race
from opconform.simulator.ir import Op
from opconform.simulator.memory import Allocation, Memory, Use
from opconform.simulator.values import Array, report

_NEVER = np.iinfo(np.int64).max
_MOST_CELLS = 1 << 26  # of a history that has one for each element, touched or not
_PAGE = 4096  # bytes
_WRITES = int(Use.STORE | Use.UPDATE)
_LOAD, _STORE, _UPDATE = int(Use.LOAD), int(Use.STORE), int(Use.UPDATE)


class Order:
    """Which segments are ordered before which. Program `p` starts in segment `p + 1`, and 0 is nobody."""

    def __init__(self, programs: int, synchronises: bool) -> None:
        self.synchronises = synchronises
        self._shuffler: np.random.Generator | None = None
        if synchronises:
            self._clock, self._count = 1, programs + 1
            self._current = np.arange(1, programs + 1, dtype=np.int32)
            self._acquired = np.zeros(programs, np.int64)
            self._owner = np.arange(-1, programs, dtype=np.int32)
            self._ended = np.full(programs + 1, _NEVER)

    def queue(self, programs: Array) -> Array:
        """The order in which these programs reach an atomic, as positions in `programs`.

        A GPU promises none, and a kernel that counts on one counts on that of the ids. So a launch's first
        queue runs against them. Later ones are shuffled, since two atomics need not agree on an order.
        """
        if self._shuffler is None:
            self._shuffler = np.random.default_rng([len(programs), int(programs[0])])
            return np.argsort(programs)[::-1]
        return self._shuffler.permutation(len(programs))

    def segments(self, programs: Array) -> Array:
        return self._current[programs] if self.synchronises else programs + 1

    def program(self, segments: Array) -> Array:
        return self._owner[segments] if self.synchronises else segments - 1

    def unordered(self, earlier: Array, later: Array) -> Array:
        differ = (earlier != later) & (earlier != 0)
        if not self.synchronises:
            return differ
        program = self._owner[later]
        return differ & (self._owner[earlier] != program) & (self._ended[earlier] > self._acquired[program])

    def synchronise(self, programs: Array, acquire: Array | bool, release: Array | bool) -> None:
        """The programs take their turns in the order given. Each may acquire, release, or do both."""
        if not self.synchronises:
            return
        turns = self._clock + np.arange(len(programs))
        self._clock += len(programs)
        self._acquired[programs] = np.where(acquire, turns, self._acquired[programs])
        ending = np.flatnonzero(np.broadcast_to(release, programs.shape))
        fresh = self._count + np.arange(len(ending))
        self._count += len(ending)
        if self._count > len(self._owner):
            self._owner, self._ended = (
                np.resize(table, 2 * self._count) for table in (self._owner, self._ended)
            )
        self._ended[self._current[programs[ending]]] = turns[ending]
        self._owner[fresh], self._ended[fresh] = programs[ending], _NEVER
        self._current[programs[ending]] = fresh


@dataclass
class _History:
    """For each cell of `width` bytes, by kind of access, the last segment and one other that made it."""

    width: int
    cells: int
    # For a huge tensor, cells exist only for the pages that were touched. This numbers those as they come.
    pages: dict[int, int] | None = None
    last: dict[int, Array] = field(default_factory=dict)
    other: dict[int, Array] = field(default_factory=dict)
    ops: dict[int, dict[Op, None]] = field(default_factory=dict)

    def table(self, tables: dict[int, Array], kind: int) -> Array:
        if kind not in tables:
            tables[kind] = np.zeros(self.cells, np.int32)
        return tables[kind]

    def packed(self, cells: Array) -> Array:
        """Where in the tables the cells with these numbers in the tensor are."""
        if self.pages is None or not len(cells):
            return cells
        pages, per_page = self.pages, _PAGE // self.width
        page = cells >> per_page.bit_length() - 1
        starts = np.flatnonzero(np.diff(page, prepend=-1))
        touched, which = np.unique(page[starts], return_inverse=True)
        places = np.array([pages.setdefault(one, len(pages)) for one in touched.tolist()])
        if len(pages) * per_page > self.cells:
            self.cells = 2 * len(pages) * per_page
            for tables in (self.last, self.other):
                for kind, old in list(tables.items()):
                    tables[kind] = np.zeros(self.cells, np.int32)
                    tables[kind][: len(old)] = old
        return cells + ((places - touched) * per_page)[which].repeat(np.diff(starts, append=len(cells)))

    def byte(self, cell: int) -> int:
        """Where in the tensor that cell of the tables is."""
        page, rest = divmod(cell * self.width, _PAGE)
        return (page if self.pages is None else list(self.pages)[page]) * _PAGE + rest

    def refine(self, width: int) -> None:
        for tables in (self.last, self.other):
            tables.update({kind: table.repeat(self.width // width) for kind, table in tables.items()})
        self.width, self.cells = width, self.cells * self.width // width

    def share(self, kind: int, cells: Array, segments: Array) -> None:
        """Records an access that many programs may make to one cell."""
        last = self.table(self.last, kind)
        before = last.take(cells)
        last[cells] = segments
        after = last.take(cells)
        for displaced in (before, segments) if np.count_nonzero(before) else (segments,):
            lost = (displaced != after) & (displaced != 0)
            if np.count_nonzero(lost):
                self.table(self.other, kind)[cells[lost]] = displaced[lost]


@dataclass
class Access:
    """The lanes of one op that fall in one allocation, as flat arrays."""

    op: Op
    allocation: Allocation
    width: int
    index: Array  # into `allocation.elements(width)`
    segments: Array


_VERBS = {_LOAD: "loads", _STORE: "stores", _UPDATE: "atomically updates"}
_NOUNS = {_LOAD: "a load", _STORE: "a store", _UPDATE: "an atomic"}


def _repeated(array: Array, times: int) -> Array:
    return array.repeat(times) if times > 1 else array


def _as_slice(cells: Array) -> slice | None:
    """If each cell follows the one before it, as in most stores."""
    if cells[-1] - cells[0] == len(cells) - 1 and not np.count_nonzero(cells[1:] <= cells[:-1]):
        return slice(cells[0], cells[-1] + 1)
    return None


class Detector:
    def __init__(self, memory: Memory, grid: tuple[int, int, int], synchronises: bool) -> None:
        programs = grid[0] * grid[1] * grid[2]
        self._memory, self._grid, self._many = memory, grid, programs > 1
        self.order = Order(programs, synchronises and self._many)
        self.weak: Op | None = None  # an atomic on a flag, whose `sem` or `scope` orders nothing

    def watches(self, allocation: Allocation) -> bool:
        """Whether a race is possible: something writes there, and not all accesses are atomic."""
        return self._many and bool(allocation.uses & _WRITES) and bool(allocation.uses & (_LOAD | _STORE))

    def load(self, access: Access) -> None:
        history, cells, segments = self._cells(access, _LOAD)
        self._check(access, _LOAD, (_STORE, _UPDATE), cells, segments)
        history.share(_LOAD, cells, segments)

    def update(self, access: Access) -> None:
        history, cells, segments = self._cells(access, _UPDATE)
        self._check(access, _UPDATE, (_STORE, _LOAD), cells, segments)
        history.share(_UPDATE, cells, segments)

    def store(self, access: Access, wanted: Array) -> None:
        """Makes the store, since the values before and after it decide whether the order matters."""
        history, cells, segments = self._cells(access, _STORE)
        elements, writers = access.allocation.elements(access.width), history.table(history.last, _STORE)
        parts = len(cells) // len(wanted)
        # A store that changes nothing is kept as a load: only a later change can upset it.
        run = _as_slice(cells)
        earlier = writers.take(cells) if run is None else writers[run]
        if access.allocation.uses != _STORE or _LOAD in history.last or np.count_nonzero(earlier):
            same = _repeated(elements.take(access.index) == wanted, parts)
            silent = same if np.count_nonzero(same) else None
            changed = slice(None) if silent is None else ~silent
            if silent is not None:
                history.share(_LOAD, cells[silent], segments[silent])
            self._check(access, _STORE, (_STORE, _LOAD, _UPDATE), cells[changed], segments[changed])
            writers[cells[changed]] = segments[changed]
        elif run is None:
            writers[cells] = segments
        else:  # each lane is the first and the only one at its element
            writers[run] = segments
            elements[access.index if history.pages else slice(access.index[0], access.index[-1] + 1)] = wanted
            return
        elements[access.index] = wanted
        kept = writers.take(cells)
        if np.count_nonzero(kept != segments) and np.count_nonzero(
            rivals := self.order.unordered(kept, segments)
        ):
            if np.count_nonzero(clash := rivals & _repeated(elements.take(access.index) != wanted, parts)):
                self._report(access, _STORE, _STORE, cells[clash], segments[clash], kept[clash])
            # Programs that agree on a value may each read it back, so none of them stays its writer.
            history.share(_LOAD, cells[rivals], kept[rivals])
            history.share(_LOAD, cells[rivals], segments[rivals])
            writers[cells[rivals]] = 0

    def _cells(self, access: Access, kind: int) -> tuple[_History, Array, Array]:
        allocation, width = access.allocation, access.width
        start = allocation.start // 8 * 8
        if allocation.history is None:
            count = (allocation.end - start) // width + 1
            allocation.history = _History(width, count) if count <= _MOST_CELLS else _History(width, 0, {})
        history: _History = allocation.history
        history.ops.setdefault(kind, {})[access.op] = None
        if width < history.width:
            history.refine(width)
        skipped = (allocation.first(width) - start) // width
        cells = access.index + skipped if skipped else access.index
        if width == history.width:
            return history, history.packed(cells), access.segments
        parts = width // history.width
        cells = (cells[:, None] * parts + np.arange(parts)).ravel()
        return history, history.packed(cells), access.segments.repeat(parts)

    def _check(
        self, access: Access, kind: int, rivals: tuple[int, ...], cells: Array, segments: Array
    ) -> None:
        history: _History = access.allocation.history
        for rival in rivals:
            for tables in (history.last, history.other):
                if rival in tables and np.count_nonzero(earlier := tables[rival].take(cells)):
                    clash = self.order.unordered(earlier, segments)
                    if np.count_nonzero(clash):
                        self._report(access, kind, rival, cells[clash], segments[clash], earlier[clash])

    def _report(
        self, access: Access, kind: int, rival: int, cells: Array, ours: Array, theirs: Array
    ) -> None:
        allocation = access.allocation
        history: _History = allocation.history
        if rival not in history.ops:
            rival = _STORE  # one that was kept as a load
        name = self._memory.name(allocation)
        element = (history.byte(int(cells[0])) - allocation.start % 8) // access.width
        one, another = (program_name(int(self.order.program(s[0])), self._grid) for s in (ours, theirs))
        lines = " or ".join(map(str, sorted({op.place[2] for op in history.ops[rival]})))
        nouns = " and ".join(_NOUNS[each] for each in sorted((kind, rival)))
        detail = f"{one} {_VERBS[kind]} element {element}, which {another} {_VERBS[rival]} at line {lines}"
        if self.weak:
            detail += f"; with its sem and scope, the atomic at line {self.weak.place[2]} orders nothing"
        report(Race(f"a race between programs on {name}: {nouns}", detail, *access.op.place))


def program_name(number: int, grid: tuple[int, int, int]) -> str:
    ids = number % grid[0], number // grid[0] % grid[1], number // (grid[0] * grid[1])
    return f"program {number if grid[1:] == (1, 1) else ids}"
