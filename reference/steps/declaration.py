"""A PyTorch function as an `Op`. Torch is imported only once the op is asked about a call."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opconform.reference.expectation import Expectation
from opconform.reference.model.call import Call, Tensor, TensorType, list_name
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.signature import Signature
from opconform.reference.op import Op
from opconform.reference.steps.portable import Portable


class Outline(NamedTuple):
    """What one run of a formula shows of it."""

    outputs: tuple[TensorType, ...]
    writes: tuple[str, ...]  # the inputs that it changes
    differentiable: tuple[str, ...]  # the inputs on which a float output depends, as autograd sees it


@dataclass(frozen=True)
class Formula:
    function: Portable
    grads: frozenset[str] | None = None
    source: str = ""  # its steps as the user wrote them, for the report
    freezing: str = ""  # the argument that lists the inputs which require no gradient in a call

    def args(self, call: Call) -> dict[str, Any]:
        """Those that the function takes."""
        return {name: value for name, value in call.args.items() if name != self.freezing}

    def differentiated(self, call: Call) -> tuple[str, ...]:
        """The call's tensors that get a gradient, if it has an upstream."""
        signature = call.declaration.signature
        frozen = call.args.get(self.freezing, ())
        floats = [name for name, one in call.inputs.items() if one.dtype in FLOATS and name not in frozen]
        if self.grads is not None:
            return tuple([name for name in floats if list_name(name) in self.grads])
        return tuple([name for name in floats if signature.input(name).values != "mask"])

    def infer(self, call: Call, dialect: Dialect) -> TensorType:
        from opconform.reference.steps import programs

        return programs.infer(self, call)

    def cost(self, call: Call) -> float | None:
        from opconform.reference.steps import programs

        return programs.cost(self, call)

    def estimate(self, call: Call, dialect: Dialect, returns: str | None) -> Expectation:
        from opconform.reference.steps import estimating

        return estimating.estimate(self, call, dialect, returns)


def formula_of(op: Op) -> Formula:
    formula = getattr(op.estimate, "__self__", None)
    assert isinstance(formula, Formula), f"{op.name} is not a formula"
    return formula


def formula_op(
    name: str,
    function: Callable[..., Any],
    signature: Signature,
    origin: str,
    *,
    grads: Collection[str] | None = None,
    freezing: str = "",
    summary: str = "",
    source: str = "",
) -> Op:
    """The op that `function` defines.

    It takes the inputs, as torch tensors, and the arguments by keyword. It returns a tensor for each output
    of `signature`. `grads` names the inputs that get a gradient: by default, each float input but a mask.
    `freezing` is an argument of the signature, in which a call names some of those to go without.
    """
    portable = function if isinstance(function, Portable) else Portable.of(function)
    formula = Formula(portable, None if grads is None else frozenset(grads), source, freezing)
    summary = summary or f"The formula {name}."
    return Op(
        name,
        summary,
        signature,
        estimate=formula.estimate,
        infer=formula.infer,
        cost=formula.cost,
        origin=origin,
    )


def outline(function: Callable[..., Any], inputs: Mapping[str, Tensor], args: Mapping[str, Any]) -> Outline:
    """Run a formula once on these values. Raises FormulaError."""
    from opconform.reference.steps import programs

    return programs.outline(function, inputs, args)
