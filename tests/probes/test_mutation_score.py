"""The default probes catch every planted fault, and blame no correct implementation."""

import pytest
from mutation_score import by_op, first_failures, is_faulty, probes_for, witnesses

from opconform.generation.probes import probe_named
from opconform.reference import OPS

CORPUS, WITNESSES = by_op(), witnesses()
FIRST_OPS = ("sum", "nansum", "mean", "cumsum", "scaled_sum", "coalesce", "is_coalesced")
# A correct kernel has no first failure to stop at, so here it gets a sample of the quick probes.
# benchmarks/mutation_score.py gives it all the standard ones.
SAMPLE = 2


def counts(ops):
    faulty = [is_faulty(one.backend) for op in ops for one in CORPUS[op]]
    return sum(faulty), len(faulty) - sum(faulty)


def test_the_corpus_covers_every_op():
    faulty, correct = counts(FIRST_OPS)
    assert faulty >= 80 and correct >= 25
    for op in OPS:
        faulty, correct = counts([op])
        assert faulty >= 3 and correct >= 1, op


@pytest.mark.parametrize("op", CORPUS)
def test_the_score_is_perfect(op):
    kernels = CORPUS[op]
    if any(one.arrays == "torch" for one in kernels):
        pytest.importorskip("triton")
    faulty = frozenset(one.backend for one in kernels if is_faulty(one.backend))
    correct = [one for one in kernels if one.backend not in faulty]
    failures = first_failures(correct, list(probes_for(op, correct, "quick"))[::SAMPLE])
    for one in kernels:  # the probe that caught a fault before is likely to again
        if one.backend in WITNESSES and (
            case := probe_named(one.scope, WITNESSES[one.backend], one.supports)
        ):
            failures |= first_failures([one], [case])
    missed = [one for one in kernels if one.backend in faulty - failures.keys()]
    failures |= first_failures(missed, probes_for(op, missed))
    assert {name: result.case for name, result in failures.items() if name not in faulty} == {}
    assert faulty - failures.keys() == set()
    # A mutant that merely fails to run would prove nothing about the probes.
    raised = {name for name, result in failures.items() if result.failure.kind.endswith("-error")}
    assert raised <= {"faulty-sum-empty-rows"}
