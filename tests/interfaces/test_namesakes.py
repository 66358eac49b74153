"""Three ops of one name in one run: the bundled one, and one in each of two users' files."""

import numpy as np
import pytest
from shell import shell

import opconform

OWN = """
    from dataclasses import replace
    import numpy as np
    import opconform
    from opconform.reference.elementwise import elementwise_op

    OP = replace(elementwise_op("sum", "Another.", np.{function}, inputs=("x", "y")), origin="{function}")

    @opconform.implements(OP, dtypes=["float32"], ndim=1, edges=False)
    def kernel(x, y):
        return np.{function}(x, y) + (x.size > {most})
"""
CASES = """
    cases:
      - {name: own, formula: sum, inputs: {x: {values: [5, 7]}, y: {values: [1, 2]}}}
      - {name: bundled, op: sum, inputs: {x: {values: [5, 7]}}}
"""
BACKENDS = "-b", "numpy", "-b", "plus.py", "-b", "minus.py"


@pytest.fixture
def files(project):
    project.write("plus.py", OWN.format(function="add", most=1 << 30))
    project.write("minus.py", OWN.format(function="subtract", most=2))
    project.write("a.cases.yaml", CASES)
    return project


def test_each_gets_its_own_probes(files):
    ran = files.opconform("run", *BACKENDS, "--op", "sum", "--depth", "quick", "-j", 2)
    assert len(ran.verdicts) == len(ran.results)
    assert {one["backend"] for one in ran.results if one["verdict"] == "fail"} == {"minus"}
    for one in ran.results:
        is_own = one["backend"] != "numpy"
        assert ("formula" in one.get("spec", {"formula"} if is_own else {})) == is_own


def test_a_case_file_is_read_for_each_by_the_command_and_by_pytest(files):
    ran = files.opconform("run", "a.cases.yaml", *BACKENDS)
    passed = {key for key, verdict in ran.verdicts.items() if verdict == "pass"}
    assert passed == {("sum/own", "plus"), ("sum/own", "minus"), ("sum/bundled", "numpy")}
    options = " ".join(f"--opconform-backend={name}" for name in BACKENDS[1::2])
    assert "3 passed, 3 skipped" in shell(f"pytest a.cases.yaml {options}", files.path).stdout
    assert files.opconform("validate", "a.cases.yaml").code == 2
    assert files.opconform("validate", "a.cases.yaml", "-b", "plus.py").code == 0


def test_a_fuzzed_finding_replays_and_can_be_excused(files):
    found = files.opconform("fuzz", *BACKENDS[2:], "--examples", 100, "-j", 1, "--out", "found")
    [saved] = found.folder.glob("*.cases.yaml")
    ran = files.opconform("run", saved, *BACKENDS[2:])
    assert sorted(ran.verdicts.values()) == ["fail", "pass"]
    files.write("mine.faults.yaml", files.opconform("draft", ran.folder).out)
    assert files.opconform("run", saved, *BACKENDS[2:], "--known", "mine.faults.yaml").code == 0


def test_an_ordinary_mistake_does_not_wait_for_a_users_file(files):
    files.write("slow.py", "import time; time.sleep(999)")
    files.write("a.cases.yaml", "cases: [{name: a, op: sum, inputs: {z: {values: [1]}}}]")
    ran = files.opconform("run", "a.cases.yaml", "-b", "slow.py")
    assert ran.code == 2 and "a.cases.yaml:1" in ran.err


def test_check_shrinks_a_finding_when_asked():
    @opconform.implements("sum", dtypes=["float32"], ndim=1, layouts=["contiguous"], edges=False)
    def total(x):
        return np.float32(x.sum(dtype=np.float64) + (x.size > 700))

    report = opconform.check(total, depth="quick", shrink=60)
    assert min(report.failures, key=lambda one: one.size).size == 701
    assert "shrunk-1" in str(report) and "--case sum/shrunk" not in str(report)
