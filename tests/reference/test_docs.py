"""The page of ops is current, the worked examples are true, and the guide to adding an op works."""

import re
import runpy
from pathlib import Path

import numpy as np
from reference_calls import admits, array, ask, values

from opconform.reference import SWITCHES
from opconform.reference.bounds.arithmetic import arithmetic_for
from opconform.reference.bounds.balls import Steps
from opconform.reference.bounds.intervals import around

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


def test_the_worked_interval():
    page, x = (DOCS / "tolerances.md").read_text(encoding="utf-8"), np.float32([0.1, 0.2, 0.3, -0.55])
    expected = values("sum", x)
    assert f"sum is {expected.exact:.9f}." in page
    assert f"or {3 * 2**-24 * 0.6:.2e}." in page
    assert f"The interval is [{expected.low:.9f}, {expected.high:.9f}]." in page
    assert expected.high == np.float32(expected.exact + 3 * 2**-24 * 0.6)
    for kernel, terms in (
        ("Adds from the left", x),
        ("Adds from the right", x[::-1]),
        ("Reads its inputs as float16", x.astype(np.float16)),
    ):
        answer = sum(terms, np.float32(0))
        assert f"| {kernel} | {answer:.9f} | {'Passes' if admits(expected, answer) else 'Fails'} |" in page
    whole = values("sum", [1, 2, 3, -5])
    assert whole.low == whole.high == 1
    assert admits(values("sum", array([100, 100], "int8"), dtype="int8"), -56)
    assert admits(values("sum", [1.7, 1.7], dtype="int32"), 2)


def test_the_examples_of_the_nonlinear_ops():
    x = np.float32([1000, 1000])
    expected = values("softmax", x)
    assert admits(expected, [0.5 + 2**-22] * 2)
    assert not admits(expected, np.exp(x - np.logaddexp(*x)))
    steps = Steps(*[arithmetic_for("float32")] * 2)
    assert 0.231 < steps.multiply(around(np.array(2.0), 0.01), around(np.array(3.0), 0.1)).radius < 0.23101
