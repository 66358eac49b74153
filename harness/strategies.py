"""The fuzzer's calls as Hypothesis strategies, for users' own tests."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import hypothesis
from hypothesis import strategies

from opconform.adapters.memory import place_input
from opconform.adapters.user.named import declared_scope
from opconform.generation.fuzzing.choices import Drawn
from opconform.generation.fuzzing.generator import Generator
from opconform.generation.inputs import build_call
from opconform.reference import Call, Tensor, expect

__all__ = ["calls"]


def calls(
    op: str,
    *,
    dtypes: Iterable[Any] | None = None,
    ndim: int | Iterable[int] | None = None,
    layouts: Iterable[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    grad: bool = False,
) -> strategies.SearchStrategy[Call]:
    """Valid calls of `op`, narrowed as by `opconform.implements`. Judge with `opconform.assert_result`.

    `call.inputs[name].values` is a NumPy array with the strides of its layout; `call.x` is the first input.
    `call.args` holds every argument. With `grad`, some calls have an upstream gradient in `call.grad`.
    """
    scope = replace(declared_scope(op, dtypes, ndim, layouts, fixed), grad=grad)
    generator = Generator(scope)

    @strategies.composite
    def valid_calls(draw: strategies.DrawFn) -> Call:
        case = generator.case(Drawn(draw), op)
        if case is None:
            hypothesis.reject()
        expectation = expect(build_call(case))
        call = expectation.call
        hypothesis.assume(expectation.outputs and not scope.excludes(call))
        inputs = {name: _laid_out(tensor, call) for name, tensor in call.inputs.items()}
        return replace(call, inputs=inputs, grad=call.grad and _laid_out(call.grad, call), repeat=False)

    return valid_calls()


def _laid_out(tensor: Tensor, call: Call) -> Tensor:
    """Read-only, since the answer is judged by what the inputs hold afterwards."""
    values = place_input(tensor, call.declaration).stored
    values.flags.writeable = False
    return replace(tensor, values=values)
