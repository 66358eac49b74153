"""Which cases a run holds, on which backends, and in what batches."""

import functools
import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opconform.adapters.names import shown, unknown
from opconform.adapters.scope import Scope
from opconform.case import Case, seed_for
from opconform.casefile import bundled_files, validate
from opconform.casefile.cases import Ops
from opconform.errors import UsageError
from opconform.generation import DEPTHS
from opconform.reference import OPS, Catalogue
from opconform.reference.graphs import GRAPH
from opconform.reference.op import Op
from opconform.running import tasks
from opconform.running.backends import Backend, by_op
from opconform.running.graphs import graph_cases
from opconform.running.pool import distribute
from opconform.running.runner import Runner
from opconform.running.session import Session

_BUNDLED = (*OPS, GRAPH)
_BATCH_CASES = 128
_BATCH_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Selection:
    paths: Sequence[Path] = ()  # none means the bundled cases and the probes
    ops: Sequence[str] = ()
    keyword: str = ""
    ids: Sequence[str] = ()
    only: str = ""  # "cases" or "probes"
    depth: str = "standard"
    seed: int = 0
    shard: tuple[int, int] = (1, 1)
    implied: frozenset[str] = frozenset()  # the `ops` that only a family brought in, which may select nothing

    def __post_init__(self) -> None:
        if self.depth not in DEPTHS:
            raise UsageError(unknown("depth", self.depth, DEPTHS))
        if self.paths and self.only == "probes":
            raise UsageError("--only probes leaves out the case files that were named")

    @property
    def probes_all(self) -> bool:
        """Whether each kernel of the chosen ops gets all its probes, if not in this shard."""
        return not (self.paths or self.only == "cases" or self.keyword or self.ids)

    def check_ops(self, catalogue: Callable[[], Catalogue]) -> None:
        for op in self.ops:
            if op not in _BUNDLED and op not in catalogue():
                raise UsageError(unknown("op", op, catalogue()))

    def admits(self, case: Case) -> bool:
        return (
            (not self.ops or case.op in self.ops)
            and (not self.ids or case.id in self.ids)
            and (not self.keyword or self.keyword.casefold() in case.id.casefold())
        )

    def in_shard(self, case: Case) -> bool:
        number, shards = self.shard
        return shards == 1 or seed_for(case.id) % shards == number - 1


class WrittenCases:
    """The selected cases of the named files, or else of the bundled ones. Raises CaseFileError."""

    def __init__(self, selection: Selection, catalogue: Ops, taken: Collection[str] = _BUNDLED) -> None:
        """`taken` names the ops whose bundled cases some backend would get."""
        self._selection = selection
        self.counts: Counter[Op] = Counter()  # for each op with selected cases, those in this shard
        self.ids: dict[str, Op] = {}  # of the cases that were asked for by id
        self.sources: set[str] = set()  # the case files, and the .npy files that they read
        if selection.paths:
            self._files = validate(selection.paths, self._note, catalogue)
            self.sources |= {str(file.path) for file in self._files}
            return
        wanted = {op for op in selection.ops or _BUNDLED if op in _BUNDLED}
        paths = bundled_files() if wanted and selection.only != "probes" else []
        self.sources |= set(map(str, paths))
        # Reading them all, and checking what they expect as our own tests do, would double a short run.
        wanted = {"steps" if op == GRAPH else op for op in wanted.intersection(taken)}
        paths = [path for path in paths if not wanted.isdisjoint(re.findall(r"\w+", path.read_text("utf-8")))]
        self._files = validate(paths, self._note, catalogue, claims=False)

    def _note(self, case: Case) -> bool:
        if not self._selection.admits(case):
            return False
        if self._selection.ids:
            self.ids[case.id] = case.declaration
        for spec in (*case.inputs.values(), case.grad):
            if spec and spec.file:
                self.sources.add(spec.file)
        self.counts[case.declaration] += (here := self._selection.in_shard(case))
        return here

    def __iter__(self) -> Iterator[Case]:
        return filter(self._selection.in_shard, filter(self._selection.admits, itertools.chain(*self._files)))


class Suite:
    """The cases of a selection on the backends of a session. Raises UsageError for a mistake in a file."""

    def __init__(self, selection: Selection, session: Session) -> None:
        self.selection, self.session = selection, session
        selection.check_ops(session.catalogue)
        own_only = not selection.paths and all(one.target.kernels for one in session.backends)
        taken = {op for one in session.backends for op in one.ops} if own_only else _BUNDLED
        self._written = [
            (written, [backend for backend in session.backends if backend.name in names])
            for written, names in session.read(functools.partial(WrittenCases, selection, taken=taken))
        ]
        # Unlike the cases of a matrix, these are few enough to keep.
        self._generated = list(filter(selection.admits, self._generate()))

    def __iter__(self) -> Iterator[Case]:
        """Each selected case, with `backends` set to those that it runs on."""
        for written, backends in self._written:
            takers = {op: self._takers(op, backends) for op in written.counts}
            for case in written:
                if len(names := takers[case.declaration]) == len(self.session.backends):
                    yield case
                elif names:
                    yield replace(case, backends=names)
        yield from filter(self.selection.in_shard, self._generated)

    def count(self) -> int:
        """How many results a finished run holds. Raises UsageError for a name that selects nothing."""
        ops, ids = {case.op for case in self._generated}, {case.id for case in self._generated}
        count = sum(len(case.backends or ()) for case in self._generated if self.selection.in_shard(case))
        for written, backends in self._written:
            takers = {op: len(self._takers(op, backends)) for op in written.counts}
            ops |= {op.name for op in takers if takers[op]}
            ids |= {one for one, op in written.ids.items() if takers[op]}
            count += sum(number * takers[op] for op, number in written.counts.items())
        idle = [f"the id {shown(one)}" for one in self.selection.ids if one not in ids]
        idle += [f"the op {op}" for op in self.selection.ops if op not in ops | self.selection.implied]
        if idle or not ops:
            which = f" by {idle[0]}" if idle else ""
            raise UsageError(
                f"no case is selected{which} for these backends; `opconform list cases` shows the ids"
            )
        return count

    def digest(self) -> str:
        """Of the files that hold the cases. All shards of a run have the same."""
        return digest_files({path for written, _ in self._written for path in written.sources}) or "probes"

    def _takers(self, op: Op, backends: Sequence[Backend]) -> frozenset[str]:
        # Nobody wants to hear that their file of two kernels lacks the other bundled ops.
        everyone = bool(self.selection.paths)
        return frozenset(one.name for one in backends if everyone or one.scopes(op) or not one.target.kernels)

    def _generate(self) -> Iterator[Case]:
        selection, backends = self.selection, self.session.backends
        if selection.only != "probes":
            yield from _minimal_cases(backends, own_only=bool(selection.paths))
        for op, takers in by_op(backends, selection.ops).items():
            ids = [one for one in selection.ids if one.startswith(f"{op.name}/")]
            if any("/fuzz-" in one for one in ids):
                from opconform.generation.fuzzing.rounds import cases_by_id

                yield from cases_by_id(ids, {one.name: one.scopes(op) for one in takers})
            if not selection.paths and selection.only != "cases" and (ids or not selection.ids):
                yield from self._probes(op, takers)
        if GRAPH in (selection.ops or _BUNDLED):
            yield from graph_cases(selection, backends)

    def _probes(self, op: Op, backends: Sequence[Backend]) -> Iterator[Case]:
        from opconform.generation.probes import probe_cases

        depth, seed = self.selection.depth, self.selection.seed

        def from_worker(backend: str, scope: Scope) -> list[Case] | None:
            if not (scope.kernel and (scope.conditional or scope.example_sizes or op.origin)):
                return None
            [cases] = distribute(_fitted_probes, [(backend, scope, depth, seed)], self.session, 1)
            return cases

        scopes = {backend.name: backend.scopes(op) for backend in backends}
        return probe_cases(scopes, op.name, depth, seed, from_worker)


def _fitted_probes(
    runner: Runner, backends: Sequence[Backend], item: tuple[str, Scope, str, int]
) -> Iterator[list[Case]]:
    name, scope, depth, seed = item
    backend = next(one for one in backends if one.name == name)
    [reply] = runner.ask(backend, tasks.probes, [(scope, depth, seed)])
    if reply.kind != "answer":
        raise UsageError(f"the probes of {scope.kernel} on {name} could not be made: {reply.message}")
    yield reply.cases


def digest_files(paths: Iterable[str | Path]) -> str:
    digests = []
    for path in paths:
        with open(path, "rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(sorted(digests))


def _minimal_cases(backends: Sequence[Backend], own_only: bool) -> Iterator[Case]:
    """The case of each known fault, which tells whether the fault is still there."""
    cases: dict[tuple[str, Op], Case] = {}
    for backend in backends:
        for fault in backend.own_faults if own_only else backend.known:
            key = fault.case.id, fault.case.declaration
            names = cases[key].backends if key in cases else None
            cases[key] = replace(fault.case, backends=frozenset({backend.name, *(names or ())}))
    yield from cases.values()


def batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Batches small enough that a runner can hold all their inputs and expectations."""
    batch: list[Case] = []
    held = 0
    for case in cases:
        elements = sum([math.prod(spec.shape) for spec in case.inputs.values() if spec.layout != "coo"])
        if batch and (len(batch) == _BATCH_CASES or held + elements > _BATCH_ELEMENTS):
            yield batch
            batch, held = [], 0
        batch.append(case)
        held += elements
    if batch:
        yield batch
