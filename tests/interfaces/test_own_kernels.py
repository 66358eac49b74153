"""`opconform.implements`, from the command line and from a user's own test."""

import subprocess
import sys

import numpy as np
import pytest

import opconform

ROWS = {"dtypes": ["float32"], "ndim": 2, "fixed": {"axis": -1}}
HEADER = f"import os, sys\nimport numpy as np\nimport opconform\nROWS = {ROWS}\n"

FAULTY = (
    HEADER
    + """
def declare(name, op="sum", **more):
    return opconform.implements(op, backend=name, **ROWS, **more)

def total(x):
    return x.sum(-1, np.float64).astype(np.float32)

@declare("shape")
def wrong_shape(x):
    return total(x)[:, None]

@declare("dtype")
def wrong_dtype(x):
    return total(x).astype(np.float64)

@declare("unexpected-error")
def raises(x):
    sys.exit("no")

@declare("crash")
def aborts(x):
    print("last words", flush=True)
    os.abort()

@declare("input-changed")
def scribbles(x):
    found = total(x)
    x[...] = 7
    return found

@declare("unwritten")
def lazy(x, out):
    out[1:] = total(x)[1:]

@declare("out-of-bounds")
def overruns(x, out):
    out[...] = total(x)
    np.lib.stride_tricks.as_strided(out, (len(out) + 1,))[-1] = 0

@declare("missing-error", "amax", errors=True)
def lenient(x):
    return x.max(-1, initial=-np.inf)

@declare("value", grad=lambda grad, x: np.ones_like(x))
def ignores_upstream(x):
    return total(x)

CACHE = {}

@declare("stale")
def stale(x):
    if CACHE.get("x") is not x:
        CACHE.update(x=x, total=total(x))
    return CACHE["total"]
"""
)
CASES = """
    args: {axis: -1}
    cases:
      - {name: plain, op: sum, inputs: {x: {values: [[1, 2], [3, 4]], layout: strided}}}
      - {name: again, op: sum, inputs: {x: {shape: [2, 500], fill: normal}}, repeat: true}
      - {name: gradient, op: sum, inputs: {x: {values: [[1, 2]]}}, grad: {values: [3]}}
      - {name: empty, op: amax, inputs: {x: {shape: [2, 0], values: []}}, expect: {error: shape}}
"""


def test_each_kind_of_fault_is_a_verdict_with_a_script_that_shows_it(project):
    project.write("mine.py", FAULTY)
    project.write("a.cases.yaml", CASES)
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py")
    failed = {one["backend"]: one for one in ran.results if "failure" in one}
    assert len(failed) == 10 and "last words" in failed["crash"]["failure"]["message"]
    for name, result in failed.items():
        assert result["failure"]["kind"] == name.replace("stale", "value")
        script = project.write("scripts/script.py", result["script"])
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        last = done.stderr.strip().rpartition("\n")[2]
        assert done.returncode and (
            name == "crash" or last.startswith(("AssertionError", "no", "the call"))
        ), last


def test_a_kernel_is_checked_from_a_test_in_one_line():
    @opconform.implements("sum", **ROWS)
    def good(x):
        print("noise")
        return x.sum(-1, np.float64).astype(np.float32)

    @opconform.implements("sum", **ROWS)
    def bad(x):
        return good(x[:, :4096])

    opconform.assert_conforms(good, depth="quick")
    with pytest.raises(AssertionError, match="fails only from length 4,097 up"):
        opconform.assert_conforms(bad)


def test_no_kernel_hides_another_of_the_same_name(project):
    def make(dropped):
        return opconform.implements("sum", **ROWS)(lambda x: x[:, dropped:].sum(-1, np.float64).astype("f"))

    report = opconform.check(make(1), make(0), depth="quick")
    assert len(report.header.backends) == 2 and len({one.backend for one in report.failures}) == 1

    declare = (
        "@opconform.implements('sum', **ROWS)\ndef {}(x):\n    return x.sum(-1, np.float64).astype('f'){}\n"
    )
    check = "opconform.assert_conforms({}, depth='quick')\n".format
    project.write(
        "reference.py",
        HEADER
        + declare.format("naive", "")
        + check("naive")
        + declare.format("reference", " + 1")
        + check("reference"),
    )
    assert (
        project.opconform(
            "run", "-b", "reference.py:reference", "-b", "reference", "--op", "sum", "--only", "cases"
        ).code
        == 1
    )
    done = subprocess.run([sys.executable, "reference.py"], cwd=project.path, capture_output=True, text=True)
    assert "line 12, in <module>" in done.stderr and "AssertionError" in done.stderr


def test_a_declaration_that_is_never_judged_is_named(project):
    project.write(
        "mine.py",
        HEADER
        + "opconform.implements('sum', **ROWS)(lambda x: x.sum(-1, np.float64).astype('f'))\n"
        + "opconform.implements('sum', **ROWS | {'dtypes': ['float16']}, supports=lambda call: False)(abs)\n"
        + "opconform.implements('mean', **ROWS, supports=lambda call: False)(abs)\n",
    )
    out = project.opconform("fuzz", "-b", "mine.py", "--examples", 32).out
    assert "Nothing was judged of mean on mine" in out and "of sum in float16 on mine" in out
    assert not opconform.check(project.path / "mine.py", depth="quick").ok


def test_probes_are_fitted_to_what_a_kernel_supports():
    @opconform.implements("sum", **ROWS, supports=lambda call: call.x.shape[1] % 200 == 0)
    def blocks(x):
        assert x.shape[1] % 200 == 0
        return np.nansum(x, -1, np.float64).astype(np.float32)

    report = opconform.check(blocks)
    assert not report.ok and "drops NaN" in str(report)
    assert not any(result.failure.kind == "unexpected-error" for result in report.failures)


def test_a_kernel_that_takes_nothing_does_not_conform():
    kernel = opconform.implements("sum", **ROWS, supports=lambda call: False)(lambda x: x)
    with pytest.raises(AssertionError, match="Nothing was judged"):
        opconform.assert_conforms(kernel, depth="quick")


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("summ", {}, "did you mean 'sum'"),
        ("sum", {"dtypes": ["float33"]}, "did you mean 'float32'"),
        ("sum", {"fixed": {"axes": 1}}, "did you mean 'axis'"),
        ("sum", {"ndim": "2"}, "ndim is a number"),
        ("sum", {"fixed": {"axis": "last"}}, "axis must be a whole number"),
        ("argmax", {"grad": print}, "has no gradient"),
        ("matmul", {}, "no parameter for y"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(op, options, message):
    with pytest.raises(ValueError, match=message):
        opconform.implements(op, **options)(lambda x: x)


CACHES = (
    HEADER
    + """
for name in ("identity", "version"):
    @opconform.implements("sum", arrays="torch", **ROWS, backend=name)
    def cached(x, name=name, cache={}):
        version = x._version if name == "version" else 0
        if cache.get("x") is not x or cache["version"] != version:
            cache.update(x=x, version=version, total=x.sum(-1))
        return cache["total"]
"""
)


def test_a_cache_of_tensors_must_notice_an_update_in_place(project):
    project.write("mine.py", CACHES)
    project.write("a.cases.yaml", CASES)
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "-k", "again")
    assert ran.verdicts == {("sum/again", "identity"): "fail", ("sum/again", "version"): "pass"}
