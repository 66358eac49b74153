"""Which cases a run holds, on which backends, and in what batches."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opconform.adapters.names import shown, unknown
from opconform.adapters.scope import Scope
from opconform.case import Case, seed_for
from opconform.casefile import bundled_files, validate
from opconform.errors import UsageError
from opconform.reference import OPS
from opconform.running.backends import Backend
from opconform.running.bench import Bench
from opconform.running.lane import Lane
from opconform.running.pool import spread

DEPTHS = ("quick", "standard", "deep")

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

    def __post_init__(self) -> None:
        for op in self.ops:
            if op not in OPS:
                raise UsageError(unknown("op", op, OPS))
        if self.depth not in DEPTHS:
            raise UsageError(unknown("depth", self.depth, DEPTHS))
        if self.paths and self.only == "probes":
            raise UsageError("--only probes leaves out the case files that were named")

    @property
    def probes_all(self) -> bool:
        """Whether each kernel of the chosen ops gets all its probes, if not in this shard."""
        return not (self.paths or self.only == "cases" or self.keyword or self.ids)

    def admits(self, case: Case) -> bool:
        return (
            (not self.ops or case.op in self.ops)
            and (not self.ids or case.id in self.ids)
            and (not self.keyword or self.keyword.casefold() in case.id.casefold())
        )

    def in_shard(self, case: Case) -> bool:
        number, shards = self.shard
        return shards == 1 or seed_for(case.id) % shards == number - 1


class Plan:
    """Loads and checks the case files at once, so that mistakes show before any backend is waited for."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._counts: Counter[str] = Counter()  # for each op with selected written cases, those in this shard
        self._ids: dict[str, str] = {}  # the op of each written case that was asked for by its id
        self._arrays: set[str] = set()  # the .npy files that they read
        self._made: list[Case] | None = None
        paths = selection.paths or (bundled_files() if selection.only != "probes" else ())
        self._written = validate(paths, self._note)

    def _note(self, case: Case) -> bool:
        if not self.selection.admits(case):
            return False
        if self.selection.ids:
            self._ids[case.id] = case.op
        for spec in (*case.inputs.values(), case.grad):
            if spec and spec.file:
                self._arrays.add(spec.file)
        self._counts[case.op] += (here := self.selection.in_shard(case))
        return here

    def written_cases(self) -> Iterator[Case]:
        return filter(self.selection.in_shard, filter(self.selection.admits, itertools.chain(*self._written)))

    def cases(self, bench: Bench) -> Iterator[Case]:
        """Each selected case, with `backends` set to those that it runs on."""
        takers = {op: self._takers(op, bench.backends) for op in self._counts}
        for case in self.written_cases():
            if len(takers[case.op]) == len(bench.backends):
                yield case
            elif takers[case.op]:
                yield replace(case, backends=takers[case.op])
        yield from filter(self.selection.in_shard, self._generated(bench))

    def count(self, bench: Bench) -> int:
        """How many results a finished run holds. Raises UsageError for a name that selects nothing."""
        generated, chosen = self._generated(bench), self.selection
        takers = {op: len(self._takers(op, bench.backends)) for op in self._counts}
        ops = {op for op in takers if takers[op]} | {case.op for case in generated}
        ids = {one for one, op in self._ids.items() if takers[op]} | {case.id for case in generated}
        idle = [f"the id {shown(one)}" for one in chosen.ids if one not in ids]
        idle += [f"the op {op}" for op in chosen.ops if op not in ops]
        if idle or not ops:
            which = f" by {idle[0]}" if idle else ""
            raise UsageError(
                f"no case is selected{which} for these backends; `opconform list cases` shows the ids"
            )
        count = sum(number * takers[op] for op, number in self._counts.items())
        return count + sum(len(case.backends or ()) for case in generated if chosen.in_shard(case))

    def digest(self) -> str:
        """Of the files that hold the cases. All shards of a run have the same."""
        return digest_files({*self._arrays, *(str(file.path) for file in self._written)}) or "probes"

    def _takers(self, op: str, backends: Sequence[Backend]) -> frozenset[str]:
        # Nobody wants to hear that their file of two kernels lacks the other ops.
        named = self.selection.paths
        return frozenset(one.name for one in backends if named or op in one.routes or not one.target.kernels)

    def _generated(self, bench: Bench) -> list[Case]:
        """Unlike the cases of a matrix, these are few enough to keep."""
        if self._made is None:
            self._made = list(filter(self.selection.admits, self._generate(bench)))
        return self._made

    def _generate(self, bench: Bench) -> Iterator[Case]:
        selection = self.selection
        if selection.only != "probes":
            yield from _minimal_cases(bench.backends, own_only=bool(selection.paths))
        if any("/fuzz-" in case_id for case_id in selection.ids):
            from opconform.generation.fuzzing.rounds import cases_by_id

            yield from cases_by_id(selection.ids, bench.backends)
        if not selection.paths and selection.only != "cases":
            yield from self._probes(bench)

    def _probes(self, bench: Bench) -> Iterator[Case]:
        from opconform.generation.probes import probe_cases

        depth, seed, ids = self.selection.depth, self.selection.seed, self.selection.ids

        def from_worker(backend: str, scope: Scope) -> list[Case] | None:
            if not scope.conditional:
                return None
            [cases] = spread(_probes_for_predicate, [(backend, (scope, depth, seed))], bench, 1)
            return cases

        for op in dict.fromkeys(self.selection.ops or OPS):
            scopes = {
                b.name: [route.scope for route in b.routes[op]] for b in bench.backends if op in b.routes
            }
            if scopes and (not ids or any(case.startswith(f"{op}/") for case in ids)):
                yield from probe_cases(scopes, op, depth, seed, from_worker)


def _probes_for_predicate(
    lane: Lane, backends: Sequence[Backend], item: tuple[str, Any]
) -> Iterator[list[Case] | None]:
    """Probes are fitted to a kernel's `supports`, which exists only in its worker."""
    name, request = item
    backend = next(one for one in backends if one.name == name)
    [reply] = lane.worker(backend.target).run(backend.adapter, [request], "probes")
    yield reply.cases


def digest_files(paths: Iterable[str | Path]) -> str:
    digests = []
    for path in paths:
        with open(path, "rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "".join(sorted(digests))


def _minimal_cases(backends: Sequence[Backend], own_only: bool) -> Iterator[Case]:
    """The case of each known fault, which tells whether the fault is still there."""
    cases: dict[str, Case] = {}
    for backend in backends:
        for fault in backend.own_faults if own_only else backend.known:
            names = cases[fault.case.id].backends if fault.case.id in cases else None
            cases[fault.case.id] = replace(fault.case, backends=frozenset({backend.name, *(names or ())}))
    yield from cases.values()


def batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Batches small enough that a lane can hold all their inputs and expectations."""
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
