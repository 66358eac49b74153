"""The object that was passed is judged: as it is now, compiled if it is compiled, on the named device."""

import enum
import functools
import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import opconform

ROWS = {"dtypes": ["float32"], "ndim": 2, "fixed": {"axis": -1}}
HEADER = f"import numpy as np\nimport opconform\nROWS = {ROWS}\n"
CASE = "cases: [{name: a, op: sum, args: {axis: -1}, inputs: {x: {values: [[1, 2, 3]]}}}]"


def run_script(project, text, **options):
    script = project.write("mine.py", HEADER + textwrap.dedent(text))
    project.write("a.cases.yaml", CASE)
    return subprocess.run(
        [sys.executable, script], cwd=project.path, capture_output=True, text=True, **options
    )


@pytest.fixture
def check(project):
    return functools.partial(opconform.check, cases=[project.write("a.cases.yaml", CASE)])


class Mode(enum.Enum):
    RIGHT, WRONG = 0, 1


MODE, OFFSET = Mode.RIGHT, np.float32(0)


def helper(x):
    return textwrap.fill("", 1) or x.sum(-1, np.float64)


@opconform.implements("sum", **ROWS)
def kernel(x):
    return (helper(x) + OFFSET + MODE.value).astype(np.float32)


@pytest.mark.parametrize("isolate", [True, False])
def test_a_function_is_judged_with_all_that_it_uses_as_that_is_now(check, monkeypatch, isolate):
    assert check(kernel, isolate=isolate)
    for name, value in ("MODE", Mode.WRONG), ("OFFSET", np.float32(1)), ("helper", lambda x: x[:, 0]):
        with monkeypatch.context() as patch:
            patch.setitem(globals(), name, value)
            assert check(kernel, isolate=isolate).failures
    monkeypatch.setattr(textwrap, "fill", lambda *_: np.ones(1))  # a helper in another module
    assert not check(kernel, isolate=isolate)


def test_each_function_of_a_loop_is_judged_and_the_script_runs_once(project):
    done = run_script(
        project,
        """
        print("ran", file=open("log", "a", buffering=1))
        for wrong in (1, 0):
            @opconform.implements("sum", **ROWS)
            def k(x):
                return x.sum(-1) + np.float32(wrong)
            print(opconform.check(k, cases="a.cases.yaml").ok)
        print(opconform.check(__file__, cases="a.cases.yaml").ok)
        wrong = 1
        opconform.assert_conforms(k, cases="a.cases.yaml")
        open("deployed", "w")
        """,
    )
    assert done.stdout.split() == ["False", "True", "True"] and "AssertionError" in done.stderr
    assert (project.path / "log").read_text() == "ran\n"
    # Nor does its check pass for nothing where the command imports it.
    assert project.opconform("run", "a.cases.yaml", "-b", "mine.py").code != 0
    assert not (project.path / "deployed").exists()


def test_a_script_from_standard_input_can_check_its_kernel():
    text = (
        "opconform.assert_conforms(opconform.implements('amax', **ROWS)(lambda x: x.max(-1)), depth='quick')"
    )
    assert not subprocess.run([sys.executable, "-W", "error", "-"], input=HEADER + text, text=True).returncode


def test_decorators_above_the_declaration_are_judged_too(project):
    done = run_script(
        project,
        """
        import functools

        def spoiled(function):
            return functools.wraps(function)(lambda x: function(x) + 1)

        @spoiled
        @opconform.implements("sum", **ROWS)
        def k(x):
            return x.sum(-1)

        @(lambda function: lambda rows: function(rows) + 1)
        @opconform.implements("sum", **ROWS)
        def unmarked(x):
            return x.sum(-1)

        made = spoiled(opconform.implements("sum", **ROWS)(lambda x: x.sum(-1)))
        print(*[opconform.check(one, cases="a.cases.yaml").ok for one in (k, unmarked, k.__wrapped__)])
        """,
    )
    assert done.stdout.split() == ["False", "False", "True"]
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py")
    assert [result["failure"]["kind"] for result in ran.results] == ["value"] * 3


@pytest.mark.parametrize("ending", ["assert not ROWS, 'not built'", "raise SystemExit\ndef later(): pass"])
def test_a_file_that_does_not_load_to_its_end_is_not_judged(project, ending):
    run_script(project, f"opconform.implements('sum', **ROWS)(lambda x: x.sum(-1))\n{ending}")
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py")
    assert ran.code == 2 and "mine.py:5" in ran.err


def test_resuming_notices_a_change_in_any_module_that_was_imported(project):
    project.write("elsewhere/impl.py", "OFFSET = 0")
    run_script(project, "import impl\nopconform.implements('sum', **ROWS)(lambda x: x.sum(-1) + impl.OFFSET)")
    words, env = ("run", "a.cases.yaml", "-b", "mine.py"), os.environ | {"PYTHONPATH": "elsewhere"}
    assert project.opconform(*words, env=env).code == project.opconform(*words, "--resume", env=env).code == 0
    project.write("elsewhere/impl.py", "OFFSET = 42")
    assert "have changed" in project.opconform(*words, "--resume", env=env).err


def test_a_fork_survives_the_threads_of_its_caller(project):
    done = run_script(
        project,
        """
        import jax, torch
        from concurrent.futures import ThreadPoolExecutor

        torch.set_num_threads(2)
        big = torch.ones(1000, 1000, requires_grad=True)
        (big @ big).exp().sum().backward()
        jitted = jax.jit(lambda x: x.sum(-1))
        jitted(np.ones(3))

        @opconform.implements("sum", arrays="torch", **ROWS)
        def threaded(x):
            return x.sum(-1) + (big.detach() * 0).sum()

        @opconform.implements("sum", **ROWS)
        def on_jax(x):
            return np.asarray(jitted(x))

        parts = {"pool": ThreadPoolExecutor(1)}
        parts["pool"].submit(int).result()
        pooled = opconform.implements("sum", **ROWS)(lambda x: parts["pool"].submit(x.sum, -1).result())

        opconform.assert_conforms(threaded, on_jax, pooled, cases="a.cases.yaml")
        """,
    )
    assert not done.returncode, done.stderr


def test_a_crash_or_a_hang_leaves_the_caller_standing(check):
    def declare(function):
        return opconform.implements("sum", **ROWS)(function)

    def spin(x):
        while True:
            time.sleep(0.01)

    assert [one.verdict for one in check(declare(lambda x: os.abort())).results] == ["crash"]
    for isolate in True, False:
        assert {one.verdict for one in check(declare(spin), timeout=0.2, isolate=isolate).results} == {
            "timeout"
        }


COMPILED = """
import torch

def row_sum(x):
    wrong = torch.compiler.is_compiling() and x.shape[1] == 12
    return x.sum(-1) + wrong

compiled = torch.compile(row_sum, backend="eager", dynamic=False)
opconform.implements("sum", arrays="torch", **ROWS)(compiled)

if __name__ == "__main__":
    for n in range(20, 30):  # until Dynamo gives up
        compiled(torch.ones(2, n))
    print(len(opconform.check(compiled, cases="b.cases.yaml").failures))
"""


def test_a_compiled_function_is_never_judged_eagerly(project):
    lengths = f"matrix: {{n: {list(range(2, 13))}}}, inputs: {{x: {{shape: [2, $n], fill: exact}}}}"
    project.write("b.cases.yaml", f"cases: [{{name: a, op: sum, args: {{axis: -1}}, {lengths}}}]")
    assert run_script(project, COMPILED).stdout == "1\n"
    switched_off = os.environ | {"TORCHDYNAMO_DISABLE": "1"}
    ran = project.opconform("run", "b.cases.yaml", "-b", "mine.py", env=switched_off)
    assert [case for (case, _), verdict in ran.verdicts.items() if verdict != "pass"] == ["sum/a[n=12]"]
    assert "unset TORCHDYNAMO_DISABLE" in run_script(project, COMPILED, env=switched_off).stderr


def test_the_device_is_the_one_that_was_named_or_an_error(check):
    torch = pytest.importorskip("torch")
    on_torch = opconform.implements("sum", arrays="torch", **ROWS)(lambda x: x.sum(-1))
    assert check(on_torch, device=torch.device("cpu")).ok
    beyond = f"cuda:{torch.cuda.device_count()}"
    for subject, device in [
        *((on_torch, device) for device in ("gpu", "mps", 0, None, beyond, torch.device(beyond))),
        (kernel, "cuda"),
        ("numpy", "cuda:0"),
    ]:
        with pytest.raises(opconform.UsageError):
            check(subject, device=device)
