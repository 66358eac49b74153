"""The mistakes that a caller can make with a signature. Each changes a valid case into an invalid one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opconform.case import Case, TensorSpec
from opconform.generation.drafts import Draft
from opconform.generation.geometry import pinned_axes

Mistake = Callable[[Case], Case]


def mistakes(draft: Draft) -> list[Mistake]:
    """Whether one is invalid may depend on the dialect, so the reference has the last word."""
    signature, first = draft.signature, draft.lead
    shape, last = draft.shape(first), list(draft.recipes)[-1]
    found: list[Mistake] = []
    if signature.axis and pinned_axes(draft.scope) is None:
        ndim = max(len(shape), 1)
        several = [(0, 0), (0, -ndim), (0, ndim)] if signature.axis.kind == "axes" else []
        found += [partial(_argument, signature.axis.name, axis) for axis in (ndim, -ndim - 1, *several)]
    if signature.sparse:
        return [partial(_tensor, first, layout="contiguous")]
    for dtype in ("int32", "bool", "uint8"):
        found += [partial(_tensor, first, dtype=dtype), partial(_tensor, first, dtype=dtype, shape=())]
    for name in list(draft.recipes)[1:]:
        *outer, inner = draft.shape(name) or (1,)
        wrong = [
            (*outer, inner + 1),
            (*outer, max(inner - 1, 0)),
            (outer[0] + 1, *outer[1:], inner) if outer else (),
        ]
        found += [partial(_tensor, name, shape=one) for one in wrong]
        if (declared := signature.input(name)).below:
            places = declared.limit.size(draft.sizes)
            found += [partial(_index, name, places), partial(_index, name, -places - 1)]
            found.append(partial(_tensor, name, dtype="float32"))
    if last != first:
        found += [partial(_tensor, first, shape=()), partial(_tensor, last, layout="any")]
    for arg in signature.args:
        if arg.kind == "numbers" and arg.name in draft.args:
            counts = (len(draft.recipes) + 1, len(draft.recipes) - 1)
            found += [partial(_argument, arg.name, (1.0,) * count) for count in counts]
    return found


def _argument(name: str, value: Any, case: Case) -> Case:
    return replace(case, args={**case.args, name: value})


def _tensor(name: str, case: Case, **changes: Any) -> Case:
    old = case.inputs.get(name) or next(iter(case.inputs.values()))
    spec = replace(TensorSpec(old.dtype, old.shape, fill=1), **changes)
    return replace(case, inputs={**case.inputs, name: spec})


def _index(name: str, place: int, case: Case) -> Case:
    old = case.inputs[name]
    values = np.zeros(old.shape, old.dtype)
    values.flat[values.size // 2 : values.size // 2 + 1] = place
    return replace(case, inputs={**case.inputs, name: TensorSpec(old.dtype, old.shape, values=values)})
