"""The exact values and slopes of the elementwise ops, against mpmath and NumPy's validation sets."""

import csv
import math
from dataclasses import replace
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from reference_calls import array, ask, rational, values

from opconform.generation.hard_points import combinations, hard_points, with_neighbours
from opconform.reference import OPS, expect
from opconform.reference.model.dtypes import FLOATS, FORMATS, convert, ulp

VALIDATION = Path(np.__file__).parent / "_core/tests/data"
ELEMENTWISE = [op for op in OPS.values() if op.family == "elementwise"]
PLAIN = [-7.3, -2.6, -1.2, -0.7, -0.3, -0.02, 0.004, 0.2, 0.45, 0.8, 1.3, 2.2, 3.7, 9.1]


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def ramp(x):
    return min(max(x + 3, 0), 6) / mp.mpf(6)


def elu(x, alpha=1):
    return x if x > 0 else alpha * mp.expm1(x)


def gelu(x):
    return x * mp.ncdf(x) if abs(x) < 100 else max(x, 0)


def gelu_with_tanh(x):
    return x * logistic(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)) if abs(x) < 100 else max(x, 0)


def logaddexp(x, y):
    return max(x, y) + softplus(-abs(x - y))


SAME_NAME = """acos acosh asin asinh atan atan2 atanh cos cosh digamma erf erfinv exp expm1 hypot log log10
    log1p sin sinh sqrt tan tanh"""
FUNCTIONS = {
    **{name: getattr(mp, name) for name in SAME_NAME.split()},
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "pow": lambda x, y: x**y if abs(y) < 1e9 else mp.nan,
    "exp2": lambda x: 2**x if abs(x) < 1e9 else mp.nan,
    "log2": lambda x: mp.log(x, 2),
    "logaddexp": logaddexp,
    "logit": lambda x: mp.log(x / (1 - x)),
    "xlogy": lambda x, y: x * mp.log(y),
    "erfc": lambda x: mp.erfc(min(max(x, -100), 100)),
    "lgamma": lambda x: mp.loggamma(x).real,
    "leaky_relu": lambda x: x if x > 0 else x * 0.01,
    "elu": elu,
    "selu": lambda x: (
        mp.mpf("1.0507009873554804934193349852946") * elu(x, mp.mpf("1.6732632423543772848170429916717"))
    ),
    "gelu": gelu,
    "gelu tanh": gelu_with_tanh,
    "sigmoid": logistic,
    "silu": lambda x: x * logistic(x),
    "log_sigmoid": lambda x: -softplus(-x),
    "softplus": lambda x: x if x > 20 else softplus(x),
    "mish": lambda x: x * mp.tanh(softplus(x)),
    "hardsigmoid": ramp,
    "hardswish": lambda x: x * ramp(x),
}
# Below these sizes the reference loses digits, as any method does, and the bound is absolute.
FLOORS = {"logaddexp": 2.0**-6, "gelu tanh": 1e-20}


def declared(name):
    op, _, form = name.partition(" ")
    return OPS[op], OPS[op].bind({"approximate": form} if form else {}, "float64", ())


def truth(function, row):
    """The real value, or None outside the domain and at a pole."""
    try:
        value = mp.mpmathify(function(*map(mp.mpf, row)))
    except (ValueError, ZeroDivisionError):
        return None
    return value if isinstance(value, mp.mpf) and mp.isfinite(value) else None


def as_mpf(array):
    return [mp.mpf(one.numerator) / one.denominator for one in rational(array)]


def operands(op, dtype, args):
    """Its hard points with their neighbours, and values of each size."""
    draw, points = np.random.default_rng(0), hard_points(op, dtype, args)
    if len(op.inputs) > 1:
        points = np.concatenate([points[12:], array(PLAIN[::3], dtype), points[5:12]])
        return combinations([points, points], 400)
    spread = draw.standard_normal(60) * 2.0 ** np.concatenate(
        [draw.integers(-3, 5, 45), draw.integers(-60, 60, 15)]
    )
    return [np.concatenate([with_neighbours(points, dtype), convert(spread, dtype)])]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
@mp.workprec(160)
def test_the_exact_value_is_good_to_a_small_part_of_an_ulp(name, dtype):
    op, args = declared(name)
    columns = operands(op, dtype, args)
    found = values(op, *columns, **args)
    kept = np.isfinite(columns).all(0) & np.isfinite(found.nearest)
    limits = ulp(np.maximum(np.abs(found.exact[kept]), FLOORS.get(name, 0)), dtype).astype(np.longdouble) / 16
    rows, judged = np.stack(columns, 1)[kept].tolist(), 0
    for row, ours, limit in zip(rows, as_mpf(found.exact[kept]), as_mpf(limits), strict=True):
        if (true := truth(FUNCTIONS[name], row)) is not None:
            assert float(abs(ours - true) / limit) <= 1, row
            judged += 1
    assert judged >= 30


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
@mp.workprec(200)
def test_the_gradient_is_the_derivative_and_its_interval_is_narrow(name):
    op, args = declared(name)
    function, count = FUNCTIONS[name], len(op.inputs)
    rows = list(zip(*[np.roll(PLAIN, 3 * at).tolist() for at in range(count)], strict=True))
    rows = [row for row in rows if truth(function, row) is not None]
    found = ask(op, *np.array(rows).T, upstream=np.full(len(rows), 1.5), **args).outputs
    for at, one in enumerate(op.inputs):
        orders = [int(at == other) for other in range(count)]
        slopes = np.array([float(1.5 * mp.diff(function, row, orders)) for row in rows])
        expected = found[f"grad.{one.name}"]
        assert expected.admits(slopes).all()
        assert not expected.admits(slopes + 1e-12 * (1 + np.abs(slopes))).any()


ON_COMPLEX = {
    **{name: one for name, one in FUNCTIONS.items() if "complex128" in declared(name)[0].signature.dtypes},
    "abs": abs,
    "sign": mp.sign,
    "negative": mp.fneg,
    "conj": mp.conj,
    "real": mp.re,
    "imag": mp.im,
}


@pytest.mark.parametrize(("name", "function"), ON_COMPLEX.items(), ids=ON_COMPLEX)
@mp.workprec(120)
def test_a_complex_value_is_mpmaths(name, function):
    z = np.array([complex(a, b) for a, b in zip(PLAIN, np.roll(PLAIN, 5), strict=True)])
    columns = [z, z[::-1] / 2][: len(OPS[name].inputs)]
    true = np.array([complex(function(*map(mp.mpc, row))) for row in zip(*columns, strict=True)])
    expected = values(name, *columns)
    assert np.abs(expected.exact / true - 1).max() < 2.0**-52
    assert not expected.admits((true if expected.dtype == "complex128" else true.real) * (1 + 1e-12)).any()


def validation_sets():
    """NumPy has one more, for cbrt, which is no op of ours."""
    paths = {
        path.stem.rpartition("-")[2].replace("arc", "a"): path
        for path in VALIDATION.glob("umath-validation-set-*.csv")
    }
    return {name: path for name, path in sorted(paths.items()) if name in OPS}


@pytest.mark.parametrize("name", validation_sets())
@np.errstate(all="ignore")
def test_numpys_validation_set_is_within_an_ulp_of_the_exact_values(name):
    lines = [line for line in validation_sets()[name].read_text().splitlines() if not line.startswith("#")]
    rows = list(csv.DictReader(lines))
    for dtype in ("float32", "float64"):
        bits = [[int(row[key], 16) for key in ("input", "output")] for row in rows if dtype in row["dtype"]]
        x, stated = np.array(bits, f"u{np.dtype(dtype).itemsize}").view(dtype).T
        expected = values(name, x.copy())
        assert x.size and expected.admits(stated).all()
        finite = np.isfinite(stated)
        assert (np.abs(stated - expected.exact) <= ulp(expected.exact, dtype))[finite].all()


@pytest.mark.parametrize(
    "op", [op for op in ELEMENTWISE if "float32" in op.signature.dtypes], ids=lambda op: op.name
)
@np.errstate(all="ignore")
def test_the_fast_accuracy_admits_all_that_the_usual_one_does(op):
    for dtype in FLOATS:
        args = op.bind({}, dtype, ())
        points = [
            hard_points(op, one.dtypes[0] if one.values == "mask" else dtype, args) for one in op.inputs
        ]
        columns = combinations(points, 500)
        upstream = np.ones_like(columns[0]) if op.gradient else None
        usual, fast = (
            ask(op, *columns, upstream=upstream, dialect={"accuracy": one}).outputs
            for one in ("library", "fast")
        )
        for name, expected in usual.items():
            for end in (expected.low, expected.nearest, expected.high):
                assert (fast[name].admits(end) | ~expected.admits(end)).all(), (dtype, name)


def test_a_sum_of_gradients_has_no_defined_value_if_one_of_its_terms_has_none():
    found = ask("clip", [[1, 1], [1, 1]], [3, 0], [2, 2], upstream=np.ones((2, 2), "float32")).outputs
    assert found["grad.min"].admits(array([2, 0])).all()
    assert found["grad.min"].admits(array([0, 2])).tolist() == [True, False]


def test_an_integer_division_is_not_judged_after_a_call_that_may_divide_by_zero():
    call = ask("remainder", array([7], "int32"), array([1], "int32")).call
    assert not expect(call).undefined and expect(replace(call, repeat=True)).undefined


@pytest.mark.parametrize(("flushes", "admitted"), [("none", False), ("all", True)])
def test_each_part_of_a_complex_number_may_be_flushed(flushes, admitted):
    tiny = FORMATS["float32"].smallest_normal * 0.75
    x = array([complex(tiny, 1), complex(math.pi, tiny)], "complex64")
    expected = values("add", x, x, dialect={"flush_subnormals": flushes})
    assert expected.admits(array([2j, 2 * math.pi], "complex64")).tolist() == [admitted] * 2
