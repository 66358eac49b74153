"""The cost of the exhaustive sweep, beside that of the library's call plus NumPy's function in float64.

    python benchmarks/sweep_speed.py [OP]...

Both get the same one in 32 of the sweep's probes. The harness's start-up is measured apart, and left out.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from speed import OPCONFORM, seconds

from opconform.casefile import case_from_document
from opconform.generation.inputs import build_call


def sweep(op, shard):
    """The CPU seconds of a shard, and its cases."""
    spent = seconds(
        [*OPCONFORM, "run", "-b", "torch", "--op", op, "--depth", "deep", "-k", "sweep", "--shard", shard], 1
    )
    lines = Path("conformance-report/results.jsonl").read_text().splitlines()[1:]
    return spent, [case_from_document(json.loads(line)["spec"]) for line in lines]


def bare(op, case):
    x = build_call(case).x.values
    start = time.process_time()
    getattr(torch, op)(torch.from_numpy(x))
    getattr(np, op)(x.astype(np.float64))
    return time.process_time() - start, x.size


def main():
    torch.set_num_threads(1)
    np.seterr(all="ignore")
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{'ns a value':<12}{'opconform':>10}{'bare':>8}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for op in sys.argv[1:] or ["exp", "log", "sin", "tanh", "sqrt"]:
            (start, few), (spent, cases) = sweep(op, "1/512"), sweep(op, "1/32")
            peer, values = map(sum, zip(*[bare(op, case) for case in cases], strict=True))
            ours = (spent - start) / (values * (1 - len(few) / len(cases)))
            print(
                f"{op:<12}{ours * 1e9:10.1f}{peer / values * 1e9:8.1f}{ours * values / peer:8.1f}", flush=True
            )


if __name__ == "__main__":
    main()
