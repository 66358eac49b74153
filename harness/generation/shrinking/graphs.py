"""The ways in which a case of a graph can be made simpler. Values are written out.

A candidate need not be well typed: one that is not is never put to a backend.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from opconform.case import UPSTREAM_OF_ONES, Case, TensorSpec
from opconform.generation.graph_cases import graph_in, with_steps
from opconform.generation.inputs import build_call
from opconform.generation.outcome import outcome
from opconform.generation.shrinking.cutting import UPSTREAM, holding, refitted, values_of, with_tensors
from opconform.generation.shrinking.simpler import plainer_layouts
from opconform.reference import InvalidCall, MalformedCall, Tensor, TensorType, UndefinedCall, expect
from opconform.reference.graphs import GraphCall, Step
from opconform.reference.graphs.calls import placeholder, typed_step
from opconform.reference.model.call import SCALAR, Shape
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS, convert
from opconform.reference.model.signature import REQUIRED

Axes = tuple[tuple[str, int], ...]  # of inputs, which are cut alike


def fewer_steps(case: Case) -> Iterator[Case]:
    """End earlier, start later, or leave out a step in between."""
    steps = graph_in(case).steps
    traced = expect(build_call(case)).call
    calls = traced.steps if isinstance(traced, GraphCall) else ()
    upstreams = {one.name: one.call.grad for one in calls}
    for at in range(1, len(steps)):
        grad = upstreams.get(steps[at - 1].name)
        yield replace(
            with_steps(case, steps=steps[:at]),
            grad=TensorSpec(grad.dtype, grad.shape, values=grad.values) if grad else None,
        )
    values = {source: one.call.inputs[tensor] for one in calls for tensor, source in one.sources.items()}
    for step in steps[-2::-1]:
        others = [one for one in steps if one is not step]
        if held := values.get(step.name):
            # The step may have given a view, or kept the layout of its operand.
            for layout in ("contiguous", "transposed")[: 1 + (held.ndim > 1)]:
                spec = TensorSpec(held.dtype, held.shape, layout, held.values)
                yield with_steps(case, {**case.inputs, step.name: spec}, others)
        for source in dict.fromkeys(step.reads):
            yield refitted(with_steps(case, steps=[_reading(one, step.name, source) for one in others]))


def _reading(step: Step, old: str, new: str) -> Step:
    return replace(
        step, sources=tuple([(tensor, new if one == old else one) for tensor, one in step.sources])
    )


def fewer_features(case: Case) -> Iterator[Case]:
    graph = graph_in(case)
    if case.grad:
        yield replace(case, grad=None)
    if case.grad and case.grad is not UPSTREAM_OF_ONES:
        yield replace(case, grad=UPSTREAM_OF_ONES)
    if graph.dynamic:
        yield with_steps(case, dynamic=False)
    if graph.constants:
        yield with_steps(case, constants=())
    yield from plainer_layouts(case)
    for at, step in enumerate(graph.steps):
        signature = step.declaration.signature
        plainer = [
            replace(step, sources=tuple([one for one in step.sources if one[0] != tensor]))
            for tensor, _ in step.sources
            if signature.input(tensor).optional
        ]
        plainer += [
            replace(step, args=tuple([one for one in step.args if one[0] != arg.name]))
            for arg in signature.args
            if arg.default is not REQUIRED and arg.name in dict(step.args)
        ]
        for one in plainer:
            yield refitted(with_steps(case, steps=[*graph.steps[:at], one, *graph.steps[at + 1 :]]))
    unusual = {
        name: one
        for name, one in case.inputs.items()
        if one.dtype in FLOATS and one.dtype != "float32" and one.layout != SCALAR
    }
    if unusual:
        yield with_tensors(
            case,
            {
                name: replace(one, dtype="float32", values=convert(values_of(one), "float32"))
                for name, one in unusual.items()
            },
        )


def tied_axes(case: Case) -> list[Axes]:
    """The sets of axes that may be one dimension: of one size, and such that the graph takes a cut."""
    by_size: dict[int, list[tuple[str, int]]] = {}
    for name, spec in case.inputs.items():
        for axis, size in enumerate(spec.shape):
            by_size.setdefault(size, []).append((name, axis))
    found: list[Axes] = []
    for size, axes in sorted(by_size.items(), reverse=True):
        counts = range(len(axes), 0, -1) if len(axes) <= 6 else (len(axes), 2, 1)
        sets = [one for count in counts for one in itertools.combinations(axes, count)]
        found += [
            one
            for one in sets
            if size > 1 and keeping(case, one, np.arange(size - 1 if size < 4 else size // 2))
        ]
    return found


def keeping(case: Case, axes: Axes, kept: np.ndarray) -> Case | None:
    """With only these positions along the axes, unless no graph takes that."""
    before = outcome(case, {})
    for name, axis in axes:
        case = with_tensors(
            case, {name: holding(case.inputs[name], values_of(case.inputs[name]).take(kept, axis))}
        )
    if not (fitted := _refitted_steps(case)):
        return None
    after, grad = outcome(fitted, {}), fitted.grad
    if (
        grad
        and grad.values is not None
        and isinstance(before, TensorType)
        and isinstance(after, TensorType)
        and len(before.shape) == len(after.shape)
    ):
        values = grad.values
        for axis, (old, new) in enumerate(zip(values.shape, after.shape, strict=True)):
            values = values.take(kept if new == len(kept) != old > kept.max() else np.arange(new) % old, axis)
        fitted = with_tensors(fitted, {UPSTREAM: holding(grad, values)})
    return refitted(fitted)


def lower_ranks(case: Case) -> Iterator[Case]:
    """Without a leading axis of size 1, in all inputs of the highest rank or in one."""
    most = max(len(one.shape) for one in case.inputs.values())
    for axis in range(most):
        names = [
            name for name, one in case.inputs.items() if len(one.shape) == most > 1 and one.shape[axis] == 1
        ]
        changed = {
            name: holding(case.inputs[name], values_of(case.inputs[name]).squeeze(axis)) for name in names
        }
        if names and (fitted := _refitted_steps(with_tensors(case, changed))):
            yield refitted(fitted)


def _refitted_steps(case: Case) -> Case | None:
    """With the arguments that are tied to sizes, such as a shape, moved to suit the inputs."""
    values, steps = dict(build_call(case).inputs), []
    with contextlib.suppress(InvalidCall, MalformedCall, UndefinedCall):
        for step in graph_in(case).steps:
            op, sources = step.declaration, dict(step.sources)
            shapes, first = (
                {tensor: values[one].shape for tensor, one in sources.items()},
                values[step.reads[0]],
            )
            if any(arg.fit for arg in op.args) and not _is_typed(step, values):
                args = (
                    op.signature.fitted(op.bind(dict(step.args), first.dtype, first.shape), shapes)
                    if _has_ranks(step, shapes)
                    else dict(step.args)
                )
                step = Step.of(step.name, step.op, sources, args)
            values[step.name] = placeholder(typed_step(step, values, Dialect({})).result)
            steps.append(step)
        return with_steps(case, steps=steps)
    return None


def _is_typed(step: Step, values: Mapping[str, Tensor]) -> bool:
    with contextlib.suppress(InvalidCall, UndefinedCall):
        return bool(typed_step(step, values, Dialect({})))
    return False


def _has_ranks(step: Step, shapes: Mapping[str, Shape]) -> bool:
    """Fitting takes for granted that the shapes have the ranks of the signature."""
    signature = step.declaration.signature
    args = {arg.name: arg.default for arg in signature.args} | dict(step.args)
    ranked = all(signature.axes_of(name, len(shape), args) is not None for name, shape in shapes.items())
    return ranked and not (signature.spatial and len(next(iter(shapes.values()))) < 3)
