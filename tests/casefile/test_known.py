"""Known-faults entries match their own calls, backends and failures, and no others."""

import pickle
import re
from pathlib import Path

import pytest
import yaml
from case_texts import write

from opconform.casefile import CaseFileError, case_from_document
from opconform.casefile.discovery import BUNDLED
from opconform.generation.inputs import build_call
from opconform.judging.known import bundled_known, load_known
from opconform.judging.known.expressions import FUNCTIONS, names_of
from opconform.judging.known.facts import CALL_FACTS, FACTS, TENSOR_FACTS
from opconform.judging.known.instead import METHODS, READINGS
from opconform.reference import expect
from opconform.reference.model.dtypes import DTYPES
from opconform.reports.results import BackendInfo

MANUAL = (Path(__file__).parents[2] / "docs" / "known-faults.md").read_text(encoding="utf-8")
PLAIN = "op: sum, inputs: {x: {values: [[1, 2, 3], [4, 5, 6]]}}"
ENTRY = {"id": "a", "title": "t", "why": "w", "backend": "lib", "when": "{op: sum}", "fails": "value"}


def entry(folder, case=PLAIN, **keys):
    lines = [f"{key}: {value}" for key, value in (ENTRY | keys | {"case": f"{{{case}}}"}).items() if value]
    (found,) = load_known([write(folder, "faults:\n  - " + "\n    ".join(lines), "a.faults.yaml")])
    return pickle.loads(pickle.dumps(found))


def expectation(case):
    return expect(build_call(case_from_document(yaml.safe_load(f"{{name: a, {case}}}"))))


def summing(x="shape: [2, 3], fill: 1", rest=""):
    return f"op: sum, inputs: {{x: {{{x}}}}}, {rest}"


SPARSE = "op: coalesce, inputs: {x: {shape: [3], indices: [%s], values: [1, 2], index_dtype: %s}}"
MATMUL = "op: matmul, inputs: {x: {values: [1]}, y: {values: %s}}"


@pytest.mark.parametrize(
    ("when", "inside", "outside"),
    [
        ("dtype: halves", summing("values: 1, dtype: bf16"), PLAIN),
        ("dtype: {not: [floats, bool]}", summing("values: 1, dtype: i8"), PLAIN),
        ("result.dtype: f64, casts: true", summing(rest="args: {dtype: f64}"), PLAIN),
        ("args.dtype: {not: null}", summing(rest="args: {dtype: f32}"), PLAIN),
        ("args: {dim: {max: -1}}", summing(rest="args: {axis: [0, -1]}"), PLAIN),
        ("shape: [any, {min: 4}]", summing("shape: [1, 4], fill: 1"), PLAIN),
        ("shape: {not: [2, 3]}", summing("shape: [2], fill: 1"), PLAIN),
        ("length: {min: 3, not: {multiple_of: 2}}", summing(rest="args: {axis: 1}"), PLAIN),
        ("axes: 0, rows: 3, along_last: false", summing(rest="args: {axis: -2}"), PLAIN),
        ("axes: {only: 1}", summing(rest="args: {axis: 1}"), PLAIN),
        ("axis_form: empty", summing(rest="args: {axis: []}"), PLAIN),
        (
            "along_innermost: false",
            summing("shape: [2, 3], fill: 1, layout: transposed", "args: {axis: 1}"),
            summing("shape: [3, 1], fill: 1", "args: {axis: 0}"),
        ),
        (
            "empty: true, result.empty: false",
            summing("values: []"),
            summing("shape: [0, 1], fill: 0", "args: {axis: 1}"),
        ),
        (
            "error: axis, switch: repeated_axis",
            summing(rest="args: {axis: [0, 0]}"),
            summing(rest="args: {axis: 5}"),
        ),
        ("grad: true", summing(rest="grad: true"), PLAIN),
        ("out.fits: false", summing(rest="out: {shape: [2]}"), summing(rest="out: {}")),
        ("out.layout: strided", summing(rest="out: {layout: strided}"), PLAIN),
        ("holds: nan", summing("values: [1, -nan], dtype: bf16"), summing("values: [inf]")),
        ("holds: {all: [inf, -inf]}", summing("values: [inf, -inf]"), summing("values: [inf]")),
        ("holds: subnormal", summing("values: [1e-6], dtype: f16"), summing("values: [0, 1e-6]")),
        ("result.holds: infinity", summing("values: [6e4, 6e4], dtype: f16"), summing("values: [6e4, 6e4]")),
        (
            "magnitude: {min: 9007199254740993}",
            summing("values: [-9007199254740993], dtype: i64"),
            summing("values: [9007199254740992], dtype: i64"),
        ),
        ("spread: {min: 200}", summing("values: [-100, 100], dtype: i8"), summing("values: [inf, 1000]")),
        ("index_dtype: int32", SPARSE % ([0, 1], "int32"), PLAIN),
        ("duplicates: {min: 2}", SPARSE % ([1, 1], "int64"), SPARSE % ([0, 1], "int64")),
        ("y.ndim: 2", MATMUL % [[1]], MATMUL % [1]),
        ("any.holds: zero", MATMUL % [0], MATMUL % [1]),
    ],
)
def test_conditions(tmp_path, when, inside, outside):
    fault = entry(tmp_path, inside, when=f"[{{op: prod}}, {{{when}}}]")
    assert fault.covers(expectation(inside))
    assert not fault.covers(expectation(outside))


@pytest.mark.parametrize(
    "case",
    [
        summing("values: true, dtype: bool", "args: {axis: 0}, out: {}"),
        summing("shape: [0, 2], fill: 0, dtype: bf16", "grad: true"),
        summing("shape: [-1], fill: 0, dtype: uint64", "expect: {error: shape}, out: {}"),
        SPARSE % ([1, 1], "int64"),
        MATMUL % [1, 2],
    ],
)
def test_every_fact_can_be_asked_of_odd_calls(case):
    asked = expectation(case)
    values = {name: list(fact.values(asked)) for name, fact in FACTS.items()}
    assert values["x"] == [True] and values["weight.dtype"] == []


@pytest.mark.parametrize(
    ("versions", "inside", "outside"),
    [
        (
            '">=2.13,<2.14"',
            ["2.13.0+cpu", "2.13.0.dev20260101", "2.13.0a0+git1", "2.13.9"],
            ["2.14.0rc1", "2.12", ""],
        ),
        ("2.10", ["2.10.0", "2.10.3+cu128"], ["2.1.0", "2.11.0", "unknown"]),
        ("==2.13.0", ["2.13.0+cpu", "2.13"], ["2.13.1"]),
        ('">=2.14.0rc2"', ["2.14.0rc2", "2.14.0"], ["2.14.0rc1"]),
        ("", ["", "anything"], []),
    ],
)
def test_versions(tmp_path, versions, inside, outside):
    fault = entry(tmp_path, versions=versions)
    assert [v for v in inside + outside if fault.applies_to(BackendInfo("lib", version=v))] == inside


def test_backends_and_devices(tmp_path):
    fault = entry(tmp_path, backend="[torch, 'array-api:*']", device="cpu")
    names = ["torch", "torch@/env/bin/python", "array-api:cupy", "torch-compile", "executorch"]
    assert [
        name for name in names if fault.applies_to(BackendInfo(name, device="cpu (Triton interpreter)"))
    ] == names[:3]
    assert not fault.applies_to(BackendInfo("torch", device="NVIDIA H100"))
    assert entry(tmp_path, device="cuda").applies_to(BackendInfo("lib", device="NVIDIA H100"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"when": "{lenght: 3}"}, ":6: when: unknown fact 'lenght'; did you mean 'length'?"),
        ({"when": "{out: {dtyp: f32}}"}, "did you mean 'out.dtype'?"),
        ({"when": "{}"}, "name at least one fact"),
        ({"when": "{size: {min: 3, max: 2}}"}, "min is greater than max"),
        (
            {"when": "{ndim: 3}"},
            ":8: the case is not one of the calls that `when` describes: its ndim is [2]",
        ),
        ({"fails": "valeu"}, "did you mean 'value'?"),
        ({"fails": "{kind: value, message: '('}"}, "not a regular expression"),
        ({"fails": "{instead: drops nan}"}, "did you mean 'drops NaN'?"),
        ({"fails": "{instead: [drops NaN, casts last]}"}, "do not combine"),
        ({"fails": "{kind: crash, gives: 0}"}, "describe an output"),
        ({"fails": "{gives: summ(x)}"}, "did you mean 'sum'?"),
        ({"fails": "{gives: 'sum(x, 1)'}"}, "sum takes 1 argument, not 2"),
        ({"fails": "{gives: x +}"}, "not an expression"),
        ({"fails": "{gives: x.__class__}"}, "an expression cannot hold"),
        ({"fails": "{gives: import os; x}"}, "expected NAME = ..."),
        ({"fails": "{gives: '" + "-" * 900 + "x'}"}, "not an expression"),
        ({"fails": "{dialect: {empty_axis: some}}"}, "unknown answer"),
        ({"category": "documented"}, "'documented_in' is missing"),
        ({"category": "policy", "against_docs": "a page"}, "has the category fault"),
        ({"versions": "new"}, "expected specifiers"),
        ({"why": ""}, "'why' is missing"),
        ({"case": PLAIN + ", expect: {values: 1}"}, ":8: expected values = 1, but the reference gives 21"),
    ],
)
def test_mistakes(tmp_path, keys, cause):
    with pytest.raises(CaseFileError) as raised:
        entry(tmp_path, **keys)
    (mistake,) = raised.value.mistakes
    assert cause in str(mistake)


def test_the_manual_has_a_valid_example_and_every_fact(tmp_path):
    assert load_known([write(tmp_path, re.search("```yaml\n(.*?)```", MANUAL, re.S)[1], "a.faults.yaml")])
    words = [*CALL_FACTS, *TENSOR_FACTS, *READINGS, *METHODS, *names_of(()), *FUNCTIONS.keys() - set(DTYPES)]
    assert [name for name in words if f"`{name}`" not in MANUAL] == []


def test_bundled_entries_are_valid_and_found_by_their_backends():
    entries = load_known([BUNDLED / "known"])
    for name in {name for fault in entries for name in fault.backends}:
        assert [fault.id for fault in bundled_known([name])] == [
            fault.id for fault in entries if fault.names(name)
        ]
    assert [fault.id for fault in entries if fault.warning or not (fault.checked or fault.read_in)] == []
    assert bundled_known(["reference", "triton"]) == []
