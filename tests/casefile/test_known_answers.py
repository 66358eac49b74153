"""A reply is `known` only if entries explain each of its failures, in every element."""

import math
from dataclasses import replace

import numpy as np
import pytest
import yaml
from case_texts import write
from ml_dtypes import bfloat16

from opconform.adapters.scope import Scope
from opconform.casefile import case_from_document
from opconform.generation.probes import scope_probes
from opconform.judging.criteria import Criteria
from opconform.judging.judge import judge
from opconform.judging.known import bundled_known, load_known
from opconform.judging.known.expressions import FUNCTIONS, NAMES
from opconform.judging.known.instead import GARBAGE, METHODS, READINGS
from opconform.judging.prepared import PreparedCase
from opconform.reference import OPS
from opconform.reference.model.dtypes import ALL_DTYPES
from opconform.tolerance import Tolerance
from opconform.workers.wire import Reply

ROWS = "op: sum, inputs: {x: {values: [[1, 2], [3, 4], [5, 6]]}}, args: {axis: 1}"  # 3, 7 and 11
WITH_GRADIENT = ROWS + ", grad: true"
ONES = np.ones((3, 2), np.float32)
CALLS = 3  # for each op


def judged(case, known, values, kind="answer", message="", **others):
    prepared = PreparedCase(case_from_document(yaml.safe_load(f"{{name: a, {case}}}")))
    criteria = Criteria(Scope(prepared.case.op, grad=True), {}, prepared.case.tolerance or Tolerance())
    outputs = {"values": np.float32(values) if isinstance(values, list | int) else np.asarray(values)}
    outputs |= {name.replace("_", "."): output for name, output in others.items()}
    return prepared.result(
        judge(prepared.expectation({}), Reply(kind, message, outputs), criteria, known), "lib"
    )


@pytest.fixture
def entries(tmp_path):
    def load(*ways, case=ROWS):
        op = yaml.safe_load(f"{{{case}}}")["op"]
        usual = f"title: t, why: w, backend: lib, when: {{op: {op}}}, case: {{{case}}}"
        lines = [f"  - {{id: e{number}, {usual}, fails: {way}}}\n" for number, way in enumerate(ways)]
        return load_known([write(tmp_path, "faults:\n" + "".join(lines), "a.faults.yaml")])

    return load


@pytest.mark.parametrize(
    ("fails", "its_own", "one_more"),
    [
        ("{kind: value, got: '0\\.0'}", [0, 7, 0], [3.5, 7, 0]),
        ("{kind: value, error: {min: 5}}", [3, 70, 110], [4, 70, 110]),
        ("{kind: value, ulps: {min: 100}}", [3, 8, 12], [3.000001, 8, 12]),
        ("value", [3, 8, 12], [np.nan, 8, 12]),
        ("{kind: value, at: 'max(x) < 5'}", [0, 9, 11], [0, 9, 12]),
        ("{gives: 0}", [0, 0, 11], [0, 1, 11]),
        ("{gives: 'sum(where(position < n - 1, x, 0))'}", [1, 3, 5], [1, 5, 3]),
        ("{gives: ['half = exact / 2; half', max(x)]}", [1.5, 4, 5.5], [1.5, 4, 5]),
        ("{gives: 'exact + between(0, 1)'}", [3.5, 8, 11], [3.5, 8, 10.5]),
    ],
)
def test_every_wrong_element_must_fit(entries, fails, its_own, one_more):
    known = entries(fails)
    assert judged(ROWS, known, its_own).verdict == "known"
    result = judged(ROWS, known, one_more)
    assert result.verdict == "fail" and result.failure.wrong < 3


@pytest.mark.parametrize(
    ("fails", "case", "its_own", "another"),
    [
        ("instead: drops NaN", "op: amax, inputs: {x: {values: [1, .nan, 2]}}", 2, 1),
        ("instead: ignores strides", ROWS.replace("]]}", "]], layout: transposed}"), [4, 7, 10], [4, 7, 9]),
        ("instead: writes in another layout", "op: cumsum, inputs: {x: {values: [[1, 2], [4, 8]]}}, "
         "args: {axis: 1}, out: {layout: transposed}", [[1, 4], [3, 12]], [[1, 4], [12, 3]]),
        ("instead: accumulates in half precision",
         "op: sum, inputs: {x: {dtype: bf16, shape: [600], fill: 1}}",
         bfloat16(256), bfloat16(300)),
        ("instead: rounds every step", "op: vector_norm, inputs: {x: {dtype: f16, values: [300, 400]}}",
         np.float16(np.inf), np.float16(1000)),
        ("instead: computes in float32", "op: sum, inputs: {x: {dtype: i64, values: [16777217]}}",
         np.int64(16777216), np.int64(16777218)),
        ("instead: casts last", "op: sum, inputs: {x: {values: [1.5, 1.5]}}, args: {dtype: i64}",
         np.int64(3), np.int64(4)),
        ("dialect: {no_freedom: nan}", "op: var, inputs: {x: {values: [1, 2]}}, args: {correction: 2}",
         np.float32(np.nan), 0),
    ],
)  # fmt: skip
def test_the_answer_is_judged_under_what_the_library_does_instead(entries, fails, case, its_own, another):
    known = entries(f"{{{fails}}}", case=case)
    assert [judged(case, known, got).verdict for got in (its_own, another)] == ["known", "fail"]


def test_entries_share_the_work_and_a_failure_shows_what_is_left(entries):
    known = entries("{gives: 0}", "{gives: nan}")
    shared = judged(ROWS, known, [0, np.nan, 11])
    assert (shared.verdict, shared.known, shared.also_known) == ("known", "e0", ["e1"])
    left = judged(ROWS, known, [0, np.nan, 11.5])
    assert (left.verdict, left.known, left.failure.wrong, left.failure.worst.index) == ("fail", "", 1, [2])


def test_one_entry_applies_to_the_call_as_another_misreads_it(entries):
    case = ROWS.replace("]]}", "]], layout: transposed}")  # read as packed, its rows sum to 4, 7 and 10
    known = entries("{instead: ignores strides}", "{gives: 2 * sum(x)}")
    assert judged(case, known, [8, 14, 20]).verdict == "known"
    assert judged(case, known[1:], [8, 14, 20]).verdict == "fail"


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int32])
def test_values_are_judged_after_a_known_dtype(entries, dtype):
    known = entries("dtype")
    assert judged(ROWS, known, np.array([3, 7, 11], dtype)).verdict == "known"
    assert judged(ROWS, known, np.array([3, 7, 42], dtype)).failure.kind == "value"


def test_values_are_judged_after_a_known_shape(entries):
    assert judged(ROWS, entries("shape"), [[3, 7, 11]]).verdict == "known"
    assert judged(ROWS, entries("shape"), [[3, 7, 42]]).failure.kind == "value"
    known = entries("{kind: shape, gives: 0}")
    assert [judged(ROWS, known, got).verdict for got in ([0, 0], [0, 1])] == ["known", "fail"]


def test_the_gradient_is_judged_after_a_known_result(entries):
    known = entries("{output: values, gives: 0}")
    assert judged(WITH_GRADIENT, known, [0, 0, 0], grad_x=ONES).verdict == "known"
    assert judged(WITH_GRADIENT, known, [0, 0, 0], grad_x=0 * ONES).failure.output == "grad.x"
    assert judged(WITH_GRADIENT, known, [0, 0, 0]).failure.message == "the answer has no grad.x"


@pytest.mark.parametrize("damage", ["input-changed", "out-of-bounds", "layout", "unwritten"])
def test_damage_and_values_do_not_excuse_each_other(entries, damage):
    assert judged(ROWS, entries(damage), [3, 7, 11], damage).verdict == "known"
    assert judged(ROWS, entries(damage), [3, 7, 42], damage).failure.kind == "value"
    assert judged(ROWS, entries("{gives: 42}"), [3, 7, 42], damage).failure.kind == damage


def test_wrong_values_are_shown_before_a_changed_input():
    failure = judged(ROWS, [], [3, 7, 42], "input-changed", "the call changed x").failure
    assert failure.kind == "value" and failure.message.endswith("the call changed x")


def test_any_value_needs_saying_so(entries):
    bare, garbage, raises = entries("value", "{instead: returns garbage}", "unexpected-error")
    assert [judged(ROWS, [one], [-77, 42, 0]).verdict for one in (bare, garbage)] == ["known", "known"]
    assert "accepts any wrong number" in bare.warning and "accepts any exception" in raises.warning
    assert not garbage.warning


def test_faults_planted_in_libraries_are_new():
    layer_norm = "op: layer_norm, inputs: {x: {shape: [2, 8], fill: normal}}"
    assert (
        judged(layer_norm, bundled_known(["executorch"]), np.full((2, 8), 42, np.float32)).verdict == "fail"
    )
    matmul = "op: matmul, inputs: {x: {dtype: bf16, values: [1, 2]}, y: {dtype: bf16, values: [3, 4]}}"
    assert [judged(matmul, bundled_known(["numpy"]), got).verdict for got in (11, 42)] == ["known", "fail"]


def test_ignored_strides_are_not_put_down_to_a_one_pass_variance():
    case = "op: layer_norm, inputs: {x: {shape: [1, 2, 1, 2], values: [0, 2, 7, 5], layout: nhwc}}"
    got, known = [[[[-1, -1]], [[1, 1]]]], bundled_known(["executorch"])
    case += ", args: {eps: 0}"
    assert judged(case, known, got).known == "executorch-layer-norm-channels-last"
    assert judged(case, [fault for fault in known if "channels" not in fault.id], got).verdict == "fail"


KERNEL = """
    import numpy as np
    import opconform

    @opconform.implements("sum", arrays="numpy", dtypes=["float32"], ndim=1)
    def total(x):
        if len(x) == 4:
            raise {}
        return x.sum() + np.float32({})
"""


def test_a_draft_accepts_the_failures_of_its_run_and_no_others(project):
    def run(error, offset, *more):
        project.write("mine.py", KERNEL.format(error, offset))
        ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "-j", "1", *more)
        return [verdict for (case, _), verdict in sorted(ran.verdicts.items()) if "known/" not in case]

    def draft():
        project.write("a.faults.yaml", project.opconform("draft", "conformance-report").out)

    project.write(
        "a.cases.yaml",
        "cases: [{name: a, op: sum, matrix: {n: [3, 4]}, inputs: {x: {shape: [$n], fill: 1}}}]",
    )
    assert run("KeyError(1)", 5) == ["fail", "fail"]
    draft()
    assert run("KeyError(2)", 5, "--known", "a.faults.yaml") == ["known", "known"]
    assert run("OSError()", 4, "--known", "a.faults.yaml") == ["fail", "fail"]


def test_the_draft_of_a_clean_run_can_be_used(project):
    project.write("a.cases.yaml", "cases: [{name: a, op: sum, inputs: {x: {values: [1]}}}]")
    run = ("run", "a.cases.yaml", "-b", "numpy", "-j", "1")
    assert project.opconform(*run).code == 0
    project.write("a.faults.yaml", project.opconform("draft", "conformance-report").out)
    assert project.opconform(*run, "--known", "a.faults.yaml").code == 0


@pytest.mark.parametrize(
    "op", {(one.algebra, one.family, len(one.inputs)): op for op, one in OPS.items()}.values()
)
def test_any_phrase_or_formula_can_be_asked_of_any_call(entries, op):
    expressions = [
        f"{name}({', '.join(['x', 'exact', 'grad'][:count])})"
        for name, (count, _) in FUNCTIONS.items()
        if name != "between"
    ]
    expressions += [f"{name} * position + sum({name}) + sum_of_rows({name})" for name in NAMES if name != "y"]
    ways = [f"{{instead: {phrase}}}" for phrase in (*READINGS, *METHODS) if phrase != GARBAGE]
    ways += [
        f"{{gives: {expressions}}}",
        "{instead: rounds every step, gives: [sum(x), cumsum(grad), exact]}",
    ]
    # One entry, or each of them would be tried on every other's reading.
    (fault,) = entries(f"[{', '.join(ways)}]")
    known = [replace(fault, when=((),))]
    scope = Scope(op, ALL_DTYPES, grad=OPS[op].gradient is not None, out=True)
    criteria = Criteria(scope)
    cases = [
        c
        for c in scope_probes(scope, "quick", 0)
        if all(0 <= math.prod(s.shape) <= 64 for s in c.inputs.values())
    ]
    for case in cases[:: max(1, len(cases) // CALLS)]:
        prepared = PreparedCase(case)
        expectation = prepared.expectation({})
        outputs = {name: np.full(e.shape, 113, e.low.dtype) for name, e in expectation.outputs.items()}
        if outputs:
            result = judge(expectation, Reply("answer", "", outputs), criteria, known, diagnosis=False)
            # A truth value has so few wrong answers that some expression gives it.
            # So does one that rounds an input near 113.
            x, first = prepared.call.x.values, next(iter(expectation.outputs.values()))
            near = np.isclose(np.abs(x.astype(np.complex128)), 113, 0.01).any()
            loose = near or first.dtype == "bool" or OPS[op].algebra == "logic"
            assert result.verdict != "known" or loose, case.id
