"""`steps:` in case files, and choosing graphs with `--op`."""

import pytest

from opconform import UsageError
from opconform.casefile import CaseFileError, dump_cases, load_cases, validate
from opconform.reference import OPS
from opconform.running.families import named_ops

CASE = """\
cases:
  - name: a
    matrix: {dtype: [float16, float64]}
    inputs:
      x: {values: [[1, 2], [3, 4]]}
      w: {values: [1, 2]}
    constants: [w]
    steps:
      - {name: scaled, op: multiply, inputs: {x: x, y: w}}
      - {name: total, op: sum, inputs: {x: scaled}, args: {dim: 1, dtype: $dtype}}
    expect: {values: [5, 11], grad: {x: [[1, 2], [1, 2]]}}
"""


def written(tmp_path, text):
    (path := tmp_path / "a.cases.yaml").write_text(text)
    return path


def test_a_graph_is_read_checked_and_written_again(tmp_path):
    [file] = validate([written(tmp_path, CASE)])
    cases = list(file)
    assert [case.id for case in cases] == ["graph/a[dtype=float16]", "graph/a[dtype=float64]"]
    assert (
        str(cases[0].declaration.graph)
        == "scaled = multiply(x, w); total = sum(scaled, axis=1, dtype=float16)"
    )
    again = load_cases(written(tmp_path, dump_cases(cases)))
    assert [case.declaration for case in again] == [case.declaration for case in cases]


def test_steps_replace_the_op_and_the_arguments_of_their_file(tmp_path):
    [file] = validate([written(tmp_path, "op: sum\nargs: {axis: 0}\n" + CASE)])
    assert {case.op for case in file} == {"graph"}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("{x: scaled}", "{x: scald}", ":10: .*did you mean 'scaled'"),
        ("{x: scaled}", "{x: total}", "unknown input or earlier step 'total'"),
        ("{x: scaled}", "{x: x}", "no step reads scaled"),
        ("y: w}", "y: 2}", "a step names its inputs"),
        (", y: w}", "}", "'y' is missing"),
        ("op: multiply", "op: multipy", ":9: .*did you mean 'multiply'"),
        ("op: sum", "op: to_dense", "sparse"),
        ("op: sum", "op: reshape", "argument"),
        ("name: total", "name: scaled", "already the name"),
        ("name: total", "name: a b", "cannot name a value"),
        ("name: total", "name: grad", "cannot name a value"),
        ("[w]", "[v]", "constants: unknown input 'v'"),
        ("constants: [w]", "op: sum", "a case with steps has no op"),
        ("constants: [w]", "out: x", "a case with steps has no out"),
        ("steps:", "step:", "did you mean 'steps'"),
        ("dim: 1", "dim: 2", "the call is invalid: step total"),
        ("[5, 11]", "[5, 12]", "the reference gives 11"),
        ("grad: {x:", "grad: {w:", "the reference gives no grad.w"),
    ],
)
def test_a_mistake_is_named(old, new, said, tmp_path):
    assert old in CASE
    with pytest.raises(CaseFileError, match=said):
        validate([written(tmp_path, CASE.replace(old, new))])


def test_op_selects_graphs_or_leaves_them_out():
    def chosen(*names):
        return named_ops(names, lambda: OPS)[0]

    assert chosen("graph") == chosen("graphs") == ["graph"]
    assert chosen("not:graphs") == list(OPS)
    assert chosen("scans", "graph", "not:cumsum") == [
        "graph",
        *[op for op in chosen("scans") if op != "cumsum"],
    ]
    with pytest.raises(UsageError, match="leaves no op"):
        chosen("graph", "not:graph")
