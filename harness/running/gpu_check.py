"""Everything that only a card can show, in parts that fail on their own."""

import functools
import platform
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opconform import __version__
from opconform.errors import UsageError
from opconform.reference import OPS
from opconform.reports.overview import headline
from opconform.reports.results import FAILING, Result
from opconform.reports.store import read_results, results_file
from opconform.running import gpu_tasks
from opconform.running.families import named_ops, select_ops
from opconform.running.folder import Progress
from opconform.running.gpu_file import GpuFile
from opconform.running.run import run_suite
from opconform.running.session import Session, Settings
from opconform.running.suite import Selection, Suite
from opconform.workers.servers import Servers
from opconform.workers.targets import find_target
from opconform.workers.wire import Task

_SAVING = 30.0  # seconds of work that `kill -9` may lose

# What a part adds to the summary. It has "status": "not begun", "unfinished", "passed", "failed" or "error".
Part = dict[str, Any]


@dataclass(frozen=True)
class Request:
    device: str = "cuda"
    ops: Sequence[str] = ()  # or families
    quick: bool = False  # few probes, and the benchmark's small shapes
    jobs: int | None = None
    timeout: float = Settings.timeout


class GpuCheck(Progress):
    """`work` is an empty folder. `say` gets a line now and then. Raises UsageError if there is no card."""

    def __init__(
        self, request: Request, out: Path, work: Path, servers: Servers, say: Callable[[str], None]
    ) -> None:
        self._servers = servers
        self._request, self._file, self._work, self._say = request, GpuFile(out), work, say
        self._running, self._saved = "", time.monotonic()
        # The benchmark comes before the long run on the CPU, in case the card is rented by the minute.
        self._steps: dict[str, Callable[[Part], bool]] = {
            "torch": functools.partial(self._judge, "torch", request.device),
            "triton": functools.partial(self._judge, "triton", request.device),
            "benchmark": self._benchmark,
            "triton-cpu": functools.partial(self._judge, "triton", "cpu"),
            "comparison": self._compare,
        }
        self.parts: dict[str, Part] = {name: {"status": "not begun"} for name in self._steps}
        self._ops = named_ops(request.ops, lambda: OPS)[0]
        try:
            with self._session("torch", request.device) as session:
                card = _asked(session, gpu_tasks.card)
        except UsageError as error:
            raise UsageError(f"gpu-check needs a GPU and a CUDA or ROCm build of torch. {error}") from None
        self._summary = {
            "opconform": __version__,
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "gpu": card,
            "ops": list(request.ops),
            "quick": request.quick,
            "parts": self.parts,
        }
        self._save()  # so that a place that cannot be written shows at once
        say(f"{card['device']}, torch {card['torch']}")

    def run(self) -> None:
        """The file is saved however this ends."""
        for name, step in self._steps.items():
            part, began, self._running = self.parts[name], time.monotonic(), name
            part["status"] = "unfinished"
            try:
                self._say(f"{name}: begun")
                part["status"] = "passed" if step(part) else "failed"
            except Exception as error:
                told = str(error) if isinstance(error, UsageError) else traceback.format_exc()
                part.update(status="error", outcome=self._file.anonymiser.message(told))
            finally:
                part["seconds"] = round(time.monotonic() - began)
                self._save()
            self._say(f"{name}: {part['status']}. {part['outcome']}")

    def advance(self, done: int, failed: int, planned: int) -> None:
        if time.monotonic() - self._saved > _SAVING:
            self._save()
            self._say(f"{self._running}: {done:,} of {planned:,}, {failed:,} failing")

    def _save(self) -> None:
        if results_file(folder := self._work / self._running).is_file():
            self._file.take_results(self._running, folder)
        self._file.save(self._summary)
        self._saved = time.monotonic()

    @contextmanager
    def _session(self, backend: str, device: str) -> Iterator[Session]:
        """Its workers leave the card at the end. The fork servers stay, so a library loads only once."""
        session = Session([find_target(backend)], Settings(device, self._request.timeout), self._servers)
        with closing(session.runner.workers):
            yield session

    def _judge(self, backend: str, device: str, part: Part) -> bool:
        request = self._request
        with self._session(backend, device) as session:
            selection = Selection(ops=request.ops, depth="quick" if request.quick else "standard")
            suite = Suite(select_ops(selection, session), session)
            outcome = run_suite(suite, self._work / self._running, self, request.jobs, resume=False)
        if outcome.interrupted:
            raise KeyboardInterrupt
        part["outcome"] = headline(outcome.summary, outcome.header)
        part["verdicts"] = dict(outcome.summary.totals)
        return not outcome.exit_status()

    def _benchmark(self, part: Part) -> bool:
        """One workload at a time, on a card that no other worker of ours is using."""
        rows = part["workloads"] = {}
        with self._session("triton", self._request.device) as session:
            listed = _asked(session, gpu_tasks.workloads)
            names = [name for op, name in listed if not self._ops or op in self._ops]
            for name in names:
                [reply] = session.runner.ask(
                    session.backends[0], gpu_tasks.measured, [(name, self._request.quick)]
                )
                rows[name] = reply.cases or {"fault": reply.message}
                if "fault" in rows[name]:
                    rows[name]["fault"] = self._file.anonymiser.message(rows[name]["fault"])
                self.advance(len(rows), _faults(rows.values()), len(names))
        faults = _faults(rows.values())
        part["outcome"] = f"Workloads timed: {len(rows) - faults}. Wrong or broken: {faults}"
        return not faults

    def _compare(self, part: Part) -> bool:
        folders = [self._work / name for name in ("triton", "triton-cpu")]
        if not all(results_file(folder).is_file() for folder in folders):
            raise UsageError("it needs results of both triton and triton-cpu")
        ops, differing = compared(*(read_results(folder)[1] for folder in folders))
        calls = sum(op.calls for op in ops.values())
        part["outcome"] = f"Calls judged on both: {calls:,}. Failing on only one: {len(differing):,}"
        part.update(differing=differing, ops={name: vars(op) for name, op in ops.items()})
        return bool(calls) and not differing


def _asked(session: Session, task: Task) -> Any:
    [reply] = session.runner.ask(session.backends[0], task, [None])
    if reply.kind != "answer":
        raise UsageError(reply.message)
    return reply.cases


def _faults(rows: Iterable[dict[str, Any]]) -> int:
    return sum("fault" in row for row in rows)


@dataclass(frozen=True)
class Agreement:
    """Of one op's calls that were judged both on the card and on the CPU."""

    calls: int = 0
    alike: int = 0  # in their first elements and their largest error. Tiles differ, so last bits may
    card_ulps: float = 0  # the largest error of any call
    cpu_ulps: float = 0


def compared(
    card: Iterable[Result], cpu: Iterable[Result]
) -> tuple[dict[str, Agreement], list[dict[str, str]]]:
    """How well each op agrees, and the calls that fail in one place and not in the other."""
    simulated = {result.case: result for result in cpu if result.counts_as != "unsupported"}
    ops, differing = defaultdict[str, Agreement](Agreement), []
    for real in card:
        if real.counts_as == "unsupported" or not (other := simulated.get(real.case)):
            continue
        so_far = ops[real.op]
        ops[real.op] = replace(
            so_far,
            calls=so_far.calls + 1,
            alike=so_far.alike + ((real.got, real.error) == (other.got, other.error)),
            card_ulps=max(so_far.card_ulps, real.error or 0),
            cpu_ulps=max(so_far.cpu_ulps, other.error or 0),
        )
        if (real.verdict in FAILING) != (other.verdict in FAILING):
            differing.append(
                {"case": real.case, "call": real.call, "card": real.verdict, "cpu": other.verdict}
            )
    return dict(ops), differing
