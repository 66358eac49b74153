"""Cases of the ops that users declare."""

import enum
import json
import math

import pytest
from case_texts import meaning, one_case, write

from opconform.case import Case, TensorSpec
from opconform.casefile import CaseFileError, case_document, case_from_document, dump_cases, validate
from opconform.reference import OPS, Catalogue
from opconform.reference.model.signature import Arg, Input, Output, Signature
from opconform.reference.op import Op


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


CHOICES = ("mean", "none", "None", "1e-5", "3", 3, 3.0, True, None, math.inf, (1, (2, None)), (), Mode.SLOW)
SIGNATURE = Signature(
    (Input("a", "rows cols"), Input("linear.weight", "cols", optional=True)),
    (Output("y", "rows cols"), Output("scale", "rows")),
    (
        Arg("dim", "integer", -1),
        Arg("window", "integers", 2),
        Arg("id", "choice", Mode.FAST, CHOICES),
        Arg("cap", "number", 30, (30, None)),
    ),
)
FUSED, NORM = (Op(name, "", SIGNATURE, estimate=pytest.fail) for name in ("fused", "rms_norm"))
CATALOGUE = Catalogue([FUSED, NORM])
A = "inputs: {a: {values: [[1, 2]]}}"


def cases_of(folder, text, catalogue=CATALOGUE):
    return list(validate([write(folder, text)], catalogue=catalogue)[0])


def mistakes_of(folder, text, catalogue=CATALOGUE):
    with pytest.raises(CaseFileError) as raised:
        cases_of(folder, text, catalogue)
    return [mistake.cause for mistake in raised.value.mistakes]


def test_a_name_means_the_same_whichever_formulas_are_in_the_run(tmp_path):
    text = f"""
        op: rms_norm
        {A}
        cases:
          - {{name: bundled, inputs: {{x: {{values: [1]}}}}}}
          - {{name: own, formula: rms_norm}}
          - {{name: only own, op: fused}}
          - {{name: each, matrix: {{f: [fused, rms_norm]}}, formula: $f}}
    """
    assert [(case.id, case.declaration) for case in cases_of(tmp_path, text)] == [
        ("rms_norm/bundled", OPS["rms_norm"]),
        ("rms_norm/own", NORM),
        ("fused/only own", FUSED),
        ("fused/each", FUSED),
        ("rms_norm/each", NORM),
    ]


def test_users_ops_are_asked_for_only_by_a_case_that_needs_them(tmp_path):
    assert cases_of(tmp_path, one_case("op: sum\ninputs: {x: {values: 1}}"), pytest.fail)
    assert cases_of(tmp_path, one_case(f"formula: fused\n{A}"), lambda: CATALOGUE)


@pytest.mark.parametrize("key", ["formula: rms_norm", "op: fused_qkv_attention"])
def test_without_the_users_file_the_message_says_what_to_pass(tmp_path, key):
    text = one_case(f"{key}\n{A}\nargs: {{dim: 0}}\nout: a\nexpect: {{y: [1], grad: {{a: [1]}}}}")
    (found,) = mistakes_of(tmp_path, text, OPS)
    assert found.endswith("pass the file that declares it, as in `-b my_kernels.py`")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("formula: fuzed", "did you mean 'fused'?"),
        ("formual: fused", "did you mean 'formula'?"),
        ("formula: fused\nop: fused", "has both op and formula"),
        ("formula: fused\nargs: {dim: 0.5}", "dim: expected a whole number"),
        ("formula: fused\nargs: {axis: 0}", "unknown argument 'axis'"),
        ("formula: fused\nargs: {id: {a: 1}}", "not a mapping"),
        ("formula: fused\nmatrix: {window: [1, 2]}", "window is never used"),
        ("formula: fused\nexpect: {values: 1}", "choose from y, scale"),
    ],
)
def test_a_wrong_case_of_a_formula(tmp_path, keys, cause):
    (found,) = mistakes_of(tmp_path, one_case(f"{keys}\n{A}"))
    assert cause in found


def test_a_choice_may_be_a_value_that_was_not_declared(tmp_path):
    text = one_case(f"formula: fused\n{A}\nmatrix: {{v: [sum, [4, [x]]]}}\nargs: {{id: $v}}")
    assert [case.args["id"] for case in cases_of(tmp_path, text)] == ["sum", (4, ("x",))]


@pytest.mark.parametrize("choice", CHOICES, ids=repr)
def test_a_saved_case_replays(tmp_path, choice):
    inputs = {
        "a": TensorSpec("bfloat16", (2, 3), fill="normal", seed=1),
        "linear.weight": TensorSpec("bfloat16", (3,), fill=2),
    }
    args = {"dim": 0, "window": (2, 3), "id": choice, "cap": None}
    upstream = TensorSpec("float32", (7,), fill="normal", seed=2)
    case = Case("rms_norm/saved", "rms_norm", inputs, args, grad=upstream, declaration=NORM)
    stored = case_from_document(json.loads(json.dumps(case_document(case), allow_nan=False)), CATALOGUE)
    for again in (stored, *cases_of(tmp_path, dump_cases([case]))):
        assert (meaning(again), again.declaration) == (meaning(case), NORM)
        assert repr(again.args) == repr(args)
