"""Cases written out, or saved again by another tool, are the same cases."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from case_texts import cases_of, meaning, write

from opconform.case import Case, TensorSpec
from opconform.casefile import bundled_files, case_document, case_from_document, dump_cases, load_cases
from opconform.generation.fills import FILLS
from opconform.reference import OPS
from opconform.reference.model.dtypes import ALL_DTYPES, INEXACT, NUMPY

EVERY_KEY = Path(__file__).parent / "format1" / "every-key.cases.yaml"


def summing(name, spec, **args):
    return Case(f"sum/{name}", "sum", {"x": spec}, OPS["sum"].bind(args, spec.dtype, spec.shape))


def assert_round_trip(folder, cases):
    wanted = [meaning(case) for case in cases]
    as_json = [json.loads(json.dumps(case_document(case), allow_nan=False)) for case in cases]
    assert [meaning(case_from_document(document)) for document in as_json] == wanted
    assert [meaning(case) for case in cases_of(folder, dump_cases(cases))] == wanted


def test_every_key_survives(tmp_path):
    assert_round_trip(tmp_path, list(load_cases(EVERY_KEY)))


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_any_bits_survive(tmp_path, dtype):
    raw = np.random.default_rng(0).integers(
        0, 2 if dtype == "bool" else 256, 200 * NUMPY[dtype].itemsize, np.uint8
    )
    values = raw.view(NUMPY[dtype]).copy()
    if dtype in INEXACT:
        with np.errstate(invalid="ignore"):
            values[values != values] = 0  # a NaN keeps its sign, but not its payload
        values[:6] = [math.nan, -math.nan, math.inf, -math.inf, -0.0, 0.1]
    shapes = [(2, 100), (), (1,), (0,), (0, 3), (2, 0, 3)]
    specs = [TensorSpec(dtype, shape, values=values[: math.prod(shape)].reshape(shape)) for shape in shapes]
    assert_round_trip(tmp_path, [summing(spec.shape, spec) for spec in specs])


def test_every_fill_survives(tmp_path):
    specs = [TensorSpec("float32", (2, 5), fill=fill, seed=2**63, along=(0,), scale=0.5) for fill in FILLS]
    assert_round_trip(tmp_path, [summing(spec.fill, spec) for spec in specs])


def test_any_name_survives(tmp_path):
    names = [
        '</script><b>"x" $(y) & é',
        "1e-5",
        "null",
        "a: b # c",
        " padded ",
        "$x",
        "- [",
        "a\u2028b",
        "long " * 50,
    ]
    assert_round_trip(tmp_path, [summing(name, TensorSpec("int8", (), fill=1)) for name in names])


def test_a_dump_is_short_and_expects_the_error_of_an_invalid_call():
    spec = TensorSpec("float16", (2,), values=np.array([0.1, math.nan], "f2"))
    assert dump_cases([summing("a", spec, axis=3)]) == (
        "cases:\n  - name: a\n    op: sum\n    inputs:\n      x: {dtype: float16, values: [0.1, nan]}\n"
        "    args: {axis: 3}\n    expect: {error: axis}\n"
    )


SPELLINGS = {
    "axis": "dim",
    "keepdims": "keepdim",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "torch.float32",
    "nan": "NaN",
    "inf": ".inf",
    "true": "True",
    "null": "None",
}


def respelt(text):
    """In the words of a PyTorch user. Names, dialects and kinds of error have only one spelling."""
    kept = r"(?:name|note): [^\n]*|error: \w+|dialect: {[^}]*}"
    return re.sub(rf"{kept}|(?<![\w.])\w+", lambda match: SPELLINGS.get(match[0], match[0]), text)


def resaved_forms(text):
    yield respelt(text).encode()
    documents = list(yaml.load_all(text, yaml.CSafeLoader))
    yield ("\ufeff" + text.replace("\n", "\r\n")).encode()
    yield yaml.dump_all(documents, Dumper=yaml.CSafeDumper, sort_keys=True).encode()
    yield "\n---\n".join(json.dumps(document) for document in documents).encode()


@pytest.mark.parametrize("path", bundled_files(), ids=lambda path: path.name)
def test_a_bundled_file_saved_again_gives_the_same_cases(tmp_path, path):
    def documents(file):
        return [case_document(case) for case in load_cases(file)]

    wanted = documents(path)
    for data in resaved_forms(path.read_text(encoding="utf-8")):
        assert documents(write(tmp_path, data)) == wanted


def test_a_bundled_file_saved_again_gives_the_same_verdicts(project):
    path = next(path for path in bundled_files() if path.name == "nansum.cases.yaml")
    write(project.path, ("\ufeff" + respelt(path.read_text(encoding="utf-8")).replace("\n", "\r\n")).encode())
    clean = project.opconform("run", path, "-b", "numpy", "--no-known", "--out", "clean").verdicts
    assert {"pass", "fail"} <= set(clean.values())
    assert project.opconform("run", "a.cases.yaml", "-b", "numpy", "--no-known").verdicts == clean
