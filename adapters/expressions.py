"""A base for adapters of Python libraries, in which each op is one line of source.

The line is compiled once and run, and `script` prints the same line with the arguments written out, so
a bug report shows the very call that was judged. A line may use:

- each input by name (`x`, `weight`, the list `xs`), or None if it is left out; one in
  `Scope.scalars` may be a Python number;
- each argument of the op by name, with `dtype` as the library's own dtype object;
- `out`, the destination or None, and `grad`, the upstream gradient;
- whatever `header` defines.

Its value is the op's output, or a tuple if its scope has several. Statements may come first, after each "; ".

With `takes_graphs`, the lines of a graph's steps become one function, and the graph's line is a call of that.
"""

import builtins
import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import ml_dtypes
import numpy as np

from opconform.adapters.contract import NOT_THE_LIBRARYS, Adapter, Answer, Fault, Refusal, Unsupported
from opconform.adapters.exceptions import is_breakdown, is_refusal, said
from opconform.adapters.inlining import FUNCTION, StepLine, function_source, global_names, inlined
from opconform.adapters.memory import Placed
from opconform.reference import Call
from opconform.reference.graphs import GraphCall, StepCall
from opconform.reference.model.call import gather_lists
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.op import Op

# A line, or a function that picks one where the library spells some calls differently.
Line = str | Callable[[Call], str]


def variable(name: str) -> str:
    """The Python variable for an output or input: "grad.xs[0]" becomes `grad_xs_0`."""
    return re.sub(r"\W+", "_", name).rstrip("_")


def differentiated(call: Call) -> list[str]:
    """The inputs whose gradients the call asks for."""
    if not call.grad:
        return []
    floats = [name for name, tensor in call.inputs.items() if tensor.dtype in FLOATS and not tensor.is_scalar]
    return [name for name in floats if not call.declaration.signature.input(name).constant]


def leaf_names(call: Call) -> list[str]:
    """The tensors to differentiate by. For a sparse input that is its values, as they were given."""
    return [f"{name}_values" if call.inputs[name].layout == "coo" else name for name in differentiated(call)]


@dataclass(frozen=True)
class _Program:
    source: str  # assigns one variable for each output
    outputs: tuple[str, ...]
    absent: dict[str, None]  # what the line may name though a call need not have it
    dtype_arguments: tuple[str, ...]
    function: Callable[..., tuple[Any, ...]]


class ExpressionAdapter(Adapter):
    """Set the three attributes and `declaration`. Override `differentiate` if the library has gradients."""

    # Run once, and printed at the top of each script. It defines `to_library(array)` and
    # `to_numpy(tensor)`, and may use `np` and `ml_dtypes`.
    header: str
    dtype_source: str  # such as "torch.{}"
    lines: Mapping[str, Line]
    # A graph's function reads its constants from outside, and not as parameters.
    closes_over_constants = False
    runs_uncompiled = False  # a compiler's script also calls a graph's function as it is, and prints both

    def line(self, call: Call) -> str:
        line = self.lines[call.op]
        return line if isinstance(line, str) else line(call)

    def evaluate(self, targets: str, expression: str, call: Call) -> str:
        """Source that assigns the expression to `targets`. Override it to wrap the call, as in a compiler.

        Like `differentiate`, it may depend on the call's op, its inputs' names, which of them are Python
        numbers, and whether it is sparse or has a destination or an upstream. The result is cached by those.
        """
        return f"{targets} = {expression}"

    def differentiate(self, targets: str, expression: str, call: Call) -> str:
        """As `evaluate`, and also assigns `grad_NAME` for each name in `differentiated(call)`."""
        raise NotImplementedError

    def spell_dtype(self, dtype: str) -> str:
        return self.dtype_source.format(dtype)

    def load(self, name: str, call: Call) -> str:
        """The expression with which a script makes the library's tensor for an input, "out" or "grad"."""
        shared = call.out.input if name == "out" and call.out else None
        return shared or f"to_library(arrays[{name!r}])"

    def loads(self, call: Call) -> dict[str, str]:
        """Each tensor that `run_on` gets, by name, with the expression that makes it in a script."""
        loads = {name: self.load(name, call) for name in [*call.tensors, *["out"] * bool(call.out)]}
        return loads | {name: literal(number) for name, number in call.scalars.items()}

    def refuses(self, error: Exception) -> bool:
        return is_refusal(error)

    def run(self, call: Call, memory: dict[str, Placed]) -> Answer:
        to_library = self.namespace["to_library"]
        tensors = {name: to_library(placed.stored) for name, placed in memory.items()}
        if call.out and call.out.input:
            tensors["out"] = tensors[call.out.input]
        return self.run_on(call, tensors)

    def run_on(self, call: Call, tensors: Mapping[str, Any]) -> Answer:
        """Run the line on the library's own tensors, named as in `memory`."""
        program = self._program(call)
        variables = {**program.absent, **call.args, **gather_lists(tensors), **call.scalars}
        for name in program.dtype_arguments:
            variables[name] = variables[name] and self._dtype(variables[name])
        try:
            results = program.function(**variables)
        except NOT_THE_LIBRARYS:
            raise
        except Exception as error:
            if is_breakdown(error):
                raise Fault(said(error)) from error
            if self.refuses(error):
                raise Refusal(said(error)) from error
            raise
        return Answer(dict(zip(program.outputs, map(self.namespace["to_numpy"], results), strict=True)))

    def script(self, call: Call) -> str:
        program = self._program(call)
        loads = gather_lists(self.loads(call))
        literals = self._literals(call)
        outputs = ", ".join(f"{name!r}: to_numpy({variable(name)})" for name in program.outputs)
        statements = [
            *[
                f"{name} = {load if isinstance(load, str) else '[' + ', '.join(load) + ']'}"
                for name, load in loads.items()
            ],
            inlined(program.source, literals),
            f"outputs = {{{outputs}}}",
        ]
        if isinstance(call, GraphCall) and self.runs_uncompiled and not call.grad:
            statements += ['print("compiled:  ", values)', f'print("uncompiled:", {self._graph(call)[1]})']
        return self.header.strip() + "\n\n\n" + "\n".join(statements) + "\n"

    @functools.cached_property
    def namespace(self) -> dict[str, Any]:
        """What `header` defines."""
        namespace = {"np": np, "ml_dtypes": ml_dtypes, "__builtins__": builtins, "__name__": __name__}
        exec(self.header, namespace)
        return namespace

    @functools.cached_property
    def _dtype(self) -> Callable[[str], Any]:
        return functools.cache(lambda dtype: eval(self.spell_dtype(dtype), self.namespace))

    @functools.cached_property
    def _programs(self) -> dict[tuple[Any, ...], _Program]:
        return {}

    def _program(self, call: Call) -> _Program:
        if isinstance(call, GraphCall):
            return self._compile(*self._graph(call), call)
        line = self.line(call)
        gradients = call.grad and tuple(differentiated(call))
        names = *call.inputs, *call.scalars
        key = (call.op, line, call.out is None, call.x.layout == "coo", gradients, names)
        if (program := self._programs.get(key)) is None:
            *statements, expression = line.split("; ")
            program = self._programs[key] = self._compile(statements, expression, call)
        return program

    def _given(self, op: Op) -> list[str]:
        """The outputs that the op's line gives."""
        scope = next((scope for scope in self.declaration.scopes if scope.op == op.name), None)
        return [name for name in op.outputs if not scope or scope.outputs is None or name in scope.outputs]

    def _literals(self, call: Call) -> dict[str, str]:
        """The source of each argument, and of what a line may name though the call lacks it."""
        op, present = call.declaration, gather_lists({**call.tensors, **({"out": None} if call.out else {})})
        literals = {name: "None" for name in _absent(op) if name not in present}
        for arg in op.args:
            value = call.args[arg.name]
            literals[arg.name] = self.spell_dtype(value) if arg.kind == "dtype" and value else literal(value)
        return literals

    def _step_line(self, step: StepCall) -> StepLine:
        call = step.call
        literals = self._literals(replace(call, grad=None))
        outputs = len(self._given(call.declaration))
        return StepLine(step.name, self.line(call), outputs, gather_lists(step.sources), literals)

    def _graph(self, call: GraphCall) -> tuple[list[str], str]:
        steps = list(map(self._step_line, call.steps))
        if clashes := call.inputs.keys() & {*self.namespace, *global_names(steps)}:
            raise Unsupported(
                f"cannot call an input {min(clashes)}, which is a name in the library's own lines"
            )
        outside = {*call.scalars, *(call.graph.constants if self.closes_over_constants else ())}
        parameters = [name for name in call.inputs if name not in outside]
        numbers = {name: literal(number) for name, number in call.scalars.items()}
        return [function_source(steps, parameters, numbers)], f"{FUNCTION}({', '.join(parameters)})"

    def _compile(self, statements: list[str], expression: str, call: Call) -> _Program:
        op = call.declaration
        assign = self.differentiate if call.grad else self.evaluate
        given = self._given(op)
        statements.append(assign(", ".join(given), expression, call))
        if call.out:
            statements.append(f"{op.outputs[0]} = out")
        source = "\n".join(statements)
        outputs = (*given, *[f"grad.{name}" for name in differentiated(call)])
        absent = dict.fromkeys(_absent(op))
        body = [*source.splitlines(), f"return {', '.join(map(variable, outputs))},"]
        defined: dict[str, Any] = {}
        parameters = {**absent, **call.args, **gather_lists(self.loads(call))}
        text = "\n    ".join([f"def {op.name}({', '.join(parameters)}):", *body])
        exec(_code(text, f"<{expression}>"), self.namespace, defined)
        dtype_arguments = tuple([arg.name for arg in op.args if arg.kind == "dtype"])
        return _Program(source, outputs, absent, dtype_arguments, defined[op.name])


@functools.lru_cache(1024)
def _code(text: str, name: str) -> CodeType:
    """The same object for the same text, since that is how a compiler knows a graph's function again."""
    return compile(text, name, "exec")


def _absent(op: Op) -> list[str]:
    return [*[one.name for one in op.inputs], "out", "grad"]


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({''.join(literal(item) + ', ' for item in value)})"
    if isinstance(value, complex):  # its repr loses the sign of a zero
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
