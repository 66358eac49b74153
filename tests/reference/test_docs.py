"""The page of ops is current, and the guide to adding an op works as written."""

import re
import runpy
from pathlib import Path

import numpy as np
from reference_calls import admits, ask

from opconform.reference import SWITCHES

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_ops_is_current(capsys):
    runpy.run_path(str(DOCS / "make_ops_page.py"), run_name="__main__")
    written = (DOCS / "ops.md").read_text(encoding="utf-8")
    assert capsys.readouterr().out == written, "run: python docs/make_ops_page.py > docs/ops.md"


def test_the_ops_in_the_guide_are_judged():
    ops = {}
    for code in re.findall(
        r"```python\n(.*?)```", (DOCS / "adding-an-op.md").read_text(encoding="utf-8"), re.S
    ):
        exec(code, module := {})
        ops |= {op.name: op for op in module["OPS"]}
    x, row = np.float32([[1, -2], [-3, 4]]), np.float32([1, 2])
    assert admits(ask(ops["linear"], x, x, row).outputs["values"], [[6, -9], [-10, 27]])
    assert admits(ask(ops["add"], x, row, upstream=x).outputs["grad.y"], [-2, 2])
    assert_sums_absolute_values(ops["abs_sum"])


def test_an_op_declared_as_the_first_manual_showed_is_judged():
    from opconform.reference.dialects import Switch
    from opconform.reference.dtypes import FLOATS
    from opconform.reference.intervals import Bounded
    from opconform.reference.op import Traits
    from opconform.reference.rows import row_op
    from opconform.reference.summation import sum_rows

    assert all(isinstance(switch, Switch) for switch in SWITCHES.values())
    op = row_op(
        "abs_sum",
        "The sum of absolute values over the given axes.",
        Traits("reduction", "add", FLOATS),
        lambda rows, context: sum_rows(np.abs(rows), context.arithmetic()),
        gradient=lambda rows, upstream, context: Bounded(np.sign(rows) * upstream[:, None]),
    )
    assert_sums_absolute_values(op)


def assert_sums_absolute_values(op):
    outputs = ask(op, np.float32([[1, -2], [-3, 4]]), axis=0, upstream=[1, 2]).outputs
    assert admits(outputs["values"], [4, 6])
    assert not admits(outputs["values"], [-2, 2])
    assert admits(outputs["grad.x"], [[1, -2], [-1, 2]])
