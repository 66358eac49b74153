"""`opconform validate`, `schema` and `draft`, as a user runs them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from case_texts import one_case, write

from opconform.casefile import validate
from opconform.casefile.cases import CASE
from opconform.casefile.tensors import TENSOR_TABLE
from opconform.generation.fills import FILLS
from opconform.judging.known import load_known
from opconform.reference import Catalogue
from opconform.reference.model.layouts import LAYOUTS
from opconform.reference.model.signature import Input, Output, Signature
from opconform.reference.op import Op
from opconform.reports.store import read_results

ROOT = Path(__file__).parents[2]

KERNEL = """
    import numpy as np
    import opconform

    @opconform.implements("sum", arrays="numpy", dtypes=["float32"], ndim=1)
    def total(x):
        return np.nansum(x[:8], dtype="f8").astype("f4")
"""
CASES = """
    op: sum
    cases:
      - name: ones
        matrix: {n: [3, 10, 20]}
        inputs: {x: {shape: [$n], fill: 1}}
      - name: with a NaN
        matrix: {n: [2, 4]}
        inputs: {x: {shape: [$n], fill: 1, set: [{at: [0], value: nan}]}}
"""


def opconform(folder, *arguments, flags=()):
    command = [sys.executable, *flags, "-c", "from opconform.cli import main; main()", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_validate_counts_what_it_checked_and_imports_no_tensor_library(tmp_path):
    done = opconform(tmp_path, "validate", ROOT / "tests/casefile/format1", flags=["-X", "importtime"])
    assert (done.returncode, done.stdout) == (0, "16 cases and 1 known fault in 2 files: no mistakes\n")
    assert not re.search(r"\| +(torch|jax|paddle|triton|hypothesis|jinja2)$", done.stderr, re.M)


def test_validate_lists_the_mistakes_of_every_file(tmp_path):
    write(tmp_path, one_case("op: summ\ninputs: {x: {values: 1}}"))
    write(tmp_path, "", "b.faults.yaml")
    done = opconform(tmp_path, "validate", ".", "absent")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines() == [
        "a.cases.yaml:3: op: unknown op 'summ'; did you mean 'sum'?",
        "absent: no such file or folder",
        "b.faults.yaml:1: the file is empty",
    ]


def test_schema_prints_json(tmp_path):
    assert json.loads(opconform(tmp_path, "schema").stdout)["required"] == ["cases"]


def test_drafted_entries_cover_the_failures_of_the_run_and_not_a_new_one(tmp_path):
    def verdicts(*more):
        done = opconform(tmp_path, "run", "a.cases.yaml", "-b", "mine.py", "-j", "1", "--out", "out", *more)
        assert "results failed" in done.stdout, done.stderr
        return {result.case: result.verdict for result in read_results(tmp_path / "out")[1]}

    write(tmp_path, KERNEL, "mine.py")
    write(tmp_path, CASES)
    first = verdicts()
    assert sorted(first.values()) == ["fail"] * 4 + ["pass"]
    entries = load_known([write(tmp_path, opconform(tmp_path, "draft", "out").stdout, "a.faults.yaml")])
    assert {entry.backends for entry in entries} == {("mine",)}
    # A row of 9 fails too, but the draft has seen no such length.
    write(tmp_path, CASES.replace("[3, 10, 20]", "[10, 20, 9]"))
    second = verdicts("--known", "a.faults.yaml")
    assert [case for case in first if second.get(case) == "known"] == [c for c in first if first[c] == "fail"]
    assert second["sum/ones[n=9]"] == "fail"


def test_draft_refuses_what_is_no_run(tmp_path):
    done = opconform(tmp_path, "draft", "absent")
    assert done.returncode == 2 and "absent" in done.stderr and "Traceback" not in done.stderr


def test_the_manual_has_valid_examples_and_every_name(tmp_path):
    manual = (ROOT / "docs/cases.md").read_text(encoding="utf-8")
    examples = [text for text in re.findall("```yaml\n(.*?)```", manual, re.S) if "cases:" in text]
    paths = [write(tmp_path, text, f"{n}.cases.yaml") for n, text in enumerate(examples)]
    swiglu = Op(
        "swiglu", "", Signature((Input("a"), Input("b")), (Output(dims="..."),)), estimate=pytest.fail
    )
    assert len(validate(paths, catalogue=Catalogue([swiglu]))) > 2
    keys = [*CASE.keys, *TENSOR_TABLE.keys, *LAYOUTS]
    assert [name for name in keys if f"`{name}`" not in manual] == []
    assert {name for name in FILLS if f"`{name}`" in manual} >= {"arange", "normal", "uniform", "exact"}
