"""A problem in KernelBench's form, at sizes other than those that its file states.

Its sizes are the whole numbers in its top-level assignments, in `get_inputs` and in `get_init_inputs`.
"""

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch

from opconform.adapters.user.options import DeclarationError

_MAKERS = ("get_inputs", "get_init_inputs")


@dataclass(frozen=True)
class Problem:
    source: bytes
    file: str
    # Counts of groups or heads that follow a size: the count, the size, and how much of it each has.
    counts: tuple[tuple[str, str, int], ...] = ()

    @property
    def numbers(self) -> Mapping[str, int]:
        """As the file states them. Each is named after its variable."""
        return _compiled(self.source, self.file)[1]

    def names(self, numbers: Mapping[str, int], device: str) -> dict[str, Any]:
        """The file's globals, had it stated these numbers."""
        numbers = {**self.numbers, **numbers}
        for count, size, each in self.counts:
            numbers[count], rest = divmod(numbers[size], each)
            if rest:
                raise ValueError(f"{size} must be a multiple of {each}")
        names: dict[str, Any] = {
            "__name__": "problem",
            "__file__": self.file,
            "__numbers__": numbers,
        }
        names |= {"__device__": device, "__tensor__": _tensor}
        exec(_compiled(self.source, self.file)[0], names)
        if missing := [name for name in ("Model", *_MAKERS) if name not in names]:
            raise DeclarationError(f"{self.file} has no {missing[0]}, so it is not in KernelBench's form")
        return names

    def made(self, numbers: Mapping[str, int], device: str, what: Any) -> Any:
        """What the function of that name gives; or for a class, an instance. Each has the same seed."""
        with torch.random.fork_rng([]), torch.device(device):
            torch.default_generator.manual_seed(0)
            names = self.names(numbers, device)
            if what in _MAKERS:
                return list(names[what]())
            given = names["get_init_inputs"]()
            return names.get(what, what)(*given)


def _tensor(*given: Any) -> Any:
    """`torch.Tensor(rows, cols)` would allocate whatever the default device."""
    return torch.empty(given) if given and all(type(one) is int for one in given) else torch.Tensor(*given)


@functools.lru_cache(16)
def _compiled(source: bytes, file: str) -> tuple[CodeType, dict[str, int]]:
    tree, numbers = ast.parse(source, file), _Numbers()
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) or getattr(statement, "name", "") in _MAKERS:
            numbers.visit(statement)
    tree = ast.fix_missing_locations(_Devices().visit(tree))
    return compile(tree, file, "exec", dont_inherit=True), numbers.found


def _expression(source: str, like: ast.AST) -> Any:
    tree = ast.parse(source, mode="eval").body
    for node in ast.walk(tree):
        ast.copy_location(node, like)
    return tree


class _Numbers(ast.NodeTransformer):
    """Replaces each by a look-up. A number in a sum or a product with a variable is no size by itself."""

    def __init__(self) -> None:
        self.found: dict[str, int] = {}

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> ast.AST:
        if node.value:
            node.value = self._named(
                node.value, node.targets[0] if isinstance(node, ast.Assign) else node.target
            )
        return node

    visit_AnnAssign = visit_Assign

    def visit_Constant(self, node: ast.expr) -> Any:
        return self._number(node, "size") or node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        for side in (node.left, node.right):
            if _constant(side) is None:
                self.visit(side)
        return self._number(node, "size") or node

    def _named(self, value: ast.expr, target: ast.expr) -> Any:
        if isinstance(value, ast.Tuple | ast.List):
            parts = [ast.Name(f"{getattr(target, 'id', 'size')}_{at}") for at in range(len(value.elts))]
            targets = target.elts if len(getattr(target, "elts", ())) == len(parts) > 0 else parts  # type: ignore[attr-defined]
            value.elts = list(map(self._named, value.elts, targets))
            return value
        return self._number(value, getattr(target, "id", "size")) or self.visit(value)

    def _number(self, node: ast.expr, wanted: str) -> Any:
        if (value := _constant(node)) is None or value < 2:
            return None
        name = next(
            one
            for one in (wanted, *[f"{wanted}{n + 2}" for n in range(len(self.found))])
            if one not in self.found
        )
        self.found[name] = value
        return _expression(f"__numbers__[{name!r}]", node)


def _constant(node: ast.expr) -> int | None:
    parts = [one for one in ast.walk(node) if not isinstance(one, ast.BinOp | ast.operator)]
    if not all(isinstance(one, ast.Constant) and type(one.value) is int for one in parts):
        return None
    value = eval(compile(ast.Expression(node), "", "eval"))
    return value if type(value) is int else None


class _Devices(ast.NodeTransformer):
    """Whatever device the file names, it gets ours."""

    def visit_Constant(self, node: ast.Constant) -> Any:
        return _expression("__device__", node) if node.value in ("cuda", "cuda:0", "cpu") else node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "cuda":
            node.func.attr, node.args, node.keywords = "to", [_expression("__device__", node)], []
        elif ast.unparse(node.func) in ("torch.Tensor", "torch.FloatTensor"):
            node.func = _expression("__tensor__", node)
        return node
