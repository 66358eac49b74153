"""Lines of source with their variables written out, and the lines of a graph's steps as one function."""

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

FUNCTION = "graph"


@dataclass(frozen=True)
class StepLine:
    name: str
    line: str
    outputs: int  # how many values the line gives, of which the step's is the first
    # What each variable of the line stands for: a value of the graph, a list of them, or a literal.
    values: Mapping[str, str | list[str]]
    literals: Mapping[str, str]


class _Inline(ast.NodeTransformer):
    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources = sources

    def visit_Name(self, node: ast.Name) -> ast.expr:
        known = self.sources.get(node.id)
        return node if known is None else ast.parse(known, mode="eval").body

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(self.sources.get(node.arg, node.arg))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """A graph has no destinations, so its lines need not say so."""
        if FUNCTION in self.sources:
            node.keywords = [
                one for one in node.keywords if (one.arg, ast.unparse(one.value)) != ("out", "out")
            ]
        return self.generic_visit(node)


def inlined(source: str, literals: Mapping[str, str]) -> str:
    """With the variables written out whose values are known."""
    return ast.unparse(_Inline(literals).visit(ast.parse(source)))


def _assigned(line: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(line)))
    stored = {one.id for one in nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
    return stored | {one.arg for one in nodes if isinstance(one, ast.arg)}


def global_names(steps: Sequence[StepLine]) -> set[str]:
    """What the lines take from the adapter's header, or from Python."""
    return {
        node.id
        for step in steps
        for node in ast.walk(ast.parse(step.line))
        if isinstance(node, ast.Name) and node.id not in {*step.values, *step.literals, *_assigned(step.line)}
    }


def function_source(
    steps: Sequence[StepLine], parameters: Collection[str], numbers: Mapping[str, str]
) -> str:
    """`numbers` has the literal of each input that is a Python number. Other inputs are read from outside."""
    reserved = global_names(steps)
    taken = reserved | {*parameters, *[step.name for step in steps]}

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    spelt = {**numbers, **{step.name: fresh(step.name) for step in steps if step.name in reserved}}
    imports: list[str] = []
    body = []
    for step in steps:
        sources = {FUNCTION: FUNCTION, **step.literals}
        for variable, given in step.values.items():
            listed = [spelt.get(one, one) for one in ([given] if isinstance(given, str) else given)]
            sources[variable] = listed[0] if isinstance(given, str) else f"[{', '.join(listed)}]"
        for variable in sorted(_assigned(step.line)):
            own = fresh(f"{step.name}_{variable}")
            body += [f"{own} = {sources[variable]}"] if variable in sources else []
            sources[variable] = own
        *statements, expression = [inlined(part, sources) for part in step.line.split("; ")]
        # An import inside the function would make the library's name a local one.
        imports += [one for one in statements if one.startswith(("import ", "from "))]
        statements = [one for one in statements if one not in imports]
        result = spelt.get(step.name, step.name)
        body += [*statements, f"{result}{', *_' * (step.outputs > 1)} = {expression}"]
    lines = [f"def {FUNCTION}({', '.join(parameters)}):", *body, f"return {result}"]
    return "\n".join([*dict.fromkeys(imports), "\n    ".join(lines)])
