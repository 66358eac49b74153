"""A kernel that `check` is given reaches its worker as it is, in a fork or, as on a GPU, in a thread."""

import pytest
import torch
import triton
import triton.language as tl

import opconform


@pytest.mark.parametrize(("isolate", "reset"), [(True, ["out"]), (False, ["out"]), (False, None)])
def test_an_autotuner_keeps_its_reset_to_zero(project, isolate, reset):
    @triton.autotune([triton.Config({"B": 4}), triton.Config({"B": 8})], key=[], reset_to_zero=reset)
    @triton.jit
    def add_up(x, out, n, B: tl.constexpr):
        at = tl.arange(0, B)
        tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, 0)))

    @opconform.implements("sum", arrays="torch", dtypes=["float32"], ndim=[1])
    def total(x):
        out = torch.zeros((), device=x.device)
        add_up[(1,)](x, out, len(x))
        return out

    cases = project.write("a.cases.yaml", "cases: [{name: a, op: sum, inputs: {x: {values: [1, 2]}}}]")
    report = opconform.check(total, cases=cases, isolate=isolate)
    assert [result.verdict for result in report.results] == ["pass" if reset else "fail"]
    assert "rerun" not in str(report)  # since no `-b` selects it
