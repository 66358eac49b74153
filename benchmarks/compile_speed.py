"""How many graphs `torch-compile` judges in a CPU-second, against compiling them one by one.

    python benchmarks/compile_speed.py [--graphs 64] [--seed 0] [--profile]

Each way gets the fuzzer's graphs in a new process with an empty cache, and is timed once it has compiled a
first function. The time includes the C++ compiler's and the judge's. It exits with 1 unless both ways
generate the same code, and give the same answers.
"""

import argparse
import cProfile
import gc
import itertools
import multiprocessing
import os
import pstats
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from opconform.generation.fuzzing.rounds import graph_streams
from opconform.judging.prepared import PreparedCase
from opconform.running.inline import InlineBackend
from opconform.workers.execution import rehearse

# The number of a compilation in its process, and the files that hold its kernels.
INCIDENTAL = re.compile(r"(?m)^# (AOT ID|kernel path): .*$")


def cpu_seconds():
    return sum(os.times()[:4])


def measure(shares_builds, count, seed, profile):
    """The CPU seconds, each module that Inductor generated, and what came of each graph."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        from torch._inductor.graph import GraphLowering

        from opconform.adapters.libraries.torch_compile_adapter import TorchCompileAdapter

        adapter = TorchCompileAdapter("cpu", shares_builds)
        backend, modules = InlineBackend(adapter, "torch-compile"), set()
        GraphLowering.save_output_code = lambda source: modules.add(INCIDENTAL.sub("", source))
        [stream] = graph_streams({"torch-compile": adapter.declaration}, seed)
        cases = list(itertools.islice((case for draw in stream.draws() for case in draw.cases()), count))
        gc.freeze()  # as in a worker
        gc.set_threshold(20_000)
        profiler, results, batch = cProfile.Profile(), [], adapter.lookahead or 1
        if profile:
            profiler.enable()
        start = cpu_seconds()
        for first in range(0, count, batch):
            prepared = list(map(PreparedCase, cases[first : first + batch]))
            for one in prepared if adapter.lookahead else ():
                rehearse(adapter, one.expectation({}).call)
            results += backend.judge(prepared)
        seconds = cpu_seconds() - start
    if profile:
        pstats.Stats(profiler).sort_stats("cumtime").print_stats(120)
    return seconds, modules, [(one.case, one.verdict, one.got, one.error) for one in results]


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--graphs", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--profile", action="store_true", help="of the shared builds")
    options = parser.parse_args()
    ours, our_code, our_answers = in_new_process(True, options.graphs, options.seed, options.profile)
    theirs, their_code, their_answers = in_new_process(False, options.graphs, options.seed, False)
    print("| Builds | CPU seconds | Graphs a CPU-second | Generated modules |\n|---|--:|--:|--:|")
    for name, seconds, code in (("One by one", theirs, their_code), ("Shared", ours, our_code)):
        print(f"| {name} | {seconds:.1f} | {options.graphs / seconds:.2f} | {len(code)} |")
    differing = [(a, b) for a, b in zip(our_answers, their_answers, strict=True) if repr(a) != repr(b)]
    print(f"\n{theirs / ours:.1f} times as many. Verdicts: {dict(Counter(one[1] for one in our_answers))}.")
    print(f"{len(our_code ^ their_code)} modules and {len(differing)} answers differ.", *differing, sep="\n")
    return int(our_code != their_code or bool(differing))


if __name__ == "__main__":
    sys.exit(main())
