"""Liger's ops, unpatched, agree with PyTorch forward and backward. `benchmarks/liger_ops.py` has all."""

import re
import runpy
from pathlib import Path

import pytest
from liger_formulas import OPS
from liger_ops import DTYPES, error, tolerance

from opconform.simulator import simulate

pytest.importorskip("liger_kernel")

# Between them: loops over a row, early returns, libdevice, atomics, autotuning, `tl.dot` and descriptors.
QUICK = ["cross_entropy", "embedding", "geglu", "layer_norm", "mlp", "rope", "sparsemax"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", QUICK)
def test_an_op_agrees_with_its_formula(name, dtype):
    with simulate():
        assert error(OPS[name], dtype) <= tolerance(OPS[name], dtype)


def test_the_examples_in_the_manual_run(tmp_path, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "gpu-tests-on-a-cpu.md").read_text()
    (script := tmp_path / "example.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    )
    assert runpy.run_path(str(script))["x"].grad.any()
    assert capsys.readouterr().out == "fill with B=32, num_warps=4\n"
