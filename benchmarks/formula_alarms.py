"""How often the intervals of formulas blame a sound kernel, and how often they are too wide to tell.

    python benchmarks/formula_alarms.py --calls 100000

Each set of inputs goes to three kernels: eager PyTorch, and the two of formula_methods.py. Where eager
PyTorch fails in a half dtype, the functions that formula_torch_faults.py shows to be at fault are run in
float32 instead. If it then passes, the failure is counted as PyTorch's.
"""

import argparse
import collections
import itertools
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


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calls", type=int, default=100_000, help="of kernels, in all")
    parser.add_argument("--seed", type=int, default=0, help="the first; each eight share their sizes")
    parser.add_argument("--only", nargs="+", default=list(FORMULAS), choices=FORMULAS, metavar="FORMULA")
    parser.add_argument("--verbose", action="store_true", help="say why calls are weak")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    ops = {name: declared(name, FORMULAS[name]) for name in options.only}
    counts, weak, faults = collections.Counter(), collections.Counter(), collections.Counter()
    started = time.process_time()
    for first in itertools.count(options.seed, 8):
        for name, dtype, seed in itertools.product(ops, DTYPES, range(first, first + 8)):
            call, values = random_call(ops[name], dtype, seed)
            described = f"{name} {dtype} seed {seed} {call.sizes} {values}"
            expectation = expect(call)
            if expectation.undefined:
                counts["undefined"] += 1
                print("undefined:", described, expectation.undefined) if call.grad is None else None
                continue
            ordinary = is_ordinary(expectation.call)
            for label, kernel in kernels_of(name, expectation).items():
                verdict = judged(kernel, expectation)
                counts.update(["calls", *["ordinary"] * ordinary, *["with gradient"] * bool(call.grad)])
                if (
                    verdict.wrong
                    and label == "eager"
                    and dtype != "float32"
                    and (
                        blamed := blamed_function(kernel, lambda one, e=expectation: not judged(one, e).wrong)
                    )
                ):
                    counts["PyTorch's faults"] += 1
                    faults[blamed] += 1
                elif verdict.wrong:
                    counts["alarms"] += 1
                    print(
                        "ALARM:", label, described, verdict.wrong, "(weak)" * bool(verdict.weak), flush=True
                    )
                elif verdict.weak and ordinary:
                    kind = (
                        "too wide"
                        if "too wide" in verdict.weak
                        else "overflow"
                        if "overflow" in verdict.weak
                        else "undefined"
                    )
                    counts[f"ordinary, {kind}"] += 1
                    weak[name] += kind == "too wide"
                    weak[dtype] += kind == "too wide"
                    print(
                        "weak:", label, described, verdict.weak
                    ) if options.verbose and label == "fused" else None
        print(f"{time.process_time() - started:.0f} CPU-s", dict(counts), flush=True)
        if counts["calls"] >= options.calls:
            break
    print("PyTorch's faults:", faults.most_common())
    print("too wide:", weak.most_common(24))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
