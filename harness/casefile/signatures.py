"""The keys of a case whose tables follow from its op's signature: `inputs`, `args` and `expect`.

Without a signature, as for a misspelt op, a table takes any names, so that other mistakes still show.
"""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, get_args

from opconform.case import Claims
from opconform.casefile import fields, limits
from opconform.casefile.fields import ARG_ALIASES, WHOLE, WHOLES, Kind, list_of, one_of, remembered
from opconform.casefile.matrix import label
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, Seq, plain
from opconform.casefile.tables import Given, Key, Table
from opconform.casefile.tensors import SHAPE, TENSOR, Written
from opconform.casefile.values import VALUES, Nested, nested
from opconform.reference import OPS
from opconform.reference.model.call import ErrorKind, list_name
from opconform.reference.model.signature import REQUIRED, Arg, Signature, T
from opconform.reference.op import Op

_TENSORS = list_of(TENSOR)


def by_tensor(given: dict[str, Any]) -> dict[str, Any]:
    """The items of a list "xs" go under "xs[0]", "xs[1]" and so on. Those left out are dropped."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, tuple):
            found |= {f"{name}[{index}]": item for index, item in enumerate(value) if item}
        elif value:
            found[name] = value
    return found


@lru_cache
def inputs_table(signature: Signature | None) -> Table:
    if signature is None:
        return Table({}, "input", others=_TENSORS)
    keys = {
        one.name: Key(_TENSORS if one.many else TENSOR, f"[{one.dims}]", required=not one.optional)
        for one in signature.inputs
    }
    return Table(keys, "input")


@remembered
def _inputs(node: Any, op: Op | None, folder: Path) -> dict[str, Written]:
    given = Given(inputs_table(op and op.signature), node, op.name if op else "inputs")
    for name, key in given.keys.items():
        what = f"a tensor of {name}" if key.kind is _TENSORS and op else name
        if given.take(name, what, folder) == ():
            given.refuse(name, f"{name} needs at least one tensor")
    found = by_tensor(given.values)
    if sum([written.bytes for written in found.values()]) > limits.TENSOR_BYTES:
        given.refuse("", f"the inputs together are larger than the limit of {limits.TENSOR_BYTES >> 30} GiB")
    given.finish()
    return found


def _axis(value: Any) -> int:
    if isinstance(value, Seq):
        raise Wrong("this op takes one axis, not a list")
    return fields.whole(value)


def _literal(value: Any) -> Any:
    if isinstance(value, Map):
        raise Wrong("expected a single value or a list, not a mapping")
    return fields.each(value, _literal) if isinstance(value, Seq) else value


def _reals(value: Any) -> float | tuple[float, ...]:
    return fields.each(value, fields.real) if isinstance(value, Seq) else fields.real(value)


_WHOLE_OR_LIST = WHOLES.read_by(lambda value: (WHOLES if isinstance(value, Seq) else WHOLE).read(value))
_BY_KIND = {
    "axes": _WHOLE_OR_LIST,
    "axis": WHOLE.read_by(_axis),
    "bool": fields.TRUTH,
    "choice": fields.ANYTHING.read_by(_literal),
    "dtype": fields.DTYPE,
    "integer": WHOLE,
    "integers": _WHOLE_OR_LIST,
    "number": fields.REAL,
    "numbers": list_of(fields.REAL),
    "reals": list_of(fields.REAL).read_by(_reals),
}


def _declared(arg: Arg, value: Any) -> list[Any]:
    """The declared values that `value` spells, the best first. YAML has no other way to give an object."""
    known = [one for one in (*arg.examples, arg.default) if one is not REQUIRED]
    spelt = [one for one in known if label(plain(one)) == label(value)]
    return sorted(spelt, key=lambda one: repr(plain(one)) != repr(plain(value)))


def _argument(arg: Arg, value: Any) -> Any:
    if arg.kind == "choice" and (declared := _declared(arg, value)):
        return declared[0]
    return None if value == "none" and arg.default is None else _BY_KIND[arg.kind].read(value)


@lru_cache
def arguments_table(signature: Signature | None) -> Table:
    if signature is None:
        return Table({}, "argument", others=fields.ANYTHING)
    keys = {
        arg.name: Key(_BY_KIND[arg.kind].read_by(partial(_argument, arg)), arg.meaning, arg.default)
        for arg in signature.args
    }
    aliases = {alias: name for alias, name in ARG_ALIASES.items() if name in keys and alias not in keys}
    return Table(keys, "argument", aliases)


@remembered
def _arguments(node: Any, op: Op | None) -> dict[str, Any]:
    """Those that are given."""
    given = Given(arguments_table(op and op.signature), node, op.name if op else "args")
    found = {name: value for name, value in given.values.items() if given.has(name)}
    for arg in op.args if op else ():
        if arg.name in given.node and arg.name not in found:
            if declared := _declared(arg, None):
                found[arg.name] = declared[0]
            elif arg.kind == "axis":
                # Null must not quietly become the last axis where the writer meant all of them.
                given.refuse(arg.name, f"{arg.name}: the op needs one axis, not null")
    given.finish()
    return found


def _gradients(signature: Signature) -> Kind:
    """Read as the values and the line of each, by its tensor. Bare values are those of the first input."""
    several = list_of(VALUES.read_by(lambda node: None if node is None else nested(node)))
    table = Table({one.name: Key(several if one.many else VALUES) for one in signature.inputs}, "input")
    first = signature.inputs[0]

    def read(node: Any) -> dict[str, tuple[Nested, int]]:
        if not isinstance(node, Map) and not first.many:
            return {first.name: (nested(node), 0)}
        given = Given(table, node, "expect.grad")
        given.finish()
        return {name: (one, node.lines[list_name(name)]) for name, one in by_tensor(given.values).items()}

    return Kind(read, {"anyOf": [table.schema, VALUES.schema]})


_ERROR = one_of("kind of error", get_args(ErrorKind))


@lru_cache
def expect_table(signature: Signature | None) -> Table:
    keys = {
        "dtype": Key(fields.DTYPE, "Of the first output."),
        "shape": Key(SHAPE, "Of the first output."),
        "grad": Key(_gradients(signature) if signature else fields.ANYTHING, "By the input's name."),
        "error": Key(_ERROR, "The call must be refused, for this kind of reason."),
    }
    if signature is None:
        return Table(keys, others=VALUES)
    # An op's only output also goes by the name that one of its kind has in another op, such as a flag's.
    named = {one for op in OPS.values() for one in op.signature.outputs[1:] if one.dtype != T}
    only = signature.outputs[0].name
    aliases = {one.name: only for one in named if signature.outputs == (replace(one, name=only),)}
    return Table({one.name: Key(VALUES) for one in signature.outputs} | keys, aliases=aliases)


@remembered
def _claims(node: Any, op: Op | None, file: str) -> Claims:
    given = Given(expect_table(op and op.signature), node, f"expect, for {op.name}" if op else "expect")
    values, lines = given.values, dict(given.node.lines)
    if values["error"] and (others := [key for key in given.node if key != "error" and given.has(key)]):
        given.refuse("error", f"a call that is refused has no {others[0]}; expect one or the other")
    given.finish()
    outputs = {name: claim for name, claim in values.items() if isinstance(claim, Nested)}
    for name, (claim, line) in values["grad"].items() if op and values["grad"] else ():
        outputs[f"grad.{name}"], lines[f"grad.{name}"] = claim, line or lines["grad"]
    return Claims(values["error"], values["dtype"], values["shape"], outputs, file, lines)


INPUTS = Kind(_inputs, inputs_table(None).schema, waits=True)
ARGUMENTS = Kind(_arguments, arguments_table(None).schema, waits=True)
EXPECT = Kind(_claims, expect_table(None).schema, waits=True)
