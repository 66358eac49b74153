"""One rule for success: `run`, `fuzz`, `report --check`, `check`, pytest and every report agree on it."""

import json
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from waiting import until

import opconform

HEADER = """
import time
import numpy as np
import opconform

def rows(op="sum", **more):
    return opconform.implements(op, **{"dtypes": ["float32"], "ndim": 2, "fixed": {"axis": -1}} | more)

def total(x):
    return x.sum(-1, np.float64).astype(x.dtype)

def declined(*arguments):
    raise NotImplementedError("not here")

@rows("amax")
def right(x):
    return x.max(-1)
"""
UNJUDGED = {
    "sum on mine (kernel): it raises NotImplementedError": """
@rows()
def kernel(x):
    return declined() if x.size else total(x)
""",
    "sum in bfloat16 on mine (kernel)": """
@rows(dtypes=["float32", "bfloat16"])
def kernel(x):
    return total(x) if x.dtype == np.float32 or not x.size else declined()
""",
    "sum in float16 on mine (kernel): kernel leaves it out": """
@rows(dtypes=["float32", "float16"], supports=lambda call: call.x.dtype == "float32")
def kernel(x):
    return total(x)
""",
    "sum's gradient on mine (kernel)": """
@rows(grad=lambda grad, x: declined())
def kernel(x):
    return total(x)
""",
    "sum on mine (kernel): its passes are weak": """
@rows(tolerance={"atol": 1e38}, edges=False, supports=lambda call: call.x.size and call.x.values.min() > 0)
def kernel(x):
    return np.zeros(len(x), x.dtype)
""",
    "sum in float32 on mine (kernel #2)": """
@rows()
def kernel(x):
    return total(x)

@rows(ndim=3)
def kernel(x):
    return declined()
""",
}
CASES = """
args: {axis: -1}
matrix: {dtype: [float32, float16, bfloat16]}
cases:
  - {name: most, op: amax, inputs: {x: {dtype: $dtype, values: [[1, 2]]}}}
  - {name: plain, op: sum, inputs: {x: {dtype: $dtype, values: [[1, 2]]}}}
  - {name: empty, op: sum, inputs: {x: {dtype: $dtype, shape: [2, 0], values: []}}}
  - {name: cube, op: sum, inputs: {x: {dtype: $dtype, values: [[[1, 2]]]}}}
  - {name: gradient, op: sum, inputs: {x: {dtype: $dtype, values: [[1, 2]]}}, grad: {values: [3]}}
"""
QUICK = "run", "-b", "mine.py", "--depth", "quick", "-j", 1


def last_line(ran):
    return ran.out.splitlines()[-1]


def headlines(folder):
    """What each report says first."""
    page, junit = (folder / "index.html").read_text(), ElementTree.parse(folder / "junit.xml")
    return [
        page.partition("<title>opconform: ")[2].partition("</title>")[0],
        page.partition("<h1>")[2].partition("</h1>")[0],
        (folder / "summary.md").read_text().partition("\n")[0].removeprefix("## opconform: "),
        junit.find("testsuite/testcase/error").get("message"),
    ]


def run_pytest(project, *words):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *words]
    return subprocess.run(command, cwd=project.path, capture_output=True, text=True)


@pytest.mark.parametrize(("gap", "kernel"), UNJUDGED.items(), ids=range(len(UNJUDGED)))
def test_what_is_declared_and_never_judged_is_no_success_anywhere(project, gap, kernel):
    file, said = project.write("mine.py", HEADER + kernel), f"Nothing was judged of {gap}"
    ran = project.opconform(*QUICK)
    assert ran.code == 1 and said in ran.out and last_line(ran).startswith("Nothing was judged of sum")
    assert not any("failure" in result for result in ran.results)
    assert project.opconform("report", ran.folder, "--check").code == 1
    assert all(line.startswith("Nothing was judged of sum") for line in headlines(ran.folder))
    with pytest.raises(AssertionError) as raised:
        opconform.assert_conforms(file, depth="quick")
    assert said in str(raised.value)


@pytest.mark.parametrize("gap", list(UNJUDGED)[:4:3])
def test_fuzzing_and_chosen_cases_and_pytest_keep_the_same_rule(project, gap):
    project.write("mine.py", HEADER + UNJUDGED[gap])
    project.write("a.cases.yaml", CASES)
    said = f"Nothing was judged of {gap}"
    for words in ("fuzz", "--examples", 64), ("run", "a.cases.yaml"):
        ran = project.opconform(*words, "-b", "mine.py", "-j", 1)
        assert ran.code == 1 and said in ran.out
    assert project.opconform("run", "a.cases.yaml", "-b", "mine.py", "--op", "amax").code == 0
    done = run_pytest(project, "--opconform-backend", "mine.py", *["-n", "1"] * ("gradient" in gap))
    assert done.returncode == 1 and said in done.stdout and " failed" not in done.stdout


def test_the_rerun_of_a_case_succeeds_once_it_passes_however_weakly(project):
    project.write("mine.py", HEADER + "rows(tolerance={'atol': 100})(total)")
    project.write("a.cases.yaml", CASES)
    words = "run", "a.cases.yaml", "-b", "mine.py"
    assert project.opconform(*words, "-k", "plain").code == 1
    assert project.opconform(*words, "--case", "sum/plain[dtype=float32]").code == 0


def test_what_could_not_be_run_is_counted_on_the_last_line(project):
    project.write("mine.py", HEADER + "rows()(lambda x: total(x) if x.shape[1] < 100 else declined())")
    ran = project.opconform(*QUICK)
    left = [result for result in ran.results if "NotImplementedError" in result.get("reason", "")]
    assert ran.code == 0 and {result["verdict"] for result in left} == {"unsupported"}
    assert last_line(ran).endswith(f"; {len(left)} calls could not be run")


@pytest.mark.parametrize("op", ["sum", "softmax", "layer_norm", "matmul", "index_add"])
def test_the_quick_probes_reach_every_dtype_that_a_kernel_can_declare(op):
    inputs = {"matmul": "x, y", "index_add": "x, index, source"}.get(op, "x")
    dtypes = opconform.reference.OPS[op].signature.dtypes
    kernel = opconform.implements(op, dtypes=dtypes)(eval(f"lambda {inputs}: 1 / 0"))
    assert "Nothing was judged" not in str(opconform.check(kernel, depth="quick"))


def test_a_backend_or_an_op_that_is_named_must_be_judged(project):
    project.write("mine.py", HEADER)
    project.write("a.cases.yaml", CASES)
    ran = project.opconform("run", "a.cases.yaml", "-k", "plain", "-b", "numpy", "-b", "mine.py")
    assert ran.code == 1 and last_line(ran) == "Nothing was judged of the backend mine.py"
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "--op", "amax", "--op", "sum")
    assert ran.code == 1 and last_line(ran) == "Nothing was judged of sum"


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (("run", "a.cases.yaml", "--case", "amax/most[dtype=float32]", "--case", "amax/mots"), "amax/mots"),
        (("run", "a.cases.yaml", "--op", "amax", "--op", "mean"), "mean"),
        (("run", "--op", "amax", "--op", "mean", "--shard", "1/2"), "mean"),
        (("fuzz", "--op", "amax", "--op", "mean"), "mean"),
    ],
)
def test_one_name_that_selects_nothing_is_an_error(project, words, name):
    project.write("mine.py", HEADER)
    project.write("a.cases.yaml", CASES)
    ran = project.opconform(*words, "-b", "mine.py")
    assert ran.code == 2 and name in ran.err


def test_pytest_does_not_pass_over_a_misnamed_case_file(project):
    project.write("a.cases.yml", CASES)
    project.write("test_other.py", "def test_other(): pass")
    done = run_pytest(project)
    assert done.returncode == 2 and "rename the file" in done.stdout


def test_shards_make_a_whole_only_with_those_of_the_same_run(project):
    file = project.write("mine.py", HEADER + "rows()(total)")
    project.opconform(*QUICK, "--shard", "1/2", "--out", "first")

    def merged(*more):
        assert project.opconform(*QUICK, "--shard", "2/2", "--out", "second", *more).code == 0
        return project.opconform("report", "first", "second", "--out", "all", "--check")

    assert merged().code == 0
    assert project.opconform("report", "first", "--check").code == 1
    for more in ("--seed", 1), ("--op", "sum"), ("--depth", "standard"):
        ran = merged(*more)
        assert ran.code == 1 and "runs that differ" in ran.out and last_line(ran).startswith("Partial")
    words = "run", "-b", "mine.py:right", *QUICK[3:]
    project.opconform(*words, "--shard", "2/2", "--out", "second")
    assert project.opconform("report", "first", "second", "--out", "all", "--check").code == 1
    file.write_text(file.read_text() + "\n# another commit")
    assert merged().code == 1


def test_an_empty_shard_is_fine_and_the_merge_answers_for_the_kernels(project):
    project.write("mine.py", HEADER + next(iter(UNJUDGED.values())))
    project.write("a.cases.yaml", CASES)

    def merged(keyword):
        words = "run", "a.cases.yaml", "-b", "mine.py", "-k", keyword
        shards = [project.opconform(*words, "--shard", f"{i}/2", "--out", f"s{i}") for i in (1, 2)]
        assert [shard.code for shard in shards] == [0, 0] and [] in [shard.results for shard in shards]
        return project.opconform("report", "s1", "s2", "--out", "all", "--check").code

    assert merged("most[dtype=float32]") == 0
    assert merged("plain[dtype=float32]") == 1


def test_every_report_of_a_stopped_run_says_so_first(project):
    project.write("mine.py", HEADER)
    ran = project.opconform(*QUICK)
    file = ran.folder / "results.jsonl"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:9]))
    for out in ran.folder, project.path / "merged":
        again = project.opconform("report", ran.folder, "--out", out, "--check")
        assert again.code == 1 and "No new failures" not in again.out
        assert all(line.startswith("Unfinished: ") for line in [last_line(again), *headlines(out)])


def test_a_search_is_whole_only_once_it_has_ended(project):
    project.write("mine.py", HEADER)
    words, file = ("fuzz", "-b", "mine.py", "-j", 1), project.path / "conformance-report/results.jsonl"
    process = subprocess.Popen(project.command(*words, "--time", 600), cwd=project.path)
    until(lambda: file.exists() and file.read_bytes().count(b"\n") > 100)
    process.terminate()
    assert process.wait(120) == -signal.SIGTERM
    ran = project.opconform("report", file.parent, "--check")
    assert ran.code == 1 and last_line(ran).startswith("Unfinished")

    assert project.opconform(*words, "--examples", 64).code == 0
    assert project.opconform("report", file.parent, "--check").code == 0
    lines = file.read_text().splitlines()
    assert json.loads(lines[0])["planned"] == len(lines) - 1
