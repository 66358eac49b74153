"""The JSON Schema of a case file, made from the ops' signatures.

It serves editors, so proper spellings are enums, which they offer, and other spellings are patterns,
which they only accept. It cannot see across keys: `opconform validate` has the last word.
"""

import re
from collections.abc import Iterable
from typing import Any

from opconform.casefile.cases import ERRORS, OUTPUTS, POLICIES
from opconform.casefile.fields import ARG_ALIASES, DTYPE_ALIASES, DTYPE_GROUPS, DTYPE_PREFIXES, TRUTHS
from opconform.casefile.tensors import DESTINATION_LAYOUTS, DYNAMIC
from opconform.generation.fills import FILLS
from opconform.reference import OPS, SWITCHES
from opconform.reference.model.dtypes import DTYPES
from opconform.reference.model.layouts import LAYOUTS
from opconform.reference.model.signature import REQUIRED, Arg
from opconform.reference.op import Op

Schema = dict[str, Any]

_NULL: Schema = {"type": "null"}
# What the loader reads as a number, where YAML's own rules may see text.
_NUMBER = (
    r"^[-+]?(\.?[0-9][0-9_.]*([eE][-+]?[0-9]+)?"
    r"|\.?([nN]a[nN]|NAN|[iI]nf(inity)?|INF)|0[xX][-+.0-9a-fA-FpP]+)$"
)


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _value(*forms: Schema, about: str = "") -> Schema:
    """One of `forms`, or what may stand for any value: a matrix variable, or null."""
    return {"anyOf": [*forms, _ref("variable")]} | ({"description": about} if about else {})


def _words(words: Iterable[str]) -> Schema:
    return {"type": "string", "pattern": f"^({'|'.join(map(re.escape, words))})$"}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _mapping(properties: Schema, *, others: Any = False) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "patternProperties": {"^<<$": {}},
        "additionalProperties": others,
    }


def _enum(names: Iterable[str], about: str = "") -> Schema:
    return _value({"enum": list(names)}, about=about)


def _of(name: str, about: str) -> Schema:
    return {"allOf": [_ref(name)], "description": about}


def _tensor() -> Schema:
    element = _mapping({"at": _ref("wholes"), "value": _ref("values")}) | {"required": ["at", "value"]}
    fills = {
        "anyOf": [
            {"const": name, "description": (fill.__doc__ or "").partition("\n")[0]}
            for name, fill in FILLS.items()
        ]
    }
    return _value(
        _mapping(
            {
                "dtype": _of("dtype", "float32 by default."),
                "values": _of(
                    "values", "Nested lists, a scalar, or a flat list with `shape`; in logical order."
                ),
                "shape": _of("wholes", "The dimensions."),
                "fill": _value(
                    fills, _ref("number"), {"type": "boolean"}, about="A number or a seeded recipe."
                ),
                "file": {"type": "string", "description": "A .npy file, relative to the case file."},
                "set": _value(_list(_value(element)), element, about="Single elements, applied last."),
                "layout": _enum(LAYOUTS, "How the values lie in memory."),
                "strides": _of("wholes", "In elements, for any other view."),
                "seed": _of("whole", "Of a named fill; by default it follows from the case's id."),
                "along": _of("wholes", "The axes that a named fill treats as one row; all by default."),
                "scale": _of("number", "Multiplies a named fill."),
                "offset": _of("number", "Is added to a named fill, after `scale`."),
                "indices": _of("values", "Of a sparse tensor: [sparse_dim][nnz]."),
                "index_dtype": _of("dtype", "int64 by default."),
                "coalesced": _of("truth", "Pass the sparse tensor through the library's coalesce first."),
            }
        )
    )


def _argument(arg: Arg) -> Schema:
    name = {"axes": "wholes", "axis": "whole", "bool": "truth", "dtype": "dtype"}.get(arg.kind, "number")
    form = _value(_list(_ref(name)), _ref(name)) if arg.kind == "numbers" else _ref(name)
    return {"allOf": [form]} | ({} if arg.default is REQUIRED else {"default": arg.default})


def _signature(ops: Iterable[Op]) -> Schema:
    """The inputs and arguments that one of `ops` has."""
    inputs: Schema = {}
    args: Schema = {}
    for op in ops:
        for one in op.inputs:
            inputs[one.name] = _value(_list(_ref("tensor")), _ref("tensor")) if one.many else _ref("tensor")
        for arg in op.args:
            if arg.name not in args or arg.kind == "axes":
                args[arg.name] = _argument(arg)
    aliases = {f"^{alias}$": args[name] for alias, name in ARG_ALIASES.items() if name in args}
    arguments = _mapping(args)
    arguments["patternProperties"] |= aliases
    return {
        "inputs": _value(_mapping(inputs), about="The tensors, by name."),
        "args": _value(arguments, about="The op's arguments."),
    }


def _case_keys() -> Schema:
    text = {"type": ["string", "number", "boolean"]}
    ops = {"anyOf": [{"const": op.name, "description": op.summary} for op in OPS.values()]}
    out = {
        "dtype": _ref("dtype"),
        "shape": _ref("wholes"),
        "layout": _enum(DESTINATION_LAYOUTS),
        "strides": _ref("wholes"),
        "dynamic": _enum(DYNAMIC),
    }
    expect = {name: _ref("values") for name in OUTPUTS} | {
        "dtype": _ref("dtype"),
        "shape": _ref("wholes"),
        "grad": _value(_mapping({}, others=_ref("values")), _ref("values"), about="By the input's name."),
        "error": _enum(ERRORS, "The call must be refused, for this kind of reason."),
    }
    bounds = _mapping({"ulp": _ref("whole"), "rtol": _ref("number"), "atol": _ref("number")})
    switches = {name: _enum(switch.answers, switch.question) for name, switch in SWITCHES.items()}
    variable = {"anyOf": [{"type": "array", "minItems": 1}, {"enum": list(DTYPE_GROUPS)}]}
    return {
        "name": text | {"description": "Unique for the op. It is part of the case's id."},
        "op": _value(ops),
        "formula": text,
        "note": text,
        "matrix": _value(_mapping({}, others=variable), about="One case for each combination; use `$name`."),
        **_signature(OPS.values()),
        "out": _value(_mapping(out), {"type": ["boolean", "string"]}, about="A supplied destination."),
        "grad": _value(_ref("truth"), _ref("tensor"), about="true for an upstream of ones, or the upstream."),
        "expect": _value(_mapping(expect), about="Checked against the reference before any backend runs."),
        "tolerance": _value({"enum": list(POLICIES)}, bounds, about="derived by default."),
        "dialect": _value(_mapping(switches), about="Switch values that the case assumes."),
        "repeat": _of("truth", "Call on other values in the same memory first."),
        "seed": _of("whole", "Seeds the named fills in place of the case's id."),
    }


def _names(op: Op) -> Schema:
    return {"properties": {"op": {"const": op.name}}, "required": ["op"]}


def _by_op() -> tuple[list[Schema], list[Schema]]:
    """Each op's signature: for a case that names the op, and for the cases of a file that does."""
    own, inherited = [], []
    for op in OPS.values():
        signature = _ref(f"op.{op.name}")
        own.append({"if": _names(op), "then": signature})
        cases = {
            "items": {
                "if": {"not": {"anyOf": [{"required": ["op"]}, {"required": ["<<"]}]}},
                "then": signature,
            }
        }
        inherited.append({"if": _names(op), "then": {"properties": {"cases": cases}}})
    return own, inherited


def case_file_schema() -> Schema:
    keys = _case_keys()
    shared = {key: _ref(f"key.{key}") for key in keys}
    own, inherited = _by_op()
    spellings = "|".join([*DTYPES, *DTYPE_ALIASES])
    dtype = {
        "type": "string",
        "pattern": rf"^((({'|'.join(DTYPE_PREFIXES)})\.)?({spellings})|torch\.(float|int))$",
    }
    number = {"type": "string", "pattern": _NUMBER}
    file = _mapping({"cases": _list(_ref("case")) | {"minItems": 1}, **shared})
    file["patternProperties"]["^x-"] = {"description": "Ignored: a place for anchors."}
    return file | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "opconform case file",
        "required": ["cases"],
        "allOf": inherited,
        "definitions": {
            "variable": {"anyOf": [{"type": "string", "pattern": r"\$[{A-Za-z_]|^None$"}, _NULL]},
            "number": _value({"type": "number"}, number),
            "whole": _value({"type": "integer"}, number),
            "wholes": {"anyOf": [_list(_ref("whole")), _ref("whole")]},
            "truth": _value({"type": "boolean"}, _words(TRUTHS)),
            "dtype": _value({"enum": list(DTYPES)}, dtype),
            "values": {"anyOf": [{"type": ["number", "boolean"]}, _list(_ref("values")), _ref("number")]},
            "tensor": _tensor(),
            "case": _mapping(shared) | {"allOf": own},
            **{f"key.{key}": value for key, value in keys.items()},
            **{f"op.{op.name}": {"properties": _signature([op])} for op in OPS.values()},
        },
    }
