"""The type of a case's result, or why it has none, found without making or computing values."""

from collections.abc import Callable, Mapping
from typing import Any

from opconform.case import Case, TensorSpec
from opconform.generation.inputs import build_tensor
from opconform.reference import Call, InvalidCall, Tensor, TensorType, UndefinedCall
from opconform.reference.engine import result_type
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import Array


class _Lazy(Tensor):
    def __getattr__(self, name: str) -> Any:
        if name != "values":
            raise AttributeError(name)
        return vars(self).setdefault("values", vars(self)["make"]())


def lazy_tensor(make: Callable[[], Array], **fields: Any) -> Tensor:
    """A tensor whose values are made when they are first read, if ever."""
    tensor = object.__new__(_Lazy)
    vars(tensor).update(fields, make=make)
    return tensor


def _unbuilt(spec: TensorSpec) -> Tensor:
    """Few checks of a call read values, as that of `index_add` does its index."""
    return lazy_tensor(
        lambda: build_tensor(spec).values,
        dtype=spec.dtype,
        shape=spec.shape,
        layout=spec.layout,
        indices=spec.indices,
        coalesced=spec.coalesced,
        strides=spec.strides,
    )


def outcome(case: Case, dialect: Mapping[str, str]) -> TensorType | InvalidCall | UndefinedCall:
    call = Call(
        case.op,
        {name: _unbuilt(spec) for name, spec in case.inputs.items()},
        case.args,
        case.out,
        declaration=case.declaration,
    )
    try:
        return result_type(call, Dialect(dialect))
    except (InvalidCall, UndefinedCall) as error:
        return error
