"""Triton's code generator, less the work that only a debugger needs.

Triton gives each op a column and the name of its variable. Making, inlining, printing and reading those take
a third of a kernel's time in the compiler, and a finding needs only the line.
"""

import ast
import functools
from collections.abc import Callable
from typing import Any

from triton.compiler.code_generator import CodeGenerator
from triton.compiler.errors import CompilationError

from opconform.simulator import budget
from opconform.simulator.errors import TooLarge

_NO_OPS = (ast.Name, ast.Constant, ast.Load, ast.Store, ast.arg)  # visiting these emits nothing
_NODE = 10_000  # the lanes that take as long to run as a node of the source takes to compile

# The generator reads a tree and never changes it, so each specialisation of a function can have the same.
parse = functools.lru_cache(1024)(ast.parse)


class LineGenerator(CodeGenerator):
    """An op's location is the line on which its expression starts."""

    cur_node: Any
    _visited = 0
    _line = 1  # of the node that is being visited, counted from the function's `def`

    def visit(self, node: Any) -> Any:
        if node is None:
            return None
        kind: Any = type(node)
        outer_node, outer_line = self.cur_node, self._line
        self.cur_node = node
        self._visited += 1
        # Apart from the launches' work, so that what is refused does not depend on what was compiled before.
        if not self._visited % 1024 and (limit := budget.current()) and self._visited * _NODE > limit.lanes:
            raise TooLarge("a kernel that unrolls so far within the time limit")
        if located := kind not in _NO_OPS:
            self._locate(getattr(node, "lineno", outer_line))
        try:
            result = _visitor(kind)(self, node)
        except (CompilationError, TooLarge):
            raise
        except Exception as error:
            raise CompilationError(self.jit_fn.src, self.cur_node, repr(error)) from None
        self.cur_node = outer_node
        if located:
            self._locate(outer_line)
        return result

    def _locate(self, line: int) -> None:
        self._line = line
        self.builder.set_loc(self.file_name, self.begin_line + line, 0)

    def _maybe_set_loc_to_name(self, value: Any, name: str) -> None:
        """No value gets a name."""


@functools.cache
def _visitor(kind: type) -> Callable[[Any, Any], Any]:
    return getattr(CodeGenerator, f"visit_{kind.__name__}", CodeGenerator.generic_visit)
