"""The default probes catch every planted fault, and blame no correct implementation."""

from dataclasses import replace

import pytest
from mutation_score import by_op, elements, first_failures, is_faulty, probes_for

from opconform.reference import OPS

CORPUS = by_op()
FIRST_OPS = ("sum", "nansum", "mean", "cumsum", "scaled_sum", "coalesce", "is_coalesced")
# A correct kernel has no first failure to stop at, so here it gets one in eight of the large probes.
# benchmarks/mutation_score.py gives it all of them.
LARGE = 20_000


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
    # A launch costs many times what a NumPy model does, so correct Triton kernels get fewer small probes too.
    quick = frozenset(one.backend for one in kernels if "-triton-" not in one.backend) | faulty
    cases = [
        replace(case, backends=case.backends & (faulty if elements(case) > LARGE else quick))
        if turn % 8
        else case
        for turn, case in enumerate(probes_for(op, kernels))
    ]
    failures = first_failures(kernels, cases)
    assert {name: result.case for name, result in failures.items() if name not in faulty} == {}
    assert faulty - failures.keys() == set()
    # A mutant that merely fails to run would prove nothing about the probes.
    raised = {name for name, result in failures.items() if result.failure.kind.endswith("-error")}
    assert raised <= {"faulty-sum-empty-rows"}
