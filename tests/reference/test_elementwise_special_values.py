"""The special cases of the array API standard, 2024.12, and the other answers that must then be refused.

A rule reads `operands: result`. Operands are apart by spaces, and each is a union of the classes in `CLASSES`
or of numbers. A result is an expression in `x` and `y`. With `~` before it, it may be approximate, and with
`±` its sign is open. A complex rule has the operand's two parts, and then the result's.
"""

import itertools
from math import copysign, cos, inf, nan, pi, sin

import numpy as np
import pytest
from reference_calls import array, values

from opconform.reference.model.dtypes import FLOATS

POSITIVE = [0.25, 1, 2, 3, 4.5]
CLASSES = {
    "pos": POSITIVE,
    "neg": [-one for one in POSITIVE],
    "zero": [0.0, -0.0],
    "infs": [inf, -inf],
    "odd": [1, 3],
    "-odd": [-1, -3],
    "other": [0.25, 2, 4.5],  # positive, but no odd whole number
    "-other": [-0.25, -2, -4.5],
}
CLASSES["nonzero"] = CLASSES["pos"] + CLASSES["neg"]
CLASSES["finite"] = CLASSES["nonzero"] + CLASSES["zero"]
CLASSES["number"] = CLASSES["finite"] + CLASSES["infs"]
CLASSES["any"] = [*CLASSES["number"], nan]

KEEPS_ZERO = "nan: nan; zero: x"
ROUNDS = f"{KEEPS_ZERO}; infs: x; odd|-odd|2: x"
LOGARITHM = "nan|neg|-inf: nan; zero: -inf; 1: 0.0; inf: inf"
EITHER_NAN = "nan any: nan; any nan: nan"
QUOTIENT = f"""{EITHER_NAN}; infs infs: nan; zero zero: nan; zero nonzero|infs: signed(0, x, y)
    nonzero|infs zero: signed(inf, x, y); 2|-2 1|-1: ~x * y; pos inf: 0.0; neg -inf: 0.0"""
REAL = {
    "abs": "nan: nan; zero: 0.0; infs: inf",
    "acos": "nan|2|-2|infs: nan; 1: 0.0",
    "acosh": "nan|0.25|zero|neg|-inf: nan; 1: 0.0; inf: inf",
    "add": f"""{EITHER_NAN}; inf -inf: nan; -inf inf: nan; inf inf: inf; -inf -inf: -inf; infs finite: x
        finite infs: y; -0 -0: -0.0; 0 zero: 0.0; -0 0: 0.0; zero nonzero: y; nonzero zero: x; 2 -2: 0.0""",
    "asin": f"{KEEPS_ZERO}; 2|-2|infs: nan",
    "asinh": f"{KEEPS_ZERO}; infs: x",
    "atan": f"{KEEPS_ZERO}; infs: ~signed(pi / 2, x)",
    "atan2": f"""{EITHER_NAN}; nonzero zero: ~signed(pi / 2, x); infs finite: ~signed(pi / 2, x)
        zero pos|0|inf: x; zero neg|-0|-inf: ~signed(pi, x); nonzero inf: signed(0, x)
        nonzero -inf: ~signed(pi, x); infs inf: ~signed(pi / 4, x); infs -inf: ~signed(3 * pi / 4, x)""",
    "atanh": f"{KEEPS_ZERO}; 2|-2|infs: nan; 1|-1: signed(inf, x)",
    "ceil": ROUNDS,
    "clip": "nan any any: nan; any nan any: nan; any any nan: nan",
    "copysign": "number any|-nan: signed(abs(x), y); nan any: nan",
    "cos": "nan|infs: nan; zero: 1",
    "cosh": "nan: nan; zero: 1; infs: inf",
    "divide": f"{QUOTIENT}; infs nonzero: signed(inf, x, y); nonzero infs: signed(0, x, y)",
    "equal": """nan any: False; any nan: False; zero zero: True; inf inf: True; -inf -inf: True; 2 2: True
        inf -inf: False; 1 2: False""",
    "exp": "nan: nan; zero: 1; inf: inf; -inf: 0.0",
    "expm1": f"{KEEPS_ZERO}; inf: inf; -inf: -1",
    "floor": ROUNDS,
    "floor_divide": QUOTIENT,
    "hypot": """infs any: inf; any infs: inf; zero number: abs(y); number zero: abs(x); finite|nan nan: nan
        nan finite: nan""",
    "isfinite": "infs|nan: False; finite: True",
    "isinf": "infs: True; finite|nan: False",
    "isnan": "nan: True; number: False",
    "log": LOGARITHM,
    "log10": LOGARITHM,
    "log1p": f"{KEEPS_ZERO}; -2|-inf: nan; -1: -inf; inf: inf",
    "log2": LOGARITHM,
    "logaddexp": f"{EITHER_NAN}; inf number: inf; number inf: inf",
    "maximum": f"{EITHER_NAN}; 0 -0: ±0",
    "minimum": f"{EITHER_NAN}; 0 -0: ±0",
    "multiply": f"""{EITHER_NAN}; infs zero: nan; zero infs: nan; infs nonzero|infs: signed(inf, x, y)
        nonzero infs: signed(inf, x, y); zero finite: signed(0, x, y); finite zero: signed(0, x, y)""",
    "nextafter": f"{EITHER_NAN}; zero zero: y",
    "not_equal": "nan any: True; any nan: True; inf -inf: True; -inf inf: True; zero zero: False; 1 2: True",
    "pow": """any zero: 1; 1 number: 1; -1 infs: 1; other|neg|zero|infs nan: nan; nan nonzero|infs: nan
        2|-2|infs inf: inf; 2|-2|infs -inf: 0.0; 0.25|-0.25|zero inf: 0.0; 0.25|-0.25|zero -inf: inf
        infs odd: x; infs other: inf; infs -odd: signed(0, x); infs -other: 0.0
        zero odd: x; zero other: 0.0; zero -odd: signed(inf, x); zero -other: inf; neg 0.25|-4.5: nan""",
    "reciprocal": "nan: nan; zero: signed(inf, x); infs: signed(0, x)",
    "remainder": f"""{EITHER_NAN}; infs any: nan; any zero: nan; zero nonzero|infs: signed(0, y)
        pos inf: x; neg -inf: x; pos -inf: y; neg inf: y; nonzero nonzero: x % y""",
    "round": f"{ROUNDS}; 0.5|-0.5: signed(0, x); 1.5|2.5|-1.5|-2.5: signed(2, x)",
    "sign": "neg|-inf: -1; pos|inf: 1; zero: ±0; nan: nan",
    "signbit": "0|pos|inf|nan: False; -0|neg|-inf|-nan: True",
    "sin": f"{KEEPS_ZERO}; infs: nan",
    "sinh": f"{KEEPS_ZERO}; infs: x",
    "sqrt": f"{KEEPS_ZERO}; neg|-inf: nan; inf: inf",
    "square": "nan: nan; zero: 0.0; infs: inf",
    "subtract": f"""{EITHER_NAN}; inf inf: nan; infs finite: x; finite infs: -y; -0 0: -0.0; 0 zero: 0.0
        2 2: 0.0""",
    "tan": f"{KEEPS_ZERO}; infs: nan",
    "tanh": f"{KEEPS_ZERO}; infs: signed(1, x)",
    "trunc": ROUNDS,
}

AT_INFINITY = "-inf pos: inf, ~pi; inf pos: inf, 0.0; -inf inf: inf, ~3 * pi / 4; inf inf: inf, ~pi / 4"
LOG_LIKE = f"""finite inf: inf, ~pi / 2; {AT_INFINITY}; infs nan: inf, nan; nan inf: inf, nan
    nan finite|nan: nan, nan"""
GROWS = """finite inf|nan: nan, nan; inf 0: inf, 0.0; inf nonzero: inf * cos(y), inf * sin(y)
    inf inf|nan: ±inf, nan; nan 0: nan, 0.0; nan nonzero|infs|nan: nan, nan"""
# The reference leaves a few signs open that the standard states: of the zeros in exp, expm1 and tanh at an
# infinity and in expm1 at zero, and of the infinity in cosh(inf + nan j).
COMPLEX = {
    "acos": """zero 0: ~pi / 2, -0.0; zero nan: ~pi / 2, nan; finite inf: ~pi / 2, -inf; nonzero nan: nan, nan
        -inf pos: ~pi, -inf; inf pos: 0.0, -inf; -inf inf: ~3 * pi / 4, -inf; inf inf: ~pi / 4, -inf
        infs nan: nan, ±inf; nan finite|nan: nan, nan; nan inf: nan, -inf""",
    "acosh": f"zero 0: 0.0, ~pi / 2; nonzero nan: nan, nan; 0 nan: nan, ±~pi / 2; {LOG_LIKE}",
    "asinh": """0 0: 0.0, 0.0; pos inf: inf, ~pi / 2; finite nan: nan, nan; inf pos: inf, 0.0
        inf inf: inf, ~pi / 4; nan 0: nan, 0.0; nan nonzero|nan: nan, nan; nan inf: ±inf, nan""",
    "atanh": """0 0: 0.0, 0.0; 0 nan: 0.0, nan; 1 0: inf, 0.0; pos|inf inf: 0.0, ~pi / 2
        nonzero nan: nan, nan; inf pos: 0.0, ~pi / 2; inf nan: 0.0, nan
        nan finite|nan: nan, nan; nan inf: ±0, ~pi / 2""",
    "cosh": """0 0: 1, 0.0; 0 inf|nan: nan, ±0; nonzero inf|nan: nan, nan; inf 0: inf, 0.0
        inf nonzero: inf * cos(y), inf * sin(y); inf inf|nan: ±inf, nan; nan zero: nan, ±0
        nan nonzero|nan: nan, nan""",
    "exp": f"zero 0: 1, 0.0; -inf 0: 0.0, 0.0; -inf nonzero|inf|nan: ±0, ±0; {GROWS}",
    "expm1": f"zero 0: ±0, ±0; -inf 0: -1, 0.0; -inf nonzero|inf|nan: -1, ±0; {GROWS}",
    "log": f"-0 0: -inf, ~pi; 0 0: -inf, 0.0; finite nan: nan, nan; {LOG_LIKE}",
    "log1p": f"-1 0: -inf, 0.0; finite nan: nan, nan; {LOG_LIKE}",
    "round": "nan 1.5: nan, 2; 2.5 infs: 2, y; zero zero: x, y",
    "sign": "zero zero: ±0, ±0; nan any: nan, nan; any nan: nan, nan",
    "sinh": """0 0: 0.0, 0.0; 0 inf|nan: ±0, nan; pos inf|nan: nan, nan; inf 0: inf, 0.0
        inf pos: inf * cos(y), inf * sin(y); inf inf|nan: ±inf, nan; nan 0: nan, 0.0
        nan nonzero|nan: nan, nan""",
    # At an infinite real part the standard's text gives NaN for -inf, and for +inf the root of -inf. These
    # two rules are C's, which the standard means to adopt.
    "sqrt": """zero 0: 0.0, 0.0; any inf: inf, inf; finite nan: nan, nan; -inf nan: nan, ±inf
        inf nan: inf, nan; nan finite|nan: nan, nan; -inf pos: 0.0, inf; inf pos: inf, 0.0""",
    "tanh": """0 0: 0.0, 0.0; nonzero inf|nan: nan, nan; 0 inf: ±0, nan; 0 nan: 0.0, nan
        inf pos|inf|nan: 1, ±0; nan 0: nan, 0.0; nan nonzero|nan: nan, nan""",
}
REAL_OF_COMPLEX = {
    "abs": """infs any: inf; any infs: inf; zero number: abs(y); number zero: abs(x); nan finite|nan: nan
        finite nan: nan""",
    "isfinite": "nan|infs any: False; any nan|infs: False; finite finite: True",
    "isinf": "infs any: True; any infs: True; finite|nan finite|nan: False",
    "isnan": "nan any: True; any nan: True; number number: False",
}
# f(z) is -j * g(jz), but for the cosine, which is cosh(jz).
ROTATED = {"asin": "asinh", "atan": "atanh", "sin": "sinh", "tan": "tanh", "cos": "cosh"}
NAMES = {"inf": inf, "nan": nan, "pi": pi, "cos": cos, "sin": sin}


def signed(size, *sources):
    return copysign(size, np.prod([copysign(1, one) for one in sources]))


def members(union):
    return [float(one) for name in union.split("|") for one in CLASSES.get(name, [name])]


def instances(rules):
    """Each combination of operands, with (value, is approximate, has an open sign) for each result."""
    for rule in rules.replace("\n", ";").split(";"):
        unions, results = rule.split(":")
        for given in itertools.product(*map(members, unions.split())):
            names = {**NAMES, **dict(zip("xy", given, strict=False)), "signed": signed}
            texts = [results] if "signed" in results else results.split(",")
            yield given, [(eval(one.strip(" ±~"), names), "~" in one, "±" in one) for one in texts]


def problems(expected, results, operands):
    """The operands at which the stated answer is refused, or a different one is admitted."""
    stated, approximate, open_sign = map(np.array, zip(*results, strict=True))
    answer = stated.astype(expected.low.dtype)
    wrong = ~expected.admits(answer)
    if expected.dtype == "bool":
        wrong |= expected.admits(~answer)
    else:
        number = stated == stated
        wrong |= number & (expected.admits(-answer) != open_sign)
        wrong |= number & expected.admits(np.full_like(answer, nan))
        wrong |= ~number & expected.admits(np.zeros_like(answer))
        for toward in (inf, -inf):
            beside = np.nextafter(answer, np.full_like(answer, toward))
            wrong |= number & ~approximate & (beside != answer) & expected.admits(beside)
    return [operands[at] for at in np.flatnonzero(wrong)]


@pytest.mark.parametrize("op", REAL)
@pytest.mark.parametrize("accuracy", ["library", "fast"])
@np.errstate(all="ignore")
def test_real_special_cases_are_demanded(op, accuracy):
    operands, results = zip(*instances(REAL[op]), strict=True)
    for dtype in FLOATS:
        columns = [array(column, dtype) for column in zip(*operands, strict=True)]
        expected = values(op, *columns, dialect={"accuracy": accuracy, "sign_of_nan": "nan"})
        assert problems(expected, [one for [one] in results], operands) == [], dtype


def test_floor_divide_may_follow_either_the_quotient_or_python_at_an_infinity():
    expected = values("floor_divide", [inf, -inf, 2, -2], [2, 2, -inf, inf])
    assert expected.admits(array([inf, -inf, -0.0, -0.0])).all()
    assert expected.admits(array([nan, nan, -1, -1])).all()
    assert not expected.admits(array([-inf, inf, 1, 1])).any()


def of_parts(op, operands, dtype):
    return values(op, array([complex(*parts) for parts in operands], dtype))


def complex_instances(op):
    """With their conjugates, whose results the standard makes the conjugates."""
    for (x, y), (real, (imag, *flags)) in instances(COMPLEX[ROTATED.get(op, op)]):
        for sign in (1, -1):
            parts = real, (sign * float(imag), *flags)
            if op not in ROTATED:
                yield (x, sign * y), parts
            else:
                yield (sign * y, -x), parts if op == "cos" else (parts[1], (-float(real[0]), *real[1:]))


@pytest.mark.parametrize("op", [*COMPLEX, *ROTATED])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@np.errstate(all="ignore")
def test_complex_special_cases_are_demanded(op, dtype):
    operands, results = zip(*complex_instances(op), strict=True)
    halves = of_parts(op, operands, dtype).halves
    for half, parts in zip(halves, zip(*results, strict=True), strict=True):
        assert problems(half, parts, operands) == []


@pytest.mark.parametrize("op", REAL_OF_COMPLEX)
@np.errstate(all="ignore")
def test_real_results_of_complex_special_cases_are_demanded(op):
    operands, results = zip(*instances(REAL_OF_COMPLEX[op]), strict=True)
    assert problems(of_parts(op, operands, "complex64"), [one for [one] in results], operands) == []


@pytest.mark.parametrize("op", ["add", "subtract"])
@np.errstate(all="ignore")
def test_complex_sums_have_the_real_special_cases_in_each_part(op):
    operands, results = zip(*instances(REAL[op]), strict=True)
    x, y = (
        array([complex(one, one) for one in column], "complex64") for column in zip(*operands, strict=True)
    )
    for half in values(op, x, y).halves:
        assert problems(half, [one for [one] in results], operands) == []


@pytest.mark.parametrize("op", ["multiply", "divide"])
def test_a_complex_product_or_quotient_of_nans_is_nan(op):
    x = array([complex(nan, nan)], "complex64")
    for half in values(op, x, x).halves:
        assert problems(half, [(nan, False, False)], [x]) == []


def test_complex_numbers_are_equal_if_both_parts_are():
    parts = list(itertools.product([0.0, -0.0, 1, inf, nan], repeat=4))
    x, y = (array([complex(*one[at : at + 2]) for one in parts], "complex64") for at in (0, 2))
    same = [a == c and b == d for a, b, c, d in parts]
    assert values("equal", x, y).nearest.tolist() == same
    assert values("not_equal", x, y).nearest.tolist() == [not one for one in same]


@pytest.mark.parametrize(("op", "base"), [("log2", 2), ("log10", 10)])
@np.errstate(all="ignore")
def test_other_complex_logarithms_have_the_special_cases_of_log(op, base):
    operands, results = zip(*complex_instances("log"), strict=True)
    for half, parts in zip(
        of_parts(op, operands, "complex64").halves, zip(*results, strict=True), strict=True
    ):
        assert problems(half, [(one / np.log(base), *flags) for one, *flags in parts], operands) == []
