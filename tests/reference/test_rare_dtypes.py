"""Complex and float8 inputs of the row ops: exact values, sound methods, and overflow."""

import functools

import ml_dtypes
import mpmath
import numpy as np
import pytest

from opconform.reference import OPS, Call, Tensor, expect
from opconform.reference.bounds.allowances import Allowance
from opconform.reference.closeness import bind_written
from opconform.reference.model.dtypes import ulp
from opconform.reference.weakness import needed_allowance


def expectation(op, x, dialect=None, others=(), **args):
    arrays = dict(zip([one.name for one in OPS[op].inputs], [x, *others], strict=False))
    inputs = {name: Tensor(one, one.dtype.name, one.shape) for name, one in arrays.items()}
    return expect(Call(op, inputs, OPS[op].bind(args, x.dtype.name, x.shape)), dialect)


def expected(*given, **args):
    return expectation(*given, **args).outputs["values"]


def numbers(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag).astype(dtype)


def variance(row):
    mean = sum(row) / len(row)
    return sum(abs(one - mean) ** 2 for one in row) / len(row)


def welford(rows):
    mean, squares = np.zeros(len(rows), rows.dtype), np.zeros(len(rows), rows.real.dtype)
    for count, column in enumerate(rows.T, 1):
        step = column - mean
        mean += step / count
        squares += (step * (column - mean).conj()).real
    return squares / rows.shape[1]


def in_turn(function):
    return lambda rows: functools.reduce(function, rows.T[::-1])


def hypots(rows):
    return in_turn(np.hypot)(np.abs(rows))


# Each op's arguments, its definition, and sound methods.
METHODS = [
    ("sum", {}, sum, [in_turn(np.add)]),
    ("mean", {}, lambda row: sum(row) / len(row), [lambda rows: rows.sum(-1) * (1 / rows.shape[1])]),
    ("prod", {}, mpmath.fprod, [in_turn(np.multiply), lambda rows: rows.prod(-1)]),
    ("var", {}, variance, [welford, lambda rows: rows.real.var(-1) + rows.imag.var(-1)]),
    ("std", {}, lambda row: variance(row) ** 0.5, [lambda rows: np.sqrt(welford(rows))]),
    ("vector_norm", {}, mpmath.norm, [hypots, lambda rows: np.sqrt((rows * rows.conj()).real.sum(-1))]),
    ("vector_norm", {"ord": 1}, lambda row: mpmath.norm(row, 1), [lambda rows: np.abs(rows).sum(-1)]),
]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(("op", "args", "definition", "methods"), METHODS)
def test_complex_rows(op, args, definition, methods, dtype):
    rows, unit = numbers((40, 19), dtype), np.finfo(dtype).eps
    found = expected(op, rows, axis=1, **args)
    with mpmath.workprec(200):
        exact = np.array([complex(definition([*map(mpmath.mpc, row)])) for row in rows.tolist()])
    assert (np.abs(found.exact - exact) <= unit * np.abs(exact)).all()
    for method in methods:
        assert found.admits(method(rows)).all()
    assert not found.admits((found.nearest * (1 + 4096 * unit)).astype(found.dtype)).any()


def test_a_complex_matmul_admits_four_real_products():
    x, y = numbers((6, 70), "complex64"), numbers((70, 5), "complex64", seed=1)
    found = expected("matmul", x, others=[y])
    assert np.allclose(found.exact, x.astype(complex) @ y.astype(complex), rtol=1e-12)
    four = x.real @ y.real - x.imag @ y.imag + 1j * (x.real @ y.imag + x.imag @ y.real)
    assert found.admits(four).all() and not found.admits(x[:, 1:] @ y[1:]).any()


def test_a_tiny_element_frees_no_norm():
    row = np.array([3 + 4j, 1e-30 + 1e-30j], np.complex64)
    for order in (1, 2, 3, np.inf):
        assert expected("vector_norm", row, ord=order).admits(np.float32([5, 5.001])).tolist() == [
            True,
            False,
        ]


def test_a_product_that_overflows_on_the_way_passes_weakly_unless_its_value_is_written():
    found = expectation("prod", np.array([2.0**100 * 1j] * 12 + [2.0**-100] * 12, np.complex64))
    lost = np.array(complex(np.nan, np.nan), np.complex64)
    assert found.outputs["values"].exact == 1 and found.outputs["values"].admits(lost)
    assert needed_allowance(found, "values", lost, {}) == Allowance.OVERFLOW
    assert needed_allowance(found, "values", np.array(1, np.complex64), {}) is None
    assert not bind_written(found, {"values": np.array([1 + 0j])}).outputs["values"].admits(lost)


@pytest.mark.parametrize(
    ("answer", "e4m3", "e5m2"),
    [("saturate_e4m3", 448, np.inf), ("nonfinite", np.nan, np.inf), ("saturate", 448, 57344)],
)
def test_each_rounding_to_float8_overflows_alike(answer, e4m3, e5m2):
    dialect = {"float8_overflow": answer}
    for dtype, wanted in ((ml_dtypes.float8_e4m3fn, e4m3), (ml_dtypes.float8_e5m2, e5m2)):
        top = np.full(2, ml_dtypes.finfo(dtype).max, dtype)
        for found in (
            expected("astype", top.astype(np.float32) * 2, dialect, dtype=top.dtype.name),
            expected("add", top, dialect, others=[top]),
            expected("sum", top, dialect),
        ):
            assert found.admits(np.full(found.shape, wanted, dtype)).all()
            assert found.admits(top[0]).all() == np.isfinite(wanted)


def test_choosing_an_infinity_does_not_saturate_it():
    row = np.array([1, np.inf], ml_dtypes.float8_e5m2)
    assert expected("amax", row, {"float8_overflow": "saturate"}).nearest == np.inf


def test_the_ulp_of_a_complex_number_is_that_of_its_modulus():
    assert ulp(np.array([1e-9 + 5j, 3 + 3j]), "complex64").tolist() == [2.0**-21, 2.0**-21]
