"""How often the intervals of formulas blame a sound kernel, and how often they are too wide to tell.

    python benchmarks/formula_alarms.py --calls 100000 [--log FILE] [--part I N]

With a log, a stopped run goes on where it was. Parts may share one log, and the totals are the log's.

Each set of inputs goes to three kernels: eager PyTorch, and the two of formula_methods.py. Where eager
PyTorch fails, the functions that formula_torch_faults.py shows to be at fault are run in
float32 instead. If it then passes, the failure is counted as PyTorch's. It exits with 1 after any other
failure.
"""

import argparse
import collections
import functools
import itertools
import json
import math
import random
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from formula_calls import declared, is_ordinary, judged, random_call
from formula_corpus import FORMULAS
from formula_methods import FLASH, fused, stepwise
from formula_torch_faults import blamed_function

from opconform.reference import expect
from opconform.reference.steps import formula_op

DTYPES = ("float32", "float16", "bfloat16")


def kernels_of(name, expectation):
    formula, outputs = FORMULAS[name], expectation.call.declaration.outputs
    dtypes = [getattr(torch, expectation.outputs[one].dtype) for one in outputs]
    return {
        "eager": formula,
        "stepwise": FLASH.get(name) or stepwise(formula),
        "fused": fused(formula, dtypes),
    }


def outcomes(op, dtype, seed):
    """What to count for one set of inputs. It prints each false alarm."""
    call, values = random_call(op, dtype, seed)
    expectation = expect(call)
    if expectation.undefined:
        yield "inputs that are undefined"
        return
    ordinary = is_ordinary(expectation.call)
    for label, kernel in kernels_of(op.name, expectation).items():
        wrong, weak = judged(kernel, expectation)
        yield from ["calls", *["calls, ordinary"] * ordinary, *["calls, with gradient"] * bool(call.grad)]
        suspect = wrong and label == "eager"
        if suspect and (blamed := blamed_function(kernel, lambda one: not judged(one, expectation).wrong)):
            yield from ["faults of PyTorch", f"faults of PyTorch, in {blamed}"]
        elif wrong:
            yield "false alarms"
            print("ALARM:", label, op.name, dtype, f"seed {seed}", call.sizes, values, wrong, flush=True)
        elif weak and ordinary and "too wide" in weak:
            yield from ["ordinary and too wide", f"ordinary and too wide, in {dtype}"]
        elif weak and ordinary:
            yield "ordinary and weak for another reason"


def with_frozen_inputs(op, key):
    """The same formula, with gradients for only some of its inputs."""
    names = [one.name for one in op.inputs if not one.below and one.values != "mask"]
    chance = random.Random(key)
    grads = chance.sample(names, chance.randint(1, max(len(names) - 1, 1)))
    return formula_op(op.name, FORMULAS[op.name], op.signature, op.origin, grads=grads)


def counted(op, dtype, first):
    """Of eight seeds, which share their sizes. A quarter of such blocks freeze some inputs."""
    key = f"{op.name} {dtype} {first}"
    op = with_frozen_inputs(op, key) if random.Random(f"frozen {key}").random() < 0.25 else op
    counts = collections.Counter()
    for seed in range(first, first + 8):
        counts.update(outcomes(op, dtype, seed))
    return counts


def logged(log):
    """The counts of each block that a run has finished. One that was stopped may have left half a line."""
    lines = log.read_text().splitlines() if log and log.exists() else []
    return dict(json.loads(line) for line in lines if line.endswith("}]"))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calls", type=int, default=100_000, help="of kernels, in all parts together")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--seed", type=int, default=0, help="the first; each eight share their sizes")
    parser.add_argument("--only", nargs="+", default=list(FORMULAS), choices=FORMULAS, metavar="FORMULA")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    parser.add_argument("--part", type=int, nargs=2, default=(1, 1), metavar=("I", "N"), help="the Ith of N")
    parser.add_argument("--log", type=Path, help="add to this file, and leave out what it holds already")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    (part, parts), done, calls = options.part, logged(options.log), 0
    op_of, deadline = functools.cache(declared), time.monotonic() + 60 * options.minutes
    starts = itertools.count(options.seed // 8 * 8, 8)
    blocks = ((name, dtype, at) for at in starts for name in options.only for dtype in options.dtypes)
    for name, dtype, at in itertools.islice(blocks, part - 1, None, parts):
        if calls * parts >= options.calls or time.monotonic() > deadline:
            break
        if (block := f"{name} {dtype} {at}") not in done:
            began = time.process_time()
            done[block] = counted(op_of(name, FORMULAS[name]), dtype, at)
            done[block]["CPU-seconds"] = time.process_time() - began
            if options.log:
                with options.log.open("a") as log:
                    log.write("\n" + json.dumps([block, done[block]]))
        calls += done[block].get("calls", 0)
    done, counts = done | logged(options.log), collections.Counter({"false alarms": 0})
    for block, own in done.items():
        counts.update(own)
        if own.get("false alarms"):
            print("To see again: --only {} --dtypes {} --seed {} --calls 1".format(*block.split()))
    print(f"{len({block.split()[0] for block in done})} formulas")
    print(*[f"{count:8,.0f} {what}" for what, count in sorted(counts.items())], sep="\n")
    return bool(counts["false alarms"])


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        sys.exit(main())
