"""A case as a case file would hold it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import yaml

from opconform.case import Case, Claims, Number, TensorSpec
from opconform.casefile.syntax import TEXT_KEYS, scalar
from opconform.casefile.validity import refused_by_all
from opconform.reference import InvalidCall
from opconform.reference.model.call import Shape, gather_lists
from opconform.reference.model.dtypes import FLOATS, Array, convert

_DIGITS = {"float16": 5, "bfloat16": 4, "float32": 9}  # always enough to give the same bits back


def case_document(case: Case, error: InvalidCall | None = None) -> dict[str, Any]:
    """JSON-safe, without defaults, and with explicit seeds: loading it gives the same inputs, bit for bit.

    `error` is the reference's refusal of the call, if any, which a valid case file has to expect.
    """
    claims = case.claims
    written = claims.written if claims else {}
    inputs = {name: _tensor(spec, "float32", written.get(name)) for name, spec in case.inputs.items()}
    document: dict[str, Any] = {"name": case.id.removeprefix(f"{case.op}/")}
    document["formula" if case.declaration.origin else "op"] = case.op
    if case.note:
        document["note"] = case.note
    document["inputs"] = gather_lists(inputs)
    args = {
        arg.name: plain(value)
        for arg in case.declaration.args
        if (value := case.args[arg.name]) != arg.default
    }
    if args:
        document["args"] = args
    if case.out and case.out.input:
        document["out"] = case.out.input
    elif out := case.out:
        parts = {"dtype": out.dtype, "shape": plain(out.shape), "layout": out.layout, "dynamic": out.dynamic}
        parts["strides"] = plain(out.strides)
        document["out"] = {key: value for key, value in parts.items() if value not in (None, "contiguous")}
    if grad := case.grad:
        ones = grad.shape == () and grad.fill == 1 and grad.layout == "contiguous" and not grad.set
        document["grad"] = True if ones else _tensor(grad, "", None)
    if case.repeat:
        document["repeat"] = True
    if case.tolerance:
        document["tolerance"] = case.tolerance.written()
    if case.dialect:
        document["dialect"] = dict(case.dialect)
    if claims:
        document["expect"] = _expect(claims)
    elif error and not error.switch:
        document["expect"] = {"error": error.kind}
    return document


def _tensor(spec: TensorSpec, default_dtype: str, written: list[Number] | None) -> dict[str, Any]:
    tensor: dict[str, Any] = {}
    if spec.dtype != default_dtype or spec.file:
        tensor["dtype"] = spec.dtype
    values = spec.values
    if values is None or values.shape != spec.shape or not values.size or spec.indices is not None:
        tensor["shape"] = plain(spec.shape)
    if spec.layout != "contiguous":
        tensor["layout"] = spec.layout
    if spec.strides is not None:
        tensor["strides"] = plain(spec.strides)
    if spec.indices is not None:
        tensor["indices"] = _values(spec.indices, "int64")
        if spec.indices.dtype != np.int64:
            tensor["index_dtype"] = spec.indices.dtype.name
        if spec.coalesced:
            tensor["coalesced"] = True
    if values is not None:
        tensor["values"] = _nest(plain(written), values.shape) if written else _values(values, spec.dtype)
    elif spec.file is not None:
        tensor["file"] = spec.file
    elif isinstance(spec.fill, str):
        tensor["fill"], tensor["seed"] = spec.fill, plain(spec.seed)
        if spec.along is not None:
            tensor["along"] = list(spec.along)
        if spec.scale != 1:
            tensor["scale"] = plain(spec.scale)
        if spec.offset:
            tensor["offset"] = plain(spec.offset)
    else:
        tensor["fill"] = plain(spec.fill)
    if spec.set:
        tensor["set"] = [{"at": plain(index), "value": plain(value)} for index, value in spec.set]
    return tensor


def plain(value: Any) -> Any:
    """What JSON cannot hold becomes text."""
    kind = type(value)
    if kind is int:
        return value if -(2**53) <= value <= 2**53 else str(value)
    if kind is float:
        if value != value:
            return "-nan" if math.copysign(1, value) < 0 else "nan"
        return str(value) if math.isinf(value) else value
    if kind is tuple or kind is list:
        return [plain(item) for item in value]
    if value is None or kind is bool or kind is str:
        return value
    return plain(value.item()) if isinstance(value, np.generic) else str(value)


def _values(values: Array, dtype: str) -> Any:
    if dtype not in FLOATS:
        return plain(values.tolist())
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64).ravel()
    numbers = wide.tolist()
    if dtype in _DIGITS and not all(map(_is_short, numbers)):
        digits = _DIGITS[dtype]
        short = [number if _is_short(number) else float(f"{number:.{digits - 2}g}") for number in numbers]
        same = (convert(np.array(short), dtype) == values.ravel()).tolist()
        numbers = [
            brief if enough or not math.isfinite(number) else float(f"{number:.{digits}g}")
            for number, brief, enough in zip(numbers, short, same, strict=True)
        ]
    return _nest(plain(numbers), values.shape)


def _is_short(number: float) -> bool:
    """Whether its exact decimal form is brief already, as for 65504 and 0.125."""
    return not math.isfinite(number) or (abs(number) < 1e9 and (number * 256).is_integer())


def _nest(flat: list[Any], shape: Shape) -> Any:
    if not shape:
        return flat[0]
    for axis in range(len(shape) - 1, 0, -1):
        size = shape[axis]
        flat = [flat[row * size : (row + 1) * size] for row in range(math.prod(shape[:axis]))]
    return flat


def _expect(claims: Claims) -> dict[str, Any]:
    parts = {"error": claims.error, "dtype": claims.dtype, "shape": plain(claims.shape)}
    expect = {key: value for key, value in parts.items() if value is not None}
    for name, claim in claims.outputs.items():
        values = _nest(plain(claim.numbers), claim.shape)
        if not name.startswith("grad."):
            expect[name] = values
            continue
        gradients = expect.setdefault("grad", {})
        name, _, index = name.removeprefix("grad.").partition("[")
        if index:
            listed = gradients.setdefault(name, [])
            listed += [*[None] * (int(index[:-1]) - len(listed)), values]
        else:
            gradients[name] = values
    return expect


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _node(value: Any, key: str, depth: int) -> yaml.Node:
    """Blocks down to a case's inputs, and one line for each tensor."""
    if isinstance(value, dict):
        pairs = [(_node(name, "", 0), _node(item, name, depth + 1)) for name, item in value.items()]
        flow = depth > 2 and key not in ("inputs", "case", "when")
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=flow)
    if isinstance(value, list):
        flow = key == "set" or not any(isinstance(item, dict) for item in value)
        items = [_node(item, "", depth + 1) for item in value]
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=flow)
    if isinstance(value, str) and key not in TEXT_KEYS and type(scalar(value)) is int:
        value = int(value)
    node = yaml.representer.SafeRepresenter().represent_data(value)
    if isinstance(node, yaml.ScalarNode) and not node.value.isprintable():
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
