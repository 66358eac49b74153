"""ONNX's operators, with a module for each family of ops.

An `Operator` gives the nodes of a call between values of any names, so several calls can share a model.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from opconform.adapters.libraries.onnxruntime_driver import Node
from opconform.reference import Call
from opconform.reference.model.dtypes import DTYPES, FLOAT8

BASE_OPSET = 21


@functools.cache
def _revisions() -> set[tuple[str, int]]:
    return {(schema.name, schema.since_version) for schema in get_all_operator_schema()}


def is_revised(name: str, opset: int) -> bool:
    """Whether the runtime knows a version of the operator that came with this opset."""
    return (name, opset) in _revisions()


def _declared_dtype(call: Call) -> str:
    declared = call.declaration.signature.outputs[0].dtype
    return str(call.args.get("dtype") or (declared if declared in DTYPES else call.typical.dtype))


class Apply:
    """An operator on operands: the op's inputs by name, or the results of other operators.

    `gives` names the op's output that each result is, with "" for one that is not wanted.
    An attribute that is None is left out.
    """

    def __init__(
        self, operator: str, *operands: "str | Apply", gives: tuple[str, ...] = ("values",), **attributes: Any
    ) -> None:
        self.operator, self.operands, self.gives = operator, operands, gives
        self.attributes = tuple([(name, value) for name, value in attributes.items() if value is not None])


def constant(value: Any, dtype: str = "int64") -> Apply:
    return Apply("Constant", dtype=dtype, value=value)


class Operator:
    """How ONNX says an op. `scope` holds keywords of `Scope`, and `lacks` is as in `Adapter`.

    Without `apply`, the operator takes the op's inputs in order and needs no attribute.
    The op gets those dtypes of `takes` that one of `kernels` has, by default the operator's own.
    `opset` is the lowest that will do. The nodes mean the same in any later one.
    `dtype` gives that of the first result, which a destination must have.
    `cases` splits the scope, with further keywords for each part.
    """

    def __init__(
        self,
        name: str,
        apply: Callable[[Call], Apply] | None = None,
        lacks: Callable[[Call], str | None] = lambda call: None,
        *,
        takes: Collection[str] = DTYPES + FLOAT8,
        kernels: tuple[str, ...] = (),
        opset: int = BASE_OPSET,
        dtype: Callable[[Call], str] = _declared_dtype,
        cases: Sequence[Mapping[str, Any]] = ({},),
        **scope: Any,
    ) -> None:
        self.name, self.lacks, self.takes, self.opset, self.scope = name, lacks, takes, opset, scope
        self.apply = apply or (lambda call: Apply(name, *call.inputs))
        self.kernels, self.dtype, self.cases = kernels or (name,), dtype, cases

    def nodes(self, call: Call, names: Mapping[str, str]) -> tuple[Node, ...]:
        """`names` gives the model's name for each input tensor and each output of the call.

        The values in between are named after the first output. A Python number becomes a constant.
        """
        nodes: list[Node] = []
        first = names[call.declaration.outputs[0]]
        private: Iterator[str] = (f"{first}/{number}" for number in itertools.count())

        def value(operand: str | Apply) -> str:
            if isinstance(operand, Apply):
                return emit(operand, (next(private),))
            if operand in call.scalars:
                return value(constant(call.scalars[operand], call.typical.dtype))
            return names[operand] if operand in call.inputs else ""

        def emit(step: Apply, outputs: tuple[str, ...]) -> str:
            inputs = list(map(value, step.operands))
            while inputs and not inputs[-1]:
                inputs.pop()
            nodes.append((step.operator, tuple(inputs), outputs, step.attributes))
            return outputs[0]

        last = self.apply(call)
        emit(last, tuple([names[one] if one else next(private) for one in last.gives]))
        return tuple(nodes)


def one_dtype(call: Call) -> str | None:
    """For an operator whose inputs all have the type T, where the op lets them differ."""
    mixed = any(tensor.dtype != call.x.dtype for tensor in call.inputs.values())
    return "the operator has one type T for all its inputs" if mixed else None
