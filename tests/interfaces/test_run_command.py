import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from opconform.reference import OPS

CASES = """
    op: sum
    args: {axis: -1}
    cases:
      - name: rows
        inputs: {x: {values: [[1, 2, 4], [4, 16, 36]]}}
        expect: {values: [7, 56]}
      - name: seeded
        matrix: {n: [1, 5, 300]}
        inputs: {x: {shape: [2, $n], fill: exact}}
"""
KERNEL = """
    import opconform

    @opconform.implements("sum", dtypes=["float32"], ndim=2, fixed={"axis": -1})
    def row_sum(x):
        return x[:, :-1].sum(-1)
"""


def test_a_clean_run_writes_results_and_a_report(project):
    project.write("a.cases.yaml", CASES)
    ran = project.opconform("run", "a.cases.yaml", "-b", "reference", "-b", "numpy")
    assert ran.code == 0
    assert ran.header["format"] == 1 and ran.header["instruction_set"] and ran.header["planned"] == 8
    assert list(ran.verdicts.values()) == ["pass"] * 8
    assert (ran.folder / "index.html").stat().st_size > 1000
    assert "\x1b" not in ran.out + ran.err


def test_a_result_does_not_depend_on_the_cases_beside_it(project):
    project.write(
        "a.cases.yaml",
        """
        cases:
          - name: a
            matrix: {op: [sum, std, softmax], dtype: floats, fill: [normal, nan], rows: [0, 1, 7]}
            op: $op
            inputs: {x: {dtype: $dtype, shape: [$rows, 5], fill: $fill}}
            args: {axis: -1}
        """,
    )
    run = "run", "a.cases.yaml", "-b", "numpy", "-j", 1
    together = {result["case"]: result for result in project.opconform(*run).results}
    apart = project.opconform(*run, "-k", "rows=7").results + project.opconform(*run, "-k", "nan").results
    assert len(apart) == 60 and sum(result.get("error", 0) > 0 for result in apart) > 5
    assert all(result == together[result["case"]] for result in apart)


def test_a_wrong_expectation_blames_the_case_and_keeps_the_last_report(project):
    project.write("a.cases.yaml", CASES)
    before = project.opconform("run", "a.cases.yaml", "-b", "reference").results
    project.write("a.cases.yaml", CASES.replace("56", "57"))
    ran = project.opconform("run", "a.cases.yaml", "-b", "reference")
    assert ran.code == 2 and ran.err.startswith("a.cases.yaml:7: ")
    assert ran.results == before and (ran.folder / "index.html").exists()


def test_a_failure_explains_itself_and_its_command_reruns_it(project):
    project.write("a.cases.yaml", CASES.replace("name: rows", """name: '</script><b>"x" $(y) & é'"""))
    project.write("mine.py", KERNEL)
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "-k", "SCRIPT")
    assert ran.code == 1
    (failure,) = [result["failure"] for result in ran.results]
    assert failure["worst"] == {
        "index": [1], "got": "20.0", "exact": "56.0", "low": "56.0", "high": "56.0", "ulps": 36 * 2.0**18
    }  # fmt: skip
    assert (failure["wrong"], failure["total"], failure["cause"]) == (2, 2, "misses the last element")
    command = next(line.split(maxsplit=1)[1] for line in ran.out.splitlines() if line.startswith("  rerun"))
    assert project.opconform(*shlex.split(command)[1:]).verdicts == {
        ('sum/</script><b>"x" $(y) & é', "mine"): "fail"
    }


def test_a_probe_is_found_again_by_its_id(project):
    project.write("mine.py", KERNEL)
    first = project.opconform(
        "run", "-b", "mine.py", "-b", "numpy", "--op", "sum", "--only", "probes", "--depth", "quick"
    )
    result = next(one for one in first.results if one["verdict"] == "fail" and one["backend"] == "mine")
    [again] = project.opconform("run", "-b", "mine.py", "--case", result["case"]).results
    assert again.pop("script") and again == {key: value for key, value in result.items() if key != "script"}


def test_a_run_that_judges_nothing_does_not_pass(project):
    project.write("a.cases.yaml", CASES)
    project.write("mine.py", KERNEL.replace("float32", "float16"))
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py")
    assert ran.code == 1 and set(ran.verdicts.values()) == {"unsupported"}
    assert project.opconform("run", "a.cases.yaml", "-b", "reference", "-k", "no such").code == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-b", "troch"], "did you mean 'torch'?"),
        (["-b", "reference", "--op", "cumsun"], "did you mean 'cumsum'?"),
        (["-b", "absent.py"], "absent.py: No such file"),
        (["-b", "array-api:absent"], "is not installed"),
        (["-b", "numpy@/no/python"], "no interpreter"),
        (["-b", "reference", "--shard", "3/2"], "I/N"),
        (["-b", "broken.py"], "broken.py:2: ZeroDivisionError"),
        (["-b", "loose.py"], "the tolerance of sum is 0.001"),
        (["-b", "reference", "--out", "site"], "not a report of ours"),
        (["-b", "empty.py"], "no function decorated"),
        (["-b", "aborts.py"], "failed to load: the worker died"),
        (["-b", "reference", "--known", "absent.faults.yaml"], "no such file"),
        (["-b", "reference", "--out", "empty.py/x"], "Not a directory"),
    ],
)
def test_bad_usage_gets_a_message(project, words, message):
    project.write("a.cases.yaml", CASES)
    project.write("broken.py", "\n1 / 0\n")
    project.write("empty.py", "")
    project.write("loose.py", KERNEL.replace("ndim=2", "tolerance=1e-3"))
    project.write("site/index.html", "mine")
    project.write("aborts.py", "import os; os.abort()")
    ran = project.opconform("run", "a.cases.yaml", *words)
    assert ran.code == 2 and message in ran.err


def test_each_backend_is_judged_by_its_own_dialect_unless_told_otherwise(project):
    project.write(
        "a.cases.yaml", "cases: [{name: a, op: sum, inputs: {x: {values: [1, 2]}}, args: {axis: []}}]"
    )
    assert project.opconform("run", "a.cases.yaml", "-b", "numpy").code == 0
    ran = project.opconform("run", "a.cases.yaml", "-b", "numpy", "--as", "torch")
    assert ran.code == 1 and ran.results[0]["failure"]["cause"] == "follows the dialect empty_axis: none"


def test_a_dialect_that_a_case_assumes_leaves_out_who_differs(project):
    project.write(
        "a.cases.yaml",
        "{op: sum, inputs: {x: {values: [1]}}, args: {axis: []},"
        " cases: [{name: a, dialect: {empty_axis: all}}, {name: b, dialect: {empty_axis: none}}]}",
    )
    assert project.opconform("run", "a.cases.yaml", "-b", "numpy", "-b", "reference").verdicts == {
        ("sum/a", "numpy"): "unsupported",
        ("sum/b", "numpy"): "pass",
        ("sum/a", "reference"): "pass",
        ("sum/b", "reference"): "pass",
    }


FAULT = """
    faults:
      - id: last-element
        title: The last element is left out
        backend: mine
        when: {op: sum}
        fails: {kind: value}
        why: The loop stops early.
        case: {op: sum, inputs: {x: {values: [[1, 2]]}}, args: {axis: -1}}
"""


def test_known_faults_match_only_their_own_failure_and_show_when_fixed(project):
    project.write("a.cases.yaml", CASES)
    project.write("mine.faults.yaml", FAULT)
    words = "run", "a.cases.yaml", "-b", "mine.py", "--known", "mine.faults.yaml"

    project.write("mine.py", KERNEL)
    ran = project.opconform(*words, "--strict")
    assert ran.code == 0 and set(ran.verdicts.values()) == {"known"}

    project.write("mine.py", KERNEL.replace("x[:, :-1].sum(-1)", "x.sum()"))
    ran = project.opconform(*words)
    assert ran.code == 1 and set(ran.verdicts.values()) == {"fail"}

    project.write("mine.py", KERNEL.replace("x[:, :-1]", "x"))
    ran = project.opconform(*words)
    assert ran.code == 0 and sorted(ran.verdicts.values()) == ["fixed"] + ["pass"] * 4
    assert project.opconform(*words, "--strict").code == 1


def test_a_backend_runs_under_an_interpreter_that_lacks_opconform(project):
    import ml_dtypes
    import numpy

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.path / "other"], check=True)
    (site,) = project.path.glob("other/lib/*/site-packages")
    for package in (numpy, ml_dtypes):
        for folder in Path(package.__file__).parent.parent.glob(f"{package.__name__}*"):
            (site / folder.name).symlink_to(folder)
    project.write("a.cases.yaml", CASES)
    ran = project.opconform("run", "a.cases.yaml", "-b", "numpy", "-b", "numpy@other/bin/python")
    assert ran.code == 0 and {name for _, name in ran.verdicts} == {"numpy", "numpy@other/bin/python"}
    ran = project.opconform("run", "a.cases.yaml", "-b", "torch@other/bin/python")
    assert ran.code == 2 and "No module named 'torch'" in ran.err


def test_a_library_that_is_installed_but_broken_is_an_error(project):
    project.write("a.cases.yaml", CASES)
    project.write("lib/jax/__init__.py", "raise ImportError('a shared object is missing')")
    ran = project.opconform("run", "a.cases.yaml", "-b", "jax", env={**os.environ, "PYTHONPATH": "lib"})
    assert ran.code == 2 and "a shared object is missing" in ran.err


def test_a_terminal_gets_a_progress_bar(project):
    project.write("a.cases.yaml", CASES)
    screen, terminal = pty.openpty()
    command = project.command("run", "a.cases.yaml", "-b", "reference")
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(command, cwd=project.path, stderr=terminal, stdout=subprocess.DEVNULL, env=environment)
    assert b"4/4" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


def test_a_reader_that_leaves_does_not_change_the_status(project):
    project.write("a.cases.yaml", CASES)
    reading, writing = os.pipe()
    os.close(reading)
    command = project.command("run", "a.cases.yaml", "-b", "reference")
    assert subprocess.run(command, cwd=project.path, stdout=writing).returncode == 0
    os.close(writing)


def test_list(project):
    project.write("a.cases.yaml", CASES)
    assert len(project.opconform("list", "ops").out.splitlines()) == len(OPS)
    assert project.opconform("list", "cases", "a.cases.yaml").out.splitlines()[:2] == [
        "sum/rows",
        "sum/seeded[n=1]",
    ]
    assert project.opconform("list", "backends").out.split()[:2] == ["reference", "installed"]


def test_help_and_the_plugin_import_no_tensor_library():
    code = "import sys, opconform.cli, opconform.pytest_plugin; print({'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
