"""What a kernel's exceptions mean, and `overwrites`, `grad=[names]` and `edges`."""

import subprocess
import sys

import numpy as np
import pytest

import opconform

ROWS = {"dtypes": ["float32"], "ndim": 2, "fixed": {"axis": -1}}


def total(x):
    return x.sum(-1, np.float64).astype(np.float32)


def kinds(report):
    return {(result.failure.kind, result.failure.output) for result in report.failures}


@pytest.mark.parametrize("words", ["Expected a cuda device, but got: cpu", "0 active drivers", "unsupported"])
def test_no_wording_makes_a_call_unsupported(words):
    @opconform.implements("sum", **ROWS)
    def kernel(x):
        if x.shape[1] > 8:
            raise RuntimeError(words)
        return total(x)

    report = opconform.check(kernel, depth="quick")
    assert kinds(report) == {("unexpected-error", "")} and not any(one.not_run for one in report.results)


class CppCompileError(RuntimeError):
    pass


def wrapping(inner):
    error = RuntimeError("backend='inductor' raised")
    error.inner_exception = inner
    return error


@pytest.mark.parametrize(
    ("error", "refused"),
    [
        (ValueError("empty"), True),
        (AssertionError(), True),
        (NotImplementedError(), True),
        (np.exceptions.AxisError(1, 1), True),
        (wrapping(IndexError("empty")), True),
        (NameError("name 'ValueErorr' is not defined"), False),
        (AttributeError("shap"), False),
        (ImportError("errors"), False),
        (SystemExit(1), False),
        (TypeError("fail() missing 1 required positional argument"), False),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (wrapping(CppCompileError("C++ compile error")), False),
    ],
    ids=repr,
)
def test_only_turning_a_call_down_is_a_refusal(project, error, refused):
    @opconform.implements("amax", **ROWS, errors=True)
    def kernel(x):
        raise error

    inputs = "inputs: {x: {shape: [2, 0], values: []}}"
    case = f"{{name: a, op: amax, args: {{axis: -1}}, {inputs}, expect: {{error: shape}}}}"
    [result] = opconform.check(kernel, cases=project.write("a.cases.yaml", f"cases: [{case}]")).results
    assert result.verdict == ("pass" if refused else "fail")


def test_a_compile_error_of_inductor_is_no_refusal(project):
    inputs = "inputs: {x: {dtype: int32, values: [[1, 2, 3]]}}"
    case = f"{{name: a, op: var, args: {{axis: 1}}, {inputs}, expect: {{error: dtype}}}}"
    project.write("a.cases.yaml", f"cases: [{case}]")
    [result] = project.opconform("run", "a.cases.yaml", "-b", "torch-compile", "--no-known").results
    assert result["failure"]["kind"] == "unexpected-error" and "Compile" in result["failure"]["message"]


def test_each_exception_is_a_finding_of_its_own_by_type_and_line():
    @opconform.implements("sum", **ROWS)
    def kernel(x):
        if x.shape[1] > 4096:
            raise NotImplementedError("too long")
        if not x.size:
            raise ValueError("empty")
        if x.shape[1] % 2:
            raise ValueError(f"{x.shape[1]} is odd")
        return total(x) if x.flags.c_contiguous else x.contiguous()

    line, report = kernel.__code__.co_firstlineno, opconform.check(kernel, depth="quick")
    titles = [one for one in str(report).splitlines() if one.startswith("sum on ")]
    causes = [
        f"ValueError at test_declarations.py:{line + 7}",
        f"AttributeError at test_declarations.py:{line + 8}",
    ]
    assert len(titles) == 3 and all(any(cause in title for title in titles[:2]) for cause in causes)
    assert f":{line + 5}" in titles[2] and "needs an edge: an empty tensor" in titles[2]
    assert {one.verdict for one in report.results if one.length > 4096 or one.not_run} == {"unsupported"}


BACKWARDS = """
import opconform, torch

def norm(scale=1.0, in_place=False, frozen=False, stray=False):
    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(x, weight)
            return torch.nn.functional.rms_norm(x, weight.shape, weight)

        @staticmethod
        def backward(context, dy):
            x, weight = (one.detach().requires_grad_() for one in context.saved_tensors)
            with torch.enable_grad():
                y = torch.nn.functional.rms_norm(x, weight.shape, weight)
                dx, dw = torch.autograd.grad(y, (x, weight), dy)
            if stray:
                dy.as_strided((1,), (1,), dy.storage_offset() + dy.numel()).zero_()
            return dy.copy_(dx * scale) if in_place else dx * scale, None if frozen else dw

    return lambda x, w: Norm.apply(x, w)

def declare(name, function, **more):
    opconform.implements("rms_norm", arrays="torch", backend=name, **{"grad": True} | more)(function)

def in_place(x, w):
    return x.copy_(torch.nn.functional.rms_norm(x.clone(), w.shape, w))

declare("undeclared", norm(in_place=True))
declare("undeclared wrong", norm(2, in_place=True))
declare("upstream", norm(in_place=True), overwrites="grad")
declare("upstream wrong", norm(2, in_place=True), overwrites=["grad"])
declare("upstream stray", norm(in_place=True, stray=True), overwrites=["grad"])
declare("input", in_place, overwrites=["x"])
declare("input wrong", lambda x, w: in_place(x, w).mul_(2), overwrites=["x"])
declare("other input", in_place, overwrites=["w"], grad=["w"])
declare("frozen", norm(frozen=True), grad=["x"])
declare("frozen wrong", norm(2, frozen=True), grad=["x"])
declare("frozen undeclared", norm(frozen=True))
declare("by hand", norm(), grad=["weight"], backward=lambda grad, x, weight: (None, grad.sum(0)))
"""


def test_values_are_judged_whatever_is_overwritten_or_frozen(project):
    project.write("mine.py", BACKWARDS)
    project.write(
        "a.cases.yaml",
        """
        op: rms_norm
        cases:
          - name: a
            matrix: {repeat: [false, true]}
            repeat: $repeat
            inputs: {x: {shape: [3, 5], fill: normal}, weight: {shape: [5], fill: normal}}
            grad: {shape: [3, 5], fill: normal}
        """,
    )
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py")
    failed = [one for one in ran.results if one["verdict"] != "pass"]
    assert {(one["backend"], one["failure"]["kind"], one["failure"].get("output", "")) for one in failed} == {
        ("undeclared", "input-changed", ""),
        ("undeclared wrong", "value", "grad.x"),
        ("upstream wrong", "value", "grad.x"),
        ("upstream stray", "out-of-bounds", ""),
        ("input wrong", "value", "values"),
        ("other input", "input-changed", ""),
        ("frozen wrong", "value", "grad.x"),
        ("frozen undeclared", "shape", "grad.weight"),
        ("by hand", "value", "grad.weight"),
    }
    for backend in "input wrong", "frozen wrong":
        script = project.write(
            "script.py", next(one["script"] for one in failed if one["backend"] == backend)
        )
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert "the exact answer is" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overwrites": ["wieght"]}, "did you mean 'weight'"),
        ({"grad": ["bias"], "arrays": "torch"}, "unknown input with a gradient 'bias'"),
        ({"grad": ["x"]}, "give a backward function"),
        ({"grad": print, "backward": print}, "once"),
    ],
)
def test_a_mistaken_name_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        opconform.implements("rms_norm", **options)(lambda x, weight: x)


def naive_softmax(x):
    assert x.size and not np.isnan(x).any() and x.max() <= 1024 and np.isfinite(x.max(-1)).all()
    shifted = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return (shifted / shifted.sum(-1, keepdims=True)).astype(x.dtype)


def test_edges_can_be_left_out_but_a_mask_is_not_one():
    def declare(function, **more):
        return opconform.implements("softmax", **ROWS, **more)(lambda x: function(x))

    everything = opconform.check(declare(naive_softmax), depth="quick")
    assert {one.edge for one in everything.failures} == {
        "an empty tensor",
        "NaN or infinity",
        "values over 1,024",
    }
    assert opconform.check(declare(naive_softmax), edges=False, depth="quick").ok
    assert opconform.check(declare(naive_softmax, edges=False), depth="quick").ok
    unmasked = declare(lambda x: naive_softmax(np.where(np.isinf(x), 0, x)), edges=False)
    assert "needs an edge" not in str(report := opconform.check(unmasked, depth="quick")) and report.failures


def test_the_command_leaves_edges_out_and_says_so_in_its_reruns(project):
    project.write(
        "mine.py",
        f"import opconform\nopconform.implements('amax', **{ROWS})(lambda x: x.max(-1).clip(-2e3, 2e3))",
    )
    assert project.opconform("run", "-b", "mine.py", "--depth", "quick").code == 1
    for words in ("run", "--depth", "quick"), ("fuzz", "--examples", 64):
        ran = project.opconform(*words, "-b", "mine.py", "--no-edges")
        assert ran.code == 0 and "--no-edges" in ran.header["rerun_flags"]


def test_an_entry_whose_minimal_case_passes_excuses_nothing(project):
    entry = """
        faults:
          - id: long-rows
            title: Raises on long rows
            backend: kernel
            when: {op: sum, length: {min: 4}}
            fails: {kind: unexpected-error, message: too long}
            why: The buffer is short.
            case: {op: sum, args: {axis: -1}, inputs: {x: {values: [[1, 2, 3, 4]]}}}
        """

    def report(limit):
        @opconform.implements("sum", **ROWS)
        def kernel(x):
            if x.shape[1] > limit:
                raise ValueError("too long")
            return total(x)

        return opconform.check(kernel, depth="quick", known=project.write("my.faults.yaml", entry))

    assert report(3).ok
    assert "long-rows does not excuse this" in str(later := report(100)) and not later.ok


def test_args_names_the_only_values_of_an_argument_that_are_tried():
    @opconform.implements("var", **ROWS, args={"correction": [0, 3]}, edges=False)
    def kernel(x, correction):
        return x.var(-1, np.float64, ddof=min(correction, 1)).astype(np.float32)

    results = opconform.check(kernel, depth="quick").results
    assert {"correction=3" in one.call for one in results if one.failure} == {True}
    assert not any("correction=1" in one.call for one in results if one.verdict != "unsupported")


def test_a_kernel_that_returns_nothing_is_judged_by_what_it_overwrites():
    def report(scale):
        @opconform.implements("cumsum", **ROWS, overwrites=["x"], edges=False)
        def kernel(x):
            x[...] = scale * x.cumsum(-1, np.float64)

        return opconform.check(kernel, depth="quick")

    assert report(1).ok and kinds(report(2)) == {("value", "values")}
