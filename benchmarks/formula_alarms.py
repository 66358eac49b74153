"""How often the intervals of formulas blame a sound kernel, and how often they are too wide to tell.

    python benchmarks/formula_alarms.py --calls 100000

Each set of inputs goes to three kernels: eager PyTorch, and the two of formula_methods.py. Where eager
PyTorch fails, the functions that formula_torch_faults.py shows to be at fault are run in
float32 instead. If it then passes, the failure is counted as PyTorch's. It exits with 1 after any other
failure.
"""

import argparse
import collections
import itertools
import math
import sys
import time
import warnings

import numpy as np
import torch
from formula_calls import declared, is_ordinary, judged, random_call
from formula_corpus import FORMULAS
from formula_methods import FLASH, fused, stepwise
from formula_torch_faults import blamed_function

from opconform.reference import expect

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


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calls", type=int, default=100_000, help="of kernels, in all")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--seed", type=int, default=0, help="the first; each eight share their sizes")
    parser.add_argument("--only", nargs="+", default=list(FORMULAS), choices=FORMULAS, metavar="FORMULA")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    ops = [declared(name, FORMULAS[name]) for name in options.only]
    counts, deadline = collections.Counter({"false alarms": 0}), time.monotonic() + 60 * options.minutes
    rounds = (itertools.product(ops, DTYPES, range(at, at + 8)) for at in itertools.count(options.seed, 8))
    for op, dtype, seed in itertools.chain.from_iterable(rounds):
        counts.update(outcomes(op, dtype, seed))
        if counts["calls"] >= options.calls or time.monotonic() > deadline:
            break
    print(f"{len(ops)} formulas, {time.process_time():.0f} CPU-seconds")
    print(*[f"{count:8,} {what}" for what, count in sorted(counts.items())], sep="\n")
    return bool(counts["false alarms"])


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        sys.exit(main())
