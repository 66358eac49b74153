"""Read one case, once its defaults and matrix values are in place."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from opconform.adapters.names import nearest, shown, unknown
from opconform.case import UPSTREAM_OF_ONES, Case, Claims, TensorSpec, seed_for
from opconform.casefile import fields, limits
from opconform.casefile.fields import ARG_ALIASES, TRUTHS, Fields, choice, each, remembered, renamed
from opconform.casefile.mistakes import Wrong
from opconform.casefile.syntax import Map, Seq, scalar
from opconform.casefile.tensors import Written, read_destination, read_shape, read_tensor
from opconform.casefile.values import Nested, nested
from opconform.casefile.writing import plain
from opconform.generation.fills import FILLS
from opconform.reference import OPS, SWITCHES, MalformedCall
from opconform.reference.model.call import ErrorKind
from opconform.reference.model.catalogue import Catalogue
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.signature import Arg
from opconform.reference.op import Op
from opconform.tolerance import Tolerance, parse_tolerance

CASE_KEYS = dict.fromkeys(
    [
        "name",
        "op",
        "formula",
        "note",
        "matrix",
        "inputs",
        "args",
        "out",
        "grad",
        "expect",
        "tolerance",
        "dialect",
        "repeat",
        "seed",
    ]
)
ERRORS = get_args(ErrorKind)
OUTPUTS = tuple(dict.fromkeys(["values", *(name for op in OPS.values() for name in op.outputs)]))
EXPECT_KEYS = (*OUTPUTS, "dtype", "shape", "grad", "error")
_PASS_IT = "pass the file that declares it, as in `-b my_kernels.py`"
POLICIES = ("derived", "exact", "torch")


# A function is called only for a case that names no bundled op, so that others need not wait for it.
Ops = Catalogue | Callable[[], Catalogue]


def read_case(
    node: Any, prefix: str | None, title: str, origin: str, path: Path, catalogue: Ops = OPS
) -> Case:
    """The id is `prefix`, by default the op, then a slash and `title`. Raises Wrong."""
    case = Fields(node, "case", CASE_KEYS)
    case.require("formula" if case.has("formula") else "op", "inputs")
    if case.has("op") and case.has("formula"):
        case.refuse("formula", "the case has both op and formula; keep one")
    folder = _folder(path)
    op = case.read("op", _op, catalogue) or case.read("formula", _formula, catalogue)
    inputs: dict[str, Written] = case.read("inputs", remembered, _inputs, op, folder)
    given = case.read("args", remembered, _args, op, default=None if case.has("args") else {})
    out = case.read("out", remembered, read_destination)
    if out and out.input and inputs and out.input not in inputs:
        case.refuse("out", f"out: {unknown('input', out.input, inputs)}")
    claims: Claims | None = case.read("expect", remembered, _claims, op, str(path))
    tolerance = case.read("tolerance", remembered, _tolerance)
    dialect = case.read("dialect", remembered, read_dialect, default={})
    repeat = case.read("repeat", fields.truth, default=False)
    seed, note = case.read("seed", fields.seed), case.read("note", fields.text, default="")
    first = next(iter(inputs.values())).parts if inputs else {}
    upstream = case.read("grad", _upstream, folder, first.get("dtype"))
    if op and first and given is not None and not case.misspelt("args"):
        try:
            args = op.bind(given, first["dtype"], first["shape"])
        except MalformedCall as error:
            case.refuse("args", str(error))
    if claims and any(name.startswith("grad.") for name in claims.outputs):
        if upstream is False:
            case.refuse("grad", "grad is false, but a gradient is expected")
        upstream = upstream or True
    if upstream and op and not op.differentiable:
        case.refuse("grad" if case.has("grad") else "expect", f"{op.name} has no gradient")
    case.finish()
    assert op

    identifier = f"{prefix or op.name}/{title}"
    base = identifier if seed is None else str(seed)
    specs = {name: _seeded(written, base, name) for name, written in inputs.items()}
    if not (claims and claims.error):
        for tensor in (*specs.values(), out):
            if tensor and tensor.shape and min(tensor.shape) < 0:
                cause = "a negative dimension is allowed only with `expect: {error: shape}`"
                case.refuse("out" if tensor is out else "inputs", cause)
        case.finish()
    if claims and claims.outputs:
        numbers = {name: written.numbers for name, written in inputs.items() if written.numbers}
        claims = Claims(
            claims.error, claims.dtype, claims.shape, claims.outputs, claims.file, claims.lines, numbers
        )
    grad = UPSTREAM_OF_ONES if upstream is True else _seeded(upstream, base, "grad") if upstream else None
    return Case(
        identifier,
        op.name,
        specs,
        args,
        out,
        grad,
        repeat,
        tolerance,
        dialect,
        claims,
        origin,
        note,
        declaration=op,
    )


def _op(name: Any, catalogue: Ops) -> Op:
    if isinstance(name, str) and name in OPS:
        return OPS[name]
    ops = catalogue() if callable(catalogue) else catalogue
    if isinstance(name, str) and not nearest(name, ops):
        raise Wrong(f"unknown op {shown(name)}; see `opconform list ops`, or if it is your own, {_PASS_IT}")
    return ops[choice(name, "op", ops)]


def _formula(name: Any, catalogue: Ops) -> Op:
    own = (catalogue() if callable(catalogue) else catalogue).own
    if not isinstance(name, str) or name in own:
        return own[choice(name, "formula", own)]
    raise Wrong(
        f"{unknown('formula', name, own)} Or {_PASS_IT}"
        if nearest(name, own)
        else f"unknown formula {shown(name)}; {_PASS_IT}"
    )


@functools.lru_cache(1)
def _folder(path: Path) -> Path:
    """One object for all the cases of a file, which `remembered` then knows at a glance."""
    return path.parent


def _seeded(written: Written, base: str, name: str) -> TensorSpec:
    return written.spec or TensorSpec(**written.parts, seed=seed_for(f"{base}/{name}"))


def _inputs(node: Any, op: Op | None, folder: Path) -> dict[str, Written]:
    if op is None:
        # The op's own mistake is reported; those in its tensors can still be found.
        loose = Fields(node, "inputs", node if isinstance(node, Map) else ["x"])
        for name in node:
            loose.read(name, each if isinstance(node[name], Seq) else _one, read_tensor, name, folder)
        loose.finish()
        return {}
    inputs = Fields(node, op.name, [one.name for one in op.inputs], "input")
    found = {}
    for one in op.inputs:
        if not one.optional:
            inputs.require(one.name)
        if not one.many:
            if written := inputs.read(one.name, read_tensor, one.name, folder):
                found[one.name] = written
        elif node.get(one.name) == []:
            inputs.refuse(one.name, f"{one.name} needs at least one tensor")
        else:
            tensors = inputs.read(one.name, each, read_tensor, f"a tensor of {one.name}", folder, default=())
            found |= {f"{one.name}[{index}]": written for index, written in enumerate(tensors)}
    if sum([written.bytes for written in found.values()]) > limits.TENSOR_BYTES:
        inputs.refuse("", f"the inputs together are larger than the limit of {limits.TENSOR_BYTES >> 30} GiB")
    inputs.finish()
    return found


def _one(node: Any, reader: Callable[..., Any], *more: Any) -> Any:
    return reader(node, *more)


def _args(node: Any, op: Op | None) -> dict[str, Any] | None:
    if op is None:
        return None
    names = [arg.name for arg in op.args]
    aliases = {alias: name for alias, name in ARG_ALIASES.items() if alias not in names}
    args = Fields(renamed(node, aliases), op.name, names, "argument")
    given = {arg.name: args.read(arg.name, read_argument, arg) for arg in op.args if args.has(arg.name)}
    for arg in op.args:
        if None in arg.examples and args.node.get(arg.name, 0) is None:
            given[arg.name] = None
        # Null must not quietly become the last axis where the writer meant all of them.
        elif arg.kind == "axis" and arg.default is not None and args.node.get(arg.name, 0) is None:
            args.refuse(arg.name, f"{arg.name}: {op.name} needs one axis, not null")
    args.finish()
    return given


def read_argument(value: Any, arg: Arg) -> Any:
    if arg.kind == "choice":
        return _chosen(value, arg)
    if value == "none" and arg.default is None:
        return None
    match arg.kind:
        case "axes" | "integers":
            return each(value, fields.whole) if isinstance(value, Seq) else fields.whole(value)
        case "axis":
            if isinstance(value, Seq):
                raise Wrong("this op takes one axis, not a list")
            return fields.whole(value)
        case "integer":
            return fields.whole(value)
        case "bool":
            return fields.truth(value)
        case "dtype":
            return fields.dtype(value)
        case "number":
            return fields.real(value)
        case "numbers":
            return each(value, fields.real)


def _chosen(value: Any, arg: Arg) -> Any:
    """A declared value is found by how it is written, since YAML may have no form for it, as for a dtype."""
    for read in (plain, lambda one: scalar(plain(one)) if isinstance(plain(one), str) else one):
        for one in (*arg.examples, arg.default):
            if repr(read(one)) == repr(value):
                return one
    if isinstance(value, Map):
        raise Wrong("expected a single value or a list, not a mapping")
    return tuple([_chosen(item, Arg("", "choice")) for item in value]) if isinstance(value, Seq) else value


def _upstream(node: Any, folder: Path, input_dtype: str | None) -> Written | bool:
    if not isinstance(node, Map | Seq):
        return fields.truth(node)
    # The engine rounds the upstream to the result's dtype, so written numbers must not be rounded before.
    named = isinstance(node, Map) and isinstance(node.get("fill"), str) and node["fill"] in FILLS
    return read_tensor(node, "grad", folder, input_dtype if named and input_dtype in FLOATS else "float64")


def _claims(node: Any, op: Op | None, file: str) -> Claims:
    names = dict.fromkeys([*OUTPUTS, *(op.outputs if op else ())])
    expect = Fields(node, "expect", [*names, *EXPECT_KEYS[len(OUTPUTS) :]])
    outputs = {name: found for name in names if (found := expect.read(name, nested))}
    lines = dict(node.lines)
    if op:
        if op.name == "is_coalesced" and "coalesced" in outputs and "values" not in outputs:
            outputs["values"], lines["values"] = outputs.pop("coalesced"), lines["coalesced"]
        for name in outputs.keys() - set(op.outputs):
            expect.refuse(name, f"{op.name} has no output {name!r}, only {', '.join(op.outputs)}")
        for name, (line, found) in expect.read("grad", _gradients, op, default={}).items():
            outputs[f"grad.{name}"], lines[f"grad.{name}"] = found, line or lines["grad"]
    error = expect.read("error", choice, "kind of error", ERRORS)
    if error and (others := [key for key in node if key != "error" and expect.has(key)]):
        expect.refuse("error", f"a call that is refused has no {others[0]}; expect one or the other")
    dtype, shape = expect.read("dtype", fields.dtype), expect.read("shape", read_shape)
    expect.finish()
    return Claims(error, dtype, shape, outputs, file, lines)


def _gradients(node: Any, op: Op) -> dict[str, tuple[int, Nested]]:
    """Each with its line, by the input's name. Bare values are those of the first input."""
    if not isinstance(node, Map) and not op.inputs[0].many:
        return {op.inputs[0].name: (0, nested(node))}
    gradients = Fields(node, "expect.grad", [one.name for one in op.inputs], "input")
    found = {}
    for one in op.inputs:
        if one.many:
            for index, values in enumerate(gradients.read(one.name, each, _nested_or_null, default=())):
                found[f"{one.name}[{index}]"] = node.lines[one.name], values
        else:
            found[one.name] = node.lines.get(one.name), gradients.read(one.name, nested)
    gradients.finish()
    return {name: claim for name, claim in found.items() if claim[1]}


def _nested_or_null(node: Any) -> Nested | None:
    return None if node is None else nested(node)


def _tolerance(node: Any) -> Tolerance:
    if isinstance(node, str):
        return Tolerance(choice(node, "tolerance", POLICIES))
    if isinstance(node, Map):
        given = Fields(node, "tolerance", ("ulp", "rtol", "atol"))
        node = {key: given.read(key, fields.real) for key in node}
        given.finish()
    try:
        return parse_tolerance(node)
    except ValueError as error:
        raise Wrong(str(error)) from None


def read_dialect(node: Any) -> dict[str, str]:
    dialect = Fields(node, "dialect", SWITCHES, "switch")
    for name in node:
        if name in SWITCHES and node[name] is None:
            dialect.refuse(name, f"{name}: choose from {', '.join(SWITCHES[name].answers)}")
    answers = {name: dialect.read(name, _answer, name) for name in node if name in SWITCHES}
    dialect.finish()
    return answers


def _answer(value: Any, switch: str) -> str:
    """An answer is a word, even one that YAML reads as something else, such as `true` or `1`."""
    answers = SWITCHES[switch].answers
    for answer in answers:
        if value == answer or (not isinstance(value, str) and value == TRUTHS.get(answer, scalar(answer))):
            return answer
    found: str = choice(value if isinstance(value, str) else shown(value), "answer", answers)
    return found
