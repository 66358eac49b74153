"""The `steps` of a case, which make it a graph."""

import keyword
from collections.abc import Mapping
from typing import Any

from opconform.adapters.names import shown, unknown
from opconform.casefile import fields, limits
from opconform.casefile.fields import TEXT, Kind, choice, list_of
from opconform.casefile.mistakes import Wrong
from opconform.casefile.signatures import ARGUMENTS, arguments_table, by_tensor
from opconform.casefile.syntax import Map, Seq, plain
from opconform.casefile.tables import Given, Key, Table
from opconform.reference import OPS
from opconform.reference.graphs import GRAPH, Graph, GraphOp, Step, can_be_a_step, graph_op
from opconform.reference.model.call import gather_lists
from opconform.reference.model.signature import REQUIRED
from opconform.reference.op import Op

# Scripts and adapters give these names to other things.
_RESERVED = ("grad", "out", "values", "outputs", "arrays", GRAPH)


def _name(value: Any) -> str:
    name = fields.text(value)
    if not (name.isidentifier() and name.isascii()) or name.startswith("_") or keyword.iskeyword(name):
        raise Wrong(
            f"{shown(value)} cannot name a value of a graph: write a name as in Python, such as scaled"
        )
    if name in _RESERVED or name.startswith("grad_"):
        raise Wrong(f"{name!r} cannot name a value of a graph, since it has another meaning")
    return name


def _op(value: Any) -> Op:
    op = OPS[choice(value, "op", OPS)]
    if not can_be_a_step(op):
        raise Wrong(f"{op.name} takes a sparse tensor, which a graph cannot hold")
    return op


def _sources(node: Any, op: Op, known: list[str]) -> dict[str, str]:
    def source(value: Any) -> str:
        if isinstance(value, Map) or type(value) in (int, float):
            raise Wrong("a step names its inputs. Put a tensor or a number in the case's own `inputs`")
        if value not in known:
            raise Wrong(unknown("input or earlier step", value, known))
        return str(value)

    one = TEXT.read_by(source)
    keys = {it.name: Key(list_of(one) if it.many else one, required=not it.optional) for it in op.inputs}
    given = Given(Table(keys, "input"), node, op.name)
    given.finish()
    if not (found := by_tensor(given.values)):
        raise Wrong(f"{op.name} needs at least one tensor")
    return found


_SOURCES = Kind(_sources, Table({}, others=list_of(TEXT)).schema, waits=True)
STEP = Table(
    {
        "name": Key(TEXT.read_by(_name), "By which later steps take its first output.", required=True),
        "op": Key(Kind(_op, {"enum": list(OPS)}), "See `opconform list ops`.", required=True),
        "inputs": Key(
            _SOURCES, "For each input of the op, an input of the case or an earlier step.", required=True
        ),
        "args": Key(ARGUMENTS, "By name."),
    }
)


def _step(node: Any, known: list[str]) -> Step:
    """Adds its name to `known`."""
    given = Given(STEP, node, "step")
    name, op = given.values["name"], given.values["op"]
    sources, args = (given.take("inputs", op, known), given.take("args", op) or {}) if op else ({}, {})
    if name in known:
        given.refuse("name", f"{name} is already the name of an input or a step")
    known += [name] if name else []
    for arg in op.args if op and not given.found else ():
        if arg.default is REQUIRED and arg.name not in args:
            given.refuse("args", f"{op.name} needs the argument {arg.name!r}")
    given.finish()
    return Step.of(name, op.name, sources, args)


def _steps(node: Any, inputs: Any) -> tuple[Step, ...]:
    if not isinstance(node, Seq) or not 0 < len(node) <= limits.STEPS:
        raise Wrong(f"expected a list of 1 to {limits.STEPS} steps, each starting with '- '")
    known = list(inputs)
    steps = fields.each(node, _step, known)
    read = {source for step in steps for source in step.reads}
    if idle := [name for name in known[:-1] if name not in read]:
        raise Wrong(f"no step reads {idle[0]}, and only the last step is the result")
    return steps


STEPS = Kind(_steps, {"type": "array", "items": fields.either(STEP.schema), "minItems": 1}, waits=True)
CONSTANTS = list_of(TEXT)


def read_graph(case: Given) -> GraphOp | None:
    """None if the case has a mistake that leaves no graph."""
    inputs = case.node.get("inputs")
    if not (isinstance(inputs, Map) and inputs):
        if inputs == {}:
            case.refuse("inputs", "a graph needs at least one input")
        return None
    before, names = len(case.found), [name for name in inputs if inputs[name] is not None]
    for name in names:
        case.read("inputs", lambda _, name=name: _name(name))
    steps = case.take("steps", names)
    constants = case.values["constants"] or ()
    for name in constants:
        if name not in names:
            case.refuse("constants", f"constants: {unknown('input', name, names)}")
    for key in ("op", "formula", "args", "out", "spread"):
        if case.has(key):
            case.refuse(key, f"a case with steps has no {key}")
    if len(case.found) > before:
        return None
    listed = tuple([name for name in names if name in constants])
    return graph_op(Graph(tuple(names), steps, listed, case.values["dynamic"]))


def graph_keys(graph: Graph) -> Mapping[str, Any]:
    """As a case file holds it."""
    steps = [
        STEP.write(
            {
                "name": step.name,
                "op": step.op,
                "inputs": gather_lists(dict(step.sources)),
                "args": plain(arguments_table(step.declaration.signature).write(dict(step.args))) or None,
            }
        )
        for step in graph.steps
    ]
    return {"steps": steps, "constants": sorted(graph.constants) or None, "dynamic": graph.dynamic}
