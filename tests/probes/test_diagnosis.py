"""A kernel with one fault reads as one finding, which names it."""

import numpy as np
import pytest
import yaml
from mutation_score import by_op, elements, judged, probes_for

from opconform.adapters.scope import Scope
from opconform.casefile import case_from_document
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.judging.prepared import PreparedCase
from opconform.reports.findings import Summary
from opconform.workers.wire import Reply

KERNELS = {one.backend: one for group in by_op().values() for one in group}
TRUNCATES = "truncates on store instead of rounding to nearest"


def summary_of(name, most=1500):
    kernel = KERNELS[f"faulty-{name}"]
    cases = [case for case in probes_for(kernel.scope.op, [kernel]) if elements(case) <= most]
    return Summary(judged(kernel, PreparedCase(case)) for case in cases)


@pytest.mark.parametrize(
    ("name", "cause", "pattern"),
    [
        ("sum-half-accumulator", "accumulates in half precision", "fails only in bfloat16, float16"),
        ("cumsum-half-accumulator", "accumulates in half precision", "fails only in bfloat16, float16"),
        ("sum-tail-of-4", "misses the last k elements", "fails only from length 5 up"),
        ("sum-ignores-strides", "ignores strides", "fails only with layouts other than contiguous"),
        ("sum-unit-inner-stride", "ignores strides", "fails only with layout strided, transposed"),
        ("sum-unmasked-load", "reads past the end of a row", None),
        ("amax-drops-nan", "drops NaN", None),
        ("sum-truncating-store", TRUNCATES, "fails only in bfloat16, float16"),
        ("cumsum-truncating-store", TRUNCATES, "fails only in bfloat16, float16"),
        ("sum-ties-away", "rounds ties away from zero on store", None),
        ("softplus-adds-one", "loses the digits of small results, as if it added 1 and took it away", None),
        ("sum-stale", "returns the result of an earlier call", None),
        ("index_add-ignores-alpha", "ignores alpha", None),
    ],
)
def test_one_fault_is_one_finding(name, cause, pattern):
    summary = summary_of(name)
    (finding,) = summary.findings()
    assert finding.general == cause
    assert pattern is None or pattern in summary.patterns(finding)
    assert finding.smallest.size <= 160


def test_half_precision_totals_of_lanes_are_recognised():
    assert summary_of("sum-half-lanes", 5000).findings()[0].general == "accumulates in half precision"


@pytest.mark.parametrize("name", ["softmax-top-starts-at-zero", "log_softmax-clamps"])
def test_a_fault_without_a_simple_explanation_gets_none(name):
    assert [finding.diagnosed for finding in summary_of(name).groups()] == [False]


def cause_of(case, wrongly):
    """The diagnosis of an answer that `wrongly` makes from the call."""
    prepared = PreparedCase(case_from_document(yaml.safe_load(f"{{name: a, {case}}}")))
    reply = Reply("answer", "", {"values": wrongly(prepared.call)})
    return judge(prepared.expectation({}), reply, Criteria(Scope(prepared.case.op))).failure.cause


def test_a_norm_with_a_weight_is_diagnosed_by_its_rows():
    def without_the_tail(call):
        x, weight = (tensor.values for tensor in call.inputs.values())
        return x / np.sqrt((x[:, :32] ** 2).mean(1, keepdims=True) + call.args["eps"]) * weight

    case = "op: rms_norm, inputs: {x: {shape: [3, 35], fill: normal}, weight: {shape: [35], fill: normal}}"
    assert cause_of(case, without_the_tail) == "misses the last 3 elements"


@pytest.mark.parametrize(("right", "diagnosed"), [([0, 1], True), ([0, 1, 2, 3], True), ([0, 2], False)])
def test_rows_beyond_32_bits_are_recognised(right, diagnosed):
    def sums(call):
        return call.x.values.sum(1) + np.isin(range(5), right, invert=True).astype(np.float32)

    case = "op: sum, inputs: {x: {shape: [5, 3], fill: normal, layout: far}}, args: {axis: 1}"
    assert ("32 bits" in cause_of(case, sums)) == diagnosed
