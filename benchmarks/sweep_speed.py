"""What the sweep of all float32 values costs, against the library's call plus NumPy's in float64.

    python benchmarks/sweep_speed.py [--op OP]... [--parts N] [--profile]

It judges N of the sweep's 1,024 parts, evenly spread, on PyTorch in this process and on one thread.
"""

import argparse
import cProfile
import pstats
import time

import numpy as np
import torch

from opconform.adapters.libraries.torch_adapter import TorchAdapter
from opconform.generation.inputs import build_call
from opconform.generation.probes import probe_cases
from opconform.running.inline import InlineBackend

OPS = ("exp", "log", "sin", "tanh", "sqrt")  # which torch and NumPy both have by these names
PARTS = 1024


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--op", action="append", choices=OPS)
    parser.add_argument("--parts", type=int, default=16)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    adapter, profile = TorchAdapter("cpu"), cProfile.Profile()
    backend, scopes = InlineBackend(adapter, "torch"), {"torch": adapter.declaration.scopes}
    print("| Op | CPU seconds for 2^32 values | torch plus NumPy | Ratio |\n|---|--:|--:|--:|")
    for op in options.op or OPS:
        parts = [one for one in probe_cases(scopes, op, "deep", 0) if "/sweep-" in one.id]
        ours = theirs = 0
        for case in parts[PARTS // options.parts // 2 :: PARTS // options.parts]:
            x = np.array(build_call(case).x.values)
            theirs += seconds(getattr(torch, op), torch.from_numpy(x))
            theirs += seconds(getattr(np, op), x.astype(np.float64))
            if options.profile:
                profile.enable()
            ours += seconds(backend.judge, [case])
            profile.disable()
        scale = PARTS / options.parts
        print(f"| {op} | {ours * scale:.0f} | {theirs * scale:.0f} | {ours / theirs:.1f} |")
    if options.profile:
        pstats.Stats(profile).sort_stats("tottime").print_stats(20)


if __name__ == "__main__":
    main()
