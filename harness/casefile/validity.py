"""In which ways, and in which dialects, the reference refuses a case's call."""

from collections.abc import Mapping
from dataclasses import replace

from opconform.case import Case, TensorSpec
from opconform.generation.outcome import outcome
from opconform.reference import SWITCHES, InvalidCall
from opconform.reference.model.signature import REQUIRED, Input, T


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
    inputs = {
        name: _mended_tensor(case.declaration.signature.input(name), spec, kind)
        for name, spec in case.inputs.items()
    }
    return replace(case, inputs=inputs, args=args, out=out)


def _mended_tensor(declared: Input, spec: TensorSpec, kind: str) -> TensorSpec:
    if kind == "layout" and spec.layout == "any":
        return replace(spec, layout="contiguous")
    if kind == "dtype":
        return replace(spec, dtype="float32" if declared.dtypes[0] == T else declared.dtypes[0])
    if kind == "shape" and spec.indices is None:
        return TensorSpec(spec.dtype, (1,) * len(spec.shape), spec.layout, fill=0)
    return spec
