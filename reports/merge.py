"""Several runs as one: shards, different backends, or two versions of a library side by side."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from os.path import normpath
from pathlib import Path

from msgspec.structs import replace

from opconform.reports.results import BackendInfo, Header, Result
from opconform.reports.store import encode_lines, read_results, replacing
from opconform.reports.success import unfinished_note
from opconform.reports.text import plural

Outcome = tuple[str, ...]

_DESCRIPTIONS = ("version", "python", "platform", "instruction_set", "device", "depth", "judged_as")


@dataclass(frozen=True)
class _Run:
    path: Path
    header: Header
    names: dict[str, str]  # its backends' names in the merge

    def results(self) -> Iterator[Result]:
        for result in read_results(self.path)[1]:
            result.backend = self.names.get(result.backend, result.backend)
            yield result


def merge(paths: Sequence[Path], destination: Path) -> int:
    """Writes the runs as one results file, and returns how many repeated results were counted once.

    Backends of one name that differ in version, device, `--as` or path stay apart under longer names.
    Where runs disagree on one case and backend, every outcome is kept and the header says so.
    """
    headers = [read_results(path)[0] for path in paths]
    runs = list(map(_Run, paths, headers, _backend_names(headers)))
    outcomes, unfinished = _survey(runs)
    notes = [*unfinished, *(note for header in headers for note in header.notes)]
    conflicts = {(b, case) for b, cases in outcomes.items() for case, seen in cases.items() if len(seen) > 1}
    if conflicts:
        backend, case = min(conflicts)
        notes.append(
            f"Conflict: the merged runs disagree on {plural(len(conflicts), 'result')}, "
            f"such as {case} on {backend}. Every outcome is kept."
        )
    header = replace(
        _merged_header(runs, notes), unfinished=bool(unfinished) or any(one.unfinished for one in headers)
    )
    repeated = 0
    with replacing(destination) as file:
        file.write(encode_lines([header]))
        for run in runs:
            for result in run.results():
                unwritten = outcomes[result.backend].get(result.case, frozenset())
                if outcome(result) not in unwritten:
                    repeated += 1
                    continue
                outcomes[result.backend][result.case] = _shared(unwritten - {outcome(result)})
                if (result.backend, result.case) in conflicts:
                    result.run = result.run or str(run.path)
                if result.rerun_flags is None and run.header.rerun_flags != header.rerun_flags:
                    result.rerun_flags = run.header.rerun_flags
                file.write(encode_lines([result]))
    return repeated


def outcome(result: Result) -> Outcome:
    """What two results must share to count as the same: the verdict first, then how it failed."""
    failure = result.failure
    return (result.verdict, failure.kind, failure.output, failure.cause) if failure else (result.counts_as,)


@cache
def _shared(outcomes: frozenset[Outcome]) -> frozenset[Outcome]:
    """One object for equal sets, since there is a set for every result."""
    return outcomes


def _survey(runs: list[_Run]) -> tuple[dict[str, dict[str, frozenset[Outcome]]], list[str]]:
    """Every outcome of each backend and case, and a note on each unfinished run."""
    outcomes: dict[str, dict[str, frozenset[Outcome]]] = defaultdict(dict)
    notes: list[str] = []
    for run in runs:
        held = 0
        for result in run.results():
            cases = outcomes[result.backend]
            cases[result.case] = _shared(cases.get(result.case, frozenset()) | {outcome(result)})
            held += 1
        notes += filter(None, [unfinished_note(run.header, held, f" in {run.path}")])
    return outcomes, notes


def _traits(backend: BackendInfo, header: Header) -> tuple[str, ...]:
    """What tells two backends of one name apart, as words that can follow the name."""
    device = f"on {backend.device}" if backend.device else ""
    return backend.version, device, f"as {header.judged_as}" if header.judged_as else ""


def _backend_names(headers: list[Header]) -> list[dict[str, str]]:
    """For each run, its backends' names, lengthened by whatever differs between the runs."""
    variants = defaultdict(set)
    for header in headers:
        for backend in _installed(header):
            variants[backend.name].add(_traits(backend, header))

    def name(backend: BackendInfo, header: Header) -> str:
        columns = zip(_traits(backend, header), zip(*variants[backend.name], strict=True), strict=True)
        return " ".join([backend.name, *(own for own, every in columns if own and len(set(every)) > 1)])

    # Users' kernels have no version, so two copies differ only in their paths. Shards may, and are one run.
    paths = defaultdict(set)
    for header in headers:
        for backend in _installed(header):
            if backend.spec and not backend.version and (backend.shards or [header.shard]) in ([""], ["1/1"]):
                paths[name(backend, header)].add(normpath(backend.spec))

    def full_name(backend: BackendInfo, header: Header) -> str:
        short = name(backend, header)
        return f"{short} from {normpath(backend.spec)}" if len(paths[short]) > 1 else short

    return [{one.name: full_name(one, header) for one in _installed(header)} for header in headers]


def _installed(header: Header) -> list[BackendInfo]:
    return [backend for backend in header.backends if not backend.install]


def _plans(backend: BackendInfo, header: Header) -> dict[str, list[str]]:
    """Results of release 0.1.0 have no `plan`, but tell their seed and depth."""
    plan = header.plan + backend.digest or f"seed {header.seed}, depth {header.depth}"
    return backend.plans or {plan: backend.shards or [header.shard or "1/1"]}


def _spec(backend: BackendInfo) -> str:
    """It must outlast a longer name. Kernels that have none cannot be selected at all."""
    return backend.spec or ("" if backend.kernels else backend.name)


def _merged_backends(runs: list[_Run]) -> list[BackendInfo]:
    merged: dict[str, BackendInfo] = {}
    for run in runs:
        for backend in _installed(run.header):
            name = run.names[backend.name]
            first = merged.get(name) or replace(backend, name=name, spec=_spec(backend))
            plans = {plan: set(shards) for plan, shards in first.plans.items()}
            for plan, shards in _plans(backend, run.header).items():
                plans.setdefault(plan, set()).update(shards)
            # Of one kernel in two runs, the one that was probed asks more.
            kernels = sorted([*first.kernels, *backend.kernels], key=lambda kernel: kernel.probed)
            merged[name] = replace(
                first,
                shards=sorted(set().union(*plans.values())),
                plans={plan: sorted(shards) for plan, shards in plans.items()},
                kernels=list({kernel.name: kernel for kernel in kernels}.values()),
            )
    ran = {name for run in runs for name in run.names}
    absent = {b.name: b for run in runs for b in run.header.backends if b.name not in ran}
    # Versions of one library go next to each other.
    order = list(dict.fromkeys(name for run in runs for name in run.names))
    place = {new: order.index(old) for run in runs for old, new in run.names.items()}
    return [*sorted(merged.values(), key=lambda backend: place[backend.name]), *absent.values()]


def _merged_header(runs: list[_Run], notes: list[str]) -> Header:
    headers = [run.header for run in runs]
    described = {
        field: ", ".join(filter(None, dict.fromkeys(getattr(header, field) for header in headers)))
        for field in _DESCRIPTIONS
    }
    usual_flags = Counter(tuple(header.rerun_flags) for header in headers).most_common(1)[0][0]
    return replace(
        Header(seed=headers[0].seed, rerun_flags=list(usual_flags)),
        started=min((header.started for header in headers if header.started), default=""),
        backends=_merged_backends(runs),
        questions=list({q.name: q for header in headers for q in header.questions}.values()),
        known=list({fault.id: fault for header in headers for fault in header.known}.values()),
        by_id=all(header.by_id for header in headers),
        ops=sorted({op for header in headers for op in header.ops}),
        families={op: family for header in headers for op, family in header.families.items()},
        notes=list(dict.fromkeys(notes)),
        **described,
    )
