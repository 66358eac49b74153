"""Score opconform and other rules on the faulty and correct kernels in fused/.

    python benchmarks/fused_score.py [--corpus first|second|third] [--method NAME]... [-k TEXT]... [--list]
    python benchmarks/fused_score.py --method opconform --only correct --list

The other rules get each dtype that a kernel declares, contiguous inputs, and weights of torch.nn's scale.

kernelbench           allclose to eager, with both tolerances 1e-4 in float32 and 1e-2 in half. Five draws
                      of torch.rand, at one shape and one set of arguments. Forward only.
flash-attention       At most twice eager's largest error against float64, plus the allowance of
                      FlashAttention 3's tests. Normal inputs, at the usual shape and at an odd one, with
                      each set of arguments. Gradients too.
flash-attention-half  The same in float16 and bfloat16 alone, as FlashAttention's own tests are.
assert-close          torch.testing.assert_close to eager, with its default tolerances, on those same calls.
opconform             opconform.check, given only the declaration. A kernel that it does not judge is not
                      caught, and is counted apart.
"""

import argparse
import os
from dataclasses import dataclass, field, replace
from functools import partial

import fused
import torch
from fused import calls
from fused.records import F32, declare
from mutation_score import probe_failures

from opconform.adapters.user.implements import DECLARED


def kernelbench_calls(problem):
    for dtype in problem.dtypes:
        for seed in range(5):
            call = calls.draw(
                problem, dtype, problem.usual, calls.argument_sets(problem)[0], seed, torch.rand
            )
            yield replace(call, grad=False), dtype


def usual_calls(problem, without=None):
    for dtype in (one for one in problem.dtypes if one != without):
        for sizes in (problem.usual, calls.odd_sizes(problem)):
            for seed, args in enumerate(calls.argument_sets(problem)):
                yield calls.draw(problem, dtype, sizes, args, seed), dtype


def allclose(got, eager, exact, dtype):
    tolerance = 1e-4 if dtype == F32 else 1e-2
    return torch.allclose(eager, got, atol=tolerance, rtol=tolerance)


def twice_eager(got, eager, exact, dtype):
    stored = exact.to(got.dtype)
    allowance = 2 * calls.error(stored + 0.3 - 0.3, stored)
    return calls.error(got, exact) <= 2 * calls.error(eager, exact) + allowance


def assert_close(got, eager, exact, dtype):
    try:
        torch.testing.assert_close(got, eager)
    except AssertionError:
        return False
    return True


def by_rule(make_calls, accepts, problem, kernels, options):
    """For each kernel's name: "fail" or "pass"."""
    verdicts = {kernel.name: "pass" for kernel in kernels}
    for call, dtype in make_calls(problem):
        eager, upstreams = calls.answer(problem.formula, call)
        exact = calls.exact_answer(call, upstreams) if accepts is twice_eager else eager
        for kernel in kernels:
            if verdicts[kernel.name] == "pass":
                got = calls.kernel_answer(kernel, call, upstreams)
                if not all(accepts(*each, dtype) for each in zip(got, eager, exact, strict=True)):
                    verdicts[kernel.name] = "fail"
    return verdicts


def by_opconform(problem, kernels, options):
    """For each kernel's name: "fail" or "pass". Probes go from small to large, up to the first failure."""
    for kernel in kernels:
        declare(kernel)
    declared = DECLARED[-len(kernels) :]
    failures = probe_failures(declared[0].scope.op, declared, options.depth, options.seed)
    for name, first in failures.items() if options.verbose else ():
        print(f"{name}: {first.failure.kind} on {first.case}: {first.failure.message[:200]}", flush=True)
    return {kernel.name: "fail" if kernel.name in failures else "pass" for kernel in kernels}


METHODS = {
    "kernelbench": partial(by_rule, kernelbench_calls, allclose),
    "flash-attention": partial(by_rule, usual_calls, twice_eager),
    "flash-attention-half": partial(by_rule, partial(usual_calls, without=F32), twice_eager),
    "assert-close": partial(by_rule, usual_calls, assert_close),
    "opconform": by_opconform,
}


@dataclass
class Score:
    verdicts: list = field(default_factory=list)  # of (kernel, verdict)
    seconds: float = 0.0

    def share(self, chosen):
        among = [verdict for kernel, verdict in self.verdicts if chosen(kernel)]
        return f"{among.count('fail')} of {len(among)}"

    def row(self):
        return [
            self.share(lambda kernel: kernel.faulty),
            self.share(lambda kernel: kernel.variant.kind == "precision"),
            self.share(lambda kernel: not kernel.faulty),
            f"{self.seconds:.1f}",
        ]

    def mistakes(self):
        for kernel, verdict in self.verdicts:
            if kernel.faulty and verdict == "pass":
                yield f"missed       {kernel.name} ({kernel.variant.kind})"
            elif not kernel.faulty and verdict == "fail":
                yield f"false alarm  {kernel.name}"


def cpu_seconds():
    """Of this process and of the workers that have ended."""
    return sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--corpus", choices=fused.CORPORA, help="by default, all")
    parser.add_argument("--method", action="append", choices=METHODS, help="by default, all")
    parser.add_argument("-k", action="append", help="only kernels whose names contain this")
    parser.add_argument("--family", action="append", choices=fused.FAMILIES, help="by default, all")
    parser.add_argument("--only", choices=["correct", "faulty"], help="by default, both")
    parser.add_argument("--list", action="store_true", help="list the misses and the false alarms")
    parser.add_argument("--depth", default="standard", choices=["quick", "standard", "deep"])
    parser.add_argument("--seed", type=int, default=0, help="opconform's")
    parser.add_argument("--verbose", action="store_true", help="print opconform's first failure of a kernel")
    options = parser.parse_args()
    torch.set_num_threads(1)
    scores = {method: Score() for method in options.method or METHODS}
    families = fused.CORPORA.get(options.corpus, fused.FAMILIES)
    for problem in fused.load([one for one in families if one in (options.family or [one])]):
        kernels = [one for one in problem.kernels() if any(text in one.name for text in options.k or [""])]
        kernels = [one for one in kernels if options.only != ("correct" if one.faulty else "faulty")]
        for method, score in scores.items() if kernels else ():
            start = cpu_seconds()
            verdicts = METHODS[method](problem, kernels, options)
            score.seconds += cpu_seconds() - start
            score.verdicts += [(kernel, verdicts[kernel.name]) for kernel in kernels]
    for method, score in scores.items() if options.list else ():
        print(method, *sorted(score.mistakes()), sep="\n  ")
    print("| Method | Faulty caught | Of precision | Correct blamed | CPU seconds |")
    print("|---" * 5 + "|")
    for method, score in scores.items():
        print("|", " | ".join(map(str, [method, *score.row()])), "|")


if __name__ == "__main__":
    main()
