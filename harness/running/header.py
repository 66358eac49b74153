"""The first line of a results file: what ran, on what, and how to run a case of it again."""

import functools
import hashlib
import platform
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from opconform import __version__
from opconform.reference import SWITCHES
from opconform.reference.graphs import GRAPH, GRAPHS
from opconform.reference.op import Op
from opconform.reference.steps.declaration import Formula
from opconform.reports import results
from opconform.running.backends import Backend
from opconform.running.session import Session, Settings
from opconform.running.suite import Selection, digest_files
from opconform.workers.sources import source_files
from opconform.workers.versions import age_warning


def make_header(
    session: Session, selection: Selection, planned: int = 0, cases: str = "", searching: bool = False
) -> results.Header:
    """`cases` is a digest of the files that hold them, for a run that may be resumed or merged."""
    settings, flags = session.settings, _rerun_flags(session.settings, selection)
    probed = searching or selection.probes_all
    # The files that a kernel imports as it runs are found by reading, and the others by its worker.
    sources = functools.cache(lambda target: digest_files(source_files(target)) if cases else "")
    records = [
        _record(one, session.named, selection.ops, probed, sources(one.target)) for one in session.backends
    ]
    chosen = (sorted(selection.ops), selection.keyword, sorted(selection.ids), str(selection.only))
    rules = (settings.judged_as, settings.bundled_known, settings.edges, digest_files(settings.known_files))
    plan = _digest(__version__, chosen, selection.depth, selection.seed, rules, cases)
    faults = {fault.id: fault for backend in session.backends for fault in backend.known}
    return results.Header(
        version=__version__,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        instruction_set=_instruction_set(),
        device=", ".join(sorted({record.device for record in records})),
        seed=selection.seed,
        depth="" if selection.paths or selection.only == "cases" else selection.depth,
        judged_as=settings.judged_as,
        shard="" if selection.shard == (1, 1) else "{}/{}".format(*selection.shard),
        plan=plan,
        by_id=bool(selection.ids),
        ops=sorted(set(selection.ops) - selection.implied),
        families={GRAPH: GRAPHS}
        | {name: op.family for one in session.backends for name, op in one.ops.items()},
        fingerprint=_digest(plan, np.__version__, records, flags, selection.shard, planned),
        backends=records + session.absent,
        questions=[
            results.Question(
                switch.name, switch.question, switch.example, dict(switch.answers), switch.default
            )
            for switch in SWITCHES.values()
        ],
        known=[fault.record() for fault in faults.values()],
        rerun_flags=flags,
        planned=planned,
        unfinished=searching,
    )


def _record(
    backend: Backend, named: bool, ops: Sequence[str], probed: bool, sources: str
) -> results.BackendInfo:
    kernels = [
        results.KernelInfo(
            scope.kernel,
            scope.op,
            [dtype for dtype in scope.dtypes or () if dtype in scope.declaration.signature.dtypes],
            scope.grad,
            probed,
            bool(scope.declaration.estimate),
            _steps(scope.declaration),
        )
        for scope in backend.declaration.scopes
        if scope.kernel and (not ops or scope.op in ops)
    ]
    digest = sources and _digest(sources, backend.declaration.digest, [kernel.name for kernel in kernels])
    record = backend.record()
    warning = age_warning(record.library, record.version)
    return replace(
        record, warning=warning, asked_as=backend.target.spec * named, kernels=kernels, digest=digest
    )


def _steps(op: Op) -> list[str]:
    formula = getattr(op.estimate, "__self__", None)
    return formula.source.splitlines() if isinstance(formula, Formula) else []


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _rerun_flags(settings: Settings, selection: Selection) -> list[str]:
    flags = ["--depth", selection.depth] * (selection.depth != Selection.depth)
    flags += ["--seed", str(selection.seed)] * (selection.seed != Selection.seed)
    flags += ["--device", settings.device] * (settings.device != Settings.device)
    flags += ["--as", settings.judged_as] * bool(settings.judged_as)
    flags += ["--no-known"] * (not settings.bundled_known)
    flags += ["--no-edges"] * (not settings.edges)
    flags += ["--timeout", f"{settings.timeout:g}"] * (settings.timeout != Settings.timeout)
    flags += ["--against", str(settings.against)] * bool(settings.against)
    return flags + [word for file in settings.known_files for word in ("--known", str(file))]


def _instruction_set() -> str:
    """The vector extensions that NumPy finds in use on this processor."""
    found = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return " ".join([*found.get("baseline", ()), *found.get("found", ())])
