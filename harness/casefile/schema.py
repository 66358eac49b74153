"""The JSON Schema of a case file, for editors.

It cannot see across keys, and does not know users' formulas: `opconform validate` has the last word.
"""

from opconform.casefile.cases import CASE
from opconform.casefile.fields import DEFINITIONS, Schema, described, either
from opconform.casefile.signatures import arguments_table, expect_table, inputs_table
from opconform.reference import OPS
from opconform.reference.model.signature import Signature


def _own_keys(signature: Signature) -> Schema:
    tables = {"inputs": inputs_table, "args": arguments_table, "expect": expect_table}
    return {"properties": {key: either(table(signature).schema) for key, table in tables.items()}}


def _if_op(op: Schema, then: Schema) -> Schema:
    return {"if": {"properties": {"op": op}, "required": ["op"]}, "then": then}


def _inheriting(then: Schema) -> Schema:
    """For those cases of a file that take the op from its top."""
    names_one = {"anyOf": [{"required": [key]} for key in ("op", "formula", "steps", "<<")]}
    return {"properties": {"cases": {"items": {"if": names_one, "else": then}}}}


def case_file_schema() -> Schema:
    by_op: list[tuple[Schema, Schema]] = [({"const": op}, {"$ref": f"#/definitions/op.{op}"}) for op in OPS]
    by_op.append(({"type": "string", "pattern": r"\$"}, {"anyOf": [keys for _, keys in by_op]}))
    named = {"properties": {"op": either(described({op.name: op.summary for op in OPS.values()}))}}
    case = CASE.schema | {"allOf": [named, *(_if_op(op, keys) for op, keys in by_op)]}
    file: Schema = CASE.schema | {"allOf": [named, *(_if_op(op, _inheriting(keys)) for op, keys in by_op)]}
    file["properties"]["cases"] = {"type": "array", "items": case, "minItems": 1}
    file["patternProperties"]["^x-"] = {"description": "Ignored: a place for anchors."}
    return file | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "opconform case file",
        "required": ["cases"],
        "definitions": DEFINITIONS | {f"op.{op.name}": _own_keys(op.signature) for op in OPS.values()},
    }
