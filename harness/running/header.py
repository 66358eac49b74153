"""The first line of a results file: what ran, on what, and how to run a case of it again."""

import hashlib
import platform
from datetime import UTC, datetime

import numpy as np

from opconform import __version__
from opconform.reference import SWITCHES
from opconform.reports import results
from opconform.running.bench import Bench, Settings
from opconform.running.plan import Selection, digest_files


def make_header(bench: Bench, selection: Selection, planned: int = 0, digest: str = "") -> results.Header:
    """`digest` stands for the cases; with the versions and options it makes the run's fingerprint."""
    settings, records = bench.settings, [backend.record() for backend in bench.backends]
    flags = _rerun_flags(settings, selection)
    identity = (__version__, np.__version__, records, flags, digest, digest_files(settings.known_files))
    faults = {fault.id: fault for backend in bench.backends for fault in backend.known}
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
        fingerprint=hashlib.sha256(repr(identity).encode()).hexdigest()[:16],
        backends=records + bench.absent,
        questions=[
            results.Question(
                switch.name, switch.question, switch.example, dict(switch.answers), switch.default
            )
            for switch in SWITCHES.values()
        ],
        known=[fault.record() for fault in faults.values()],
        rerun_flags=flags + _timeout_flags(settings),
        planned=planned,
    )


def _rerun_flags(settings: Settings, selection: Selection) -> list[str]:
    flags = ["--depth", selection.depth] * (selection.depth != Selection.depth)
    flags += ["--seed", str(selection.seed)] * (selection.seed != Selection.seed)
    flags += ["--device", settings.device] * (settings.device != Settings.device)
    flags += ["--as", settings.judged_as] * bool(settings.judged_as)
    flags += ["--no-known"] * (not settings.bundled_known)
    return flags + [word for file in settings.known_files for word in ("--known", str(file))]


def _timeout_flags(settings: Settings) -> list[str]:
    return ["--timeout", f"{settings.timeout:g}"] * (settings.timeout != Settings.timeout)


def _instruction_set() -> str:
    """The vector extensions that NumPy finds in use on this processor."""
    found = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return " ".join([*found.get("baseline", ()), *found.get("found", ())])
