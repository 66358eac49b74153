"""Graphs on adapters, whole and step by step: planted and known faults, scripts, fuzzing and shrinking."""

import functools
import math
import textwrap
from dataclasses import replace

import faulty_compilers as planted
import numpy as np
import pytest

from opconform.adapters.libraries.numpy_adapter import NumpyAdapter
from opconform.adapters.libraries.reference_adapter import ReferenceAdapter
from opconform.case import TensorSpec
from opconform.casefile import CaseFileError, case_document, case_from_document
from opconform.generation.fuzzing.rounds import graph_streams, graphs_by_id
from opconform.generation.graph_cases import graph_case, graph_in
from opconform.generation.probes.graphs import graph_probes
from opconform.generation.shrinking import shrink
from opconform.judging.known import load_known
from opconform.judging.prepared import PreparedCase
from opconform.running.inline import InlineBackend
from opconform.running.runner import BatchOptions

SCRIPTS = BatchOptions(script_limit=math.inf)


@functools.cache
def probes():
    return [PreparedCase(case) for case in graph_probes("standard", 0)]


def probe(name):
    return next(one for one in probes() if one.case.id.startswith(f"graph/{name}-"))


def normal(*shape, **more):
    return TensorSpec("float32", shape, fill="normal", **more)


def entries(tmp_path, text):
    (path := tmp_path / "a.faults.yaml").write_text(textwrap.dedent(text))
    return load_known([path])


def test_each_probe_is_judged_and_passes_step_by_step():
    results = InlineBackend(ReferenceAdapter("cpu")).judge(probes())
    assert {(one.verdict, one.weak) for one in results} == {("pass", False)}


def test_a_compiler_that_keeps_halves_wide_passes():
    halves = [
        replace(one, grad=None)
        for one in graph_probes("deep", 0)
        if "float16" in one.id and "many" not in one.id
    ]
    verdicts = [one.verdict for one in InlineBackend(planted.KeepsHalvesWide()).judge(halves)]
    assert set(verdicts) == {"pass", "unsupported"} and verdicts.count("pass") > 30


@pytest.mark.parametrize(
    ("compiler", "name", "cause"),
    [
        (planted.DropsCasts, "through-float16", "does not round where the graph casts"),
        (planted.DropsCasts, "through-bfloat16", "does not round where the graph casts"),
        (planted.CountsInMemoryOrder, "permuted-argmin", "counts a position with the axes in another order"),
        (
            planted.CountsInMemoryOrder,
            "transposed-argmax",
            "counts a position with the axes in another order",
        ),
        (planted.FoldsTimesZero, "times-zero", "fails on multiply > add, though each step passes alone"),
        (planted.PadsBeforeThePointwiseOp, "exp-sum", "fails on exp > sum, though each step passes alone"),
        (planted.LosesTheLastOfManyRows, "many-rows", "though each step passes alone"),
        (planted.ScalesOnlyTheProduct, "linear-scaled", "though each step passes alone"),
        (planted.SquaresInHalf, "widened-sum", "though each step passes alone"),
    ],
)
def test_the_probes_catch_a_faulty_compiler(compiler, name, cause):
    [result] = InlineBackend(compiler()).judge([probe(name)])
    assert result.verdict == "fail" and cause in result.failure.cause
    assert all(step.endswith("# passes alone") for step in result.failure.steps)


class Whole(NumpyAdapter):
    takes_graphs = True


def test_lines_with_statements_and_names_of_their_own_become_one_function():
    index = TensorSpec("int64", (4,), fill="indices", scale=3)
    text = "np = index_add(x, axis, y); y_ = add(np, x); sum = sum(y_, axis=0)"
    case = graph_case("", text, {"x": normal(3, 2), "axis": index, "y": normal(4, 2)})
    assert InlineBackend(Whole("cpu")).judge([case])[0].verdict == "pass"


def test_a_graph_is_supported_only_where_each_step_is():
    [result] = InlineBackend(NumpyAdapter("cpu")).judge([probe("square-sum")])
    assert (result.verdict, result.reason) == ("unsupported", "step a: has no gradient")


class SaturatesEarly(NumpyAdapter):
    """Its tanh is 1 from 8 on, which is within the budget."""

    lines = NumpyAdapter.lines | {"tanh": "np.where(abs(x) > 8, np.sign(x), np.tanh(x))"}


def test_an_answer_passes_if_the_librarys_own_steps_are_right_and_lead_to_it():
    """Only a power that is exactly -1 gives a number, and no run of the estimate need meet that."""
    x = TensorSpec("float32", (40,), values=np.array([*np.linspace(-8.1, -8.2, 8), *[0.5] * 32], np.float32))
    case = graph_case("", "a = tanh(x); b = pow(a, a)", {"x": x})
    [result] = InlineBackend(SaturatesEarly("cpu")).judge([case])
    assert (result.verdict, result.weak) == ("pass", False)


def test_a_step_that_is_wrong_only_on_the_librarys_own_operands_is_named():
    class WrongAtOne(SaturatesEarly):
        lines = SaturatesEarly.lines | {"abs": "np.where(x == 1, 3 * x, np.abs(x))"}

    x = TensorSpec("float32", (2,), values=np.array([8.1, 0.5], np.float32))
    [result] = InlineBackend(WrongAtOne("cpu")).judge([graph_case("", "a = tanh(x); b = abs(a)", {"x": x})])
    assert (result.verdict, result.failure.cause) == ("fail", "abs fails alone too")


class NegativeExp(NumpyAdapter):
    """Its exp is wrong below -2, and its abs above 50."""

    lines = NumpyAdapter.lines | {
        "exp": "np.where(x < -2, -x, np.exp(x))",
        "abs": "np.where(x > 50, -x, np.abs(x))",
    }


class WholeNegativeExp(NegativeExp):
    takes_graphs = True


@pytest.mark.parametrize("adapter", [NegativeExp, WholeNegativeExp])
def test_a_known_fault_of_a_step_explains_a_graph_only_as_far_as_it_reaches(adapter, tmp_path):
    known = entries(
        tmp_path,
        """
        faults:
          - {id: exp, title: t, backend: inline, why: w, when: {op: exp}, fails: {at: x < -2, gives: -x},
             case: {op: exp, inputs: {x: {values: [-3]}}}}
        """,
    )

    def judged(*values):
        x = TensorSpec("float32", (len(values),), values=np.array(values, np.float32))
        case = graph_case("", "a = exp(x); b = abs(a)", {"x": x})
        return InlineBackend(adapter("cpu"), known=known).judge([case], SCRIPTS)[0]

    assert (judged(-3, 1).verdict, judged(-3, 1).known) == ("known", "exp")
    both = judged(-3, 5)
    assert (both.verdict, both.failure.cause) == ("fail", "abs fails alone too")
    assert both.failure.steps[0] == "a = exp(x)  # fails alone, by the known fault exp"
    assert "opconform" not in both.script
    with pytest.raises(AssertionError, match=r"values\[1\] is -148"):
        exec(both.script, {})


CAST_ENTRY = """
faults:
  - id: casts
    title: t
    backend: inline
    why: w
    when: {{steps: "{pattern}"}}
    fails: {{instead: skips casts}}
    case:
      inputs: {{x: {{values: [2049]}}}}
      steps:
        - {{name: a, op: astype, inputs: {{x: x}}, args: {{dtype: float16}}}}
        - {{name: b, op: astype, inputs: {{x: a}}, args: {{dtype: float32}}}}
"""


@pytest.mark.parametrize(
    ("pattern", "verdicts"),
    [
        ("astype:float16 > astype", ["known", "fail", "fail"]),
        ("casts:halves > any", ["known", "known", "known"]),
        ("astype:float16 > ... > astype", ["known", "fail", "known"]),
    ],
)
def test_an_entry_names_a_pattern_of_steps(pattern, verdicts, tmp_path):
    text = "a = astype(x, dtype=float16); b = negative(a); c = astype(b, dtype=float32)"
    cases = [probe("through-float16"), probe("through-bfloat16"), graph_case("", text, {"x": normal(9)})]
    backend = InlineBackend(planted.DropsCasts(), known=entries(tmp_path, CAST_ENTRY.format(pattern=pattern)))
    assert [one.verdict for one in backend.judge(cases)] == verdicts


def test_skipped_casts_explain_no_other_answer(tmp_path):
    class Doubles(planted.Compiler):
        def step(self, step, operands):
            return super().step(step, operands) * (2 if self.maker(step) else 1)

    known = entries(tmp_path, CAST_ENTRY.format(pattern="astype > astype"))
    assert InlineBackend(Doubles(), known=known).judge([probe("through-float16")])[0].verdict == "fail"


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("astyp > sum", "did you mean 'astype'"),
        ("... > sum", "between"),
        ("sum > sum", "not one of the calls"),
    ],
)
def test_a_wrong_pattern_is_refused(pattern, said, tmp_path):
    with pytest.raises(CaseFileError, match=said):
        entries(tmp_path, CAST_ENTRY.format(pattern=pattern))


def test_a_step_of_the_wrong_type_stops_the_graph():
    class Widens(NumpyAdapter):
        lines = NumpyAdapter.lines | {"exp": "np.exp(x.astype(np.float64))"}

    [result] = InlineBackend(Widens("cpu")).judge([probe("exp-sum")])
    assert result.failure.message == "step a: values has dtype float64, not float32"


@functools.cache
def drawn():
    [stream] = graph_streams({"reference": ReferenceAdapter("cpu").declaration}, 0)
    draws = stream.draws()
    return next(draws).cases() + next(draws).cases()


def test_drawn_graphs_are_well_typed_and_varied():
    lengths = {len(graph_in(case).steps) for case in drawn()}
    assert len(drawn()) > 55 and min(lengths) == 2 and 6 <= max(lengths) <= 8
    assert len({step.op for case in drawn() for step in graph_in(case).steps}) > 50
    assert any(case.grad for case in drawn())
    verdicts = [one.verdict for one in InlineBackend(ReferenceAdapter("cpu")).judge(drawn())]
    assert set(verdicts) <= {"pass", "unsupported"} and verdicts.count("pass") > 50


def test_a_drawn_graph_is_found_by_its_id_and_survives_its_file():
    [again] = graphs_by_id([drawn()[3].id], {"reference": ReferenceAdapter("cpu").declaration})
    assert case_document(again) == case_document(drawn()[3])
    for case in drawn():
        loaded = case_from_document(case_document(case))
        assert loaded.declaration == case.declaration and case_document(loaded) == case_document(case)


def test_shrinking_leaves_the_fewest_steps_and_the_smallest_tensors():
    text = (
        "a = matmul(x, w); b = tanh(a); c = permute_dims(b, axes=[1, 0]); d = add(c, y);"
        "e = negative(d); f = argmin(e); g = multiply(f, two)"
    )
    inputs = {"x": normal(9, 4), "w": normal(4, 7), "y": normal(7, 9, layout="transposed"), "two": 2}
    backend = InlineBackend(planted.CountsInMemoryOrder())

    def fails(case):
        return backend.judge([case], BatchOptions(diagnosis=False))[0].verdict == "fail"

    case = graph_case("", text, inputs, dynamic=True)
    assert fails(case)
    smallest = shrink(case, fails)
    graph = graph_in(smallest)
    assert fails(smallest) and not graph.dynamic
    assert len(graph.steps) == 2 and graph.steps[-1].op == "argmin"
    assert {spec.shape for spec in smallest.inputs.values()} == {(2, 2)}
