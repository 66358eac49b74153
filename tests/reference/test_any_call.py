"""On any call in any dialect, the reference refuses it, leaves it open, or has its answer inside."""

import math
from random import Random

import numpy as np
import pytest
from reference_calls import KINDS, coo, hard_values, tensor

from opconform.adapters.scope import Scope
from opconform.generation.fuzzing.choices import Varied
from opconform.generation.fuzzing.generator import Generator
from opconform.generation.inputs import build_call
from opconform.reference import OPS, SWITCHES, Call, Destination, expect
from opconform.reference.closeness import bind_written
from opconform.reference.comparison import outside
from opconform.reference.model.dtypes import ALL_DTYPES, DTYPES, FLOATS, FORMATS, NUMPY, RANGES
from opconform.reference.weakness import needed_allowance

# The ops that `draw_call` knows. The others get the fuzzer's calls.
ALGEBRAS = ("add", "multiply", "order", "logic", "moment", "norm", "exponential")
BY_HAND = [name for name, op in OPS.items() if op.algebra in ALGEBRAS]


def pick(random, options):
    return options[random.integers(len(options))]


def draw_values(random, shape, dtype):
    if dtype in FLOATS and random.random() < 0.25:
        form = FORMATS[dtype]
        edges = [form.largest, form.largest, form.smallest_normal, form.smallest_subnormal, 0, 1, 40]
        return np.asarray(random.choice(edges, shape) * random.choice([1, 1, -1], shape)).astype(NUMPY[dtype])
    if dtype in FLOATS:
        return np.array(hard_values(random, pick(random, KINDS), (*shape, 1), dtype)[..., 0])
    least, most = pick(random, [RANGES[dtype], (0, 1)])
    return np.asarray(random.integers(least, most, shape, dtype, endpoint=True))


def draw_inputs(random, op, dtype, axis):
    shape = tuple(random.choice([0, 1, 2, 3, 3, 4], random.integers(4)).tolist())
    x = draw_values(random, shape, dtype)
    if op.inputs[-1].optional:
        chosen = [one.name for one in op.inputs[1:] if random.random() < 0.5]
        return {"x": x} | {name: draw_values(random, shape[-1:], dtype) for name in chosen}
    if op.inputs[0].many:
        return {"xs[0]": x, "xs[1]": draw_values(random, shape, pick(random, (dtype, *DTYPES[:6])))}
    if op.name == "matmul":
        other = pick(random, [shape[-1:], (*shape[-1:], 2), (pick(random, [0, 1, 3]), *shape[-1:], 2)])
        return {"x": x, "y": draw_values(random, other, dtype)}
    if op.name == "index_add":
        index = random.integers(-1, 2, random.integers(4))
        sizes = [index.size if one in (axis, axis + len(shape)) else size for one, size in enumerate(shape)]
        return {"x": x, "index": index, "source": draw_values(random, sizes, dtype)}
    if op.signature.sparse:
        sparse, count = random.integers(len(shape) + 1), random.integers(5)
        entries = draw_values(random, (count, *shape[sparse:]), dtype)
        return {"x": coo(random.integers(0, 2, (sparse, count)), entries, shape)}
    return {"x": x}


def draw_call(random, op):
    dtype, axis = pick(random, (*FLOATS, *DTYPES)), pick(random, [0, -1, 1])
    inputs = {name: tensor(one) for name, one in draw_inputs(random, op, dtype, axis).items()}
    choices = {
        "axes": [None, axis, (), (0, -1)],
        "axis": [axis],
        "bool": [False, True],
        "dtype": [None, None, pick(random, DTYPES)],
        "number": [1, 0, -2, 0.3, np.inf],
        "numbers": [(1, 1), (0, 0.3), (1e-50, -4), (np.nan, 1e30)],
    }
    args = {arg.name: pick(random, choices[arg.kind]) for arg in op.args}
    out = Destination(pick(random, (None, *DTYPES))) if random.random() < 0.2 else None
    grad = tensor(draw_values(random, (), "float64")) if op.gradient and random.random() < 0.5 else None
    return Call(op.name, inputs, args, out, grad)


def assert_exact_is_inside(expectation, dialect, returns):
    """Inside the interval itself, with no help from an allowance, and still so once it is written down."""
    written = {name: one.nearest.astype(np.float64) for name, one in expectation.outputs.items()}
    bound = bind_written(expectation, written)
    for output, expected in expectation.outputs.items():
        context, nearest = (output, returns, expectation.call), expected.nearest
        assert expected.exact.shape == expected.low.shape == expected.high.shape
        assert outside(expected, nearest) is None, context
        assert (((expected.low <= nearest) & (nearest <= expected.high)) | ~np.isfinite(nearest)).all(), (
            context
        )
        assert not (expected.low > expected.high).any(), context
        assert outside(bound.outputs[output], nearest) is None, context
        assert needed_allowance(expectation, output, nearest, dialect, returns) is None, context


@pytest.mark.parametrize("returned", [False, True], ids=["own dtype", "another dtype"])
@pytest.mark.parametrize("name", BY_HAND)
@np.errstate(all="ignore")
def test_the_exact_answer_is_inside_its_interval(name, returned):
    random, judged = np.random.default_rng(int(returned)), 0
    for _ in range(300):
        call = draw_call(random, OPS[name])
        dialect = {key: pick(random, list(SWITCHES[key].answers)) for key in sorted(SWITCHES)}
        returns = pick(random, FLOATS) if returned else None
        expectation = expect(call, dialect, returns=returns, narrow=random.random() < 0.1)
        assert_exact_is_inside(expectation, dialect, returns)
        if expectation.outputs:
            judged += 1
            assert expectation.outputs["values"].shape == expectation.call.result.shape
            assert OPS[name].length(expectation.call) >= 0
    assert judged > 25


@pytest.mark.parametrize("name", [name for name in OPS if name not in BY_HAND])
@np.errstate(all="ignore")
def test_the_exact_answer_to_a_fuzzed_call_is_inside_its_interval(name):
    random, source, judged = np.random.default_rng(0), Random(name), 0
    generator = Generator(Scope(name, ALL_DTYPES, grad=OPS[name].differentiable, out=True))
    for number in range(32):
        case = generator.case(Varied({}, 1, source), str(number))
        if case and all(math.prod(spec.shape) < 3000 for spec in case.inputs.values()):
            dialect = {key: pick(random, list(SWITCHES[key].answers)) for key in sorted(SWITCHES)}
            expectation = expect(build_call(case), dialect)
            for output, expected in expectation.outputs.items():
                assert outside(expected, expected.nearest) is None, (output, dialect, case)
            judged += bool(expectation.outputs)
    assert judged > 5


@pytest.mark.parametrize("op", ["logsumexp", "logcumsumexp"])
def test_a_wider_result_may_exceed_the_range_of_the_input(op):
    x = tensor(np.float16([65504, 65504]))
    call = Call(op, {"x": x}, OPS[op].bind({}, x.dtype, x.shape))
    expected = expect(call, returns="float32").outputs["values"]
    assert expected.low.flat[-1] < 65504 + np.log(2) < expected.high.flat[-1] < 65505
