"""How ops, families, kernels and files are named, and what is said when a file does not load."""

import subprocess
import sys

import pytest

import opconform
from opconform.reference import OPS
from opconform.running.families import named_ops

CASES = "cases: [{name: a, op: sum, inputs: {x: {values: [1, 2]}}}]"
FACTORY = """
    import opconform

    def make():
        @opconform.implements("sum", dtypes=["float32"], ndim=[1])
        def kernel(x):
            return x.sum()

    for _ in range(%d):
        make()
"""


def test_a_family_stands_for_its_ops_and_an_op_comes_first():
    scans = {name for name, op in OPS.items() if op.family == "scans"}
    for name in "scans", "family:scans":
        ops, implied = named_ops([name, "cumsum", "sum"], lambda: OPS)
        assert (sorted(ops), implied) == (sorted({*scans, "sum"}), scans - {"cumsum"})
    with pytest.raises(opconform.UsageError, match="did you mean 'scans'"):
        named_ops(["scanz"], lambda: OPS)
    with pytest.raises(opconform.UsageError, match="none of these backends"):
        named_ops(["scans"], lambda: OPS, lambda: [OPS["sum"]])


def test_kernels_of_one_factory_are_numbered_and_a_family_asks_only_for_what_they_have(project):
    project.write("f.py", FACTORY % 4)
    project.write("a.cases.yaml", CASES)
    words = "run", "a.cases.yaml", "-b", "f.py", "--op", "reductions"
    ran = project.opconform(*words)
    assert (ran.code, [name for _, name in ran.verdicts]) == (
        0,
        ["f", "f.kernel", "f.kernel.2", "f.kernel.3"],
    )
    assert ran.header["families"] == {"sum": "reductions", "graph": "graphs"}
    assert "options have changed" in project.opconform(*words, "--resume", "--timeout", "5").err


def test_a_failed_import_shows_the_way_to_its_error(project):
    project.write(
        "helper.py", "def load():\n    try: {}['key']\n    except KeyError: raise ValueError('no table')\n"
    )
    project.write("mine.py", "import helper\nhelper.load()\n")
    told = project.opconform("run", "-b", "mine.py").err
    assert all(
        part in told for part in ('mine.py", line 2', 'helper.py", line 3, in load', "KeyError: 'key'")
    )
    assert "loading.py" not in told and "importlib" not in told


def test_the_backends_of_a_pytest_configuration_are_found_from_its_folder(project):
    project.write("f.py", FACTORY % 1)
    project.write("pytest.ini", "[pytest]\nopconform_backends = f.py:kernel\n")
    folder = project.write("tests/a.cases.yaml", CASES).parent
    ran = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert "1 passed" in ran.stdout


def test_the_ops_of_a_family_need_not_all_have_a_case(project):
    report = opconform.check("reference", ops="reductions", cases=project.write("a.cases.yaml", CASES))
    assert report.ok and len(report.results) == 1
