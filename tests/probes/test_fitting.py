"""Probes are built for what a kernel's `supports` takes."""

import math

import pytest

from opconform.adapters.scope import Scope
from opconform.generation.inputs import build_call
from opconform.generation.probes import scope_probes
from opconform.reference import expect


def probes(op, supports=None, depth="standard"):
    fixed = {"axis": -1} if op in ("sum", "vector_norm") else {}
    scope = Scope(
        op, ["float16"], [2], fixed=fixed, defaults=["dtype"] * (op == "sum"), errors=False, thorough=True
    )
    return scope_probes(scope, depth, 0, supports)


def length(call):
    return call.inputs["x"].shape[-1]


def elements(case):
    return sum(math.prod(spec.shape) for spec in case.inputs.values())


def all_multiples_of_16(call):
    return all(size % 16 == 0 for tensor in call.inputs.values() for size in tensor.shape)


def kinds(cases):
    return {(case.id.split("/")[1].split("-")[0], next(iter(case.inputs.values())).fill) for case in cases}


@pytest.mark.parametrize(
    ("op", "supports"),
    [
        ("sum", lambda call: length(call) <= 64),
        ("sum", lambda call: length(call).bit_count() == 1),
        ("layer_norm", lambda call: length(call) == 1280),
        ("matmul", all_multiples_of_16),
        ("index_add", all_multiples_of_16),
        ("scaled_sum", lambda call: len(call.inputs) == 2),
    ],
    ids=["short", "power-of-two", "one-length", "tiles", "slices", "two-inputs"],
)
def test_nearly_every_probe_is_moved_to_sizes_that_are_supported(op, supports):
    unrestricted, taken = probes(op), [case for case in probes(op, supports) if supports(case)]
    assert len(taken) > 0.78 * len(unrestricted)  # probes that become the same count once
    lost = {kind for kind in kinds(unrestricted) - kinds(taken) if kind[0] != "empty"}
    # Only `deep` has room for 2^23 rows of whole tiles.
    assert lost == ({("thresholds", "exact")} if op == "matmul" else set())
    assert any(case.spread for case in taken) == any(case.spread for case in unrestricted)
    for case in sorted(taken, key=elements)[:200:4]:
        assert expect(build_call(case)).outputs, case.id


def test_sparse_entries_are_cut_to_a_limit():
    cases = probes("coalesce", lambda call: len(call.x.values) <= 100)
    assert max(case.inputs["x"].indices.shape[1] for case in cases) == 100


def test_a_limit_is_met_exactly_and_approached_from_below():
    lengths = {length(case) for case in probes("sum", lambda call: length(call) <= 5003)}
    assert max(lengths) == 5003
    assert any(4200 < one < 5003 for one in lengths)


def test_a_predicate_on_an_argument_gets_other_samples():
    def supports(call):
        return call.args["ord"] == 1

    before, after = (sum(map(supports, probes("vector_norm", given))) for given in (None, supports))
    assert after > 2 * before


def test_a_kernel_for_long_rows_alone_stays_affordable():
    cost = sum(map(elements, probes("sum", lambda call: length(call) >= 32768)))
    assert cost < 2.5 * sum(map(elements, probes("sum")))


@pytest.mark.parametrize("supports", [lambda call: True, lambda call: 1 / 0], ids=["all", "raises"])
def test_probes_without_a_stand_in_stay_as_they_are(supports):
    assert [case.id for case in probes("sum", supports)] == [case.id for case in probes("sum")]


@pytest.mark.parametrize(("multiple", "most_rows"), [(16, 2**23 + 3), (200, 2051)])
def test_fitting_makes_no_huge_tensor_below_deep(multiple, most_rows):
    cases = probes("sum", lambda call: length(call) % multiple == 0)
    assert max(case.spread for case in cases) == most_rows
