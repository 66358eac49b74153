"""Formulas from the command line: findings that replay, and problems in KernelBench's form."""

import contextlib
import runpy
import subprocess
import sys

import pytest
import torch

import opconform
from opconform.adapters.contract import Unavailable
from opconform.adapters.user import kernelbench
from opconform.adapters.user.implements import DECLARED

KERNELS = """
import opconform, torch

def softmax(x, kernel, scale=1.0):  # named as a bundled op is, and as a script's variable
    return (x * scale).softmax(-1) * kernel

inputs = {"x": "2 3", "kernel": "3"}
declare = opconform.implements(softmax, inputs=inputs, args={"scale": [1, 0.5]}, dtypes="fp32", edges=False)

@declare
def unscaled(x, kernel, scale):
    return softmax(x, kernel)

@declare
def right(x, kernel, scale):
    return softmax(x, kernel, scale)
"""


@contextlib.contextmanager
def no_declarations():
    """A script finds its kernel by the order of the declarations."""
    before, DECLARED[:] = DECLARED[:], []
    try:
        yield
    finally:
        DECLARED[:] = before


def last_words(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert "The formula gives tensor" in done.stdout and "The kernel gives" in done.stdout, done.stderr
    return done.stderr.splitlines()[-1]


def test_a_finding_is_shrunk_saved_replayed_and_shown_by_a_script(project, monkeypatch, capsys):
    project.write("mine.py", KERNELS)
    ran = project.opconform("fuzz", "-b", "mine.py:unscaled", "--examples", 48, "-j", 1)
    [saved] = ran.folder.glob("*.cases.yaml")
    assert ran.code == 1 and "formula: softmax" in saved.read_text() and "scale: 0.5" in saved.read_text()
    # The rest is done in this process, which has imported torch already. The next test runs a script alone.
    monkeypatch.setattr(sys, "path", [*sys.path])
    with no_declarations():
        with pytest.raises(AssertionError, match="the exact answer is"):
            runpy.run_path(str(saved).replace(".cases.yaml", ".py"))
        assert "The formula gives tensor" in capsys.readouterr().out
        again = [opconform.check(one.function, cases=saved, isolate=False).results for one in DECLARED[:]]
    assert [one.verdict for [one] in again] == ["fail", "pass"]


PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, wide, narrow, groups):
        super().__init__()
        self.linear = nn.Linear(wide, narrow)
        self.gain = nn.Parameter(torch.ones(narrow))

    def forward(self, x):
        return self.linear(x).relu() * self.gain

batch = 2**20
wide, narrow = 2**22, 2**20

def get_inputs():
    return [torch.rand(batch, wide, device="cuda")]

def get_init_inputs():
    return [wide, narrow, 4]
"""
SOLUTION = """
import torch, triton
import triton.language as tl

@triton.jit
def finish(y, gain, count, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    kept = tl.maximum(tl.load(y + at, at < count, 0), 0)
    tl.store(y + at, kept * tl.load(gain + at % {}, at < count, 0), at < count)

class ModelNew(torch.nn.Module):
    def __init__(self, wide, narrow, groups):
        super().__init__()
        self.linear = torch.nn.Linear(wide, narrow).cuda()
        self.gain = torch.nn.Parameter(torch.ones(narrow, device="cuda"))

    def forward(self, x):
        assert x.is_cuda
        y = self.linear(x)
        finish[(triton.cdiv(y.numel(), 1024),)](y, self.gain, y.numel(), y.shape[1], 1024)
        return y
"""


def test_a_solution_is_judged_on_a_problem_too_large_for_any_machine(project):
    project.write("problem.py", PROBLEM)
    project.write("right.py", SOLUTION.format("width"))
    project.write("wrong.py", SOLUTION.format(1))  # which a gain of ones would hide
    words = "-b", "right.py", "-b", "wrong.py", "--against", "problem.py", "--depth", "quick", "-k", "plain"
    ran = project.opconform("run", *words, "-j", 1)
    verdicts = {(one["backend"], one["verdict"]) for one in ran.results}
    assert ran.code == 1 and verdicts - {("wrong", "pass")} == {("right", "pass"), ("wrong", "fail")}
    assert "the exact answer is" in last_words(ran.folder / "scripts/finding-1.py", project.path)


@pytest.mark.parametrize(
    ("layers", "shape", "dims"),
    [
        ("nn.Conv2d(3, size, 5), nn.MaxPool2d(2)", "batch, 3, 224, 224", "batch input_1 size3 size4"),
        ("nn.Conv2d(size, size, 3, groups=size)", "batch, size, side, side", "batch size side side"),
        ("nn.Linear(size, size), nn.GroupNorm(groups, size)", "batch, size", "batch 16*size"),
        ("nn.Flatten(), nn.Linear(side * side, size)", "batch, side, side", "batch side side"),
    ],
)
def test_sizes_that_go_through_the_constructor_vary_as_the_problem_allows(project, layers, shape, dims):
    source = f"""
        import torch
        from torch import nn

        class Model(nn.Sequential):
            def __init__(self, size, groups, side):
                super().__init__({layers})

        batch, size, groups, side = 128, 8192, 512, 256
        get_init_inputs = lambda: [size, groups, side]

        def get_inputs():
            return [torch.rand({shape})]
    """
    problem = project.write("problem.py", source)
    exec(problem.read_text(), names := {})
    scope = kernelbench.declared({"ModelNew": names["Model"]}, str(problem)).scope
    signature = scope.declaration.signature
    assert signature.inputs[0].dims == dims
    assert signature.sizes["batch"] == range(1, 129) and max(scope.example_sizes.values()) <= 128


def test_a_solution_may_rearrange_its_weights_when_it_is_built(project):
    class ModelNew(torch.nn.Module):
        def __init__(self, wide, narrow, groups):
            super().__init__()
            self.linear = torch.nn.Linear(wide, narrow)
            self.gain = torch.nn.Parameter(torch.ones(narrow))
            self.packed, self.column = self.linear.weight.T.contiguous(), self.gain[:, None].clone()

        def forward(self, x):
            return (x @ self.packed + self.linear.bias).relu() * self.column.T

    binding = kernelbench.declared({"ModelNew": ModelNew}, str(project.write("problem.py", PROBLEM))).binding
    tensors = {name: torch.randn(one.shape) for name, one in binding.example.inputs.items()}
    with binding.holding(ModelNew, tensors) as module:
        torch.testing.assert_close(module(tensors["x"]), *binding.formula(**tensors), rtol=0, atol=0.01)


def test_a_problem_or_a_solution_in_another_form_is_refused(project):
    problem = str(project.write("problem.py", PROBLEM.replace("get_inputs", "inputs")))
    for solution, message in [
        ({}, "must define ModelNew"),
        ({"ModelNew": object}, "has no get_inputs"),
        ({"ModelNew": object, "OPCONFORM": {"size": {}}}, "did you mean 'sizes'"),
    ]:
        with pytest.raises(Unavailable, match=message):
            kernelbench.declared(solution, problem)
