"""The schema agrees with the loader."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from opconform.casefile import bundled_files
from opconform.casefile.cases import CASE
from opconform.casefile.schema import case_file_schema
from opconform.casefile.tensors import TENSOR_TABLE

SCHEMA = json.loads(json.dumps(case_file_schema(), allow_nan=False))
VALIDATOR = Draft7Validator(SCHEMA)
VALID = """
op: sum
cases:
  - name: a
    matrix: {d: floats}
    inputs: {x: {dtype: bf16, shape: [2], fill: normal, layout: strided, set: [{at: [0], value: -nan}]}}
    args: {dim: 0, keepdims: true, dtype: $d}
    tolerance: {rtol: 1e-5}
    dialect: {empty_axis: none}
  - {name: b, op: softmax, inputs: {x: {values: [1]}}, args: {axis: 3}, expect: {error: axis}}
  - {name: c, formula: mine, inputs: {a.b: {values: 1, strides: []}}, args: {mode: [up]}, out: a.b, spread: 9}
  - {name: d, matrix: {op: [var, std]}, op: $op, inputs: {x: {values: [1]}}, args: {correction: 1}}
"""


def test_it_is_a_schema_with_every_key():
    Draft7Validator.check_schema(SCHEMA)
    assert SCHEMA["properties"]["cases"]["items"]["properties"].keys() == CASE.keys.keys()
    assert SCHEMA["definitions"]["tensor"]["anyOf"][0]["properties"].keys() == TENSOR_TABLE.keys.keys()
    VALIDATOR.validate(yaml.safe_load(VALID))


@pytest.mark.parametrize(
    "path",
    [*bundled_files(), Path(__file__).parent / "format1/every-key.cases.yaml"],
    ids=lambda path: path.name,
)
def test_it_accepts_valid_files(path):
    for document in yaml.load_all(path.read_bytes(), yaml.CSafeLoader):
        VALIDATOR.validate(document)


@pytest.mark.parametrize(
    ("right", "typo"),
    [
        ("op: sum", "op: summ"),
        ("cases:", "case:"),
        ("matrix", "matrx"),
        ("floats", "flots"),
        ("{x: {dtype", "{y: {dtype"),
        ("bf16", "bf17"),
        ("shape", "shap"),
        ("normal", "nromal"),
        ("strided", "stride"),
        ("-nan", "-nam"),
        ("keepdims", "correction"),
        ("axis: 3", "keepdims: true"),
        ("axis: 3", "axis: [3]"),
        ("correction", "corection"),
        ("strides", "stide"),
        ("expect: {error: axis}", "expect: {indices: 1}"),
        ("rtol", "rtoll"),
        ("none", "nothing"),
        ("error: axis", "error: axes"),
    ],
)
def test_it_rejects_typos(right, typo):
    assert right in VALID
    assert not VALIDATOR.is_valid(yaml.safe_load(VALID.replace(right, typo)))
