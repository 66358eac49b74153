"""The page of ops is current, and the guide to adding an op works as written."""

import re
import runpy
from pathlib import Path

import numpy as np
from reference_calls import admits, ask

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_ops_is_current(capsys):
    runpy.run_path(str(DOCS / "make_ops_page.py"), run_name="__main__")
    written = (DOCS / "ops.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == written, "run: python docs/make_ops_page.py > docs/ops.md"


def test_the_op_in_the_guide_is_judged():
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "adding-an-op.md").read_text(encoding="utf-8"), re.S)
    module = {}
    exec(code, module)
    (op,) = module["OPS"]
    outputs = ask(op, np.float32([[1, -2], [-3, 4]]), axis=0, upstream=[1, 2]).outputs
    assert admits(outputs["values"], [4, 6])
    assert not admits(outputs["values"], [-2, 2])
    assert admits(outputs["grad.x"], [[1, -2], [-1, 2]])
