"""Ops of any signature are a few lines each, and the engine serves them as it does the bundled ones."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from reference_calls import KINDS, admits, array, ask, hard_values, values

from opconform.reference import FLOATS, REALS, Enclosure, Expectation, blocks, chunking
from opconform.reference.bounds import pieces
from opconform.reference.bounds.allowances import Allowance
from opconform.reference.bounds.arithmetic import arithmetic_for
from opconform.reference.bounds.balls import Steps
from opconform.reference.bounds.intervals import ALSO_INF, ALSO_MINUS_INF, around, rounded
from opconform.reference.bounds.shifting import log_softmax
from opconform.reference.bounds.summation import sum_rows
from opconform.reference.closeness import bind_written
from opconform.reference.elementwise import elementwise_op
from opconform.reference.model.dtypes import convert
from opconform.reference.model.signature import INDEX_DTYPES, Input, Output, Signature
from opconform.reference.op import Op
from opconform.reference.weakness import needed_allowance, withheld_allowance

ADD = elementwise_op(
    "add", "x + y.", np.add, inputs=("x", "y"), dtypes=REALS, gradient=lambda steps, g, x, y: (g, g)
)
MULTIPLY = elementwise_op(
    "multiply",
    "x * y.",
    np.multiply,
    inputs=("x", "y"),
    gradient=lambda steps, g, x, y: (steps.multiply(g, y), steps.multiply(g, x)),
)
LOG = elementwise_op("log", "ln(x).", np.log, ulps=4, gradient=lambda steps, g, x: [steps.divide(g, x)])


def loss(call, context):
    steps, (x, target) = Steps.backward(context), context.arrays
    picked = log_softmax(x, context).map(lambda rows: rows[np.arange(len(x)), target])
    return {"values": -steps.total(steps.store(picked), divisor=len(x)).map(np.squeeze)}


def loss_gradient(call, context):
    steps, (x, target) = Steps.backward(context), context.arrays
    shares = steps.exp(steps.store(log_softmax(x, context)))
    excess = steps.add(shares, -1.0 * (np.arange(x.shape[1]) == target[:, None]))
    return {"x": steps.multiply(excess, steps.divide(call.grad.values, len(x)))}


CROSS_ENTROPY = Op(
    "cross_entropy",
    "The mean over the rows of -log_softmax(x) at the target.",
    Signature(
        (Input("x", "rows classes"), Input("target", "rows", INDEX_DTYPES, below="classes")),
        (Output(dims=""),),
        dtypes=FLOATS,
        along=("rows", "classes"),
    ),
    loss,
    loss_gradient,
    algebra="exponential",
    logarithmic=True,
)


def linear(call, context):
    x, weight, bias = context.arrays
    return {"values": Steps.forward(context).dot("rk,nk->rn", x, weight, plus=bias)}


def linear_gradient(call, context):
    steps, (x, weight, bias), g = Steps.backward(context), context.arrays, call.grad.values
    return {
        "x": steps.dot("rn,nk->rk", g, weight),
        "weight": steps.dot("rn,rk->nk", g, x),
        "bias": steps.summed_to(bias.shape, g),
    }


LINEAR = Op(
    "linear",
    "x @ weight.T + bias.",
    Signature(
        (Input("x", "rows k"), Input("weight", "n k"), Input("bias", "n")),
        (Output(dims="rows n"),),
        dtypes=FLOATS,
        along=("k",),
    ),
    linear,
    linear_gradient,
    algebra="add",
)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def one_by_one(terms, start=0):
    """The sum over the first axis, as a chain in the terms' own dtype."""
    return sum(terms, start)


def assert_all_admitted(outputs, answers):
    assert list(outputs) == list(answers)
    for name, answer in answers.items():
        assert admits(outputs[name], convert(np.asarray(answer), outputs[name].dtype)), name


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
@np.errstate(all="ignore")
def test_sound_methods_are_admitted(dtype, kind):
    random = np.random.default_rng(0)
    given = [hard_values(random, kind, shape, dtype) for shape in ((5, 40), (3, 40), (3,), (5, 3), (5, 40))]
    x, weight, bias, g, h = (one.astype("float64" if dtype == "float64" else "float32") for one in given)
    assert_all_admitted(
        ask(LINEAR, *given[:3], upstream=given[3]).outputs,
        {
            "values": one_by_one(x.T[:, :, None] * weight.T[:, None], bias),
            "grad.x": g @ weight,
            "grad.weight": g.T @ x,
            "grad.bias": g.sum(0),
        },
    )
    assert_all_admitted(
        ask(MULTIPLY, given[0], given[1][0], upstream=given[4]).outputs,
        {"values": x * weight[0], "grad.x": h * weight[0], "grad.y": one_by_one(h * x)},
    )
    assert_all_admitted(
        ask(LOG, given[0], upstream=given[4]).outputs, {"values": np.log(x), "grad.x": h * (1 / x)}
    )
    target, shifted = random.integers(0, 40, 5), x - x.max(1, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    assert_all_admitted(
        ask(CROSS_ENTROPY, given[0], target, upstream=2).outputs,
        {
            "values": -logarithms[np.arange(5), target].mean(),
            "grad.x": (np.exp(logarithms) - np.eye(40, dtype=x.dtype)[target]) * x.dtype.type(0.4),
        },
    )


@pytest.mark.parametrize("dtype", FLOATS)
@np.errstate(all="ignore")
def test_the_exact_answer_is_close_on_empty_and_0_d_tensors_too(dtype):
    random = np.random.default_rng(0)
    for kind in KINDS * 2:
        rows, k, n = random.integers(0, 3, 3).tolist()
        for op, shapes in (
            (ADD, [(rows, 1), (k,)[:n]]),
            (MULTIPLY, [(rows,)[:n], (k, 1)[2 - n :]]),
            (LOG, [(rows, k)[:n]]),
            (LINEAR, [(rows, k), (n, k), (n,)]),
            (CROSS_ENTROPY, [(rows, k + 1)]),
        ):
            inputs = [np.array(hard_values(random, kind, (*shape, 1), dtype)[..., 0]) for shape in shapes]
            inputs += [np.full(rows, k)] * (op is CROSS_ENTROPY)
            expectation = ask(op, *inputs, upstream=3)
            shapes = [expectation.call.result.shape, *shapes]
            for (name, expected), shape in zip(expectation.outputs.items(), shapes, strict=True):
                assert expected.shape == expected.exact.shape == shape
                assert admits(expected, expected.nearest), (op.name, name, inputs)
                assert needed_allowance(expectation, name, expected.nearest, {}) is None


def test_a_formula_can_go_on_from_a_row_that_was_read_in_pieces(monkeypatch):
    x, target = normal(2, 40_000), np.array([0, 39_999])
    whole = values(CROSS_ENTROPY, x, target)
    monkeypatch.setattr(pieces, "LONGEST_WHOLE", pieces.BLOCK)
    cut = values(CROSS_ENTROPY, x, target)
    np.testing.assert_allclose([cut.low, cut.high], [whole.low, whole.high], rtol=2e-7)


def test_faulty_methods_are_not():
    x, weight, bias, target = normal(5, 40), normal(3, 40), normal(3), np.arange(5)
    assert not admits(values(LINEAR, x, weight, bias), x.astype(np.float16) @ weight.T + bias)
    assert not admits(values(LOG, np.abs(x)), np.log(np.abs(x)) * (1 + 2e-6))
    assert not admits(values(CROSS_ENTROPY, x, target), values(CROSS_ENTROPY, x, target).exact * 1.0001)
    outputs = ask(ADD, x, x[:1], upstream=x).outputs
    assert admits(outputs["grad.y"], x.sum(0, keepdims=True))
    assert not admits(outputs["grad.y"], x[1:].sum(0, keepdims=True))


def test_a_correctly_rounded_op_has_one_answer():
    assert values(ADD, [1], [2**-24]).high == 1
    # Rounded to 64 bits first, this sum would be a tie, and go down.
    beyond_tie = values(ADD, array([1], "float64"), array([2**-53 + 2**-100], "float64"))
    assert beyond_tie.low == beyond_tie.high == 1 + 2**-52
    assert admits(values(ADD, array([127], "int8"), array([1], "int8")), [-128])
    assert not admits(values(ADD, [np.inf], [1]), [np.nan])


def test_the_signature_refuses_what_does_not_fit():
    assert ask(ADD, normal(2, 3), normal(2)).error.kind == "shape"
    assert ask(LINEAR, normal(2, 3), normal(4, 3), normal(3)).error.kind == "shape"
    assert "below 3" in ask(CROSS_ENTROPY, normal(2, 3), np.array([0, 3])).undefined


def test_a_step_carries_on_the_error_and_the_overflow_of_the_one_before():
    steps = Steps(*[arithmetic_for("float32")] * 2)
    with np.errstate(all="ignore"):
        total = sum_rows(np.float32([[2**24, 1, -(2**24)], [3e38, 3e38, -3e38]]), steps.wide)
        halved = rounded(steps.multiply(total, 0.5), "float32")
        roots = rounded(steps.apply(np.sqrt, around(np.array([4.0]), 0.41)), "float32")
        logarithm = rounded(steps.log(1.0), "float32")
    assert admits(halved, [0, np.inf]) and not admits(halved, [2, 1.5e38])
    assert (total.also[1], (-total).also[1], (-total).low[0]) == (ALSO_INF, ALSO_MINUS_INF, -total.high[0])
    assert admits(roots, [2.1]) and not admits(roots, [2.11])
    assert admits(logarithm, 2e-7) and not admits(logarithm, 1e-6)


def test_each_output_has_its_declared_dtype():
    def split(call, context):
        x = call.x.values.astype(np.float64)
        return {"whole": Enclosure(np.trunc(x)), "rest": Enclosure(x % 1), "odd": Enclosure(x // 1 % 2)}

    outputs = (Output("whole", "..."), Output("rest", "..."), Output("odd", "...", "bool"))
    op = Op("split", "", Signature((Input("value"),), outputs), split)
    found = ask(op, array([1.5], "float16")).outputs
    assert [one.dtype for one in found.values()] == ["float16", "float16", "bool"]


def test_an_answer_far_from_the_exact_one_is_weak():
    cancelling = ask(LINEAR, [[1e30, 3, -1e30]], [[1, 1, 1]], [5])
    assert needed_allowance(cancelling, "values", array([[1e9]]), {}) is Allowance.CANCELLATION
    broadcast = ask(ADD, [1, 2, 3], [0], upstream=[1e30, 3, -1e30])
    assert needed_allowance(broadcast, "grad.y", array([0]), {}) is not None
    assert needed_allowance(broadcast, "grad.y", array([3]), {}) is None


def test_an_estimated_interval_is_left_alone():
    def estimate(call, dialect, returns):
        wide = rounded(around(np.ones(1), 0.5), "float32")
        return Expectation(call, {"values": wide}, weak="too wide")

    expectation = ask(replace(LOG, evaluate=None, gradient=None, estimate=estimate), [1])
    bound = bind_written(expectation, {"values": np.ones(1)})
    assert bound.weak == "too wide" and admits(bound.outputs["values"], [1.4])
    assert needed_allowance(expectation, "values", array([1.4]), {}) is None
    assert withheld_allowance(expectation.call, "values", array([1.4]), {}) is None


def doubled_gradient(call, context):
    """What is made from a sum is no longer one, so the engine cannot add it up over blocks."""
    steps = Steps.backward(context)
    return {name: steps.multiply(one, 2) for name, one in ADD.gradient(call, context).items()}


@pytest.mark.parametrize("held", [1 << 24, 1 << 16], ids=["held", "streamed"])
@pytest.mark.parametrize(
    "op, shapes",
    [
        (ADD, [(3, 1, 30_000), (2, 1)]),
        (MULTIPLY, [(300, 1), (1, 400)]),
        (MULTIPLY, [(70_001,), ()]),
        (replace(ADD, gradient=doubled_gradient), [(3, 2, 40_000), (3, 1, 40_000)]),
        (LINEAR, [(700, 5), (200, 5), (200,)]),
        (LINEAR, [(2, 3), (70_000, 3), (70_000,)]),
    ],
)
def test_blocks_give_the_intervals_of_the_whole(monkeypatch, held, op, shapes):
    inputs = [np.asarray(np.rint(normal(*shape, 1)[..., 0] * 64) / 64) for shape in shapes]
    monkeypatch.setattr(blocks, "LARGEST_HELD", held)
    upstream = normal(*values(op, *inputs).shape)
    cut = ask(op, *inputs, upstream=upstream).outputs
    monkeypatch.setattr(chunking, "BLOCK", 1 << 30)
    for name, whole in ask(op, *inputs, upstream=upstream).outputs.items():
        assert cut[name].shape == whole.shape
        for part in ("low", "high"):
            np.testing.assert_allclose(getattr(cut[name], part), getattr(whole, part), rtol=2e-7)


@pytest.mark.parametrize(
    "second", [Input("index", "rows", INDEX_DTYPES, below="n"), Input("y", "2*n"), Input("y", "n n")]
)
def test_a_dimension_that_something_else_depends_on_stays_whole(monkeypatch, second):
    monkeypatch.setattr(chunking, "BLOCK", 1)
    seen = []

    def note(call, context):
        seen.append(call.sizes)
        return {"values": Enclosure(call.x.values)}

    other = {"rows": np.zeros(3, np.int64), "2*n": normal(40), "n n": normal(20, 20)}[second.dims]
    op = Op("note", "", Signature((Input("x", "rows n"), second), (Output(dims="rows n"),)), note)
    assert admits(values(op, normal(3, 20), other), normal(3, 20))
    assert seen == [{"rows": 1, "n": 20}] * 3


def test_a_plain_function_of_arrays_takes_little_memory(monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_HELD", 1 << 20)
    x = np.ones((1 << 12, 1 << 10), np.float32)
    tracemalloc.start()
    try:
        assert admits(values(MULTIPLY, x, x[0]), x)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * x.nbytes
    finally:
        tracemalloc.stop()
