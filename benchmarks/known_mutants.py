"""Do the bundled known faults hide new ones? Spoil the libraries' answers on the calls that entries cover.

    python benchmarks/known_mutants.py numpy torch --depth standard

A mutant is absorbed if its verdict is `known`. Only entries about garbage should absorb any.
"""

import argparse
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opconform.case import Case
from opconform.judging.criteria import Criteria
from opconform.judging.judge import Judgement, judge
from opconform.judging.known import KnownFault
from opconform.judging.prepared import PreparedCase
from opconform.reference import OPS, Expectation
from opconform.reference.model.dtypes import Array
from opconform.running.backends import Backend
from opconform.running.session import Session, Settings
from opconform.running.suite import Selection, Suite
from opconform.workers.execution import execute
from opconform.workers.targets import find_target
from opconform.workers.wire import Reply


@dataclass(frozen=True)
class Answered:
    case: Case
    expectation: Expectation
    criteria: Criteria
    reply: Reply

    def judged(self, known: Sequence[KnownFault], outputs: dict[str, Array] | None = None) -> Judgement:
        reply = replace(self.reply, outputs={**self.reply.outputs, **(outputs or {})})
        return judge(self.expectation, reply, self.criteria, known, diagnosis=False)


def widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def spoilt(got: Array) -> Iterator[tuple[str, Array]]:
    """Wrong answers that differ from `got` by a tenth or more in some element."""
    wide = widened(np.atleast_2d(got).reshape(-1, got.shape[-1] if got.ndim > 1 else 1))
    finite = np.where(np.isfinite(wide), wide, 0)
    scaled, swapped = wide.copy(), wide.copy().reshape(-1)
    scaled[np.abs(finite).max(1).argmax()] *= 0.75
    ends = [finite.argmin(), finite.argmax()]
    swapped[ends] = swapped[ends[::-1]]
    mutants = {"constant": np.full_like(wide, 42), "zero": np.zeros_like(wide), "scaled row": scaled}
    for name, values in (mutants | {"swap": swapped}).items():
        mutant = values.astype(got.dtype).reshape(got.shape)
        if not np.allclose(widened(mutant), widened(got), 0.1, 0, equal_nan=True):
            yield name, mutant


def verdicts(answered: Answered, known: Sequence[KnownFault]) -> Iterator[tuple[str, list[str]]]:
    """For each mutant of each output, its name and the entries that absorb it."""
    for output, got in answered.reply.outputs.items():
        expected = answered.expectation.outputs.get(output)
        for name, mutant in spoilt(got) if expected and got.size else ():
            changed = ~np.isclose(widened(mutant), widened(got), 0.1, 0, equal_nan=True)
            if (
                got.shape == expected.shape
                and expected.admits(mutant.astype(expected.low.dtype))[changed].all()
            ):
                continue  # the reference itself accepts what was changed
            yield f"{name} in {output}", list(answered.judged(known, {output: mutant}).known)


def covered(session: Session, cases: Iterable[Case], most: float) -> Iterator[Answered]:
    """The minimal case of each entry, and `most` more of the valid calls that it covers."""
    (backend,) = session.backends
    taken: Counter[str] = Counter()
    for case in cases:
        ops = {fault.id for fault in backend.known if taken[fault.id] < most and _may_cover(fault, case.op)}
        if not ops and case.origin != "known":
            continue
        prepared = PreparedCase(case)
        if isinstance(criteria := backend.criteria_for(case, prepared.call), Judgement):
            continue
        expectation = prepared.owed(criteria)
        covering = [fault.id for fault in backend.known if fault.id in ops and fault.covers(expectation)]
        if expectation.outputs and (covering or case.origin == "known"):
            taken.update(covering * (case.origin != "known"))
            yield Answered(case, expectation, criteria, _reply(session, backend, expectation))


def _may_cover(fault: KnownFault, op: str) -> bool:
    return any(dict(when)["op"].met([op]) for when in fault.when if "op" in dict(when)) or op == fault.case.op


def _reply(session: Session, backend: Backend, expectation: Expectation) -> Reply:
    worker = session.runner.workers.of(backend.target)
    (reply,) = worker.run(backend.adapter, execute, [expectation.call])
    if any(fault.covers(expectation) for fault in backend.overruns):
        worker.stop()
    return reply


@np.errstate(all="ignore")
def absorbed(calls: Iterable[Answered], known: Sequence[KnownFault]) -> tuple[int, list[str]]:
    """The number of mutants, and a line for each that is absorbed with no entry about garbage involved."""
    garbage = {fault.id for fault in known if any(way.is_garbage for way in fault.fails)}
    count, lines = 0, []
    for answered in calls:
        # Where a fault does not show on this machine, a mutant may be just what it gives on another.
        shows = answered.judged(known).failure
        for name, entries in verdicts(answered, [one for one in known if shows or not one.depends_on]):
            count += 1
            if entries and garbage.isdisjoint(entries):
                lines.append(f"{', '.join(entries)}: {name} of {answered.case.id}")
    return count, lines


def small_cases(session: Session, depth: str, size: float, only: str = "") -> Iterator[Case]:
    ops = [op for op in OPS if any(_may_cover(fault, op) for fault in session.backends[0].known)]
    for case in Suite(Selection(ops=ops, depth=depth, only=only), session):
        if case.origin == "known" or all(math.prod(spec.shape) <= size for spec in case.inputs.values()):
            yield case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--depth", default="quick")
    parser.add_argument("--size", type=int, default=50_000, help="the most elements of an input")
    options = parser.parse_args()
    for name in options.backends:
        with Session([find_target(name)], Settings("cpu", timeout=600)) as session:
            calls = covered(session, small_cases(session, options.depth, options.size), math.inf)
            count, lines = absorbed(calls, session.backends[0].known)
        print(f"{name}: {len(lines)} of {count:,} mutants absorbed", *lines, sep="\n  ")


if __name__ == "__main__":
    main()
