import shlex
import subprocess
import sys

import numpy as np
import pytest
import yaml
from hypothesis import HealthCheck, given, settings

import opconform
from opconform.reference import OPS, expect
from opconform.reference.model.dtypes import ALL_DTYPES
from opconform.strategies import calls

LONG_ROW = """
    import numpy as np
    import opconform

    @opconform.implements("nansum", dtypes=["float32"], ndim=2, fixed={"axis": -1})
    def row_nansum(x):
        total = np.sum if x.shape[1] > 1000 else np.nansum
        return total(x, -1, np.float64).astype(np.float32)
"""
THREE_FAULTS = """
    import os
    import numpy as np
    import opconform

    @opconform.implements("amax", dtypes=["float32", "int32"], ndim=[1, 2], fixed={"axis": -1})
    def row_max(x):
        if x.shape[-1] == 7:
            os.abort()
        return x.max(-1, initial=0) if x.dtype == np.int32 else np.fmax.reduce(x, -1)
"""
quick = settings(
    max_examples=20, deadline=None, database=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def found(ran):
    return [result for result in ran.results if "/found-" in result["case"]]


def test_a_fault_of_long_rows_with_nan_shrinks_to_one_row_and_both_files_reproduce_it(project):
    project.write("mine.py", LONG_ROW)
    ran = project.opconform("fuzz", "-b", "mine.py", "--out", "found")
    assert ran.code == 1
    [case_file], [script] = ran.folder.glob("*.cases.yaml"), ran.folder.glob("*.py")
    x = yaml.safe_load(case_file.read_text())["cases"][0]["inputs"]["x"]
    assert x["shape"] == [1, 1001] and [one["value"].lstrip("-") for one in x["set"]] == ["nan"]
    assert not (project.path / ".hypothesis").exists()

    def reproduces():
        replayed = project.opconform("run", case_file, "-b", "mine.py")
        return replayed.code, subprocess.run([sys.executable, script], capture_output=True).returncode

    assert reproduces() == (1, 1)
    project.write("mine.py", LONG_ROW.replace("np.sum", "np.nansum"))
    assert reproduces() == (0, 0)


def test_it_goes_on_past_crashes_and_findings_and_repeats_by_seed(project):
    project.write("mine.py", THREE_FAULTS)
    words = "fuzz", "-b", "mine.py", "--examples", 600, "--seed", 5
    ran = project.opconform(*words, "-j", 1)
    assert sorted((one["verdict"], one["call"]) for one in found(ran)) == [
        ("crash", "amax(float32[7])"),
        ("fail", "amax(float32[2])"),
        ("fail", "amax(int32[1])"),
    ]
    assert project.opconform(*words, "-j", 2, "--out", "again").verdicts == ran.verdicts
    earlier = ran.results[100]
    assert (
        project.opconform("run", "-b", "mine.py", "--case", earlier["case"]).results[0]["call"]
        == earlier["call"]
    )


def test_a_fault_that_needs_an_earlier_call_is_saved_with_one(project):
    stale = "return CACHE.setdefault(x.shape, np.nansum(x, -1, np.float64).astype('f'))\n    CACHE = {}\n"
    project.write("mine.py", LONG_ROW.partition("total =")[0] + stale)
    ran = project.opconform("fuzz", "-b", "mine.py", "--examples", 64, "-j", 1, "--out", "found")
    [case_file] = ran.folder.glob("*.cases.yaml")
    assert project.opconform("run", case_file, "-b", "mine.py").code == 1


def test_known_faults_are_no_findings(project):
    project.write("mine.py", LONG_ROW)
    project.write(
        "mine.faults.yaml",
        """
        faults:
          - id: long-rows
            title: Long rows keep their NaN
            backend: mine
            when: {op: nansum, length: {min: 1001}, holds: nan}
            fails: nonfinite
            why: They take another path.
            case: {op: nansum, inputs: {x: {shape: [1, 1001], fill: nan}}, args: {axis: -1}}
        """,
    )
    ran = project.opconform("fuzz", "-b", "mine.py", "--known", "mine.faults.yaml")
    assert ran.code == 0 and "known" in ran.verdicts.values()


def test_a_hang_is_a_finding_and_ends_the_search_of_its_op(project):
    project.write(
        "mine.py",
        THREE_FAULTS.replace("x.shape[-1] == 7", "x.size > 1").replace("os.abort()", "while True: pass"),
    )
    ran = project.opconform("fuzz", "-b", "mine.py", "--timeout", 0.5, "-j", 1)
    [command] = [line.split(maxsplit=1)[1] for line in ran.out.splitlines() if line.startswith("rerun")][-1:]
    assert ran.code == 1 and "timeout" in [one["verdict"] for one in found(ran)]
    assert project.opconform(*shlex.split(command)[1:]).code == 1


def test_every_op_is_fuzzed_in_every_respect_and_the_reference_passes(project):
    ran = project.opconform("fuzz", "-b", "reference", "--examples", 24)
    assert ran.code == 0
    results = ran.results
    assert {one["op"] for one in results} == set(OPS)
    assert {one["dtype"] for one in results} == set(ALL_DTYPES)
    assert {one.get("layout") for one in results} >= {
        "transposed",
        "strided",
        "offset",
        "broadcast",
        "nChw8c",
    }
    assert max(one.get("length", 0) for one in results) > 10_000
    for sign in ("with gradient", "out="):
        assert any(sign in one["call"] for one in results)
    assert any(one["got"] == "refused" for one in results)


def test_time_ends_a_search_that_has_no_count(project):
    ran = project.opconform("fuzz", "-b", "reference", "--op", "sum", "--time", 0.5)
    # On a busy machine the time may be up before the first call, and that is no success.
    assert ran.code == (0 if ran.results else 1) and not ran.header["unfinished"]


@pytest.mark.parametrize("op", ["sum", "softmax", "matmul", "index_add", "coalesce", "scaled_sum", "cummax"])
def test_the_strategies_give_calls_that_can_be_judged(op):
    @quick
    @given(calls(op, grad=True))
    def check(call):
        opconform.assert_result(call, {name: one.nearest for name, one in expect(call).outputs.items()})

    check()


def test_hypothesis_shrinks_a_users_own_test():
    @settings(quick, max_examples=200)
    @given(calls("sum", dtypes="float32", ndim=2, fixed={"axis": -1, "keepdims": False, "dtype": None}))
    def check(call):
        opconform.assert_result(
            call, np.ascontiguousarray(call.x.values[:, 1:]).sum(-1, np.float64).astype("f")
        )

    with pytest.raises(AssertionError, match=r"sum\(float32\[1, 1\]"):
        check()
