"""Complex numbers, float8, Python numbers, and tensors that come from files."""

import json
import math

import numpy as np
import pytest
import torch
from case_texts import cases_of, meaning, mistakes_of, one_case
from safetensors.torch import save_file

from opconform.case import TensorSpec
from opconform.casefile import case_document, case_from_document, dump_cases
from opconform.generation.fills import FILLS
from opconform.generation.inputs import build_call, build_tensor
from opconform.reference.model.dtypes import NUMPY, ON_REQUEST


def summed(x):
    return one_case(f"op: sum\ninputs:\n  x: {x}")


def tensor_of(folder, x):
    (case,) = cases_of(folder, summed(x))
    assert meaning(case_from_document(json.loads(json.dumps(case_document(case))))) == meaning(case)
    assert [meaning(again) for again in cases_of(folder, dump_cases([case]))] == [meaning(case)]
    return build_call(case).x


def test_complex_numbers_are_read_as_people_type_them(tmp_path):
    x = tensor_of(
        tmp_path, '{values: [1+2j, (1+2j), 1 - 2i, "2J", -j, 3, 1e+2j, .5e1-1e-1j, -0-0j, nan-infj]}'
    )
    wanted = [1 + 2j, 1 + 2j, 1 - 2j, 2j, complex(0, -1), 3, 100j, 5 - 0.1j]
    wanted += [complex(-0.0, -0.0), complex(math.nan, -math.inf)]
    assert x.values.tobytes() == np.array(wanted, np.complex64).tobytes()
    x = tensor_of(tmp_path, "{dtype: c128, shape: [2], fill: 1+i, set: [{at: [1], value: 0.1j}]}")
    assert x.values.tolist() == [1 + 1j, 0.1j]


@pytest.mark.parametrize(
    ("written", "number"),
    [("2", 2), ("2.0", 2.0), ("true", True), ("2j", 2j), ("-inf", -math.inf), ("2, dtype: float64", 2.0)],
)
def test_a_scalar_is_the_python_number_that_was_written(tmp_path, written, number):
    x = tensor_of(tmp_path, f"{{scalar: {written}}}")
    assert (x.is_scalar, repr(x.values.item())) == (True, repr(number))


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ("{values: [1+2j], dtype: float32}", "1+2j does not fit float32"),
        ("{values: [1+2j], dtype: int8}", "1+2j does not fit int8"),
        ("{values: [1e39j]}", "1e+39 does not fit complex64"),
        ("{values: [j]}", "expected a number"),
        ("{values: [500], dtype: e4m3}", "whose largest value is 448"),
        ("{values: [inf], dtype: e4m3}", "has no infinities"),
        ("{values: [1], dtype: float}", "float32 in PyTorch, but float64 in NumPy"),
        ("{scalar: 1, shape: [2]}", "a Python number, which has no shape"),
        ("{scalar: 1, dtype: int8}", "and not int8"),
        ("{scalar: 18446744073709551615}", "does not fit int64"),
        ("2.5", "a Python number is {scalar: 2.5}"),
        ("{values: [1], key: x}", "needs `file`"),
        ("{shape: [3], fill: 1, indices: {fill: any, shape: [2, 4]}}", "sparse_dim from 1 to 1"),
        (
            "{shape: [300], fill: 1, index_dtype: int8, indices: {fill: last, shape: [1, 1]}}",
            "299 does not fit",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, x, cause):
    (found,) = mistakes_of(tmp_path, summed(x))
    assert cause in found


@pytest.mark.parametrize("dtype", ON_REQUEST)
def test_every_fill_works_in_the_dtype(dtype):
    with np.errstate(all="ignore"):
        made = {fill: build_tensor(TensorSpec(dtype, (8, 9), fill=fill, along=(1,))).values for fill in FILLS}
    assert {values.dtype for values in made.values()} == {NUMPY[dtype]}
    assert all(np.isfinite(made[fill]).all() for fill in ("normal", "peak", "shifted", "large", "huge"))
    assert made["normal"].imag.any() == dtype.startswith("complex")


def test_tensors_come_from_archives(tmp_path):
    ramp = torch.arange(6.0).reshape(2, 3)
    np.savez_compressed(tmp_path / "a.npz", x=ramp.numpy(), other=ramp.numpy() * 1j)
    save_file(
        {"a": ramp.bfloat16(), "b": ramp.to(torch.float8_e4m3fn)}, tmp_path / "a.safetensors", {"by": "us"}
    )
    torch.save({"model": {"layers": [torch.nn.Parameter(ramp.T.half()).T]}, "step": 3}, tmp_path / "a.pt")
    for x, dtype, factor in [
        ("file: a.npz", "float32", 1),
        ("file: a.npz, key: other", "complex64", 1j),
        ("file: a.safetensors, key: a", "bfloat16", 1),
        ("file: a.safetensors, key: b, dtype: int8", "int8", 1),
        ("file: a.pt", "float16", 1),
        ("file: a.pt, key: model.layers.0, dtype: e5m2", "float8_e5m2", 1),
    ]:
        found = tensor_of(tmp_path, f"{{{x}}}")
        assert (found.dtype, found.values.tolist()) == (dtype, (ramp * factor).tolist())
    assert "one of a, b" in mistakes_of(tmp_path, summed("{file: a.safetensors}"))[0]
    assert "did you mean 'other'" in mistakes_of(tmp_path, summed("{file: a.npz, key: othre}"))[0]
    assert "does not fit float32" in mistakes_of(tmp_path, summed("{file: a.npz, key: other, dtype: f32}"))[0]
    for name in ("a.npz", "a.safetensors", "a.pt"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
        assert "is not a ." in mistakes_of(tmp_path, summed(f"{{file: {name}, key: a}}"))[0]


def test_no_file_is_unpickled(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "a.pt")
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    assert "more than tensors" in mistakes_of(tmp_path, summed("{file: a.pt}"))[0]
    assert "is not a .npz file of numbers" in mistakes_of(tmp_path, summed("{file: a.npz}"))[0]


def test_sparse_indices_come_from_a_fill_or_a_file(tmp_path):
    np.savez(tmp_path / "a.npz", indices=np.array([[0, 2]], np.int32), x=np.array([5.0, 7]))
    x = tensor_of(tmp_path, "{shape: [3], file: a.npz, indices: {file: a.npz}}")
    assert (x.indices.tolist(), x.values.tolist()) == ([[0, 2]], [5, 7])
    x = tensor_of(tmp_path, "{shape: [9, 9, 2], fill: normal, indices: {fill: distinct, shape: [2, 40]}}")
    assert (x.values.shape, len(set(map(tuple, x.indices.T)))) == ((40, 2), 40)
    assert (
        "outside axis 0" in mistakes_of(tmp_path, summed("{shape: [2], fill: 1, indices: {file: a.npz}}"))[0]
    )


def test_json_may_escape_an_emoji(tmp_path):
    name = "\N{ROCKET} \\ud83d\\ude80"
    text = json.dumps({"cases": [{"name": name, "op": "sum", "inputs": {"x": {"values": 1}}}]})
    assert [case.id for case in cases_of(tmp_path, text)] == [f"sum/{name}"]
