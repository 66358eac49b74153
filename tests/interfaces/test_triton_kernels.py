"""Users' Triton kernels, judged on a simulated GPU."""

import os
import subprocess
import sys

import pytest

KERNELS = """
import opconform, torch, triton, triton.language as tl
from triton.language.extra import libdevice

assert torch.cuda.get_device_capability() >= (8, 0)

@triton.jit
def total(out, x, n, MODE: tl.constexpr, BLOCK: tl.constexpr):
    row, sums = tl.program_id(0), tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, 16 if MODE == "tuned" else BLOCK):
        columns = start + tl.arange(0, BLOCK)
        if MODE == "bare":
            values = tl.load(x + row * n + columns, columns < n)  # line: bare
        elif MODE == "overread":
            values = tl.where(columns < n, tl.load(x + row * n + columns), 0)  # line: overread
        else:
            values = tl.load(x + row * n + columns, columns < n, other=0)
        sums += libdevice.fma(values.to(tl.float32), 1.0, 0.0)
    if MODE == "assembly":
        sums = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [sums], tl.float32, True, 1)
    if MODE == "overrun":
        tl.store(out + row + 1, 0.0, row == tl.num_programs(0) - 1)  # line: overrun
    if MODE == "race":
        tl.store(out, tl.sum(sums, 0))  # line: race
    elif MODE == "unwritten":
        tl.store(out + row, tl.load(out + row) + tl.sum(sums, 0))  # line: unwritten
    else:
        tl.store(out + row, tl.sum(sums, 0))

tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 32)], key=["n"])(total)

def launch(x, mode):
    assert x.is_cuda
    out = (torch.zeros if mode == "race" else torch.empty)(len(x), dtype=x.dtype, device="cuda")
    if mode in ("right", "tuned"):
        tuned[(len(x),)](out, x, x.shape[1], mode)
    else:
        total[(len(x),)](out, x, x.shape[1], mode, 32)
    return out

def declare(name):
    return opconform.implements("sum", arrays="torch", ndim=2, fixed={"axis": -1}, backend=name)

for mode in "right", "tuned", "bare", "overread", "overrun", "race", "unwritten", "assembly":
    declare(mode)(lambda x, mode=mode: launch(x, mode))

@declare("swallowed")
def swallowed(x):
    try:
        return launch(x, "overrun")
    except Exception:
        return x.sum(-1)

@declare("lazy")
def lazy(x):
    return torch.empty(len(x), dtype=x.dtype, device="cuda")

@declare("dispatch")
def dispatch(x):
    return launch(x, "tuned") if x.is_cuda else x.sum(-1)
"""
CASES = """
op: sum
args: {axis: -1}
cases:
  - {name: plain, inputs: {x: {shape: [2, 21], fill: exact}}}
  - {name: bfloat16, inputs: {x: {dtype: bfloat16, shape: [2, 21], fill: exact}}}
  - {name: many, inputs: {x: {shape: [65537, 2], fill: exact}}}
"""


def line_of(mode):
    return next(at for at, line in enumerate(KERNELS.splitlines(), 1) if line.endswith(f"line: {mode}"))


def test_each_fault_that_a_gpu_shows_by_luck_is_a_finding_with_its_line_and_script(project):
    project.write("mine.py", KERNELS)
    project.write("a.cases.yaml", CASES)
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py", "--device", "cpu")
    assert ran.header["device"] == "cpu (simulated GPU)" and ran.out.endswith("3 calls could not be run\n")
    assert [verdict for (_, name), verdict in ran.verdicts.items() if name == "right"] == ["pass"] * 3
    plain = {result["backend"]: result for result in ran.results if result["case"] == "sum/plain"}
    for mode, kind, place in [
        ("bare", "undefined-value", "bare"),
        ("unwritten", "undefined-value", "unwritten"),
        ("overread", "out-of-bounds", "overread"),
        ("overrun", "out-of-bounds", "overrun"),
        ("swallowed", "out-of-bounds", "overrun"),
        ("race", "race", "race"),
    ]:
        failure = plain[mode]["failure"]
        assert failure["kind"] == kind and failure["cause"].endswith(f"mine.py:{line_of(place)}")
    assert plain["lazy"]["failure"]["cause"] == "returns memory that was never written"
    assert plain["assembly"]["verdict"] == "unsupported" and "assembly" in plain["assembly"]["reason"]
    for mode in "tuned", "dispatch":
        assert plain[mode]["failure"]["configuration"].startswith("total with BLOCK=32")
    for mode, said in ("tuned", "the exact answer is"), ("overread", f"mine.py:{line_of('overread')}"):
        script = project.write("scripts/script.py", plain[mode]["script"])
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert said in done.stderr.splitlines()[-1]


def test_check_simulates_a_gpu_for_just_the_kernels_that_need_one(project):
    project.write("mine.py", KERNELS.replace("assert torch.cuda", "# "))
    project.write("a.cases.yaml", CASES)
    script = """
        import opconform, torch

        def conforms(function, **more):
            declare = opconform.implements("sum", arrays="torch", ndim=2, fixed={"axis": -1}, **more)
            print(opconform.check(declare(function), cases="a.cases.yaml", device="cpu").ok)

        def on_the_cpu(x):
            assert not x.is_cuda
            return x.float().sum(-1).to(x.dtype)

        def late(x, mode="right"):
            import mine
            return mine.launch(x, mode)

        conforms(on_the_cpu)
        conforms(lambda x: x.sum(-1) + torch.zeros((), device="cuda"))
        conforms(late)
        conforms(lambda x: late(x, "tuned"))
        conforms(lambda x: late(x, "tuned") if x.is_cuda else x.sum(-1))
        import mine
        conforms(lambda x: mine.launch(x, "right"))
        conforms(lambda x: mine.dispatch(x))
        conforms(lambda x: on_the_cpu(x))
        has_gpu = torch.cuda.is_available()
        conforms(lambda x: mine.launch(x, "right") if has_gpu else x.sum(-1))
        conforms(lambda x: mine.dispatch(x), simulate=False)
        """
    done = subprocess.run(
        [sys.executable, project.write("script.py", script)], cwd=project.path, capture_output=True, text=True
    )
    assert [word[0] for word in done.stdout.split()] == list("TTTFFTFTFT"), done.stderr
    script = "import mine, opconform; opconform.check(mine.dispatch)"
    interpreting = {"cwd": project.path, "env": os.environ | {"TRITON_INTERPRET": "1"}}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **interpreting)
    assert "unset TRITON_INTERPRET" in done.stderr


def test_an_unpatched_library_is_judged_forward_and_backward(project):
    pytest.importorskip("liger_kernel")
    project.write(
        "mine.py",
        """
        import opconform
        from liger_kernel.transformers.functional import liger_rms_norm

        @opconform.implements("rms_norm", arrays="torch", dtypes=["bfloat16"], grad=True, overwrites=["grad"])
        def rms_norm(x, weight, eps):
            return liger_rms_norm(x, weight, eps)
        """,
    )
    tensors = {"x": [37, 200], "weight": [200], "grad": [37, 200]}
    x, weight, grad = (f"{{dtype: bfloat16, shape: {shape}, fill: normal}}" for shape in tensors.values())
    case = (
        f"{{name: a, op: rms_norm, args: {{eps: 1e-6}}, inputs: {{x: {x}, weight: {weight}}}, grad: {grad}}}"
    )
    project.write("a.cases.yaml", f"cases: [{case}]")
    ran = project.opconform("run", "a.cases.yaml", "-b", "mine.py")
    assert ran.code == 0, ran.out
