"""A case as a case file would hold it."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import yaml

from opconform.case import Case, Claims, Element, TensorSpec
from opconform.casefile.cases import CASE
from opconform.casefile.signatures import arguments_table, expect_table
from opconform.casefile.steps import graph_keys
from opconform.casefile.syntax import TEXT_KEYS, plain, scalar
from opconform.casefile.tensors import DESTINATION_TABLE, TENSOR_TABLE
from opconform.casefile.validity import refused_by_all
from opconform.generation.inputs import build_tensor
from opconform.reference import InvalidCall
from opconform.reference.graphs import GraphOp
from opconform.reference.model.call import SCALAR, Shape, gather_lists
from opconform.reference.model.dtypes import COMPLEX, TYPES, Array, convert

_DIGITS = {
    "float16": 5,
    "bfloat16": 4,
    "float32": 9,
    "float8_e4m3fn": 5,
    "float8_e5m2": 5,
}  # always enough to give the same bits back


def case_document(case: Case, error: InvalidCall | None = None) -> dict[str, Any]:
    """JSON-safe, without defaults, and with explicit seeds: loading it gives the same inputs, bit for bit.

    `error` is the reference's refusal of the call, if any, which a valid case file has to expect.
    """
    op, out, grad, claims = case.declaration, case.out, case.grad, case.claims
    if not claims and error and not error.switch:
        claims = Claims(error.kind)
    written = claims.written if claims else {}
    inputs = {name: _tensor(spec, "float32", written.get(name)) for name, spec in case.inputs.items()}
    upstream = grad and _tensor(grad, "", None)
    ones = grad and upstream == {"dtype": grad.dtype, "shape": [], "fill": 1}
    keys = vars(case) | {
        "name": case.id.removeprefix(f"{case.op}/"),
        "op": None if op.origin else case.op,
        "formula": case.op if op.origin else None,
        "inputs": gather_lists(inputs),
        "args": plain(arguments_table(op.signature).write(case.args)) or None,
        "out": out and (out.input or plain(DESTINATION_TABLE.write(vars(out)))),
        "grad": ones or upstream,
        "tolerance": case.tolerance and plain(case.tolerance.written()),
        "dialect": dict(case.dialect),
        "expect": claims and plain(_expect(claims, case.inputs)),
    }
    if isinstance(op, GraphOp):
        keys |= {"formula": None, **graph_keys(op.graph)}
    return CASE.write(keys)


def _tensor(spec: TensorSpec, default_dtype: str, written: list[Element] | None) -> dict[str, Any]:
    keys, values = dict(vars(spec)), spec.values
    if spec.layout == SCALAR:
        number = build_tensor(spec).values.item()
        # Some readers of JSON drop the point of 2.0.
        whole = isinstance(number, float) and number.is_integer()
        return {**({"dtype": spec.dtype} if whole else {}), "scalar": plain(number)}
    if spec.dtype == default_dtype and not spec.file:
        del keys["dtype"]
    if not isinstance(spec.fill, str):
        del keys["seed"], keys["along"], keys["scale"], keys["offset"]
    if values is not None:
        keys["values"] = _nest(written or _numbers(values.ravel(), spec.dtype), values.shape)
        if values.size and values.shape == spec.shape and spec.indices is None:
            del keys["shape"]
    if spec.indices is not None:
        keys["indices"], keys["index_dtype"] = spec.indices.tolist(), spec.indices.dtype.name
    if spec.set:
        keys["set"] = [{"at": index, "value": value} for index, value in spec.set]
    return {key: one if type(one) is str else plain(one) for key, one in TENSOR_TABLE.write(keys).items()}


def _numbers(flat: Array, dtype: str) -> list[Any]:
    """With no more digits than give the same bits back."""
    if dtype in COMPLEX:
        return list(map(complex, *[_numbers(part, TYPES[dtype].parts[0]) for part in (flat.real, flat.imag)]))
    if dtype not in _DIGITS:
        return list(flat.tolist())
    with np.errstate(invalid="ignore"):
        numbers: list[float] = flat.astype(np.float64).tolist()
    if all(map(_is_short, numbers)):
        return numbers
    digits = _DIGITS[dtype]
    short = [number if _is_short(number) else float(f"{number:.{digits - 2}g}") for number in numbers]
    same = (convert(np.array(short), dtype) == flat).tolist()
    return [
        brief if enough or not math.isfinite(number) else float(f"{number:.{digits}g}")
        for number, brief, enough in zip(numbers, short, same, strict=True)
    ]


def _is_short(number: float) -> bool:
    """Whether its exact decimal form is brief already, as for 65504 and 0.125."""
    return not math.isfinite(number) or (abs(number) < 1e9 and (number * 256).is_integer())


def _nest(flat: list[Any], shape: Shape) -> Any:
    return np.array(flat, object).reshape(shape).tolist()


def _expect(claims: Claims, tensors: Iterable[str]) -> dict[str, Any]:
    outputs = {name: _nest(claim.numbers, claim.shape) for name, claim in claims.outputs.items()}
    gradients = gather_lists({name: outputs.pop(f"grad.{name}", None) for name in tensors})
    if len(outputs) < len(claims.outputs):
        outputs["grad"] = {name: values for name, values in gradients.items() if values is not None}
    return expect_table(None).write(vars(claims)) | outputs


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _node(value: Any, key: str, depth: int) -> Any:
    """Blocks down to a case's inputs, and one line for each tensor."""
    if isinstance(value, dict):
        pairs = [(_node(name, "", 0), _node(item, name, depth + 1)) for name, item in value.items()]
        flow = depth > 2 and key not in ("inputs", "case", "when")
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=flow)
    if isinstance(value, list):
        flow = key == "set" or not any(isinstance(item, dict) for item in value)
        items = [_node(item, "", depth + 1) for item in value]
        for step in items if key == "steps" and not flow else ():
            step.flow_style = True
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=flow)
    # Unlike JSON, YAML holds integers of any length.
    if isinstance(value, str) and key not in TEXT_KEYS and re.fullmatch(r"-?[1-9][0-9]{15,19}", value):
        value = int(value)
    node: Any = yaml.representer.SafeRepresenter().represent_data(value)
    # PyYAML does not know that `None` or `1e-5` needs quotes to be read as text.
    if isinstance(value, str) and (not value.isprintable() or plain(scalar(value)) != value):
        node.style = '"'
    return node


def dump_yaml(document: dict[str, Any]) -> str:
    text: str = yaml.serialize(_node(document, "", 0), Dumper=_Dumper, allow_unicode=True, width=110)
    return text


def complete_document(case: Case) -> dict[str, Any]:
    """As `case_document`, and it asks the reference whether the call must be refused."""
    return case_document(case, None if case.claims else refused_by_all(case, case.dialect))


def dump_cases(cases: Iterable[Case]) -> str:
    """The text of a case file that holds these cases."""
    return dump_yaml({"cases": [complete_document(case) for case in cases]})
