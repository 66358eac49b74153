"""A user's op whose intervals are estimated: how it is judged, excused, explained and reported."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from case_texts import write
from report_samples import HEADER

from opconform.adapters.contract import Adapter, Answer, Declaration, Variant
from opconform.adapters.scope import Scope
from opconform.casefile import CaseFileError, case_from_document
from opconform.judging.criteria import Criteria
from opconform.judging.edges import edge_of
from opconform.judging.judge import judge
from opconform.judging.known import load_known
from opconform.judging.known.draft import draft_entries, draft_text
from opconform.judging.prepared import PreparedCase
from opconform.reference import Catalogue, Expectation, Expected
from opconform.reference.model.signature import Input, Output, Signature
from opconform.reference.op import Op
from opconform.reports.findings import Summary
from opconform.reports.merge import outcome
from opconform.reports.overview import caveats
from opconform.reports.results import BackendInfo, Header, KernelInfo
from opconform.reports.success import succeeded
from opconform.running.inline import InlineBackend
from opconform.workers.wire import Reply

ESTIMATES = []  # the calls that were estimated
INPUTS = "a: {values: [[1, 2], [3, 4]]}, b: {values: [10, 20]}, by: {values: 2}"
RIGHT = np.float32([[22, 44], [26, 48]])


def estimate(call, dialect, returns):
    """A point at first, which an answer can widen to 1 on each side. A negative `by` is too wide to judge."""
    ESTIMATES.append(call)
    a, b, by = (tensor.values.astype(np.float32) for tensor in call.inputs.values())

    def within(radius):
        exact = (a + b) * by
        return {"values": Expected("float32", exact, exact - radius, exact + radius)}

    refined = Expectation(call, within(1), weak="it is too wide to tell" * bool(by < 0))
    return Expectation(call, within(0), refine=lambda outputs: refined)


SIGNATURE = Signature(
    (Input("a", "rows cols"), Input("b", "cols"), Input("by", "")), (Output(dims="rows cols"),)
)
# It has the name of a bundled op, with which it must never be mixed up.
OP = Op("sum", "A scaled sum.", SIGNATURE, estimate=estimate)
SCOPE = Scope("sum", declaration=OP, kernel="fused")
CATALOGUE = Catalogue([OP])


def case_of(inputs=INPUTS, key="formula"):
    return case_from_document(yaml.safe_load(f"{{name: a, {key}: sum, inputs: {{{inputs}}}}}"), CATALOGUE)


def answer(values, **fields):
    return Reply("answer", "", {"values": np.float32(values)}, **fields)


def result_of(reply, known=(), inputs=INPUTS):
    prepared, criteria = PreparedCase(case_of(inputs)), Criteria(SCOPE)
    return prepared.result(judge(prepared.owed(criteria), reply, criteria, known), "mine", "fused")


def entries(folder, when, fails):
    case = f"{{formula: sum, inputs: {{{INPUTS}}}}}"
    text = f"faults: [{{id: e, title: t, why: w, backend: mine, when: {when}, fails: {fails}, case: {case}}}]"
    return load_known([write(folder, text, "mine.faults.yaml")], CATALOGUE)


def test_each_variant_is_held_to_the_refined_interval():
    near, far = (answer(RIGHT + error, variant=Variant(f"by {error}", "", "")) for error in (0.5, 2))
    assert result_of(answer(RIGHT, others=[near])).verdict == "pass"
    failure = result_of(replace(near, others=[far])).failure
    assert (failure.configuration, failure.worst.high) == ("by 2", "23.0")


def test_a_failure_is_explained_from_one_estimate():
    ESTIMATES.clear()
    inputs = INPUTS.replace("]]}", "]], layout: transposed}")
    failure = result_of(answer([[22, 44], [26, 0]]), inputs=inputs).failure
    assert failure.input == "a[1, 1] = [4]\nb[1] = [20]\nby = [2]"
    assert len(ESTIMATES) == 1


def test_a_call_that_is_too_wide_is_counted_and_never_judged():
    wide = result_of(answer(-RIGHT), inputs=INPUTS.replace("values: 2", "values: -2"))
    assert (wide.verdict, wide.weak, outcome(wide)) == ("pass", True, ("unsupported",))
    backend = BackendInfo("mine", kernels=[KernelInfo("fused", "sum", formula=True)])
    for by_id in (False, True):
        assert not succeeded(Summary([wide]), Header(backends=[backend], by_id=by_id))
    summary, header = Summary([wide, *[result_of(answer(RIGHT))] * 3]), Header(backends=[backend])
    assert succeeded(summary, header) and summary.judged == summary.totals["pass"] == 3
    [said] = caveats(summary, header)
    assert "estimates" in said and "sum 1 of 4 (25.0%)" in said


def test_a_case_goes_only_to_the_op_that_it_is_about():
    class Fused(Adapter):
        def __init__(self):
            self.declaration = Declaration("mine", "", [SCOPE])

        def run(self, call, memory):
            return Answer({"values": RIGHT})

    results = InlineBackend(Fused()).judge([case_of(), case_of("x: {values: [1]}", "op")])
    assert [(one.verdict, one.code) for one in results] == [("pass", ""), ("unsupported", "no-op")]


def test_an_input_that_is_declared_0_d_is_no_edge():
    assert edge_of(PreparedCase(case_of()).call) == ""
    assert edge_of(PreparedCase(case_of(INPUTS.replace("20", "2000"))).call) == "values over 1,024"


@pytest.mark.parametrize(
    ("got", "inputs", "verdict"),
    [
        ([[2, 4], [6, 8]], INPUTS, "known"),
        ([[2, 4], [6, 9]], INPUTS, "fail"),
        ([[2, 4]], INPUTS.replace(", [3, 4]", ""), "fail"),
    ],
)
def test_an_entry_may_name_its_inputs_and_dimensions(tmp_path, got, inputs, verdict):
    known = entries(tmp_path, "{formula: sum, sizes: {rows: {min: 2}}, b.ndim: 1}", "{gives: 2 * a}")
    assert result_of(answer(got), known, inputs).verdict == verdict


@pytest.mark.parametrize(
    ("when", "fails", "cause"),
    [
        ("{op: sum}", "value", "not one of the calls"),
        ("{formula: sum}", "{instead: ignores strides}", "not judged again"),
        ("{sizes.colls: 2}", "value", "did you mean 'sizes.cols'"),
    ],
)
def test_an_entry_that_could_never_apply_is_a_mistake(tmp_path, when, fails, cause):
    with pytest.raises(CaseFileError, match=cause):
        entries(tmp_path, when, fails)


def test_a_drafted_entry_excuses_just_that_answer(tmp_path):
    drafted, skipped = draft_entries(HEADER, [result_of(answer(RIGHT * 2))])
    known = load_known([write(tmp_path, draft_text(drafted), "mine.faults.yaml")], CATALOGUE)
    assert not skipped
    assert [result_of(answer(RIGHT * by), known).verdict for by in (2, 3)] == ["known", "fail"]
