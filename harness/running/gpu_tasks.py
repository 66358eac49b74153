"""What `opconform gpu-check` asks of a worker, where a fault of the card ends only that process."""

import functools
import importlib.metadata
from collections.abc import Callable
from typing import Any

from opconform.adapters.contract import Adapter
from opconform.workers.execution import account
from opconform.workers.headroom import Timeout
from opconform.workers.wire import Reply, Task


def _task(work: Callable[[Any, Any], Any]) -> Task:
    @functools.wraps(work)
    def task(adapter: Adapter, item: Any, timeout: Timeout) -> Reply:
        try:
            return Reply("answer", cases=work(adapter, item))
        except Exception as error:
            return Reply("adapter-error", account(error), spent=True)

    return task


@_task
def card(adapter: Adapter, _: None) -> dict[str, Any]:
    """Its model, but not its serial number."""
    import torch

    properties = torch.cuda.get_device_properties(0)
    return {
        "device": torch.cuda.get_device_name(0),
        "count": torch.cuda.device_count(),
        "capability": f"{properties.major}.{properties.minor}",
        "multiprocessors": properties.multi_processor_count,
        "GiB": round(properties.total_memory / 2**30),
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "torch": str(torch.__version__),
        "numpy": importlib.metadata.version("numpy"),
    }


@_task
def workloads(adapter: Adapter, _: None) -> list[tuple[str, str]]:
    """The op and the name of each."""
    from opconform.running.benchmark import WORKLOADS

    return [(workload.op, workload.name) for workload in WORKLOADS]


@_task
def measured(adapter: Any, item: tuple[str, bool]) -> dict[str, Any]:
    """A workload's figures, or its "fault": a wrong kernel is not timed."""
    from opconform.running.benchmark import WORKLOADS, timing
    from opconform.running.inline import InlineBackend

    name, small = item
    workload = next(one for one in WORKLOADS if one.name == name)
    work = workload, workload.small if small else workload.shape, adapter.device
    if fault := timing.checked(workload, InlineBackend(adapter, "triton")) or timing.unrepeatable(*work):
        return {"fault": fault}
    return dict(zip(timing.HEADINGS, timing.timed_cells(*work), strict=True))
