"""A backend whose adapter runs in this very process, for benchmarks and tests. A crash or a hang is ours."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform.adapters.contract import Adapter
from opconform.case import Case
from opconform.judging.known import KnownFault
from opconform.judging.prepared import PreparedCase
from opconform.reports.results import Result
from opconform.running.backends import Backend
from opconform.running.runner import WHOLE, BatchOptions, Runner
from opconform.workers.headroom import Timeout
from opconform.workers.servers import Servers
from opconform.workers.targets import Target
from opconform.workers.wire import Reply, Task
from opconform.workers.worker import Worker, Workers


class _InlineWorker(Worker):
    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._channel = adapter, None

    def run(
        self, name: str, task: Task, items: Sequence[Any], patient: bool = True, seconds: float = math.inf
    ) -> list[Reply]:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return [task(self._adapter, item, Timeout()) for item in items]


class InlineBackend:
    def __init__(
        self, adapter: Adapter, name: str = "inline", edges: bool = True, known: Sequence[KnownFault] = ()
    ) -> None:
        self._backend = Backend(name, name, Target(name, ""), "", adapter.declaration, None, known, (), edges)
        self._runner = Runner(Workers(Servers(), started={self._backend.target: _InlineWorker(adapter)}))

    def judge(self, cases: Sequence[Case | PreparedCase], options: BatchOptions = WHOLE) -> list[Result]:
        """A prepared case shares its inputs and expectations with the other backends that get it."""
        prepared = [case if isinstance(case, PreparedCase) else PreparedCase(case) for case in cases]
        return list(self._runner.judge_on(self._backend, prepared, options).values())
