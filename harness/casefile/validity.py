"""Whether the reference refuses a case's call, found without making or computing values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from opconform.case import Case, TensorSpec
from opconform.generation.inputs import build_tensor
from opconform.reference import SWITCHES, Call, InvalidCall, Tensor, TensorType, UndefinedCall
from opconform.reference.engine import result_type
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import Array
from opconform.reference.model.signature import REQUIRED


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


def refused_by_all(case: Case, dialect: Mapping[str, str], tried: tuple[str, ...] = ()) -> InvalidCall | None:
    """Why the call is invalid in every dialect, if it is. A switch may hide such a reason behind its own."""
    error = outcome(case, dialect)
    if not isinstance(error, InvalidCall):
        return None
    if not error.switch:
        return error
    if error.switch in tried:
        return None
    own = dialect.get(error.switch) or SWITCHES[error.switch].default
    others = [answer for answer in SWITCHES[error.switch].answers if answer != own]
    found = [
        refused_by_all(case, {**dialect, error.switch: answer}, (*tried, error.switch)) for answer in others
    ]
    return found[0] if found and all(found) else None


def error_kinds(case: Case) -> list[str]:
    """Each way in which the call is wrong. The reference names only the first, so mend that and ask again."""
    kinds: list[str] = []
    while isinstance(error := outcome(case, case.dialect), InvalidCall) and error.kind not in kinds:
        kinds.append(error.kind)
        case = _mended(case, error.kind)
    return kinds


def _mended(case: Case, kind: str) -> Case:
    args, out = dict(case.args), case.out
    for arg in case.declaration.args:
        if kind == "axis" and arg.kind in ("axis", "axes"):
            args[arg.name] = -1 if arg.kind == "axis" else None
        elif kind == "dtype" and arg.kind == "dtype":
            args[arg.name] = None
        elif kind == "argument" and arg.kind == "numbers":
            args[arg.name] = (1,) * len(case.inputs)
        elif kind == "argument" and arg.kind == "number" and arg.default not in (None, REQUIRED):
            args[arg.name] = arg.default
    if out and kind in ("dtype", "shape"):
        out = replace(out, dtype=None) if kind == "dtype" else replace(out, shape=None)
    inputs = {name: _mended_tensor(name, spec, kind) for name, spec in case.inputs.items()}
    return replace(case, inputs=inputs, args=args, out=out)


def _mended_tensor(name: str, spec: TensorSpec, kind: str) -> TensorSpec:
    if kind == "layout" and spec.layout == "any":
        return replace(spec, layout="contiguous")
    if kind == "dtype":
        return replace(spec, dtype="int64" if name == "index" else "float32")
    if kind == "shape" and spec.indices is None:
        return TensorSpec(spec.dtype, (1,) * len(spec.shape), spec.layout, fill=0)
    return spec
