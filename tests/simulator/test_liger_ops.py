"""Liger's ops, unpatched, are judged against their formulas. `docs/liger.md` has the run of all."""

import json
import re
import runpy
from pathlib import Path

import pytest

import opconform
from opconform.simulator import simulate

pytest.importorskip("liger_kernel")

EXAMPLES = Path(__file__).parents[2] / "examples" / "liger"
X, VECTOR = [13, 72], [72]


def float32(*shape):
    return {"dtype": "float32", "shape": shape, "fill": "normal"}


# Between them: loops over a row, early returns, libdevice, atomics, autotuning, `tl.dot` and descriptors.
CALLS = {
    "cross_entropy": {"x": X, "target": {"dtype": "int64", "values": [5, -100, 71, *range(10)]}, "grad": []},
    "geglu": {"a": X, "b": X, "grad": X},
    "layer_norm": {"x": X, "weight": VECTOR, "bias": VECTOR, "grad": X},
    "mhc_coeffs": {"x": [3, 4, 4], "phi": [16, 24], "bias": float32(24), "grad": float32(3, 4)}
    | dict.fromkeys(["pre", "post", "res"], float32()),
    "mhc_pre": {
        "x": [5, 4, 72],
        "weights": float32(5, 4),
        "grad": [5, 72],
    },
    "mlp": {"x": [2, 7, 8], "gate": [16, 8], "up": [16, 8], "down": [8, 16], "grad": [2, 7, 8]},
    "sparsemax": {"x": X, "grad": X},
}


def case(formula, dtype):
    tensors = {
        name: one if isinstance(one, dict) else {"dtype": dtype, "shape": one, "fill": "normal", "seed": seed}
        for seed, (name, one) in enumerate(CALLS[formula].items())
    }
    return {"name": dtype, "formula": formula, "grad": tensors.pop("grad"), "inputs": tensors}


def test_ops_pass_forward_and_backward(tmp_path, monkeypatch):
    cases = [case(formula, dtype) for formula in CALLS for dtype in ("float32", "bfloat16")]
    (file := tmp_path / "a.cases.yaml").write_text(json.dumps({"cases": cases}))
    monkeypatch.syspath_prepend(EXAMPLES)
    names = {}
    with simulate():
        for family in ("activations", "embeddings", "layers", "losses", "normalization"):
            names |= runpy.run_path(str(EXAMPLES / f"{family}.py"))
    kernels = [(vars(names["liger"]) | names)[f"liger_{formula}"] for formula in CALLS]
    report = opconform.check(*kernels, cases=[file])
    judged = [one for one in report.results if one.verdict == "pass" and not one.weak]
    assert report.ok and len(judged) == len(cases), report


def test_the_examples_in_the_manual_run(tmp_path, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "gpu-tests-on-a-cpu.md").read_text()
    (script := tmp_path / "example.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    )
    assert runpy.run_path(str(script))["x"].grad.any()
    assert capsys.readouterr().out == "fill with B=32, num_warps=4\n"
