"""The keys of a case, and how one is read once its defaults and matrix values are in place."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from opconform.adapters.names import nearest, shown, unknown
from opconform.case import UPSTREAM_OF_ONES, Case, Claims
from opconform.casefile import fields
from opconform.casefile.fields import TEXT, TRUTHS, Kind, choice, one_of, remembered
from opconform.casefile.matrix import MATRIX
from opconform.casefile.mistakes import Wrong
from opconform.casefile.signatures import ARGUMENTS, EXPECT, INPUTS
from opconform.casefile.steps import CONSTANTS, STEPS, read_graph
from opconform.casefile.syntax import Map, scalar
from opconform.casefile.tables import Given, Key, Table
from opconform.casefile.tensors import DESTINATION, UPSTREAM, Written
from opconform.reference import OPS, SWITCHES, Catalogue, MalformedCall
from opconform.reference.op import Op
from opconform.tolerance import Tolerance, parse_tolerance

# A function is called only for a case that names no bundled op, so that others need not wait for it.
Ops = Catalogue | Callable[[], Catalogue]

_PASS_IT = "pass the file that declares it, as in `-b my_kernels.py`"


def resolved(catalogue: Ops) -> Catalogue:
    return catalogue() if callable(catalogue) else catalogue


def _op(name: Any, catalogue: Ops) -> Op:
    if isinstance(name, str) and name in OPS:
        return OPS[name]
    ops = resolved(catalogue)
    if isinstance(name, str) and not nearest(name, ops, 0.8):
        raise Wrong(
            f"{unknown('op', name, ops)}{'' if nearest(name, ops) else '.'} If it is your own, {_PASS_IT}"
        )
    return ops[choice(name, "op", ops)]


def _formula(value: Any, catalogue: Ops) -> Op:
    name, own = fields.text(value), resolved(catalogue).own
    if name in own:
        return own[name]
    close = nearest(name, own)
    hint = f"did you mean {close!r}? If not, {_PASS_IT}" if close else _PASS_IT
    raise Wrong(f"unknown formula {shown(name)}; {hint}")


def read_name(value: Any) -> str:
    name = fields.text(value).strip("\n")
    if any(character < " " and character != "\t" for character in name):
        raise Wrong("a name must be one line of text")
    return name


_POLICY = one_of("tolerance", ("derived", "exact", "torch"))
_BOUNDS = Table(dict.fromkeys(["ulp", "rtol", "atol"], Key(fields.REAL)))


@remembered
def _tolerance(node: Any) -> Tolerance:
    if isinstance(node, str):
        return Tolerance(_POLICY.read(node))
    if isinstance(node, Map):
        given = Given(_BOUNDS, node, "tolerance")
        given.finish()
        node = {key: given.values[key] for key in node}
    try:
        return parse_tolerance(node)
    except ValueError as error:
        raise Wrong(str(error)) from None


def _answer(answers: list[str], value: Any) -> str:
    """An answer is a word, even one that YAML reads as something else, such as `true`, `1` or `nan`."""
    for answer in answers:
        if value == answer or (not isinstance(value, str) and value == TRUTHS.get(answer, scalar(answer))):
            return answer
    found: str = choice(value if isinstance(value, str) else shown(value), "answer", answers)
    return found


@lru_cache(1)
def _dialect_table(*switches: str) -> Table:
    """An op that is declared later may add a switch."""
    keys = {}
    for name in switches:
        answers = list(SWITCHES[name].answers)
        keys[name] = Key(Kind(partial(_answer, answers), {"enum": answers}), SWITCHES[name].question)
    return Table(keys, "switch")


@remembered
def read_dialect(node: Any) -> dict[str, str]:
    given = Given(_dialect_table(*SWITCHES), node, "dialect")
    for name in SWITCHES.keys() & node:
        if node[name] is None:
            given.refuse(name, f"{name}: choose from {', '.join(SWITCHES[name].answers)}")
    given.finish()
    return {name: given.values[name] for name in node}


CASE = Table(
    {
        "name": Key(TEXT.read_by(read_name, waits=True), "Unique for the op. It is part of the case's id."),
        "op": Key(TEXT.read_by(_op, waits=True), "See `opconform list ops`."),
        "formula": Key(TEXT.read_by(_formula, waits=True), "In place of `op`: the name of your own formula."),
        "note": Key(TEXT, default=""),
        "matrix": Key(MATRIX, "One case for each combination; use `$name`."),
        "inputs": Key(INPUTS, "By name.", required=True),
        "args": Key(ARGUMENTS, "By name."),
        "steps": Key(STEPS, "In place of `op` and `args`: a graph of ops. The last step is the result."),
        "constants": Key(CONSTANTS, "With `steps`: the inputs whose values a compiler may know."),
        "dynamic": Key(fields.TRUTH, "With `steps`: a compiler is not told the sizes.", False),
        "out": Key(DESTINATION, "A supplied destination, or the input that the result replaces."),
        "grad": Key(UPSTREAM, "true for an upstream of ones, or the upstream."),
        "repeat": Key(fields.TRUTH, "Call on other values in the same memory first.", False),
        "spread": Key(fields.NATURAL, "The library gets so many rows, with the case's own among zeros.", 0),
        "tolerance": Key(Kind(_tolerance, {"anyOf": [_POLICY.schema, _BOUNDS.schema]})),
        "dialect": Key(Kind(read_dialect, _dialect_table(*SWITCHES).schema), "Switch values assumed.", {}),
        "seed": Key(fields.NATURAL, "Seeds the named fills in place of the case's id."),
        "expect": Key(EXPECT, "Checked against the reference before any backend runs."),
    }
)


def read_case(
    node: Any, prefix: str | None, title: str, origin: str, path: Path, catalogue: Ops = OPS
) -> Case:
    """The id is `prefix`, by default the op, then a slash and `title`. Raises Wrong."""
    case, folder = Given(CASE, node, "case"), _folder(path)
    op = read_graph(case) if case.has("steps") else _single_op(case, catalogue)
    inputs: dict[str, Written] = case.take("inputs", op, folder) or {}
    first = next(iter(inputs.values())).parts if inputs else {}
    given = case.take("args", op) if case.has("args") and not case.has("steps") else {}
    if op and first and given is not None and not case.misspelt("args"):
        try:
            args = op.bind(given, first["dtype"], first["shape"])
        except MalformedCall as error:
            case.refuse("args", str(error))
    claims: Claims | None = case.take("expect", op, str(path))
    upstream = case.take("grad", folder, first.get("dtype"))
    if claims and any(name.startswith("grad.") for name in claims.outputs):
        if upstream is False:
            case.refuse("grad", "grad is false, but a gradient is expected")
        upstream = upstream or True
    if upstream and op and not op.differentiable:
        case.refuse("grad" if case.has("grad") else "expect", f"{op.name} has no gradient")
    if case.has("steps") and any(one.parts["layout"] == "coo" for one in inputs.values()):
        case.refuse("inputs", "a graph cannot hold a sparse tensor")
    values, out = case.values, case.values["out"]
    if out and out.input and op and inputs and out.input not in inputs:
        case.refuse("out", f"out: {unknown('input', out.input, inputs)}")
    case.finish()
    assert op

    identifier = f"{prefix or op.name}/{title}"
    base = identifier if values["seed"] is None else str(values["seed"])
    specs = {name: written.seeded(f"{base}/{name}") for name, written in inputs.items()}
    if not (claims and claims.error):
        for tensor in (*specs.values(), out):
            if tensor and tensor.shape and min(tensor.shape) < 0:
                cause = "a negative dimension is allowed only with `expect: {error: shape}`"
                case.refuse("out" if tensor is out else "inputs", cause)
        case.finish()
    if claims and claims.outputs:
        claims = replace(claims, written={name: one.numbers for name, one in inputs.items() if one.numbers})
    grad = UPSTREAM_OF_ONES if upstream is True else upstream.seeded(f"{base}/grad") if upstream else None
    return Case(
        identifier,
        op.name,
        specs,
        args,
        out,
        grad,
        repeat=values["repeat"],
        tolerance=values["tolerance"],
        dialect=values["dialect"],
        claims=claims,
        origin=origin,
        note=values["note"],
        declaration=op,
        spread=values["spread"],
    )


def _single_op(case: Given, catalogue: Ops) -> Op | None:
    op: Op | None = case.take("op", catalogue)
    if case.misspelt("steps"):
        return op
    if case.has("formula"):
        op = case.take("formula", catalogue)
        if case.has("op"):
            case.refuse("formula", "the case has both op and formula; keep one")
    elif not op and not case.misspelt("formula"):
        case.require("op")
    for key in ("constants", "dynamic"):
        if case.has(key):
            case.refuse(key, f"{key} applies only to a case with steps")
    return op


@lru_cache(1)
def _folder(path: Path) -> Path:
    """One object for all the cases of a file, which `remembered` then knows at a glance."""
    return path.parent
