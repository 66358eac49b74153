"""Judges each kernel workload, then times it on a GPU. Without one it prints the static figures instead.

python benchmarks/kernel_speed.py [-k TEXT] [--judge-full-size]
"""

import argparse
import sys

import torch
import triton
from kernel_judge import backend
from kernel_static import Plan, shortfalls, traffic

from opconform.running.benchmark import WORKLOADS
from opconform.running.benchmark.timing import HEADINGS, checked, timed_cells, unrepeatable
from opconform.running.benchmark.workload import Workload

_STATIC = ("Launches", "Programs", "Registers", "Spilled bytes", "Load bits", "Bytes / least")


def _row(*cells) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def static_cells(workload: Workload, plan: Plan) -> list:
    return [
        len(plan.launches),
        plan.programs,
        max(compiled.registers for compiled in plan.compiled),
        sum(compiled.spilled_bytes for compiled in plan.compiled),
        plan.load_bits,
        f"{traffic(workload):.2f}",
    ]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the workloads whose names hold TEXT")
    parser.add_argument(
        "--judge-full-size", action="store_true", help="slow; by default a smaller shape is judged"
    )
    options = parser.parse_args(arguments)
    workloads = [workload for workload in WORKLOADS if options.k in workload.name]
    if not workloads:
        parser.error(f"no workload's name holds {options.k!r}")
    on_gpu = torch.cuda.is_available()
    place = torch.cuda.get_device_name() if on_gpu else "No GPU, so nothing is timed. Compiled for sm_90"
    print(f"{place}; torch {torch.__version__}, triton {triton.__version__}\n")
    headings = ("Workload", "Verdict", *(HEADINGS if on_gpu else _STATIC))
    _row(*headings)
    _row(*["---"] * len(headings))
    faults = []
    for workload in workloads:
        found = checked(workload, backend("cuda" if on_gpu else "cpu"), options.judge_full_size)
        if found := found or (on_gpu and unrepeatable(workload, workload.shape, "cuda")):
            faults.append(f"{workload.name}: {found}")
            _row(workload.name, "fail")
        elif on_gpu:
            _row(workload.name, "pass", *timed_cells(workload, workload.shape, "cuda"))
        else:
            plan = Plan.of(workload, "sm_90")
            faults += [f"{workload.name}: {one}" for one in shortfalls(workload, plan)]
            _row(workload.name, "pass", *static_cells(workload, plan))
    print(*faults, sep="\n", end="\n" * bool(faults), file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
