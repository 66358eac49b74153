"""From a draft to a case: bind its arguments, check that it is defined and in scope, and name it."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.adapters.scope import Scope
from opconform.case import Case, TensorSpec
from opconform.generation.probes.plan import Plan, Probe, stored_shape
from opconform.reference import Call, InvalidCall, MalformedCall, Tensor, TensorType, UndefinedCall
from opconform.reference.engine import result_type
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, NUMPY
from opconform.reference.model.layouts import FOUR_DIMENSIONAL

_LARGEST_RESULT = 1 << 22  # elements; a dense result of a huge sparse tensor is past it
_ONES = {name: np.ones(1, dtype).tobytes() for name, dtype in NUMPY.items()}


def finish(plan: Plan, probe: Probe) -> Case | None:
    """The case, unless it is outside the scope or has no defined answer."""
    try:
        call = outline(plan, probe)
    except (MalformedCall, UndefinedCall):
        return None
    if not _is_wanted(probe, call.result, plan.scope) or plan.scope.excludes(call):
        return None
    grad = None
    if probe.upstream and call.grad:
        fill, layout, along = probe.upstream.fill, probe.upstream.layout, probe.upstream.along
        grad = plan.tensor("grad", fill, call.grad.dtype, call.grad.shape, along, layout)
    case = Case("", call.op, probe.inputs, call.args, probe.out, grad, probe.repeat, origin="probe")
    return replace(case, id=_name(plan, case))


def outline(plan: Plan, probe: Probe) -> Call:
    """The call, with ones that take no memory for its values. Raises MalformedCall or UndefinedCall."""
    op, scope, x = plan.op, plan.scope, probe.x
    given = {name: value for name, value in probe.args.items() if name not in scope.defaults}
    inputs = {name: _outline(spec) for name, spec in probe.inputs.items()}
    args = op.bind({**given, **scope.fixed}, x.dtype, x.shape)
    result, grad = _result(Call(op.name, inputs, args, probe.out), scope), None
    if probe.upstream and result and result.dtype in FLOATS and x.dtype in FLOATS:
        grad = _outline(TensorSpec(result.dtype, result.shape, probe.upstream.layout))
    return Call(op.name, inputs, args, probe.out, grad, probe.repeat, result)


def _outline(spec: TensorSpec) -> Tensor:
    values, shape = spec.values, stored_shape(spec)
    if values is None:
        # A sparse tensor's shape may be too large for any array, and so may its gradient's.
        shape = shape if math.prod(shape) < 1 << 56 else ()
        values = np.ndarray(shape, NUMPY[spec.dtype], _ONES[spec.dtype], strides=(0,) * len(shape))
    return Tensor(values, spec.dtype, spec.shape, spec.layout, spec.indices, spec.coalesced)


def _result(call: Call, scope: Scope) -> TensorType | None:
    """The type of the result, or None if the call is invalid."""
    try:
        return result_type(call, Dialect(scope.dialect))
    except InvalidCall:
        return None


def _is_wanted(probe: Probe, result: TensorType | None, scope: Scope) -> bool:
    if any(spec.layout in FOUR_DIMENSIONAL and len(spec.shape) != 4 for spec in probe.inputs.values()):
        return False
    if result is None:
        # A call that is invalid in the default dialect may be valid in the backend's, so most are kept.
        return scope.errors or not probe.only_if_invalid
    return not probe.only_if_invalid and math.prod(result.shape) <= _LARGEST_RESULT


def _name(plan: Plan, case: Case) -> str:
    """Words for a person that need no quoting in a shell, then a digest of everything."""
    x = next(iter(case.inputs.values()))
    specs = [*case.inputs.values(), *filter(None, [case.grad])]
    layouts = [
        part.layout for part in (*specs, case.out) if part and part.layout not in ("contiguous", "coo")
    ]
    words = [plan.series, x.fill, x.dtype, "x".join(map(str, x.shape)) or "0d", *layouts[:1]]
    for arg in plan.op.args:
        if (value := case.args[arg.name]) != arg.default and arg.kind != "numbers":
            words.append(arg.name if value is True else f"{arg.name}={_text(value)}")
    words += ["out" if case.out else None, "grad" if case.grad else None, "repeat" if case.repeat else None]
    digest = hashlib.blake2b(
        repr((list(case.inputs), case.args, case.out)).replace(", strides=None, input=None", "").encode(),
        digest_size=4,
    )
    for spec in specs:
        for part in list(vars(spec).values())[:-1]:
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return f"{case.op}/{'-'.join(str(word) for word in words if word is not None)}-{digest.hexdigest()}"


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "empty"
    return f"{value:g}" if isinstance(value, float) else str(value)
