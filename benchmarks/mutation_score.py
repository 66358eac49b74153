"""How many planted faults the probes catch, and how many correct kernels they blame.

    python benchmarks/mutation_score.py [--op OP]... [--depth DEPTH] [--seed N] [--probes-only] [--no-edges]

Beside that it prints what `torch.testing.assert_close` achieves on OpInfo's inputs and on large random ones.
"""

import argparse
import math
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import corpus

from opconform.adapters.user.gpu import lingering
from opconform.adapters.user.kernels import UserKernels
from opconform.generation import DEPTHS
from opconform.generation.probes import probe_cases, scope_probes
from opconform.judging.prepared import PreparedCase
from opconform.running.inline import InlineBackend
from opconform.running.runner import BatchOptions
from opconform.tolerance import parse_tolerance

_BACKENDS = {}
_WITNESSES = Path(corpus.__file__).with_name("witnesses.txt")


def elements(case):
    specs = case.inputs.values()
    return max(case.spread, 1) * sum(
        math.prod(spec.shape) if spec.indices is None else spec.indices.size for spec in specs
    )


def judged(one, prepared, diagnosis=True, edges=True):
    """The result of one implementation on one prepared case, made in this process."""
    if (key := (id(one), edges)) not in _BACKENDS:
        _BACKENDS[key] = InlineBackend(UserKernels("cpu", [one], "corpus"), one.backend, edges)
    [result] = _BACKENDS[key].judge([prepared], BatchOptions(accuracy=False, diagnosis=diagnosis))
    # Only a large call may be too much for the simulator, or a correct kernel might never have run.
    if result.not_run and elements(prepared.case) < 65536:
        raise RuntimeError(f"{one.backend} could not be run on {result.case}: {result.reason}")
    return result


@lingering()
def first_failures(implementations, cases, tolerance="derived", edges=True):
    """For each implementation that fails one of the cases, the result of the smallest."""
    waiting, failures = {one.backend: one for one in implementations}, {}
    for case in sorted(cases, key=elements):
        if names := waiting.keys() & (waiting if case.backends is None else case.backends):
            prepared = PreparedCase(replace(case, tolerance=case.tolerance or parse_tolerance(tolerance)))
            for name in names:
                if (result := judged(waiting[name], prepared, diagnosis=False, edges=edges)).failure:
                    failures[name] = result
                    del waiting[name]
    return failures


def probes_for(op, implementations, depth="standard", seed=0):
    scopes = {one.backend: [one.scope] for one in implementations}
    supports = {one.backend: one.supports for one in implementations}

    def fitted(name, scope):
        return supports[name] and scope_probes(scope, depth, seed, supports[name])

    return probe_cases(scopes, op, depth, seed, fitted)


def probe_failures(op, implementations, depth="standard", seed=0, edges=True):
    return first_failures(implementations, probes_for(op, implementations, depth, seed), edges=edges)


def by_op():
    groups = defaultdict(list)
    for one in corpus.load():
        groups[one.scope.op].append(one)
    return groups


def witnesses():
    """For each fault, the id of the probe that last caught it."""
    return dict(line.split() for line in _WITNESSES.read_text().splitlines())


def is_faulty(name):
    return name.startswith("faulty-")


def show(title, groups, failures, seconds=None):
    names = [one.backend for group in groups.values() for one in group]
    kinds = [[name for name in names if is_faulty(name) == faulty] for faulty in (True, False)]
    caught, blamed = (f"{len(failures.keys() & kind)} of {len(kind)}" for kind in kinds)
    print(f"{title:52}{caught:>12}{blamed:>12}{'' if seconds is None else round(seconds):>14}", flush=True)


def compare_peers(groups, ours):
    from mutation_baselines import has_baseline, large_random_cases, opinfo_cases

    groups = {op: group for op, group in groups.items() if has_baseline(op)}
    show(f"opconform, on the {len(groups)} ops that the peers have", groups, ours)
    for title, cases in (("OpInfo's inputs", opinfo_cases), ("large random inputs", large_random_cases)):
        start, found = time.process_time(), {}
        for op, group in groups.items():
            found |= first_failures(group, cases(op, group), "torch")
        show(f"assert_close, {title}", groups, found, time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--op", action="append", choices=list(by_op()))
    parser.add_argument("--depth", choices=DEPTHS, default="standard")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--probes-only", action="store_true")
    parser.add_argument("--no-edges", action="store_true", help="keep only the calls that a model could make")
    parser.add_argument("--verbose", action="store_true", help="show the case that catches each fault")
    parser.add_argument("--save", action="store_true", help="note those cases, for the test to try first")
    options = parser.parse_args()
    groups = {op: group for op, group in by_op().items() if not options.op or op in options.op}
    print(f"{'':52}{'caught':>12}{'blamed':>12}{'CPU seconds':>14}")
    start = time.process_time()
    found = {}
    for op, group in groups.items():
        found |= probe_failures(op, group, options.depth, options.seed, not options.no_edges)
    show(f"opconform, {options.depth} probes", groups, found, time.process_time() - start)
    if not options.probes_only:
        compare_peers(groups, found)

    names = [one.backend for group in groups.values() for one in group]
    if options.save:
        noted = witnesses() | {name: result.case for name, result in found.items() if is_faulty(name)}
        _WITNESSES.write_text("".join(sorted(f"{name} {case}\n" for name, case in noted.items())))
    wrong = [name for name in names if is_faulty(name) != (name in found)]
    for name in names if options.verbose else wrong:
        if result := found.get(name):
            print(
                f"{'caught' if is_faulty(name) else 'BLAMED'} {name}: {result.case}: {result.failure.message}"
            )
        elif is_faulty(name):
            print(f"MISSED {name}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
