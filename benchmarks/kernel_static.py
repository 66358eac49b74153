"""What can be known of a workload without a GPU. None of it is a timing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from kernel_compile import Compiled, compile_launch, tensors_of
from kernel_sweep import problems

from opconform.kernels.machine import Launch, tracing
from opconform.running.benchmark.workload import Workload, dense_parts, least_bytes
from opconform.simulator.memory import TRAFFIC

MULTIPROCESSORS = 132  # of an H100 SXM


@dataclass(frozen=True)
class Plan:
    launches: list[Launch]
    compiled: list[Compiled]

    @staticmethod
    def of(workload: Workload, target: str) -> "Plan":
        launches = workload.launches()
        return Plan(launches, [compile_launch(launch, target) for launch in launches])

    @property
    def main(self) -> list[tuple[Launch, Compiled]]:
        """The launches that pass over the input, as opposed to partial results or a ragged end."""
        pairs = list(zip(self.launches, self.compiled, strict=True))
        most = max(launch.programs for launch in self.launches)
        return [(launch, compiled) for launch, compiled in pairs if launch.programs == most]

    @property
    def programs(self) -> int:
        return self.main[0][0].programs

    @property
    def load_bits(self) -> int:
        return min(compiled.widest_load for _, compiled in self.main)


def shortfalls(workload: Workload, plan: Plan) -> Iterator[str]:
    """What would slow the workload on sm_90."""
    yield from problems(plan.launches, ["sm_90"])
    if workload.is_aligned and plan.load_bits < 128:
        yield f"its loads have only {plan.load_bits} bits"


def _bytes_moved(launch: Launch) -> Counter:
    """Runs it again, and counts by the address of a storage and its dtype."""
    tensors = tensors_of(launch.arguments)
    token, moved = TRAFFIC.set(by_name := Counter()), Counter()
    try:
        launch.run(torch.device("cpu"))
    finally:
        TRAFFIC.reset(token)
    for (name, _), size in by_name.items():
        moved[tensors[name].untyped_storage().data_ptr(), tensors[name].dtype] += size
    return moved


def traffic(workload: Workload) -> float:
    """Bytes loaded and stored in the simulator, with a GPU's tiles, over the least possible.

    A norm's weight and bias count once: each program loads them, but from cache. Of coalesce only the
    values count, since its indices also pass through `torch.sort`, which cannot be watched.
    """
    machine = workload.small_machine()
    call, inputs = workload.prepare(workload.ours(), workload.inputs(workload.small, "cpu"))
    with tracing(machine) as launches:
        result = call()
    moved = sum(map(_bytes_moved, launches), Counter())
    if workload.op in ("layer_norm", "rms_norm"):
        for part in dense_parts(inputs[1:]):
            moved[part.data_ptr(), part.dtype] = part.nbytes
    counted = [
        size for (_, dtype), size in moved.items() if workload.op != "coalesce" or dtype.is_floating_point
    ]
    return sum(counted) / least_bytes(inputs, result)
