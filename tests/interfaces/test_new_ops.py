"""An op's declaration is all that probes, fuzzing, shrinking and the report need."""

import json
import textwrap

import pytest
import yaml

IMPORTS = """
    import numpy as np
    import opconform
    from opconform.reference import FLOATS, REALS
    from opconform.reference.bounds.balls import Steps
    from opconform.reference.bounds.shifting import log_softmax
    from opconform.reference.elementwise import elementwise_op
    from opconform.reference.model.signature import INDEX_DTYPES, Input, Output, Signature
    from opconform.reference.op import Op
"""

ADD = """
    OP = elementwise_op(
        "add", "x + y.", np.add, inputs=("x", "y"), dtypes=REALS, gradient=lambda steps, g, x, y: (g, g)
    )
"""
ADD_KERNELS = """
    def sound(x, y):
        return x + y

    def backward(grad, x, y):
        def summed(one):
            shape = (1,) * (grad.ndim - one.ndim) + one.shape
            axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
            return grad.sum(axes, np.float64).astype(one.dtype).reshape(one.shape)
        return summed(x), summed(y)

    def faulty(x, y):  # it repeats y as a flat array, which is right only for leading axes
        shape = np.broadcast_shapes(x.shape, y.shape)
        return x + np.resize(y, shape)
"""

LOSS = """
    def loss(call, context):
        steps, (x, target) = Steps.backward(context), context.arrays
        picked = log_softmax(x, context).map(lambda rows: rows[np.arange(len(x)), target])
        return {"values": -steps.total(steps.store(picked), divisor=len(x)).map(np.squeeze)}

    def gradient(call, context):
        steps, (x, target) = Steps.backward(context), context.arrays
        shares = steps.exp(steps.store(log_softmax(x, context)))
        excess = steps.add(shares, -1.0 * (np.arange(x.shape[1]) == target[:, None]))
        return {"x": steps.multiply(excess, steps.divide(call.grad.values, len(x)))}

    OP = Op(
        "cross_entropy",
        "The mean over the rows of -log_softmax(x) at the target.",
        Signature(
            (Input("x", "rows classes"), Input("target", "rows", INDEX_DTYPES, below="classes")),
            (Output(dims=""),),
            dtypes=FLOATS,
            along=("rows", "classes"),
        ),
        loss,
        gradient,
        algebra="exponential",
        logarithmic=True,
    )
"""
LOSS_KERNELS = """
    def logs(x):
        shifted = x.astype(np.float64) - x.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    def sound(x, target):
        return (-logs(x)[np.arange(len(x)), target].mean()).astype(x.dtype)

    def backward(grad, x, target):
        hits = np.arange(x.shape[1]) == target[:, None]
        return ((np.exp(logs(x)) - hits) * grad / len(x)).astype(x.dtype)

    def faulty(x, target):  # it holds a target in 8 bits
        return sound(x, target.astype(np.uint8))
"""

LINEAR = """
    def linear(call, context):
        x, weight, bias = context.arrays
        return {"values": Steps.forward(context).dot("rk,nk->rn", x, weight, plus=bias)}

    def gradient(call, context):
        steps, (x, weight, bias), g = Steps.backward(context), context.arrays, call.grad.values
        return {
            "x": steps.dot("rn,nk->rk", g, weight),
            "weight": steps.dot("rn,rk->nk", g, x),
            "bias": steps.summed_to(bias.shape, g),
        }

    OP = Op(
        "linear",
        "x @ weight.T + bias.",
        Signature(
            (Input("x", "rows k"), Input("weight", "n k"), Input("bias", "n")),
            (Output(dims="rows n"),),
            dtypes=FLOATS,
            along=("k",),
        ),
        linear,
        gradient,
        algebra="add",
    )
"""
LINEAR_KERNELS = """
    def sound(x, weight, bias):
        return (x.astype(np.float64) @ weight.T + bias).astype(x.dtype)

    def backward(grad, x, weight, bias):
        wide = grad.astype(np.float64)
        return [one.astype(x.dtype) for one in (wide @ weight, wide.T @ x, wide.sum(0))]

    def faulty(x, weight, bias):  # only the first tile of 64 outputs gets its bias
        return sound(x, weight, np.where(np.arange(len(bias)) < 64, bias, 0))
"""

DECLARE = """
    SCOPE = {"dtypes": ["float32"], "edges": False}
    opconform.implements(OP, **SCOPE, grad=backward, backend="sound")(sound)
    opconform.implements(OP, **SCOPE, backend="faulty")(faulty)
"""

# The smallest shapes on which each planted fault shows.
NEW_OPS = {
    "add": (ADD, ADD_KERNELS, lambda shapes: sum(map(len, shapes)) <= 4 and max(map(max, shapes)) == 2),
    "cross_entropy": (LOSS, LOSS_KERNELS, lambda shapes: shapes == [[1, 257], [1]]),
    "linear": (LINEAR, LINEAR_KERNELS, lambda shapes: shapes == [[1, 1], [65, 1], [65]]),
}


@pytest.fixture(params=NEW_OPS)
def op(request, project):
    declaration, kernels, _ = NEW_OPS[request.param]
    assert len(textwrap.dedent(IMPORTS + declaration).splitlines()) < 40
    project.write("mine.py", IMPORTS + declaration + kernels + DECLARE)
    return request.param


def verdicts(ran, backend):
    return [one["verdict"] for one in ran.results if one["backend"] == backend]


def test_its_probes_are_valid_and_catch_a_planted_fault(op, project):
    ran = project.opconform("run", "-b", "mine.py", "--depth", "quick", "-j", 1)
    assert ran.code == 1 and "fail" in verdicts(ran, "faulty")
    judged = [one for one in verdicts(ran, "sound") if one != "unsupported"]
    assert len(judged) > 60 and set(judged) == {"pass"}
    assert {one["op"] for one in ran.results} == {op}
    assert op in (ran.folder / "index.html").read_text() and op in ran.out


def test_it_is_fuzzed_and_a_finding_is_shrunk_and_replays(op, project):
    ran = project.opconform("fuzz", "-b", "mine.py", "--examples", 600, "-j", 1, "--out", "found")
    assert ran.code == 1 and set(verdicts(ran, "sound")) <= {"pass", "unsupported"}
    assert verdicts(ran, "sound").count("pass") > 200
    saved = min(ran.folder.glob("faulty-*.cases.yaml"), key=lambda path: len(path.read_text()))
    [case] = yaml.safe_load(saved.read_text())["cases"]
    [found] = [one for one in ran.results if one["case"].endswith(case["name"])]
    shapes = [json.loads(f"[{part.partition(']')[0]}]") for part in found["call"].split("[")[1:]]
    assert NEW_OPS[op][2](shapes), found["call"]
    assert project.opconform("run", saved, "-b", "mine.py").code == 1
